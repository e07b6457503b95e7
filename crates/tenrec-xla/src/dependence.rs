//! What each node depends on.

use tenrec_graph::formula::Wire;
use tenrec_graph::{Function, NodeId};

#[derive(Clone, Copy, Default)]
struct Roots {
    /// Whether it needs more than constants and shapes.
    reads_data: bool,
    last_argument: NodeId,
}

/// It catches up with the builder when it is asked.
#[derive(Default)]
pub struct Dependence(Vec<Roots>);

impl Dependence {
    /// Whether `x` follows from constants and shapes, so that a plan knows it.
    pub fn is_static(&mut self, x: Wire<'_>) -> bool {
        !self.roots(x).reads_data
    }

    /// Whether `x` is the same in each step of the loop whose arguments begin at `start`.
    pub fn is_invariant(&mut self, x: Wire<'_>, start: NodeId) -> bool {
        self.roots(x).last_argument < start
    }

    fn roots(&mut self, x: Wire<'_>) -> Roots {
        for (id, node) in x.builder.nodes().iter().enumerate().skip(self.0.len()) {
            let inputs = node.inputs.iter().map(|input| self.0[input.node]);
            let is_plain =
                tenrec_ops::find(&node.op).is_some_and(|op| op.flow.is_none() && !op.is_stateful);
            let reads_data = match &*node.op {
                "Const" | "Shape" => false,
                _ => !is_plain || inputs.clone().any(|input| input.reads_data),
            };
            let own = if node.op == Function::ARGUMENT { id } else { 0 };
            let last_argument = inputs.map(|input| input.last_argument).fold(own, NodeId::max);
            self.0.push(Roots { reads_data, last_argument });
        }
        self.0[x.output.node]
    }
}
