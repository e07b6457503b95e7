//! Dividing an acyclic graph into stretches and single ops.
//!
//! Work proceeds in stages: first the stage's single ops, then its stretches. Every node joins the
//! earliest stage that its inputs allow, so stretches grow as long as they can. What reads a node
//! whose outputs are observed goes into a later stage. So does what enters or leaves the nodes
//! around a [growing](growth) cache.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenrec_core::{Result, bail, ensure};
use tenrec_ops::{Flow, InputRole, Run};

use super::flat::{Flat, Kind, Node};
use super::recording::is_routing;
use super::{Block, Interest, Member, Probe, Source, Stretch, Unit, Work, growth};
use crate::limits::MAX_BRANCH_DEPTH;
use crate::{NodeId, Output};

/// A reason for which a tensor may be dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Branch {
        predicate: Output,
        sides: usize,
        side: usize,
    },
    Merge(NodeId),
    /// It also keeps what waits for another device out of the stretch that the device waits for.
    Received(NodeId),
}

/// Nodes with equal guards live and die together, so they can share a stretch.
type Guard = BTreeSet<Condition>;

#[derive(Clone, Default)]
struct Placement {
    /// Its outputs follow from constants and shapes alone, so lowering can compute them.
    is_static: bool,
    joins_stretch: bool,
    is_tapped: bool,
    grows: bool,
    stage: usize,
    guard: Guard,
}

pub(super) fn partition(mut flat: Flat) -> Result<Block> {
    let order = flat.sorted()?;
    let growing = growth::mark(&flat, &order);
    let mut placements = vec![Placement::default(); flat.nodes.len()];
    // A guard only grows along an edge, so sorting by its size keeps stretches in order.
    let mut groups = BTreeMap::<_, Vec<NodeId>>::new();
    for (position, &id) in order.iter().enumerate() {
        placements[id] = place(&flat, id, growing[id], &placements);
        let Placement { stage, joins_stretch, ref guard, .. } = placements[id];
        let branches = guard.iter().filter(|reason| !matches!(reason, Condition::Received(_)));
        ensure!(
            branches.count() <= MAX_BRANCH_DEPTH,
            ResourceExhausted,
            "branches nest more than {MAX_BRANCH_DEPTH} deep at {}",
            flat.nodes[id].label
        );
        let key = match flat.nodes[id].kind {
            Kind::Parameter(_) | Kind::Constant(_) if !flat.nodes[id].is_reported() => continue,
            _ if joins_stretch => (stage, true, guard.len(), guard.clone(), growing[id]),
            _ => (stage, false, position, Guard::new(), false),
        };
        groups.entry(key).or_default().push(id);
    }
    let mut builder = Builder::new(&flat, groups.values());
    let mut units = Vec::with_capacity(groups.len());
    for ((_, is_stretch, ..), members) in groups {
        units.push(builder.unit(&mut flat, &members, is_stretch)?);
    }
    let results = flat.results.iter().map(|&result| builder.source(&flat, result)).collect();
    let (parameters, slots) = (flat.parameters, builder.slot_count);
    Ok(Block { parameters, slots, units, results, passages: Default::default() })
}

fn place(flat: &Flat, id: NodeId, grows: bool, placements: &[Placement]) -> Placement {
    let node = &flat.nodes[id];
    let are_static = |needs: fn(InputRole) -> bool| {
        let role =
            |position: usize| node.call().map_or(InputRole::Data, |call| call.roles[position]);
        let mut inputs = node.inputs.iter().enumerate();
        inputs.all(|(position, input)| !needs(role(position)) || placements[input.node].is_static)
    };
    let joins_stretch = match &node.kind {
        _ if node.recording.is_some() => false,
        Kind::Forward => true,
        Kind::Op(call) if !call.op.is_stateful && !matches!(call.run, Run::Flow(_)) => {
            // Objects are left to run time: a list made once would be copied by every update.
            let makes_object =
                call.outputs.iter().any(|port| port.dtype == tenrec_core::DType::Variant);
            !makes_object && are_static(|role| role == InputRole::Host)
        }
        _ => false,
    };
    let is_static = matches!(node.kind, Kind::Constant(_))
        || joins_stretch && are_static(|role| role != InputRole::Shape);
    let stage_after = |before: &Placement| {
        let is_apart = before.is_tapped || !joins_stretch || before.grows != grows;
        before.stage + usize::from(before.joins_stretch && is_apart)
    };
    let stage =
        node.predecessors().map(|before| stage_after(&placements[before])).max().unwrap_or(0);
    Placement {
        is_static,
        joins_stretch,
        is_tapped: node.is_tapped(),
        grows,
        stage,
        guard: guard(flat, id, placements),
    }
}

