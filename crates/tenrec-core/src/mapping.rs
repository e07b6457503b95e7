//! Weights that stay in their file. Processes share such memory, and it leaves a process once a
//! kernel has packed it.

use std::fs::File;

use crate::{Buffer, HostBuffer, Result, Value};

impl HostBuffer {
    /// `len` bytes of `file`. It is `None` outside Unix, where a mapped file cannot be replaced.
    ///
    /// # Safety
    /// The file must hold those bytes, and keep them as they are while the buffer lives. `offset`
    /// must be aligned for the elements.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub unsafe fn mapped(file: &File, offset: u64, len: usize) -> Option<Result<HostBuffer>> {
        #[cfg(not(unix))]
        return None;
        // SAFETY: as the caller promises, and the mapping lends its own memory.
        #[cfg(unix)]
        Some(unsafe {
            let mapping = memmap2::MmapOptions::new().offset(offset).len(len).map(file);
            let lend =
                |it: memmap2::Mmap| HostBuffer::borrowed(it.as_ptr().cast_mut(), len, Box::new(it));
            // The pages are read-only, so a client that may write must get a copy.
            mapping.map_err(Into::into).and_then(lend).and_then(HostBuffer::frozen)
        })
    }

    /// Gives up the pages of a [mapped](Self::mapped) buffer. Those that are read again come back.
    pub fn page_out(&self) {
        #[cfg(unix)]
        if let Some(mapping) = self.lender_as::<memmap2::Mmap>() {
            // SAFETY: the mapping is shared and read-only, so its content stays the file's.
            _ = unsafe { mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

impl Value {
    /// See [`HostBuffer::page_out`].
    pub fn page_out(&self) {
        self.buffer().and_then(Buffer::on_host).into_iter().for_each(HostBuffer::page_out);
    }
}
