//! A device as the runtime sees it: with a name, spare arenas, and ways to move values.

use std::sync::Arc;

use tenrec_core::{
    Buffer, DType, Device, HostBuffer, Recovery, Result, Value, Version, VersionCache,
};

use super::arenas::ArenaPool;
use super::download;
use crate::outcome::Outcome;

/// Integer tensors of up to this many elements keep a host copy: they may be axes or shapes.
const SMALL_TENSOR: usize = 64;

pub struct Target {
    /// TensorFlow's full name, such as `/job:localhost/replica:0/task:0/device:CPU:0`.
    pub name: String,
    pub device: Arc<dyn Device>,
    pub(crate) uses_host_memory: bool,
    pub(crate) arenas: ArenaPool,
    /// Of weights, and of tensors that are used again, which are at home on another device.
    copies: VersionCache<Buffer>,
}

impl Target {
    pub(crate) fn new(device: Arc<dyn Device>, index: usize) -> Arc<Target> {
        let name = Target::name_of(device.kind(), index);
        let uses_host_memory = device.uses_host_memory();
        Arc::new(Target {
            name,
            device,
            uses_host_memory,
            arenas: ArenaPool::default(),
            copies: VersionCache::default(),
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

    /// Drops spare arenas, and the copies that no plan or tensor holds.
    pub(crate) fn free_memory(&self) {
        self.arenas.clear();
        self.copies.clear();
    }

    /// The copy that was [fetched](Self::fetch) for `version`, if any.
    pub(crate) fn copy_of(&self, version: &Version) -> Option<Buffer> {
        self.copies.get(version)
    }

    /// `buffer`, which holds elements of `dtype`, in this device's memory. Elements that have a
    /// `version` are copied only once.
    pub(crate) async fn fetch(
        &self,
        buffer: Buffer,
        dtype: DType,
        version: Option<&Version>,
    ) -> Result<Buffer> {
        if self.holds(&buffer) {
            return Ok(buffer);
        }
        if let Some(copy) = version.and_then(|version| self.copy_of(version)) {
            return Ok(copy);
        }
        let bytes = download(&buffer).await?;
        let is_small = dtype.is_integer() && bytes.bytes().len() <= SMALL_TENSOR * dtype.size();
        let copy = match self.device.upload(&bytes)? {
            // Nobody who is handed a shared copy may write to it.
            Buffer::Host(copy) if version.is_some() => Buffer::Host(copy.frozen()?),
            Buffer::Device(copy) if is_small => {
                // The owner of the original may still write to it.
                _ = copy.host_copy.set(HostBuffer::copy_of(bytes.bytes())?);
                Buffer::Device(copy)
            }
            copy => copy,
        };
        bytes.page_out();
        version.inspect(|version| self.copies.insert(version, copy.clone()));
        Ok(copy)
    }

    /// `value` on this device. Strings, resources and variants stay on the host.
    pub(crate) fn receive(&self, value: Value) -> Outcome<'_, Value> {
        let version = value.version().cloned();
        self.receive_as(value, version)
    }

    /// Like [`receive`](Self::receive), where `version` stands for the elements.
    pub(crate) fn receive_as(&self, value: Value, version: Option<Version>) -> Outcome<'_, Value> {
        let Some(buffer) = value.buffer().filter(|buffer| !self.holds(buffer)).cloned() else {
            return Outcome::Ready(Ok(value));
        };
        Outcome::later(async move {
            let buffer = self.fetch(buffer, value.dtype(), version.as_ref()).await?;
            Value::from_buffer(value.dtype(), value.shape().clone(), buffer)
        })
    }
}
