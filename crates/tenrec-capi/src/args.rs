//! Checked access to what C passes. `what` names the argument in the error.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Display;

use tenrec_core::{Bytes, Error, PartialShape, Result, Shape, err, try_with_capacity};

use crate::guard::quietly;

#[cold]
fn is_null(what: &str) -> Error {
    err!("{what} is null")
}

#[inline]
pub(crate) unsafe fn arg<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| is_null(what))
}

#[inline]
pub(crate) unsafe fn arg_mut<'a, T>(pointer: *mut T, what: &str) -> Result<&'a mut T> {
    pointer.as_mut().ok_or_else(|| is_null(what))
}

/// NUL-terminated UTF-8.
#[inline]
pub(crate) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    arg(pointer, what)?;
    let bytes = CStr::from_ptr(pointer).to_bytes();
    // Names are nearly always ASCII, which is much quicker to check.
    if bytes.iter().fold(0, |all, byte| all | byte).is_ascii() {
        return Ok(str::from_utf8_unchecked(bytes));
    }
    str::from_utf8(bytes).map_err(|_| err!("{what} is not UTF-8"))
}

fn length<T>(count: impl TryInto<usize> + Display + Copy, what: &str) -> Result<usize> {
    let fits = |&length: &usize| length <= isize::MAX as usize / size_of::<T>().max(1);
    count.try_into().ok().filter(fits).ok_or_else(|| err!("{what} cannot have {count} items"))
}

/// An array, which may be null if it is empty.
pub(crate) unsafe fn slice<'a, T>(
    pointer: *const T,
    count: impl TryInto<usize> + Display + Copy,
    what: &str,
) -> Result<&'a [T]> {
    match length::<T>(count, what)? {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(is_null(what)),
        length => Ok(std::slice::from_raw_parts(pointer, length)),
    }
}

/// An array to fill, which may be null if it is empty.
pub(crate) unsafe fn slice_mut<'a, T: Copy>(
    pointer: *mut T,
    count: impl TryInto<usize> + Display + Copy,
    what: &str,
) -> Result<&'a mut [T]> {
    match length::<T>(count, what)? {
        0 => Ok(&mut []),
        _ if pointer.is_null() => Err(is_null(what)),
        length => Ok(std::slice::from_raw_parts_mut(pointer, length)),
    }
}

pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize, what: &str) -> Result<&'a [u8]> {
    slice(data.cast(), len, what)
}

/// A copy that fails, instead of aborting, when memory runs out.
pub(crate) fn owned(bytes: &[u8]) -> Result<Bytes> {
    let mut copy = try_with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy.into())
}

/// A serialized protocol buffer.
pub(crate) unsafe fn message<M: tenrec_proto::Message + Default>(
    data: *const c_void,
    len: usize,
) -> Result<M> {
    tenrec_proto::decode(owned(bytes(data, len, "the message")?)?)
}

pub(crate) unsafe fn shape(dims: *const i64, rank: c_int) -> Result<Shape> {
    Shape::from_i64s(dimensions(dims, rank)?)
}

/// A shape in which -1 is an unknown dimension, and a negative rank an unknown rank.
pub(crate) unsafe fn partial_shape(dims: *const i64, rank: c_int) -> Result<PartialShape> {
    match rank {
        ..0 => Ok(PartialShape::unknown()),
        _ => PartialShape::from_i64s(dimensions(dims, rank)?),
    }
}

unsafe fn dimensions<'a>(dims: *const i64, rank: c_int) -> Result<&'a [i64]> {
    let limit = tenrec_core::MAX_RANK as c_int;
    tenrec_core::ensure!(rank <= limit, "rank {rank} is above the limit of {limit}");
    slice(dims, rank, "the list of dimensions")
}

/// The item at a position that C chose.
pub(crate) fn item<'a, T>(items: &'a [T], index: c_int, what: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|index| items.get(index));
    found.ok_or_else(|| err!("{what} {index} is out of range: there are {}", items.len()))
}

/// `text` for C. A NUL inside it is spelled out, so that nothing after it is lost.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A copy of `text` that the client releases with `free`.
pub(crate) unsafe fn malloced(text: &str) -> Result<*mut c_char> {
    let copy = crate::tstring::malloc(text.len() + 1).cast::<u8>();
    tenrec_core::ensure!(!copy.is_null(), ResourceExhausted, "cannot allocate the text");
    copy.copy_from_nonoverlapping(text.as_ptr(), text.len());
    copy.add(text.len()).write(0);
    Ok(copy.cast())
}

/// Hands `object` to C, which gives it back to [`delete`].
#[inline]
pub(crate) fn create<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

/// The whole body of a `Delete` function. Null is ignored.
#[inline]
pub(crate) unsafe fn delete<T>(object: *mut T) {
    quietly(|| {
        if !object.is_null() {
            drop(Box::from_raw(object));
        }
        Ok(())
    })
}
