//! Tensor lists. A list is a value: an update gives a new one, which reuses the old one's storage
//! when nobody else holds it.

use super::backward;
use super::list::{List, split, unstack, with_leading, without_leading};
use crate::families::array::sizes::non_negative;
use crate::prelude::*;

const TYPED: &str = "element_dtype: type";
const SHAPED: &str = "element_dtype: type; shape_type: {int32, int64}";

const fn list_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(check_arguments)
        .gradient(|cx| derive(cx, &backward::list))
}

const fn concat_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .host(concat)
        .infer(|cx| {
            check_arguments(cx)?;
            let row = without_leading(&known_hint(cx)?)?;
            Ok(smallvec![with_leading(None, &row), PartialShape::of_rank(1)])
        })
        .gradient(|cx| derive(cx, &backward::list))
}

pub(super) const OPS: &[Op] = &[
    list_op(
        "EmptyTensorList",
        "element_shape: shape_type, max_num_elements: int32 -> handle: variant",
        SHAPED,
    )
    .host(|cx| {
        let max_len = usize::try_from(cx.input(1).to_i64()?).ok();
        one_list(List { max_len, ..new_list(cx, 0)? })
    }),
    list_op(
        "TensorListReserve",
        "element_shape: shape_type, num_elements: int32 -> handle: variant",
        SHAPED,
    )
    .host(|cx| one_list(new_list(cx, non_negative("num_elements", cx.input(1).to_i64()?)?)?)),
    list_op(
        "TensorListFromTensor",
        "tensor: element_dtype, element_shape: shape_type -> output_handle: variant",
        SHAPED,
    )
    .host(|cx| {
        let mut list = new_list(cx, 0)?;
        list.element_shape.merge(&without_leading(&cx.input(0).shape().into())?)?;
        list.items = unstack(cx.input(0))?.into_iter().map(Some).collect();
        one_list(list)
    }),
    list_op(
        "TensorListSplit",
        "tensor: element_dtype, element_shape: shape_type, lengths: int64 \
         -> output_handle: variant",
        SHAPED,
    )
    .host(|cx| {
        let mut list = new_list(cx, 0)?;
        let row = without_leading(&cx.input(0).shape().into())?;
        without_leading(&list.element_shape)?.merge(&row)?;
        list.items = split(cx.input(0), cx.input(2))?.into_iter().map(Some).collect();
        one_list(list)
    }),
    list_op(
        "TensorListScatter",
        "tensor: element_dtype, indices: int32, element_shape: shape_type \
         -> output_handle: variant",
        SHAPED,
    )
    .host(scatter_into_new),
    list_op(
        "TensorListScatterV2",
        "tensor: element_dtype, indices: int32, element_shape: shape_type, num_elements: int32 \
         -> output_handle: variant",
        SHAPED,
    )
    .host(scatter_into_new),
    list_op(
        "TensorListScatterIntoExistingList",
        "input_handle: variant, tensor: element_dtype, indices: int32 -> output_handle: variant",
        TYPED,
    )
    .host(|cx| updated(cx, |list, inputs| scatter(list, &inputs[0], &inputs[1]))),
    list_op(
        "TensorListPushBack",
        "input_handle: variant, tensor: element_dtype -> output_handle: variant",
        TYPED,
    )
    .host(|cx| updated(cx, |list, inputs| list.push(inputs[0].clone()))),
    list_op(
        "TensorListSetItem",
        "input_handle: variant, index: int32, item: element_dtype -> output_handle: variant",
        "element_dtype: type; resize_if_index_out_of_bounds: bool = false",
    )
    .host(set_item),
    list_op("TensorListResize", "input_handle: variant, size: int32 -> output_handle: variant", "")
        .host(|cx| {
            updated(cx, |list, inputs| list.resize(non_negative("size", inputs[0].to_i64()?)?))
        }),
    list_op(
        "TensorListPopBack",
        "input_handle: variant, element_shape: int32 \
         -> output_handle: variant, tensor: element_dtype",
        TYPED,
    )
    .infer(|cx| Ok(smallvec![PartialShape::scalar(), element(cx)?]))
    .host(pop_back),
    list_op(
        "TensorListGetItem",
        "input_handle: variant, index: int32, element_shape: Tshape -> item: element_dtype",
        "element_dtype: type; Tshape: {int32, int64} = int32",
    )
    .infer(|cx| infer::one(element(cx)?))
    .host(|cx| {
        let list = typed_list(cx)?;
        Ok(smallvec![item(cx, list, list.position(cx.input(1).to_i64()?)?)?])
    }),
    list_op(
        "TensorListStack",
        "input_handle: variant, element_shape: int32 -> tensor: element_dtype",
        "element_dtype: type; num_elements: int = -1",
    )
    .infer(|cx| infer::one(with_leading(cx.attrs.size("num_elements").ok(), &element(cx)?)))
    .host(|cx| {
        let (list, wanted) = (typed_list(cx)?, cx.attrs.int("num_elements")?);
        let len = list.items.len() as i64;
        ensure!(wanted == -1 || wanted == len, "expected {wanted} elements, but there are {len}");
        Ok(smallvec![list.stack(&list.items, &hint(cx)?)?])
    }),
    list_op(
        "TensorListGather",
        "input_handle: variant, indices: int32, element_shape: int32 -> values: element_dtype",
        TYPED,
    )
    .infer(|cx| infer::one(with_leading(cx.shape(1).count(), &element(cx)?)))
    .host(|cx| {
        let list = typed_list(cx)?;
        let pick = |index| Ok(list.items[list.position(index)?].clone());
        let items = cx.input(1).to_i64s()?.into_iter().map(pick).collect::<Result<Vec<_>>>()?;
        Ok(smallvec![list.stack(&items, &hint(cx)?)?])
    }),
    concat_op(
        "TensorListConcat",
        "input_handle: variant -> tensor: element_dtype, lengths: int64",
        "element_dtype: type; element_shape: shape = ?",
    ),
    concat_op(
        "TensorListConcatV2",
        "input_handle: variant, element_shape: shape_type, leading_dims: int64 \
         -> tensor: element_dtype, lengths: int64",
        SHAPED,
    ),
    list_op("TensorListLength", "input_handle: variant -> length: int32", "")
        .host(|cx| Ok(smallvec![Value::scalar(List::of(cx.input(0))?.items.len() as i32)?])),
    list_op(
        "TensorListElementShape",
        "input_handle: variant -> element_shape: shape_type",
        "shape_type: {int32, int64}",
    )
    .infer(|cx| cx.check_scalar(0).map(|()| Shapes::new()))
    .host(|cx| {
        let dtype = cx.output_dtype(0);
        Ok(smallvec![match List::of(cx.input(0))?.element_shape.to_i64s() {
            Some(sizes) => Value::from_i64s(dtype, [sizes.len()], &sizes)?,
            None => Value::from_i64s(dtype, [], &[-1])?,
        }])
    }),
    Op::new(
        "TensorListConcatLists",
        "input_a: variant, input_b: variant -> output: variant",
        TYPED,
    )
    .infer(infer::same_shapes)
    .host(|cx| {
        each_list(cx, |list, other| {
            let other = List::of(other)?;
            other.check_dtype(list.dtype)?;
            list.element_shape.merge(&other.element_shape)?;
            list.items.extend_from_slice(&other.items);
            Ok(())
        })
    }),
    Op::new(
        "TensorListPushBackBatch",
        "input_handles: variant, tensor: element_dtype -> output_handles: variant",
        TYPED,
    )
    .infer(|cx| {
        cx.check_min_rank(1, 1)?;
        let [lists] = cx.dims(0)?;
        infer::one([infer::same_dim("the numbers of lists and rows", lists, cx.shape(1).dim(0))?])
    })
    .host(|cx| each_list(cx, |list, row| list.push(row.clone()))),
];

