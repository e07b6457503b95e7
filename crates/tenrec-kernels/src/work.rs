//! How long each pass takes, roughly, so that a device can keep clear of the system's watchdog.

use tenrec_core::KernelSpec;
use tenrec_core::prim::{Pool, Prim};

use crate::Pass;

/// A GPU does about so many multiply-adds in the time that it moves one element to or from memory.
pub(crate) const ELEMENT: u64 = 32;

/// Adds the work of the primitive's loops to the passes that have loops.
pub(crate) fn add_loops(spec: &KernelSpec<'_>, passes: &mut [Pass]) {
    let loops = |pass: &&mut Pass| pass.source.has_loops && !pass.is_packing;
    let share = in_loops(spec) / passes.iter_mut().filter(loops).count().max(1) as u64;
    passes.iter_mut().filter(loops).for_each(|pass| pass.work = pass.work.saturating_add(share));
}

fn in_loops(spec: &KernelSpec<'_>) -> u64 {
    let window = |pool: &Pool| pool.windows.iter().map(|window| window.size).product::<usize>();
    let operands = spec.inputs.iter().chain(spec.outputs);
    let largest = operands.map(|operand| operand.count).max().unwrap_or(0);
    let results = spec.outputs[0].count;
    let (count, each, unit) = match spec.prim {
        Prim::MatMul(product) => (results, product.k, 1),
        Prim::Conv(conv, _) | Prim::ConvInputGrad(conv) | Prim::ConvFilterGrad(conv) => {
            let depth = conv.filter_shape().count() / conv.out_channels.max(1);
            (conv.output_shape().count(), depth, 1)
        }
        Prim::Attention(it) => {
            (it.batch.count() * it.queries, it.keys, (it.depth + it.width) as u64)
        }
        Prim::Pool(_, pool) | Prim::PoolArgMax(pool) | Prim::PoolGrad(_, pool) => {
            (results, window(pool), ELEMENT / 4)
        }
        Prim::MapReduce(map, ..) => (map.shape.count(), spec.inputs.len().max(1), ELEMENT),
        Prim::Resample { taps, .. } => (results, *taps, ELEMENT / 4),
        Prim::Filter(filter) => (results, filter.taps, ELEMENT / 4),
        Prim::Forest(it) => (it.rows * it.classes.div_ceil(4), it.longest_walk, ELEMENT),
        Prim::TopK { len, .. } => (largest, len.max(&2).ilog2().pow(2) as usize, ELEMENT),
        // The table may be far larger than what is taken from it.
        Prim::Gather(_) => (results, 1, ELEMENT),
        _ => (largest, 1, ELEMENT),
    };
    (count as u64).saturating_mul(each as u64).saturating_mul(unit)
}
