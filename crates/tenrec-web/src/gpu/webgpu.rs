//! WebGPU as a driver. The calls themselves are made by `web/src/gpu/webgpu.ts`.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use tenrec_core::{Download, HostBuffer, Result, ensure, err};
use tenrec_gpu::{
    Api, Class, Dialect, Dispatch, Driver, Info, Limits, Resource, Source, resource_as,
};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    pub type WebGpu;

    #[wasm_bindgen(method, getter, js_name = isSoftware)]
    fn is_software(this: &WebGpu) -> bool;

    #[wasm_bindgen(method)]
    fn limit(this: &WebGpu, name: &str) -> f64;

    #[wasm_bindgen(method)]
    fn allocate(this: &WebGpu, bytes: u32) -> u32;

    #[wasm_bindgen(method)]
    fn compile(this: &WebGpu, name: &str, code: &str) -> Option<u32>;

    #[wasm_bindgen(method)]
    fn free(this: &WebGpu, object: u32);

    #[wasm_bindgen(method)]
    fn write(this: &WebGpu, buffer: u32, offset: usize, bytes: &[u8]);

    #[wasm_bindgen(method)]
    fn submit(this: &WebGpu, words: &[u32]);

    #[wasm_bindgen(method)]
    fn read(this: &WebGpu, buffer: u32, bytes: usize) -> Reading;

    #[wasm_bindgen(method, js_name = copyIn)]
    fn copy_in(this: &WebGpu, from: &JsValue, to: u32, bytes: usize);

    #[wasm_bindgen(method, js_name = copyOut)]
    fn copy_out(this: &WebGpu, from: u32, to: &JsValue, bytes: usize);

    #[wasm_bindgen(method)]
    fn loss(this: &WebGpu) -> Option<String>;

    type Reading;

    /// In a hurry, it blocks if it can.
    #[wasm_bindgen(method, js_name = isDone)]
    fn is_done(this: &Reading, is_hurried: bool) -> bool;

    /// It does nothing if the device is lost.
    #[wasm_bindgen(method, js_name = copyTo)]
    fn copy_to(this: &Reading, bytes: &mut [u8]);
}

/// Offsets and sizes cross as 32-bit words.
const LARGEST_BUFFER: u64 = 1 << 31;

static IS_HURRIED: AtomicBool = AtomicBool::new(false);

pub(super) fn in_a_hurry<T>(work: impl FnOnce() -> T) -> T {
    IS_HURRIED.store(true, Relaxed);
    let result = work();
    IS_HURRIED.store(false, Relaxed);
    result
}

pub(super) struct WebGpuDriver {
    context: WebGpu,
    info: Info,
}

/// A buffer or a pipeline, by the number that JavaScript has for it.
struct Object(WebGpu, u32);

impl Drop for Object {
    fn drop(&mut self) {
        self.0.free(self.1);
    }
}

fn number(resource: &Resource) -> Result<u32> {
    Ok(resource_as::<Object>(resource)?.1)
}

impl WebGpuDriver {
    pub fn new(context: WebGpu) -> WebGpuDriver {
        let limit = |name| (context.limit(name) as u64).min(LARGEST_BUFFER);
        let invocations = limit("maxComputeInvocationsPerWorkgroup");
        let limits = Limits {
            dialect: Dialect::Wgsl,
            is_processor: context.is_software(),
            buffer_bytes: limit("maxBufferSize"),
            window_bytes: limit("maxStorageBufferBindingSize").min(limit("maxBufferSize")),
            inputs: limit("maxStorageBuffersPerShaderStage").clamp(1, 16) as usize - 1,
            outputs: 1,
            workgroup_invocations: invocations.min(limit("maxComputeWorkgroupSizeX")) as u32,
            workgroup_bytes: limit("maxComputeWorkgroupStorageSize") as u32,
            workgroups: limit("maxComputeWorkgroupsPerDimension") as u32,
            loop_iterations: Info::LOOP_ITERATIONS,
            features: Default::default(),
        };
        let class = if limits.is_processor { Class::Software } else { Class::Other };
        let (name, driver) = ("the browser's GPU".into(), String::new());
        let info = Info { api: Api::WebGpu, name, driver, class, memory: None, limits };
        WebGpuDriver { context, info }
    }

    pub fn copy_in(&self, from: &JsValue, to: &Resource, bytes: usize) -> Result<()> {
        number(to).map(|to| self.context.copy_in(from, to, bytes))
    }

    pub fn copy_out(&self, from: &Resource, to: &JsValue, bytes: usize) -> Result<()> {
        number(from).map(|from| self.context.copy_out(from, to, bytes))
    }

    fn object(&self, number: u32) -> Resource {
        Arc::new(Object(self.context.clone(), number))
    }
}

impl Driver for WebGpuDriver {
    fn info(&self) -> &Info {
        &self.info
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        Ok(self.object(self.context.allocate(bytes as u32)))
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        let (buffer, (groups, rest)) = (number(buffer)?, bytes.as_chunks::<16>());
        let mut last = [0; 16];
        last[..rest.len()].copy_from_slice(rest);
        let last = &last[..rest.len().next_multiple_of(16)];
        for (offset, part) in [(offset, groups.as_flattened()), (offset + 16 * groups.len(), last)]
        {
            if !part.is_empty() {
                self.context.write(buffer, offset, part);
            }
        }
        Ok(())
    }

    fn compile(&self, source: &Source, _: Option<&[u8]>) -> Result<Resource> {
        let pipeline = self.context.compile(&source.name, &source.text);
        Ok(self.object(pipeline.ok_or_else(|| err!("the browser has rejected it before"))?))
    }

    /// Each dispatch is its pipeline, its workgroups, how many parameters and bindings it has, the
    /// parameters, and for each binding a buffer, an offset and a size.
    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        let mut words = Vec::new();
        for Dispatch { program, params, inputs, output, workgroups, .. } in &*batch {
            words.push(number(program)?);
            words.extend(workgroups);
            words.extend([params.len() as u32, 1 + inputs.len() as u32]);
            words.extend(&**params);
            for binding in [output].into_iter().chain(inputs) {
                let (start, end) = (binding.bytes.start as u32, binding.bytes.end as u32);
                words.extend([number(&binding.buffer)?, start, end - start]);
            }
        }
        self.context.submit(&words);
        batch.clear();
        Ok(())
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        let context = self.context.clone();
        let reading = number(buffer).map(|buffer| context.read(buffer, bytes));
        Box::pin(async move {
            let reading = reading?;
            let is_done = || reading.is_done(IS_HURRIED.load(Relaxed));
            poll_fn(|_| if is_done() { Poll::Ready(()) } else { Poll::Pending }).await;
            ensure!(context.loss().is_none(), Unavailable, "the device was lost");
            let mut content = HostBuffer::zeroed(bytes)?;
            content.bytes_mut().into_iter().for_each(|bytes| reading.copy_to(bytes));
            Ok(content)
        })
    }

    fn loss(&self) -> Option<String> {
        self.context.loss()
    }
}
