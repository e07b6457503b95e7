//! Reordering, reshaping, cutting and joining sparse tensors.

use super::coo::{self, Coordinates};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SparseReorder",
        "input_indices: int64, input_values: T, input_shape: int64 \
         -> output_indices: int64, output_values: T",
        "T: type",
    )
    .infer(|cx| coo::check(cx, [0, 1, 2]).map(coo::shapes))
    .host(|cx| {
        let mut outputs = in_order(&Coordinates::read(cx.input(0), cx.input(2))?, cx.input(1))?;
        outputs.truncate(2);
        Ok(outputs)
    }),
    Op::new(
        "SparseReshape",
        "input_indices: int64, input_shape: int64, new_shape: int64 \
         -> output_indices: int64, output_shape: int64",
        "",
    )
    .infer(|cx| {
        coo::check_rank(cx, 0, 1)?;
        let [rank] = cx.dims(2)?;
        Ok(smallvec![[cx.shape(0).dim(0), rank].into(), [rank].into()])
    })
    .host(reshape),
    Op::new(
        "SparseSlice",
        "indices: int64, values: T, shape: int64, start: int64, size: int64 \
         -> output_indices: int64, output_values: T, output_shape: int64",
        "T: type",
    )
    .infer(|cx| {
        let [_, rank] = coo::check(cx, [0, 1, 2])?;
        let rank =
            infer::same_dim("the rank and the length of 'start'", rank, cx.dims::<1>(3)?[0])?;
        let rank = infer::same_dim("the rank and the length of 'size'", rank, cx.dims::<1>(4)?[0])?;
        Ok(coo::shapes([None, rank]))
    })
    .host(slice),
    Op::new(
        "SparseSplit",
        "split_dim: int64, indices: int64, values: T, shape: int64 -> \
         output_indices: num_split*int64, output_values: num_split*T, \
         output_shape: num_split*int64",
        "num_split: int >= 1; T: type",
    )
    .infer(|cx| {
        cx.check_scalar(0)?;
        let ([_, rank], parts) = (coo::check(cx, [1, 2, 3])?, cx.call.outputs.len() / 3);
        Ok(coo::shapes([None, rank]).into_iter().flat_map(|shape| vec![shape; parts]).collect())
    })
    .host(split),
    Op::new(
        "SparseConcat",
        "indices: N*int64, values: N*T, shapes: N*int64 \
         -> output_indices: int64, output_values: T, output_shape: int64",
        "concat_dim: int; N: int >= 2; T: type",
    )
    .infer(infer_concat)
    .host(concat),
];

fn in_order(entries: &Coordinates, values: &Value) -> Result<Values> {
    let order = entries.order();
    entries.taken(&order)?.with_values(values.take_rows(&order)?)
}

fn reshape(cx: &mut HostCall<'_>) -> Result<Values> {
    let (entries, mut wanted) =
        (Coordinates::read_inside(cx.input(0), cx.input(1))?, cx.input(2).to_i64s()?);
    let size = |shape: &[i64]| {
        let sizes = shape.iter().filter(|&&size| size != -1);
        let size = sizes
            .copied()
            .try_fold(1, |all: i64, size| all.checked_mul(size).filter(|_| size >= 0));
        size.ok_or_else(|| err!("{shape:?} is no valid shape"))
    };
    let (count, given) = (size(&entries.shape)?, size(&wanted)?);
    let refused = err!("cannot reshape {:?} to {wanted:?}", entries.shape);
    if let Some(open) = wanted.iter_mut().find(|size| **size == -1 && given > 0) {
        *open = count / given;
    }
    if wanted.contains(&-1) || size(&wanted)? != count {
        return Err(refused);
    }
    let (mut index, mut moved) = (wanted.clone(), Coordinates::new(wanted));
    for old in entries.iter() {
        let mut flat = old.iter().zip(&entries.shape).fold(0, |flat, (i, size)| flat * size + i);
        for (coordinate, size) in index.iter_mut().zip(&moved.shape).rev() {
            (*coordinate, flat) = (flat % size, flat / size);
        }
        moved.push(index.iter().copied())?;
    }
    Ok(smallvec![moved.indices()?, Value::vector(&moved.shape)?])
}

