//! Running a model or a function while tapes record: the tape's end of the executor's hook.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, Stamp, Value, Values, err};
use tenrec_graph::Library;
use tenrec_graph::compile::{Sources, carries_gradient};
use tenrec_ops::Call;
use tenrec_runtime::{Outcome, Recorder};

use super::tape::{self, Entry};
use crate::{Context, Tensor};

pub(crate) struct Recording<'a> {
    context: &'a Context,
    /// Where the gradient functions of its ops are.
    library: Arc<Library>,
    /// The last stamp that was given while the model was loaded.
    loaded: Option<Stamp>,
    sources: Sources,
    /// The tensor that each stamp stands for.
    tensors: RefCell<FxHashMap<Stamp, Tensor>>,
}

impl<'a> Recording<'a> {
    pub fn new(
        context: &'a Context,
        library: Arc<Library>,
        loaded: Option<Stamp>,
        arguments: &[Tensor],
    ) -> Recording<'a> {
        let sources = tape::sources(arguments);
        Recording { context, library, loaded, sources, tensors: RefCell::default() }
    }

    /// Has `run` compute on the values of the `arguments` that it was made for.
    pub fn run<'r>(
        &'r self,
        arguments: &[Tensor],
        run: impl FnOnce(Values, &'r dyn Recorder) -> Outcome<'r, Values>,
    ) -> Result<Vec<Tensor>> {
        let mut values = Values::new();
        for (argument, &is_followed) in arguments.iter().zip(&self.sources.arguments) {
            let value = argument.handle.value()?.clone();
            values.push(if is_followed { self.stamp(value, argument)? } else { value });
        }
        Ok(run(values, self).wait()?.iter().map(|result| self.tensor(result)).collect())
    }

    /// `value` with a new stamp, which stands for `tensor`. A variable is known by its address.
    fn stamp(&self, value: Value, tensor: &Tensor) -> Result<Value> {
        if !carries_gradient(value.dtype()) || value.dtype() == DType::Resource {
            return Ok(value);
        }
        let value = value.unstamped().stamped();
        let stamp = value.stamp().ok_or_else(|| err!(ResourceExhausted, "cannot copy {value}"))?;
        self.tensors.borrow_mut().insert(stamp, tensor.in_context(self.context));
        Ok(value)
    }

    fn tensor(&self, value: &Value) -> Tensor {
        let known = value.stamp().and_then(|stamp| self.tensors.borrow().get(&stamp).cloned());
        // Past a `StopGradient`, a fused reshape may hand a stamp on.
        let is_same =
            |known: &Value| (known.dtype(), known.shape()) == (value.dtype(), value.shape());
        let known = known.filter(|known| known.handle.value().is_ok_and(is_same));
        known.unwrap_or_else(|| self.context.adopt(value.clone()))
    }
}

impl Recorder for Recording<'_> {
    fn sources(&self) -> &Sources {
        &self.sources
    }

    fn record(&self, call: &Call, inputs: &[Value], values: &mut [Value]) -> Result<()> {
        let inputs = inputs.iter().map(|input| self.tensor(input)).collect();
        let mut outputs = Vec::with_capacity(values.len());
        for value in values {
            let output = self.context.adopt(value.clone().unstamped());
            *value = self.stamp(value.clone(), &output)?;
            outputs.push(output);
        }
        let library = Some(self.library.clone());
        tape::note(Entry { op: call.op, attrs: call.attrs.clone(), library, inputs, outputs });
        Ok(())
    }

    /// Folding may round differently, so it must not depend on how long a weight has stayed the
    /// same: a run that was just resumed would differ from one that never stopped.
    fn may_fold(&self, stamp: Stamp) -> bool {
        Some(stamp) <= self.loaded
    }
}
