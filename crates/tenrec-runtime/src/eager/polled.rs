//! Running ops for a host that has one thread and must never block, as a browser has.

use std::rc::Rc;
use std::task::{self, Poll, Waker};

use tenrec_core::{Result, Value, bail};

use super::dispatch::Task;
use super::executor::forecast;
use super::placement::{LocalDevice, Placement};
use super::{Handle, Handles, Operation};
use crate::device::DeviceId;

/// Less is not worth a GPU's time. It also keeps shapes, indices and counters where they can be
/// read at once.
const MAX_HOST_COUNT: usize = 128;

/// What is left of an op that waits. The host polls each after those that it was given earlier.
pub type Remainder = std::pin::Pin<Box<dyn Future<Output = ()>>>;

impl Operation {
    /// Runs it as far as that takes no waiting. If there is a remainder, the outputs are pending
    /// until that is done, and an error poisons only them.
    pub fn start(mut self) -> Result<(Handles, Option<Remainder>)> {
        self.check()?;
        let local = self.place_without_waiting()?;
        let Operation { context, callee, attrs, inputs, .. } = &mut self;
        let task = Task { engine: context.engine(), callee, attrs, local };
        if let Some(outputs) = task.run_directly(inputs) {
            return Ok((outputs?, None));
        }
        let operation = Rc::new(self);
        let mut work = Box::pin({
            let operation = operation.clone();
            async move { operation.task(local).compute(operation.inputs.clone()).get().await }
        });
        if let Poll::Ready(values) =
            work.as_mut().poll(&mut task::Context::from_waker(Waker::noop()))
        {
            return Ok((values?.into_iter().map(|value| local.adopt(value)).collect(), None));
        }
        let Some(forecast) = forecast(operation.task(local), &operation.inputs)? else {
            bail!(Unimplemented, "the types of the results of {} are open", operation.callee.name())
        };
        forecast.verdict.clone()?;
        let outputs = forecast.pending(local, None);
        let pending = outputs.clone();
        Ok((outputs, Some(Box::pin(async move { local.settle(&pending, work.await) }))))
    }

    fn task(&self, local: LocalDevice) -> Task<'_> {
        let Operation { context, callee, attrs, .. } = self;
        Task { engine: context.engine(), callee, attrs, local }
    }

    /// What runs on a GPU can be read only later, so light work on known inputs stays on the host.
    fn place_without_waiting(&self) -> Result<LocalDevice> {
        // A cast costs no more than its upload would, and often feeds an op that runs on the host.
        let is_light =
            |input: Value| input.count() <= MAX_HOST_COUNT || self.callee.name() == "Cast";
        let stays = |input: &Handle| self.context.peek_on_host(input).is_some_and(is_light);
        let shared = &self.context.0;
        if self.device().is_none()
            && (shared.default.id == DeviceId::CPU || self.inputs.iter().all(stays))
        {
            return Ok(shared.known_locals()[DeviceId::CPU.0].0);
        }
        match self.context.place(self)? {
            Placement::Local(local) => Ok(local),
            _ => bail!(Unimplemented, "only a local device runs ops without blocking"),
        }
    }
}
