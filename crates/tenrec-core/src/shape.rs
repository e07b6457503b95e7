//! Shapes, fully and partly known.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::{Result, ensure, err};

/// The highest rank that TensorFlow accepts.
pub const MAX_RANK: usize = 254;

/// The size of each axis, outermost first. It derefs to a small vector.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; 5]>);

impl Shape {
    pub fn scalar() -> Shape {
        Shape::default()
    }

    /// A shape from dimensions that a user supplied.
    pub fn from_i64s(dims: &[i64]) -> Result<Shape> {
        let size = |&dim: &i64| {
            usize::try_from(dim).map_err(|_| err!("shape {dims:?} has an invalid dimension, {dim}"))
        };
        let shape = dims.iter().map(size).collect::<Result<Shape>>()?;
        shape.checked_count()?;
        Ok(shape)
    }

    pub fn to_i64s(&self) -> Vec<i64> {
        self.iter().map(|&dim| dim as i64).collect()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements. It saturates, so an absurd shape fails when it is allocated.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().fold(1, |count: usize, &dim| count.saturating_mul(dim))
    }

    /// The number of elements, or an error for a shape that no tensor can have. Zeros are left out
    /// of the overflow check, so the product of any of the dimensions of a valid shape fits.
    pub fn checked_count(&self) -> Result<usize> {
        ensure!(self.rank() <= MAX_RANK, "rank {} is above the limit of {MAX_RANK}", self.rank());
        let bound = self.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
        let fits = bound.is_some_and(|bound| isize::try_from(bound).is_ok());
        ensure!(fits, "shape {self} has too many elements");
        Ok(self.count())
    }

    /// The shape that NumPy's broadcasting rules give for two operands.
    pub fn broadcast(&self, other: &Shape) -> Result<Shape> {
        let (long, short) = if self.rank() >= other.rank() { (self, other) } else { (other, self) };
        let mut result = long.clone();
        for (dim, &size) in result.iter_mut().rev().zip(short.iter().rev()) {
            ensure!(
                *dim == size || *dim == 1 || size == 1,
                "incompatible shapes {self} and {other}"
            );
            if *dim == 1 {
                *dim = size;
            }
        }
        Ok(result)
    }
}

// By hand, because a small vector's own `clone` goes element by element, and `from_slice` calls
// `memcpy`.
impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Shape {
        if self.0.spilled() {
            return Shape(SmallVec::from_slice(&self.0));
        }
        // SAFETY: a vector that has not spilled owns nothing, and its elements are plain numbers.
        unsafe { std::ptr::read(self) }
    }
}

