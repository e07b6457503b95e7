//! Max and average pools, and their gradients.

use tenrec_core::prim::{Pool, PoolKind};

use super::window::{Layout, Padding, Sliding, check_like_output};
use super::{backward, scatter_sum};
use crate::prelude::*;

const FORWARD: &str = "input: T -> output: T";
const AVERAGE_GRAD: &str = "orig_input_shape: int32, grad: T -> output: T";
const MAX_GRAD: &str = "orig_input: T, orig_output: T, grad: T -> output: T";
const MAX_GRAD_V2: &str =
    "orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32 -> output: T";

const AVERAGE_2D: &str = "ksize: list(int) >= 4; strides: list(int) >= 4; \
    padding: {'SAME', 'VALID'}; data_format: {'NHWC', 'NCHW'} = 'NHWC'; T: {floats}";
const AVERAGE_3D: &str = "ksize: list(int) >= 5; strides: list(int) >= 5; \
    padding: {'SAME', 'VALID'}; data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; T: {floats}";
const WINDOW_INPUTS: &[&str] = &["ksize", "strides"];

const fn max_pool(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(forward_shape)
        .lower_one(|cx| forward(cx, PoolKind::Max))
        .gradient(|cx| derive(cx, &backward::max_pool))
}

const fn average_pool(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(forward_shape)
        .lower_one(|cx| forward(cx, PoolKind::Average))
        .gradient(|cx| derive(cx, &backward::average_pool))
}

const fn max_grad(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .reads_shape_of(&["orig_output"])
        .infer(|cx| {
            let output = pooled(cx, cx.shape(0))?;
            (1..3).try_for_each(|input| check_like_output(cx, input, &output))?;
            infer::like_input(cx)
        })
        .lower_one(|cx| backward(cx, PoolKind::Max, &[cx.input(2), cx.input(0)]))
        .gradient(|cx| derive(cx, &backward::max_pool_grad))
}

const fn average_grad(name: &'static str, attrs: &'static str) -> Op {
    Op::new(name, AVERAGE_GRAD, attrs)
        .reads_on_host(&["orig_input_shape"])
        .infer(|cx| {
            let input = cx.shape_from(0)?;
            check_like_output(cx, 1, &pooled(cx, &input)?)?;
            infer::one(input)
        })
        .lower_one(|cx| backward(cx, PoolKind::Average, &[cx.input(1)]))
        .gradient(|cx| derive(cx, &backward::average_pool_grad))
}

const fn max_grad_grad(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .reads_shape_of(&["orig_output"])
        .infer(|cx| {
            let output = pooled(cx, &cx.shape(0).merge(cx.shape(2))?)?;
            check_like_output(cx, 1, &output)?;
            infer::one(output)
        })
        .lower_one(lower_max_grad_grad)
}

