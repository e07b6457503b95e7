//! `TfLiteTensor`. Its memory stays where it is for as long as it is large enough.

use std::ptr;

use tenrec_core::{HostBuffer, Shape};
use tenrec_formats::tflite::{self, Granularity, decode_strings, encode_strings};

use super::arrays::{Array, TfLiteIntArray};
use super::{TfLiteStatus, status};
use crate::prelude::*;

pub type TfLiteType = c_int;

/// By their numbers in C, from 1. Narrower integers are widened when a file is read.
const TYPES: [(DType, &CStr); 19] = {
    use DType::*;
    [
        (F32, c"FLOAT32"),
        (I32, c"INT32"),
        (U8, c"UINT8"),
        (I64, c"INT64"),
        (String, c"STRING"),
        (Bool, c"BOOL"),
        (I16, c"INT16"),
        (C64, c"COMPLEX64"),
        (I8, c"INT8"),
        (F16, c"FLOAT16"),
        (F64, c"FLOAT64"),
        (C128, c"COMPLEX128"),
        (U64, c"UINT64"),
        (Resource, c"RESOURCE"),
        (Variant, c"VARIANT"),
        (U32, c"UINT32"),
        (U16, c"UINT16"),
        (I8, c"INT4"),
        (BF16, c"BFLOAT16"),
    ]
};

// The kinds of `TfLiteAllocationType`.
const READ_ONLY: c_int = 1;
const ARENA: c_int = 2;
pub(super) const DYNAMIC: c_int = 4;
const CUSTOM: c_int = 6;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TfLiteQuantizationParams {
    scale: f32,
    zero_point: i32,
}

#[repr(C)]
struct Affine {
    scale: *mut Array<f32>,
    zero_point: *mut TfLiteIntArray,
    quantized_dimension: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TfLiteQuantization {
    is_affine: c_int,
    params: *mut Affine,
}

impl TfLiteQuantization {
    pub(super) const NONE: Self = TfLiteQuantization { is_affine: 0, params: ptr::null_mut() };
}

#[repr(C)]
pub struct TfLiteTensor {
    kind: TfLiteType,
    data: *mut u8,
    pub(super) dims: *mut TfLiteIntArray,
    params: TfLiteQuantizationParams,
    pub(super) allocation_type: c_int,
    bytes: usize,
    /// What `data` points into. The field is opaque to C.
    allocation: Option<Box<HostBuffer>>,
    name: *mut c_char,
    delegate: *mut c_void,
    buffer_handle: c_int,
    data_is_stale: bool,
    pub(super) is_variable: bool,
    pub(super) quantization: TfLiteQuantization,
    sparsity: *mut c_void,
    dims_signature: *mut TfLiteIntArray,
}

impl Drop for TfLiteTensor {
    fn drop(&mut self) {
        // SAFETY: the tensor owns all of these, and each is null or was made as it is freed here.
        unsafe {
            Array::free(self.dims);
            Array::free(self.dims_signature);
            drop(CString::from_raw(self.name));
            if let Some(affine) = self.quantization.params.as_ref() {
                Array::free(affine.scale);
                Array::free(affine.zero_point);
                delete(self.quantization.params);
            }
        }
    }
}

unsafe fn int_array(numbers: impl IntoIterator<Item = i64>) -> Result<*mut TfLiteIntArray> {
    let narrow = |number: i64| c_int::try_from(number).map_err(|_| err!("{number} is no int"));
    Array::of(&numbers.into_iter().map(narrow).collect::<Result<Vec<_>>>()?)
}

pub(super) fn shape_of(dims: &[c_int]) -> Result<Shape> {
    Shape::from_i64s(&Vec::from_iter(dims.iter().map(|&dim| dim.into())))
}

impl TfLiteTensor {
    /// One without a type or memory.
    pub(super) fn blank(name: &str) -> TfLiteTensor {
        TfLiteTensor {
            kind: 0,
            data: ptr::null_mut(),
            dims: ptr::null_mut(),
            params: TfLiteQuantizationParams::default(),
            allocation_type: ARENA,
            bytes: 0,
            allocation: None,
            name: c_string(name).into_raw(),
            delegate: ptr::null_mut(),
            buffer_handle: -1,
            data_is_stale: false,
            is_variable: false,
            quantization: TfLiteQuantization::NONE,
            sparsity: ptr::null_mut(),
            dims_signature: ptr::null_mut(),
        }
    }

