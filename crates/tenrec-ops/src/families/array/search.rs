//! Ranking elements, and finding their places among sorted ones.

use super::backward;
use crate::prelude::*;

const fn bound(name: &'static str) -> Op {
    Op::new(
        name,
        "sorted_inputs: T, values: T -> output: out_type",
        "T: type; out_type: {int32, int64} = int32",
    )
    .infer(|cx| {
        let ([sorted_rows, _], [rows, count], dtype) = (cx.dims(0)?, cx.dims(1)?, cx.dtype(0));
        ensure!(dtype.is_float() || dtype.is_integer(), NotFound, "{dtype} has no order");
        infer::one([infer::same_dim("the numbers of rows", sorted_rows, rows)?, count])
    })
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TopK",
        "input: T -> values: T, indices: int32",
        "k: int >= 0; sorted: bool = true; T: {reals}",
    )
    .infer(|cx| infer_top_k(cx, Some(cx.attrs.size("k")?)))
    .lower(top_k)
    .gradient(|cx| derive(cx, &backward::top_k)),
    Op::new(
        "TopKV2",
        "input: T, k: Tk -> values: T, indices: index_type",
        "sorted: bool = true; T: {reals}; Tk: {int16, int32, int64} = int32; \
         index_type: {int16, int32, int64} = int32",
    )
    .reads_on_host(&["k"])
    .infer(|cx| infer_top_k(cx, sizes::scalar_size(cx, 1)?))
    .lower(top_k)
    .gradient(|cx| derive(cx, &backward::top_k)),
    // The exact answer meets every target for recall.
    Op::new(
        "ApproxTopK",
        "input: T -> values: T, indices: int32",
        "k: int >= 0; reduction_dimension: int = -1; recall_target: float = 0.95; \
         is_max_k: bool = true; reduction_input_size_override: int = -1; \
         aggregate_to_topk: bool = true; T: {float16, bfloat16, float32}",
    )
    .infer(infer_extremes)
    .lower(extremes),
    Op::new("NthElement", "input: T, n: int32 -> values: T", "reverse: bool = false; T: {reals}")
        .reads_on_host(&["n"])
        .infer(infer_nth_element)
        .lower_one(nth_element)
        .gradient(|cx| derive(cx, &backward::nth_element)),
    Op::new(
        "InTopK",
        "predictions: float32, targets: T -> precision: bool",
        "k: int; T: {int32, int64} = int32",
    )
    .infer(infer_in_top_k)
    .lower_one(|cx| {
        let k = Value::scalar(cx.attrs.int("k")?)?;
        let k = cx.constant(k);
        in_top_k(cx, k)
    }),
    Op::new(
        "InTopKV2",
        "predictions: float32, targets: T, k: T -> precision: bool",
        "T: {int32, int64} = int32",
    )
    .infer(|cx| cx.check_scalar(2).and_then(|()| infer_in_top_k(cx)))
    .lower_one(|cx| in_top_k(cx, cx.input(2))),
    bound("LowerBound").lower_one(|cx| places(cx, cx.args(), Side::Left)),
    bound("UpperBound").lower_one(|cx| places(cx, cx.args(), Side::Right)),
    Op::new(
        "Bucketize",
        "input: T -> output: int32",
        "T: {int32, int64, float32, float64}; boundaries: list(float)",
    )
    .infer(|cx| {
        let is_sorted = !cx.attrs.floats("boundaries")?.windows(2).any(|pair| pair[1] < pair[0]);
        ensure!(is_sorted, "'boundaries' must be in ascending order");
        infer::like_input(cx)
    })
    .lower_one(bucketize),
];

fn infer_top_k(cx: &Infer<'_>, k: Dim) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    let Some(dims @ [.., len]) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    if let (Some(k), &Some(len)) = (k, len) {
        ensure!(k <= len, "'k' is {k}, but the last axis has only {len} elements");
        sizes::check_fits(cx.call.outputs[1].dtype, len.saturating_sub(1))?;
    }
    Ok(smallvec![spliced(dims, dims.len() - 1..dims.len(), &[k]); 2])
}

/// The `k` largest along the last axis and their positions, each as `[rows, k]`.
fn largest(cx: &mut Emitter, x: Val, k: usize) -> Result<[Val; 2]> {
    let mut rows = cx.shape(x);
    let (len, rows) = (rows.pop().unwrap_or(1), rows.count());
    sizes::check_fits(DType::I32, len)?;
    let outputs = [cx.dtype(x), DType::I32].map(|dtype| (dtype, [rows, k].into()));
    let results = cx.prim_with_outputs(Prim::TopK { rows, len, k }, &[x], &outputs)?;
    Ok([results[0], results[1]])
}

fn top_k(cx: &mut Lower<'_>) -> Result<()> {
    let (x, k, dtype) = (cx.input(0), cx.output_shape(0)?.pop(), cx.output_dtype(1));
    let [values, positions] = largest(cx, x, k.unwrap_or(0))?;
    let positions = cx.cast(positions, dtype)?;
    cx.output(values)?;
    cx.output(positions)
}

fn infer_extremes(cx: &Infer<'_>) -> Result<Shapes> {
    let is_aggregated = cx.attrs.bool("aggregate_to_topk")?;
    ensure!(is_aggregated, Unimplemented, "'aggregate_to_topk' must be true");
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let axis = axis_index(cx.attrs.int("reduction_dimension")?, dims.len())?;
    let k = cx.attrs.size("k")?;
    ensure!(dims[axis].is_none_or(|len| k <= len), "axis {axis} has fewer than {k} elements");
    Ok(smallvec![spliced(dims, axis..axis + 1, &[Some(k)]); 2])
}