/// The control inputs whose death kills `node`. A trigger only waits for them.
fn vital_control(node: &Node) -> &[NodeId] {
    if node.call().is_some_and(|call| call.op.name == "ControlTrigger") {
        &[]
    } else {
        &node.control
    }
}

fn guard(flat: &Flat, id: NodeId, placements: &[Placement]) -> Guard {
    let node = &flat.nodes[id];
    let of_input = |input: &Output| {
        let (producer, mut guard) = (&flat.nodes[input.node], placements[input.node].guard.clone());
        if producer.flow() == Some(Flow::Switch) {
            let (predicate, sides) = (producer.inputs[1], producer.output_count());
            guard.insert(Condition::Branch { predicate, sides, side: input.index });
        }
        guard
    };
    if node.flow() != Some(Flow::Merge) {
        let control =
            vital_control(node).iter().flat_map(|&before| placements[before].guard.iter().copied());
        let own = (node.flow() == Some(Flow::Receive)).then_some(Condition::Received(id));
        return node.inputs.iter().flat_map(of_input).chain(control).chain(own).collect();
    }
    let guards: Vec<Guard> = node.inputs.iter().map(of_input).collect();
    if let [left, right] = &guards[..] {
        let differences: Vec<_> = left.symmetric_difference(right).collect();
        let covers_both_sides = match differences[..] {
            [] => true,
            [
                Condition::Branch { predicate: a, sides: 2, .. },
                Condition::Branch { predicate: b, sides: 2, .. },
            ] => a == b,
            _ => false,
        };
        if covers_both_sides {
            return left & right;
        }
    }
    Guard::from([Condition::Merge(id)])
}

/// Numbers the slots while units are made, in order.
struct Builder {
    unit_of: Vec<Option<usize>>,
    /// Outputs that are used outside their own unit.
    escaping: BTreeSet<Output>,
    slots: FxHashMap<Output, usize>,
    slot_count: usize,
}

