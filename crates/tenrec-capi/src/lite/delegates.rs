//! Delegates are accepted and ignored, since Tenrec has its own kernels and devices.

use super::interpreter::TfLiteInterpreter;
use super::options::TfLiteInterpreterOptions;
use super::{OK, TfLiteStatus};
use crate::prelude::*;

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterOptionsAddDelegate(
    _options: *mut TfLiteInterpreterOptions,
    _delegate: *mut c_void,
) {
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterOptionsSetUseNNAPI(
    _options: *mut TfLiteInterpreterOptions,
    _enable: bool,
) {
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterOptionsSetEnableDelegateFallback(
    _options: *mut TfLiteInterpreterOptions,
    _enable: bool,
) {
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterModifyGraphWithDelegate(
    _interpreter: *const TfLiteInterpreter,
    _delegate: *mut c_void,
) -> TfLiteStatus {
    OK
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteInterpreterEnsureTensorDataIsReadable(
    _interpreter: *mut TfLiteInterpreter,
    _index: c_int,
) -> TfLiteStatus {
    OK
}

/// The struct has grown from release to release. This much fits in the caller's since 2.12.
#[repr(C)]
pub struct TfLiteXNNPackDelegateOptions([u64; 3]);

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteXNNPackDelegateOptionsDefault() -> TfLiteXNNPackDelegateOptions {
    TfLiteXNNPackDelegateOptions([0; 3])
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteXNNPackDelegateCreate(
    _options: *const TfLiteXNNPackDelegateOptions,
) -> *mut c_void {
    // As large as a `TfLiteDelegate`, whose flags a program may set.
    create([0u64; 8]).cast()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteXNNPackDelegateDelete(delegate: *mut c_void) {
    delete(delegate.cast::<[u64; 8]>())
}
