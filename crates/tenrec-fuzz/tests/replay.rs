//! Each target on the inputs that once showed a fault, on its seeds, and on a few mutations.

use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Duration;

use tenrec_fuzz::*;

/// The cap on memory is the process's, so one target could use up another's.
static TURN: Mutex<()> = Mutex::new(());

fn replay(target: &Target, mutations: u64) {
    let _turn = TURN.lock();
    let mut faulty = Vec::new();
    let mut is_accepted = |input: &[u8], name: String| {
        catch_unwind(|| target.run(input).is_ok()).map_err(|_| faulty.push(name)) == Ok(true)
    };
    for (path, input) in target.found().unwrap() {
        is_accepted(&input, path.display().to_string());
    }
    let seeds = target.seeds().unwrap();
    // Otherwise the fuzzer would start from nothing. An op's seed is a random call already.
    for (number, seed) in seeds.iter().enumerate().filter(|_| target.name != OPS.name) {
        let result = target.run_within(Duration::from_secs(60), &seed.to_bytes());
        assert_eq!(result, Ok(()), "seed {number}, {}", seed.name);
    }
    let accepts = |&number: &u64| {
        let input = mutated(&seeds, number);
        is_accepted(&input.to_bytes(), format!("mutation {number}, {}", input.name))
    };
    let accepted = (0..mutations).filter(accepts).count() as u64;
    assert!(faulty.is_empty(), "these show a fault: {faulty:#?}");
    assert!((mutations / 20..mutations).contains(&accepted), "{accepted} were accepted");
}

#[test]
fn models() {
    replay(&MODELS, 200);
}

#[test]
fn keras() {
    replay(&KERAS, 200);
}

#[test]
fn tflite() {
    replay(&TFLITE, 1000);
}

#[test]
fn xla() {
    replay(&XLA, 600);
}

#[test]
fn weights() {
    replay(&WEIGHTS, 1000);
}

#[test]
fn segment() {
    replay(&SEGMENT, 300);
}

#[test]
fn ops() {
    replay(&OPS, 2000);
}

#[test]
fn worker() {
    replay(&WORKER, 200);
}

#[test]
fn serve() {
    replay(&SERVE, 3000);
}

#[test]
fn a_list_does_not_grow_past_the_cap_on_memory() {
    let _turn = TURN.lock();
    tenrec_core::Charge::set_limit(16 << 20);
    let number = |n: i32| tenrec::Tensor::new([0; 0], &[n]).unwrap();
    let reserve = tenrec::Op::new("TensorListReserve").attr("element_dtype", tenrec::DType::I32);
    let list = reserve.inputs([&number(-1), &number(0)]).run().unwrap().remove(0);
    let grown = tenrec::Op::new("TensorListResize").inputs([&list, &number(1 << 22)]).run();
    assert_eq!(grown.err().map(|error| error.code()), Some(tenrec::Code::ResourceExhausted));
}
