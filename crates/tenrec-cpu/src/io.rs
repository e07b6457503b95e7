//! The memory that kernels work on: their operands as typed slices, and scratch space.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;
use tenrec_core::{HostBuffer, Region, Result};

/// The start and the element count of a host region.
#[inline]
fn parts<T>(region: &Region<'_>) -> (*mut T, usize) {
    match *region {
        Region::Host { data, len } if len > 0 => (data.cast(), len / size_of::<T>()),
        _ => (NonNull::dangling().as_ptr(), 0),
    }
}

/// # Safety
/// The region must be valid, aligned for `T`, and not written while the slice is in use.
#[inline]
pub(crate) unsafe fn input<'a, T: Pod>(region: &Region<'a>) -> &'a [T] {
    let (data, len) = parts(region);
    // SAFETY: the caller vouches for the region.
    unsafe { slice::from_raw_parts(data, len) }
}

/// Elements, perhaps uninitialised, of which each task of a job writes its own part.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a, T> {
    data: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a mutable slice, and its users keep their parts disjoint.
unsafe impl<T: Send> Send for Shared<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    #[inline]
    pub(crate) fn new(slice: &'a mut [T]) -> Shared<'a, T> {
        Shared { data: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// Unlike a slice, it may be made again while parts of the region are in use.
    ///
    /// # Safety
    /// The region must be valid and aligned for `T`.
    #[inline]
    pub(crate) unsafe fn of(region: &Region<'a>) -> Shared<'a, T> {
        let (data, len) = parts(region);
        Shared { data, len, borrow: PhantomData }
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.data
    }

    #[inline]
    pub(crate) fn range(&self, range: Range<usize>) -> Shared<'a, T> {
        assert!(range.start <= range.end && range.end <= self.len);
        Shared { data: self.data.wrapping_add(range.start), len: range.len(), ..*self }
    }

    /// # Safety
    /// Nobody else may touch `range` while the slice is in use.
    #[inline]
    pub(crate) unsafe fn part(&self, range: Range<usize>) -> &'a mut [MaybeUninit<T>] {
        let Shared { data, len, .. } = self.range(range);
        // SAFETY: the range lies inside the elements, and the caller has it to itself.
        unsafe { slice::from_raw_parts_mut(data.cast(), len) }
    }
}

impl<'a, T: Pod> Shared<'a, T> {
    /// A part that is set to zeros.
    ///
    /// # Safety
    /// As for [`part`](Self::part).
    #[inline]
    pub(crate) unsafe fn zeroed(&self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the caller has the range to itself, and zeros are valid elements.
        unsafe {
            let part = self.part(range);
            part.fill(MaybeUninit::zeroed());
            part.assume_init_mut()
        }
    }

    /// Copies `elements` to the part from `start` on.
    ///
    /// # Safety
    /// Nobody else may touch that part meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, start: usize, elements: &[T]) {
        // SAFETY: as the caller promises.
        unsafe { self.part(start..start + elements.len()) }.write_copy_of_slice(elements);
    }
}

thread_local! {
    /// A stack, so that a kernel's n-th request gets the same warm memory every time.
    static SPARE: RefCell<Vec<HostBuffer>> = const { RefCell::new(Vec::new()) };
}

/// Temporary elements of unspecified value, aligned to 64 bytes. Each thread recycles its own.
pub(crate) struct Scratch<T> {
    buffer: Option<HostBuffer>,
    elements: *mut [T],
}

impl<T: Pod> Scratch<T> {
    pub(crate) fn new(len: usize) -> Result<Scratch<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let buffer = match spare.filter(|buffer| buffer.bytes().len() >= bytes) {
            Some(buffer) => buffer,
            None => HostBuffer::zeroed(bytes)?,
        };
        let elements = std::ptr::slice_from_raw_parts_mut(buffer.as_ptr().cast(), len);
        Ok(Scratch { buffer: Some(buffer), elements })
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the elements lie in the buffer, which is initialised and ours alone.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.elements }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        const LARGEST_KEPT: usize = 16 << 20;
        if let Some(buffer) = self.buffer.take().filter(|kept| kept.bytes().len() <= LARGEST_KEPT) {
            // A thread that is shutting down just frees it.
            _ = SPARE.try_with(|spare| spare.borrow_mut().push(buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use tenrec_core::Code;

    use super::*;

    #[test]
    fn scratch_memory_is_recycled_but_never_shared() {
        let (outer, inner) = (Scratch::<f32>::new(100).unwrap(), Scratch::<u8>::new(9).unwrap());
        let address = outer.as_ptr().addr();
        assert!(address % 64 == 0 && address != inner.as_ptr().addr());
        drop((inner, outer));
        assert_eq!(Scratch::<f64>::new(50).unwrap().as_ptr().addr(), address);
        assert_eq!(Scratch::<f64>::new(usize::MAX).err().unwrap().code(), Code::ResourceExhausted);
    }
}
