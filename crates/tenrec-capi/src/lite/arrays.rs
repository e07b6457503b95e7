//! Arrays that start with their length. Programs make them too, so they come from `malloc`.

use std::ptr;

use crate::prelude::*;

unsafe extern "C" {
    fn calloc(count: usize, size: usize) -> *mut c_void;
    fn free(memory: *mut c_void);
}

#[repr(C)]
pub struct Array<T> {
    size: c_int,
    data: [T; 0],
}

pub type TfLiteIntArray = Array<c_int>;

/// `T` is as large as an int.
impl<T: Copy> Array<T> {
    unsafe fn zeroed(size: usize) -> Result<*mut Array<T>> {
        let length =
            c_int::try_from(size).map_err(|_| err!("an array cannot have {size} items"))?;
        let array = calloc(size + 1, size_of::<T>()).cast::<Array<T>>();
        ensure!(!array.is_null(), ResourceExhausted, "there is no memory for {size} items");
        (*array).size = length;
        Ok(array)
    }

    pub(super) unsafe fn of(items: &[T]) -> Result<*mut Array<T>> {
        let array = Array::zeroed(items.len())?;
        ptr::copy_nonoverlapping(items.as_ptr(), (&raw mut (*array).data).cast(), items.len());
        Ok(array)
    }

    /// None for a null pointer.
    pub(super) unsafe fn items<'a>(array: *const Array<T>) -> &'a [T] {
        let Some(Array { size, .. }) = array.as_ref() else { return &[] };
        slice((&raw const (*array).data).cast(), *size, "the array").unwrap_or_default()
    }

    pub(super) unsafe fn free(array: *const Array<T>) {
        free(array.cast_mut().cast());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteIntArrayCreate(size: c_int) -> *mut TfLiteIntArray {
    quietly(|| Array::zeroed(size as usize))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteIntArrayCopy(array: *const TfLiteIntArray) -> *mut TfLiteIntArray {
    quietly(|| arg(array, "the array").and_then(|_| Array::of(Array::items(array))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteIntArrayEqual(
    a: *const TfLiteIntArray,
    b: *const TfLiteIntArray,
) -> c_int {
    (a.is_null() == b.is_null() && Array::items(a) == Array::items(b)).into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TfLiteIntArrayFree(array: *mut TfLiteIntArray) {
    Array::free(array)
}
