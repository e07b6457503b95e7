//! Every operation on `float32`, and the tests of bits that they rest on.

use std::f32::consts::SQRT_2;

use tenrec_core::prim::{BinaryOp, UnaryOp};
use tenrec_shader::{
    IntoVal, Kind, Val, break_if, float, fma, is_swiftshader, repeat, select, var,
};

use super::{exponential as exps, special, trigonometry as angles};

pub const INFINITY_BITS: u32 = 0x7f80_0000;
const SIGN_BIT: u32 = 0x8000_0000;

/// The bits without the sign, which order like the magnitudes.
pub fn magnitude(x: Val) -> Val {
    x.bits() & !SIGN_BIT
}

pub fn is_nan(x: Val) -> Val {
    magnitude(x).gt(INFINITY_BITS)
}

pub fn is_inf(x: Val) -> Val {
    magnitude(x).eq(INFINITY_BITS)
}

pub fn is_finite(x: Val) -> Val {
    magnitude(x).lt(INFINITY_BITS)
}

pub fn is_zero(x: Val) -> Val {
    magnitude(x).eq(0)
}

/// Whether the sign bit is set, as it is in -0.
pub fn is_negative(x: Val) -> Val {
    x.as_int().lt(0)
}

/// Whether neither is NaN.
pub fn ordered(x: Val, y: Val) -> Val {
    magnitude(x).max(magnitude(y)).le(INFINITY_BITS)
}

/// `x`, negated where `sign` is negative.
pub fn times_sign(x: Val, sign: Val) -> Val {
    (x.bits() ^ (sign.bits() & SIGN_BIT)).as_float()
}

/// NaN where `condition` holds, and otherwise `x`.
pub fn nan_if(condition: Val, x: Val) -> Val {
    select(condition, f32::NAN.to_bits(), x.bits()).as_float()
}

/// The lowest power's coefficient comes first.
pub fn polynomial(x: Val, coefficients: impl IntoIterator<Item = f64>) -> Val {
    let coefficients: Vec<Val> = coefficients.into_iter().map(|c| float(c as f32)).collect();
    coefficients.into_iter().rev().reduce(|sum, c| fma(sum, x, c)).expect("a coefficient")
}

/// NaN wins.
pub fn max(x: Val, y: impl IntoVal) -> Val {
    nan_if(!ordered(x, y.val()), x.max(y))
}

/// NaN wins.
pub fn min(x: Val, y: impl IntoVal) -> Val {
    nan_if(!ordered(x, y.val()), x.min(y))
}

/// NaN stays NaN.
pub fn clamp(x: Val, low: impl IntoVal, high: impl IntoVal) -> Val {
    select(is_nan(x), x, x.clamp(low, high))
}

pub fn sqrt(x: Val) -> Val {
    // Some drivers multiply by the reciprocal root, which is NaN at zero and at infinity.
    select(is_zero(x), x, nan_if(is_negative(x), select(is_finite(x), x.sqrt(), x)))
}

fn rsqrt(x: Val) -> Val {
    select(is_zero(x), times_sign(float(f32::INFINITY), x), nan_if(is_negative(x), 1.0 / sqrt(x)))
}

