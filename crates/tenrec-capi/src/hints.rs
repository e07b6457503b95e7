//! Settings of TensorFlow's compilers and checks. They change no result, and Tenrec has no use for
//! them, but a program that sets them must start.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::eager::context::{TFE_Context, TFE_ContextOptions, context};
use crate::eager::op::TFE_Op;
use crate::graph::import::TF_ImportGraphDefOptions;
use crate::graph::{TF_Graph, TF_Operation};
use crate::prelude::*;
use crate::session::TF_SessionOptions;

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TF_InitMain(
    _usage: *const c_char,
    _argc: *mut c_int,
    _argv: *mut *mut *mut c_char,
) {
}

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_OpSetXLACompilation(_op: *mut TFE_Op, _enable: c_uchar) {}

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TF_EnableXLACompilation(_options: *mut TF_SessionOptions, _enable: c_uchar) {}

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetXlaAutoJitMode(_mode: *const c_char) {}

/// Always 0.
#[unsafe(no_mangle)]
pub extern "C" fn TF_GetXlaAutoJitEnabled() -> c_uchar {
    0
}

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetXlaMinClusterSize(_size: c_int) {}

/// Has no effect, but gives the earlier setting.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetXlaEnableLazyCompilation(enable: c_uchar) -> c_uchar {
    static SETTING: AtomicU8 = AtomicU8::new(1);
    SETTING.swap((enable != 0).into(), Relaxed)
}

/// Has no effect, but gives the earlier setting.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetTfXlaCpuGlobalJit(enable: c_uchar) -> c_uchar {
    static SETTING: AtomicU8 = AtomicU8::new(0);
    SETTING.swap((enable != 0).into(), Relaxed)
}

static FOLDING_DISABLED: AtomicU8 = AtomicU8::new(0);

/// Has no effect but on its getter.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetXlaConstantFoldingDisabled(disable: c_uchar) {
    FOLDING_DISABLED.store((disable != 0).into(), Relaxed)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetXlaConstantFoldingDisabled() -> c_uchar {
    FOLDING_DISABLED.load(Relaxed)
}

/// Has no effect.
#[unsafe(no_mangle)]
pub extern "C" fn TFE_ContextOptionsSetTfrt(_options: *mut TFE_ContextOptions, _use_tfrt: bool) {}

/// Has no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetRunEagerOpAsFunction(
    ctx: *mut TFE_Context,
    _enable: c_uchar,
    status: *mut TF_Status,
) {
    guard(status, || context(ctx).map(|_| ()))
}

/// Has no effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_ContextSetJitCompileRewrite(
    ctx: *mut TFE_Context,
    _enable: c_uchar,
    status: *mut TF_Status,
) {
    guard(status, || context(ctx).map(|_| ()))
}

/// Has no effect: a session runs on one device, so no import is refused for its colocations.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetValidateColocationConstraints(
    _opts: *mut TF_ImportGraphDefOptions,
    _enable: c_uchar,
) {
}

/// Has no effect: every op infers its shapes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetRequireShapeInferenceFns(_graph: *mut TF_Graph, _require: bool) {}

/// Has no effect: nodes keep no full types.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetFullType(
    _graph: *mut TF_Graph,
    _op: *mut TF_Operation,
    _full_type_proto: *const TF_Buffer,
) {
}
