//! Float64. The polynomials are Chebyshev series, cut off where the rest is below the rounding.
#![allow(clippy::approx_constant)] // A series begins near a constant, but not at it.

#[allow(clippy::duplicate_mod, clippy::unnecessary_cast)]
#[path = "functions.rs"]
mod functions;

use std::f64::consts;

use functions::{GAP, exp, expm1, log, log1p, only_if, polynomial, sin_cos};
pub(super) use functions::{atan2, complex_exp};
use tenrec_core::prim::UnaryOp;

use super::lanewise;
use crate::math::{Loop, special};

type Float = f64;
type Bits = u64;

/// Each part is what the ones before it lack.
const LN_2_PARTS: [Float; 2] = [consts::LN_2, 2.3190468138462996e-17];
const HALF_PI_PARTS: [Float; 3] =
    [consts::FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];
/// Up to here those parts reduce an angle accurately.
const LARGEST_ANGLE: Float = 1e9;

/// `(exp(r) - 1 - r) / r²` for `|r| <= ln(2) / 2`.
#[rustfmt::skip]
const EXP: [Float; 11] = [
    0.5, 0.1666666666666667, 0.04166666666666668, 0.008333333333326082, 0.0013888888888879001,
    0.00019841269875003973, 2.480158733663232e-5, 2.7557255168123062e-6, 2.755726307600547e-7,
    2.5105313423078524e-8, 2.0918212752506956e-9,
];
/// `(2 atanh(s) / s - 2) / s²`, in `s²`.
#[rustfmt::skip]
const LOG: [Float; 7] = [
    0.666666666666667, 0.39999999999897684, 0.2857142862677037, 0.2222221100883431,
    0.18182898079840507, 0.15331430055741951, 0.1461998992141016,
];
/// `(sin(r) / r - 1) / r²`, in `r²`, for `|r| <= π / 4`.
#[rustfmt::skip]
const SIN: [Float; 6] = [
    -0.16666666666666666, 0.008333333333330887, -0.0001984126983666713, 2.7557316055157837e-6,
    -2.5051121979112955e-8, 1.591741954242571e-10,
];
/// `(cos(r) - 1) / r²`, likewise.
#[rustfmt::skip]
const COS: [Float; 7] = [
    -0.5, 0.04166666666666664, -0.001388888888888057, 2.480158729353282e-5, -2.7557315510629685e-7,
    2.0875877922899793e-9, -1.1367479994843233e-11,
];
/// `(atan(t) / t - 1) / t²`, in `t²`, for `|t| <= 1 / 2`.
#[rustfmt::skip]
const ATAN: [Float; 12] = [
    -0.33333333333333326, 0.19999999999991946, -0.14285714284161036, 0.11111110993533425,
    -0.09090904478307565, 0.07692200457455081, -0.06665076103480587, 0.058666698188609624,
    -0.051583442406897405, 0.04286039309906242, -0.02899485437704136, 0.011182897447526905,
];
/// `erfinv(y) / y`, in `w - 3`, for `w = -ln(1 - y²) <= 6`.
#[rustfmt::skip]
const ERFINV: [Float; 24] = [
    1.6235420064648298, 0.2416304041661583, -0.005738135221005945, -0.0008361817769094989,
    0.00019506132441363052, -1.2716422638192975e-5, -1.748002096534859e-6, 4.499854247525893e-7,
    -2.3688726413848473e-8, -5.467178461610081e-9, 1.110797500171456e-9, -3.142578803605201e-11,
    -1.7328563538941474e-11, 2.6990340969813607e-12, 6.195917605823847e-15, -5.2942848513333265e-14,
    6.338319125043601e-15, 2.7569081918015037e-16, -1.6249087563903368e-16, 1.274711679665735e-17,
    2.038492755460311e-18, -3.859543802372078e-19, -1.0155409963159694e-20, 4.227077916434551e-21,
];
/// The same in `sqrt(w) - 3.25`, for `6 <= w <= 16`.
#[rustfmt::skip]
const ERFINV_TAIL: [Float; 20] = [
    3.0838856104922208, 1.0052589676941668, 0.005370914553579303, -0.0037512085083877397,
    0.0024914420966175802, -0.0016882755302226398, 0.0009532893703923836, -0.00035503788952866356,
    2.403119657380418e-5, 6.82877093325826e-5, -4.7318677006838085e-5, 1.2462320839407984e-5,
    2.9248162878724594e-6, -3.978244509913511e-6, 1.5002892108987732e-6, -3.9807008116873966e-8,
    -2.7280836298993435e-7, 1.424548477778705e-7, 1.261599463467544e-9, -1.9378314750640612e-8,
];
/// `lgamma(2 + t) / t` for `|t| <= 1 / 2`.
#[rustfmt::skip]
const LGAMMA: [Float; 18] = [
    0.42278433509846713, 0.32246703342411326, -0.0673523010531956, 0.020580808427780335,
    -0.007385551028937974, 0.002890510331036772, -0.0011927539009204018, 0.0005096695153484373,
    -0.00022315497868931946, 9.945767440096764e-5, -4.492371708374659e-5, 2.0505584372896933e-5,
    -9.456338120610123e-6, 4.3847319318293745e-6, -1.9741884532905586e-6, 9.199898075671394e-7,
    -5.812501250599261e-7, 2.7880013392491846e-7,
];
/// `x` times what Stirling's formula lacks, in `1 / x²`, for `x >= 7.5`.
#[rustfmt::skip]
const STIRLING: [Float; 6] = [
    0.08333333333333326, -0.0027777777774630023, 0.0007936505851142003, -0.0005951873236931801,
    0.000836108357933487, -0.001621305545420105,
];
/// `erf(x) / x`, in `x²`, for `|x| <= 1`.
#[rustfmt::skip]
const ERF: [Float; 12] = [
    1.1283791670955126, -0.37612638903183543, 0.1128379167094513, -0.026866170643256995,
    0.005223977607269946, -0.0008548325982543225, 0.00012055295112667001, -1.4924740785377576e-5,
    1.6447471190594618e-6, -1.6208829856810202e-7, 1.3721520406351094e-8, -7.798543850549947e-10,
];
/// `erfc(x) * exp(x²) * (x + 3)`, in `(x - 3) / (x + 3)`, for `0 <= x <= 27`.
#[rustfmt::skip]
const ERFC: [Float; 23] = [
    1.0740069070883398, -0.8833944531698837, 0.5902283571040998, -0.31046726190055907,
    0.11952776128741321, -0.026827234624762542, -0.0012124166301396258, 0.0030340620054105294,
    -0.0005483096559307059, -0.0002767778789471665, 0.0001075612327020987, 3.0398302166958826e-5,
    -1.7469454615906496e-5, -4.749527221132722e-6, 2.762300995742786e-6, 9.990343471601725e-7,
    -4.025242066375213e-7, -2.3266528411302553e-7, 4.0236537548520404e-8, 4.848718965691908e-8,
    2.3470149848412685e-9, -6.297504074810962e-9, -1.5672576890530205e-9,
];
/// `(ln(x) - 1 / 2x - digamma(x)) * x²`, in `1 / x²`, for `x >= 8`.
#[rustfmt::skip]
const DIGAMMA: [Float; 6] = [
    0.08333333333333287, -0.008333333331195571, 0.003968252356593914, -0.004166220105280843,
    0.007519267231648388, -0.01771573226494119,
];

