//! Solving and decomposing batches of matrices. It happens on the host, in float64.

mod backward;
mod matrix;
mod orthogonal;
pub(super) mod schur;
mod shapes;
mod triangular;
pub(super) mod tridiagonal;

use tenrec_core::Complex64;

use self::matrix::{Field, Matrix};
use self::orthogonal::Svd;
use self::triangular::{Lu, Triangle, substitute};
use crate::prelude::*;

/// The host function that applies a generic [`PerMatrix`] function to each matrix of a batch.
macro_rules! each_matrix {
    ($function:ident) => {
        |cx| match cx.input(0).dtype().is_complex() {
            true => run_batch::<Complex64>(cx, $function),
            false => run_batch::<f64>(cx, $function),
        }
    };
}

#[cfg(feature = "xla")]
pub(in crate::families) mod lapack;

const UNARY: &str = "input: T -> output: T";
const SYSTEM: &str = "matrix: T, rhs: T -> output: T";
const TYPES: &str = "T: {complexes, float16, float32, float64}";
const ADJOINT: &str = "adjoint: bool = false; T: {complexes, float16, float32, float64}";
const OLD_ADJOINT: &str = "adjoint: bool = false; T: {float64, float32}";

const CHOLESKY: Op = Op::new("Cholesky", UNARY, TYPES)
    .infer(shapes::same_square)
    .host(each_matrix!(cholesky))
    .gradient(|cx| derive(cx, &backward::cholesky));
const DETERMINANT: Op = Op::new("MatrixDeterminant", UNARY, TYPES)
    .infer(shapes::one_per_matrix)
    .host(each_matrix!(determinant))
    .gradient(|cx| derive(cx, &backward::determinant));
const INVERSE: Op = Op::new("MatrixInverse", UNARY, ADJOINT)
    .infer(shapes::same_square)
    .host(each_matrix!(inverse))
    .gradient(|cx| derive(cx, &backward::inverse));
const SOLVE: Op = Op::new("MatrixSolve", SYSTEM, ADJOINT)
    .infer(|cx| shapes::square(cx).and(shapes::solution(cx, PartialShape::merge)))
    .host(each_matrix!(solve))
    .gradient(|cx| derive(cx, &backward::solve));
const TRIANGULAR_SOLVE: Op = Op::new(
    "MatrixTriangularSolve",
    SYSTEM,
    "lower: bool = true; adjoint: bool = false; T: {floats, complexes}",
)
.infer(|cx| shapes::square(cx).and(shapes::solution(cx, PartialShape::broadcast)))
.host(each_matrix!(solve_triangular))
.gradient(|cx| derive(cx, &backward::solve));
const LEAST_SQUARES: Op = Op::new(
    "MatrixSolveLs",
    "matrix: T, rhs: T, l2_regularizer: float64 -> output: T",
    "T: {complexes, float16, float32, float64}; fast: bool = true",
)
.infer(|cx| cx.check_scalar(2).and(shapes::solution(cx, PartialShape::merge)))
.host(each_matrix!(least_squares));
const SVD: Op = Op::new(
    "Svd",
    "input: T -> s: T, u: T, v: T",
    "compute_uv: bool = true; full_matrices: bool = false; \
     T: {complexes, float16, float32, float64}",
)
.infer(shapes::svd)
.host(each_matrix!(svd))
.gradient(|cx| derive(cx, &backward::svd));
const EIGEN: Op = Op::new(
    "SelfAdjointEigV2",
    "input: T -> e: T, v: T",
    "compute_v: bool = true; T: {complexes, float16, float32, float64}",
)
.infer(shapes::eigen)
.host(each_matrix!(eigen))
.gradient(|cx| derive(cx, &backward::eigen));

/// An op under the name that old graphs use, which took fewer types.
const fn formerly(op: Op, name: &'static str, attrs: &'static str) -> Op {
    Op { name, attrs, ..op }
}