fn slice(cx: &mut HostCall<'_>) -> Result<Values> {
    let [indices, values, shape, start, size] = cx.args();
    let (entries, start, size) =
        (Coordinates::read(indices, shape)?, start.to_i64s()?, size.to_i64s()?);
    let is_valid = start.iter().chain(&size).all(|&number| number >= 0);
    ensure!(is_valid, "'start' and 'size' must not be negative, but are {start:?} and {size:?}");
    let sizes =
        (0..entries.rank()).map(|axis| (entries.shape[axis] - start[axis]).clamp(0, size[axis]));
    let (mut part, mut kept) = (Coordinates::new(sizes.collect()), Vec::new());
    for (entry, index) in entries.iter().enumerate() {
        let moved = index.iter().zip(&start).map(|(i, &start)| i.saturating_sub(start));
        if moved.clone().zip(&part.shape).all(|(i, &size)| (0..size).contains(&i)) {
            part.push(moved)?;
            kept.push(entry);
        }
    }
    part.with_values(values.take_rows(&kept)?)
}

fn split(cx: &mut HostCall<'_>) -> Result<Values> {
    let [axis, indices, values, shape] = cx.args();
    let entries = Coordinates::read_inside(indices, shape)?;
    let (axis, count) = (axis_index(axis.to_i64()?, entries.rank())?, cx.attrs.int("num_split")?);
    let size = entries.shape[axis];
    ensure!(count <= size, "cannot split an axis of size {size} into {count} parts");
    // The first parts each take one of the elements that are left over.
    let starts: Vec<i64> =
        (0..=count).map(|part| size / count * part + part.min(size % count)).collect();
    let empty = |bounds: &[i64]| {
        let mut shape = entries.shape.clone();
        shape[axis] = bounds[1] - bounds[0];
        (Coordinates::new(shape), Vec::new())
    };
    let mut parts: Vec<_> = starts.windows(2).map(empty).collect();
    for (entry, index) in entries.iter().enumerate() {
        let part = starts.partition_point(|&start| start <= index[axis]) - 1;
        parts[part].0.push(shifted(index, axis, -starts[part]))?;
        parts[part].1.push(entry);
    }
    let parts = parts.iter().map(|(part, kept)| part.with_values(values.take_rows(kept)?));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    Ok((0..3).flat_map(|output| parts.iter().map(move |part| part[output].clone())).collect())
}

fn shifted(index: &[i64], axis: usize, by: i64) -> impl Iterator<Item = i64> {
    index.iter().enumerate().map(move |(along, &i)| if along == axis { i + by } else { i })
}

fn infer_concat(cx: &Infer<'_>) -> Result<Shapes> {
    let (parts, mut total, mut rank) = (cx.inputs.len() / 3, Some(0), None);
    for part in 0..parts {
        let [count, other] = coo::check(cx, [part, parts + part, 2 * parts + part])?;
        total = sizes::sum(total, count);
        rank = infer::same_dim("the ranks of the parts", rank, other)?;
    }
    Ok(coo::shapes([total, rank]))
}

fn concat(cx: &mut HostCall<'_>) -> Result<Values> {
    let shapes = cx.list("shapes")?;
    let mut joined = Coordinates::new(shapes[0].to_i64s()?);
    let (axis, mut start) = (axis_index(cx.attrs.int("concat_dim")?, joined.rank())?, 0i64);
    for (indices, shape) in cx.list("indices")?.iter().zip(shapes) {
        let part = Coordinates::read_inside(indices, shape)?;
        joined.shape[axis] = part.shape[axis];
        let (ours, theirs) = (&joined.shape, &part.shape);
        ensure!(ours == theirs, "a part has shape {theirs:?}, but must have shape {ours:?}");
        let end = start.checked_add(theirs[axis]).ok_or_else(|| err!("the result is too large"))?;
        part.iter().try_for_each(|index| joined.push(shifted(index, axis, start)))?;
        start = end;
    }
    joined.shape[axis] = start;
    in_order(&joined, &Value::joined(cx.output_dtype(1), [joined.count()], cx.list("values")?)?)
}
