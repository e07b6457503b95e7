//! The innermost loop of products: a tile of sums that stays in registers.
//!
//! `a` is read where it lies, one broadcast element at a time, at a row's offset plus a column's.
//! That one form covers transposed matrices and the patches of any convolution. An element is four
//! bytes: a float32, or several [narrow](super::narrow) numbers that are multiplied together.

use std::mem::MaybeUninit;

use super::dequantize::Dequantize;
use super::finish::{Extent, Finish, Masked};
use super::storage::{BFloat16, Codes, HAS_BFLOAT16};
use crate::simd::{Isa, MAX_LANES, Simd, prefetch, with_simd};

/// The most vectors in a row of a tile.
pub(super) const MAX_WIDTH: usize = 4;

/// The steps of the inner loop between two prefetches. A wasm engine has none, and would start all
/// the loads of several steps first.
const UNROLL: usize = if cfg!(target_arch = "wasm32") { 1 } else { 4 };

/// Whether tiles have loops for groups of [adjacent](Strip::adjacent) columns. A wasm engine computes
/// each address with an instruction of its own, unless it is a constant away from another. Tests run
/// those loops on the vectors that are most like wasm's.
const fn uses_groups<V: Simd>() -> bool {
    cfg!(any(test, all(target_arch = "wasm32", feature = "relaxed-simd"))) && V::LANES == 4
}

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
    /// The columns come in whole runs of this many that are adjacent in `a`.
    pub adjacent: usize,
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
    /// If it has a store, that must be one which the tiles can write, and the columns whole vectors.
    pub finish: Option<&'a Finish<'a>>,
    pub channel: usize,
    /// For sums of integers.
    pub dequantize: Dequantize<'a>,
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
pub(super) struct Progress {
    row: usize,
    ahead: *const f32,
    ahead_step: isize,
}

/// The instruction that a tile repeats.
pub(super) trait Multiply<V: Simd> {
    /// Whether the sums are int32, and not float32.
    const IS_INTEGER: bool;
    /// What it takes off each code of `a` before it multiplies.
    const CODE_SHIFT: u8 = 0;
    /// Whether its tiles can write bfloat16, and for integers also codes.
    const IS_NARROW: bool = true;
    /// The registers that it needs beside its operands.
    const TEMPORARIES: usize = 0;

    /// All lanes of `a` are the same.
    fn multiply_add(a: V, b: V, sum: V) -> V;
}

pub(super) struct Float32;

impl<V: Simd> Multiply<V> for Float32 {
    const IS_INTEGER: bool = false;
    const IS_NARROW: bool = false;

    #[inline(always)]
    fn multiply_add(a: V, b: V, sum: V) -> V {
        a.mul_add(b, sum)
    }
}

/// Computes a number of tiles of one shape.
type Tiles = unsafe fn(Isa, &Strip<'_>, &mut Progress, usize);

pub(super) struct TileTable {
    /// By width and height.
    pub shapes: [[Tiles; 8]; MAX_WIDTH],
    /// See [`Multiply::TEMPORARIES`].
    pub temporaries: usize,
}

/// The [shapes](TileTable::shapes) of a function that is generic in height and width, and perhaps in
/// a type.
macro_rules! tile_shapes {
    ($function:ident $(, $type:ty)?) => {{
        macro_rules! heights {
            ($width:literal) => {[
                $function::<$($type,)? 1, $width>, $function::<$($type,)? 2, $width>,
                $function::<$($type,)? 3, $width>, $function::<$($type,)? 4, $width>,
                $function::<$($type,)? 5, $width>, $function::<$($type,)? 6, $width>,
                $function::<$($type,)? 7, $width>, $function::<$($type,)? 8, $width>,
            ]};
        }
        [heights!(1), heights!(2), heights!(3), heights!(4)]
    }};
}
pub(super) use tile_shapes;

pub(super) static FLOAT32_TILES: TileTable =
    TileTable { shapes: tile_shapes!(float32_tiles), temporaries: 0 };

/// How a number of rows is cut into tiles of nearly equal height, since a low tile is a slow one.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    isa: Isa,
    heights: &'static [Tiles; 8],
    pub width: usize,
    height: usize,
    tiles: usize,
    /// How many of the tiles have one row more.
    taller: usize,
}