/// The family names its arguments consistently, so a name says which ranks it may have.
fn check_arguments(cx: &Infer<'_>) -> Result<Shapes> {
    for (input, argument) in cx.call.op.signature().inputs.iter().enumerate() {
        match argument.name {
            "tensor" | "item" | "leading_dims" => {}
            "element_shape" => cx.check_rank(input, 0..=1)?,
            "indices" | "lengths" => cx.check_rank(input, 1..=1)?,
            _ => cx.check_scalar(input)?,
        }
    }
    infer::scalars(cx)
}

/// A vector of sizes with -1 for the unknown ones, or the scalar -1 for an unknown rank.
fn parse_shape(sizes: &Value) -> Result<PartialShape> {
    if sizes.shape().rank() > 0 {
        return PartialShape::from_i64s(&sizes.to_i64s()?);
    }
    let size = sizes.to_i64()?;
    ensure!(size == -1, "a scalar element shape must be -1, but is {size}");
    Ok(PartialShape::unknown())
}

/// What the call says about the elements' shape, in an input or in an attr.
fn shape_hint<'a>(call: &Call, value: impl Fn(usize) -> Option<&'a Value>) -> Result<PartialShape> {
    match call.op.signature().inputs.iter().position(|input| input.name == "element_shape") {
        Some(input) => value(input).map_or(Ok(PartialShape::unknown()), parse_shape),
        None => call.attrs.shape("element_shape").cloned(),
    }
}

fn hint(cx: &HostCall<'_>) -> Result<PartialShape> {
    shape_hint(cx.call, |input| Some(cx.input(input)))
}

fn known_hint(cx: &Infer<'_>) -> Result<PartialShape> {
    shape_hint(cx.call, |input| cx.value(input))
}

/// Checks the arguments, and gives the shape of one element.
fn element(cx: &Infer<'_>) -> Result<PartialShape> {
    check_arguments(cx)?;
    known_hint(cx)
}

