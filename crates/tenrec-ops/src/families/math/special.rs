//! Special functions of several arguments. They iterate, so they run on the host, in float64.

use std::f64::consts::TAU;

use tenrec_core::Element;

use super::backward;
use super::broadcast::positions;
use crate::prelude::*;

const WIDE: &str = "T: {float32, float64}";

/// More steps than any series or fraction below needs for arguments that it can resolve.
const MAX_STEPS: u32 = 100_000;

const fn function(name: &'static str, inputs: &'static str, attrs: &'static str, f: HostFn) -> Op {
    Op::new(name, inputs, attrs).infer(infer::broadcast).host(f)
}

pub(super) const OPS: &[Op] = &[
    function("Igamma", "a: T, x: T -> z: T", "T: {floats}", |cx| {
        evaluate(cx, [cx.input(0), cx.input(1), &log_gamma(cx)?], &|arguments, epsilon| {
            if arguments[1] == 0.0 { 0.0 } else { incomplete_gamma(arguments, epsilon)[0] }
        })
    })
    .gradient(|cx| derive(cx, &backward::special)),
    function("Igammac", "a: T, x: T -> z: T", "T: {floats}", |cx| {
        evaluate(cx, [cx.input(0), cx.input(1), &log_gamma(cx)?], &|arguments, epsilon| {
            incomplete_gamma(arguments, epsilon)[1]
        })
    })
    .gradient(|cx| derive(cx, &backward::special)),
    function("Zeta", "x: T, q: T -> z: T", WIDE, |cx| {
        evaluate(cx, cx.args(), &|[x, q], _| zeta(x, q))
    })
    .gradient(|cx| derive(cx, &backward::special)),
    function("Polygamma", "a: T, x: T -> z: T", WIDE, |cx| {
        let digamma = cx.host.run("Digamma", &attrs! {}, smallvec![cx.input(1).clone()])?;
        evaluate(cx, [cx.input(0), cx.input(1), &digamma[0]], &|[order, x, digamma], _| {
            if order == 0.0 { digamma } else { polygamma(order, x) }
        })
    })
    .gradient(|cx| derive(cx, &backward::special)),
    function("Betainc", "a: T, b: T, x: T -> z: T", WIDE, |cx| {
        evaluate(cx, cx.args(), &|[a, b, x], epsilon| incomplete_beta(a, b, x, epsilon))
    })
    .infer(equal_or_scalar)
    .gradient(|cx| derive(cx, &backward::special)),
    function("NextAfter", "x1: T, x2: T -> output: T", "T: {float64, float32} = float32", |cx| {
        match cx.output_dtype(0) {
            DType::F32 => next_after(cx, libm::nextafterf),
            _ => next_after(cx, libm::nextafter),
        }
    }),
];

fn equal_or_scalar(cx: &Infer<'_>) -> Result<Shapes> {
    let mut arrays = cx.inputs.iter().filter(|input| input.shape.rank() > Some(0));
    let shape = arrays.try_fold(PartialShape::unknown(), |shape, x| shape.merge(&x.shape))?;
    if shape.rank().is_some() { infer::one(shape) } else { infer::broadcast(cx) }
}

/// Of the first input. The CPU's kernel is several times as fast as a call for each element.
fn log_gamma(cx: &HostCall<'_>) -> Result<Value> {
    cx.run("Lgamma", smallvec![cx.cast(cx.input(0), DType::F64)?])
}

/// `function` also gets the relative error at which a series may stop.
fn evaluate<const N: usize>(
    cx: &HostCall<'_>,
    operands: [&Value; N],
    function: &(dyn Fn([f64; N], f64) -> f64 + Sync),
) -> Result<Values> {
    let numbers = operands.iter().map(|x| x.to_f64s()).collect::<Result<Vec<_>>>()?;
    let shape = cx.output_shape(0)?;
    let (position, nanoseconds) = (positions(operands, &shape), shape.count().saturating_mul(50));
    let epsilon = if cx.output_dtype(0) == DType::F64 { f64::EPSILON } else { 1e-9 };
    let results = cx.threads().make(shape, 1, nanoseconds, &|first, results: &mut [f64]| {
        for (result, at) in results.iter_mut().zip((first..).map(&position)) {
            *result =
                function(std::array::from_fn(|operand| numbers[operand][at[operand]]), epsilon);
        }
        Ok(())
    })?;
    Ok(smallvec![cx.cast(&results, cx.output_dtype(0))?])
}

/// It keeps to the operands' own type, since a conversion would flush the numbers next to zero.
fn next_after<T: Element>(cx: &HostCall<'_>, step: fn(T, T) -> T) -> Result<Values> {
    let (operands @ [from, to], shape) = (cx.args(), cx.output_shape(0)?);
    let (from, to) = (from.as_slice::<T>()?, to.as_slice::<T>()?);
    let mut results = try_with_capacity(shape.count())?;
    results.extend(
        (0..shape.count()).map(positions(operands, &shape)).map(|[x, y]| step(from[x], to[y])),
    );
    Ok(smallvec![Value::from_slice(shape, &results)?])
}

