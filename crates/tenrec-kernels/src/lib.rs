//! Each primitive as passes of shaders.
//!
//! This crate is internal. Its interface may change in any release; use the `tenrec` crate.

mod attention;
mod dense;
mod filter;
mod fold;
mod forest;
mod index;
mod item;
mod lanes;
mod map;
mod math;
mod moves;
mod planner;
mod pool;
mod program;
mod random;
mod recipe;
mod resample;
mod samples;
mod stages;
mod work;

use tenrec_core::KernelSpec;
use tenrec_core::prim::Prim;

pub use dense::tiles::{Problem, Tile};
use fold::normalize::{Norm, Rows};
pub use moves::gather::IndexBounds;
use planner::{Planner, Tensor, Work};
use program::Program;
pub use recipe::{Check, Features, Limits, Matrices, Pass, Recipe, Storage, Window};
pub use samples::{Sample, samples};

/// How a device with these limits runs `spec`, or `None` if it cannot.
pub fn recipe(spec: &KernelSpec<'_>, limits: &Limits) -> Option<Recipe> {
    recipe_with_tile(spec, limits, None)
}

/// [`recipe`] with one of the tiles of its [`Problem`]. The result has the same bits with each.
pub fn recipe_with_tile(
    spec: &KernelSpec<'_>,
    limits: &Limits,
    tile: Option<Tile>,
) -> Option<Recipe> {
    let mut planner = Planner::new(spec, limits)?;
    planner.tile = tile;
    let (plan, inputs, output) = (&mut planner, &Tensor::inputs(spec), Tensor::output(spec, 0));
    match *spec.prim {
        Prim::MatMul(_) | Prim::Conv(..) | Prim::ConvInputGrad(_) | Prim::ConvFilterGrad(_) => {
            dense::plan(plan, spec, inputs, output)
        }
        Prim::Map(ref map) => map::checked(plan, map, inputs, output),
        Prim::Copy(ref pieces) => moves::copy::plan(plan, pieces, inputs, output),
        Prim::Reduce(op, axis) => fold::reduce::plan(plan, op, axis, inputs[0], output),
        Prim::Scan(scan) => fold::scan::plan(plan, scan, inputs[0], output),
        Prim::Pool(kind, ref pool) => pool::forward(plan, kind, pool, inputs[0], output),
        Prim::PoolArgMax(ref pool) => pool::arg_max(plan, pool, inputs[0], output),
        Prim::PoolGrad(kind, ref pool) => pool::gradient(plan, kind, pool, inputs, output),
        Prim::Softmax { rows, len, log } => {
            let norm = if log { Norm::LogSoftmax } else { Norm::Softmax };
            Rows { norm, rows, len, epsilon: 0.0 }.write(plan, inputs, output)
        }
        Prim::LayerNorm { rows, len, epsilon } => {
            Rows { norm: Norm::Layer, rows, len, epsilon }.write(plan, inputs, output)
        }
        // The browser's optimiser makes neither.
        Prim::Attention(_) | Prim::MapReduce(..) if cfg!(target_family = "wasm") => None,
        Prim::Attention(ref attention) => attention::plan(plan, attention, inputs, output),
        Prim::MapReduce(ref map, op, axis) => {
            fold::reduce::of_map(plan, (op, axis), map, inputs, output)
        }
        Prim::Gather(ref gather) => moves::gather::plan(plan, gather, inputs, output),
        Prim::Scatter(ref scatter) => moves::scatter::plan(plan, scatter, inputs, output),
        Prim::TopK { rows, len, k } => {
            moves::sort::top_k(plan, [rows, len, k], inputs[0], [output, Tensor::output(spec, 1)])
        }
        Prim::Resample { axis, size, taps } => {
            resample::plan(plan, axis, [size, taps], inputs, output)
        }
        Prim::Random(distribution) => random::plan(plan, distribution, inputs[0], output),
        Prim::Filter(filter) => filter::plan(plan, filter, inputs, output),
        Prim::Forest(forest) => forest::plan(plan, forest, inputs, output),
    }?;
    let mut recipe = planner.finish();
    work::add_loops(spec, &mut recipe.passes);
    Some(recipe)
}
