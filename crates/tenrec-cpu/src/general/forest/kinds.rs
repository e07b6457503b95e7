//! The weights of a tree's leaves. Leaves with the same weights are of one *kind*.

use std::ops::Range;

use tenrec_core::{Result, try_filled, try_with_capacity};

use super::sets::{GROUP, VECTORS};
use crate::simd::Simd;

/// How many kinds a leaf is compared with, before it gets its own.
const COMMON_KINDS: usize = 16;

pub(super) struct Kinds {
    /// Of the number of a kind.
    pub bits: usize,
    /// Whether there are many classes, and no kind has a weight for two.
    is_sparse: bool,
    /// Tables of `1 << bits` entries: the weights for each class, or if sparse, each kind's only
    /// weight and then its class.
    tables: Vec<f32>,
}

impl Kinds {
    /// Of the leaves `own` of the `[classes, leaves]` weights. Also gives each leaf's kind.
    pub fn new(weights: &[f32], leaves: usize, own: Range<usize>) -> Result<(Kinds, Vec<u32>)> {
        let classes = weights.len() / leaves;
        let of_leaf = |leaf: usize| (0..classes).map(move |class| weights[class * leaves + leaf]);
        let (mut kinds, mut examples) =
            (try_with_capacity(own.len())?, try_with_capacity(own.len())?);
        for leaf in own {
            let mut common = examples.iter().take(COMMON_KINDS);
            let known = common.position(|&example| of_leaf(example).eq(of_leaf(leaf)));
            kinds.push(known.unwrap_or(examples.len()) as u32);
            examples.extend(known.is_none().then_some(leaf));
        }
        let is_pure = |&leaf: &usize| of_leaf(leaf).filter(|&weight| weight != 0.0).count() < 2;
        // Up to 2^24, a class is exact as a float.
        let is_sparse = (3..1 << 24).contains(&classes) && examples.iter().all(is_pure);
        let len = examples.len().next_power_of_two();
        let mut tables = try_filled(0.0, len.saturating_mul(if is_sparse { 2 } else { classes }))?;
        for (kind, &leaf) in examples.iter().enumerate() {
            for (class, weight) in of_leaf(leaf).enumerate() {
                if !is_sparse {
                    tables[class * len + kind] = weight;
                } else if weight != 0.0 {
                    (tables[kind], tables[len + kind]) = (weight, class as f32);
                }
            }
        }
        Ok((Kinds { bits: len.ilog2() as usize, is_sparse, tables }, kinds))
    }

    /// Adds to a block's `[classes, rows]` the weights of the kinds whose bits are `planes`.
    #[inline(always)]
    pub fn add<V: Simd>(&self, planes: &[V], sums: &mut [f32]) {
        if let (&[plane], false) = (planes, self.is_sparse) {
            return self.add_either(plane, sums);
        }
        let table = |index: usize| &self.tables[index << self.bits..][..1 << self.bits];
        for first in (0..VECTORS).step_by(GROUP) {
            let mut kinds = [V::zero(); GROUP];
            for plane in planes.iter().rev() {
                let plane = plane.int_shift_right(first as u32);
                for (vector, kind) in kinds.iter_mut().enumerate() {
                    let bit = plane.int_shift_right(vector as u32) & V::splat_bits(1);
                    *kind = kind.int_shift_left(1) | bit;
                }
            }
            let of_classes = sums.chunks_exact_mut(VECTORS * V::LANES).enumerate();
            if self.is_sparse {
                let (weights, classes) = (V::look_up(table(0), kinds), V::look_up(table(1), kinds));
                for (class, sums) in of_classes {
                    let mut own = weights;
                    for (weight, chosen) in own.iter_mut().zip(classes) {
                        *weight = V::select(chosen.eq(V::splat(class as f32)), *weight, V::zero());
                    }
                    add_group(&mut sums[first * V::LANES..], own);
                }
                continue;
            }
            for (class, sums) in of_classes {
                // Otherwise each way to look up is begun before this loop, and spills registers.
                for kind in &mut kinds {
                    *kind = kind.settled();
                }
                add_group(&mut sums[first * V::LANES..], V::look_up(table(class), kinds));
            }
        }
    }

    /// The short way for two kinds, of which `second` has the rows of the second.
    #[inline(always)]
    fn add_either<V: Simd>(&self, second: V, sums: &mut [f32]) {
        let (pairs, _) = self.tables.as_chunks();
        for (&[a, b], sums) in pairs.iter().zip(sums.chunks_exact_mut(VECTORS * V::LANES)) {
            let (a, change, mut rest) = (V::splat(a), V::splat(a) ^ V::splat(b), second);
            for sums in sums.chunks_exact_mut(V::LANES).rev() {
                (V::load(sums) + (a ^ (change & rest.int_shift_right(31)))).store(sums);
                rest = rest.int_shift_left(1);
            }
        }
    }
}

#[inline(always)]
fn add_group<V: Simd>(sums: &mut [f32], weights: [V; GROUP]) {
    for (sums, weight) in sums[..GROUP * V::LANES].chunks_exact_mut(V::LANES).zip(weights) {
        (V::load(sums) + weight).store(sums);
    }
}
