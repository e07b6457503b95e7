//! Rounding floats as quantization would, for models that were trained to be quantized.

use super::cast::{float_format, largest_float};
use super::quantize::{check_ordered_range, range_axis};
use crate::prelude::*;

const FIXED_RANGE: &str =
    "min: float = -6; max: float = 6; num_bits: int = 8; narrow_range: bool = false";
const VARIABLE_RANGE: &str = "num_bits: int = 8; narrow_range: bool = false";

const FAKE: Op = Op::new(
    "FakeQuantWithMinMaxVars",
    "inputs: float32, min: float32, max: float32 -> outputs: float32",
    VARIABLE_RANGE,
)
.infer(fake_shapes)
.lower_one(fake_quantize)
.gradient(|cx| {
    let name = format!("{}Gradient", cx.call.op.name);
    let partials =
        cx.builder.op(&name, &[cx.upstream, cx.inputs].concat(), cx.call.attrs.clone())?;
    Ok(partials.into_iter().map(Some).collect())
});

const FAKE_GRADIENT: Op = Op::new(
    "FakeQuantWithMinMaxVarsGradient",
    "gradients: float32, inputs: float32, min: float32, max: float32 \
     -> backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32",
    VARIABLE_RANGE,
)
.infer(fake_shapes)
.lower(fake_gradient);

const ROUND_TRIP: Op = Op::new(
    "QuantizeAndDequantizeV2",
    "input: T, input_min: T, input_max: T -> output: T",
    "signed_input: bool = true; num_bits: int = 8; range_given: bool = false; T: {floats}; \
     round_mode: {'HALF_TO_EVEN', 'HALF_UP'} = 'HALF_TO_EVEN'; narrow_range: bool = false; \
     axis: int = -1",
)
.reads_on_host(&["input_min", "input_max"])
.infer(round_trip_shape)
.lower_one(round_trip);

pub(super) const OPS: &[Op] = &[
    FAKE,
    FAKE.alias("FakeQuantWithMinMaxVarsPerChannel"),
    Op {
        arguments: "inputs: float32 -> outputs: float32",
        attrs: FIXED_RANGE,
        ..FAKE.alias("FakeQuantWithMinMaxArgs")
    },
    FAKE_GRADIENT,
    FAKE_GRADIENT.alias("FakeQuantWithMinMaxVarsPerChannelGradient"),
    Op {
        arguments: "gradients: float32, inputs: float32 -> backprops: float32",
        attrs: FIXED_RANGE,
        ..FAKE_GRADIENT.alias("FakeQuantWithMinMaxArgsGradient")
    },
    ROUND_TRIP.gradient(unchanged),
    Op {
        arguments: "input: T, input_min: T, input_max: T, num_bits: int32 -> output: T",
        attrs: "signed_input: bool = true; range_given: bool = true; T: {floats}; \
                narrow_range: bool = false; axis: int = -1",
        ..ROUND_TRIP.alias("QuantizeAndDequantizeV3")
    }
    .reads_on_host(&["input_min", "input_max", "num_bits"])
    .gradient(unchanged),
    ROUND_TRIP.alias("QuantizeAndDequantizeV4"),
];

/// The inputs are one or two arrays, and then the ends of the range unless attrs give them.
fn fake_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let bits = cx.attrs.int("num_bits")?;
    ensure!((2..=16).contains(&bits), "attr 'num_bits' must be from 2 to 16, but is {bits}");
    if cx.attrs.contains("min") {
        let (min, max) = (cx.attrs.float("min")?, cx.attrs.float("max")?);
        ensure!(min < max, "attr 'min' must be below 'max', but they are {min} and {max}");
        return infer::same_shapes(cx);
    }
    let first_end = cx.inputs.len() - 2;
    let shape = cx.shape(0).merge(cx.shape(first_end - 1))?;
    let mut range = PartialShape::scalar();
    if cx.call.op.name.contains("PerChannel") {
        cx.check_min_rank(0, 1)?;
        range = [shape.dims().and_then(|dims| *dims.last()?)].into();
    }
    for end in [first_end, first_end + 1] {
        range = range.merge(cx.shape(end)).map_err(|_| {
            err!("'{}' must have shape {range}, not {}", cx.call.input_name(end), cx.shape(end))
        })?;
    }
    Ok(smallvec![shape, range.clone(), range])
}

/// Evenly spaced levels over a range that was shifted to make zero one of them.
struct Levels {
    low: Val,
    high: Val,
    step: Val,
    per_unit: Val,
    /// Where the range is `[0, 0]`, as it is before training has set it.
    is_unset: Val,
}

fn levels(cx: &mut Lower<'_>) -> Result<Levels> {
    let [min, max] = match cx.inputs {
        [_, .., min, max] => [*min, *max],
        _ => {
            let (min, max) = (cx.attrs.float("min")?, cx.attrs.float("max")?);
            [cx.scalar(DType::F32, min.into())?, cx.scalar(DType::F32, max.into())?]
        }
    };
    let first = f64::from(cx.attrs.bool("narrow_range")?);
    let last = f64::from((1 << cx.attrs.int("num_bits")?) - 1);
    let span = cx.sub(max, min)?;
    let (step, per_unit) = (cx.div(span, last - first)?, cx.div(last - first, span)?);
    let offset = cx.div(min, step)?;
    let zero = cx.sub(first, offset)?;
    let zero = cx.clamp(zero, first, last)?;
    let zero = round_half_up(cx, zero)?;
    let (below, above) = (cx.sub(first, zero)?, cx.sub(last, zero)?);
    let (min_is_zero, max_is_zero) = (cx.equal(min, 0.0)?, cx.equal(max, 0.0)?);
    let is_unset = cx.binary(BinaryOp::And, min_is_zero, max_is_zero)?;
    Ok(Levels { low: cx.mul(below, step)?, high: cx.mul(above, step)?, step, per_unit, is_unset })
}

