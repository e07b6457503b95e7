//! Every operation, in the widest type of each kind. Narrower types borrow these loops, except
//! where speed matters enough for one of their own.

use std::hint::select_unpredictable;

use tenrec_core::prim::{BinaryOp, CompareOp, UnaryOp};
use tenrec_core::{Complex32, Complex64, DType};

use super::chunk::{Fault, Loop, by_width, each};
use super::{complex, special};

pub(super) fn unary(op: UnaryOp, dtype: DType) -> Option<Loop> {
    use {DType::*, UnaryOp::*};
    Some(match (op, dtype) {
        (_, F64) => real_unary(op)?,
        (_, C128) => complex_unary(op)?,
        (Abs, C64) => each!(tuned |z: Complex32| complex::single_norm(z)),
        (Real, C64) => each!(|z: Complex32| z.re),
        (Imag, C64) => each!(|z: Complex32| z.im),
        (Conj, C64) => each!(|z: Complex32| z.conj()),
        (IsNan, F32) => each!(|x: f32| x.is_nan()),
        (IsInf, F32) => each!(|x: f32| x.is_infinite()),
        (IsFinite, F32) => each!(|x: f32| x.is_finite()),
        (Not, Bool) => each!(|x: u8| x == 0),
        (Not, I64 | U64) => each!(|x: u64| !x),
        (Neg, I64 | U64) => each!(|x: u64| x.wrapping_neg()),
        (Abs, I64) => each!(|x: i64| x.wrapping_abs()),
        (Sign, I64) => each!(|x: i64| x.signum()),
        (Sign, U64) => each!(|x: u64| x.min(1)),
        (Imag, I64 | U64) => each!(|_x: u64| 0u64),
        // Not widened, because that would add sign bits.
        (PopulationCount, I8 | U8) => each!(|x: u8| x.count_ones() as u8),
        (PopulationCount, I16 | U16) => each!(|x: u16| x.count_ones() as u8),
        (PopulationCount, I32 | U32) => each!(|x: u32| x.count_ones() as u8),
        (PopulationCount, I64 | U64) => each!(|x: u64| x.count_ones() as u8),
        _ => return None,
    })
}

fn real_unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        Abs => each!(|x: f64| x.abs()),
        Neg => each!(|x: f64| -x),
        Sign => each!(|x: f64| if x == 0.0 { 0.0 } else { x.signum() }),
        Floor => each!(tuned |x: f64| x.floor()),
        Ceil => each!(tuned |x: f64| x.ceil()),
        Round => each!(tuned |x: f64| x.round_ties_even()),
        Sqrt => each!(tuned |x: f64| x.sqrt()),
        Rsqrt => each!(tuned |x: f64| x.sqrt().recip()),
        Reciprocal => each!(tuned |x: f64| x.recip()),
        Exp => each!(|x: f64| x.exp()),
        Expm1 => each!(|x: f64| x.exp_m1()),
        Log => each!(|x: f64| x.ln()),
        Log1p => each!(|x: f64| x.ln_1p()),
        Sin => each!(|x: f64| x.sin()),
        Cos => each!(|x: f64| x.cos()),
        Tan => each!(|x: f64| x.tan()),
        Asin => each!(|x: f64| x.asin()),
        Acos => each!(|x: f64| x.acos()),
        Atan => each!(|x: f64| x.atan()),
        Sinh => each!(|x: f64| x.sinh()),
        Cosh => each!(|x: f64| x.cosh()),
        Tanh => each!(|x: f64| x.tanh()),
        Asinh => each!(|x: f64| libm::asinh(x)),
        Acosh => each!(|x: f64| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Atanh => each!(|x: f64| libm::atanh(x)),
        Sigmoid => each!(|x: f64| special::sigmoid(x)),
        Softplus => each!(|x: f64| special::softplus(x)),
        Swish => each!(|x: f64| x * special::sigmoid(x)),
        HardSwish => each!(|x: f64| x * ((x + 3.0).clamp(0.0, 6.0) / 6.0)),
        Gelu => each!(|x: f64| special::gelu(x)),
        GeluTanh => each!(|x: f64| x * special::sigmoid(special::gelu_logit(x))),
        Erf => each!(|x: f64| libm::erf(x)),
        Erfc => each!(|x: f64| libm::erfc(x)),
        Erfinv => each!(|x: f64| special::erfinv(x)),
        Ndtri => each!(|x: f64| special::ndtri(x)),
        Lgamma => each!(|x: f64| libm::lgamma(x)),
        Digamma => each!(|x: f64| special::digamma(x)),
        BesselI0e => each!(|x: f64| special::bessel_i0e(x)),
        BesselI1e => each!(|x: f64| special::bessel_i1e(x)),
        IsNan => each!(|x: f64| x.is_nan()),
        IsInf => each!(|x: f64| x.is_infinite()),
        IsFinite => each!(|x: f64| x.is_finite()),
        Imag => each!(|_x: f64| 0f64),
        Not | PopulationCount | Real | Conj => return None,
    })
}

