//! Functions in double precision that neither `std` nor `libm` has.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

pub(crate) fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

pub(crate) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub(crate) fn gelu(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x / SQRT_2)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which does not cancel. This is that `2u`.
#[inline(always)]
pub(crate) fn gelu_logit(x: f64) -> f64 {
    SQRT_2 * FRAC_2_SQRT_PI * (x + 0.044715 * x * x * x)
}

/// `log(exp(x) + exp(y))`
pub(crate) fn log_add_exp(x: f64, y: f64) -> f64 {
    let (low, high) = if x < y { (x, y) } else { (y, x) };
    if low == high && high.is_infinite() { high } else { high + (low - high).exp().ln_1p() }
}

/// Solves `erf(x) = y` for `y >= 0`. `rest` is `1 - y`; the smaller of the two must be exact.
fn invert_erf(y: f64, rest: f64) -> f64 {
    if rest <= 0.0 {
        return if rest == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    let central = y < 0.5;
    let mut x = if central {
        y / FRAC_2_SQRT_PI
    } else {
        // Winitzki's approximation, good to two digits.
        let (a, log) = (0.147, (rest * (1.0 + y)).ln());
        let middle = 2.0 / (PI * a) + log / 2.0;
        ((middle * middle - log / a).sqrt() - middle).sqrt()
    };
    // Halley's method triples the digits each time, once it is close; far tails start less close.
    for _ in 0..8 {
        let miss = if central { libm::erf(x) - y } else { rest - libm::erfc(x) };
        let newton = miss / (FRAC_2_SQRT_PI * (-x * x).exp());
        let step = newton / (1.0 + x * newton);
        if !step.is_finite() {
            break;
        }
        x -= step;
        if step.abs() <= 1e-8 * x {
            break;
        }
    }
    x
}

pub(crate) fn erfinv(y: f64) -> f64 {
    invert_erf(y.abs(), 1.0 - y.abs()).copysign(y)
}

/// The quantile function of the standard normal distribution.
pub(crate) fn ndtri(p: f64) -> f64 {
    let y = 2.0 * p - 1.0;
    (SQRT_2 * invert_erf(y.abs(), 2.0 * p.min(1.0 - p))).copysign(y)
}

pub(crate) fn digamma(mut x: f64) -> f64 {
    if x == 0.0 {
        return f64::NEG_INFINITY;
    }
    if x < 0.0 {
        let fraction = x - x.round();
        let reflected = digamma(1.0 - x) - PI / (PI * fraction).tan();
        return if fraction == 0.0 { f64::NAN } else { reflected };
    }
    let mut shift = 0.0;
    while x < 12.0 {
        shift += 1.0 / x;
        x += 1.0;
    }
    // The asymptotic series, whose coefficients are the Bernoulli numbers B(2k) / 2k.
    let series = [1. / 12., -1. / 120., 1. / 252., -1. / 240., 1. / 132., -691. / 32760., 1. / 12.];
    let tail = series.iter().rev().fold(0.0, |sum, term| (sum + term) / (x * x));
    x.ln() - 0.5 / x - tail - shift
}

/// `exp(-x) * I(x)` for the modified Bessel function of order 0 or 1, and `x >= 0`.
fn scaled_bessel(order: f64, x: f64) -> f64 {
    let sum_of = |ratio: &dyn Fn(f64) -> f64| {
        let (mut term, mut sum, mut k) = (1.0f64, 1.0, 1.0);
        while term.abs() > 1e-17 * sum {
            term *= ratio(k);
            sum += term;
            k += 1.0;
        }
        sum
    };
    // From 25 on, the asymptotic series reaches full precision before it starts to diverge.
    if x < 25.0 {
        (x / 2.0).powf(order) * (-x).exp() * sum_of(&|k| x * x / (4.0 * k * (k + order)))
    } else {
        sum_of(&|k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k * x))
            / ((2.0 * PI).sqrt() * x.sqrt())
    }
}

pub(crate) fn bessel_i0e(x: f64) -> f64 {
    scaled_bessel(0.0, x.abs())
}

pub(crate) fn bessel_i1e(x: f64) -> f64 {
    scaled_bessel(1.0, x.abs()).copysign(x)
}
