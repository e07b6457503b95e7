//! Batch normalisation and its gradient.

use super::bias::{along_channels, channel_count, per_channel};
use super::{backward, output_narrowed};
use crate::prelude::*;

const fn batch_norm(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(shapes)
        .lower(lower_forward)
        .gradient(|cx| derive(cx, &backward::batch_norm))
}

const fn gradient(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(gradient_shapes).lower(lower_gradient)
}

pub(super) const OPS: &[Op] = &[
    batch_norm(
        "FusedBatchNorm",
        "x: T, scale: T, offset: T, mean: T, variance: T \
         -> y: T, batch_mean: T, batch_variance: T, reserve_space_1: T, reserve_space_2: T",
        "T: {float32}; epsilon: float = 0.0001; exponential_avg_factor: float = 1; \
         data_format: {'NHWC', 'NCHW'} = 'NHWC'; is_training: bool = true",
    ),
    batch_norm(
        "FusedBatchNormV2",
        "x: T, scale: U, offset: U, mean: U, variance: U \
         -> y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U",
        "T: {float16, bfloat16, float32}; U: {float32}; epsilon: float = 0.0001; \
         exponential_avg_factor: float = 1; data_format: {'NHWC', 'NCHW'} = 'NHWC'; \
         is_training: bool = true",
    ),
    batch_norm(
        "FusedBatchNormV3",
        "x: T, scale: U, offset: U, mean: U, variance: U -> y: T, batch_mean: U, \
         batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U",
        "T: {float16, bfloat16, float32}; U: {bfloat16, float32}; epsilon: float = 0.0001; \
         exponential_avg_factor: float = 1; \
         data_format: {'NHWC', 'NCHW', 'NDHWC', 'NCDHW'} = 'NHWC'; is_training: bool = true",
    ),
    gradient(
        "FusedBatchNormGrad",
        "y_backprop: T, x: T, scale: T, reserve_space_1: T, reserve_space_2: T -> x_backprop: T, \
         scale_backprop: T, offset_backprop: T, reserve_space_3: T, reserve_space_4: T",
        "T: {float32}; epsilon: float = 0.0001; data_format: {'NHWC', 'NCHW'} = 'NHWC'; \
         is_training: bool = true",
    ),
    gradient(
        "FusedBatchNormGradV2",
        "y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U \
         -> x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_3: U, \
         reserve_space_4: U",
        "T: {float16, bfloat16, float32}; U: {float32}; epsilon: float = 0.0001; \
         data_format: {'NHWC', 'NCHW'} = 'NHWC'; is_training: bool = true",
    ),
    gradient(
        "FusedBatchNormGradV3",
        "y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U, \
         reserve_space_3: U -> x_backprop: T, scale_backprop: U, offset_backprop: U, \
         reserve_space_4: U, reserve_space_5: U",
        "T: {float16, bfloat16, float32}; U: {float32}; epsilon: float = 0.0001; \
         data_format: {'NHWC', 'NCHW', 'NDHWC', 'NCDHW'} = 'NHWC'; is_training: bool = true",
    ),
    Op::new(
        "BatchNormWithGlobalNormalization",
        "t: T, m: T, v: T, beta: T, gamma: T -> result: T",
        "T: {numbers}; variance_epsilon: float; scale_after_normalization: bool",
    )
    .infer(|cx| {
        ensure!(cx.dtype(0).is_float(), Unimplemented, "the input must be of a float type");
        cx.check_rank(0, 4..=4)?;
        checked_channels(cx, 1..5)?;
        infer::like_input(cx)
    })
    .lower_one(|cx| {
        let [x, mean, variance, offset, scale] = cx.args();
        let is_scaled = cx.attrs.bool("scale_after_normalization")?;
        let dtype = cx.dtype(x);
        let scale = if is_scaled { scale } else { cx.scalar(dtype, 1.0)? };
        normalize(cx, x, [scale, offset, mean, variance], "variance_epsilon")
    }),
];

/// The channels of the first input, of which each of `vectors` must have one number.
fn checked_channels(cx: &Infer<'_>, vectors: std::ops::Range<usize>) -> Result<Dim> {
    cx.check_rank(0, 4..=5)?;
    vectors.into_iter().try_fold(channel_count(cx, 0)?, |channels, input| {
        let [length] = cx.dims(input)?;
        infer::same_dim("its length and the number of channels", length, channels)
            .map_err(|error| error.within(format!("'{}'", cx.call.input_name(input))))
    })
}

/// Training that keeps no running average ignores the statistics that it is given.
fn ignores_statistics(attrs: &Attrs) -> Result<bool> {
    Ok(attrs.bool("is_training")? && attrs.float("exponential_avg_factor")? == 1.0)
}

fn shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let channels = checked_channels(cx, 1..if ignores_statistics(cx.attrs)? { 3 } else { 5 })?;
    (3..5).try_for_each(|input| cx.check_rank(input, 1..=1))?;
    let mut shapes: Shapes = smallvec![[channels].into(); 5];
    shapes[0] = cx.shape(0).clone();
    Ok(shapes)
}

fn inverse_deviation(cx: &mut Lower<'_>, variance: Val, epsilon_attr: &str) -> Result<Val> {
    let epsilon = f64::from(cx.attrs.float(epsilon_attr)?);
    let floored = cx.add(variance, epsilon)?;
    cx.unary(UnaryOp::Rsqrt, floored)
}

