//! The form that the graph passes work on: calls are inlined and attrs are bound.

use std::sync::Arc;

use tenrec_core::{Error, Result, Value, bail};
use tenrec_ops::{Call, Flow, Run};

use super::{Frame, Interest, Label, Sources, Watched};
use crate::{NodeId, Output};

#[derive(Debug, Default)]
pub(super) enum Kind {
    Parameter(usize),
    /// It has no control inputs, so it belongs to every frame and branch.
    Constant(Value),
    /// Each output is the input of the same position.
    Forward,
    Op(Call),
    Frame(Box<Frame>),
    /// An op that Tenrec lacks. Like `Invalid`, it matters only if pruning leaves it.
    Missing(String),
    Invalid(Error),
    #[default]
    Removed,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    pub label: Label,
    pub kind: Kind,
    pub inputs: Vec<Output>,
    pub control: Vec<NodeId>,
    pub watched: Option<Arc<Watched>>,
    /// Set if a tape follows it. The arguments are its inputs.
    pub recording: Option<Box<Sources>>,
}

impl Node {
    /// Whether observers hear of each of its executions, so that no pass may remove it.
    pub fn is_reported(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.is_reported())
    }

    /// Whether observers get its outputs.
    pub fn is_tapped(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.has(Interest::Values))
    }

    pub fn call(&self) -> Option<&Call> {
        if let Kind::Op(call) = &self.kind { Some(call) } else { None }
    }

    pub fn flow(&self) -> Option<Flow> {
        if let Run::Flow(flow) = self.call()?.run { Some(flow) } else { None }
    }

    pub fn output_count(&self) -> usize {
        match &self.kind {
            Kind::Parameter(_) | Kind::Constant(_) => 1,
            Kind::Forward => self.inputs.len(),
            Kind::Op(call) => call.outputs.len(),
            Kind::Frame(frame) => frame.body.results.len() - frame.carried,
            Kind::Missing(_) | Kind::Invalid(_) | Kind::Removed => 0,
        }
    }

    /// The nodes behind its data and control inputs.
    pub fn predecessors(&self) -> impl DoubleEndedIterator<Item = NodeId> {
        self.inputs.iter().map(|input| input.node).chain(self.control.iter().copied())
    }
}

#[derive(Debug, Default)]
pub(super) struct Flat {
    pub nodes: Vec<Node>,
    pub parameters: usize,
    pub results: Vec<Output>,
    pub effects: Vec<NodeId>,
    /// What observers call the parameters, which are the first nodes.
    pub parameter_labels: Vec<Label>,
    /// The inlined calls, each with its number of outputs. Those are the nodes that follow it.
    pub calls: Vec<(NodeId, Label, usize)>,
}

impl Flat {
    pub fn add(&mut self, label: Label, kind: Kind, inputs: Vec<Output>) -> Output {
        self.nodes.push(Node { label, kind, inputs, ..Node::default() });
        Output { node: self.nodes.len() - 1, index: 0 }
    }

    pub fn add_parameter(&mut self) -> Output {
        self.parameters += 1;
        self.add(Label::default(), Kind::Parameter(self.parameters - 1), Vec::new())
    }

    /// The tensor called `node` or `node:index`, or the only one whose name ends that way.
    pub fn find_output(&self, name: &str) -> Result<Output> {
        let (name, index) = crate::graph::split_index(name);
        let ends_so = |node: &Node| {
            let start = node.label.name.strip_suffix(name).filter(|_| !name.is_empty());
            start.is_some_and(|start| start.is_empty() || start.ends_with('/'))
        };
        let found = Vec::from_iter((0..self.nodes.len()).filter(|&id| ends_so(&self.nodes[id])));
        let exact = found.iter().find(|&&id| *self.nodes[id].label.name == *name);
        match (exact, &found[..]) {
            (Some(&node), _) | (None, &[node]) => Ok(Output { node, index }),
            (None, []) => bail!(NotFound, "no node is called '{name}'"),
            (None, [first, second, ..]) => {
                let [first, second] = [first, second].map(|&id| &self.nodes[id].label.name);
                let count = found.len();
                bail!(
                    "the names of {count} nodes end in '{name}', such as '{first}' and '{second}'"
                )
            }
        }
    }

    /// Removes the nodes that no result, effect or observer needs. The others keep their ids.
    pub fn prune(&mut self) {
        let roots =
            self.results.iter().map(|result| result.node).chain(self.effects.iter().copied());
        let reported = (0..self.nodes.len()).filter(|&id| self.nodes[id].is_reported());
        let needed = reachable(self.nodes.len(), roots.chain(reported), |id, stack| {
            stack.extend(self.nodes[id].predecessors());
        });
        for (node, _) in self.nodes.iter_mut().zip(needed).filter(|(_, needed)| !needed) {
            *node = Node::default();
        }
    }

    /// The nodes, each after its predecessors. Edges from `NextIteration` do not count.
    pub fn sorted(&self) -> Result<Vec<NodeId>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::New; self.nodes.len()];
        let mut order = Vec::with_capacity(self.nodes.len());
        let live =
            (0..self.nodes.len()).filter(|&id| !matches!(self.nodes[id].kind, Kind::Removed));
        let mut stack: Vec<(NodeId, bool)> = live.rev().map(|id| (id, false)).collect();
        while let Some((id, is_leaving)) = stack.pop() {
            match visits[id] {
                Visit::Open if is_leaving => {
                    visits[id] = Visit::Done;
                    order.push(id);
                }
                Visit::Open => bail!("the graph has a cycle through {}", self.nodes[id].label),
                Visit::Done => {}
                Visit::New => {
                    visits[id] = Visit::Open;
                    stack.push((id, true));
                    let is_forward =
                        |&id: &NodeId| self.nodes[id].flow() != Some(Flow::NextIteration);
                    let before = self.nodes[id].predecessors().rev().filter(is_forward);
                    stack.extend(before.map(|id| (id, false)));
                }
            }
        }
        Ok(order)
    }
}

/// Marks `roots` and all that `expand` pushes for a marked node. It uses no recursion, because
/// graphs can be deeper than the stack.
pub(super) fn reachable(
    count: usize,
    roots: impl IntoIterator<Item = NodeId>,
    mut expand: impl FnMut(NodeId, &mut Vec<NodeId>),
) -> Vec<bool> {
    let mut marked = vec![false; count];
    let mut stack = Vec::from_iter(roots);
    while let Some(id) = stack.pop() {
        if marked.get_mut(id).is_some_and(|marked| !std::mem::replace(marked, true)) {
            expand(id, &mut stack);
        }
    }
    marked
}