/// Any op but those of integers.
pub fn unary(op: UnaryOp, x: Val) -> Val {
    use UnaryOp::*;
    let result = match op {
        Real | Conj => return x,
        Imag => return float(0.0),
        Abs => return magnitude(x).as_float(),
        Neg => return (x.bits() ^ SIGN_BIT).as_float(),
        IsNan => return is_nan(x),
        IsInf => return is_inf(x),
        IsFinite => return is_finite(x),
        Reciprocal => return 1.0 / x,
        Not | PopulationCount => unreachable!("{op:?} takes no floats"),
        Sign => select(is_zero(x), 0.0, times_sign(float(1.0), x)),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round(),
        Sqrt => sqrt(x),
        Rsqrt => rsqrt(x),
        Exp => exps::exp(x),
        Expm1 => exps::expm1(x),
        Log => exps::log(x),
        Log1p => exps::log1p(x),
        Sinh => exps::sinh(x),
        Cosh => exps::cosh(x),
        Tanh => exps::tanh(x),
        Asinh => exps::asinh(x),
        Acosh => exps::acosh(x),
        Atanh => exps::atanh(x),
        Sigmoid => exps::sigmoid(x),
        Softplus => x.max(0.0) + exps::log1p(exps::exp_nonpositive(-x.abs())),
        Swish => x * exps::sigmoid(x),
        HardSwish => x * ((x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
        Gelu => x * special::normal_distribution(x),
        GeluTanh => x * exps::sigmoid(x * fma(x * x, 0.071_354_814, 1.595_769_2)),
        Sin => angles::sin_cos(x).0,
        Cos => angles::sin_cos(x).1,
        Tan => angles::tan(x),
        Asin => nan_if(x.abs().gt(1.0), angles::atan2(x, angles::other_leg(x))),
        Acos => nan_if(x.abs().gt(1.0), angles::atan2(angles::other_leg(x), x)),
        Atan => angles::atan2(x, float(1.0)),
        Erf => special::erf(x),
        Erfc => special::erfc(x),
        Erfinv => times_sign(special::invert_erf(x.abs(), 1.0 - x.abs()), x),
        Ndtri => {
            let y = fma(x, 2.0, -1.0);
            times_sign(special::invert_erf(y.abs(), x.min(1.0 - x) * 2.0) * SQRT_2, y)
        }
        Lgamma => special::lgamma(x),
        Digamma => special::digamma(x),
        BesselI0e => special::scaled_bessel(0, x.abs()),
        BesselI1e => times_sign(special::scaled_bessel(1, x.abs()), x),
    };
    select(is_nan(x), x, result)
}

/// Any op but `Complex` and those of integers.
pub fn binary(op: BinaryOp, x: Val, y: Val) -> Val {
    use BinaryOp::*;
    match op {
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Div => divide(x, y),
        FloorDiv => {
            let quotient = divide(x, y);
            select(is_finite(quotient), quotient.floor(), quotient)
        }
        Mod => remainder(x, y),
        FloorMod => {
            let rest = remainder(x, y);
            select(!is_zero(rest) & is_negative(rest).ne(is_negative(y)), rest + y, rest)
        }
        Pow => exps::pow(x, y),
        Max => max(x, y),
        Min => min(x, y),
        Atan2 => nan_if(!ordered(x, y), angles::atan2(x, y)),
        And | Or | Xor | LeftShift | RightShift | Complex => unreachable!("{op:?} of floats"),
    }
}

/// Correctly rounded. Hardware multiplies by a reciprocal, and so makes `41 / 41` less than 1. Its
/// quotient of the mantissas is corrected by the remainder, which wrapping integers give exactly.
pub fn divide(x: Val, y: Val) -> Val {
    if is_swiftshader() {
        return x / y;
    }
    let [(dividend, high), (divisor, low)] =
        [x, y].map(|it| (((it.bits() & 0x7f_ffff) | 0x80_0000).as_int(), magnitude(it) >> 23));
    let is_less = dividend.lt(divisor);
    let (dividend, reciprocal) =
        (select(is_less, dividend * 2, dividend), 1.0 / divisor.to(Kind::F32));
    let guess = (dividend.to(Kind::F32) * reciprocal * 8_388_608.0).to(Kind::I32);
    let rest = |quotient: Val| (dividend << 23) - quotient * divisor;
    let near = guess + (rest(guess).to(Kind::F32) * reciprocal).round().to(Kind::I32);
    let twice = rest(near) * 2;
    let mantissa = near + twice.gt(divisor).to(Kind::I32) - twice.lt(-divisor).to(Kind::I32);
    // Less one, which the mantissa's leading bit adds.
    let exponent = high - low + 126 - is_less.to(Kind::U32);
    let exact = ((exponent << 23) + mantissa.bits()) | ((x.bits() ^ y.bits()) & SIGN_BIT);
    let are_normal = exponent.max(high - 1).max(low - 1).lt(254);
    // The reciprocal of a huge number is zero.
    let unusual = select(is_inf(x) & is_finite(y), times_sign(x, y), x / y);
    select(are_normal, exact.as_float(), unusual)
}

/// The whole numbers `(m, e)` with `|x| = m * 2^(e - 150)`.
pub(super) fn decompose(x: Val) -> (Val, Val) {
    let exponent = (magnitude(x) >> 23).max(1);
    (magnitude(x) - ((exponent - 1) << 23), exponent)
}

/// Exact, by long division of the mantissas.
fn remainder(x: Val, y: Val) -> Val {
    let ((dividend, high), (divisor, low)) = (decompose(x), decompose(y));
    let divisor = divisor.max(1);
    let (rest, shifts) = (var(dividend % divisor), var(high.max(low) - low));
    repeat(|| {
        break_if(!shifts.get().ne(0).any());
        let step = shifts.get().min(8);
        rest.set((rest << step) % divisor);
        shifts.set(shifts - step);
    });
    let scaled = exps::times_power_of_two(rest.get().to(Kind::F32), low.as_int() - 150);
    let result = select(magnitude(x).lt(magnitude(y)), x, times_sign(scaled, x));
    nan_if(!is_finite(x) | is_nan(y) | is_zero(y), result)
}
