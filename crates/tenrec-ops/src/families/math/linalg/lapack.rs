//! Factors as LAPACK packs them, which is how JAX programs get and pass them.

use tenrec_core::Complex64;

use super::matrix::{Field, Matrix};
use super::triangular::Lu;
use super::{Outputs, orthogonal, reals, run_batch};
use crate::families::math::matmul::split_matrices;
use crate::prelude::*;

const TYPES: &str = "T: {complexes, float32, float64}";

pub(in crate::families) const OPS: &[Op] = &[
    // `getrf`. Rows are counted from 1.
    Op::new("TenrecPivotedLu", "input: T -> lu: T, swapped_rows: int32", TYPES)
        .infer(matrix_and_diagonal)
        .host(each_matrix!(pivoted_lu)),
    // `geqrf`
    Op::new("TenrecHouseholder", "input: T -> packed: T, tau: T", TYPES)
        .infer(matrix_and_diagonal)
        .host(each_matrix!(householder)),
    // `orgqr`, with `tau` as matrices of one row.
    Op::new("TenrecHouseholderProduct", "packed: T, tau: T -> q: T", TYPES)
        .infer(product_shape)
        .host(each_matrix!(householder_product)),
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

fn pivoted_lu<T: Field>(_: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let (count, Lu { factors, order, .. }) = (a.rows.min(a.columns), Lu::of(a));
    // Step `k` brought `order[k]` up from wherever the steps before had left it.
    let mut rows = Vec::from_iter(0..order.len());
    let swaps = (0..count).map(|k| {
        let from = rows.iter().position(|&row| row == order[k]).unwrap_or(k);
        rows.swap(k, from);
        (from + 1) as f64
    });
    Ok(vec![factors, reals(swaps)])
}

fn householder<T: Field>(_: &HostCall<'_>, mut a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let tau = orthogonal::pack_reflections(&mut a);
    Ok(vec![a, Matrix::vector(tau)])
}

fn householder_product<T: Field>(_: &HostCall<'_>, a: Matrix<T>, tau: Matrix<T>) -> Outputs<T> {
    Ok(vec![orthogonal::multiply_reflections(&a, &tau.numbers, a.columns)?])
}
