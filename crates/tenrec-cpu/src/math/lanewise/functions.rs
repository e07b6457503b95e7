//! The functions of both precisions. The module is compiled twice, and its parent supplies `Float`
//! and the polynomials. The tests hold each function to the error that it states.
#![allow(clippy::manual_range_contains)] // That method branches.

use num_complex::Complex;
use tenrec_core::prim::UnaryOp;

use super::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, PI, SQRT_2};
use super::*;

pub(super) const GAP: Float = Float::NAN;

const FRACTION_BITS: u32 = Float::MANTISSA_DIGITS - 1;
/// From here on the floats are the integers.
const WHOLE: Float = ((1 as Bits) << FRACTION_BITS) as Float;
/// Adding this rounds to a whole number, and leaves that number in the low bits.
const ROUNDER: Float = 1.5 * WHOLE;
const BIAS: Float = (Float::MAX_EXP - 1) as Float;

/// The functions that neither precision has a better loop for.
pub(super) fn unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        Tan => lanewise!(Tan, |x: Float| tan(x)),
        Asin => lanewise!(Asin, |x: Float| atan2(x, other_leg(x))),
        Acos => lanewise!(Acos, |x: Float| atan2(other_leg(x), x)),
        Atan => lanewise!(Atan, |x: Float| atan2(x, 1.0)),
        Sinh => lanewise!(Sinh, |x: Float| sinh(x)),
        Cosh => lanewise!(Cosh, |x: Float| cosh(x)),
        Asinh => lanewise!(Asinh, |x: Float| asinh(x)),
        Acosh => lanewise!(Acosh, |x: Float| acosh(x)),
        Atanh => lanewise!(Atanh, |x: Float| atanh(x)),
        Erfinv => lanewise!(Erfinv, |x: Float| x * erfinv_slope((1.0 - x) * (1.0 + x))),
        Ndtri => lanewise!(Ndtri, |p: Float| ndtri(p)),
        Lgamma => lanewise!(Lgamma, |x: Float| lgamma(x)),
        _ => return None,
    })
}

#[inline(always)]
pub(super) fn only_if(is_covered: bool, result: Float) -> Float {
    if is_covered { result } else { GAP }
}

/// The constant term comes first. The later terms form two chains, which overlap in time.
#[inline(always)]
pub(super) fn polynomial<const N: usize>(x: Float, coefficients: [Float; N]) -> Float {
    let (square, mut sums) = (x * x, [0.0; 2]);
    // The compiler would not unroll so long a loop, and then not vectorise the one around it.
    macro_rules! terms {
        ($($power:literal)+) => {$(
            if let Some(&coefficient) = coefficients.get($power) {
                let sum = &mut sums[$power % 2];
                *sum = if $power + 2 >= N { coefficient } else { square.mul_add(*sum, coefficient) };
            }
        )+};
    }
    const { assert!(N <= 24) };
    terms!(23 22 21 20 19 18 17 16 15 14 13 12 11 10 9 8 7 6 5 4 3 2 1);
    x.mul_add(if N > 2 { x.mul_add(sums[0], sums[1]) } else { sums[1] }, coefficients[0])
}

/// A power of two and a fraction, with `exp(x) = power * (1 + fraction)`.
#[inline(always)]
fn exp_parts(x: Float) -> (Float, Float) {
    let shifted = x.mul_add(LOG2_E, ROUNDER + BIAS);
    let n = shifted - (ROUNDER + BIAS);
    let r = n.mul_add(-LN_2_PARTS[1], n.mul_add(-LN_2_PARTS[0], x));
    let power = Float::from_bits(shifted.to_bits() << FRACTION_BITS);
    (only_if(n.abs() < BIAS - 1.0, power), polynomial(r, EXP).mul_add(r * r, r))
}

/// Within 2 ulp.
#[inline(always)]
pub(super) fn exp(x: Float) -> Float {
    let (power, fraction) = exp_parts(x);
    // Masked logits lie far below the range, and are too common to be gaps.
    if x < -BIAS { 0.0 } else { power.mul_add(fraction, power) }
}

/// Within 3 ulp.
#[inline(always)]
pub(super) fn expm1(x: Float) -> Float {
    let (power, fraction) = exp_parts(x);
    power.mul_add(fraction, power - 1.0).copysign(x)
}

/// Within 2 ulp.
#[inline(always)]
pub(super) fn log(x: Float) -> Float {
    let least = FRAC_1_SQRT_2.to_bits();
    let moved = x.to_bits().wrapping_add(Float::to_bits(1.0) - least);
    let twos = Float::from_bits(WHOLE.to_bits() | moved >> FRACTION_BITS) - (WHOLE + BIAS);
    let f = Float::from_bits((moved & ((1 << FRACTION_BITS) - 1)) + least) - 1.0;
    let s = f / (2.0 + f);
    let near_one = s.mul_add((s * s).mul_add(polynomial(s * s, LOG), -f), f);
    let result = twos.mul_add(LN_2_PARTS[0], twos.mul_add(LN_2_PARTS[1], near_one));
    only_if((x >= Float::MIN_POSITIVE) & (x <= Float::MAX), result)
}

/// Within 3 ulp. The second term restores what rounding `1 + x` lost.
#[inline(always)]
pub(super) fn log1p(x: Float) -> Float {
    let sum = 1.0 + x;
    (log(sum) + (x - (sum - 1.0)) / sum).copysign(x)
}

