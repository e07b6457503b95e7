//! Convolutions in fewer multiplications, by Winograd's algorithms.

mod filter_gradient;
mod formulas;
mod images;
pub(super) mod lines;
pub(super) mod squares;
mod transforms;

use tenrec_core::prim::Prim;
use tenrec_core::{Result, Value};

use super::Method;
use crate::Cpu;

/// A method for `prim`, if one of the algorithms applies and promises to be faster.
pub(super) fn plan(cpu: &Cpu, prim: &Prim, b: Option<&Value>) -> Result<Option<Box<dyn Method>>> {
    if let Prim::ConvFilterGrad(conv) = prim {
        return filter_gradient::plan(cpu, conv);
    }
    match squares::plan(cpu, prim, b)? {
        None => lines::plan(cpu, prim, b),
        method => Ok(method),
    }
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
