//! Activations: as a setting of a layer, as layers, and as operations between layers.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tenrec_core::{DType, Result};
use tenrec_ops::attrs;

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;
use crate::{Version, ops};

pub(super) const LAYERS: &[Definition] = &[
    layer("Activation", "activation", |cx| cx.activate("activation", cx.input()?))
        .parts("activation")
        .passes_mask(),
    layer("ReLU", "max_value negative_slope=0 threshold=0", relu).passes_mask(),
    layer("LeakyReLU", "negative_slope|alpha=0.3", |cx| {
        Ok(leaky_relu(cx.input()?, cx.get("negative_slope").float()?))
    })
    .passes_mask(),
    layer("PReLU", "shared_axes", |cx| {
        let x = cx.input()?;
        Ok(x.map("Relu") + -cx.weight("alpha")? * (-x).map("Relu"))
    })
    .weights("alpha")
    .passes_mask(),
    layer("ELU", "alpha=1", |cx| Ok(elu(cx.input()?, cx.get("alpha").float()?))).passes_mask(),
    layer("ThresholdedReLU", "theta=1", |cx| Ok(above(cx.input()?, cx.get("theta").float()?, 0.0)))
        .passes_mask(),
    layer("Softmax", "axis=-1 robust_masking", |cx| {
        let (x, mask) = (cx.input()?, cx.mask()?);
        let weights = softmax(hide(x, mask), &cx.get("axis").axes(x)?);
        Ok(zero_hidden(weights, mask.filter(|_| cx.version().since(10))))
    })
    .passes_mask(),
];

/// Those that take a parameter. `named` has the others.
pub(super) const OPS: &[Definition] = &[
    ops::op("ReLU", "x max_value negative_slope=0 threshold=0", relu),
    ops::op("leakyrelu", "x negative_slope|alpha=0.2", |cx| {
        Ok(leaky_relu(cx.input()?, cx.get("negative_slope").float()?))
    }),
    ops::op("elu", "x alpha=1", |cx| Ok(elu(cx.input()?, cx.get("alpha").float()?))),
    ops::op("gelu", "x approximate", |cx| Ok(gelu(cx.input()?, cx.is("approximate")))),
    ops::op("silu swish", "x beta=1", |cx| {
        let (x, beta) = (cx.input()?, cx.get("beta").float()?);
        Ok(x * if beta == 1.0 { x } else { x * beta }.map("Sigmoid"))
    }),
    ops::op("softmax=Softmax logsoftmax=LogSoftmax", "x axis", |cx| {
        // No axis means all to Keras 3, and the last to TensorFlow.
        let (x, is_last) = (cx.input()?, !cx.version().is_3() && !cx.is("axis"));
        Ok(along(x, &if is_last { vec![-1] } else { cx.get("axis").axes(x)? }, cx.variant()))
    }),
    ops::op("glu sparsemax", "x axis=-1", |cx| {
        let axis = cx.get("axis").int()?;
        Ok(namesake(cx, cx.input()?.move_axis(axis, -1))?.move_axis(-1, axis))
    }),
    ops::op("celu", "x alpha=1", |cx| {
        let alpha = cx.get("alpha").float()?;
        Ok((cx.input()? / alpha).map("Elu") * alpha)
    }),
    ops::op("hardshrink softshrink", "x threshold=0.5", |cx| {
        Ok(shrink(cx.variant(), cx.input()?, cx.get("threshold").float()?))
    }),
    ops::op("squareplus", "x b=4", |cx| Ok(squareplus(cx.input()?, cx.get("b").float()?))),
    ops::op("threshold", "x threshold default_value", |cx| {
        Ok(above(cx.input()?, cx.get("threshold").float()?, cx.get("default_value").float()?))
    }),
    ops::op(
        "relu relu6 selu sigmoid softplus softsign tanh hardsigmoid hardsilu hardtanh logsigmoid \
         mish tanhshrink sparseplus sparsesigmoid",
        "x",
        |cx| namesake(cx, cx.input()?),
    ),
];

impl Call<'_> {
    /// Applies the function or layer that the setting `key` has, if any.
    pub fn activate<'t>(self, key: &'static str, x: Tensor<'t>) -> Result<Tensor<'t>> {
        let Some(setting) = self.get(key).given() else { return Ok(x) };
        if let Ok(layer) = self.layer.part(key) {
            return layer.apply(x.graph, &[x], false)?.pop().ok_or_else(|| setting.refusal());
        }
        // Keras writes an object for a function that it has under no name of its own.
        let module = setting.member("module").text().unwrap_or_default().split('.').next();
        let is_known = matches!(module, Some("keras" | "tf_keras" | "tensorflow"));
        let name = if is_known { setting.member("config") } else { setting }.text()?;
        let name = name.trim_end_matches("_v2").replace('_', "").to_ascii_lowercase();
        named(&name, x, self.version()).ok_or_else(|| setting.refusal())
    }
}

fn namesake<'a>(cx: Call<'a>, x: Tensor<'a>) -> Result<Tensor<'a>> {
    named(cx.variant(), x, cx.version()).ok_or_else(|| cx.first().refusal())
}

