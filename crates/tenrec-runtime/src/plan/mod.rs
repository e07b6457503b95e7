//! A program made ready for a device: kernels chosen, weights packed, memory laid out.

mod bands;
mod build;
mod evaluate;
mod forks;
mod opaque;
mod order;
mod precisions;
mod repeat;
mod routine;
mod slices;

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

pub(crate) use build::Backend;
use opaque::{Handling, Table};
pub use precisions::Precisions;
pub(crate) use repeat::{Feed, Repeated, Want};
use routine::{Place, Routine};
use smallvec::SmallVec;
use tenrec_core::{Buffer, Code, DType, Result, Shape, Value, Values, err};

use crate::device::{Target, download};
use crate::outcome::Outcome;
use crate::profile::Profile;

/// Values pass between routines in registers: first the inputs, then `opaque_constants`, then each
/// routine's results.
pub(crate) struct Plan {
    /// More than one only if some steps fall back to the CPU.
    routines: Vec<Routine>,
    /// Strings and objects that kernels read. They join the inputs, to be encoded like them.
    opaque_constants: Vec<Value>,
    opaque: Handling,
    outputs: Vec<PlanOutput>,
    /// Where a plan without kernels moves the inputs that it passes on.
    home: Option<Arc<Target>>,
    /// How much memory the plan's constants take.
    pub constant_bytes: usize,
    /// For each input, whether the plan took it as a constant.
    pub is_folded: Vec<bool>,
    /// Other plans find these constants for as long as one holds them.
    _folded: Vec<Arc<Values>>,
}

enum PlanOutput {
    Constant(Value),
    Input(usize, Shape),
    Register(usize, DType, Shape),
}

impl Plan {
    /// Makes an op that needs no kernel, such as a reshape, still give its results on `target`.
    pub fn deliver_to(&mut self, target: &Arc<Target>) -> Result<()> {
        if self.routines.is_empty() {
            self.home = Some(target.clone());
            for output in &mut self.outputs {
                if let PlanOutput::Constant(value) = output {
                    *value = target.receive(value.clone()).wait()?;
                }
            }
        }
        Ok(())
    }

    /// The first device that needs the elements of an input.
    pub fn reader_of(&self, input: usize) -> Option<&Arc<Target>> {
        let reader = self.routines.iter().find(|routine| routine.inputs.contains(&input));
        let home = || self.home.as_ref().filter(|_| self.passed_on().any(|at| at == input));
        reader.map(|routine| &routine.target).or_else(home)
    }

    /// The size of all that its kernels give.
    pub fn result_bytes(&self) -> usize {
        let results = self.routines.iter().flat_map(|routine| &routine.results);
        results.fold(0, |sum, result| sum.saturating_add(result.byte_len))
    }

    fn passed_on(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().filter_map(|output| match *output {
            PlanOutput::Input(at, _) => Some(at),
            _ => None,
        })
    }

    /// The input that becomes the only output if nobody else holds it. Just the last kernel writes
    /// there, so a run that fails leaves it as it was.
    pub fn overwritten_input(&self) -> Option<usize> {
        let ([routine], [_], Handling::Nothing) =
            (&self.routines[..], &self.outputs[..], self.opaque)
        else {
            return None;
        };
        let [result] = &routine.results[..] else { return None };
        let is_last = matches!(routine.launches.last()?.operands.last()?, Place::Result(_));
        Some(routine.inputs[result.donor?]).filter(|_| is_last && !routine.is_fallback())
    }

