//! Eigenvalues and singular values, with their vectors if those are wanted.

use tenrec_core::{Result, Threads, err};

use crate::field::Field;
use crate::matrix::Matrix;
use crate::reflections::{bidiagonalize, tridiagonalize};

/// From this many values on, those without vectors are found by bisection.
const MANY: usize = 64;

/// The positions of `keys`, from that of the least.
fn ascending(keys: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
    order
}

/// The ascending eigenvalues of the self-adjoint matrix with this lower triangle, and its
/// eigenvectors as columns if they are `wanted`.
pub(crate) fn eigen<T: Field>(
    lower: &Matrix<T>,
    wanted: bool,
    threads: Threads<'_>,
) -> Result<(Vec<f64>, Option<Matrix<T>>)> {
    let (n, mut a) = (lower.rows, lower.adjoint()?);
    for i in 0..n {
        a[i][..i].copy_from_slice(&lower[i][..i]);
        a[i][i] = T::real(lower[i][i].re());
    }
    let (a, scale) =
        a.normalized().ok_or_else(|| err!("the matrix must be finite to have eigenvalues"))?;
    let (band, reflections) = tridiagonalize(a, threads)?;
    let mut basis = wanted.then(|| reflections.basis(n, threads)).transpose()?;
    let values = match &mut basis {
        None if n >= MANY => band.bisected(n, T::EPSILON, threads),
        None => band.eigenvalues(T::EPSILON, &mut |_, _, _, _| {}),
        Some(basis) => {
            band.eigenvalues(T::EPSILON, &mut |i, j, cos, sin| basis.rotate_rows(i, j, cos, sin))
        }
    }?;
    let order = ascending(&values);
    let vectors = basis.map(|basis| basis.take_rows(&order)?.transposed()).transpose()?;
    Ok((order.iter().map(|&i| values[i] * scale).collect(), vectors))
}

/// `a = u * diag(values) * adjoint(v)`, with the values descending.
pub(crate) struct Svd<T> {
    pub values: Vec<f64>,
    pub vectors: Option<[Matrix<T>; 2]>,
}

impl<T: Field> Svd<T> {
    /// The vectors are left out unless `full` says whether both sets are to be square. A matrix
    /// that is not finite gives NaNs.
    pub fn of(a: Matrix<T>, full: Option<bool>, threads: Threads<'_>) -> Result<Svd<T>> {
        let (sides, rank) = ([a.rows, a.columns], a.rows.min(a.columns));
        let width = |side: usize| if full == Some(true) { side } else { rank };
        let is_tall = a.rows > a.columns;
        let Some((wide, scale)) = (if is_tall { a.transposed()? } else { a }).normalized() else {
            let nans = |side| {
                Matrix::zeros(side, width(side)).map(|all| all.mapped(|_| T::real(f64::NAN)))
            };
            let vectors =
                if full.is_some() { Some([nans(sides[0])?, nans(sides[1])?]) } else { None };
            return Ok(Svd { values: vec![f64::NAN; rank], vectors });
        };
        let (long, (band, [left, right])) = (wide.columns, bidiagonalize(wide, threads)?);
        if full.is_none() {
            let mut values = match rank >= MANY {
                true => band.mirrored().bisected(rank, T::EPSILON, threads),
                false => {
                    band.singular_values(T::EPSILON, [&mut |_, _, _, _| {}, &mut |_, _, _, _| {}])
                }
            }?;
            values.iter_mut().for_each(|value| *value = value.abs() * scale);
            values.sort_unstable_by(|a, b| b.total_cmp(a));
            return Ok(Svd { values, vectors: None });
        }
        // The wide matrix is `transposed(left) * band * right` throughout.
        let (mut left, mut right) =
            (left.basis(rank, threads)?, right.basis(width(long), threads)?);
        let values = band.singular_values(
            T::EPSILON,
            [&mut |i, j, cos, sin| right.rotate_rows(i, j, cos, sin), &mut |i, j, cos, sin| {
                left.rotate_rows(i, j, cos, sin)
            }],
        )?;
        for i in (0..rank).filter(|&i| values[i] < 0.0) {
            left[i].iter_mut().for_each(|x| *x = -*x);
        }
        let mut order = ascending(&Vec::from_iter(values.iter().map(|value| -value.abs())));
        let (values, left) =
            (order.iter().map(|&i| values[i].abs() * scale).collect(), left.take_rows(&order)?);
        order.extend(rank..right.rows);
        let right = right.take_rows(&order)?;
        let (u, v) = if is_tall { (right, left) } else { (left, right) };
        Ok(Svd { values, vectors: Some([u.transposed()?, v.adjoint()?]) })
    }
}
