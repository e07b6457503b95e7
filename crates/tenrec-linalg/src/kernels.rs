//! The loops over blocks, which are compiled for each instruction set. They fuse no multiplication
//! with an addition and add lanes in one order, so all sets give the same bits.

use std::ops::Range;

use tenrec_core::{Result, Threads, vectors};

use crate::field::Field;
use crate::matrix::{Block, LANES, Matrix, flat};

/// The rows that a kernel works on at once.
const TILE: usize = 4;
/// The most terms that a tile adds up before it is stored.
const DEPTH: usize = 64;

/// Keeps the compiler from vectorising a loop across its blocks, which would take gathers.
#[inline(always)]
pub(crate) fn one_by_one() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

impl<T: Field> Block<T> {
    #[inline(always)]
    pub fn zip(mut self, other: &Self, function: impl Fn(T, T) -> T) -> Self {
        for lane in 0..LANES {
            self.0[lane] = function(self.0[lane], other.0[lane]);
        }
        self
    }

    /// `self - factor * other`
    #[inline(always)]
    pub fn minus(self, factor: T, other: &Self) -> Self {
        self.zip(
            other,
            #[inline(always)]
            |x, y| x - factor * y,
        )
    }
}

/// Where a product finds the factor of each row and term.
#[derive(Clone, Copy)]
pub(crate) enum Factors<'a, T> {
    /// In the row itself, from this column on.
    Own(usize),
    /// In rows that lie this many numbers apart.
    Rows(&'a [T], usize),
    /// Conjugated, in columns that lie this many numbers apart.
    Adjoint(&'a [T], usize),
}

impl<T: Field> Factors<'_, T> {
    /// The factor for row number `at`, whose numbers are `row`.
    #[inline(always)]
    pub fn get(self, row: &[Block<T>], at: usize, term: usize) -> T {
        match self {
            Factors::Own(first) => flat(row)[first + term],
            Factors::Rows(numbers, stride) => numbers[at * stride + term],
            Factors::Adjoint(numbers, stride) => numbers[term * stride + at].conj(),
        }
    }
}

/// Takes a weighted sum of the rows `terms` from each of some rows, within `blocks`.
pub(crate) struct Product<'a, T> {
    pub factors: Factors<'a, T>,
    pub terms: &'a [Block<T>],
    /// Of the terms and of the rows.
    pub stride: usize,
    pub blocks: Range<usize>,
    /// If only an upper triangle matters, the column of the first row's diagonal.
    pub diagonal: Option<usize>,
}

impl<T: Field> Product<'_, T> {
    pub fn subtract_from(&self, rows: &mut [Block<T>], threads: Threads<'_>) -> Result<()> {
        let steps = rows.len() / self.stride * self.blocks.len() * (self.terms.len() / self.stride);
        let nanoseconds = steps / 32 * size_of::<T>();
        threads.for_rows(rows, TILE * self.stride, nanoseconds, &|tile, rows| {
            vectors!(wide is_wide => match size_of::<T>() {
                4 if is_wide => self.subtract::<4>(tile * TILE, rows),
                8 if is_wide => self.subtract::<2>(tile * TILE, rows),
                _ => self.subtract::<1>(tile * TILE, rows),
            });
            Ok(())
        })
    }

    #[inline(always)]
    fn subtract<const WIDE: usize>(&self, first: usize, rows: &mut [Block<T>]) {
        let (mut tall, mut single) = ([[T::ZERO; TILE]; DEPTH], [[T::ZERO; 1]; DEPTH]);
        for (part, terms) in self.terms.chunks(DEPTH * self.stride).enumerate() {
            let (mut rest, mut at, count) = (&mut *rows, first, terms.len() / self.stride);
            // Four rows of complex numbers would not fit the registers.
            while size_of::<T>() <= 8
                && let Some(rows) = rest.split_off_mut(..TILE * self.stride)
            {
                self.strip::<TILE, WIDE>(rows, at, terms, part * DEPTH, &mut tall[..count]);
                at += TILE;
            }
            while let Some(row) = rest.split_off_mut(..self.stride) {
                self.strip::<1, WIDE>(row, at, terms, part * DEPTH, &mut single[..count]);
                at += 1;
            }
        }
    }

    /// Works on `TALL` rows from number `at`, with the `terms` from number `first`.
    #[inline(always)]
    fn strip<const TALL: usize, const WIDE: usize>(
        &self,
        rows: &mut [Block<T>],
        at: usize,
        terms: &[Block<T>],
        first: usize,
        factors: &mut [[T; TALL]],
    ) {
        for i in 0..TALL {
            let row = &rows[i * self.stride..];
            for (term, factors) in factors.iter_mut().enumerate() {
                factors[i] = self.factors.get(row, at + i, first + term);
            }
        }
        let mut block = self.diagonal.map_or(self.blocks.start, |column| (column + at) / LANES);
        while WIDE > 1 && block + WIDE <= self.blocks.end {
            self.tile::<TALL, WIDE>(rows, block, terms, factors);
            block += WIDE;
        }
        for block in block..self.blocks.end {
            self.tile::<TALL, 1>(rows, block, terms, factors);
        }
    }

    #[inline(always)]
    fn tile<const TALL: usize, const WIDE: usize>(
        &self,
        rows: &mut [Block<T>],
        block: usize,
        terms: &[Block<T>],
        factors: &[[T; TALL]],
    ) {
        let stride = self.stride;
        assert!(
            block + WIDE <= stride
                && rows.len() == TALL * stride
                && terms.len() == factors.len() * stride
        );
        let (rows, terms) = (rows[block..].as_mut_ptr(), terms[block..].as_ptr());
        let mut sums = [[Block([T::ZERO; LANES]); WIDE]; TALL];
        // SAFETY: the assertion covers every row and term. Without checks between the loads and
        // stores, the compiler keeps the tile in vector registers.
        unsafe {
            for (term, factors) in factors.iter().enumerate() {
                for (sums, &factor) in sums.iter_mut().zip(factors) {
                    for (j, sum) in sums.iter_mut().enumerate() {
                        *sum = sum.minus(factor, &*terms.add(term * stride + j));
                    }
                }
            }
            for (i, sums) in sums.iter().enumerate() {
                for (j, sum) in sums.iter().enumerate() {
                    let to = rows.add(i * stride + j);
                    *to = (*to).zip(sum, T::add);
                }
            }
        }
    }
}