pub(super) const OPS: &[Op] = &[
    CHOLESKY,
    DETERMINANT,
    INVERSE,
    SOLVE,
    TRIANGULAR_SOLVE,
    LEAST_SQUARES,
    SVD,
    EIGEN,
    Op::new("LogMatrixDeterminant", "input: T -> sign: T, log_abs_determinant: T", TYPES)
        .infer(shapes::one_per_matrix)
        .host(each_matrix!(log_determinant))
        .gradient(|cx| derive(cx, &backward::determinant)),
    Op::new(
        "Lu",
        "input: T -> lu: T, p: output_idx_type",
        "T: {complexes, float16, float32, float64}; output_idx_type: {int32, int64} = int32",
    )
    .infer(shapes::lu)
    .host(each_matrix!(lu)),
    Op::new(
        "Qr",
        "input: T -> q: T, r: T",
        "full_matrices: bool = false; T: {complexes, float16, float32, float64}",
    )
    .infer(shapes::qr)
    .host(each_matrix!(qr))
    .gradient(|cx| derive(cx, &backward::qr)),
    formerly(CHOLESKY, "BatchCholesky", "T: {float64, float32}"),
    formerly(DETERMINANT, "BatchMatrixDeterminant", "T: {complexes, float32, float64}"),
    formerly(INVERSE, "BatchMatrixInverse", OLD_ADJOINT),
    formerly(SOLVE, "BatchMatrixSolve", OLD_ADJOINT),
    formerly(
        TRIANGULAR_SOLVE,
        "BatchMatrixTriangularSolve",
        "lower: bool = true; adjoint: bool = false; T: {float64, float32}",
    ),
    formerly(LEAST_SQUARES, "BatchMatrixSolveLs", "T: {float64, float32}; fast: bool = true"),
    formerly(
        SVD,
        "BatchSvd",
        "compute_uv: bool = true; full_matrices: bool = false; T: {complexes, float64, float32}",
    ),
    formerly(EIGEN, "BatchSelfAdjointEigV2", "compute_v: bool = true; T: {float64, float32}"),
];

/// One matrix for each output that the op computes.
type Outputs<T> = Result<Vec<Matrix<T>>>;

/// Takes a matrix and its right-hand side, which is empty if the op has none.
type PerMatrix<T> = fn(&HostCall<'_>, Matrix<T>, Matrix<T>) -> Outputs<T>;

fn run_batch<T: Field>(cx: &HostCall<'_>, function: PerMatrix<T>) -> Result<Values> {
    let nothing = Value::zeros(DType::F64, [0, 0])?;
    let operands = [cx.input(0), cx.inputs.get(1).unwrap_or(&nothing)];
    let [left, right] = operands.map(|x| Shape::from(&x.shape()[..x.shape().rank() - 2]));
    let batch = left.broadcast(&right)?;
    let views = [left, right].map(|shape| View::broadcast(&shape, batch.rank()));
    let numbers = [T::read(operands[0])?, T::read(operands[1])?];
    let matrix = |operand: usize, index: usize| {
        let shape = operands[operand].shape();
        let (rows, columns) = (shape[shape.rank() - 2], shape[shape.rank() - 1]);
        let start = views[operand].position(&batch, index) * rows * columns;
        Matrix::from_fn(rows, columns, |i, j| numbers[operand][start + i * columns + j])
    };
    let shapes = (0..cx.call.outputs.len()).map(|output| cx.output_shape(output));
    let shapes = shapes.collect::<Result<Vec<_>>>()?;
    let results = shapes.iter().map(|shape| try_with_capacity(shape.count()));
    let mut results = results.collect::<Result<Vec<Vec<T>>>>()?;
    // A later output that is a scalar was turned off, and stays zero.
    if shapes[0].count() > 0 || shapes.iter().any(|shape| shape.rank() > 1 && shape.count() > 0) {
        for index in 0..batch.count() {
            let parts = function(cx, matrix(0, index)?, matrix(1, index)?)?;
            results.iter_mut().zip(parts).for_each(|(result, part)| result.extend(part.numbers));
        }
    }
    let outputs = shapes.into_iter().zip(results).enumerate();
    outputs
        .map(|(at, (shape, numbers))| match numbers.is_empty() {
            true => Value::zeros(cx.output_dtype(at), shape),
            false => T::write(cx.output_dtype(at), shape, &numbers),
        })
        .collect()
}

fn reals<T: Field>(numbers: impl IntoIterator<Item = f64>) -> Matrix<T> {
    Matrix::vector(numbers.into_iter().map(T::real).collect())
}

/// As in TensorFlow, a matrix that is not positive definite gives NaNs.
fn cholesky<T: Field>(_: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let size = a.rows;
    let nans = || Matrix::from_fn(size, size, |i, j| T::real(if j <= i { f64::NAN } else { 0.0 }));
    Ok(vec![triangular::cholesky(a).map_or_else(nans, Ok)?])
}

/// The determinant as a number of magnitude 1 or 0, and the logarithm of its magnitude.
fn sign_and_log<T: Field>(lu: &Lu<T>) -> (T, f64) {
    let log: f64 = lu.pivots().map(|pivot| pivot.abs().ln()).fold(0.0, |sum, log| sum + log);
    let sign = lu.pivots().fold(lu.parity, |sign, pivot| sign * pivot.over(T::real(pivot.abs())));
    (if log == f64::NEG_INFINITY { T::zero() } else { sign }, log)
}

fn determinant<T: Field>(_: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let lu = Lu::of(a);
    let mut product = lu.pivots().fold(lu.parity, |product, pivot| product * pivot);
    // The product may have left the range of floats only on the way.
    if !product.abs().is_normal() {
        let (sign, log) = sign_and_log(&lu);
        product = sign * T::real(log.exp());
    }
    Ok(vec![Matrix::vector(vec![product])])
}

fn log_determinant<T: Field>(_: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let (sign, log) = sign_and_log(&Lu::of(a));
    Ok(vec![Matrix::vector(vec![sign]), reals([log])])
}

fn inverse<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let identity = Matrix::identity(a.rows, a.rows)?;
    solve(cx, a, identity)
}

