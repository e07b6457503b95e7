//! Solving and decomposing batches of matrices. It happens on the host, in `tenrec-linalg`.

mod backward;
#[cfg(feature = "xla")]
pub(in crate::families) mod lapack;
mod matrix;
pub(super) mod schur;
mod shapes;
pub(super) mod tridiagonal;

use tenrec_linalg::Problem;

use crate::prelude::*;

const UNARY: &str = "input: T -> output: T";
const SYSTEM: &str = "matrix: T, rhs: T -> output: T";
const TYPES: &str = "T: {complexes, float16, float32, float64}";
const ADJOINT: &str = "adjoint: bool = false; T: {complexes, float16, float32, float64}";
const OLD_ADJOINT: &str = "adjoint: bool = false; T: {float64, float32}";

const CHOLESKY: Op = Op::new("Cholesky", UNARY, TYPES)
    .infer(shapes::same_square)
    .host(|cx| compute(cx, Problem::Cholesky))
    .gradient(|cx| derive(cx, &backward::cholesky));
const DETERMINANT: Op = Op::new("MatrixDeterminant", UNARY, TYPES)
    .infer(shapes::one_per_matrix)
    .host(|cx| compute(cx, Problem::Determinant))
    .gradient(|cx| derive(cx, &backward::determinant));
const INVERSE: Op = Op::new("MatrixInverse", UNARY, ADJOINT)
    .infer(shapes::same_square)
    .host(|cx| compute(cx, Problem::Inverse { adjoint: cx.attrs.bool("adjoint")? }))
    .gradient(|cx| derive(cx, &backward::inverse));
const SOLVE: Op = Op::new("MatrixSolve", SYSTEM, ADJOINT)
    .infer(|cx| shapes::square(cx).and(shapes::solution(cx, PartialShape::merge)))
    .host(|cx| compute(cx, Problem::Solve { adjoint: cx.attrs.bool("adjoint")? }))
    .gradient(|cx| derive(cx, &backward::solve));
const TRIANGULAR_SOLVE: Op = Op::new(
    "MatrixTriangularSolve",
    SYSTEM,
    "lower: bool = true; adjoint: bool = false; T: {floats, complexes}",
)
.infer(|cx| shapes::square(cx).and(shapes::solution(cx, PartialShape::broadcast)))
.host(|cx| {
    let (lower, adjoint) = (cx.attrs.bool("lower")?, cx.attrs.bool("adjoint")?);
    compute(cx, Problem::SolveTriangular { lower, adjoint })
})
.gradient(|cx| derive(cx, &backward::solve));
const LEAST_SQUARES: Op = Op::new(
    "MatrixSolveLs",
    "matrix: T, rhs: T, l2_regularizer: float64 -> output: T",
    "T: {complexes, float16, float32, float64}; fast: bool = true",
)
.infer(|cx| cx.check_scalar(2).and(shapes::solution(cx, PartialShape::merge)))
.host(least_squares);
const SVD: Op = Op::new(
    "Svd",
    "input: T -> s: T, u: T, v: T",
    "compute_uv: bool = true; full_matrices: bool = false; \
     T: {complexes, float16, float32, float64}",
)
.infer(shapes::svd)
.host(|cx| {
    let (vectors, full) = (cx.attrs.bool("compute_uv")?, cx.attrs.bool("full_matrices")?);
    compute(cx, Problem::Svd { vectors, full })
})
.gradient(|cx| derive(cx, &backward::svd));
const EIGEN: Op = Op::new(
    "SelfAdjointEigV2",
    "input: T -> e: T, v: T",
    "compute_v: bool = true; T: {complexes, float16, float32, float64}",
)
.infer(shapes::eigen)
.host(|cx| compute(cx, Problem::Eigen { vectors: cx.attrs.bool("compute_v")? }))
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
        .host(|cx| compute(cx, Problem::LogDeterminant))
        .gradient(|cx| derive(cx, &backward::determinant)),
    Op::new(
        "Lu",
        "input: T -> lu: T, p: output_idx_type",
        "T: {complexes, float16, float32, float64}; output_idx_type: {int32, int64} = int32",
    )
    .infer(shapes::lu)
    .host(|cx| compute(cx, Problem::Lu)),
    Op::new(
        "Qr",
        "input: T -> q: T, r: T",
        "full_matrices: bool = false; T: {complexes, float16, float32, float64}",
    )
    .infer(shapes::qr)
    .host(|cx| compute(cx, Problem::Qr { full: cx.attrs.bool("full_matrices")? }))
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

fn compute(cx: &HostCall<'_>, problem: Problem) -> Result<Values> {
    let dtype = match cx.input(0).dtype() {
        DType::C64 | DType::C128 => DType::C128,
        DType::F64 => DType::F64,
        _ => DType::F32,
    };
    let sides = cx.inputs.get(1).map(|sides| cx.cast(sides, dtype)).transpose()?;
    let shapes = (0..cx.call.outputs.len()).map(|output| cx.output_shape(output));
    let (matrices, shapes) = (cx.cast(cx.input(0), dtype)?, shapes.collect::<Result<Vec<_>>>()?);
    let results = tenrec_linalg::solve(problem, &matrices, sides.as_ref(), &shapes, cx.threads())?;
    results.iter().enumerate().map(|(at, result)| cx.cast(result, cx.output_dtype(at))).collect()
}

/// The fast way solves the normal equations. The other ignores the regulariser.
fn least_squares(cx: &mut HostCall<'_>) -> Result<Values> {
    let regularizer = cx.input(2).to_f64()?;
    ensure!(regularizer >= 0.0, "'l2_regularizer' must be 0 or more, but is {regularizer}");
    let is_double = cx.input(0).dtype().real() == DType::F64;
    let epsilon = if is_double { f64::EPSILON } else { f32::EPSILON.into() };
    match cx.attrs.bool("fast")? {
        true => compute(cx, Problem::LeastSquares { regularizer }),
        false => compute(cx, Problem::LeastNorm { epsilon }),
    }
}