pub(super) const OPS: &[Op] = &[
    max_pool(
        "MaxPool",
        FORWARD,
        "T: {floats, signed, uint8, uint16, qint8} = float32; ksize: list(int) >= 4; \
         strides: list(int) >= 4; padding: {'SAME', 'VALID', 'EXPLICIT'}; \
         explicit_paddings: list(int) = []; data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'",
    ),
    max_pool(
        "MaxPoolV2",
        "input: T, ksize: int32, strides: int32 -> output: T",
        "T: {floats, signed, uint8, uint16, qint8} = float32; padding: {'SAME', 'VALID'}; \
         data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'",
    )
    .reads_on_host(WINDOW_INPUTS),
    max_pool(
        "MaxPool3D",
        FORWARD,
        "ksize: list(int) >= 5; strides: list(int) >= 5; padding: {'SAME', 'VALID'}; \
         data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; T: {float16, bfloat16, float32}",
    ),
    average_pool("AvgPool", "value: T -> output: T", AVERAGE_2D),
    average_pool("AvgPool3D", FORWARD, AVERAGE_3D),
    average_grad("AvgPoolGrad", AVERAGE_2D),
    average_grad("AvgPool3DGrad", AVERAGE_3D),
    max_grad(
        "MaxPoolGrad",
        MAX_GRAD,
        "ksize: list(int) >= 4; strides: list(int) >= 4; padding: {'SAME', 'VALID', 'EXPLICIT'}; \
         explicit_paddings: list(int) = []; data_format: {'NHWC', 'NCHW'} = 'NHWC'; \
         T: {reals} = float32",
    ),
    max_grad(
        "MaxPoolGradV2",
        MAX_GRAD_V2,
        "padding: {'SAME', 'VALID'}; data_format: {'NHWC', 'NCHW'} = 'NHWC'; T: {reals} = float32",
    )
    .reads_on_host(WINDOW_INPUTS),
    max_grad(
        "MaxPool3DGrad",
        "orig_input: TInput, orig_output: TInput, grad: T -> output: T",
        "ksize: list(int) >= 5; strides: list(int) >= 5; padding: {'SAME', 'VALID'}; \
         data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; T: {float16, bfloat16, float32} = float32; \
         TInput: {float16, bfloat16, float32} = float32",
    ),
    max_grad_grad(
        "MaxPoolGradGrad",
        MAX_GRAD,
        "ksize: list(int) >= 4; strides: list(int) >= 4; padding: {'SAME', 'VALID'}; \
         data_format: {'NHWC', 'NCHW'} = 'NHWC'; T: {reals}",
    ),
    max_grad_grad(
        "MaxPoolGradGradV2",
        MAX_GRAD_V2,
        "padding: {'SAME', 'VALID'}; data_format: {'NHWC', 'NCHW'} = 'NHWC'; T: {reals}",
    )
    .reads_on_host(WINDOW_INPUTS),
    max_grad_grad(
        "MaxPool3DGradGrad",
        MAX_GRAD,
        "ksize: list(int) >= 5; strides: list(int) >= 5; padding: {'SAME', 'VALID'}; \
         data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; T: {reals}",
    ),
    Op::new(
        "MaxPoolWithArgmax",
        "input: T -> output: T, argmax: Targmax",
        "ksize: list(int) >= 4; strides: list(int) >= 4; Targmax: {int32, int64} = int64; \
         padding: {'SAME', 'VALID'}; include_batch_in_index: bool = false; T: {reals}",
    )
    .infer(|cx| Ok(smallvec![pooled(cx, cx.shape(0))?; 2]))
    .lower(with_argmax)
    .gradient(|cx| derive(cx, &backward::max_pool_with_argmax)),
    Op::new(
        "MaxPoolGradWithArgmax",
        "input: T, grad: T, argmax: Targmax -> output: T",
        "ksize: list(int) >= 4; strides: list(int) >= 4; padding: {'SAME', 'VALID'}; \
         include_batch_in_index: bool = false; Targmax: {int32, int64}; T: {reals}",
    )
    .reads_shape_of(&["input"])
    .infer(|cx| {
        check_like_output(cx, 1, &pooled(cx, cx.shape(0))?.merge(cx.shape(2))?)?;
        infer::like_input(cx)
    })
    .lower_one(grad_with_argmax),
];

/// A pool's window and how it moves.
struct Pooling {
    sliding: Sliding,
    sizes: Vec<usize>,
    /// How many neighbouring channels become one. Above 1 there is no spatial window.
    depth: usize,
}

fn layout(call: &Call) -> Result<Layout> {
    Layout::of(&call.attrs, if call.op.name.contains("3D") { 3 } else { 2 })
}

