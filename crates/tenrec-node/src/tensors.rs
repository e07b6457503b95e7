//! Making and reading tensors, and running ops on them.

use napi::bindgen_prelude::{AsyncTask, Either, ExternalRef, Uint8Array, Uint32Array};
use tenrec_core::{Bytes, Result, Value, ensure, err};
use tenrec_js::{Op, dtype};
use tenrec_runtime::DeviceId;
use tenrec_runtime::eager::Handles;

use crate::Addon;
use crate::background::{Held, Job, spawn};

impl Addon {
    /// A vector of the first `count` elements of `bytes`.
    pub fn write(&self, number: u32, count: f64, bytes: &[u8]) -> Result<u32> {
        let (dtype, count) = (dtype(number)?, count as usize);
        let bytes = &bytes[..bytes.len().min(count.saturating_mul(dtype.size()))];
        Ok(self.tensors.add(Value::from_bytes(dtype, [count], bytes)?))
    }

    pub fn write_strings(&self, bytes: &[u8], lengths: &[u32]) -> Result<u32> {
        self.tensors.add_strings(Bytes::copy_from_slice(bytes), lengths)
    }

    /// Copies a tensor's elements to the start of `into`.
    pub fn read(&self, handle: u32, into: &mut [u8]) -> Result<()> {
        let value = self.on_host(handle)?;
        let bytes = value.bytes()?;
        ensure!(bytes.len() <= into.len(), Internal, "there is no room for {value}");
        into[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    pub fn string_bytes(&self, handle: u32) -> Result<Uint8Array> {
        Ok(self.on_host(handle)?.strings()?.concat().into())
    }

    pub fn string_lengths(&self, handle: u32) -> Result<Uint32Array> {
        Ok(Vec::from_iter(self.on_host(handle)?.strings()?.iter().map(|s| s.len() as u32)).into())
    }

    fn on_host(&self, handle: u32) -> Result<Value> {
        self.tensors.get(handle)?.to_host()
    }

    pub fn release(&self, handle: u32) -> Result<()> {
        self.tensors.remove(handle);
        Ok(())
    }

    pub fn is_on_host(&self, handle: u32) -> Result<bool> {
        Ok(self.context.peek_on_host(&self.tensors.get(handle)?).is_some())
    }

    pub fn is_on_gpu(&self) -> Result<bool> {
        Ok(self.context.default_device() != DeviceId::CPU)
    }

    pub fn trim(&self) -> Result<()> {
        self.context.clear_caches();
        Ok(())
    }

    pub fn prepare(&self, name: String, attrs: String) -> Result<u32> {
        Ok(self.ops.borrow_mut().insert(Op::new(&name, &attrs)?) as u32)
    }

    pub fn forget(&self, op: u32) -> Result<()> {
        self.ops.borrow_mut().try_remove(op as usize);
        Ok(())
    }

    /// The inputs are the first `length` of `words`. If the outputs fit, they overwrite those and
    /// this gives their length, since a new array would cost more than a small op.
    pub fn run(&self, op: u32, words: &mut [u32], length: u32) -> Result<Either<u32, Vec<u32>>> {
        let (ops, inputs) = (self.ops.borrow(), &words[..words.len().min(length as usize)]);
        let op = ops.get(op as usize).ok_or_else(|| err!(Internal, "the op is forgotten"))?;
        let outputs = op.call(&self.context, self.tensors.decode(inputs)?).execute(usize::MAX)?;
        let outputs = self.tensors.encode(outputs)?;
        let Some(room) = words.get_mut(..outputs.len()) else { return Ok(Either::B(outputs)) };
        room.copy_from_slice(&outputs);
        Ok(Either::A(outputs.len() as u32))
    }

    pub fn run_async(
        &self,
        name: String,
        attrs: String,
        inputs: Vec<u32>,
    ) -> Result<AsyncTask<Job>> {
        let mut operation =
            Op::new(&name, &attrs)?.call(&self.context, self.tensors.decode(&inputs)?);
        Ok(spawn(move || operation.execute(usize::MAX)))
    }

    /// Gives handles to the outputs of an asynchronous run.
    pub fn adopt(&self, outputs: ExternalRef<Held>) -> Result<Vec<u32>> {
        let words = self.tensors.encode(Handles::clone(&*outputs.get()?));
        self.free(outputs).and(words)
    }
}
