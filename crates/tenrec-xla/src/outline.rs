//! Cutting functions out of the one list of nodes that a module becomes.
//!
//! A region uses the values around it freely. Its function copies those that follow from constants
//! and shapes, so that its plans know them too, and takes the others as further arguments.

use std::collections::{BTreeMap, BTreeSet};

use tenrec_core::Result;
use tenrec_graph::formula::Wire;
use tenrec_graph::limits::check_node_count;
use tenrec_graph::{Function, Graph, Node, NodeId, Output, Parameter};
use tenrec_ops::{Attrs, FunctionRef};

use crate::translator::Translator;

/// The nodes of a region.
#[derive(Default)]
pub struct Outline<'a> {
    /// The nodes before this one are outside.
    pub start: NodeId,
    /// These are arguments in any case.
    pub hoisted: Vec<Wire<'a>>,
    pub arguments: Vec<Wire<'a>>,
    pub results: Vec<Wire<'a>>,
    pub effects: Vec<NodeId>,
}

impl<'a> Translator<'a> {
    /// The nodes that its function has, and the tensors that it takes from outside.
    fn divide(
        &mut self,
        outline: &Outline<'a>,
        arguments: &[Wire<'a>],
    ) -> (BTreeSet<NodeId>, BTreeSet<Output>) {
        let (mut inside, mut captured) = (BTreeSet::new(), BTreeSet::new());
        let arguments = BTreeSet::from_iter(arguments.iter().map(|it| it.output));
        let mut pending = Vec::from_iter(outline.results.iter().map(|result| result.output));
        pending.extend(outline.effects.iter().map(|&node| Output { node, index: 0 }));
        while let Some(output) = pending.pop() {
            let wire = self.builder.wire(output);
            let is_outside = output.node < outline.start && !self.dependence.is_static(wire);
            if is_outside || outline.hoisted.contains(&wire) {
                captured.insert(output);
            } else if !arguments.contains(&output) && inside.insert(output.node) {
                pending.extend(&self.builder.nodes()[output.node].inputs);
            }
        }
        (inside, captured)
    }

    /// What any of the regions of an op takes from outside.
    pub fn captures(&mut self, outlines: &[Outline<'a>]) -> Vec<Wire<'a>> {
        let all = BTreeSet::from_iter(
            outlines.iter().flat_map(|outline| self.divide(outline, &outline.arguments).1),
        );
        all.into_iter().map(|output| self.builder.wire(output)).collect()
    }

    /// The function that takes the outline's arguments and then `captures`.
    pub fn function(&mut self, outline: &Outline<'a>, captures: &[Wire<'a>]) -> Result<Function> {
        let (arguments, mut body) = ([&outline.arguments, captures].concat(), Graph::default());
        let inside = self.divide(outline, &arguments).0;
        self.outlined += inside.len() + captures.len();
        check_node_count(self.outlined)?;
        let (mut given, mut copies) = (BTreeMap::new(), BTreeMap::new());
        for (position, argument) in arguments.iter().enumerate() {
            let (name, op) = (format!("input_{position}"), Function::ARGUMENT.into());
            let node = body.add(Node { name, op, ..Node::default() })?;
            given.insert(argument.output, Output { node, index: 0 });
        }
        copies.extend(inside.iter().copied().zip(arguments.len()..));
        let copy = |output: Output| {
            given
                .get(&output)
                .copied()
                .unwrap_or_else(|| Output { node: copies[&output.node], ..output })
        };
        for id in inside {
            self.stacks.note_use(id);
            let mut node = self.builder.nodes()[id].clone();
            node.name = format!("{}_{id}", node.name);
            node.inputs.iter_mut().for_each(|input| *input = copy(*input));
            node.control = node.control.iter().filter_map(|id| copies.get(id).copied()).collect();
            body.add(node)?;
        }
        Ok(Function {
            name: format!("{}_{}", self.name, self.functions.len()),
            inputs: Parameter::numbered("input", arguments.iter().map(|it| it.dtype)),
            outputs: Parameter::numbered("output", outline.results.iter().map(|it| it.dtype)),
            results: outline.results.iter().map(|result| copy(result.output)).collect(),
            effects: outline.effects.iter().filter_map(|id| copies.get(id).copied()).collect(),
            body,
            ..Function::default()
        })
    }

    /// Adds that function to the translation.
    pub fn define(&mut self, outline: &Outline<'a>, captures: &[Wire<'a>]) -> Result<FunctionRef> {
        let function = self.function(outline, captures)?;
        let name = function.name.clone();
        self.functions.push(function);
        Ok(FunctionRef { name, attrs: Attrs::default() })
    }
}
