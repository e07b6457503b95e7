//! The one way to a driver: batched, counted, retried when memory runs out, and closed by a loss.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_core::{Code, Download, Error, HostBuffer, Result, ensure, err};
use tenrec_kernels::Pass;

use crate::pool::{Block, Pool, padded, size_class};
use crate::serial::{self, Serial};
use crate::{Budget, Counters, Dispatch, Driver, Limits, Settings, budget};

/// Uploads wait in a driver's staging memory for a submission. This many bytes get one of their own.
const MAX_STAGED: usize = 32 << 20;

pub(crate) struct Queue {
    pub driver: Arc<dyn Driver>,
    pub limits: Limits,
    pub counters: Arc<Counters>,
    pub pool: Arc<Pool>,
    cap: Option<u64>,
    batch: Mutex<Batch>,
    batch_sizes: [usize; 2],
    budget: Arc<Budget>,
    usual_work: u64,
    /// The work of the heaviest submission so far.
    heaviest: AtomicU64,
    submitted: AtomicU64,
    /// Latched, since drivers report a loss only once, or forget it.
    loss: OnceLock<String>,
}

/// What waits for the next submission.
#[derive(Default)]
struct Batch {
    dispatches: Vec<Dispatch>,
    work: u64,
    uploaded_bytes: usize,
    /// How many dispatches fill it.
    size: usize,
    /// Whether the last attempt to submit it ran out of memory.
    is_stalled: bool,
    serial: Option<Serial>,
}

impl Queue {
    pub fn new(driver: Arc<dyn Driver>, settings: &Settings) -> Queue {
        let batch_sizes = driver.batch_sizes();
        Queue {
            limits: settings.limits.as_ref().unwrap_or(&driver.info().limits).clone(),
            cap: settings.memory_cap.into_iter().chain(driver.info().memory).min(),
            batch_sizes,
            budget: settings.budget.clone(),
            usual_work: settings.work_cap.unwrap_or_else(|| budget::usual(driver.info())),
            heaviest: AtomicU64::new(0),
            driver,
            counters: settings.counters.clone(),
            pool: Arc::default(),
            batch: Mutex::new(Batch { size: batch_sizes[0], ..Batch::default() }),
            submitted: AtomicU64::new(0),
            loss: OnceLock::new(),
        }
    }

    pub fn loss(&self) -> Option<&str> {
        let reported = || self.driver.loss().map(|reason| self.lose(reason));
        self.loss.get().map(String::as_str).or_else(reported)
    }

    fn lose(&self, reason: String) -> &str {
        self.loss.get_or_init(|| {
            tracing::warn!(device = %self.driver.info(), reason, "the device is lost");
            self.budget.note_loss(self.heaviest.load(Relaxed));
            reason
        })
    }

    fn unavailable(&self, reason: &str) -> Error {
        err!(Unavailable, "{} is lost: {reason}", self.driver.info())
    }

    /// Fails if a loss has been noticed. It does not ask the driver.
    pub fn ensure_open(&self) -> Result<()> {
        self.loss.get().map_or(Ok(()), |reason| Err(self.unavailable(reason)))
    }

    pub fn ensure_alive(&self) -> Result<()> {
        self.loss().map_or(Ok(()), |reason| Err(self.unavailable(reason)))
    }

    /// What a driver's error means. After one that it does not promise to survive, nobody knows
    /// what its buffers hold, so that is a loss.
    fn judge(&self, error: Error) -> Error {
        match (self.loss(), error.code()) {
            (Some(reason), _) => self.unavailable(reason),
            (None, Code::ResourceExhausted | Code::FailedPrecondition) => error,
            (None, _) => self.unavailable(self.lose(error.message().into())),
        }
    }

