//! Makes any driver fail on cue, for tests.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_core::{Download, HostBuffer, Result, bail};

use crate::{Api, Dispatch, Driver, Info, Resource, SerialRead, Source};

/// A kind of call to a [`Driver`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Allocate,
    Write,
    Compile,
    Submit,
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails, and so do all later calls to that driver.
    Loss,
    /// Like `Loss`, but submissions and reads pretend to succeed, and reads give zeros.
    SilentLoss,
    /// The second half of a submission does not run, and nothing says so. Later ones do.
    Kill,
    OutOfMemory,
    /// The call fails as with a shader that does not compile.
    Rejection,
    /// A read gives wrong numbers. Other calls are not affected.
    Corruption,
}

/// A schedule of faults. It outlasts the drivers that it [wraps](Self::wrap), so it can span a
/// device's reopening.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<Schedule>>);

#[derive(Default)]
struct Schedule {
    calls: Vec<Call>,
    /// Which calls count, how many more of them succeed, and what happens then.
    pending: Vec<(Option<Call>, u64, Fault)>,
    watchdog: Option<u64>,
}

impl Faults {
    pub fn wrap(&self, driver: Arc<dyn Driver>) -> Arc<dyn Driver> {
        Arc::new(Faulty { driver, faults: self.clone(), loss: OnceLock::new() })
    }

    /// Lets `after` more calls of this kind (or of any) succeed, and fails the next.
    pub fn inject(&self, kind: Option<Call>, after: u64, fault: Fault) {
        self.0.lock().pending.push((kind, after, fault));
    }

    /// From now on a submission with more than `most` workgroups, or texels in OpenGL, is a loss.
    pub fn watch(&self, most: u64) {
        self.0.lock().watchdog = Some(most);
    }

    /// How many injected faults have not happened yet.
    pub fn pending(&self) -> usize {
        self.0.lock().pending.len()
    }

    /// Withdraws the faults that have not happened yet.
    pub fn clear(&self) {
        self.0.lock().pending.clear();
    }

    /// Every call so far to a driver that was not lost.
    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().calls.clone()
    }

    fn next(&self, call: Call) -> Option<Fault> {
        let schedule = &mut *self.0.lock();
        schedule.calls.push(call);
        let mut due = None;
        schedule.pending.retain_mut(|(kind, after, fault)| {
            if kind.is_some_and(|kind| kind != call) {
                return true;
            }
            let Some(fewer) = after.checked_sub(1) else {
                due = Some(*fault);
                return false;
            };
            *after = fewer;
            true
        });
        due
    }
}

struct Faulty {
    driver: Arc<dyn Driver>,
    faults: Faults,
    loss: OnceLock<Fault>,
}

impl Faulty {
    /// Fails, or gives the fault that the call should hide.
    fn enter(&self, call: Call) -> Result<Option<Fault>> {
        let fault = self.loss.get().copied().or_else(|| self.faults.next(call));
        if let Some(fault @ (Fault::Loss | Fault::SilentLoss)) = fault {
            _ = self.loss.set(fault);
        }
        match fault {
            Some(Fault::Loss) => bail!(Unavailable, "an injected loss"),
            Some(Fault::OutOfMemory) => bail!(ResourceExhausted, "an injected lack of memory"),
            Some(Fault::Rejection) => bail!(Internal, "an injected rejection"),
            _ => Ok(fault),
        }
    }

    /// What a read gives in place of the truth.
    fn spoiled(&self, bytes: usize) -> Result<Option<HostBuffer>> {
        match self.enter(Call::Read)? {
            Some(Fault::Corruption) => HostBuffer::copy_of(&vec![0x55; bytes]).map(Some),
            Some(Fault::SilentLoss) => HostBuffer::zeroed(bytes).map(Some),
            _ => Ok(None),
        }
    }
}

impl Driver for Faulty {
    fn info(&self) -> &Info {
        self.driver.info()
    }

    fn allocate(&self, bytes: u64) -> Result<Resource> {
        self.enter(Call::Allocate)?;
        self.driver.allocate(bytes)
    }

    fn write(&self, buffer: &Resource, offset: usize, bytes: &[u8]) -> Result<()> {
        self.enter(Call::Write)?;
        self.driver.write(buffer, offset, bytes)
    }

    fn compile(&self, source: &Source, binary: Option<&[u8]>) -> Result<Resource> {
        self.enter(Call::Compile)?;
        self.driver.compile(source, binary)
    }

    fn binary(&self, program: &Resource) -> Option<Vec<u8>> {
        self.driver.binary(program)
    }

    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        let size = |it: &Dispatch| match self.info().api {
            Api::Gl => (it.output.bytes.end - it.output.bytes.start) / 16,
            _ => it.workgroups.iter().map(|&count| u64::from(count)).product(),
        };
        if self
            .faults
            .0
            .lock()
            .watchdog
            .is_some_and(|most| batch.iter().map(size).sum::<u64>() > most)
        {
            _ = self.loss.set(Fault::SilentLoss);
        }
        match self.enter(Call::Submit)? {
            Some(Fault::SilentLoss) => batch.clear(),
            Some(Fault::Kill) => batch.truncate(batch.len() / 2),
            _ => {}
        }
        self.driver.submit(batch)
    }

    fn read(&self, buffer: &Resource, bytes: usize) -> Download {
        let (spoiled, read) = (self.spoiled(bytes), self.driver.read(buffer, bytes));
        Box::pin(async move { Ok(spoiled?.unwrap_or(read.await?)) })
    }

    fn read_with_serial(&self, buffer: &Resource, bytes: usize, serial: &Resource) -> SerialRead {
        let spoiled = self.spoiled(bytes);
        let read = self.driver.read_with_serial(buffer, bytes, serial);
        Box::pin(async move {
            let (spoiled, (content, serial)) = (spoiled?, read.await?);
            Ok((spoiled.unwrap_or(content), serial))
        })
    }

    fn loss(&self) -> Option<String> {
        self.loss.get().map(|_| "an injected loss".into()).or_else(|| self.driver.loss())
    }
}
