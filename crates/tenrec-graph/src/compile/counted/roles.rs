//! What each value and node of a counted loop is there for.

use tenrec_core::{DType, Result};

use super::{Counting, Fixed, Index, Supply};
use crate::compile::flat::{Flat, Kind, Node};
use crate::{NodeId, Output};

#[derive(Clone, Debug)]
pub(super) enum Role {
    /// It is the same in every step.
    Fixed,
    /// So is this, which reads a variable.
    Variable(Fixed, DType),
    /// The sequence of this number.
    Supplied(usize),
    /// The parameter of this position, which the step before computes.
    State(usize),
    Computed,
}

pub(super) struct Roles {
    pub of: Vec<Role>,
    /// The nodes, each after its inputs.
    pub order: Vec<NodeId>,
    /// It lacks the writes.
    pub counting: Counting,
    /// The list, the index and the item of each.
    pub writes: Vec<(usize, Index, Output)>,
}

/// Whether no node has an effect. Only data then orders them, so control edges are removed.
pub(super) fn drop_order(flat: &mut Flat) -> Result<bool> {
    let is_pure = |node: &Node| match &node.kind {
        Kind::Op(call) => {
            let takes_handle = call.inputs.iter().any(|port| port.carried() == DType::Resource);
            let only_reads = takes_handle && !call.may_change_resources();
            node.flow().is_none() && (only_reads || !call.op.is_stateful && !takes_handle)
        }
        Kind::Frame(_) | Kind::Missing(_) | Kind::Invalid(_) => false,
        _ => true,
    };
    if !flat.nodes.iter().all(is_pure) {
        return Ok(false);
    }
    let origin = |nodes: &[Node], output: Output| match &nodes[output.node] {
        Node { kind: Kind::Forward, inputs, .. } => inputs[output.index],
        _ => output,
    };
    for id in flat.sorted()? {
        let inputs = flat.nodes[id].inputs.iter().map(|&input| origin(&flat.nodes, input));
        (flat.nodes[id].inputs, flat.nodes[id].control) = (inputs.collect(), Vec::new());
    }
    flat.results.iter_mut().for_each(|result| *result = origin(&flat.nodes, *result));
    flat.effects.clear();
    flat.prune();
    crate::compile::twins::merge(flat)?;
    flat.prune();
    Ok(true)
}

/// `None` unless the condition only compares counters with limits.
pub(super) fn assign(condition: &Flat, body: &Flat) -> Result<Option<Roles>> {
    let counters = Vec::from_iter((0..body.parameters).filter(|&at| is_counter(body, at)));
    let counter = |flat: &Flat, tensor| parameter(flat, tensor).filter(|at| counters.contains(at));
    let fixed = |flat: &Flat, tensor: Output| match flat.nodes[tensor.node].kind {
        Kind::Constant(ref value) => Some(Fixed::Constant(value.clone())),
        Kind::Parameter(at) if parameter(body, body.results[at]) == Some(at) => {
            Some(Fixed::Carried(at))
        }
        _ => None,
    };

    let mut limits = Vec::new();
    for node in condition.nodes.iter().filter(|node| node.call().is_some()) {
        let is_test = |input: &Output| condition.nodes[input.node].call().is_some();
        match (operands(node, "Less"), operands(node, "LogicalAnd")) {
            (Some([x, y]), _)
                if let Some(limit) = counter(condition, x).zip(fixed(condition, y)) =>
            {
                limits.push(limit);
            }
            (_, Some(tests @ [_, _])) if tests.iter().all(is_test) => {}
            _ => return Ok(None),
        }
    }
    if limits.is_empty() || condition.results.len() != 1 {
        return Ok(None);
    }

    let mut uses = vec![0; body.nodes.len()];
    let edges = body.nodes.iter().flat_map(|node| &node.inputs).chain(&body.results);
    edges.for_each(|tensor| uses[tensor.node] += 1);
    let (order, mut supplies) = (body.sorted()?, Vec::new());
    let mut of = vec![Role::Fixed; body.nodes.len()];
    for &id in &order {
        let (node, own) = (&body.nodes[id], Output { node: id, index: 0 });
        let is_fixed =
            |tensor: &Output| matches!(of[tensor.node], Role::Fixed | Role::Variable(..));
        let dtype = || node.call().map(|call| call.outputs[0].dtype);
        let supply = match operands(node, "TensorListGetItem") {
            Some([list, index, shape]) if let Some(Fixed::Carried(list)) = fixed(body, list) => {
                let found = counter(body, index).zip(dtype()).filter(|_| is_fixed(&shape));
                found.map(|(counter, dtype)| Supply::Items { list, counter, dtype })
            }
            _ => counter(body, own).map(Supply::Counter),
        };
        of[id] = if let Some(supply) = supply {
            supplies.push(supply);
            Role::Supplied(supplies.len() - 1)
        } else if let Some(at) = parameter(body, own).filter(|_| fixed(body, own).is_none()) {
            Role::State(at)
        } else if let Some([handle]) = operands(node, "ReadVariableOp")
            && let Some((handle, dtype)) = fixed(body, handle).zip(dtype())
        {
            Role::Variable(handle, dtype)
        } else if node.inputs.iter().all(is_fixed) {
            Role::Fixed
        } else {
            Role::Computed
        };
    }

    let write = |(at, result): (usize, &Output)| {
        let node = &body.nodes[result.node];
        let [list, index, item] = operands(node, "TensorListSetItem")?;
        let is_private =
            parameter(body, list) == Some(at) && uses[list.node] + uses[result.node] == 2;
        let is_varying = !matches!(of[item.node], Role::Fixed | Role::Variable(..));
        let may_grow = node.call()?.attrs.bool("resize_if_index_out_of_bounds").ok()?;
        let index = counter(body, index)
            .map(Index::Counter)
            .or(integer(body, index).map(Index::Constant))?;
        (is_private && is_varying && !may_grow).then_some((at, index, item))
    };
    let writes = body.results.iter().enumerate().filter_map(write).collect();
    let counting = Counting { counters, limits, supplies, writes: Vec::new() };
    Ok(Some(Roles { of, order, counting, writes }))
}

fn operands<const N: usize>(node: &Node, op: &str) -> Option<[Output; N]> {
    node.call().filter(|call| call.op.name == op)?;
    node.inputs[..].try_into().ok()
}

fn parameter(flat: &Flat, tensor: Output) -> Option<usize> {
    if let Kind::Parameter(position) = flat.nodes[tensor.node].kind { Some(position) } else { None }
}

fn integer(flat: &Flat, tensor: Output) -> Option<i64> {
    let Kind::Constant(value) = &flat.nodes[tensor.node].kind else { return None };
    (value.shape().rank() == 0 && value.dtype().is_integer()).then(|| value.to_i64().ok())?
}

fn is_counter(body: &Flat, position: usize) -> bool {
    let sum = &body.nodes[body.results[position].node];
    let counts = |x, one| parameter(body, x) == Some(position) && integer(body, one) == Some(1);
    operands(sum, "AddV2")
        .or(operands(sum, "Add"))
        .is_some_and(|[x, y]| counts(x, y) || counts(y, x))
}
