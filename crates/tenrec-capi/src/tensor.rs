//! `TF_Tensor`: a tensor in host memory that the client may read and write.

use std::ptr;

use tenrec_core::{Buffer, HostBuffer, Shape, try_with_capacity};

use crate::prelude::*;
use crate::tstring::TF_TString;

/// Memory aligned like this is borrowed; anything else is copied.
const ALIGNMENT: usize = 64;

/// A client's memory, which goes back to it when this is dropped.
pub(crate) struct BorrowedBuffer {
    pub data: *mut c_void,
    pub len: usize,
    pub release: Option<unsafe extern "C" fn(*mut c_void, usize, *mut c_void)>,
    pub argument: *mut c_void,
}

// SAFETY: the C API lets the library call a deallocator from any thread.
unsafe impl Send for BorrowedBuffer {}
// SAFETY: nothing is done through a shared reference.
unsafe impl Sync for BorrowedBuffer {}

impl Drop for BorrowedBuffer {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: these are the arguments that the client asked for, passed once.
            unsafe { release(self.data, self.len, self.argument) }
        }
    }
}

impl BorrowedBuffer {
    /// The memory itself if it has the `alignment`, or else a copy, which ends the loan at once.
    pub unsafe fn into_buffer(self, alignment: usize) -> Result<HostBuffer> {
        let content = bytes(self.data, self.len, "the data")?;
        if self.data.is_null() || !self.data.addr().is_multiple_of(alignment) {
            return HostBuffer::copy_of(content);
        }
        HostBuffer::borrowed(self.data.cast(), self.len, Box::new(self))
    }
}

/// The `TF_TString`s of a string tensor.
struct Strings {
    shape: Shape,
    memory: HostBuffer,
    /// Whether the tensor releases their text. It does not in memory that the client lent.
    owns_text: bool,
}

impl Strings {
    fn elements(&self) -> impl Iterator<Item = *mut TF_TString> {
        let first = self.memory.as_ptr().cast::<TF_TString>();
        (0..self.shape.count()).map(move |index| first.wrapping_add(index))
    }
}

impl Drop for Strings {
    fn drop(&mut self) {
        for element in self.elements().filter(|_| self.owns_text) {
            // SAFETY: the memory began as empty strings, and the client keeps them valid.
            unsafe { (*element).replace(TF_TString::default()) }
        }
    }
}

enum Content {
    /// Numbers, which are [exposed](Value::exposed), or objects, which C cannot look into.
    Value(Value),
    Strings(Strings),
}

/// A tensor in host memory.
pub struct TF_Tensor {
    content: Content,
    /// As the client gave it, which may be more than the elements need.
    byte_size: usize,
}

#[inline]
fn bytes_needed(dtype: DType, shape: &Shape) -> usize {
    let size = if dtype == DType::String { size_of::<TF_TString>() } else { dtype.size() };
    shape.count().saturating_mul(size)
}

fn check_room(dtype: DType, shape: &Shape, len: usize) -> Result<()> {
    ensure!(len >= bytes_needed(dtype, shape), "{len} bytes do not hold a {dtype}{shape}");
    Ok(())
}

impl TF_Tensor {
    /// A tensor over `value`, which must be on the host. Numbers are shared, unless they belong to
    /// a constant or a variable, which a write by the client would corrupt.
    #[inline]
    pub(crate) fn from_value(value: Value) -> Result<TF_Tensor> {
        let byte_size = bytes_needed(value.dtype(), value.shape());
        if value.dtype() != DType::String {
            return Ok(TF_Tensor { content: Content::Value(exposed(value)?), byte_size });
        }
        TF_Tensor::from_strings(&value, byte_size)
    }

    /// The same for an op's usual result, built in place. Copies of it would take a tenth of a
    /// small op's time.
    #[inline(always)]
    pub(crate) fn sharing(value: &Value) -> Option<*mut TF_Tensor> {
        let (memory, byte_size) = (Box::new_uninit(), value.buffer()?.byte_len());
        let content = Content::Value(value.exposed_as_is()?);
        Some(Box::into_raw(Box::write(memory, TF_Tensor { content, byte_size })))
    }

