//! Depthwise convolutions of codes, for vectors so short that making floats of the codes would take
//! longer than the products. The codes under one column of the filter become words, a row at a time.

use tenrec_core::prim::{Conv, Prim, Window};
use tenrec_core::{Precision, Result, Value};

use super::microkernel::Dot;
use super::{Microkernel, available};
use crate::Cpu;
use crate::dense::finish::Finish;
use crate::dense::storage::Codes;
use crate::dense::{GRAIN, Method};
use crate::io::{Scratch, Shared};
use crate::simd::Simd;

/// The pixels and the vectors of a tile.
const PIXELS: usize = 4;
const WIDTH: usize = 2;

/// Makes a word of the codes at each position of the lines, of which it takes as many as fit.
pub(super) type Interleave = fn([&[u8]; 4], &mut [u32]);

/// Computes one row of the output, which starts at that element, from its words.
pub(super) type SumRow = unsafe fn(&Depthwise, &[u32], usize, &Finish<'_>);

pub(in crate::dense) struct Depthwise {
    cpu: Cpu,
    kernel: &'static Microkernel,
    functions: (Interleave, SumRow),
    batch: usize,
    windows: [Window; 2],
    channels: usize,
    /// Where each word of the filter meets the first pixel's words.
    taps: Vec<usize>,
    /// For each tap, a word for each channel.
    weights: Vec<u32>,
    /// What each channel's sum starts from, to make up for the zero point.
    offsets: Vec<i32>,
    /// Padding, as long as a padded line.
    zeros: Vec<u8>,
}

impl Depthwise {
    /// `None` unless a tile fits, and signed bytes hold the weights. Its runs need a
    /// [plain](crate::dense::store::Store::is_plain) store of codes.
    pub fn new(cpu: &Cpu, prim: &Prim, filter: &Value, zero: u8) -> Option<Depthwise> {
        let kernel = available(cpu.isa).find(|kernel| kernel.precision == Precision::Int8)?;
        let (functions, per_word) = (kernel.depthwise?, kernel.per_word);
        let Prim::Conv(Conv { batch, windows, in_channels, out_channels, .. }, _) = prim else {
            return None;
        };
        let (&[down, across], channels) = (&windows[..], *in_channels) else { return None };
        let filter = filter.as_slice::<f32>().ok()?;
        let fits = channels == *out_channels
            && channels >= WIDTH * cpu.isa.lanes()
            && across.output >= PIXELS
            && down.size * across.size <= (i32::MAX >> 16) as usize
            && filter.iter().all(|&weight| f32::from(weight as i8) == weight);
        let reach = (across.output.checked_sub(1)? * across.stride)
            .checked_add((across.size - 1).checked_mul(across.dilation)? + 1)?;
        // A huge stride or dilation must not make a huge line.
        let width = Some(reach.max(across.pad + across.input))
            .filter(|&width| fits && width <= 2 * (across.input + across.size))?;

        let (lines, bits) = (down.size.div_ceil(per_word), 32 / per_word);
        let taps = (0..lines * across.size).map(|tap| {
            (tap / across.size * width + tap % across.size * across.dilation) * channels
        });
        let taps = Vec::from_iter(taps);
        let (mut weights, mut offsets) = (vec![0; taps.len() * channels], vec![0; channels]);
        let shifted = i32::from(zero) - i32::from(kernel.code_shift);
        for (tap, filter) in filter.chunks(channels).enumerate() {
            let (y, x) = (tap / across.size, tap % across.size);
            let words = &mut weights[(y / per_word * across.size + x) * channels..];
            for ((word, offset), &weight) in words.iter_mut().zip(&mut offsets).zip(filter) {
                *word |= (weight as i32 as u32 & ((1 << bits) - 1)) << (y % per_word * bits);
                *offset -= shifted * weight as i32;
            }
        }
        let (cpu, batch, windows) = (cpu.clone(), *batch, [down, across]);
        let zeros = vec![zero; width * channels];
        Some(Depthwise {
            cpu,
            kernel,
            functions,
            batch,
            windows,
            channels,
            taps,
            weights,
            offsets,
            zeros,
        })
    }
}

impl Method<u8> for Depthwise {
    fn precision(&self) -> Precision {
        Precision::Int8
    }

    unsafe fn run(
        &self,
        input: &[u8],
        _: &[f32],
        _: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let &Depthwise { windows: [down, across], channels, ref zeros, .. } = self;
        let ((interleave, sum_row), per_word) = (self.functions, self.kernel.per_word);
        let (input_len, output_len) = (across.input * channels, across.output * channels);
        let grain = GRAIN * self.cpu.isa.lanes() / (output_len * (self.taps.len() + 4));
        self.cpu.try_for_ranges(self.batch * down.output, grain, |rows| {
            let mut words = Scratch::<u32>::new(down.size.div_ceil(per_word) * zeros.len())?;
            words.chunks_mut(zeros.len()).for_each(|line| interleave([zeros; 4], line));
            for row in rows {
                let (image, y) = (row / down.output, row % down.output);
                let codes = |tap| match (tap < down.size).then(|| down.source(y, tap)).flatten() {
                    Some(y) => &input[(image * down.input + y) * input_len..],
                    None => &zeros[..],
                };
                for (index, line) in words.chunks_mut(zeros.len()).enumerate() {
                    let lines = std::array::from_fn(|tap| codes(index * per_word + tap));
                    interleave(lines, &mut line[across.pad * channels..][..input_len]);
                }
                // SAFETY: the caller vouches for the store, and each row belongs to one task.
                unsafe { sum_row(self, &words, row * output_len, finish) };
            }
            Ok(())
        })
    }
}

pub(super) unsafe fn sum_row<D: Dot>(
    method: &Depthwise,
    words: &[u32],
    start: usize,
    finish: &Finish<'_>,
) {
    D::enter(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { tiles::<D::Vector, D>(method, words, start, *finish) },
    )
}

#[inline(always)]
unsafe fn tiles<V: Simd, D: Dot<Vector = V>>(
    method: &Depthwise,
    words: &[u32],
    start: usize,
    finish: Finish<'_>,
) {
    let &Depthwise { windows: [_, across], channels, ref taps, .. } = method;
    let (store, step) = (finish.store.expect("codes have a store"), across.stride * channels);
    // The last tile overlaps the one before it, in both directions.
    for first in (0..across.output).step_by(PIXELS).map(|it| it.min(across.output - PIXELS)) {
        let last = channels - WIDTH * V::LANES;
        for channel in (0..channels).step_by(WIDTH * V::LANES).map(|it| it.min(last)) {
            // SAFETY: the lines reach as far as the last window, and the tile lies in the output.
            unsafe {
                let read = |from: *const u32, vector| V::read(from.add(vector * V::LANES).cast());
                let offsets = method.offsets.as_ptr().add(channel).cast();
                let mut sums = [[read(offsets, 0), read(offsets, 1)]; PIXELS];
                let words = words.as_ptr().add(first * step + channel);
                let mut weights = method.weights.as_ptr().add(channel);
                for &tap in taps {
                    let factors = [read(weights, 0), read(weights, 1)];
                    for (pixel, sums) in sums.iter_mut().enumerate() {
                        for (vector, sum) in sums.iter_mut().enumerate() {
                            let codes = read(words.add(tap + pixel * step), vector);
                            *sum = D::multiply_add(codes, factors[vector], *sum);
                        }
                    }
                    weights = weights.wrapping_add(channels);
                }
                for sum in sums.as_flattened_mut() {
                    *sum = sum.int_to_float();
                }
                let at = std::array::from_fn(|pixel| {
                    (start + (first + pixel) * channels + channel) as isize
                });
                finish.apply(&mut sums, &at, channel);
                store.write_tile::<V, Codes, PIXELS, WIDTH>(&mut sums, &at);
            }
        }
    }
}

/// An [`Interleave`] for any processor.
#[cfg(any(test, all(target_arch = "wasm32", feature = "relaxed-simd")))]
pub(super) fn interleave<const PER_WORD: usize>(lines: [&[u8]; 4], words: &mut [u32]) {
    for (at, word) in words.iter_mut().enumerate() {
        let codes = lines[..PER_WORD].iter().rev().map(|line| u32::from(line[at]));
        *word = codes.fold(0, |word, code| word << (32 / PER_WORD) | code);
    }
}
