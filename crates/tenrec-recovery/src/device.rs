//! The wrapper as the runtime sees it: buffers and kernels that are names in the journal.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tenrec_core::{
    Buffer, Check, Device, DeviceMemory, Download, HostBuffer, Kernel, KernelSpec, Precision,
    Recovery, Region, Result, err,
};

use crate::Recovering;
use crate::journal::{Id, Ids, Origin};
use crate::kept::Kept;
use crate::read_back::download;
use crate::revocable::Revocable;
use crate::spec::Spec;
use crate::state::State;

/// A download of at most this size is kept as its value's origin, which saves reading it twice.
/// Keeping a larger one would cost a copy whenever a client wants to write to it.
const KEPT_DOWNLOAD: usize = 64 << 10;

/// Keeps a value live.
struct Held {
    owner: Recovering,
    id: Id,
}

impl Held {
    fn in_region(region: Region<'_>) -> Option<&Held> {
        if let Region::Device(buffer) = region { buffer.memory_as() } else { None }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let memory = self.owner.0.state.lock().journal.release(self.id);
        // After the lock, as it may be the application's, with a callback.
        drop(memory);
    }
}

/// One try at reading a value.
enum Reading {
    Done(Result<HostBuffer>),
    /// From the device of this generation.
    Started(u64, Revocable<Download>),
    AfterRecovery,
}

impl Held {
    fn share(&self) -> Held {
        let id = self.owner.0.state.lock().journal.hold(self.id);
        Held { owner: self.owner.clone(), id }
    }

    /// Where to read the value, and the generation of the device. It is `None` during a recovery.
    fn source(&self) -> Result<Option<(u64, Buffer)>> {
        self.owner.with(|state| {
            state.check()?;
            Ok(match &state.journal.value(self.id)?.origin {
                Origin::Host(bytes) => {
                    Some((state.generation, Buffer::Host(bytes.buffer().clone())))
                }
                _ if state.is_working() => Some((state.generation, state.resident(self.id)?)),
                _ => None,
            })
        })
    }

    fn start_reading(&self) -> Reading {
        match self.source() {
            Ok(Some((_, Buffer::Host(bytes)))) => Reading::Done(Ok(bytes)),
            // Outside the lock, since it may block until the device is idle.
            Ok(Some((generation, buffer))) => {
                let download = download(&buffer);
                Reading::Started(generation, self.owner.0.state.lock().lend(generation, download))
            }
            Ok(None) => Reading::AfterRecovery,
            Err(error) => Reading::Done(Err(error)),
        }
    }

    /// Waits for `reading`, unless a caller in a hurry can have the value computed.
    async fn read(self, reading: Reading) -> Result<HostBuffer> {
        let mut download = pin!(self.finish_reading(reading));
        let compute = |state: &mut State| state.is_hurried.then(|| state.compute(self.id));
        poll_fn(|cx| match download.as_mut().poll(cx) {
            Poll::Pending => {
                let computed = compute(&mut self.owner.0.state.lock());
                computed.and_then(Result::transpose).map_or(Poll::Pending, Poll::Ready)
            }
            ready => ready,
        })
        .await
    }

    async fn finish_reading(&self, mut reading: Reading) -> Result<HostBuffer> {
        loop {
            match reading {
                Reading::Done(bytes) => return bytes,
                Reading::Started(generation, download) => match download.await {
                    None => {}
                    Some(Ok(bytes)) => {
                        return Ok(self.owner.with(|s| self.keep(s, generation, bytes)));
                    }
                    Some(Err(error)) => {
                        let is_loss =
                            |s: &mut State| s.generation != generation || s.is_loss(&error);
                        if !self.owner.with(is_loss) {
                            return Err(error);
                        }
                    }
                },
                Reading::AfterRecovery => {}
            }
            self.owner.until(State::is_settled).await;
            reading = self.start_reading();
        }
    }

    fn keep(&self, state: &mut State, generation: u64, bytes: HostBuffer) -> HostBuffer {
        if state.generation == generation {
            state.note_progress();
            if state.keeps_journal()
                && bytes.bytes().len() <= KEPT_DOWNLOAD
                && let Ok(kept) = bytes.clone().frozen()
            {
                state.journal.save(self.id, kept, false);
            }
        }
        bytes
    }
}

impl DeviceMemory for Held {
    fn download(&self) -> Download {
        Box::pin(self.share().read(self.start_reading()))
    }

    fn check(&self) -> Option<Check> {
        let inner = match self.source() {
            Ok(Some((_, Buffer::Host(_)))) => return None,
            Ok(Some((generation, Buffer::Device(inner)))) => {
                let check = inner.memory.check()?;
                Some(self.owner.0.state.lock().lend(generation, check))
            }
            Ok(None) | Err(_) => None,
        };
        let held = self.share();
        Some(Box::pin(async move {
            if let Some(inner) = inner
                && inner.await.is_some_and(|verdict| verdict.is_ok())
            {
                return Ok(());
            }
            // It may be a loss, which a download sees through.
            held.download().await.map(drop)
        }))
    }

