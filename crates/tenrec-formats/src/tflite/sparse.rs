//! Sparse weights, made dense.
//!
//! The axes, and then the axes of a block, are walked in some order. Each of these levels is dense,
//! or lists for each position of the levels above which of its indices are there.

use tenrec_core::{Result, Shape, Value, ensure, try_with_capacity};
use tenrec_proto::flatbuffer::Table;

use super::schema::checked;

struct Level {
    dense_size: usize,
    /// Where each position's indices start, and the indices.
    compressed: Option<(Vec<usize>, Vec<usize>)>,
}

/// The union at `field`, of vectors of 32, 16 or 8 bits.
fn index_vector(level: Table<'_>, field: u16) -> Result<Vec<usize>> {
    let holder = level.table(field + 1)?;
    Ok(match level.scalar::<u8>(field)? {
        1 => holder.vector::<u32>(0)?.into_iter().map(|index| index as usize).collect(),
        2 => holder.vector::<u16>(0)?.into_iter().map(usize::from).collect(),
        _ => holder.vector::<u8>(0)?.into_iter().map(usize::from).collect(),
    })
}

pub(super) fn densify(sparsity: Table<'_>, elements: &Value, shape: &Shape) -> Result<Value> {
    let (order, blocked) = (sparsity.vector::<i32>(0)?, sparsity.vector::<i32>(1)?);
    let levels = sparsity.each(2, "sparse level", |level| {
        let compressed = (index_vector(level, 2)?, index_vector(level, 4)?);
        let dense_size = level.scalar::<u32>(1)? as usize;
        Ok(Level { dense_size, compressed: level.flag(0)?.then_some(compressed) })
    })?;
    let count = shape.rank() + blocked.len();
    let mut by_axis = Vec::from_iter(order.iter().zip(&levels));
    by_axis.sort_by_key(|(axis, _)| **axis);
    let is_complete = by_axis.iter().map(|(axis, _)| **axis as usize).eq(0..count);
    ensure!(is_complete && order.len() == count, "its sparse levels do not match shape {shape}");

    let mut dense = Value::zeros(elements.dtype(), shape)?;
    // The size and the stride of each axis, and then of each axis of a block.
    let stride = |axis: usize| shape[axis + 1..].iter().fold(1, |a: usize, &b| a.saturating_mul(b));
    let mut axes = Vec::from_iter((0..shape.rank()).map(|axis| (shape[axis], stride(axis))));
    for (&axis, (_, level)) in blocked.iter().zip(&by_axis[shape.rank()..]) {
        let (axis, block) = (checked(axis, shape.rank(), "axis")?, level.dense_size);
        let (size, stride) = axes[axis];
        ensure!(size > 0 && size.is_multiple_of(block), "blocks of {block} do not fill {shape}");
        axes[axis] = (size / block, stride.saturating_mul(block));
        axes.push((block, stride));
    }
    let mut offsets = vec![0; dense.count().min(1)];
    for (&axis, level) in order.iter().zip(&levels) {
        offsets = level.descend(&offsets, axes[axis as usize])?;
    }
    let (wanted, given, size) = (offsets.len(), elements.count(), elements.dtype().size());
    ensure!(wanted == given, "it has {wanted} sparse elements, but its buffer has {given}");
    let (from, to) = (elements.bytes()?, dense.bytes_mut()?);
    for (offset, element) in offsets.into_iter().zip(from.chunks_exact(size)) {
        to[offset * size..][..size].copy_from_slice(element);
    }
    Ok(dense)
}

impl Level {
    /// The offsets in the dense tensor of this level's positions, from those of the level above.
    fn descend(&self, above: &[usize], (size, stride): (usize, usize)) -> Result<Vec<usize>> {
        let Some((segments, indices)) = &self.compressed else {
            let mut offsets = try_with_capacity(above.len() * size)?;
            offsets
                .extend(above.iter().flat_map(|start| (0..size).map(move |i| start + i * stride)));
            return Ok(offsets);
        };
        let is_valid = segments.len() == above.len() + 1
            && segments.is_sorted()
            && segments.last() <= Some(&indices.len().min(above.len() * size))
            && indices.iter().all(|&index| index < size);
        ensure!(is_valid, "its sparse indices lie outside its shape");
        let rows = above.iter().zip(segments.windows(2));
        let row = |(&start, ends): (&usize, &[usize])| {
            indices[ends[0]..ends[1]].iter().map(move |index| start + index * stride)
        };
        Ok(rows.flat_map(row).collect())
    }
}
