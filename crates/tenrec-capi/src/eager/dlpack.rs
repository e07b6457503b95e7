//! DLPack: sharing host memory with other tensor libraries.

use tenrec_core::Shape;

use super::context::TFE_Context;
use super::handle::{TFE_TensorHandle, address, borrowed, handle};
use crate::prelude::*;
use crate::tensor::BorrowedBuffer;

const CPU: i32 = 1;

/// DLPack's `DLManagedTensor`, with its nested structs flattened.
#[repr(C)]
struct Managed {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: c_int,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null is row-major.
    strides: *const i64,
    byte_offset: u64,
    owner: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// A [`Managed`] followed by what it points to.
#[repr(C)]
struct Export {
    managed: Managed,
    dims: Vec<i64>,
    strides: Vec<i64>,
    value: Value,
}

/// DLPack's type code and bit count.
fn encoding(dtype: DType) -> Option<(u8, u8)> {
    let code = match dtype {
        DType::BF16 => 4,
        DType::Bool => 6,
        _ if dtype.is_unsigned() => 1,
        _ if dtype.is_integer() => 0,
        _ if dtype.is_float() => 2,
        _ if dtype.is_complex() => 5,
        _ => return None,
    };
    Some((code, 8 * dtype.size() as u8))
}

fn row_major_strides(shape: &Shape) -> Vec<i64> {
    (1..=shape.rank()).map(|after| shape[after..].iter().product::<usize>() as i64).collect()
}

unsafe extern "C" fn delete_export(managed: *mut Managed) {
    delete(managed.cast::<Export>())
}

unsafe extern "C" fn release_import(_data: *mut c_void, _len: usize, managed: *mut c_void) {
    TFE_CallDLManagedTensorDeleter(managed)
}

/// A `DLManagedTensor` that shares the tensor's host memory until its deleter is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_HandleToDLPack(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut c_void {
    guard(status, || {
        let handle = handle(h)?;
        let dtype = handle.dtype();
        let (code, bits) = encoding(dtype).ok_or_else(|| err!("DLPack has no {dtype}"))?;
        let value = handle.exposed_on_host()?.clone();
        let (dims, strides) = (value.shape().to_i64s(), row_major_strides(value.shape()));
        let managed = Managed {
            data: address(&value),
            device_type: CPU,
            device_id: 0,
            rank: dims.len() as c_int,
            code,
            bits,
            lanes: 1,
            shape: dims.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
            owner: std::ptr::null_mut(),
            deleter: Some(delete_export),
        };
        Ok(create(Export { managed, dims, strides, value }).cast())
    })
}

/// Takes over a row-major `DLManagedTensor` in host memory. One that is refused stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_HandleFromDLPack(
    dlm: *mut c_void,
    status: *mut TF_Status,
    _ctx: *mut TFE_Context,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        let source = arg(dlm.cast::<Managed>(), "the DLPack tensor")?;
        let &Managed { device_type, code, bits, lanes, .. } = source;
        ensure!(device_type == CPU, "DLPack device type {device_type} is not the CPU");
        let dtype =
            DType::ALL.iter().find(|&&dtype| lanes == 1 && encoding(dtype) == Some((code, bits)));
        let &dtype =
            dtype.ok_or_else(|| err!("unsupported DLPack type {code} of {lanes} x {bits} bits"))?;
        let shape = shape(source.shape, source.rank)?;
        let len = shape.count().saturating_mul(dtype.size());
        if !source.strides.is_null() && len > 0 {
            let strides = slice(source.strides, source.rank, "the strides")?;
            let mut axes = strides.iter().zip(row_major_strides(&shape)).zip(shape.iter());
            let is_row_major = axes.all(|((&given, wanted), &dim)| dim == 1 || given == wanted);
            ensure!(is_row_major, "strides {strides:?} are not row-major for shape {shape}");
        }
        bytes(source.data, len, "the DLPack tensor's data")?;
        let data = source.data.wrapping_byte_add(source.byte_offset as usize);
        let loan = BorrowedBuffer { data, len, release: Some(release_import), argument: dlm };
        Ok(TFE_TensorHandle::create(borrowed(dtype, shape, loan)?.into()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_CallDLManagedTensorDeleter(dlm: *mut c_void) {
    if let Some(deleter) = dlm.cast::<Managed>().as_ref().and_then(|managed| managed.deleter) {
        deleter(dlm.cast());
    }
}

/// TensorFlow exports the three functions only under their C++ names.
/// cbindgen:ignore
mod cxx_names {
    use super::*;

    #[unsafe(export_name = "_ZN10tensorflow18TFE_HandleToDLPackEP16TFE_TensorHandleP10TSL_Status")]
    unsafe extern "C" fn export(h: *mut TFE_TensorHandle, status: *mut TF_Status) -> *mut c_void {
        TFE_HandleToDLPack(h, status)
    }

    #[unsafe(export_name = "_ZN10tensorflow20TFE_HandleFromDLPackEPvP10TSL_StatusP11TFE_Context")]
    unsafe extern "C" fn import(
        dlm: *mut c_void,
        status: *mut TF_Status,
        ctx: *mut TFE_Context,
    ) -> *mut TFE_TensorHandle {
        TFE_HandleFromDLPack(dlm, status, ctx)
    }

    #[unsafe(export_name = "_ZN10tensorflow30TFE_CallDLManagedTensorDeleterEPv")]
    unsafe extern "C" fn release(dlm: *mut c_void) {
        TFE_CallDLManagedTensorDeleter(dlm)
    }
}