    fn recovery(&self) -> Option<&dyn Recovery> {
        Some(&self.owner)
    }
}

struct Journalled {
    owner: Recovering,
    spec: Id,
    precision: Precision,
}

impl Drop for Journalled {
    fn drop(&mut self) {
        self.owner.0.state.lock().journal.specs.release(self.spec);
    }
}

impl Kernel for Journalled {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        let ids = |all: &[Region<'_>]| all.iter().map(|&x| self.owner.id_of(x)).collect();
        let (read, written): (Result<Ids>, Result<Ids>) = (ids(inputs), ids(outputs));
        // SAFETY: the caller's promise.
        self.owner.with(|state| unsafe { state.launch(self.spec, inputs, read?, written?) })
    }

    fn precision(&self) -> Precision {
        self.precision
    }
}

impl Recovering {
    /// Takes over the caller's hold on a value.
    pub(crate) fn buffer(&self, id: Id, byte_len: usize) -> Buffer {
        Buffer::on_device(Held { owner: self.clone(), id }, byte_len)
    }

    fn held<'a>(&self, region: Region<'a>) -> Option<&'a Held> {
        Held::in_region(region).filter(|held| Arc::ptr_eq(&held.owner.0, &self.0))
    }

    pub(crate) fn id_of(&self, region: Region<'_>) -> Result<Id> {
        self.held(region).map(|held| held.id).ok_or_else(|| err!("the tensor is on another device"))
    }

    /// A buffer for the value that `add` holds. Its device memory is made at once, so that a lack
    /// of it is reported by the op that asked.
    fn create(
        &self,
        byte_len: usize,
        add: impl FnOnce(&mut State) -> Result<Id>,
    ) -> Result<Buffer> {
        let (id, placed) = self.with(|state| {
            let id = add(state)?;
            Result::<_>::Ok((id, state.attempt(|state| state.resident(id))))
        })?;
        let buffer = self.buffer(id, byte_len);
        placed.map(|_| buffer)
    }
}

impl Device for Recovering {
    fn kind(&self) -> &str {
        &self.0.kind
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        self.held(buffer.region()).is_some()
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<Buffer> {
        // An empty buffer counts as written, though no kernel may ever run for it.
        let origin = if bytes == 0 {
            Origin::Host(Kept::new(HostBuffer::zeroed(0)?))
        } else {
            Origin::Unknown
        };
        self.create(bytes, |state| Ok(state.journal.add(bytes, origin, None)))
    }

    fn upload(&self, bytes: &HostBuffer) -> Result<Buffer> {
        let byte_len = bytes.bytes().len();
        self.create(byte_len, |state| match state.keeps_journal() {
            true => state.journal.add_host(bytes),
            false => {
                let resident = state.attempt(|state| state.device.upload(bytes))?;
                Ok(state.journal.add(byte_len, Origin::Unknown, resident))
            }
        })
    }

    fn supports(&self, spec: &KernelSpec<'_>) -> bool {
        loop {
            let device = self.inner_device();
            let (answer, loss, asked) =
                (device.supports(spec), device.loss(), Arc::downgrade(&device));
            drop(device);
            // The answer may depend on compiling, so a device that was lost meanwhile only guessed.
            let is_asked = |device: &Arc<_>| std::ptr::addr_eq(Arc::as_ptr(device), asked.as_ptr());
            let is_replaced = |reason| {
                self.with(|state| is_asked(&state.device) && state.lose(reason));
                !is_asked(&self.inner_device())
            };
            if !loss.is_some_and(is_replaced) {
                return answer;
            }
        }
    }

    fn prepare(&self, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
        let spec = Spec::new(spec);
        let spec = self.0.state.lock().journal.specs.add(spec);
        let mut kernel =
            Box::new(Journalled { owner: self.clone(), spec, precision: Precision::Float32 });
        let precision = Cell::new(kernel.precision);
        let compile = |state: &mut State| {
            let prepared = state.journal.specs.get(spec)?.kernel(&*state.device);
            prepared.map(|it| precision.set(it.precision()))
        };
        self.with(|state| state.attempt(compile))?;
        kernel.precision = precision.get();
        Ok(kernel)
    }

    fn flush(&self) -> Result<()> {
        self.with(|state| state.attempt(|state| state.device.flush())).map(drop)
    }

    /// Only a loss that is not repaired shows here.
    fn loss(&self) -> Option<String> {
        self.0.state.lock().check().err().map(|error| error.message().into())
    }

    fn recovery(&self) -> Option<&dyn Recovery> {
        Some(self)
    }
}
