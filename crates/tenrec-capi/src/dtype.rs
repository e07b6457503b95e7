//! `TF_DataType`. It is an integer here, because C may pass any number for an enum.

use crate::prelude::*;

pub type TF_DataType = c_int;

#[inline]
pub(crate) fn dtype(number: TF_DataType) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| err!("{number} is not a supported TF_DataType"))
}

/// Bytes per element; 0 for strings, resources, variants and unknown types.
#[unsafe(no_mangle)]
pub extern "C" fn TF_DataTypeSize(dtype: TF_DataType) -> usize {
    const NARROW_TYPES: std::ops::RangeInclusive<TF_DataType> = 24..=33;
    DType::from_number(dtype).map_or(NARROW_TYPES.contains(&dtype).into(), DType::size)
}
