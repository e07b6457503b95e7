//! Hearing of the loss of a GPU, and choosing what follows it.

use tenrec_recovery::{Loss, Outcome};
use tenrec_runtime::Engine;
use tenrec_runtime::device::Subscription;

use crate::eager::context::{TFE_Context, TFE_ContextOptions, context, with_context};
use crate::prelude::*;
use crate::session::{TF_Session, TF_SessionOptions};

/// What became of the work on a lost device.
#[repr(C)]
pub enum Tenrec_LossOutcome {
    /// It goes on there, with the results that it would have had.
    TENREC_LOSS_REOPENED,
    /// The device is gone or keeps failing, so the work goes on on the CPU.
    TENREC_LOSS_MOVED_TO_CPU,
    /// It is lost, because the policy is to fail fast.
    TENREC_LOSS_FAILED,
}

/// Runs once per loss, after the recovery, on a thread of the program, as an op, a read or a session
/// run returns; never between `TFE_ContextStartStep` and `TFE_ContextEndStep`. It may call any
/// function but those that delete its context or session. The strings last until it returns.
pub type Tenrec_DeviceLostCallback = Option<
    unsafe extern "C" fn(
        user_data: *mut c_void,
        device: *const c_char,
        reason: *const c_char,
        outcome: Tenrec_LossOutcome,
    ),
>;

fn subscribe(
    engine: &Engine,
    callback: Tenrec_DeviceLostCallback,
    user_data: *mut c_void,
) -> Option<Subscription> {
    let (callback, user_data) = (callback?, user_data.expose_provenance());
    Some(engine.losses().subscribe(move |loss: &Loss| {
        let outcome = match loss.outcome {
            Outcome::Reopened => Tenrec_LossOutcome::TENREC_LOSS_REOPENED,
            Outcome::MovedToCpu => Tenrec_LossOutcome::TENREC_LOSS_MOVED_TO_CPU,
            Outcome::Failed => Tenrec_LossOutcome::TENREC_LOSS_FAILED,
        };
        let (device, reason) = (c_string(&loss.device), c_string(&loss.reason));
        let user_data = std::ptr::with_exposed_provenance_mut(user_data);
        // SAFETY: the client keeps both valid until it replaces the callback or deletes its owner.
        unsafe { callback(user_data, device.as_ptr(), reason.as_ptr(), outcome) }
    }))
}

/// Sets the context's callback for lost GPUs, in place of the one before. Null removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_ContextOnDeviceLost(
    ctx: *mut TFE_Context,
    callback: Tenrec_DeviceLostCallback,
    user_data: *mut c_void,
) {
    with_context(ctx, |ctx| ctx.keep_subscription(subscribe(ctx.engine(), callback, user_data)))
}

/// Sets the session's callback for lost GPUs, in place of the one before. Null removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_SessionOnDeviceLost(
    session: *mut TF_Session,
    callback: Tenrec_DeviceLostCallback,
    user_data: *mut c_void,
) {
    quietly(|| {
        let session = arg(session, "the session")?;
        let subscription = subscribe(session.session.engine(), callback, user_data);
        // Unsubscribing waits for a callback that is running, so it happens after the lock.
        let _earlier = std::mem::replace(&mut *session.on_loss.lock(), subscription);
        Ok(())
    })
}

/// If enabled, nothing is kept to recover from the loss of a GPU, and whatever needs the GPU
/// afterwards is `TF_UNAVAILABLE`. Without this call, `TENREC_ON_LOSS` decides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_ContextOptionsSetFailFast(
    options: *mut TFE_ContextOptions,
    enable: c_uchar,
) {
    if let Some(options) = options.as_mut() {
        options.gpus.fail_fast = Some(enable != 0);
    }
}

/// Like `Tenrec_ContextOptionsSetFailFast`, for a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_SessionOptionsSetFailFast(
    options: *mut TF_SessionOptions,
    enable: c_uchar,
) {
    if let Some(options) = options.as_mut() {
        options.gpus.fail_fast = Some(enable != 0);
    }
}

/// Closes a GPU, such as `GPU:0`, with everything on it, to test how a program takes a driver's
/// reset. For a session's GPU, use `TFE_NewContextFromSession`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Tenrec_ContextLoseDevice(
    ctx: *mut TFE_Context,
    device: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || context(ctx)?.engine().lose_device(text(device, "the device")?))
}
