//! `TF_CheckpointReader`.

use tenrec_core::Shape;
use tenrec_formats::Bundle;
use tenrec_ops::Checkpoint;

use crate::prelude::*;

/// An open checkpoint, which a later save to its prefix does not change.
pub struct TF_CheckpointReader {
    bundle: Bundle,
    names: Vec<CString>,
}

unsafe fn describe(
    reader: *const TF_CheckpointReader,
    name: *const c_char,
) -> Result<(DType, Shape)> {
    arg(reader, "the reader")?.bundle.describe(text(name, "the name")?)
}

/// Takes a checkpoint's prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewCheckpointReader(
    filename: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_CheckpointReader {
    guard(status, || {
        let bundle = Bundle::open(std::path::Path::new(text(filename, "the prefix")?))?;
        let names = bundle.keys().map(c_string).collect();
        Ok(create(TF_CheckpointReader { bundle, names }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteCheckpointReader(reader: *mut TF_CheckpointReader) {
    delete(reader)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderSize(reader: *mut TF_CheckpointReader) -> c_int {
    reader.as_ref().map_or(0, |reader| reader.names.len() as c_int)
}

/// The names are in order, and valid as long as the reader is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariable(
    reader: *mut TF_CheckpointReader,
    index: c_int,
) -> *const c_char {
    quietly(|| Ok(item(&arg(reader, "the reader")?.names, index, "variable")?.as_ptr()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderHasTensor(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
) -> c_int {
    let (Some(reader), Ok(name)) = (reader.as_ref(), text(name, "the name")) else { return 0 };
    reader.names.binary_search(&c_string(name)).is_ok().into()
}

/// 0 if there is no such tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableDataType(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
) -> TF_DataType {
    guard_or(std::ptr::null_mut(), 0, || Ok(describe(reader, name)?.0 as TF_DataType))
}

/// -1 if there is no such tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableNumDims(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
) -> c_int {
    quietly(|| Ok(describe(reader, name)?.1.rank() as c_int))
}

/// `num_dims` must be the rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetVariableShape(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
    dims: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let ((_, shape), dims) = (describe(reader, name)?, slice_mut(dims, num_dims, "the sizes")?);
        ensure!(dims.len() == shape.rank(), "expected rank {num_dims}, but the shape is {shape}");
        dims.copy_from_slice(&shape.to_i64s());
        Ok(())
    })
}

/// Reads a tensor, which the caller deletes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CheckpointReaderGetTensor(
    reader: *mut TF_CheckpointReader,
    name: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    guard(status, || {
        let value = arg(reader, "the reader")?.bundle.tensor(text(name, "the name")?)?;
        TF_Tensor::from_value(value).map(create)
    })
}
