//! `TFE_TensorHandle`.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;

use parking_lot::Mutex;
use tenrec_core::Shape;
use tenrec_runtime::eager::{DeviceSpec, Handle};

use super::context::{TFE_Context, context};
use super::custom::ClientTensor;
use crate::prelude::*;
use crate::tensor::BorrowedBuffer;

/// A tensor on some device, perhaps still being computed. Any number of threads may use it.
pub struct TFE_TensorHandle;

impl TFE_TensorHandle {
    #[inline]
    pub(super) fn create(handle: Handle) -> *mut TFE_TensorHandle {
        TFE_TensorHandle::lend(&ManuallyDrop::new(handle))
    }

    #[inline]
    pub(super) fn lend(handle: &Handle) -> *mut TFE_TensorHandle {
        handle.as_raw().cast_mut().cast()
    }
}

#[inline]
pub(super) unsafe fn handle(h: *const TFE_TensorHandle) -> Result<ManuallyDrop<Handle>> {
    arg(h, "the tensor handle")?;
    Ok(ManuallyDrop::new(Handle::from_raw(h.cast())))
}

/// Another reference to a handle that the client keeps.
#[inline]
pub(super) unsafe fn shared(h: *const TFE_TensorHandle) -> Result<Handle> {
    Ok(Handle::clone(&*handle(h)?))
}

/// A value over a client's memory, which is copied only if it is misaligned for its elements.
pub(super) unsafe fn borrowed(dtype: DType, shape: Shape, loan: BorrowedBuffer) -> Result<Value> {
    ensure!(!dtype.is_opaque(), "{dtype} elements cannot live in borrowed memory");
    TF_Tensor::over(dtype, shape, loan.into_buffer(dtype.real().size())?, false)?.to_value()
}

/// A handle on the host that shares the tensor's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandle(
    tensor: *const TF_Tensor,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || Ok(TFE_TensorHandle::create(arg(tensor, "the tensor")?.to_value()?.into())))
}

/// A handle over host memory that Tenrec never writes to. It is released even if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandleFromDeviceMemory(
    ctx: *mut TFE_Context,
    device_name: *const c_char,
    data_type: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    data: *mut c_void,
    len: usize,
    deallocator: Option<unsafe extern "C" fn(data: *mut c_void, len: usize, arg: *mut c_void)>,
    deallocator_arg: *mut c_void,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        let loan = BorrowedBuffer { data, len, release: deallocator, argument: deallocator_arg };
        let device = text(device_name, "the device name")?;
        let kind = DeviceSpec::parse(device)?.kind;
        ensure!(
            kind.is_none_or(|kind| kind == "CPU"),
            "'{device}' is no CPU, and has no memory to borrow"
        );
        let value = borrowed(dtype(data_type)?, shape(dims, num_dims)?, loan)?;
        context(ctx)?.copy_to(&value.into(), device).map(TFE_TensorHandle::create)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorHandle(h: *mut TFE_TensorHandle) {
    quietly(|| if h.is_null() { Ok(()) } else { handle(h).map(ManuallyDrop::into_inner).map(drop) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDataType(h: *mut TFE_TensorHandle) -> TF_DataType {
    handle(h).map_or(0, |handle| handle.dtype() as TF_DataType)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleNumDims(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || Ok(handle(h)?.shape()?.rank() as c_int))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleNumElements(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> i64 {
    guard(status, || Ok(handle(h)?.shape()?.count() as i64))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDim(
    h: *mut TFE_TensorHandle,
    dim_index: c_int,
    status: *mut TF_Status,
) -> i64 {
    guard(status, || Ok(*item(&handle(h)?.shape()?, dim_index, "dimension")? as i64))
}

/// The device on which the tensor was really computed. The name stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDeviceName(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *const c_char {
    guard(status, || Ok(handle(h)?.device().as_c_str().as_ptr()))
}

/// The same as `TFE_TensorHandleDeviceName`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleBackingDeviceName(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *const c_char {
    TFE_TensorHandleDeviceName(h, status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleCopySharingTensor(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || shared(h).map(TFE_TensorHandle::create))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleCopyToDevice(
    h: *mut TFE_TensorHandle,
    ctx: *mut TFE_Context,
    device_name: *const c_char,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        let copy = context(ctx)?.copy_to(&*handle(h)?, text(device_name, "the device name")?)?;
        Ok(TFE_TensorHandle::create(copy))
    })
}

/// Waits for the tensor and brings it to the host. Memory that is already there is shared.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleResolve(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    guard(status, || {
        let handle = handle(h)?;
        match handle.peek().and_then(TF_Tensor::sharing) {
            Some(tensor) => Ok(tensor),
            None => TF_Tensor::from_value(handle.to_host()?).map(create),
        }
    })
}

/// The memory of a tensor on a CPU, or the data of a tensor on a custom device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDevicePointer(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut c_void {
    guard(status, || {
        let handle = handle(h)?;
        match handle.custom_tensor::<ClientTensor>() {
            Some(tensor) => Ok(tensor.data),
            None => handle.exposed_on_host().map(address),
        }
    })
}

