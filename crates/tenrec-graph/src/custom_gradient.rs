//! Nodes whose author replaced their gradient, with `tf.custom_gradient` or an override map.
//!
//! TensorFlow leaves a name on such a node. If the file has a function for that name, loading ties
//! it to the node by further attrs.

use tenrec_core::Result;
use tenrec_ops::{Attrs, Flow, FunctionRef, OpDef};

const NAME: &str = "_gradient_op_type";
const FUNCTION: &str = "_gradient_function";
const CAPTURES: &str = "_gradient_captures";
const RECEIVERS: &str = "_gradient_receivers";

/// A function that stands for a node's gradient. It takes the gradient of each output, and then the
/// captures.
pub struct CustomGradient {
    pub function: FunctionRef,
    /// How many tensors of the forward pass it uses. They are added to the node, an `IdentityN`, as
    /// its last inputs and outputs.
    pub captures: usize,
    /// For each result, the position of the input whose gradient it is.
    pub receivers: Vec<usize>,
}

impl CustomGradient {
    /// What the gradient of a node is called, unless it is its op's own.
    pub fn name<'a>(op: &OpDef, attrs: &'a Attrs) -> Option<&'a str> {
        attrs.get(NAME)?;
        // On a call it only names the gradient that TensorFlow would derive from the body.
        attrs.str(NAME).ok().filter(|&name| name != op.name && op.flow != Some(Flow::Call))
    }

    /// Adds to `bound` what `attrs` say of a custom gradient, which binding drops.
    pub fn copy_attrs(attrs: &Attrs, bound: &mut Attrs) {
        for name in [NAME, FUNCTION, CAPTURES, RECEIVERS] {
            attrs.get(name).inspect(|&value| bound.set(name, value.clone()));
        }
    }

    pub fn write(self, attrs: &mut Attrs) {
        attrs.set(FUNCTION, self.function);
        attrs.set(CAPTURES, self.captures);
        attrs.set(RECEIVERS, self.receivers);
    }

    pub(crate) fn read(attrs: &Attrs) -> Result<CustomGradient> {
        let receivers = attrs.ints(RECEIVERS)?.into_iter().map(|position| position as usize);
        Ok(CustomGradient {
            function: attrs.function(FUNCTION)?.clone(),
            captures: attrs.int(CAPTURES)? as usize,
            receivers: receivers.collect(),
        })
    }
}
