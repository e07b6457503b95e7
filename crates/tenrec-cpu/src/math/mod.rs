//! Elementwise arithmetic: a [`Loop`] for each operation and type, and the functions behind them.

pub(crate) mod cast;
mod chunk;
pub(crate) mod complex;
pub(crate) mod functions;
mod lanewise;
mod pair;
mod scalar;
pub(crate) mod special;
#[cfg(test)]
mod tests;
mod vector;

pub(crate) use chunk::{Chunk, Fault, Loop, by_width};
pub(crate) use pair::Pair;
pub(crate) use scalar::{compare, identity, select};
use tenrec_core::prim::{BinaryOp, UnaryOp};
use tenrec_core::{DType, Element};

use crate::simd::Isa;

/// The loop for exactly this type. If there is none, a [wider](cast::wider) type may have one.
pub(crate) fn unary(op: UnaryOp, dtype: DType) -> Option<Loop> {
    let written = vector::unary(op).filter(|_| dtype == DType::F32);
    written.or_else(|| lanewise::unary(op, dtype)).or_else(|| scalar::unary(op, dtype))
}

/// Like [`unary`].
pub(crate) fn binary(op: BinaryOp, dtype: DType) -> Option<Loop> {
    let written = vector::binary(op).filter(|_| dtype == DType::F32);
    written.or_else(|| lanewise::binary(op, dtype)).or_else(|| scalar::binary(op, dtype))
}

/// Applies a function from float32 to float32, with the same results as a map.
pub(crate) fn unary_in_place(isa: Isa, op: UnaryOp, values: &mut [f32]) {
    if apply(isa, op, values) {
        return;
    }
    for piece in values.chunks_mut(64) {
        let mut wide = [0.0; 64];
        wide.iter_mut().zip(&*piece).for_each(|(wide, &x)| *wide = f64::from(x));
        apply(isa, op, &mut wide[..piece.len()]);
        piece.iter_mut().zip(wide).for_each(|(x, wide)| *x = wide as f32);
    }
}

/// Applies a function from `T` to `T`, and says whether there is a loop for it.
pub(crate) fn apply<T: Element>(isa: Isa, op: UnaryOp, values: &mut [T]) -> bool {
    let (data, len) = (values.as_mut_ptr().cast(), values.len());
    let run = unary(op, T::DTYPE).filter(|_| op.result(T::DTYPE) == T::DTYPE);
    // SAFETY: the chunk has `len` elements of the type that the loop takes and gives.
    run.map(|run| unsafe { run(&Chunk { result: data, operands: [data; 3], len, isa }) }).is_some()
}
