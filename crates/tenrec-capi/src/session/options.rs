//! `TF_SessionOptions`.

use std::sync::Arc;
use std::time::Duration;

use tenrec_core::Cancellation;
use tenrec_proto::{ConfigProto, RunOptions};
use tenrec_runtime::Engine;

use crate::config;
use crate::prelude::*;

/// How a session is set up.
#[derive(Default)]
pub struct TF_SessionOptions {
    target: String,
    config: ConfigProto,
    pub(crate) gpus: config::GpuOptions,
}

/// The `operation_timeout_in_ms` of their config.
pub(super) unsafe fn timeout(options: *const TF_SessionOptions) -> Result<i64> {
    Ok(arg(options, "the options")?.config.operation_timeout_in_ms)
}

/// A serialized `RunOptions`, or null for the defaults.
#[inline]
pub(super) unsafe fn for_run(options: *const TF_Buffer) -> Result<RunOptions> {
    options.as_ref().map_or_else(|| Ok(RunOptions::default()), |o| message(o.data, o.length))
}

/// Does `work` under the first of the timeouts that is set, which is above 0.
#[inline]
pub(super) fn timed<T>(milliseconds: [i64; 2], work: impl FnOnce() -> T) -> T {
    match milliseconds.into_iter().find(|&timeout| timeout > 0) {
        Some(timeout) => Cancellation::after(Duration::from_millis(timeout as u64)).scope(work),
        None => work(),
    }
}

pub(super) unsafe fn engine(options: *const TF_SessionOptions) -> Result<Arc<Engine>> {
    let TF_SessionOptions { target, config, gpus } = arg(options, "the options")?;
    let is_local = target.is_empty() || target == "local";
    ensure!(is_local, Unimplemented, "a session runs in this process, and cannot use '{target}'");
    config::engine(config, gpus)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewSessionOptions() -> *mut TF_SessionOptions {
    create(TF_SessionOptions::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSessionOptions(options: *mut TF_SessionOptions) {
    delete(options)
}

/// A session can be made only for an empty target or `local`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetTarget(options: *mut TF_SessionOptions, target: *const c_char) {
    quietly(|| {
        arg_mut(options, "the options")?.target = text(target, "the target")?.into();
        Ok(())
    })
}

/// Takes a serialized `ConfigProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetConfig(
    options: *mut TF_SessionOptions,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        arg_mut(options, "the options")?.config = message(proto, proto_len)?;
        Ok(())
    })
}

/// A `ConfigProto` with that many CPUs. The other two settings mean nothing to Tenrec, and are left
/// out. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateConfig(
    _enable_xla_compilation: c_uchar,
    _gpu_memory_allow_growth: c_uchar,
    num_cpu_devices: u32,
) -> *mut TF_Buffer {
    let device_count = [("CPU".into(), num_cpu_devices as i32)].into();
    TF_Buffer::of(&ConfigProto { device_count, ..ConfigProto::default() })
}

/// A `RunOptions`. The caller deletes the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CreateRunOptions(enable_full_trace: c_uchar) -> *mut TF_Buffer {
    const FULL_TRACE: i32 = 3;
    let trace_level = if enable_full_trace == 0 { 0 } else { FULL_TRACE };
    TF_Buffer::of(&RunOptions { trace_level, ..RunOptions::default() })
}
