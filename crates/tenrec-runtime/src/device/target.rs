//! A device as the runtime sees it: with a name, spare arenas, and ways to move values.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::{
    Buffer, DType, Device, DeviceBuffer, HostBuffer, Recovery, Result, Stamp, Value,
};

use super::download;
use crate::outcome::Outcome;

/// Bounds the arenas that are kept between runs, so one huge call does not pin its memory.
const MAX_SPARE_BYTES: usize = 512 << 20;
/// Integer tensors of up to this many elements keep a host copy: they may be axes or shapes.
const SMALL_TENSOR: usize = 64;

pub struct Target {
    /// TensorFlow's full name, such as `/job:localhost/replica:0/task:0/device:CPU:0`.
    pub name: String,
    pub device: Arc<dyn Device>,
    pub(crate) uses_host_memory: bool,
    /// Shared by all plans, so memory follows the largest plan and not their number.
    arenas: Mutex<Vec<HostBuffer>>,
    /// The weights that plans hold on the device.
    constants: Mutex<FxHashMap<Stamp, Weak<DeviceBuffer>>>,
}

impl Target {
    pub(crate) fn new(device: Arc<dyn Device>, index: usize) -> Arc<Target> {
        let name = Target::name_of(device.kind(), index);
        let uses_host_memory = device.uses_host_memory();
        Arc::new(Target {
            name,
            device,
            uses_host_memory,
            arenas: Mutex::default(),
            constants: Mutex::default(),
        })
    }

    pub(super) fn name_of(kind: &str, index: usize) -> String {
        format!("/job:localhost/replica:0/task:0/device:{kind}:{index}")
    }

    /// Whether the device was lost, and the CPU does its work.
    #[inline]
    pub(crate) fn has_moved(&self) -> bool {
        self.device.recovery().is_some_and(Recovery::is_on_cpu)
    }

    /// Whether `buffer` can be an operand here. A CPU is not even asked.
    #[inline]
    pub(crate) fn holds(&self, buffer: &Buffer) -> bool {
        match buffer {
            Buffer::Host(_) => self.uses_host_memory,
            Buffer::Device(_) => self.device.holds(buffer),
        }
    }

    /// The end of the name, such as `CPU:0`.
    pub fn short_name(&self) -> &str {
        self.name.rsplit("device:").next().unwrap_or(&self.name)
    }

    /// Memory that only the caller uses until it [returns it](Self::return_arena).
    ///
    /// # Safety
    /// The content is unspecified: a kernel must write it before anything reads it.
    pub(crate) unsafe fn take_arena(&self, bytes: usize) -> Result<HostBuffer> {
        let spare = self.arenas.lock().pop().filter(|arena| arena.bytes().len() >= bytes);
        // SAFETY: the caller's promise.
        spare.map_or_else(|| unsafe { HostBuffer::uninit(bytes) }, Ok)
    }

    pub(crate) fn return_arena(&self, arena: HostBuffer) {
        let mut spare = self.arenas.lock();
        if spare.iter().chain([&arena]).map(|it| it.bytes().len()).sum::<usize>() <= MAX_SPARE_BYTES
        {
            spare.push(arena);
        }
    }

    pub(crate) fn free_arenas(&self) {
        self.arenas.lock().clear();
    }

    /// `bytes` on this device. All plans share one copy of each stamp.
    pub(crate) fn upload_constant(
        &self,
        bytes: &HostBuffer,
        stamp: Option<Stamp>,
    ) -> Result<Buffer> {
        let stamp = stamp.filter(|_| !self.uses_host_memory);
        if let Some(known) = stamp.and_then(|stamp| self.constants.lock().get(&stamp)?.upgrade()) {
            return Ok(Buffer::Device(known));
        }
        let uploaded = self.device.upload(bytes)?;
        if let (Some(stamp), Buffer::Device(buffer)) = (stamp, &uploaded) {
            let constants = &mut *self.constants.lock();
            if constants.len() == constants.capacity() {
                constants.retain(|_, buffer| buffer.strong_count() > 0);
            }
            constants.insert(stamp, Arc::downgrade(buffer));
        }
        Ok(uploaded)
    }

    /// `buffer`, which holds elements of `dtype`, in this device's memory.
    pub(crate) async fn fetch(&self, buffer: Buffer, dtype: DType) -> Result<Buffer> {
        if self.holds(&buffer) {
            return Ok(buffer);
        }
        let bytes = download(&buffer).await?;
        let uploaded = self.device.upload(&bytes)?;
        if let Buffer::Device(uploaded) = &uploaded
            && dtype.is_integer()
            && uploaded.byte_len <= SMALL_TENSOR * dtype.size()
        {
            // A copy, because the owner of the original may still write to it.
            let copy = HostBuffer::copy_of(bytes.bytes())?;
            uploaded.host_copy.get_or_init(|| copy);
        }
        Ok(uploaded)
    }

    /// `value` on this device. Strings, resources and variants stay on the host.
    pub(crate) fn receive(&self, value: Value) -> Outcome<'_, Value> {
        let Some(buffer) = value.buffer().filter(|buffer| !self.holds(buffer)).cloned() else {
            return Outcome::Ready(Ok(value));
        };
        Outcome::later(async move {
            let buffer = self.fetch(buffer, value.dtype()).await?;
            Value::from_buffer(value.dtype(), value.shape().clone(), buffer)
        })
    }
}
