//! The one definition of an op.

use tenrec_core::{DType, Result, Value, Values};

use crate::{Gradient, Gradients, HostCall, Infer, Lower, Shapes, Val};

/// Checks the inputs and attrs as far as they are known, and gives each output's shape.
pub type InferFn = fn(&Infer<'_>) -> Result<Shapes>;
/// Emits the primitives that compute the op, for inputs that passed its [`InferFn`].
pub type LowerFn = fn(&mut Lower<'_>) -> Result<()>;
/// The same for an op with one output, which it returns.
pub type LowerOneFn = fn(&mut Lower<'_>) -> Result<Val>;
/// Computes the op from host values that passed its [`InferFn`].
pub type HostFn = fn(&mut HostCall<'_>) -> Result<Values>;
/// Emits the ops that turn the outputs' gradients into those of the inputs.
pub type GradientFn = fn(&mut Gradient<'_>) -> Result<Gradients>;

/// How an op is computed.
#[derive(Clone, Copy, Debug)]
pub enum Run {
    /// As primitives, on any device.
    Lower(Lowering),
    /// On the host, because a GPU would not help or the output shapes depend on the data.
    Host(HostFn),
    /// By the executor.
    Flow(Flow),
}

#[derive(Clone, Copy, Debug)]
pub enum Lowering {
    One(LowerOneFn),
    Any(LowerFn),
}

/// The ops that shape a graph instead of computing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Each output is the input of the same position. With no inputs it is `NoOp`.
    Forward,
    Const,
    Placeholder,
    Call,
    If,
    Case,
    While,
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
    Send,
    Receive,
}

impl Flow {
    /// TensorFlow's truth: a scalar that is not zero or empty, or any other tensor with elements.
    /// A scalar must be on the host.
    pub fn is_true(value: &Value) -> Result<bool> {
        Ok(match value.dtype() {
            _ if value.shape().rank() > 0 => value.count() > 0,
            DType::String => !value.to_bytes()?.is_empty(),
            dtype if dtype.is_float() => value.to_f64()? != 0.0,
            _ => value.to_i64()? != 0,
        })
    }
}

/// An op as its family declares it. See [`Signature`](crate::Signature) for the notation.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub name: &'static str,
    pub(crate) arguments: &'static str,
    pub(crate) attrs: &'static str,
    pub(crate) infer: Option<InferFn>,
    pub(crate) lower: Option<Lowering>,
    pub(crate) host: Option<HostFn>,
    pub(crate) lower_on_device: Option<LowerFn>,
    pub flow: Option<Flow>,
    pub(crate) host_inputs: &'static [&'static str],
    pub(crate) shape_inputs: &'static [&'static str],
    pub(crate) variables: &'static [&'static str],
    pub gradient: Option<GradientFn>,
    pub is_stateful: bool,
}

impl Op {
    pub(crate) const fn new(
        name: &'static str,
        arguments: &'static str,
        attrs: &'static str,
    ) -> Op {
        Op {
            name,
            arguments,
            attrs,
            infer: None,
            lower: None,
            host: None,
            lower_on_device: None,
            flow: None,
            host_inputs: &[],
            shape_inputs: &[],
            variables: &[],
            gradient: None,
            is_stateful: false,
        }
    }

    /// The same op under another name.
    pub(crate) const fn alias(self, name: &'static str) -> Op {
        Op { name, ..self }
    }

    /// Without it nothing is checked and all output shapes are unknown.
    pub(crate) const fn infer(self, infer: InferFn) -> Op {
        Op { infer: Some(infer), ..self }
    }

    pub(crate) const fn lower_one(self, lower: LowerOneFn) -> Op {
        Op { lower: Some(Lowering::One(lower)), ..self }
    }

    /// For an op that has several outputs, gives constants, or assigns variables.
    pub(crate) const fn lower(self, lower: LowerFn) -> Op {
        Op { lower: Some(Lowering::Any(lower)), ..self }
    }

    /// An op that also has a lowering uses this only when an input or output is a string, resource,
    /// variant or compact number. Few need both, since primitives can move and select such elements.
    pub(crate) const fn host(self, host: HostFn) -> Op {
        Op { host: Some(host), ..self }
    }

    /// What a host op does instead when its data is on a GPU, to spare reading that back. If it
    /// fails, the host function runs. The browser's module has no room for it.
    pub(crate) const fn lower_on_device(self, lower: LowerFn) -> Op {
        Op {
            lower_on_device: if cfg!(target_family = "wasm") { None } else { Some(lower) },
            ..self
        }
    }

    pub(crate) const fn flow(self, flow: Flow) -> Op {
        Op { flow: Some(flow), ..self }
    }

    /// The arguments whose values the lowering reads, such as axes and shapes. Each distinct value
    /// gets a plan of its own.
    pub(crate) const fn reads_on_host(self, host_inputs: &'static [&'static str]) -> Op {
        Op { host_inputs, ..self }
    }

    /// The arguments of which the lowering uses nothing but the dtype and the shape.
    pub(crate) const fn reads_shape_of(self, shape_inputs: &'static [&'static str]) -> Op {
        Op { shape_inputs, ..self }
    }

    /// The arguments that are variables (resource handles or TF1 references), and that inference
    /// and the lowering see as their current content. It makes the op stateful.
    pub(crate) const fn reads_variables(self, variables: &'static [&'static str]) -> Op {
        Op { variables, is_stateful: true, ..self }
    }

    /// The op has an effect, or gives different results for equal inputs: it is never folded.
    pub(crate) const fn stateful(self) -> Op {
        Op { is_stateful: true, ..self }
    }

    pub(crate) const fn gradient(self, gradient: GradientFn) -> Op {
        Op { gradient: if cfg!(feature = "training") { Some(gradient) } else { None }, ..self }
    }
}
