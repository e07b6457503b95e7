//! Making a step of each group of nodes.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result, ensure, err};
use tenrec_graph::{Function, Library, Node, NodeId, Output, Parameter};
use tenrec_ops::attrs;

use super::piece::{LocalPiece, RemotePiece};
use super::place::{Group, Placed, is_constant};
use super::{Plan, Step, StepWork};
use crate::net::random;
use crate::view::View;

/// What a group must leave behind for the others, and for the caller.
#[derive(Default)]
struct GroupOutputs {
    members: Vec<NodeId>,
    outputs: BTreeSet<Output>,
    effects: BTreeSet<NodeId>,
    waits: bool,
}

pub(super) fn partition(view: &View, library: &Library, placed: &Placed<'_>) -> Result<Plan> {
    let groups = group_outputs(view, placed);
    let switches = |&id: &NodeId| placed.nodes[id].op.contains("Switch");
    let is_whole = groups.len() <= 1 || !groups.values().flat_map(|g| &g.members).any(switches);
    ensure!(is_whole, Unimplemented, "TF1 control flow cannot be split over tasks");
    let mut steps = Vec::new();
    for (Group { device, spanning, .. }, group_outputs) in groups {
        let piece = |group_outputs: GroupOutputs| -> Result<Step> {
            let (function, inputs) = placed.piece(&group_outputs)?;
            let work = match &view.devices[device].link {
                None => StepWork::Here(LocalPiece::new(&view.engine, function)),
                Some(link) => StepWork::There(RemotePiece::new(link, function, library)?),
            };
            let outputs = Vec::from_iter(group_outputs.outputs);
            Ok(Step { device, work, inputs, outputs, waits: group_outputs.waits })
        };
        let Some(id) = spanning else {
            steps.push(piece(group_outputs)?);
            continue;
        };
        let Node { op, attrs, inputs, .. } = placed.nodes[id].clone();
        let is_copied = |input: &Output| is_constant(&placed.nodes[input.node]);
        let outputs: BTreeSet<_> = inputs.iter().copied().filter(is_copied).collect();
        if !outputs.is_empty() {
            let members = outputs.iter().map(|constant| constant.node).collect();
            steps.push(piece(GroupOutputs { members, outputs, ..GroupOutputs::default() })?);
        }
        let outputs =
            (0..placed.dtypes[id].len()).map(|index| Output { node: id, index }).collect();
        let work = StepWork::Node(op, attrs);
        steps.push(Step { device, work, inputs, outputs, waits: group_outputs.waits });
    }
    Ok(Plan { steps, results: placed.function.results.clone() })
}

fn group_outputs(view: &View, placed: &Placed<'_>) -> BTreeMap<Group, GroupOutputs> {
    let mut all = BTreeMap::<Group, GroupOutputs>::new();
    let (mut outputs, mut effects) = (placed.function.results.clone(), placed.effects.clone());
    for (id, node) in placed.nodes.iter().enumerate() {
        let Some(group) = placed.groups[id] else { continue };
        let foreign = |source: NodeId| {
            placed.groups[source]
                .filter(|&other| other != group && !is_constant(&placed.nodes[source]))
        };
        let group_outputs = all.entry(group).or_default();
        group_outputs.members.push(id);
        outputs.extend(node.inputs.iter().filter(|input| foreign(input.node).is_some()));
        for &source in &node.control {
            let Some(other) = foreign(source) else { continue };
            effects.push(source);
            // One task's queue keeps its own order.
            group_outputs.waits |= other.spanning.or(group.spanning).is_some()
                || !view.same_task(other.device, group.device);
        }
    }
    for output in outputs {
        placed.groups[output.node]
            .map(|group| all.entry(group).or_default().outputs.insert(output));
    }
    for effect in effects {
        placed.groups[effect].map(|group| all.entry(group).or_default().effects.insert(effect));
    }
    all
}

impl Placed<'_> {
    fn dtype(&self, tensor: Output) -> Result<DType> {
        let mut results = self.function.results.iter().zip(&self.function.outputs);
        let declared =
            results.find(|(result, _)| **result == tensor).and_then(|(_, out)| out.dtype);
        let Node { name, op, .. } = &self.nodes[tensor.node];
        let unknown =
            || err!("the type of output {} of node '{name}' ({op}) is unknown", tensor.index);
        self.dtypes[tensor.node].get(tensor.index).copied().or(declared).ok_or_else(unknown)
    }

    /// The function that does a group's work, and the tensors that are its arguments.
    fn piece(&self, group_outputs: &GroupOutputs) -> Result<(Function, Vec<Output>)> {
        let mut members = BTreeSet::from_iter(group_outputs.members.iter().copied());
        let read =
            || group_outputs.members.iter().flat_map(|&id| self.nodes[id].inputs.iter().copied());
        members.extend(read().map(|input| input.node).filter(|&id| is_constant(&self.nodes[id])));
        let inputs: BTreeSet<_> = read().filter(|input| !members.contains(&input.node)).collect();
        let arguments: FxHashMap<_, _> = inputs.iter().copied().zip(0..).collect();
        let ids: FxHashMap<_, _> = members.iter().copied().zip(inputs.len()..).collect();
        let rename = |tensor: &Output| match arguments.get(tensor) {
            Some(&node) => Output { node, index: 0 },
            None => Output { node: ids[&tensor.node], ..*tensor },
        };
        let parameter = |side: &str, position: usize, tensor: Output| -> Result<Parameter> {
            Ok(Parameter {
                name: format!("piece_{side}_{position}"),
                dtype: Some(self.dtype(tensor)?),
            })
        };

        let name = format!("{}_piece_{}", self.function.name, random());
        let mut piece = Function { name, ..Function::default() };
        for (index, &input) in inputs.iter().enumerate() {
            piece.inputs.push(parameter("input", index, input)?);
            let (name, op) = (piece.inputs[index].name.clone(), Function::ARGUMENT.into());
            let attrs = attrs! { "index" => index, "T" => self.dtype(input)? };
            piece.body.add(Node { name, op, attrs, ..Node::default() })?;
        }
        for &id in &members {
            let mut node = Node { device: String::new(), ..self.nodes[id].clone() };
            node.inputs = node.inputs.iter().map(rename).collect();
            node.control = node.control.iter().filter_map(|id| ids.get(id).copied()).collect();
            // It names nodes to stay with, which may be in other pieces now.
            node.attrs.retain(|name| name != "_class");
            piece.body.add(node)?;
        }
        for (position, output) in group_outputs.outputs.iter().enumerate() {
            piece.outputs.push(parameter("output", position, *output)?);
            piece.results.push(rename(output));
        }
        piece.effects = group_outputs.effects.iter().map(|id| ids[id]).collect();
        Ok((piece, Vec::from_iter(inputs)))
    }
}
