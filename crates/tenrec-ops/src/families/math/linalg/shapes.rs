//! The checks and output shapes of the ops on batches of matrices.

use crate::families::math::matmul::split_matrices;
use crate::prelude::*;

/// The batch shape of the first input and the size of its matrices, which must be square.
pub fn square(cx: &Infer<'_>) -> Result<(PartialShape, Dim)> {
    let (batch, [rows, columns]) = split_matrices(cx, 0)?;
    Ok((batch, infer::same_dim("the numbers of rows and columns", rows, columns)?))
}

pub fn same_square(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, size) = square(cx)?;
    infer::one(extended(&batch, &[size, size]))
}

pub fn one_per_matrix(cx: &Infer<'_>) -> Result<Shapes> {
    Ok(smallvec![square(cx)?.0; cx.call.outputs.len()])
}

/// `combine` gives the batch shape from those of the matrix and the right-hand side.
pub fn solution(
    cx: &Infer<'_>,
    combine: fn(&PartialShape, &PartialShape) -> Result<PartialShape>,
) -> Result<Shapes> {
    let (batch, [equations, unknowns]) = split_matrices(cx, 0)?;
    let (rhs_batch, [rows, sides]) = split_matrices(cx, 1)?;
    infer::same_dim("the rows of 'matrix' and 'rhs'", equations, rows)?;
    let batch = combine(&batch, &rhs_batch).map_err(|error| error.within("the batch axes"))?;
    infer::one(extended(&batch, &[unknowns, sides]))
}

pub fn lu(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, size) = square(cx)?;
    Ok(smallvec![extended(&batch, &[size, size]), extended(&batch, &[size])])
}

/// The shape of an output that an attr turns off.
fn unless_off(cx: &Infer<'_>, attr: &str, shape: PartialShape) -> Result<PartialShape> {
    Ok(if cx.attrs.bool(attr)? { shape } else { PartialShape::scalar() })
}

pub fn eigen(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, size) = square(cx)?;
    let vectors = unless_off(cx, "compute_v", extended(&batch, &[size, size]))?;
    Ok(smallvec![extended(&batch, &[size]), vectors])
}

fn shorter(a: Dim, b: Dim) -> Dim {
    Some(a?.min(b?))
}

pub fn qr(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, [rows, columns]) = split_matrices(cx, 0)?;
    let width = if cx.attrs.bool("full_matrices")? { rows } else { shorter(rows, columns) };
    Ok(smallvec![extended(&batch, &[rows, width]), extended(&batch, &[width, columns])])
}

pub fn svd(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, [rows, columns]) = split_matrices(cx, 0)?;
    let (rank, is_full) = (shorter(rows, columns), cx.attrs.bool("full_matrices")?);
    let vectors = |size: Dim| {
        unless_off(cx, "compute_uv", extended(&batch, &[size, if is_full { size } else { rank }]))
    };
    Ok(smallvec![extended(&batch, &[rank]), vectors(rows)?, vectors(columns)?])
}
