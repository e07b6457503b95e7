//! Asking an operation about itself and its edges.

use tenrec_formats::node_to_def;
use tenrec_graph::edit::{Ports, ports};
use tenrec_graph::{Node, NodeId};
use tenrec_ops::{ArgDef, Port, Signature};
use tenrec_proto::{Message, REFERENCE_OFFSET};

use super::{State, TF_Input, TF_Operation, TF_Output, copy_out};
use crate::prelude::*;

/// Looks at an operation's node, with its graph locked.
pub(super) unsafe fn with_node<T>(
    oper: *const TF_Operation,
    look: impl FnOnce(&State, &Node) -> Result<T>,
) -> Result<T> {
    let oper = arg(oper, "the operation")?;
    let state = (*oper.graph).state();
    look(&state, &state.nodes()[oper.id])
}

unsafe fn ports_of(oper: *const TF_Operation) -> Result<Ports> {
    with_node(oper, |state, node| ports(node, state.draft.library()))
}

fn type_number(port: &Port) -> TF_DataType {
    port.dtype as TF_DataType + if port.is_ref { REFERENCE_OFFSET } else { 0 }
}

/// The whole body of a function that counts, and gives 0 when it cannot.
unsafe fn count(body: impl FnOnce() -> Result<c_int>) -> c_int {
    guard_or(std::ptr::null_mut(), 0, body)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationName(oper: *mut TF_Operation) -> *const c_char {
    oper.as_ref().map_or(c"", |oper| &oper.name).as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOpType(oper: *mut TF_Operation) -> *const c_char {
    oper.as_ref().map_or(c"", |oper| &oper.op_type).as_ptr()
}

/// The device that was asked for, or an empty string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationDevice(oper: *mut TF_Operation) -> *const c_char {
    oper.as_ref().map_or(c"".as_ptr(), |oper| oper.device.lock().as_ptr())
}

/// 0 for an imported operation whose op Tenrec lacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumOutputs(oper: *mut TF_Operation) -> c_int {
    count(|| Ok(ports_of(oper)?.outputs.len() as c_int))
}

/// 0 if there is no such output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputType(oper_out: TF_Output) -> TF_DataType {
    count(|| item(&ports_of(oper_out.oper)?.outputs, oper_out.index, "output").map(type_number))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumInputs(oper: *mut TF_Operation) -> c_int {
    count(|| with_node(oper, |_, node| Ok(node.inputs.len() as c_int)))
}

/// 0 if there is no such input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputType(oper_in: TF_Input) -> TF_DataType {
    count(|| item(&ports_of(oper_in.oper)?.inputs, oper_in.index, "input").map(type_number))
}

unsafe fn list_length(
    oper: *const TF_Operation,
    name: *const c_char,
    side: fn(&Signature) -> &[ArgDef],
) -> Result<c_int> {
    let name = text(name, "the argument's name")?;
    with_node(oper, |_, node| {
        let missing = || err!("{} has no argument '{name}'", node.op);
        let op = tenrec_ops::find(&node.op).ok_or_else(missing)?;
        let arg = side(op.signature()).iter().find(|arg| arg.name == name).ok_or_else(missing)?;
        Ok(arg.length(&op.complete(&node.attrs)?)? as c_int)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputListLength(
    oper: *mut TF_Operation,
    arg_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || list_length(oper, arg_name, |signature| &signature.outputs))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInputListLength(
    oper: *mut TF_Operation,
    arg_name: *const c_char,
    status: *mut TF_Status,
) -> c_int {
    guard(status, || list_length(oper, arg_name, |signature| &signature.inputs))
}

/// The output that an input reads; its operation is null if there is no such input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationInput(oper_in: TF_Input) -> TF_Output {
    quietly(|| {
        with_node(oper_in.oper, |state, node| {
            Ok(state.output(*item(&node.inputs, oper_in.index, "input")?))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationAllInputs(
    oper: *mut TF_Operation,
    inputs: *mut TF_Output,
    max_inputs: c_int,
) {
    count(|| {
        with_node(oper, |state, node| {
            copy_out(node.inputs.iter().map(|&input| state.output(input)), inputs, max_inputs)
        })
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputNumConsumers(oper_out: TF_Output) -> c_int {
    TF_OperationOutputConsumers(oper_out, std::ptr::null_mut(), 0)
}

/// Gives the number of consumers, which may be more than were written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationOutputConsumers(
    oper_out: TF_Output,
    consumers: *mut TF_Input,
    max_consumers: c_int,
) -> c_int {
    count(|| {
        let graph = &*arg(oper_out.oper, "the operation")?.graph;
        let (tensor, state) = (graph.tensor(oper_out)?, &*graph.state());
        let inputs = state.nodes().iter().enumerate().flat_map(|(id, node)| {
            let reading = node.inputs.iter().zip(0..).filter(|(input, _)| **input == tensor);
            reading.map(move |(_, index)| TF_Input { oper: state.operation(id), index })
        });
        copy_out(inputs, consumers, max_consumers)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlInputs(oper: *mut TF_Operation) -> c_int {
    TF_OperationGetControlInputs(oper, std::ptr::null_mut(), 0)
}

/// Gives the number of control inputs, which may be more than were written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlInputs(
    oper: *mut TF_Operation,
    control_inputs: *mut *mut TF_Operation,
    max_control_inputs: c_int,
) -> c_int {
    count(|| {
        with_node(oper, |state, node| {
            copy_out(
                node.control.iter().map(|&id| state.operation(id)),
                control_inputs,
                max_control_inputs,
            )
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationNumControlOutputs(oper: *mut TF_Operation) -> c_int {
    TF_OperationGetControlOutputs(oper, std::ptr::null_mut(), 0)
}

/// Gives the number of operations that wait for this one, which may be more than were written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationGetControlOutputs(
    oper: *mut TF_Operation,
    control_outputs: *mut *mut TF_Operation,
    max_control_outputs: c_int,
) -> c_int {
    count(|| {
        with_node(oper, |state, _| {
            let waits = |&id: &NodeId| state.nodes()[id].control.contains(&(*oper).id);
            let waiting = (0..state.nodes().len()).filter(waits).map(|id| state.operation(id));
            copy_out(waiting, control_outputs, max_control_outputs)
        })
    })
}

/// Fills an empty buffer with a `NodeDef`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OperationToNodeDef(
    oper: *mut TF_Operation,
    output_node_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let def = with_node(oper, |state, node| node_to_def(state.draft.graph(), node))?;
        TF_Buffer::fill(output_node_def, def.encode_to_vec())
    })
}
