//! `TF_Buffer`: bytes, usually a serialized message.

use std::ptr;

use tenrec_core::try_with_capacity;

use crate::prelude::*;

/// Bytes, and the function that releases them, if any.
#[repr(C)]
pub struct TF_Buffer {
    pub data: *const c_void,
    pub length: usize,
    pub data_deallocator: Option<unsafe extern "C" fn(data: *mut c_void, length: usize)>,
}

unsafe extern "C" fn release_boxed(data: *mut c_void, length: usize) {
    drop(Box::from_raw(ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length)));
}

impl TF_Buffer {
    const EMPTY: TF_Buffer = TF_Buffer { data: ptr::null(), length: 0, data_deallocator: None };

    pub(crate) fn new(content: Vec<u8>) -> TF_Buffer {
        let length = content.len();
        let data = Box::into_raw(content.into_boxed_slice()).cast::<c_void>().cast_const();
        TF_Buffer { data, length, data_deallocator: Some(release_boxed) }
    }

    /// A serialized message, which the client deletes.
    pub(crate) fn of(message: &impl tenrec_proto::Message) -> *mut TF_Buffer {
        create(TF_Buffer::new(message.encode_to_vec()))
    }

    pub(crate) unsafe fn bytes(&self) -> Result<&[u8]> {
        bytes(self.data, self.length, "the buffer's data")
    }

    /// Puts `content` into a client's empty buffer.
    pub(crate) unsafe fn fill(buffer: *mut TF_Buffer, content: Vec<u8>) -> Result<()> {
        let buffer = arg_mut(buffer, "the buffer")?;
        ensure!(buffer.data.is_null(), "the buffer to fill must be empty");
        ptr::write(buffer, TF_Buffer::new(content));
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewBuffer() -> *mut TF_Buffer {
    create(TF_Buffer::EMPTY)
}

/// A buffer with a copy of the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewBufferFromString(
    data: *const c_void,
    length: usize,
) -> *mut TF_Buffer {
    quietly(|| {
        let mut copy = try_with_capacity(length)?;
        copy.extend_from_slice(bytes(data, length, "the data")?);
        Ok(create(TF_Buffer::new(copy)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteBuffer(buffer: *mut TF_Buffer) {
    if let Some(&TF_Buffer { data, length, data_deallocator: Some(release) }) = buffer.as_ref() {
        release(data.cast_mut(), length);
    }
    delete(buffer)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetBuffer(buffer: *mut TF_Buffer) -> TF_Buffer {
    if buffer.is_null() { TF_Buffer::EMPTY } else { buffer.read() }
}
