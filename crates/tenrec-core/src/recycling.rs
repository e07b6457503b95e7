//! An allocator for Tenrec's own binaries, which keeps a few freed blocks of middling size.
//!
//! glibc hands such blocks back to the system, and the next run then faults them in again, which can
//! triple its time. Its thresholds belong to the host process, so they are left alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// The powers of two between which sizes are kept.
const SMALLEST: u32 = 15;
const LARGEST: u32 = 23;
/// The size classes in each doubling.
const STEPS: usize = 4;
const CLASSES: usize = (LARGEST - SMALLEST) as usize * STEPS;
const BLOCKS_PER_CLASS: usize = 4;
const MAX_KEPT_BYTES: usize = 16 << 20;
/// What every `malloc` gives.
const ALIGNMENT: usize = 2 * size_of::<usize>();

/// The system's allocator, behind a cache that has no lock.
pub struct RecyclingAllocator {
    kept: [[AtomicPtr<u8>; BLOCKS_PER_CLASS]; CLASSES],
    kept_bytes: AtomicUsize,
}

/// The class of `layout`, and the layout of that class's blocks.
#[inline]
fn class_of(layout: Layout) -> Option<(usize, Layout)> {
    let last = layout.size().wrapping_sub(1);
    if !((1 << SMALLEST)..(1 << LARGEST)).contains(&last) || layout.align() > ALIGNMENT {
        return None;
    }
    let step = (1 << last.ilog2()) / STEPS;
    let class = (last.ilog2() - SMALLEST) as usize * STEPS + last / step - STEPS;
    Some((class, Layout::from_size_align((last / step + 1) * step, ALIGNMENT).ok()?))
}

impl RecyclingAllocator {
    /// Keeps nothing yet.
    pub const fn empty() -> RecyclingAllocator {
        let kept = [const { [const { AtomicPtr::new(null_mut()) }; BLOCKS_PER_CLASS] }; CLASSES];
        RecyclingAllocator { kept, kept_bytes: AtomicUsize::new(0) }
    }

    fn take(&self, class: usize, block: Layout) -> Option<*mut u8> {
        let mut taken = self.kept[class].iter().map(|slot| slot.swap(null_mut(), AcqRel));
        let data = taken.find(|data| !data.is_null())?;
        self.kept_bytes.fetch_sub(block.size(), Relaxed);
        Some(data)
    }

    /// Returns whether there was room for it.
    fn keep(&self, class: usize, block: Layout, data: *mut u8) -> bool {
        let fill =
            |slot: &AtomicPtr<u8>| slot.compare_exchange(null_mut(), data, AcqRel, Relaxed).is_ok();
        let fits =
            self.kept_bytes.fetch_add(block.size(), Relaxed) + block.size() <= MAX_KEPT_BYTES;
        let is_kept = fits && self.kept[class].iter().any(fill);
        if !is_kept {
            self.kept_bytes.fetch_sub(block.size(), Relaxed);
        }
        is_kept
    }
}

// SAFETY: every block comes from the system and goes back to it under one layout, its class's if it
// has one. That is large and aligned enough for the whole class, and a slot hands a block out once.
unsafe impl GlobalAlloc for RecyclingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((class, block)) = class_of(layout) else { return System.alloc(layout) };
            self.take(class, block).unwrap_or_else(|| System.alloc(block))
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a kept block has room for its class.
        unsafe {
            let Some((class, block)) = class_of(layout) else { return System.alloc_zeroed(layout) };
            let kept = self.take(class, block).inspect(|data| data.write_bytes(0, layout.size()));
            kept.unwrap_or_else(|| System.alloc_zeroed(block))
        }
    }

    #[inline]
    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match class_of(layout) {
                Some((class, block)) if self.keep(class, block, data) => {}
                class => System.dealloc(data, class.map_or(layout, |(_, block)| block)),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, data: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, which includes that the new layout is valid.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, layout.align());
            match (class_of(layout), class_of(new)) {
                (None, None) => System.realloc(data, layout, size),
                (from, to) if from == to => data,
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(data, layout.size().min(size));
                        self.dealloc(data, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(size: usize) -> Layout {
        Layout::array::<u8>(size).unwrap()
    }

    #[test]
    fn a_class_holds_its_sizes_with_little_waste() {
        for size in (1..9 << 20).step_by(1021).chain([32 << 10, (32 << 10) + 1, 8 << 20]) {
            if let Some((class, block)) = class_of(bytes(size)) {
                assert!(class < CLASSES && (size..=size + size / STEPS).contains(&block.size()));
                assert_eq!(class_of(block), Some((class, block)));
            }
        }
    }

    #[test]
    fn a_freed_block_comes_back_zeroed_and_keeps_its_content_as_it_grows() {
        static HEAP: RecyclingAllocator = RecyclingAllocator::empty();
        // SAFETY: each block is used within its size, and freed under its layout.
        unsafe {
            let first = HEAP.alloc(bytes(100_000));
            first.write_bytes(7, 100_000);
            HEAP.dealloc(first, bytes(100_000));
            let second = HEAP.alloc_zeroed(bytes(99_000));
            assert_eq!((second, *second.add(98_999)), (first, 0));
            *second.add(5) = 9;
            let grown = HEAP.realloc(second, bytes(99_000), 20 << 20);
            assert_eq!(*grown.add(5), 9);
            HEAP.dealloc(grown, bytes(20 << 20));
        }
        assert_eq!(HEAP.kept_bytes.load(Relaxed), 112 << 10);
    }
}
