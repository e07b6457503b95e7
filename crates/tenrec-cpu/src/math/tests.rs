use tenrec_core::prim::UnaryOp::{self, *};

use super::*;

/// Edge cases, every magnitude, and a dense cover of the range where functions bend.
fn arguments() -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges =
        [0.0, 0.5, 1.0, 1.5, 2.5, 87.3, 88.7, 88.8, 1e-42, f32::MAX, f32::INFINITY, f32::NAN];
    let mut all: Vec<f32> = edges.iter().flat_map(|&x| [x, -x]).collect();
    all.extend((0..10_001).map(|_| f32::from_bits(rng.u32(..))));
    for reach in [1.0, 4.0, 12.0, 100.0, 10_000.0] {
        all.extend((0..10_000).map(|_| ((rng.f64() * 2.0 - 1.0) * reach) as f32));
    }
    all
}

fn in_double(op: UnaryOp, mut x: f64) -> f64 {
    let data = (&raw mut x).cast();
    let chunk = Chunk { result: data, operands: [data; 3], len: 1, isa: Isa::Baseline };
    // SAFETY: the chunk is one float64.
    unsafe { scalar::unary(op, DType::F64).unwrap()(&chunk) }.unwrap();
    x
}

#[test]
fn float32_functions_keep_their_error_bounds() {
    #[rustfmt::skip]
    let bounds = [
        (Abs, 0), (Neg, 0), (Sign, 0), (Floor, 0), (Ceil, 0), (Round, 0), (Sqrt, 0),
        (Reciprocal, 0), (Rsqrt, 2), (Exp, 2), (Expm1, 4), (Log, 2), (Log1p, 3), (Sin, 3), (Cos, 3),
        (Tanh, 7), (Sigmoid, 8), (Softplus, 8), (Swish, 9), (HardSwish, 3), (Erf, 7), (Erfc, 12),
        (Gelu, 10), (GeluTanh, 10), (Tan, 4), (Asin, 4), (Acos, 4), (Atan, 3), (Sinh, 3), (Cosh, 3),
        (Asinh, 4), (Acosh, 4), (Atanh, 4), (Erfinv, 5), (Ndtri, 6), (Lgamma, 8), (Digamma, 1),
        (BesselI0e, 12), (BesselI1e, 12),
    ];
    let arguments = arguments();
    for (op, bound) in bounds {
        let exact: Vec<f64> = arguments.iter().map(|&x| in_double(op, x.into())).collect();
        for isa in Isa::available() {
            let mut results = arguments.clone();
            unary_in_place(isa, op, &mut results);
            for ((&x, &got), &want) in arguments.iter().zip(&results).zip(&exact) {
                let rounded = want as f32;
                let ulp = f64::from(rounded.abs().next_up() - rounded.abs());
                let slack = match op {
                    Gelu | GeluTanh if x < -1.0 => 1e-7,
                    Swish if x < -87.0 => 1e-35,
                    _ => f32::MIN_POSITIVE.into(),
                };
                let close = (f64::from(got) - want).abs() <= f64::from(bound) * ulp + slack;
                let same = got.to_bits() == rounded.to_bits() || got.is_nan() && want.is_nan();
                let good = same || bound > 0 && x != 0.0 && rounded.is_finite() && close;
                let near_one = x == 0.0 && want != 0.0 && close;
                assert!(good || near_one, "{op:?}({x:e}) on {isa:?} is {got:e}, not {want:e}");
            }
        }
    }
}

