//! Functions of one number, applied to each element.

use std::f64::consts::{FRAC_2_SQRT_PI, TAU};

use UnaryOp::*;

use super::backward;
use super::formula::{flat, slope};
use crate::prelude::*;

const FLOATS: &str = "T: {floats}";
const INEXACT: &str = "T: {floats, complexes}";
const SIGNED: &str = "T: {floats, complexes, signed}";

const fn function(name: &'static str, types: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "x: T -> y: T", types).infer(infer::like_input).lower_one(lower)
}

const fn predicate(name: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "x: T -> y: bool", FLOATS).infer(infer::like_input).lower_one(lower)
}

/// The gradient of a function, computed from its result `y`.
const fn backward(name: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "y: T, dy: T -> z: T", INEXACT)
        .infer(infer::same_shapes)
        .lower_one(lower)
        .gradient(|cx| derive(cx, &backward::from_result))
}

const RECIPROCAL: Op = function("Reciprocal", SIGNED, |cx| match cx.output_dtype(0).is_integer() {
    true => {
        let [x] = cx.args();
        cx.div(1.0, x)
    }
    false => apply(cx, Reciprocal),
})
.gradient(|cx| through(cx, "ReciprocalGrad"));

const RECIPROCAL_GRAD: Op = backward("ReciprocalGrad", |cx| {
    from_result(cx, |cx, y, dy| {
        let (negated, square) = (cx.unary(Neg, dy)?, cx.mul(y, y)?);
        cx.mul(negated, square)
    })
});

