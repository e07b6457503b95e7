//! Factoring square matrices into triangles, and solving with those.

use super::matrix::{Field, Matrix, add_scaled, dot};
use crate::prelude::*;

/// The part of a matrix that a solver reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Triangle {
    Lower,
    /// Below the diagonal, with ones on it.
    UnitLower,
    Upper,
}

/// The `x` for which `triangle * x = rhs`.
pub fn substitute<T: Field>(a: &Matrix<T>, triangle: Triangle, mut rhs: Matrix<T>) -> Matrix<T> {
    for step in 0..a.rows {
        let (row, known) = match triangle {
            Triangle::Upper => (a.rows - 1 - step, a.rows - step..a.rows),
            _ => (step, 0..step),
        };
        for other in known {
            let [target, source] = rhs.row_pair(row, other);
            add_scaled(target, -a[row][other], source);
        }
        if triangle != Triangle::UnitLower {
            rhs[row].iter_mut().for_each(|x| *x = x.over(a[row][row]));
        }
    }
    rhs
}

/// The lower triangle `l` with `l * adjoint(l) = a`, if `a` is positive definite.
/// Only the lower triangle of `a` is read.
pub fn cholesky<T: Field>(mut a: Matrix<T>) -> Option<Matrix<T>> {
    for i in 0..a.rows {
        for j in 0..i {
            a[i][j] = (a[i][j] - dot(&a[i][..j], &a[j][..j])).over(a[j][j]);
        }
        let square = a[i][i].re() - dot(&a[i][..i], &a[i][..i]).re();
        if square <= 0.0 {
            return None;
        }
        a[i][i] = T::real(square.sqrt());
        a[i][i + 1..].fill(T::zero());
    }
    Some(a)
}

/// Gaussian elimination with partial pivoting.
pub struct Lu<T> {
    /// The unit lower and the upper factor in one matrix.
    pub factors: Matrix<T>,
    /// Row `i` of their product is row `order[i]` of the original.
    pub order: Vec<usize>,
    /// The determinant of that permutation.
    pub parity: T,
}

impl<T: Field> Lu<T> {
    pub fn of(mut a: Matrix<T>) -> Lu<T> {
        let (mut order, mut parity): (Vec<usize>, _) = ((0..a.rows).collect(), T::one());
        for k in 0..a.rows.min(a.columns) {
            let larger =
                |best: usize, i: usize| if a[i][k].abs() > a[best][k].abs() { i } else { best };
            let pivot = (k + 1..a.rows).fold(k, larger);
            if pivot != k {
                let [upper, lower] = a.row_pair(k, pivot);
                upper.swap_with_slice(lower);
                order.swap(k, pivot);
                parity = -parity;
            }
            if a[k][k].is_zero() {
                continue;
            }
            for i in k + 1..a.rows {
                let [target, source] = a.row_pair(i, k);
                let factor = target[k].over(source[k]);
                target[k] = factor;
                add_scaled(&mut target[k + 1..], -factor, &source[k + 1..]);
            }
        }
        Lu { factors: a, order, parity }
    }

    pub fn of_invertible(a: Matrix<T>) -> Result<Lu<T>> {
        let lu = Lu::of(a);
        ensure!(lu.pivots().all(|pivot| !pivot.is_zero()), "the matrix is not invertible");
        Ok(lu)
    }

    pub fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.factors.rows).map(|i| self.factors[i][i])
    }

    pub fn solve(&self, rhs: &Matrix<T>) -> Result<Matrix<T>> {
        let halfway = substitute(&self.factors, Triangle::UnitLower, rhs.take_rows(&self.order)?);
        Ok(substitute(&self.factors, Triangle::Upper, halfway))
    }
}