    /// Does `work`, and once more with the spare memory released if memory ran out.
    fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        self.ensure_open()?;
        match work().map_err(|error| self.judge(error)) {
            Err(error) if error.code() == Code::ResourceExhausted => {
                // Queued passes keep their buffers alive.
                self.flush()?;
                self.pool.empty();
                work().map_err(|error| self.judge(error))
            }
            result => result,
        }
    }

    /// Memory for a pass to write. Earlier passes may still use it, since they run first.
    pub fn allocate(&self, bytes: usize) -> Result<Block> {
        self.block(bytes as u64, u64::MAX)
    }

    fn block(&self, bytes: u64, submitted: u64) -> Result<Block> {
        let (info, largest) = (self.driver.info(), self.limits.buffer_bytes / 16 * 16);
        ensure!(
            bytes <= largest,
            ResourceExhausted,
            "cannot allocate {bytes} bytes on {info}: its largest buffer has {largest}"
        );
        let capacity = size_class(bytes).min(largest);
        if let Some(block) = self.pool.take(capacity, submitted) {
            return Ok(block);
        }
        let cap = self.cap.unwrap_or(u64::MAX);
        let allocated = self.with_room(|| {
            ensure!(self.pool.reserve(capacity, cap), ResourceExhausted, "the cap is {cap}");
            self.driver.allocate(capacity).inspect_err(|_| self.pool.cancel(capacity))
        });
        let buffer = allocated.map_err(|error| match error.code() {
            Code::ResourceExhausted => error.within(format_args!(
                "cannot allocate {bytes} bytes on {info}, where {} are in use",
                self.pool.used()
            )),
            _ => error,
        })?;
        self.counters.add(|counts| counts.allocations += 1);
        Ok(self.pool.block(buffer, capacity))
    }

    /// Memory that may be written ahead of the queued passes.
    pub fn allocate_idle(&self, bytes: usize) -> Result<Block> {
        self.block(bytes as u64, self.submitted.load(Relaxed))
    }

    pub fn upload(&self, bytes: &[u8]) -> Result<Block> {
        let _span = tracing::debug_span!("upload", bytes = bytes.len()).entered();
        let block = self.allocate_idle(bytes.len())?;
        for (offset, part) in (0..).step_by(MAX_STAGED).zip(bytes.chunks(MAX_STAGED)) {
            self.with_room(|| {
                let batch = &mut *self.batch.lock();
                if batch.uploaded_bytes >= MAX_STAGED {
                    self.submit(batch)?;
                }
                self.driver.write(&block.buffer, offset, part)?;
                batch.uploaded_bytes += if self.is_proven() { part.len() } else { 0 };
                Ok(())
            })?;
        }
        self.counters.add(|counts| {
            counts.uploads += 1;
            counts.uploaded_bytes += padded(bytes.len() as u64);
        });
        Ok(block)
    }

    /// Queues passes that use `blocks`.
    pub fn push<'a>(
        &self,
        mut passes: impl Iterator<Item = (Dispatch, &'a Pass)>,
        blocks: impl Iterator<Item = &'a Block>,
    ) -> Result<()> {
        self.ensure_open()?;
        let (batch, most) = (&mut *self.batch.lock(), self.budget.get(self.usual_work));
        let mut launches = 0;
        let mut add = |dispatch, work: u64| {
            let is_full = batch.dispatches.len() >= batch.size;
            if is_full || batch.work > 0 && batch.work + work > most {
                self.submit(batch)?;
                batch.size = (2 * batch.size).min(self.batch_sizes[1]);
            }
            batch.dispatches.push(dispatch);
            (batch.work, launches) = (batch.work + work, launches + 1);
            Ok(())
        };
        let outcome = passes
            .try_for_each(|(whole, pass)| budget::split(whole, pass, most, &self.limits, &mut add));
        let number = self.submitted.load(Relaxed) + 1;
        blocks.for_each(|block| block.busy_until.store(number, Relaxed));
        self.counters.add(|counts| counts.launches += launches);
        outcome
    }

    pub fn flush(&self) -> Result<()> {
        self.ensure_open()?;
        self.submit(&mut self.batch.lock())
    }

    /// Whether each submission ends with a [`Serial`] number.
    fn is_proven(&self) -> bool {
        serial::is_needed(self.driver.info())
    }

    /// Does `work` for a submission, and once more with the spare memory released if memory ran out.
    fn twice<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut attempt = || work().map_err(|error| self.judge(error));
        attempt().or_else(|error| match error.code() {
            Code::ResourceExhausted => {
                self.pool.empty();
                attempt()
            }
            _ => Err(error),
        })
    }

    /// What could not be submitted stays queued, so a passing shortage of memory loses nothing.
    /// A lasting one would fail every later read, and so is a loss.
    fn submit(&self, batch: &mut Batch) -> Result<()> {
        if !batch.dispatches.is_empty() || batch.uploaded_bytes > 0 {
            let _span = tracing::debug_span!("submit", passes = batch.dispatches.len()).entered();
            if self.is_proven() {
                let serial = match &mut batch.serial {
                    Some(serial) => serial,
                    none => none.insert(self.twice(|| Serial::new(&*self.driver))?),
                };
                batch.dispatches.push(serial.advance());
            }
            self.heaviest.fetch_max(batch.work, Relaxed);
            let outcome = self.twice(|| self.driver.submit(&mut batch.dispatches));
            let stalls = outcome.as_ref().is_err_and(|it| it.code() == Code::ResourceExhausted);
            if std::mem::replace(&mut batch.is_stalled, stalls) && stalls {
                return Err(self.unavailable(self.lose("its queued work finds no memory".into())));
            }
            outcome?;
            (batch.work, batch.uploaded_bytes) = (0, 0);
            self.budget.note_submission(self.usual_work);
            self.counters.add(|counts| counts.submissions += 1);
        }
        self.submitted.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Submits the work so far, and starts a read that fails unless all of that work was done.
    fn start_reading(&self, block: &Block, bytes: usize) -> Result<Download> {
        self.ensure_open()?;
        let batch = &mut *self.batch.lock();
        self.submit(batch)?;
        batch.size = self.batch_sizes[0];
        let Some(serial) = batch.serial.as_ref().filter(|_| self.is_proven()) else {
            return Ok(self.driver.read(&block.buffer, bytes));
        };
        let (buffer, expected) = serial.current();
        let read = self.driver.read_with_serial(&block.buffer, bytes, &buffer);
        Ok(Box::pin(async move {
            let (content, found) = read.await?;
            ensure!(found == expected, Unavailable, "it dropped a submission without a word");
            Ok(content)
        }))
    }

    /// Starts to read `block`. The result counts only if the device is still alive afterwards.
    pub fn read(self: &Arc<Queue>, block: Arc<Block>, bytes: usize) -> Download {
        if bytes == 0 {
            return Box::pin(std::future::ready(HostBuffer::zeroed(0)));
        }
        let (started, queue) = (self.start_reading(&block, bytes), self.clone());
        let read = async move {
            let mut read = started?.await;
            if read.as_ref().is_err_and(|error| error.code() == Code::ResourceExhausted) {
                queue.pool.empty();
                read = queue.start_reading(&block, bytes)?.await;
            }
            let content = read.map_err(|error| queue.judge(error))?;
            queue.ensure_alive()?;
            queue.counters.add(|counts| {
                counts.reads += 1;
                counts.read_bytes += bytes as u64;
            });
            Ok(content)
        };
        Box::pin(tracing::Instrument::instrument(read, tracing::debug_span!("download", bytes)))
    }
}
