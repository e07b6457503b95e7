//! `TF_TString`: one element of a string tensor.
//!
//! Clients inline the code that reads and writes it, so its layout, and that long strings come
//! from `malloc`, are part of the ABI. The low two bits of the first byte say which form it has,
//! and the bits above them hold the length.

use std::ptr;

use crate::prelude::*;

unsafe extern "C" {
    pub(crate) fn malloc(size: usize) -> *mut c_void;
    fn free(block: *mut c_void);
}

pub type TF_TString_Type = c_int;

/// The length is in one byte, and the text follows it.
const INLINE: usize = 0;
/// Three words: the length, the capacity and a block from `malloc`.
const HEAP: usize = 1;
/// Two 32-bit numbers: the length, and the distance from the element to its text.
const RELATIVE: usize = 2;
/// Three words: the length, the text, and its [`Owner`] or null.
const VIEW: usize = 3;

const INLINE_CAPACITY: usize = 22;

/// Counts the views of some text.
#[repr(C)]
struct Owner {
    retain: unsafe extern "C" fn(*mut Owner),
    release: unsafe extern "C" fn(*mut Owner) -> bool,
}

/// One element of a string tensor. All zeros is the empty string.
#[repr(C)]
#[derive(Default)]
pub struct TF_TString {
    words: [usize; 24 / size_of::<usize>()],
}

impl TF_TString {
    fn form(&self) -> usize {
        self.words[0] & 3
    }

    fn len(&self) -> usize {
        match self.form() {
            INLINE => (self.words[0] as u8 as usize >> 2).min(INLINE_CAPACITY),
            RELATIVE => self.words[0] as u32 as usize >> 2,
            _ => self.words[0] >> 2,
        }
    }

    unsafe fn data(this: *const TF_TString) -> *const u8 {
        match (*this).form() {
            INLINE => this.cast::<u8>().add(1),
            HEAP => (*this).words[2] as _,
            RELATIVE => this.cast::<u8>().add(this.cast::<u32>().add(1).read() as usize),
            _ => (*this).words[1] as _,
        }
    }

    pub(crate) unsafe fn bytes<'a>(this: *const TF_TString) -> Result<&'a [u8]> {
        slice(TF_TString::data(this), (*this).len(), "a string's text")
    }

    fn from_words(length: usize, form: usize, second: usize, third: usize) -> TF_TString {
        let mut string = TF_TString::default();
        string.words[..3].copy_from_slice(&[length << 2 | form, second, third]);
        string
    }

    pub(crate) fn copy_of(text: &[u8]) -> Result<TF_TString> {
        let length = text.len();
        if length <= INLINE_CAPACITY {
            let mut raw = [0; 24];
            raw[0] = (length << 2 | INLINE) as u8;
            raw[1..=length].copy_from_slice(text);
            return Ok(TF_TString { words: bytemuck::cast(raw) });
        }
        let capacity = length | 15;
        // SAFETY: the block is checked, and has room for the text and a NUL.
        unsafe {
            let block = malloc(capacity + 1).cast::<u8>();
            ensure!(
                !block.is_null(),
                ResourceExhausted,
                "cannot allocate a string of {length} bytes"
            );
            block.copy_from_nonoverlapping(text.as_ptr(), length);
            block.add(length).write(0);
            Ok(TF_TString::from_words(length, HEAP, capacity, block as usize))
        }
    }

    /// Releases what the element holds, and puts `next` in its place.
    pub(crate) unsafe fn replace(&mut self, next: TF_TString) {
        let old = std::mem::replace(self, next);
        match (old.form(), old.words[2]) {
            (HEAP, block) => free(block as _),
            (VIEW, owner @ 1..) => _ = ((*(owner as *mut Owner)).release)(owner as _),
            _ => {}
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringInit(string: *mut TF_TString) {
    if !string.is_null() {
        string.write(TF_TString::default());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringCopy(
    string: *mut TF_TString,
    source: *const c_char,
    size: usize,
) {
    quietly(|| {
        arg(string, "the string")?;
        let copy = TF_TString::copy_of(bytes(source.cast(), size, "the text")?)?;
        (*string).replace(copy);
        Ok(())
    })
}

/// Refers to `source` without copying it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringAssignView(
    string: *mut TF_TString,
    source: *const c_char,
    size: usize,
) {
    if let Some(string) = string.as_mut() {
        string.replace(TF_TString::from_words(size, VIEW, source as usize, 0));
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetDataPointer(string: *const TF_TString) -> *const c_char {
    if string.is_null() { ptr::null() } else { TF_TString::data(string).cast() }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetType(string: *const TF_TString) -> TF_TString_Type {
    string.as_ref().map_or(INLINE, TF_TString::form) as TF_TString_Type
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetSize(string: *const TF_TString) -> usize {
    string.as_ref().map_or(0, TF_TString::len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetCapacity(string: *const TF_TString) -> usize {
    string.as_ref().map_or(0, |string| match string.form() {
        INLINE => INLINE_CAPACITY,
        HEAP => string.words[1],
        _ => 0,
    })
}

/// Releases the text and leaves the string empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringDealloc(string: *mut TF_TString) {
    if let Some(string) = string.as_mut() {
        string.replace(TF_TString::default());
    }
}
