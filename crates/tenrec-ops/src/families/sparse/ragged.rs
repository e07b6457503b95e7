//! Ragged tensors: making ranges, picking rows and counting.
//!
//! A ragged tensor is dense values and a list of splits for each ragged axis, outermost first.
//! Row `i` holds the items `splits[i]..splits[i + 1]` of the next level.

use std::ops::Range;

use super::reduce::count_by_row;
use crate::families::array::bincount;
use crate::families::array::fill::Steps;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "RaggedRange",
        "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
        "T: {bfloat16, float32, float64, int32, int64} = int32; Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| {
        let mut rows = None;
        for input in 0..3 {
            cx.check_rank(input, 0..=1)?;
            rows = infer::same_dim("the lengths of the vectors", rows, cx.shape(input).dim(0))?;
        }
        Ok(smallvec![[sizes::sum(rows, Some(1))].into(), [None].into()])
    })
    .host(range),
    Op::new(
        "RaggedGather",
        "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, \
         indices: Tindices -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, \
         output_dense_values: Tvalues",
        "Tvalues: type; Tindices: {int32, int64}; Tsplits: {int32, int64} = int64; \
         PARAMS_RAGGED_RANK: int >= 1; OUTPUT_RAGGED_RANK: int >= 0",
    )
    .infer(infer_gather)
    .host(gather),
    Op::new(
        "RaggedBincount",
        "splits: int64, values: Tidx, size: Tidx, weights: T -> output: T",
        bincount::ATTRS,
    )
    .infer(|cx| {
        let ([splits], [_]) = (cx.dims(0)?, cx.dims(1)?);
        infer::one([splits.map(|len| len.saturating_sub(1)), bincount::infer_bins(cx, [1, 2, 3])?])
    })
    .host(|cx| {
        let splits = read_splits(cx.input(0), cx.input(1).count())?;
        let rows = Some(splits.len() as i64 - 1);
        count_by_row(cx, rows, &row_ids(&splits)?, [1, 2, 3])
    }),
];

#[derive(Clone)]
pub(super) struct Ragged {
    pub(super) splits: Vec<Vec<usize>>,
    pub(super) values: Value,
}

/// Checks the first `levels` inputs, which are splits, and the values after them.
pub(super) fn check(cx: &Infer<'_>, levels: usize) -> Result<()> {
    (0..levels).try_for_each(|level| cx.check_rank(level, 1..=1))?;
    cx.check_min_rank(levels, levels.min(1))
}

/// Splits that divide `items` among rows.
pub(crate) fn read_splits(splits: &Value, items: usize) -> Result<Vec<usize>> {
    let numbers = splits.to_i64s()?;
    ensure!(
        numbers.first() == Some(&0)
            && numbers.is_sorted()
            && numbers.last() == Some(&(items as i64)),
        "the splits must rise from 0 to {items}, but are {}",
        splits.summary(10)
    );
    Ok(numbers.into_iter().map(|number| number as usize).collect())
}

/// The splits of rows that have these lengths.
pub(crate) fn splits_of(lengths: impl ExactSizeIterator<Item = usize>) -> Result<Vec<usize>> {
    let (mut splits, mut end) = (try_with_capacity(lengths.len() + 1)?, 0usize);
    splits.push(0);
    for length in lengths {
        end = end.saturating_add(length);
        splits.push(end);
    }
    Ok(splits)
}

pub(super) fn lengths(splits: &[usize]) -> impl ExactSizeIterator<Item = usize> {
    splits.windows(2).map(|bounds| bounds[1] - bounds[0])
}

/// The row of each item.
pub(super) fn row_ids(splits: &[usize]) -> Result<Vec<usize>> {
    let mut ids = try_with_capacity(splits[splits.len() - 1])?;
    splits[1..].iter().enumerate().for_each(|(row, &end)| ids.resize(end, row));
    Ok(ids)
}

/// The splits that give the rows of a tensor the outer axes `shape` in place of its first.
pub(super) fn uniform_splits(shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    let level = |axis| splits_of(std::iter::repeat_n(shape[axis], shape[..axis].iter().product()));
    (1..shape.len()).map(level).collect()
}

