//! A window sliding along one axis.
//!
//! A strip of the input is first laid out densely, with its ends repeated. The inner loop then has
//! no edges and no tails, and strides that are powers of two do not fight over the cache.

use std::ops::Range;

use tenrec_core::prim::{Axis, Filter, FilterKind};
use tenrec_core::{Kernel, Result};

use super::GRAIN;
use super::launch::{Operands, kernel};
use crate::Cpu;
use crate::io::Scratch;
use crate::simd::{MAX_LANES, Simd, with_simd};

/// The vectors in flight, which hide the latency of each tap.
const CHAINS: usize = 4;
const GROUP: usize = CHAINS * MAX_LANES;
/// The outputs of one strip.
const STRIP: usize = 4096;

/// A strip is up to `height` positions along the axis, by `width` of the inner elements.
#[derive(Clone, Copy)]
struct Strips {
    filter: Filter,
    width: usize,
    height: usize,
    across: usize,
    down: usize,
}

pub(super) fn prepare(cpu: Cpu, filter: Filter) -> Box<dyn Kernel> {
    let Axis { outer, inner, .. } = filter.axis;
    let width = inner.min(GROUP);
    let height = filter.size.min(STRIP / width);
    let (across, down) = (inner.div_ceil(width), filter.size.div_ceil(height));
    let strips = Strips { filter, width, height, across, down };
    let grain = (4 * GRAIN).div_ceil((width * height).saturating_mul(filter.taps));
    kernel(move |operands| {
        cpu.try_for_ranges(
            outer * down * across,
            grain,
            |range| with_simd!(cpu.isa, V => strips.run::<V>(operands, range)),
        )
    })
}

impl Strips {
    #[inline(always)]
    fn run<V: Simd>(&self, operands: Operands<'_>, strips: Range<usize>) -> Result<()> {
        let Strips { filter, width, height, across, down } = *self;
        let Filter { kind, axis: Axis { len, inner, .. }, start, size, taps } = filter;
        let (x, output) = (operands.input::<f32>(0), operands.output::<f32>(0));
        let mut staged = Scratch::new((height + taps).saturating_mul(width).saturating_add(GROUP))?;
        let mut results = Scratch::new(height * width + GROUP)?;
        for strip in strips {
            let (line, top) = (strip / across / down, strip / across % down * height);
            let left = strip % across * width;
            let (width, height) = (width.min(inner - left), height.min(size - top));
            let source = &x[line * len * inner + left..];
            let rows = &mut staged[..(height + taps - 1) * width];
            stage(source, len, inner, start + top as isize, width, rows);

            let sums = &mut results[..(height * width).next_multiple_of(CHAINS * V::LANES)];
            match kind {
                FilterKind::Weighted => {
                    let weights = &operands.input::<f32>(1)[..taps];
                    slide::<V>(&staged, width, taps, 0.0, sums, Weighted(weights));
                }
                FilterKind::Max => slide::<V>(&staged, width, taps, -f32::INFINITY, sums, Max),
                FilterKind::Min => slide::<V>(&staged, width, taps, f32::INFINITY, sums, Min),
            }

            let run = if width == inner { height * width } else { width };
            for (row, results) in results[..height * width].chunks_exact(run).enumerate() {
                let at = (line * size + top + row) * inner + left;
                // SAFETY: strips do not overlap, and no other task has this one.
                unsafe {
                    match run {
                        GROUP => output.write(at, &results[..GROUP]),
                        _ => output.write(at, results),
                    }
                }
            }
        }
        Ok(())
    }
}

/// Without a call in the usual case.
#[inline(always)]
fn copy(to: &mut [f32], from: &[f32]) {
    match to.len() {
        GROUP => to[..GROUP].copy_from_slice(&from[..GROUP]),
        len => to.copy_from_slice(&from[..len]),
    }
}

/// Fills `rows` with `width` elements from each position, starting at `first`.
#[inline(always)]
fn stage(source: &[f32], len: usize, inner: usize, first: isize, width: usize, rows: &mut [f32]) {
    if inner == 1 {
        let before = first.min(0).unsigned_abs().min(rows.len());
        let inside = &source[(first.max(0) as usize).min(len)..len];
        let end = rows.len().min(before + inside.len());
        rows[..before].fill(source[0]);
        copy(&mut rows[before..end], inside);
        return rows[end..].fill(source[len - 1]);
    }
    for (position, row) in (first..).zip(rows.chunks_exact_mut(width)) {
        copy(row, &source[position.clamp(0, len as isize - 1) as usize * inner..]);
    }
}

/// How a tap joins the result so far.
trait Fold: Copy {
    fn join<V: Simd>(self, so_far: V, x: V, tap: usize) -> V;
}

#[derive(Clone, Copy)]
struct Weighted<'a>(&'a [f32]);
#[derive(Clone, Copy)]
struct Max;
#[derive(Clone, Copy)]
struct Min;

impl Fold for Weighted<'_> {
    #[inline(always)]
    fn join<V: Simd>(self, so_far: V, x: V, tap: usize) -> V {
        x.mul_add(V::splat(self.0[tap]), so_far)
    }
}

impl Fold for Max {
    #[inline(always)]
    fn join<V: Simd>(self, so_far: V, x: V, _: usize) -> V {
        V::select(V::either(so_far.lt(x), x.is_nan()), x, so_far)
    }
}

impl Fold for Min {
    #[inline(always)]
    fn join<V: Simd>(self, so_far: V, x: V, _: usize) -> V {
        V::select(V::either(x.lt(so_far), x.is_nan()), x, so_far)
    }
}

/// Result `i` folds `staged[i + tap * step]` for each tap.
#[inline(always)]
fn slide<V: Simd>(
    staged: &[f32],
    step: usize,
    taps: usize,
    identity: f32,
    results: &mut [f32],
    fold: impl Fold,
) {
    assert!(staged.len() >= results.len() + (taps - 1) * step);
    for (group, results) in results.chunks_exact_mut(CHAINS * V::LANES).enumerate() {
        let mut chains = [V::splat(identity); CHAINS];
        for tap in 0..taps {
            for (chain, so_far) in chains.iter_mut().enumerate() {
                let at = (group * CHAINS + chain) * V::LANES + tap * step;
                // SAFETY: the assertion covers the last tap of the last result.
                *so_far = fold.join(*so_far, unsafe { V::read(staged.as_ptr().add(at)) }, tap);
            }
        }
        for (chain, result) in chains.into_iter().enumerate() {
            result.store(&mut results[chain * V::LANES..]);
        }
    }
}
