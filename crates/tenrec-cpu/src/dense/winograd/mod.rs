//! Convolutions in fewer multiplications, by Winograd's algorithms.
//!
//! They mix the pixels of a tile, and so spread the rounding error of each to the whole tile. Every
//! form therefore has a [guard], and computes directly the outputs that this could harm.

mod filter_gradient;
mod formulas;
mod guard;
mod images;
pub(super) mod lines;
mod profile;
pub(super) mod squares;
mod transforms;
mod volumes;

use tenrec_core::prim::Prim;
use tenrec_core::{Result, Value};

use super::Method;
use crate::Cpu;
use crate::simd::Simd;

/// A method for `prim`, if one of the algorithms applies and promises to take less than the share
/// `to_beat` of the time of a direct float32 convolution.
pub(super) fn plan(
    cpu: &Cpu,
    prim: &Prim,
    b: Option<&Value>,
    to_beat: f64,
) -> Result<Option<Box<dyn Method>>> {
    if !cpu.uses_winograd {
        return Ok(None);
    }
    if let Prim::ConvFilterGrad(conv) = prim {
        return filter_gradient::plan(cpu, conv);
    }
    let plans = [squares::plan, lines::plan, volumes::plan];
    plans.into_iter().find_map(|plan| plan(cpu, prim, b, to_beat).transpose()).transpose()
}

/// Whether [`plan`] would try one of the algorithms on a constant filter.
pub(super) fn pays(cpu: &Cpu, prim: &Prim, to_beat: f64) -> bool {
    let side = |images: images::Images| images.best_side(cpu.isa, true, to_beat);
    cpu.uses_winograd
        && (images::Images::of(prim).and_then(side).is_some()
            || lines::pays(cpu, prim, to_beat)
            || volumes::pays(cpu, prim, to_beat))
}

/// The floats between the points of a block. The odd cache line spreads them over the cache's sets.
fn point_stride(tiles: usize, row: usize) -> usize {
    (tiles * row).next_multiple_of(32) + 16
}

/// The time for `products` vector multiply-adds whose `weights` must be fetched from memory or
/// transformed, partly meanwhile.
fn with_fetch(products: f64, weights: f64, is_constant: bool) -> f64 {
    let fetch = weights * if is_constant { 1.8 } else { 4.0 };
    products.max(fetch) + 0.25 * products.min(fetch)
}

/// The first vector of a slice, with zeros for what it lacks.
#[inline(always)]
fn first_vector<V: Simd>(values: &[f32]) -> V {
    if values.len() >= V::LANES { V::load(values) } else { V::load_partial(values) }
}

/// The elements of one column of a dense matrix.
fn column(matrix: &[f32], columns: usize, index: usize) -> impl Iterator<Item = f32> {
    matrix[index..].iter().step_by(columns).copied()
}
