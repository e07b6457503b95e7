//! Removing what would only cost time or split a stretch.

use tenrec_core::{Result, Values};
use tenrec_ops::{Call, Flow, Host, Variable};

use super::Label;
use super::flat::{Flat, Kind, Node, reachable};
use crate::Output;

/// Replaces each op that only looks a variable up by name with the handle that it gives.
pub(super) fn resolve_variables(flat: &mut Flat, host: &dyn Host) -> Result<()> {
    for id in 0..flat.nodes.len() {
        let node = &flat.nodes[id];
        let Some(call) = node.call().filter(|call| names_a_variable(call)) else { continue };
        let handles = call.run_on_host(host, &node.label.name, Values::new());
        let handle = handles.map_err(|error| error.within(&node.label))?.remove(0);
        let constant = flat.add(Label::default(), Kind::Constant(handle), Vec::new());
        let node = &mut flat.nodes[id];
        (node.kind, node.inputs) = (Kind::Forward, vec![constant]);
    }
    Ok(())
}

fn names_a_variable(call: &Call) -> bool {
    Variable::is_declared_by(call.op.name)
        && call.attrs.str("shared_name").is_ok_and(|name| name != Variable::ANONYMOUS)
}

/// Points data edges past the identities that have no control inputs and no observer.
pub(super) fn bypass_identities(flat: &mut Flat) -> Result<()> {
    let origin = |nodes: &[Node], output: Output| match &nodes[output.node] {
        // With several inputs it is dead if any of them is, so it is more than a wire.
        node @ Node { kind: Kind::Forward, inputs, control, .. }
            if control.is_empty() && inputs.len() == 1 && !node.is_reported() =>
        {
            inputs[0]
        }
        _ => output,
    };
    for id in flat.sorted()? {
        for position in 0..flat.nodes[id].inputs.len() {
            flat.nodes[id].inputs[position] = origin(&flat.nodes, flat.nodes[id].inputs[position]);
        }
    }
    for result in &mut flat.results {
        *result = origin(&flat.nodes, *result);
    }
    Ok(())
}

/// Whether the time at which a variable is read may matter.
fn may_change_variables(flat: &Flat) -> bool {
    let may_change = |node: &Node| node.call().is_some_and(Call::may_change_resources);
    flat.nodes.iter().any(|node| may_change(node) || node.flow() == Some(Flow::Switch))
}

/// Lets variables be read up front if nothing can change them meanwhile. Exports often chain
/// their layers with control edges, and each late read would end a stretch.
pub(super) fn free_reads(flat: &mut Flat) {
    if may_change_variables(flat) {
        return;
    }
    for id in 0..flat.nodes.len() {
        if flat.nodes[id].call().is_none_or(|call| call.op.name != "ReadVariableOp") {
            continue;
        }
        flat.effects.extend(std::mem::take(&mut flat.nodes[id].control));
        let mut handle = flat.nodes[id].inputs[0];
        while let node @ Node { kind: Kind::Forward, .. } = &flat.nodes[handle.node]
            && !node.is_tapped()
        {
            flat.effects.push(handle.node);
            handle = flat.nodes[handle.node].inputs[handle.index];
        }
        flat.nodes[id].inputs[0] = handle;
    }
}

/// Drops the identities and no-ops at the end of a block. Functions end in one per result, to make
/// the results wait for the effects, which the end of the block does anyway.
pub(super) fn trim_ends(flat: &mut Flat) {
    if flat.nodes.iter().any(|node| matches!(node.flow(), Some(Flow::Switch | Flow::Receive))) {
        return; // A control edge may then decide whether a result is dead.
    }
    let is_forward = |id: usize| matches!(flat.nodes[id].kind, Kind::Forward);
    let ends = flat.results.iter().map(|result| result.node).chain(flat.effects.iter().copied());
    let needed = reachable(flat.nodes.len(), ends, |id, stack| {
        stack.extend(flat.nodes[id].predecessors().filter(|_| is_forward(id)));
    });
    flat.effects = (0..flat.nodes.len()).filter(|&id| needed[id] && !is_forward(id)).collect();
    for result in &mut flat.results {
        while is_forward(result.node) {
            *result = flat.nodes[result.node].inputs[result.index];
        }
    }
}
