//! How time follows the batch size, and memory the number of input shapes.
//!
//!     cargo bench -p tenrec --bench scaling [-- MODEL..]
//!
//! A model's inputs must have a first axis of any size, and no other open one.

use std::time::Instant;

use tenrec::{Model, Result, Signature, Tensor};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
const BATCH: usize = 16;
const ROUNDS: usize = 15;
const SHAPES: usize = 1000;
/// Slower models would take too long over batches of up to `SHAPES`.
const QUICK_SECONDS: f64 = 2e-4;

fn main() -> Result<()> {
    let mut paths = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if paths.is_empty() {
        paths.push(DIGITS.into());
    }
    for path in paths {
        let signature = Model::load(&path)?.default_signature()?;
        // Both sides do the same work in each round, so a noisy host disturbs them alike.
        let (mut ones, mut ratios) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let one = seconds(&signature, 1, BATCH)?;
            ratios.push(seconds(&signature, BATCH, 1)? / one);
            ones.push(one);
        }
        let (one, ratio) = (median(ones), median(ratios));
        println!("{path}\n  batch 1: {:.3} ms; batch {BATCH}: {ratio:.1} times that", one * 1e3);
        if one < QUICK_SECONDS {
            // The largest first, so that any growth is the caches' and not the tensors'.
            for (seen, batch) in (1..).zip((1..=SHAPES).rev()) {
                seconds(&signature, batch, 1)?;
                if [1, 10, 100, SHAPES].contains(&seen) {
                    println!("  resident after {seen} shapes: {}", resident_memory());
                }
            }
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The mean of `runs` runs, after one that is not timed.
fn seconds(signature: &Signature, batch: usize, runs: usize) -> Result<f64> {
    let mut inputs = Vec::new();
    for spec in signature.inputs() {
        let dims = spec.shape().unwrap_or_default().iter().map(|dim| dim.unwrap_or(batch));
        let zeros = Tensor::zeros(spec.dtype(), Vec::from_iter(dims))?;
        inputs.push((spec.name(), (zeros + 1.0)?));
    }
    let run = || signature.run(inputs.iter().map(|(name, tensor)| (*name, tensor))).map(drop);
    run()?;
    let started = Instant::now();
    (0..runs).try_for_each(|_| run())?;
    Ok(started.elapsed().as_secs_f64() / runs as f64)
}

fn resident_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.unwrap_or("known only on Linux").trim().into()
}
