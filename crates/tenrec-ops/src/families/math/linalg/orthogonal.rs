//! Decompositions by reflections and rotations: QR, eigenvalues and singular values.

use super::matrix::{Field, Matrix, add_scaled, dot};
use crate::prelude::*;

/// Sweeps over a matrix, or steps for each eigenvalue. Convergence takes fewer than ten or so.
const MAX_ITERATIONS: usize = 60;

/// The Householder reflection `1 - tau * v * adjoint(v)`, acting on the rows from `start`.
struct Reflection<T> {
    start: usize,
    v: Vec<T>,
    tau: T,
}

impl<T: Field> Reflection<T> {
    /// Turns a column, from row `start` down, into one real number and zeros. Its sign is the one
    /// that TensorFlow chooses.
    fn clearing(a: &Matrix<T>, start: usize, column: usize) -> Reflection<T> {
        let mut v: Vec<T> = (start..a.rows).map(|i| a[i][column]).collect();
        let (head, tail) = (v[0], dot(&v[1..], &v[1..]).re());
        if tail + head.im().powi(2) <= f64::MIN_POSITIVE {
            return Reflection { start, v: Vec::new(), tau: T::zero() };
        }
        let length = (head.abs().powi(2) + tail).sqrt();
        let image = T::real(if head.re() >= 0.0 { -length } else { length });
        v.iter_mut().for_each(|x| *x = x.over(head - image));
        v[0] = T::one();
        Reflection { start, v, tau: (image - head).over(image).conj() }
    }

    fn inverse(self) -> Reflection<T> {
        Reflection { tau: self.tau.conj(), ..self }
    }

    /// Multiplies `a` from the left, leaving the columns before `first` alone.
    fn apply(&self, a: &mut Matrix<T>, first: usize) {
        let mut projection = vec![T::zero(); a.columns - first];
        for (i, v) in (self.start..).zip(&self.v) {
            add_scaled(&mut projection, v.conj(), &a[i][first..]);
        }
        for (i, &v) in (self.start..).zip(&self.v) {
            add_scaled(&mut a[i][first..], -self.tau * v, &projection);
        }
    }
}

/// Makes `a` upper triangular, and keeps each reflection's `v` below the diagonal. Gives the `tau`
/// of each one's inverse.
pub fn pack_reflections<T: Field>(a: &mut Matrix<T>) -> Vec<T> {
    let count = a.rows.min(a.columns);
    let clear = |k: usize| {
        let reflection = Reflection::clearing(a, k, k);
        reflection.apply(a, k);
        (k..).zip(&reflection.v).skip(1).for_each(|(i, &v)| a[i][k] = v);
        reflection.inverse().tau
    };
    (0..count).map(clear).collect()
}

/// The first `width` columns of the product of such reflections.
pub fn multiply_reflections<T: Field>(a: &Matrix<T>, tau: &[T], width: usize) -> Result<Matrix<T>> {
    let mut q = Matrix::identity(a.rows, width)?;
    for (start, &tau) in tau.iter().enumerate().rev() {
        let v = (start..a.rows).map(|i| if i == start { T::one() } else { a[i][start] }).collect();
        Reflection { start, v, tau }.apply(&mut q, start);
    }
    Ok(q)
}

/// `[q, r]`, where `q` has `width` orthonormal columns and `r` is upper triangular.
pub fn qr<T: Field>(mut a: Matrix<T>, width: usize) -> Result<[Matrix<T>; 2]> {
    let tau = pack_reflections(&mut a);
    let q = multiply_reflections(&a, &tau, width)?;
    Ok([q, Matrix::from_fn(width, a.columns, |i, j| if i <= j { a[i][j] } else { T::zero() })?])
}

/// The positions of `keys`, from that of the least.
fn ascending(keys: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by(|&i, &j| keys[i].total_cmp(&keys[j]));
    order
}

/// The ascending eigenvalues of the self-adjoint matrix with this lower triangle, and its
/// eigenvectors as columns if they are `wanted`.
pub fn eigen<T: Field>(lower: &Matrix<T>, wanted: bool) -> Result<(Vec<f64>, Matrix<T>)> {
    let n = lower.rows;
    let mut a = Matrix::from_fn(n, n, |i, j| if j < i { lower[i][j] } else { lower[j][i].conj() })?;
    ensure!(a.is_finite(), "the matrix must be finite to have eigenvalues");
    (0..n).for_each(|i| a[i][i] = T::real(a[i][i].re()));
    let scale = a.normalize();
    let mut basis = Matrix::identity(n, if wanted { n } else { 0 })?;
    for k in 1..n {
        let reflection = Reflection::clearing(&a, k, k - 1);
        reflection.apply(&mut a, k - 1);
        a = a.adjoint()?;
        reflection.apply(&mut a, k - 1);
        reflection.apply(&mut basis, 0);
    }
    let mut diagonal: Vec<f64> = (0..n).map(|i| a[i][i].re()).collect();
    let mut beside: Vec<f64> = (1..n).map(|i| a[i][i - 1].re()).collect();
    diagonalize(&mut diagonal, &mut beside, &mut |k, cos, sin| {
        basis.rotate_rows(k, k + 1, cos, T::real(sin));
    })?;
    let order = ascending(&diagonal);
    Ok((order.iter().map(|&i| diagonal[i] * scale).collect(), basis.take_rows(&order)?.adjoint()?))
}

