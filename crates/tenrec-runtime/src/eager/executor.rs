//! When an op runs: now, or later on another thread.

use std::num::NonZeroUsize;
use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{DType, PartialShape, Result};
use tenrec_ops::{Call, Fact, Flow, Run, Shapes};

use super::dispatch::Task;
use super::placement::LocalDevice;
use super::queue::{Job, Queue};
use super::{Callee, Handle, Handles};
use crate::execute::Engine;

/// Queued ops hold their inputs, so a caller that runs far ahead is held back.
const DEFAULT_QUEUE_LIMIT: usize = 4096;
/// An op on at most this many elements takes less time than waking a thread.
const SMALL: usize = 4096;
/// Float inputs with at most this many elements are taken to make a small op, without inference.
const TINY: usize = 1024;

/// Runs ops in the order in which they were given. Cloning shares it.
///
/// The default one finishes each op before it returns. An asynchronous one returns pending
/// handles. When one of its ops fails, that poisons its outputs and those of the ops behind it,
/// and further ops are refused until the error is cleared.
#[derive(Clone, Default)]
pub struct Executor(Option<Arc<Queue>>);

/// The outputs of an op, as far as they can be told before it runs.
pub(super) struct Forecast {
    outputs: SmallVec<[(DType, PartialShape); 2]>,
    is_small: bool,
    /// What inference found wrong with the inputs. The op would report the same.
    pub verdict: Result<()>,
}

impl Forecast {
    pub fn pending(self, local: LocalDevice, queue: Option<&Arc<Queue>>) -> Handles {
        let handle = |(dtype, shape)| Handle::pending(dtype, shape, local.name, queue.cloned());
        self.outputs.into_iter().map(handle).collect()
    }
}

impl Executor {
    /// An executor that holds at most `limit` ops at once. It has a thread only while it has large
    /// ops to run. Where there are no threads, ops run at once, and only their errors are deferred.
    pub fn asynchronous(limit: Option<NonZeroUsize>) -> Executor {
        Executor(Some(Queue::new(limit.map_or(DEFAULT_QUEUE_LIMIT, usize::from))))
    }

    pub fn is_async(&self) -> bool {
        self.0.is_some()
    }

    /// Waits until every op has run, and returns the deferred error without clearing it.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |queue| queue.wait())
    }

    pub fn clear_error(&self) {
        self.0.iter().for_each(|queue| queue.clear_error());
    }

    #[inline]
    pub(super) fn submit(
        &self,
        task: Task<'_>,
        inputs: &mut SmallVec<[Handle; 4]>,
    ) -> Result<Handles> {
        match &self.0 {
            None => task.run_directly(inputs).unwrap_or_else(|| task.run(inputs.drain(..))),
            Some(queue) => defer(queue, task, inputs),
        }
    }
}

fn defer(
    queue: &Arc<Queue>,
    task: Task<'_>,
    inputs: &mut SmallVec<[Handle; 4]>,
) -> Result<Handles> {
    let runs_now = queue.is_clear() && inputs.iter().all(|input| input.peek().is_some());
    if !(runs_now && is_tiny(task.callee, inputs)) {
        match forecast(task, inputs)? {
            Some(forecast) if !(runs_now && forecast.is_small) => {
                let outputs = forecast.pending(task.local, Some(queue));
                queue.push(Job::new(task, std::mem::take(inputs), outputs.clone()))?;
                return Ok(outputs);
            }
            Some(_) => {}
            None => queue.wait()?,
        }
    }
    // The inputs are kept, to tell from them what a failed op should have given.
    task.run_directly(inputs).unwrap_or_else(|| task.run(inputs.iter().cloned())).or_else(|error| {
        let Some(forecast) = forecast(task, inputs)? else { return Err(error) };
        let outputs = forecast.pending(task.local, Some(queue));
        task.local.settle(&outputs, Err(error.clone()));
        queue.fail(error);
        Ok(outputs)
    })
}

/// Only floats qualify, because an integer may be the size of an output.
fn is_tiny(callee: &Callee, inputs: &[Handle]) -> bool {
    let elements = |input: &Handle| Some(input.peek().filter(|x| x.dtype().is_float())?.count());
    let calls_nothing = |op: &tenrec_ops::OpDef| {
        op.signature().attrs.iter().all(|attr| attr.kind != tenrec_ops::AttrKind::Function)
    };
    matches!(callee, Callee::Op(op) if !op.is_stateful && calls_nothing(op))
        && inputs.iter().map(elements).sum::<Option<usize>>().is_some_and(|total| total <= TINY)
}

/// `None` for a function whose output types depend on its attrs. A wrong attr or input type is an
/// error here, so it is never deferred.
pub(super) fn forecast(task: Task<'_>, inputs: &[Handle]) -> Result<Option<Forecast>> {
    let op = match task.callee {
        Callee::Op(op) => op,
        Callee::Function(function) => {
            let outputs = function
                .outputs
                .iter()
                .map(|output| Some((output.dtype?, PartialShape::unknown())));
            return Ok(outputs.collect::<Option<_>>().map(|outputs| Forecast {
                outputs,
                is_small: false,
                verdict: Ok(()),
            }));
        }
    };
    let dtypes: SmallVec<[DType; 4]> = inputs.iter().map(Handle::dtype).collect();
    let call = op.bind_to(task.attrs, &dtypes).map_err(|error| error.within(op.name))?;
    let (shapes, verdict) = match infer(&call, inputs, task.engine) {
        Ok(shapes) => (shapes, Ok(())),
        Err(error) => (Shapes::new(), Err(error.within(op.name))),
    };
    let shape = |output: usize| shapes.get(output).cloned().unwrap_or_default();
    let outputs: SmallVec<[_; 2]> =
        call.outputs.iter().enumerate().map(|(at, port)| (port.carried(), shape(at))).collect();

    let all = inputs
        .iter()
        .map(|input| (input.dtype(), input.known_shape()))
        .chain(outputs.iter().cloned());
    let mut sizes = all.map(|(dtype, shape)| shape.count().filter(|_| !dtype.is_opaque()));
    let total = sizes.try_fold(0usize, |total, size| total.checked_add(size?));
    let is_plain = matches!(call.run, Run::Lower(_) | Run::Host(_) | Run::Flow(Flow::Forward));
    let is_small = is_plain && total.is_some_and(|total| total <= SMALL);
    Ok(Some(Forecast { outputs, is_small, verdict }))
}

/// Nothing is inferred through a variable, which queued ops may yet change.
fn infer(call: &Call, inputs: &[Handle], engine: &Engine) -> Result<Shapes> {
    if matches!(call.run, Run::Flow(flow) if flow != Flow::Forward)
        || inputs.iter().any(|input| input.dtype() == DType::Resource)
    {
        return Ok(Shapes::new());
    }
    let values: SmallVec<[_; 4]> = inputs.iter().map(|input| input.peek_on_host(engine)).collect();
    let facts = inputs.iter().zip(&values).map(|(input, value)| Fact {
        dtype: input.dtype(),
        shape: input.known_shape(),
        value: value.as_ref(),
    });
    call.infer(&facts.collect::<SmallVec<[_; 4]>>())
}
