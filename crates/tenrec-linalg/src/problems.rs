//! What can be asked about one matrix. The edge cases are those of TensorFlow's ops.

use tenrec_core::{Result, Threads, err};

use crate::field::Field;
use crate::matrix::Matrix;
use crate::reflections::{packed_qr, qr, unpacked_q};
use crate::spectra::{Svd, eigen};
use crate::triangular::{Lu, Triangle, cholesky, substitute};

/// Each variant names its outputs.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    /// The lower factor, or NaNs if the matrix is not positive definite.
    Cholesky,
    Determinant,
    /// A number of magnitude 1 or 0, and the logarithm of the determinant's magnitude.
    LogDeterminant,
    /// Both factors in one matrix, and the order of the rows.
    Lu,
    /// LAPACK's `getrf`: both factors, and the row that each step swapped with, counted from 1.
    PackedLu,
    /// LAPACK's `geqrf`: `r` above the reflections, and their `tau`.
    PackedQr,
    /// LAPACK's `orgqr`: the `q` of those two, with `tau` as a right-hand side of one row.
    UnpackedQ,
    Inverse {
        adjoint: bool,
    },
    Solve {
        adjoint: bool,
    },
    SolveTriangular {
        lower: bool,
        adjoint: bool,
    },
    /// The solution of the normal equations.
    LeastSquares {
        regularizer: f64,
    },
    /// The solution of least norm, whatever the rank. `epsilon` is the precision of the data.
    LeastNorm {
        epsilon: f64,
    },
    Qr {
        full: bool,
    },
    /// The descending singular values, and `u` and `v` if `vectors`.
    Svd {
        vectors: bool,
        full: bool,
    },
    /// The ascending eigenvalues of a self-adjoint matrix, and perhaps the eigenvectors.
    Eigen {
        vectors: bool,
    },
}

fn store_reals<T: Field>(numbers: impl IntoIterator<Item = f64>, output: &mut [T]) {
    output.iter_mut().zip(numbers).for_each(|(to, number)| *to = T::real(number));
}

impl Problem {
    pub(crate) fn outputs(self) -> usize {
        use Problem::*;
        match self {
            Svd { vectors: true, .. } => 3,
            LogDeterminant | Lu | PackedLu | PackedQr | Qr { .. } | Eigen { vectors: true } => 2,
            _ => 1,
        }
    }

    /// `operand` gives the matrix for 0, and its right-hand sides for 1. The outputs are zeros.
    pub(crate) fn solve<T: Field>(
        self,
        operand: &dyn Fn(usize) -> Result<Matrix<T>>,
        [first, second, third]: [&mut [T]; 3],
        threads: Threads<'_>,
    ) -> Result<()> {
        let mut a = operand(0)?;
        match self {
            Problem::Cholesky => {
                let lower = cholesky(&a, threads)?.map(|upper| upper.adjoint()).transpose()?;
                for (i, row) in first.chunks_mut(a.rows).enumerate() {
                    match &lower {
                        Some(lower) => row[..=i].copy_from_slice(&lower[i][..=i]),
                        None => row[..=i].fill(T::real(f64::NAN)),
                    }
                }
            }
            Problem::Determinant => first[0] = determinant(&Lu::of(&mut a, threads)?),
            Problem::LogDeterminant => {
                let (sign, log) = sign_and_log(&Lu::of(&mut a, threads)?);
                (first[0], second[0]) = (sign, T::real(log));
            }
            Problem::Lu => {
                let lu = Lu::of(&mut a, threads)?;
                lu.check_invertible()?;
                lu.factors.store(first);
                store_reals(lu.order.iter().map(|&row| row as f64), second);
            }
            Problem::PackedLu => {
                let lu = Lu::of(&mut a, threads)?;
                lu.factors.store(first);
                store_reals(lu.swaps().map(|row| (row + 1) as f64), second);
            }
            Problem::PackedQr => packed_qr(&a, second, threads)?.store(first),
            Problem::UnpackedQ => unpacked_q(&a, &operand(1)?[0], threads)?.store(first),
            Problem::Inverse { adjoint } | Problem::Solve { adjoint } => {
                if adjoint {
                    a = a.adjoint()?;
                }
                let lu = Lu::of(&mut a, threads)?;
                lu.check_invertible()?;
                let mut x = match self {
                    Problem::Solve { .. } => operand(1)?.take_rows(&lu.order)?,
                    _ => Matrix::permutation(&lu.order)?,
                };
                lu.solve(&mut x, threads)?;
                x.store(first);
            }
            Problem::SolveTriangular { lower, adjoint } => {
                let triangle = if lower != adjoint { Triangle::Lower } else { Triangle::Upper };
                let mut x = operand(1)?;
                substitute(&a.adjoint_if(adjoint)?, triangle, &mut x, threads)?;
                x.store(first);
            }
            Problem::LeastSquares { regularizer } => {
                least_squares(&a, operand(1)?, regularizer, threads)?.store(first);
            }
            Problem::LeastNorm { epsilon } => {
                least_norm(a, &operand(1)?, epsilon, threads)?.store(first)
            }
            Problem::Qr { full } => {
                let [q, r] = qr(&a, if full { a.rows } else { a.rows.min(a.columns) }, threads)?;
                q.store(first);
                r.store(second);
            }
            Problem::Svd { vectors, full } => {
                let Svd { values, vectors } = Svd::of(a, vectors.then_some(full), threads)?;
                store_reals(values, first);
                vectors
                    .iter()
                    .flatten()
                    .zip([second, third])
                    .for_each(|(matrix, to)| matrix.store(to));
            }
            Problem::Eigen { vectors } => {
                let (values, vectors) = eigen(&a, vectors, threads)?;
                store_reals(values, first);
                vectors.inspect(|vectors| vectors.store(second));
            }
        }
        Ok(())
    }
}

