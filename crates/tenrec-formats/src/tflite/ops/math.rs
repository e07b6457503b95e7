//! The operators without weights that are a little more than one op.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::super::tensor::Granularity;
use super::moving;
use super::prelude::*;

/// Quantizes, dequantizes, changes one quantization for another, or widens 16-bit floats.
pub(super) fn convert(op: &Operation<'_>) -> Result<()> {
    let is_bias = op.input(0)?.quantization.is_some() && op.input(0)?.quantized().is_none();
    op.set_real(0, if is_bias { op.weights(0, None)? } else { op.scaled(0)? })
}

pub(super) fn clamp(op: &Operation<'_>, low: f64, high: f64) -> Result<()> {
    op.set_activated(0, op.scaled(0)?, Activation::Clamp(low, high))
}

// The optimiser recognises the next two, and computes each in one step.

pub(super) fn hard_swish(op: &Operation<'_>) -> Result<()> {
    let x = op.real(0)?;
    op.set_real(0, x * (x + 3.0).clamp(0.0, 6.0) / 6.0)
}

pub(super) fn gelu(op: &Operation<'_>) -> Result<()> {
    let x = op.real(0)?;
    let twice_share = match op.options.flag(0)? {
        true => ((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).unary("Tanh") + 1.0,
        false => (x * -FRAC_1_SQRT_2).unary("Erfc"),
    };
    op.set_real(0, x * 0.5 * twice_share)
}

pub(super) fn softmax(op: &Operation<'_>) -> Result<()> {
    let (logits, beta) = (op.real(0)?, op.options.scalar::<f32>(0)?);
    let logits = if beta == 1.0 { logits } else { logits * f64::from(beta) };
    op.set_real(0, logits.unary("Softmax"))
}

pub(super) fn l2_normalization(op: &Operation<'_>) -> Result<()> {
    let x = op.real(0)?;
    let length = (x * x).reduce_rows("Sum").unary("Sqrt").binary("Maximum", 1e-6);
    op.set_activated(0, x / length, op.activation(0)?)
}

pub(super) fn bitwise(op: &Operation<'_>, on_bools: &str, on_integers: &str) -> Result<()> {
    let (x, y) = (op.stored(0)?, op.stored(1)?);
    op.set_stored(0, x.binary(if x.dtype == DType::Bool { on_bools } else { on_integers }, y))
}

pub(super) fn concatenation(op: &Operation<'_>) -> Result<()> {
    let (axis, activation) = (op.options.int(0)?, op.activation(1)?);
    if activation == Activation::NONE && op.keeps_quantization()? {
        return op.set_steps(0, op.builder.concat(&op.inputs(Operation::steps)?, axis));
    }
    op.set_activated(0, op.builder.concat(&op.inputs(Operation::real)?, axis), activation)
}

/// The shape is a second input, or in older files an option, where `[0]` means a scalar.
pub(super) fn reshape(op: &Operation<'_>) -> Result<()> {
    let is_input = op.input(1).is_ok_and(|it| it.shape.rank() == 1 && it.dtype.is_integer());
    let shape = match op.options.vector::<i32>(0)? {
        _ if is_input => op.stored(1)?,
        sizes if sizes == [0] => op.builder.ints(&[]),
        sizes => op.builder.ints(&sizes),
    };
    moving(op, |inputs| Ok(Vec::from_iter(inputs.first().map(|x| x.reshape_to(shape)))))
}

pub(super) fn strided_slice(op: &Operation<'_>) -> Result<()> {
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let mask = |(name, field)| Ok((name, op.options.int(field)?.into()));
    let attrs: Attrs = masks.into_iter().zip(0..).map(mask).collect::<Result<_>>()?;
    let end_is_length = op.options.flag(5)?;
    moving(op, |mut inputs| {
        if let (true, [_, begin, end, _]) = (end_is_length, &mut inputs[..]) {
            *end = *begin + *end;
        }
        Ok(op.emit("StridedSlice", &inputs, attrs))
    })
}

/// A quantized table stays as it is stored, and only the rows that are picked are converted.
pub(super) fn lookup(
    op: &Operation<'_>,
    table: usize,
    indices: usize,
    axis: i32,
    batch_dims: i32,
) -> Result<()> {
    let (tensor, indices) = (op.input(table)?, op.stored(indices)?);
    let pick = |table| Wire::gather(table, indices, axis, batch_dims);
    let Some(quantizer) = Quantizer::of(tensor).filter(|_| tensor.constant.is_some()) else {
        return moving(op, |inputs| Ok(Vec::from_iter(inputs.get(table).copied().map(pick))));
    };
    let (parameters, rows) = (quantizer.parameters, pick(op.stored(table)?));
    match parameters.granularity {
        _ if !op.output(0)?.dtype.is_float() => op.set_stored(0, rows),
        // An old embedding, whose type is not what it says.
        _ if table == 1 && tensor.dtype == DType::U8 => {
            op.set_real(0, pick(op.real_weights(table)?))
        }
        Granularity::Tensor => op.set_real(0, quantizer.real(quantizer.steps(rows))),
        Granularity::Channel(0) if axis == 0 && parameters.zero_points == [0] => {
            let shape = [&tensor.shape[..1], &vec![1; tensor.shape.rank() - 1]].concat();
            let scales = op.builder.constant(Value::from_slice(shape, &parameters.scales));
            op.set_real(0, rows.cast(DType::F32) * pick(scales))
        }
        _ => op.set_real(0, pick(op.real(table)?)),
    }
}
