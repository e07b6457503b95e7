//! The wrapper as its owner sees it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use tenrec_core::{Buffer, Device, Recovery, Result, ensure, err};

use crate::journal::Origin;
use crate::state::State;
use crate::{Backup, Budget, Reports};

/// A device on its way. An error means that it is gone, and work moves to the CPU.
pub type Reopening = Pin<Box<dyn Future<Output = Result<Arc<dyn Device>>> + Send>>;

/// Opens the device again. Neither it nor its future may use the [`Recovering`], which is locked.
pub type Reopen = Box<dyn FnMut() -> Reopening + Send>;

#[derive(Clone)]
pub struct Settings {
    /// What messages call the device.
    pub name: String,
    /// What reports call it.
    pub full_name: String,
    /// Where its losses go. Devices may share that.
    pub reports: Arc<Reports>,
    /// Keeps no journal. After a loss, everything on the device is an error that names the loss.
    pub fail_fast: bool,
    /// How often the device is reopened without a result reaching the host in between.
    pub retries: u32,
    pub budget: Budget,
    /// Whether [`Reopen`] and downloads never leave a future pending. Every handle of a lost device
    /// is then dropped before it is reopened, which Direct3D 12 insists on.
    pub reopens_at_once: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            name: "the GPU".into(),
            full_name: "GPU:0".into(),
            reports: Arc::default(),
            fail_fast: false,
            retries: 3,
            budget: Budget::default(),
            reopens_at_once: false,
        }
    }
}

/// What being able to recover has cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub journal_bytes: usize,
    pub peak_journal_bytes: usize,
    pub checkpoints: u64,
    /// By checkpoints and replays, not by the program's own downloads.
    pub bytes_read_back: u64,
}

/// A [`Device`] whose buffers survive the loss of the device inside it. Cloning shares it.
#[derive(Clone)]
pub struct Recovering(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub kind: String,
    pub state: Mutex<State>,
    is_on_cpu: AtomicBool,
    reports: Arc<Reports>,
    waiters: Arc<Waiters>,
}

