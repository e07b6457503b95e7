//! Depthwise convolution, a few neighbouring pixels at a time so that they share their loads.

use smallvec::SmallVec;
use tenrec_core::Result;

use super::Geometry;
use crate::dense::finish::Finish;
use crate::dense::{GRAIN, Method};
use crate::io::Shared;
use crate::simd::{Isa, Simd, with_simd};

/// The pixels in a tile. With as many taps, they and an input fill 15 registers.
const PIXELS: usize = 7;

/// A line of input pixels, and the adjacent taps that slide along it.
#[derive(Clone, Copy)]
struct Line {
    /// The first pixel that the row's first tile reads, which may be padding.
    input: *const f32,
    column: isize,
    taps: *const f32,
    /// A bit for each of the current tile's pixels that is not padding.
    present: u32,
}

/// One row of the output.
struct Row<'a> {
    geometry: &'a Geometry,
    lines: &'a mut [Line],
    out: *mut f32,
    start: usize,
    finish: &'a Finish<'a>,
}

pub(super) struct Forward {
    geometry: Geometry,
    /// The taps in a [`Line`].
    span: usize,
    run_row: unsafe fn(Isa, Row<'_>),
}

impl Forward {
    pub(super) fn new(geometry: Geometry) -> Forward {
        let window = geometry.across;
        let (span, run_row): (_, unsafe fn(Isa, Row<'_>)) = match (window.size, window.stride) {
            _ if geometry.channels < geometry.cpu.isa.lanes() => (1, row_for::<1, 1, true>),
            _ if window.dilation > 1 => (1, row_for::<1, 1, false>),
            (3, 1) => (3, row_for::<3, 1, false>),
            (3, 2) => (3, row_for::<3, 2, false>),
            (5, 1) => (5, row_for::<5, 1, false>),
            (5, 2) => (5, row_for::<5, 2, false>),
            (7, 1) => (7, row_for::<7, 1, false>),
            _ => (1, row_for::<1, 1, false>),
        };
        Forward { geometry, span, run_row }
    }
}

impl Method for Forward {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let geometry @ Geometry { cpu, across, channels, .. } = &self.geometry;
        let repeated = geometry.repeat_channels(a)?;
        let input = repeated.as_deref().unwrap_or(a);
        let row_len = across.output * channels;
        cpu.for_ranges(geometry.rows(|w| w.output), GRAIN / geometry.row_work(), |rows| {
            let mut lines = SmallVec::<[Line; 16]>::new();
            for row in rows {
                lines.clear();
                geometry.for_each_source(row, |source, filter_row| {
                    let (input, mut tap) = (input[source * across.input * channels..].as_ptr(), 0);
                    while tap < across.size {
                        let column = (tap * across.dilation) as isize - across.pad as isize;
                        let input = input.wrapping_offset(column.wrapping_mul(*channels as isize));
                        let taps = b[(filter_row * across.size + tap) * channels..].as_ptr();
                        lines.push(Line { input, column, taps, present: 0 });
                        tap += self.span;
                    }
                });
                let (lines, out, start) = (&mut lines[..], out.as_ptr(), row * row_len);
                // SAFETY: the caller vouches for the operands, and each row belongs to one task.
                unsafe {
                    (self.run_row)(cpu.isa, Row { geometry, lines, out, start, finish });
                    finish.activate(cpu.isa, out, [start as isize], row_len);
                }
            }
        });
        Ok(())
    }
}

/// Lines have `SPAN` taps. With several, `STRIDE` is the window's; with one, the line skips the
/// pixels between. `NARROW` says that the channels do not fill a vector.
unsafe fn row_for<const SPAN: usize, const STRIDE: usize, const NARROW: bool>(
    isa: Isa,
    row: Row<'_>,
) {
    let window = row.geometry.across;
    with_simd!(isa, V => for first in (0..window.output).step_by(PIXELS) {
        let reach = (PIXELS - 1) * STRIDE + SPAN;
        let skip = if SPAN == 1 { window.stride } else { 1 };
        let mut whole = !NARROW;
        for line in row.lines.iter_mut() {
            let column = line.column + (first * window.stride) as isize;
            let below = |end: isize| ((end - column).max(0) as usize).div_ceil(skip).min(reach);
            line.present = (1 << below(window.input as isize)) - (1 << below(0));
            whole &= line.present == (1 << reach) - 1;
        }
        // SAFETY: the caller vouches for the row, and only the pixels that are present are read.
        unsafe {
            if whole {
                tile::<V, SPAN, STRIDE, false, false>(&row, first, skip);
            } else {
                tile::<V, SPAN, STRIDE, true, NARROW>(&row, first, skip);
            }
        }
    })
}

#[inline(always)]
unsafe fn tile<
    V: Simd,
    const SPAN: usize,
    const STRIDE: usize,
    const EDGE: bool,
    const NARROW: bool,
>(
    row: &Row<'_>,
    first: usize,
    skip: usize,
) {
    let Geometry { across, channels, .. } = *row.geometry;
    let pixels = PIXELS.min(across.output - first);
    // Pixels beyond the row go to its last one, and are stored before it.
    let places: [isize; PIXELS] = std::array::from_fn(|pixel| {
        (row.start + (first + pixel.min(pixels - 1)) * channels) as isize
    });
    let (shift, step) =
        (first * across.stride * channels, skip.wrapping_mul(channels * size_of::<f32>()));
    let (lines, out, finish) = (&*row.lines, row.out, *row.finish);
    macro_rules! read {
        ($from:expr) => {
            if NARROW { V::read_first($from, channels) } else { V::read($from) }
        };
    }
    for vector in 0..channels.div_ceil(V::LANES) {
        // The last vector overlaps the one before it.
        let channel = (vector * V::LANES).min(channels.saturating_sub(V::LANES));
        let mut sums = [[V::zero()]; PIXELS];
        // SAFETY: the caller vouches for the lines and the output.
        unsafe {
            for line in lines {
                let mut taps = [V::zero(); SPAN];
                for (index, tap) in taps.iter_mut().enumerate() {
                    *tap = read!(line.taps.add(index * channels + channel));
                }
                let from = line.input.wrapping_add(shift + channel);
                // Spelled out, since the sums stay in registers only if every index is constant.
                macro_rules! columns {
                    ($($column:literal)+) => {$(
                        if $column < (PIXELS - 1) * STRIDE + SPAN
                            && (!EDGE || line.present & 1 << $column != 0)
                        {
                            let input = read!(from.wrapping_byte_add(step.wrapping_mul($column)));
                            spread::<V, SPAN, STRIDE>(&mut sums, &taps, input, $column);
                        }
                    )+};
                }
                // Columns that are a span apart add to different sums, so none waits for another.
                match SPAN {
                    5 => {
                        columns!(0 5 10 15 1 6 11 16 2 7 12 3 8 13 4 9 14);
                    }
                    7 => {
                        columns!(0 7 1 8 2 9 3 10 4 11 5 12 6);
                    }
                    _ => {
                        columns!(0 3 6 9 12 1 4 7 10 13 2 5 8 11 14);
                    }
                }
            }
            let mut at = places;
            at.iter_mut().for_each(|at| *at += channel as isize);
            if !NARROW {
                finish.apply(&mut sums, &at, channel);
            }
            for (&[sum], &at) in sums.iter().zip(&at).rev() {
                if NARROW {
                    finish.for_channels(0, channels).store(sum, out, at);
                } else {
                    sum.write(out.offset(at));
                }
            }
        }
    }
}

/// Adds the input at `column` of a line to each sum whose window covers it.
#[inline(always)]
fn spread<V: Simd, const SPAN: usize, const STRIDE: usize>(
    sums: &mut [[V; 1]; PIXELS],
    taps: &[V; SPAN],
    input: V,
    column: usize,
) {
    for (pixel, [sum]) in sums.iter_mut().enumerate() {
        if let Some(&tap) = taps.get(column.wrapping_sub(pixel * STRIDE)) {
            *sum = input.mul_add(tap, *sum);
        }
    }
}