fn sign_and_log<T: Field>(lu: &Lu<'_, T>) -> (T, f64) {
    let log: f64 = lu.pivots().map(|pivot| pivot.magnitude().ln()).fold(0.0, |sum, log| sum + log);
    let sign =
        lu.pivots().fold(lu.parity, |sign, pivot| sign * pivot.over(T::real(pivot.magnitude())));
    (if log == f64::NEG_INFINITY { T::ZERO } else { sign }, log)
}

fn determinant<T: Field>(lu: &Lu<'_, T>) -> T {
    let product = lu.pivots().fold(lu.parity, |product, pivot| product * pivot);
    if product.magnitude().is_normal() {
        return product;
    }
    // The product may have left the range of floats only on the way.
    let (sign, log) = sign_and_log(lu);
    sign * T::real(log.exp())
}

fn least_squares<T: Field>(
    a: &Matrix<T>,
    rhs: Matrix<T>,
    regularizer: f64,
    threads: Threads<'_>,
) -> Result<Matrix<T>> {
    let solve = |mut gram: Matrix<T>, mut x: Matrix<T>| -> Result<Matrix<T>> {
        (0..gram.rows).for_each(|i| gram[i][i] = gram[i][i] + T::real(regularizer));
        let upper = cholesky(&gram, threads)?.ok_or_else(|| {
            err!("the matrix lacks full rank: set 'fast' to false, or raise 'l2_regularizer'")
        })?;
        substitute(&upper.adjoint()?, Triangle::Lower, &mut x, threads)?;
        substitute(&upper, Triangle::Upper, &mut x, threads)?;
        Ok(x)
    };
    let adjoint = a.adjoint()?;
    match a.rows >= a.columns {
        true => solve(adjoint.times(a, threads)?, adjoint.times(&rhs, threads)?),
        false => adjoint.times(&solve(a.times(&adjoint, threads)?, rhs)?, threads),
    }
}

fn least_norm<T: Field>(
    a: Matrix<T>,
    rhs: &Matrix<T>,
    epsilon: f64,
    threads: Threads<'_>,
) -> Result<Matrix<T>> {
    let Svd { values, vectors } = Svd::of(a, Some(false), threads)?;
    let [u, v] = vectors.ok_or_else(|| err!(Internal, "the singular vectors are missing"))?;
    let mut weights = u.adjoint()?.times(rhs, threads)?;
    for (row, &value) in values.iter().enumerate() {
        let is_noise = value <= values[0] * epsilon * values.len() as f64;
        let factor = T::real(if is_noise { 0.0 } else { 1.0 / value });
        weights[row].iter_mut().for_each(|x| *x = *x * factor);
    }
    v.times(&weights, threads)
}
