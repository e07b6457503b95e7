//! `TFE_Op`: building a call, and executing it.

use std::cell::OnceCell;

use tenrec_core::{Cancellation, check_cancellation};
use tenrec_runtime::eager::{Callee, Context, Operation};

use super::context::{TFE_Context, context};
use super::handle::{TFE_TensorHandle, shared};
use crate::prelude::*;

/// A call of an op or a function that is being put together.
pub struct TFE_Op {
    pub(super) operation: Operation,
    pub(super) cancellation: Option<Cancellation>,
    /// The names as C strings, made when first asked for.
    name: OnceCell<CString>,
    device: OnceCell<CString>,
}

impl From<Operation> for TFE_Op {
    #[inline]
    fn from(operation: Operation) -> TFE_Op {
        TFE_Op { operation, cancellation: None, name: OnceCell::new(), device: OnceCell::new() }
    }
}

#[inline]
pub(super) unsafe fn operation<'a>(op: *const TFE_Op) -> Result<&'a Operation> {
    Ok(&arg(op, "the op")?.operation)
}

#[inline]
pub(super) unsafe fn operation_mut<'a>(op: *mut TFE_Op) -> Result<&'a mut Operation> {
    Ok(&mut arg_mut(op, "the op")?.operation)
}

#[inline(always)]
unsafe fn callee(context: &Context, name: *const c_char) -> Result<Callee> {
    context.callee(text(name, "the op's name")?)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_NewOp(
    ctx: *mut TFE_Context,
    op_or_function_name: *const c_char,
    status: *mut TF_Status,
) -> *mut TFE_Op {
    guard(status, || {
        let context = context(ctx)?;
        let callee = callee(&context, op_or_function_name)?;
        // Allocating first lets the op be built in place, instead of being copied there.
        let (memory, context) = (Box::new_uninit(), Context::clone(&context));
        Ok(Box::into_raw(Box::write(memory, Operation::new(context, callee).into())))
    })
}

/// Makes `op` as good as new, for another op or function. The device name may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpReset(
    op: *mut TFE_Op,
    op_or_function_name: *const c_char,
    raw_device_name: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let context = operation(op)?.context();
        let mut fresh = Operation::new(context.clone(), callee(context, op_or_function_name)?);
        if !raw_device_name.is_null() {
            fresh.set_device(text(raw_device_name, "the device name")?)?;
        }
        *op = fresh.into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_DeleteOp(op: *mut TFE_Op) {
    delete(op)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetName(op: *const TFE_Op, status: *mut TF_Status) -> *const c_char {
    guard(status, || {
        let op = arg(op, "the op")?;
        Ok(op.name.get_or_init(|| c_string(op.operation.callee().name())).as_ptr())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetContext(
    op: *const TFE_Op,
    status: *mut TF_Status,
) -> *mut TFE_Context {
    guard(status, || Ok(TFE_Context::lend(operation(op)?.context())))
}

/// Asks for a device. An empty or null name withdraws the request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpSetDevice(
    op: *mut TFE_Op,
    device_name: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let name = if device_name.is_null() { "" } else { text(device_name, "the device name")? };
        operation_mut(op)?.set_device(name)?;
        (*op).device.take();
        Ok(())
    })
}

/// The request in its normal form, valid until it changes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetDevice(
    op: *const TFE_Op,
    status: *mut TF_Status,
) -> *const c_char {
    guard(status, || {
        let op = arg(op, "the op")?;
        let name = || op.operation.device().map(ToString::to_string).unwrap_or_default();
        Ok(op.device.get_or_init(|| c_string(&name())).as_ptr())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInput(
    op: *mut TFE_Op,
    input: *mut TFE_TensorHandle,
    status: *mut TF_Status,
) {
    guard(status, || {
        operation_mut(op)?.add_input(shared(input)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpAddInputList(
    op: *mut TFE_Op,
    inputs: *mut *mut TFE_TensorHandle,
    num_inputs: c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let inputs =
            slice(inputs, num_inputs, "the input list")?.iter().map(|&input| shared(input));
        operation_mut(op)?.add_input_list(inputs.collect::<Result<smallvec::SmallVec<[_; 8]>>>()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetFlatInputCount(
    op: *const TFE_Op,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || Ok(operation(op)?.inputs().len() as c_int))
}

/// The op keeps the handle: the caller does not delete it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetFlatInput(
    op: *const TFE_Op,
    index: c_int,
    status: *mut TF_Status,
) -> *mut TFE_TensorHandle {
    guard(status, || item(operation(op)?.inputs(), index, "input").map(TFE_TensorHandle::lend))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetInputLength(
    op: *mut TFE_Op,
    input_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || {
        Ok(operation(op)?.input_length(text(input_name, "the input's name")?)? as c_int)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_OpGetOutputLength(
    op: *mut TFE_Op,
    output_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || {
        Ok(operation(op)?.output_length(text(output_name, "the output's name")?)? as c_int)
    })
}

/// Runs the op, using up its inputs and keeping its attrs. `num_retvals` gives the room in
/// `retvals`, and receives the number of outputs. On failure both are left as they were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_Execute(
    op: *mut TFE_Op,
    retvals: *mut *mut TFE_TensorHandle,
    num_retvals: *mut c_int,
    status: *mut TF_Status,
) {
    guard(status, || {
        let count = arg_mut(num_retvals, "the output count")?;
        let room =
            slice_mut(retvals, if retvals.is_null() { 0 } else { *count }, "the output list")?;
        let TFE_Op { operation, cancellation, .. } = arg_mut(op, "the op")?;
        let outputs = match cancellation {
            None => operation.execute(room.len())?,
            Some(it) => {
                it.scope(|| check_cancellation().and_then(|()| operation.execute(room.len())))?
            }
        };
        *count = outputs.len() as c_int;
        for (slot, output) in room.iter_mut().zip(outputs) {
            *slot = TFE_TensorHandle::create(output);
        }
        Ok(())
    })
}
