//! A tensor that an op had to copy to another device keeps that copy for its next use.

use std::sync::Arc;

use tenrec_core::{Result, Value};
use tenrec_ops::{InputRole, Run};

use super::dispatch::Task;
use super::{Callee, Handle};
use crate::device::Target;

impl Task<'_> {
    /// Replaces each of `values` with its handle's copy on the device that will read it. After an
    /// error the rest are as they were, and running the op explains what is wrong.
    #[cold]
    pub(super) fn use_mirrors(&self, inputs: &[Handle], values: &mut [Value]) -> Result<()> {
        let scope = self.engine.eager_scope(self.local.id)?;
        let bring = |values: &mut [Value], home: &dyn Fn(usize) -> Option<Arc<Target>>| {
            for (position, (input, value)) in inputs.iter().zip(values).enumerate() {
                if let Some(target) = home(position).filter(|_| !input.is_last()) {
                    *value = target.receive_as(value.clone(), input.version().cloned()).wait()?;
                }
            }
            Ok(())
        };
        let Callee::Op(op) = self.callee else {
            // A function's integers may well be read as shapes, and its weights are folded.
            let is_data = |x: &Value| x.dtype().is_float() && x.stamp().is_none();
            let is_data = |at: usize| inputs[at].peek().is_some_and(is_data);
            return bring(values, &|at| is_data(at).then(|| scope.target.clone()));
        };
        let site = self.engine.site(scope, op, self.attrs, values)?;
        let is_read = |at: usize| site.call.roles[at] == InputRole::Host;
        bring(values, &|at| is_read(at).then(|| self.engine.cpu().clone()))?;
        if let Run::Lower(_) = site.call.run {
            let plan = site.plan(scope, &site.read_variables(values)?)?;
            let is_data = |at: usize| site.call.roles[at] == InputRole::Data;
            bring(values, &|at| plan.plan.reader_of(at).filter(|_| is_data(at)).cloned())?;
        }
        Ok(())
    }
}
