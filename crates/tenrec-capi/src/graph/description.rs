//! `TF_OperationDescription`: an operation that is being put together.

use std::sync::Arc;

use tenrec_core::PartialShape;
use tenrec_graph::edit::NewNode;
use tenrec_ops::AttrValue;
use tenrec_proto::TensorShapeProto;

use super::{TF_Graph, TF_Operation, TF_Output};
use crate::attr_values::{bools, function_name, list, pairs, serialized, shapes, string, strings};
use crate::prelude::*;

/// An operation that `TF_FinishOperation` will add to its graph.
pub struct TF_OperationDescription {
    graph: Arc<TF_Graph>,
    /// The first mistake waits here until there is a status to report it to.
    node: Result<NewNode>,
}

/// The whole body of a function that has no status.
unsafe fn amend(
    desc: *mut TF_OperationDescription,
    change: impl FnOnce(&TF_Graph, &mut NewNode) -> Result<()>,
) {
    quietly(|| {
        let desc = arg_mut(desc, "the description")?;
        let Ok(node) = &mut desc.node else { return Ok(()) };
        if let Err(error) = change(&desc.graph, node) {
            desc.node = Err(error.within(format_args!("node '{}'", node.name)));
        }
        Ok(())
    })
}

unsafe fn set<V: Into<AttrValue>>(
    desc: *mut TF_OperationDescription,
    name: *const c_char,
    value: impl FnOnce() -> Result<V>,
) {
    amend(desc, |_, node| {
        let name = text(name, "an attr's name")?;
        let value = value().map_err(|error| error.within(format_args!("attr '{name}'")))?;
        node.attrs.set(name.to_owned(), value);
        Ok(())
    })
}

