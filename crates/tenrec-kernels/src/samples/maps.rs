//! Every elementwise op at its edge cases, and every way to read an input.

use tenrec_core::prim::{BinaryOp, CompareOp, Expr, Map, Prim, Term, UnaryOp, View};
use tenrec_core::{DType, Precision, Scalar, Value};

use super::{Sample, noise, numbers};
use crate::math;

const INFINITY: f64 = f64::INFINITY;
#[rustfmt::skip]
const FLOATS: [f64; 31] = [
    0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 2.5, -3.5, 3.0, 1e-20, -1e-3, 0.3, -0.72, 0.999, 1.46, -2.3,
    6.0, 7.7, 11.5, -13.25, 17.0, 88.5, -100.0, 1e6, -3e9, 1e19, 3e37, INFINITY, -INFINITY, f64::NAN,
];
const INTEGERS: [f64; 13] = [
    1.0,
    -1.0,
    3.0,
    -7.0,
    31.0,
    33.0,
    127.0,
    -129.0,
    65_537.0,
    2_147_483_647.0,
    -2_147_483_649.0,
    5e15 + 3.0,
    -9e15 + 1.0,
];

fn edges(dtype: DType) -> Vec<f64> {
    match dtype {
        DType::F32 => FLOATS.to_vec(),
        DType::Bool => vec![0.0, 1.0],
        _ => [0.0, i32::MIN.into(), i64::MIN as f64].into_iter().chain(INTEGERS).collect(),
    }
}

fn sample(name: String, shape: &[usize], inputs: Vec<(Value, View)>, ops: &[Term]) -> Sample {
    let (inputs, views): (Vec<Value>, _) = inputs.into_iter().unzip();
    let expr =
        Expr { terms: (0..inputs.len()).map(Term::Input).chain(ops.iter().copied()).collect() };
    let dtype = expr.dtypes(|input| inputs[input].dtype())[expr.terms.len() - 1];
    Sample {
        name: format!("map-{name}").to_lowercase(),
        outputs: vec![(dtype, shape.iter().product())],
        prim: Prim::Map(Map { shape: shape.into(), views, expr }),
        inputs,
        tolerance: 4e-6,
        precision: Precision::Float32,
    }
}

fn of_each(name: String, dtype: DType, op: Term) -> Sample {
    let x = numbers(dtype, &edges(dtype));
    sample(format!("{name}-{dtype}"), &[x.count()], vec![(x, View::dense(&[1]))], &[op])
}

fn of_each_pair(name: String, dtype: DType, right: &[f64], op: Term) -> Sample {
    let left = edges(dtype);
    let pairs = left.iter().flat_map(|&x| right.iter().map(move |&y| (x, y)));
    let (x, y): (Vec<f64>, Vec<f64>) = pairs.unzip();
    let inputs = [&x, &y].map(|side| (numbers(dtype, side), View::dense(&[1])));
    sample(format!("{name}-{dtype}"), &[x.len()], inputs.into(), &[op])
}

pub(super) fn add(samples: &mut Vec<Sample>) {
    use {BinaryOp::*, CompareOp::*, DType::*, UnaryOp::*};
    let unary = [
        Abs, Neg, Sign, Floor, Ceil, Round, Sqrt, Rsqrt, Reciprocal, Exp, Expm1, Log, Log1p, Sin,
        Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Softplus,
        Swish, HardSwish, Gelu, GeluTanh, Erf, Erfc, Erfinv, Ndtri, Lgamma, Digamma, BesselI0e,
        BesselI1e, IsNan, IsInf, IsFinite,
    ];
    let of_integers = [(Abs, I32), (Sign, I64), (Not, U8), (Not, Bool), (PopulationCount, I64)];
    for (op, dtype) in unary.map(|op| (op, F32)).into_iter().chain(of_integers) {
        samples.push(of_each(format!("{op:?}"), dtype, Term::Unary(op, 0)));
    }
    let binary =
        [Add, Sub, Mul, Div, FloorDiv, Mod, FloorMod, Pow, Max, Min, Atan2, LeftShift, RightShift];
    let wide = [F32, I32, I64].into_iter().flat_map(|dtype| binary.map(|op| (op, dtype)));
    for (op, dtype) in wide.chain([(Xor, Bool), (And, U32), (FloorDiv, I8), (Mul, U16), (Div, U64)])
    {
        let right = match op {
            Div | FloorDiv | Mod | FloorMod if dtype != F32 => INTEGERS.to_vec(),
            Pow if dtype != F32 => vec![0.0, 1.0, 5.0, 70.0],
            // Others have quotients below the normal range, which may be flushed before the floor.
            FloorDiv => vec![0.0, 1.0, -2.0, 0.5, 0.3, -13.25, INFINITY, f64::NAN],
            _ => edges(dtype),
        };
        if math::takes_binary(op, dtype) {
            samples.push(of_each_pair(format!("{op:?}"), dtype, &right, Term::Binary(op, 0, 1)));
        }
    }
    let comparisons = [
        (NotEqual, F32),
        (Less, F32),
        (LessEqual, F32),
        (Less, I32),
        (LessEqual, I64),
        (Equal, I64),
    ];
    for (op, dtype) in comparisons {
        samples.push(of_each_pair(
            format!("{op:?}"),
            dtype,
            &edges(dtype),
            Term::Compare(op, 0, 1),
        ));
    }
    for other in [I32, I64, U32, U64, U8, Bool] {
        samples.push(of_each(format!("to-{other}"), F32, Term::Cast(other, 0)));
        samples.push(of_each("to-float32".into(), other, Term::Cast(F32, 0)));
    }
    samples.push(of_each("to-int64".into(), I16, Term::Cast(I64, 0)));
    add_complex(samples);
    add_identities(samples);
    add_views(samples);
}

