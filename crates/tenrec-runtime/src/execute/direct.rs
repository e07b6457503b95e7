//! The short way for an eager op: one look-up from the call to its plan, on borrowed inputs.

use std::sync::Arc;

use tenrec_core::{Result, Value, Values};
use tenrec_ops::{Attrs, InputRole, OpDef, Run};

use super::engine::MAX_CACHED_BYTES;
use super::{Engine, OpPlan};
use crate::cache::{Hit, Key};
use crate::device::DeviceId;

/// What is known about calls that have one op, device, set of attrs and layout of inputs.
pub(crate) enum Shortcut {
    Plan(Arc<OpPlan>),
    /// The plan also depends on the elements of these inputs.
    ByContent(Vec<usize>),
    /// The op has effects, runs on the host, or has a plan too large to keep.
    None,
}

/// An eager call that does not own its inputs.
pub(crate) struct Direct<'a> {
    pub op: &'static OpDef,
    pub attrs: &'a Attrs,
    pub inputs: &'a [&'a Value],
    pub device: DeviceId,
}

impl Direct<'_> {
    /// Hands each output to `emit`, or returns `None` if the call needs [`Engine::run_op`].
    ///
    /// # Safety
    /// An input that `is_spare` may be overwritten, so nothing may be reading it.
    #[inline]
    pub unsafe fn run(
        &self,
        engine: &Engine,
        is_spare: impl Fn(usize) -> bool,
        emit: impl FnMut(Value),
    ) -> Option<Result<()>> {
        if self.op.is_stateful || engine.is_observed() {
            return None;
        }
        let mut key = Key::default();
        key.word(std::ptr::from_ref(self.op).addr() as u64);
        key.word((self.device.0 as u64) << 32 | self.inputs.len() as u64);
        key.attrs(self.attrs);
        for input in self.inputs {
            key.layout(input);
        }
        let mut shortcut = self.look_up(engine, &key, false)?;
        if let Shortcut::ByContent(positions) = &*shortcut {
            for &position in positions {
                key.content(Some(self.inputs[position]).filter(|input| input.is_on_host())?);
            }
            shortcut = self.look_up(engine, &key, true)?;
        }
        let Shortcut::Plan(plan) = &*shortcut else { return None };
        // SAFETY: as the caller promises.
        unsafe { plan.plan.run_borrowed(self.inputs, is_spare, &engine.profile, emit) }
    }

    #[inline]
    fn look_up(&self, engine: &Engine, key: &Key, has_content: bool) -> Option<Hit<Shortcut>> {
        engine.shortcuts.get(key).or_else(|| self.learn(engine, key, has_content))
    }

    /// A call that fails is left for the long way to explain.
    #[cold]
    fn learn(&self, engine: &Engine, key: &Key, has_content: bool) -> Option<Hit<Shortcut>> {
        let room = MAX_CACHED_BYTES.checked_sub(key.byte_len())?;
        let inputs: Values = self.inputs.iter().copied().cloned().collect();
        let scope = engine.eager_scope(self.device).ok()?;
        let site = engine.site(scope, self.op, self.attrs, &inputs).ok()?;
        let is_read = |&position: &usize| site.call.roles[position] == InputRole::Host;
        let read: Vec<usize> = (0..inputs.len()).filter(is_read).collect();
        let shortcut = match site.call.run {
            Run::Lower(_) if !has_content && !read.is_empty() => Shortcut::ByContent(read),
            Run::Lower(_) => {
                let plan = site.plan(scope, &inputs).ok()?;
                if plan.plan.constant_bytes <= room {
                    Shortcut::Plan(plan.clone())
                } else {
                    Shortcut::None
                }
            }
            _ => Shortcut::None,
        };
        Some(engine.shortcuts.insert(key.clone(), shortcut, true))
    }
}
