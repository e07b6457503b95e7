//! Running independent loops side by side, such as the two directions of a recurrent layer. Their
//! steps are mostly too small to share among threads, so each loop gets threads of its own.

use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{CancellationScopes, Result, Values};

use super::{Scope, Site};

/// Whether the work of `scope` may go on on other threads, with no one able to tell.
pub(super) fn may_leave_thread(scope: Scope<'_>) -> bool {
    // A browser has no other thread, and must not block.
    !cfg!(target_family = "wasm")
        && scope.target.uses_host_memory
        && scope.engine.options.optimize
        && scope.recorder.is_none()
        && scope.space.rendezvous.is_none()
        && scope.observers_id() == crate::observe::ObserverSet::NOBODY
        && !scope.engine.profile.is_timing()
}

/// The outputs of each loop, for its inputs.
pub(super) fn run_side_by_side(
    scope: Scope<'_>,
    loops: Vec<(&Arc<Site>, Values)>,
) -> Vec<Result<Values>> {
    let Scope { engine, space, target, files, precisions, depth, .. } = scope;
    let loops =
        Vec::from_iter(loops.into_iter().map(|(site, inputs)| (site, Mutex::new(Ok(inputs)))));
    let cancellation = CancellationScopes::of_this_thread();
    target.device.side_by_side(loops.len(), &|index| {
        let scope = Scope { engine, space, target, files, precisions, depth, recorder: None };
        let (site, values) = (loops[index].0, &mut *loops[index].1.lock());
        if let Ok(inputs) = values.as_mut().map(std::mem::take) {
            *values = cancellation.enter(|| Site::run(site, scope, inputs).wait());
        }
    });
    loops.into_iter().map(|(_, outputs)| outputs.into_inner()).collect()
}
