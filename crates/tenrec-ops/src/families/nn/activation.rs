//! Activation functions and their gradients.

use super::backward;
use crate::families::math::backward::from_result;
use crate::prelude::*;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
/// The scale times the `alpha` of the negative half.
const SELU_DEPTH: f64 = 1.758_099_340_847_376_8;

const FLOATS: &str = "T: {floats}";
const LEAKY_ATTRS: &str = "alpha: float = 0.2; T: {floats} = float32";
const FROM_FEATURES: &str = "gradients: T, features: T -> backprops: T";
const FROM_OUTPUTS: &str = "gradients: T, outputs: T -> backprops: T";

const fn activation(name: &'static str, attrs: &'static str) -> Op {
    Op::new(name, "features: T -> activations: T", attrs)
        .infer(infer::like_input)
        .lower_one(|cx| activate(cx, cx.call.op.name, cx.input(0)))
        .gradient(|cx| derive(cx, &backward::activation))
}

const fn gradient(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(infer::same_shapes)
}

pub(super) const OPS: &[Op] = &[
    activation("Relu", "T: {reals, qint8}"),
    activation("Relu6", "T: {reals}"),
    activation("LeakyRelu", LEAKY_ATTRS),
    activation("Elu", FLOATS),
    activation("Selu", FLOATS),
    activation("Softplus", FLOATS),
    activation("Softsign", FLOATS),
    // An op of TensorFlow.js, whose converter writes it without attrs.
    Op::new("Prelu", "input: T, alpha: T -> output: T", "T: {floats} = float32")
        .infer(infer::broadcast)
        .lower_one(|cx| leaky(cx, cx.input(0), cx.input(1)))
        .gradient(|cx| derive(cx, &backward::prelu)),
    gradient("ReluGrad", FROM_FEATURES, "T: {reals}")
        .lower_one(|cx| {
            let [gradient, x] = cx.args();
            let is_positive = cx.less(0.0, x)?;
            masked(cx, gradient, is_positive)
        })
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("Relu6Grad", FROM_FEATURES, "T: {reals}")
        .lower_one(|cx| {
            let [gradient, x] = cx.args();
            let (above, below) = (cx.less(0.0, x)?, cx.less(x, 6.0)?);
            let is_between = cx.binary(BinaryOp::And, above, below)?;
            masked(cx, gradient, is_between)
        })
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("LeakyReluGrad", FROM_FEATURES, LEAKY_ATTRS)
        .lower_one(|cx| {
            let ([gradient, x], alpha) = (cx.args(), f64::from(cx.attrs.float("alpha")?));
            let (is_positive, leaked) = (cx.less(0.0, x)?, cx.mul(gradient, alpha)?);
            cx.select(is_positive, gradient, leaked)
        })
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("EluGrad", FROM_OUTPUTS, FLOATS)
        .lower_one(|cx| exponential_grad(cx, 1.0, 1.0))
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("SeluGrad", FROM_OUTPUTS, FLOATS)
        .lower_one(|cx| exponential_grad(cx, SELU_SCALE, SELU_DEPTH))
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("SoftplusGrad", FROM_FEATURES, FLOATS)
        .lower_one(|cx| {
            let [gradient, x] = cx.args();
            let slope = cx.unary(UnaryOp::Sigmoid, x)?;
            cx.mul(gradient, slope)
        })
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("SoftsignGrad", FROM_FEATURES, FLOATS)
        .lower_one(|cx| {
            let [gradient, x] = cx.args();
            let divisor = softsign_divisor(cx, x)?;
            let squared = cx.mul(divisor, divisor)?;
            cx.div(gradient, squared)
        })
        .gradient(|cx| derive(cx, &backward::activation_grad)),
    gradient("TanhGrad", "y: T, dy: T -> z: T", "T: {floats, complexes}")
        .lower_one(|cx| {
            let [y, gradient] = cx.args();
            let squared = cx.mul(y, y)?;
            let slope = cx.sub(1.0, squared)?;
            cx.mul(gradient, slope)
        })
        .gradient(|cx| derive(cx, &from_result)),
    gradient("SigmoidGrad", "y: T, dy: T -> z: T", "T: {floats, complexes}")
        .lower_one(|cx| {
            let [y, gradient] = cx.args();
            let (scaled, rest) = (cx.mul(gradient, y)?, cx.sub(1.0, y)?);
            cx.mul(scaled, rest)
        })
        .gradient(|cx| derive(cx, &from_result)),
];

/// Applies the activation that an op or a fused step is named after.
pub(super) fn activate(cx: &mut Lower<'_>, name: &str, x: Val) -> Result<Val> {
    match name {
        "Relu" => cx.max(x, 0.0),
        "Relu6" => {
            let rectified = cx.max(x, 0.0)?;
            cx.min(rectified, 6.0)
        }
        "LeakyRelu" => {
            let alpha = cx.attrs.float("alpha").or_else(|_| cx.attrs.float("leakyrelu_alpha"))?;
            let dtype = cx.dtype(x);
            let alpha = cx.scalar(dtype, alpha.into())?;
            leaky(cx, x, alpha)
        }
        "Elu" => {
            let (is_negative, curve) = (cx.less(x, 0.0)?, cx.unary(UnaryOp::Expm1, x)?);
            cx.select(is_negative, curve, x)
        }
        "Selu" => {
            let (is_negative, curve) = (cx.less(x, 0.0)?, cx.unary(UnaryOp::Expm1, x)?);
            let (curve, line) = (cx.mul(curve, SELU_DEPTH)?, cx.mul(x, SELU_SCALE)?);
            cx.select(is_negative, curve, line)
        }
        "Softsign" => {
            let divisor = softsign_divisor(cx, x)?;
            cx.div(x, divisor)
        }
        "Softplus" => cx.unary(UnaryOp::Softplus, x),
        "Sigmoid" => cx.unary(UnaryOp::Sigmoid, x),
        "Tanh" => cx.unary(UnaryOp::Tanh, x),
        "GeluExact" => cx.unary(UnaryOp::Gelu, x),
        "GeluApproximate" => cx.unary(UnaryOp::GeluTanh, x),
        "_MklSwish" => cx.unary(UnaryOp::Swish, x),
        "_FusedHardSwish" => cx.unary(UnaryOp::HardSwish, x),
        _ => bail!(Unimplemented, "there is no activation '{name}'"),
    }
}

/// `x` where it is positive, and `x * alpha` elsewhere.
pub(super) fn leaky(cx: &mut Lower<'_>, x: Val, alpha: Val) -> Result<Val> {
    let (is_positive, leaked) = (cx.less(0.0, x)?, cx.mul(x, alpha)?);
    cx.select(is_positive, x, leaked)
}

fn softsign_divisor(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let magnitude = cx.unary(UnaryOp::Abs, x)?;
    cx.add(magnitude, 1.0)
}

/// A product and not a selection, so that a NaN in the gradient is never hidden.
fn masked(cx: &mut Lower<'_>, gradient: Val, mask: Val) -> Result<Val> {
    let dtype = cx.dtype(gradient);
    let mask = cx.cast(mask, dtype)?;
    cx.mul(gradient, mask)
}

/// The gradient of `scale * x` for positive `x` and `depth * (exp(x) - 1)` for the rest.
fn exponential_grad(cx: &mut Lower<'_>, scale: f64, depth: f64) -> Result<Val> {
    let [gradient, y] = cx.args();
    let (is_negative, curve) = (cx.less(y, 0.0)?, cx.add(y, depth)?);
    let slope = cx.select(is_negative, curve, scale)?;
    cx.mul(gradient, slope)
}
