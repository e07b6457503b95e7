//! A dense matrix whose rows are whole vectors.

use std::ops::{Index, IndexMut, Range};

use smallvec::SmallVec;
use tenrec_core::{Charge, Result, err};

use crate::field::Field;

pub(crate) const LANES: usize = 16;

/// What kernels work on: one or more vectors.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Block<T>(pub [T; LANES]);

/// The numbers of some blocks.
#[inline(always)]
pub(crate) fn flat<T: Field>(blocks: &[Block<T>]) -> &[T] {
    const { assert!(size_of::<Block<T>>() == LANES * size_of::<T>()) };
    // SAFETY: blocks have no padding.
    unsafe { std::slice::from_raw_parts(blocks.as_ptr().cast(), blocks.len() * LANES) }
}

#[inline(always)]
pub(crate) fn flat_mut<T: Field>(blocks: &mut [Block<T>]) -> &mut [T] {
    // SAFETY: as in `flat`.
    unsafe { std::slice::from_raw_parts_mut(blocks.as_mut_ptr().cast(), blocks.len() * LANES) }
}

/// Row-major, with zeros after each row. Indexing gives a row without those.
pub(crate) struct Matrix<T> {
    pub rows: usize,
    pub columns: usize,
    /// The blocks from one row to the next.
    pub stride: usize,
    pub blocks: SmallVec<[Block<T>; 4]>,
}

impl<T: Field> Index<usize> for Matrix<T> {
    type Output = [T];

    #[inline(always)]
    fn index(&self, row: usize) -> &[T] {
        &flat(&self.blocks)[row * self.stride * LANES..][..self.columns]
    }
}

impl<T: Field> IndexMut<usize> for Matrix<T> {
    #[inline(always)]
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        &mut flat_mut(&mut self.blocks)[row * self.stride * LANES..][..self.columns]
    }
}

impl<T: Field> Matrix<T> {
    #[inline]
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        // An odd stride spreads a column over the sets of the cache.
        let width = columns.div_ceil(LANES).max(1);
        let stride = if width < 8 { width } else { width | 1 };
        let (count, mut blocks) = (rows.saturating_mul(stride), SmallVec::new());
        if count <= blocks.inline_size() {
            let blocks = SmallVec::from_buf_and_len([Block([T::ZERO; LANES]); 4], count);
            return Ok(Matrix { rows, columns, stride, blocks });
        }
        Charge::new(count.saturating_mul(size_of::<Block<T>>()))?;
        let room = blocks.try_reserve_exact(count);
        room.map_err(|_| err!(ResourceExhausted, "out of memory for a {rows} x {columns} matrix"))?;
        blocks.extend(std::iter::repeat_n(Block([T::ZERO; LANES]), count));
        Ok(Matrix { rows, columns, stride, blocks })
    }

    /// The matrix that `numbers` begin with.
    pub fn from_slice(rows: usize, columns: usize, numbers: &[T]) -> Result<Self> {
        let mut matrix = Matrix::zeros(rows, columns)?;
        (0..rows).for_each(|i| matrix[i].copy_from_slice(&numbers[i * columns..][..columns]));
        Ok(matrix)
    }

    pub fn identity(rows: usize, columns: usize) -> Result<Self> {
        let mut matrix = Matrix::zeros(rows, columns)?;
        (0..rows.min(columns)).for_each(|i| matrix[i][i] = T::ONE);
        Ok(matrix)
    }

    /// The rows of the identity in this order.
    pub fn permutation(order: &[usize]) -> Result<Self> {
        let mut matrix = Matrix::zeros(order.len(), order.len())?;
        order.iter().enumerate().for_each(|(i, &j)| matrix[i][j] = T::ONE);
        Ok(matrix)
    }

    /// Writes as many rows as `numbers` has room for.
    pub fn store(&self, numbers: &mut [T]) {
        for (i, row) in numbers.chunks_mut(self.columns.max(1)).enumerate() {
            row.copy_from_slice(&self[i]);
        }
    }

    /// The blocks of a row from the one that holds `column` on.
    pub fn blocks_from(&self, column: usize) -> Range<usize> {
        column / LANES..self.columns.div_ceil(LANES)
    }

    pub fn slab(&self, rows: Range<usize>) -> &[Block<T>] {
        &self.blocks[rows.start * self.stride..rows.end * self.stride]
    }

    pub fn slab_mut(&mut self, rows: Range<usize>) -> &mut [Block<T>] {
        &mut self.blocks[rows.start * self.stride..rows.end * self.stride]
    }

    /// Two ranges of rows that do not overlap.
    pub fn slabs(&mut self, rows: [Range<usize>; 2]) -> [&mut [Block<T>]; 2] {
        let blocks = rows.map(|rows| rows.start * self.stride..rows.end * self.stride);
        self.blocks.get_disjoint_mut(blocks).expect("the rows are in the matrix, and apart")
    }

    pub fn transposed(&self) -> Result<Self> {
        let mut result = Matrix::zeros(self.columns, self.rows)?;
        let (to, stride) = (&mut result.blocks[..], result.stride);
        for band in self.blocks_from(0) {
            let to = &mut to[band * LANES * stride..self.columns.min((band + 1) * LANES) * stride];
            for (i, row) in self.blocks.chunks_exact(self.stride).enumerate() {
                for (column, &x) in to.chunks_exact_mut(stride).zip(&row[band].0) {
                    column[i / LANES].0[i % LANES] = x;
                }
            }
        }
        Ok(result)
    }

    pub fn mapped(mut self, function: impl Fn(T) -> T) -> Self {
        flat_mut(&mut self.blocks).iter_mut().for_each(|x| *x = function(*x));
        self
    }

    pub fn adjoint(&self) -> Result<Self> {
        Ok(self.transposed()?.mapped(T::conj))
    }

    pub fn adjoint_if(self, wanted: bool) -> Result<Self> {
        if wanted { self.adjoint() } else { Ok(self) }
    }

    pub fn take_rows(&self, order: &[usize]) -> Result<Self> {
        let mut result = Matrix::zeros(order.len(), self.columns)?;
        for (to, &from) in result.blocks.chunks_exact_mut(self.stride).zip(order) {
            to.copy_from_slice(self.slab(from..from + 1));
        }
        Ok(result)
    }

    /// The matrix divided by a power of two near its largest number, so that squares stay in
    /// range, and that divisor. `None` if a number is not finite.
    pub fn normalized(self) -> Option<(Self, f64)> {
        let bits = |x: &T| x.re().abs().to_bits().max(x.im().abs().to_bits());
        let largest = flat(&self.blocks).iter().map(bits).max().unwrap_or(0);
        let power = f64::from_bits(largest & f64::INFINITY.to_bits());
        // Its reciprocal must be a normal number of the matrix's type.
        let limit = 2f64.powi(if T::EPSILON > f64::EPSILON { 120 } else { 1000 });
        let divisor = power.clamp(1.0 / limit, limit);
        let factor = T::real(1.0 / divisor);
        power.is_finite().then(|| (self.mapped(|x| x.scaled(factor)), divisor))
    }
}
