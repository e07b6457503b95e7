//! Picking slices by index. The functions take input positions, since variables have such ops too.

use super::backward;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "Gather",
        "params: Tparams, indices: Tindices -> output: Tparams",
        "validate_indices: bool = true; Tparams: type; Tindices: {int32, int64}",
    )
    .infer(|cx| infer_gather(cx, [0, 1], Some(0), 0))
    .lower_one(|cx| gather(cx, [0, 1], 0, 0))
    .gradient(|cx| derive(cx, &backward::gather)),
    Op::new(
        "GatherV2",
        "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
        "batch_dims: int = 0; Tparams: type; Tindices: {int16, int32, int64}; \
         Taxis: {int32, int64}",
    )
    .reads_on_host(&["axis"])
    .infer(|cx| {
        cx.check_scalar(2)?;
        infer_gather(cx, [0, 1], cx.int(2)?, cx.attrs.int("batch_dims")?)
    })
    .lower_one(|cx| gather(cx, [0, 1], cx.int(2)?, cx.attrs.int("batch_dims")?))
    .gradient(|cx| derive(cx, &backward::gather)),
    Op::new(
        "GatherNd",
        "params: Tparams, indices: Tindices -> output: Tparams",
        "Tparams: type; Tindices: {int16, int32, int64}; bad_indices_policy: string = ''",
    )
    .infer(|cx| infer_gather_nd(cx, [0, 1]))
    .lower_one(|cx| gather_nd(cx, [0, 1]))
    .gradient(|cx| derive(cx, &backward::gather_nd)),
];

/// Integers of any width as the int32 or int64 that primitives take for indices.
pub(crate) fn as_indices(cx: &mut Emitter, indices: Val) -> Result<Val> {
    if cx.dtype(indices) == DType::I64 { Ok(indices) } else { cx.cast(indices, DType::I32) }
}

fn batch_rank(batch_dims: i64, indices_rank: usize) -> Result<usize> {
    let rank = indices_rank as i64;
    let inside = (-rank..=rank).contains(&batch_dims);
    ensure!(inside, "'batch_dims' is {batch_dims}, but 'indices' has rank {rank}");
    Ok(if batch_dims < 0 { batch_dims + rank } else { batch_dims } as usize)
}

/// Checks a gather from the first of `inputs` at the indices in the second.
pub(crate) fn infer_gather(
    cx: &Infer<'_>,
    inputs: [usize; 2],
    axis: Option<i64>,
    batch_dims: i64,
) -> Result<Shapes> {
    cx.check_min_rank(inputs[0], 1)?;
    let [Some(params), Some(indices)] = inputs.map(|input| cx.shape(input).dims()) else {
        return Ok(Shapes::new());
    };
    let batch = batch_rank(batch_dims, indices.len())?;
    let Some(axis) = axis else {
        return infer::one(PartialShape::of_rank(params.len() - 1 + indices.len() - batch));
    };
    let axis = axis_index(axis, params.len())?;
    ensure!(batch <= axis, "axis {axis} must not be one of the {batch} batch axes");
    let mut params = params.to_vec();
    for (size, &other) in params.iter_mut().zip(&indices[..batch]) {
        *size = infer::same_dim("the batch sizes of 'params' and 'indices'", *size, other)?;
    }
    infer::one(spliced(&params, axis..axis + 1, &indices[batch..]))
}

/// The gather that [`infer_gather`] has checked.
pub(crate) fn gather(
    cx: &mut Lower<'_>,
    inputs: [usize; 2],
    axis: i64,
    batch_dims: i64,
) -> Result<Val> {
    let [params, indices] = inputs.map(|input| cx.input(input));
    let (source, picks) = (cx.shape(params), cx.shape(indices));
    let (axis, batch) = (axis_index(axis, source.rank())?, batch_rank(batch_dims, picks.rank())?);
    let geometry = Gather {
        batch: source[..batch].iter().product(),
        outer: source[batch..axis].iter().product(),
        bounds: [source[axis]].into(),
        inner: source[axis + 1..].iter().product(),
        count: picks[batch..].iter().product(),
    };
    let (dtype, shape) = (cx.dtype(params), cx.output_shape(0)?);
    let indices = as_indices(cx, indices)?;
    cx.prim(Prim::Gather(geometry), &[params, indices], dtype, shape)
}

/// Whether the op is to pass over indices that are out of bounds, instead of failing.
pub(super) fn ignores_bad_indices(attrs: &Attrs) -> Result<bool> {
    if !attrs.contains("bad_indices_policy") {
        return Ok(false);
    }
    match attrs.str("bad_indices_policy")? {
        "" | "DEFAULT" | "ERROR" => Ok(false),
        "IGNORE" => Ok(true),
        other => bail!("'bad_indices_policy' is '{other}', but must be DEFAULT, ERROR or IGNORE"),
    }
}

/// Whether each row of `indices [count, bounds.len()]` lies inside `bounds`, as `[count, 1]`.
pub(super) fn lie_inside(cx: &mut Emitter, indices: Val, bounds: &[usize]) -> Result<Val> {
    let indices = cx.cast(indices, DType::I64)?;
    let bounds = cx.constant(sizes::to_vector(DType::I64, bounds)?);
    let (above, below) = (cx.less_equal(0.0, indices)?, cx.less(indices, bounds)?);
    let inside = cx.binary(BinaryOp::And, above, below)?;
    cx.reduce(ReduceOp::Min, inside, &[1])
}

/// Checks a gather from the first of `inputs` at the coordinates in the second.
pub(crate) fn infer_gather_nd(cx: &Infer<'_>, inputs: [usize; 2]) -> Result<Shapes> {
    ignores_bad_indices(cx.attrs)?;
    inputs.iter().try_for_each(|&input| cx.check_min_rank(input, 1))?;
    let [Some(params), Some([picks @ .., Some(depth)])] = inputs.map(|i| cx.shape(i).dims()) else {
        return Ok(Shapes::new());
    };
    let rank = params.len();
    ensure!(*depth <= rank, "each index has {depth} coordinates, but 'params' has rank {rank}");
    infer::one(spliced(params, 0..*depth, picks))
}

/// The gather that [`infer_gather_nd`] has checked.
pub(crate) fn gather_nd(cx: &mut Lower<'_>, inputs: [usize; 2]) -> Result<Val> {
    let [params, indices] = inputs.map(|input| cx.input(input));
    let (source, mut picks, dtype) = (cx.shape(params), cx.shape(indices), cx.dtype(params));
    let (bounds, slice) = source.split_at(picks.pop().unwrap_or(0));
    let (count, inner) = (picks.count(), slice.iter().product());
    let geometry = Prim::Gather(Gather { batch: 1, outer: 1, bounds: bounds.into(), inner, count });
    let indices = as_indices(cx, indices)?;
    let slices = if bounds.is_empty() {
        cx.strided(params, View::broadcast(&[inner], 2), [count, inner])?
    } else if !ignores_bad_indices(cx.attrs)? {
        cx.prim(geometry, &[params, indices], dtype, [count, inner])?
    } else if bounds.contains(&0) {
        cx.zeros(dtype, [count, inner])?
    } else {
        let indices = cx.reshape(indices, [count, bounds.len()])?;
        let inside = lie_inside(cx, indices, bounds)?;
        let indices = cx.select(inside, indices, 0.0)?;
        let slices = cx.prim(geometry, &[params, indices], dtype, [count, inner])?;
        let zero = cx.zeros(dtype, [])?;
        cx.select(inside, slices, zero)?
    };
    Ok(slices)
}