pub(super) fn unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        Exp => lanewise!(Exp, |x: f64| exp(x)),
        Expm1 => lanewise!(Expm1, |x: f64| expm1(x)),
        Log => lanewise!(Log, |x: f64| log(x)),
        Log1p => lanewise!(Log1p, |x: f64| log1p(x)),
        Sin => lanewise!(Sin, |x: f64| sin_cos(x).0),
        Cos => lanewise!(Cos, |x: f64| sin_cos(x).1),
        Tanh => lanewise!(Tanh, |x: f64| tanh(x)),
        Sigmoid => lanewise!(Sigmoid, |x: f64| sigmoid(x)),
        Softplus => lanewise!(Softplus, |x: f64| x.max(0.0) + log1p(exp(-x.abs()))),
        Swish => lanewise!(Swish, |x: f64| x * sigmoid(x)),
        Gelu => lanewise!(Gelu, |x: f64| 0.5 * x * erfc(-x / consts::SQRT_2)),
        GeluTanh => lanewise!(GeluTanh, |x: f64| x * sigmoid(special::gelu_logit(x))),
        Erf => lanewise!(Erf, |x: f64| erf(x)),
        Erfc => lanewise!(Erfc, |x: f64| erfc(x)),
        Digamma => lanewise!(Digamma, |x: f64| digamma(x)),
        _ => return functions::unary(op),
    })
}

