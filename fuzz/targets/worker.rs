#![no_main]
// Many damaged calls wait for a tensor that never comes, which would take most of the time.
const TIME: std::time::Duration = std::time::Duration::from_millis(25);

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tenrec_fuzz::WORKER.run_within(TIME, input)));
