//! Finds the sums of a filter's gradient that the transforms' rounding could harm.
//!
//! The error of a sum grows with the product of the norms of its two channels. So the magnitudes of
//! its own terms must add up to a fair share of that. Two cheap lower bounds can show it: the terms
//! at a sample of the pixels, and the sum itself. What neither clears is computed directly.

use tenrec_core::Result;

use crate::Cpu;
use crate::dense::blocking::Known;
use crate::dense::finish::Finish;
use crate::dense::gemm;
use crate::dense::lower::{Matrices, Product};
use crate::dense::winograd::images::Images;
use crate::dense::winograd::{column, first_vector};
use crate::io::{Scratch, Shared};
use crate::simd::{MAX_LANES, Simd, with_simd};

/// The share of the product of its norms that the terms of a sum must have.
const FAIR_SHARE: f32 = 1.0 / 4096.0;

/// The pixels for each one in the sample. A prime keeps it from following the rows.
const SAMPLE_STEP: usize = 47;

/// Below this sum of squares, terms that matter may have underflowed.
const LEAST_SQUARES: f32 = 1e-30;

/// If the sample leaves more than one sum in this many open, the transforms are not worth a try.
const MOST_OPEN: usize = 4;

/// A single sum costs about as much as this many do in a matrix product.
const SINGLE_COST: usize = 128;

pub(super) struct Guard<'a> {
    images: &'a Images,
    input: &'a [f32],
    gradient: &'a [f32],
    /// The least magnitude that each sum must have. It is 0 where the sample has cleared the sum.
    limits: Scratch<f32>,
}

impl<'a> Guard<'a> {
    /// `None` if the whole gradient is better computed directly.
    pub(super) fn new(
        cpu: &Cpu,
        images: &'a Images,
        input: &'a [f32],
        gradient: &'a [f32],
    ) -> Result<Option<Guard<'a>>> {
        let (depth, ins, outs) = (images.depth(), images.in_channels, images.out_channels);
        let operands = [(input, ins), (gradient, outs)];
        let norms = operands.map(|(pixels, channels)| norms(cpu, pixels, channels));
        // The transforms would round the sums of integers, which are exact when computed directly.
        let has_integers = |((pixels, channels), norms): ((&[f32], usize), &Vec<f32>)| {
            let is_whole = |at| column(pixels, channels, at).all(|x| x.fract() == 0.0);
            (0..channels).any(|at| norms[at] > 0.0 && is_whole(at))
        };
        let is_finite = norms.iter().flatten().all(|norm| norm.is_finite());
        if !is_finite || operands.into_iter().zip(&norms).all(has_integers) {
            return Ok(None);
        }

        let mut limits = Scratch::<f32>::new(depth * outs)?;
        sample(cpu, images, input, gradient, &mut limits)?;
        let mut open = 0;
        with_simd!(cpu.isa, _V => for (row, in_norm) in limits.chunks_mut(outs).zip(norms[0].iter().cycle()) {
            for (sampled, out_norm) in row.iter_mut().zip(&norms[1]) {
                let limit = FAIR_SHARE * in_norm * out_norm;
                open += usize::from(*sampled < limit);
                *sampled = if *sampled < limit { limit } else { 0.0 };
            }
        });
        Ok((open * MOST_OPEN <= limits.len()).then_some(Guard { images, input, gradient, limits }))
    }

    /// Computes again the `sums` that are too small to be trusted, unless they are too many.
    pub(super) fn repair(&self, sums: &mut [f32]) -> bool {
        let fails = |sum: f32, limit: f32| (sum.abs() < limit) | !sum.is_finite();
        let count =
            sums.iter().zip(&*self.limits).filter(|(sum, limit)| fails(**sum, **limit)).count();
        if count * SINGLE_COST > sums.len() {
            return false;
        }
        let failing =
            sums.iter_mut().enumerate().filter(|(at, sum)| fails(**sum, self.limits[*at]));
        failing.take(count).for_each(|(at, sum)| *sum = self.sum(at));
        true
    }

    /// Element `at` of the filter's gradient.
    fn sum(&self, at: usize) -> f32 {
        let &Images { windows: [down, across], in_channels: ins, out_channels: outs, .. } =
            self.images;
        let (tap, channel, out) = (at / outs / ins, at / outs % ins, at % outs);
        // The first output whose tap reads no padding.
        let first = across.pad.saturating_sub(tap % 3);
        let mut sum = 0.0;
        for (row, gradient) in self.gradient.chunks(across.output * outs).enumerate() {
            let Some(source) = down.source(row % down.output, tap / 3) else { continue };
            let source = row / down.output * down.input + source;
            let input = &self.input[source * across.input * ins..][..across.input * ins];
            let input = column(input, ins, channel).skip(first + tap % 3 - across.pad);
            let terms = input.zip(column(gradient, outs, out).skip(first));
            sum += terms.map(|(x, y)| x * y).sum::<f32>();
        }
        sum
    }
}

/// The Euclidean norm of each channel. It is not finite where float32 cannot tell it.
fn norms(cpu: &Cpu, pixels: &[f32], channels: usize) -> Vec<f32> {
    const BLOCK: usize = 16;
    let mut sums = vec![0.0; channels.next_multiple_of(MAX_LANES)];
    with_simd!(cpu.isa, V => for block in pixels.chunks(BLOCK * channels) {
        for at in (0..channels).step_by(V::LANES) {
            let mut sum = V::zero();
            for pixel in block.chunks_exact(channels) {
                let x = first_vector::<V>(&pixel[at..]);
                sum = x.mul_add(x, sum);
            }
            (sum + V::load(&sums[at..])).store(&mut sums[at..]);
        }
    });
    sums.truncate(channels);
    for (at, sum) in sums.iter_mut().enumerate() {
        let is_lost = *sum < LEAST_SQUARES && column(pixels, channels, at).any(|x| x != 0.0);
        *sum = if is_lost { f32::NAN } else { sum.sqrt() };
    }
    sums
}

/// The filter's gradient from the magnitudes at some of the pixels.
fn sample(
    cpu: &Cpu,
    images: &Images,
    input: &[f32],
    gradient: &[f32],
    sums: &mut [f32],
) -> Result<()> {
    let (depth, outs) = (images.depth(), images.out_channels);
    let pixels = (0..images.tiles(1)).step_by(SAMPLE_STEP);
    let count = pixels.len();
    let mut copies = Scratch::<f32>::new(count * (depth + outs))?;
    let (windows, gradients) = copies.split_at_mut(count * depth);
    for ((pixel, window), to) in
        pixels.zip(windows.chunks_mut(depth)).zip(gradients.chunks_mut(outs))
    {
        images.copy_window(input, pixel, window);
        to.copy_from_slice(&gradient[pixel * outs..][..outs]);
    }
    with_simd!(cpu.isa, _V => for x in copies.iter_mut() {
        *x = x.abs();
    });
    let (windows, gradients) = copies.split_at(count * depth);
    let product = Product {
        a: Matrices::dense(count, depth).transposed(),
        b: Matrices::dense(count, outs),
        c: Matrices::dense(depth, outs),
        channel_step: 0,
    };
    let to = Shared::new(&mut sums[..depth * outs]);
    // SAFETY: the product was planned for these three.
    unsafe {
        gemm::plan(cpu, product, None, Known::Constant)?.run(
            windows,
            gradients,
            to,
            &Finish::NOTHING,
        )
    }
}