    fn from_strings(value: &Value, byte_size: usize) -> Result<TF_Tensor> {
        let memory = HostBuffer::zeroed(byte_size)?;
        let strings = Strings { shape: value.shape().clone(), memory, owns_text: true };
        for (element, text) in strings.elements().zip(value.strings()?) {
            // SAFETY: the new memory has room for every element.
            unsafe { element.write(TF_TString::copy_of(text)?) }
        }
        Ok(TF_Tensor { content: Content::Strings(strings), byte_size })
    }

    /// The current content, never stamped. Numbers are shared, and strings are copied.
    pub(crate) fn to_value(&self) -> Result<Value> {
        match &self.content {
            Content::Value(value) => Ok(value.clone()),
            Content::Strings(strings) => {
                let mut texts = try_with_capacity(strings.shape.count())?;
                let (mut elements, mut group) = (strings.elements(), Vec::new());
                // Short strings share an allocation, which costs more than their bytes.
                loop {
                    let mut len = 0;
                    while len < 4096
                        && let Some(element) = elements.next()
                    {
                        // SAFETY: the client keeps the elements valid.
                        let text = unsafe { TF_TString::bytes(element) }?;
                        len += text.len();
                        group.push(text);
                    }
                    if group.is_empty() {
                        break;
                    }
                    let mut block = try_with_capacity(len)?;
                    group.iter().for_each(|text| block.extend_from_slice(text));
                    let mut block = tenrec_core::Bytes::from(block);
                    texts.extend(group.drain(..).map(|text| block.split_to(text.len())));
                }
                Value::from_strings(&strings.shape, texts)
            }
        }
    }

    /// The current content, safe from later writes, as an attr needs it.
    pub(crate) fn to_constant(&self) -> Result<Value> {
        Ok(self.to_value()?.stamped())
    }

    /// A tensor over `memory`, which may be longer than the elements need.
    pub(crate) fn over(
        dtype: DType,
        shape: Shape,
        memory: HostBuffer,
        owns_text: bool,
    ) -> Result<TF_Tensor> {
        let (byte_size, needed) = (memory.bytes().len(), bytes_needed(dtype, &shape));
        check_room(dtype, &shape, byte_size)?;
        let content = match dtype {
            DType::String => Content::Strings(Strings { shape, memory, owns_text }),
            DType::Resource | DType::Variant => Content::Value(Value::zeros(dtype, shape)?),
            _ => {
                let exact = match byte_size == needed {
                    true => memory,
                    false => {
                        // SAFETY: the lender is the memory itself, and is long enough.
                        unsafe { HostBuffer::borrowed(memory.as_ptr(), needed, Box::new(memory)) }?
                    }
                };
                Content::Value(Value::from_buffer(dtype, shape, Buffer::Host(exact))?.exposed()?)
            }
        };
        let has_bytes = dtype == DType::String || !dtype.is_opaque();
        Ok(TF_Tensor { content, byte_size: if has_bytes { byte_size } else { 0 } })
    }

    pub(crate) fn dtype(&self) -> DType {
        match &self.content {
            Content::Value(value) => value.dtype(),
            Content::Strings(_) => DType::String,
        }
    }

    pub(crate) fn shape(&self) -> &Shape {
        match &self.content {
            Content::Value(value) => value.shape(),
            Content::Strings(strings) => &strings.shape,
        }
    }

    fn memory(&self) -> Option<&HostBuffer> {
        match &self.content {
            Content::Value(value) => value.buffer()?.on_host(),
            Content::Strings(strings) => Some(&strings.memory),
        }
    }
}

/// A device's value is exposed as a copy, because a write to its host copy would not reach it.
#[inline]
fn exposed(value: Value) -> Result<Value> {
    match value.buffer() {
        Some(Buffer::Device(_)) => Value::from_bytes(value.dtype(), value.shape(), value.bytes()?)?,
        _ => value,
    }
    .exposed()
}

/// A tensor over `data`. Memory aligned to 64 bytes is borrowed until its last user is gone; other
/// memory is copied and released at once. On failure the memory is released and null returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewTensor(
    data_type: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    len: usize,
    deallocator: Option<unsafe extern "C" fn(data: *mut c_void, len: usize, arg: *mut c_void)>,
    deallocator_arg: *mut c_void,
) -> *mut TF_Tensor {
    quietly(|| {
        let loan = BorrowedBuffer { data, len, release: deallocator, argument: deallocator_arg };
        let (dtype, shape) = (dtype(data_type)?, shape(dims, num_dims)?);
        check_room(dtype, &shape, len)?;
        // A copy of string elements would point into text that the deallocator frees.
        let is_string = dtype == DType::String;
        let alignment = if is_string { align_of::<TF_TString>() } else { ALIGNMENT };
        ensure!(!is_string || data.addr().is_multiple_of(alignment), "the strings are misaligned");
        Ok(create(TF_Tensor::over(dtype, shape, loan.into_buffer(alignment)?, false)?))
    })
}

