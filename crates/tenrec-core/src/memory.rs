//! Shared host memory whose allocation can fail without aborting the process.

use std::alloc::{self, Layout};
use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering, fence};

use crate::{Bytes, Charge, Error, Result, err};

/// A cache line, and what TensorFlow promises its C clients.
const ALIGNMENT: usize = 64;

/// Linux can back an aligned block of this size with one page. Filling it then takes one fault
/// instead of 512, and streaming weights from it misses the address cache as much less.
const HUGE_PAGE: usize = 2 << 20;

#[inline]
fn alignment_for(len: usize) -> usize {
    if cfg!(target_os = "linux") && len >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT }
}

/// Asks for huge pages behind the whole ones in a new block. A refusal changes nothing.
#[cold]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn prefer_huge_pages(data: *mut u8, len: usize) {
    // SAFETY: the advice changes no content, and the range is ours.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::madvise(data.cast(), len / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
}

fn out_of_memory(bytes: usize) -> Error {
    err!(ResourceExhausted, "cannot allocate {bytes} bytes of host memory")
}

/// An empty vector with room for `capacity` items. Use it wherever a user decides the size.
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let bytes = capacity.saturating_mul(size_of::<T>());
    Charge::new(bytes)?;
    items.try_reserve_exact(capacity).map_err(|_| out_of_memory(bytes))?;
    Ok(items)
}

/// `vec![item; count]`, but an error instead of an abort when memory runs out.
pub fn try_filled<T: Clone>(item: T, count: usize) -> Result<Vec<T>> {
    let mut items = try_with_capacity(count)?;
    items.resize(count, item);
    Ok(items)
}

/// Two promises about shared memory, of which only one can be made.
#[derive(Clone, Copy)]
pub(crate) enum Promise {
    /// It never changes.
    Frozen = 1,
    /// A client has its address, and may write there.
    Exposed = 2,
}

/// Leads the allocation, so that a tensor costs one `malloc`.
struct Header {
    holders: AtomicUsize,
    /// A [`Promise`], or 0.
    promise: AtomicU8,
    data: *mut u8,
    len: usize,
    layout: Layout,
    /// Keeps borrowed memory alive, and releases it when dropped.
    lender: Option<Box<dyn Any + Send + Sync>>,
    _charge: Charge,
}

/// Reference-counted bytes. Those that Tenrec allocates are aligned to 64.
pub struct HostBuffer(NonNull<Header>);

// SAFETY: the count is atomic, and safe code writes the bytes only through a unique buffer.
unsafe impl Send for HostBuffer {}
// SAFETY: as above.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    /// Allocates a header followed by `len` bytes. Asking for the header's alignment and aligning
    /// the data by hand keeps to the allocator's fast path.
    #[inline]
    fn allocate(len: usize, zeroed: bool) -> Result<HostBuffer> {
        let alignment = alignment_for(len);
        let _charge = Charge::new(len.saturating_add(size_of::<Header>() + ALIGNMENT))?;
        let size = len.saturating_add(size_of::<Header>() + alignment);
        let layout =
            Layout::from_size_align(size, align_of::<Header>()).map_err(|_| out_of_memory(len))?;
        // SAFETY: the layout is not empty, and the header and the data lie inside it.
        unsafe {
            let block = if zeroed { alloc::alloc_zeroed(layout) } else { alloc::alloc(layout) };
            let header = NonNull::new(block).ok_or_else(|| out_of_memory(len))?.cast::<Header>();
            let data = block.add(size_of::<Header>());
            let data = data.wrapping_add(data.addr().wrapping_neg() & (alignment - 1));
            if alignment == HUGE_PAGE {
                prefer_huge_pages(data, len);
            }
            let (holders, promise) = (AtomicUsize::new(1), AtomicU8::new(0));
            header.write(Header { holders, promise, data, len, layout, lender: None, _charge });
            Ok(HostBuffer(header))
        }
    }

    pub fn zeroed(len: usize) -> Result<HostBuffer> {
        HostBuffer::allocate(len, true)
    }

    /// # Safety
    /// Every byte must be written before it is read.
    #[inline]
    pub unsafe fn uninit(len: usize) -> Result<HostBuffer> {
        HostBuffer::allocate(len, false)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<HostBuffer> {
        // SAFETY: the copy fills the new buffer, which cannot overlap `bytes`.
        unsafe {
            let buffer = HostBuffer::uninit(bytes.len())?;
            buffer.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Ok(buffer)
        }
    }

    /// Wraps someone else's memory. Tenrec never writes to it, and drops `lender` when done.
    ///
    /// # Safety
    /// `data` must be non-null, aligned for the elements it will be read as, and readable for
    /// `len` bytes until `lender` is dropped.
    pub unsafe fn borrowed(
        data: *mut u8,
        len: usize,
        lender: Box<dyn Any + Send + Sync>,
    ) -> Result<HostBuffer> {
        let mut buffer = HostBuffer::allocate(0, false)?;
        // SAFETY: nobody else has the new header yet.
        let header = unsafe { buffer.0.as_mut() };
        (header.data, header.len) = (data, len);
        header.lender = Some(lender);
        Ok(buffer)
    }

    /// `bytes` themselves if they start at a multiple of `alignment`, and otherwise a copy.
    pub fn sharing(bytes: Bytes, alignment: usize) -> Result<HostBuffer> {
        if bytes.is_empty() || !bytes.as_ptr().addr().is_multiple_of(alignment) {
            return HostBuffer::copy_of(&bytes);
        }
        // SAFETY: the bytes never change, and stay where they are while they have a holder.
        unsafe { HostBuffer::borrowed(bytes.as_ptr().cast_mut(), bytes.len(), Box::new(bytes)) }
    }

    /// `range` of the bytes without a copy, if that keeps their alignment and they can be frozen.
    pub(crate) fn frozen_part(&self, range: Range<usize>) -> Option<HostBuffer> {
        let part = self.bytes().get(range)?;
        let is_shareable = self.header().lender.is_none() && part.as_ptr().addr() % ALIGNMENT == 0;
        // The part is a second holder from the start, so that a client's claim is not overruled.
        let whole =
            Some(self.clone()).filter(|whole| is_shareable && whole.promise(Promise::Frozen))?;
        // SAFETY: the bytes are aligned, and live as long as the whole.
        let part =
            unsafe { HostBuffer::borrowed(part.as_ptr().cast_mut(), part.len(), Box::new(whole)) };
        part.ok().filter(|part| part.promise(Promise::Frozen))
    }

    #[cfg(unix)]
    pub(crate) fn lender_as<T: Any>(&self) -> Option<&T> {
        self.header().lender.as_ref()?.downcast_ref()
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header lives as long as any holder.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.header().data
    }

    #[inline]
    pub fn byte_len(&self) -> usize {
        self.header().len
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the constructors guarantee `len` readable bytes.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.header().len) }
    }

    /// Whether Tenrec allocated the memory and nobody else holds it, so that it may be overwritten.
    #[inline]
    pub fn is_exclusive(&self) -> bool {
        self.header().lender.is_none() && self.header().holders.load(Ordering::Acquire) == 1
    }

    /// The same bytes under a promise that they never change: a copy, if a client may write to them.
    pub fn frozen(mut self) -> Result<HostBuffer> {
        self.make_promise(Promise::Frozen).map(|()| self)
    }

    /// Whether a client may write to the bytes at any time.
    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.header().promise.load(Ordering::Relaxed) == Promise::Exposed as u8
    }

    /// Makes `promise`, of a copy if need be.
    #[inline]
    pub(crate) fn make_promise(&mut self, promise: Promise) -> Result<()> {
        while !self.promise(promise) {
            *self = HostBuffer::copy_of(self.bytes())?;
        }
        Ok(())
    }

    /// Makes `promise`, unless another holder relies on the opposite one.
    #[inline]
    pub(crate) fn promise(&self, promise: Promise) -> bool {
        let (state, promise) = (&self.header().promise, promise as u8);
        if self.is_exclusive() {
            state.store(promise, Ordering::Relaxed);
            return true;
        }
        let earlier = state.compare_exchange(0, promise, Ordering::Relaxed, Ordering::Relaxed);
        earlier.is_ok() || earlier == Err(promise)
    }

    /// The bytes for writing, if the buffer [is exclusive](Self::is_exclusive).
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: this is the only holder, and it is borrowed mutably.
        self.is_exclusive()
            .then(|| unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.header().len) })
    }
}

