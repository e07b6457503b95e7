//! Updating slices by index. The functions take input positions, since variables have such ops too.

use super::backward;
use super::gather::{as_indices, ignores_bad_indices, lie_inside};
use crate::prelude::*;

const fn tensor_scatter(name: &'static str) -> Op {
    Op::new(
        name,
        "tensor: T, indices: Tindices, updates: T -> output: T",
        "T: type; Tindices: {int32, int64}; bad_indices_policy: string = ''",
    )
    .infer(|cx| infer_into(cx, cx.shape(0).clone(), [1, 2]))
    .gradient(|cx| derive(cx, &backward::tensor_scatter))
}

const fn in_place(name: &'static str) -> Op {
    Op::new(name, "x: T, i: int32, v: T -> y: T", "T: type").infer(|cx| {
        cx.dims::<1>(1)?;
        cx.check_min_rank(2, 1)?;
        check_scatter_rows(cx, [0, 1, 2])?;
        infer::like_input(cx)
    })
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "ScatterNd",
        "indices: Tindices, updates: T, shape: Tindices -> output: T",
        "T: type; Tindices: {int16, int32, int64}; bad_indices_policy: string = ''",
    )
    .reads_on_host(&["shape"])
    .infer(|cx| infer_into(cx, cx.shape_from(2)?, [0, 1]))
    .lower_one(|cx| {
        let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
        let zeros = cx.zeros(dtype, shape)?;
        scatter_nd_into(cx, zeros, [0, 1], Some(BinaryOp::Add))
    })
    .host(scatter_strings)
    .gradient(|cx| derive(cx, &backward::scatter_nd)),
    Op {
        attrs: "T: type; Tindices: {int16, int32, int64, uint16}; bad_indices_policy: string = ''",
        ..tensor_scatter("TensorScatterUpdate").lower_one(|cx| scatter_nd(cx, [0, 1, 2], None))
    },
    tensor_scatter("TensorScatterAdd")
        .lower_one(|cx| scatter_nd(cx, [0, 1, 2], Some(BinaryOp::Add))),
    tensor_scatter("TensorScatterSub")
        .lower_one(|cx| scatter_nd(cx, [0, 1, 2], Some(BinaryOp::Sub))),
    tensor_scatter("TensorScatterMax")
        .lower_one(|cx| scatter_nd(cx, [0, 1, 2], Some(BinaryOp::Max))),
    tensor_scatter("TensorScatterMin")
        .lower_one(|cx| scatter_nd(cx, [0, 1, 2], Some(BinaryOp::Min))),
    Op::new(
        "ScatterNdNonAliasingAdd",
        "input: T, indices: Tindices, updates: T -> output: T",
        "T: {numbers, bool}; Tindices: {int32, int64}; bad_indices_policy: string = ''",
    )
    .infer(|cx| check_scatter_nd(cx, [0, 1, 2]).and_then(|()| infer::like_input(cx)))
    .lower_one(|cx| scatter_nd(cx, [0, 1, 2], Some(BinaryOp::Add)))
    .gradient(|cx| derive(cx, &backward::tensor_scatter)),
    in_place("InplaceUpdate").lower_one(|cx| update_rows(cx, None)),
    in_place("InplaceAdd").lower_one(|cx| update_rows(cx, Some(BinaryOp::Add))),
    in_place("InplaceSub").lower_one(|cx| update_rows(cx, Some(BinaryOp::Sub))),
];

/// Refuses updates other than one slice of `base`, below its first `depth` axes, for each pick.
fn check_updates(base: &[Dim], depth: usize, picks: &[Dim], updates: &PartialShape) -> Result<()> {
    let rank = base.len();
    ensure!(depth <= rank, "each index has {depth} coordinates, but the target has rank {rank}");
    let wanted = spliced(base, 0..depth, picks);
    let fits = wanted.merge(updates).is_ok();
    ensure!(fits, "the updates must have shape {wanted}, but have shape {updates}");
    let has_picks = picks.iter().all(|size| size.is_some_and(|size| size > 0));
    let has_targets = !base[..depth].contains(&Some(0));
    ensure!(has_targets || !has_picks, "there are indices, but the target is empty");
    Ok(())
}

fn check_coordinates(cx: &Infer<'_>, base: &PartialShape, inputs: [usize; 2]) -> Result<()> {
    ignores_bad_indices(cx.attrs)?;
    cx.check_min_rank(inputs[0], 1)?;
    ensure!(base.rank() != Some(0), "the target must have rank 1 or more, but is a scalar");
    let [indices, updates] = inputs.map(|input| cx.shape(input));
    match (base.dims(), indices.dims()) {
        (_, Some([.., Some(0)])) if updates.count().is_none_or(|count| count == 0) => Ok(()),
        (Some(base), Some(picks @ [_])) => check_updates(base, 1, picks, updates),
        (_, Some([_, .., Some(0)])) => bail!("each index must have at least one coordinate"),
        (Some(base), Some([picks @ .., Some(depth)])) => {
            check_updates(base, *depth, picks, updates)
        }
        _ => Ok(()),
    }
}

/// Checks the inputs `[target, indices, updates]`, where the last axis of the indices holds
/// coordinates. A vector of indices counts as one coordinate each.
pub(crate) fn check_scatter_nd(cx: &Infer<'_>, inputs: [usize; 3]) -> Result<()> {
    check_coordinates(cx, cx.shape(inputs[0]), [inputs[1], inputs[2]])
}

fn infer_into(cx: &Infer<'_>, base: PartialShape, inputs: [usize; 2]) -> Result<Shapes> {
    if cx.shape(inputs[0]).count().is_some_and(|count| count > 0) {
        cx.check_min_rank(inputs[0], 2)?;
    }
    check_coordinates(cx, &base, inputs)?;
    infer::one(base)
}

