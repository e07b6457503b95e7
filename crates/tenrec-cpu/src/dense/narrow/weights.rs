//! Rounding constant weights into packed panels of words, which are followed by each column's scale
//! and then by the sum of its codes.

use std::sync::Arc;

use tenrec_core::{Precision, Result, Value, bf16};

use super::Microkernel;
use crate::Cpu;
use crate::dense::lower::Matrices;
use crate::dense::pack::{Panels, Source};
use crate::dense::weights::{Form, Weights};
use crate::io::{Scratch, Shared};
use crate::simd::with_simd;

const HIGHEST_CODE: f32 = 127.0;
/// Adding it rounds a small float to an integer, which the low bits then hold.
const ROUNDER: f32 = (3 << 22) as f32;

/// The scales and the sums.
#[inline]
pub(super) fn columns(weights: &Weights, panels: Panels) -> [&[f32]; 2] {
    let count = panels.start(panels.count);
    let (scales, sums) = weights[weights.len() - 2 * count..].split_at(count);
    [scales, sums]
}

pub(super) fn rounded(
    cpu: &Cpu,
    kernel: &Microkernel,
    source: &Matrices,
    panels: Panels,
    constant: &Value,
) -> Result<Arc<Weights>> {
    const GRAIN_FLOATS: usize = 1 << 15;
    let (depth, count) = (source.rows.len(), panels.start(panels.count));
    let (word_rows, form) = (
        depth / kernel.per_word,
        Form::Narrow { source: source.clone(), panels, kernel: kernel.name },
    );
    let round_panel = |b: &[f32], to: Shared<'_, f32>, panel: usize| {
        let (first, width) = (panels.start(panel), panels.stride(panel));
        let mut floats = Scratch::new(width * depth)?;
        // SAFETY: `b` is the product's operand, and each task has its own panel and columns.
        let (words, scales, sums) = unsafe {
            panels.pack(
                cpu.isa,
                Source::new(b, source, 0),
                0..depth,
                panel..panel + 1,
                floats.as_mut_ptr(),
            );
            let part = |start: usize, len: usize| to.zeroed(start..start + len);
            let [scales, sums] =
                [0, 1].map(|table| part((word_rows + table) * count + first, width));
            (part(first * word_rows, width * word_rows), scales, sums)
        };
        let words = bytemuck::cast_slice_mut(words);
        with_simd!(cpu.isa, _V => match kernel.precision {
            Precision::Int8 => quantize(&floats, kernel.per_word, words, scales, sums),
            _ => interleave(&floats, [2, width], words, |x, _| bf16::from_f32(x).to_bits().into()),
        });
        Ok(())
    };
    let cpu = cpu.limited(depth.saturating_mul(count), GRAIN_FLOATS);
    // SAFETY: the panels and their columns cover all of it.
    Weights::shared(constant, form, |b| unsafe {
        let write =
            |to: Shared<'_, f32>| cpu.try_for_each(panels.count, |panel| round_panel(b, to, panel));
        Weights::new((word_rows + 2).saturating_mul(count), write)
    })
}

#[inline(always)]
fn quantize(
    floats: &[f32],
    per_word: usize,
    words: &mut [u32],
    scales: &mut [f32],
    sums: &mut [f32],
) {
    let width = scales.len();
    for row in floats.chunks_exact(width) {
        for (largest, x) in scales.iter_mut().zip(row) {
            // Compared as bits, a NaN is the largest, and so spoils its column as it should.
            *largest = f32::from_bits(largest.to_bits().max(x.abs().to_bits()));
        }
    }
    for scale in &mut *scales {
        *scale = if scale.is_finite() {
            (*scale / HIGHEST_CODE).max(f32::MIN_POSITIVE)
        } else {
            f32::NAN
        };
    }
    let inverses = Vec::from_iter(scales.iter().map(|scale| 1.0 / scale));
    let (inverses, sums) = (&inverses[..width], &mut sums[..width]);
    interleave(
        floats,
        [per_word, width],
        words,
        #[inline(always)]
        |x, column| {
            let code = x * inverses[column] + ROUNDER;
            sums[column] += code - ROUNDER;
            code.to_bits()
        },
    );
}

/// Joins the codes of each `per_word` rows into one row of `words`, which start as zeros.
#[inline(always)]
fn interleave(
    floats: &[f32],
    [per_word, width]: [usize; 2],
    words: &mut [u32],
    mut code: impl FnMut(f32, usize) -> u32,
) {
    let bits = u32::BITS / per_word as u32;
    for (index, row) in floats.chunks_exact(width).enumerate() {
        let (words, shift) =
            (&mut words[index / per_word * width..][..width], (index % per_word) as u32 * bits);
        for column in 0..width {
            words[column] |= (code(row[column], column) & ((1 << bits) - 1)) << shift;
        }
    }
}
