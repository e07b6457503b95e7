//! Householder reflections, and the decompositions that consist of them. They act on the rows of a
//! matrix, so a matrix whose columns are to be reflected is held transposed.

use std::ops::Range;

use tenrec_core::{Result, Threads, try_with_capacity, vectors};

use crate::field::Field;
use crate::kernels::{Factors, energy, reflect};
use crate::matrix::{Block, LANES, Matrix, flat};

/// The reflections of a QR decomposition that are applied to the later columns together.
const PANEL: usize = 16;

/// Reflections `1 - tau * v * adjoint(v)`, of which the `k`th acts from element `k + offset` on.
pub(crate) struct Reflections<T> {
    vectors: Matrix<T>,
    taus: Vec<T>,
    offset: usize,
}

impl<T: Field> Reflections<T> {
    fn new(count: usize, len: usize, offset: usize) -> Result<Self> {
        let (vectors, taus) = (Matrix::zeros(count, len)?, try_with_capacity(count)?);
        Ok(Reflections { vectors, taus, offset })
    }

    /// Adds the reflection that turns the elements that it acts on into one real number and zeros,
    /// and gives that number. Its sign is the one that TensorFlow chooses.
    fn push(&mut self, mut elements: impl Iterator<Item = T>) -> f64 {
        let (k, head) = (self.taus.len(), elements.next().unwrap_or(T::ZERO));
        let (start, blocks) = (k + self.offset, self.vectors.blocks_from(k + self.offset));
        self.vectors[k][start + 1..].iter_mut().zip(elements).for_each(|(v, x)| *v = x);
        let tail = energy(&self.vectors.slab(k..k + 1)[blocks]);
        // Less than this is lost to underflow.
        if tail + head.im().powi(2) <= if T::EPSILON > f64::EPSILON { 1e-70 } else { 1e-290 } {
            self.taus.push(T::ZERO);
            return head.re();
        }
        let length = (head.square() + tail).sqrt();
        let image = T::real(if head.re() >= 0.0 { -length } else { length });
        let (v, scale) = (&mut self.vectors[k][start..], T::ONE.over(head - image));
        v.iter_mut().for_each(|x| *x = *x * scale);
        v[0] = T::ONE;
        self.taus.push((image - head).over(image).conj());
        image.re()
    }

    /// Applies some of the reflections to each of `rows`. If `inverts`, the rows are those of the
    /// identity, and get the inverse of the reflections' product.
    fn apply(
        &self,
        some: Range<usize>,
        rows: &mut [Block<T>],
        inverts: bool,
        threads: Threads<'_>,
    ) -> Result<()> {
        let (stride, width) = (self.vectors.stride, self.vectors.blocks_from(some.start).len());
        let nanoseconds = rows.len() / stride * some.len() * (width * size_of::<T>() + 16) / 16;
        threads.for_rows(rows, 4 * stride, nanoseconds, &|first, rows| {
            vectors!(for (group, rows) in (first..).zip(rows.chunks_mut(4 * stride)) {
                // The later reflections leave a row of the identity as it is.
                let end = if inverts { some.end.min(4 * group + 4) } else { some.end };
                for step in some.start..end {
                    let k = if inverts { some.start + end - 1 - step } else { step };
                    let tau = if inverts { self.taus[k].conj() } else { self.taus[k] };
                    let blocks = self.vectors.blocks_from(k + self.offset);
                    let (start, v) = (blocks.start, &self.vectors.slab(k..k + 1)[blocks]);
                    if tau == T::ZERO {
                        continue;
                    }
                    if size_of::<T>() <= 8 && rows.len() == 4 * stride {
                        reflect::<T, 4>(&mut rows[start..], stride, v, tau);
                        continue;
                    }
                    for row in rows.chunks_mut(stride) {
                        reflect::<T, 1>(&mut row[start..], stride, v, tau);
                    }
                }
            });
            Ok(())
        })
    }

    /// The first `count` columns of the inverse of the reflections' product, as rows.
    pub fn basis(&self, count: usize, threads: Threads<'_>) -> Result<Matrix<T>> {
        let mut basis = Matrix::identity(count, self.vectors.columns)?;
        self.apply(0..self.taus.len(), &mut basis.blocks, true, threads)?;
        Ok(basis)
    }

    /// The latest reflection's `tau` and `v`.
    fn last(&self) -> (T, &[T]) {
        (self.taus[self.taus.len() - 1], &self.vectors[self.taus.len() - 1])
    }

    /// Makes the first row of `row` the latest reflection's `-tau * adjoint(v) * a`, from the block
    /// that it acts on.
    fn project(&self, a: &Matrix<T>, row: &mut Matrix<T>) -> Result<()> {
        let ((tau, v), start) = (self.last(), self.taus.len() - 1 + self.offset);
        row[0].fill(T::ZERO);
        let product = a.product(Factors::Adjoint(&v[start..], 1), start..a.rows, start);
        product.subtract_from(row.slab_mut(0..1), Threads::default())?;
        row[0][start / LANES * LANES..].iter_mut().for_each(|x| *x = *x * tau);
        Ok(())
    }
}

/// The `r` of `a = q * r`, transposed and with anything below its diagonal, and `q` as reflections.
fn triangularize<T: Field>(
    a: &Matrix<T>,
    threads: Threads<'_>,
) -> Result<(Matrix<T>, Reflections<T>)> {
    let (mut columns, count) = (a.transposed()?, a.rows.min(a.columns));
    let mut reflections = Reflections::new(count, a.rows, 0)?;
    for first in (0..count).step_by(PANEL) {
        let end = count.min(first + PANEL);
        for k in first..end {
            columns[k][k] = T::real(reflections.push(columns[k][k..].iter().copied()));
            reflections.apply(k..k + 1, columns.slab_mut(k + 1..end), false, threads)?;
        }
        reflections.apply(first..end, columns.slab_mut(end..a.columns), false, threads)?;
    }
    Ok((columns, reflections))
}

