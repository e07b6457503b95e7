//! Datasets of tensors and of numbers, and those that only pick and combine the elements of others.

use super::dataset::Cardinality::{self, Finite, Infinite, Unknown};
use super::dataset::{Dataset, Element, Stream};
use super::iterator::DECLARED;
use super::{dataset_op, elements};
use crate::prelude::*;

const COUNTED: &str = "input_dataset: variant, count: int64 -> handle: variant";

pub(super) const OPS: &[Op] = &[
    dataset_op(
        "TensorDataset",
        "components: Toutput_types -> handle: variant",
        "Toutput_types: list(type) >= 1; output_shapes: list(shape) >= 1; metadata: string = ''",
        |cx| {
            let mut element = Some(cx.inputs.clone());
            Dataset::output(Finite(1), move |_| Ok(element.take()))
        },
    )
    .stateful(),
    dataset_op(
        "TensorSliceDataset",
        "components: Toutput_types -> handle: variant",
        "Toutput_types: list(type) >= 1; output_shapes: list(shape) >= 1; is_files: bool = false; \
         metadata: string = ''; replicate_on_split: bool = false",
        |cx| {
            let mut slices = Slices::of(cx.inputs.clone())?;
            Dataset::output(Finite(slices.rows.len() as u64), move |_| slices.next())
        },
    )
    .stateful(),
    dataset_op(
        "RangeDataset",
        "start: int64, stop: int64, step: int64 -> handle: variant",
        elements!("replicate_on_split: bool = false"),
        range,
    )
    .stateful(),
    dataset_op("TakeDataset", COUNTED, elements!(), take),
    dataset_op("SkipDataset", COUNTED, elements!(), skip),
    dataset_op("RepeatDataset", COUNTED, elements!(), repeat),
    dataset_op(
        "ZipDataset",
        "input_datasets: N*variant -> handle: variant",
        elements!("N: int >= 1"),
        zip,
    ),
    dataset_op(
        "ConcatenateDataset",
        "input_dataset: variant, another_dataset: variant -> handle: variant",
        elements!(),
        concatenate,
    ),
    dataset_op(
        "PrefetchDataset",
        "input_dataset: variant, buffer_size: int64 -> handle: variant",
        elements!("slack_period: int = 0; legacy_autotune: bool = true; buffer_size_min: int = 0"),
        unchanged_dataset,
    ),
    dataset_op(
        "OptionsDataset",
        "input_dataset: variant -> handle: variant",
        elements!("serialized_options: string"),
        unchanged_dataset,
    ),
    // `enumerate` asks for a rewrite that matters only where workers share a dataset.
    dataset_op(
        "RewriteDataset",
        "input_dataset: variant, rewrite_name: string -> handle: variant",
        DECLARED,
        unchanged_dataset,
    ),
    dataset_op(
        "DatasetCardinality",
        "input_dataset: variant -> cardinality: int64",
        "cardinality_options: string = ''",
        |cx| {
            Ok(smallvec![Value::scalar(match Dataset::of(cx.input(0))?.cardinality {
                Finite(count) => i64::try_from(count).unwrap_or(-1),
                Infinite => -1,
                Unknown => -2,
            })?])
        },
    ),
];

/// The rows of tensors that have equally many.
#[derive(Clone, Default)]
pub(super) struct Slices {
    tensors: Values,
    rows: std::ops::Range<usize>,
}

impl Slices {
    pub fn of(tensors: Values) -> Result<Slices> {
        let mut counts = tensors.iter().map(|tensor| tensor.shape().first().copied());
        let count = counts.next().flatten().filter(|&first| counts.all(|it| it == Some(first)));
        let count =
            count.ok_or_else(|| err!("the tensors to slice must have a first axis of one size"))?;
        Ok(Slices { tensors, rows: 0..count })
    }

    pub fn next(&mut self) -> Element {
        self.rows.next().map(|row| self.tensors.iter().map(|it| it.row(row)).collect()).transpose()
    }
}

fn unchanged_dataset(cx: &mut HostCall<'_>) -> Result<Values> {
    Dataset::of(cx.input(0)).map(|_| smallvec![cx.input(0).clone()])
}

fn range(cx: &mut HostCall<'_>) -> Result<Values> {
    let (start, stop, step) = (cx.input(0).to_i64()?, cx.input(1).to_i64()?, cx.input(2).to_i64()?);
    ensure!(step != 0, "'step' must not be 0");
    let distance = if (start < stop) == (step > 0) { start.abs_diff(stop) } else { 0 };
    let mut positions = 0..distance.div_ceil(step.unsigned_abs());
    // `enumerate` and `counter` count to the largest integer, which stands for no end.
    let cardinality = if stop == i64::MAX && step > 0 { Infinite } else { Finite(positions.end) };
    let dtype = cx.attrs.dtypes("output_types")?[0];
    Dataset::output(cardinality, move |_| {
        let Some(position) = positions.next() else { return Ok(None) };
        let number = start.wrapping_add(step.wrapping_mul(position as i64));
        Ok(Some(smallvec![Value::from_i64s(dtype, [], &[number])?]))
    })
}

/// The input, and its count unless that is negative and so means all.
fn counted(cx: &HostCall<'_>) -> Result<(Stream, Option<u64>)> {
    Ok((Stream::new(cx.input(0))?, cx.input(1).to_i64()?.try_into().ok()))
}

fn take(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, count) = counted(cx)?;
    let mut left = 0..count.unwrap_or(u64::MAX);
    Dataset::output(input.cardinality.min(count.map_or(Infinite, Finite)), move |pull| {
        left.next().map_or(Ok(None), |_| input.next(pull))
    })
}

fn skip(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, Some(count)) = counted(cx)? else {
        return Dataset::output(Finite(0), |_| Ok(None));
    };
    let mut skipped = 0..count;
    Dataset::output(input.cardinality.map(|all| all.saturating_sub(count)), move |pull| {
        while skipped.next().is_some() && input.next(pull)?.is_some() {}
        input.next(pull)
    })
}

fn repeat(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut input, count) = counted(cx)?;
    let cardinality = match (input.cardinality, count) {
        (Finite(0), _) | (_, Some(0)) => return Dataset::output(Finite(0), |_| Ok(None)),
        (once, Some(count)) => once.map(|once| once.saturating_mul(count)),
        (_, None) => Infinite,
    };
    let mut repeats = 1..count.unwrap_or(u64::MAX);
    Dataset::output(cardinality, move |pull| match input.next(pull)? {
        // A pass without elements ends it.
        None if repeats.next().is_some() => {
            input = input.clone();
            input.next(pull)
        }
        element => Ok(element),
    })
}

fn zip(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut inputs = cx.inputs.iter().map(Stream::new).collect::<Result<Vec<_>>>()?;
    let cardinality = inputs.iter().map(|input| input.cardinality).fold(Infinite, Cardinality::min);
    Dataset::output(cardinality, move |pull| {
        let mut element = Values::new();
        for input in &mut inputs {
            let Some(part) = input.next(pull)? else { return Ok(None) };
            element.extend(part);
        }
        Ok(Some(element))
    })
}

fn concatenate(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut first, mut second) = (Stream::new(cx.input(0))?, Stream::new(cx.input(1))?);
    let cardinality = match (first.cardinality, second.cardinality) {
        (Finite(first), Finite(second)) => Finite(first.saturating_add(second)),
        (Infinite, _) | (_, Infinite) => Infinite,
        _ => Unknown,
    };
    Dataset::output(cardinality, move |pull| {
        first.next(pull)?.map_or_else(|| second.next(pull), |element| Ok(Some(element)))
    })
}
