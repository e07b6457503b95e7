//! `TFE_Context` and its options.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use tenrec_proto::ConfigProto;
use tenrec_runtime::eager::{Context, ContextOptions, PlacementPolicy};
use tenrec_runtime::observe::{Event, Interest, Label, Observer};

use crate::config;
use crate::devices::TF_DeviceList;
use crate::prelude::*;
use crate::session::TF_Session;

pub type TFE_ContextDevicePlacementPolicy = c_int;

/// How to make a context.
#[derive(Default)]
pub struct TFE_ContextOptions {
    config: ConfigProto,
    eager: ContextOptions,
    pub(crate) gpus: config::GpuOptions,
}

/// The devices, functions and variables of an eager program. Any number of threads may use it.
pub struct TFE_Context;

impl TFE_Context {
    pub(super) fn create(context: Context) -> *mut TFE_Context {
        TFE_Context::lend(&ManuallyDrop::new(context))
    }

    pub(super) fn lend(context: &Context) -> *mut TFE_Context {
        context.as_raw().cast_mut().cast()
    }
}

#[inline]
pub(crate) unsafe fn context(ctx: *const TFE_Context) -> Result<ManuallyDrop<Context>> {
    arg(ctx, "the context")?;
    Ok(ManuallyDrop::new(Context::from_raw(ctx.cast())))
}

/// The whole body of a function that cannot fail, given a context.
pub(crate) unsafe fn with_context(ctx: *const TFE_Context, body: impl FnOnce(&Context)) {
    quietly(|| context(ctx).map(|context| body(&context)))
}

fn policy(number: TFE_ContextDevicePlacementPolicy) -> Option<PlacementPolicy> {
    use PlacementPolicy::*;
    [Explicit, Warn, Silent, SilentForInt32].into_iter().find(|policy| *policy as c_int == number)
}

#[unsafe(no_mangle)]
pub extern "C" fn TFE_NewContextOptions() -> *mut TFE_ContextOptions {
    create(TFE_ContextOptions::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteContextOptions(options: *mut TFE_ContextOptions) {
    delete(options)
}

/// Takes a serialized `ConfigProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetConfig(
    options: *mut TFE_ContextOptions,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        let options = arg_mut(options, "the options")?;
        options.config = message(proto, proto_len)?;
        options.eager.soft_placement = options.config.allow_soft_placement;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetAsync(
    options: *mut TFE_ContextOptions,
    enable: c_uchar,
) {
    if let Some(options) = options.as_mut() {
        options.eager.is_async = enable != 0;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextOptionsSetDevicePlacementPolicy(
    options: *mut TFE_ContextOptions,
    placement: TFE_ContextDevicePlacementPolicy,
) {
    if let (Some(options), Some(policy)) = (options.as_mut(), policy(placement)) {
        options.eager.policy = policy;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewContext(
    options: *const TFE_ContextOptions,
    status: *mut TF_Status,
) -> *mut TFE_Context {
    guard(status, || {
        let options = arg(options, "the options")?;
        Context::new(config::engine(&options.config, &options.gpus)?, &options.eager)
            .map(TFE_Context::create)
    })
}

/// A context with the session's devices, which finds the session's variables by their shared names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewContextFromSession(
    options: *const TFE_ContextOptions,
    session: *mut TF_Session,
    status: *mut TF_Status,
) -> *mut TFE_Context {
    guard(status, || {
        let engine = crate::debugging::with_debug_tools(
            arg(session, "the session")?.session.eager_engine(),
        )?;
        Context::new(engine, &arg(options, "the options")?.eager).map(TFE_Context::create)
    })
}

/// Waits for queued ops. Handles and tensors stay valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteContext(ctx: *mut TFE_Context) {
    // Ops may keep the context alive, but its callback's data may go as soon as this returns.
    quietly(|| context(ctx).map(|it| ManuallyDrop::into_inner(it).keep_subscription(None)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextListDevices(
    ctx: *mut TFE_Context,
    status: *mut TF_Status,
) -> *mut TF_DeviceList {
    guard(status, || Ok(create(TF_DeviceList::new(context(ctx)?.devices().map(|d| d.as_str())))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextClearCaches(ctx: *mut TFE_Context) {
    with_context(ctx, Context::clear_caches)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetThreadLocalDevicePlacementPolicy(
    ctx: *mut TFE_Context,
    placement: TFE_ContextDevicePlacementPolicy,
) {
    if let Some(policy) = policy(placement) {
        with_context(ctx, |context| context.set_thread_placement_policy(policy))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextGetDevicePlacementPolicy(
    ctx: *mut TFE_Context,
) -> TFE_ContextDevicePlacementPolicy {
    let mut policy = PlacementPolicy::default();
    with_context(ctx, |context| policy = context.placement_policy());
    policy as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextStartStep(ctx: *mut TFE_Context) {
    with_context(ctx, Context::start_step)
}

/// The end of the outermost step drops per-step resources, such as tensor arrays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextEndStep(ctx: *mut TFE_Context) {
    with_context(ctx, Context::end_step)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetSoftDevicePlacement(
    ctx: *mut TFE_Context,
    enable: c_uchar,
    status: *mut TF_Status,
) {
    guard(status, || context(ctx).map(|context| context.set_soft_placement(enable != 0)))
}

struct PlacementLog;

impl Observer for PlacementLog {
    fn interest(&self, _: &Label) -> Interest {
        Interest::Completion
    }

    fn observe(&self, event: &Event<'_>) -> Result<()> {
        let (op, device) = (event.node.label.op, &event.device.name);
        _ = writeln!(io::stderr(), "Executing op {op} in device {device}");
        Ok(())
    }
}

/// Has each op and its device written to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetLogDevicePlacement(
    ctx: *mut TFE_Context,
    enable: c_uchar,
    status: *mut TF_Status,
) {
    let log = (enable != 0).then(|| Arc::new(PlacementLog) as _);
    guard(status, || context(ctx).map(|context| context.set_log(log)))
}

/// Fills an empty buffer with the job, replica and task of the context's own devices.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_HostAddressSpace(ctx: *mut TFE_Context, buf: *mut TF_Buffer) {
    quietly(|| {
        let host = context(ctx)?.devices().next().map_or("", |name| name.as_str());
        TF_Buffer::fill(buf, host.split("/device:").next().unwrap_or_default().into())
    })
}
