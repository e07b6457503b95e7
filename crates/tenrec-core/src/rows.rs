//! Rearranging host values along their first axis, whatever their dtype.

use std::ops::Range;

use crate::{Buffer, DType, Result, Shape, Value, ensure, share_strings, try_with_capacity};

/// A shorter row is copied as quickly as it is shared.
const SHARED_ROW_BYTES: usize = 512;

/// A value made of ranges of other values' elements, which must be of `dtype` and fill `shape`.
fn assemble<'a>(
    dtype: DType,
    shape: Shape,
    parts: impl Iterator<Item = (&'a Value, Range<usize>)>,
) -> Result<Value> {
    let count = shape.checked_count()?;
    if dtype == DType::String {
        let strings = parts.flat_map(|(value, range)| &value.strings().unwrap_or_default()[range]);
        return Value::from_strings(shape, share_strings(count, strings)?);
    }
    if dtype.is_opaque() {
        let mut objects = try_with_capacity(count)?;
        for (value, range) in parts {
            objects.extend_from_slice(&value.objects()?[range]);
        }
        return Value::from_objects(dtype, shape, objects);
    }
    let mut result = Value::zeros(dtype, shape)?;
    let (bytes, size) = (result.bytes_mut()?, dtype.size());
    let mut filled = 0;
    for (value, range) in parts {
        let part = &value.bytes()?[range.start * size..range.end * size];
        bytes[filled..][..part.len()].copy_from_slice(part);
        filled += part.len();
    }
    Ok(result)
}

impl Value {
    /// The shape with `rows` rows, and the number of elements in a row.
    fn with_rows(&self, rows: usize) -> Result<(Shape, usize)> {
        ensure!(self.shape().rank() > 0, "a scalar has no rows");
        let mut shape = self.shape().clone();
        shape[0] = rows;
        Ok((shape, self.shape()[1..].iter().product()))
    }

    /// `self[range]`.
    pub fn rows(&self, range: Range<usize>) -> Result<Value> {
        let (shape, row) = self.with_rows(range.len())?;
        let inside = range.start <= range.end && range.end <= self.shape()[0];
        ensure!(inside, "rows {range:?} lie outside {self}");
        assemble(self.dtype(), shape, [(self, range.start * row..range.end * row)].into_iter())
    }

    /// `self[index]`, without the first axis.
    pub fn row(&self, index: usize) -> Result<Value> {
        self.rows(index..index.saturating_add(1))?.reshaped(&self.shape()[1..])
    }

    /// Every [`row`](Self::row). They may share this value's memory, and so keep all of it alive.
    pub fn unstacked(&self) -> Result<Vec<Value>> {
        let bytes = self.with_rows(0)?.1.saturating_mul(self.dtype().size());
        let host = self.buffer().and_then(Buffer::on_host).filter(|_| bytes >= SHARED_ROW_BYTES);
        let mut rows = try_with_capacity(self.shape()[0])?;
        for index in 0..self.shape()[0] {
            rows.push(
                match host.and_then(|it| it.frozen_part(index * bytes..(index + 1) * bytes)) {
                    Some(part) => Value::from_buffer(
                        self.dtype(),
                        self.shape()[1..].into(),
                        Buffer::Host(part),
                    )?,
                    None => self.row(index)?,
                },
            );
        }
        Ok(rows)
    }

    /// The rows at `indices`, in that order.
    pub fn take_rows(&self, indices: &[usize]) -> Result<Value> {
        let (shape, row) = self.with_rows(indices.len())?;
        for &index in indices {
            ensure!(index < self.shape()[0], "row {index} lies outside {self}");
        }
        // Rows of one number are common, and too short for a call that copies them.
        fn take<const N: usize>(from: &Value, indices: &[usize], mut to: Value) -> Result<Value> {
            let (rows, taken) =
                (from.bytes()?.as_chunks::<N>().0, to.bytes_mut()?.as_chunks_mut().0);
            taken.iter_mut().zip(indices).for_each(|(row, &index)| *row = rows[index]);
            Ok(to)
        }
        match row * self.dtype().size() {
            _ if self.dtype().is_opaque() => {}
            4 => return take::<4>(self, indices, Value::zeros(self.dtype(), shape)?),
            8 => return take::<8>(self, indices, Value::zeros(self.dtype(), shape)?),
            _ => {}
        }
        let parts = indices.iter().map(|index| (self, index * row..(index + 1) * row));
        assemble(self.dtype(), shape, parts)
    }

    /// Undoes [`take_rows`](Self::take_rows), for numbers. It copies nothing else unless others
    /// can see this value.
    pub fn put_rows(&mut self, indices: &[usize], rows: &Value) -> Result<()> {
        let (shape, row) = self.with_rows(indices.len())?;
        let fits = (rows.dtype(), rows.shape()) == (self.dtype(), &shape)
            && indices.iter().all(|&index| index < self.shape()[0]);
        ensure!(fits, "{rows} are not those rows of {self}");
        let (len, from) = (row * self.dtype().size(), rows.bytes()?);
        let to = self.bytes_mut()?;
        for (position, index) in indices.iter().enumerate() {
            to[index * len..][..len].copy_from_slice(&from[position * len..][..len]);
        }
        Ok(())
    }

    /// All elements of `parts`, one after another, under `shape`: a stack or a concatenation
    /// along the first axis.
    pub fn joined(dtype: DType, shape: impl Into<Shape>, parts: &[Value]) -> Result<Value> {
        let shape = shape.into();
        for part in parts {
            ensure!(part.dtype() == dtype, "expected {dtype}, got {part}");
        }
        let count: usize = parts.iter().map(Value::count).sum();
        ensure!(count == shape.count(), "{count} elements do not fill shape {shape}");
        assemble(dtype, shape, parts.iter().map(|part| (part, 0..part.count())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_rows_never_see_a_write() {
        let matrix = || Value::from_slice([2, 128], &Vec::from_iter(0..256)).unwrap();
        let address = |value: &Value| value.bytes().unwrap().as_ptr();
        let mut whole = matrix();
        let rows = whole.unstacked().unwrap();
        assert_eq!(address(&rows[0]), address(&whole));
        assert_ne!(address(&whole.clone().exposed().unwrap()), address(&whole));
        assert_ne!(address(&rows[1].clone().exposed().unwrap()), address(&rows[1]));
        whole.as_mut_slice::<i32>().unwrap().fill(0);
        assert_eq!(Value::joined(DType::I32, [2, 128], &rows).unwrap(), matrix());
        let exposed = matrix().exposed().unwrap();
        assert_ne!(address(&exposed.unstacked().unwrap()[0]), address(&exposed));
    }

    #[test]
    fn rows_are_taken_and_joined() {
        let matrix = Value::from_slice([3, 2], &[0, 1, 2, 3, 4, 5]).unwrap();
        assert_eq!(matrix.take_rows(&[2, 0]).unwrap().as_slice::<i32>().unwrap(), [4, 5, 0, 1]);
        let rows: Vec<_> = (0..3).map(|index| matrix.row(index).unwrap()).collect();
        assert_eq!(Value::joined(DType::I32, [3, 2], &rows).unwrap(), matrix);
        assert!(matrix.row(3).is_err());
    }
}
