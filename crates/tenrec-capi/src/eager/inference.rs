//! `TFE_InferShapes`, and its lists of shapes.

use std::ptr;

use tenrec_core::try_filled;
use tenrec_ops::Fact;

use super::op::{TFE_Op, operation};
use crate::prelude::*;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_ShapeAndType {
    /// -1 if the rank is unknown.
    pub num_dims: c_int,
    pub dims: *mut i64,
    pub dtype: TF_DataType,
}

#[repr(C)]
pub struct TF_ShapeAndTypeList {
    pub num_items: c_int,
    pub items: *mut TF_ShapeAndType,
}

const UNKNOWN: TF_ShapeAndType = TF_ShapeAndType { num_dims: -1, dims: ptr::null_mut(), dtype: 0 };

fn leak<T>(items: Vec<T>) -> *mut T {
    Box::into_raw(items.into_boxed_slice()).cast()
}

/// Takes back what [`leak`] gave, or null.
unsafe fn reclaim<T>(items: *mut T, count: c_int) -> Vec<T> {
    match items.is_null() {
        true => Vec::new(),
        false => Box::from_raw(ptr::slice_from_raw_parts_mut(items, count as usize)).into_vec(),
    }
}

impl TF_ShapeAndType {
    unsafe fn set_dims(&mut self, dims: Option<Vec<i64>>) {
        reclaim(self.dims, self.num_dims);
        (self.num_dims, self.dims) =
            dims.map_or((-1, ptr::null_mut()), |it| (it.len() as c_int, leak(it)));
    }
}

unsafe fn change(
    list: *mut TF_ShapeAndTypeList,
    index: c_int,
    change: impl FnOnce(&mut TF_ShapeAndType) -> Result<()>,
) {
    quietly(|| {
        let list = arg(list, "the list")?;
        let items = slice_mut(list.items, list.num_items, "the list")?;
        item(items, index, "item")?;
        change(&mut items[index as usize])
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewShapeAndTypeList(num_shapes: c_int) -> *mut TF_ShapeAndTypeList {
    const MOST: c_int = 1 << 24;
    quietly(|| {
        ensure!((0..=MOST).contains(&num_shapes), "a list cannot have {num_shapes} items");
        let items = leak(try_filled(UNKNOWN, num_shapes as usize)?);
        Ok(create(TF_ShapeAndTypeList { num_items: num_shapes, items }))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeAndTypeListSetShape(
    shape_list: *mut TF_ShapeAndTypeList,
    index: c_int,
    dims: *const i64,
    num_dims: c_int,
) {
    change(shape_list, index, |it| {
        partial_shape(dims, num_dims).map(|shape| it.set_dims(shape.to_i64s()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeAndTypeListSetUnknownShape(
    shape_list: *mut TF_ShapeAndTypeList,
    index: c_int,
) {
    TF_ShapeAndTypeListSetShape(shape_list, index, ptr::null(), -1)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeAndTypeListSetDtype(
    shape_list: *mut TF_ShapeAndTypeList,
    index: c_int,
    dtype: TF_DataType,
) {
    change(shape_list, index, |it| {
        it.dtype = dtype;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteShapeAndTypeList(shape_list: *mut TF_ShapeAndTypeList) {
    if let Some(list) = shape_list.as_ref() {
        reclaim(list.items, list.num_items).iter_mut().for_each(|it| it.set_dims(None));
    }
    delete(shape_list)
}

/// Deletes the lists, but not the array: Tenrec makes none, so that is the caller's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteShapeAndTypeListArray(
    shape_list_array: *mut *mut TF_ShapeAndTypeList,
    num_items: c_int,
) {
    let lists = slice(shape_list_array, num_items, "the array").unwrap_or_default();
    lists.iter().for_each(|&list| TF_DeleteShapeAndTypeList(list));
}

/// Gives the shapes and types of an op's outputs in a list that the caller deletes. The op has its
/// attrs and needs no inputs. `input_tensors` is null, or has a tensor or null for each input. The
/// other inputs are not read, and `output_resource_shapes_and_types` gets null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFE_InferShapes(
    op: *mut TFE_Op,
    input_shapes: *mut TF_ShapeAndTypeList,
    input_tensors: *mut *mut TF_Tensor,
    _input_tensor_as_shapes: *mut TF_ShapeAndTypeList,
    _input_resource_shapes_and_types: *mut *mut TF_ShapeAndTypeList,
    output_shapes: *mut *mut TF_ShapeAndTypeList,
    output_resource_shapes_and_types: *mut *mut *mut TF_ShapeAndTypeList,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (op, list) = (operation(op)?, arg(input_shapes, "the list of shapes")?);
        let (name, shapes) = (op.callee().name(), slice(list.items, list.num_items, "the list")?);
        let def = tenrec_ops::find(name).ok_or_else(|| err!(NotFound, "'{name}' is no op"))?;
        let (call, place) =
            (def.bind(&op.attrs())?, arg_mut(output_shapes, "the place for the list")?);
        let (wanted, given) = (call.inputs.len(), shapes.len());
        ensure!(wanted == given, "expected {wanted} inputs, got {given}");
        let tensors =
            slice(input_tensors, if input_tensors.is_null() { 0 } else { given }, "the tensors")?;
        let values =
            tensors.iter().map(|tensor| tensor.as_ref().map(TF_Tensor::to_value).transpose());
        let values = values.collect::<Result<Vec<_>>>()?;
        let fact = |at: usize| {
            let (dtype, value) = (call.inputs[at].dtype, values.get(at).and_then(Option::as_ref));
            let shape = partial_shape(shapes[at].dims, shapes[at].num_dims)?;
            let fits = value.is_none_or(|it| it.dtype() == dtype && shape.admits(it.shape()));
            ensure!(fits, "the tensor for input {at} is no {dtype}{shape}");
            Ok(Fact { dtype, shape: value.map_or(shape, |it| it.shape().into()), value })
        };
        let inferred = call.infer(&(0..given).map(fact).collect::<Result<Vec<_>>>()?)?;
        let output = |(at, port): (usize, &tenrec_ops::Port)| {
            let mut output = TF_ShapeAndType { dtype: port.dtype as TF_DataType, ..UNKNOWN };
            output.set_dims(inferred.get(at).and_then(|shape| shape.to_i64s()));
            output
        };
        let items = Vec::from_iter(call.outputs.iter().enumerate().map(output));
        *place =
            create(TF_ShapeAndTypeList { num_items: items.len() as c_int, items: leak(items) });
        output_resource_shapes_and_types.as_mut().into_iter().for_each(|it| *it = ptr::null_mut());
        Ok(())
    })
}
