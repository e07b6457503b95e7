//! Dividing the body of a counted loop into phases.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenrec_core::{DType, Result};

use super::roles::{Role, Roles};
use super::{Argument, CountedLoop, Phase, Write};
use crate::compile::flat::{Flat, Kind, reachable};
use crate::compile::{Label, schedule};
use crate::{NodeId, Output};

/// Each product costs a walk through the body, and so does each state. Past this many nodes in all,
/// the body stays one phase.
const MOST_VISITS: usize = 1 << 22;

/// How many products lie before a node, and the node itself if it is one. It names a phase, and
/// sorts in the order in which they run.
type Level = (usize, Option<NodeId>);

struct Body<'a> {
    flat: &'a Flat,
    roles: &'a [Role],
}

pub(super) fn divide(flat: &Flat, roles: Roles) -> Result<CountedLoop> {
    let Roles { of: roles, order, mut counting, writes } = roles;
    let body = Body { flat, roles: &roles };
    let is_kept = |id: &NodeId| match roles[*id] {
        Role::State(position) => writes.iter().all(|&(list, ..)| list != position),
        _ => false,
    };
    let items = writes.iter().map(|&(.., item)| item);
    let needed = body
        .ancestors(order.iter().copied().filter(is_kept).chain(items.clone().map(|it| it.node)));
    let order = Vec::from_iter(order.into_iter().filter(|&id| needed[id] && body.is_in_phase(id)));
    let levels = body.levels(&order);

    let mut members = BTreeMap::<Level, Vec<NodeId>>::new();
    let mut passed = BTreeSet::from_iter(items);
    for &id in &order {
        members.entry(levels[id]).or_default().push(id);
        passed.extend(body.sources(id).iter().filter(|source| levels[source.node] != levels[id]));
    }
    let supplied = roles.iter().enumerate().filter_map(|(node, role)| match *role {
        Role::Supplied(sequence) => Some((Output { node, index: 0 }, sequence)),
        _ => None,
    });
    let (mut sequences, mut phases) = (FxHashMap::from_iter(supplied), Vec::new());
    for ((_, product), members) in members {
        let outputs = |&node: &NodeId| {
            passed.range(Output { node, index: 0 }..=Output { node, index: usize::MAX })
        };
        let made = Vec::from_iter(members.iter().flat_map(outputs).copied());
        let (flat, arguments) = body.extract(&members, &made, &sequences)?;
        phases.push(Phase { block: schedule(flat, 0)?, arguments, is_product: product.is_some() });
        sequences.extend(made.into_iter().zip(sequences.len()..));
    }
    let write = |(list, index, item)| Write { list, index, sequence: sequences[&item] };
    counting.writes = writes.into_iter().map(write).collect();
    Ok(CountedLoop { counting, phases })
}

impl Body<'_> {
    fn is_in_phase(&self, id: NodeId) -> bool {
        matches!(self.roles[id], Role::State(_) | Role::Computed)
    }

    /// What a node needs, from this step or the one before.
    fn sources(&self, id: NodeId) -> &[Output] {
        match self.roles[id] {
            Role::State(position) => std::slice::from_ref(&self.flat.results[position]),
            Role::Fixed | Role::Computed => &self.flat.nodes[id].inputs,
            Role::Variable(..) | Role::Supplied(_) => &[],
        }
    }

    /// They include `roots`.
    fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        reachable(self.roles.len(), roots, |id, stack| {
            stack.extend(self.sources(id).iter().map(|source| source.node));
        })
    }

    fn is_product(&self, id: NodeId) -> bool {
        let node = &self.flat.nodes[id];
        node.call().is_some_and(|call| {
            call.op.name == "MatMul"
                && call.outputs[0].dtype == DType::F32
                && call.attrs.bool("transpose_a").is_ok_and(|is_transposed| !is_transposed)
                && matches!(self.roles[node.inputs[1].node], Role::Fixed | Role::Variable(..))
        })
    }

    fn levels(&self, order: &[NodeId]) -> Vec<Level> {
        let mut levels = vec![(0, None); self.roles.len()];
        let products = Vec::from_iter(order.iter().copied().filter(|&id| self.is_product(id)));
        if (products.len() + self.flat.parameters).saturating_mul(levels.len()) > MOST_VISITS {
            return levels;
        }
        for id in products {
            let recurs = self.ancestors([self.flat.nodes[id].inputs[0].node])[id];
            levels[id].1 = (!recurs).then_some(id);
        }
        // No cycle passes through those products, so this settles.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for &id in order {
                let after = |source: &Output| {
                    let (level, product) = levels[source.node];
                    level + usize::from(product.is_some())
                };
                let level = self.sources(id).iter().map(after).max().unwrap_or(0);
                has_changed |= std::mem::replace(&mut levels[id].0, level) != level;
            }
        }
        levels
    }

    /// The graph of `members`, with copies of the fixed nodes that they need, and its arguments.
    fn extract(
        &self,
        members: &[NodeId],
        made: &[Output],
        sequences: &FxHashMap<Output, usize>,
    ) -> Result<(Flat, Vec<Argument>)> {
        let own = BTreeSet::from_iter(members.iter().copied());
        let is_copied = |id: NodeId| own.contains(&id) || matches!(self.roles[id], Role::Fixed);
        let (mut flat, mut arguments) = (Flat::default(), Vec::new());
        let (mut copies, mut imports) = (FxHashMap::default(), FxHashMap::default());
        let (mut pending, mut results) = (members.to_vec(), Vec::new());
        while let Some(id) = pending.pop() {
            if copies.contains_key(&id) {
                continue;
            }
            let node = &self.flat.nodes[id];
            let copy = match (&node.kind, &self.roles[id]) {
                (&Kind::Parameter(position), Role::State(_)) => {
                    results.push(self.flat.results[position]);
                    arguments.push(Argument::State(position));
                    flat.add_parameter()
                }
                (&Kind::Parameter(position), _) => {
                    arguments.push(Argument::Fixed(position));
                    flat.add_parameter()
                }
                (Kind::Constant(value), _) => {
                    flat.add(Label::default(), Kind::Constant(value.clone()), Vec::new())
                }
                (Kind::Op(call), _) => {
                    flat.add(node.label.clone(), Kind::Op(call.clone()), node.inputs.clone())
                }
                _ => tenrec_core::bail!(Internal, "{} cannot be in a phase", node.label),
            };
            copies.insert(id, copy.node);
            for &source in self.sources(id) {
                if is_copied(source.node) {
                    pending.push(source.node);
                    continue;
                }
                imports.entry(source).or_insert_with(|| {
                    arguments.push(match &self.roles[source.node] {
                        Role::Variable(handle, dtype) => Argument::Variable(handle.clone(), *dtype),
                        _ => Argument::Sequence(sequences[&source]),
                    });
                    flat.add_parameter()
                });
            }
        }
        flat.results = [&results, made].concat();
        for tensor in
            flat.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut flat.results)
        {
            *tensor = match copies.get(&tensor.node) {
                Some(&node) => Output { node, ..*tensor },
                None => imports[tensor],
            };
        }
        Ok((flat, arguments))
    }
}
