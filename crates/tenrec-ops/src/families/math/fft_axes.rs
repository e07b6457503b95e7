//! Fourier transforms over any axes, as one transform of the last axis for each.

use super::cast::check_precision;
use crate::prelude::*;

const COMPLEX: &str = "input: Tcomplex, fft_length: int32, axes: int32 -> output: Tcomplex";
const COMPLEX_TYPE: &str = "Tcomplex: {complexes} = complex64";
const REAL_TYPES: &str = "Treal: {float32, float64} = float32; Tcomplex: {complexes} = complex64";

const fn over_axes(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(shape).host(transform)
}

pub(super) const OPS: &[Op] = &[
    over_axes("FFTND", COMPLEX, COMPLEX_TYPE),
    over_axes("IFFTND", COMPLEX, COMPLEX_TYPE),
    over_axes(
        "RFFTND",
        "input: Treal, fft_length: int32, axes: int32 -> output: Tcomplex",
        REAL_TYPES,
    ),
    over_axes(
        "IRFFTND",
        "input: Tcomplex, fft_length: int32, axes: int32 -> output: Treal",
        REAL_TYPES,
    ),
];

/// Each axis, with the length of its transform.
fn steps(lengths: &Value, axes: &Value, rank: usize) -> Result<Vec<(usize, usize)>> {
    let (lengths, axes) = (lengths.to_i64s()?, axes.to_i64s()?);
    let agree = lengths.len() == axes.len() && !axes.is_empty();
    ensure!(agree, "'fft_length' and 'axes' must have equally many elements, and at least one");
    let mut steps = Vec::new();
    for (axis, length) in axes.into_iter().zip(lengths) {
        let axis = axis_index(axis, rank)?;
        ensure!(length > 0, "'fft_length' must be positive, but holds {length}");
        ensure!(steps.iter().all(|&(other, _)| other != axis), "axis {axis} is listed twice");
        steps.push((axis, length as usize));
    }
    Ok(steps)
}

fn shape(cx: &Infer<'_>) -> Result<Shapes> {
    if let Ok(real) = cx.attrs.dtype("Treal") {
        check_precision(real, cx.attrs.dtype("Tcomplex")?)?;
    }
    let (Some(dims), Some(lengths), Some(axes)) = (cx.shape(0).dims(), cx.value(1), cx.value(2))
    else {
        return Ok(Shapes::new());
    };
    let (mut dims, steps) = (dims.to_vec(), steps(lengths, axes, dims.len())?);
    steps.iter().for_each(|&(axis, length)| dims[axis] = Some(length));
    if let Some(&(axis, length)) = steps.last().filter(|_| !cx.dtype(0).is_complex()) {
        dims[axis] = Some(length / 2 + 1);
    }
    infer::one(PartialShape::from_iter(dims))
}

fn transform(cx: &mut HostCall<'_>) -> Result<Values> {
    let (mut x, name) = (cx.input(0).clone(), cx.call.op.name.trim_end_matches("ND"));
    let (rank, complex_op) = (x.shape().rank(), name.replace('R', ""));
    let mut steps = Vec::from_iter(
        steps(cx.input(1), cx.input(2), rank)?.into_iter().map(|it| (it, &*complex_op)),
    );
    // The last axis is the real one, so it comes first on the way there and last on the way back.
    steps.last_mut().into_iter().for_each(|(_, op)| *op = name);
    if name == "RFFT" {
        steps.reverse();
    }
    for ((axis, length), op) in steps {
        let mut order = Vec::from_iter(0..rank as i64);
        order.swap(axis, rank - 1);
        let swap = |x: Value| cx.run("Transpose", smallvec![x, Value::vector(&order)?]);
        let mut inputs: Values =
            smallvec![resized(&swap(x)?, if op == "IRFFT" { length / 2 + 1 } else { length })?];
        if op != complex_op {
            inputs.push(Value::vector(&[length as i32])?);
        }
        x = swap(cx.host.run(op, cx.attrs, inputs)?.swap_remove(0))?;
    }
    Ok(smallvec![x])
}

/// Crops the last axis, or pads it with zeros.
fn resized(x: &Value, length: usize) -> Result<Value> {
    let (outer, last) = x.shape().split_at(x.shape().rank() - 1);
    if last == [length] {
        return Ok(x.clone());
    }
    let (mut y, size) = (Value::zeros(x.dtype(), [outer, &[length]].concat())?, x.dtype().size());
    let kept = length.min(last[0]) * size;
    for (to, from) in
        y.bytes_mut()?.chunks_mut(length * size).zip(x.bytes()?.chunks((last[0] * size).max(1)))
    {
        to[..kept].copy_from_slice(&from[..kept]);
    }
    Ok(y)
}