/// The tasks that wait for a recovery or a checkpoint. Whichever runs first carries it on.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Wake for Waiters {
    fn wake(self: Arc<Waiters>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// While it lives, no checkpoint starts. See [`Recovering::hold_checkpoints`].
#[must_use]
pub struct CheckpointsHeld {
    device: Recovering,
}

impl Drop for CheckpointsHeld {
    fn drop(&mut self) {
        self.device.0.state.lock().holds -= 1;
    }
}

impl Recovering {
    /// `cpu` takes over when `reopen` fails or the retries are spent.
    pub fn new(
        device: Arc<dyn Device>,
        reopen: Reopen,
        cpu: Arc<dyn Device>,
        settings: Settings,
    ) -> Recovering {
        Recovering(Arc::new(Shared {
            kind: device.kind().into(),
            reports: settings.reports.clone(),
            state: Mutex::new(State::new(device, reopen, cpu, settings)),
            is_on_cpu: AtomicBool::new(false),
            waiters: Arc::default(),
        }))
    }

    /// Does `work`, and then as much of a recovery or a checkpoint as needs no waiting.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let (was_idle, generation) = (state.is_idle(), state.generation);
        let result = work(&mut state);
        if was_idle && state.is_idle() && state.settled.is_empty() {
            return result;
        }
        let waker = Waker::from(self.0.waiters.clone());
        let is_done = state.advance(&mut Context::from_waker(&waker)).is_ready();
        self.0.is_on_cpu.store(state.is_on_cpu, Relaxed);
        if !state.settled.is_empty() {
            self.0.reports.post(state.settled.drain(..));
        }
        let is_news = is_done || state.generation != generation;
        drop(state);
        if is_news {
            waker.wake();
        }
        result
    }

    /// Waits until `is_reached`, carrying on what is under way.
    pub(crate) async fn until(&self, is_reached: impl Fn(&State) -> bool) {
        poll_fn(|cx| {
            let mut waiters = self.0.waiters.0.lock();
            if !waiters.iter().any(|waker| waker.will_wake(cx.waker())) {
                waiters.push(cx.waker().clone());
            }
            drop(waiters);
            self.with(|_| ());
            if is_reached(&self.0.state.lock()) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        // A caller that never had to wait would stay on the list.
        self.0.waiters.wake_by_ref();
    }

    /// Looks for a loss, and waits until the device works again or has failed for good. Call it
    /// when the platform announces a loss, and then [deliver](Reports::deliver) the reports.
    pub async fn recover(&self) {
        self.with(|state| state.device.loss().map(|reason| state.lose(reason)));
        self.until(State::is_settled).await;
    }

    /// Reads back every live value that the host lacks, even while checkpoints are held.
    pub async fn checkpoint(&self) {
        self.until(State::is_idle).await;
        self.with(State::start_checkpoint);
        self.until(State::is_idle).await;
    }

    /// Keeps launches from reading anything back, except to recover. The journal grows meanwhile,
    /// so this is for the length of a call or a frame.
    pub fn hold_checkpoints(&self) -> CheckpointsHeld {
        self.0.state.lock().holds += 1;
        CheckpointsHeld { device: self.clone() }
    }

    /// Does `work` for a caller that cannot wait. A download that it polls and that is not ready
    /// gets its value from the CPU, which computes it from the journal.
    pub fn hurry<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.state.lock().is_hurried = true;
        let result = work();
        self.0.state.lock().is_hurried = false;
        result
    }

    /// Continues on `device`: instead of waiting for [`Reopen`], after a move to the CPU, or in
    /// place of a device whose loss has not shown yet.
    pub fn hand_over(&self, device: Arc<dyn Device>) -> Result<()> {
        self.with(|state| state.hand_over(device))
    }

    #[inline]
    pub fn reports(&self) -> &Reports {
        &self.0.reports
    }

    pub fn usage(&self) -> Usage {
        let state = self.0.state.lock();
        Usage { journal_bytes: state.journal.totals().bytes, ..state.usage }
    }

    /// The wrapped device, which is a lost one until it has been replaced.
    pub fn inner_device(&self) -> Arc<dyn Device> {
        self.0.state.lock().device.clone()
    }

    /// The wrapped device's memory for one of our buffers. It must not be written. This is
    /// `Unavailable` while a recovery waits, and host memory after a move to the CPU.
    pub fn inner_buffer(&self, buffer: &Buffer) -> Result<Buffer> {
        let id = self.id_of(buffer.region())?;
        self.with(|_| ());
        loop {
            if let Some(inner) = self.with(|state| state.attempt(|state| state.resident(id)))? {
                return Ok(inner);
            }
            let is_repaired = self.0.state.lock().is_working();
            ensure!(is_repaired, Unavailable, "the device was lost, and is not back yet");
        }
    }

    /// One of our buffers for `inner`, which the wrapped device made of the application's memory.
    /// After a loss it is `DataLoss`, and so is what was computed from it since the last checkpoint.
    pub fn adopt(&self, inner: Buffer) -> Result<Buffer> {
        self.adopt_with_backup(inner, None)
    }

    /// Like [`adopt`](Self::adopt), but a loss asks `backup` first.
    pub fn adopt_with_backup(&self, inner: Buffer, backup: Option<Backup>) -> Result<Buffer> {
        let byte_len = inner.byte_len();
        let id = self.with(|state| {
            let add = |state: &mut State| {
                ensure!(state.device.holds(&inner), "the memory belongs to another device");
                Ok(state.journal.add(byte_len, Origin::Borrowed(backup), Some(inner)))
            };
            state.attempt(add)?.ok_or_else(|| err!(DataLoss, "the memory's device was lost"))
        })?;
        Ok(self.buffer(id, byte_len))
    }
}

impl Recovery for Recovering {
    fn is_on_cpu(&self) -> bool {
        self.0.is_on_cpu.load(Relaxed)
    }

    fn lose(&self, reason: &str) -> bool {
        self.with(|state| state.lose(reason.into()))
    }

    fn report(&self) {
        if self.0.reports.has_news() {
            self.0.reports.deliver();
        }
    }
}