    /// Only a constant has memory from the start, which it shares with the graph.
    pub(super) unsafe fn declared(declared: &tflite::Tensor) -> Result<TfLiteTensor> {
        let mut tensor = TfLiteTensor::blank(&declared.name);
        let kind = TYPES.iter().position(|(dtype, _)| *dtype == declared.dtype);
        (tensor.kind, tensor.is_variable) =
            (kind.map_or(0, |at| at as c_int + 1), declared.is_variable);
        tensor.reshape(&declared.shape)?;
        tensor.dims_signature = int_array(declared.open_shape.to_i64s().unwrap_or_default())?;
        if let Some(parameters) = &declared.quantization {
            let (scale, zero_point) = parameters.uniform().unwrap_or_default();
            tensor.params = TfLiteQuantizationParams { scale, zero_point: zero_point as i32 };
            let zero_points = parameters.zero_points.iter().cycle().take(parameters.scales.len());
            let affine = Affine {
                zero_point: int_array(zero_points.copied())?,
                scale: Array::of(&parameters.scales)?,
                quantized_dimension: match parameters.granularity {
                    Granularity::Channel(axis) => axis as i32,
                    _ => 0,
                },
            };
            tensor.quantization = TfLiteQuantization { is_affine: 1, params: create(affine) };
        }
        if let Some(buffer) = declared.constant.as_ref().and_then(|it| it.buffer()?.on_host()) {
            tensor.adopt(buffer.clone(), READ_ONLY);
        }
        Ok(tensor)
    }

    fn adopt(&mut self, buffer: HostBuffer, allocation_type: c_int) {
        (self.data, self.allocation_type) = (buffer.as_ptr(), allocation_type);
        self.allocation = Some(Box::new(buffer));
    }

    /// Makes the program's own memory the tensor's.
    pub(super) unsafe fn borrow(&mut self, data: *mut c_void, len: usize) -> Result<()> {
        arg(data, "the memory")?;
        ensure!(
            len >= self.bytes,
            "the tensor has {} bytes, but the memory only {len}",
            self.bytes
        );
        HostBuffer::borrowed(data.cast(), len, Box::new(()))
            .map(|buffer| self.adopt(buffer, CUSTOM))
    }

    pub(super) fn is_constant(&self) -> bool {
        self.allocation_type == READ_ONLY
    }

    fn dtype(&self) -> Result<DType> {
        item(&TYPES, self.kind.wrapping_sub(1), "type").map(|(dtype, _)| *dtype)
    }

    pub(super) unsafe fn shape(&self) -> Result<Shape> {
        shape_of(Array::items(self.dims))
    }

    /// Changes the shape and the size. Memory that is too small is let go.
    pub(super) unsafe fn reshape(&mut self, shape: &Shape) -> Result<()> {
        ensure!(!self.is_constant(), "a constant cannot be changed");
        let bytes = shape.checked_count()?.saturating_mul(self.dtype()?.size());
        if self.dims.is_null() || self.shape().ok().as_ref() != Some(shape) {
            let old = std::mem::replace(&mut self.dims, int_array(shape.to_i64s())?);
            Array::free(old);
        }
        self.resize(bytes);
        Ok(())
    }

    fn resize(&mut self, bytes: usize) {
        let room = self.allocation.as_ref().filter(|buffer| buffer.bytes().len() >= bytes);
        (self.bytes, self.data) = (bytes, room.map_or(ptr::null_mut(), |buffer| buffer.as_ptr()));
    }