impl AsRef<[u8]> for HostBuffer {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Clone for HostBuffer {
    #[inline]
    fn clone(&self) -> HostBuffer {
        self.header().holders.fetch_add(1, Ordering::Relaxed);
        HostBuffer(self.0)
    }
}

impl Drop for HostBuffer {
    #[inline]
    fn drop(&mut self) {
        // The only holder needs no atomic update, which is a large part of a small op's time.
        let holders = &self.header().holders;
        if holders.load(Ordering::Relaxed) != 1 && holders.fetch_sub(1, Ordering::Release) != 1 {
            return;
        }
        fence(Ordering::Acquire);
        // SAFETY: this was the last holder, and the block was allocated with this layout.
        unsafe {
            let header = self.0.read();
            alloc::dealloc(self.0.as_ptr().cast(), header.layout);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Code;

    #[test]
    fn only_an_unshared_buffer_can_be_written() {
        let mut buffer = HostBuffer::zeroed(3).unwrap();
        assert_eq!(buffer.as_ptr().addr() % ALIGNMENT, 0);
        let other = buffer.clone();
        assert!(buffer.bytes_mut().is_none());
        drop(other);
        assert_eq!(buffer.bytes_mut().unwrap(), [0, 0, 0]);
    }

    #[test]
    fn borrowed_memory_is_read_only_and_released_by_its_last_holder() {
        let memory = Arc::new([7u8; 4]);
        let data = memory.as_ptr().cast_mut();
        // SAFETY: the lender keeps the array alive.
        let mut buffer =
            unsafe { HostBuffer::borrowed(data, 4, Box::new(memory.clone())) }.unwrap();
        assert!(buffer.bytes_mut().is_none());
        assert_eq!((buffer.bytes(), Arc::strong_count(&memory)), (&[7u8; 4][..], 2));
        drop(buffer);
        assert_eq!(Arc::strong_count(&memory), 1);
    }

    #[test]
    fn bytes_are_shared_only_if_they_are_aligned() {
        let bytes = Bytes::from_owner(HostBuffer::copy_of(&[1, 2, 3, 4, 5, 6, 7, 8]).unwrap());
        for (start, is_shared) in [(4, true), (2, false)] {
            let part = bytes.slice(start..start + 4);
            let buffer = HostBuffer::sharing(part.clone(), 4).unwrap();
            assert_eq!(buffer.bytes(), part);
            assert_eq!(buffer.bytes().as_ptr() == part.as_ptr(), is_shared);
        }
    }

    #[test]
    fn an_absurd_allocation_is_an_error() {
        assert_eq!(HostBuffer::zeroed(usize::MAX).err().unwrap().code(), Code::ResourceExhausted);
        assert_eq!(try_filled(0u64, usize::MAX).unwrap_err().code(), Code::ResourceExhausted);
    }
}
