//! What a `TfLiteOperator` calls. The opaque context, node and tensor are the plain ones.

use tenrec_core::Bytes;
use tenrec_formats::tflite::encode_strings;

use super::arrays::{Array, TfLiteIntArray};
use super::custom::{self, TfLiteContext, TfLiteNode};
use super::tensor::*;
use super::{TfLiteStatus, set, status};
use crate::prelude::*;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorType(tensor: *const TfLiteTensor) -> TfLiteType {
    TfLiteTensorType(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorNumDims(tensor: *const TfLiteTensor) -> i32 {
    TfLiteTensorNumDims(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorDim(tensor: *const TfLiteTensor, axis: i32) -> i32 {
    TfLiteTensorDim(tensor, axis)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorByteSize(tensor: *const TfLiteTensor) -> usize {
    TfLiteTensorByteSize(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorData(tensor: *const TfLiteTensor) -> *mut c_void {
    TfLiteTensorData(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorName(tensor: *const TfLiteTensor) -> *const c_char {
    TfLiteTensorName(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorGetQuantizationParams(
    tensor: *const TfLiteTensor,
) -> TfLiteQuantizationParams {
    TfLiteTensorQuantizationParams(tensor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorCopyFromBuffer(
    tensor: *mut TfLiteTensor,
    data: *const c_void,
    size: usize,
) -> TfLiteStatus {
    TfLiteTensorCopyFromBuffer(tensor, data, size)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorCopyToBuffer(
    tensor: *const TfLiteTensor,
    data: *mut c_void,
    size: usize,
) -> TfLiteStatus {
    TfLiteTensorCopyToBuffer(tensor, data, size)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorIsVariable(tensor: *const TfLiteTensor) -> c_int {
    tensor.as_ref().is_some_and(|it| it.is_variable).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorGetAllocationType(tensor: *const TfLiteTensor) -> c_int {
    tensor.as_ref().map_or(0, |it| it.allocation_type)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorSetAllocationTypeToDynamic(tensor: *mut TfLiteTensor) {
    set(tensor, |it| {
        if !it.is_constant() {
            it.allocation_type = DYNAMIC
        }
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorGetQuantization(
    tensor: *const TfLiteTensor,
) -> TfLiteQuantization {
    tensor.as_ref().map_or(TfLiteQuantization::NONE, |it| it.quantization)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorGetStringCount(tensor: *const TfLiteTensor) -> c_int {
    quietly(|| word(arg(tensor, "the tensor")?.content()?, 0))
}

/// A string tensor starts with the count of its strings, and the offsets of each and of their end.
fn word(content: &[u8], position: c_int) -> Result<c_int> {
    item(content.as_chunks().0, position, "word").map(|word| c_int::from_le_bytes(*word))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorGetString(
    tensor: *const TfLiteTensor,
    index: c_int,
    start: *mut *const c_char,
    len: *mut c_int,
) -> TfLiteStatus {
    status(|| {
        let content = arg(tensor, "the tensor")?.content()?;
        ensure!((0..word(content, 0)?).contains(&index), "there is no string {index}");
        let [from, to] = [1, 2].map(|after| word(content, index.saturating_add(after)));
        let string =
            content.get(from? as usize..to? as usize).ok_or_else(|| err!("bad offsets"))?;
        (*arg_mut(start, "the start")?, *arg_mut(len, "the length")?) =
            (string.as_ptr().cast(), string.len() as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorWriteStrings(
    tensor: *mut TfLiteTensor,
    strings: *const *const c_char,
    count: c_int,
    lengths: *const c_int,
) -> TfLiteStatus {
    status(|| {
        let pairs =
            slice(strings, count, "the strings")?.iter().zip(slice(lengths, count, "the lengths")?);
        let strings = pairs.map(|(&start, &len)| owned(slice(start.cast(), len, "a string")?));
        let (tensor, strings) =
            (arg_mut(tensor, "the tensor")?, strings.collect::<Result<Vec<Bytes>>>()?);
        if tensor.shape()?.count() != strings.len() {
            tensor.reshape(&[strings.len()].into())?;
        }
        tensor.fill(&encode_strings(&strings)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueTensorWriteString(
    tensor: *mut TfLiteTensor,
    string: *const c_char,
    len: c_int,
) -> TfLiteStatus {
    TfLiteOpaqueTensorWriteStrings(tensor, &string, 1, &len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeNumberOfInputs(node: *const TfLiteNode) -> c_int {
    node.as_ref().map_or(0, |it| Array::items(it.inputs).len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeGetInput(
    context: *const TfLiteContext,
    node: *const TfLiteNode,
    index: c_int,
) -> *const TfLiteTensor {
    quietly(|| {
        Ok(custom::tensor(
            context,
            *item(Array::items(arg(node, "the node")?.inputs), index, "input")?,
        ))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeNumberOfOutputs(node: *const TfLiteNode) -> c_int {
    node.as_ref().map_or(0, |it| Array::items(it.outputs).len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeGetOutput(
    context: *mut TfLiteContext,
    node: *const TfLiteNode,
    index: c_int,
) -> *mut TfLiteTensor {
    quietly(|| {
        Ok(custom::tensor(
            context,
            *item(Array::items(arg(node, "the node")?.outputs), index, "output")?,
        ))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeGetUserData(node: *const TfLiteNode) -> *mut c_void {
    node.as_ref().map_or(std::ptr::null_mut(), |it| it.user_data)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueNodeGetCustomInitialData(
    node: *const TfLiteNode,
    data: *mut *const c_void,
    size: *mut c_int,
) -> TfLiteStatus {
    status(|| {
        let node = arg(node, "the node")?;
        (*arg_mut(data, "the data")?, *arg_mut(size, "the size")?) =
            (node.options, node.options_size);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueContextResizeTensor(
    context: *mut TfLiteContext,
    tensor: *mut TfLiteTensor,
    dims: *mut TfLiteIntArray,
) -> TfLiteStatus {
    custom::resize_tensor(context, tensor, dims)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteOpaqueContextReportError(
    context: *mut TfLiteContext,
    format: *const c_char,
) {
    custom::report_error(context, format)
}