/// The references are the platform's, and may be off by an ulp or two themselves.
#[test]
fn float64_functions_keep_their_error_bounds() {
    #[rustfmt::skip]
    let bounds = [
        (Exp, 2), (Expm1, 3), (Log, 2), (Log1p, 3), (Sin, 2), (Cos, 2), (Tan, 4), (Asin, 4), (Acos, 4),
        (Atan, 3), (Sinh, 3), (Cosh, 3), (Tanh, 4), (Asinh, 4), (Acosh, 4), (Atanh, 4), (Sigmoid, 4),
        (Softplus, 4), (Swish, 5), (Gelu, 8), (GeluTanh, 5), (Erf, 3), (Erfc, 8), (Erfinv, 5),
        (Ndtri, 6), (Lgamma, 8), (Digamma, 8),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut arguments: Vec<f64> = arguments().into_iter().map(f64::from).collect();
    arguments[24..].iter_mut().for_each(|x| *x *= 1.0 + rng.f64() * 1e-7);
    arguments.extend((0..5_000).map(|_| f64::from_bits(rng.u64(..))));
    arguments.extend(
        (-800..800).flat_map(|k| [f64::from(k), f64::from(k) * std::f64::consts::FRAC_PI_2]),
    );
    for (op, bound) in bounds {
        let exact: Vec<f64> = arguments.iter().map(|&x| in_double(op, x)).collect();
        for isa in Isa::available() {
            let mut results = arguments.clone();
            assert!(apply(isa, op, &mut results));
            for ((&x, &got), &want) in arguments.iter().zip(&results).zip(&exact) {
                let slack = if op == Digamma { 4e-15 } else { f64::MIN_POSITIVE };
                let allowed = f64::from(bound) * (want.abs().next_up() - want.abs()) + slack;
                let same = got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan();
                let close = (got - want).abs() <= allowed && (x != 0.0 || want != 0.0);
                assert!(same || close, "{op:?}({x:e}) on {isa:?} is {got:e}, not {want:e}");
            }
        }
    }
}

/// The results of a binary loop for every pair of an `x` and a `y`.
fn table<T: Element>(run: Loop, isa: Isa, xs: &[T], ys: &[T]) -> Vec<T> {
    let mut all: Vec<T> = xs.iter().flat_map(|&x| ys.iter().map(move |_| x)).collect();
    let (result, others) = (all.as_mut_ptr().cast::<u8>(), ys.repeat(xs.len()));
    let operands = [result.cast_const(), others.as_ptr().cast(), result];
    // SAFETY: both operands have as many elements, of the loop's type.
    unsafe { run(&Chunk { result, operands, len: all.len(), isa }) }.unwrap();
    all
}

#[test]
fn functions_of_two_floats_match_the_scalar_ones() {
    use BinaryOp::*;
    let all = arguments();
    let mut xs: Vec<f32> = all[..24].iter().chain(all.iter().step_by(300)).copied().collect();
    xs.extend([2.0, -2.0, 3.0, -3.0, 10.0, 0.1, 1e-38]);
    let wide: Vec<f64> = xs.iter().copied().map(f64::from).collect();
    for (op, bound) in [(Atan2, 3), (Pow, 1), (Mod, 0), (FloorMod, 0)] {
        let exact = table(scalar::binary(op, DType::F64).unwrap(), Isa::Baseline, &wide, &wide);
        for isa in Isa::available() {
            let results = table(binary(op, DType::F32).unwrap(), isa, &xs, &xs);
            for (at, (got, &want)) in results.into_iter().zip(&exact).enumerate() {
                let (want, x, y) = (want as f32, xs[at / xs.len()], xs[at % xs.len()]);
                let close = got.to_bits().abs_diff(want.to_bits()) <= bound;
                assert!(
                    close || got.is_nan() && want.is_nan(),
                    "{op:?}({x}, {y}) is {got}, not {want}"
                );
            }
        }
    }
}

#[test]
fn integers_divide_exactly_through_floats() {
    use BinaryOp::*;
    fn check<T: Element + std::fmt::Debug>(divisors: &[T]) {
        let dividends = [divisors, &[bytemuck::Zeroable::zeroed()]].concat();
        for op in [Div, FloorDiv, Mod, FloorMod] {
            let exact = scalar::binary(op, T::DTYPE).unwrap();
            for isa in Isa::available() {
                let got = table(binary(op, T::DTYPE).unwrap(), isa, &dividends, divisors);
                assert_eq!(got, table(exact, isa, &dividends, divisors), "{op:?} on {isa:?}");
            }
        }
    }
    check(&[1, -1, 7, -7, 49, 977, i32::MAX, i32::MAX - 1, i32::MIN]);
    check(&[1i64, -1, 3, -7, 49, (1 << 51) - 1, (1 << 51) - 2, 1 - (1 << 51)]);
    check(&[1i64, -1, 3, (1 << 53) + 1, i64::MAX, i64::MIN]);
}

#[test]
fn saturating_functions_reach_their_limits_exactly() {
    for isa in Isa::available() {
        for (op, limits) in
            [(Tanh, [-1., 1.]), (Sigmoid, [0., 1.]), (Erf, [-1., 1.]), (Erfc, [2., 0.])]
        {
            let mut values = [-200.0, 200.0];
            unary_in_place(isa, op, &mut values);
            assert_eq!(values, limits, "{op:?} on {isa:?}");
        }
        let mut zero = [0.0];
        unary_in_place(isa, Exp, &mut zero);
        assert_eq!(zero, [1.0]);
    }
}

/// The expected values are SciPy's.
#[test]
fn special_functions_match_known_values() {
    let known: &[(UnaryOp, f64, f64)] = &[
        (Erfinv, 1e-09, 8.86226925452758e-10),
        (Erfinv, 0.49, 0.4658686002350574),
        (Erfinv, -0.6, -0.5951160814499948),
        (Erfinv, 0.999999999, 4.320005388105362),
        (Ndtri, 1e-300, -37.0470962993612),
        (Ndtri, 0.01, -2.3263478740408408),
        (Ndtri, 0.4, -0.2533471031357997),
        (Ndtri, 0.975, 1.959963984540054),
        (Digamma, 0.01, -100.56088545786868),
        (Digamma, 3.0, 0.9227843350984671),
        (Digamma, -2.3, 3.3173231575618236),
        (Digamma, 1000000.0, 13.81551005796419),
        (BesselI0e, 0.5, 0.64503527044915),
        (BesselI0e, 24.0, 0.0818682883340306),
        (BesselI0e, -26.0, 0.07862365204001373),
        (BesselI0e, 10000.0, 0.0039894726746047314),
        (BesselI1e, 0.001, 0.0004995003123542213),
        (BesselI1e, -24.0, -0.08014413927653474),
        (BesselI1e, 26.0, 0.07709652456966624),
    ];
    for &(op, x, want) in known {
        let got = in_double(op, x);
        assert!((got - want).abs() <= 1e-14 * want.abs(), "{op:?}({x}) is {got}, not {want}");
    }
    assert_eq!([in_double(Ndtri, 0.0), in_double(Erfinv, 1.0)], [f64::NEG_INFINITY, f64::INFINITY]);
    for (op, x) in [(Ndtri, 1.5), (Erfinv, -2.0), (Digamma, -3.0), (BesselI0e, f64::NAN)] {
        assert!(in_double(op, x).is_nan(), "{op:?}({x})");
    }
}
