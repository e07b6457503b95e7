//! Changing the type of elements, and taking complex numbers apart.

use super::{binary, unary};
use crate::prelude::*;

const fn part(name: &'static str, arguments: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, arguments, "T: {complexes} = complex64; Tout: {float32, float64} = float32")
        .infer(|cx| {
            check_precision(cx.call.outputs[0].dtype, cx.dtype(0))?;
            infer::like_input(cx)
        })
        .lower_one(lower)
}

pub(super) const OPS: &[Op] = &[
    Op::new("Cast", "x: SrcT -> y: DstT", "SrcT: type; DstT: type; Truncate: bool = false")
        .infer(infer::like_input)
        .lower_one(cast)
        .host(cast_compact)
        .gradient(|cx| {
            derive(cx, &|f| {
                let (from, to) = (f.inputs[0].dtype(), f.output.dtype());
                let flows = from.is_float() && to.real().is_float();
                Ok(vec![flows.then(|| f.upstream.cast(from))])
            })
        }),
    Op::new("Bitcast", "input: T -> output: type", "T: {numbers}; type: {numbers}")
        .infer(bitcast_shape)
        .host(|cx| {
            let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
            Ok(smallvec![Value::from_bytes(dtype, shape, cx.input(0).bytes()?)?])
        }),
    Op::new(
        "Complex",
        "real: T, imag: T -> out: Tout",
        "T: {float32, float64} = float32; Tout: {complexes} = complex64",
    )
    .infer(|cx| {
        check_precision(cx.dtype(0), cx.call.outputs[0].dtype)?;
        infer::broadcast(cx)
    })
    .lower_one(|cx| binary::apply(cx, BinaryOp::Complex)),
    part("Real", "input: T -> output: Tout", |cx| unary::apply(cx, UnaryOp::Real)),
    part("Imag", "input: T -> output: Tout", |cx| unary::apply(cx, UnaryOp::Imag)),
    part("ComplexAbs", "x: T -> y: Tout", |cx| unary::apply(cx, UnaryOp::Abs)),
    part("Angle", "input: T -> output: Tout", |cx| {
        let [real, imaginary] = parts(cx, cx.input(0))?;
        cx.binary(BinaryOp::Atan2, imaginary, real)
    }),
    Op::new("Conj", "input: T -> output: T", "T: {complexes, variant} = complex64")
        .infer(|cx| {
            ensure!(cx.dtype(0).is_complex(), Unimplemented, "cannot conjugate a variant");
            infer::like_input(cx)
        })
        .lower_one(|cx| unary::apply(cx, UnaryOp::Conj)),
];

pub(super) fn check_precision(real: DType, complex: DType) -> Result<()> {
    ensure!(complex.real() == real, "{complex} goes with {}, not with {real}", complex.real());
    Ok(())
}

fn parts(cx: &mut Lower<'_>, z: Val) -> Result<[Val; 2]> {
    Ok([cx.unary(UnaryOp::Real, z)?, cx.unary(UnaryOp::Imag, z)?])
}

/// The bits of precision of a float type, and the power of two at which it overflows.
pub(super) fn float_format(dtype: DType) -> Option<(i32, i32)> {
    match dtype {
        DType::BF16 => Some((8, 128)),
        DType::F16 => Some((11, 16)),
        DType::F32 => Some((24, 128)),
        DType::F64 => Some((53, 1024)),
        _ => None,
    }
}

/// The largest finite number of a float format.
pub(super) fn largest_float((precision, range): (i32, i32)) -> f64 {
    (2.0 - 2f64.powi(1 - precision)) * 2f64.powi(range - 1)
}

fn cast(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x], to) = (cx.args(), cx.output_dtype(0));
    let from = cx.dtype(x);
    let loses_bits = from.real().is_float() && from.real().size() > to.real().size();
    // TensorFlow truncates to bfloat16 only from float32.
    let can_truncate = loses_bits && (to != DType::BF16 || from == DType::F32);
    let format = float_format(to.real()).filter(|_| can_truncate);
    let y = match (format, cx.attrs.bool("Truncate")?) {
        (Some(format), true) if from.is_complex() && to.is_complex() => {
            let [real, imaginary] = parts(cx, x)?.map(|x| toward_zero(cx, x, to.real(), format));
            cx.binary(BinaryOp::Complex, real?, imaginary?)?
        }
        (Some(format), true) => {
            let real = cx.cast(x, from.real())?;
            toward_zero(cx, real, to.real(), format)?
        }
        _ => x,
    };
    cx.cast(y, to)
}

/// Kernels know compact numbers only as bytes.
fn cast_compact(cx: &mut HostCall<'_>) -> Result<Values> {
    let (x, from, to) = (cx.input(0), cx.input(0).dtype(), cx.output_dtype(0));
    if from == to {
        return Ok(smallvec![x.clone()]);
    }
    ensure!(!from.is_opaque() && !to.is_opaque(), Unimplemented, "cannot cast {from} to {to}");
    let is_integer = |dtype: DType| dtype.is_integer() || matches!(dtype, DType::I4 | DType::U4);
    if is_integer(from) && is_integer(to) {
        return Ok(smallvec![Value::from_i64s(to, x.shape(), &x.to_i64s()?)?]);
    }
    let mut numbers = x.to_f64s()?;
    if !to.is_compact() {
        let wide = Value::from_f64s(DType::F32, x.shape(), &numbers)?;
        return cx.host.run("Cast", &attrs! { "DstT" => to }, smallvec![wide]);
    }
    if cx.attrs.bool("Truncate")? && from.is_float() && !is_integer(to) {
        let dropped = if to == DType::F8E5M2 { 50 } else { 49 };
        numbers.iter_mut().for_each(|x| *x = f64::from_bits(x.to_bits() >> dropped << dropped));
    }
    Ok(smallvec![Value::from_f64s(to, x.shape(), &numbers)?])
}

/// Narrows a float by dropping its last bits: rounds it, and steps back where that went outward.
fn toward_zero(cx: &mut Lower<'_>, x: Val, to: DType, format: (i32, i32)) -> Result<Val> {
    let (from, (precision, range), largest) = (cx.dtype(x), format, largest_float(format));
    let (size, capped) = (cx.unary(UnaryOp::Abs, x)?, cx.min(x, largest)?);
    let (fits, clamped) = (cx.less(size, 2f64.powi(range))?, cx.max(capped, -largest)?);
    let x = cx.select(fits, clamped, x)?;
    let nearest = cx.cast(x, to)?;
    let nearest_size = cx.unary(UnaryOp::Abs, nearest)?;
    let nearest_size = cx.cast(nearest_size, from)?;
    let went_outward = cx.less(size, nearest_size)?;
    let previous = cx.mul(nearest, 1.0 - 2f64.powi(-precision))?;
    cx.select(went_outward, previous, nearest)
}

/// A wider element splits into a new last axis, and a narrower one merges the last axis.
fn bitcast_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (from, to) = (cx.dtype(0), cx.call.outputs[0].dtype);
    let Some(mut dims) = cx.shape(0).dims().map(<[Dim]>::to_vec) else { return Ok(Shapes::new()) };
    if from.size() > to.size() {
        dims.push(Some(from.size() / to.size()));
    } else if from.size() < to.size() {
        let needed = to.size() / from.size();
        let fits = dims.pop().is_some_and(|last| last.is_none_or(|last| last == needed));
        ensure!(fits, "to make {to} of {from}, the last axis must have size {needed}");
    }
    infer::one(PartialShape::from_iter(dims))
}
