//! Gradients that a model brings along as functions.

use tenrec_core::{DType, Result, ensure, err};
use tenrec_ops::{Builder, FunctionRef, Wire, attrs};

use super::Backward;
use crate::{CustomGradient, Node, Output};

impl Backward<'_> {
    /// Like [`visit`](Self::visit), for a node whose gradient is called `name`.
    pub(super) fn visit_custom(
        &mut self,
        name: &str,
        node: &Node,
        outputs: &[Output],
        totals: &[Option<Wire>],
    ) -> Result<()> {
        let unusable = || {
            let op = &node.op;
            err!(NotFound, "{op} has the custom gradient '{name}', and no usable function for it")
        };
        let CustomGradient { function, captures, receivers } =
            CustomGradient::read(&node.attrs).map_err(|_| unusable())?;
        let inputs = node.inputs.len().checked_sub(captures).ok_or_else(unusable)?;
        let own = outputs.len().checked_sub(captures).ok_or_else(unusable)?;
        // An `IdentityN` hands its inputs on, and only those are at hand for a variable.
        let outputs = if node.op == "IdentityN" { &node.inputs } else { outputs };
        let mut arguments = self.upstream(&outputs[..own], totals)?;
        arguments.extend(self.wires(node.inputs[inputs..].iter().copied())?);
        let receivers = receivers.iter().map(|&position| node.inputs.get(position).copied());
        let receivers: Vec<_> = receivers.collect::<Option<_>>().ok_or_else(unusable)?;
        self.call_gradient(function, &arguments, &receivers)
    }

    /// The same for a call whose function has `gradient` in the library's table.
    pub(super) fn visit_tabled(
        &mut self,
        gradient: &str,
        node: &Node,
        outputs: &[Output],
        totals: &[Option<Wire>],
    ) -> Result<()> {
        let attrs = node.attrs.function("f").map_or(&node.attrs, |callee| &callee.attrs).clone();
        let mut arguments = self.wires(node.inputs.iter().copied())?;
        arguments.extend(self.upstream(outputs, totals)?);
        self.call_gradient(FunctionRef { name: gradient.into(), attrs }, &arguments, &node.inputs)
    }

    fn call_gradient(
        &mut self,
        callee: FunctionRef,
        arguments: &[Wire],
        receivers: &[Output],
    ) -> Result<()> {
        let (function, name) = (self.draft.library.require(&callee.name)?.clone(), &callee.name);
        let fits =
            function.inputs.len() == arguments.len() && function.outputs.len() == receivers.len();
        ensure!(fits, "the gradient function '{name}' has the wrong number of inputs or outputs");
        let results = function.outputs.iter().zip(receivers);
        let dtypes =
            results.map(|(result, &x)| result.dtype.map_or_else(|| self.draft.dtype(x), Ok));
        let attrs = attrs! { "Tout" => dtypes.collect::<Result<Vec<DType>>>()?, "f" => callee };
        let gradients = self.op("StatefulPartitionedCall", arguments, attrs)?;
        for (&receiver, gradient) in receivers.iter().zip(gradients) {
            // A table's function also has results for integers and handles, which mean nothing.
            let dtype = self.dtype(gradient);
            if dtype.real().is_float() || dtype == DType::Variant {
                self.terms.entry(receiver).or_default().push(gradient);
            }
        }
        Ok(())
    }
}