fn complex_unary(op: UnaryOp) -> Option<Loop> {
    use UnaryOp::*;
    Some(match op {
        Abs => each!(|z: Complex64| complex::norm(z)),
        Neg => each!(|z: Complex64| -z),
        Sign => each!(|z: Complex64| complex::sign(z)),
        Sqrt => each!(|z: Complex64| z.sqrt()),
        Rsqrt => each!(|z: Complex64| complex::reciprocal(z.sqrt())),
        Reciprocal => each!(|z: Complex64| complex::reciprocal(z)),
        Exp => each!(|z: Complex64| z.exp()),
        Expm1 => each!(|z: Complex64| complex::expm1(z)),
        Log => each!(|z: Complex64| z.ln()),
        Log1p => each!(|z: Complex64| complex::log1p(z)),
        Sin => each!(|z: Complex64| z.sin()),
        Cos => each!(|z: Complex64| z.cos()),
        Tan => each!(|z: Complex64| complex::tan(z)),
        Asin => each!(|z: Complex64| z.asin()),
        Acos => each!(|z: Complex64| z.acos()),
        Atan => each!(|z: Complex64| z.atan()),
        Sinh => each!(|z: Complex64| z.sinh()),
        Cosh => each!(|z: Complex64| z.cosh()),
        Tanh => each!(|z: Complex64| complex::tanh(z)),
        Asinh => each!(|z: Complex64| z.asinh()),
        Acosh => each!(|z: Complex64| z.acosh()),
        Atanh => each!(|z: Complex64| z.atanh()),
        Sigmoid => each!(|z: Complex64| complex::reciprocal((-z).exp() + 1.0)),
        Real => each!(|z: Complex64| z.re),
        Imag => each!(|z: Complex64| z.im),
        Conj => each!(|z: Complex64| z.conj()),
        _ => return None,
    })
}

macro_rules! integer_binary {
    ($op:expr, $T:ty $(, $tuned:ident)?) => {{
        use {BinaryOp::*, Fault::*};
        // Whether division that rounds toward zero has rounded up.
        #[allow(unused_comparisons)] // Unsigned types share this code.
        fn rounds_up(x: $T, y: $T) -> bool {
            x.wrapping_rem(y) != 0 && (x < 0) != (y < 0)
        }
        match $op {
            Add => each!($($tuned)? |x: $T, y: $T| x.wrapping_add(y)),
            Sub => each!($($tuned)? |x: $T, y: $T| x.wrapping_sub(y)),
            Mul => each!($($tuned)? |x: $T, y: $T| x.wrapping_mul(y)),
            Max => each!($($tuned)? |x: $T, y: $T| x.max(y)),
            Min => each!($($tuned)? |x: $T, y: $T| x.min(y)),
            And => each!(|x: $T, y: $T| x & y),
            Or => each!(|x: $T, y: $T| x | y),
            Xor => each!(|x: $T, y: $T| x ^ y),
            LeftShift => each!(|x: $T, y: $T| x << y.clamp(0, <$T>::BITS as $T - 1)),
            RightShift => each!(|x: $T, y: $T| x >> y.clamp(0, <$T>::BITS as $T - 1)),
            Div => each!(|x: $T, y: $T| x.wrapping_div(y), unless y == 0 => DivisionByZero),
            Mod => each!(|x: $T, y: $T| x.wrapping_rem(y), unless y == 0 => DivisionByZero),
            FloorDiv => each!(|x: $T, y: $T| x.wrapping_div(y) - <$T>::from(rounds_up(x, y)),
                unless y == 0 => DivisionByZero),
            FloorMod => each!(|x: $T, y: $T| x.wrapping_rem(y) + y * <$T>::from(rounds_up(x, y)),
                unless y == 0 => DivisionByZero),
            Pow => each!(|x: $T, y: $T| wrapping_power(x as u64, y as u64) as $T,
                unless i128::from(y) < 0 => NegativePower),
            Atan2 | Complex => return None,
        }
    }};
}

