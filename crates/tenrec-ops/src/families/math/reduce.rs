//! Totals over axes, the positions of extremes, and running totals.

use tenrec_core::prim::{Scan, ScanOp};

use super::backward;
use super::unary::conjugate;
use crate::families::array::sizes::distinct_axes;
use crate::prelude::*;

const NUMBERS: &str = "keep_dims: bool = false; T: {numbers}; Tidx: {int32, int64} = int32";
const ORDERED: &str =
    "keep_dims: bool = false; T: {reals, quantized}; Tidx: {int32, int64} = int32";

const fn reduction(name: &'static str, attrs: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "input: T, reduction_indices: Tidx -> output: T", attrs)
        .reads_on_host(&["reduction_indices"])
        .infer(reduced_shape)
        .lower_one(lower)
}

const fn logical(name: &'static str, lower: LowerOneFn) -> Op {
    Op {
        arguments: "input: bool, reduction_indices: Tidx -> output: bool",
        ..reduction(name, "keep_dims: bool = false; Tidx: {int32, int64} = int32", lower)
    }
}

const fn search(name: &'static str, attrs: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "input: T, dimension: Tidx -> output: output_type", attrs)
        .reads_on_host(&["dimension"])
        .infer(position_shape)
        .lower_one(lower)
}

const fn running(name: &'static str, lower: LowerOneFn) -> Op {
    let attrs = "exclusive: bool = false; reverse: bool = false; T: {numbers}; \
                 Tidx: {int32, int64} = int32";
    Op::new(name, "x: T, axis: Tidx -> out: T", attrs)
        .reads_on_host(&["axis"])
        .infer(|cx| single_axis(cx).and_then(|_| infer::like_input(cx)))
        .lower_one(lower)
}

pub(super) const OPS: &[Op] = &[
    reduction("Sum", NUMBERS, |cx| reduce(cx, ReduceOp::Sum))
        .gradient(|cx| derive(cx, &|f| Ok(vec![Some(spread(f, f.upstream))]))),
    reduction("Mean", NUMBERS, |cx| reduce(cx, ReduceOp::Mean))
        .gradient(|cx| derive(cx, &mean_gradient)),
    reduction("Prod", NUMBERS, |cx| reduce(cx, ReduceOp::Product))
        .gradient(|cx| derive(cx, &product_gradient)),
    reduction("Max", ORDERED, |cx| reduce(cx, ReduceOp::Max))
        .gradient(|cx| derive(cx, &extreme_gradient)),
    reduction("Min", ORDERED, |cx| reduce(cx, ReduceOp::Min))
        .gradient(|cx| derive(cx, &extreme_gradient)),
    reduction("EuclideanNorm", NUMBERS, euclidean_norm).gradient(|cx| {
        derive(cx, &|f| Ok(vec![Some(f.inputs[0] * spread(f, f.upstream / f.output))]))
    }),
    logical("All", |cx| reduce(cx, ReduceOp::Min)),
    logical("Any", |cx| reduce(cx, ReduceOp::Max)),
    search(
        "ArgMax",
        "T: {reals, quantized, bool}; Tidx: {int16, int32, int64} = int32; \
         output_type: {int16, uint16, int32, int64} = int64",
        |cx| find(cx, ReduceOp::ArgMax),
    ),
    search(
        "ArgMin",
        "T: {reals, quantized, bool}; Tidx: {int32, int64} = int32; \
         output_type: {int32, int64} = int64",
        |cx| find(cx, ReduceOp::ArgMin),
    ),
    running("Cumsum", |cx| scan(cx, ScanOp::Sum)).gradient(|cx| derive(cx, &backward::cumsum)),
    running("Cumprod", |cx| scan(cx, ScanOp::Product))
        .gradient(|cx| derive(cx, &backward::cumprod)),
    Op {
        attrs: "exclusive: bool = false; reverse: bool = false; T: {floats}; \
                Tidx: {int32, int64} = int32",
        ..running("CumulativeLogsumexp", |cx| scan(cx, ScanOp::LogSumExp))
            .gradient(|cx| derive(cx, &backward::cumulative_logsumexp))
    },
];

fn reduced_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let keep_dims = cx.attrs.bool("keep_dims")?;
    let Some(indices) = cx.ints(1)? else {
        let dropped = if keep_dims { Some(0) } else { cx.shape(1).count() };
        let rank = dropped.and_then(|dropped| dims.len().checked_sub(dropped));
        return Ok(rank.map(PartialShape::of_rank).into_iter().collect());
    };
    let axes = distinct_axes(&indices, dims.len())?;
    let size = |(axis, &dim): (usize, &Dim)| match axes.contains(&axis) {
        true => keep_dims.then_some(Some(1)),
        false => Some(dim),
    };
    infer::one(dims.iter().enumerate().filter_map(size).collect::<PartialShape>())
}

/// Reduces `x`, which is shaped like the first input, over the axes that the second one lists.
fn over_axes(cx: &mut Lower<'_>, op: ReduceOp, x: Val) -> Result<Val> {
    let axes = distinct_axes(&cx.ints(1)?, cx.rank(x))?;
    cx.reduce(op, x, &axes)
}

