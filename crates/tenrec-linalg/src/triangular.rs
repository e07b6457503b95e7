//! Factoring matrices into triangles, and solving with those. Each halves its problem until
//! it is small, so that most of the work is in products.

use std::ops::Range;

use smallvec::SmallVec;
use tenrec_core::{Result, Threads, ensure, vectors};

use crate::field::Field;
use crate::kernels::{Factors, Product};
use crate::matrix::{LANES, Matrix, flat, flat_mut};

/// The most rows that are substituted one by one.
const FEW_ROWS: usize = 8;

/// The part of a matrix that a solver reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Triangle {
    Lower,
    /// Below the diagonal, with ones on it.
    UnitLower,
    Upper,
}

/// The two halves of some rows, the first a multiple of `unit` long.
fn halves(rows: &Range<usize>, unit: usize) -> [Range<usize>; 2] {
    let middle = rows.start + (rows.len() / 2).next_multiple_of(unit);
    [rows.start..middle, middle..rows.end]
}

/// Replaces `rhs` by the `x` for which `triangle * x = rhs`.
pub(crate) fn substitute<T: Field>(
    a: &Matrix<T>,
    triangle: Triangle,
    rhs: &mut Matrix<T>,
    threads: Threads<'_>,
) -> Result<()> {
    /// The fewest blocks of columns that are worth a thread to themselves.
    const STRIP: usize = 8;
    let solve = |x: &mut Matrix<T>| {
        Substitution { a: Some(a), triangle, blocks: x.blocks_from(0), threads }.solve(x, 0..a.rows)
    };
    let width = rhs.blocks_from(0).len();
    if width < 2 * STRIP {
        return solve(rhs);
    }
    // Columns do not depend on each other, so each strip stays in one thread's cache throughout.
    let strips = Threads::ranges(width / STRIP, a.rows * a.rows * width / 16);
    let strips = strips.map(|some| {
        some.start * STRIP..if some.end == width / STRIP { width } else { some.end * STRIP }
    });
    let solved = threads.map(strips, &|blocks| {
        let mut x = Matrix::zeros(a.rows, blocks.len() * LANES)?;
        for i in 0..a.rows {
            x[i].copy_from_slice(flat(&rhs.slab(i..i + 1)[blocks.clone()]));
        }
        solve(&mut x).map(|()| (blocks, x))
    })?;
    for (blocks, x) in solved {
        (0..a.rows).for_each(|i| {
            flat_mut(&mut rhs.slab_mut(i..i + 1)[blocks.clone()]).copy_from_slice(&x[i])
        });
    }
    Ok(())
}

struct Substitution<'a, T> {
    /// `None` if the triangle lies in the rows that are solved, before `blocks`.
    a: Option<&'a Matrix<T>>,
    triangle: Triangle,
    blocks: Range<usize>,
    threads: Threads<'a>,
}

impl<T: Field> Substitution<'_, T> {
    fn factors(&self, row: usize, column: usize) -> Factors<'_, T> {
        self.a.map_or(Factors::Own(column), |a| a.factors(row, column))
    }

    fn solve(&self, x: &mut Matrix<T>, rows: Range<usize>) -> Result<()> {
        let (stride, is_upper) = (x.stride, self.triangle == Triangle::Upper);
        if rows.len() > FEW_ROWS {
            let [top, bottom] = halves(&rows, 4);
            let (known, rest) = if is_upper { (bottom, top) } else { (top, bottom) };
            self.solve(x, known.clone())?;
            let (factors, blocks) = (self.factors(rest.start, known.start), self.blocks.clone());
            let [terms, targets] = x.slabs([known, rest.clone()]);
            Product { factors, terms, stride, blocks, diagonal: None }
                .subtract_from(targets, self.threads)?;
            return self.solve(x, rest);
        }
        let (factors, count, x) =
            (self.factors(rows.start, rows.start), rows.len(), x.slab_mut(rows));
        vectors!(for step in 0..count {
            let (i, known) =
                if is_upper { (count - 1 - step, count - step..count) } else { (step, 0..step) };
            for block in self.blocks.clone() {
                let row = &x[i * stride..];
                let mut sum = row[block];
                for term in known.clone() {
                    sum = sum.minus(factors.get(row, i, term), &x[term * stride + block]);
                }
                let divisor = if self.triangle == Triangle::UnitLower {
                    T::ONE
                } else {
                    factors.get(row, i, i)
                };
                x[i * stride + block] = sum.zip(&sum, |x, _| x.over(divisor));
            }
        });
        Ok(())
    }
}

