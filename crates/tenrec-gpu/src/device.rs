//! The [`Device`] that every driver becomes.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_core::{
    Buffer, Check, Device, DeviceBuffer, DeviceMemory, Download, HostBuffer, Kernel, KernelSpec,
    Result, err,
};

use crate::check::Flags;
use crate::kernel::GpuKernel;
use crate::packed::WeightCache;
use crate::pool::Block;
use crate::programs::Programs;
use crate::queue::Queue;
use crate::tuning::Tuner;
use crate::{Counts, Driver, Info, Limits, Resource, Settings, Tile, first_use};

/// A driver's context as a device. Once it is lost it stays so: open another.
pub struct Gpu {
    queue: Arc<Queue>,
    programs: Programs,
    tuner: Tuner,
    weights: WeightCache,
    /// Those of what was exported, for a later call to read.
    exported: Mutex<Flags>,
}

/// What a [`Gpu`]'s buffers are.
pub(crate) struct Memory {
    pub queue: Arc<Queue>,
    pub block: Arc<Block>,
    pub byte_len: usize,
    /// Set by the launch that writes it.
    pub flags: OnceLock<Flags>,
}

impl Memory {
    pub fn of<'a>(buffer: &'a DeviceBuffer, queue: &Arc<Queue>) -> Result<&'a Memory> {
        let memory = buffer.memory_as::<Memory>().filter(|it| Arc::ptr_eq(&it.queue, queue));
        memory.ok_or_else(|| err!("the tensor is not on {}", queue.driver.info()))
    }
}

impl DeviceMemory for Memory {
    fn download(&self) -> Download {
        let content = self.queue.read(self.block.clone(), self.byte_len);
        let verdict = self.flags.get().cloned().unwrap_or_default().read(&self.queue);
        Box::pin(async move {
            let content = content.await?;
            verdict.await.map(|()| content)
        })
    }

    fn check(&self) -> Option<Check> {
        let flags = self.flags.get().filter(|flags| flags.may_be_raised())?.clone();
        let queue = self.queue.clone();
        Some(Box::pin(async move { flags.read(&queue).await }))
    }
}

impl Gpu {
    pub fn new(driver: Arc<dyn Driver>, settings: &Settings) -> Gpu {
        let queue = Arc::new(Queue::new(driver, settings));
        let (tuner, weights, exported) = Default::default();
        Gpu { programs: Programs::new(queue.clone(), settings), queue, tuner, weights, exported }
    }

    pub fn info(&self) -> &Info {
        self.queue.driver.info()
    }

    /// Those in force, which settings may have lowered.
    pub fn limits(&self) -> &Limits {
        &self.queue.limits
    }

    pub fn counts(&self) -> Counts {
        self.queue.counters.get()
    }

    /// How many bytes live tensors take.
    pub fn memory_in_use(&self) -> u64 {
        self.queue.pool.used()
    }

    /// The driver, if it is a `T`.
    pub fn driver_as<T: Driver>(&self) -> Option<&T> {
        (&*self.queue.driver as &dyn Any).downcast_ref()
    }

    /// Like [`Device::prepare`], which is what [`Device::supports`] tries. The error says why not.
    pub(crate) fn kernel(&self, spec: &KernelSpec<'_>) -> Result<GpuKernel> {
        let kernel = self.kernel_with_tile(spec, self.tile(spec))?;
        first_use::check(self, &self.programs.settings, spec.prim.name(), &kernel.recipe)?;
        Ok(kernel)
    }

    /// `None` leaves the choice to the recipe.
    fn tile(&self, spec: &KernelSpec<'_>) -> Option<Tile> {
        let settings = &self.programs.settings;
        // A browser can neither wait for a read nor trust its clock.
        let may_time =
            !cfg!(target_arch = "wasm32") && spec.validate().is_ok() && !self.limits().is_processor;
        let timed = || {
            let problem = tenrec_kernels::recipe(spec, self.limits())?.problem?;
            self.tuner.tile(self, settings, problem)
        };
        settings.tile.or_else(|| may_time.then(timed).flatten())
    }

    /// Its shaders have not been checked against the CPU.
    pub(crate) fn kernel_with_tile(
        &self,
        spec: &KernelSpec<'_>,
        tile: Option<Tile>,
    ) -> Result<GpuKernel> {
        GpuKernel::new(spec, tile, &self.queue, &self.programs, &self.weights)
    }

    fn buffer(&self, block: Block, byte_len: usize) -> Buffer {
        let (queue, block, flags) = (self.queue.clone(), Arc::new(block), OnceLock::new());
        Buffer::on_device(Memory { queue, block, byte_len, flags }, byte_len)
    }

    /// A new buffer that `fill` writes through the driver's own API, as from a host's texture.
    pub fn import(
        &self,
        byte_len: usize,
        fill: impl FnOnce(&Resource) -> Result<()>,
    ) -> Result<Buffer> {
        self.queue.ensure_alive()?;
        self.check_exported()?;
        let block = self.queue.allocate_idle(byte_len)?;
        let filled = fill(&block.buffer);
        self.queue.ensure_alive().and(filled).map(|()| self.buffer(block, byte_len))
    }

    /// A driver's buffer that the pool does not own, without a copy. It must have room for
    /// `byte_len` rounded up to 16, and stay unchanged while it is in use.
    pub fn adopt(&self, buffer: Resource, byte_len: usize) -> Buffer {
        self.buffer(Block::foreign(buffer), byte_len)
    }

    /// Submits the work so far, and lets `read` read `buffer` through the driver's own API.
    /// It does not wait to hear of a fault such as an index out of range: a later call reports that.
    pub fn export<T>(
        &self,
        buffer: &Buffer,
        read: impl FnOnce(&Resource) -> Result<T>,
    ) -> Result<T> {
        let Buffer::Device(buffer) = buffer else { return Err(err!("the tensor is on the host")) };
        let memory = Memory::of(buffer, &self.queue)?;
        let flags = memory.flags.get().cloned().unwrap_or_default();
        self.check_exported().and(flags.verdict())?;
        self.queue.flush()?;
        let result = read(&memory.block.buffer);
        self.exported.lock().extend(flags.iter());
        self.queue.ensure_alive().and(result)
    }

    /// Reports, once, a fault in the work behind an earlier export.
    fn check_exported(&self) -> Result<()> {
        let flags = &mut *self.exported.lock();
        flags.advance(&self.queue);
        let verdict = flags.verdict().inspect_err(|_| flags.forget_raised());
        verdict.map_err(|error| error.within("an earlier copy to the application is not valid"))
    }
}

impl Device for Gpu {
    fn kind(&self) -> &str {
        "GPU"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        let Buffer::Device(buffer) = buffer else { return false };
        buffer.memory_as::<Memory>().is_some_and(|memory| Arc::ptr_eq(&memory.queue, &self.queue))
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(self.buffer(self.queue.allocate(bytes)?, bytes))
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        Ok(self.buffer(self.queue.upload(bytes.bytes())?, bytes.bytes().len()))
    }

    /// It compiles, since a shader that the driver rejects is not supported. Any other trouble,
    /// such as a loss, is for `prepare` to report.
    fn supports(&self, spec: &KernelSpec<'_>) -> bool {
        !self.kernel(spec).is_err_and(|error| error.code() == tenrec_core::Code::Unimplemented)
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(self.kernel(spec)?))
    }

    fn flush(&self) -> Result<()> {
        self.queue.flush().and_then(|()| self.check_exported())
    }

    fn loss(&self) -> Option<String> {
        self.queue.loss().map(String::from)
    }
}