impl Pooling {
    fn new(call: &Call, ksize: &[i64], strides: &[i64]) -> Result<Pooling> {
        let layout = layout(call)?;
        let (batch_size, sizes, depth) = layout.steps("ksize", ksize)?;
        let (batch_stride, strides, depth_stride) = layout.steps("strides", strides)?;
        ensure!(batch_size == 1 && batch_stride == 1, Unimplemented, "cannot pool over the batch");
        let pools_channels = matches!(call.op.name, "MaxPool" | "MaxPoolV2")
            && depth == depth_stride
            && sizes.iter().chain(&strides).all(|&step| step == 1);
        ensure!(
            depth == 1 && depth_stride == 1 || pools_channels,
            Unimplemented,
            "only MaxPool can pool channels, with a stride equal to its window and no other axis"
        );
        let padding = Padding::of(&call.attrs, layout)?;
        if let Padding::Explicit(amounts) = &padding {
            let touches_image = |([a, b], size): (&[usize; 2], &usize)| a < size && b < size;
            let is_small = amounts.iter().zip(&sizes).all(touches_image);
            ensure!(is_small, "the padding {amounts:?} must be smaller than the window {sizes:?}");
        }
        let sliding = Sliding { layout, strides, dilations: vec![1; layout.axes], padding };
        Ok(Pooling { sliding, sizes, depth })
    }

    fn of(cx: &Lower<'_>) -> Result<Pooling> {
        let list = |name: &str| match cx.attrs.contains(name) {
            true => cx.attrs.ints(name),
            false => cx.ints(cx.call.input_span(name)?.start),
        };
        Pooling::new(cx.call, &list("ksize")?, &list("strides")?)
    }

    /// The primitive's geometry, for an `input` shape in the op's layout.
    fn geometry(&self, input: &Shape) -> Result<Pool> {
        let (batch, spatial, channels) = self.sliding.layout.split(input);
        let windows = self.sliding.windows(spatial, &self.sizes)?;
        Ok(Pool { batch, windows: windows.into_iter().map(trimmed).collect(), channels })
    }
}

/// Drops the taps that never reach the image, so that a vast window costs no more than a full one.
fn trimmed(window: Window) -> Window {
    let pad = window.pad.min(window.output.saturating_sub(1) * window.stride);
    let size = (window.size - (window.pad - pad)).min(pad + window.input);
    Window { pad, size, ..window }
}

/// The shape of the forward pool's output.
fn pooled(cx: &Infer<'_>, input: &PartialShape) -> Result<PartialShape> {
    let list = |name: &str| match cx.attrs.contains(name) {
        true => cx.attrs.ints(name).map(Some),
        false => {
            let position = cx.call.input_span(name)?.start;
            cx.check_rank(position, 1..=1)?;
            cx.ints(position)
        }
    };
    let layout = layout(cx.call)?;
    let image = layout.image("input", input)?;
    let (Some(ksize), Some(strides)) = (list("ksize")?, list("strides")?) else {
        return Ok(PartialShape::of_rank(layout.rank()));
    };
    let Pooling { sliding, sizes, depth } = Pooling::new(cx.call, &ksize, &strides)?;
    let divides = image.channels.is_none_or(|channels| channels % depth == 0);
    ensure!(divides, Unimplemented, "a window of {depth} channels must divide those of {input}");
    let sizes: Vec<Dim> = sizes.into_iter().map(Some).collect();
    sliding.output(&image, &sizes, image.channels.map(|channels| channels / depth))
}

fn forward_shape(cx: &Infer<'_>) -> Result<Shapes> {
    infer::one(pooled(cx, cx.shape(0))?)
}

fn forward(cx: &mut Lower<'_>, kind: PoolKind) -> Result<Val> {
    let (x, pooling) = (cx.input(0), Pooling::of(cx)?);
    let (pool, layout) = (pooling.geometry(&cx.shape(x))?, pooling.sliding.layout);
    ensure!(cx.count(x) > 0, "cannot pool the padding of an empty image");
    let (x, dtype, mut shape) = (layout.pack(cx, x)?, cx.dtype(x), pool.output_shape());
    let y = if pooling.depth == 1 {
        cx.prim(Prim::Pool(kind, pool), &[x], dtype, shape)?
    } else {
        shape[3] /= pooling.depth;
        let groups = cx.reshape(x, [shape.count(), pooling.depth])?;
        let maxima = cx.reduce(ReduceOp::Max, groups, &[1])?;
        cx.reshape(maxima, shape)?
    };
    layout.unpack(cx, y)
}