/// The whole body of a setter that has a status.
unsafe fn try_set<V: Into<AttrValue>>(
    desc: *mut TF_OperationDescription,
    name: *const c_char,
    status: *mut TF_Status,
    value: impl FnOnce() -> Result<V>,
) {
    guard(status, || {
        arg(desc, "the description")?;
        value().map(|value| set(desc, name, || Ok(value)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperation(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    oper_name: *const c_char,
) -> *mut TF_OperationDescription {
    quietly(|| {
        let node = text(op_type, "the op's type").and_then(|op| {
            Ok(NewNode::new(text(oper_name, "the operation's name")?, op, &[], Default::default()))
        });
        Ok(create(TF_OperationDescription { graph: TF_Graph::share(graph)?, node }))
    })
}

/// The same as `TF_NewOperation`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewOperationLocked(
    graph: *mut TF_Graph,
    op_type: *const c_char,
    oper_name: *const c_char,
) -> *mut TF_OperationDescription {
    TF_NewOperation(graph, op_type, oper_name)
}

/// Checks the operation and adds it to the graph. The description is deleted either way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperation(
    desc: *mut TF_OperationDescription,
    status: *mut TF_Status,
) -> *mut TF_Operation {
    guard(status, || {
        arg(desc, "the description")?;
        let TF_OperationDescription { graph, node } = *Box::from_raw(desc);
        let id = graph.edit(|state| state.draft.add(node?))?;
        Ok(graph.state().operation(id))
    })
}

/// The same as `TF_FinishOperation`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishOperationLocked(
    desc: *mut TF_OperationDescription,
    status: *mut TF_Status,
) -> *mut TF_Operation {
    TF_FinishOperation(desc, status)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetDevice(desc: *mut TF_OperationDescription, device: *const c_char) {
    amend(desc, |_, node| text(device, "the device").map(|device| node.device = device.into()))
}

/// Gives the op's next argument, which is one tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInput(desc: *mut TF_OperationDescription, input: TF_Output) {
    TF_AddInputList(desc, &input, 1)
}

/// Gives the op's next argument, which is a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddInputList(
    desc: *mut TF_OperationDescription,
    inputs: *const TF_Output,
    num_inputs: c_int,
) {
    amend(desc, |graph, node| {
        graph.tensors(inputs, num_inputs).map(|list| node.arguments.push(list))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddControlInput(
    desc: *mut TF_OperationDescription,
    input: *mut TF_Operation,
) {
    amend(desc, |graph, node| {
        let id = graph.node_id(input)?;
        node.control.extend((!node.control.contains(&id)).then_some(id));
        Ok(())
    })
}

/// Records the constraint in the attr `_class`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ColocateWith(
    desc: *mut TF_OperationDescription,
    op: *mut TF_Operation,
) {
    amend(desc, |_, node| {
        let class = format!("loc:@{}", arg(op, "the operation")?.name.to_string_lossy());
        let classes: AttrValue =
            node.attrs.strs("_class").into_iter().flatten().chain([&*class]).collect();
        node.attrs.set("_class", classes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrString(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *const c_void,
    length: usize,
) {
    set(desc, attr_name, || string(value, length))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrStringList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const *const c_void,
    lengths: *const usize,
    num_values: c_int,
) {
    set(desc, attr_name, || strings(values, lengths, num_values))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrInt(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: i64,
) {
    set(desc, attr_name, || Ok(value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrIntList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const i64,
    num_values: c_int,
) {
    set(desc, attr_name, || list(values, num_values, Ok))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloat(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: f32,
) {
    set(desc, attr_name, || Ok(value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFloatList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const f32,
    num_values: c_int,
) {
    set(desc, attr_name, || list(values, num_values, Ok))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBool(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: c_uchar,
) {
    set(desc, attr_name, || Ok(value != 0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrBoolList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const c_uchar,
    num_values: c_int,
) {
    set(desc, attr_name, || bools(values, num_values))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrType(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: TF_DataType,
) {
    set(desc, attr_name, || dtype(value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTypeList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const TF_DataType,
    num_values: c_int,
) {
    set(desc, attr_name, || list(values, num_values, dtype))
}

/// Inside a function, the value of that function's attr `placeholder`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrPlaceholder(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    placeholder: *const c_char,
) {
    set(desc, attr_name, || {
        Ok(AttrValue::Placeholder(text(placeholder, "the placeholder")?.into()))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrFuncName(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *const c_char,
    length: usize,
) {
    set(desc, attr_name, || function_name(value, length))
}

/// A dimension of -1 is unknown, and so is a rank of -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShape(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    dims: *const i64,
    num_dims: c_int,
) {
    set(desc, attr_name, || partial_shape(dims, num_dims))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrShapeList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    dims: *const *const i64,
    num_dims: *const c_int,
    num_shapes: c_int,
) {
    set(desc, attr_name, || shapes(dims, num_dims, num_shapes))
}

unsafe fn serialized_shape(proto: *const c_void, length: usize) -> Result<PartialShape> {
    message::<TensorShapeProto>(proto, length)?.to_partial_shape()
}

/// Takes a serialized `TensorShapeProto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProto(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    try_set(desc, attr_name, status, || serialized_shape(proto, proto_len))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorShapeProtoList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    protos: *const *const c_void,
    proto_lens: *const usize,
    num_shapes: c_int,
    status: *mut TF_Status,
) {
    try_set(desc, attr_name, status, || {
        pairs(protos, proto_lens, num_shapes, |proto, length| serialized_shape(proto, length))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensor(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    value: *mut TF_Tensor,
    status: *mut TF_Status,
) {
    try_set(desc, attr_name, status, || arg(value, "the tensor")?.to_constant())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrTensorList(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    values: *const *mut TF_Tensor,
    num_values: c_int,
    status: *mut TF_Status,
) {
    try_set(desc, attr_name, status, || {
        list(values, num_values, |value| arg(value, "a tensor")?.to_constant())
    })
}

/// Takes a serialized `AttrValue`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttrValueProto(
    desc: *mut TF_OperationDescription,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    try_set(desc, attr_name, status, || serialized(proto, proto_len))
}
