//! Gathering elements into batches and windows, and taking batches apart.

use std::collections::VecDeque;

use super::dataset::{Cardinality, Dataset, Pull, Stream};
use super::sequence::Slices;
use super::{dataset_op, elements};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    dataset_op(
        "BatchDataset",
        "input_dataset: variant, batch_size: int64 -> handle: variant",
        elements!(),
        batch,
    ),
    dataset_op(
        "BatchDatasetV2",
        "input_dataset: variant, batch_size: int64, drop_remainder: bool -> handle: variant",
        elements!("parallel_copy: bool = false"),
        batch,
    ),
    dataset_op(
        "ParallelBatchDataset",
        "input_dataset: variant, batch_size: int64, num_parallel_calls: int64, drop_remainder: bool \
         -> handle: variant",
        elements!("parallel_copy: bool = false; deterministic: string = 'default'"),
        batch,
    ),
    dataset_op(
        "PaddedBatchDatasetV2",
        "input_dataset: variant, batch_size: int64, padded_shapes: N*int64, \
         padding_values: Toutput_types, drop_remainder: bool -> handle: variant",
        "parallel_copy: bool = false; Toutput_types: list(type) >= 1; output_shapes: list(shape) >= 1; \
         N: int >= 1; metadata: string = ''",
        batch,
    ),
    dataset_op("UnbatchDataset", "input_dataset: variant -> handle: variant", elements!(), unbatch),
    dataset_op(
        "WindowDataset",
        "input_dataset: variant, size: int64, shift: int64, stride: int64, drop_remainder: bool \
         -> handle: variant",
        elements!(),
        window,
    ),
];

/// What one component is padded to, and with. An unknown size is the largest in the batch.
#[derive(Clone)]
struct Padding {
    shape: PartialShape,
    filler: Value,
}

fn batch(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, size) = (Stream::new(cx.input(0))?, cx.input(1).to_i64()?);
    ensure!(size > 0, "'batch_size' must be positive, but is {size}");
    let drops_rest = cx.list("drop_remainder").map_or(Ok(0), |flag| flag[0].to_i64())? != 0;
    let [shapes, fillers] =
        ["padded_shapes", "padding_values"].map(|it| cx.list(it).unwrap_or_default());
    let padding = |(shape, filler): (&Value, &Value)| {
        Ok(Padding { shape: PartialShape::from_i64s(&shape.to_i64s()?)?, filler: filler.clone() })
    };
    let paddings = shapes.iter().zip(fillers).map(padding).collect::<Result<Vec<_>>>()?;
    let batches =
        |count: u64| if drops_rest { count / size as u64 } else { count.div_ceil(size as u64) };
    Dataset::output(input.cardinality.map(batches), move |pull| {
        let elements = input.take(size as usize, pull)?;
        if elements.is_empty() || drops_rest && elements.len() < size as usize {
            return Ok(None);
        }
        let stacked = |(component, parts)| match paddings.get::<usize>(component) {
            Some(padding) => stack(&padding.apply(parts, pull)?),
            None => stack(&parts),
        };
        components(&elements)?.into_iter().enumerate().map(stacked).collect::<Result<_>>().map(Some)
    })
}

/// For each component, its tensor in each of the elements.
fn components<'a>(elements: impl IntoIterator<Item = &'a Values>) -> Result<Vec<Vec<Value>>> {
    let mut elements = elements.into_iter().peekable();
    let mut components = vec![Vec::new(); elements.peek().map_or(0, |first| first.len())];
    for element in elements {
        ensure!(
            element.len() == components.len(),
            "the elements differ in their number of tensors"
        );
        components.iter_mut().zip(element).for_each(|(parts, part)| parts.push(part.clone()));
    }
    Ok(components)
}

/// Each component of a window is a dataset.
fn window(cx: &mut HostCall<'_>) -> Result<Values> {
    let positive = |input: usize| {
        let number = usize::try_from(cx.input(input).to_i64()?).ok().filter(|&number| number > 0);
        number.ok_or_else(|| err!("'{}' must be positive", cx.call.input_name(input)))
    };
    let (size, shift, stride) = (positive(1)?, positive(2)?, positive(3)?);
    let (span, drops_rest) =
        ((size - 1).saturating_mul(stride).saturating_add(1), cx.input(4).to_i64()? != 0);
    let (mut input, mut held, mut passed) = (Stream::new(cx.input(0))?, VecDeque::new(), 0);
    let windows = |count: u64| {
        count.saturating_sub(if drops_rest { span as u64 - 1 } else { 0 }).div_ceil(shift as u64)
    };
    Dataset::output(input.cardinality.map(windows), move |pull| {
        let mut ahead = 0..std::mem::replace(&mut passed, shift);
        while ahead.next().is_some() && (held.pop_front().is_some() || input.next(pull)?.is_some())
        {
        }
        held.extend(input.take(span - held.len(), pull)?);
        if held.is_empty() || drops_rest && held.len() < span {
            return Ok(None);
        }
        let dataset = |parts: Vec<Value>| {
            let (count, mut parts) = (Cardinality::Finite(parts.len() as u64), parts.into_iter());
            Ok(Dataset::output(count, move |_| Ok(parts.next().map(|part| smallvec![part])))?
                .remove(0))
        };
        components(held.iter().step_by(stride))?
            .into_iter()
            .map(dataset)
            .collect::<Result<_>>()
            .map(Some)
    })
}

fn stack(parts: &[Value]) -> Result<Value> {
    let first = &parts[0];
    if let Some(other) = parts.iter().find(|part| part.shape() != first.shape()) {
        bail!("cannot batch tensors of different shapes: {first} and {other}");
    }
    Value::joined(first.dtype(), [&[parts.len()], &first.shape()[..]].concat(), parts)
}

impl Padding {
    fn apply(&self, parts: Vec<Value>, pull: Pull<'_>) -> Result<Vec<Value>> {
        let (shape, dims) = (&self.shape, self.shape.dims().unwrap_or_default());
        for part in &parts {
            let mut sizes = part.shape().iter().zip(dims);
            let fits = sizes.all(|(&size, dim)| dim.is_none_or(|dim| size <= dim));
            ensure!(
                fits && part.shape().rank() == dims.len(),
                DataLoss,
                "cannot pad {part} to {shape}"
            );
        }
        let largest = |axis: usize| parts.iter().map(|part| part.shape()[axis]).max().unwrap_or(0);
        let target: Shape =
            (0..dims.len()).map(|axis| dims[axis].unwrap_or_else(|| largest(axis))).collect();
        let pad = |part: Value| {
            if *part.shape() == target {
                return Ok(part);
            }
            let sizes = target.iter().zip(part.shape().iter());
            let amounts = Vec::from_iter(sizes.flat_map(|(to, from)| [0, (to - from) as i64]));
            let inputs =
                smallvec![part, Value::from_slice([dims.len(), 2], &amounts)?, self.filler.clone()];
            Ok(pull.host.run("PadV2", &attrs! {}, inputs)?.swap_remove(0))
        };
        parts.into_iter().map(pad).collect()
    }
}

fn unbatch(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, mut slices) = (Stream::new(cx.input(0))?, Slices::default());
    let is_endless = input.cardinality == Cardinality::Infinite;
    Dataset::output(
        if is_endless { Cardinality::Infinite } else { Cardinality::Unknown },
        move |pull| {
            loop {
                if let Some(element) = slices.next()? {
                    return Ok(Some(element));
                }
                let Some(batch) = input.next(pull)? else { return Ok(None) };
                slices = Slices::of(batch)?;
            }
        },
    )
}
