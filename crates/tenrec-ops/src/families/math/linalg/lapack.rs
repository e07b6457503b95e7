//! Factors as LAPACK packs them, which is how JAX programs get and pass them.

use tenrec_linalg::Problem;

use super::compute;
use crate::families::math::matmul::split_matrices;
use crate::prelude::*;

const TYPES: &str = "T: {complexes, float32, float64}";

pub(in crate::families) const OPS: &[Op] = &[
    // `getrf`. Rows are counted from 1.
    Op::new("TenrecPivotedLu", "input: T -> lu: T, swapped_rows: int32", TYPES)
        .infer(matrix_and_diagonal)
        .host(|cx| compute(cx, Problem::PackedLu)),
    // `geqrf`
    Op::new("TenrecHouseholder", "input: T -> packed: T, tau: T", TYPES)
        .infer(matrix_and_diagonal)
        .host(|cx| compute(cx, Problem::PackedQr)),
    // `orgqr`, with `tau` as matrices of one row.
    Op::new("TenrecHouseholderProduct", "packed: T, tau: T -> q: T", TYPES)
        .infer(product_shape)
        .host(|cx| compute(cx, Problem::UnpackedQ)),
];

fn matrix_and_diagonal(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, [rows, columns]) = split_matrices(cx, 0)?;
    let diagonal = rows.zip(columns).map(|(rows, columns)| rows.min(columns));
    Ok(smallvec![cx.shape(0).clone(), extended(&batch, &[diagonal])])
}

fn product_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, [rows, columns]) = split_matrices(cx, 0)?;
    let (tau_batch, [one, count]) = split_matrices(cx, 1)?;
    infer::same_dim("the rows of 'tau' and 1", one, Some(1))?;
    let fits = [rows, columns].iter().all(|size| size.is_none() || count <= *size);
    ensure!(fits, "there are more reflections than rows or columns");
    infer::one(extended(&batch.merge(&tau_batch)?, &[rows, columns]))
}
