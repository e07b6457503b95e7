//! Changing operations after they were added. Sessions see that at their next run.

use tenrec_graph::edit::Draft;
use tenrec_graph::{Node, NodeId};

use super::{TF_Graph, TF_Input, TF_Operation, TF_Output, graph_arg};
use crate::attr_values::serialized;
use crate::prelude::*;

unsafe fn edit(
    graph: *const TF_Graph,
    oper: *const TF_Operation,
    change: impl FnOnce(&mut Draft, NodeId) -> Result<()>,
) -> Result<()> {
    let graph = graph_arg(graph)?;
    let id = graph.node_id(oper)?;
    graph.edit(|state| change(&mut state.draft, id).map(|()| state.changes += 1))
}

unsafe fn edit_node(
    graph: *const TF_Graph,
    oper: *const TF_Operation,
    change: impl FnOnce(&mut Node),
) -> Result<()> {
    edit(graph, oper, |draft, id| draft.change(id, change))
}

/// Makes `dst` read `new_src`, whose type and shape must agree with those of what it read before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_UpdateEdge(
    graph: *mut TF_Graph,
    new_src: TF_Output,
    dst: TF_Input,
    status: *mut TF_Status,
) {
    guard(status, || {
        let source = graph_arg(graph)?.tensor(new_src)?;
        let input = dst
            .index
            .try_into()
            .map_err(|_| err!(OutOfRange, "there is no input {}", dst.index))?;
        edit(graph, dst.oper, |draft, id| draft.rewire(id, input, source))
    })
}

/// Gives a `While` one more input. Its attrs must be set to match.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddWhileInputHack(
    graph: *mut TF_Graph,
    new_src: TF_Output,
    dst: *mut TF_Operation,
    status: *mut TF_Status,
) {
    guard(status, || {
        let source = graph_arg(graph)?.tensor(new_src)?;
        edit(graph, dst, |draft, id| {
            let op = &draft.graph().node(id)?.op;
            ensure!(matches!(&**op, "While" | "StatelessWhile"), "{op} is no While");
            draft.dtype(source).and_then(|_| draft.change(id, |node| node.inputs.push(source)))
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AddOperationControlInput(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    input: *mut TF_Operation,
) {
    quietly(|| {
        let source = graph_arg(graph)?.node_id(input)?;
        edit_node(graph, op, |node| {
            node.control.retain(|&other| other != source);
            node.control.push(source);
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RemoveAllControlInputs(graph: *mut TF_Graph, op: *mut TF_Operation) {
    quietly(|| edit_node(graph, op, |node| node.control.clear()))
}

/// Takes a serialized `AttrValue`. A value that does not suit the op fails the runs that need it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetAttr(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    attr_name: *const c_char,
    attr_value_proto: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (name, proto) =
            (text(attr_name, "the attr's name")?, arg(attr_value_proto, "the value")?);
        let value = serialized(proto.data, proto.length)?;
        edit_node(graph, op, |node| node.attrs.set(name.to_owned(), value))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ClearAttr(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    attr_name: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let name = text(attr_name, "the attr's name")?;
        edit_node(graph, op, |node| node.attrs.retain(|other| other != name))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetRequestedDevice(
    graph: *mut TF_Graph,
    op: *mut TF_Operation,
    device: *const c_char,
) {
    quietly(|| {
        let device = text(device, "the device")?.to_owned();
        edit_node(graph, op, |node| node.device.clone_from(&device))?;
        *(*op).device.lock() = c_string(&device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphRemoveFunction(
    g: *mut TF_Graph,
    func_name: *const c_char,
    status: *mut TF_Status,
) {
    guard(status, || {
        let name = text(func_name, "the function's name")?;
        graph_arg(g)?.edit(|state| state.draft.remove_function(name).map(|()| state.changes += 1))
    })
}