fn reduce(cx: &mut Lower<'_>, op: ReduceOp) -> Result<Val> {
    over_axes(cx, op, cx.input(0))
}

fn euclidean_norm(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x], dtype) = (cx.args(), cx.output_dtype(0));
    let x = if dtype.real().is_float() { cx.widen(x)? } else { cx.cast(x, DType::F64)? };
    let mirrored = conjugate(cx, x)?;
    let squares = cx.mul(x, mirrored)?;
    let sum = over_axes(cx, ReduceOp::Sum, squares)?;
    let norm = cx.unary(UnaryOp::Sqrt, sum)?;
    cx.cast(norm, dtype)
}

/// The axis of the first input that the second one names, if both are known.
fn single_axis(cx: &Infer<'_>) -> Result<Option<usize>> {
    cx.check_scalar(1)?;
    cx.check_min_rank(0, 1)?;
    cx.int(1)?.zip(cx.shape(0).rank()).map(|(axis, rank)| axis_index(axis, rank)).transpose()
}

fn position_shape(cx: &Infer<'_>) -> Result<Shapes> {
    // As in TensorFlow, a graph may hold the search of a scalar as long as it never runs.
    if cx.shape(0).rank() == Some(0) {
        return infer::scalars(cx);
    }
    let axis = single_axis(cx)?;
    let Some(mut dims) = cx.shape(0).dims().map(<[Dim]>::to_vec) else { return Ok(Shapes::new()) };
    let Some(axis) = axis else { return infer::one(PartialShape::of_rank(dims.len() - 1)) };
    if let Some(len) = dims.remove(axis) {
        ensure!(len > 0, "axis {axis} is empty, so it has no extreme");
        let dtype = cx.call.outputs[0].dtype;
        let bits = 8 * dtype.size() as u32 - u32::from(!dtype.is_unsigned());
        ensure!((len as u64 - 1) >> bits == 0, "{dtype} cannot number {len} positions");
    }
    infer::one(PartialShape::from_iter(dims))
}

fn find(cx: &mut Lower<'_>, op: ReduceOp) -> Result<Val> {
    ensure!(cx.rank(cx.input(0)) > 0, "'input' must have rank 1 or more, but is a scalar");
    let (positions, dtype) = (over_axes(cx, op, cx.input(0))?, cx.output_dtype(0));
    cx.cast(positions, dtype)
}

fn scan(cx: &mut Lower<'_>, op: ScanOp) -> Result<Val> {
    let ([x], dtype) = (cx.args(), cx.output_dtype(0));
    let shape = cx.shape(x);
    let axis = Axis::of(&shape, axis_index(cx.int(1)?, shape.rank())?);
    let (exclusive, reverse) = (cx.attrs.bool("exclusive")?, cx.attrs.bool("reverse")?);
    cx.prim(Prim::Scan(Scan { op, axis, exclusive, reverse }), &[x], dtype, shape)
}

/// Repeats `reduced`, which is shaped like the output, over the axes that the op reduced.
fn spread<'a>(f: &Forward<'a>, reduced: Sym<'a>) -> Sym<'a> {
    let shape = f.inputs[0].op("Shape");
    // The axes may be known only at run time, so the shape with ones in their places is computed.
    let (rank, axes) = (shape.op("Size"), f.inputs[1].cast(DType::I32));
    let one = rank.number(1.0);
    let every_axis = rank.count_up();
    let column = axes.op("Size").call("Pack", &[one], attrs! {});
    let listed = axes.with("Reshape", column).with("FloorMod", rank.with("Maximum", one));
    let is_reduced = listed.with("Equal", every_axis).with("Any", rank.number(0.0));
    reduced.with("Reshape", is_reduced.choose(one, shape)).with("BroadcastTo", shape)
}

/// Sums `x`, which is shaped like the input, over the axes that the op reduced.
fn total<'a>(f: &Forward<'a>, x: Sym<'a>) -> Sym<'a> {
    x.call("Sum", &[f.inputs[1]], attrs! {"keep_dims" => true})
}

fn mean_gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let [means, elements] = [f.output, f.inputs[0]]
        .map(|x| x.call("Size", &[], attrs! {"out_type" => DType::I64}).cast(DType::F64));
    let share = means / elements;
    Ok(vec![Some(spread(f, f.upstream * share.cast(f.upstream.dtype())))])
}

/// Each element gets the product of the others, which a division by a zero would not give.
fn product_gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let x = f.inputs[0];
    let is_zero = x.with("Equal", x.number(0.0));
    let (factors, zeros) = (is_zero.choose(x.number(1.0), x), is_zero.cast(DType::I32));
    let product = factors.call("Prod", &[f.inputs[1]], attrs! {"keep_dims" => true});
    let others = (product / factors).only_where(total(f, zeros).with("Equal", zeros));
    Ok(vec![Some(spread(f, f.upstream) * others)])
}

/// Elements that tie for the extreme share its gradient equally.
fn extreme_gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let x = f.inputs[0];
    let winners = x.with("Equal", spread(f, f.output)).cast(x.dtype());
    Ok(vec![Some(spread(f, f.upstream) * winners / total(f, winners))])
}
