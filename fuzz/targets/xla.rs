#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tenrec_fuzz::XLA.run(input)));