/// Where the elements of a value on the host are, for writing too.
pub(super) fn address(value: &Value) -> *mut c_void {
    let memory = value.buffer().and_then(|buffer| buffer.on_host());
    memory.map_or(std::ptr::null_mut(), |memory| memory.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDeviceMemorySize(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> usize {
    guard(status, || Ok(handle(h)?.value()?.buffer().map_or(0, |buffer| buffer.byte_len())))
}

/// The same as `TFE_NewTensorHandle`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandleFromTensor(
    ctx: *mut TFE_Context,
    tensor: *mut TF_Tensor,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        context(ctx)?;
        Ok(TFE_TensorHandle::create(arg(tensor, "the tensor")?.to_value()?.into()))
    })
}

/// A handle with a copy of one number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewTensorHandleFromScalar(
    data_type: TF_DataType,
    data: *mut c_void,
    len: usize,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || {
        let value = Value::from_bytes(dtype(data_type)?, [], bytes(data, len, "the data")?)?;
        Ok(TFE_TensorHandle::create(value.into()))
    })
}

/// A tensor of zeros, like that of `TF_AllocateTensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_AllocateHostTensor(
    ctx: *mut TFE_Context,
    data_type: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    guard(status, || {
        context(ctx)?;
        TF_Tensor::from_value(Value::zeros(dtype(data_type)?, shape(dims, num_dims)?)?).map(create)
    })
}

/// Such as `CPU`. The text stays valid for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDeviceType(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *const c_char {
    static KINDS: Mutex<BTreeMap<String, CString>> = Mutex::new(BTreeMap::new());
    guard(status, || {
        let kind = DeviceSpec::parse(handle(h)?.device().as_str())?.kind.unwrap_or_default();
        Ok(KINDS.lock().entry(kind).or_insert_with_key(|kind| c_string(kind)).as_ptr())
    })
}

/// The number of its device among those of that type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleDeviceID(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || {
        Ok(DeviceSpec::parse(handle(h)?.device().as_str())?.index.unwrap_or(0) as c_int)
    })
}

/// Waits for the op behind the handle, and gives its outcome.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleGetStatus(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) {
    guard(status, || {
        let handle = handle(h)?;
        let is_local = !handle.is_remote() && handle.custom_tensor::<ClientTensor>().is_none();
        if is_local { handle.value().map(drop) } else { handle.shape().map(drop) }
    })
}

/// A tensor's shape on its device, which pads nothing.
pub struct TFE_TensorDebugInfo(Shape);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorHandleTensorDebugInfo(
    h: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) -> *mut TFE_TensorDebugInfo {
    guard(status, || Ok(create(TFE_TensorDebugInfo(Shape::from(&handle(h)?.shape()?[..])))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteTensorDebugInfo(debug_info: *mut TFE_TensorDebugInfo) {
    delete(debug_info)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorDebugInfoOnDeviceNumDims(
    debug_info: *mut TFE_TensorDebugInfo,
) -> c_int {
    quietly(|| Ok(arg(debug_info, "the information")?.0.rank() as c_int))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_TensorDebugInfoOnDeviceDim(
    debug_info: *mut TFE_TensorDebugInfo,
    dim_index: c_int,
) -> i64 {
    quietly(|| Ok(*item(&arg(debug_info, "the information")?.0, dim_index, "dimension")? as i64))
}
