//! The memory for plans' intermediates, which is kept between runs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::atomic::AtomicCell;
use tenrec_core::{HostBuffer, Result};

/// One huge call must not pin its memory.
const MAX_SPARE_BYTES: usize = 512 << 20;
/// More threads than this rarely run plans on one device at once.
const MAX_SPARE: usize = 128;

/// Shared by all plans, so memory follows the largest plan and not their number. It has no lock.
pub(crate) struct ArenaPool {
    spare: [AtomicCell<Option<HostBuffer>>; MAX_SPARE],
    /// How many of the cells have ever been needed.
    used: AtomicUsize,
    spare_bytes: AtomicUsize,
}

impl Default for ArenaPool {
    fn default() -> ArenaPool {
        let (used, spare_bytes) = Default::default();
        ArenaPool { spare: [const { AtomicCell::new(None) }; MAX_SPARE], used, spare_bytes }
    }
}

impl ArenaPool {
    fn pop(&self) -> Option<HostBuffer> {
        let arena = self.spare[..self.used.load(Relaxed)].iter().find_map(AtomicCell::take)?;
        self.spare_bytes.fetch_sub(arena.byte_len(), Relaxed);
        Some(arena)
    }

    /// Memory that only the caller uses until it [gives it back](Self::give_back).
    ///
    /// # Safety
    /// The content is unspecified: a kernel must write it before anything reads it.
    pub unsafe fn take(&self, bytes: usize) -> Result<HostBuffer> {
        let spare = self.pop().filter(|arena| arena.byte_len() >= bytes);
        // SAFETY: the caller's promise.
        spare.map_or_else(|| unsafe { HostBuffer::uninit(bytes) }, Ok)
    }

    /// The latest arena is the next to be taken, as it is the likeliest to be in a cache.
    pub fn give_back(&self, mut arena: HostBuffer) {
        if self.spare_bytes.fetch_add(arena.byte_len(), Relaxed) + arena.byte_len()
            <= MAX_SPARE_BYTES
        {
            for (index, cell) in self.spare.iter().enumerate() {
                let Some(earlier) = cell.swap(Some(arena)) else {
                    self.used.fetch_max(index + 1, Relaxed);
                    return;
                };
                arena = earlier;
            }
        }
        self.spare_bytes.fetch_sub(arena.byte_len(), Relaxed);
    }

    pub fn clear(&self) {
        while self.pop().is_some() {}
    }
}
