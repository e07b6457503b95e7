//! Packing the weights of eager calls. A single op never treats an input as a constant, but a
//! stretch does, so a tensor that keeps serving as one op's weights gets a stretch of that op.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tenrec_core::{Buffer, Result, Value, Values, Version};
use tenrec_graph::compile::{self, Member, Source};
use tenrec_ops::{Attrs, OpDef};

use super::stretch::Stretch;
use super::{Engine, Site};
use crate::device::DeviceId;

/// The ops whose second input is packed.
const PACKING: &[&str] = &[
    "MatMul",
    "BatchMatMul",
    "BatchMatMulV2",
    "BatchMatMulV3",
    "_FusedMatMul",
    "Conv2D",
    "_FusedConv2D",
    "Conv3D",
];
/// Smaller weights are packed faster than their plan is found.
const MIN_COUNT: usize = 4096;
/// Activations, and weights in training, are seldom used more often.
const UNPACKED_USES: usize = 2;

/// The call that a tensor has lately been the weights of.
pub(super) struct PackedCall {
    site: Arc<Site>,
    uses: AtomicUsize,
    stretch: OnceLock<Stretch>,
}

fn stretch_of(Site { label, call, .. }: &Site) -> Stretch {
    let (count, label, call) = (call.inputs.len(), label.clone(), Some(call.clone()));
    let inputs = (0..count).map(Source::Slot).collect();
    let members = vec![Member { label, call, inputs, screened: None }];
    let mut stretch = Stretch::new(compile::Stretch {
        reads_value: vec![false; count],
        members,
        results: vec![count],
    });
    // A result must not depend on earlier calls, or a replay or a resumed run would differ. A
    // browser has neither, and gains more from the methods that need constants.
    stretch.rounds_as_variable = !cfg!(target_family = "wasm");
    stretch
}

impl Engine {
    /// Whether a call with `weights` as its second input may gain from packing them.
    #[inline]
    pub(crate) fn may_pack(&self, op: &OpDef, weights: &Value, device: DeviceId) -> bool {
        weights.count() >= MIN_COUNT
            && PACKING.contains(&op.name)
            && !matches!(weights.buffer(), Some(Buffer::Host(memory)) if memory.is_exposed())
            && self.eager_scope(device).is_ok_and(|scope| scope.target.uses_host_memory)
            && !self.is_observed()
    }

    /// Runs such a call, whose weights have `version`, or returns `None` if packing does not pay yet.
    pub(crate) fn run_packed(
        &self,
        op: &'static OpDef,
        attrs: &Attrs,
        inputs: &[Value],
        version: &Version,
        device: DeviceId,
    ) -> Option<Result<Values>> {
        let scope = self.eager_scope(device).ok()?;
        let site = self.site(scope, op, attrs, inputs).ok()?.clone();
        let call = match self.packed.get(version) {
            Some(call)
                if std::ptr::eq(call.site.call.op, op)
                    && call.site.call.attrs == site.call.attrs =>
            {
                call
            }
            // The first call that has them packed keeps them.
            Some(call) if call.stretch.get().is_some() => return None,
            _ => {
                let call = Arc::new(PackedCall { site, uses: 0.into(), stretch: OnceLock::new() });
                self.packed.insert(version, call.clone());
                call
            }
        };
        if call.uses.fetch_add(1, Relaxed) < UNPACKED_USES || !inputs.iter().all(Value::is_on_host)
        {
            return None;
        }
        let mut inputs: Values = inputs.iter().cloned().map(Value::unstamped).collect();
        inputs[1] = inputs[1].clone().stamped_as(version.stamp());
        Some(call.stretch.get_or_init(|| stretch_of(&call.site)).run(scope, inputs).wait())
    }
}