/// `b0 + a1 / (b1 + a2 / (b2 + ..))` by Lentz's method, where `term(n)` is `[an, bn]`.
fn continued_fraction(b0: f64, epsilon: f64, term: impl Fn(f64) -> [f64; 2]) -> f64 {
    let nonzero = |x: f64| if x == 0.0 { 1e-300 } else { x };
    let (mut value, mut upper, mut lower) = (nonzero(b0), nonzero(b0), 0.0);
    for n in 1..MAX_STEPS {
        let [a, b] = term(n.into());
        (upper, lower) = (nonzero(b + a / upper), 1.0 / nonzero(b + a * lower));
        value *= upper * lower;
        if value.is_nan() || (upper * lower - 1.0).abs() <= 2.0 * epsilon {
            return value;
        }
    }
    f64::NAN
}

/// The regularised lower and upper incomplete gamma functions, which sum to 1.
fn incomplete_gamma([a, x, log_gamma]: [f64; 3], epsilon: f64) -> [f64; 2] {
    if !(a > 0.0 && x >= 0.0) {
        return [f64::NAN; 2];
    }
    if x == 0.0 || (a - x).is_infinite() {
        return if x < a { [0.0, 1.0] } else { [1.0, 0.0] };
    }
    if a > 1e5 {
        // The first term of Temme's expansion, where the methods below would take many steps.
        let excess = x / a - 1.0;
        let eta = (2.0 * (excess - excess.ln_1p())).sqrt().copysign(excess);
        let factor =
            if eta.abs() < 1e-3 { eta / 12.0 - 1.0 / 3.0 } else { 1.0 / excess - 1.0 / eta };
        let z = eta * (a / 2.0).sqrt();
        let correction = factor * (-z * z).exp() / (TAU * a).sqrt();
        return [libm::erfc(-z) / 2.0 - correction, libm::erfc(z) / 2.0 + correction];
    }
    let scale = (a * x.ln() - x - log_gamma).exp();
    if x > 1.0 && x > a {
        let first = x - a + 1.0;
        let upper = scale / continued_fraction(first, epsilon, |n| [n * (a - n), first + 2.0 * n]);
        return [1.0 - upper, upper];
    }
    let (mut sum, mut term, mut denominator) = (1.0, 1.0, a);
    while term > sum * epsilon {
        denominator += 1.0;
        term *= x / denominator;
        sum += term;
    }
    let lower = sum * scale / a;
    [lower, 1.0 - lower]
}

/// The regularised incomplete beta function.
fn incomplete_beta(a: f64, b: f64, x: f64, epsilon: f64) -> f64 {
    if !(a >= 0.0 && b >= 0.0 && a + b > 0.0 && (0.0..=1.0).contains(&x)) {
        return f64::NAN;
    }
    if a == 0.0 || b == 0.0 {
        return f64::from(a == 0.0);
    }
    if x == 0.0 || x == 1.0 {
        return x;
    }
    let log_beta = libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b);
    let scale = (a * x.ln() + b * (-x).ln_1p() - log_beta).exp();
    let tail = |a: f64, b: f64, x: f64| {
        let numerator = |n: f64| {
            let m = (n / 2.0).floor();
            let product = if n == 2.0 * m { m * (b - m) } else { -(a + m) * (a + b + m) };
            product * x / ((a + (n - 1.0)) * (a + n))
        };
        scale / a / continued_fraction(1.0, epsilon, |n| [numerator(n), 1.0])
    };
    // The fraction converges quickly only below the mean.
    if x < (a + 1.0) / (a + b + 2.0) { tail(a, b, x) } else { 1.0 - tail(b, a, 1.0 - x) }
}

/// Hurwitz's zeta function: the sum of `(q + k)^-x` over all natural `k`.
fn zeta(x: f64, q: f64) -> f64 {
    const DIRECT_TERMS: u32 = 12;
    /// `B(2k) / (2k)!`, with Bernoulli's numbers.
    const CORRECTIONS: [f64; 8] = [
        1.0 / 12.0,
        -1.0 / 720.0,
        1.0 / 30_240.0,
        -1.0 / 1_209_600.0,
        1.0 / 47_900_160.0,
        -691.0 / 1_307_674_368_000.0,
        1.0 / 74_724_249_600.0,
        -3617.0 / 10_670_622_842_880_000.0,
    ];
    if x <= 1.0 {
        return if x == 1.0 { f64::INFINITY } else { f64::NAN };
    }
    if q <= 0.0 {
        let fraction = q - q.floor();
        if fraction == 0.0 {
            return if x % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
        }
        // The terms with a negative base, mirrored. Their sign is NaN unless `x` is whole.
        let mirrored = zeta(x, q.ceil() - q) - zeta(x, 1.0 - q);
        return (-1f64).powf(x) * mirrored + zeta(x, fraction);
    }
    // Euler-Maclaurin summation: some terms, the integral of the others, and corrections to it.
    let head: f64 = (0..DIRECT_TERMS).map(|k| (q + f64::from(k)).powf(-x)).sum();
    let start = q + f64::from(DIRECT_TERMS);
    let next = start.powf(-x);
    let mut sum = head + start.powf(1.0 - x) / (x - 1.0) + next / 2.0;
    let (mut derivative, mut order) = (next * x / start, x);
    for correction in CORRECTIONS.iter().take_while(|_| next > 0.0) {
        sum += correction * derivative;
        derivative *= (order + 1.0) * (order + 2.0) / (start * start);
        order += 2.0;
    }
    sum
}

/// A derivative of the digamma function, from the first on.
fn polygamma(order: f64, x: f64) -> f64 {
    if order < 0.0 || order.fract() != 0.0 {
        return f64::NAN;
    }
    (-1f64).powf(order + 1.0) * libm::tgamma(order + 1.0) * zeta(order + 1.0, x)
}
