//! Depthwise convolution, a few neighbouring pixels at a time so that they share their loads.

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;
use tenrec_core::Result;

use super::Geometry;
use crate::dense::finish::Finish;
use crate::dense::storage::{BFloat16, Codes, Float32, Format, HAS_BFLOAT16, Storage};
use crate::dense::{GRAIN, Method};
use crate::io::Shared;
use crate::simd::{MAX_LANES, Simd, with_simd};

/// The pixels in a tile. With as many taps, they and an input fill 15 registers.
const PIXELS: usize = 7;

/// A tile goes down so many rows before it moves on, so that the input rows which they share come
/// from the first cache. For that it takes only so many float32 channels at a time.
const BAND_ROWS: usize = 8;
const BLOCK_CHANNELS: usize = 128;

/// The last block also takes the channels that fill no vector.
const MOST_CHANNELS: usize = BLOCK_CHANNELS + MAX_LANES;

/// A line of input pixels, and the adjacent taps that slide along it.
#[derive(Clone, Copy)]
struct Line {
    /// The first pixel that the row's first tile reads, which may be padding.
    input: *const u8,
    column: isize,
    taps: *const f32,
    /// A bit for each of the current tile's pixels that is not padding.
    present: u32,
}

/// Consecutive rows of the output.
struct Band<'a> {
    lines: &'a mut [Line],
    /// Where each row's lines end.
    ends: &'a [usize],
    out: *mut f32,
    start: usize,
    finish: &'a Finish<'a>,
}

type RunBand = unsafe fn(&Forward, Band<'_>);

pub(super) struct Forward {
    geometry: Geometry,
    input: Storage,
    /// The taps in a [`Line`].
    span: usize,
    run_band: RunBand,
}

impl Forward {
    /// `None` if channels that fill no vector are narrow.
    pub(super) fn new(geometry: Geometry, input: Storage) -> Option<Forward> {
        fn choose<F: Format>(geometry: &Geometry) -> (usize, RunBand) {
            match (geometry.across.size, geometry.across.stride) {
                _ if geometry.across.dilation > 1 => (1, band::<F, 1, 1, false>),
                (3, 1) => (3, band::<F, 3, 1, false>),
                (3, 2) => (3, band::<F, 3, 2, false>),
                (5, 1) => (5, band::<F, 5, 1, false>),
                (5, 2) => (5, band::<F, 5, 2, false>),
                (7, 1) => (7, band::<F, 7, 1, false>),
                _ => (1, band::<F, 1, 1, false>),
            }
        }
        let (span, run_band): (_, RunBand) =
            match (input, geometry.channels < geometry.cpu.isa.lanes()) {
                (Storage::Float32, true) => (1, band::<Float32, 1, 1, true>),
                (Storage::Float32, _) => choose::<Float32>(&geometry),
                (_, true) => return None,
                (Storage::BFloat16, _) if !HAS_BFLOAT16 => return None,
                (Storage::BFloat16, _) => choose::<BFloat16>(&geometry),
                (Storage::Codes(_), _) => choose::<Codes>(&geometry),
            };
        Some(Forward { geometry, input, span, run_band })
    }

    /// # Safety
    /// The operands must be the convolution's, and the rows the caller's to write.
    unsafe fn run_rows(
        &self,
        rows: Range<usize>,
        input: &[u8],
        b: &[f32],
        out: *mut f32,
        finish: &Finish<'_>,
    ) {
        let geometry @ &Geometry { ref cpu, across, channels, .. } = &self.geometry;
        let (row_len, pixel) = (across.output * channels, channels * self.input.size());
        let (mut lines, mut ends) = (SmallVec::<[Line; 64]>::new(), [0; BAND_ROWS]);
        for top in rows.clone().step_by(BAND_ROWS) {
            let ends = &mut ends[..BAND_ROWS.min(rows.end - top)];
            lines.clear();
            for (row, end) in (top..).zip(&mut *ends) {
                geometry.for_each_source(row, |source, filter_row| {
                    let (input, mut tap) = (input[source * across.input * pixel..].as_ptr(), 0);
                    while tap < across.size {
                        let column = (tap * across.dilation) as isize - across.pad as isize;
                        let input = input.wrapping_offset(column.wrapping_mul(pixel as isize));
                        let taps = b[(filter_row * across.size + tap) * channels..].as_ptr();
                        lines.push(Line { input, column, taps, present: 0 });
                        tap += self.span;
                    }
                });
                *end = lines.len();
            }
            let start = top * row_len;
            // SAFETY: as the caller promises.
            unsafe {
                (self.run_band)(self, Band { lines: &mut lines, ends, out, start, finish });
                finish.activate(cpu.isa, out, [start as isize], ends.len() * row_len);
            }
        }
    }
}

impl<A: Pod> Method<A> for Forward {
    unsafe fn run(
        &self,
        a: &[A],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let geometry = &self.geometry;
        geometry.with_channels_repeated(bytemuck::cast_slice(a), |input| {
            let (rows, grain) = (geometry.rows(|w| w.output), GRAIN / geometry.row_work());
            // SAFETY: the caller vouches for the operands, and each row belongs to one task.
            geometry.cpu.for_ranges(rows, grain, |rows| unsafe {
                self.run_rows(rows, input, b, out.as_ptr(), finish)
            })
        })
    }
}

/// Some channels of some pixels of one row.
struct Tile<'a> {
    lines: &'a [Line],
    /// The pixels that are present in all of them.
    present: u32,
    channels: Range<usize>,
    /// The bytes from the start of a line to the tile, and from one of its inputs to the next.
    shift: usize,
    step: usize,
    /// Channel `c` of pixel `p` goes to `out[start + places[p] + c]`.
    out: *mut f32,
    start: isize,
    places: [isize; PIXELS],
}

