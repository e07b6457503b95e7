//! TensorFlow's C ABI. The functions here translate arguments and hold no logic.
//!
//! Only the ABI is offered. As a Rust crate this is internal, and may change in any release.
//!
//! # Safety
//! One contract covers every entry point, so it is stated here and not on each. A pointer is null
//! or points to what its type says, for as many items as its count says; text ends in a NUL; an
//! object is not used after its deletion, nor changed by two threads at once. Null and absurd
//! counts are errors. Whatever can fail or panic runs inside [`guard`](guard::guard).

#![allow(non_camel_case_types, non_snake_case)]
// See "Safety" above.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod args;
mod attr_values;
mod buffer;
mod checkpoint;
mod config;
mod debugging;
mod devices;
mod dtype;
mod eager;
mod env;
mod graph;
mod guard;
mod hints;
/// cbindgen:ignore
#[cfg(all(has_symbol_versions, target_arch = "x86_64", not(test)))]
mod libstdcxx;
/// cbindgen:ignore
mod lite;
mod loss;
/// cbindgen:ignore
mod monitoring;
mod observer;
mod session;
mod status;
mod tensor;
mod tstring;

use std::ffi::c_char;

/// What nearly every file of entry points needs.
mod prelude {
    pub(crate) use std::ffi::{CStr, CString, c_char, c_int, c_uchar, c_void};

    pub(crate) use tenrec_core::{DType, Error, Result, Value, bail, ensure, err};

    pub(crate) use crate::args::*;
    pub(crate) use crate::buffer::TF_Buffer;
    pub(crate) use crate::dtype::{TF_DataType, dtype};
    pub(crate) use crate::guard::{guard, guard_or, quietly};
    pub(crate) use crate::status::TF_Status;
    pub(crate) use crate::tensor::TF_Tensor;
}

/// The release of TensorFlow whose C API this library offers.
#[unsafe(no_mangle)]
pub extern "C" fn TF_Version() -> *const c_char {
    c"2.22.0".as_ptr()
}

/// Tenrec's own version. Its presence tells this library from TensorFlow's.
#[unsafe(no_mangle)]
pub extern "C" fn Tenrec_Version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// It serves only this library's own allocations.
#[global_allocator]
static ALLOCATOR: tenrec_core::RecyclingAllocator = tenrec_core::RecyclingAllocator::empty();
