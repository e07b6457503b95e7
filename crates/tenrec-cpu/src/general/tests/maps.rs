use tenrec_core::prim::{BinaryOp, CompareOp, Expr, Map, Term, UnaryOp};
use tenrec_core::{Code, Complex64, Scalar};

use super::*;

/// One term over dense inputs.
fn single(term: Term, inputs: &[Value]) -> Prim {
    let shape = Shape::from([inputs[0].count()]);
    let terms = (0..inputs.len()).map(Term::Input).chain([term]).collect();
    Prim::Map(Map { views: vec![View::dense(&shape); inputs.len()], shape, expr: Expr { terms } })
}

#[track_caller]
fn check_term(term: Term, inputs: &[Value], want: &Value) {
    check(&single(term, inputs), inputs, want, 0.0);
}

fn integers(dtype: DType, numbers: &[i64]) -> Value {
    Value::from_i64s(dtype, [numbers.len()], numbers).unwrap()
}

#[test]
fn random_expressions_read_through_random_views() {
    let mut rng = Rng::with_seed(2);
    for round in 0..300 {
        let shape = shape(&mut rng, round % 5, 20_000);
        let dtype = rng.choice([F32, F32, F32, F64, I32, I64]).unwrap();
        let (mut views, mut inputs, mut terms, mut columns) = (vec![], vec![], vec![], vec![]);
        for input in 0..rng.usize(1..4) {
            let (view, count) = view(&mut rng, &shape);
            let data = wholes(&mut rng, count, 100);
            let column: Vec<f64> =
                (0..shape.count()).map(|i| data[view.position(&shape, i)]).collect();
            inputs.push(value(rng.choice([dtype, dtype, dtype, U8, F16, C128]).unwrap(), &data));
            views.push(view);
            terms.extend([Term::Input(input), Term::Cast(dtype, terms.len())]);
            columns.push((terms.len() - 1, column));
        }
        for _ in 0..rng.usize(..7) {
            let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| rng.choice(&columns).unwrap().clone());
            let constant = rng.u8(..3).into();
            let scalar = Scalar::from_bytes(dtype, value(dtype, &[constant]).bytes().unwrap());
            let next = terms.len();
            let (more, reference): (_, &dyn Fn(usize) -> f64) = match rng.u8(..5) {
                0 => (vec![Term::Binary(BinaryOp::Sub, a, b)], &|i| x[i] - y[i]),
                1 => (vec![Term::Binary(BinaryOp::Max, a, b)], &|i| x[i].max(y[i])),
                2 => (vec![Term::Unary(UnaryOp::Neg, a)], &|i| -x[i]),
                3 => (vec![Term::Constant(scalar), Term::Binary(BinaryOp::Mul, a, next)], &|i| {
                    x[i] * constant
                }),
                _ => (vec![Term::Compare(CompareOp::Less, a, b), Term::Select(next, c, a)], &|i| {
                    if x[i] < y[i] { z[i] } else { x[i] }
                }),
            };
            terms.extend(more);
            columns.push((terms.len() - 1, (0..shape.count()).map(reference).collect()));
        }
        let want = value(dtype, &columns[columns.len() - 1].1);
        let prim = Prim::Map(Map { shape, views, expr: Expr { terms } });
        check(&prim, &inputs, &want, 0.0);
        if prim.may_overwrite(0) && (inputs[0].dtype(), inputs[0].count()) == (dtype, want.count())
        {
            launch(&Cpu::new(Some(3)), &prim, &inputs, &inputs[..1]).unwrap();
            assert!(numbers(&inputs[0]) == numbers(&want), "{prim:?} in place");
        }
    }
}

#[test]
fn integer_arithmetic_wraps_in_every_width() {
    use BinaryOp::*;
    let mut rng = Rng::with_seed(3);
    for dtype in REAL_TYPES.into_iter().filter(|dtype| dtype.is_integer()) {
        let bits = 8 * dtype.size() as i128;
        let low = if dtype.is_unsigned() { 0 } else { -(1i128 << (bits - 1)) };
        let wrap = |x: i128| (x.wrapping_sub(low) & ((1 << bits) - 1)) + low;
        let mut samples = vec![low, low - 1, -1, 0, 1, 2, 7, -7, bits - 1, bits];
        samples.extend((0..6).map(|_| rng.i128(..)));
        let samples: Vec<i128> = samples.into_iter().map(wrap).collect();
        let floor = |x: i128, y: i128| (x * y.signum()).div_euclid(y.abs());
        for op in [
            Add, Sub, Mul, Div, FloorDiv, Mod, FloorMod, Pow, Max, Min, And, Or, Xor, LeftShift,
            RightShift,
        ] {
            let reference = |x: i128, y: i128| match op {
                Div | FloorDiv | Mod | FloorMod if y == 0 => None,
                Pow => u32::try_from(y).ok().map(|y| x.wrapping_pow(y)),
                Add => Some(x + y),
                Sub => Some(x - y),
                Mul => Some(x.wrapping_mul(y)),
                Div => Some(x / y),
                FloorDiv => Some(floor(x, y)),
                Mod => Some(x % y),
                FloorMod => Some(x - y * floor(x, y)),
                Max => Some(x.max(y)),
                Min => Some(x.min(y)),
                And => Some(x & y),
                Or => Some(x | y),
                Xor => Some(x ^ y),
                LeftShift => Some(x << y.clamp(0, bits - 1)),
                _ => Some(x >> y.clamp(0, bits - 1)),
            };
            let pairs = samples.iter().flat_map(|&x| samples.iter().map(move |&y| (x, y)));
            let cases: Vec<_> = pairs.filter_map(|(x, y)| Some([x, y, reference(x, y)?])).collect();
            let [x, y, want] = [0, 1, 2].map(|i| {
                integers(dtype, &cases.iter().map(|case| case[i] as i64).collect::<Vec<_>>())
            });
            check_term(Term::Binary(op, 0, 1), &[x, y], &want);
        }
        let ones = [integers(dtype, &[-1, 5])];
        check_term(
            Term::Unary(UnaryOp::PopulationCount, 0),
            &ones,
            &integers(U8, &[bits as i64, 2]),
        );
        check_term(Term::Unary(UnaryOp::Not, 0), &ones, &integers(dtype, &[0, -6]));
    }
}

