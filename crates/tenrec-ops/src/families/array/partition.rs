//! Dealing slices out by index and putting them together again, and flat indices as coordinates.

use super::backward;
use crate::prelude::*;

const STITCH: Op =
    Op::new("DynamicStitch", "indices: N*int32, data: N*T -> merged: T", "N: int >= 1; T: type")
        .infer(infer_stitch)
        .host(stitch)
        .gradient(|cx| derive(cx, &backward::stitch));

pub(super) const OPS: &[Op] = &[
    Op::new(
        "DynamicPartition",
        "data: T, partitions: int32 -> outputs: num_partitions*T",
        "num_partitions: int >= 1; T: type",
    )
    .infer(|cx| Ok(smallvec![slices_shape(cx, 0, 1)?; cx.call.outputs.len()]))
    .host(partition)
    .gradient(|cx| derive(cx, &backward::partition)),
    STITCH,
    STITCH.alias("ParallelDynamicStitch"),
    Op::new(
        "UnravelIndex",
        "indices: Tidx, dims: Tidx -> output: Tidx",
        "Tidx: {int32, int64} = int32",
    )
    .infer(|cx| {
        cx.check_rank(0, 0..=1)?;
        let rank = cx.dims::<1>(1)?;
        Ok(cx.shape(0).dims().map(|dims| spliced(dims, 0..0, &rank)).into_iter().collect())
    })
    .host(unravel_index),
];

/// The shape of any number of the slices of `data`, which has one for each of `indices`.
fn slices_shape(cx: &Infer<'_>, data: usize, indices: usize) -> Result<PartialShape> {
    let (data, indices) = (cx.shape(data), cx.shape(indices));
    let (Some(dims), Some(rank)) = (data.dims(), indices.rank()) else {
        return Ok(PartialShape::unknown());
    };
    let leading: PartialShape = dims.iter().take(rank).copied().collect();
    let fits = leading.merge(indices).is_ok();
    ensure!(fits, "the data's shape, {data}, must start with that of its indices, {indices}");
    Ok(spliced(dims, 0..rank, &[None]))
}

/// `data` with a row for each of `indices`.
fn as_rows(data: &Value, indices: &Value) -> Result<Value> {
    data.clone().reshaped([&[indices.count()], &data.shape()[indices.shape().rank()..]].concat())
}

fn partition(cx: &mut HostCall<'_>) -> Result<Values> {
    let [data, partitions] = cx.args();
    let mut members = vec![Vec::new(); cx.call.outputs.len()];
    for (row, partition) in partitions.to_i64s()?.into_iter().enumerate() {
        members[sizes::position("partition", partition, cx.call.outputs.len())?].push(row);
    }
    let data = as_rows(data, partitions)?;
    members.iter().map(|rows| data.take_rows(rows)).collect()
}

fn infer_stitch(cx: &Infer<'_>) -> Result<Shapes> {
    let parts = cx.inputs.len() / 2;
    let merge = |shape: PartialShape, part| shape.merge(&slices_shape(cx, parts + part, part)?);
    infer::one((0..parts).try_fold(PartialShape::unknown(), merge)?)
}

/// The last slice for an index wins, and a row that no index names is zero.
fn stitch(cx: &mut HostCall<'_>) -> Result<Values> {
    let (indices, data) = (cx.list("indices")?, cx.list("data")?);
    let count = indices.iter().map(Value::count).sum();
    let targets = Value::joined(DType::I32, [count], indices)?.to_i64s()?;
    let len = targets.iter().max().map_or(0, |&last| last.max(-1) + 1) as usize;
    let mut sources = try_filled(count, len)?;
    for (source, &target) in targets.iter().enumerate() {
        sources[sizes::position("index", target, len)?] = source;
    }
    let (dtype, slice) = (data[0].dtype(), &data[0].shape()[indices[0].shape().rank()..]);
    let parts = [data, &[Value::zeros(dtype, slice)?]].concat();
    Ok(smallvec![
        Value::joined(dtype, [&[count + 1], slice].concat(), &parts)?.take_rows(&sources)?
    ])
}

fn unravel_index(cx: &mut HostCall<'_>) -> Result<Values> {
    let (indices, shape) = (cx.input(0).to_i64s()?, Shape::from_i64s(&cx.input(1).to_i64s()?)?);
    let result = cx.output_shape(0)?;
    let (mut columns, mut coordinates) = (try_filled(0, result.count())?, shape.to_i64s());
    for (at, &index) in indices.iter().enumerate() {
        sizes::unravel(sizes::position("index", index, shape.count())?, &shape, &mut coordinates);
        let column = columns.iter_mut().skip(at).step_by(indices.len());
        column.zip(&coordinates).for_each(|(slot, &coordinate)| *slot = coordinate);
    }
    Ok(smallvec![Value::from_i64s(cx.output_dtype(0), result, &columns)?])
}
