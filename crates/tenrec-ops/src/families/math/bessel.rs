//! Bessel functions of orders 0 and 1, beyond the two that are primitives.

use std::f64::consts::EULER_GAMMA;
use std::sync::LazyLock;

use crate::prelude::*;

const fn function(name: &'static str) -> Op {
    Op::new(name, "x: T -> y: T", "T: {floats}").infer(infer::like_input)
}

pub(super) const OPS: &[Op] = &[
    function("BesselI0").lower_one(|cx| unscaled(cx, UnaryOp::BesselI0e)),
    function("BesselI1").lower_one(|cx| unscaled(cx, UnaryOp::BesselI1e)),
    function("BesselJ0").host(|cx| map(cx, libm::j0)),
    function("BesselJ1").host(|cx| map(cx, libm::j1)),
    // Where they are not defined, TensorFlow continues them with their limits at 0.
    function("BesselY0").host(|cx| map(cx, |x| libm::y0(if x < 0.0 { 0.0 } else { x }))),
    function("BesselY1").host(|cx| map(cx, |x| libm::y1(if x < 0.0 { 0.0 } else { x }))),
    function("BesselK0").host(|cx| map(cx, |x| scaled_k(x)[0] * (-x).exp())),
    function("BesselK1").host(|cx| map(cx, |x| scaled_k(x)[1] * (-x).exp())),
    function("BesselK0e").host(|cx| map(cx, |x| scaled_k(x)[0])),
    function("BesselK1e").host(|cx| map(cx, |x| scaled_k(x)[1])),
];

fn unscaled(cx: &mut Lower<'_>, scaled: UnaryOp) -> Result<Val> {
    let [x] = cx.args();
    let x = cx.widen(x)?;
    let (scaled, size) = (cx.unary(scaled, x)?, cx.unary(UnaryOp::Abs, x)?);
    let scale = cx.unary(UnaryOp::Exp, size)?;
    let y = cx.mul(scaled, scale)?;
    cx.narrowed(y)
}

fn map(cx: &HostCall<'_>, function: fn(f64) -> f64) -> Result<Values> {
    let mut numbers = cx.input(0).to_f64s()?;
    numbers.iter_mut().for_each(|x| *x = function(*x));
    Ok(smallvec![Value::from_f64s(cx.output_dtype(0), cx.input(0).shape(), &numbers)?])
}

/// `exp(x)` times K0 and K1.
fn scaled_k(x: f64) -> [f64; 2] {
    /// The squares of the nodes of a trapezoid rule for `2 exp(-u²)` from 0 on, and their weights.
    static RULE: LazyLock<[[f64; 2]; 22]> = LazyLock::new(|| {
        const STEP: f64 = 0.3;
        let square = |node: usize| (STEP * (node as f64 + 0.5)).powi(2);
        std::array::from_fn(|node| [square(node), 2.0 * STEP * (-square(node)).exp()])
    });
    if x <= 0.0 {
        return [f64::INFINITY; 2];
    }
    if x > 2.0 {
        // The integral of `exp(-x (cosh t - 1)) cosh(n t)`, with `u² = x (cosh t - 1)`.
        return RULE.iter().fold([0.0; 2], |[k0, k1], [square, weight]| {
            let term = weight / (2.0 * x + square).sqrt();
            [k0 + term, k1 + term * (1.0 + square / x)]
        });
    }
    // The power series, in which `factor` is `digamma(k + 1) - ln(x / 2)`.
    let (mut term, mut factor) = (1.0, -(x / 2.0).ln() - EULER_GAMMA);
    let [mut k0, mut k1] = [0.0, 1.0 / x];
    for next in (1..14).map(f64::from) {
        k0 += term * factor;
        k1 -= term * x / (2.0 * next) * (factor + 0.5 / next);
        (term, factor) = (term * (x / (2.0 * next)).powi(2), factor + 1.0 / next);
    }
    [k0, k1].map(|k| k * x.exp())
}
