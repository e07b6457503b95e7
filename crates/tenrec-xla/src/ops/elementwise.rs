//! Ops on each element by itself. Where TensorFlow's edge cases differ, these keep XLA's.

use tenrec_core::Value;

use super::erfc;
use super::prelude::*;

pub(super) const OPS: &[Entry] = &[
    ("abs_v1", "", |cx| map(cx, |[x]| abs(x))),
    ("add_v1", "", |cx| arithmetic(cx, "AddV2")),
    ("and_v1", "", |cx| arithmetic(cx, "BitwiseAnd")),
    ("atan2_v1", "", |cx| arithmetic(cx, "Atan2")),
    ("bitcast_convert_v1", "", bitcast),
    ("cbrt_v1 cbrt_v2", "", |cx| map(cx, |[x]| x.unary("Sign") * abs(x).binary("Pow", 1.0 / 3.0))),
    ("ceil_v1", "", |cx| function(cx, "Ceil")),
    ("clamp_v1", "", clamp),
    ("compare_v1", "compare_type comparison_direction", compare),
    ("complex_v1", "", complex),
    ("cosine_v1 cosine_v2", "", |cx| function(cx, "Cos")),
    ("count_leading_zeros_v1", "", |cx| map(cx, |[x]| leading_zeros(x))),
    ("divide_v1", "", |cx| map(cx, |[x, y]| divide("Div", x, y, || integer(x, -1)))),
    ("exponential_minus_one_v1 exponential_minus_one_v2", "", |cx| function(cx, "Expm1")),
    ("exponential_v1 exponential_v2", "", |cx| function(cx, "Exp")),
    ("floor_v1", "", |cx| function(cx, "Floor")),
    ("imag_v1", "", |cx| map(cx, |[x]| part(x, "Imag").unwrap_or_else(|| x.unary("ZerosLike")))),
    ("is_finite_v1", "", |cx| function(cx, "IsFinite")),
    ("log_plus_one_v1 log_plus_one_v2", "", |cx| function(cx, "Log1p")),
    ("log_v1 log_v2", "", |cx| function(cx, "Log")),
    ("logistic_v1 logistic_v2", "", |cx| function(cx, "Sigmoid")),
    ("maximum_v1", "", |cx| arithmetic(cx, "Maximum")),
    ("minimum_v1", "", |cx| arithmetic(cx, "Minimum")),
    ("multiply_v1", "", |cx| arithmetic(cx, "Mul")),
    ("negate_v1", "", |cx| map(cx, |[x]| negate(x))),
    ("not_v1", "", |cx| map(cx, |[x]| x.unary(if is_bool(x) { "LogicalNot" } else { "Invert" }))),
    ("or_v1", "", |cx| arithmetic(cx, "BitwiseOr")),
    ("popcnt_v1", "", |cx| map(cx, |[x]| x.unary("PopulationCount").cast(x.dtype))),
    ("power_v1", "", |cx| map(cx, |[x, y]| power(x, y))),
    ("real_v1", "", |cx| map(cx, |[x]| part(x, "Real").unwrap_or(x))),
    ("reduce_precision_v1", "exponent_bits mantissa_bits", reduce_precision),
    ("remainder_v1", "", |cx| map(cx, |[x, y]| remainder(x, y))),
    ("round_nearest_afz_v1", "", |cx| map(cx, |[x]| round_outward(x))),
    ("round_nearest_even_v1", "", |cx| function(cx, "Rint")),
    ("rsqrt_v1 rsqrt_v2", "", |cx| function(cx, "Rsqrt")),
    ("shift_left_v1", "", |cx| map(cx, |[x, y]| shift("LeftShift", x, y))),
    ("shift_right_arithmetic_v1", "", |cx| map(cx, |[x, y]| shift_with_sign(x, y))),
    ("shift_right_logical_v1", "", |cx| map(cx, |[x, y]| shift("RightShift", x, y))),
    ("sign_v1", "", |cx| map(cx, |[x]| sign(x))),
    ("sine_v1 sine_v2", "", |cx| function(cx, "Sin")),
    ("sqrt_v1 sqrt_v2", "", |cx| function(cx, "Sqrt")),
    ("subtract_v1", "", |cx| arithmetic(cx, "Sub")),
    ("tan_v1 tan_v2", "", |cx| function(cx, "Tan")),
    ("tanh_v1 tanh_v2", "", |cx| function(cx, "Tanh")),
    ("xor_v1", "", |cx| arithmetic(cx, "BitwiseXor")),
];