/// A tensor of `len` zeroed bytes, or null. A string tensor frees the text that is put into it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTensor(
    data_type: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    len: usize,
) -> *mut TF_Tensor {
    quietly(|| {
        let (dtype, shape) = (dtype(data_type)?, shape(dims, num_dims)?);
        Ok(create(TF_Tensor::over(dtype, shape, HostBuffer::zeroed(len)?, true)?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteTensor(tensor: *mut TF_Tensor) {
    delete(tensor)
}

/// Returns `tensor` if the library allocated its memory and nothing else uses it, or else null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorMaybeMove(tensor: *mut TF_Tensor) -> *mut TF_Tensor {
    let is_alone =
        tensor.as_ref().and_then(TF_Tensor::memory).is_some_and(HostBuffer::is_exclusive);
    if is_alone { tensor } else { ptr::null_mut() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorType(tensor: *const TF_Tensor) -> TF_DataType {
    tensor.as_ref().map_or(0, |tensor| tensor.dtype() as TF_DataType)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NumDims(tensor: *const TF_Tensor) -> c_int {
    quietly(|| Ok(arg(tensor, "the tensor")?.shape().rank() as c_int))
}

/// The size of a dimension, or -1 if there is no such dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_Dim(tensor: *const TF_Tensor, dim_index: c_int) -> i64 {
    quietly(|| Ok(*item(arg(tensor, "the tensor")?.shape(), dim_index, "dimension")? as i64))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorElementCount(tensor: *const TF_Tensor) -> i64 {
    quietly(|| Ok(arg(tensor, "the tensor")?.shape().count() as i64))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorByteSize(tensor: *const TF_Tensor) -> usize {
    tensor.as_ref().map_or(0, |tensor| tensor.byte_size)
}

/// The elements, in row-major order. Null for a resource or a variant.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorData(tensor: *const TF_Tensor) -> *mut c_void {
    let memory = tensor.as_ref().and_then(TF_Tensor::memory);
    memory.map_or(ptr::null_mut(), |memory| memory.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorIsAligned(tensor: *const TF_Tensor) -> bool {
    TF_TensorData(tensor).addr().is_multiple_of(ALIGNMENT)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_TensorDefaultAlignment() -> usize {
    ALIGNMENT
}

/// Makes `to` share the memory of `from`, under another type and shape of the same byte size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorBitcastFrom(
    from: *const TF_Tensor,
    data_type: TF_DataType,
    to: *mut TF_Tensor,
    new_dims: *const i64,
    num_new_dims: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let value = arg(from, "the source tensor")?.to_value()?;
        let buffer = value.buffer().ok_or_else(|| err!("cannot bitcast {value}"))?.clone();
        let cast = Value::from_buffer(dtype(data_type)?, shape(new_dims, num_new_dims)?, buffer)?;
        *arg_mut(to, "the target tensor")? = TF_Tensor::from_value(cast)?;
        Ok(())
    })
}

/// Gives a tensor another shape. Nothing changes unless that has as many elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetShape(tensor: *mut TF_Tensor, dims: *const i64, num_dims: c_int) {
    quietly(|| {
        let (tensor, shape) = (arg_mut(tensor, "the tensor")?, shape(dims, num_dims)?);
        ensure!(shape.checked_count()? == tensor.shape().count(), "the elements do not fit");
        match &mut tensor.content {
            Content::Value(value) => *value = value.clone().reshaped(shape)?,
            Content::Strings(strings) => strings.shape = shape,
        }
        Ok(())
    })
}

/// Makes `to` the tensor that a serialized `TensorProto` holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TensorFromProto(
    from: *const TF_Buffer,
    to: *mut TF_Tensor,
    status: *mut TF_Status,
) {
    guard(status, || {
        let from = arg(from, "the buffer")?;
        let value = message::<tenrec_proto::TensorProto>(from.data, from.length)?.to_value()?;
        *arg_mut(to, "the target tensor")? = TF_Tensor::from_value(value)?;
        Ok(())
    })
}