/// Multiplies `TALL` rows, each taken as a column, by `1 - tau * v * adjoint(v)`. The rows start
/// at the same block as `v`.
#[inline(always)]
pub(crate) fn reflect<T: Field, const TALL: usize>(
    rows: &mut [Block<T>],
    stride: usize,
    v: &[Block<T>],
    tau: T,
) {
    assert!((TALL - 1) * stride + v.len() <= rows.len());
    let (rows, mut sums) = (rows.as_mut_ptr(), [Block([T::ZERO; LANES]); TALL]);
    // SAFETY: the assertion covers every row.
    unsafe {
        for (j, v) in v.iter().enumerate() {
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = sum.zip(&(*rows.add(i * stride + j)).zip(v, |x, v| x * v.conj()), T::add);
            }
        }
        // Through memory, or the compiler would shape the loop above after the sums of lanes.
        let mut factors = [T::ZERO; TALL];
        for (factor, sum) in factors.iter_mut().zip(&std::hint::black_box(sums)) {
            *factor = tau * total(sum.0);
        }
        for (j, &v) in v.iter().enumerate() {
            one_by_one();
            for (i, &factor) in factors.iter().enumerate() {
                let to = rows.add(i * stride + j);
                *to = (*to).minus(factor, &v);
            }
        }
    }
}

#[inline(always)]
fn total<T: Copy + std::ops::Add<Output = T>>(mut lanes: [T; LANES]) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = lanes[lane] + lanes[lane + half];
        }
    }
    lanes[0]
}

/// The sum of the squared magnitudes, in float64.
pub(crate) fn energy<T: Field>(blocks: &[Block<T>]) -> f64 {
    total(vectors!({
        let mut sums = [0.0; LANES];
        for block in blocks {
            for (sum, x) in sums.iter_mut().zip(block.0) {
                *sum += x.square();
            }
        }
        sums
    }))
}

impl<T: Field> Matrix<T> {
    /// Multiplies rows `i` and `j` by `[[cos, sin], [-sin, cos]]`.
    pub fn rotate_rows(&mut self, i: usize, j: usize, cos: f64, sin: f64) {
        let ([first, second], cos, sin) =
            (self.slabs([i..i + 1, j..j + 1]), T::real(cos), T::real(sin));
        vectors!(for (x, y) in first.iter_mut().zip(second) {
            one_by_one();
            let (a, b) = (*x, *y);
            *x = a.zip(&b, |a, b| a.scaled(cos) + b.scaled(sin));
            *y = a.zip(&b, |a, b| b.scaled(cos) - a.scaled(sin));
        })
    }

    /// The factors that its rows hold, from row `i` and column `j` on.
    pub fn factors(&self, i: usize, j: usize) -> Factors<'_, T> {
        Factors::Rows(&flat(self.slab(i..self.rows))[j..], self.stride * LANES)
    }

    /// The product that takes these rows as its terms, within the blocks from `column` on.
    pub fn product<'a>(
        &'a self,
        factors: Factors<'a, T>,
        rows: Range<usize>,
        column: usize,
    ) -> Product<'a, T> {
        let (terms, blocks) = (self.slab(rows), self.blocks_from(column));
        Product { factors, terms, stride: self.stride, blocks, diagonal: None }
    }

    pub fn times(&self, other: &Self, threads: Threads<'_>) -> Result<Self> {
        let mut negated = Matrix::zeros(self.rows, other.columns)?;
        other
            .product(self.factors(0, 0), 0..other.rows, 0)
            .subtract_from(&mut negated.blocks, threads)?;
        Ok(negated.mapped(|x| T::ZERO - x))
    }
}
