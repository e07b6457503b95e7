//! How kernels spread their work over a device's threads.

use std::ops::Range;
use std::sync::OnceLock;

use tenrec_core::Result;

use crate::{Cpu, pool};

/// Tasks per thread: enough for a fast thread to relieve a slow one.
const SPLITS: usize = 4;

/// The `index`th of `parts` runs of nearly equal length that cover `0..len`.
#[inline]
pub(crate) fn split(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (each, rest) = (len / parts, len % parts);
    let start = |index: usize| each * index + (rest as u64 * index as u64 / parts as u64) as usize;
    start(index)..start(index + 1)
}

impl Cpu {
    /// The device with no more threads than can each get `grain` of `work`. Waking another thread
    /// pays from about two microseconds of work.
    #[inline]
    pub(crate) fn limited(&self, work: usize, grain: usize) -> Cpu {
        Cpu { threads: self.threads.min(work / grain.max(1)).max(1), ..*self }
    }

    /// Calls `task` once for each index below `tasks`. Number tasks in the order of their data:
    /// each thread starts on its own run of indices, the same in every job.
    #[inline]
    pub(crate) fn for_each(&self, tasks: usize, task: impl Fn(usize) + Sync) {
        if tasks == 1 { task(0) } else { pool::run(self.threads, tasks, &task) }
    }

    /// Like [`for_each`](Self::for_each). Of several errors, any one is returned.
    #[inline]
    pub(crate) fn try_for_each(
        &self,
        tasks: usize,
        task: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let failure = OnceLock::new();
        self.for_each(tasks, |index| _ = task(index).map_err(|error| failure.set(error)));
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Into how many runs of at least `grain` items `len` items are best cut.
    #[inline]
    pub(crate) fn parts(&self, len: usize, grain: usize) -> usize {
        let most = len / grain.max(1);
        match self.threads.min(most) {
            0 | 1 => 1,
            threads => threads * SPLITS.min(most / threads),
        }
    }

    /// Covers `0..len` with calls of `task`, each for at least `grain` items unless it gets all.
    #[inline]
    pub(crate) fn for_ranges(&self, len: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
        match self.parts(len, grain) {
            1 => task(0..len),
            parts => self.for_each(parts, |index| task(split(len, parts, index))),
        }
    }

    /// Like [`for_ranges`](Self::for_ranges). Of several errors, any one is returned.
    #[inline]
    pub(crate) fn try_for_ranges(
        &self,
        len: usize,
        grain: usize,
        task: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        match self.parts(len, grain) {
            1 => task(0..len),
            parts => self.try_for_each(parts, |index| task(split(len, parts, index))),
        }
    }
}