/// Normalises with fixed statistics, as one multiplication and one addition, which a preceding
/// convolution can absorb. The statistics must broadcast against `x`.
pub(super) fn normalize(
    cx: &mut Lower<'_>,
    x: Val,
    [scale, offset, mean, variance]: [Val; 4],
    epsilon_attr: &str,
) -> Result<Val> {
    let inverse = inverse_deviation(cx, variance, epsilon_attr)?;
    let factor = cx.mul(scale, inverse)?;
    let moved_mean = cx.mul(mean, factor)?;
    let shift = cx.sub(offset, moved_mean)?;
    let scaled = cx.mul(x, factor)?;
    cx.add(scaled, shift)
}

/// A per-channel input as float32, shaped to broadcast against the first input.
fn parameter(cx: &mut Lower<'_>, input: usize) -> Result<Val> {
    let (numbers, x) = (cx.input(input), cx.input(0));
    let wide = cx.widen(numbers)?;
    along_channels(cx, wide, x)
}

fn lower_forward(cx: &mut Lower<'_>) -> Result<()> {
    let [x, _, _, mean, variance] = cx.args();
    let (x, scale, offset) = (cx.widen(x)?, parameter(cx, 1)?, parameter(cx, 2)?);
    let outputs = if cx.attrs.bool("is_training")? {
        train(cx, x, scale, offset)?
    } else {
        let statistics = [scale, offset, parameter(cx, 3)?, parameter(cx, 4)?];
        [normalize(cx, x, statistics, "epsilon")?, mean, variance, mean, variance]
    };
    for (output, value) in outputs.into_iter().enumerate() {
        output_narrowed(cx, output, value)?;
    }
    if let Some(unused) = cx.call.outputs.get(5) {
        cx.output_constant(Value::zeros(unused.dtype, [])?)?;
    }
    Ok(())
}

/// The result, the new running mean and variance, and the batch's own, for the gradient.
fn train(cx: &mut Lower<'_>, x: Val, scale: Val, offset: Val) -> Result<[Val; 5]> {
    let mean = per_channel(cx, ReduceOp::Mean, x)?;
    let centered = cx.sub(x, mean)?;
    let squares = cx.mul(centered, centered)?;
    let variance = per_channel(cx, ReduceOp::Mean, squares)?;
    let inverse = inverse_deviation(cx, variance, "epsilon")?;
    let factor = cx.mul(scale, inverse)?;
    let scaled = cx.mul(centered, factor)?;
    let y = cx.add(scaled, offset)?;

    let samples = (cx.count(x) / cx.count(mean).max(1)) as f64;
    let unbiased = cx.mul(variance, samples / (samples - 1.0).max(1.0))?;
    Ok([y, running(cx, 3, mean)?, running(cx, 4, unbiased)?, mean, variance])
}

/// The running average in `input`, moved towards `latest`.
fn running(cx: &mut Lower<'_>, input: usize, latest: Val) -> Result<Val> {
    if ignores_statistics(cx.attrs)? {
        return Ok(latest);
    }
    let (old, weight) = (parameter(cx, input)?, cx.attrs.float("exponential_avg_factor")?);
    let (kept, new) = (cx.mul(old, f64::from(1.0 - weight))?, cx.mul(latest, f64::from(weight))?);
    cx.add(kept, new)
}

fn gradient_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let (channels, shape) = (checked_channels(cx, 2..5)?, cx.shape(0).merge(cx.shape(1))?);
    let vectors = [channels, channels, Some(0), Some(0)].map(|length| [length].into());
    Ok([shape].into_iter().chain(vectors).collect())
}

fn lower_gradient(cx: &mut Lower<'_>) -> Result<()> {
    let [gradient, x] = cx.args();
    let (gradient, x) = (cx.widen(gradient)?, cx.widen(x)?);
    let (scale, mean, variance) = (parameter(cx, 2)?, parameter(cx, 3)?, parameter(cx, 4)?);
    let (inverse, centered) = (inverse_deviation(cx, variance, "epsilon")?, cx.sub(x, mean)?);
    let normalized = cx.mul(centered, inverse)?;
    let weighted = cx.mul(gradient, normalized)?;
    let scale_grad = per_channel(cx, ReduceOp::Sum, weighted)?;
    let offset_grad = per_channel(cx, ReduceOp::Sum, gradient)?;

    let mut direct = gradient;
    if cx.attrs.bool("is_training")? {
        // The statistics depend on `x` too.
        let samples = (cx.count(x) / cx.count(scale).max(1)) as f64;
        let through_variance = cx.mul(normalized, scale_grad)?;
        let through_both = cx.add(through_variance, offset_grad)?;
        let share = cx.mul(through_both, 1.0 / samples)?;
        direct = cx.sub(gradient, share)?;
    }
    let factor = cx.mul(scale, inverse)?;
    let (x_grad, unused) = (cx.mul(direct, factor)?, cx.zeros(DType::F32, [0])?);
    let outputs = [x_grad, scale_grad, offset_grad, unused, unused];
    outputs.into_iter().enumerate().try_for_each(|(output, x)| output_narrowed(cx, output, x))
}
