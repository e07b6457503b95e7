//! `TfLiteModel`: a file that was found sound. Each interpreter translates it, with its own ops.

use tenrec_core::Bytes;
use tenrec_formats::tflite;

use super::{Report, Reporter};
use crate::prelude::*;

pub struct TfLiteModel(pub(super) Bytes);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteModelCreate(data: *const c_void, size: usize) -> *mut TfLiteModel {
    TfLiteModelCreateWithErrorReporter(data, size, None, std::ptr::null_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteModelCreateWithErrorReporter(
    data: *const c_void,
    size: usize,
    report: Option<Report>,
    user_data: *mut c_void,
) -> *mut TfLiteModel {
    Reporter(report, user_data).create(|| {
        let content = tflite::copy_of(bytes(data, size, "the model")?)?;
        tflite::verify(&content).map(|()| TfLiteModel(content))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteModelCreateFromFile(path: *const c_char) -> *mut TfLiteModel {
    TfLiteModelCreateFromFileWithErrorReporter(path, None, std::ptr::null_mut())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteModelCreateFromFileWithErrorReporter(
    path: *const c_char,
    report: Option<Report>,
    user_data: *mut c_void,
) -> *mut TfLiteModel {
    Reporter(report, user_data).create(|| {
        let path = text(path, "the path")?;
        let content = tflite::read_file(path.as_ref())?;
        tflite::verify(&content).map_err(|error| error.within(path))?;
        Ok(TfLiteModel(content))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteModelDelete(model: *mut TfLiteModel) {
    delete(model)
}
