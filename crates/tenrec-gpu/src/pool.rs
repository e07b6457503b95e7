//! Device memory that is used again, within a cap.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Resource;

const SMALLEST: u64 = 256;
/// Spare memory may always reach this, and beyond it the most that was ever in use.
const SPARE_ALLOWANCE: u64 = 64 << 20;

/// The size of a buffer as shaders see it.
pub(crate) fn padded(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(16)
}

/// Eight sizes per doubling: few enough to meet again, and at most an eighth is wasted.
pub(crate) fn size_class(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(SMALLEST))
}

/// A buffer that is in use. Dropping it returns it to its pool.
pub(crate) struct Block {
    pub buffer: Resource,
    capacity: u64,
    /// Its place in the order of allocation.
    number: u64,
    /// How many batches must have been submitted for no queued pass to use it.
    pub busy_until: AtomicU64,
    pool: Weak<Pool>,
}

impl Block {
    /// Somebody else's buffer, which no pool takes.
    pub fn foreign(buffer: Resource) -> Block {
        Block { buffer, capacity: 0, number: 0, busy_until: AtomicU64::new(0), pool: Weak::new() }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let state = &mut *pool.0.lock();
        state.used -= self.capacity;
        state.spare += self.capacity;
        let (number, busy_until) = (self.number, self.busy_until.load(Relaxed));
        let spares = state.spares.entry(self.capacity).or_default();
        let position = spares.partition_point(|spare| spare.number > number);
        spares.insert(position, Spare { buffer: self.buffer.clone(), number, busy_until });
    }
}

struct Spare {
    buffer: Resource,
    number: u64,
    busy_until: u64,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// By capacity, the oldest last. Taking the oldest gives each run of a model the same buffers,
    /// whatever the order in which they came back, so that a driver can keep its bindings.
    spares: BTreeMap<u64, Vec<Spare>>,
    allocations: u64,
    used: u64,
    spare: u64,
    peak: u64,
}

impl Pool {
    /// A spare buffer that no batch after the first `submitted` uses.
    pub fn take(self: &Arc<Pool>, capacity: u64, submitted: u64) -> Option<Block> {
        let state = &mut *self.0.lock();
        let spares = state.spares.get_mut(&capacity)?;
        let position = spares.iter().rposition(|spare| spare.busy_until <= submitted)?;
        let Spare { buffer, number, busy_until } = spares.remove(position);
        state.spare -= capacity;
        state.used += capacity;
        state.peak = state.peak.max(state.used);
        Some(Block {
            buffer,
            capacity,
            number,
            busy_until: busy_until.into(),
            pool: Arc::downgrade(self),
        })
    }

    /// Books a buffer that is about to be allocated, unless that would exceed `cap`.
    pub fn reserve(&self, capacity: u64, cap: u64) -> bool {
        let state = &mut *self.0.lock();
        if state.spare > state.peak.max(SPARE_ALLOWANCE).saturating_mul(2) {
            (state.spares, state.spare) = (BTreeMap::new(), 0);
        }
        let fits = state.used + state.spare + capacity <= cap;
        if fits {
            state.used += capacity;
            state.peak = state.peak.max(state.used);
        }
        fits
    }

    pub fn cancel(&self, capacity: u64) {
        self.0.lock().used -= capacity;
    }

    /// The block for a buffer that was [reserved](Self::reserve).
    pub fn block(self: &Arc<Pool>, buffer: Resource, capacity: u64) -> Block {
        let state = &mut *self.0.lock();
        state.allocations += 1;
        let number = state.allocations;
        Block {
            buffer,
            capacity,
            number,
            busy_until: AtomicU64::new(0),
            pool: Arc::downgrade(self),
        }
    }

    /// Releases every spare buffer.
    pub fn empty(&self) {
        let state = &mut *self.0.lock();
        (state.spares, state.spare) = (BTreeMap::new(), 0);
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_wastes_at_most_an_eighth() {
        for bytes in (0..40).flat_map(|bits| [(1u64 << bits) - 1, 1 << bits, (1 << bits) + 1]) {
            let class = size_class(bytes);
            assert!(class >= padded(bytes) && class.is_multiple_of(16), "{bytes}");
            assert!(class - bytes <= (bytes / 8).max(SMALLEST), "{bytes}");
        }
    }

    #[test]
    fn a_buffer_that_a_queued_pass_uses_is_not_given_to_an_upload() {
        let pool = Arc::new(Pool::default());
        assert!(pool.reserve(256, 256) && !pool.reserve(256, 256));
        pool.block(Arc::new(()), 256).busy_until.store(1, Relaxed);
        assert!(pool.take(256, 0).is_none());
        assert!(pool.take(256, 1).is_some());
        assert_eq!(pool.used(), 0);
    }
}
