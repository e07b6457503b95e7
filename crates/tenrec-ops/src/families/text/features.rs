//! One feature of a batch of examples, as a dense, sparse or ragged tensor.

use super::wire::{self, Field};
use crate::prelude::*;

/// The values of one feature, with the lengths of the lists that they are nested in.
pub(super) struct Column {
    values: Value,
    /// For a sequence, how many steps each example has.
    pub steps: Option<Vec<usize>>,
    /// How many values each example or step has, or `None` if it lacks the feature.
    counts: Vec<Option<usize>>,
}

fn splits(dtype: DType, lengths: impl Iterator<Item = usize>) -> Result<Value> {
    let mut splits = vec![0];
    for length in lengths {
        splits.push(splits[splits.len() - 1] + length as i64);
    }
    Value::from_i64s(dtype, [splits.len()], &splits)
}

impl Column {
    /// Each feature is an encoded message, which lies in the example beside it.
    pub fn new<'a>(
        dtype: DType,
        features: &mut dyn Iterator<Item = (&'a Bytes, Option<&'a [u8]>)>,
        steps: Option<Vec<usize>>,
    ) -> Result<Column> {
        let (mut strings, mut floats, mut integers) =
            (Vec::new(), Vec::<[u8; 4]>::new(), Vec::new());
        let mut counts = Vec::with_capacity(features.size_hint().0);
        for (example, feature) in features {
            let (before, mut has_list) = (strings.len() + floats.len() + integers.len(), false);
            wire::fields(feature.unwrap_or_default(), |kind, list| {
                let list = match (kind, list, dtype) {
                    (1, Field::Delimited(list), DType::String)
                    | (2, Field::Delimited(list), DType::F32)
                    | (3, Field::Delimited(list), DType::I64) => list,
                    (1..=3, ..) => bail!("an example holds values that are not {dtype}"),
                    _ => return Ok(()),
                };
                has_list = true;
                wire::fields(list, |number, field| {
                    match (number, kind, field) {
                        (2.., ..) => {}
                        (_, 1, Field::Delimited(text)) => strings.push(example.slice_ref(text)),
                        (_, 2, Field::Delimited(bytes) | Field::Fixed(bytes @ [_, _, _, _]))
                            if bytes.len() % 4 == 0 =>
                        {
                            floats.extend_from_slice(bytes.as_chunks().0);
                        }
                        (_, 3, Field::Varint(number)) => integers.push(number as i64),
                        (_, 3, Field::Delimited(mut packed)) => {
                            while !packed.is_empty() {
                                integers.push(wire::varint(&mut packed)? as i64);
                            }
                        }
                        _ => bail!("an example holds a malformed list of {dtype}"),
                    }
                    Ok(())
                })
            })?;
            counts.push(has_list.then_some(strings.len() + floats.len() + integers.len() - before));
        }
        let values = match dtype {
            DType::String => Value::from_strings([strings.len()], strings)?,
            DType::F32 => Value::from_bytes(dtype, [floats.len()], floats.as_flattened())?,
            _ => Value::vector(&integers)?,
        };
        Ok(Column { values, steps, counts })
    }

    fn lengths(&self) -> impl Iterator<Item = usize> {
        self.counts.iter().map(|count| count.unwrap_or(0))
    }

    /// The values, and the splits of each level of nesting from the outermost.
    pub fn ragged(&self, dtype: DType) -> Result<Vec<Value>> {
        let outer = self.steps.iter().map(|steps| splits(dtype, steps.iter().copied()));
        [Ok(self.values.clone())]
            .into_iter()
            .chain(outer)
            .chain([splits(dtype, self.lengths())])
            .collect()
    }

    /// The indices, the values and the dense shape. Only a batch has an axis for the examples.
    pub fn sparse(&self, is_batch: bool) -> Result<Vec<Value>> {
        let widest = self.lengths().max().unwrap_or(0);
        let longest = self.steps.as_ref().map(|steps| steps.iter().copied().max().unwrap_or(0));
        let examples = self.steps.as_ref().map_or(self.counts.len(), Vec::len);
        let shape = Shape::from_iter(
            [is_batch.then_some(examples), longest, Some(widest)].into_iter().flatten(),
        );
        let (rank, shape, mut lengths) = (shape.rank(), shape.to_i64s(), self.lengths());
        let mut indices = Value::zeros(DType::I64, [self.values.count(), rank])?;
        let mut slots = indices.as_mut_slice::<i64>()?.chunks_exact_mut(rank);
        for example in 0..examples {
            let steps = self.steps.as_ref().map_or(1, |steps| steps[example]);
            for (step, length) in (0..steps).zip(&mut lengths) {
                for (position, slot) in (0..length).zip(&mut slots) {
                    // Where there is no axis for the example or the step, the next overwrites it.
                    slot[0] = example as i64;
                    slot[usize::from(is_batch)] = step as i64;
                    slot[rank - 1] = position as i64;
                }
            }
        }
        Ok(vec![indices, self.values.clone(), Value::vector(&shape)?])
    }

    /// `[examples, ..shape]`. If its first size is unknown, `default` is the scalar that pads the
    /// shorter examples. Otherwise it stands in for missing ones, unless it is empty.
    pub fn dense(&self, shape: &PartialShape, default: &Value) -> Result<Value> {
        if let Some([None, block @ ..]) = shape.dims() {
            ensure!(default.count() == 1, "the padding must be one value, but is {default}");
            return self.padded(&self.lengths().collect::<Vec<_>>(), &known(block)?, default);
        }
        let shape = shape.known().ok_or_else(|| err!("shape {shape} must be known"))?;
        let (size, total) = (shape.count(), self.values.count());
        let fits = default.count() == 0 || *default.shape() == shape;
        ensure!(fits, "the default is {default}, but must be empty or have shape {shape}");
        if self.counts.iter().all(|&count| count == Some(size)) {
            return self.values.clone().reshaped([&[self.counts.len()], &shape[..]].concat());
        }
        let (mut picks, mut next) = (try_with_capacity(self.counts.len().saturating_mul(size))?, 0);
        for (example, count) in self.counts.iter().enumerate() {
            match *count {
                None if default.count() > 0 => picks.extend(total..total + size),
                None => bail!("it has no default, but example {example} lacks it"),
                Some(count) => {
                    ensure!(count == size, "example {example} has {count} values, not {size}");
                    picks.extend(next..next + size);
                    next += size;
                }
            }
        }
        self.picked(&picks, default)?.reshaped([&[self.counts.len()], &shape[..]].concat())
    }

    /// `[examples, steps, ..shape]`, with zeros after the shorter sequences.
    pub fn dense_sequences(&self, shape: &PartialShape) -> Result<Value> {
        let shape = shape.known().ok_or_else(|| err!("shape {shape} must be known"))?;
        if let Some(count) = self.lengths().find(|&count| count != shape.count()) {
            bail!("a step has {count} values, which do not fill shape {shape}");
        }
        let steps = self.steps.as_deref().unwrap_or_default();
        if shape.count() == 0 {
            let longest = steps.iter().copied().max().unwrap_or(0);
            return self.values.clone().reshaped([&[steps.len(), longest], &shape[..]].concat());
        }
        let lengths: Vec<_> = steps.iter().map(|steps| steps * shape.count()).collect();
        self.padded(&lengths, &shape, &Value::zeros(self.values.dtype(), [])?)
    }

    /// `[rows, blocks, ..block]`, where each row takes the next of `lengths` values.
    fn padded(&self, lengths: &[usize], block: &Shape, padding: &Value) -> Result<Value> {
        let (size, longest) = (block.count(), lengths.iter().copied().max().unwrap_or(0));
        let (mut picks, mut next) = (try_with_capacity(lengths.len().saturating_mul(longest))?, 0);
        for &length in lengths {
            ensure!(length.is_multiple_of(size), "{length} values are no whole number of {block}");
            picks.extend(next..next + length);
            picks.resize(picks.len() + longest - length, self.values.count());
            next += length;
        }
        let shape = [&[lengths.len(), longest / size.max(1)], &block[..]].concat();
        self.picked(&picks, padding)?.reshaped(shape)
    }

    /// Elements of the values followed by `extra`.
    fn picked(&self, picks: &[usize], extra: &Value) -> Result<Value> {
        let (dtype, count) = (self.values.dtype(), self.values.count() + extra.count());
        Value::joined(dtype, [count], &[self.values.clone(), extra.clone()])?.take_rows(picks)
    }
}

fn known(dims: &[Dim]) -> Result<Shape> {
    dims.iter()
        .copied()
        .collect::<Option<_>>()
        .ok_or_else(|| err!("only the first size may be unknown"))
}