/// Lines have `SPAN` taps. With several, `STRIDE` is the window's; with one, the line skips the
/// pixels between. `FEW` says that the channels do not fill a vector.
unsafe fn band<F: Format, const SPAN: usize, const STRIDE: usize, const FEW: bool>(
    method: &Forward,
    Band { lines, ends, out, start, finish }: Band<'_>,
) {
    with_simd!(method.geometry.cpu.isa, V => {
        // Only instruction sets with a microkernel meet narrow inputs.
        if const { F::SIZE < 4 && V::LANES < 8 && cfg!(target_arch = "x86_64") } {
            unreachable!();
        }
        let Geometry { ref cpu, across, channels, .. } = method.geometry;
        let (reach, skip) = ((PIXELS - 1) * STRIDE + SPAN, if SPAN == 1 { across.stride } else { 1 });
        let mut buffer = MaybeUninit::<Buffer>::uninit();
        let buffer = buffer.as_mut_ptr().cast::<f32>();
        let buffered = finish.store.filter(|store| F::SIZE == 4 || !store.is_plain::<F>());
        let finish = Finish { store: finish.store.filter(|_| buffered.is_none()), ..*finish };
        for first in (0..across.output).step_by(PIXELS) {
            let present = |column: isize| {
                let column = column + (first * across.stride) as isize;
                let below = |end: isize| ((end - column).max(0) as usize).div_ceil(skip).min(reach);
                (1 << below(across.input as isize)) - (1 << below(0))
            };
            // Lines of several taps all start in the same column.
            let mut in_all = present(-(across.pad as isize));
            if SPAN == 1 {
                for line in lines.iter_mut() {
                    line.present = present(line.column);
                    in_all &= line.present;
                }
            }
            let pixels = PIXELS.min(across.output - first);
            // Pixels beyond the row go to its last one, and are stored before it.
            let places = |stride: usize| std::array::from_fn(|at| (at.min(pixels - 1) * stride) as isize);
            let (in_output, mut block) = (places(channels), 0..0);
            while block.end < channels {
                let end = block.end + BLOCK_CHANNELS * size_of::<f32>() / if buffered.is_some() { 4 } else { F::SIZE };
                block = block.end..if end + V::LANES > channels { channels } else { end };
                let mut tile = Tile {
                    lines: &[],
                    present: in_all,
                    channels: block.clone(),
                    shift: first * across.stride * channels * F::SIZE,
                    step: skip.wrapping_mul(channels * F::SIZE),
                    out: if buffered.is_some() { buffer } else { out },
                    start: -(block.start as isize),
                    places: if buffered.is_some() { places(block.len()) } else { in_output },
                };
                let mut begin = 0;
                for (row, &end) in ends.iter().enumerate() {
                    let at = (start + (row * across.output + first) * channels) as isize;
                    (tile.lines, begin) = (&lines[begin..end], end);
                    tile.start = if buffered.is_some() { tile.start } else { at };
                    // SAFETY: the caller vouches for the band, only the pixels that are present
                    // are read, and the buffer is written before it is.
                    unsafe {
                        if !FEW && in_all == (1 << reach) - 1 {
                            tile.run::<V, F, SPAN, STRIDE, false, false>(method, &finish);
                        } else {
                            tile.run::<V, F, SPAN, STRIDE, true, FEW>(method, &finish);
                        }
                        if let Some(store) = buffered {
                            let values = std::slice::from_raw_parts_mut(buffer, pixels * block.len());
                            let at = at + block.start as isize;
                            store.put(cpu.isa, values, at, &in_output[..pixels], block.len());
                        }
                    }
                }
            }
        }
    })
}

