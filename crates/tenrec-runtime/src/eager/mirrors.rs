//! A tensor that an op had to copy to another device keeps that copy for its next use.

use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{Buffer, Result, Value};
use tenrec_ops::{InputRole, Run};

use super::dispatch::Task;
use super::{Callee, Context, Handle};
use crate::device::{DeviceId, Target};

impl Context {
    /// The value of `handle` on the host, if that takes no waiting and no download.
    pub fn peek_on_host(&self, handle: &Handle) -> Option<Value> {
        handle.peek_on_host(self.engine())
    }

    /// The value of `handle` in the memory of `device`. The handle keeps that copy.
    pub async fn mirror(&self, handle: &Handle, device: DeviceId) -> Result<Value> {
        handle.mirrored_on(self.engine().eager_scope(device)?.target).await
    }
}

impl Handle {
    async fn mirrored_on(&self, target: &Target) -> Result<Value> {
        let value = self.settled().await?;
        if value.buffer().is_none_or(|buffer| target.holds(buffer)) {
            return Ok(value.clone());
        }
        target.receive_as(value.clone(), self.version().cloned()).get().await
    }
}

/// For each input, the device that will read it.
type Readers = SmallVec<[Option<Arc<Target>>; 4]>;

async fn bring(inputs: &[Handle], values: &mut [Value], readers: Readers) -> Result<()> {
    for ((input, value), reader) in inputs.iter().zip(values).zip(readers) {
        if let Some(target) = reader.filter(|_| !input.is_last()) {
            *value = input.mirrored_on(&target).await?;
        }
    }
    Ok(())
}

impl Task<'_> {
    /// Replaces each of `values` with its handle's copy on the device that will read it. After an
    /// error the rest are as they were, and running the op explains what is wrong.
    pub(super) async fn use_mirrors(&self, inputs: &[Handle], values: &mut [Value]) -> Result<()> {
        let scope = self.engine.eager_scope(self.local.id)?;
        let is_here = |value: &Value| !matches!(value.buffer(), Some(Buffer::Device(_)));
        if scope.target.uses_host_memory && values.iter().all(is_here) {
            return Ok(());
        }
        let Callee::Op(op) = self.callee else {
            // A function's integers may well be read as shapes, and its weights are folded.
            let is_data = |x: &Value| x.dtype().is_float() && x.stamp().is_none();
            let readers = values.iter().map(|x| is_data(x).then(|| scope.target.clone())).collect();
            return bring(inputs, values, readers).await;
        };
        let site = self.engine.site(scope, op, self.attrs, values)?.clone();
        let site = site.lowered_for(scope, values).unwrap_or(&site);
        let (roles, cpu) = (site.call.roles.iter(), self.engine.cpu());
        let readers = roles.clone().map(|role| (*role == InputRole::Host).then(|| cpu.clone()));
        bring(inputs, values, readers.collect()).await?;
        if let Run::Lower(_) = site.call.run {
            let plan = site.plan(scope, &site.read_variables(values)?)?.clone();
            let reader = |(at, role): (usize, &InputRole)| {
                plan.plan.reader_of(at).filter(|_| *role == InputRole::Data).cloned()
            };
            bring(inputs, values, roles.enumerate().map(reader).collect()).await?;
        }
        Ok(())
    }
}
