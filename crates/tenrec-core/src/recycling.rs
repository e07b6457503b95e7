//! The allocator of the C library and the Python module. It keeps freed blocks of middling size.
//!
//! glibc hands such blocks back to the system, and the next run then faults them in again, which can
//! triple its time. Its thresholds belong to the host process, so they are left alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The powers of two between which sizes are kept.
const SMALLEST: u32 = 15;
const LARGEST: u32 = 23;
/// The size classes in each doubling.
const STEPS: usize = 4;
const CLASSES: usize = (LARGEST - SMALLEST) as usize * STEPS;
/// Each thread keeps to one set of lists, since a block from another core's cache is slow to reuse.
/// A block returns to the set that it came from, or a thread that makes results would never get any.
const SETS: usize = 64;
/// As much as glibc keeps once its own thresholds have risen.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// What every `malloc` gives.
const ALIGNMENT: usize = 2 * size_of::<usize>();

/// The system's allocator, behind a cache. A thread that finds the cache busy goes around it.
pub struct RecyclingAllocator(Mutex<Cache>);

/// Sets of lists of free blocks, with a list for each class.
struct Cache {
    lists: [Link; SETS * CLASSES],
    bytes: usize,
}

// SAFETY: the cache owns its blocks.
unsafe impl Send for Cache {}

type Link = Option<NonNull<Free>>;

/// What the start of a free block holds.
struct Free {
    next: Link,
    layout: Layout,
}

impl Cache {
    fn pop(&mut self, list: usize) -> Option<(*mut u8, Layout)> {
        let first = self.lists[list]?;
        // SAFETY: `keep` wrote it, and the block is the cache's.
        let Free { next, layout } = unsafe { first.read() };
        self.lists[list] = next;
        self.bytes -= layout.size();
        Some((first.as_ptr().cast(), layout))
    }

    fn release_all(&mut self) {
        for list in 0..self.lists.len() {
            while let Some((data, layout)) = self.pop(list) {
                // SAFETY: the system made it with that layout.
                unsafe { System.dealloc(data, tagged(layout)) };
            }
        }
    }
}

fn own_set() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SET: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SETS);
    SET.with(|set| *set)
}

/// A class's block, followed by a byte that names its set.
fn tagged(block: Layout) -> Layout {
    Layout::from_size_align(block.size() + 1, ALIGNMENT).unwrap_or(block)
}

/// A new block for the calling thread's set.
fn make(block: Layout, allocate: unsafe fn(&System, Layout) -> *mut u8) -> *mut u8 {
    // SAFETY: the layout is not empty, and has room for the tag.
    unsafe {
        let data = allocate(&System, tagged(block));
        if !data.is_null() {
            data.add(block.size()).write(own_set() as u8);
        }
        data
    }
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
        RecyclingAllocator(Mutex::new(Cache { lists: [None; SETS * CLASSES], bytes: 0 }))
    }

    fn take(&self, class: usize) -> Option<*mut u8> {
        Some(self.0.try_lock().ok()?.pop(own_set() * CLASSES + class)?.0)
    }

    /// Returns whether it took the block.
    ///
    /// # Safety
    /// `data` must be an unused block from [`make`], with the `layout` of `class`.
    unsafe fn keep(&self, class: usize, layout: Layout, data: *mut u8) -> bool {
        let Ok(mut cache) = self.0.try_lock() else { return false };
        // Starting afresh keeps sizes that are no longer in use from filling the cache.
        if cache.bytes + layout.size() > MAX_KEPT_BYTES {
            cache.release_all();
        }
        // SAFETY: `make` put the tag there.
        let set = usize::from(unsafe { *data.add(layout.size()) });
        let list = &mut cache.lists[set * CLASSES + class];
        // SAFETY: the caller's promise, and every class is large and aligned enough.
        unsafe { data.cast::<Free>().write(Free { next: *list, layout }) };
        *list = NonNull::new(data.cast());
        cache.bytes += layout.size();
        true
    }
}

// SAFETY: every block comes from the system and goes back to it under one layout, its class's if it
// has one. That is large and aligned enough for the whole class, and a list hands a block out once.
unsafe impl GlobalAlloc for RecyclingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((class, block)) = class_of(layout) else { return System.alloc(layout) };
            self.take(class).unwrap_or_else(|| make(block, System::alloc))
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise, and a kept block has room for its class.
        unsafe {
            let Some((class, block)) = class_of(layout) else { return System.alloc_zeroed(layout) };
            let kept = self.take(class).inspect(|data| data.write_bytes(0, layout.size()));
            kept.unwrap_or_else(|| make(block, System::alloc_zeroed))
        }
    }

    #[inline]
    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match class_of(layout) {
                Some((class, block)) if self.keep(class, block, data) => {}
                class => System.dealloc(data, class.map_or(layout, |(_, block)| tagged(block))),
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
        assert_eq!(HEAP.0.lock().unwrap().bytes, 112 << 10);
    }

    #[test]
    fn a_block_returns_to_the_thread_that_made_it() {
        static HEAP: RecyclingAllocator = RecyclingAllocator::empty();
        // SAFETY: each block is freed once, under its layout.
        let allocate = || unsafe { HEAP.alloc(bytes(100_000)) }.expose_provenance();
        // SAFETY: as above.
        let free =
            |at| unsafe { HEAP.dealloc(std::ptr::with_exposed_provenance_mut(at), bytes(100_000)) };
        let first = allocate();
        std::thread::spawn(move || free(first)).join().unwrap();
        assert_eq!(allocate(), first);
    }

    #[test]
    fn many_blocks_of_one_size_are_kept_in_place_of_stale_ones() {
        static HEAP: RecyclingAllocator = RecyclingAllocator::empty();
        // SAFETY: each block is freed once, under its layout.
        let cycle = |count, size| unsafe {
            let mut blocks = Vec::from_iter((0..count).map(|_| HEAP.alloc(bytes(size))));
            blocks.iter().for_each(|&block| HEAP.dealloc(block, bytes(size)));
            blocks.sort();
            blocks
        };
        cycle(8, 8 << 20);
        assert_eq!(cycle(50, 160 << 10), cycle(50, 160 << 10));
        assert_eq!(HEAP.0.lock().unwrap().bytes, 50 * (160 << 10));
    }
}
