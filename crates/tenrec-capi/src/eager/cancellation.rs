//! `TFE_CancellationManager`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use parking_lot::{Mutex, ReentrantMutex};
use tenrec_core::Cancellation;

use super::op::TFE_Op;
use crate::prelude::*;

pub type TFE_CancellationToken = i64;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TFE_CancelCallback {
    pub callback: Option<unsafe extern "C" fn(context: *mut c_void)>,
    pub context: *mut c_void,
}

/// Stops the ops that it was given to, and tells its callbacks. Any number of threads may use it.
#[derive(Default)]
pub struct TFE_CancellationManager {
    cancellation: Cancellation,
    tokens: AtomicI64,
    callbacks: Mutex<BTreeMap<TFE_CancellationToken, TFE_CancelCallback>>,
    /// Held while the callbacks run, which may use the manager.
    cancelling: ReentrantMutex<()>,
    is_done: AtomicBool,
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewCancellationManager() -> *mut TFE_CancellationManager {
    create(TFE_CancellationManager::default())
}

/// If callbacks are still registered, it cancels first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteCancellationManager(manager: *mut TFE_CancellationManager) {
    if manager.as_ref().is_some_and(|it| !it.callbacks.lock().is_empty()) {
        TFE_CancellationManagerStartCancel(manager);
    }
    delete(manager)
}

/// Calls the callbacks, and does not wait for the ops to stop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerStartCancel(manager: *mut TFE_CancellationManager) {
    let Some(it) = manager.as_ref().filter(|it| !it.cancellation.is_cancelled()) else { return };
    let _cancelling = it.cancelling.lock();
    it.cancellation.cancel();
    let callbacks = std::mem::take(&mut *it.callbacks.lock());
    for TFE_CancelCallback { callback, context } in callbacks.into_values() {
        callback.into_iter().for_each(|callback| callback(context));
    }
    it.is_done.store(true, Ordering::Release);
}

/// Whether it was cancelled, and its callbacks have returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerIsCancelled(
    manager: *mut TFE_CancellationManager,
) -> bool {
    manager.as_ref().is_some_and(|it| it.is_done.load(Ordering::Acquire))
}

/// Whether its callbacks are being called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerIsCancelling(
    manager: *mut TFE_CancellationManager,
) -> bool {
    manager.as_ref().is_some_and(|it| it.cancellation.is_cancelled())
        && !TFE_CancellationManagerIsCancelled(manager)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerGetToken(
    manager: *mut TFE_CancellationManager,
) -> TFE_CancellationToken {
    manager.as_ref().map_or(-1, |it| it.tokens.fetch_add(1, Ordering::Relaxed))
}

/// False if it is too late, and then the callback is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerRegisterCallback(
    manager: *mut TFE_CancellationManager,
    token: TFE_CancellationToken,
    c_callback: *const TFE_CancelCallback,
    _callback_name: *const c_char,
) -> bool {
    let (Some(it), Some(&callback)) = (manager.as_ref(), c_callback.as_ref()) else { return false };
    let mut callbacks = it.callbacks.lock();
    let is_in_time = !it.cancellation.is_cancelled();
    callbacks.extend(is_in_time.then_some((token, callback)));
    is_in_time
}

/// False if it is too late, and then the callback may still be running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerTryDeregisterCallback(
    manager: *mut TFE_CancellationManager,
    token: TFE_CancellationToken,
) -> bool {
    let Some(it) = manager.as_ref() else { return false };
    let mut callbacks = it.callbacks.lock();
    let is_in_time = !it.cancellation.is_cancelled();
    if is_in_time {
        callbacks.remove(&token);
    }
    is_in_time
}

/// False if it is too late, and then it waits until the callbacks have returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CancellationManagerDeregisterCallback(
    manager: *mut TFE_CancellationManager,
    token: TFE_CancellationToken,
) -> bool {
    let _cancelling = manager.as_ref().map(|it| it.cancelling.lock());
    TFE_CancellationManagerTryDeregisterCallback(manager, token)
}

/// The op then gives `TF_CANCELLED`, also from inside a loop, unless it has been queued. A null
/// manager withdraws the earlier one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetCancellationManager(
    op: *mut TFE_Op,
    manager: *mut TFE_CancellationManager,
    status: *mut TF_Status,
) {
    let cancellation = manager.as_ref().map(|it| it.cancellation.clone());
    guard(status, || arg_mut(op, "the op").map(|op| op.cancellation = cancellation))
}
