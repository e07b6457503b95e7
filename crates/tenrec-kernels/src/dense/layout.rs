//! Copying an operand into a dense array with zeros around and between its elements.

use tenrec_core::prim::{Strides, View};
use tenrec_shader::{Val, each_quad, each_word, input, param, params, uint, var, when};

use super::padding::Guard;
use crate::index::{Dims, Divisor};
use crate::{Planner, Program, Tensor, Work};

/// One axis of an operand, and where its elements should lie: element `i` at
/// `before + i * spacing`, of `padded` positions. Those that fall outside are dropped.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub len: usize,
    pub stride: isize,
    pub padded: usize,
    pub before: isize,
    pub spacing: usize,
}

impl Extent {
    pub fn plain(len: usize, stride: isize) -> Extent {
        Extent { len, stride, padded: len, before: 0, spacing: 1 }
    }

    /// Followed by zeros, up to whole vectors.
    pub fn in_quads(len: usize, stride: isize) -> Extent {
        Extent { padded: len.next_multiple_of(4), ..Extent::plain(len, stride) }
    }

    pub fn is_plain(&self) -> bool {
        self.before == 0 && self.padded <= self.len && (self.spacing == 1 || self.padded <= 1)
    }
}

/// An operand as the product reads it, with one stride for each [`Extent`]. The offset wraps if the
/// first position is padding.
#[derive(Clone)]
pub(super) struct Operand {
    pub tensor: Tensor,
    pub offset: usize,
    pub strides: Strides,
    pub guard: Guard,
}

impl Operand {
    pub fn new(tensor: Tensor, offset: usize, strides: Strides) -> Operand {
        Operand { tensor, offset, strides, guard: Guard::default() }
    }
}

/// Whether the last axis is made of whole aligned vectors.
pub(super) fn has_quads(offset: usize, extents: &[Extent]) -> bool {
    extents.split_last().is_some_and(|(last, outer)| {
        (last.stride, last.before, last.spacing) == (1, 0, 1)
            && [offset, last.len, last.padded].iter().all(|size| size.is_multiple_of(4))
            && outer.iter().all(|extent| extent.len <= 1 || extent.stride % 4 == 0)
    })
}

/// `tensor` itself if it has this layout, in vectors if it `needs_quads`, and otherwise a copy.
pub(super) fn arranged(
    plan: &mut Planner,
    (tensor, offset): (Tensor, usize),
    extents: &[Extent],
    needs_quads: bool,
) -> Option<Operand> {
    if extents.iter().all(Extent::is_plain) && (!needs_quads || has_quads(offset, extents)) {
        let strides = extents.iter().map(|extent| extent.stride).collect();
        return Some(Operand::new(tensor, offset, strides));
    }
    copied(plan, (tensor, offset), extents)
}

pub(super) fn copied(
    plan: &mut Planner,
    (tensor, offset): (Tensor, usize),
    extents: &[Extent],
) -> Option<Operand> {
    let shape: Vec<usize> = extents.iter().map(|extent| extent.padded).collect();
    let count = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim))?;
    let copy = plan.temporary(tensor.dtype, count)?;
    let program = Layout {
        rank: extents.len(),
        in_quads: has_quads(offset, extents),
        is_spaced: extents.iter().any(|extent| extent.spacing > 1),
    };
    let mut words = vec![offset];
    words.extend(Dims::params(&shape));
    for extent in extents {
        let span = extent
            .len
            .checked_sub(1)
            .map_or(Some(0), |last| last.checked_mul(extent.spacing)?.checked_add(1));
        // Beyond this a position before the first would not wrap to one after the last.
        let span = i32::try_from(span?).and(i32::try_from(extent.before)).ok().and(span)?;
        words.extend([extent.before as usize, span, extent.stride as usize]);
        if program.is_spaced {
            words.extend(Divisor::params(extent.spacing));
        }
    }
    let work = if program.in_quads { Work::Quads(count / 4) } else { Work::Words(count) };
    plan.pass(&program, &words, &[tensor], copy, work)?;
    Some(Operand::new(copy, 0, View::dense(&shape).strides))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Layout {
    rank: usize,
    in_quads: bool,
    is_spaced: bool,
}

impl Program for Layout {
    fn name(&self) -> String {
        "product-layout".into()
    }

    fn record(&self) {
        let (source, offset, dims) = (input(), param(), Dims::param(self.rank));
        let extent = |_| (params(), self.is_spaced.then(Divisor::param));
        let extents: Vec<([Val; 3], Option<Divisor>)> = (0..self.rank).map(extent).collect();
        let element = |index: Val, lanes: usize| {
            let (mut position, mut is_inside) = (offset, uint(0).eq(0));
            for (at, &([before, span, stride], spacing)) in
                dims.coordinates(index).into_iter().zip(&extents)
            {
                let mut at = at - before;
                is_inside = is_inside & at.lt(span);
                if let Some((steps, rest)) = spacing.map(|spacing| spacing.split(at)) {
                    (at, is_inside) = (steps, is_inside & rest.eq(0));
                }
                position = position + at * stride;
            }
            let found = var(uint(0).splat(lanes));
            when(is_inside, || {
                found.set(if lanes == 4 {
                    source.quad(position >> 2)
                } else {
                    source.word(position)
                });
            });
            found.get()
        };
        match self.in_quads {
            true => each_quad(|quad| element(quad * 4, 4)),
            false => each_word(|word| element(word, 1)),
        }
    }
}