impl Deref for Shape {
    type Target = SmallVec<[usize; 5]>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Shape {
        Shape(dims.into_iter().collect())
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Shape {
        Shape(SmallVec::from_slice(dims))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Shape {
        Shape::from(&dims[..])
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Shape {
        Shape::from(&dims[..])
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Shape {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        PartialShape::from(self).fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The size of an axis, if it is known.
pub type Dim = Option<usize>;

/// A shape whose rank or dimensions may be unknown. The default knows nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PartialShape(Option<SmallVec<[Dim; 4]>>);

impl PartialShape {
    pub fn unknown() -> PartialShape {
        PartialShape(None)
    }

    pub fn scalar() -> PartialShape {
        PartialShape::of_rank(0)
    }

    pub fn of_rank(rank: usize) -> PartialShape {
        std::iter::repeat_n(None, rank).collect()
    }

    /// A shape of known rank in TensorFlow's notation, where -1 is an unknown dimension.
    pub fn from_i64s(dims: &[i64]) -> Result<PartialShape> {
        ensure!(dims.len() <= MAX_RANK, "rank {} is above the limit of {MAX_RANK}", dims.len());
        let size = |&dim: &i64| match usize::try_from(dim) {
            Ok(size) => Ok(Some(size)),
            Err(_) if dim == -1 => Ok(None),
            Err(_) => Err(err!("shape {dims:?} has an invalid dimension, {dim}")),
        };
        dims.iter().map(size).collect()
    }

    /// The inverse of [`from_i64s`](Self::from_i64s); `None` if the rank is unknown.
    pub fn to_i64s(&self) -> Option<Vec<i64>> {
        Some(self.dims()?.iter().map(|dim| dim.map_or(-1, |size| size as i64)).collect())
    }

    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.as_deref()
    }

    /// The size of `axis`; unknown too when there is no such axis.
    pub fn dim(&self, axis: usize) -> Dim {
        *self.dims()?.get(axis)?
    }

    /// The shape, if all of it is known.
    pub fn known(&self) -> Option<Shape> {
        self.dims()?.iter().copied().collect()
    }

    pub fn count(&self) -> Dim {
        self.known().map(|shape| shape.count())
    }

    /// Whether a tensor of `shape` fits this description.
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.dims().is_none_or(|dims| {
            dims.len() == shape.len()
                && dims.iter().zip(shape).all(|(dim, &size)| dim.is_none_or(|dim| dim == size))
        })
    }

    /// All that two descriptions of one shape say, or an error if they disagree.
    pub fn merge(&self, other: &PartialShape) -> Result<PartialShape> {
        let (Some(ours), Some(theirs)) = (self.dims(), other.dims()) else {
            return Ok(if self.0.is_some() { self } else { other }.clone());
        };
        let pairs = || ours.iter().zip(theirs);
        let agree = pairs().all(|(a, b)| a.is_none() || b.is_none() || a == b);
        ensure!(ours.len() == theirs.len() && agree, "shapes {self} and {other} must be equal");
        Ok(pairs().map(|(a, b)| a.or(*b)).collect())
    }

    /// What is true of a tensor that has either shape.
    pub fn either(&self, other: &PartialShape) -> PartialShape {
        match (self.dims(), other.dims()) {
            (Some(ours), Some(theirs)) if ours.len() == theirs.len() => {
                ours.iter().zip(theirs).map(|(a, b)| a.filter(|_| a == b)).collect()
            }
            _ => PartialShape::unknown(),
        }
    }

    /// The shape that NumPy's broadcasting rules give for two operands.
    pub fn broadcast(&self, other: &PartialShape) -> Result<PartialShape> {
        let (Some(ours), Some(theirs)) = (self.dims(), other.dims()) else {
            return Ok(PartialShape::unknown());
        };
        let rank = ours.len().max(theirs.len());
        let padded = |dims: &[Dim], axis: usize| {
            (axis + dims.len()).checked_sub(rank).map_or(Some(1), |axis| dims[axis])
        };
        (0..rank)
            .map(|axis| match (padded(ours, axis), padded(theirs, axis)) {
                (Some(1), dim) | (dim, Some(1)) => Ok(dim),
                (Some(a), Some(b)) if a != b => Err(err!("incompatible shapes {self} and {other}")),
                (a, b) => Ok(a.or(b)),
            })
            .collect()
    }
}

impl FromIterator<Dim> for PartialShape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> PartialShape {
        PartialShape(Some(dims.into_iter().collect()))
    }
}

impl<const N: usize> From<[Dim; N]> for PartialShape {
    fn from(dims: [Dim; N]) -> PartialShape {
        dims.into_iter().collect()
    }
}

impl From<&Shape> for PartialShape {
    fn from(shape: &Shape) -> PartialShape {
        shape.iter().copied().map(Some).collect()
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.pad("[unknown rank]") };
        let sizes: Vec<_> = dims.iter().map(|d| d.map_or("?".into(), |d| d.to_string())).collect();
        f.pad(&format!("[{}]", sizes.join(",")))
    }
}

impl fmt::Debug for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partial(dims: &[i64]) -> PartialShape {
        PartialShape::from_i64s(dims).unwrap()
    }

    #[test]
    fn broadcasting_keeps_what_is_certain() {
        let result = partial(&[-1, 1, -1, 1]).broadcast(&partial(&[4, 3, -1])).unwrap();
        assert_eq!(result, partial(&[-1, 4, 3, -1]));
        assert!(partial(&[2]).broadcast(&partial(&[3])).is_err());
        assert_eq!(Shape::from([0, 1]).broadcast(&Shape::from([3])).unwrap(), Shape::from([0, 3]));
    }

    #[test]
    fn merging_combines_and_either_forgets() {
        assert_eq!(partial(&[2, -1]).merge(&partial(&[-1, 3])).unwrap(), partial(&[2, 3]));
        assert!(partial(&[2]).merge(&partial(&[2, 1])).is_err());
        assert_eq!(partial(&[2, 3]).either(&partial(&[2, 4])), partial(&[2, -1]));
    }

    #[test]
    fn impossible_shapes_are_refused() {
        assert!(Shape::from_i64s(&[-1]).is_err());
        assert!(Shape::from_i64s(&[1 << 40, 0, 1 << 40]).is_err());
        assert!(Shape::from_i64s(&[1; MAX_RANK + 1]).is_err());
    }
}
