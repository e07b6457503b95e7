//! What a model loses under real traffic: to many callers at once, and to lengths that it has not met.
//!
//!     cargo bench -p tenrec --bench traffic [-- MODEL..]
//!
//! An input's first axis is 1 if it is open. Any other open axis is the sequence's length.

use std::path::Path;
use std::time::{Duration, Instant};

use tenrec::{Context, ContextBuilder, Result, Signature, Tensor};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
const CALLERS: usize = 8;
const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_millis(300);
const LONGEST: usize = 512;
const LENGTHS: usize = 100;

fn main() -> Result<()> {
    let mut paths = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if paths.is_empty() {
        paths.push(DIGITS.into());
    }
    for path in paths {
        let (alone, shared) = (load(path.as_ref(), Some(1))?, load(path.as_ref(), None)?);
        let mut gains = Vec::new();
        for _ in 0..ROUNDS {
            gains.push(throughput(&shared, CALLERS)? / throughput(&alone, 1)?);
        }
        gains.sort_by(f64::total_cmp);
        println!("{path}\n  {CALLERS} callers: {:.2} times one thread's runs", gains[ROUNDS / 2]);

        let has_length = |dims: &[Option<usize>]| dims.iter().skip(1).any(Option::is_none);
        if shared.inputs().iter().any(|spec| spec.shape().is_some_and(has_length)) {
            let [new, warm] = new_and_warm(&shared)?.map(|total| total * 1e3 / LENGTHS as f64);
            println!(
                "  a new length: {new:.2} ms, {:.3} times its {warm:.2} when warm",
                new / warm
            );
        }
    }
    Ok(())
}

fn load(path: &Path, threads: Option<usize>) -> Result<Signature> {
    let builder = threads.into_iter().fold(Context::builder(), ContextBuilder::threads);
    builder.build()?.load(path)?.default_signature()
}

fn inputs(signature: &Signature, length: usize) -> Result<Vec<(&str, Tensor)>> {
    let mut inputs = Vec::new();
    for spec in signature.inputs() {
        let dims = spec.shape().unwrap_or_default().iter().enumerate();
        let dims = dims.map(|(axis, dim)| dim.unwrap_or(if axis == 0 { 1 } else { length }));
        inputs.push((spec.name(), (Tensor::zeros(spec.dtype(), Vec::from_iter(dims))? + 1.0)?));
    }
    Ok(inputs)
}

fn seconds(signature: &Signature, inputs: &[(&str, Tensor)]) -> Result<f64> {
    let started = Instant::now();
    signature.run(inputs.iter().map(|(name, tensor)| (*name, tensor)))?;
    Ok(started.elapsed().as_secs_f64())
}

/// Runs in a second.
fn throughput(signature: &Signature, callers: usize) -> Result<f64> {
    let inputs = inputs(signature, LONGEST / 4)?;
    seconds(signature, &inputs)?;
    let started = Instant::now();
    let call = || {
        let mut runs = 0.0;
        while started.elapsed() < TURN {
            runs += seconds(signature, &inputs).map(|_| 1.0)?;
        }
        Ok(runs)
    };
    let runs: Result<f64> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..callers).map(|_| scope.spawn(call)));
        threads.into_iter().map(|thread| thread.join().expect("a caller panicked")).sum()
    });
    Ok(runs? / started.elapsed().as_secs_f64())
}

/// The seconds of the first runs at scattered lengths, and those of the runs after them.
fn new_and_warm(signature: &Signature) -> Result<[f64; 2]> {
    let mut totals = [0.0; 2];
    // The step is odd, so no length comes twice.
    for length in (1..=LENGTHS).map(|turn| turn * 317 % LONGEST + 1) {
        let inputs = inputs(signature, length)?;
        for total in &mut totals {
            *total += seconds(signature, &inputs)?;
        }
    }
    Ok(totals)
}