    pub(super) fn allocate(&mut self) -> Result<()> {
        if self.data.is_null() {
            let bytes = self.bytes;
            ensure!(
                self.allocation_type != CUSTOM,
                "the program's memory has fewer than {bytes} bytes"
            );
            self.adopt(HostBuffer::zeroed(bytes)?, self.allocation_type);
        }
        Ok(())
    }

    pub(super) unsafe fn content(&self) -> Result<&[u8]> {
        slice(self.data, self.bytes, "the tensor's memory")
    }

    /// Replaces the content, whatever its size.
    pub(super) unsafe fn fill(&mut self, content: &[u8]) -> Result<()> {
        ensure!(!self.is_constant(), "a constant cannot be changed");
        self.resize(content.len());
        self.allocate()?;
        ptr::copy(content.as_ptr(), self.data, content.len());
        Ok(())
    }

    pub(super) unsafe fn read(&self) -> Result<Value> {
        match self.dtype()? {
            DType::String => decode_strings(self.content()?)?.reshaped(self.shape()?),
            dtype => Value::from_bytes(dtype, self.shape()?, self.content()?),
        }
    }

    pub(super) unsafe fn write(&mut self, value: &Value) -> Result<()> {
        ensure!(
            self.dtype()? == value.dtype(),
            "a tensor of {} cannot hold {value}",
            self.dtype()?
        );
        self.reshape(value.shape())?;
        match value.dtype() {
            DType::String => self.fill(&encode_strings(value.strings()?)?),
            _ => self.fill(value.bytes()?),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TfLiteTypeGetName(kind: TfLiteType) -> *const c_char {
    item(&TYPES, kind.wrapping_sub(1), "type").map_or(c"NOTYPE", |(_, name)| name).as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorType(tensor: *const TfLiteTensor) -> TfLiteType {
    tensor.as_ref().map_or(0, |tensor| tensor.kind)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorNumDims(tensor: *const TfLiteTensor) -> i32 {
    tensor.as_ref().map_or(-1, |tensor| Array::items(tensor.dims).len() as i32)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorDim(tensor: *const TfLiteTensor, axis: i32) -> i32 {
    quietly(|| item(Array::items(arg(tensor, "the tensor")?.dims), axis, "axis").copied())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorByteSize(tensor: *const TfLiteTensor) -> usize {
    tensor.as_ref().map_or(0, |tensor| tensor.bytes)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorData(tensor: *const TfLiteTensor) -> *mut c_void {
    tensor.as_ref().map_or(ptr::null_mut(), |tensor| tensor.data.cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorName(tensor: *const TfLiteTensor) -> *const c_char {
    tensor.as_ref().map_or(ptr::null(), |tensor| tensor.name)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorQuantizationParams(
    tensor: *const TfLiteTensor,
) -> TfLiteQuantizationParams {
    tensor.as_ref().map(|tensor| tensor.params).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorCopyFromBuffer(
    tensor: *mut TfLiteTensor,
    data: *const c_void,
    size: usize,
) -> TfLiteStatus {
    status(|| {
        let tensor = arg_mut(tensor, "the tensor")?;
        ensure!(
            size == tensor.content()?.len() || tensor.dtype()? == DType::String,
            "the sizes differ"
        );
        tensor.fill(bytes(data, size, "the data")?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorCopyToBuffer(
    tensor: *const TfLiteTensor,
    data: *mut c_void,
    size: usize,
) -> TfLiteStatus {
    status(|| {
        let content = arg(tensor, "the tensor")?.content()?;
        ensure!(size == content.len() && (size == 0 || !data.is_null()), "the sizes differ");
        ptr::copy(content.as_ptr(), data.cast(), size);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteTensorRealloc(
    size: usize,
    tensor: *mut TfLiteTensor,
) -> TfLiteStatus {
    status(|| {
        let tensor = arg_mut(tensor, "the tensor")?;
        let mut content = tenrec_core::try_filled(0, size)?;
        content
            .iter_mut()
            .zip(tensor.content().unwrap_or_default())
            .for_each(|(to, from)| *to = *from);
        tensor.fill(&content)
    })
}
