//! The one way to a driver: batched, counted, retried when memory runs out, and closed by a loss.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenrec_core::{Code, Download, Error, HostBuffer, Result, ensure, err};

use crate::pool::{Block, Pool, padded, size_class};
use crate::{Counters, Dispatch, Driver, Limits, Settings};

pub(crate) struct Queue {
    pub driver: Arc<dyn Driver>,
    pub limits: Limits,
    pub counters: Arc<Counters>,
    pub pool: Arc<Pool>,
    cap: Option<u64>,
    batch: Mutex<Vec<Dispatch>>,
    batch_size: usize,
    submitted: AtomicU64,
    /// Latched, since drivers report a loss only once, or forget it.
    loss: OnceLock<String>,
}

impl Queue {
    pub fn new(driver: Arc<dyn Driver>, settings: &Settings) -> Queue {
        Queue {
            limits: settings.limits.as_ref().unwrap_or(&driver.info().limits).clone(),
            cap: settings.memory_cap.into_iter().chain(driver.info().memory).min(),
            batch_size: driver.batch_size(),
            driver,
            counters: settings.counters.clone(),
            pool: Arc::default(),
            batch: Mutex::default(),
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
        if !bytes.is_empty() {
            self.with_room(|| self.driver.write(&block.buffer, bytes))?;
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
        passes: impl Iterator<Item = Dispatch>,
        blocks: impl Iterator<Item = &'a Block>,
    ) -> Result<()> {
        self.ensure_open()?;
        let batch = &mut *self.batch.lock();
        if batch.len() >= self.batch_size {
            self.submit(batch)?;
        }
        let (earlier, number) = (batch.len(), self.submitted.load(Relaxed) + 1);
        batch.extend(passes);
        blocks.for_each(|block| block.busy_until.store(number, Relaxed));
        self.counters.add(|counts| counts.launches += (batch.len() - earlier) as u64);
        Ok(())
    }

    pub fn flush(&self) -> Result<()> {
        self.ensure_open()?;
        self.submit(&mut self.batch.lock())
    }

    /// What could not be submitted stays queued, so a passing shortage of memory loses nothing.
    fn submit(&self, batch: &mut Vec<Dispatch>) -> Result<()> {
        if !batch.is_empty() {
            let _span = tracing::debug_span!("submit", passes = batch.len()).entered();
            let mut attempt = || self.driver.submit(batch).map_err(|error| self.judge(error));
            attempt().or_else(|error| match error.code() {
                Code::ResourceExhausted => {
                    self.pool.empty();
                    attempt()
                }
                _ => Err(error),
            })?;
            self.counters.add(|counts| counts.submissions += 1);
        }
        self.submitted.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Starts to read `block`. The result counts only if the device is still alive afterwards.
    pub fn read(self: &Arc<Queue>, block: Arc<Block>, bytes: usize) -> Download {
        if bytes == 0 {
            return Box::pin(std::future::ready(HostBuffer::zeroed(0)));
        }
        let started = self.flush().map(|()| self.driver.read(&block.buffer, bytes));
        let queue = self.clone();
        let read = async move {
            let mut read = started?.await;
            if read.as_ref().is_err_and(|error| error.code() == Code::ResourceExhausted) {
                queue.pool.empty();
                read = queue.driver.read(&block.buffer, bytes).await;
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
