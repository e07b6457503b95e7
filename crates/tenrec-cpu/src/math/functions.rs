//! Float32 functions of whole vectors. The polynomials are minimax fits, and the tests hold each
//! function to the error that it states. Results below the normal range may be flushed to zero.

use std::f32::consts::{FRAC_1_PI, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use crate::simd::Simd;

/// Adding this rounds to a whole number, and leaves that number in the low bits.
const ROUNDER: f32 = 12_582_912.0;
/// Like `ROUNDER`, but the low bits become the exponent field of that power of two.
const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
/// Just above the logarithm of the least normal number.
const EXP_UNDERFLOW: f32 = -87.3365;

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<V: Simd, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

#[inline(always)]
fn sign_bit<V: Simd>(x: V) -> V {
    x & V::splat(-0.0)
}

/// NaN wins.
#[inline(always)]
pub(crate) fn max<V: Simd>(x: V, y: V) -> V {
    V::select(x.is_nan(), x, y.at_least(x))
}

/// NaN wins.
#[inline(always)]
pub(crate) fn min<V: Simd>(x: V, y: V) -> V {
    V::select(x.is_nan(), x, y.at_most(x))
}

#[inline(always)]
pub(crate) fn sign<V: Simd>(x: V) -> V {
    let unit = V::select(x.is_nan(), x, sign_bit(x) | V::splat(1.0));
    V::select(x.eq(V::zero()), V::zero(), unit)
}

#[inline(always)]
pub(crate) fn reciprocal<V: Simd>(x: V) -> V {
    V::splat(1.0) / x
}

/// `exp(r) - 1` for `|r| <= ln(2) / 2`.
#[inline(always)]
fn small_expm1<V: Simd>(r: V) -> V {
    let rest = polynomial(r, [0.0013882396, 0.008367181, 0.041667223, 0.16666539, 0.49999997]);
    rest.mul_add(r * r, r)
}

/// `x - n * ln(2)`. The first part of ln(2) is short enough for its product to be exact.
#[inline(always)]
fn minus_doublings<V: Simd>(x: V, n: V) -> V {
    n.mul_add(V::splat(2.121_944_4e-4), n.mul_add(V::splat(-355.0 / 512.0), x))
}

/// Two factors of `exp(x)`, for `x` from [`EXP_UNDERFLOW`] to 89. The second is a power of two, or
/// infinity.
#[inline(always)]
fn exp_factors<V: Simd>(x: V) -> (V, V) {
    let shifted = x.mul_add(V::splat(LOG2_E), V::splat(BIASED_ROUNDER));
    let n = shifted - V::splat(BIASED_ROUNDER);
    let r = if V::FUSED { n.mul_add(V::splat(-LN_2), x) } else { minus_doublings(x, n) };
    let fraction = polynomial(r, [0.008312049, 0.0418945, 0.16667134, 0.499992, 1.0, 1.0]);
    (fraction, shifted.int_shift_left(23))
}

/// For `x <= 0` only. Within 7 ulp.
#[inline(always)]
pub(crate) fn exp_nonpositive<V: Simd>(x: V) -> V {
    let (fraction, power) = exp_factors(x);
    V::select(x.lt(V::splat(EXP_UNDERFLOW)), V::zero(), fraction * power)
}

/// Within 2 ulp.
#[inline(always)]
pub(crate) fn exp<V: Simd>(x: V) -> V {
    let capped = x.at_most(V::splat(89.0));
    let shifted = capped.mul_add(V::splat(LOG2_E), V::splat(BIASED_ROUNDER));
    let fraction = small_expm1(minus_doublings(capped, shifted - V::splat(BIASED_ROUNDER)));
    // 2^128 is no float, so that power takes a second factor.
    let most = shifted.at_most(V::splat(BIASED_ROUNDER + 127.0));
    let factor = shifted - most + V::splat(1.0);
    let result = fraction.mul_add(factor, factor) * most.int_shift_left(23);
    V::select(x.lt(V::splat(EXP_UNDERFLOW)), V::zero(), result)
}

/// Within 4 ulp.
#[inline(always)]
pub(crate) fn expm1<V: Simd>(x: V) -> V {
    V::select(x.abs().lt(V::splat(0.35)), small_expm1(x), exp(x) - V::splat(1.0)) | sign_bit(x)
}

/// `log(x) + twos * ln(2)` for normal `x > 0`.
#[inline(always)]
fn log_of_normal<V: Simd>(x: V, twos: V) -> V {
    let exponent = x.int_sub(V::splat(2.0 / 3.0)).int_shift_right(23);
    let f = x.int_sub(exponent.int_shift_left(23)) - V::splat(1.0);
    #[rustfmt::skip]
    let rest = polynomial(f, [
        -0.12948957, 0.14004758, -0.12167156, 0.14001161, -0.16682306, 0.20010747, -0.24999717,
        0.3333321, -0.5,
    ]);
    (exponent.int_to_float() + twos).mul_add(V::splat(LN_2), rest.mul_add(f * f, f))
}

/// Keeps `result` where `x` is positive and finite, and elsewhere gives the logarithm of `x`.
#[inline(always)]
fn with_log_limits<V: Simd>(x: V, result: V) -> V {
    let below = V::select(x.eq(V::zero()), V::splat(f32::NEG_INFINITY), V::splat(f32::NAN));
    V::select(V::zero().lt(x), V::select(x.lt(V::splat(f32::INFINITY)), result, x), below)
}

/// Within 2 ulp.
#[inline(always)]
pub(crate) fn log<V: Simd>(x: V) -> V {
    let tiny = x.lt(V::splat(f32::MIN_POSITIVE));
    let normal = V::select(tiny, x * V::splat(8_388_608.0), x);
    with_log_limits(x, log_of_normal(normal, V::select(tiny, V::splat(-23.0), V::zero())))
}

/// For finite `x > -1`. The second term restores what rounding `1 + x` lost.
#[inline(always)]
fn finite_log1p<V: Simd>(x: V) -> V {
    let sum = x + V::splat(1.0);
    log_of_normal(sum, V::zero()) + (x - (sum - V::splat(1.0))) / sum
}

/// Within 3 ulp.
#[inline(always)]
pub(crate) fn log1p<V: Simd>(x: V) -> V {
    with_log_limits(x + V::splat(1.0), finite_log1p(x) | sign_bit(x))
}

/// Within 8 ulp.
#[inline(always)]
pub(crate) fn softplus<V: Simd>(x: V) -> V {
    x.at_least(V::zero()) + finite_log1p(exp_nonpositive(-x.abs()))
}

/// Within 8 ulp.
#[inline(always)]
pub(crate) fn sigmoid<V: Simd>(x: V) -> V {
    let (one, small) = (V::splat(1.0), exp_nonpositive(x | V::splat(-0.0)));
    V::select(x.lt(V::zero()), small, one) / (small + one)
}

/// Within 9 ulp.
#[inline(always)]
pub(crate) fn swish<V: Simd>(x: V) -> V {
    let (fraction, power) =
        exp_factors((-x).at_least(V::splat(EXP_UNDERFLOW)).at_most(V::splat(89.0)));
    x / fraction.mul_add(power, V::splat(1.0))
}

/// Within 3 ulp.
#[inline(always)]
pub(crate) fn hard_swish<V: Simd>(x: V) -> V {
    x * ((x + V::splat(3.0)).at_least(V::zero()).at_most(V::splat(6.0)) * V::splat(1.0 / 6.0))
}

/// Within 7 ulp, and never beyond 1.
#[inline(always)]
pub(crate) fn tanh<V: Simd>(x: V) -> V {
    // The quotient passes 1 before 10, and is cut off there.
    let a = x.abs().at_most(V::splat(10.0));
    let square = a * a;
    let above = polynomial(square, [1.33842954e-8, 2.0635825e-5, 0.0034974578, 0.13382688, 1.0]);
    let below = polynomial(square, [7.790251e-7, 0.00032885178, 0.025884362, 0.46716008, 1.0]);
    (a * above / below).at_most(V::splat(1.0)) | sign_bit(x)
}

/// Within 7 ulp, and never beyond 1.
#[inline(always)]
pub(crate) fn erf<V: Simd>(x: V) -> V {
    // The quotient passes 1 before 4.2, and is cut off there.
    let a = x.abs().at_most(V::splat(4.2));
    let square = a * a;
    let above = [2.0538841e-6, 0.00028433936, 0.0037428457, 0.05267933, 0.18987969, FRAC_2_SQRT_PI];
    let below = [3.8102287e-5, 0.0011569334, 0.01492402, 0.113891445, 0.50160944, 1.0];
    (a * polynomial(square, above) / polynomial(square, below)).at_most(V::splat(1.0)) | sign_bit(x)
}

/// Within 12 ulp.
#[inline(always)]
pub(crate) fn erfc<V: Simd>(x: V) -> V {
    let a = x.abs().at_most(V::splat(10.0));
    let t = V::splat(3.0) / (a + V::splat(3.0));
    #[rustfmt::skip]
    let scaled = t * polynomial(t, [
        -0.12509832, 0.40309128, -0.26621196, 0.33931413, 0.08072432, 0.19386284, 0.18616083,
        0.18815671,
    ]);
    // The exponential magnifies the rounding of the square, so that is found and undone.
    let (square, high) = (a * a, a & V::splat_bits(0xffff_f000));
    let excess = (high - a).mul_add(high + a, square - high * high);
    let tail = scaled.mul_add(excess, scaled) * exp_nonpositive(-square);
    V::select(x.lt(V::zero()), V::splat(2.0) - tail, tail)
}

/// Within 10 ulp above -1. Further down the error is below 1e-7, but grows relative to the result.
#[inline(always)]
pub(crate) fn gelu<V: Simd>(x: V) -> V {
    // The binary logarithm of the normal distribution's tail.
    #[rustfmt::skip]
    let log = polynomial(x.abs(), [
        -2.0822838e-6, 3.049004e-5, -0.00014469834, -0.00023484093, 0.007187342, -0.052578073,
        -0.45918313, -1.1511078, -1.0,
    ]);
    let shifted = log + V::splat(BIASED_ROUNDER);
    let r = log - (shifted - V::splat(BIASED_ROUNDER));
    #[allow(clippy::approx_constant)] // The fit is near the Taylor series, but better.
    let fraction =
        polynomial(r, [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147, 1.0]);
    let tail = V::select(V::splat(-40.0).lt(log), fraction * shifted.int_shift_left(23), V::zero());
    x * V::select(x.lt(V::zero()), tail, V::splat(1.0) - tail)
}

/// As accurate as [`gelu`].
#[inline(always)]
pub(crate) fn gelu_tanh<V: Simd>(x: V) -> V {
    const SLOPE: f32 = 1.595_769_2; // 2 * sqrt(2 / pi)
    x * sigmoid(x * polynomial(x * x, [SLOPE * 0.044715, SLOPE]))
}

/// Up to here, [`sin`] and [`cos`] are within 3 ulp. Beyond, they are of no use.
pub(crate) const LARGEST_ANGLE: f32 = 8192.0;

/// `sin(a - quarters * pi / 2)`, negated if the integer in the low bits of `halves` is odd.
#[inline(always)]
fn turned_sine<V: Simd>(a: V, quarters: V, halves: V) -> V {
    let mut r = a;
    // Parts of pi / 2, short enough for their products to be exact.
    for part in [201.0 / 128.0, 1015.0 / 2_097_152.0, -175.0 / 1_073_741_824.0, 6.0770944e-11] {
        r = quarters.mul_add(V::splat(-part), r);
    }
    let square = r * r;
    let rest = polynomial(square, [2.607044e-6, -0.00019810325, 0.008333079, -0.1666666]);
    let sine = (rest * square).mul_add(r, r).at_least(V::splat(-1.0)).at_most(V::splat(1.0));
    sine ^ halves.int_shift_left(31)
}

#[inline(always)]
pub(crate) fn sin<V: Simd>(x: V) -> V {
    let shifted = x.abs().mul_add(V::splat(FRAC_1_PI), V::splat(ROUNDER));
    let halves = shifted - V::splat(ROUNDER);
    turned_sine(x.abs(), halves + halves, shifted) ^ sign_bit(x)
}

#[inline(always)]
pub(crate) fn cos<V: Simd>(x: V) -> V {
    let shifted = x.abs().mul_add(V::splat(FRAC_1_PI), V::splat(0.5)) + V::splat(ROUNDER);
    let halves = shifted - V::splat(ROUNDER);
    turned_sine(x.abs(), halves + halves - V::splat(1.0), shifted)
}