/// Within 4 ulp.
#[inline(always)]
fn tanh(x: f64) -> f64 {
    let grown = expm1(if x.abs() > 20.0 { 40.0 } else { 2.0 * x.abs() });
    (grown / (grown + 2.0)).copysign(x)
}

/// Within 4 ulp.
#[inline(always)]
fn sigmoid(x: f64) -> f64 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// Within 8 ulp.
#[inline(always)]
fn erfc(x: f64) -> f64 {
    let (a, inverse) = (x.abs(), 1.0 / (x.abs() + 3.0));
    let scaled = polynomial((a - 3.0) * inverse, ERFC) * inverse;
    // The exponential magnifies the rounding of the square, so that is found and undone.
    let tail = scaled.mul_add((-a).mul_add(a, a * a), scaled) * exp(-a * a);
    only_if(a < 27.0, if x < 0.0 { 2.0 - tail } else { tail })
}

/// Within 3 ulp.
#[inline(always)]
fn erf(x: f64) -> f64 {
    let far = 1.0 - erfc(if x.abs() > 6.0 { 6.0 } else { x.abs() });
    if x.abs() < 1.0 { x * polynomial(x * x, ERF) } else { far.copysign(x) }
}

/// Within 8 ulp, or 4e-15 around its zero.
#[inline(always)]
fn digamma(x: f64) -> f64 {
    // The eight terms of the recurrence, from both ends in pairs, over one denominator.
    let (u, is_small) = (x * (x + 7.0), x < 8.0);
    let (outer, inner) = (u * (u + 12.0), (u + 6.0) * (u + 10.0));
    let steps = (x + 3.5) * 4.0 * (u + 6.0).mul_add(inner, (u + 8.0) * outer) / (outer * inner);
    let (moved, steps) = if is_small { (x + 8.0, steps) } else { (x, 0.0) };
    let inverse = 1.0 / moved;
    let rest = inverse * inverse.mul_add(polynomial(inverse * inverse, DIGAMMA), 0.5);
    only_if(x > 1e-100, log(moved) - rest - steps)
}

/// Computed in float64, and so within 1 ulp.
#[inline(always)]
pub(super) fn single_power(x: f32, y: f32) -> f32 {
    let (x, y) = (f64::from(x), f64::from(y));
    let size = if (x == 0.0) & (y > 0.0) { 0.0 } else { exp(y * log(x.abs())) };
    let (is_whole, is_even) = (y.floor() == y, (0.5 * y).floor() == 0.5 * y);
    let sign = if is_even { 1.0 } else { only_if(is_whole, -1.0) };
    (if x.is_sign_negative() { sign * size } else { size }) as f32
}

/// Exact, since float64 holds the product of a float32 and a short quotient.
#[inline(always)]
pub(super) fn single_remainder(x: f32, y: f32, floors: bool) -> f32 {
    let (x, y) = (f64::from(x), f64::from(y));
    let rest = (x / y).trunc().mul_add(-y, x).copysign(x);
    let rest = if floors & (rest != 0.0) & ((rest < 0.0) != (y < 0.0)) { rest + y } else { rest };
    (if (x / y).abs() < f64::from(1 << 27) { rest } else { GAP }) as f32
}
