//! Marking the nodes that a tape has to see. They run singly, and all others are fused as ever.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenrec_core::{DType, Result, ensure};
use tenrec_ops::{Call, Flow, InputRole, Port, Variable};

use super::flat::{Flat, Kind, Node};
use crate::{CustomGradient, Library, Output};

/// What a tape may be asked for the gradients of.
#[derive(Clone, Debug)]
pub struct Sources {
    /// Which of the block's arguments depend on a source.
    pub arguments: Vec<bool>,
    /// The addresses of the variables among the sources, in order. With `None` any tensor may be
    /// one, even a constant.
    pub variables: Option<Arc<[usize]>>,
}

/// Whether a gradient can flow through a tensor of this type. A variant may be a list of floats.
pub fn carries_gradient(dtype: DType) -> bool {
    dtype.real().is_float() || matches!(dtype, DType::Variant | DType::Resource)
}

fn carries(port: &Port) -> bool {
    carries_gradient(port.carried())
}

/// Whether the op hands values on, and yet gradients do not simply pass through it.
pub(super) fn changes_gradient(call: &Call) -> bool {
    matches!(call.op.name, "StopGradient" | "PreventGradient")
        || CustomGradient::name(call.op, &call.attrs).is_some()
}

/// Gives a `recording` to each node that is recorded, or that hands on what was.
pub(super) fn mark(flat: &mut Flat, sources: &Sources, library: &Library) -> Result<()> {
    let mut bodies = library.values().flat_map(|function| function.body.nodes());
    let functions_name_variables = bodies.any(|node| Variable::is_declared_by(&node.op));
    let mut search = Search { sources, functions_name_variables, followed: FxHashSet::default() };
    let mut readers = vec![Vec::new(); flat.nodes.len()];
    for (id, node) in flat.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|input| readers[input.node].push(id));
    }
    // In order, but for what comes around a TF1 loop.
    let mut pending = std::collections::VecDeque::from(flat.sorted()?);
    let mut is_pending = vec![true; flat.nodes.len()];
    while let Some(id) = pending.pop_front() {
        let (outputs, before) = (search.followed_outputs(&flat.nodes[id]), search.followed.len());
        search.followed.extend(outputs.into_iter().map(|index| Output { node: id, index }));
        is_pending[id] = false;
        if search.followed.len() > before {
            let is_new = |&&reader: &&usize| !std::mem::replace(&mut is_pending[reader], true);
            pending.extend(readers[id].iter().filter(is_new));
        }
    }
    for node in &mut flat.nodes {
        node.recording = search.recording(node).map(Box::new);
        let is_custom = node.call().is_some_and(changes_gradient);
        match (node.flow(), &node.recording) {
            (Some(Flow::Forward), None) => node.kind = Kind::Forward,
            (Some(flow), Some(_)) if is_routing(flow) => {
                ensure!(!is_custom, Unimplemented, "{} has a custom gradient", node.label)
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether it is one of TF1's ops for branches and loops.
pub(super) fn is_routing(flow: Flow) -> bool {
    matches!(flow, Flow::Switch | Flow::Merge | Flow::Enter | Flow::Exit | Flow::NextIteration)
}

struct Search<'a> {
    sources: &'a Sources,
    /// Whether a branch or a loop may reach a source that it is not given.
    functions_name_variables: bool,
    /// The tensors that depend on a source.
    followed: FxHashSet<Output>,
}

impl Search<'_> {
    fn is_recorded(&self, node: &Node) -> bool {
        let is_followed = |input| self.followed.contains(input);
        let Some(call) = node.call() else { return node.inputs.iter().any(is_followed) };
        let mut inputs = node.inputs.iter().zip(&call.roles);
        let is_read = |role: &InputRole| *role != InputRole::Shape || changes_gradient(call);
        inputs.any(|(input, role)| is_read(role) && is_followed(input))
            || self.sources.variables.is_none() && call.outputs.iter().any(carries)
            || self.functions_name_variables && call.op.is_stateful && node.flow().is_some()
    }

    fn followed_outputs(&self, node: &Node) -> Vec<usize> {
        let variables = self.sources.variables.as_ref();
        let is_followed = |&index: &usize| match &node.kind {
            Kind::Parameter(position) => self.sources.arguments.get(*position) == Some(&true),
            Kind::Constant(value) => variables.is_some_and(|variables| {
                let address = |variable| std::ptr::from_ref::<Variable>(variable).addr();
                value.dtype() == DType::Resource
                    && Variable::of(value)
                        .is_ok_and(|it| variables.binary_search(&address(it)).is_ok())
            }),
            Kind::Op(call) => carries(&call.outputs[index]),
            _ => self.followed.contains(&node.inputs[index]),
        };
        let is_stopped = |call: &Call| {
            let is_plain = CustomGradient::name(call.op, &call.attrs).is_none();
            call.op.name == "StopGradient" && is_plain && variables.is_some()
        };
        if node.call().is_some_and(|call| is_stopped(call) || !self.is_recorded(node)) {
            return Vec::new();
        }
        (0..node.output_count()).filter(is_followed).collect()
    }

    fn recording(&self, node: &Node) -> Option<Sources> {
        let arguments = || match (node.flow(), node.call()) {
            // Any value of a loop may come to depend on any other.
            (Some(Flow::While), Some(call)) => call.inputs.iter().map(carries).collect(),
            _ => node.inputs.iter().map(|input| self.followed.contains(input)).collect(),
        };
        let variables = self.sources.variables.clone();
        self.is_recorded(node).then(|| Sources { arguments: arguments(), variables })
    }
}
