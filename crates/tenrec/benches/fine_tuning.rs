//! What running a model's frozen base fused gains in a training step.
//!
//!     cargo bench -p tenrec --bench fine_tuning [-- SAVED_MODEL..]
//!
//! The head is the variables with `dense` or `predictions` in their names. An open axis gets `BATCH`.

use std::time::Instant;

use tenrec::{Model, Result, Sgd, Tape, Tensor};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
const BATCH: usize = 8;
const ROUNDS: usize = 7;

fn main() -> Result<()> {
    let mut paths = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if paths.is_empty() {
        paths.push(DIGITS.into());
    }
    paths.iter().try_for_each(|path| measure(path))
}

fn measure(path: &str) -> Result<()> {
    let model = Model::load(path)?;
    let (signature, mut head) = (model.default_signature()?, model.trainable_variables()?);
    head.retain(|name, _| name.contains("dense") || name.contains("predictions"));
    let mut inputs = Vec::new();
    for spec in signature.inputs() {
        let dims = spec.shape().unwrap_or_default().iter().map(|dim| dim.unwrap_or(BATCH));
        inputs.push((spec.name(), (Tensor::zeros(spec.dtype(), Vec::from_iter(dims))? + 1.0)?));
    }
    let output = signature.outputs().iter().find(|spec| spec.dtype().is_float());
    let output = output.expect("the model has an output of floats").name();
    let loss = || signature.run(inputs.iter().map(|(name, x)| (*name, x)))?[output].square();
    let mut optimizer = Sgd::new(1e-3).build(&head)?;
    let mut step = |mut tape: Tape| -> Result<f64> {
        let started = Instant::now();
        let loss = tape.record(loss)?;
        optimizer.apply(&tape.gradients(&loss, head.values())?)?;
        drop(tape);
        Ok(started.elapsed().as_secs_f64())
    };
    // Both do the same work in each round, so a noisy host disturbs them alike. The first compiles.
    let round = |_| Ok([step(Tape::watching(head.values()))?, step(Tape::new())?]);
    let mut rounds = (0..=ROUNDS).map(round).collect::<Result<Vec<_>>>()?.split_off(1);
    rounds.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [fused, apart] = rounds[ROUNDS / 2].map(|seconds| seconds * 1e3);
    println!("{path}\n  fused {fused:.2} ms, op by op {apart:.2} ms: {:.2} times", apart / fused);
    Ok(())
}
