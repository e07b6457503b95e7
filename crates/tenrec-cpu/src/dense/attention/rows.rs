//! Attention for one query at a time, as a decoder asks for it. The lanes run along keys and values.

use tenrec_core::Result;

use super::Head;
use crate::io::Scratch;
use crate::math::functions::exp_nonpositive;
use crate::simd::{Isa, Simd, with_simd};

/// How many sums are kept going, to hide the latency of each.
const CHAINS: usize = 4;

/// # Safety
/// The head's matrices must be valid, with adjacent elements in each row of `k` and `v`.
pub(super) unsafe fn attend(isa: Isa, head: &Head<'_>) -> Result<()> {
    let it = head.sizes;
    let padded = it.keys.next_multiple_of(isa.lanes());
    let mut scratch = Scratch::<f32>::new(padded + it.depth)?;
    let (weights, q) = scratch.split_at_mut(padded);
    for query in 0..it.queries {
        // SAFETY: all positions lie in the head's matrices.
        with_simd!(isa, V => unsafe {
            for (at, q) in q.iter_mut().enumerate() {
                *q = *head.q.at(query, at) * it.scale;
            }
            score::<V>(head, q, weights);
            weights[it.keys..].fill(f32::NEG_INFINITY);
            if let Some(bias) = head.bias {
                (0..it.keys).for_each(|key| weights[key] += *bias.at(query, key));
            }
            let hide = |weights: &mut [f32], fill: f32| {
                let is_hidden = |&key: &usize| head.mask.is_some_and(|m| *m.at(query, key) == 0);
                (0..it.keys).filter(is_hidden).for_each(|key| weights[key] = fill);
            };
            it.mask.iter().for_each(|mask| hide(weights, mask.fill));
            softmax::<V>(weights);
            it.mask.iter().filter(|mask| mask.clears).for_each(|_| hide(weights, 0.0));
            combine::<V>(head, &weights[..it.keys], head.output.at(query, 0).cast_mut());
        });
    }
    Ok(())
}

#[inline(always)]
unsafe fn score<V: Simd>(head: &Head<'_>, q: &[f32], scores: &mut [f32]) {
    let keys = head.sizes.keys;
    for first in (0..keys).step_by(CHAINS) {
        let mut sums = [V::zero(); CHAINS];
        for at in (0..q.len()).step_by(V::LANES) {
            let (q, count) = (V::load_partial(&q[at..]), V::LANES.min(q.len() - at));
            for (key, sum) in (first..).zip(&mut sums) {
                // SAFETY: that many elements are left in the key.
                *sum = q.mul_add(unsafe { read(head.k.at(key.min(keys - 1), at), count) }, *sum);
            }
        }
        scores[first..][..CHAINS].copy_from_slice(&V::sums(sums));
    }
}

#[inline(always)]
fn softmax<V: Simd>(scores: &mut [f32]) {
    let mut highest = V::splat(f32::MIN);
    for scores in scores.chunks_exact(V::LANES) {
        highest = V::load(scores).at_least(highest);
    }
    let (highest, mut total) = (V::splat(highest.largest()), V::zero());
    for scores in scores.chunks_exact_mut(V::LANES) {
        let power = exp_nonpositive(V::load(scores) - highest);
        power.store(scores);
        total = total + power;
    }
    let share = 1.0 / total.sum();
    scores.iter_mut().for_each(|power| *power *= share);
}

#[inline(always)]
unsafe fn combine<V: Simd>(head: &Head<'_>, weights: &[f32], to: *mut f32) {
    let width = head.sizes.width;
    for first in (0..width).step_by(CHAINS * V::LANES) {
        let (mut sums, mut counts) = ([V::zero(); CHAINS], [0; CHAINS]);
        for (chain, count) in counts.iter_mut().enumerate() {
            *count = V::LANES.min(width.saturating_sub(first + chain * V::LANES));
        }
        // SAFETY: each count ends where the value and the row of the output do.
        unsafe {
            for (key, &weight) in weights.iter().enumerate() {
                let (weight, value) = (V::splat(weight), head.v.at(key, first));
                for (chain, sum) in sums.iter_mut().enumerate() {
                    let lanes = read(value.wrapping_add(chain * V::LANES), counts[chain]);
                    *sum = weight.mul_add(lanes, *sum);
                }
            }
            for (chain, sum) in sums.iter().enumerate().filter(|(chain, _)| counts[*chain] > 0) {
                sum.write_first(to.add(first + chain * V::LANES), counts[chain]);
            }
        }
    }
}

#[inline(always)]
unsafe fn read<V: Simd>(from: *const f32, count: usize) -> V {
    // SAFETY: the caller vouches for `count` floats.
    unsafe {
        match count {
            0 => V::zero(),
            _ if count == V::LANES => V::read(from),
            _ => V::read_first(from, count),
        }
    }
}
