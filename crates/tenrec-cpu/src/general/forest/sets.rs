//! Sets of the rows of a block, with a bit for each row.
//!
//! A set is one vector. A block is 32 vectors of rows, and vector `v` has bit `v` of each lane.

use std::marker::PhantomData;

use tenrec_core::Result;

use crate::io::Scratch;
use crate::simd::Simd;

/// The vectors of rows in a block.
pub(super) const VECTORS: usize = 32;
/// The vectors of rows that are in registers together.
pub(super) const GROUP: usize = 8;

pub(super) struct Sets<V>(Scratch<f32>, PhantomData<V>);

impl<V: Simd> Sets<V> {
    pub fn new(count: usize) -> Result<Sets<V>> {
        Ok(Sets(Scratch::new(count.saturating_mul(V::LANES))?, PhantomData))
    }

    #[inline(always)]
    pub fn as_mut_slice(&mut self) -> &mut [V] {
        // SAFETY: a vector is just its lanes, and scratch memory is aligned for every vector.
        unsafe {
            std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len() / V::LANES)
        }
    }
}

#[inline(always)]
pub(super) fn all_rows<V: Simd>() -> V {
    V::splat_bits(u32::MAX)
}

#[inline(always)]
pub(super) fn is_empty<V: Simd>(set: V) -> bool {
    !V::any(set.int_to_float().ne(V::zero()))
}
