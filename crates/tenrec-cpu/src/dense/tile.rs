//! The innermost loop of float32 products: a tile of sums that stays in registers.
//!
//! `a` is read where it lies, one broadcast element at a time, at a row's offset plus a column's.
//! That one form covers transposed matrices and the patches of any convolution.

use std::mem::MaybeUninit;

use super::finish::Finish;
use crate::simd::{Isa, MAX_LANES, Simd, prefetch, with_simd};

/// The most vectors in a row of a tile.
pub(super) const MAX_WIDTH: usize = 4;

/// The steps of the inner loop between two prefetches. A wasm engine has none, and would start all
/// the loads of several steps first.
const UNROLL: usize = if cfg!(target_arch = "wasm32") { 1 } else { 4 };

/// The floats in a cache line.
pub(super) const LINE: usize = 16;

/// The most rows of a tile that is `width` vectors wide. Beside the sums it needs a register for
/// each vector of `b` and one for `a`, and a general register for each row.
pub(super) const fn tallest(registers: usize, width: usize) -> usize {
    let rows = (registers - 1 - width) / width;
    if rows < 8 { rows } else { 8 }
}

/// Some rows of `a` times one panel of `b`.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub a: *const f32,
    pub a_rows: &'a [isize],
    pub a_columns: &'a [isize],
    /// A row for each of `a_columns`, readable in whole vectors.
    pub b: *const f32,
    pub b_stride: isize,
    pub columns: usize,
    /// Row `r` goes to `out[start + out_rows[r]..]`.
    pub out: *mut f32,
    pub start: isize,
    pub out_rows: &'a [isize],
    /// Whether to add to what the output holds.
    pub accumulate: bool,
    pub finish: Option<&'a Finish<'a>>,
    pub channel: usize,
    /// Whether each tile fetches its part of the output and the residual while it sums.
    pub prefetches_output: bool,
    pub prefetch: Prefetch,
}

/// What comes after a strip, to be fetched into the cache meanwhile.
#[derive(Clone, Copy)]
pub(super) enum Prefetch {
    /// This many floats.
    Run(*const f32, usize),
    /// Rows as wide as the strip's, this far apart.
    Rows(*const f32, isize),
}

/// Where a strip has got to.
#[derive(Clone, Copy)]
struct Progress {
    row: usize,
    ahead: *const f32,
    ahead_step: isize,
}

type Tiles = unsafe fn(Isa, &Strip<'_>, &mut Progress, usize);

macro_rules! heights {
    ($width:literal: $($rows:literal)+) => { [$(tiles_for::<$rows, $width>),+] };
    ($width:literal) => { heights!($width: 1 2 3 4 5 6 7 8) };
}

static TILES: [[Tiles; 8]; MAX_WIDTH] = [heights!(1), heights!(2), heights!(3), heights!(4)];

/// How a number of rows is cut into tiles of nearly equal height, since a low tile is a slow one.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    isa: Isa,
    pub width: usize,
    height: usize,
    tiles: usize,
    /// How many of the tiles have one row more.
    taller: usize,
}

impl Tiling {
    #[inline]
    pub(super) fn new(isa: Isa, rows: usize, width: usize) -> Tiling {
        let tiles = rows.div_ceil(tallest(isa.registers(), width));
        Tiling { isa, width, height: rows / tiles, tiles, taller: rows % tiles }
    }

    /// # Safety
    /// The strip must have this tiling's rows and width, and all that it addresses must be valid.
    #[inline]
    pub(super) unsafe fn multiply(&self, strip: &Strip<'_>) {
        let (ahead, ahead_step) = match strip.prefetch {
            Prefetch::Rows(start, stride) => (start, stride),
            Prefetch::Run(start, 0) => (start, 0),
            Prefetch::Run(start, len) => {
                let steps = (self.tiles * (strip.a_columns.len() / UNROLL)).max(1);
                let most = (self.width * self.isa.lanes()).next_multiple_of(LINE);
                (start, len.div_ceil(steps).min(most) as isize)
            }
        };
        let mut progress = Progress { row: 0, ahead, ahead_step };
        let heights = &TILES[self.width - 1];
        // SAFETY: the tiles cover the strip's rows exactly.
        unsafe {
            if self.taller > 0 {
                heights[self.height](self.isa, strip, &mut progress, self.taller);
            }
            heights[self.height - 1](self.isa, strip, &mut progress, self.tiles - self.taller);
        }
    }
}

unsafe fn tiles_for<const R: usize, const W: usize>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
    count: usize,
) {
    with_simd!(isa, V => if const { R <= tallest(V::REGISTERS, W) } {
        let mut own = *progress;
        for _ in 0..count {
            // SAFETY: the caller vouches for the strip, which has `R` more rows.
            unsafe { tile::<V, R, W>(isa, strip, &mut own) }
        }
        *progress = own;
    })
}

