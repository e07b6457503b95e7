//! Any TensorFlow op, by name.

use std::fmt;

use tenrec_core::{DType, PartialShape, Result, Shape, ensure};
use tenrec_ops::{AttrValue, Attrs};
use tenrec_runtime::eager::Operation;

use crate::train::tape;
use crate::{Context, Tensor};

/// The value of an op's attr: a bool, an integer, a float, a string, a [`DType`], or an array or
/// vector of one of those. Shapes and tensors have constructors.
#[derive(Clone, Debug, PartialEq)]
pub struct Attr(AttrValue);

macro_rules! attr_from {
    ($($rust:ty),+) => {$(
        impl From<$rust> for Attr {
            fn from(value: $rust) -> Attr {
                Attr(value.into())
            }
        }
    )+};
}

attr_from!(bool, i32, i64, usize, f32, &str, DType);

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Attr {
        Attr(items.into_iter().map(|item| item.into().0).collect())
    }
}

impl<T: Into<Attr>, const N: usize> From<[T; N]> for Attr {
    fn from(items: [T; N]) -> Attr {
        Vec::from(items).into()
    }
}

impl Attr {
    /// A shape, in which `None` is an unknown dimension.
    pub fn shape(dims: &[Option<usize>]) -> Attr {
        Attr(dims.iter().copied().collect::<PartialShape>().into())
    }

    /// A tensor.
    pub fn tensor(tensor: &Tensor) -> Result<Attr> {
        Ok(Attr(tensor.handle.to_host()?.into()))
    }

    pub(crate) fn known_shape(shape: &Shape) -> Attr {
        Attr(PartialShape::from(shape).into())
    }
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A call of a TensorFlow op, with the names and attrs of `tf.raw_ops`.
///
/// Type and length attrs follow from the inputs, and others have TensorFlow's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Op {
    name: String,
    attrs: Attrs,
    inputs: Vec<Tensor>,
    device: Option<String>,
}

impl Op {
    /// Starts a call. An unknown name is an error when it runs.
    pub fn new(name: &str) -> Op {
        Op::with_attrs(name, Attrs::default())
    }

    pub(crate) fn with_attrs(name: &str, attrs: Attrs) -> Op {
        Op { name: name.into(), attrs, inputs: Vec::new(), device: None }
    }

    /// Sets an attr.
    pub fn attr(mut self, name: &str, value: impl Into<Attr>) -> Op {
        self.attrs.set(name.to_owned(), value.into().0);
        self
    }

    /// Adds the next input. The tensors of a list are added one after another.
    pub fn input(mut self, tensor: &Tensor) -> Op {
        self.inputs.push(tensor.clone());
        self
    }

    /// Adds several inputs.
    pub fn inputs<'a>(self, tensors: impl IntoIterator<Item = &'a Tensor>) -> Op {
        tensors.into_iter().fold(self, Op::input)
    }

    /// Places the op on a device, such as `CPU:0` or a custom one.
    pub fn device(self, name: &str) -> Op {
        Op { device: Some(name.into()), ..self }
    }

    /// The op's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// An attr that was set.
    pub fn get_attr(&self, name: &str) -> Option<Attr> {
        self.attrs.get(name).cloned().map(Attr)
    }

    /// Runs the op in the context of its inputs, and returns all its outputs.
    pub fn run(self) -> Result<Vec<Tensor>> {
        let context = self.inputs.iter().find_map(|input| input.context.clone());
        self.execute(context)
    }

    /// Runs the op in `context`.
    pub fn run_in(self, context: &Context) -> Result<Vec<Tensor>> {
        self.execute(Some(context.clone()))
    }

    pub(crate) fn execute(self, context: Option<Context>) -> Result<Vec<Tensor>> {
        let eager = &Context::or_global(context.as_ref())?.0;
        let callee = eager.callee(&self.name)?;
        for (name, _) in self.attrs.iter() {
            // The C API ignores such an attr, but here it can only be a slip of the pen.
            ensure!(callee.attr(name).is_some(), "{} has no attr '{name}'", self.name);
        }
        let inputs = self.inputs.into_iter().map(|input| input.handle);
        let mut operation = Operation::complete(eager.clone(), callee, self.attrs, inputs);
        if let Some(device) = &self.device {
            operation.set_device(device)?;
        }
        if tape::is_recording() {
            return tape::execute(operation, context);
        }
        let outputs = operation.execute(usize::MAX)?.into_iter();
        Ok(outputs.map(|handle| Tensor { handle, context: context.clone() }).collect())
    }

    /// The result of an op that has one output.
    pub(crate) fn run_one(self) -> Result<Tensor> {
        self.run()?.pop().ok_or_else(|| tenrec_core::err!(Internal, "the op gave no output"))
    }

    /// Adds an input that nobody else may hold, so that its memory can be reused.
    pub(crate) fn owned_input(mut self, tensor: Tensor) -> Op {
        self.inputs.push(tensor);
        self
    }
}
