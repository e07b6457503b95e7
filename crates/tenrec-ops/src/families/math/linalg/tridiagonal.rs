//! Products and systems of matrices that are given as their three diagonals.

use num_complex::ComplexFloat;

use crate::families::math::matmul::split_matrices;
use crate::prelude::*;

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "TridiagonalMatMul",
        "superdiag: T, maindiag: T, subdiag: T, rhs: T -> output: T",
        "T: {complexes, float32, float64}",
    )
    .infer(|cx| shape(cx, 1))
    .lower_one(multiply),
    Op::new(
        "TridiagonalSolve",
        "diagonals: T, rhs: T -> output: T",
        "partial_pivoting: bool = true; perturb_singular: bool = false; T: {complexes, float32, float64}",
    )
    .infer(|cx| shape(cx, 3))
    .host(|cx| {
        let ([diagonals, rhs], dtype) = (cx.args(), cx.output_dtype(0));
        Ok(smallvec![if dtype.is_complex() {
            let solutions = solve_all(cx, diagonals.to_complexes()?, rhs.to_complexes()?)?;
            Value::from_complexes(dtype, rhs.shape(), &solutions)?
        } else {
            Value::from_f64s(dtype, rhs.shape(), &solve_all(cx, diagonals.to_f64s()?, rhs.to_f64s()?)?)?
        }])
    }),
];

/// That of the last input. Each of the others holds so many `diagonals` for each matrix.
fn shape(cx: &Infer<'_>, diagonals: usize) -> Result<Shapes> {
    let rhs = cx.inputs.len() - 1;
    let (batch, [rows, _]) = split_matrices(cx, rhs)?;
    for input in 0..rhs {
        let wanted = extended(&batch, &[Some(diagonals), rows]);
        cx.shape(input).merge(&wanted).map_err(|error| error.within(cx.call.input_name(input)))?;
    }
    infer::one(cx.shape(rhs).clone())
}

fn multiply(cx: &mut Lower<'_>) -> Result<Val> {
    let [above, main, below, rhs] = cx.args();
    let (shape, axis) = (cx.output_shape(0)?, cx.rank(rhs) - 2);
    if shape.count() == 0 {
        return Ok(rhs);
    }
    let (rows, dtype) = (shape[axis], cx.dtype(rhs));
    // Some rows of a diagonal, times those of `rhs` from another start.
    let mut product = |diagonal: Val, start: usize, rhs_start: usize, count: usize| {
        let column = cx.reshape(diagonal, [&shape[..=axis], &[1]].concat())?;
        let (factors, part) =
            (cx.narrow(column, axis, start, count)?, cx.narrow(rhs, axis, rhs_start, count)?);
        cx.mul(factors, part)
    };
    let (upper, middle, lower) = (
        product(above, 0, 1, rows - 1)?,
        product(main, 0, 0, rows)?,
        product(below, 1, 0, rows - 1)?,
    );
    let zeros = cx.zeros(dtype, [&shape[..axis], &[1, shape[axis + 1]]].concat())?;
    let (upper, lower) = (cx.concat(&[upper, zeros], axis)?, cx.concat(&[zeros, lower], axis)?);
    let sum = cx.add(middle, upper)?;
    cx.add(sum, lower)
}

fn solve_all<T>(cx: &HostCall<'_>, mut diagonals: Vec<T>, mut rhs: Vec<T>) -> Result<Vec<T>>
where
    T: ComplexFloat<Real = f64> + From<f64>,
{
    let (shape, is_double) = (cx.input(1).shape(), cx.input(1).dtype().real() == DType::F64);
    let (rows, columns) = (shape[shape.rank() - 2], shape[shape.rank() - 1]);
    if rhs.is_empty() {
        return Ok(rhs);
    }
    let epsilon = if is_double { f64::EPSILON } else { f32::EPSILON.into() };
    let perturbs = cx.attrs.bool("perturb_singular")?;
    for (diagonals, rhs) in diagonals.chunks_mut(3 * rows).zip(rhs.chunks_mut(rows * columns)) {
        let (above, rest) = diagonals.split_at_mut(rows);
        let (main, below) = rest.split_at_mut(rows);
        (above[rows - 1], below[0]) = (T::zero(), T::zero());
        let largest =
            || above.iter().chain(&*main).chain(&*below).map(|x| x.abs()).fold(0.0, f64::max);
        let least_pivot = if perturbs { epsilon * largest().max(epsilon) } else { 0.0 };
        if !solve([above, main, below], rhs, least_pivot) {
            rhs.fill(f64::NAN.into());
        }
    }
    Ok(rhs)
}

/// Gaussian elimination with row exchanges, in place. It fails for a singular matrix.
fn solve<T>([above, main, below]: [&mut [T]; 3], rhs: &mut [T], least_pivot: f64) -> bool
where
    T: ComplexFloat<Real = f64> + From<f64>,
{
    let (rows, columns) = (main.len(), rhs.len() / main.len());
    // Once a row is done, its place in `below` holds its entry two columns right of the diagonal.
    for row in 0..rows - 1 {
        let mut upper = [main[row], above[row], T::zero()];
        let mut lower = [below[row + 1], main[row + 1], above[row + 1]];
        let (first, second) = rhs[row * columns..][..2 * columns].split_at_mut(columns);
        if lower[0].l1_norm() > upper[0].l1_norm() {
            (upper, lower) = (lower, upper);
            first.swap_with_slice(second);
        }
        let factor = if lower[0].is_zero() { T::zero() } else { lower[0] / upper[0] };
        [main[row], above[row], below[row]] = upper;
        (main[row + 1], above[row + 1]) =
            (lower[1] - factor * upper[1], lower[2] - factor * upper[2]);
        second.iter_mut().zip(first).for_each(|(x, y)| *x = *x - factor * *y);
    }
    for row in (0..rows).rev() {
        let pivot = if main[row].l1_norm() < least_pivot { least_pivot.into() } else { main[row] };
        if pivot.is_zero() {
            return false;
        }
        for at in row * columns..(row + 1) * columns {
            let later = |step: usize, entry: T| {
                rhs.get(at + step * columns).map_or(T::zero(), |&x| entry * x)
            };
            rhs[at] = (rhs[at] - later(1, above[row]) - later(2, below[row])) / pivot;
        }
    }
    true
}
