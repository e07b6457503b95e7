//! Turning each TF1 loop into one node with an acyclic body.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenrec_core::{Result, bail, ensure};
use tenrec_ops::Flow;

use super::flat::{Flat, Kind, Node};
use super::{Frame, Label, schedule};
use crate::limits::MAX_LOOP_DEPTH;
use crate::{NodeId, Output};

/// The nodes of one outermost loop, those of the loops inside it included.
#[derive(Default)]
struct Loop {
    enters: Vec<NodeId>,
    /// Everything after the enters, in order.
    inside: Vec<NodeId>,
    next_iterations: Vec<NodeId>,
    exits: Vec<NodeId>,
}

/// Replaces the outermost loops, and so, through their bodies, all of them.
pub(super) fn nest(flat: &mut Flat, depth: usize) -> Result<()> {
    let is_loop_op = |flow| matches!(flow, Flow::Enter | Flow::Exit | Flow::NextIteration);
    if !flat.nodes.iter().filter_map(Node::flow).any(is_loop_op) {
        return Ok(());
    }
    ensure!(
        depth < MAX_LOOP_DEPTH,
        ResourceExhausted,
        "loops nest more than {MAX_LOOP_DEPTH} deep"
    );
    for (name, nodes) in find_loops(flat)? {
        // A piece of a function that TensorFlow has split sends and assigns inside its loops.
        let only_acts = |id: &mut NodeId| {
            flat.nodes[*id].call().is_some_and(|call| call.outputs.is_empty())
                && nodes.inside.contains(id)
        };
        let effects: Vec<_> = flat.effects.extract_if(.., only_acts).collect();
        let frame = extract(flat, &nodes, &effects, depth)?;
        let inputs = nodes.enters.iter().map(|&node| Output { node, index: 0 }).collect();
        let label = Label { name: name.into(), op: "While" };
        let node = flat.add(label, Kind::Frame(Box::new(frame)), inputs).node;
        flat.effects.extend((!effects.is_empty()).then_some(node));
        for &enter in &nodes.enters {
            flat.nodes[enter].kind = Kind::Forward;
        }
        for (index, &exit) in nodes.exits.iter().enumerate() {
            let exit = &mut flat.nodes[exit];
            (exit.kind, exit.inputs) = (Kind::Forward, vec![Output { node, index }]);
        }
    }
    let used = flat.results.iter().map(|result| result.node).chain(flat.effects.iter().copied());
    let mut used = used.chain(flat.nodes.iter().flat_map(Node::predecessors));
    if let Some(id) = used.find(|&id| matches!(flat.nodes[id].kind, Kind::Removed)) {
        bail!("{} is inside a loop, and cannot be used outside it", flat.nodes[id].label);
    }
    Ok(())
}

fn find_loops(flat: &Flat) -> Result<BTreeMap<String, Loop>> {
    let mut loops = BTreeMap::<&str, Loop>::new();
    // For each node: the outermost loop that its outputs are in, and how deep.
    let mut places: Vec<Option<(&str, usize)>> = vec![None; flat.nodes.len()];
    for id in flat.sorted()? {
        let node = &flat.nodes[id];
        let place = node.predecessors().find_map(|before| places[before]);
        places[id] = match (place, node.flow(), node.call()) {
            (None, Some(Flow::Enter), Some(call)) => {
                let name = call.attrs.str("frame_name")?;
                loops.entry(name).or_default().enters.push(id);
                Some((name, 1))
            }
            (None, Some(Flow::Exit | Flow::NextIteration), _) => {
                bail!("{} is outside every loop", node.label)
            }
            (None, ..) => None,
            (Some((name, depth)), flow, _) => {
                let nodes = loops.entry(name).or_default();
                nodes.inside.push(id);
                match (flow, depth) {
                    (Some(Flow::Exit), 1) => nodes.exits.push(id),
                    (Some(Flow::NextIteration), 1) => nodes.next_iterations.push(id),
                    _ => {}
                }
                let enters = usize::from(flow == Some(Flow::Enter));
                let depth = depth + enters - usize::from(flow == Some(Flow::Exit));
                (depth > 0).then_some((name, depth))
            }
        };
    }
    Ok(loops.into_iter().map(|(name, nodes)| (name.into(), nodes)).collect())
}

/// Moves a loop's nodes out of `flat` and compiles them.
fn extract(flat: &mut Flat, nodes: &Loop, effects: &[NodeId], depth: usize) -> Result<Frame> {
    let mut body = Flat::default();
    // What an edge from each node becomes. Edges from `NextIteration` come from the iteration
    // before, so they become parameters, as those from `Enter` do.
    let mut sources = FxHashMap::default();
    for &id in nodes.enters.iter().chain(&nodes.next_iterations) {
        sources.insert(id, body.add_parameter().node);
    }
    let copies: FxHashMap<_, _> = nodes.inside.iter().copied().zip(body.nodes.len()..).collect();
    for &id in &nodes.inside {
        sources.entry(id).or_insert(copies[&id]);
        let (label, recording) = (flat.nodes[id].label.clone(), flat.nodes[id].recording.clone());
        let left = Node { label, recording, ..Node::default() };
        body.nodes.push(std::mem::replace(&mut flat.nodes[id], left));
    }
    for id in body.parameters..body.nodes.len() {
        let mut node = std::mem::take(&mut body.nodes[id]);
        for edge in node.inputs.iter_mut().map(|input| &mut input.node).chain(&mut node.control) {
            *edge = match (sources.get(edge), &flat.nodes[*edge]) {
                (Some(&source), _) => source,
                (None, Node { kind: Kind::Constant(value), .. }) => {
                    body.add(Label::default(), Kind::Constant(value.clone()), Vec::new()).node
                }
                (None, outer) => bail!("{} reaches {} without an Enter", outer.label, node.label),
            };
        }
        body.nodes[id] = node;
    }
    for id in nodes.next_iterations.iter().chain(&nodes.exits) {
        body.nodes[copies[id]].kind = Kind::Forward;
        body.results.push(Output { node: copies[id], index: 0 });
    }
    body.effects = effects.iter().map(|id| copies[id]).collect();
    let is_constant = |call: &tenrec_ops::Call| call.attrs.bool("is_constant") == Ok(true);
    let is_invariant =
        nodes.enters.iter().map(|&id| flat.nodes[id].call().is_some_and(is_constant));
    let (is_invariant, carried) = (is_invariant.collect(), nodes.next_iterations.len());
    Ok(Frame { body: schedule(body, depth + 1)?, is_invariant, carried })
}
