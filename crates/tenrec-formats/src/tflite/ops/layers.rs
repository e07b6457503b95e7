//! Convolutions, matrix products and pools.

use super::prelude::*;

/// The attrs of a window, from its padding and from the fields of its strides, outermost first.
fn window(op: &Operation<'_>, strides: &[u16]) -> Result<Attrs> {
    let padding = if op.options.flag(0)? { "VALID" } else { "SAME" };
    Ok(attrs! { "padding" => padding, "strides" => per_axis(op, strides, 0)? })
}

/// The numbers in `fields`, between a 1 for the batch and a 1 for the channels.
fn per_axis(op: &Operation<'_>, fields: &[u16], default: i32) -> Result<Vec<i32>> {
    let numbers = fields.iter().map(|&field| op.options.scalar_or(field, default));
    [Ok(1)].into_iter().chain(numbers).chain([Ok(1)]).collect()
}

/// What shares a scale in a float input that meets quantized weights.
const ROW: &[i32] = &[-1];
const IMAGE: &[i32] = &[1, 2, 3];
const VOLUME: &[i32] = &[1, 2, 3, 4];

/// The weights are input 1, and `channels` is their axis for the output's channels. The bias
/// follows the input and the weights.
fn layer<'a>(
    op: &Operation<'a>,
    input: usize,
    channels: Option<usize>,
    part: &'static [i32],
) -> Result<Layer<'a>> {
    let is_hybrid = op.input(input)?.dtype == DType::F32 && op.input(1)?.quantized().is_some();
    // Some converters write an empty tensor for no bias.
    let bias =
        Some(input.max(1) + 1).filter(|&at| op.input(at).is_ok_and(|it| !it.shape.contains(&0)));
    Ok(Layer {
        input: op.scaled(input)?,
        weights: op.weights(1, channels)?,
        bias: bias.map(|bias| op.stored(bias)).transpose()?,
        dynamic_range: is_hybrid.then_some(part),
    })
}

pub(super) fn conv_2d(op: &Operation<'_>) -> Result<()> {
    let attrs = window(op, &[2, 1])?.with("dilations", per_axis(op, &[5, 4], 1)?);
    let sums = layer(op, 0, Some(0), IMAGE)?
        .apply(|x, w| x.op("Conv2D", &[w.transpose(&[1, 2, 3, 0])], attrs));
    op.set_activated(0, sums, op.activation(3)?)
}

/// A convolution whose filter has one input channel has as many groups as its input has channels.
pub(super) fn depthwise_conv_2d(op: &Operation<'_>) -> Result<()> {
    let attrs = window(op, &[2, 1])?.with("dilations", per_axis(op, &[6, 5], 1)?);
    let sums = layer(op, 0, Some(3), IMAGE)?
        .apply(|x, w| x.op("Conv2D", &[w.transpose(&[1, 2, 0, 3])], attrs));
    op.set_activated(0, sums, op.activation(4)?)
}

pub(super) fn transposed<'a>(
    x: Wire<'a>,
    weights: Wire<'a>,
    shape: Wire<'a>,
    attrs: Attrs,
) -> Wire<'a> {
    shape.op("Conv2DBackpropInput", &[weights.transpose(&[1, 2, 0, 3]), x], attrs)
}

pub(super) fn transpose_conv(op: &Operation<'_>) -> Result<()> {
    let (attrs, shape) = (window(op, &[2, 1])?, op.stored(0)?);
    let sums = layer(op, 2, Some(0), IMAGE)?.apply(|x, w| transposed(x, w, shape, attrs));
    op.set_activated(0, sums, op.activation(3)?)
}

fn volume_window(op: &Operation<'_>) -> Result<Attrs> {
    Ok(window(op, &[1, 3, 2])?.with("dilations", per_axis(op, &[5, 7, 6], 1)?))
}

pub(super) fn conv_3d(op: &Operation<'_>) -> Result<()> {
    let attrs = volume_window(op)?;
    let sums = layer(op, 0, Some(4), VOLUME)?.apply(|x, w| x.op("Conv3D", &[w], attrs));
    op.set_activated(0, sums, op.activation(4)?)
}

pub(super) fn conv_3d_transpose(op: &Operation<'_>) -> Result<()> {
    let (attrs, shape) = (volume_window(op)?, op.stored(0)?);
    let sums = layer(op, 2, Some(3), VOLUME)?
        .apply(|x, w| shape.op("Conv3DBackpropInputV2", &[w, x], attrs));
    op.set_activated(0, sums, op.activation(4)?)
}

pub(super) fn fully_connected(op: &Operation<'_>) -> Result<()> {
    ensure!(!op.options.flag(1)?, Unimplemented, "Tenrec cannot read shuffled weights");
    let (builder, keeps_axes) = (op.builder, op.options.flag(2)?);
    let sums = layer(op, 0, Some(0), ROW)?.apply(|x, w| {
        let rows = x.reshape_to(builder.stack(&[builder.int(-1), w.dim(1)], 0));
        let product = rows.op("MatMul", &[w], attrs! { "transpose_b" => true });
        if !keeps_axes {
            return product;
        }
        product.reshape_to(
            builder.concat(&[x.unary("Shape").slice(0, -1), w.unary("Shape").slice(0, 1)], 0),
        )
    });
    op.set_activated(0, sums, op.activation(0)?)
}

pub(super) fn batch_matmul(op: &Operation<'_>) -> Result<()> {
    let (adjoint_x, adjoint_y) = (op.options.flag(0)?, op.options.flag(1)?);
    let channels = op.input(1)?.shape.rank().checked_sub(1 + usize::from(adjoint_y));
    let attrs = attrs! { "adj_x" => adjoint_x, "adj_y" => adjoint_y };
    let mut layer = layer(op, 0, channels, if adjoint_x { &[-2] } else { ROW })?;
    if op.output(0)?.dtype == DType::I32 {
        // The sums of 8-bit integers, as they are.
        layer.input = op.steps(0)?.cast(DType::I32).into();
        layer.weights = op.steps(1)?.into();
    }
    op.set_real(0, layer.apply(|x, y| x.op("BatchMatMulV2", &[y], attrs)))
}

fn pool<'a>(op: &Operation<'a>, name: &str, x: Wire<'a>) -> Result<Wire<'a>> {
    Ok(x.op(name, &[], window(op, &[2, 1])?.with("ksize", per_axis(op, &[4, 3], 0)?)))
}

pub(super) fn max_pool(op: &Operation<'_>) -> Result<()> {
    let (x, activation) = (op.scaled(0)?, op.activation(5)?);
    let steps = pool(op, "MaxPool", x.steps)?;
    if activation == Activation::NONE && op.keeps_quantization()? {
        return op.set_steps(0, steps);
    }
    op.set_activated(0, Scaled { steps, ..x }, activation)
}

pub(super) fn average_pool(op: &Operation<'_>) -> Result<()> {
    let x = op.scaled(0)?;
    let steps = pool(op, "AvgPool", x.steps)?;
    let steps = Quantizer::of(op.input(0)?).map_or(steps, |quantizer| quantizer.break_ties(steps));
    op.set_activated(0, Scaled { steps, ..x }, op.activation(5)?)
}

pub(super) fn l2_pool(op: &Operation<'_>) -> Result<()> {
    let mean_square = pool(op, "AvgPool", op.real(0)?.unary("Square"))?;
    op.set_activated(0, mean_square.unary("Sqrt"), op.activation(5)?)
}