impl Builder {
    fn new<'a>(flat: &Flat, groups: impl Iterator<Item = &'a Vec<NodeId>>) -> Builder {
        let mut unit_of = vec![None; flat.nodes.len()];
        for (unit, members) in groups.enumerate() {
            members.iter().for_each(|&id| unit_of[id] = Some(unit));
        }
        let mut escaping = BTreeSet::from_iter(flat.results.iter().copied());
        for (id, node) in flat.nodes.iter().enumerate() {
            escaping.extend(node.inputs.iter().filter(|input| unit_of[input.node] != unit_of[id]));
            escaping.extend(outputs_of(node, id).filter(|_| node.is_tapped()));
        }
        Builder { unit_of, escaping, slots: FxHashMap::default(), slot_count: flat.parameters }
    }

    fn source(&self, flat: &Flat, output: Output) -> Source {
        match &flat.nodes[output.node].kind {
            Kind::Constant(value) => Source::Constant(value.clone()),
            Kind::Parameter(position) => Source::Slot(*position),
            _ => Source::Slot(self.slots[&output]),
        }
    }

    fn unit(&mut self, flat: &mut Flat, members: &[NodeId], is_stretch: bool) -> Result<Unit> {
        let own = self.unit_of[members[0]];
        let others = |ids: &mut dyn Iterator<Item = NodeId>| {
            let units = ids.map(|id| self.unit_of[id]).filter(|&unit| unit != own).flatten();
            Vec::from_iter(BTreeSet::from_iter(units))
        };
        let after = others(&mut members.iter().flat_map(|&id| flat.nodes[id].predecessors()));
        let control =
            others(&mut members.iter().flat_map(|&id| vital_control(&flat.nodes[id]).to_vec()));
        let probes = self.probes(flat, members, is_stretch);
        let (mut work, inputs, outputs) = match is_stretch {
            true => self.stretch(flat, members),
            false => single(&mut flat.nodes[members[0]], members[0])?,
        };
        if !probes.is_empty() {
            work = Work::Watched(Box::new(work), probes);
        }
        let inputs = inputs.into_iter().map(|input| self.source(flat, input)).collect();
        let first = self.slot_count;
        self.slot_count += outputs.len();
        self.slots.extend(outputs.into_iter().zip(first..));
        Ok(Unit { work, inputs, outputs: first..self.slot_count, after, control })
    }

    fn probes(&self, flat: &Flat, members: &[NodeId], is_stretch: bool) -> Vec<Probe> {
        let (mut probes, mut first) = (Vec::new(), 0);
        if members.iter().all(|&id| flat.nodes[id].watched.is_none()) {
            return probes;
        }
        for &id in members {
            let node = &flat.nodes[id];
            let given = outputs_of(node, id).filter(|o| !is_stretch || self.escaping.contains(o));
            let end = first + given.count();
            let outputs = first..if node.is_tapped() { end } else { first };
            probes.extend(node.watched.clone().map(|node| Probe { node, outputs }));
            first = end;
        }
        probes
    }

    fn stretch(&self, flat: &mut Flat, members: &[NodeId]) -> (Work, Vec<Output>, Vec<Output>) {
        let own = self.unit_of[members[0]];
        let is_outside = |input: &Output| {
            self.unit_of[input.node] != own
                && !matches!(flat.nodes[input.node].kind, Kind::Constant(_))
        };
        let used = members.iter().flat_map(|&id| flat.nodes[id].inputs.iter().copied());
        let inputs = Vec::from_iter(BTreeSet::from_iter(used.filter(is_outside)));
        let made = members.iter().flat_map(|&id| outputs_of(&flat.nodes[id], id));
        let local: FxHashMap<_, _> = inputs.iter().copied().chain(made.clone()).zip(0..).collect();
        let outputs: Vec<_> = made.filter(|output| self.escaping.contains(output)).collect();

        let needed = values_needed(flat, members);
        let mut stretch = Stretch {
            reads_value: inputs.iter().map(|input| needed.contains(input)).collect(),
            members: Vec::with_capacity(members.len()),
            results: outputs.iter().map(|output| local[output]).collect(),
        };
        for &id in members {
            let Node { label, kind, inputs, watched, .. } = std::mem::take(&mut flat.nodes[id]);
            let source = |input| match local.get(&input) {
                Some(&slot) => Source::Slot(slot),
                None => self.source(flat, input),
            };
            let call = if let Kind::Op(call) = kind { Some(call) } else { None };
            stretch.members.push(Member {
                label,
                screened: watched.filter(|node| call.is_some() && node.has(Interest::NonFinite)),
                call,
                inputs: inputs.into_iter().map(source).collect(),
            });
        }
        (Work::Stretch(stretch), inputs, outputs)
    }
}

fn outputs_of(node: &Node, id: NodeId) -> impl Iterator<Item = Output> + Clone + use<> {
    (0..node.output_count()).map(move |index| Output { node: id, index })
}

fn single(node: &mut Node, id: NodeId) -> Result<(Work, Vec<Output>, Vec<Output>)> {
    let outputs = outputs_of(node, id).collect();
    if matches!(node.kind, Kind::Parameter(_) | Kind::Constant(_)) {
        return Ok((Work::Echo, outputs, Vec::new()));
    }
    let routes = node.flow().is_some_and(is_routing);
    let Node { label, kind, inputs, recording, .. } = std::mem::take(node);
    let work = match (kind, recording) {
        (Kind::Op(call), Some(sources)) if !routes => Work::Recorded(label, call, *sources),
        (Kind::Op(call), _) => Work::Op(label, call),
        (Kind::Forward, _) => Work::Echo,
        (Kind::Frame(frame), _) => Work::Frame(frame),
        _ => bail!(Internal, "{label} cannot be scheduled"),
    };
    Ok((work, inputs, outputs))
}

/// The tensors whose values must be known to lower `members`.
fn values_needed(flat: &Flat, members: &[NodeId]) -> BTreeSet<Output> {
    let mut needed = BTreeSet::new();
    for &id in members.iter().rev() {
        let node = &flat.nodes[id];
        let is_needed = outputs_of(node, id).any(|output| needed.contains(&output));
        for (position, &input) in node.inputs.iter().enumerate() {
            let role = node.call().map_or(InputRole::Data, |call| call.roles[position]);
            if role == InputRole::Host || is_needed && role != InputRole::Shape {
                needed.insert(input);
            }
        }
    }
    needed
}
