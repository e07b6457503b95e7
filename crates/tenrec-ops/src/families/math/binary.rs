//! Arithmetic on two or more operands, element by element.

use BinaryOp::*;

use super::broadcast::positions;
use super::formula::{flat, partials};
use super::unary::conjugate;
use crate::prelude::*;

const NUMBERS: &str = "T: {reals, complexes}";
const INEXACT: &str = "T: {floats, complexes}";
const INTEGERS: &str = "T: {integers}";

const fn operator(name: &'static str, types: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "x: T, y: T -> z: T", types).infer(infer::broadcast).lower_one(lower)
}

const fn logical(name: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "x: bool, y: bool -> z: bool", "").infer(infer::broadcast).lower_one(lower)
}

const fn addition(name: &'static str, types: &'static str) -> Op {
    operator(name, types, |cx| apply(cx, Add)).gradient(|cx| partials(cx, |[.., dz]| [dz, dz]))
}

const fn sum_of_list(name: &'static str, attrs: &'static str) -> Op {
    Op::new(name, "inputs: N*T -> sum: T", attrs)
        .infer(infer::same_shapes)
        .lower_one(add_n)
        .gradient(|cx| Ok(smallvec![Some(cx.upstream[0]); cx.inputs.len()]))
}

const DIV: Op = operator("Div", NUMBERS, |cx| apply(cx, Div))
    .gradient(|cx| partials(cx, |[_, y, z, dz]| [dz / y, -(dz * z / y)]));

const MOD: Op = operator("Mod", "T: {floats, int32, int64}", |cx| apply(cx, Mod))
    .gradient(|cx| partials(cx, |[x, y, _, dz]| [dz, -(dz * x.with("TruncateDiv", y))]));

pub(super) const OPS: &[Op] = &[
    addition("Add", "T: {floats, complexes, signed, uint8, string}").host(join_strings),
    addition("AddV2", NUMBERS),
    operator("Sub", NUMBERS, |cx| apply(cx, Sub)).gradient(|cx| partials(cx, |[.., dz]| [dz, -dz])),
    operator("Mul", NUMBERS, |cx| apply(cx, Mul))
        .gradient(|cx| partials(cx, |[x, y, _, dz]| [dz * y, dz * x])),
    DIV,
    DIV.alias("RealDiv"),
    operator("FloorDiv", NUMBERS, |cx| apply(cx, FloorDiv)).gradient(flat),
    operator("TruncateDiv", NUMBERS, truncate_div).gradient(flat),
    MOD,
    MOD.alias("TruncateMod"),
    operator("FloorMod", "T: {reals}", |cx| apply(cx, FloorMod))
        .gradient(|cx| partials(cx, |[x, y, _, dz]| [dz, -(dz * x.with("FloorDiv", y))])),
    operator("Maximum", "T: {reals}", |cx| apply(cx, Max))
        .gradient(|cx| partials(cx, |[x, y, _, dz]| routed(dz, x.with("GreaterEqual", y)))),
    operator("Minimum", "T: {reals}", |cx| apply(cx, Min))
        .gradient(|cx| partials(cx, |[x, y, _, dz]| routed(dz, x.with("LessEqual", y)))),
    operator("Pow", "T: {floats, complexes, signed}", |cx| apply(cx, Pow))
        .gradient(|cx| partials(cx, pow_partials)),
    Op::new("Atan2", "y: T, x: T -> z: T", "T: {floats}")
        .infer(infer::broadcast)
        .lower_one(|cx| apply(cx, Atan2))
        .gradient(|cx| {
            partials(cx, |[y, x, _, dz]| {
                let scale = dz / (x * x + y * y);
                [x * scale, -(y * scale)]
            })
        }),
    operator("SquaredDifference", "T: {floats, complexes, int32, int64}", squared_difference)
        .gradient(|cx| {
            partials(cx, |[x, y, _, dz]| {
                let dx = dz * (x - y) * 2.0;
                [dx, -dx]
            })
        }),
    operator("MulNoNan", INEXACT, |cx| unless_zero(cx, 1, Mul, None)).gradient(|cx| {
        partials(cx, |[x, y, _, dz]| [dz.with("MulNoNan", y), x.with("MulNoNan", dz)])
    }),
    operator("DivNoNan", INEXACT, |cx| unless_zero(cx, 1, Div, None)).gradient(|cx| {
        partials(cx, |[_, y, z, dz]| [dz.with("DivNoNan", y), -(dz * z.with("DivNoNan", y))])
    }),
    operator("Xdivy", INEXACT, |cx| unless_zero(cx, 0, Div, None)).gradient(|cx| {
        partials(cx, |[x, y, _, dz]| {
            [dz * is_nonzero(x).with("Xdivy", y), -(dz * x.with("Xdivy", y * y))]
        })
    }),
    operator("Xlogy", INEXACT, |cx| unless_zero(cx, 0, Mul, Some(UnaryOp::Log))).gradient(|cx| {
        partials(cx, |[x, y, _, dz]| [dz * is_nonzero(x).with("Xlogy", y), dz * x.with("Xdivy", y)])
    }),
    operator("Xlog1py", INEXACT, |cx| unless_zero(cx, 0, Mul, Some(UnaryOp::Log1p))).gradient(
        |cx| {
            partials(cx, |[x, y, _, dz]| {
                [dz * is_nonzero(x).with("Xlog1py", y), dz * x.with("Xdivy", y + 1.0)]
            })
        },
    ),
    logical("LogicalAnd", |cx| apply(cx, And)),
    logical("LogicalOr", |cx| apply(cx, Or)),
    operator("BitwiseAnd", INTEGERS, |cx| apply(cx, And)),
    operator("BitwiseOr", INTEGERS, |cx| apply(cx, Or)),
    operator("BitwiseXor", INTEGERS, |cx| apply(cx, Xor)),
    operator("LeftShift", INTEGERS, |cx| apply(cx, LeftShift)),
    operator("RightShift", INTEGERS, |cx| apply(cx, RightShift)),
    sum_of_list("AddN", "N: int >= 1; T: {numbers, variant}")
        .host(crate::families::state::variant::add_variants),
    sum_of_list("AccumulateNV2", "N: int >= 1; T: {numbers}; shape: shape")
        .infer(|cx| infer::one(infer::same_shapes(cx)?[0].merge(cx.attrs.shape("shape")?)?)),
    Op::new(
        "ClipByValue",
        "t: T, clip_value_min: T, clip_value_max: T -> output: T",
        "T: {numbers}",
    )
    .infer(clipped_shape)
    .lower_one(clip)
    .gradient(|cx| derive(cx, &clip_gradient)),
];