/// Within 2 ulp.
#[inline(always)]
pub(super) fn sin_cos(x: Float) -> (Float, Float) {
    let shifted = x.abs().mul_add(FRAC_2_PI, ROUNDER);
    let (quarters, [high, middle, low]) = (ROUNDER - shifted, HALF_PI_PARTS);
    let r = quarters.mul_add(low, quarters.mul_add(middle, quarters.mul_add(high, x.abs())));
    let r = only_if(x.abs() < LARGEST_ANGLE, r);
    let sin = (r * r * polynomial(r * r, SIN)).mul_add(r, r);
    let cos = polynomial(r * r, COS).mul_add(r * r, 1.0);
    let quadrant = shifted.to_bits();
    let (sin, cos) = if quadrant & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let (half_turn, sign) = (quadrant << (Bits::BITS - 2), Float::to_bits(-0.0));
    let flipped = |y: Float, by: Bits| Float::from_bits(y.to_bits() ^ (by & sign));
    (flipped(sin, half_turn ^ x.to_bits()), flipped(cos, half_turn))
}

/// Within 4 ulp.
#[inline(always)]
fn tan(x: Float) -> Float {
    let (sin, cos) = sin_cos(x);
    sin / cos
}

#[inline(always)]
pub(in crate::math::lanewise) fn complex_exp(z: Complex<Float>) -> Complex<Float> {
    let (size, (sin, cos)) = (exp(z.re), sin_cos(z.im));
    Complex::new(size * cos, size * sin)
}

/// Within 3 ulp. The arcsine and arccosine that it gives are within 4.
#[inline(always)]
pub(in crate::math::lanewise) fn atan2(y: Float, x: Float) -> Float {
    let is_steep = y.abs() > x.abs();
    let (short, long) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Angles near the diagonal are measured from it.
    let (above, below, start) = if short + short > long {
        (short - long, short + long, FRAC_PI_4)
    } else {
        (short, long, 0.0)
    };
    let t = above / below;
    let angle = (t * t * polynomial(t * t, ATAN)).mul_add(t, t) + start;
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    let angle = if x < 0.0 { PI - angle } else { angle };
    // Outside this range the sum may overflow, or the difference be flushed to zero.
    only_if(
        (long < Float::MAX / 2.0) & (long > Float::MIN_POSITIVE * 4.0 * WHOLE),
        angle.copysign(y),
    )
}

/// Of a right triangle whose hypotenuse is 1.
#[inline(always)]
fn other_leg(x: Float) -> Float {
    x.mul_add(-x, 1.0).sqrt()
}

/// Within 3 ulp.
#[inline(always)]
fn sinh(x: Float) -> Float {
    let grown = expm1(x.abs());
    (0.5 * (grown + grown / (grown + 1.0))).copysign(x)
}

/// Within 3 ulp.
#[inline(always)]
fn cosh(x: Float) -> Float {
    let power = exp(x.abs());
    power.mul_add(0.5, 0.5 / power)
}

/// Within 4 ulp.
#[inline(always)]
fn asinh(x: Float) -> Float {
    log1p(x.abs() + x * x / (1.0 + x.mul_add(x, 1.0).sqrt())).copysign(x)
}

/// Within 4 ulp.
#[inline(always)]
fn acosh(x: Float) -> Float {
    only_if(x >= 1.0, log1p(x - 1.0 + x.mul_add(x, -1.0).sqrt()))
}

/// Within 4 ulp.
#[inline(always)]
fn atanh(x: Float) -> Float {
    (0.5 * log1p(2.0 * x.abs() / (1.0 - x.abs()))).copysign(x)
}

/// `erfinv(y) / y`, from `1 - y²`. The inverse is then within 5 ulp.
#[inline(always)]
fn erfinv_slope(rest: Float) -> Float {
    let w = -log(rest);
    let (central, tail) = (polynomial(w - 3.0, ERFINV), polynomial(w.sqrt() - 3.25, ERFINV_TAIL));
    if w <= 6.0 { central } else { only_if(w <= 16.0, tail) }
}

/// Within 6 ulp.
#[inline(always)]
fn ndtri(p: Float) -> Float {
    SQRT_2 * p.mul_add(2.0, -1.0) * erfinv_slope(4.0 * p * (1.0 - p))
}

/// Within 8 ulp.
#[inline(always)]
fn lgamma(x: Float) -> Float {
    const HALF_LOG_TAU: Float = 0.918_938_533_204_672_8_f64 as Float;
    // Below 7.5, the recurrence leads to within a half of 2.
    let n = x.round_ties_even();
    let (t, mut factors) = (x - n, 1.0);
    for k in [2.0, 3.0, 4.0, 5.0, 6.0] {
        factors *= if k < n { t + k } else { 1.0 };
    }
    let divisor = if n == 0.0 { x.mul_add(x, x) } else { x };
    let log = log(if (n >= 2.0) & (n < 8.0) { factors } else { divisor });
    let small = t.mul_add(polynomial(t, LGAMMA), if n < 2.0 { -log } else { log });
    let inverse = 1.0 / x;
    let rest = inverse.mul_add(polynomial(inverse * inverse, STIRLING), HALF_LOG_TAU - 0.5);
    only_if(x > 0.0, if n < 8.0 { small + 0.0 } else { (x - 0.5).mul_add(log - 1.0, rest) })
}
