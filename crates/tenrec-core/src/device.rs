//! What a device must do to run every op: hold memory and launch primitives.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use crate::prim::Prim;
use crate::{DType, HostBuffer, Precision, Result, Value};

/// Bytes on their way to the host. Native callers block on it; a browser polls it later.
pub type Download = Pin<Box<dyn Future<Output = Result<HostBuffer>> + Send>>;

/// Fails if a kernel has found a fault in its inputs' values, such as an index out of range.
pub type Check = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// A CPU, a GPU or anything else that runs primitives. It knows nothing of TensorFlow's ops.
///
/// Work takes effect in the order in which it was launched. Memory of a device's own is written
/// once, by one upload or one launch, so such a buffer stands for a value: it can be recomputed
/// after a loss, and no kernel reads what it writes.
pub trait Device: Any + Send + Sync {
    /// TensorFlow's device type, such as `CPU` or `GPU`.
    fn kind(&self) -> &str;

    /// Whether the device's buffers are [`Buffer::Host`], so that nothing is ever copied to it.
    fn uses_host_memory(&self) -> bool {
        false
    }

    /// Whether `buffer` can be an operand of this device's kernels.
    fn holds(&self, buffer: &Buffer) -> bool;

    /// # Safety
    /// The content is unspecified: a kernel must write it before anything reads it.
    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer>;

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer>;

    /// Whether [`prepare`](Self::prepare) accepts `spec`. If not, the step runs on the CPU.
    fn supports(&self, spec: &KernelSpec<'_>) -> bool;

    /// Chooses or compiles a kernel, and packs constant operands for it.
    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>>;

    /// The most threads of the host that its kernels use.
    fn threads(&self) -> usize {
        1
    }

    /// Calls `task` for each index below `tasks`, on several threads if the device has them. The
    /// kernels that the tasks launch share those threads.
    fn side_by_side(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }

    /// Submits the work that was launched so far.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Why the device was lost, once it has been. From then on its work and its downloads fail
    /// with `Unavailable`; a download that succeeds holds what the kernels really computed.
    fn loss(&self) -> Option<String> {
        None
    }

    /// `None` unless the device outlasts the loss of its memory.
    fn recovery(&self) -> Option<&dyn Recovery> {
        None
    }
}

/// What a runtime needs to know of a device that repairs itself.
pub trait Recovery {
    /// Whether the CPU has taken over. Work still runs here then, but is faster sent to the CPU.
    fn is_on_cpu(&self) -> bool;

    /// Drops all that is on the device, as if it had been lost. Returns whether there was a device:
    /// not after a move to the CPU, and not while it is being reopened.
    fn lose(&self, reason: &str) -> bool;

    /// Tells the program of the losses that were dealt with. Call it with no lock held.
    fn report(&self);
}

/// What is known about one input or output of a kernel before it runs.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    /// Never quantized or opaque: see [`DType::in_kernels`].
    pub dtype: DType,
    /// The number of elements. The primitive says how they are arranged.
    pub count: usize,
    /// The content, on the host and [stamped](Value::stamped), if it is the same in every launch.
    pub constant: Option<&'a Value>,
}

/// A primitive with its operands, in the order that the primitive documents.
///
/// A device [validates](Self::validate) it before it trusts the geometry. At least one output has
/// elements, but inputs may be empty.
#[derive(Clone, Copy, Debug)]
pub struct KernelSpec<'a> {
    pub prim: &'a Prim,
    pub inputs: &'a [Operand<'a>],
    pub outputs: &'a [Operand<'a>],
    /// A device may ignore it, and compute in the operands' own type.
    pub precision: Precision,
    /// Whether it must give the very bits that it would if no operand were constant.
    pub rounds_as_variable: bool,
}

