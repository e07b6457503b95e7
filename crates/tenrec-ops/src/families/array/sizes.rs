//! Arithmetic on sizes that may be unknown, and sizes and positions as tensors.

use crate::prelude::*;

/// It saturates, like [`product`], and the shape that it ends up in is then refused.
pub(crate) fn sum(a: Dim, b: Dim) -> Dim {
    Some(a?.saturating_add(b?))
}

pub(crate) fn product(a: Dim, b: Dim) -> Dim {
    Some(a?.saturating_mul(b?))
}

/// `size / parts`, which must leave nothing over.
pub(super) fn divided(what: &str, size: Dim, parts: Dim) -> Result<Dim> {
    let (Some(size), Some(parts)) = (size, parts) else { return Ok(None) };
    ensure!(parts > 0 && size % parts == 0, "{what}, {size}, must be divisible by {parts}");
    Ok(Some(size / parts))
}

pub(crate) fn non_negative(what: &str, number: i64) -> Result<usize> {
    usize::try_from(number).map_err(|_| err!("'{what}' must be at least 0, but is {number}"))
}

/// The size that a scalar input gives.
pub(crate) fn scalar_size(cx: &Infer<'_>, input: usize) -> Result<Dim> {
    cx.check_scalar(input)?;
    cx.int(input)?.map(|size| non_negative(cx.call.input_name(input), size)).transpose()
}

/// The rank of `input`, given that the vector `per_axis` has one element for each of its axes.
pub(super) fn rank_with(cx: &Infer<'_>, input: usize, per_axis: usize) -> Result<Option<usize>> {
    let rank = match (cx.shape(input).rank(), cx.shape(per_axis).dim(0)) {
        (Some(rank), Some(length)) if rank != length => bail!(
            "'{}' must have an entry for each of the {rank} axes of '{}', but has {length}",
            cx.call.input_name(per_axis),
            cx.call.input_name(input)
        ),
        (rank, length) => rank.or(length),
    };
    Ok(rank.filter(|&rank| rank <= tenrec_core::MAX_RANK))
}

/// `dims` with those in `axes` replaced.
pub(crate) fn spliced(dims: &[Dim], axes: std::ops::Range<usize>, new: &[Dim]) -> PartialShape {
    dims[..axes.start].iter().chain(new).chain(&dims[axes.end..]).copied().collect()
}

/// `batch` with more axes after it.
pub(crate) fn extended(batch: &PartialShape, dims: &[Dim]) -> PartialShape {
    batch.dims().map(|batch| batch.iter().chain(dims).copied().collect()).unwrap_or_default()
}

/// The positions of the axes that an input lists.
pub(crate) fn distinct_axes(indices: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &index in indices {
        let axis = axis_index(index, rank)?;
        ensure!(!axes.contains(&axis), "axis {axis} is listed twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// A shape of `rank` axes, or of unknown rank, whose sizes are unknown.
pub(crate) fn of_rank(rank: Option<usize>) -> PartialShape {
    rank.map_or_else(PartialShape::unknown, PartialShape::of_rank)
}

/// Refuses a size or position that `dtype`, a signed integer, cannot hold.
pub(crate) fn check_fits(dtype: DType, size: usize) -> Result<()> {
    ensure!((size as u64) >> (8 * dtype.size() - 1) == 0, "{size} does not fit in {dtype}");
    Ok(())
}

/// Sizes or positions as a tensor of signed integers.
pub(crate) fn to_value(dtype: DType, shape: impl Into<Shape>, sizes: &[usize]) -> Result<Value> {
    check_fits(dtype, sizes.iter().copied().max().unwrap_or(0))?;
    let mut numbers = try_with_capacity(sizes.len())?;
    numbers.extend(sizes.iter().map(|&size| size as i64));
    Value::from_i64s(dtype, shape, &numbers)
}

pub(crate) fn to_vector(dtype: DType, sizes: &[usize]) -> Result<Value> {
    to_value(dtype, [sizes.len()], sizes)
}

/// `index` as a position among `bound` things.
pub(crate) fn position(what: &str, index: i64, bound: usize) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < bound);
    inside.ok_or_else(|| err!("{what} {index} is not in [0, {bound})"))
}

/// Writes the coordinates of the `flat`th element of `shape`, which must have that many.
pub(crate) fn unravel(mut flat: usize, shape: &[usize], coordinates: &mut [i64]) {
    for (coordinate, &size) in coordinates.iter_mut().zip(shape).rev() {
        *coordinate = (flat % size) as i64;
        flat /= size;
    }
}
