//! Which rows of a block reach each threshold, without a comparison for each.
//!
//! A row's *rank* is the number of a feature's thresholds that it is not below, and is found by
//! binary search. A rank is two digits, and each value of each digit has the set of rows whose
//! digit is at least that. Three of these sets give the rows that reach any one threshold.

use tenrec_core::prim::Split;
use tenrec_core::{Result, try_filled, try_with_capacity};

use super::sets::{GROUP, VECTORS, all_rows};
use crate::simd::{Simd, prefetch};

/// Where the sets of a threshold's two digits are.
#[derive(Clone, Copy, Default)]
pub(super) struct Digits {
    high: u32,
    low: u32,
}

impl Digits {
    /// The rows that are not below the threshold, given the sets of [`Scales::rank`].
    #[inline(always)]
    pub fn reached<V: Simd>(self, sets: &[V]) -> V {
        let high = self.high as usize;
        sets[high + 1] | (sets[high] & sets[self.low as usize])
    }
}

/// The thresholds of one feature.
struct Scale {
    feature: usize,
    /// Of a rank.
    bits: usize,
    first_threshold: usize,
    first_set: usize,
}

impl Scale {
    /// The bits and the first set of the low digit and of the high one.
    fn digits(&self) -> [(usize, usize); 2] {
        let low = self.bits / 2;
        [(low, self.first_set), (self.bits - low, self.first_set + (1 << low) + 1)]
    }
}

#[derive(Default)]
pub(super) struct Scales {
    scales: Vec<Scale>,
    /// The levels of each scale's search tree. Bit `l` of an index is a left turn at level `l`.
    thresholds: Vec<f32>,
    pub sets: usize,
}

impl Scales {
    /// Also gives the digits of each split.
    pub fn new(splits: &[Split], features: usize) -> Result<(Scales, Vec<Digits>)> {
        let (mut sorted, mut ends) = (try_filled(0, splits.len())?, try_filled(0, features)?);
        splits.iter().for_each(|split| ends[split.feature as usize] += 1);
        ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
        // Nothing is below NaN, as nothing is below minus infinity.
        let threshold = |at: usize| splits[at].threshold.max(-f32::INFINITY);
        for (at, split) in splits.iter().enumerate() {
            let end = &mut ends[split.feature as usize];
            sorted[*end] = u64::from(sort_key(threshold(at))) << 32 | at as u64;
            *end += 1;
        }
        let mut all = Scales {
            scales: try_with_capacity(features)?,
            thresholds: try_with_capacity(2 * splits.len())?,
            sets: 0,
        };
        let mut digits = try_filled(Digits::default(), splits.len())?;
        for (feature, &end) in ends.iter().enumerate() {
            let own = &mut sorted[feature.checked_sub(1).map_or(0, |before| ends[before])..end];
            if own.is_empty() {
                continue;
            }
            own.sort_unstable();
            let distinct = || own.chunk_by(|a, b| a >> 32 == b >> 32);
            let (bits, first_threshold) =
                (distinct().count().ilog2() as usize + 1, all.thresholds.len());
            let scale = Scale { feature, bits, first_threshold, first_set: all.sets };
            let [(low_bits, low), (high_bits, high)] = scale.digits();
            all.thresholds.resize(first_threshold + (1 << bits), f32::INFINITY);
            for (rank, equal) in (1u32..).zip(distinct()) {
                let level = bits - 1 - rank.trailing_zeros() as usize;
                let lefts = ((!rank).reverse_bits() >> (32 - bits)) as usize % (1 << level);
                all.thresholds[first_threshold + (1 << level) + lefts] =
                    threshold(equal[0] as u32 as usize);
                let (high, low) =
                    (high as u32 + (rank >> low_bits), low as u32 + rank % (1 << low_bits));
                equal.iter().for_each(|&at| digits[at as u32 as usize] = Digits { high, low });
            }
            all.sets = high + (1 << high_bits) + 1;
            all.scales.push(scale);
        }
        Ok((all, digits))
    }

    /// Fills `sets` for a block, in which feature `f` starts at `x[f * stride]`.
    #[inline(always)]
    pub fn rank<V: Simd>(&self, x: &[f32], stride: usize, sets: &mut [V]) {
        let mut planes = [V::zero(); u32::BITS as usize];
        for scale in &self.scales {
            let column = &x[scale.feature * stride..][..VECTORS * V::LANES];
            // The next feature is too far away for the processor to foresee.
            let next = column.as_ptr().wrapping_add(stride);
            (0..column.len()).step_by(16).for_each(|at| prefetch(next.wrapping_add(at)));
            let planes = &mut planes[..scale.bits];
            search(&self.thresholds[scale.first_threshold..], column, planes);
            let mut planes = planes.iter().rev();
            for (bits, first) in scale.digits() {
                let at_least = &mut sets[first..=first + (1 << bits)];
                (at_least[0], at_least[1 << bits]) = (all_rows(), V::zero());
                for (bit, &plane) in planes.by_ref().take(bits).enumerate() {
                    let (clear, set) = at_least.split_at_mut(1 << bit);
                    for (clear, set) in clear.iter_mut().zip(set) {
                        (*clear, *set) = (*clear | plane, *clear & plane);
                    }
                }
            }
        }
    }
}

/// Orders floats as integers.
fn sort_key(x: f32) -> u32 {
    x.to_bits() ^ if x.is_sign_negative() { u32::MAX } else { 1 << 31 }
}

/// Finds the rows that have each bit of the rank, the highest first.
#[inline(always)]
fn search<V: Simd>(tree: &[f32], column: &[f32], planes: &mut [V]) {
    planes.fill(all_rows());
    for (group, column) in column.chunks_exact(GROUP * V::LANES).enumerate() {
        let mut lefts = [V::zero(); GROUP];
        for (level, plane) in planes.iter_mut().enumerate() {
            let thresholds = V::look_up(&tree[1 << level..2 << level], lefts);
            let (left, mut below) = (V::splat_bits(1 << level), V::zero());
            for (vector, (lefts, threshold)) in lefts.iter_mut().zip(thresholds).enumerate() {
                let is_below = V::load(&column[vector * V::LANES..]).lt(threshold);
                *lefts = (*lefts | V::select(is_below, left, V::zero())).settled();
                below = below | V::select(is_below, V::splat_bits(1 << vector), V::zero());
            }
            *plane = *plane ^ below.int_shift_left((group * GROUP) as u32);
        }
    }
}