fn wrapping_power(mut base: u64, mut exponent: u64) -> u64 {
    let mut power = 1u64;
    while exponent > 0 {
        if exponent & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    power
}

#[allow(clippy::unnecessary_cast)] // `integer_binary!` casts u64 to itself.
pub(super) fn binary(op: BinaryOp, dtype: DType) -> Option<Loop> {
    use {BinaryOp::*, DType::*};
    Some(match (op, dtype) {
        (_, I32) => integer_binary!(op, i32, tuned),
        (_, I64) => integer_binary!(op, i64, tuned),
        (_, U64) => integer_binary!(op, u64),
        (Add, I8 | U8) => each!(|x: u8, y: u8| x.wrapping_add(y)),
        // What hashes and random generators are made of.
        (Add, U32) => each!(tuned |x: u32, y: u32| x.wrapping_add(y)),
        (And, U32) => each!(tuned |x: u32, y: u32| x & y),
        (Or, U32) => each!(tuned |x: u32, y: u32| x | y),
        (Xor, U32) => each!(tuned |x: u32, y: u32| x ^ y),
        (Min, U32) => each!(tuned |x: u32, y: u32| x.min(y)),
        (LeftShift, U32) => each!(tuned |x: u32, y: u32| x << y.min(31)),
        (RightShift, U32) => each!(tuned |x: u32, y: u32| x >> y.min(31)),
        (Sub, I8 | U8) => each!(|x: u8, y: u8| x.wrapping_sub(y)),
        (Mul, I8 | U8) => each!(|x: u8, y: u8| x.wrapping_mul(y)),
        (Max, U8) => each!(|x: u8, y: u8| x.max(y)),
        (Min, U8) => each!(|x: u8, y: u8| x.min(y)),
        (And | Min, Bool) => each!(|x: u8, y: u8| (x != 0) & (y != 0)),
        (Or | Max, Bool) => each!(|x: u8, y: u8| (x | y) != 0),
        (Xor, Bool) => compare(CompareOp::NotEqual, Bool)?,
        (Add, F64) => each!(tuned |x: f64, y: f64| x + y),
        (Sub, F64) => each!(tuned |x: f64, y: f64| x - y),
        (Mul, F64) => each!(tuned |x: f64, y: f64| x * y),
        (Div, F64) => each!(tuned |x: f64, y: f64| x / y),
        (Mod, F64) => each!(|x: f64, y: f64| x % y),
        (FloorMod, F64) => each!(|x: f64, y: f64| {
            let rest = x % y;
            if rest != 0.0 && (rest < 0.0) != (y < 0.0) { rest + y } else { rest }
        }),
        (Pow, F32) => each!(|x: f32, y: f32| x.powf(y)),
        (Pow, F64) => each!(|x: f64, y: f64| x.powf(y)),
        (Max, F64) => each!(tuned |x: f64, y: f64| if x.is_nan() || x > y { x } else { y }),
        (Min, F64) => each!(tuned |x: f64, y: f64| if x.is_nan() || x < y { x } else { y }),
        (Atan2, F64) => each!(|x: f64, y: f64| x.atan2(y)),
        (Complex, F64) => each!(|x: f64, y: f64| Complex64::new(x, y)),
        (Complex, F32) => each!(|x: f32, y: f32| Complex32::new(x, y)),
        (Add, C64) => each!(|x: Complex32, y: Complex32| x + y),
        (Sub, C64) => each!(|x: Complex32, y: Complex32| x - y),
        (Mul, C64) => each!(tuned |x: Complex32, y: Complex32| x * y),
        (Add, C128) => each!(|x: Complex64, y: Complex64| x + y),
        (Sub, C128) => each!(|x: Complex64, y: Complex64| x - y),
        (Mul, C128) => each!(tuned |x: Complex64, y: Complex64| x * y),
        (Div, C128) => each!(|x: Complex64, y: Complex64| complex::divide(x, y)),
        (Pow, C128) => each!(|x: Complex64, y: Complex64| complex::power(x, y)),
        _ => return None,
    })
}

pub(crate) fn compare(op: CompareOp, dtype: DType) -> Option<Loop> {
    use {CompareOp::*, DType::*};
    fn ordered<T: PartialOrd>(op: CompareOp) -> Loop {
        match op {
            Equal => each!(tuned |x: T, y: T| x == y),
            NotEqual => each!(tuned |x: T, y: T| x != y),
            Less => each!(tuned |x: T, y: T| x < y),
            LessEqual => each!(tuned |x: T, y: T| x <= y),
        }
    }
    Some(match (op, dtype) {
        (_, F32) => ordered::<f32>(op),
        (_, F64) => ordered::<f64>(op),
        (_, I32) => ordered::<i32>(op),
        (_, I64) => ordered::<i64>(op),
        (_, U64) => ordered::<u64>(op),
        (Equal, Bool) => each!(|x: u8, y: u8| (x != 0) == (y != 0)),
        (NotEqual, Bool) => each!(|x: u8, y: u8| (x != 0) != (y != 0)),
        (Equal, C128) => each!(|x: Complex64, y: Complex64| x == y),
        (NotEqual, C128) => each!(|x: Complex64, y: Complex64| x != y),
        _ => return None,
    })
}

pub(crate) fn select(dtype: DType) -> Loop {
    if dtype.size() == 4 {
        return each!(tuned |test: u8, x: u32, y: u32| select_unpredictable(test != 0, x, y));
    }
    if dtype.size() == 8 {
        // Complex numbers of this size are aligned only to four bytes.
        #[derive(Clone, Copy)]
        #[repr(C, packed(4))]
        struct Word(u64);
        return each!(tuned |test: u8, x: Word, y: Word| {
            Word(select_unpredictable(test != 0, x.0, y.0))
        });
    }
    by_width!(dtype.size(), T => each!(|test: u8, x: T, y: T| if test != 0 { x } else { y }))
}

pub(crate) fn identity(dtype: DType) -> Loop {
    by_width!(dtype.size(), T => each!(|x: T| x))
}