impl Tiling {
    #[inline]
    pub(super) fn new(isa: Isa, table: &'static TileTable, rows: usize, width: usize) -> Tiling {
        let tiles = rows.div_ceil(tallest(isa.registers() - table.temporaries, width));
        let heights = &table.shapes[width - 1];
        Tiling { isa, heights, width, height: rows / tiles, tiles, taller: rows % tiles }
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
        let heights = self.heights;
        // SAFETY: the tiles cover the strip's rows exactly.
        unsafe {
            if self.taller > 0 {
                heights[self.height](self.isa, strip, &mut progress, self.taller);
            }
            heights[self.height - 1](self.isa, strip, &mut progress, self.tiles - self.taller);
        }
    }
}

unsafe fn float32_tiles<const R: usize, const W: usize>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
    count: usize,
) {
    // SAFETY: the caller's promise.
    with_simd!(isa, V => unsafe { tiles::<V, Float32, R, W>(isa, strip, progress, count) })
}

/// Computes the strip's next `count` tiles.
///
/// # Safety
/// The strip must have that many more rows, and all that it addresses must be valid.
#[inline(always)]
pub(super) unsafe fn tiles<V: Simd, M: Multiply<V>, const R: usize, const W: usize>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
    count: usize,
) {
    if const { R > tallest(V::REGISTERS, W) } {
        return;
    }
    let mut own = *progress;
    macro_rules! repeat {
        ($group:literal, $is_line:literal) => {
            for _ in 0..count {
                // SAFETY: the caller vouches for the strip, which has `R` more rows.
                unsafe { tile::<V, M, R, W, $group, $is_line>(isa, strip, &mut own) }
            }
        };
    }
    // Smaller tiles are too rare for more code.
    if const { uses_groups::<V>() && R * W >= 8 } {
        let (run, depth) = (strip.adjacent, strip.a_columns.len());
        match depth > 0 && strip.b_stride == (W * V::LANES) as isize {
            true if run % 4 == 0 && run == depth => repeat!(4, true),
            true if run % 4 == 0 => repeat!(4, false),
            true if run % 3 == 0 => repeat!(3, false),
            _ => repeat!(1, false),
        }
    } else {
        repeat!(1, false)
    }
    *progress = own;
}

#[inline(always)]
unsafe fn tile<
    V: Simd,
    M: Multiply<V>,
    const R: usize,
    const W: usize,
    const GROUP: usize,
    const IS_LINE: bool,
>(
    isa: Isa,
    strip: &Strip<'_>,
    progress: &mut Progress,
) {
    // SAFETY: the caller vouches for all that the strip addresses.
    unsafe {
        let first = progress.row;
        progress.row += R;
        let own = |rows: &[isize]| &*rows.as_ptr().add(first).cast::<[isize; R]>();
        let column = if GROUP == 1 { 0 } else { *strip.a_columns.get_unchecked(0) };
        let mut rows = [strip.a.wrapping_offset(column); R];
        for (start, &offset) in rows.iter_mut().zip(own(strip.a_rows)) {
            *start = start.wrapping_offset(offset);
        }

        if strip.prefetches_output {
            let residual = strip.finish.and_then(|finish| finish.residual).map(<[f32]>::as_ptr);
            for row in own(strip.out_rows) {
                let at = strip.start + row;
                for line in (0..W * V::LANES).step_by(LINE) {
                    prefetch(strip.out.wrapping_offset(at).wrapping_add(line));
                    if let Some(residual) = residual {
                        prefetch(residual.wrapping_offset(at).wrapping_add(line));
                    }
                }
            }
        }

        let mut sums = match GROUP {
            1 => sum_columns::<V, M, R, W>(strip, &rows, progress),
            _ => sum_groups::<V, M, R, W, GROUP, IS_LINE>(strip, rows),
        };
        if M::IS_INTEGER {
            let shift = (!strip.accumulate).then_some(M::CODE_SHIFT);
            strip.dequantize.apply(&mut sums, first, strip.channel, shift);
        }

        let extent = Masked(strip.columns - (W - 1) * V::LANES);
        if !V::HAS_MASKS && strip.columns < W * V::LANES {
            let mut spilled = [[MaybeUninit::<f32>::uninit(); MAX_WIDTH * MAX_LANES]; R];
            for (sums, to) in sums.iter().zip(&mut spilled) {
                extent.write(sums, to.as_mut_ptr().cast());
            }
            return store_ragged(isa, strip, first, &spilled);
        }
        let mut at = [strip.start; R];
        for (at, offset) in at.iter_mut().zip(own(strip.out_rows)) {
            *at += offset;
        }
        if strip.accumulate {
            for (sums, &at) in sums.iter_mut().zip(&at) {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = *sum + extent.read::<V, W>(strip.out.offset(at), vector);
                }
            }
        }
        if let Some(finish) = strip.finish {
            finish.apply_to(&mut sums, &at, strip.channel, extent);
            match finish.store {
                Some(store) if M::IS_INTEGER && store.is_plain::<Codes>() => {
                    return store.write_tile::<V, Codes, R, W>(&mut sums, &at);
                }
                Some(store) if M::IS_NARROW && HAS_BFLOAT16 => {
                    return store.write_tile::<V, BFloat16, R, W>(&mut sums, &at);
                }
                _ => {}
            }
        }
        for (sums, &at) in sums.iter().zip(&at) {
            extent.write(sums, strip.out.offset(at));
        }
    }
}

