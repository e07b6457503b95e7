//! Each decomposition is multiplied out again, at sizes that reach every kernel's edges.

use tenrec_core::Complex64;

use super::*;

/// A plain matrix for reference.
#[derive(Clone)]
struct Plain(Vec<Vec<Complex64>>);

impl Plain {
    fn from_fn(
        rows: usize,
        columns: usize,
        mut at: impl FnMut(usize, usize) -> Complex64,
    ) -> Plain {
        Plain((0..rows).map(|i| (0..columns).map(|j| at(i, j)).collect()).collect())
    }

    fn shape(&self) -> [usize; 2] {
        [self.0.len(), self.0[0].len()]
    }

    fn diagonal(values: &Plain, [rows, columns]: [usize; 2]) -> Plain {
        Plain::from_fn(rows, columns, |i, j| if i == j { values.0[0][i] } else { Complex64::ZERO })
    }

    fn adjoint(&self) -> Plain {
        Plain::from_fn(self.shape()[1], self.shape()[0], |i, j| self.0[j][i].conj())
    }

    fn times(&self, other: &Plain) -> Plain {
        let sum =
            |i: usize, j: usize| self.0[i].iter().zip(&other.0).map(|(x, row)| x * row[j]).sum();
        Plain::from_fn(self.shape()[0], other.shape()[1], sum)
    }
}

#[derive(Clone, Copy, Debug)]
struct Case(DType);

impl Case {
    const ALL: [Case; 3] = [Case(DType::F32), Case(DType::F64), Case(DType::C128)];

    fn noise(self, rows: usize, columns: usize) -> Plain {
        let mut rng = fastrand::Rng::with_seed((rows * 1000 + columns) as u64);
        let im = f64::from(self.0.is_complex());
        Plain::from_fn(rows, columns, |_, _| {
            Complex64::new(rng.f64() - 0.5, im * (rng.f64() - 0.5))
        })
    }

    fn solve(self, problem: Problem, operands: &[&Plain], shapes: &[[usize; 2]]) -> Vec<Plain> {
        let value = |x: &&Plain| Value::from_complexes(self.0, x.shape(), &x.0.concat()).unwrap();
        let (values, shapes) =
            (Vec::from_iter(operands.iter().map(value)), shapes.iter().map(|&s| s.into()));
        let results =
            solve(problem, &values[0], values.get(1), &Vec::from_iter(shapes), Threads::default());
        let plain = |x: &Value| {
            Plain(x.to_complexes().unwrap().chunks(x.shape()[1]).map(Vec::from).collect())
        };
        results.unwrap().iter().map(plain).collect()
    }

    #[track_caller]
    fn assert_close(self, got: &Plain, want: &Plain) {
        // A decomposition's error is relative to the norm, and not to each element.
        let length = |row: &Vec<Complex64>| row.iter().map(|x| x.norm_sqr()).sum::<f64>().sqrt();
        let size = want.0.iter().map(length).fold(0.0, f64::max);
        let allowed = size * if self.0 == DType::F32 { 2e-5 } else { 1e-13 };
        for (got, expected) in got.0.concat().into_iter().zip(want.0.concat()) {
            assert!(
                (got - expected).norm() <= allowed,
                "{self:?} {:?}: {got} is not {expected}",
                want.shape()
            );
        }
    }

    #[track_caller]
    fn assert_orthonormal(self, q: &Plain) {
        let identity = Plain::from_fn(q.shape()[1], q.shape()[1], |i, j| f64::from(i == j).into());
        self.assert_close(&q.adjoint().times(q), &identity);
    }

    /// Full, deficient, constant, zero, graded, huge and tiny matrices.
    fn matrices(self, rows: usize, columns: usize) -> Vec<Plain> {
        let noise = self.noise(rows, columns);
        let weighted = |weight: &dyn Fn(usize, usize) -> f64| {
            Plain::from_fn(rows, columns, |i, j| noise.0[i][j] * weight(i, j))
        };
        vec![
            self.noise(rows, 2).times(&self.noise(2, columns)),
            Plain::from_fn(rows, columns, |_, _| Complex64::ONE),
            Plain::from_fn(rows, columns, |i, j| f64::from(i + 1 == j).into()),
            weighted(&|_, _| 0.0),
            weighted(&|i, j| 0.6f64.powi((i + j) as i32)),
            weighted(&|_, _| 1e15),
            weighted(&|_, _| 1e-15),
        ]
    }
}

const SHAPES: [[usize; 2]; 7] = [[1, 1], [2, 2], [1, 5], [17, 3], [16, 16], [21, 35], [67, 65]];

