//! Weighted sums of positions along an axis: the core of every resize.

use std::ops::Range;

use tenrec_core::prim::Axis;
use tenrec_core::{DType, Kernel, bail};

use super::GRAIN;
use super::lanes::{Lanes, One, Rows, with_lanes};
use super::launch::{Operands, kernel};
use super::number::Number;
use crate::Cpu;
use crate::simd::Simd;
use crate::simd::sets::Baseline;

pub(super) fn prepare(
    cpu: Cpu,
    axis: Axis,
    size: usize,
    taps: usize,
    dtype: DType,
) -> Box<dyn Kernel> {
    let grain = (2 * GRAIN).div_ceil((axis.inner + 8) * taps.max(1));
    kernel(move |operands| {
        let is_outside = |&&source: &&i32| !usize::try_from(source).is_ok_and(|at| at < axis.len);
        if let Some(source) = operands.input::<i32>(1).iter().find(is_outside) {
            bail!("cannot sample position {source} of an axis of length {}", axis.len);
        }
        cpu.for_ranges(axis.outer * size, grain, |rows| match (axis.inner, taps) {
            (1, _) if dtype == DType::F32 => {
                resample::<One<f32>>(operands, Axis { inner: 1, ..axis }, size, taps, rows);
            }
            (2..=4, 2) if dtype == DType::F32 => resample_pixels(operands, axis, size, 2, rows),
            (2..=4, 1..) if dtype == DType::F32 => resample_pixels(operands, axis, size, taps, rows),
            // Linear interpolation gets a loop with its taps unrolled.
            (_, 2) => with_lanes!(cpu.isa, float dtype, L => resample::<L>(operands, axis, size, 2, rows)),
            _ => with_lanes!(cpu.isa, float dtype, L => resample::<L>(operands, axis, size, taps, rows)),
        });
        Ok(())
    })
}

/// Gives each pixel of up to four channels one short vector. Its spare lanes read on into the next
/// pixel, and write where the next pixel will overwrite them.
#[inline(always)]
fn resample_pixels(
    operands: Operands<'_>,
    axis: Axis,
    size: usize,
    taps: usize,
    rows: Range<usize>,
) {
    const { assert!(Baseline::LANES >= 4) };
    let Axis { len, inner, .. } = axis;
    let (input, sources) = (operands.input::<f32>(0), operands.input::<i32>(1));
    let (weights, output) = (operands.input::<f32>(2), operands.output::<f32>(0).as_ptr());
    for line in rows.start / size..rows.end.div_ceil(size) {
        let own = rows.start.max(line * size)..rows.end.min((line + 1) * size);
        let first = (own.start - line * size) * taps;
        let entries = sources[first..].chunks_exact(taps).zip(weights[first..].chunks_exact(taps));
        for (row, (sources, weights)) in own.zip(entries) {
            let mut total = Baseline::zero();
            // SAFETY: the sources were checked to lie on the axis. No vector is read past the
            // input, or written past the task's rows.
            unsafe {
                for (&source, &weight) in sources.iter().zip(weights) {
                    let at = (line * len + source as usize) * inner;
                    let pixel = match at + Baseline::LANES <= input.len() {
                        true => Baseline::read(input.as_ptr().add(at)),
                        false => Baseline::read_first(input.as_ptr().add(at), inner),
                    };
                    total = pixel.mul_add(Baseline::splat(weight), total);
                }
                match row * inner + Baseline::LANES <= rows.end * inner {
                    true => total.write(output.add(row * inner)),
                    false => total.write_first(output.add(row * inner), inner),
                }
            }
        }
    }
}

/// The rows that make one row of the output.
struct Weighted<'a, T> {
    origin: *const T,
    stride: usize,
    sources: &'a [i32],
    weights: &'a [T],
}

impl<L: Lanes> Rows<L> for Weighted<'_, L::Item> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.sources.len()
    }

    #[inline(always)]
    fn row(&self, index: usize) -> *const L::Item {
        self.origin.wrapping_add(self.sources[index] as usize * self.stride)
    }

    #[inline(always)]
    fn start(&self) -> Option<L> {
        Some(L::splat(Number::ZERO))
    }

    #[inline(always)]
    fn step(&self, total: L, items: L, index: usize) -> L {
        items.mul_add(L::splat(self.weights[index]), total)
    }

    #[inline(always)]
    fn divisor(&self) -> Option<usize> {
        None
    }
}

#[inline(always)]
fn resample<L: Lanes>(
    operands: Operands<'_>,
    axis: Axis,
    size: usize,
    taps: usize,
    rows: Range<usize>,
) {
    let Axis { len, inner, .. } = axis;
    let (input, sources) = (operands.input::<L::Item>(0), operands.input::<i32>(1));
    let weights = operands.input::<L::Item>(2);
    let (mut outer, mut at) = (rows.start / size, rows.start % size);
    // SAFETY: each task has its own rows.
    let output = unsafe { operands.output(0).part(rows.start * inner..rows.end * inner) };
    for row in output.chunks_exact_mut(inner) {
        let weighted = Weighted {
            origin: input.as_ptr().wrapping_add(outer * len * inner),
            stride: inner,
            sources: &sources[at * taps..][..taps],
            weights: &weights[at * taps..][..taps],
        };
        // SAFETY: the sources were checked to lie on the axis.
        unsafe { Rows::<L>::fold_into(&weighted, row) };
        (outer, at) = if at + 1 < size { (outer, at + 1) } else { (outer + 1, 0) };
    }
}
