//! Copies matrices into the order in which tiles read them.

use std::ops::Range;

use super::lower::Matrices;
use super::tile::{MAX_WIDTH, tallest};
use crate::simd::{Isa, Simd, with_simd};

/// How the columns of `b` are cut into panels, each as wide as a tile.
///
/// A packed panel is dense and padded with zeros to whole vectors. So at `depth` rows, a panel
/// starts `depth` times its first column into the packed matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Panels {
    pub count: usize,
    columns: usize,
    lanes: usize,
    narrow: usize,
    /// How many panels, at the start, have one vector more.
    wider: usize,
}

impl Panels {
    /// The panels that suit an `a` of `rows` rows.
    pub(super) fn new(isa: Isa, rows: usize, columns: usize) -> Panels {
        let vectors = columns.div_ceil(isa.lanes()).max(1);
        let count = if isa.registers() > 16 || rows <= tallest(16, MAX_WIDTH) {
            vectors.div_ceil(MAX_WIDTH)
        } else {
            // An odd vector joins a pair, since alone it would wait for its loads.
            (vectors / 2).max(1)
        };
        let (narrow, wider) = (vectors / count, vectors % count);
        Panels { count, columns, lanes: isa.lanes(), narrow, wider }
    }

    /// The first column of `panel`, or for `count` the padded number of columns.
    #[inline]
    pub(super) fn start(&self, panel: usize) -> usize {
        (panel * self.narrow + panel.min(self.wider)) * self.lanes
    }

    /// The vectors in a row of `panel`.
    #[inline]
    pub(super) fn width(&self, panel: usize) -> usize {
        self.narrow + usize::from(panel < self.wider)
    }

    /// The floats in a packed row of `panel`.
    #[inline]
    pub(super) fn stride(&self, panel: usize) -> usize {
        self.width(panel) * self.lanes
    }

    /// The columns of `panels`, without padding.
    #[inline]
    pub(super) fn columns(&self, panels: Range<usize>) -> Range<usize> {
        self.start(panels.start)..self.start(panels.end).min(self.columns)
    }

    /// The floats that `panels` take when packed at `depth` rows.
    #[inline]
    pub(super) fn packed_len(&self, panels: Range<usize>, depth: usize) -> usize {
        (self.start(panels.end) - self.start(panels.start)).saturating_mul(depth)
    }

    /// Packs `rows` of `panels` of `b`.
    ///
    /// # Safety
    /// `b` must be valid, and `to` must have room for [`packed_len`](Self::packed_len) floats.
    pub(super) unsafe fn pack(
        &self,
        isa: Isa,
        b: Source<'_>,
        rows: Range<usize>,
        panels: Range<usize>,
        to: *mut f32,
    ) {
        // Reading a few rows across all panels streams through a row-major matrix.
        let band = if b.layout.columns.stride() == 1 { 16 } else { rows.len().max(1) };
        with_simd!(isa, V => for top in rows.clone().step_by(band) {
            let band = top..rows.end.min(top + band);
            for panel in panels.clone() {
                let (stride, columns) = (self.stride(panel), self.columns(panel..panel + 1));
                let start = self.packed_len(panels.start..panel, rows.len());
                // SAFETY: the band lies inside its panel, and the panel inside `to`.
                unsafe {
                    let to = to.add(start + (top - rows.start) * stride);
                    if columns.len() < stride {
                        for row in 1..=band.len() {
                            V::zero().write(to.add(row * stride - V::LANES));
                        }
                    }
                    b.copy::<V>(band.clone(), columns, to, stride);
                }
            }
        })
    }
}

/// One matrix of a batch.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub origin: *const f32,
    layout: &'a Matrices,
}

impl<'a> Source<'a> {
    #[inline]
    pub(super) fn new(data: &'a [f32], layout: &'a Matrices, batch: usize) -> Source<'a> {
        Source::at(data.as_ptr(), layout, batch)
    }

    #[inline]
    pub(super) fn at(data: *const f32, layout: &'a Matrices, batch: usize) -> Source<'a> {
        Source { origin: data.wrapping_offset(layout.origin(batch)), layout }
    }

    /// Copies a block to rows that are `stride` apart.
    ///
    /// # Safety
    /// The block must be valid here and at `to`.
    pub(super) unsafe fn gather(
        &self,
        isa: Isa,
        rows: Range<usize>,
        columns: Range<usize>,
        to: *mut f32,
        stride: usize,
    ) {
        // SAFETY: the caller vouches for the block.
        with_simd!(isa, V => unsafe { self.copy::<V>(rows, columns, to, stride) })
    }

    #[inline(always)]
    unsafe fn copy<V: Simd>(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
        to: *mut f32,
        stride: usize,
    ) {
        let strides = [self.layout.rows.stride(), self.layout.columns.stride()];
        for (down, row_offset) in self.layout.rows.runs(rows.clone()) {
            for (across, column_offset) in self.layout.columns.runs(columns.clone()) {
                let from = self.origin.wrapping_offset(row_offset + column_offset);
                let start = (down.start - rows.start) * stride + across.start - columns.start;
                let size = [down.len(), across.len()];
                // SAFETY: the rectangle is a part of the block.
                unsafe { copy_rectangle::<V>(from, strides, size, to.add(start), stride) }
            }
        }
    }
}

/// # Safety
/// The rectangle must be valid at `from`, and in rows that are `stride` apart at `to`.
#[inline(always)]
pub(super) unsafe fn copy_rectangle<V: Simd>(
    from: *const f32,
    [down, across]: [isize; 2],
    [rows, columns]: [usize; 2],
    to: *mut f32,
    stride: usize,
) {
    // SAFETY: all positions lie in the rectangle. A last vector overlaps the one before it.
    unsafe {
        if across == 1 && columns > MAX_WIDTH * V::LANES {
            for row in 0..rows {
                to.add(row * stride)
                    .copy_from_nonoverlapping(from.offset(row as isize * down), columns);
            }
        } else if across == 1 && columns >= V::LANES {
            for column in (0..columns.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                let column = column.min(columns - V::LANES);
                for row in 0..rows {
                    let lanes = V::read(from.offset(row as isize * down).add(column));
                    lanes.write(to.add(row * stride + column));
                }
            }
        } else if across == 1 && V::HAS_MASKS {
            for row in 0..rows {
                let lanes = V::read_first(from.offset(row as isize * down), columns);
                lanes.write_first(to.add(row * stride), columns);
            }
        } else if down == 1 && across > 0 && rows.min(columns) >= V::LANES {
            for column in (0..columns.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                for row in (0..rows.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
                    let (row, column) = (row.min(rows - V::LANES), column.min(columns - V::LANES));
                    let from = from.add(column * across as usize + row);
                    V::transpose(from, across as usize, to.add(row * stride + column), stride);
                }
            }
        } else {
            for row in 0..rows {
                for column in 0..columns {
                    let at = row as isize * down + column as isize * across;
                    *to.add(row * stride + column) = *from.offset(at);
                }
            }
        }
    }
}