#[test]
fn senseless_arithmetic_is_an_error() {
    let code = |op, dtype, y: f64| {
        let inputs = [value(dtype, &[1.0]), value(dtype, &[y])];
        run_all(&single(Term::Binary(op, 0, 1), &inputs), &inputs, &[(dtype, 1)])
            .unwrap_err()
            .code()
    };
    assert_eq!(code(BinaryOp::FloorMod, U8, 0.0), Code::InvalidArgument);
    assert_eq!(code(BinaryOp::Pow, I32, -1.0), Code::InvalidArgument);
    assert_eq!(code(BinaryOp::And, F32, 1.0), Code::Unimplemented);
    assert_eq!(code(BinaryOp::Max, C64, 1.0), Code::Unimplemented);
}

#[test]
fn every_type_casts_to_every_other() {
    let types = || REAL_TYPES.into_iter().chain([Bool, C64, C128]);
    for (from, to) in types().flat_map(|from| types().map(move |to| (from, to))) {
        let input = value(from, &[0.0, 1.0, 2.75, 100.0, 0.5]);
        let want = Value::from_complexes(to, [5], &input.to_complexes().unwrap()).unwrap();
        check_term(Term::Cast(to, 0), &[input], &want);
    }
    let (wild, low) = ([value(F32, &[f64::NAN, 3e9, -2.9])], i32::MIN.into());
    check_term(Term::Cast(I32, 0), &wild, &integers(I32, &[low, low, -2]));
    check_term(Term::Cast(U64, 0), &[integers(I8, &[-1])], &integers(U64, &[-1]));
}

#[test]
fn floats_keep_their_edge_cases() {
    const NAN: f64 = f64::NAN;
    for dtype in [F32, F64, F16, BF16] {
        let inputs = [value(dtype, &[NAN, 1.0, -7.0, 7.0]), value(dtype, &[1.0, NAN, 2.0, -2.0])];
        for (op, want) in [
            (BinaryOp::Max, [2.0, 7.0]),
            (BinaryOp::Min, [-7.0, -2.0]),
            (BinaryOp::Mod, [-1.0, 1.0]),
            (BinaryOp::FloorMod, [1.0, -1.0]),
            (BinaryOp::FloorDiv, [-4.0, -4.0]),
        ] {
            check_term(
                Term::Binary(op, 0, 1),
                &inputs,
                &value(dtype, &[NAN, NAN, want[0], want[1]]),
            );
        }
        check_term(
            Term::Compare(CompareOp::LessEqual, 0, 1),
            &inputs,
            &integers(Bool, &[0, 0, 1, 0]),
        );
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    let inputs = [[2, 0], [1, 4]].map(|bytes| Value::from_bytes(Bool, [2], &bytes).unwrap());
    for term in [Term::Binary(BinaryOp::And, 0, 1), Term::Compare(CompareOp::Equal, 0, 1)] {
        check_term(term, &inputs, &integers(Bool, &[1, 0]));
    }
    check_term(Term::Cast(F32, 1), &inputs, &value(F32, &[1.0, 1.0]));
}

#[test]
fn complex_division_does_not_overflow() {
    let one = |re, im| Value::vector(&[Complex64::new(re, im)]).unwrap();
    let inputs = [one(-1e300, 1e300), one(1e300, 1e300)];
    check_term(Term::Binary(BinaryOp::Div, 0, 1), &inputs, &one(0.0, 1.0));
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn denormals_are_zeros_on_every_thread_and_only_in_the_kernel() {
    let (count, square) = (300_000, Term::Binary(BinaryOp::Mul, 0, 0));
    for (dtype, denormal, tiny) in [(F32, 1e-40, 1e-20), (F64, 1e-310, 1e-155)] {
        for (term, x) in [(Term::Unary(UnaryOp::Sqrt, 0), denormal), (square, tiny)] {
            let (views, expr) =
                (vec![View::dense(&[count])], Expr { terms: vec![Term::Input(0), term] });
            let prim = Prim::Map(Map { shape: [count].into(), views, expr });
            check(&prim, &[value(dtype, &vec![x; count])], &value(dtype, &vec![0.0; count]), 0.0);
        }
    }
    assert_ne!(std::hint::black_box(std::hint::black_box(1e-40f32) * 2.0).to_bits(), 0);
}
