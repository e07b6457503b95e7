//! Devices that a program implements itself.

use std::sync::Arc;

use tenrec_core::{DType, Result, Shape, err};
use tenrec_runtime::eager::{self, CustomTensor, DeviceName, Handle, Handles, Operation};

use crate::{Context, Op, Tensor};

/// A device that takes whole ops: those placed on it, and those with an input on it.
/// Register it with [`Context::register_device`].
pub trait CustomDevice: Send + Sync + 'static {
    /// The device's own form of a tensor.
    type Tensor: Send + Sync + 'static;

    /// Copies an ordinary tensor to the device.
    fn copy_in(&self, tensor: &Tensor) -> Result<Self::Tensor>;

    /// Copies one of its tensors back.
    fn copy_out(&self, tensor: &Self::Tensor) -> Result<Tensor>;

    /// The dtype and shape of one of its tensors.
    fn describe(&self, tensor: &Self::Tensor) -> Result<(DType, Vec<usize>)>;

    /// Runs `op`, which has its name and attrs but no inputs. Inputs from elsewhere were copied in.
    fn execute(&self, op: Op, inputs: &[&Self::Tensor]) -> Result<Vec<Self::Tensor>>;
}

impl Context {
    /// Adds a device under a full name, such as `/job:localhost/replica:0/task:0/device:CUSTOM:0`.
    pub fn register_device(&self, name: &str, device: impl CustomDevice) -> Result<()> {
        self.0.register_device(name, Arc::new(Adapter { name: name.into(), device })).map(drop)
    }
}

struct Adapter<D> {
    name: Arc<str>,
    device: D,
}

struct Held<T> {
    tensor: T,
    shape: Shape,
    /// Its device's own name. The address tells apart devices whose tensors have the same type.
    owner: Arc<str>,
}

impl<T: Send + Sync + 'static> CustomTensor for Held<T> {
    fn shape(&self) -> Result<Shape> {
        Ok(self.shape.clone())
    }
}

impl<D: CustomDevice> Adapter<D> {
    fn wrap(&self, context: &eager::Context, tensor: D::Tensor) -> Result<Handle> {
        let (dtype, shape) = self.device.describe(&tensor)?;
        let held = Held { tensor, shape: shape.into(), owner: self.name.clone() };
        context.custom_handle(&self.name, dtype, Box::new(held))
    }

    fn unwrap<'a>(&self, handle: &'a Handle) -> Result<&'a D::Tensor> {
        let held = handle.custom_tensor::<Held<D::Tensor>>();
        let held =
            held.filter(|held| Arc::ptr_eq(&held.owner, &self.name)).map(|held| &held.tensor);
        held.ok_or_else(|| err!("a tensor on {} cannot be used on {}", handle.device(), self.name))
    }
}

impl<D: CustomDevice> eager::CustomDevice for Adapter<D> {
    fn copy_in(&self, context: &eager::Context, handle: &Handle) -> Result<Handle> {
        let tensor = Tensor { handle: handle.clone(), context: None };
        self.wrap(context, self.device.copy_in(&tensor)?)
    }

    fn copy_out(
        &self,
        context: &eager::Context,
        handle: &Handle,
        to: DeviceName,
    ) -> Result<Handle> {
        context.copy_to(&self.device.copy_out(self.unwrap(handle)?)?.handle, to.as_str())
    }

    fn execute(&self, operation: &Operation, _max_outputs: usize) -> Result<Handles> {
        let context = operation.context();
        let here = |input: &Handle| match self.unwrap(input) {
            Ok(_) => Ok(input.clone()),
            Err(_) => context.copy_to(input, &self.name),
        };
        let handles = operation.inputs().iter().map(here).collect::<Result<Vec<_>>>()?;
        let inputs =
            handles.iter().map(|handle| self.unwrap(handle)).collect::<Result<Vec<_>>>()?;
        let op = Op::with_attrs(operation.callee().name(), operation.attrs());
        self.device.execute(op, &inputs)?.into_iter().map(|out| self.wrap(context, out)).collect()
    }
}
