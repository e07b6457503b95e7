//! Eigenvectors, square roots and logarithms of general matrices, by way of the Schur form: every
//! square matrix is `Q T Q*`, where `Q` is unitary and `T` is upper triangular.

use tenrec_core::{Complex64, check_cancellation};

use super::matrix::{Matrix, add_scaled, dot};
use super::shapes;
use crate::prelude::*;

const UNARY: &str = "input: T -> output: T";

pub(crate) const OPS: &[Op] = &[
    Op::new(
        "Eig",
        "input: T -> e: Tout, v: Tout",
        "compute_v: bool = true; T: {complexes, float32, float64}; Tout: {complexes}",
    )
    .infer(shapes::eigen)
    .host(|cx| each_form(cx, |form| form.eigen(cx.attrs.bool("compute_v")?))),
    Op::new("MatrixSquareRoot", UNARY, "T: {complexes, float16, float32, float64}")
        .infer(shapes::same_square)
        .host(|cx| {
            each_form(cx, |mut form| {
                take_root(&mut form.t);
                // A real matrix with a negative eigenvalue has no real principal root.
                let is_imaginary = |x: &Complex64| x.re < 1e-9 * x.im.abs();
                if !cx.output_dtype(0).is_complex() && form.diagonal().any(|x| is_imaginary(&x)) {
                    form.t.numbers.fill(f64::NAN.into());
                }
                form.product()
            })
        }),
    Op::new("MatrixLogarithm", UNARY, "T: {complexes}")
        .infer(shapes::same_square)
        .host(|cx| each_form(cx, |form| Schur { t: logarithm(form.t)?, ..form }.product())),
];

/// `function` gives a part of each output. A matrix that is not finite gives NaNs.
fn each_form(
    cx: &HostCall<'_>,
    function: impl Fn(Schur) -> Result<Vec<Vec<Complex64>>>,
) -> Result<Values> {
    let (input, mut results) = (cx.input(0), vec![Vec::new(); cx.call.outputs.len()]);
    let size = input.shape()[input.shape().rank() - 1];
    for numbers in input.to_complexes()?.chunks((size * size).max(1)) {
        let parts =
            function(Schur::of(Matrix::from_fn(size, size, |i, j| numbers[i * size + j])?)?)?;
        results.iter_mut().zip(parts).for_each(|(result, part)| result.extend(part));
    }
    let output = |(output, numbers): (usize, Vec<Complex64>)| match numbers.is_empty() {
        true => Value::zeros(cx.output_dtype(output), cx.output_shape(output)?),
        false => Value::from_complexes(cx.output_dtype(output), cx.output_shape(output)?, &numbers),
    };
    results.into_iter().enumerate().map(output).collect()
}

struct Schur {
    t: Matrix,
    q_adjoint: Matrix,
}

impl Schur {
    /// Far more sweeps than an eigenvalue takes.
    const MAX_SWEEPS: usize = 300;

    /// The QR algorithm, on the Hessenberg form.
    fn of(a: Matrix) -> Result<Schur> {
        let size = a.rows;
        let mut form = Schur { t: a, q_adjoint: Matrix::identity(size, size)? };
        if !form.t.is_finite() {
            form.t.numbers.fill(Complex64::new(f64::NAN, f64::NAN));
            return Ok(form);
        }
        let scale = form.t.normalize();
        for column in 0..size {
            check_cancellation()?;
            (column + 2..size).rev().for_each(|row| form.clear(row, column, size));
        }
        let (mut last, mut sweeps) = (size - 1, 0);
        while last > 0 {
            let first = (1..=last).rfind(|&row| form.splits_at(row)).unwrap_or(0);
            if first == last {
                (last, sweeps) = (last - 1, 0);
                continue;
            }
            check_cancellation()?;
            sweeps += 1;
            ensure!(sweeps < Self::MAX_SWEEPS, "the eigenvalues do not converge");
            let shifted = form.t[first][first] - form.shift(last, sweeps);
            form.rotate(first + 1, [shifted, form.t[first + 1][first]], last + 1);
            (first + 2..=last).for_each(|row| form.clear(row, row - 2, (row + 2).min(last + 1)));
        }
        form.t.numbers.iter_mut().for_each(|x| *x *= scale);
        Ok(form)
    }

    /// Whether the entry left of the diagonal is negligible, in which case it becomes zero.
    fn splits_at(&mut self, row: usize) -> bool {
        let neighbours = self.t[row][row].l1_norm() + self.t[row - 1][row - 1].l1_norm();
        let is_negligible =
            self.t[row][row - 1].l1_norm() <= f64::EPSILON * neighbours.max(f64::EPSILON);
        if is_negligible {
            self.t[row][row - 1] = Complex64::ZERO;
        }
        is_negligible
    }

    /// Wilkinson's shift: the nearer eigenvalue of the last 2x2 block. Now and then another breaks cycles.
    fn shift(&self, last: usize, sweeps: usize) -> Complex64 {
        let (t, corner) = (&self.t, self.t[last][last]);
        if sweeps.is_multiple_of(10) {
            return corner + 0.75 * t[last][last - 1].norm();
        }
        let half = (t[last - 1][last - 1] - corner) / 2.0;
        let root = (half * half + t[last - 1][last] * t[last][last - 1]).sqrt();
        corner + if (half + root).norm() < (half - root).norm() { half + root } else { half - root }
    }

