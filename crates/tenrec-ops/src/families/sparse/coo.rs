//! A sparse tensor as ops pass it: the coordinates of its entries, their values, and its shape.
//!
//! The host does the bookkeeping. Arithmetic is left to dense ops, which have every dtype.

use tenrec_core::Charge;

use crate::prelude::*;

/// The coordinates of a sparse tensor's entries, and its shape.
pub(super) struct Coordinates {
    pub(super) shape: Vec<i64>,
    count: usize,
    flat: Vec<i64>,
}

/// Checks the inputs `[indices, values, shape]`, and gives the number of entries and the rank.
pub(super) fn check(cx: &Infer<'_>, [indices, values, shape]: [usize; 3]) -> Result<[Dim; 2]> {
    let ([count, _], [values]) = (cx.dims(indices)?, cx.dims(values)?);
    let count = infer::same_dim("the numbers of indices and values", count, values)?;
    Ok([count, check_rank(cx, indices, shape)?])
}

/// The rank on which the inputs `indices` and `shape` must agree.
pub(super) fn check_rank(cx: &Infer<'_>, indices: usize, shape: usize) -> Result<Dim> {
    let ([_, coordinates], [rank]) = (cx.dims(indices)?, cx.dims(shape)?);
    infer::same_dim("the length of an index and the rank", coordinates, rank)
}

/// The shapes of the outputs `[indices, values, shape]`.
pub(super) fn shapes([count, rank]: [Dim; 2]) -> Shapes {
    smallvec![[count, rank].into(), [count].into(), [rank].into()]
}

impl Coordinates {
    pub(super) fn new(shape: Vec<i64>) -> Coordinates {
        Coordinates { shape, count: 0, flat: Vec::new() }
    }

    /// Reads inputs that passed [`check`]. The entries may lie anywhere.
    pub(super) fn read(indices: &Value, shape: &Value) -> Result<Coordinates> {
        let shape = shape.to_i64s()?;
        ensure!(shape.iter().all(|&size| size >= 0), "the shape {shape:?} has a negative size");
        let count = indices.shape().first().copied().unwrap_or(1);
        Ok(Coordinates { shape, count, flat: indices.to_i64s()? })
    }

    /// Like [`read`](Self::read), but the entries must lie inside the shape.
    pub(super) fn read_inside(indices: &Value, shape: &Value) -> Result<Coordinates> {
        let entries = Coordinates::read(indices, shape)?;
        for (at, index) in entries.iter().enumerate() {
            let inside = index.iter().zip(&entries.shape).all(|(i, &size)| (0..size).contains(i));
            ensure!(inside, "index {at}, {index:?}, is outside the shape {:?}", entries.shape);
        }
        Ok(entries)
    }

    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn get(&self, entry: usize) -> &[i64] {
        &self.flat[entry * self.rank()..][..self.rank()]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[i64]> {
        (0..self.count).map(|entry| self.get(entry))
    }

    pub(super) fn reserve(&mut self, entries: usize) -> Result<()> {
        let more = entries.saturating_mul(self.shape.len());
        Charge::new(more.saturating_mul(size_of::<i64>()))?;
        let room = self.flat.try_reserve(more);
        room.map_err(|_| err!(ResourceExhausted, "the result has too many entries"))
    }

    /// Adds an entry, which must have a coordinate for each axis.
    pub(super) fn push(&mut self, index: impl IntoIterator<Item = i64>) -> Result<()> {
        if self.flat.capacity() - self.flat.len() < self.rank() {
            self.reserve(self.count.max(1))?;
        }
        self.flat.extend(index);
        self.count += 1;
        Ok(())
    }

    /// Refuses entries that are repeated or not in row-major order.
    pub(super) fn check_order(&self) -> Result<()> {
        for at in 1..self.count {
            let (before, index) = (self.get(at - 1), self.get(at));
            ensure!(before != index, "index {at}, {index:?}, is repeated");
            ensure!(before < index, "index {at}, {index:?}, is out of order: use SparseReorder");
        }
        Ok(())
    }

    /// The positions of the entries, in row-major order of their coordinates.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.count).collect();
        order.sort_by_key(|&entry| self.get(entry));
        order
    }

    /// The entries at `positions`, in that order.
    pub(super) fn taken(&self, positions: &[usize]) -> Result<Coordinates> {
        let mut taken = Coordinates::new(self.shape.clone());
        positions.iter().try_for_each(|&entry| taken.push(self.get(entry).iter().copied()))?;
        Ok(taken)
    }

    /// Where an entry inside the shape lies in the dense tensor, whose size must be valid.
    pub(super) fn offset(&self, entry: usize) -> usize {
        self.get(entry).iter().zip(&self.shape).fold(0, |at, (i, size)| at * size + i) as usize
    }

    pub(super) fn indices(&self) -> Result<Value> {
        Value::from_slice([self.count, self.rank()], &self.flat)
    }

    /// The outputs `[indices, values, shape]`.
    pub(super) fn with_values(&self, values: Value) -> Result<Values> {
        Ok(smallvec![self.indices()?, values, Value::vector(&self.shape)?])
    }

    /// The dense tensor that has `values`, or one for all, at entries that lie inside the shape.
    pub(super) fn to_dense(&self, values: &Value, default: &Value) -> Result<Value> {
        let shape = Shape::from_i64s(&self.shape)?;
        let mut sources = try_filled(values.count(), shape.count())?;
        for entry in 0..self.count {
            sources[self.offset(entry)] = entry.min(values.count() - 1);
        }
        chained(&[values, default])?.take_rows(&sources)?.reshaped(shape)
    }
}

/// All the elements of `parts` as one vector.
pub(super) fn chained(parts: &[&Value]) -> Result<Value> {
    let parts: Vec<Value> = parts.iter().copied().cloned().collect();
    Value::joined(parts[0].dtype(), [parts.iter().map(Value::count).sum()], &parts)
}

/// The vector `base` after the scatter `op` has brought each of `updates` to its one of `targets`.
pub(super) fn scattered(
    cx: &HostCall<'_>,
    op: &str,
    base: Value,
    targets: &[usize],
    updates: Value,
) -> Result<Value> {
    cx.run(op, smallvec![base, sizes::to_value(DType::I64, [targets.len(), 1], targets)?, updates])
}
