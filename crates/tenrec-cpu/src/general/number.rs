//! The five types in which reductions and their relatives compute.

use tenrec_core::{Complex64, Element};

pub(super) trait Number: Element {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const LOWEST_FINITE: Self;
    const HIGHEST: Self;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Integers truncate, and give 0 if divided by 0.
    fn over(self, count: usize) -> Self;
    /// Never true of complex numbers.
    fn less(self, other: Self) -> bool;
    /// A key with the order of the numbers, in which NaN is the highest.
    fn rank(self) -> u64;

    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn is_nan(self) -> bool {
        self != self
    }
}

macro_rules! numbers {
    ($($T:ty: $zero:expr, $one:expr, $lowest:expr, $finite:expr, $highest:expr, |$x:ident, $y:ident|
        $plus:expr, $times:expr, $over:expr, $less:expr, $rank:expr;)+) => {$(
        #[allow(unused_variables)]
        impl Number for $T {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const LOWEST: Self = $lowest;
            const LOWEST_FINITE: Self = $finite;
            const HIGHEST: Self = $highest;

            #[inline(always)]
            fn plus(self, $y: Self) -> Self { let $x = self; $plus }
            #[inline(always)]
            fn times(self, $y: Self) -> Self { let $x = self; $times }
            #[inline(always)]
            fn over(self, $y: usize) -> Self { let $x = self; $over }
            #[inline(always)]
            fn less(self, $y: Self) -> bool { let $x = self; $less }
            #[inline(always)]
            fn rank(self) -> u64 { let $x = self; $rank }
        }
    )+};
}

numbers! {
    f32: 0.0, 1.0, f32::NEG_INFINITY, f32::MIN, f32::INFINITY, |x, y|
        x + y, x * y, x / y as f32, x < y, float_rank(x.into());
    f64: 0.0, 1.0, f64::NEG_INFINITY, f64::MIN, f64::INFINITY, |x, y|
        x + y, x * y, x / y as f64, x < y, float_rank(x);
    i64: 0, 1, i64::MIN, i64::MIN, i64::MAX, |x, y|
        x.wrapping_add(y), x.wrapping_mul(y), x / y.max(1) as i64, x < y, (x ^ i64::MIN) as u64;
    u64: 0, 1, 0, 0, u64::MAX, |x, y|
        x.wrapping_add(y), x.wrapping_mul(y), x / y.max(1) as u64, x < y, x;
    Complex64: Complex64::ZERO, Complex64::ONE, Complex64::ZERO, Complex64::ZERO, Complex64::ZERO, |x, y|
        x + y, x * y, x / y as f64, false, 0;
}

#[inline(always)]
fn float_rank(x: f64) -> u64 {
    // Adding zero makes the two zeros one.
    let bits = (x + 0.0).to_bits();
    if x.is_nan() { u64::MAX } else { bits ^ ((bits as i64 >> 63) | i64::MIN) as u64 }
}

/// Evaluates `$body` with `$T` naming the [`Number`] of a dtype that is computed as itself.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_number!(@ $dtype, $T, $body, DType::F32 => f32, DType::F64 => f64,
            DType::U64 => u64, DType::C128 => tenrec_core::Complex64, _ => i64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($pattern:pat => $number:ty),+) => {
        match $dtype {
            $($pattern => { type $T = $number; $body })+
        }
    };
}
pub(super) use with_number;
