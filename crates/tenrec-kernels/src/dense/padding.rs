//! Padding without a copy.
//!
//! A product walks the padded image, and keeps its coordinates as bit fields of one word, the
//! *guard*. Each field is biased so that its top bit is set from the image's first element on.
//! Taking the image's sizes off the word clears that bit again up to its last, so one subtraction
//! tests every axis.

use tenrec_core::prim::Strides;
use tenrec_shader::{Dialect, Val, params};

use super::layout::{Extent, Operand, arranged, has_quads};
use crate::{Planner, Tensor};

#[derive(Clone, Default)]
pub(super) struct Guard {
    /// What a step along each axis adds to the word.
    strides: Strides,
    bias: u32,
    sizes: u32,
    top_bits: u32,
}

impl Guard {
    /// `None` if the fields do not fit a word.
    fn of(extents: &[Extent]) -> Option<Guard> {
        let (mut guard, mut shift) = (Guard::default(), 0);
        for extent in extents {
            if extent.is_plain() {
                guard.strides.push(0);
                continue;
            }
            let top = u32::try_from(extent.padded).ok()?.checked_next_power_of_two()?;
            let next = Some(shift + top.ilog2() + 1).filter(|&bits| bits <= 32)?;
            let [first, end] = [extent.before, extent.before.saturating_add_unsigned(extent.len)]
                .map(|at| at.clamp(0, extent.padded as isize) as u32);
            guard.strides.push(1 << shift);
            guard.bias += (top - first) << shift;
            guard.sizes += (end - first) << shift;
            guard.top_bits += top << shift;
            shift = next;
        }
        Some(guard)
    }

    pub fn is_needed(&self) -> bool {
        self.top_bits != 0
    }

    pub fn stride(&self, axis: usize) -> isize {
        self.strides.get(axis).copied().unwrap_or(0)
    }

    /// What [`Test::param`] reads.
    pub fn params(&self) -> [usize; 3] {
        [self.bias, self.sizes, self.top_bits].map(|word| word as usize)
    }
}

/// A [`Guard`] inside a shader.
#[derive(Clone, Copy)]
pub(super) struct Test {
    /// The word at the padded image's first position.
    pub bias: Val,
    sizes: Val,
    top_bits: Val,
}

impl Test {
    pub fn param() -> Test {
        let [bias, sizes, top_bits] = params();
        Test { bias, sizes, top_bits }
    }

    pub fn is_inside(self, word: Val) -> Val {
        ((word ^ (word - self.sizes)) & self.top_bits).eq(self.top_bits)
    }
}

/// [`arranged`] for an image, whose last extent is its channels. It leaves the padding to a guard
/// where that is cheaper than a copy.
pub(super) fn image(
    plan: &mut Planner,
    tensor: Tensor,
    extents: &[Extent],
    needs_quads: bool,
) -> Option<Operand> {
    let (limits, channels) = (plan.limits, extents.last()?);
    // A processor copies faster than it tests. A fragment pays for each run of a few channels.
    let pays =
        !limits.is_processor && (limits.dialect != Dialect::Glsl || channels.len.is_multiple_of(4));
    let is_possible = channels.is_plain()
        && extents.iter().all(|extent| extent.spacing == 1)
        && (!needs_quads || has_quads(0, extents));
    let Some(guard) = Guard::of(extents).filter(|_| pays && is_possible) else {
        return arranged(plan, (tensor, 0), extents, needs_quads);
    };
    let back = |offset: usize, it: &Extent| {
        offset.wrapping_sub(it.before.wrapping_mul(it.stride) as usize)
    };
    let strides = extents.iter().map(|extent| extent.stride).collect();
    Some(Operand { tensor, offset: extents.iter().fold(0, back), strides, guard })
}