fn round_half_up(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let raised = cx.add(x, 0.5)?;
    cx.unary(UnaryOp::Floor, raised)
}

fn fake_quantize(cx: &mut Lower<'_>) -> Result<Val> {
    let (Levels { low, high, step, per_unit, is_unset }, [x]) = (levels(cx)?, cx.args());
    let depth = cx.unary(UnaryOp::Neg, low)?;
    let zero = cx.mul(depth, per_unit)?;
    let zero = round_half_up(cx, zero)?;
    let clamped = cx.clamp(x, low, high)?;
    let shifted = cx.sub(clamped, low)?;
    let level = cx.mul(shifted, per_unit)?;
    let level = cx.sub(level, zero)?;
    let level = round_half_up(cx, level)?;
    let rounded = cx.mul(level, step)?;
    cx.select(is_unset, 0.0, rounded)
}

/// An element that was clamped hands its gradient to the end of the range that it met.
fn fake_gradient(cx: &mut Lower<'_>) -> Result<()> {
    let (Levels { low, high, is_unset, .. }, [upstream, x]) = (levels(cx)?, cx.args());
    let (low, high) =
        (cx.select(is_unset, f64::NEG_INFINITY, low)?, cx.select(is_unset, f64::INFINITY, high)?);
    let (is_below, is_above) = (cx.less(x, low)?, cx.less(high, x)?);
    let is_clamped = cx.binary(BinaryOp::Or, is_below, is_above)?;
    let passed = cx.select(is_clamped, 0.0, upstream)?;
    cx.output(passed)?;
    let axes: Vec<usize> = (0..cx.rank(x) - cx.rank(low)).collect();
    for met_end in [is_below, is_above].into_iter().take(cx.call.outputs.len() - 1) {
        let stopped = cx.select(met_end, upstream, 0.0)?;
        let total = cx.reduce(ReduceOp::Sum, stopped, &axes)?;
        cx.output(total)?;
    }
    Ok(())
}

fn round_trip_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let bits = match cx.inputs.len() {
        4 => cx.check_scalar(3).and(cx.int(3))?,
        _ => Some(cx.attrs.int("num_bits")?),
    };
    let most = if cx.attrs.bool("signed_input")? { 61 } else { 62 };
    if let Some(bits) = bits {
        ensure!((1..=most).contains(&bits), "'num_bits' must be from 1 to {most}, but is {bits}");
    }
    range_axis(cx.attrs, cx.shape(0).rank())?;
    if cx.attrs.bool("range_given")? {
        check_ordered_range(cx)?;
    }
    infer::like_input(cx)
}

/// Scales symmetrically, as far as the range still fits the integers, rounds and scales back.
fn round_trip(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, min, max], attrs, dtype) = (cx.args(), cx.attrs, cx.output_dtype(0));
    let bits = if cx.inputs.len() == 4 { cx.int(3)? } else { attrs.int("num_bits")? };
    let (first, last) = match attrs.bool("signed_input")? {
        true => (i64::from(attrs.bool("narrow_range")?) - (1 << (bits - 1)), (1 << (bits - 1)) - 1),
        false => (0, (1i64 << bits) - 1),
    };
    let (rank, is_given) = (cx.rank(x), attrs.bool("range_given")?);
    let axis = range_axis(attrs, Some(rank))?;
    let others: Vec<usize> = (0..rank).filter(|&other| Some(other) != axis).collect();
    let mut shape = cx.shape(x);
    others.iter().for_each(|&other| shape[other] = 1);
    let (min, max) = match is_given {
        true => (cx.reshape(min, &shape)?, cx.reshape(max, shape)?),
        false => (cx.reduce(ReduceOp::Min, x, &others)?, cx.reduce(ReduceOp::Max, x, &others)?),
    };
    let unbounded = float_format(dtype).map_or(f64::MAX, largest_float);
    let mut scale_to = |level: i64, end: Val| -> Result<[Val; 2]> {
        let (product, scale) = (cx.mul(end, level as f64)?, cx.div(level as f64, end)?);
        let has_same_sign = cx.less(0.0, product)?;
        Ok([cx.select(has_same_sign, scale, unbounded)?, cx.div(end, level as f64)?])
    };
    let ([min_scale, min_step], [max_scale, max_step]) =
        (scale_to(first, min)?, scale_to(last, max)?);
    let min_binds = cx.less(min_scale, max_scale)?;
    let (scale, step) = (cx.min(min_scale, max_scale)?, cx.select(min_binds, min_step, max_step)?);
    let (low, high) = (cx.mul(step, first as f64)?, cx.mul(step, last as f64)?);
    let (low, high) = (cx.select(min_binds, min, low)?, cx.select(min_binds, high, max)?);
    let x = if is_given { cx.clamp(x, low, high)? } else { x };
    let level = cx.mul(x, scale)?;
    let level = match attrs.str("round_mode") {
        Ok("HALF_UP") => round_half_up(cx, level)?,
        _ => cx.unary(UnaryOp::Round, level)?,
    };
    cx.mul(level, step)
}