/// LAPACK's form: `r` with each reflection's `v` below the diagonal, and the `tau` of their inverses.
pub(crate) fn packed_qr<T: Field>(
    a: &Matrix<T>,
    taus: &mut [T],
    threads: Threads<'_>,
) -> Result<Matrix<T>> {
    let (mut columns, reflections) = triangularize(a, threads)?;
    for (k, tau) in taus.iter_mut().enumerate() {
        columns[k][k + 1..].copy_from_slice(&reflections.vectors[k][k + 1..]);
        *tau = reflections.taus[k].conj();
    }
    columns.transposed()
}

/// The `q` of that form, as wide as `packed`.
pub(crate) fn unpacked_q<T: Field>(
    packed: &Matrix<T>,
    taus: &[T],
    threads: Threads<'_>,
) -> Result<Matrix<T>> {
    let mut vectors = packed.transposed()?;
    for k in 0..taus.len() {
        vectors[k][..k].fill(T::ZERO);
        vectors[k][k] = T::ONE;
    }
    let taus = taus.iter().map(|tau| tau.conj()).collect();
    Reflections { vectors, taus, offset: 0 }.basis(packed.columns, threads)?.transposed()
}

/// `[q, r]`, where `q` has `width` orthonormal columns and `r` is upper triangular.
pub(crate) fn qr<T: Field>(
    a: &Matrix<T>,
    width: usize,
    threads: Threads<'_>,
) -> Result<[Matrix<T>; 2]> {
    let ((columns, reflections), mut r) =
        (triangularize(a, threads)?, Matrix::zeros(width, a.columns)?);
    for i in 0..a.rows.min(a.columns) {
        r[i].iter_mut().enumerate().skip(i).for_each(|(j, x)| *x = columns[j][i]);
    }
    Ok([reflections.basis(width, threads)?.transposed()?, r])
}

/// A real matrix with a diagonal and one more beside it.
pub(crate) struct Band {
    pub diagonal: Vec<f64>,
    pub beside: Vec<f64>,
}

impl Band {
    fn with_capacity(len: usize) -> Result<Band> {
        Ok(Band { diagonal: try_with_capacity(len)?, beside: try_with_capacity(len)? })
    }
}

/// Gives `a = q * band * adjoint(q)` for a self-adjoint matrix, with `q` as its reflections.
pub(crate) fn tridiagonalize<T: Field>(
    mut a: Matrix<T>,
    threads: Threads<'_>,
) -> Result<(Band, Reflections<T>)> {
    let n = a.rows;
    let (mut band, mut reflections) = (Band::with_capacity(n)?, Reflections::new(n, n, 1)?);
    // Each step takes `v * s + adjoint(v * s)` from the matrix. These are `s`, `adjoint(v)` and `s`.
    let mut update = Matrix::zeros(3, n)?;
    for k in 1..=n {
        band.diagonal.push(a[k - 1][k - 1].re());
        if k == n {
            break;
        }
        band.beside.push(reflections.push(a[k - 1][k..].iter().map(|x| x.conj())));
        reflections.project(&a, &mut update)?;
        let (tau, v) = reflections.last();
        let overlap = update[0][k..].iter().zip(&v[k..]).fold(T::ZERO, |sum, (&z, &v)| sum + z * v);
        let half = T::real(0.5 * (overlap * tau.conj()).re());
        update[0].iter_mut().zip(v).for_each(|(s, v)| *s = v.conj().scaled(half) - *s);
        update[1].iter_mut().zip(v).for_each(|(to, v)| *to = v.conj());
        let [s, copy] = update.slabs([0..1, 2..3]);
        copy.copy_from_slice(s);
        let factors = Factors::Adjoint(&flat(update.slab(1..3))[k..], update.stride * LANES);
        update.product(factors, 0..2, k).subtract_from(a.slab_mut(k..n), threads)?;
    }
    Ok((band, reflections))
}

/// Gives `a = p * band * transposed(q)` for a matrix that is not tall, with the second diagonal
/// below the first, and `[p, q]` as their reflections.
pub(crate) fn bidiagonalize<T: Field>(
    mut a: Matrix<T>,
    threads: Threads<'_>,
) -> Result<(Band, [Reflections<T>; 2])> {
    let (rows, columns) = (a.rows, a.columns);
    let (mut left, mut right) =
        (Reflections::new(rows, rows, 1)?, Reflections::new(rows, columns, 0)?);
    let (mut band, mut projection) = (Band::with_capacity(rows)?, Matrix::zeros(1, columns)?);
    for k in 1..=rows {
        band.diagonal.push(right.push(a[k - 1][k - 1..].iter().copied()));
        if k == rows {
            break;
        }
        right.apply(k - 1..k, a.slab_mut(k..rows), false, threads)?;
        band.beside.push(left.push((k..rows).map(|i| a[i][k - 1])));
        left.project(&a, &mut projection)?;
        projection = projection.mapped(T::neg);
        let factors = Factors::Rows(&left.last().1[k..], 1);
        projection.product(factors, 0..1, k).subtract_from(a.slab_mut(k..rows), threads)?;
    }
    Ok((band, [left, right]))
}