pub(super) const MOVES: &[Entry] = &[
    ("convert_v1", "", convert),
    ("select_v1", "", |cx| map(cx, |[c, x, y]| erfc::recognised(c.select(x, y)))),
];

/// Applies `formula` to the cores of the inputs, which broadcast against each other.
fn map<'a, const N: usize>(
    cx: &Operation<'_, 'a>,
    formula: impl Fn([Wire<'a>; N]) -> Wire<'a>,
) -> Results<'a> {
    cx.input(N - 1)?;
    let inputs = &cx.inputs[..N];
    let mut result =
        Tensor::new(formula(std::array::from_fn(|at| inputs[at].core)), cx.result_type(0)?.dims);
    let mut shaped = inputs.iter().filter(|input| input.rank() > 0);
    result.is_core_scalar = inputs.iter().all(|input| input.is_core_scalar);
    if shaped.clone().all(|input| input.spread.is_some()) {
        result.spread = shaped.next().and_then(|input| input.spread);
    }
    Ok(vec![result])
}

/// Like [`map`], but sizes and indices are computed one by one, so that they can be simplified.
fn map_sizes<'a, const N: usize>(
    cx: &Operation<'_, 'a>,
    formula: impl Fn([Wire<'a>; N], Binary<'a>) -> Wire<'a>,
) -> Results<'a> {
    cx.input(N - 1)?;
    let (inputs, is_vectorized) = (&cx.inputs[..N], cx.translator.is_vectorized);
    if !is_vectorized && inputs.iter().all(|input| input.is_core_scalar) {
        return map(cx, |operands| formula(operands, sizes::binary));
    }
    match inputs.iter().map(Tensor::items).collect::<Option<Vec<_>>>() {
        Some(items) if items.iter().all(|list| list.len() == items[0].len()) => {
            let item = |at: usize| formula(std::array::from_fn(|it| items[it][at]), sizes::binary);
            cx.give([sizes::vector(cx.builder(), &Vec::from_iter((0..items[0].len()).map(item)))])
        }
        _ => map(cx, |operands| formula(operands, |op, x, y| x.binary(op, y))),
    }
}

type Binary<'a> = fn(&str, Wire<'a>, Wire<'a>) -> Wire<'a>;

pub(super) fn function<'a>(cx: &Operation<'_, 'a>, op: &str) -> Results<'a> {
    map(cx, |[x]| x.unary(op))
}

fn is_bool(x: Wire<'_>) -> bool {
    x.dtype == DType::Bool
}

fn arithmetic<'a>(cx: &Operation<'_, 'a>, op: &str) -> Results<'a> {
    map_sizes(cx, |[x, y], binary| match op {
        _ if !is_bool(x) => binary(op, x, y),
        "AddV2" | "BitwiseOr" | "Maximum" => x.binary("LogicalOr", y),
        "BitwiseXor" => x.binary("NotEqual", y),
        _ => x.binary("LogicalAnd", y),
    })
}

fn clamp<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    map_sizes(cx, |[low, x, high], binary| binary("Minimum", binary("Maximum", x, low), high))
}

/// A constant of the type of `like`, which keeps the low bits of `number`.
fn integer(like: Wire<'_>, number: i64) -> Wire<'_> {
    let bytes = number.to_le_bytes();
    like.builder.constant(Value::from_bytes(like.dtype, [], &bytes[..like.dtype.size().min(8)]))
}

fn bits(x: Wire<'_>) -> i64 {
    8 * x.dtype.size() as i64
}

/// The signed and the unsigned integer of its size.
fn integers_like(x: Wire<'_>) -> [DType; 2] {
    use DType::*;
    [[I8, U8], [I16, U16], [I32, U32], [I64, U64]][x.dtype.size().clamp(1, 8).ilog2() as usize]
}

/// Whether `x` is a constant whose numbers all pass `test`.
fn is_always(x: Wire<'_>, test: impl Fn(f64) -> bool) -> bool {
    x.value().and_then(|value| value.to_f64s().ok()).is_some_and(|all| all.into_iter().all(test))
}

fn part<'a>(z: Wire<'a>, op: &str) -> Option<Wire<'a>> {
    z.dtype.is_complex().then(|| z.op(op, &[], attrs! { "Tout" => z.dtype.real() }))
}

