//! Constant weights as packed panels of words, which are followed by each column's scale
//! and then by the sum of its codes.

use std::ops::Range;
use std::sync::Arc;

use tenrec_core::{DType, Precision, Result, Value, bf16};

use super::{Channels, Microkernel};
use crate::Cpu;
use crate::dense::lower::Matrices;
use crate::dense::pack::{Panels, Source};
use crate::dense::storage::ROUNDER;
use crate::dense::tile::MAX_WIDTH;
use crate::dense::weights::{Form, Weights};
use crate::io::{Scratch, Shared};
use crate::simd::{MAX_LANES, with_simd};

const HIGHEST_CODE: f32 = 127.0;

/// The scales and the sums.
#[inline]
pub(super) fn columns(weights: &Weights, panels: Panels) -> [&[f32]; 2] {
    let count = panels.start(panels.count);
    let (scales, sums) = weights[weights.len() - 2 * count..].split_at(count);
    [scales, sums]
}

/// How weights that are 8-bit integers already become the rows of a product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::dense) struct Integral {
    pub zero: i16,
    /// With 2, weights that no byte holds are each the sum of two: all rows come a second time.
    pub terms: usize,
}

impl Integral {
    pub(super) const PLAIN: Integral = Integral { zero: 0, terms: 1 };

    /// Joins the weights of `columns` into `words`, which start as zeros, and adds them to `sums`.
    #[inline(always)]
    fn interleave(
        &self,
        (constant, source, channels): (&[u8], &Matrices, Channels),
        (flip, per_word): (u8, usize),
        columns: Range<usize>,
        words: &mut [u32],
        sums: &mut [f32],
    ) {
        let (width, bits, step) = (sums.len(), 32 / per_word, source.columns.stride() as usize);
        let (zero, term_rows) =
            (i32::from(self.zero) + i32::from(flip), channels.place(source.rows.len()));
        let limit = if per_word == 4 { 127 } else { 255 };
        let (mut gathered, mut totals) = ([0; MAX_WIDTH * MAX_LANES], [0; MAX_WIDTH * MAX_LANES]);
        for row in 0..source.rows.len() {
            let start = (source.start + source.rows.offset(row)) as usize + columns.start * step;
            if step != 1 {
                let strided = (0..columns.len()).map(|column| constant[start + column * step]);
                gathered.iter_mut().zip(strided).for_each(|(to, byte)| *to = byte);
            }
            let bytes = &(if step == 1 { &constant[start..] } else { &gathered })[..columns.len()];
            for term in 0..self.terms {
                let row = term * term_rows + channels.place(row);
                let (words, shift) = (&mut words[row / per_word * width..], row % per_word * bits);
                for ((word, total), byte) in words.iter_mut().zip(&mut totals).zip(bytes) {
                    let weight = i32::from(byte ^ flip) - zero;
                    let first = weight.max(-limit - 1).min(limit);
                    let part = if term == 0 { first } else { weight - first };
                    *word |= (part as u32 & ((1 << bits) - 1)) << shift;
                    *total += part;
                }
            }
        }
        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = total as f32);
    }
}

/// `constant` is float32 unless it is `integral`.
pub(super) fn pack(
    cpu: &Cpu,
    kernel: &Microkernel,
    (source, channels): (&Matrices, Channels),
    integral: Option<Integral>,
    panels: Panels,
    constant: &Value,
) -> Result<Arc<Weights>> {
    const GRAIN_FLOATS: usize = 1 << 15;
    let depth = channels.place(source.rows.len()) * integral.map_or(1, |it| it.terms);
    let (count, word_rows) = (panels.start(panels.count), depth / kernel.per_word);
    let form =
        Form::Narrow { source: source.clone(), channels, integral, panels, kernel: kernel.name };
    // Flipping the sign bit makes a signed byte an unsigned one, 128 higher.
    let encoding = (if constant.dtype() == DType::I8 { 0x80 } else { 0 }, kernel.per_word);
    let pack_panel = |to: Shared<'_, f32>, panel: usize| {
        let (first, width) = (panels.start(panel), panels.stride(panel));
        // SAFETY: each task has its own panel and columns.
        let part = |start: usize, len: usize| unsafe { to.zeroed(start..start + len) };
        let [scales, sums] = [0, 1].map(|table| part((word_rows + table) * count + first, width));
        let words = bytemuck::cast_slice_mut(part(first * word_rows, width * word_rows));
        if let Some(integral) = integral {
            let (weights, columns) =
                ((constant.bytes()?, source, channels), panels.columns(panel..panel + 1));
            with_simd!(cpu.isa, _V => integral.interleave(weights, encoding, columns, words, sums));
            scales.fill(1.0);
            return Ok(());
        }
        let (mut floats, b) =
            (Scratch::new(width * depth)?, Source::new(constant.as_slice()?, source, 0));
        let rows = source.rows.len();
        let run = if channels.are_whole() { rows } else { channels.given };
        for first in (0..rows).step_by(run) {
            let to =
                &mut floats[channels.place(first) * width..channels.place(first + run) * width];
            to[run * width..].fill(0.0);
            // SAFETY: `b` is the product's operand, and the floats hold these rows of the panel.
            unsafe {
                panels.pack(cpu.isa, b, first..first + run, panel..panel + 1, to.as_mut_ptr())
            };
        }
        with_simd!(cpu.isa, _V => match kernel.precision {
            Precision::Int8 => quantize(&floats, kernel.per_word, words, scales, sums),
            _ => interleave(&floats, [2, width], words, |x, _| bf16::from_f32(x).to_bits().into()),
        });
        Ok(())
    };
    let cpu = cpu.limited(depth.saturating_mul(count), GRAIN_FLOATS);
    // SAFETY: the panels and their columns cover all of it.
    Weights::shared_from(constant, form, || unsafe {
        let write =
            |to: Shared<'_, f32>| cpu.try_for_each(panels.count, |panel| pack_panel(to, panel));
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
