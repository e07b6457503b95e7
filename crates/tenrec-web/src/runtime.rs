//! Making, running and reading tensors.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tenrec_core::{Buffer, Bytes, Result, Value, Values, err};
use tenrec_recovery::Recovering;
use tenrec_runtime::{DeviceId, Engine, Options};
use wasm_bindgen::prelude::*;

use crate::gpu::{self, Opener, from_event_loop};
use crate::handles::{Handles, Operands, dtype};
use crate::op::{Op, Prepared};
use crate::packed;
use crate::tasks::{Resolvers, Tasks};
use crate::tensor::{Shaped, Tensor};

#[wasm_bindgen]
pub struct Runtime {
    pub(crate) engine: Arc<Engine>,
    pub(crate) gpu: Option<Recovering>,
    /// Why the GPU was lost, until JavaScript has been told.
    pub(crate) loss: Arc<Mutex<Option<String>>>,
    pub(crate) handles: Rc<Handles>,
    pub(crate) tasks: Tasks,
}

#[wasm_bindgen]
impl Runtime {
    /// Without an `opener` it computes on the CPU.
    #[wasm_bindgen(constructor)]
    pub fn new(opener: Option<Opener>) -> Result<Runtime, JsError> {
        let loss = Arc::default();
        let gpu = opener.map(|opener| gpu::open(opener, Arc::clone(&loss))).transpose()?;
        let accelerators = gpu.iter().map(|gpu| Arc::new(gpu.clone()) as _).collect();
        let engine = Engine::new(Options { threads: Some(1), accelerators, ..Options::default() });
        Ok(Runtime { engine, gpu, loss, handles: Rc::default(), tasks: Tasks::default() })
    }

    /// Zeros, which JavaScript may overwrite at their [`address`](Self::address) until it uses them.
    pub fn allocate(&self, number: u32, count: f64) -> Result<u32, JsError> {
        Ok(self.handles.add(Tensor::new(Value::zeros(dtype(number)?, [count as usize])?)))
    }

    #[wasm_bindgen(js_name = writeStrings)]
    pub fn write_strings(&self, bytes: Vec<u8>, lengths: &[u32]) -> Result<u32, JsError> {
        let mut rest = Bytes::from(bytes);
        let strings = lengths.iter().map(|&length| rest.split_to(rest.len().min(length as usize)));
        Ok(self.handles.add(Tensor::new(Value::from_strings([lengths.len()], strings.collect())?)))
    }

    /// Another handle to the same tensor.
    pub fn share(&self, handle: u32) -> Result<u32, JsError> {
        Ok(self.handles.add(self.handles.get(handle)?))
    }

    pub fn release(&self, handle: u32) {
        self.handles.remove(handle);
    }

    /// Results may be promises of tensors. An error that comes later fails their reads. Inputs
    /// that the host knows, of at most `small` elements each, do not go to the GPU.
    pub fn run(&self, op: &Op, inputs: &[u32], small: usize) -> Result<Vec<u32>, JsError> {
        let inputs = self.handles.decode(inputs)?;
        let is_small = |input: &Shaped| input.shape.count() <= small;
        let is_on_host = inputs.iter().all(|input| input.tensor.peek().is_some());
        // A cast costs no more than its upload would, and often feeds an op that runs on the host.
        let is_light = || op.0.def.name == "Cast" || inputs.iter().all(is_small);
        if is_on_host && (self.device() == DeviceId::CPU || is_light()) {
            return Ok(self.handles.encode(self.run_on_cpu(&op.0, &inputs)?));
        }
        Ok(self.handles.encode(self.start(op.0.clone(), inputs)?))
    }

    /// Whether the three functions below can read the tensor.
    #[wasm_bindgen(js_name = isOnHost)]
    pub fn is_on_host(&self, handle: u32) -> Result<bool, JsError> {
        Ok(self.handles.get(handle)?.peek().is_some())
    }

    pub fn address(&self, handle: u32) -> Result<usize, JsError> {
        self.read(handle, |value| Ok(value.bytes()?.as_ptr().addr()))
    }

    #[wasm_bindgen(js_name = stringBytes)]
    pub fn string_bytes(&self, handle: u32) -> Result<Vec<u8>, JsError> {
        self.read(handle, |value| Ok(value.strings()?.concat()))
    }

    #[wasm_bindgen(js_name = stringLengths)]
    pub fn string_lengths(&self, handle: u32) -> Result<Vec<u32>, JsError> {
        self.read(handle, |value| Ok(value.strings()?.iter().map(|s| s.len() as u32).collect()))
    }

    /// Brings a tensor to the host.
    pub fn fetch(&self, handle: u32, to: Resolvers) -> Result<(), JsError> {
        let (tensor, engine) = (self.handles.get(handle)?, self.engine.clone());
        let read = async move { tensor.on_host(&engine).await.map(|_| vec![]) };
        from_event_loop(|| self.tasks.promise(to, read));
        Ok(())
    }

    /// Like [`fetch`](Self::fetch), but returns false instead of waiting.
    #[wasm_bindgen(js_name = fetchNow)]
    pub fn fetch_now(&self, handle: u32) -> Result<bool, JsError> {
        let tensor = self.handles.get(handle)?;
        Ok(self.tasks.attempt(pin!(tensor.on_host(&self.engine)))?.is_ready())
    }

    /// Drops cached plans and spare memory.
    pub fn trim(&self) {
        self.engine.clear_caches();
    }
}

impl Runtime {
    /// Where ops run.
    pub(crate) fn device(&self) -> DeviceId {
        DeviceId(self.is_on_gpu().into())
    }

    fn read<T>(&self, handle: u32, get: impl FnOnce(&Value) -> Result<T>) -> Result<T, JsError> {
        let tensor = self.handles.get(handle)?;
        Ok(get(tensor.peek().ok_or_else(|| err!(Internal, "the tensor was not fetched"))?)?)
    }

    fn run_on_cpu(&self, op: &Rc<Prepared>, inputs: &[Shaped]) -> Result<Values> {
        let values = inputs.iter().map(|input| in_host_memory(input.peek()?));
        let values = values.collect::<Result<Values>>()?;
        packed::run(&self.engine, op, inputs, &values)
            .unwrap_or_else(|| self.engine.run_op(op.def, &op.attrs, values, DeviceId::CPU).wait())
    }

    fn start(&self, op: Rc<Prepared>, inputs: Operands) -> Result<Operands> {
        let mut work = Box::pin({
            let (op, inputs) = (op.clone(), inputs.clone());
            let (engine, device) = (self.engine.clone(), self.device());
            async move { op.run(&engine, &inputs, device).await }
        });
        if let Poll::Ready(outputs) = self.tasks.attempt(work.as_mut()) {
            return Ok(outputs?.into_iter().map(Shaped::from).collect());
        }
        let promised = op.promised_outputs(&inputs)?;
        let outputs = promised.clone();
        self.tasks.spawn(async move {
            let values = work.await;
            for (position, output) in outputs.iter().enumerate() {
                output.tensor.settle(values.clone().map(|values| values[position].clone()));
            }
        });
        Ok(promised)
    }
}

/// A small tensor on the GPU may carry its bytes along.
fn in_host_memory(value: Value) -> Result<Value> {
    match value.buffer() {
        Some(Buffer::Device(_)) => Value::from_bytes(value.dtype(), value.shape(), value.bytes()?),
        _ => Ok(value),
    }
}
