//! Adding a number to each channel.

use super::backward;
use super::window::has_channels_first;
use crate::prelude::*;

const ATTRS: &str = "T: {numbers}; data_format: {'NHWC', 'NCHW'} = 'NHWC'";

const fn bias_add(name: &'static str, attrs: &'static str) -> Op {
    Op::new(name, "value: T, bias: T -> output: T", attrs)
        .infer(biased_shape)
        .lower_one(|cx| {
            let [x, bias] = cx.args();
            let bias = along_channels(cx, bias, x)?;
            cx.add(x, bias)
        })
        .gradient(backward::bias_add)
}

pub(super) const OPS: &[Op] = &[
    bias_add("BiasAdd", ATTRS),
    bias_add("BiasAddV1", "T: {numbers}"),
    Op::new("BiasAddGrad", "out_backprop: T -> output: T", ATTRS)
        .infer(|cx| {
            cx.check_min_rank(0, 2)?;
            infer::one([channel_count(cx, 0)?])
        })
        .lower_one(|cx| per_channel(cx, ReduceOp::Sum, cx.input(0)))
        .gradient(|cx| derive(cx, &backward::bias_add_grad)),
];

fn channel_axis(attrs: &Attrs, rank: usize) -> Result<usize> {
    Ok(if has_channels_first(attrs)? { 1 } else { rank - 1 })
}

/// The channels of an input whose rank, if known, is at least 2.
pub(super) fn channel_count(cx: &Infer<'_>, input: usize) -> Result<Dim> {
    let Some(dims) = cx.shape(input).dims() else { return Ok(None) };
    Ok(dims[channel_axis(cx.attrs, dims.len())?])
}

/// One number per channel, shaped so that it broadcasts against `x`.
pub(super) fn along_channels(cx: &mut Lower<'_>, numbers: Val, x: Val) -> Result<Val> {
    let mut shape = vec![1; cx.rank(x) - channel_axis(cx.attrs, cx.rank(x))?];
    shape[0] = cx.count(numbers);
    cx.reshape(numbers, shape)
}

/// Reduces over every axis but the channels. The result broadcasts against `x`.
pub(super) fn per_channel(cx: &mut Lower<'_>, op: ReduceOp, x: Val) -> Result<Val> {
    let channels = channel_axis(cx.attrs, cx.rank(x))?;
    let others: Vec<usize> = (0..cx.rank(x)).filter(|&axis| axis != channels).collect();
    cx.reduce(op, x, &others)
}

fn biased_shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 2)?;
    let [length] = cx.dims(1)?;
    let Some(mut dims) = cx.shape(0).dims().map(<[Dim]>::to_vec) else { return Ok(Shapes::new()) };
    let axis = channel_axis(cx.attrs, dims.len())?;
    dims[axis] = infer::same_dim("the channels and the length of the bias", dims[axis], length)?;
    infer::one(dims.into_iter().collect::<PartialShape>())
}