#[repr(align(64))]
struct Buffer(#[expect(dead_code)] [f32; PIXELS * MOST_CHANNELS]);

impl Tile<'_> {
    #[inline(always)]
    unsafe fn run<
        V: Simd,
        F: Format,
        const SPAN: usize,
        const STRIDE: usize,
        const EDGE: bool,
        const FEW: bool,
    >(
        &self,
        method: &Forward,
        finish: &Finish<'_>,
    ) {
        let (&Tile { lines, shift, step, out, start, places, .. }, finish) = (self, *finish);
        let (channels, zero) = (method.geometry.channels, method.input.zero::<V>());
        for channel in self.channels.clone().step_by(V::LANES) {
            // The last vector overlaps the one before it.
            let channel = channel.min(channels.saturating_sub(V::LANES));
            let mut sums = [[V::zero()]; PIXELS];
            // SAFETY: the caller vouches for the lines and the output.
            unsafe {
                for line in lines {
                    let mut taps = [V::zero(); SPAN];
                    for (index, tap) in taps.iter_mut().enumerate() {
                        let from = line.taps.add(index * channels + channel);
                        *tap = if FEW { V::read_first(from, channels) } else { V::read(from) };
                    }
                    let present = if SPAN == 1 { line.present } else { self.present };
                    let from = line.input.wrapping_add(shift + channel * F::SIZE);
                    // Spelled out, since the sums stay in registers only if every index is constant.
                    macro_rules! columns {
                        ($($column:literal)+) => {$(
                            if $column < (PIXELS - 1) * STRIDE + SPAN
                                && (!EDGE || present & 1 << $column != 0)
                            {
                                let from = from.wrapping_add(step.wrapping_mul($column));
                                let input =
                                    if FEW { V::read_first(from.cast(), channels) } else { F::read(from, zero) };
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
                at.iter_mut().for_each(|at| *at += start + channel as isize);
                if !FEW {
                    finish.apply(&mut sums, &at, channel);
                }
                if let Some(store) = finish.store.filter(|_| F::SIZE < 4) {
                    store.write_tile::<V, F, PIXELS, 1>(&mut sums, &at);
                    continue;
                }
                for (&[sum], &at) in sums.iter().zip(&at).rev() {
                    if FEW {
                        finish.for_channels(0, channels).store(sum, out, at);
                    } else {
                        sum.write(out.offset(at));
                    }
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