/// Checks the inputs `[target, indices, updates]`, where each index names a row, and the updates
/// may be one scalar for all.
pub(crate) fn check_scatter_rows(cx: &Infer<'_>, inputs: [usize; 3]) -> Result<()> {
    cx.check_min_rank(inputs[0], 1)?;
    let [base, indices, updates] = inputs.map(|input| cx.shape(input));
    match (base.dims(), indices.dims()) {
        (Some(base), Some(picks)) if updates.rank() != Some(0) => {
            check_updates(base, 1, picks, updates)
        }
        _ => Ok(()),
    }
}

/// Emits the primitive, for `indices [count, depth]` and as many slices of updates.
pub(super) fn scatter(
    cx: &mut Emitter,
    [base, indices, updates]: [Val; 3],
    combine: Option<BinaryOp>,
    skip_negative: bool,
) -> Result<Val> {
    let (shape, dtype, picks) = (cx.shape(base), cx.dtype(base), cx.shape(indices));
    if cx.count(updates) == 0 {
        return Ok(base);
    }
    if let Some(op) = combine {
        let is_defined = match dtype {
            DType::Bool => op == BinaryOp::Add,
            DType::C64 | DType::C128 => !matches!(op, BinaryOp::Max | BinaryOp::Min),
            _ => !dtype.is_opaque(),
        };
        ensure!(is_defined, NotFound, "{op:?} is not defined for {dtype}");
        if dtype == DType::Bool {
            let [base, updates] = [cx.cast(base, DType::U8)?, cx.cast(updates, DType::U8)?];
            let numbers =
                scatter(cx, [base, indices, updates], Some(BinaryOp::Max), skip_negative)?;
            return cx.cast(numbers, dtype);
        }
    }
    let (bounds, slice) = shape.split_at(picks[1]);
    let (bounds, inner, count) = (bounds.into(), slice.iter().product(), picks[0]);
    let geometry = Scatter { bounds, inner, count, combine, skip_negative };
    cx.prim(Prim::Scatter(geometry), &[base, indices, updates], dtype, shape)
}

fn scatter_nd_into(
    cx: &mut Lower<'_>,
    base: Val,
    inputs: [usize; 2],
    combine: Option<BinaryOp>,
) -> Result<Val> {
    let [indices, updates] = inputs.map(|input| cx.input(input));
    let (picks, count) = (cx.shape(indices), cx.count(indices));
    if count == 0 {
        return Ok(base);
    }
    let depth = if picks.rank() > 1 { picks[picks.rank() - 1] } else { 1 };
    let indices = as_indices(cx, indices)?;
    let mut indices = cx.reshape(indices, [count / depth, depth])?;
    let skips = ignores_bad_indices(cx.attrs)?;
    if skips {
        let bounds = cx.shape(base);
        let inside = lie_inside(cx, indices, &bounds[..depth])?;
        indices = cx.select(inside, indices, -1.0)?;
    }
    scatter(cx, [base, indices, updates], combine, skips)
}

/// The target after the updates that [`check_scatter_nd`] has checked. Without `combine` they
/// replace what was there.
pub(crate) fn scatter_nd(
    cx: &mut Lower<'_>,
    inputs: [usize; 3],
    combine: Option<BinaryOp>,
) -> Result<Val> {
    scatter_nd_into(cx, cx.input(inputs[0]), [inputs[1], inputs[2]], combine)
}

/// `ScatterNd` of strings, for which adding is appending.
fn scatter_strings(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([indices, updates, _], shape) = (cx.args(), cx.output_shape(0)?);
    let count = shape.count();
    // Gathering the places from 1 on finds each update's, and 0 for one that is passed over.
    let mut places = try_with_capacity(count)?;
    places.extend(1..=count as i64);
    let mut texts = try_filled(Vec::new(), count + 1)?;
    if updates.count() > 0 {
        let inputs = smallvec![Value::from_slice(&shape, &places)?, indices.clone()];
        let policy = attrs! { "bad_indices_policy" => cx.attrs.str("bad_indices_policy")? };
        let places = cx.host.run("GatherNd", &policy, inputs)?[0].to_i64s()?;
        for (place, text) in places.into_iter().zip(updates.strings()?) {
            texts[place as usize].extend_from_slice(text);
        }
    }
    Ok(smallvec![Value::from_strings(shape, texts.into_iter().skip(1).map(Bytes::from).collect())?])
}

/// The target after the updates that [`check_scatter_rows`] has checked.
pub(crate) fn scatter_rows(
    cx: &mut Emitter,
    [base, indices, updates]: [Val; 3],
    combine: Option<BinaryOp>,
) -> Result<Val> {
    let shape = [&cx.shape(indices)[..], &cx.shape(base)[1..]].concat();
    let updates = cx.broadcast_to(updates, shape)?;
    let indices = as_indices(cx, indices)?;
    let indices = cx.reshape(indices, [cx.count(indices), 1])?;
    scatter(cx, [base, indices, updates], combine, false)
}

/// The `Inplace` ops, whose indices wrap around. They leave their input as it is.
fn update_rows(cx: &mut Lower<'_>, combine: Option<BinaryOp>) -> Result<Val> {
    let [base, indices, updates] = cx.args();
    let (indices, rows) = (cx.cast(indices, DType::I64)?, cx.shape(base)[0]);
    let indices = cx.binary(BinaryOp::FloorMod, indices, rows as f64)?;
    scatter_rows(cx, [base, indices, updates], combine)
}