fn one_list(list: List) -> Result<Values> {
    Ok(smallvec![Value::variant(list)])
}

fn new_list(cx: &HostCall<'_>, len: usize) -> Result<List> {
    List::new(cx.attrs.dtype("element_dtype")?, hint(cx)?, len)
}

fn typed_list<'a>(cx: &'a HostCall<'_>) -> Result<&'a List> {
    let list = List::of(cx.input(0))?;
    list.check_dtype(cx.attrs.dtype("element_dtype")?)?;
    Ok(list)
}

fn item(cx: &HostCall<'_>, list: &List, position: usize) -> Result<Value> {
    list.items[position].clone().map_or_else(|| list.zeros(&hint(cx)?), Ok)
}

/// The first input after `update`, which also sees the other inputs.
fn updated(
    cx: &mut HostCall<'_>,
    update: impl FnOnce(&mut List, &[Value]) -> Result<()>,
) -> Result<Values> {
    let mut handle = cx.inputs.remove(0);
    update(handle.object_mut("a tensor list")?, &cx.inputs)?;
    Ok(smallvec![handle])
}

/// Updates each list of the first input with the matching part of the second.
fn each_list(cx: &HostCall<'_>, update: fn(&mut List, &Value) -> Result<()>) -> Result<Values> {
    let ([lists, parts], dtype) = (cx.args(), cx.attrs.dtype("element_dtype")?);
    let flat = |value: &Value| {
        let shape = [&[lists.count()], &value.shape()[lists.shape().rank()..]].concat();
        unstack(&value.clone().reshaped(shape)?)
    };
    let mut handles = flat(lists)?;
    for (handle, part) in handles.iter_mut().zip(flat(parts)?) {
        let list: &mut List = handle.object_mut("a tensor list")?;
        list.check_dtype(dtype)?;
        update(list, &part)?;
    }
    Ok(smallvec![Value::joined(DType::Variant, lists.shape(), &handles)?])
}

fn set_item(cx: &mut HostCall<'_>) -> Result<Values> {
    let may_grow = cx.attrs.bool("resize_if_index_out_of_bounds")?;
    updated(cx, |list, inputs| {
        let (index, item) = (inputs[0].to_i64()?, &inputs[1]);
        list.check_item(item)?;
        let position = if may_grow { list.grow_to(index)? } else { list.position(index)? };
        list.items[position] = Some(item.clone());
        Ok(())
    })
}

fn pop_back(cx: &mut HostCall<'_>) -> Result<Values> {
    let list = typed_list(cx)?;
    let Some(last) = list.items.len().checked_sub(1) else { bail!("the list is empty") };
    let popped = item(cx, list, last)?;
    let mut outputs = updated(cx, |list, _| list.resize(last))?;
    outputs.push(popped);
    Ok(outputs)
}

fn scatter(list: &mut List, tensor: &Value, indices: &Value) -> Result<()> {
    let (rows, count) = (unstack(tensor)?, indices.count());
    ensure!(rows.len() == count, "there are {count} indices for the rows of {tensor}");
    list.check_dtype(tensor.dtype())?;
    for (index, row) in indices.to_i64s()?.into_iter().zip(rows) {
        let position = list.grow_to(index)?;
        list.items[position] = Some(row);
    }
    Ok(())
}

fn scatter_into_new(cx: &mut HostCall<'_>) -> Result<Values> {
    let len = match cx.inputs.get(3).map(Value::to_i64).transpose()? {
        None | Some(-1) => None,
        Some(len) => Some(non_negative("num_elements", len)?),
    };
    let mut list = new_list(cx, len.unwrap_or(0))?;
    if len.is_some() {
        cx.input(1).to_i64s()?.into_iter().try_for_each(|index| list.position(index).map(drop))?;
    }
    list.element_shape.merge(&without_leading(&cx.input(0).shape().into())?)?;
    scatter(&mut list, cx.input(0), cx.input(1))?;
    one_list(list)
}

fn concat(cx: &mut HostCall<'_>) -> Result<Values> {
    let (list, hint) = (typed_list(cx)?, hint(cx)?);
    let sizes = cx.inputs.get(2).map(Value::to_i64s).transpose()?.unwrap_or_default();
    let declared_size = list.element_shape.merge(&hint)?.dim(0);
    // Without other word, a gap is as long as the other elements if those agree.
    let mut others = list.items.iter().flatten().map(|item| item.shape().first().copied());
    let usual_size = others.next().flatten().filter(|&size| others.all(|s| s == Some(size)));
    list.concat(&list.items, &without_leading(&hint)?, |position| {
        match (hint.dim(0), sizes.get(position), declared_size.or(usual_size)) {
            (Some(size), ..) | (None, None, Some(size)) => Ok(size),
            (None, Some(&size), _) => non_negative("leading size", size),
            (None, None, None) => bail!("element {position} is not set, and its size is unknown"),
        }
    })
}
