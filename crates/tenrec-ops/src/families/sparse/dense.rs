//! Ops that turn a sparse tensor into a dense one.

use super::coo::{self, Coordinates};
use crate::families::array::scatter::{scatter_nd, scatter_rows};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SparseToDense",
        "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T \
         -> dense: T",
        "validate_indices: bool = true; T: type; Tindices: {int32, int64}",
    )
    .infer(infer_to_dense)
    .host(|cx| {
        let [indices, shape, values, default] = cx.args();
        let entries = Coordinates::read_inside(indices, shape)?;
        if cx.attrs.bool("validate_indices")? {
            entries.check_order()?;
        }
        Ok(smallvec![entries.to_dense(values, default)?])
    }),
    Op::new(
        "SparseTensorDenseAdd",
        "a_indices: Tindices, a_values: T, a_shape: Tindices, b: T -> output: T",
        "T: {numbers}; Tindices: {int32, int64}",
    )
    .reads_on_host(&["a_shape"])
    .infer(|cx| {
        coo::check(cx, [0, 1, 2])?;
        cx.check_min_rank(3, 1)?;
        infer::one(cx.shape_from(2)?.merge(cx.shape(3))?)
    })
    .lower_one(|cx| scatter_nd(cx, [3, 0, 1], Some(BinaryOp::Add))),
    Op::new(
        "SparseTensorDenseMatMul",
        "a_indices: Tindices, a_values: T, a_shape: int64, b: T -> product: T",
        "T: type; Tindices: {int32, int64} = int64; adjoint_a: bool = false; \
         adjoint_b: bool = false",
    )
    .reads_on_host(&["a_shape"])
    .infer(infer_matmul)
    .lower_one(matmul),
];

/// The indices may be a scalar or a vector for an output of rank 1, and the values a scalar.
fn infer_to_dense(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_rank(0, 0..=2)?;
    cx.check_rank(2, 0..=1)?;
    cx.check_scalar(3)?;
    let size =
        |axis: usize| cx.shape(0).dims().and_then(|dims| *dims.get(axis).unwrap_or(&Some(1)));
    infer::same_dim("the numbers of indices and values", size(0), cx.shape(2).dim(0))?;
    infer::same_dim("the length of an index and the rank", size(1), cx.dims::<1>(1)?[0])?;
    infer::one(cx.shape_from(1)?)
}

fn infer_matmul(cx: &Infer<'_>) -> Result<Shapes> {
    let dtype = cx.dtype(1);
    ensure!(!dtype.is_opaque() && dtype != DType::Bool, NotFound, "{dtype} cannot be multiplied");
    infer::same_dim(
        "the rank of 'a' and that of a matrix",
        coo::check(cx, [0, 1, 2])?[1],
        Some(2),
    )?;
    let (a, b) = (cx.shape_from(2)?, cx.dims::<2>(3)?);
    let [flip_a, flip_b] =
        [cx.attrs.bool("adjoint_a")?, cx.attrs.bool("adjoint_b")?].map(usize::from);
    infer::same_dim("the inner sizes", a.dim(1 - flip_a), b[flip_b])?;
    infer::one([a.dim(flip_a), b[1 - flip_b]])
}

/// Each entry of `a` scales a row of `b` and adds it to a row of the product.
fn matmul(cx: &mut Lower<'_>) -> Result<Val> {
    let ([indices, mut values, _, mut b], dtype) = (cx.args(), cx.output_dtype(0));
    let (adjoint_a, adjoint_b) = (cx.attrs.bool("adjoint_a")?, cx.attrs.bool("adjoint_b")?);
    let (count, shape) = (cx.count(values), cx.output_shape(0)?);
    if adjoint_b {
        b = cx.transpose(b, &[1, 0])?;
    }
    for (operand, is_adjoint) in [(&mut values, adjoint_a), (&mut b, adjoint_b)] {
        if is_adjoint && dtype.is_complex() {
            *operand = cx.unary(UnaryOp::Conj, *operand)?;
        }
    }
    let mut column = |column: bool| {
        let coordinates = cx.narrow(indices, 1, column.into(), 1)?;
        cx.reshape(coordinates, [count])
    };
    let (targets, sources) = (column(adjoint_a)?, column(!adjoint_a)?);
    let (rows, values) = (cx.take(b, 0, sources)?, cx.reshape(values, [count, 1])?);
    let (rows, values) = (cx.widen(rows)?, cx.widen(values)?);
    let (terms, wide) = (cx.mul(values, rows)?, cx.dtype(values));
    let zeros = cx.zeros(wide, shape)?;
    let product = scatter_rows(cx, [zeros, targets, terms], Some(BinaryOp::Add))?;
    cx.cast(product, dtype)
}