pub(super) const OPS: &[Op] = &[
    function("Abs", "T: {floats, signed}", |cx| apply(cx, Abs))
        .gradient(|cx| slope(cx, |x, _| x.op("Sign"))),
    function("Neg", SIGNED, |cx| apply(cx, Neg))
        .gradient(|cx| derive(cx, &|f| Ok(vec![Some(-f.upstream)]))),
    function("Sign", SIGNED, |cx| apply(cx, Sign)).gradient(flat),
    function("Floor", FLOATS, |cx| apply(cx, Floor)).gradient(flat),
    function("Ceil", FLOATS, |cx| apply(cx, Ceil)).gradient(flat),
    function("Rint", FLOATS, round).gradient(flat),
    function("Round", SIGNED, round).gradient(flat),
    function("Square", "T: {reals, complexes}", |cx| {
        let [x] = cx.args();
        cx.mul(x, x)
    })
    .gradient(|cx| slope(cx, |x, _| x * 2.0)),
    function("Sqrt", INEXACT, |cx| apply(cx, Sqrt)).gradient(|cx| through(cx, "SqrtGrad")),
    function("Rsqrt", INEXACT, |cx| apply(cx, Rsqrt)).gradient(|cx| through(cx, "RsqrtGrad")),
    RECIPROCAL,
    RECIPROCAL.alias("Inv"),
    function("Exp", INEXACT, |cx| apply(cx, Exp)).gradient(|cx| slope(cx, |_, y| y)),
    function("Expm1", INEXACT, |cx| apply(cx, Expm1)).gradient(|cx| slope(cx, |x, _| x.op("Exp"))),
    function("Log", INEXACT, |cx| apply(cx, Log)).gradient(|cx| slope(cx, |x, _| 1.0 / x)),
    function("Log1p", INEXACT, |cx| apply(cx, Log1p))
        .gradient(|cx| slope(cx, |x, _| 1.0 / (x + 1.0))),
    function("Sin", INEXACT, |cx| apply(cx, Sin)).gradient(|cx| slope(cx, |x, _| x.op("Cos"))),
    function("Cos", INEXACT, |cx| apply(cx, Cos)).gradient(|cx| slope(cx, |x, _| -x.op("Sin"))),
    function("Tan", INEXACT, |cx| apply(cx, Tan)).gradient(|cx| slope(cx, |_, y| y * y + 1.0)),
    function("Asin", INEXACT, |cx| apply(cx, Asin))
        .gradient(|cx| slope(cx, |x, _| (1.0 - x * x).op("Rsqrt"))),
    function("Acos", INEXACT, |cx| apply(cx, Acos))
        .gradient(|cx| slope(cx, |x, _| -(1.0 - x * x).op("Rsqrt"))),
    function("Atan", INEXACT, |cx| apply(cx, Atan))
        .gradient(|cx| slope(cx, |x, _| 1.0 / (x * x + 1.0))),
    function("Sinh", INEXACT, |cx| apply(cx, Sinh)).gradient(|cx| slope(cx, |x, _| x.op("Cosh"))),
    function("Cosh", INEXACT, |cx| apply(cx, Cosh)).gradient(|cx| slope(cx, |x, _| x.op("Sinh"))),
    function("Tanh", INEXACT, |cx| apply(cx, Tanh)).gradient(|cx| slope(cx, |_, y| 1.0 - y * y)),
    function("Asinh", INEXACT, |cx| apply(cx, Asinh))
        .gradient(|cx| slope(cx, |_, y| 1.0 / y.op("Cosh"))),
    function("Acosh", INEXACT, |cx| apply(cx, Acosh))
        .gradient(|cx| slope(cx, |_, y| 1.0 / y.op("Sinh"))),
    function("Atanh", INEXACT, |cx| apply(cx, Atanh))
        .gradient(|cx| slope(cx, |x, _| 1.0 / (1.0 - x * x))),
    function("Sigmoid", INEXACT, |cx| apply(cx, Sigmoid))
        .gradient(|cx| slope(cx, |_, y| y * (1.0 - y))),
    function("Erf", FLOATS, |cx| apply(cx, Erf))
        .gradient(|cx| slope(cx, |x, _| (-(x * x)).op("Exp") * FRAC_2_SQRT_PI)),
    function("Erfc", FLOATS, |cx| apply(cx, Erfc))
        .gradient(|cx| slope(cx, |x, _| (-(x * x)).op("Exp") * -FRAC_2_SQRT_PI)),
    function("Erfinv", FLOATS, |cx| apply(cx, Erfinv))
        .gradient(|cx| slope(cx, |_, y| (y * y).op("Exp") / FRAC_2_SQRT_PI)),
    function("Ndtri", FLOATS, |cx| apply(cx, Ndtri))
        .gradient(|cx| slope(cx, |_, y| (y * y * 0.5).op("Exp") * TAU.sqrt())),
    function("Lgamma", FLOATS, |cx| apply(cx, Lgamma))
        .gradient(|cx| slope(cx, |x, _| x.op("Digamma"))),
    function("Digamma", FLOATS, |cx| apply(cx, Digamma))
        .gradient(|cx| slope(cx, |x, _| x.number(1.0).with("Polygamma", x))),
    function("BesselI0e", FLOATS, |cx| apply(cx, BesselI0e))
        .gradient(|cx| slope(cx, |x, y| x.op("BesselI1e") - x.op("Sign") * y)),
    function("BesselI1e", FLOATS, |cx| apply(cx, BesselI1e))
        .gradient(|cx| slope(cx, backward::bessel_i1e)),
    predicate("IsNan", |cx| apply(cx, IsNan)),
    predicate("IsInf", |cx| apply(cx, IsInf)),
    predicate("IsFinite", |cx| apply(cx, IsFinite)),
    function("Invert", "T: {integers}", |cx| apply(cx, Not)),
    Op::new("LogicalNot", "x: bool -> y: bool", "")
        .infer(infer::like_input)
        .lower_one(|cx| apply(cx, Not)),
    Op::new("PopulationCount", "x: T -> y: uint8", "T: {integers}")
        .infer(infer::like_input)
        .lower_one(|cx| apply(cx, PopulationCount)),
    backward("SqrtGrad", |cx| {
        from_result(cx, |cx, y, dy| {
            let half = cx.mul(dy, 0.5)?;
            cx.div(half, y)
        })
    }),
    backward("RsqrtGrad", |cx| {
        from_result(cx, |cx, y, dy| {
            let (scaled, square) = (cx.mul(dy, y)?, cx.mul(y, y)?);
            let cubic = cx.mul(scaled, square)?;
            cx.mul(cubic, -0.5)
        })
    }),
    RECIPROCAL_GRAD,
    RECIPROCAL_GRAD.alias("InvGrad"),
];

pub(super) fn apply(cx: &mut Lower<'_>, op: UnaryOp) -> Result<Val> {
    let [x] = cx.args();
    cx.unary(op, x)
}

/// The complex conjugate. A real number is its own.
pub(super) fn conjugate(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    if cx.dtype(x).is_complex() { cx.unary(Conj, x) } else { Ok(x) }
}

fn round(cx: &mut Lower<'_>) -> Result<Val> {
    if cx.output_dtype(0).is_integer() { lower::first_input(cx) } else { apply(cx, Round) }
}

/// Where `dy` is zero so is the result, even if the slope is infinite.
fn from_result(
    cx: &mut Lower<'_>,
    formula: fn(&mut Lower<'_>, Val, Val) -> Result<Val>,
) -> Result<Val> {
    let [y, dy] = cx.args();
    let y = conjugate(cx, y)?;
    let dx = formula(cx, y, dy)?;
    let is_unused = cx.equal(dy, 0.0)?;
    cx.select(is_unused, 0.0, dx)
}

/// The gradient that an op computes from the result and its gradient.
fn through(cx: &mut Gradient<'_>, op: &str) -> Result<Gradients> {
    Ok(smallvec![Some(cx.op(op, &[cx.outputs[0], cx.upstream[0]])?)])
}
