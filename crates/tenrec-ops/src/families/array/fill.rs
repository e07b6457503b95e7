//! Ops that make tensors out of a few numbers.

use tenrec_core::{bf16, f16};

use super::backward;
use crate::families::math::formula::flat;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "Fill",
        "dims: index_type, value: T -> output: T",
        "T: type; index_type: {int32, int64} = int32",
    )
    .reads_on_host(&["dims"])
    .infer(infer_fill)
    .lower_one(|cx| {
        let value = cx.input(1);
        let value = cx.reshape(value, [])?;
        filled(cx, value)
    })
    .gradient(|cx| derive(cx, &|f| Ok(vec![None, Some(f.upstream.summed_like(f.inputs[1]))]))),
    Op::new("ZerosLike", "x: T -> y: T", "T: type")
        .reads_shape_of(&["x"])
        .infer(infer::like_input)
        .lower_one(zeros)
        .host(|cx| Ok(smallvec![crate::families::state::variant::zeros_like(cx.input(0))?]))
        .gradient(flat),
    Op::new("OnesLike", "x: T -> y: T", "T: {reals, complexes, bool}")
        .reads_shape_of(&["x"])
        .infer(infer::like_input)
        .lower_one(|cx| {
            let dtype = cx.output_dtype(0);
            let one = cx.scalar(dtype, 1.0)?;
            filled(cx, one)
        })
        .gradient(flat),
    Op::new("Empty", "shape: int32 -> output: dtype", "dtype: type; init: bool = false")
        .stateful()
        .reads_on_host(&["shape"])
        .infer(|cx| infer::one(cx.shape_from(0)?))
        .lower_one(zeros),
    Op::new(
        "Range",
        "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx",
        "Tidx: {floats, signed, uint16, uint32, uint64} = int32",
    )
    .reads_on_host(&["start", "limit", "delta"])
    .infer(infer_range)
    .lower(|cx| {
        cx.output_constant(Steps::new([cx.value(0)?, cx.value(1)?, cx.value(2)?])?.to_value()?)
    }),
    Op::new(
        "LinSpace",
        "start: T, stop: T, num: Tidx -> output: T",
        "T: {floats}; Tidx: {int32, int64} = int32",
    )
    .reads_on_host(&["num"])
    .infer(infer_lin_space)
    .lower_one(lin_space),
    Op::new(
        "OneHot",
        "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
        "axis: int = -1; T: type; TI: {uint8, int8, int32, int64} = int64",
    )
    .reads_on_host(&["depth"])
    .infer(infer_one_hot)
    .lower_one(one_hot)
    .gradient(|cx| derive(cx, &backward::one_hot)),
];

/// Old graphs write a scalar as a vector of one element.
fn check_single(cx: &Infer<'_>, input: usize) -> Result<()> {
    if cx.shape(input).rank() == Some(1) && cx.shape(input).dim(0).is_none_or(|len| len == 1) {
        return Ok(());
    }
    cx.check_scalar(input)
}

fn infer_fill(cx: &Infer<'_>) -> Result<Shapes> {
    check_single(cx, 1)?;
    match cx.shape(0).rank() {
        Some(0) => infer::one([sizes::scalar_size(cx, 0)?]),
        _ => infer::one(cx.shape_from(0)?),
    }
}

fn filled(cx: &mut Lower<'_>, scalar: Val) -> Result<Val> {
    let shape = cx.output_shape(0)?;
    cx.broadcast_to(scalar, shape)
}

fn zeros(cx: &mut Lower<'_>) -> Result<Val> {
    let zero = Value::zeros(cx.output_dtype(0), [])?;
    let zero = cx.constant(zero);
    filled(cx, zero)
}

/// `number` as the nearest float of type `dtype`.
fn rounded(dtype: DType, number: f64) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(number).to_f64(),
        DType::BF16 => bf16::from_f64(number).to_f64(),
        DType::F32 => f64::from(number as f32),
        _ => number,
    }
}

/// Evenly spaced numbers. Floats are worked out in their own precision, as TensorFlow does.
pub(crate) struct Steps {
    start: Value,
    delta: Value,
    pub(crate) len: usize,
    /// Whether the steps lead away from the limit, so that there are none.
    is_backward: bool,
}

