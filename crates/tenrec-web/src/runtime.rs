//! Making, running and reading tensors.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{Result, Value, err};
use tenrec_js::{Table, dtype};
use tenrec_recovery::Recovering;
use tenrec_runtime::eager::{Context, ContextOptions, DeviceSpec};
use tenrec_runtime::{DeviceId, Engine, Options};
use wasm_bindgen::prelude::*;

use crate::gpu::{self, Opener, from_event_loop};
use crate::tasks::{Resolvers, Tasks};

#[wasm_bindgen]
pub struct Op(tenrec_js::Op);

#[wasm_bindgen]
impl Op {
    #[wasm_bindgen(constructor)]
    pub fn new(name: &str, attrs: &str) -> Result<Op, JsError> {
        Ok(Op(tenrec_js::Op::new(name, attrs)?))
    }
}

#[wasm_bindgen]
#[cfg_attr(not(feature = "gpu"), expect(dead_code, reason = "there is no GPU"))]
pub struct Runtime {
    pub(crate) context: Context,
    pub(crate) gpu: Option<Recovering>,
    /// Why the GPU was lost, until JavaScript has been told.
    pub(crate) loss: Arc<Mutex<Option<String>>>,
    pub(crate) handles: Rc<Table>,
    pub(crate) tasks: Tasks,
}

#[wasm_bindgen]
impl Runtime {
    /// Without an `opener` it computes on the CPU. Only the build with atomics can use more `threads`.
    #[wasm_bindgen(constructor)]
    pub fn new(opener: Option<Opener>, threads: Option<usize>) -> Result<Runtime, JsError> {
        let loss = Arc::default();
        let gpu = opener.map(|opener| gpu::open(opener, Arc::clone(&loss))).transpose()?;
        let accelerators = gpu.iter().map(|gpu| Arc::new(gpu.clone()) as _).collect();
        let threads = threads.or(Some(1));
        let engine = Engine::new(Options { threads, accelerators, ..Options::default() });
        let default_device = DeviceSpec::parse(if gpu.is_some() { "GPU:0" } else { "" })?;
        let options = ContextOptions { default_device, ..ContextOptions::default() };
        let context = Context::new(engine, &options)?;
        Ok(Runtime { context, gpu, loss, handles: Rc::default(), tasks: Tasks::default() })
    }

    /// Zeros, which JavaScript may overwrite at their [`address`](Self::address) until it uses them.
    pub fn allocate(&self, number: u32, count: f64) -> Result<u32, JsError> {
        Ok(self.handles.add(Value::zeros(dtype(number)?, [count as usize])?))
    }

    #[wasm_bindgen(js_name = writeStrings)]
    pub fn write_strings(&self, bytes: Vec<u8>, lengths: &[u32]) -> Result<u32, JsError> {
        Ok(self.handles.add_strings(bytes.into(), lengths)?)
    }

    pub fn release(&self, handle: u32) {
        self.handles.remove(handle);
    }

    /// Results may be promises of tensors. An error that comes later fails their reads.
    pub fn run(&self, op: &Op, inputs: &[u32]) -> Result<Vec<u32>, JsError> {
        let (outputs, mut remainder) =
            op.0.call(&self.context, self.handles.decode(inputs)?).start()?;
        // JavaScript needs the shapes at once.
        if outputs.iter().any(|output| output.shape().is_err())
            && let Some(mut rest) = remainder.take()
            && self.hurry(rest.as_mut()).is_pending()
        {
            let (name, advice) = (op.0.name(), "`await tensor.data()` on its inputs first");
            Err(err!(FailedPrecondition, "{name} cannot wait for the page's buffer: {advice}"))?;
        }
        let words = self.handles.encode(outputs)?;
        remainder.into_iter().for_each(|remainder| self.tasks.spawn(remainder));
        Ok(words)
    }

    /// Whether the three functions below can read the tensor.
    #[wasm_bindgen(js_name = isOnHost)]
    pub fn is_on_host(&self, handle: u32) -> Result<bool, JsError> {
        Ok(self.context.peek_on_host(&self.handles.get(handle)?).is_some())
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
        let (tensor, context) = (self.handles.get(handle)?, self.context.clone());
        let read = async move { context.mirror(&tensor, DeviceId::CPU).await.map(|_| vec![]) };
        from_event_loop(|| self.tasks.promise(to, read));
        Ok(())
    }

    /// Like [`fetch`](Self::fetch), but returns false instead of waiting.
    #[wasm_bindgen(js_name = fetchNow)]
    pub fn fetch_now(&self, handle: u32) -> Result<bool, JsError> {
        let tensor = self.handles.get(handle)?;
        Ok(self.hurry(pin!(self.context.mirror(&tensor, DeviceId::CPU)))?.is_ready())
    }

    /// Drops cached plans and spare memory.
    pub fn trim(&self) {
        self.context.engine().clear_caches();
    }
}

impl Runtime {
    fn read<T>(&self, handle: u32, get: impl FnOnce(&Value) -> Result<T>) -> Result<T, JsError> {
        let value = self.context.peek_on_host(&self.handles.get(handle)?);
        Ok(get(&value.ok_or_else(|| err!(Internal, "the tensor was not fetched"))?)?)
    }
}