/// The upper triangle `u` with `adjoint(u) * u = a`, if `a` is positive definite. Only the lower
/// triangle of `a` is read, and what lies below the diagonal of `u` is unspecified.
pub(crate) fn cholesky<T: Field>(a: &Matrix<T>, threads: Threads<'_>) -> Result<Option<Matrix<T>>> {
    fn factor<T: Field>(
        u: &mut Matrix<T>,
        rows: Range<usize>,
        threads: Threads<'_>,
    ) -> Result<bool> {
        let (stride, k) = (u.stride, rows.start);
        if rows.len() == 1 {
            let (square, blocks) = (u[k][k].re(), u.blocks_from(k));
            let (root, row) = (T::real(square.sqrt()), &mut u.slab_mut(rows)[blocks]);
            vectors!(for x in flat_mut(row) {
                *x = x.over(root);
            });
            u[k][k] = root;
            return Ok(square > 0.0 || square.is_nan());
        }
        let [top, bottom] = halves(&rows, if rows.len() > 4 { 4 } else { 1 });
        if !factor(u, top.clone(), threads)? {
            return Ok(false);
        }
        let (blocks, diagonal) = (u.blocks_from(bottom.start), Some(bottom.start));
        let [terms, targets] = u.slabs([top, bottom.clone()]);
        let factors = Factors::Adjoint(&flat(terms)[bottom.start..], stride * LANES);
        Product { factors, terms, stride, blocks, diagonal }.subtract_from(targets, threads)?;
        factor(u, bottom, threads)
    }
    let mut u = a.adjoint()?;
    Ok((a.rows == 0 || factor(&mut u, 0..a.rows, threads)?).then_some(u))
}

/// Gaussian elimination with partial pivoting.
pub(crate) struct Lu<'a, T> {
    /// The unit lower and the upper factor in one matrix.
    pub factors: &'a mut Matrix<T>,
    /// Row `i` of their product is row `order[i]` of the original.
    pub order: SmallVec<[usize; LANES]>,
    /// The determinant of that permutation.
    pub parity: T,
}

impl<'a, T: Field> Lu<'a, T> {
    pub fn of(a: &'a mut Matrix<T>, threads: Threads<'_>) -> Result<Self> {
        let mut lu = Lu { order: (0..a.rows).collect(), factors: a, parity: T::ONE };
        let steps = lu.factors.rows.min(lu.factors.columns);
        lu.factor(0..steps, threads)?;
        // A wide matrix has blocks beyond those of its pivots.
        let blocks = lu.factors.blocks_from(steps.next_multiple_of(LANES));
        if !blocks.is_empty() {
            Substitution { a: None, triangle: Triangle::UnitLower, blocks, threads }
                .solve(lu.factors, 0..steps)?;
        }
        Ok(lu)
    }

    pub fn check_invertible(&self) -> Result<()> {
        ensure!(self.pivots().all(|pivot| pivot != T::ZERO), "the matrix is not invertible");
        Ok(())
    }

    fn factor(&mut self, columns: Range<usize>, threads: Threads<'_>) -> Result<()> {
        if columns.len() <= LANES {
            vectors!(self.eliminate(columns));
            return Ok(());
        }
        let [left, right] = halves(&columns, LANES);
        self.factor(left.clone(), threads)?;
        let (a, blocks) = (&mut *self.factors, right.start / LANES..right.end.div_ceil(LANES));
        Substitution { a: None, triangle: Triangle::UnitLower, blocks: blocks.clone(), threads }
            .solve(a, left.clone())?;
        let (factors, stride) = (Factors::Own(left.start), a.stride);
        let [terms, targets] = a.slabs([left, right.start..a.rows]);
        Product { factors, terms, stride, blocks, diagonal: None }
            .subtract_from(targets, threads)?;
        self.factor(right, threads)
    }

    /// Factors the columns of one block.
    #[inline(always)]
    fn eliminate(&mut self, columns: Range<usize>) {
        let (a, block) = (&mut *self.factors, columns.start / LANES);
        let (stride, rows) = (a.stride, a.rows);
        for k in columns {
            let (lane, mut best) = (k % LANES, (0.0, k));
            for (i, row) in (k..).zip(a.slab(k..rows).chunks_exact(stride)) {
                let size = row[block].0[lane].magnitude();
                if size > best.0 {
                    best = (size, i);
                }
            }
            if best.1 != k {
                let [upper, lower] = a.slabs([k..k + 1, best.1..best.1 + 1]);
                upper.swap_with_slice(lower);
                self.order.swap(k, best.1);
                self.parity = -self.parity;
            }
            let pivots = a.slab(k..k + 1)[block];
            if pivots.0[lane] == T::ZERO {
                continue;
            }
            // Zeros leave the columns before this one as they are.
            let mut later = pivots;
            later.0[..=lane].fill(T::ZERO);
            for row in a.slab_mut(k + 1..rows).chunks_exact_mut(stride) {
                let factor = row[block].0[lane].over(pivots.0[lane]);
                row[block] = row[block].minus(factor, &later);
                row[block].0[lane] = factor;
            }
        }
    }

    pub fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.factors.rows).map(|i| self.factors[i][i])
    }

    /// For each step, the row that it brought up from wherever the steps before had left it.
    pub fn swaps(&self) -> impl Iterator<Item = usize> {
        let (mut rows, mut places) =
            (Vec::from_iter(0..self.order.len()), Vec::from_iter(0..self.order.len()));
        self.order.iter().enumerate().map(move |(k, &row)| {
            let from = places[row];
            places[rows[k]] = from;
            rows.swap(k, from);
            from
        })
    }

    /// Solves for right-hand sides whose rows have been put in `order`.
    pub fn solve(&self, sides: &mut Matrix<T>, threads: Threads<'_>) -> Result<()> {
        substitute(self.factors, Triangle::UnitLower, sides, threads)?;
        substitute(self.factors, Triangle::Upper, sides, threads)
    }
}
