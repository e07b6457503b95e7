//! A sequence of tensors with gaps, as tensor lists and tensor arrays hold it.

use tenrec_core::Charge;

use crate::families::array::sizes::{non_negative, position};
use crate::prelude::*;

/// The content of a tensor list.
#[derive(Clone)]
pub struct List {
    pub dtype: DType,
    pub element_shape: PartialShape,
    /// `None` is an element that was never set. It reads as zeros.
    pub items: Vec<Option<Value>>,
    pub max_len: Option<usize>,
}

impl Object for List {
    fn describe(&self) -> String {
        format!("a list of {} {}{} tensors", self.items.len(), self.dtype, self.element_shape)
    }
}

/// `shape` with one more axis in front.
pub(super) fn with_leading(size: Dim, shape: &PartialShape) -> PartialShape {
    let prepend = |dims: &[Dim]| [size].iter().chain(dims).copied().collect();
    shape.dims().map(prepend).unwrap_or_default()
}

/// `shape` without its first axis.
pub(super) fn without_leading(shape: &PartialShape) -> Result<PartialShape> {
    match shape.dims() {
        Some([]) => bail!("scalar elements cannot be concatenated: stack them instead"),
        Some([_, rest @ ..]) => Ok(rest.iter().copied().collect()),
        None => Ok(PartialShape::unknown()),
    }
}

/// The slices of `tensor` along its first axis.
pub(super) fn unstack(tensor: &Value) -> Result<Vec<Value>> {
    ensure!(tensor.shape().rank() > 0, "a scalar cannot be unstacked");
    tensor.unstacked()
}

/// `tensor` cut along its first axis into pieces of the given `lengths`.
pub(super) fn split(tensor: &Value, lengths: &Value) -> Result<Vec<Value>> {
    let (mut pieces, mut start) = (try_with_capacity(lengths.count())?, 0usize);
    for size in lengths.to_i64s()? {
        let end = start.saturating_add(non_negative("length", size)?);
        pieces.push(tensor.rows(start..end)?);
        start = end;
    }
    let is_used_up = tensor.shape().first() == Some(&start);
    ensure!(is_used_up, "the lengths add up to {start}, which is not the first size of {tensor}");
    Ok(pieces)
}

fn fully_known(shape: &PartialShape) -> Result<Shape> {
    shape.known().ok_or_else(|| {
        err!("no element is set to go by, and the element shape {shape} is not fully known")
    })
}

impl List {
    pub fn new(dtype: DType, element_shape: PartialShape, len: usize) -> Result<List> {
        Ok(List { dtype, element_shape, items: try_filled(None, len)?, max_len: None })
    }

    pub fn of(handle: &Value) -> Result<&List> {
        handle.object("a tensor list")
    }

    pub fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(self.dtype == dtype, "the elements are {}, not {dtype}", self.dtype);
        Ok(())
    }

    pub fn check_item(&self, item: &Value) -> Result<()> {
        self.check_dtype(item.dtype())?;
        let shape = &self.element_shape;
        ensure!(shape.admits(item.shape()), "{item} does not fit the element shape {shape}");
        Ok(())
    }

    pub fn position(&self, index: i64) -> Result<usize> {
        position("index", index, self.items.len())
    }

    /// An element of that type, which must have been set.
    pub fn get(&self, index: i64, dtype: DType) -> Result<&Value> {
        self.check_dtype(dtype)?;
        self.items[self.position(index)?].as_ref().ok_or_else(|| err!("element {index} is not set"))
    }

    pub fn set(&mut self, index: i64, item: Value) -> Result<()> {
        self.check_item(&item)?;
        let position = self.position(index)?;
        self.items[position] = Some(item);
        Ok(())
    }

    pub fn resize(&mut self, len: usize) -> Result<()> {
        let more = len.saturating_sub(self.items.len());
        Charge::new(more.saturating_mul(size_of::<Option<Value>>()))?;
        let reserved = self.items.try_reserve(more);
        reserved.map_err(|_| err!(ResourceExhausted, "out of memory for a list of {len}"))?;
        self.items.resize(len, None);
        Ok(())
    }

    /// The position of `index`, after lengthening the list to reach it.
    pub fn grow_to(&mut self, index: i64) -> Result<usize> {
        let position = non_negative("index", index)?;
        self.resize(self.items.len().max(position.saturating_add(1)))?;
        Ok(position)
    }

    pub fn push(&mut self, item: Value) -> Result<()> {
        self.check_item(&item)?;
        let len = self.items.len();
        ensure!(self.max_len.is_none_or(|max| len < max), "the list is full, with {len} elements");
        self.resize(len + 1)?;
        self.items[len] = Some(item);
        Ok(())
    }

    /// The one shape that the list, the `hint` and those of `items` that are set agree on.
    fn common_shape(&self, hint: &PartialShape, items: &[Option<Value>]) -> Result<Shape> {
        let mut shape = self.element_shape.merge(hint)?;
        for item in items.iter().flatten() {
            shape = shape.merge(&item.shape().into())?;
        }
        fully_known(&shape)
    }

    /// What stands for an element that was never set.
    pub fn zeros(&self, hint: &PartialShape) -> Result<Value> {
        let is_known = self.element_shape.merge(hint)?.known().is_some();
        Value::zeros(self.dtype, self.common_shape(hint, if is_known { &[] } else { &self.items })?)
    }

    /// `items` along a new first axis.
    pub fn stack(&self, items: &[Option<Value>], hint: &PartialShape) -> Result<Value> {
        let mut shape = self.common_shape(hint, items)?;
        let has_gaps = items.iter().any(Option::is_none);
        let zeros = has_gaps.then(|| Value::zeros(self.dtype, &shape)).transpose()?;
        let parts: Vec<_> =
            items.iter().filter_map(|item| item.as_ref().or(zeros.as_ref())).cloned().collect();
        shape.insert(0, items.len());
        Value::joined(self.dtype, shape, &parts)
    }

    /// `items` joined along their first axis, and their sizes on it. `row` describes the other
    /// axes, and `gap_size` gives the size of the element at a position that was never set.
    pub fn concat(
        &self,
        items: &[Option<Value>],
        row: &PartialShape,
        gap_size: impl Fn(usize) -> Result<usize>,
    ) -> Result<Values> {
        let mut row = row.merge(&without_leading(&self.element_shape)?)?;
        for item in items.iter().flatten() {
            row = row.merge(&without_leading(&item.shape().into())?)?;
        }
        let row = fully_known(&row)?;
        let with_rows = |rows: usize| [&[rows], &row[..]].concat();
        let part = |(position, item): (usize, &Option<Value>)| match item {
            Some(item) => Ok(item.clone()),
            None => Value::zeros(self.dtype, with_rows(gap_size(position)?)),
        };
        let parts = items.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?;
        let sizes: Vec<i64> = parts.iter().map(|part| part.shape()[0] as i64).collect();
        let total = parts.iter().fold(0, |sum, part| part.shape()[0].saturating_add(sum));
        Ok(smallvec![Value::joined(self.dtype, with_rows(total), &parts)?, Value::vector(&sizes)?])
    }
}