impl<'a> KernelSpec<'a> {
    /// One that permits no rounding of operands.
    pub fn new(prim: &'a Prim, inputs: &'a [Operand<'a>], outputs: &'a [Operand<'a>]) -> Self {
        KernelSpec {
            prim,
            inputs,
            outputs,
            precision: Precision::Float32,
            rounds_as_variable: false,
        }
    }
}

/// A primitive made ready for one geometry. It may be launched from several threads at once.
pub trait Kernel: Send + Sync {
    /// Writes every element of every output, or says what is wrong with the inputs' values. A
    /// device that learns of that later fails the download of whatever depends on the outputs.
    ///
    /// # Safety
    /// The regions must be this device's and match the [`KernelSpec`]. Nobody else may touch the
    /// outputs meanwhile, and they may overlap no input, except that in host memory the first
    /// output may be exactly an input for which [`Prim::may_overwrite`] holds.
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()>;

    /// What it rounds its operands to, of all that its spec permits.
    fn precision(&self) -> Precision {
        Precision::Float32
    }
}

/// A device's own representation of an allocation.
pub trait DeviceMemory: Any + Send + Sync {
    /// Starts to read all of it, after the work launched so far.
    fn download(&self) -> Download;

    /// What a download would say about the work behind this memory, without the download. It is
    /// `None` if that work is known to be sound, and starts nothing until it is polled.
    fn check(&self) -> Option<Check> {
        None
    }

    /// That of [its device](Device::recovery).
    fn recovery(&self) -> Option<&dyn Recovery> {
        None
    }
}

/// An allocation on a device that does not use host memory.
pub struct DeviceBuffer {
    pub memory: Box<dyn DeviceMemory>,
    pub byte_len: usize,
    /// Kept for small integer tensors, which ops read as axes and shapes.
    pub host_copy: OnceLock<HostBuffer>,
}

impl DeviceBuffer {
    /// The device's own representation, if it is a `T`.
    pub fn memory_as<T: DeviceMemory>(&self) -> Option<&T> {
        let memory: &dyn Any = &*self.memory;
        memory.downcast_ref()
    }
}

/// The memory of a tensor of numbers. Cloning shares it.
#[derive(Clone)]
pub enum Buffer {
    Host(HostBuffer),
    Device(Arc<DeviceBuffer>),
}

impl Buffer {
    pub fn on_device(memory: impl DeviceMemory, byte_len: usize) -> Buffer {
        let memory = Box::new(memory);
        Buffer::Device(Arc::new(DeviceBuffer { memory, byte_len, host_copy: OnceLock::new() }))
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        match self {
            Buffer::Host(buffer) => buffer.byte_len(),
            Buffer::Device(buffer) => buffer.byte_len,
        }
    }

    /// The bytes, if the host has them.
    #[inline]
    pub fn on_host(&self) -> Option<&HostBuffer> {
        match self {
            Buffer::Host(buffer) => Some(buffer),
            Buffer::Device(buffer) => buffer.host_copy.get(),
        }
    }

    /// Whether a kernel may overwrite it unnoticed.
    #[inline]
    pub fn is_exclusive(&self) -> bool {
        match self {
            Buffer::Host(buffer) => buffer.is_exclusive(),
            Buffer::Device(_) => false,
        }
    }

    /// The whole buffer as a kernel's operand.
    #[inline]
    pub fn region(&self) -> Region<'_> {
        match self {
            Buffer::Host(buffer) => Region::part_of(buffer, 0, buffer.byte_len()),
            Buffer::Device(buffer) => Region::Device(buffer),
        }
    }

    pub(crate) fn same_bytes(&self, other: &Buffer) -> bool {
        match (self.on_host(), other.on_host(), self, other) {
            (Some(a), Some(b), ..) => a.as_ptr() == b.as_ptr() || a.bytes() == b.bytes(),
            (.., Buffer::Device(a), Buffer::Device(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

/// A range of bytes that a kernel reads or writes: a whole buffer, or a part of a plan's arena.
#[derive(Clone, Copy)]
pub enum Region<'a> {
    Host { data: *mut u8, len: usize },
    Device(&'a DeviceBuffer),
}

impl Region<'_> {
    /// `len` bytes of `buffer`, from `offset`.
    #[inline]
    pub fn part_of(buffer: &HostBuffer, offset: usize, len: usize) -> Region<'_> {
        Region::Host { data: buffer.as_ptr().wrapping_add(offset), len }
    }
}
