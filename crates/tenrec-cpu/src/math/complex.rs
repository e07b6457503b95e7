//! Complex functions that `num_complex` lacks, or computes with avoidable overflow.

use tenrec_core::{Complex32, Complex64};

/// The magnitude. `hypot` is slow, and needed only where the squares leave the range of floats.
pub(crate) fn norm(z: Complex64) -> f64 {
    if (1e-280..1e300).contains(&z.norm_sqr()) { z.norm_sqr().sqrt() } else { z.norm() }
}

/// Float64 holds the squares of any float32.
#[inline(always)]
pub(crate) fn single_norm(z: Complex32) -> f32 {
    let norm = Complex64::new(z.re.into(), z.im.into()).norm_sqr().sqrt() as f32;
    if z.re.is_infinite() | z.im.is_infinite() { f32::INFINITY } else { norm }
}

/// Smith's division, which never squares the divisor.
pub(crate) fn divide(x: Complex64, y: Complex64) -> Complex64 {
    if y.im == 0.0 {
        x.unscale(y.re)
    } else if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        Complex64::new(x.re + x.im * ratio, x.im - x.re * ratio).unscale(y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        Complex64::new(x.re * ratio + x.im, x.im * ratio - x.re).unscale(y.re * ratio + y.im)
    }
}

pub(crate) fn reciprocal(z: Complex64) -> Complex64 {
    divide(Complex64::ONE, z)
}

pub(crate) fn sign(z: Complex64) -> Complex64 {
    if z == Complex64::ZERO { Complex64::ZERO } else { z.unscale(z.norm()) }
}

pub(crate) fn power(base: Complex64, exponent: Complex64) -> Complex64 {
    if base == Complex64::ZERO && exponent.re > 0.0 { Complex64::ZERO } else { base.powc(exponent) }
}

pub(crate) fn expm1(z: Complex64) -> Complex64 {
    let cos_minus_one = -2.0 * (z.im / 2.0).sin().powi(2);
    Complex64::new(z.re.exp_m1() * z.im.cos() + cos_minus_one, z.re.exp() * z.im.sin())
}

pub(crate) fn log1p(z: Complex64) -> Complex64 {
    if z.norm_sqr() > 0.25 {
        return (z + 1.0).ln();
    }
    Complex64::new((2.0 * z.re + z.norm_sqr()).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
}

pub(crate) fn tanh(z: Complex64) -> Complex64 {
    if z.re.abs() > 300.0 { z.re.signum().into() } else { z.tanh() }
}

pub(crate) fn tan(z: Complex64) -> Complex64 {
    let turned = tanh(Complex64::new(-z.im, z.re));
    Complex64::new(turned.im, -turned.re)
}