/// Implicit QR steps with Wilkinson's shift on a symmetric tridiagonal matrix whose norm is near 1.
/// `rotate(k, cos, sin)` hears of each rotation of rows `k` and `k + 1`.
fn diagonalize(
    diagonal: &mut [f64],
    beside: &mut [f64],
    rotate: &mut dyn FnMut(usize, f64, f64),
) -> Result<()> {
    for _ in 0..=MAX_ITERATIONS * diagonal.len() {
        let couples = |&k: &usize| {
            let neighbours = diagonal[k].abs() + diagonal[k + 1].abs();
            beside[k].abs() > f64::EPSILON * neighbours.max(f64::EPSILON)
        };
        let Some(last) = (0..beside.len()).rfind(couples) else { return Ok(()) };
        let first = last - (0..last).rev().take_while(couples).count();
        let (gap, corner) = ((diagonal[last] - diagonal[last + 1]) / 2.0, beside[last]);
        let shift = diagonal[last + 1] - corner * corner / (gap + gap.hypot(corner).copysign(gap));
        let (mut x, mut bulge) = (diagonal[first] - shift, beside[first]);
        for k in first..=last {
            let length = x.hypot(bulge);
            let (cos, sin) = if length == 0.0 { (1.0, 0.0) } else { (x / length, bulge / length) };
            let (upper, off, lower) = (diagonal[k], beside[k], diagonal[k + 1]);
            let moved = sin * (sin * (lower - upper) + 2.0 * cos * off);
            (diagonal[k], diagonal[k + 1]) = (upper + moved, lower - moved);
            beside[k] = cos * sin * (lower - upper) + (cos * cos - sin * sin) * off;
            if k > first {
                beside[k - 1] = length;
            }
            if k < last {
                (x, bulge) = (beside[k], sin * beside[k + 1]);
                beside[k + 1] *= cos;
            }
            rotate(k, cos, sin);
        }
    }
    bail!("the eigenvalues did not converge")
}

/// `a = u * diag(values) * adjoint(v)`, with the values descending.
pub struct Svd<T> {
    pub values: Vec<f64>,
    pub u: Matrix<T>,
    pub v: Matrix<T>,
}

impl<T: Field> Svd<T> {
    /// If `full`, both `u` and `v` are square. A matrix that is not finite gives NaNs.
    pub fn of(mut a: Matrix<T>, full: bool) -> Result<Svd<T>> {
        if a.rows > a.columns {
            let Svd { values, u, v } = Svd::of(a.adjoint()?, full)?;
            return Ok(Svd { values, u: v, v: u });
        }
        let (rank, width) = (a.rows, if full { a.columns } else { a.rows });
        if !a.is_finite() {
            let nans = |rows, columns| Matrix::from_fn(rows, columns, |_, _| T::real(f64::NAN));
            let (u, v) = (nans(rank, rank)?, nans(a.columns, width)?);
            return Ok(Svd { values: vec![f64::NAN; rank], u, v });
        }
        let (scale, mut basis) = (a.normalize(), Matrix::identity(rank, rank)?);
        orthogonalize_rows(&mut a, &mut basis);
        let lengths: Vec<f64> = (0..rank).map(|i| dot(&a[i], &a[i]).re().sqrt()).collect();
        let order: Vec<usize> = ascending(&lengths).into_iter().rev().collect();
        // QR normalises the rows, and finds directions for those that vanished or are missing.
        let [v, r] = qr(a.take_rows(&order)?.adjoint()?, width)?;
        let sign = |j: usize| T::real(r[j][j].re().signum());
        let u = Matrix::from_fn(rank, rank, |i, j| basis[order[j]][i].conj() * sign(j))?;
        Ok(Svd { values: order.iter().map(|&i| lengths[i] * scale).collect(), u, v })
    }
}

/// One-sided Jacobi: rotates pairs of rows until all are orthogonal, and `basis` along with them.
fn orthogonalize_rows<T: Field>(a: &mut Matrix<T>, basis: &mut Matrix<T>) {
    let tolerance = f64::EPSILON * (a.columns as f64).sqrt();
    for _ in 0..MAX_ITERATIONS {
        let mut is_done = true;
        for (i, j) in (0..basis.rows).flat_map(|j| (0..j).map(move |i| (i, j))) {
            let (first, second) = (dot(&a[i], &a[i]).re(), dot(&a[j], &a[j]).re());
            let overlap = dot(&a[i], &a[j]);
            let size = overlap.abs();
            if size <= tolerance * (first * second).sqrt() || first.min(second) < 1e-150 {
                continue;
            }
            let cotangent = (first - second) / (2.0 * size);
            let tangent = cotangent.signum() / (cotangent.abs() + cotangent.hypot(1.0));
            let cos = 1.0 / tangent.hypot(1.0);
            let sin = overlap * T::real(cos * tangent / size);
            a.rotate_rows(i, j, cos, sin);
            basis.rotate_rows(i, j, cos, sin);
            is_done = false;
        }
        if is_done {
            return;
        }
    }
}
