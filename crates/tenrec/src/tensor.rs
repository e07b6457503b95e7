//! Making and reading tensors.

use std::fmt;

use tenrec_core::{DType, Result, Shape, Value, ensure};
use tenrec_runtime::eager::Handle;

use crate::{Context, Element};

/// An immutable array of any rank. Cloning shares its memory.
///
/// An op runs in the context of its first input that has one, and passes that on to its results.
/// A new tensor has none, and [`Context::global`] stands in.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) handle: Handle,
    pub(crate) context: Option<Context>,
}

impl Tensor {
    pub(crate) fn from_value(value: Value) -> Tensor {
        Tensor { handle: value.into(), context: None }
    }

    /// A copy of `elements`, in row-major order.
    pub fn new<T: Element>(shape: impl AsRef<[usize]>, elements: &[T]) -> Result<Tensor> {
        T::pack(shape.as_ref().into(), elements).map(Tensor::from_value)
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Result<Tensor> {
        Tensor::new([], &[element])
    }

    /// Zeros, or empty strings.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Value::zeros(dtype, Shape::from(shape.as_ref())).map(Tensor::from_value)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.handle.dtype()
    }

    /// The size of each axis. It fails only if the asynchronous op behind the tensor did.
    pub fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.handle.shape()?.to_vec())
    }

    /// The full name of the device that holds the tensor.
    pub fn device(&self) -> &str {
        self.handle.device().as_str()
    }

    /// The elements in row-major order. `T` must be their type: nothing is converted.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        T::unpack(&self.handle.to_host()?)
    }

    /// The element of a tensor that has only one.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        let value = self.handle.to_host()?;
        ensure!(value.count() == 1, "expected a scalar, got {value}");
        Ok(T::unpack(&value)?.remove(0))
    }

    /// The same tensor, with the ops on it running in `context`.
    pub fn in_context(&self, context: &Context) -> Tensor {
        Tensor { handle: self.handle.clone(), context: Some(context.clone()) }
    }

    /// A copy on another device of the tensor's context, such as `CPU:0` or a custom one.
    pub fn to_device(&self, device: &str) -> Result<Tensor> {
        let context = Context::or_global(self.context.as_ref())?;
        let handle = context.0.copy_to(&self.handle, device)?;
        let copy = Tensor { handle, context: self.context.clone() };
        crate::train::tape::note_copy(self, &copy);
        Ok(copy)
    }
}

/// The type, the shape and the first elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.handle.to_host() {
            Ok(value) => value.fmt(f),
            Err(error) => write!(f, "{} tensor that failed: {error}", self.dtype()),
        }
    }
}