#[inline(always)]
unsafe fn sum_columns<V: Simd, M: Multiply<V>, const R: usize, const W: usize>(
    strip: &Strip<'_>,
    rows: &[*const f32; R],
    progress: &mut Progress,
) -> [[V; W]; R] {
    let mut sums = [[V::zero(); W]; R];
    let (mut b, b_stride, mut ahead) = (strip.b, strip.b_stride, progress.ahead);
    let (chunks, rest) = strip.a_columns.as_chunks::<UNROLL>();
    // SAFETY: the caller vouches for all that the strip addresses.
    unsafe {
        for chunk in chunks {
            for line in 0..(W * V::LANES).div_ceil(LINE) {
                prefetch(ahead.wrapping_add(line * LINE));
            }
            ahead = ahead.wrapping_offset(progress.ahead_step);
            for &column in chunk {
                step::<V, M, R, W>(&mut sums, rows, (column, 0), b);
                b = b.wrapping_offset(b_stride);
            }
        }
        for &column in rest {
            step::<V, M, R, W>(&mut sums, rows, (column, 0), b);
            b = b.wrapping_offset(b_stride);
        }
    }
    progress.ahead = ahead;
    sums
}

/// The columns must be one or more groups of `GROUP` adjacent ones, and `b` dense. `IS_LINE` says that
/// the groups are adjacent too. The `rows` start at the first column.
///
/// An engine has barely enough general registers for this loop, and one that it spills costs a tenth
/// of the speed. So the rows move along, and `b` is the only counter.
#[inline(always)]
unsafe fn sum_groups<
    V: Simd,
    M: Multiply<V>,
    const R: usize,
    const W: usize,
    const GROUP: usize,
    const IS_LINE: bool,
>(
    strip: &Strip<'_>,
    mut rows: [*const f32; R],
) -> [[V; W]; R] {
    let (mut sums, stride) = ([[V::zero(); W]; R], W * V::LANES);
    let (mut b, mut column) = (strip.b, strip.a_columns.as_ptr());
    let end = b.wrapping_add(strip.a_columns.len() * stride);
    // SAFETY: the caller vouches for each group's elements of `a` and rows of `b`.
    unsafe {
        loop {
            // For wasm the compiler would keep a loop.
            macro_rules! unrolled {
                ($($index:literal)*) => {$(if const { $index < GROUP } {
                    step::<V, M, R, W>(&mut sums, &rows, (0, $index), b.add($index * stride));
                })*};
            }
            unrolled!(0 1 2 3);
            // LLVM would rewrite addresses with a known step so that loads lose their constant
            // offsets, and would keep each column for the next turn.
            let group = std::ptr::read_volatile(const { &GROUP });
            if IS_LINE {
                rows = rows.map(|row| row.wrapping_add(group));
            }
            b = b.wrapping_add(group * stride);
            if b == end {
                return sums;
            }
            if !IS_LINE {
                let distance = column.add(GROUP).read_volatile() - column.read_volatile();
                rows = rows.map(|row| row.wrapping_offset(distance));
                column = column.add(GROUP);
            }
        }
    }
}

#[inline(always)]
unsafe fn step<V: Simd, M: Multiply<V>, const R: usize, const W: usize>(
    sums: &mut [[V; W]; R],
    rows: &[*const f32; R],
    (column, index): (isize, usize),
    b: *const f32,
) {
    let mut factors = [V::zero(); W];
    for (vector, factor) in factors.iter_mut().enumerate() {
        // SAFETY: the row of `b` is readable in whole vectors.
        *factor = unsafe { V::read(b.add(vector * V::LANES)) };
    }
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: a row's offset plus a column's is an element of `a`.
        let a = V::splat(unsafe { row.wrapping_offset(column).add(index).read_unaligned() });
        for (sum, &factor) in sums.iter_mut().zip(&factors) {
            *sum = M::multiply_add(a, factor, *sum).settled();
        }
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
