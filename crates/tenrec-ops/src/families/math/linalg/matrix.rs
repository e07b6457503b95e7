//! A dense complex matrix, with the row operations that the Schur form needs.

use std::iter::zip;
use std::ops::{Index, IndexMut};

use tenrec_core::Complex64;

use crate::prelude::*;

/// The sum of `x * conj(y)`.
pub fn dot(x: &[Complex64], y: &[Complex64]) -> Complex64 {
    zip(x, y).fold(Complex64::ZERO, |sum, (&x, &y)| sum + x * y.conj())
}

/// `target += factor * source`
pub fn add_scaled(target: &mut [Complex64], factor: Complex64, source: &[Complex64]) {
    zip(target, source).for_each(|(x, &y)| *x += factor * y);
}

/// Row-major. Indexing gives a row.
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub numbers: Vec<Complex64>,
}

impl Index<usize> for Matrix {
    type Output = [Complex64];

    fn index(&self, row: usize) -> &[Complex64] {
        &self.numbers[row * self.columns..][..self.columns]
    }
}

impl IndexMut<usize> for Matrix {
    fn index_mut(&mut self, row: usize) -> &mut [Complex64] {
        &mut self.numbers[row * self.columns..][..self.columns]
    }
}

impl Matrix {
    pub fn from_fn(
        rows: usize,
        columns: usize,
        at: impl Fn(usize, usize) -> Complex64,
    ) -> Result<Self> {
        let count = rows.saturating_mul(columns);
        let mut numbers = try_with_capacity(count)?;
        numbers.extend((0..count).map(|flat| at(flat / columns, flat % columns)));
        Ok(Matrix { rows, columns, numbers })
    }

    pub fn identity(rows: usize, columns: usize) -> Result<Self> {
        Matrix::from_fn(rows, columns, |i, j| if i == j { Complex64::ONE } else { Complex64::ZERO })
    }

    pub fn adjoint(&self) -> Result<Self> {
        Matrix::from_fn(self.columns, self.rows, |i, j| self[j][i].conj())
    }

    pub fn times(&self, other: &Self) -> Result<Self> {
        let mut product = Matrix::from_fn(self.rows, other.columns, |_, _| Complex64::ZERO)?;
        for i in 0..self.rows {
            (0..self.columns).for_each(|k| add_scaled(&mut product[i], self[i][k], &other[k]));
        }
        Ok(product)
    }

    /// Two different rows.
    pub fn row_pair(&mut self, i: usize, j: usize) -> [&mut [Complex64]; 2] {
        let (before, after) = self.numbers.split_at_mut(i.max(j) * self.columns);
        let (low, high) =
            (&mut before[i.min(j) * self.columns..][..self.columns], &mut after[..self.columns]);
        if i < j { [low, high] } else { [high, low] }
    }

    /// Multiplies rows `i` and `j` by the unitary matrix `[[cos, sin], [-conj(sin), cos]]`.
    pub fn rotate_rows(&mut self, i: usize, j: usize, cos: f64, sin: Complex64) {
        let ([first, second], cos) = (self.row_pair(i, j), Complex64::from(cos));
        for (x, y) in zip(first, second) {
            (*x, *y) = (cos * *x + sin * *y, cos * *y - sin.conj() * *x);
        }
    }

    pub fn is_finite(&self) -> bool {
        self.numbers.iter().all(|x| x.is_finite())
    }

    /// Divides by the largest magnitude, so that squares cannot overflow, and gives that divisor.
    pub fn normalize(&mut self) -> f64 {
        let scale = self.numbers.iter().map(|x| x.norm()).fold(f64::MIN_POSITIVE, f64::max);
        self.numbers.iter_mut().for_each(|x| *x *= 1.0 / scale);
        scale
    }
}
