//! The way of a whole block of rows through a tree.
//!
//! Each leaf has the set of rows that end at it *or a later one*. A split finds that of its middle
//! leaf from those of its two ends, with a few operations on bits.
//!
//! From one leaf to the next some bits of the [kind](super::kinds) flip, so a row's kind is the
//! exclusive or of the flips up to its leaf.

use tenrec_core::prim::Split;
use tenrec_core::{Result, try_with_capacity};

use super::ranks::Digits;
use super::sets::{all_rows, is_empty};
use crate::simd::Simd;

/// With fewer leaves, a subtree is quicker to evaluate than to skip if no row comes to it.
const WORTH_SKIPPING: u32 = 24;
/// Flips get unused bits up to this many, so that equal ones need not wait for each other.
const SPREAD_BITS: usize = 3;

/// A split, with leaves counted from its tree's first.
#[derive(Clone, Copy)]
struct Step {
    digits: Digits,
    first: u32,
    middle: u32,
    end: u32,
    /// The bits that flip at the middle leaf.
    flip: u32,
    /// The bits that differ between the first leaf and the last.
    whole_flip: u32,
}

pub(super) struct Tree {
    steps: Vec<Step>,
    flip_bits: usize,
}

impl Tree {
    /// Takes the digits of each split, and the kind of each leaf, which has this many `bits`.
    pub fn new(splits: &[Split], digits: &[Digits], kinds: &[u32], bits: usize) -> Result<Tree> {
        let base = splits.first().map_or(0, |root| root.first);
        let mut steps = try_with_capacity(splits.len())?;
        steps.extend(splits.iter().zip(digits).enumerate().map(|(at, (split, &digits))| {
            let [first, middle, end] = [split.first, split.middle, split.end].map(|n| n - base);
            let spread = (at << bits) as u32 % (1 << SPREAD_BITS);
            let flip = |from: u32, to: u32| (kinds[from as usize] ^ kinds[to as usize]) | spread;
            let (flip, whole_flip) = (flip(middle - 1, middle), flip(first, end - 1));
            Step { digits, first, middle, end, flip, whole_flip }
        }));
        Ok(Tree { steps, flip_bits: bits.max(SPREAD_BITS) })
    }

    /// How many `sets` [`descend`](Self::descend) works in.
    pub fn sets(&self) -> usize {
        (1 << self.flip_bits) + self.steps.len() + 2
    }

    /// Finds the rows that have each bit of their leaf's kind, the lowest first.
    #[inline(always)]
    pub fn descend<V: Simd>(&self, ranks: &[V], sets: &mut [V], planes: &mut [V]) {
        let (flipped, from_leaf) = sets.split_at_mut(1 << self.flip_bits);
        flipped.fill(V::zero());
        (from_leaf[0], from_leaf[self.steps.len() + 1]) = (all_rows(), V::zero());
        let mut steps = self.steps.iter();
        while let Some(step) = steps.next() {
            let (here, beyond) = (from_leaf[step.first as usize], from_leaf[step.end as usize]);
            let leaves = step.end - step.first;
            if leaves >= WORTH_SKIPPING && is_empty(here ^ beyond) {
                let flipped = &mut flipped[step.whole_flip as usize];
                *flipped = *flipped ^ here;
                steps = steps.as_slice()[leaves as usize - 2..].iter();
                continue;
            }
            let onward = beyond | (here & step.digits.reached(ranks));
            from_leaf[step.middle as usize] = onward;
            let flipped = &mut flipped[step.flip as usize];
            *flipped = *flipped ^ onward;
        }
        for bit in (0..self.flip_bits).rev() {
            let (clear, set) = flipped.split_at_mut(1 << bit);
            let mut plane = V::zero();
            for (clear, &mut set) in clear.iter_mut().zip(set) {
                (*clear, plane) = (*clear ^ set, plane ^ set);
            }
            if let Some(wanted) = planes.get_mut(bit) {
                *wanted = plane;
            }
        }
    }
}
