//! Executing an [`Operation`]. This is the path that every eager op takes.

use smallvec::SmallVec;
use tenrec_core::{DType, Result, Values, ensure};
use tenrec_ops::Attrs;

use super::operation::length_attr;
use super::placement::{LocalDevice, Placement};
use super::{Callee, DeviceName, Handle, Handles, Operation};
use crate::device::DeviceId;
use crate::execute::{Direct, Engine};
use crate::outcome::{Outcome, attempt};

/// Calls with more inputs are rare, and take the long way.
const MAX_DIRECT_INPUTS: usize = 6;

impl Operation {
    /// Runs it, or queues it on an asynchronous executor. The inputs are used up, and the attrs
    /// stay. If there would be more than `max_outputs`, nothing runs.
    #[inline]
    pub fn execute(&mut self, max_outputs: usize) -> Result<Handles> {
        self.check()?;
        self.check_room(max_outputs)?;
        let outputs = self.dispatch(max_outputs);
        self.clear_inputs();
        self.context.engine().losses().report();
        outputs
    }

    #[inline]
    fn dispatch(&mut self, max_outputs: usize) -> Result<Handles> {
        let mut local = self.context.0.default;
        if !self.context.is_at_default(self) {
            local = match self.context.place(self)? {
                Placement::Local(local) => match self.context.spread(self, local)? {
                    Some(outputs) => return Ok(outputs),
                    None => local,
                },
                Placement::Remote(device) => return self.context.execute_on(self, device),
                Placement::Custom(custom) => return custom.device.execute(self, max_outputs),
            };
            for input in self.inputs.iter_mut().filter(|input| input.custom_content().is_some()) {
                *input = self.context.copy_out(input, local.name)?;
            }
        }
        if let Callee::Function(function) = &self.callee {
            self.context.note_call(function);
            local = self.context.device_for(function).unwrap_or(local);
        }
        let Operation { context, callee, attrs, inputs, .. } = self;
        let overriding = context.thread_executor();
        let executor = overriding.as_ref().unwrap_or(&context.0.executor);
        let task = Task { engine: context.engine(), callee, attrs, local };
        match local.id {
            DeviceId::CPU => executor.submit(task, inputs),
            _ => executor.submit(task, inputs).inspect(|outputs| task.note_homes(outputs)),
        }
    }

    /// How many outputs it has. That may depend on attrs which inputs have yet to set.
    #[inline]
    pub fn output_count(&self) -> Result<usize> {
        match &self.callee {
            Callee::Function(function) => Ok(function.outputs.len()),
            Callee::Op(op) => op.signature().outputs.iter().try_fold(0, |count, arg| {
                Ok(count
                    + if length_attr(arg).is_some() { self.output_length(arg.name)? } else { 1 })
            }),
        }
    }

    #[inline]
    fn check_room(&self, room: usize) -> Result<()> {
        if room != usize::MAX {
            let (name, count) = (self.callee.name(), self.output_count()?);
            ensure!(count <= room, "{name} has {count} outputs, but there is room for {room}");
        }
        Ok(())
    }
}

/// A placed call, without its inputs.
#[derive(Clone, Copy)]
pub(super) struct Task<'a> {
    pub engine: &'a std::sync::Arc<Engine>,
    pub callee: &'a Callee,
    pub attrs: &'a Attrs,
    pub local: LocalDevice,
}

impl<'a> Task<'a> {
    /// Computes the outputs, once the inputs are there.
    #[inline]
    pub fn compute(self, inputs: SmallVec<[Handle; 4]>) -> Outcome<'a, Values> {
        let is_plain =
            |input: &Handle| input.expected_device() == DeviceName::HOST && input.peek().is_some();
        if self.local.id == DeviceId::CPU && inputs.iter().all(is_plain) && !self.may_pack(&inputs)
        {
            return self.call(attempt!(inputs.into_iter().map(Handle::into_value).collect()));
        }
        Outcome::later(async move {
            let mut values = Values::with_capacity(inputs.len());
            for input in &inputs {
                values.push(input.settled().await?.clone());
            }
            _ = self.use_mirrors(&inputs, &mut values).await;
            if let (&Callee::Op(op), true) = (self.callee, self.may_pack(&inputs))
                && let Some(version) = inputs[1].version()
                && let Some(outputs) =
                    self.engine.run_packed(op, self.attrs, &values, version, self.local.id)
            {
                return outputs;
            }
            drop(inputs);
            self.call(values).get().await
        })
    }

    #[inline]
    fn may_pack(&self, inputs: &[Handle]) -> bool {
        let (Callee::Op(op), [_, weights, ..]) = (self.callee, inputs) else { return false };
        weights.peek().is_some_and(|value| {
            let may_return = || value.version().is_some() || !weights.is_last();
            self.engine.may_pack(op, value, self.local.id) && may_return()
        })
    }

    #[inline]
    fn call(self, values: Values) -> Outcome<'a, Values> {
        let Task { engine, attrs, local, .. } = self;
        match self.callee {
            Callee::Op(op) => engine.run_op(op, attrs, values, local.id),
            Callee::Function(f) => engine.run_function(&f.name, attrs, values, local.id),
        }
    }

    /// Runs an op that has a plan and ready inputs without taking them. Otherwise it is `None`.
    #[inline]
    pub fn run_directly(&self, inputs: &mut [Handle]) -> Option<Result<Handles>> {
        let &Callee::Op(op) = self.callee else { return None };
        let mut values = [inputs.first()?.peek()?; MAX_DIRECT_INPUTS];
        let values = values.get_mut(..inputs.len())?;
        for (value, input) in values.iter_mut().zip(&*inputs).skip(1) {
            *value = input.peek()?;
        }
        if self.may_pack(inputs) {
            return None;
        }
        let mut outputs = Handles::new();
        let device = self.engine.serving(self.local.id);
        let direct = Direct { op, attrs: self.attrs, inputs: values, device };
        let emit = std::convert::identity(
            #[inline(always)]
            |value| outputs.push(self.local.adopt(value)),
        );
        // SAFETY: the last handle to a value is borrowed mutably here.
        let outcome = unsafe { direct.run(self.engine, |at| inputs[at].is_last(), emit) }?;
        Some(outcome.map(|()| outputs))
    }

    /// Lets the resources among `outputs` tell later whether their device has been lost.
    fn note_homes(self, outputs: &[Handle]) {
        for resource in outputs.iter().filter(|output| output.dtype() == DType::Resource) {
            if let Some(home) = self.engine.devices.get(self.local.id) {
                _ = resource.copies().home.set(home.device.clone());
            }
        }
    }

    pub fn run(self, inputs: impl Iterator<Item = Handle>) -> Result<Handles> {
        Ok(self
            .compute(inputs.collect())
            .wait()?
            .drain(..)
            .map(|value| self.local.adopt(value))
            .collect())
    }
}