#[test]
fn orthogonal_decompositions_recompose() {
    for (case, [rows, columns]) in
        Case::ALL.into_iter().flat_map(|case| SHAPES.map(|shape| (case, shape)))
    {
        for (index, a) in case.matrices(rows, columns).iter().enumerate() {
            let (rank, full) = (rows.min(columns), index % 2 == 0);
            let [left, right] = if full { [rows, columns] } else { [rank; 2] };
            let qr = case.solve(Problem::Qr { full }, &[a], &[[rows, left], [left, columns]]);
            case.assert_close(&qr[0].times(&qr[1]), a);
            let shapes = [[1, rank], [rows, left], [columns, right]];
            let svd = case.solve(Problem::Svd { vectors: true, full }, &[a], &shapes);
            case.assert_close(
                &svd[1].times(&Plain::diagonal(&svd[0], [left, right])).times(&svd[2].adjoint()),
                a,
            );
            [&qr[0], &svd[1], &svd[2]].into_iter().for_each(|q| case.assert_orthonormal(q));
            case.assert_close(
                &case.solve(Problem::Svd { vectors: false, full }, &[a], &shapes)[0],
                &svd[0],
            );

            let both = Plain::from_fn(rank, rank, |i, j| a.0[i][j] + a.0[j][i].conj());
            let shapes = [[1, rank], [rank; 2]];
            let eigen = case.solve(Problem::Eigen { vectors: true }, &[&both], &shapes);
            case.assert_orthonormal(&eigen[1]);
            case.assert_close(
                &eigen[1].times(&Plain::diagonal(&eigen[0], [rank; 2])).times(&eigen[1].adjoint()),
                &both,
            );
            case.assert_close(
                &case.solve(Problem::Eigen { vectors: false }, &[&both], &shapes)[0],
                &eigen[0],
            );
        }
    }
}

#[test]
fn packed_factors_recompose() {
    for (case, [rows, columns]) in
        Case::ALL.into_iter().flat_map(|case| SHAPES.map(|shape| (case, shape)))
    {
        let (mut a, rank) = (case.noise(rows, columns), rows.min(columns));
        let upper = |x: &Plain, height| {
            Plain::from_fn(height, columns, |i, j| x.0[i][j] * f64::from(i <= j))
        };
        let shapes = [[rows, columns], [1, rank]];
        let qr = case.solve(Problem::PackedQr, &[&a], &shapes);
        let reflections = Plain::from_fn(rows, rank, |i, j| qr[0].0[i][j]);
        let q = &case.solve(Problem::UnpackedQ, &[&reflections, &qr[1]], &[[rows, rank]])[0];
        case.assert_close(&q.times(&upper(&qr[0], rank)), &a);
        let lu = case.solve(Problem::PackedLu, &[&a], &shapes);
        lu[1].0[0].iter().enumerate().for_each(|(k, row)| a.0.swap(k, row.re as usize - 1));
        let lower =
            Plain::from_fn(rows, rank, |i, j| lu[0].0[i][j] * f64::from(i > j) + f64::from(i == j));
        case.assert_close(&lower.times(&upper(&lu[0], rank)), &a);
    }
}

#[test]
fn bisection_finds_small_values_beside_large_ones() {
    let values =
        Plain::from_fn(1, 70, |_, j| (if j == 0 { 0.0 } else { 2f64.powi(j as i32 - 40) }).into());
    let found = Case(DType::F32).solve(
        Problem::Eigen { vectors: false },
        &[&Plain::diagonal(&values, [70; 2])],
        &[[1, 70]],
    );
    assert_eq!(found[0].0, values.0);
}

#[test]
fn solutions_solve() {
    for (case, n) in
        Case::ALL.into_iter().flat_map(|case| [1, 4, 9, 17, 50, 139].map(|n| (case, n)))
    {
        let (noise, x) = (case.noise(n, n), case.noise(n, if n == 17 { 410 } else { n % 70 + 1 }));
        // The large elements lie off the diagonal, so that rows must be exchanged.
        let a = Plain::from_fn(n, n, |i, j| noise.0[i][j] + f64::from((i + 3) % n == j) * n as f64);
        let (b, shapes) = (a.times(&x), [x.shape()]);
        for problem in [
            Problem::Solve { adjoint: false },
            Problem::LeastSquares { regularizer: 0.0 },
            Problem::LeastNorm { epsilon: 1e-7 },
        ] {
            case.assert_close(&case.solve(problem, &[&a, &b], &shapes)[0], &x);
        }
        let inverse = &case.solve(Problem::Inverse { adjoint: true }, &[&a], &[[n; 2]])[0];
        case.assert_close(&inverse.adjoint().times(&b), &x);

        // Neither of these reads above the diagonal.
        let spoiled = |a: &Plain| {
            Plain::from_fn(n, n, |i, j| if j > i { f64::NAN.into() } else { a.0[i][j] })
        };
        let gram = a.times(&a.adjoint());
        let lower = &case.solve(Problem::Cholesky, &[&spoiled(&gram)], &[[n; 2]])[0];
        case.assert_close(&lower.times(&lower.adjoint()), &gram);
        for (adjoint, b) in [(false, lower.times(&x)), (true, lower.adjoint().times(&x))] {
            let problem = Problem::SolveTriangular { lower: true, adjoint };
            case.assert_close(&case.solve(problem, &[&spoiled(lower), &b], &shapes)[0], &x);
        }
    }
}