#[inline(always)]
unsafe fn tile<V: Simd, const R: usize, const W: usize>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
) {
    // SAFETY: the caller vouches for all that the strip addresses.
    unsafe {
        let first = progress.row;
        progress.row += R;
        let mut rows = [strip.a; R];
        for (row, start) in rows.iter_mut().enumerate() {
            *start = start.wrapping_offset(*strip.a_rows.get_unchecked(first + row));
        }

        if strip.prefetches_output {
            let residual = strip.finish.and_then(|finish| finish.residual).map(<[f32]>::as_ptr);
            for row in 0..R {
                let at = strip.start + strip.out_rows.get_unchecked(first + row);
                for line in (0..W * V::LANES).step_by(LINE) {
                    prefetch(strip.out.wrapping_offset(at).wrapping_add(line));
                    if let Some(residual) = residual {
                        prefetch(residual.wrapping_offset(at).wrapping_add(line));
                    }
                }
            }
        }

        let mut sums = [[V::zero(); W]; R];
        let (mut b, b_stride, mut ahead) = (strip.b, strip.b_stride, progress.ahead);
        let (groups, rest) = strip.a_columns.as_chunks::<UNROLL>();
        for group in groups {
            for line in 0..(W * V::LANES).div_ceil(LINE) {
                prefetch(ahead.wrapping_add(line * LINE));
            }
            ahead = ahead.wrapping_offset(progress.ahead_step);
            for &column in group {
                step(&mut sums, &rows, column, b);
                b = b.wrapping_offset(b_stride);
            }
        }
        for &column in rest {
            step(&mut sums, &rows, column, b);
            b = b.wrapping_offset(b_stride);
        }
        progress.ahead = ahead;

        if strip.columns < W * V::LANES {
            let mut spilled = [[MaybeUninit::<f32>::uninit(); MAX_WIDTH * MAX_LANES]; R];
            for (sums, to) in sums.iter().zip(&mut spilled) {
                write_row(sums, to.as_mut_ptr().cast());
            }
            return store_ragged(isa, strip, first, &spilled);
        }
        let mut at = [strip.start; R];
        for (row, at) in at.iter_mut().enumerate() {
            *at += strip.out_rows.get_unchecked(first + row);
        }
        if strip.accumulate {
            for (sums, &at) in sums.iter_mut().zip(&at) {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = *sum + V::read(strip.out.offset(at).add(vector * V::LANES));
                }
            }
        }
        if let Some(finish) = strip.finish {
            finish.apply(&mut sums, &at, strip.channel);
        }
        for (sums, &at) in sums.iter().zip(&at) {
            write_row(sums, strip.out.offset(at));
        }
    }
}

#[inline(always)]
unsafe fn step<V: Simd, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    column: isize,
    b: *const f32,
) {
    let mut factors = [V::zero(); W];
    for (vector, factor) in factors.iter_mut().enumerate() {
        // SAFETY: the row of `b` is readable in whole vectors.
        *factor = unsafe { V::read(b.add(vector * V::LANES)) };
    }
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: a row's offset plus a column's is an element of `a`.
        let a = V::splat(unsafe { *row.wrapping_offset(column) });
        for (sum, &factor) in sums.iter_mut().zip(&factors) {
            *sum = a.mul_add(factor, *sum).settled();
        }
    }
}

#[inline(always)]
unsafe fn write_row<V: Simd, const W: usize>(sums: &[V; W], to: *mut f32) {
    for (vector, sum) in sums.iter().enumerate() {
        // SAFETY: the caller has room for the whole row.
        unsafe { sum.write(to.add(vector * V::LANES)) }
    }
}

/// Stores a tile whose last vector sticks out of the output. It is rare enough to share one copy.
#[inline(never)]
unsafe fn store_ragged(
    isa: Isa,
    strip: &Strip<'_>,
    first: usize,
    sums: &[[MaybeUninit<f32>; MAX_WIDTH * MAX_LANES]],
) {
    let finish = strip.finish.unwrap_or(&Finish::NOTHING);
    with_simd!(isa, V => for vector in 0..strip.columns.div_ceil(V::LANES) {
        let (strip, column) = (*strip, vector * V::LANES);
        let count = V::LANES.min(strip.columns - column);
        let channels = finish.for_channels(strip.channel + column, count);
        for (sums, row) in sums.iter().zip(&strip.out_rows[first..]) {
            let at = strip.start + row + column as isize;
            // SAFETY: the tile wrote whole vectors, and `count` lanes lie inside the output.
            unsafe {
                let mut sum = V::read(sums.as_ptr().add(column).cast());
                if strip.accumulate {
                    sum = sum + V::read_first(strip.out.offset(at), count);
                }
                channels.store(sum, strip.out, at);
            }
        }
    })
}
