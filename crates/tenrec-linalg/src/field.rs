//! The numbers that linear algebra is done in.

use std::ops::{Add, Mul, Neg, Sub};

use tenrec_core::{Complex64, Element};

pub(crate) trait Field:
    Element + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    const EPSILON: f64;

    fn real(number: f64) -> Self;
    fn re(self) -> f64;
    fn im(self) -> f64;
    fn conj(self) -> Self;
    fn magnitude(self) -> f64;
    fn square(self) -> f64;
    /// A product with a number that is known to be real.
    fn scaled(self, real: Self) -> Self;
    /// A quotient that neither overflows nor underflows on the way.
    fn over(self, divisor: Self) -> Self;
}

macro_rules! fields {
    ($($T:ty: $zero:expr, $one:expr, $epsilon:expr, |$x:ident, $y:ident| $real:expr, $re:expr, $im:expr,
        $conj:expr, $magnitude:expr, $square:expr, $scaled:expr, $over:expr;)+) => {$(
        #[allow(unused_variables)]
        impl Field for $T {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const EPSILON: f64 = $epsilon;

            #[inline(always)]
            fn real($x: f64) -> Self { $real }
            #[inline(always)]
            fn re(self) -> f64 { let $x = self; $re }
            #[inline(always)]
            fn im(self) -> f64 { let $x = self; $im }
            #[inline(always)]
            fn conj(self) -> Self { let $x = self; $conj }
            #[inline(always)]
            fn magnitude(self) -> f64 { let $x = self; $magnitude }
            #[inline(always)]
            fn square(self) -> f64 { let $x = self; $square }
            #[inline(always)]
            fn scaled(self, $y: Self) -> Self { let $x = self; $scaled }
            #[inline(always)]
            fn over(self, $y: Self) -> Self { let $x = self; $over }
        }
    )+};
}

fields! {
    f32: 0.0, 1.0, f32::EPSILON as f64, |x, y|
        x as f32, x.into(), 0.0, x, x.abs().into(), x.re() * x.re(), x * y, x / y;
    f64: 0.0, 1.0, f64::EPSILON, |x, y| x, x, 0.0, x, x.abs(), x * x, x * y, x / y;
    Complex64: Complex64::ZERO, Complex64::ONE, f64::EPSILON, |x, y|
        x.into(), x.re, x.im, Complex64::new(x.re, -x.im), x.norm(), x.norm_sqr(), x * y.re, quotient(x, y);
}

#[inline(never)]
fn quotient(x: Complex64, y: Complex64) -> Complex64 {
    (x / y.l1_norm()) / (y / y.l1_norm())
}
