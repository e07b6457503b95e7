//! Joining a cluster.

use backend::{is_alive, join};
use tenrec_core::Bytes;

use super::context::{TFE_Context, context};
use crate::prelude::*;

/// How a `ServerDef` is applied.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
struct JoinOptions {
    is_update: bool,
    /// In milliseconds. If it is not positive, the default holds.
    patience: i64,
    evicts_others: bool,
}

#[cfg(feature = "cluster")]
mod backend {
    use tenrec_cluster::{Client, JoinRequest, Settings};
    use tenrec_runtime::eager::Context;

    use super::*;

    pub fn join(context: &Context, server: Bytes, lease: i64, options: JoinOptions) -> Result<()> {
        let patience = u64::try_from(options.patience).ok().filter(|&millis| millis > 0);
        let patience = patience.map(std::time::Duration::from_millis);
        let (server, evicts_others) = (tenrec_proto::decode(server)?, options.evicts_others);
        let joining = JoinRequest { server, lease, patience, evicts_others };
        match options.is_update {
            true => Client::update(context, &joining),
            false => Client::join(context, &joining, Settings::from_environment()?),
        }
    }

    pub fn is_alive(context: &Context, task: &str) -> Result<bool> {
        Client::is_alive(context, task)
    }
}

#[cfg(not(feature = "cluster"))]
mod backend {
    use tenrec_runtime::eager::Context;

    use super::*;

    pub fn join(context: &Context, _: Bytes, _: i64, _: JoinOptions) -> Result<()> {
        is_alive(context, "").map(drop)
    }

    pub fn is_alive(_: &Context, _: &str) -> Result<bool> {
        bail!(Unimplemented, "this Tenrec was built without the 'cluster' feature")
    }
}

unsafe fn apply(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    (proto, proto_len): (*const c_void, usize),
    options: JoinOptions,
    status: *mut TF_Status,
) {
    guard(status, || {
        let server = owned(bytes(proto, proto_len, "the server def")?)?;
        join(&*context(ctx)?, server, keep_alive_secs.into(), options)
    })
}

/// Adds the devices of the cluster in a serialized `ServerDef`. See docs/clusters.md.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetServerDef(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    apply(ctx, keep_alive_secs, (proto, proto_len), JoinOptions::default(), status)
}

/// Waits at most `init_timeout_in_ms` for the workers to appear.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetServerDefWithTimeout(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    proto: *const c_void,
    proto_len: usize,
    init_timeout_in_ms: i64,
    status: *mut TF_Status,
    clear_existing_contexts: bool,
) {
    let (patience, evicts_others) = (init_timeout_in_ms, clear_existing_contexts);
    let options = JoinOptions { is_update: false, patience, evicts_others };
    apply(ctx, keep_alive_secs, (proto, proto_len), options, status)
}

/// Waits `init_timeout_in_ms` for the workers, and as long again for each retry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetServerDefWithTimeoutAndRetries(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    proto: *const c_void,
    proto_len: usize,
    init_timeout_in_ms: i64,
    retries: c_int,
    status: *mut TF_Status,
    clear_existing_contexts: bool,
) {
    let patience = init_timeout_in_ms.saturating_mul(i64::from(retries.max(0)) + 1);
    let options =
        JoinOptions { is_update: false, patience, evicts_others: clear_existing_contexts };
    apply(ctx, keep_alive_secs, (proto, proto_len), options, status)
}

/// Follows workers that were added, removed or replaced. Tensors on the others stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextUpdateServerDef(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    TFE_ContextUpdateServerDefWithTimeout(ctx, keep_alive_secs, proto, proto_len, 0, status)
}

/// Waits at most `init_timeout_in_ms` for the workers to appear.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextUpdateServerDefWithTimeout(
    ctx: *mut TFE_Context,
    keep_alive_secs: c_int,
    proto: *const c_void,
    proto_len: usize,
    init_timeout_in_ms: i64,
    status: *mut TF_Status,
) {
    let options =
        JoinOptions { is_update: true, patience: init_timeout_in_ms, evicts_others: false };
    apply(ctx, keep_alive_secs, (proto, proto_len), options, status)
}

/// Whether a worker answers for a task such as `/job:worker/replica:0/task:1`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextCheckAlive(
    ctx: *mut TFE_Context,
    worker_name: *const c_char,
    status: *mut TF_Status,
) -> bool {
    guard(status, || is_alive(&*context(ctx)?, text(worker_name, "the worker's name")?))
}