    /// Runs the plan, which `plan` keeps alive if the run has to wait.
    #[inline]
    pub fn run<'a>(
        plan: impl Deref<Target = Plan> + 'a,
        inputs: Values,
        profile: &'a Profile,
    ) -> Outcome<'a, Values> {
        let mut values = Values::new();
        // SAFETY: the inputs are ours.
        match unsafe { plan.run_borrowed(&inputs, |_| true, profile, |value| values.push(value)) } {
            Some(outcome) => Outcome::Ready(outcome.map(|()| values)),
            None => Outcome::later(async move { plan.run_with_transfers(inputs, profile).await }),
        }
    }

    /// Hands each output to `emit`, or returns `None` if a value has to be moved or encoded first.
    ///
    /// # Safety
    /// An input that `is_spare` may be overwritten if it shares its memory with no other value. So
    /// nothing may be reading it through that very value.
    #[inline]
    pub unsafe fn run_borrowed(
        &self,
        inputs: &[impl Borrow<Value>],
        is_spare: impl Fn(usize) -> bool,
        profile: &Profile,
        mut emit: impl FnMut(Value),
    ) -> Option<Result<()>> {
        let mut results = SmallVec::new();
        match &self.routines[..] {
            [] => {
                let mut buffers = self.passed_on().filter_map(|at| inputs[at].borrow().buffer());
                if self.home.as_ref().is_some_and(|home| !buffers.all(|it| home.holds(it))) {
                    return None;
                }
            }
            [routine] if self.opaque == Handling::Nothing && !routine.is_fallback() => {
                let operand = |at: usize| inputs[routine.inputs[at]].borrow().buffer();
                let is_held = |at| operand(at).is_some_and(|buffer| routine.target.holds(buffer));
                if !(0..routine.inputs.len()).all(is_held) {
                    return None;
                }
                // SAFETY: as the caller promises.
                if let Err(error) = unsafe { routine.run(operand, is_spare, &mut results, profile) }
                {
                    return Some(Err(error));
                }
            }
            _ => return None,
        }
        // The usual op's one result is handed over, which spares counting it up and down.
        if let ([PlanOutput::Register(_, dtype, shape)], 1) = (&self.outputs[..], results.len()) {
            return Some(Value::from_buffer(*dtype, shape.clone(), results.pop()?).map(&mut emit));
        }
        let computed = |register: usize, dtype, shape: &Shape| {
            Value::from_buffer(dtype, shape.clone(), results[register - inputs.len()].clone())
        };
        Some(self.emit_outputs(inputs, computed, emit))
    }

    async fn run_with_transfers(&self, mut inputs: Values, profile: &Profile) -> Result<Values> {
        if let Some(home) = &self.home {
            for at in self.passed_on() {
                match home.receive(inputs[at].clone()).get().await {
                    // What does not fit can be passed on from where it is.
                    Err(error) if error.code() == Code::ResourceExhausted => {}
                    moved => inputs[at] = moved?,
                }
            }
        }
        let mut table = Table::new(self.opaque);
        let sources: Vec<&Value> = inputs.iter().chain(&self.opaque_constants).collect();
        let mut registers: Vec<Option<Buffer>> =
            sources.iter().map(|v| v.buffer().cloned()).collect();
        for routine in &self.routines {
            let mut operands = Vec::with_capacity(routine.inputs.len());
            for (&register, &dtype) in routine.inputs.iter().zip(&routine.input_types) {
                let buffer = match registers[register].take() {
                    Some(buffer) => buffer,
                    None => table.encode(sources[register])?,
                };
                let source = sources.get(register).filter(|source| !source.dtype().is_opaque());
                let version = source.and_then(|source| source.version());
                let buffer = routine.target.fetch(buffer, dtype, version).await?;
                operands.push(registers[register].insert(buffer).clone());
            }
            let mut results = SmallVec::new();
            // SAFETY: the operands are ours.
            unsafe { routine.run(|at| operands.get(at), |_| true, &mut results, profile) }?;
            registers.extend(results.into_iter().map(Some));
        }
        for output in &self.outputs {
            if let PlanOutput::Register(register, dtype, _) = *output
                && dtype.is_opaque()
                && let Some(buffer) = registers[register].take()
            {
                registers[register] = Some(Buffer::Host(download(&buffer).await?));
            }
        }
        let computed = |register: usize, dtype: DType, shape: &Shape| {
            let buffer = registers[register].clone().ok_or_else(|| err!(Internal, "no result"))?;
            match dtype.is_opaque() {
                true => table.decode(dtype, shape, buffer),
                false => Value::from_buffer(dtype, shape.clone(), buffer),
            }
        };
        let mut values = Values::with_capacity(self.outputs.len());
        self.emit_outputs(&inputs, computed, |value| values.push(value))?;
        Ok(values)
    }

    #[inline]
    fn emit_outputs(
        &self,
        inputs: &[impl Borrow<Value>],
        computed: impl Fn(usize, DType, &Shape) -> Result<Value>,
        mut emit: impl FnMut(Value),
    ) -> Result<()> {
        for output in &self.outputs {
            match output {
                PlanOutput::Constant(value) => emit(value.clone()),
                PlanOutput::Input(at, shape) => emit(inputs[*at].borrow().clone().reshaped(shape)?),
                PlanOutput::Register(at, dtype, shape) => emit(computed(*at, *dtype, shape)?),
            }
        }
        Ok(())
    }
}
