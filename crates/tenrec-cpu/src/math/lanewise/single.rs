//! Float32. The polynomials are Chebyshev series, cut off where the rest is below the rounding.
#![allow(clippy::approx_constant)] // A series begins near a constant, but not at it.
#![allow(clippy::excessive_precision)] // The coefficients are as the fit gave them.

#[allow(clippy::duplicate_mod, clippy::unnecessary_cast)]
#[path = "functions.rs"]
mod functions;

use std::f32::consts;

use functions::polynomial;
pub(super) use functions::{atan2, complex_exp};
use tenrec_core::prim::UnaryOp;

use super::lanewise;
use crate::math::Loop;

type Float = f32;
type Bits = u32;

/// Each part is what the ones before it lack.
const LN_2_PARTS: [Float; 2] = [consts::LN_2, -1.9046542e-9];
const HALF_PI_PARTS: [Float; 3] = [consts::FRAC_PI_2, -4.371139e-8, -1.7151245e-15];
/// Up to here those parts reduce an angle accurately.
const LARGEST_ANGLE: Float = 8192.0;

/// `(exp(r) - 1 - r) / r²` for `|r| <= ln(2) / 2`.
const EXP: [Float; 6] = [0.5, 0.16666667, 0.041666464, 0.008333298, 0.0013933733, 0.00019899392];
/// `(2 atanh(s) / s - 2) / s²`, in `s²`.
const LOG: [Float; 3] = [0.66666685, 0.399887, 0.29583212];
/// `(sin(r) / r - 1) / r²`, in `r²`, for `|r| <= π / 4`.
const SIN: [Float; 3] = [-0.166666646, 0.0083327427, -0.00019586665];
/// `(cos(r) - 1) / r²`, likewise.
const COS: [Float; 4] = [-0.5, 0.04166665, -0.0013887576, 2.4462124e-5];
/// `(atan(t) / t - 1) / t²`, in `t²`, for `|t| <= 1 / 2`.
#[rustfmt::skip]
const ATAN: [Float; 6] = [
    -0.33333333, 0.1999988, -0.14279927, 0.110082786, -0.08241855, 0.042357943,
];
/// `erfinv(y) / y`, in `w - 3`, for `w = -ln(1 - y²) <= 6`.
#[rustfmt::skip]
const ERFINV: [Float; 11] = [
    1.623542, 0.24163042, -0.005738166, -0.00083620639, 0.00019510192, -1.2703186e-5, -1.7674983e-6,
    4.475672e-7, -1.9426711e-8, -5.4306256e-9, 6.751921e-10,
];
/// The same in `sqrt(w) - 3.25`, for `6 <= w <= 16`.
#[rustfmt::skip]
const ERFINV_TAIL: [Float; 8] = [
    3.0838857, 1.0052584, 0.0053689047, -0.003740285, 0.002504565, -0.0017473884, 0.0009350707,
    -0.00023929012,
];
/// `lgamma(2 + t) / t` for `|t| <= 1 / 2`.
#[rustfmt::skip]
const LGAMMA: [Float; 9] = [
    0.42278433, 0.32246702, -0.06735228, 0.020581631, -0.007386178, 0.0028788269, -0.0011858377,
    0.0005703469, -0.00025386185,
];
/// `x` times what Stirling's formula lacks, in `1 / x²`, for `x >= 7.5`.
const STIRLING: [Float; 2] = [0.0833333025, -0.0027638408];
/// `i0e(x) * sqrt(x + 4)`, in `(x - 4) / (x + 4)`.
#[rustfmt::skip]
const BESSEL_I0: [Float; 19] = [
    0.58548984, -0.34650404, 0.33000871, -0.35714544, 0.34081065, -0.181161127, -0.067748027,
    0.145945605, 0.023086495, -0.10866874, -0.033101395, 0.07738955, 0.04216848, -0.043458958,
    -0.032939323, 0.015710965, 0.014414924, -0.00263668398, -0.0027192258,
];
/// `i1e(x) * (x + 4)^1.5 / x`, likewise.
#[rustfmt::skip]
const BESSEL_I1: [Float; 19] = [
    1.01116745, -1.24942083, 1.14037888, -0.7271875, 0.14567482, 0.24836366, -0.166303064,
    -0.12685624, 0.10948188, 0.10731511, -0.056925529, -0.094376597, 0.015650528, 0.062217695,
    0.004280564, -0.025157959, -0.0052973762, 0.004573837, 0.00136298404,
];

pub(super) fn unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        BesselI0e => lanewise!(BesselI0e, |x: f32| bessel(x, BESSEL_I0)),
        BesselI1e => lanewise!(BesselI1e, |x: f32| bessel(x, BESSEL_I1) * (x / (x.abs() + 4.0))),
        _ => return functions::unary(op),
    })
}

/// Within 12 ulp.
#[inline(always)]
fn bessel<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    polynomial((x.abs() - 4.0) / (x.abs() + 4.0), coefficients) / (x.abs() + 4.0).sqrt()
}