impl Ragged {
    /// Reads inputs that passed [`check`].
    pub(super) fn read(splits: &[Value], values: &Value) -> Result<Ragged> {
        let mut ragged = Ragged { splits: Vec::new(), values: values.clone() };
        for level in splits.iter().rev() {
            ragged.splits.insert(0, read_splits(level, ragged.rows())?);
        }
        Ok(ragged)
    }

    /// The size of the outermost axis.
    pub(super) fn rows(&self) -> usize {
        let dense_rows = || self.values.shape().first().copied().unwrap_or(0);
        self.splits.first().map_or_else(dense_rows, |splits| splits.len() - 1)
    }

    /// The rows in `ranges`, one after another.
    pub(super) fn take(&self, mut ranges: Vec<Range<usize>>) -> Result<Ragged> {
        let listed = |ranges: &[Range<usize>]| -> Result<Vec<usize>> {
            let count = ranges.iter().fold(0, |sum: usize, range| sum.saturating_add(range.len()));
            let mut items = try_with_capacity(count)?;
            items.extend(ranges.iter().cloned().flatten());
            Ok(items)
        };
        let mut splits = Vec::new();
        for level in &self.splits {
            splits
                .push(splits_of(listed(&ranges)?.iter().map(|&row| level[row + 1] - level[row]))?);
            ranges.iter_mut().for_each(|rows| *rows = level[rows.start]..level[rows.end]);
        }
        Ok(Ragged { splits, values: self.values.take_rows(&listed(&ranges)?)? })
    }

    /// The splits, as the op's attr `Tsplits` says, and then the values.
    pub(super) fn into_outputs(self, cx: &HostCall<'_>) -> Result<Values> {
        let dtype = cx.attrs.dtype("Tsplits")?;
        let splits = self.splits.iter().map(|splits| sizes::to_vector(dtype, splits));
        splits.chain([Ok(self.values)]).collect()
    }
}

fn range(cx: &mut HostCall<'_>) -> Result<Values> {
    let rows = cx.inputs.iter().find_map(|input| input.shape().first().copied()).unwrap_or(1);
    let steps = |row: usize| {
        let bound = |input: &Value| {
            if input.shape().rank() == 0 { Ok(input.clone()) } else { input.row(row) }
        };
        Steps::new([&bound(cx.input(0))?, &bound(cx.input(1))?, &bound(cx.input(2))?])
    };
    let steps = (0..rows).map(steps).collect::<Result<Vec<_>>>()?;
    let splits = splits_of(steps.iter().map(|steps| steps.len))?;
    sizes::check_fits(cx.output_dtype(0), splits[rows])?;
    let parts = steps.iter().map(Steps::to_value).collect::<Result<Vec<_>>>()?;
    let values = Value::joined(cx.output_dtype(1), [splits[rows]], &parts)?;
    Ragged { splits: vec![splits], values }.into_outputs(cx)
}

fn infer_gather(cx: &Infer<'_>) -> Result<Shapes> {
    let (levels, wanted) = (cx.inputs.len() - 2, cx.call.outputs.len() - 1);
    check(cx, levels)?;
    if let Some(rank) = cx.shape(levels + 1).rank() {
        let given = levels + rank - 1;
        ensure!(wanted == given, "'OUTPUT_RAGGED_RANK' is {wanted}, but must be {given}");
    }
    let mut shapes: Shapes = smallvec![PartialShape::of_rank(1); wanted];
    shapes.extend(cx.shape(levels).dims().map(|dims| sizes::spliced(dims, 0..1, &[None])));
    Ok(shapes)
}

fn gather(cx: &mut HostCall<'_>) -> Result<Values> {
    let [splits @ .., values, indices] = &cx.inputs[..] else { bail!(Internal, "too few inputs") };
    let params = Ragged::read(splits, values)?;
    let row = |index| sizes::position("index", index, params.rows()).map(|row| row..row + 1);
    let mut picked =
        params.take(indices.to_i64s()?.into_iter().map(row).collect::<Result<_>>()?)?;
    if indices.shape().rank() == 0 {
        picked.splits.remove(0);
    }
    picked.splits.splice(0..0, uniform_splits(indices.shape())?);
    picked.into_outputs(cx)
}
