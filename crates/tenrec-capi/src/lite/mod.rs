//! TensorFlow Lite's C API. Its header, `include/tensorflow/lite/c/c_api.h`, is written by hand.
//!
//! Programs and their custom ops read the fields of tensors, nodes and contexts directly, so those
//! have TensorFlow Lite's layout.

mod arrays;
mod custom;
mod delegates;
mod interpreter;
mod model;
mod opaque;
mod operator;
mod options;
mod signature;
mod subgraph;
mod tensor;

use std::io::{self, Write};
use std::ptr;

use tenrec_core::Code;

use crate::guard::Failure;
use crate::prelude::*;

pub type TfLiteStatus = c_int;

const OK: TfLiteStatus = 0;
const ERROR: TfLiteStatus = 1;
const UNRESOLVED_OPS: TfLiteStatus = 7;
const CANCELLED: TfLiteStatus = 8;

/// It takes a format and a `va_list`, which every common ABI passes as a pointer.
type Report = unsafe extern "C" fn(*mut c_void, *const c_char, *mut c_void);

/// Where errors go. Without a function they go to standard error.
#[derive(Clone, Copy)]
struct Reporter(Option<Report>, *mut c_void);

impl Reporter {
    const DEFAULT: Reporter = Reporter(None, ptr::null_mut());

    unsafe fn report(self, message: &str) {
        let Reporter(Some(report), user_data) = self else {
            return drop(writeln!(io::stderr(), "ERROR: {message}"));
        };
        // The format takes no argument, so the list is never read.
        let (format, mut arguments) = (c_string(&message.replace('%', "%%")), [0usize; 4]);
        report(user_data, format.as_ptr(), arguments.as_mut_ptr().cast());
    }

    /// Runs `body`, and reports its error.
    unsafe fn attempt<T: Failure>(self, body: impl FnOnce() -> Result<T>) -> (T, Option<Code>) {
        let mut status = TF_Status::default();
        let result = guard(&mut status, body);
        (
            result,
            status.result().err().inspect(|error| self.report(error.message())).map(|it| it.code()),
        )
    }

    unsafe fn create<T>(self, make: impl FnOnce() -> Result<T>) -> *mut T {
        self.attempt(|| make().map(create)).0
    }

    unsafe fn status(self, body: impl FnOnce() -> Result<()>) -> TfLiteStatus {
        match self.attempt(body).1 {
            None => OK,
            Some(Code::NotFound) => UNRESOLVED_OPS,
            Some(Code::Cancelled) => CANCELLED,
            Some(_) => ERROR,
        }
    }
}

/// The status of `body`, for a function that has nobody to report to.
unsafe fn status(body: impl FnOnce() -> Result<()>) -> TfLiteStatus {
    guard_or(ptr::null_mut(), ERROR, || body().map(|()| OK))
}

/// Changes an object, unless it is null.
unsafe fn set<T>(object: *mut T, change: impl FnOnce(&mut T)) -> TfLiteStatus {
    status(|| arg_mut(object, "the object").map(change))
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteVersion() -> *const c_char {
    crate::TF_Version()
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteExtensionApisVersion() -> *const c_char {
    crate::TF_Version()
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteSchemaVersion() -> c_int {
    3
}
