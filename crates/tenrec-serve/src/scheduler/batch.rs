//! Running several requests as one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use tenrec_core::{Result, Value, ensure, err};

use super::Job;
use crate::metrics::{BATCH_SIZE, Metrics, RUNTIME_LATENCY};
use crate::servable::Task;

/// The length of the first axis of every input, if the task can be part of a batch.
pub(super) fn rows(task: &Task) -> Option<usize> {
    let max_rows = task.method.batching.as_ref()?.max_rows;
    let rows = *task.inputs.first()?.shape().first()?;
    let is_shared = task.inputs.iter().all(|input| input.shape().first() == Some(&rows));
    (is_shared && (1..=max_rows).contains(&rows)).then_some(rows)
}

/// For two jobs of one signature.
pub(super) fn go_together(a: &Job, b: &Job) -> bool {
    let mut pairs = a.task.inputs.iter().zip(&b.task.inputs);
    a.rows.and(b.rows).is_some()
        && a.task.outputs == b.task.outputs
        && pairs.all(|(a, b)| a.shape()[1..] == b.shape()[1..])
}

/// Answers every job. A batch that fails runs again in halves, until each fault has one owner.
pub(super) fn run(mut jobs: Vec<Job>, metrics: &Metrics) {
    jobs.retain(|job| !job.cancellation.is_cancelled());
    let Some(first) = jobs.first() else { return };
    let (method, rows) = (&first.task.method, jobs.iter().map(Job::weight).sum());
    let sizes = method.batching.iter().filter(|_| first.rows.is_some()).flat_map(|it| &it.sizes);
    let padded = sizes.copied().find(|&size| size >= rows).unwrap_or(rows);
    let started = Instant::now();
    let outcome = match jobs.len() == 1 && padded == rows {
        true => guarded(&jobs, || Ok(vec![first.task.run()?])),
        false => guarded(&jobs, || run_joined(&jobs, padded)),
    };
    let labels = [&*method.spec.name];
    metrics.observe(&RUNTIME_LATENCY, &labels, started.elapsed().as_micros() as u64);
    metrics.observe(&BATCH_SIZE, &labels, rows as u64);
    let outcome = match outcome {
        Err(_) if jobs.len() > 1 => {
            let second = jobs.split_off(jobs.len() / 2);
            return [jobs, second].into_iter().for_each(|half| run(half, metrics));
        }
        Err(_) if padded > rows => guarded(&jobs, || Ok(vec![first.task.run()?])),
        outcome => outcome,
    };
    match outcome {
        Ok(all) => {
            jobs.into_iter().zip(all).for_each(|(job, values)| _ = job.reply.send(Ok(values)))
        }
        Err(error) => jobs.into_iter().for_each(|job| _ = job.reply.send(Err(error.clone()))),
    }
}

/// Stops `work` when any job is cancelled, since that may be the one that never ends.
fn guarded<T>(jobs: &[Job], work: impl FnOnce() -> Result<T>) -> Result<T> {
    fn nested<T>(jobs: &[Job], work: impl FnOnce() -> T) -> T {
        match jobs {
            [] => work(),
            [first, rest @ ..] => first.cancellation.scope(|| nested(rest, work)),
        }
    }
    /// Each scope takes stack, and time at every check.
    const MAX_SCOPES: usize = 1024;
    let outcome =
        catch_unwind(AssertUnwindSafe(|| nested(&jobs[..jobs.len().min(MAX_SCOPES)], work)));
    outcome.unwrap_or_else(|_| Err(err!(Internal, "a bug in Tenrec stopped the run")))
}

/// The outputs of each job, from one run of `size` rows. Copies of the first row fill it.
fn run_joined(jobs: &[Job], size: usize) -> Result<Vec<Vec<Value>>> {
    let (mut task, rows) = (jobs[0].task.clone(), jobs.iter().map(Job::weight).sum::<usize>());
    for (at, input) in task.inputs.iter_mut().enumerate() {
        let mut parts = Vec::from_iter(jobs.iter().map(|job| job.task.inputs[at].clone()));
        parts.push(input.take_rows(&vec![0; size - rows])?);
        let mut shape = input.shape().clone();
        shape[0] = size;
        *input = Value::joined(input.dtype(), shape, &parts)?;
    }
    let (outputs, mut start) = (task.run()?, 0);
    let has_rows = outputs.iter().all(|output| output.shape().first() == Some(&size));
    ensure!(has_rows, "an output does not have a row for each row of the inputs");
    let share = |job: &Job| {
        start += job.weight();
        outputs.iter().map(|output| output.rows(start - job.weight()..start)).collect()
    };
    jobs.iter().map(share).collect()
}