    /// Makes an entry zero by means of the one above it.
    fn clear(&mut self, row: usize, column: usize, height: usize) {
        self.rotate(row, [self.t[row - 1][column], self.t[row][column]], height);
        self.t[row][column] = Complex64::ZERO;
    }

    /// Applies to `row` and the one before it the rotation that turns `[x, y]` into `[r, 0]`, and its
    /// inverse to those columns, which are zero from `height` down.
    fn rotate(&mut self, row: usize, [x, y]: [Complex64; 2], height: usize) {
        if y == Complex64::ZERO {
            return;
        }
        let (size, length) = (x.norm(), x.norm().hypot(y.norm()));
        let (cos, sin) =
            (size / length, y.conj() / length * if size > 0.0 { x / size } else { Complex64::ONE });
        self.t.rotate_rows(row - 1, row, cos, sin);
        self.q_adjoint.rotate_rows(row - 1, row, cos, sin);
        for above in 0..height {
            let pair = &mut self.t[above][row - 1..=row];
            (pair[0], pair[1]) =
                (pair[0] * cos + pair[1] * sin.conj(), pair[1] * cos - pair[0] * sin);
        }
    }

    fn diagonal(&self) -> impl Iterator<Item = Complex64> {
        (0..self.t.rows).map(|i| self.t[i][i])
    }

    /// `Q T Q*`, as an op's only output.
    fn product(self) -> Result<Vec<Vec<Complex64>>> {
        Ok(vec![self.q_adjoint.adjoint()?.times(&self.t)?.times(&self.q_adjoint)?.numbers])
    }

    /// The eigenvalues by ascending magnitude, and their unit vectors as columns.
    fn eigen(mut self, wants_vectors: bool) -> Result<Vec<Vec<Complex64>>> {
        let (size, mut order) = (self.t.rows, Vec::from_iter(self.diagonal().enumerate()));
        order.sort_by(|a, b| a.1.norm().total_cmp(&b.1.norm()));
        let values = order.iter().map(|&(_, value)| value).collect();
        if !wants_vectors {
            return Ok(vec![values]);
        }
        self.t.normalize();
        let mut vectors = try_filled(Complex64::ZERO, size * size)?;
        for (column, &(k, _)) in order.iter().enumerate() {
            // Both are kept as their conjugates, which suits `dot` and the rows of `Q*`.
            let (mut of_t, mut vector) = (vec![Complex64::ONE; k + 1], self.q_adjoint[k].to_vec());
            for i in (0..k).rev() {
                let gap = self.t[k][k] - self.t[i][i];
                let gap = if gap.norm() < f64::EPSILON { f64::EPSILON.into() } else { gap };
                of_t[i] = (dot(&self.t[i][i + 1..=k], &of_t[i + 1..]) / gap).conj();
                add_scaled(&mut vector, of_t[i], &self.q_adjoint[i]);
                // Repeated eigenvalues make it grow without bound.
                let growth = of_t[i].l1_norm();
                if growth > 1e100 {
                    of_t[i..].iter_mut().chain(&mut vector).for_each(|x| *x /= growth);
                }
            }
            let length = dot(&vector, &vector).re.sqrt();
            (0..size).for_each(|row| vectors[row * size + column] = vector[row].conj() / length);
        }
        Ok(vec![values, vectors])
    }
}

/// Replaces a triangular matrix by its principal root, by Björck and Hammarling's recurrence.
fn take_root(t: &mut Matrix) {
    for i in (0..t.rows).rev() {
        t[i][i] = t[i][i].sqrt();
        for j in i + 1..t.rows {
            let [row, later] = t.row_pair(i, j);
            if row[j] != Complex64::ZERO {
                row[j] /= row[i] + later[j];
            }
            let factor = -row[j];
            add_scaled(&mut row[j + 1..], factor, &later[j + 1..]);
        }
    }
}

/// Takes roots until the matrix is near the identity, where the logarithm's series is short.
fn logarithm(mut t: Matrix) -> Result<Matrix> {
    const RADIUS: f64 = 0.25;
    const TERMS: u32 = 26;
    const MAX_ROOTS: i32 = 1000;
    let (size, exact) = (t.rows, Vec::from_iter((0..t.rows).map(|i| t[i][i].ln())));
    let less_one =
        |t: &Matrix| Matrix::from_fn(size, size, |i, j| t[i][j] - f64::from(u8::from(i == j)));
    let is_far = |x: Matrix| {
        x.numbers.chunks(size).any(|row| row.iter().map(|x| x.norm()).sum::<f64>() > RADIUS)
    };
    let mut roots = 0;
    while roots < MAX_ROOTS && exact.iter().all(|x| x.is_finite()) && is_far(less_one(&t)?) {
        check_cancellation()?;
        take_root(&mut t);
        roots += 1;
    }
    // Horner's rule for `x - x²/2 + x³/3 - ..`, times two for each root.
    let (x, mut sum) = (less_one(&t)?, Matrix::from_fn(size, size, |_, _| Complex64::ZERO)?);
    for term in (1..=TERMS).rev() {
        check_cancellation()?;
        let factor = if term % 2 == 1 { 1.0 } else { -1.0 } * 2f64.powi(roots) / f64::from(term);
        (0..size).for_each(|i| sum[i][i] += factor);
        sum = x.times(&sum)?;
    }
    (0..size).for_each(|i| sum[i][i] = exact[i]);
    Ok(sum)
}