impl Steps {
    pub(crate) fn new([start, limit, delta]: [&Value; 3]) -> Result<Steps> {
        let dtype = start.dtype();
        ensure!(delta.to_f64()? != 0.0, "the step must not be 0");
        let (len, is_backward) = if dtype.is_float() {
            let (span, delta) =
                (rounded(dtype, limit.to_f64()? - start.to_f64()?), delta.to_f64()?);
            let len = rounded(dtype, span / delta).ceil();
            ensure!(len < isize::MAX as f64, "cannot cover {span} in steps of {delta}");
            (len as usize, span * delta.signum() < 0.0)
        } else {
            let exact = |bound: &Value| match dtype {
                DType::U64 => bound.to_i64().map(|bits| i128::from(bits as u64)),
                _ => bound.to_i64().map(i128::from),
            };
            let span = (exact(limit)? - exact(start)?) * exact(delta)?.signum();
            let len = span.max(0).unsigned_abs().div_ceil(exact(delta)?.unsigned_abs());
            (len.try_into().unwrap_or(usize::MAX), span < 0)
        };
        Ok(Steps { start: start.clone(), delta: delta.clone(), len, is_backward })
    }

    pub(crate) fn to_value(&self) -> Result<Value> {
        let (dtype, len) = (self.start.dtype(), self.len);
        if dtype.is_float() {
            let (start, delta) = (self.start.to_f64()?, self.delta.to_f64()?);
            let offset = |step: usize| rounded(dtype, rounded(dtype, step as f64) * delta);
            let mut numbers = try_with_capacity(len)?;
            numbers.extend((0..len).map(|step| start + offset(step)));
            return Value::from_f64s(dtype, [len], &numbers);
        }
        let (start, delta) = (self.start.to_i64()?, self.delta.to_i64()?);
        let mut numbers = try_with_capacity(len)?;
        numbers.extend((0..len as i64).map(|step| start.wrapping_add(step.wrapping_mul(delta))));
        Value::from_i64s(dtype, [len], &numbers)
    }
}

fn infer_range(cx: &Infer<'_>) -> Result<Shapes> {
    (0..3).try_for_each(|input| check_single(cx, input))?;
    let (Some(start), Some(limit), Some(delta)) = (cx.value(0), cx.value(1), cx.value(2)) else {
        return infer::one([None]);
    };
    let steps = Steps::new([start, limit, delta])?;
    let (start, limit, delta) = (start.to_f64()?, limit.to_f64()?, delta.to_f64()?);
    ensure!(!steps.is_backward, "steps of {delta} do not lead from {start} to {limit}");
    infer::one([Some(steps.len)])
}

fn infer_lin_space(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(0)?;
    cx.check_scalar(1)?;
    let len = sizes::scalar_size(cx, 2)?;
    ensure!(len != Some(0), "'num' must be at least 1, but is 0");
    infer::one([len])
}

fn lin_space(cx: &mut Lower<'_>) -> Result<Val> {
    let ([start, stop], dtype) = (cx.args(), cx.output_dtype(0));
    let steps = cx.output_shape(0)?[0] - 1;
    if steps == 0 {
        return Ok(start);
    }
    let (start, end) = (cx.widen(start)?, cx.widen(stop)?);
    let span = cx.sub(end, start)?;
    let step = cx.div(span, steps as f64)?;
    let wide = cx.dtype(step);
    let counts = cx.iota(wide, steps)?;
    let offsets = cx.mul(counts, step)?;
    let points = cx.add(start, offsets)?;
    // The last point is `stop` itself, whatever the rounding of the steps.
    let parts = [cx.cast(points, dtype)?, cx.reshape(stop, [1])?];
    cx.concat(&parts, 0)
}

fn one_hot_axis(attrs: &Attrs, rank: usize) -> Result<usize> {
    match attrs.int("axis")? {
        -1 => Ok(rank),
        axis => sizes::position("unless it is -1, axis", axis, rank + 1),
    }
}

fn infer_one_hot(cx: &Infer<'_>) -> Result<Shapes> {
    let depth = sizes::scalar_size(cx, 1)?;
    cx.check_scalar(2)?;
    cx.check_scalar(3)?;
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let axis = one_hot_axis(cx.attrs, dims.len())?;
    infer::one(spliced(dims, axis..axis, &[depth]))
}

fn one_hot(cx: &mut Lower<'_>) -> Result<Val> {
    let [indices, _, on, off] = cx.args();
    let axis = one_hot_axis(cx.attrs, cx.rank(indices))?;
    let around = Axis::of(&cx.output_shape(0)?, axis);
    let indices = super::gather::as_indices(cx, indices)?;
    let indices = cx.reshape(indices, [around.outer, 1, around.inner])?;
    let dtype = cx.dtype(indices);
    let classes = cx.iota(dtype, around.len)?;
    let classes = cx.reshape(classes, [around.len, 1])?;
    let is_hot = cx.equal(indices, classes)?;
    cx.select(is_hot, on, off)
}
