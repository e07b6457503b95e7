//! Kernels for every primitive but the matrix products and convolutions.

mod copy;
mod filter;
mod forest;
mod index;
mod lanes;
mod launch;
mod map;
pub(crate) mod map_reduce;
mod normalize;
mod number;
mod pooling;
mod positions;
mod random;
mod reduce;
mod reduce_integers;
mod resample;
mod scan;
mod strided;
#[cfg(test)]
mod tests;
mod top_k;
mod widen;

use tenrec_core::prim::{PoolKind, Prim, ReduceOp, ScanOp};
use tenrec_core::{DType, Kernel, KernelSpec, Result, bail, ensure};

use crate::Cpu;

/// The elements of a simple pass over memory that are worth a thread of their own.
const GRAIN: usize = 16 * 1024;

pub(crate) fn prepare(cpu: &Cpu, spec: &KernelSpec<'_>) -> Result<Box<dyn Kernel>> {
    let cpu = cpu.clone();
    let dtype = match spec.prim {
        Prim::Map(_) | Prim::MapReduce(..) | Prim::Copy(_) | Prim::Random(_) => {
            spec.outputs[0].dtype
        }
        _ => spec.inputs[0].dtype,
    };
    ensure!(takes(spec.prim, dtype), Unimplemented, "{} does not take {dtype}", spec.prim.name());
    match *spec.prim {
        Prim::Map(ref map) => map::prepare(cpu, map, &|input| spec.inputs[input].dtype, dtype),
        Prim::MapReduce(ref map, op, axis) => map_reduce::prepare(cpu, spec, map, op, axis),
        Prim::Copy(ref pieces) => Ok(copy::prepare(cpu, pieces, dtype)),
        Prim::Gather(ref gather) => index::gather(cpu, gather.clone(), dtype, spec.inputs[1].dtype),
        Prim::Scatter(ref scatter) => {
            index::scatter(cpu, scatter.clone(), dtype, spec.inputs[1].dtype)
        }
        Prim::Reduce(op, axis) if axis.len == 0 => reduce::of_nothing(cpu, op, axis, dtype),
        Prim::Random(distribution) => random::prepare(cpu, distribution, dtype),
        Prim::Pool(PoolKind::Max, ref pool) if dtype == DType::U8 => {
            pooling::largest_bytes(cpu, pool)
        }
        Prim::Reduce(op, axis)
            if let Some(kernel) = reduce_integers::prepare(&cpu, op, axis, dtype) =>
        {
            Ok(kernel)
        }
        _ if widen::computed_as(spec.prim, dtype) != dtype => widen::prepare(&cpu, spec),
        Prim::Reduce(op, axis) => Ok(reduce::prepare(cpu, op, axis, dtype)),
        Prim::Scan(scan) => Ok(scan::prepare(cpu, scan, dtype)),
        Prim::Pool(kind, ref pool) => pooling::forward(cpu, kind, pool, dtype),
        Prim::PoolArgMax(ref pool) => pooling::arg_max(cpu, pool, dtype),
        Prim::PoolGrad(kind, ref pool) => pooling::gradient(cpu, kind, pool, dtype),
        Prim::Softmax { rows, len, log } => Ok(normalize::softmax(cpu, rows, len, log, dtype)),
        Prim::LayerNorm { rows, len, epsilon } => {
            Ok(normalize::layer_norm(cpu, rows, len, epsilon, dtype))
        }
        Prim::TopK { rows, len, k } => Ok(top_k::prepare(cpu, rows, len, k, dtype)),
        Prim::Resample { axis, size, taps } => Ok(resample::prepare(cpu, axis, size, taps, dtype)),
        Prim::Filter(filter) => Ok(filter::prepare(cpu, filter)),
        Prim::Forest(forest) => Ok(forest::prepare(cpu, forest)),
        Prim::MatMul(_)
        | Prim::Conv(..)
        | Prim::ConvInputGrad(_)
        | Prim::ConvFilterGrad(_)
        | Prim::Attention(_) => {
            bail!(Internal, "{} is a dense primitive", spec.prim.name())
        }
    }
}

/// Whether the primitive makes sense for the type. Expressions and distributions check their own.
fn takes(prim: &Prim, dtype: DType) -> bool {
    match prim {
        Prim::Scan(scan) if scan.op == ScanOp::LogSumExp => dtype.is_float(),
        Prim::Softmax { .. } | Prim::LayerNorm { .. } | Prim::Resample { .. } => dtype.is_float(),
        Prim::Reduce(ReduceOp::Sum | ReduceOp::Mean | ReduceOp::Product, _) | Prim::Scan(_) => {
            dtype != DType::Bool
        }
        Prim::Reduce(..) | Prim::TopK { .. } => !dtype.is_complex(),
        Prim::Pool(..) | Prim::PoolArgMax(_) | Prim::PoolGrad(..) => {
            dtype.is_float() || dtype.is_integer()
        }
        _ => true,
    }
}