fn solve<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, rhs: Matrix<T>) -> Outputs<T> {
    Ok(vec![Lu::of_invertible(a.adjoint_if(cx.attrs.bool("adjoint")?)?)?.solve(&rhs)?])
}

fn solve_triangular<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, rhs: Matrix<T>) -> Outputs<T> {
    let adjoint = cx.attrs.bool("adjoint")?;
    let triangle =
        if cx.attrs.bool("lower")? != adjoint { Triangle::Lower } else { Triangle::Upper };
    Ok(vec![substitute(&a.adjoint_if(adjoint)?, triangle, rhs)])
}

/// The fast way solves the normal equations. The other gives the solution of least norm, whatever
/// the matrix's rank, and ignores the regulariser.
fn least_squares<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, rhs: Matrix<T>) -> Outputs<T> {
    let regularizer = cx.input(2).to_f64()?;
    ensure!(regularizer >= 0.0, "'l2_regularizer' must be 0 or more, but is {regularizer}");
    if !cx.attrs.bool("fast")? {
        let is_double = cx.input(0).dtype().real() == DType::F64;
        let epsilon = if is_double { f64::EPSILON } else { f32::EPSILON.into() };
        let Svd { values, u, v } = Svd::of(a, false)?;
        let mut weights = u.adjoint()?.times(&rhs)?;
        for (row, &value) in values.iter().enumerate() {
            let is_noise = value <= values[0] * epsilon * values.len() as f64;
            let factor = T::real(if is_noise { 0.0 } else { 1.0 / value });
            weights[row].iter_mut().for_each(|x| *x = *x * factor);
        }
        return Ok(vec![v.times(&weights)?]);
    }
    let solve = |mut gram: Matrix<T>, rhs: Matrix<T>| -> Result<Matrix<T>> {
        (0..gram.rows).for_each(|i| gram[i][i] = gram[i][i] + T::real(regularizer));
        let lower = triangular::cholesky(gram).ok_or_else(|| {
            err!("the matrix lacks full rank: set 'fast' to false, or raise 'l2_regularizer'")
        })?;
        Ok(substitute(&lower.adjoint()?, Triangle::Upper, substitute(&lower, Triangle::Lower, rhs)))
    };
    let adjoint = a.adjoint()?;
    Ok(vec![match a.rows >= a.columns {
        true => solve(adjoint.times(&a)?, adjoint.times(&rhs)?)?,
        false => adjoint.times(&solve(a.times(&adjoint)?, rhs)?)?,
    }])
}

fn lu<T: Field>(_: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let Lu { factors, order, .. } = Lu::of_invertible(a)?;
    Ok(vec![factors, reals(order.into_iter().map(|row| row as f64))])
}

fn qr<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let width = if cx.attrs.bool("full_matrices")? { a.rows } else { a.rows.min(a.columns) };
    Ok(orthogonal::qr(a, width)?.into())
}

fn svd<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let wants_vectors = cx.attrs.bool("compute_uv")?;
    let Svd { values, u, v } = Svd::of(a, wants_vectors && cx.attrs.bool("full_matrices")?)?;
    Ok(if wants_vectors { vec![reals(values), u, v] } else { vec![reals(values)] })
}

fn eigen<T: Field>(cx: &HostCall<'_>, a: Matrix<T>, _: Matrix<T>) -> Outputs<T> {
    let (values, vectors) = orthogonal::eigen(&a, cx.attrs.bool("compute_v")?)?;
    Ok(vec![reals(values), vectors])
}