fn complex<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let dtype = cx.result_type(0)?.dtype;
    map(cx, |[real, imaginary]| real.op("Complex", &[imaginary], attrs! { "Tout" => dtype }))
}

fn abs(x: Wire<'_>) -> Wire<'_> {
    part(x, "ComplexAbs").unwrap_or_else(|| if x.dtype.is_unsigned() { x } else { x.unary("Abs") })
}

fn negate(x: Wire<'_>) -> Wire<'_> {
    if x.dtype.is_unsigned() { integer(x, 0) - x } else { x.unary("Neg") }
}

fn sign(x: Wire<'_>) -> Wire<'_> {
    if x.dtype.is_unsigned() { x.binary("Minimum", 1.0) } else { x.unary("Sign") }
}

fn round_outward(x: Wire<'_>) -> Wire<'_> {
    let (size, below) = (abs(x), abs(x).unary("Floor"));
    sign(x) * (size - below).binary("GreaterEqual", 0.5).select(below + 1.0, below)
}

/// An integer that is divided by zero gives `by_zero`.
fn divide<'a>(op: &str, x: Wire<'a>, y: Wire<'a>, by_zero: impl Fn() -> Wire<'a>) -> Wire<'a> {
    if !x.dtype.is_integer() || is_always(y, |divisor| divisor != 0.0) {
        return x.binary(op, y);
    }
    let is_zero = y.binary("Equal", 0.0);
    is_zero.select(by_zero(), x.binary(op, is_zero.select(integer(y, 1), y)))
}

fn remainder<'a>(x: Wire<'a>, y: Wire<'a>) -> Wire<'a> {
    match x.dtype {
        DType::I8 | DType::I16 => remainder(x.cast(DType::I32), y.cast(DType::I32)).cast(x.dtype),
        dtype => divide(if dtype.is_unsigned() { "FloorMod" } else { "Mod" }, x, y, || x),
    }
}

/// A negative power of an integer is 0, except those of 1 and -1.
fn power<'a>(x: Wire<'a>, y: Wire<'a>) -> Wire<'a> {
    if !x.dtype.is_integer() {
        return x.binary("Pow", y);
    }
    let (base, exponent) = (x.cast(DType::I64), y.cast(DType::I64));
    let vanishes =
        exponent.binary("Less", 0.0).binary("LogicalAnd", abs(base).binary("NotEqual", 1.0));
    vanishes.select(integer(x, 0), base.binary("Pow", abs(exponent)).cast(x.dtype))
}

/// A shift by all the bits or more leaves none.
fn shift<'a>(op: &str, x: Wire<'a>, by: Wire<'a>) -> Wire<'a> {
    let ([_, unsigned], width) = (integers_like(x), bits(x) as f64);
    let shifted = x.cast(unsigned).binary(op, by.cast(unsigned)).cast(x.dtype);
    match is_always(by, |amount| (0.0..width).contains(&amount)) {
        true => shifted,
        // The amount is mostly one number, and then so is this mask.
        false => {
            let mask = integer(x, -1).masked(by.cast(unsigned).binary("Less", width));
            shifted.binary("BitwiseAnd", mask)
        }
    }
}

fn shift_with_sign<'a>(x: Wire<'a>, by: Wire<'a>) -> Wire<'a> {
    let [signed, unsigned] = integers_like(x);
    let by = by.cast(unsigned).binary("Minimum", (bits(x) - 1) as f64);
    x.cast(signed).binary("RightShift", by.cast(signed)).cast(x.dtype)
}

fn leading_zeros(x: Wire<'_>) -> Wire<'_> {
    let smear = |x, doublings| {
        Wire::binary(x, "BitwiseOr", shift("RightShift", x, integer(x, 1i64 << doublings)))
    };
    (0..bits(x).ilog2()).fold(x, smear).unary("Invert").unary("PopulationCount").cast(x.dtype)
}

fn compare<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    const TOTAL_ORDER: i64 = 2;
    const OPS: [&str; 6] = ["Equal", "NotEqual", "GreaterEqual", "Greater", "LessEqual", "Less"];
    let op = OPS[cx.axis("comparison_direction", OPS.len())?];
    let is_total = cx.int("compare_type")? == TOTAL_ORDER;
    map_sizes(cx, |[x, y], binary| match op {
        _ if is_total && x.dtype.is_float() => binary(op, precedes(y, x), precedes(x, y)),
        "Equal" | "NotEqual" => binary(op, x, y),
        _ if is_bool(x) => binary(op, x.cast(DType::U8), y.cast(DType::U8)),
        _ => binary(op, x, y),
    })
}

/// 1 if `x` comes before `y` in the order that has -0 before 0 and NaN last, and else 0.
fn precedes<'a>(x: Wire<'a>, y: Wire<'a>) -> Wire<'a> {
    let by_sign = x.unary("Reciprocal").binary("Less", y.unary("Reciprocal"));
    let by_value = x.binary("Equal", y).select(by_sign, x.binary("Less", y));
    y.unary("IsNan").select(x.binary("Equal", x), by_value).cast(DType::U8)
}

/// A type with arithmetic that holds every value of `dtype`.
pub(super) fn widened(dtype: DType) -> DType {
    match dtype {
        DType::I4 | DType::U4 => DType::I8,
        _ if dtype.is_compact() => DType::F32,
        _ => dtype,
    }
}

/// A float that is too large for an integer saturates, and NaN becomes 0.
fn convert<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let to = cx.result_type(0)?.dtype;
    map(cx, |[x]| {
        let x = x.cast(widened(x.dtype));
        if !x.dtype.real().is_float() || !to.is_integer() {
            return sizes::cast(x, to);
        }
        let x = x.cast(if x.dtype.real() == DType::F64 { DType::F64 } else { DType::F32 });
        let digits = 8 * to.size() as i32 - i32::from(!to.is_unsigned());
        let end = 2f64.powi(digits);
        let cast = x.binary("Maximum", if to.is_unsigned() { 0.0 } else { -end }).cast(to);
        let highest = integer(cast, (u64::MAX >> (64 - digits)) as i64);
        x.binary("GreaterEqual", end).select(highest, cast).masked(x.binary("Equal", x))
    })
}

fn reinterpreted(x: Wire<'_>, dtype: DType) -> Wire<'_> {
    match x.dtype.is_integer() && dtype.is_integer() && x.dtype.size() == dtype.size() {
        true => x.cast(dtype),
        false => x.op("Bitcast", &[], attrs! { "type" => dtype }),
    }
}

fn bitcast<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (x, to) = (cx.input(0)?, cx.result_type(0)?.dtype);
    ensure!(!to.is_compact(), Unimplemented, "with the type {to}");
    match x.core.dtype.size() == to.size() {
        true => map(cx, |[x]| reinterpreted(x, to)),
        false => cx.give([reinterpreted(x.whole(), to)]),
    }
}

/// Rounds to fewer digits, halves to even, and flushes what the smaller exponent cannot hold.
fn reduce_precision<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (exponent, digits) = (cx.int("exponent_bits")?, cx.int("mantissa_bits")?);
    let (own_exponent, own_digits) = match cx.result_type(0)?.dtype {
        DType::F16 => (5, 10),
        DType::BF16 => (8, 7),
        DType::F32 => (8, 23),
        _ => (11, 52),
    };
    map(cx, |[x]| {
        let mut y = x;
        if let dropped @ 1.. = own_digits - digits.clamp(0, own_digits) {
            let word = reinterpreted(x, integers_like(x)[1]);
            let last = word.binary("RightShift", dropped as f64).binary("BitwiseAnd", 1.0);
            let raised = word + last + integer(word, (1 << (dropped - 1)) - 1);
            y = reinterpreted(raised.binary("BitwiseAnd", integer(word, -1 << dropped)), x.dtype);
        }
        if exponent < own_exponent {
            let bias = (1 << (exponent.max(1) - 1)) - 1;
            y = abs(y).binary("Less", 2f64.powi(1 - bias)).select(y * 0.0, y);
            y = abs(y).binary("GreaterEqual", 2f64.powi(bias + 1)).select(y * f64::INFINITY, y);
        }
        x.unary("IsNan").select(x, y)
    })
}