fn named<'a>(name: &str, x: Tensor<'a>, version: Version) -> Option<Tensor<'a>> {
    Some(match name {
        "linear" => x,
        "relu" => x.map("Relu"),
        "relu6" => x.map("Relu6"),
        "elu" | "celu" => x.map("Elu"),
        "selu" => x.map("Selu"),
        "sigmoid" => x.map("Sigmoid"),
        "softplus" => x.map("Softplus"),
        "softsign" => x.map("Softsign"),
        "tanh" => x.map("Tanh"),
        "exponential" | "exp" => x.map("Exp"),
        "sin" => x.map("Sin"),
        "softmax" => x.map("Softmax"),
        "logsoftmax" => x.map("LogSoftmax"),
        "leakyrelu" => leaky_relu(x, 0.2),
        "gelu" => gelu(x, false),
        "gelunew" => gelu(x, true),
        "silu" | "swish" => x * x.map("Sigmoid"),
        "mish" => x * x.map("Softplus").map("Tanh"),
        "hardsigmoid" if version.is_3() => (x + 3.0).map("Relu6") / 6.0,
        "hardsigmoid" => (x * 0.2 + 0.5).clip(0.0, 1.0),
        "hardsilu" | "hardswish" => x * (x + 3.0).map("Relu6") / 6.0,
        "hardtanh" => x.clip(-1.0, 1.0),
        "logsigmoid" => -(-x).map("Softplus"),
        "hardshrink" | "softshrink" => shrink(name, x, 0.5),
        "tanhshrink" => x - x.map("Tanh"),
        "squareplus" => squareplus(x, 4.0),
        "sparseplus" => (x.clip(-1.0, 1.0) + 1.0).map("Square") / 4.0 + (x - 1.0).map("Relu"),
        "sparsesigmoid" => (x.clip(-1.0, 1.0) + 1.0) / 2.0,
        "glu" => {
            let [value, gate] = x.split();
            value * gate.map("Sigmoid")
        }
        "sparsemax" => sparsemax(x, version),
        _ => return None,
    })
}

fn sparsemax(x: Tensor<'_>, version: Version) -> Tensor<'_> {
    let sorted = x.op("TopKV2", &[x.size(-1)]);
    let sums = sorted.op("Cumsum", &[x.graph.int(-1)]);
    let counts = x.size(-1).count_up().cast(x.dtype()) + 1.0;
    let support = sorted.op("Greater", &[(sums - 1.0) / counts]);
    // Keras before 3.16 adds up the running sums by mistake, and its models learned with that.
    let terms = zero_hidden(if version.since(16) { sorted } else { sums }, Some(support));
    let [total, count] = [terms, support.cast(x.dtype())].map(|it| it.reduce("Sum", &[-1], true));
    (x - (total - 1.0) / count).map("Relu")
}

fn shrink<'a>(kind: &str, x: Tensor<'a>, threshold: f64) -> Tensor<'a> {
    let y = if kind == "softshrink" { x - x.map("Sign") * threshold } else { x };
    zero_hidden(y, Some(x.map("Abs").against("Greater", threshold)))
}

fn squareplus(x: Tensor<'_>, b: f64) -> Tensor<'_> {
    (x + (x.map("Square") + b).map("Sqrt")) / 2.0
}

fn leaky_relu(x: Tensor<'_>, slope: f64) -> Tensor<'_> {
    x.op_with("LeakyRelu", &[], attrs! { "alpha" => slope as f32 })
}

fn elu(x: Tensor<'_>, alpha: f64) -> Tensor<'_> {
    let y = x.map("Elu");
    if alpha == 1.0 { y } else { x.against("Greater", 0.0).select(y, y * alpha) }
}

fn gelu(x: Tensor<'_>, is_approximate: bool) -> Tensor<'_> {
    let gate = match is_approximate {
        true => ((x + x.against("Pow", 3.0) * 0.044715) * FRAC_2_PI.sqrt()).map("Tanh"),
        false => (x * FRAC_1_SQRT_2).map("Erf"),
    };
    x * 0.5 * (gate + 1.0)
}

fn above(x: Tensor<'_>, threshold: f64, otherwise: f64) -> Tensor<'_> {
    x.against("Greater", threshold).select(x, x.like(otherwise))
}

fn relu(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (slope, threshold) = (cx.get("negative_slope").float()?, cx.get("threshold").float()?);
    let (x, max) = (cx.input()?, cx.get("max_value").given().map(|it| it.float()).transpose()?);
    let positive = match (threshold == 0.0, max) {
        (true, None) if slope != 0.0 => return Ok(leaky_relu(x, slope)),
        (true, None) => x.map("Relu"),
        (true, Some(6.0)) => x.map("Relu6"),
        (false, None) => above(x, threshold, 0.0),
        (true, Some(max)) => x.clip(0.0, max),
        (false, Some(max)) => above(x, threshold, 0.0).clip(0.0, max),
    };
    Ok(if slope == 0.0 { positive } else { positive - (-x + threshold).map("Relu") * slope })
}

/// Applies an op that works along the last axis to `axes` together.
fn along<'a>(x: Tensor<'a>, axes: &[i64], op: &str) -> Tensor<'a> {
    if let &[axis] = axes {
        return x.move_axis(axis, -1).map(op).move_axis(-1, axis);
    }
    let shifted = x - x.reduce("Max", axes, true);
    let logs = shifted - shifted.map("Exp").reduce("Sum", axes, true).map("Log");
    if op == "Softmax" { logs.map("Exp") } else { logs }
}

pub(super) fn softmax<'a>(x: Tensor<'a>, axes: &[i64]) -> Tensor<'a> {
    along(x, axes, "Softmax")
}

/// Makes the scores that `mask` leaves out so low that softmax gives them no weight.
pub(super) fn hide<'a>(scores: Tensor<'a>, mask: Option<Tensor<'a>>) -> Tensor<'a> {
    let lowest = if scores.dtype() == DType::F16 { -3e4 } else { -1e9 };
    mask.map_or(scores, |mask| mask.select(scores, scores.like(lowest)))
}

pub(super) fn zero_hidden<'a>(x: Tensor<'a>, mask: Option<Tensor<'a>>) -> Tensor<'a> {
    mask.map_or(x, |mask| mask.select(x, x.like(0.0)))
}
