//! Ragged tensors as sparse and as padded dense ones.

use super::coo::{self, Coordinates};
use super::ragged::{self, Ragged};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "RaggedTensorToSparse",
        "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T \
         -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
        "RAGGED_RANK: int >= 1; T: type; Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| {
        let levels = cx.inputs.len() - 1;
        ragged::check(cx, levels)?;
        let values = cx.shape(levels);
        Ok(coo::shapes([values.count(), sizes::sum(values.rank(), Some(levels))]))
    })
    .host(to_sparse),
    Op::new(
        "RaggedTensorToTensor",
        "shape: Tshape, values: T, default_value: T, \
         row_partition_tensors: num_row_partition_tensors*Tindex -> result: T",
        "T: type; Tindex: {int64, int32}; Tshape: {int64, int32}; \
         num_row_partition_tensors: int >= 1; row_partition_types: list(string)",
    )
    .infer(infer_to_dense)
    .host(to_dense),
];

fn to_sparse(cx: &mut HostCall<'_>) -> Result<Values> {
    let [splits @ .., values] = &cx.inputs[..] else { bail!(Internal, "too few inputs") };
    let (ragged, slice) = (Ragged::read(splits, values)?, &values.shape()[1..]);
    let widths = ragged.splits.iter().map(|splits| ragged::lengths(splits).max().unwrap_or(0));
    let shape: Shape =
        [ragged.rows()].into_iter().chain(widths).chain(slice.iter().copied()).collect();
    let (mut index, mut entries) = (shape.to_i64s(), Coordinates::new(shape.to_i64s()));
    let (mut rows, slice_size) = (vec![0; splits.len()], slice.iter().product::<usize>());
    entries.reserve(values.count())?;
    for element in 0..values.count() {
        let mut item = element;
        if !slice.is_empty() {
            sizes::unravel(element % slice_size, slice, &mut index[splits.len() + 1..]);
            item /= slice_size;
        }
        for (level, (splits, row)) in ragged.splits.iter().zip(&mut rows).enumerate().rev() {
            while splits[*row + 1] <= item {
                *row += 1;
            }
            (index[level + 1], item) = ((item - splits[*row]) as i64, *row);
        }
        index[0] = item as i64;
        entries.push(index.iter().copied())?;
    }
    entries.with_values(values.clone().reshaped([values.count()])?)
}

/// The kinds of the partitions, less the number of rows that may come before them.
fn partition_kinds(attrs: &Attrs) -> Result<Vec<&str>> {
    let (mut kinds, tensors) =
        (attrs.strs("row_partition_types")?, attrs.size("num_row_partition_tensors")?);
    ensure!(kinds.len() == tensors, "there are {tensors} partitions, but {} types", kinds.len());
    ensure!(kinds[0] != "VALUE_ROWIDS", "FIRST_DIM_SIZE must come before the first VALUE_ROWIDS");
    if kinds[0] == "FIRST_DIM_SIZE" {
        kinds.remove(0);
    }
    let are_known = kinds.iter().all(|kind| matches!(*kind, "ROW_SPLITS" | "VALUE_ROWIDS"));
    ensure!(
        are_known && !kinds.is_empty(),
        "partitions must be ROW_SPLITS or VALUE_ROWIDS: {kinds:?}"
    );
    Ok(kinds)
}

/// What the input `shape` and the shape of the values say about the result.
fn asked_shape(
    shape: Option<&Value>,
    values: &PartialShape,
    levels: usize,
) -> Result<PartialShape> {
    let asked = match shape {
        Some(shape) if shape.shape().rank() == 0 => {
            ensure!(shape.to_i64()? == -1, "a scalar 'shape' must be -1, for an unknown rank");
            PartialShape::unknown()
        }
        Some(shape) => PartialShape::from_i64s(&shape.to_i64s()?)?,
        None => PartialShape::unknown(),
    };
    let implied = values.dims().map(|dims| sizes::spliced(dims, 0..1, &vec![None; levels + 1]));
    asked.merge(&implied.unwrap_or_default()).map_err(|error| error.within("'shape' and the input"))
}

fn infer_to_dense(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_rank(0, 0..=1)?;
    cx.check_min_rank(1, 1)?;
    let levels = partition_kinds(cx.attrs)?.len();
    (cx.inputs.len() - levels..cx.inputs.len())
        .try_for_each(|input| cx.check_rank(input, 1..=1))?;
    infer::one(asked_shape(cx.value(0), cx.shape(1), levels)?)
}

/// The ragged tensor that the partitions of `RaggedTensorToTensor` describe.
fn partitioned(cx: &HostCall<'_>) -> Result<Ragged> {
    let kinds = partition_kinds(cx.attrs)?;
    let (first, mut splits) = (cx.inputs.len() - kinds.len(), Vec::<Value>::new());
    for (kind, partition) in kinds.into_iter().zip(&cx.inputs[first..]) {
        if kind == "ROW_SPLITS" {
            splits.push(partition.clone());
            continue;
        }
        let rows = match splits.last() {
            Some(outer) => outer.to_i64s()?.pop().unwrap_or(0),
            None => cx.input(3).to_i64()?,
        };
        let (ids, rows) = (partition.to_i64s()?, sizes::non_negative("the number of rows", rows)?);
        ensure!(ids.is_sorted(), "row ids must not fall, but are {}", partition.summary(10));
        let mut lengths = try_filled(0, rows)?;
        for id in ids {
            lengths[sizes::position("row id", id, rows)?] += 1;
        }
        splits.push(sizes::to_vector(DType::I64, &ragged::splits_of(lengths.into_iter())?)?);
    }
    Ragged::read(&splits, cx.input(1))
}

/// Rows that are longer than the asked shape are cut, and shorter ones padded.
fn to_dense(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([asked, values, default], ragged) = (cx.args(), partitioned(cx)?);
    let (levels, slice) = (ragged.splits.len(), Shape::from(&values.shape()[1..]));
    let asked = asked_shape(Some(asked), &values.shape().into(), levels)?;
    let widths = ragged.splits.iter().map(|splits| ragged::lengths(splits).max().unwrap_or(0));
    let sizes = [ragged.rows()].into_iter().chain(widths).enumerate();
    let outer: Shape = sizes.map(|(axis, size)| asked.dim(axis).unwrap_or(size)).collect();
    let shape = Shape::from([&outer[..], &slice].concat());
    let default =
        cx.run("BroadcastTo", smallvec![default.clone(), Value::vector(&slice.to_i64s())?]);
    let default = default.map_err(|error| error.within("'default_value'"))?;
    if shape.checked_count()? == 0 {
        return Ok(smallvec![Value::zeros(values.dtype(), shape)?]);
    }
    // The item at each place of the axes so far, if there is one.
    const NONE: usize = usize::MAX;
    let mut items = try_with_capacity(outer[0])?;
    items.extend((0..outer[0]).map(|row| if row < ragged.rows() { row } else { NONE }));
    for (splits, &width) in ragged.splits.iter().zip(&outer[1..]) {
        let rows = items;
        items = try_with_capacity(rows.len() * width)?;
        for row in rows {
            let (start, end) = if row == NONE { (0, 0) } else { (splits[row], splits[row + 1]) };
            let filled = items.len() + width;
            items.extend(start..end.min(start + width));
            items.resize(filled, NONE);
        }
    }
    let (count, mut sources) = (values.shape()[0], items);
    sources.iter_mut().for_each(|item| *item = if *item == NONE { count } else { *item });
    let slices = coo::chained(&[values, &default])?.reshaped([count + 1, slice.count()])?;
    Ok(smallvec![slices.take_rows(&sources)?.reshaped(shape)?])
}