fn add_complex(samples: &mut Vec<Sample>) {
    use Term::{Binary, Cast, Unary};
    use {BinaryOp::*, UnaryOp::*};
    let edges = [0.0, 1.0, -3.0, 1e-30, -1e30, INFINITY, f64::NAN];
    let sides = [edges.map(|x| [x; 7]).concat(), edges.repeat(7)];
    let inputs = sides.iter().map(|side| (numbers(DType::F32, side), View::dense(&[1])));
    samples.push(sample(
        "complex-abs".into(),
        &[49],
        inputs.collect(),
        &[Binary(Complex, 0, 1), Unary(Abs, 2)],
    ));

    // Small whole numbers, since complex results must be exact.
    let parts = noise(DType::I32, 22, -9.0, 9.0).to_f64s().expect("numbers");
    let parts = numbers(DType::F32, &parts);
    let z = Value::from_bytes(DType::C64, [11], parts.bytes().expect("bytes")).expect("pairs");
    let terms = [
        Unary(Conj, 0),
        Unary(Imag, 0),
        Cast(DType::C64, 2),
        Binary(Add, 1, 3),
        Binary(Mul, 4, 0),
        Unary(Real, 5),
        Binary(Sub, 6, 2),
        Unary(Abs, 7),
        Unary(Abs, 2),
        Binary(Complex, 8, 9),
    ];
    samples.push(sample("complex-arithmetic".into(), &[11], vec![(z, View::dense(&[1]))], &terms));
}

/// What is an identity for real numbers, but not for floats.
fn add_identities(samples: &mut Vec<Sample>) {
    use BinaryOp::*;
    use Term::{Binary, Cast, Compare, Constant, Unary};
    let identities: [(&str, &[Term]); 9] = [
        ("x-minus-x", &[Binary(Sub, 0, 0)]),
        ("x-over-x", &[Binary(Div, 0, 0)]),
        ("x-equals-x", &[Compare(CompareOp::Equal, 0, 0)]),
        ("x-plus-its-negative", &[Unary(UnaryOp::Neg, 0), Binary(Add, 0, 2)]),
        ("x-times-zero", &[Constant(Scalar::new(0f32)), Binary(Mul, 0, 2)]),
        (
            "x-times-a-mask",
            &[Compare(CompareOp::Less, 1, 1), Cast(DType::F32, 2), Binary(Mul, 0, 3)],
        ),
        ("sum-minus-y", &[Binary(Add, 0, 1), Binary(Sub, 2, 1)]),
        ("x-minus-sum", &[Binary(Add, 0, 1), Binary(Sub, 0, 2)]),
        ("product-over-y", &[Binary(Mul, 0, 1), Binary(Div, 2, 1)]),
    ];
    let edges = [0.0, 1.0, -3.0, 1e30, INFINITY, f64::NAN];
    let sides = [edges.map(|x| [x; 6]).concat(), edges.repeat(6)];
    for (name, terms) in identities {
        let inputs = sides.iter().map(|side| (numbers(DType::F32, side), View::dense(&[1])));
        samples.push(sample(name.into(), &[36], inputs.collect(), terms));
    }
}

fn add_views(samples: &mut Vec<Sample>) {
    let floats = |count| noise(DType::F32, count, -2.0, 2.0);
    // Adds up the inputs, and scales the sum.
    let total = |count: usize| {
        let sums = (1..count)
            .map(|i| Term::Binary(BinaryOp::Add, if i == 1 { 0 } else { count + i - 2 }, i));
        let scale = [
            Term::Constant(Scalar::new(1.5f32)),
            Term::Binary(BinaryOp::Mul, 2 * count - 2, 2 * count - 1),
        ];
        sums.chain(scale).collect::<Vec<_>>()
    };
    for inner in [7, 8] {
        let shape = [3, 5, inner];
        let inputs = vec![
            (floats(15 * inner), View::dense(&shape)),
            (floats(inner), View::broadcast(&[inner], 3)),
            (floats(5), View::broadcast(&[5, 1], 3)),
            (floats(3), View { offset: 2, ..View::broadcast(&[], 3) }),
            (
                floats(15 * inner),
                View::dense(&[inner, 5, 3]).permuted(&[2, 1, 0]).stepped(1, 4, -1),
            ),
        ];
        samples.push(sample(format!("views-{inner}"), &shape, inputs, &total(5)));
    }
    let many = (0..40).map(|i| (floats(9 + i), View::dense(&[9]))).collect();
    samples.push(sample("many-inputs".into(), &[9], many, &total(40)));
    let long =
        (0..3).map(|i| (noise(DType::F32, 1027, 0.0, f64::from(i)), View::dense(&[1]))).collect();
    samples.push(sample("long".into(), &[1027], long, &total(3)));
    for dtype in [DType::I8, DType::F16, DType::F32, DType::F64, DType::C128] {
        let inputs = vec![
            (noise(DType::Bool, 3, 0.5, 1.5), View::broadcast(&[3, 1], 2)),
            (noise(dtype, 21, -9.0, 9.0), View::dense(&[3, 7])),
            (noise(dtype, 7, -9.0, 9.0), View::broadcast(&[7], 2)),
        ];
        samples.push(sample(format!("select-{dtype}"), &[3, 7], inputs, &[Term::Select(0, 1, 2)]));
    }
}
