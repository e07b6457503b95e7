//! The gradient of a call. Its intermediate values are out of reach, so its body is computed again.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Result, ensure, err};
use tenrec_ops::{ArgDef, Wire};

use super::Backward;
use crate::edit::{NewNode, inputs_first, needed_nodes};
use crate::limits::{MAX_CALL_DEPTH, MAX_NODES};
use crate::{Function, Node, Output};

/// The stateful ops that do the same when they run again. A call is judged by its own body.
const REPEATABLE: [&str; 8] = [
    "VarHandleOp",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "VariableShape",
    "Assert",
    "CheckNumerics",
    "StatefulPartitionedCall",
];

impl Backward<'_> {
    fn check_repeatable(&self, function: &Arc<Function>) -> Result<()> {
        let (mut pending, mut checked) = (vec![function.clone()], FxHashSet::default());
        while let Some(function) = pending.pop() {
            if !checked.insert(function.name.clone()) {
                continue;
            }
            for node in function.body.nodes() {
                let (name, op) = (&function.name, &*node.op);
                let acts = tenrec_ops::find(op).is_some_and(|op| op.is_stateful)
                    && !REPEATABLE.contains(&op);
                ensure!(
                    !acts,
                    Unimplemented,
                    "function '{name}' would have to run again, but {op} is stateful"
                );
                pending.extend(self.draft.library.callee(node).cloned());
            }
        }
        Ok(())
    }

    /// Hands the gradients of a call's results, `totals`, on to its `arguments`.
    pub(super) fn visit_call(
        &mut self,
        function: &Arc<Function>,
        arguments: &[Output],
        wanted: &[bool],
        totals: Vec<Option<Wire>>,
    ) -> Result<()> {
        let fits = self.depth < MAX_CALL_DEPTH && self.draft.graph.nodes().len() < MAX_NODES;
        ensure!(fits, ResourceExhausted, "calls nest too deeply at '{}'", function.name);
        if self.depth == 0 {
            self.check_repeatable(function)?;
        }
        let (body, mut copies) = (&function.body, FxHashMap::default());
        let copy_of = |copies: &FxHashMap<_, _>, tensor: &Output| -> Result<Output> {
            let copy = copies.get(&tensor.node).map(|&node| Output { node, ..*tensor });
            let copy = copy.or_else(|| arguments.get(tensor.node).copied());
            copy.ok_or_else(|| err!(Unimplemented, "function '{}' has a loop", function.name))
        };
        let wanted = arguments.iter().zip(wanted).filter(|(_, wanted)| **wanted);
        let wanted: FxHashSet<Output> = wanted.map(|(&argument, _)| argument).collect();
        let (needed, mut affected) =
            (needed_nodes(body, &function.results, &[], |_| false), Vec::new());
        let is_wanted = |affected: &[usize], x: &Output| {
            wanted.contains(x) || affected.binary_search(&x.node).is_ok()
        };
        for id in inputs_first(body, arguments.len()).order {
            if needed.binary_search(&id).is_ok() {
                let node = body.node(id)?;
                let inputs = node.inputs.iter().map(|input| copy_of(&copies, input));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let copy = self.copy(node, &inputs)?;
                copies.insert(id, copy);
                if inputs.iter().any(|input| is_wanted(&affected, input)) {
                    affected.push(copy);
                }
            }
        }
        for (result, total) in function.results.iter().zip(totals) {
            if let Some(total) = total {
                self.terms.entry(copy_of(&copies, result)?).or_default().push(total);
            }
        }
        self.depth += 1;
        affected.iter().rev().try_for_each(|&id| self.visit(id, &|x| is_wanted(&affected, x)))?;
        self.depth -= 1;
        Ok(())
    }

    fn copy(&mut self, node: &Node, inputs: &[Output]) -> Result<usize> {
        let mut copy = NewNode::new(self.name_for(&node.op), &node.op, inputs, node.attrs.clone());
        if let Some(op) = tenrec_ops::find(&node.op) {
            let call = op.bind(&node.attrs)?;
            let argument = |arg: &ArgDef| {
                Ok(inputs.get(call.input_span(arg.name)?).unwrap_or_default().to_vec())
            };
            copy.arguments = op.signature().inputs.iter().map(argument).collect::<Result<_>>()?;
        }
        self.draft.add(copy)
    }
}
