//! A device with memory of its own that fails when told to.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};

use tenrec_core::{
    Buffer, Device, DeviceMemory, Download, Error, HostBuffer, Kernel, KernelSpec, Region, Result,
    bail, ensure,
};
use tenrec_cpu::Cpu;

/// What outlasts a device: the dice, and the counts.
#[derive(Default)]
pub struct World {
    /// One call in this many loses the device, and half of those do not say so.
    pub odds: Mutex<Option<(u32, fastrand::Rng)>>,
    pub is_gone: AtomicBool,
    pub is_full: AtomicBool,
    /// As in Direct3D 12, no device can be opened while a handle of the last one lives.
    pub has_one_device: AtomicBool,
    /// While set, downloads and reopening wait for [`World::deliver`].
    pub is_slow: AtomicBool,
    pub losses: AtomicUsize,
    pub launches: AtomicUsize,
    pub bytes_read: AtomicUsize,
    pub buffers: AtomicUsize,
    deliveries: AtomicUsize,
    waiting: Mutex<Vec<Waker>>,
    newest: Mutex<std::sync::Weak<Life>>,
}

struct Life {
    world: Arc<World>,
    is_lost: AtomicBool,
}

#[derive(Clone)]
pub struct Mock(Arc<Life>);

struct Memory {
    bytes: HostBuffer,
    /// A bad index is reported late, as on a GPU.
    fault: OnceLock<Error>,
    device: Mock,
}

struct MockKernel(Box<dyn Kernel>, Mock);

impl World {
    pub fn open(self: &Arc<World>) -> Result<Arc<dyn Device>> {
        ensure!(!self.is_gone.load(SeqCst), NotFound, "no such device");
        let is_held = self.newest.lock().unwrap().strong_count() > 0;
        ensure!(!(is_held && self.has_one_device.load(SeqCst)), Unavailable, "it was removed");
        let life = Arc::new(Life { world: self.clone(), is_lost: AtomicBool::new(false) });
        *self.newest.lock().unwrap() = Arc::downgrade(&life);
        Ok(Arc::new(Mock(life)))
    }

    pub fn crash(&self) {
        let newest = self.newest.lock().unwrap().upgrade();
        if newest.is_some_and(|life| !life.is_lost.swap(true, SeqCst)) {
            self.losses.fetch_add(1, SeqCst);
        }
    }

    pub fn deliver(&self) {
        self.deliveries.fetch_add(1, SeqCst);
        std::mem::take(&mut *self.waiting.lock().unwrap()).into_iter().for_each(Waker::wake);
    }

    pub fn delay(self: &Arc<World>) -> impl Future<Output = ()> + Send + use<> {
        let (world, asked) = (self.clone(), self.deliveries.load(SeqCst));
        std::future::poll_fn(move |cx| {
            if !world.is_slow.load(SeqCst) || world.deliveries.load(SeqCst) > asked {
                return Poll::Ready(());
            }
            world.waiting.lock().unwrap().push(cx.waker().clone());
            Poll::Pending
        })
    }
}

impl Mock {
    fn alive(&self) -> Result<()> {
        self.loss().map_or(Ok(()), |reason| bail!(Unavailable, "{reason}"))
    }

    fn call(&self) -> Result<()> {
        self.alive()?;
        let mut odds = self.0.world.odds.lock().unwrap();
        let Some((odds, dice)) = &mut *odds else { return Ok(()) };
        if dice.u32(..*odds) > 0 {
            return Ok(());
        }
        self.0.world.crash();
        if dice.bool() { self.alive() } else { Ok(()) }
    }

    fn memory<'a>(&self, region: &Region<'a>) -> &'a Memory {
        let Region::Device(buffer) = *region else { panic!("host memory") };
        let memory = buffer.memory_as::<Memory>().unwrap();
        assert!(Arc::ptr_eq(&memory.device.0, &self.0), "an older device's memory");
        memory
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.device.0.world.buffers.fetch_sub(1, SeqCst);
    }
}

impl DeviceMemory for Memory {
    fn download(&self) -> Download {
        let (device, world) = (self.device.clone(), &self.device.0.world);
        world.bytes_read.fetch_add(self.bytes.bytes().len(), SeqCst);
        let (started, delay, fault) = (device.call(), world.delay(), self.fault.get().cloned());
        let bytes = fault.map_or_else(|| HostBuffer::copy_of(self.bytes.bytes()), Err);
        Box::pin(async move {
            delay.await;
            started.and(device.alive()).and(bytes)
        })
    }
}

impl Device for Mock {
    fn kind(&self) -> &str {
        "MOCK"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        let Buffer::Device(buffer) = buffer else { return false };
        buffer.memory_as::<Memory>().is_some_and(|memory| Arc::ptr_eq(&memory.device.0, &self.0))
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.upload(&HostBuffer::zeroed(bytes)?)
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        self.call()?;
        ensure!(!self.0.world.is_full.load(SeqCst), ResourceExhausted, "the device is full");
        self.0.world.buffers.fetch_add(1, SeqCst);
        let (bytes, len) = (HostBuffer::copy_of(bytes.bytes())?, bytes.bytes().len());
        Ok(Buffer::on_device(Memory { bytes, fault: OnceLock::new(), device: self.clone() }, len))
    }

    fn supports(&self, _: &KernelSpec<'_>) -> bool {
        true
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        self.call()?;
        Ok(Box::new(MockKernel(Cpu::new(Some(1)).prepare(spec)?, self.clone())))
    }

    fn flush(&self) -> Result<()> {
        self.call()
    }

    fn loss(&self) -> Option<String> {
        self.0.is_lost.load(SeqCst).then(|| "the mock crashed".into())
    }
}

impl Kernel for MockKernel {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        self.1.call()?;
        if self.1.loss().is_some() {
            return Ok(());
        }
        self.1.0.world.launches.fetch_add(1, SeqCst);
        let on_host = |region| {
            let bytes = &self.1.memory(region).bytes;
            Region::part_of(bytes, 0, bytes.bytes().len())
        };
        let [from, to] = [inputs, outputs].map(|all| Vec::from_iter(all.iter().map(on_host)));
        let inherited = inputs.iter().find_map(|input| self.1.memory(input).fault.get().cloned());
        // SAFETY: these are the caller's regions, at their real addresses.
        if let Some(fault) = inherited.or_else(|| unsafe { self.0.launch(&from, &to) }.err()) {
            outputs.iter().for_each(|x| _ = self.1.memory(x).fault.set(fault.clone()));
        }
        Ok(())
    }
}