/// `operands` are those of the primitive: the gradient first.
fn backward(cx: &mut Lower<'_>, kind: PoolKind, operands: &[Val]) -> Result<Val> {
    let (pooling, shape, dtype) = (Pooling::of(cx)?, cx.output_shape(0)?, cx.output_dtype(0));
    if cx.count(operands[0]) == 0 {
        return cx.zeros(dtype, shape);
    }
    let (pool, layout) = (pooling.geometry(&shape)?, pooling.sliding.layout);
    let is_mixed = operands.iter().any(|&x| cx.dtype(x) != dtype);
    let common = if is_mixed { DType::F32 } else { dtype };
    let mut packed = Vec::new();
    for &operand in operands {
        let operand = cx.cast(operand, common)?;
        packed.push(layout.pack(cx, operand)?);
    }
    let shape = pool.input_shape();
    let result = cx.prim(Prim::PoolGrad(kind, pool), &packed, common, shape)?;
    let result = layout.unpack(cx, result)?;
    cx.narrowed(result)
}

/// Where each window of the first input has its maximum within its image, with the channels last.
fn argmax(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, pooling) = (cx.input(0), Pooling::of(cx)?);
    let pool = pooling.geometry(&cx.shape(x))?;
    let (x, shape) = (pooling.sliding.layout.pack(cx, x)?, pool.output_shape());
    cx.prim(Prim::PoolArgMax(pool), &[x], DType::I64, shape)
}

/// The elements of `images` that [`argmax`] found.
fn picked(cx: &mut Lower<'_>, images: Val, positions: Val) -> Result<Val> {
    let layout = layout(cx.call)?;
    let (source, shape) = (layout.pack(cx, images)?, cx.shape(positions));
    let (batch, dtype) = (shape[0], cx.dtype(source));
    let (bounds, count) = ([cx.count(source) / batch].into(), shape.count() / batch);
    let pick = Gather { batch, outer: 1, bounds, inner: 1, count };
    let picked = cx.prim(Prim::Gather(pick), &[source, positions], dtype, shape)?;
    layout.unpack(cx, picked)
}

fn lower_max_grad_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let positions = argmax(cx)?;
    picked(cx, cx.input(2), positions)
}

/// The number of each image, shaped to broadcast against the batch.
fn image_numbers(cx: &mut Lower<'_>, batch: usize) -> Result<Val> {
    let numbers = cx.iota(DType::I64, batch)?;
    cx.reshape(numbers, [batch, 1, 1, 1])
}

fn with_argmax(cx: &mut Lower<'_>) -> Result<()> {
    ensure!(cx.count(cx.input(0)) > 0, "cannot pool the padding of an empty image");
    let (mut positions, shape) = (argmax(cx)?, cx.shape(cx.input(0)));
    let maxima = picked(cx, cx.input(0), positions)?;
    cx.output(maxima)?;
    if cx.attrs.bool("include_batch_in_index")? {
        let images = image_numbers(cx, shape[0])?;
        let starts = cx.mul(images, (shape.count() / shape[0]) as f64)?;
        positions = cx.add(positions, starts)?;
    }
    super::output_narrowed(cx, 1, positions)
}

fn grad_with_argmax(cx: &mut Lower<'_>) -> Result<Val> {
    let ([_, gradient, positions], shape) = (cx.args(), cx.output_shape(0)?);
    let result = if cx.attrs.bool("include_batch_in_index")? {
        scatter_sum(cx, [shape.count()].into(), positions, gradient, false)?
    } else {
        let (pooled, count) = (cx.shape(positions), cx.count(positions));
        let images = image_numbers(cx, shape[0])?;
        let (images, positions) =
            (cx.broadcast_to(images, pooled)?, cx.cast(positions, DType::I64)?);
        let columns = [cx.reshape(images, [count, 1])?, cx.reshape(positions, [count, 1])?];
        let indices = cx.concat(&columns, 1)?;
        scatter_sum(cx, [shape[0], shape.count() / shape[0]].into(), indices, gradient, false)?
    };
    Ok(result)
}