pub(super) fn apply(cx: &mut Lower<'_>, op: BinaryOp) -> Result<Val> {
    let [x, y] = cx.args();
    cx.binary(op, x, y)
}

fn join_strings(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([x, y], shape) = (cx.args(), cx.output_shape(0)?);
    let (heads, tails) = (x.strings()?, y.strings()?);
    let mut joined = NewStrings::default();
    joined.reserve(shape.count())?;
    for [head, tail] in (0..shape.count()).map(positions([x, y], &shape)) {
        let mut text = try_with_capacity(heads[head].len() + tails[tail].len())?;
        text.extend_from_slice(&heads[head]);
        text.extend_from_slice(&tails[tail]);
        joined.push(Bytes::from(text))?;
    }
    Ok(smallvec![joined.into_value(shape)?])
}

fn truncate_div(cx: &mut Lower<'_>) -> Result<Val> {
    let [x, y] = cx.args();
    let quotient = cx.div(x, y)?;
    if cx.dtype(x).is_integer() {
        return Ok(quotient);
    }
    let (up, down) = (cx.unary(UnaryOp::Ceil, quotient)?, cx.unary(UnaryOp::Floor, quotient)?);
    let is_negative = cx.less(quotient, 0.0)?;
    cx.select(is_negative, up, down)
}

fn squared_difference(cx: &mut Lower<'_>) -> Result<Val> {
    let [x, y] = cx.args();
    let difference = cx.sub(x, y)?;
    let mirrored = conjugate(cx, difference)?;
    cx.mul(difference, mirrored)
}

/// `op(x, inner(y))`, but zero wherever input `guard` is zero.
fn unless_zero(
    cx: &mut Lower<'_>,
    guard: usize,
    op: BinaryOp,
    inner: Option<UnaryOp>,
) -> Result<Val> {
    let operands @ [x, y] = cx.args();
    let y = inner.map_or(Ok(y), |inner| cx.unary(inner, y))?;
    let (z, is_zero) = (cx.binary(op, x, y)?, cx.equal(operands[guard], 0.0)?);
    cx.select(is_zero, 0.0, z)
}

fn add_n(cx: &mut Lower<'_>) -> Result<Val> {
    let (mut sum, dtype) = (cx.input(0), cx.output_dtype(0));
    ensure!(!dtype.is_opaque(), Unimplemented, "cannot add values of type {dtype}");
    for &term in &cx.inputs[1..] {
        sum = cx.add(sum, term)?;
    }
    Ok(sum)
}

fn clipped_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let mut shape = cx.shape(0).clone();
    for bound in [1, 2].into_iter().filter(|&bound| cx.shape(bound).rank() > Some(0)) {
        let name = cx.call.input_name(bound);
        let merged = shape.merge(cx.shape(bound));
        shape = merged.map_err(|_| err!("'{name}' must be a scalar or have the shape of 't'"))?;
    }
    infer::one(shape)
}

fn clip(cx: &mut Lower<'_>) -> Result<Val> {
    let [x, low, high] = cx.args();
    cx.clamp(x, low, high)
}

fn clip_gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let [x, low, high] = [0, 1, 2].map(|input| f.inputs[input]);
    let [d_low, rest] = routed(f.upstream, x.with("Less", low));
    let [d_high, dx] = routed(rest, x.with("Greater", high));
    Ok(vec![Some(dx), Some(d_low.summed_like(low)), Some(d_high.summed_like(high))])
}

/// Sends each element of `gradient` to the first result where `condition` holds, else the second.
pub(super) fn routed<'a>(gradient: Sym<'a>, condition: Sym<'a>) -> [Sym<'a>; 2] {
    let zero = gradient.number(0.0);
    [condition.choose(gradient, zero), condition.choose(zero, gradient)]
}

/// 1 or 0.
fn is_nonzero(x: Sym<'_>) -> Sym<'_> {
    x.with("NotEqual", x.number(0.0)).cast(x.dtype())
}

fn pow_partials<'a>([x, y, z, dz]: [Sym<'a>; 4]) -> [Sym<'a>; 2] {
    // A base that has no logarithm gives the exponent no gradient.
    let log = x.with("Greater", x.number(0.0)).choose(x, x.number(1.0)).op("Log");
    [dz * y * x.with("Pow", y - 1.0), dz * z * log]
}