fn extremes(cx: &mut Lower<'_>) -> Result<()> {
    let (rank, k) = (cx.rank(cx.input(0)), cx.attrs.size("k")?);
    let axis = axis_index(cx.attrs.int("reduction_dimension")?, rank)?;
    let is_max = cx.attrs.bool("is_max_k")?;
    let signed = |cx: &mut Emitter, x| if is_max { Ok(x) } else { cx.unary(UnaryOp::Neg, x) };
    let x = cx.input(0);
    let x = cx.move_axis(x, axis, rank - 1)?;
    let (mut shape, x) = (cx.shape(x), signed(cx, x)?);
    shape[rank - 1] = k;
    let [values, positions] = largest(cx, x, k)?;
    for rows in [signed(cx, values)?, positions] {
        let result = cx.reshape(rows, &shape)?;
        let result = cx.move_axis(result, rank - 1, axis)?;
        cx.output(result)?;
    }
    Ok(())
}

fn infer_nth_element(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    let n = sizes::scalar_size(cx, 1)?;
    let Some([rows @ .., len]) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    if let (Some(n), &Some(len)) = (n, len) {
        ensure!(n < len, "'n' is {n}, but the last axis has only {len} elements");
    }
    infer::one(rows.iter().copied().collect::<PartialShape>())
}

fn nth_element(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, n) = (cx.input(0), cx.int(1)? as usize);
    let k = if cx.attrs.bool("reverse")? { n + 1 } else { cx.shape(x)[cx.rank(x) - 1] - n };
    let [values, _] = largest(cx, x, k)?;
    cx.narrow(values, 1, k - 1, 1)
}

fn infer_in_top_k(cx: &Infer<'_>) -> Result<Shapes> {
    let ([rows, _], [targets]) = (cx.dims(0)?, cx.dims(1)?);
    infer::one([infer::same_dim("the numbers of predictions and targets", rows, targets)?])
}

/// Ties count for the target. A target that is no class, or a row that is not finite, gives false.
fn in_top_k(cx: &mut Lower<'_>, k: Val) -> Result<Val> {
    let [scores, targets] = cx.args();
    let (rows, classes) = (cx.shape(scores)[0], cx.shape(scores)[1]);
    if classes == 0 {
        return cx.zeros(DType::Bool, [rows]);
    }
    let targets = cx.reshape(targets, [rows, 1])?;
    let inside = cx.clamp(targets, 0.0, (classes - 1) as f64)?;
    let pick = Gather { batch: rows, outer: 1, bounds: [classes].into(), inner: 1, count: 1 };
    let score = cx.prim(Prim::Gather(pick), &[scores, inside], DType::F32, [rows, 1])?;
    // Counting in floats lets one sum also tell of a score that is not finite.
    let counter = if classes < 1 << 24 { DType::F32 } else { DType::F64 };
    let (is_ahead, size) = (cx.less(score, scores)?, cx.unary(UnaryOp::Abs, scores)?);
    let (ahead, is_finite) =
        (cx.cast(is_ahead, counter)?, cx.less_equal(size, f64::from(f32::MAX))?);
    let ahead = cx.select(is_finite, ahead, f64::INFINITY)?;
    let (ahead, k) = (cx.reduce(ReduceOp::Sum, ahead, &[1])?, cx.cast(k, counter)?);
    let (is_top, is_class) = (cx.less(ahead, k)?, cx.equal(inside, targets)?);
    cx.binary(BinaryOp::And, is_class, is_top)
}

/// Where a value goes among elements that equal it.
#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
}

/// Where each of `values [rows, count]` goes in its row of `sorted [rows, len]`. It is a
/// binary search that all values take in step.
fn places(cx: &mut Lower<'_>, [sorted, values]: [Val; 2], side: Side) -> Result<Val> {
    let (shape, len, dtype) = (cx.shape(values), cx.shape(sorted)[1], cx.dtype(sorted));
    let places_dtype = cx.output_dtype(0);
    sizes::check_fits(places_dtype, len.saturating_mul(2))?;
    let geometry =
        Gather { batch: shape[0], outer: 1, bounds: [len].into(), inner: 1, count: shape[1] };
    if len == 0 {
        return cx.zeros(places_dtype, shape);
    }
    // Each place is among the `left` after the start of its range, and the probe is halfway.
    let middle = cx.scalar(places_dtype, (len / 2) as f64)?;
    let (mut probes, mut left) = (cx.broadcast_to(middle, &shape)?, len);
    loop {
        let (half, next) = (left / 2, left.div_ceil(2) / 2);
        let steps = if left > 1 { [next as f64, next as f64 - half as f64] } else { [1.0, 0.0] };
        let (up, down) = (cx.scalar(places_dtype, steps[0])?, cx.scalar(places_dtype, steps[1])?);
        let found = cx.prim(Prim::Gather(geometry.clone()), &[sorted, probes], dtype, &shape)?;
        let (is_less, then, otherwise) = match side {
            Side::Left => (cx.less(found, values)?, up, down),
            Side::Right => (cx.less(values, found)?, down, up),
        };
        let step = cx.select(is_less, then, otherwise)?;
        probes = cx.add(probes, step)?;
        if left == 1 {
            return Ok(probes);
        }
        left -= half;
    }
}

fn bucketize(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, boundaries) = (cx.input(0), cx.attrs.floats("boundaries")?);
    let (dtype, count) = (cx.dtype(x), cx.count(x));
    let dtype = if dtype.is_float() { dtype } else { DType::F32 };
    let boundaries = cx.constant(Value::from_slice([1, boundaries.len()], &boundaries)?);
    let x = cx.reshape(x, [1, count])?;
    let operands = [cx.cast(boundaries, dtype)?, cx.cast(x, dtype)?];
    places(cx, operands, Side::Right)
}
