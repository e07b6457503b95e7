//! Copies between a host application's GPU objects and tensors. None reads a tensor back.

use std::sync::Arc;

use tenrec_core::{Buffer, DType, Result, Shape, Value, ensure, err};
use tenrec_gpu::{Driver, Gpu, SharedBuffer, SharedTexture};

use super::{Context, Handle};
use crate::device::{DeviceId, HostGpu};

impl Context {
    fn with_host_gpu<T>(&self, work: impl FnOnce(DeviceId, &HostGpu) -> Result<T>) -> Result<T> {
        let engine = self.engine();
        let absent =
            || err!(FailedPrecondition, "the context was not made on the application's GPU");
        let host = engine.options.host_gpu.as_ref().ok_or_else(absent)?;
        let result = work(DeviceId(engine.devices().len() - 1), host);
        engine.losses().report();
        result
    }

    /// Continues in a new context of the application's, with every tensor that can be recovered.
    pub fn hand_over(&self, driver: Arc<dyn Driver>) -> Result<()> {
        self.with_host_gpu(|_, host| host.hand_over(driver))
    }

    fn import(
        &self,
        dtype: DType,
        copy: impl FnOnce(&Gpu) -> Result<(Shape, Buffer)>,
    ) -> Result<Handle> {
        self.with_host_gpu(|id, host| {
            host.with(|gpu| {
                let (shape, buffer) = copy(gpu)?;
                Ok(self.adopt(Value::from_buffer(dtype, shape, host.wrap(buffer)?)?, id))
            })
        })
    }

    fn export(
        &self,
        tensor: &Handle,
        copy: impl FnOnce(&Gpu, &Buffer) -> Result<()>,
    ) -> Result<()> {
        let value = tensor.value()?;
        self.with_host_gpu(|id, host| {
            host.with(|gpu| {
                let value = self.engine().copy_to(value.clone(), id).wait()?;
                let buffer = value.buffer().ok_or_else(|| err!("a GPU cannot hold {value}"))?;
                copy(gpu, &host.unwrap(buffer, gpu)?)
            })
        })
    }

    /// A copy of the start of `buffer`.
    pub fn import_buffer(
        &self,
        buffer: &SharedBuffer,
        dtype: DType,
        shape: Shape,
    ) -> Result<Handle> {
        ensure!(!dtype.is_opaque(), "a GPU cannot hold {dtype} elements");
        let bytes = shape.checked_count()?.saturating_mul(dtype.size());
        self.import(dtype, |gpu| Ok((shape, gpu.copy_from_buffer(buffer, bytes)?)))
    }

    /// A `float32[height, width, channels]` copy of `texture`.
    pub fn import_texture(&self, texture: &SharedTexture, channels: usize) -> Result<Handle> {
        self.import(DType::F32, |gpu| {
            let shape = gpu.texture_shape(texture, channels)?;
            Ok((shape.into(), gpu.copy_from_texture(texture, shape)?))
        })
    }

    pub fn export_buffer(&self, tensor: &Handle, buffer: &SharedBuffer) -> Result<()> {
        self.export(tensor, |gpu, content| gpu.copy_to_buffer(content, buffer))
    }

    /// `tensor` is `float32[height, width, channels]`, perhaps as a batch of one.
    pub fn export_texture(&self, tensor: &Handle, texture: &SharedTexture) -> Result<()> {
        let (value, dims) = (tensor.value()?, tensor.shape()?);
        let (DType::F32, &[height, width, channels] | &[1, height, width, channels]) =
            (value.dtype(), &dims[..])
        else {
            return Err(err!("a texture takes float32[height,width,channels], not {value}"));
        };
        self.export(tensor, |gpu, content| {
            let shape @ [rows, columns, _] = gpu.texture_shape(texture, channels)?;
            let fits = (rows, columns) == (height, width);
            ensure!(fits, "{value} does not fit a texture of height {rows} and width {columns}");
            gpu.copy_to_texture(content, shape, texture)
        })
    }
}
