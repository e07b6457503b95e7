//! Tensors to and from the page's textures and buffers. Nothing is read back.

use std::pin::pin;
use std::task::Poll;

use smallvec::smallvec;
use tenrec_core::{Buffer, DType, Result, Value, bail, err};
use tenrec_gpu::gl::GlDriver;
use tenrec_gpu::{Driver, Resource};
use tenrec_js::dtype;
use tenrec_ops::attrs;
use tenrec_runtime::eager::Handle;
use wasm_bindgen::prelude::*;

use super::backup::Backup;
use super::webgl::with_picture;
use super::webgpu::WebGpuDriver;
use super::with_driver;
use crate::runtime::Runtime;

#[wasm_bindgen]
impl Runtime {
    /// A float32 tensor of `count` numbers, which are the `channels` of one texel after another.
    #[wasm_bindgen(js_name = importTexture)]
    pub fn import_texture(
        &self,
        texture: JsValue,
        width: u32,
        height: u32,
        channels: &[u32],
        count: usize,
        backup: Option<Backup>,
    ) -> Result<u32, JsError> {
        let source = (texture, width, height, channels);
        Ok(self.import(DType::F32, count, backup, |driver: &GlDriver, to| {
            with_picture(driver, source, |from| driver.read_picture(from, to, count))
        })?)
    }

    #[wasm_bindgen(js_name = importBuffer)]
    pub fn import_buffer(
        &self,
        from: JsValue,
        number: u32,
        count: usize,
        backup: Option<Backup>,
    ) -> Result<u32, JsError> {
        let copy = |driver: &WebGpuDriver, to: &Resource| driver.copy_in(&from, to, 4 * count);
        Ok(self.import(dtype(number)?, count, backup, copy)?)
    }

    /// Draws a tensor into a texture, as four floats per texel.
    #[wasm_bindgen(js_name = exportTexture)]
    pub fn export_texture(
        &self,
        handle: u32,
        texture: JsValue,
        width: u32,
        height: u32,
    ) -> Result<(), JsError> {
        let target = (texture, width, height, &[0, 1, 2, 3][..]);
        Ok(self.export(handle, DType::F32, |driver: &GlDriver, from, count| {
            with_picture(driver, target, |to| driver.draw_picture(from, count, to))
        })?)
    }

    /// Copies a tensor into a buffer, as the 32-bit type with this `number`.
    #[wasm_bindgen(js_name = exportBuffer)]
    pub fn export_buffer(&self, handle: u32, number: u32, to: JsValue) -> Result<(), JsError> {
        Ok(self.export(handle, dtype(number)?, |driver: &WebGpuDriver, from, count| {
            driver.copy_out(from, &to, 4 * count)
        })?)
    }
}

impl Runtime {
    fn import<D: Driver>(
        &self,
        dtype: DType,
        count: usize,
        backup: Option<Backup>,
        fill: impl FnOnce(&D, &Resource) -> Result<()>,
    ) -> Result<u32> {
        let backup = backup.map(Backup::for_journal);
        let (device, bytes) = (self.recovering()?, count.saturating_mul(dtype.size()));
        let inner = with_driver(device, |gpu, driver| gpu.import(bytes, |to| fill(driver, to)))?;
        let buffer = device.adopt_with_backup(inner, backup)?;
        let value = Value::from_buffer(dtype, [count].into(), buffer)?;
        Ok(self.handles.add(self.context.adopt(value, self.context.default_device())))
    }

    fn export<D: Driver>(
        &self,
        handle: u32,
        dtype: DType,
        copy: impl FnOnce(&D, &Resource, usize) -> Result<()>,
    ) -> Result<()> {
        let (tensor, device) = (self.handles.get(handle)?, self.recovering()?);
        let _no_checkpoint = device.hold_checkpoints();
        let cast = pin!(self.cast_on_gpu(&tensor, dtype));
        let Poll::Ready(value) = self.hurry(cast)? else {
            bail!(Unavailable, "an op before it waits for a read-back: `await tensor.data()` first")
        };
        let Some(buffer @ Buffer::Device(_)) = value.buffer() else {
            bail!(Unavailable, "the GPU was lost")
        };
        let inner = device.inner_buffer(buffer)?;
        with_driver(device, |gpu, driver| {
            gpu.export(&inner, |from| copy(driver, from, value.count()))
        })
    }

    async fn cast_on_gpu(&self, tensor: &Handle, dtype: DType) -> Result<Value> {
        let (engine, device) = (self.context.engine(), self.context.default_device());
        let value = self.context.mirror(tensor, device).await?;
        let cast = tenrec_ops::find("Cast").ok_or_else(|| err!(Internal, "there is no Cast"))?;
        let outputs = engine.run_op(cast, &attrs! { "DstT" => dtype }, smallvec![value], device);
        engine.copy_to(outputs.get().await?.remove(0), device).get().await
    }
}
