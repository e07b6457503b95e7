//! A cap on the host memory that the tensors of a process hold.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Result, err};

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static USED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count against the cap until this is dropped.
#[derive(Default)]
pub struct Charge(usize);

impl Charge {
    /// Sets the cap for the whole process. There is none at first.
    pub fn set_limit(bytes: usize) {
        LIMIT.store(bytes, Relaxed);
    }

    /// Without a cap nothing is counted, which keeps small ops away from a shared counter.
    #[inline]
    pub(crate) fn is_capped() -> bool {
        LIMIT.load(Relaxed) != usize::MAX
    }

    #[inline]
    pub fn new(bytes: usize) -> Result<Charge> {
        if Charge::is_capped() { Charge::within_cap(bytes) } else { Ok(Charge(0)) }
    }

    #[cold]
    fn within_cap(bytes: usize) -> Result<Charge> {
        let limit = LIMIT.load(Relaxed);
        let add = |used: usize| used.checked_add(bytes).filter(|&total| total <= limit);
        USED.fetch_update(Relaxed, Relaxed, add).map(|_| Charge(bytes)).map_err(|used| {
            err!(ResourceExhausted, "cannot allocate {bytes} bytes: {used} of {limit} are in use")
        })
    }

    /// For memory that has been taken already. If it passes the cap, the next charge fails.
    pub(crate) fn regardless(bytes: usize) -> Charge {
        if !Charge::is_capped() {
            return Charge(0);
        }
        USED.fetch_add(bytes, Relaxed);
        Charge(bytes)
    }

    #[inline]
    pub(crate) fn grow(&mut self, bytes: usize) -> Result<()> {
        Charge::new(bytes).map(|more| self.absorb(more))
    }

    #[inline]
    pub(crate) fn absorb(&mut self, mut other: Charge) {
        self.0 += std::mem::take(&mut other.0);
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        if self.0 != 0 {
            USED.fetch_sub(self.0, Relaxed);
        }
    }
}
