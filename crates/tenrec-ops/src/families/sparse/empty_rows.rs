//! Giving each row of a sparse or ragged tensor at least one entry.

use super::coo;
use crate::prelude::*;

const GRADIENT: Op = Op::new(
    "SparseFillEmptyRowsGrad",
    "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
    "T: type",
)
.infer(|cx| {
    cx.dims::<1>(1)?;
    Ok(smallvec![cx.dims::<1>(0)?.into(), PartialShape::scalar()])
})
.host(fill_grad);

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SparseFillEmptyRows",
        "indices: int64, values: T, dense_shape: int64, default_value: T -> output_indices: int64, \
         output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
        "T: type",
    )
    .infer(|cx| {
        let [count, rank] = coo::check(cx, [0, 1, 2])?;
        ensure!(rank != Some(0), "a scalar has no rows");
        infer_fill(cx, [None, rank].into(), count)
    })
    .host(fill),
    Op::new(
        "RaggedFillEmptyRows",
        "value_rowids: int64, values: T, nrows: int64, default_value: T -> \
         output_value_rowids: int64, output_values: T, empty_row_indicator: bool, \
         reverse_index_map: int64",
        "T: type",
    )
    .infer(|cx| {
        cx.check_scalar(2)?;
        let ([rows], [values]) = (cx.dims(0)?, cx.dims(1)?);
        infer_fill(
            cx,
            [None].into(),
            infer::same_dim("the numbers of ids and values", rows, values)?,
        )
    })
    .host(fill),
    GRADIENT,
    GRADIENT.alias("RaggedFillEmptyRowsGrad"),
];

fn infer_fill(cx: &Infer<'_>, indices: PartialShape, count: Dim) -> Result<Shapes> {
    cx.check_scalar(3)?;
    Ok(smallvec![indices, [None].into(), [None].into(), [count].into()])
}

/// The entries come out by row, and keep their order within each.
fn fill(cx: &mut HostCall<'_>) -> Result<Values> {
    let [indices, values, shape, default] = cx.args();
    let (rank, count, old) = (shape.count(), values.count(), indices.as_slice::<i64>()?);
    let rows = sizes::non_negative("the number of rows", shape.as_slice::<i64>()?[0])?;
    let mut cursors = try_filled(0usize, rows)?;
    for index in old.chunks(rank) {
        cursors[sizes::position("row", index[0], rows)?] += 1;
    }
    let mut shape = indices.shape().clone();
    shape[0] = cursors.iter().map(|&len| len.max(1)).sum();
    let (mut sources, mut is_empty) = (try_filled(count, shape[0])?, try_with_capacity(rows)?);
    let mut filled = Value::zeros(DType::I64, shape)?;
    let (new, mut start) = (filled.as_mut_slice::<i64>()?, 0);
    for (row, cursor) in (0..).zip(&mut cursors) {
        new[start * rank] = row;
        is_empty.push(*cursor == 0);
        (*cursor, start) = (start, start + (*cursor).max(1));
    }
    let mut places = try_with_capacity(count)?;
    for (entry, index) in old.chunks(rank).enumerate() {
        let place = &mut cursors[index[0] as usize];
        new[*place * rank..][..rank].copy_from_slice(index);
        sources[*place] = entry;
        places.push(*place as i64);
        *place += 1;
    }
    let values = coo::chained(&[values, default])?.take_rows(&sources)?;
    Ok(smallvec![filled, values, Value::from_bools([rows], &is_empty)?, Value::vector(&places)?])
}

fn fill_grad(cx: &mut HostCall<'_>) -> Result<Values> {
    let [places, gradients] = cx.args();
    let place = |place: i64| sizes::position("position", place, gradients.count());
    let places = places.to_i64s()?.into_iter().map(place).collect::<Result<Vec<_>>>()?;
    let mut is_default = try_filled(true, gradients.count())?;
    places.iter().for_each(|&place| is_default[place] = false);
    let defaults: Vec<usize> = (0..is_default.len()).filter(|&place| is_default[place]).collect();
    let sum = cx.run("Sum", smallvec![gradients.take_rows(&defaults)?, Value::scalar(0)?])?;
    Ok(smallvec![gradients.take_rows(&places)?, sum])
}
