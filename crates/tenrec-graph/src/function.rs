//! Functions: graphs with parameters and results.

use tenrec_core::DType;
use tenrec_ops::Attrs;

use crate::{Graph, NodeId, Output};

/// A named argument or result.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    /// `None` where an attr of the call decides it.
    pub dtype: Option<DType>,
}

impl Parameter {
    /// `prefix_0`, `prefix_1` and so on.
    pub fn numbered(prefix: &str, dtypes: impl Iterator<Item = DType>) -> Vec<Parameter> {
        let named =
            |(index, dtype)| Parameter { name: format!("{prefix}_{index}"), dtype: Some(dtype) };
        dtypes.enumerate().map(named).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
    /// Its first nodes stand for the inputs, one each and in order. Their op is [`Self::ARGUMENT`].
    pub body: Graph,
    /// The tensor behind each output.
    pub results: Vec<Output>,
    /// Nodes that run for their effects, whether or not a result needs them.
    pub effects: Vec<NodeId>,
    pub attrs: Attrs,
    /// The function that replaces its gradient, as a library's gradient table says. That takes the
    /// arguments and the gradient of each result, and gives the gradient of each argument.
    pub gradient: Option<String>,
}

impl Function {
    /// The op name of the nodes that stand for a function's inputs.
    pub const ARGUMENT: &str = "_Arg";
}
