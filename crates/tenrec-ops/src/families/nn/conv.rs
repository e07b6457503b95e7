//! Convolutions and their gradients.

use tenrec_core::prim::{Conv, Epilogue};

use super::backward;
use super::window::{Image, Sliding, check_like_output, has_channels_first};
use crate::prelude::*;

const FORWARD: &str = "input: T, filter: T -> output: T";
const INPUT_GRAD: &str = "input_sizes: int32, filter: T, out_backprop: T -> output: T";
const FILTER_GRAD: &str = "input: T, filter_sizes: int32, out_backprop: T -> output: T";
const GRAD_BY_EXAMPLE: &str = "input: T, filter: T, out_backprop: T -> output: T";

const ATTRS_2D: &str = "T: {floats, int32}; strides: list(int); use_cudnn_on_gpu: bool = true; \
    padding: {'SAME', 'VALID', 'EXPLICIT'}; explicit_paddings: list(int) = []; \
    data_format: {'NHWC', 'NCHW'} = 'NHWC'; dilations: list(int) = [1, 1, 1, 1]";
const FLOAT_ATTRS_2D: &str = "T: {floats}; strides: list(int); use_cudnn_on_gpu: bool = true; \
    padding: {'SAME', 'VALID', 'EXPLICIT'}; explicit_paddings: list(int) = []; \
    data_format: {'NHWC', 'NCHW'} = 'NHWC'; dilations: list(int) = [1, 1, 1, 1]";
const DEPTHWISE_ATTRS: &str = "T: {floats}; strides: list(int); \
    padding: {'SAME', 'VALID', 'EXPLICIT'}; explicit_paddings: list(int) = []; \
    data_format: {'NHWC', 'NCHW'} = 'NHWC'; dilations: list(int) = [1, 1, 1, 1]";
const ATTRS_3D: &str = "T: {floats}; strides: list(int) >= 5; padding: {'SAME', 'VALID'}; \
    data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; dilations: list(int) = [1, 1, 1, 1, 1]";
const OLD_ATTRS_3D: &str = "T: {float16, float32, float64}; strides: list(int) >= 5; \
    padding: {'SAME', 'VALID'}; dilations: list(int) = [1, 1, 1, 1, 1]";

const fn forward(name: &'static str, attrs: &'static str) -> Op {
    Op::new(name, FORWARD, attrs)
        .infer(|cx| infer::one(Convolution::of(cx.call)?.output(cx.shape(0), cx.shape(1))?))
        .lower_one(|cx| {
            let convolution = Convolution::of(cx.call)?;
            let y = convolution.apply(cx, cx.input(0), cx.input(1))?;
            convolution.sliding.layout.unpack(cx, y)
        })
        .gradient(|cx| derive(cx, &backward::convolution))
}

const fn input_grad(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(input_grad_shape)
        .lower_one(lower_input_grad)
        .gradient(|cx| derive(cx, &backward::convolution))
}

const fn filter_grad(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs)
        .infer(filter_grad_shape)
        .lower_one(lower_filter_grad)
        .gradient(|cx| derive(cx, &backward::convolution))
}

pub(super) const OPS: &[Op] = &[
    forward("Conv2D", ATTRS_2D),
    forward("Conv3D", ATTRS_3D),
    forward("DepthwiseConv2dNative", DEPTHWISE_ATTRS),
    input_grad("Conv2DBackpropInput", INPUT_GRAD, ATTRS_2D).reads_on_host(&["input_sizes"]),
    input_grad("Conv2DBackpropInputV2", GRAD_BY_EXAMPLE, ATTRS_2D).reads_shape_of(&["input"]),
    input_grad("Conv3DBackpropInput", GRAD_BY_EXAMPLE, OLD_ATTRS_3D).reads_shape_of(&["input"]),
    input_grad(
        "Conv3DBackpropInputV2",
        "input_sizes: Tshape, filter: T, out_backprop: T -> output: T",
        "T: {floats}; strides: list(int) >= 5; padding: {'SAME', 'VALID'}; \
         data_format: {'NDHWC', 'NCDHW'} = 'NDHWC'; dilations: list(int) = [1, 1, 1, 1, 1]; \
         Tshape: {int32, int64} = int32",
    )
    .reads_on_host(&["input_sizes"]),
    input_grad("DepthwiseConv2dNativeBackpropInput", INPUT_GRAD, DEPTHWISE_ATTRS)
        .reads_on_host(&["input_sizes"]),
    filter_grad("Conv2DBackpropFilter", FILTER_GRAD, FLOAT_ATTRS_2D)
        .reads_on_host(&["filter_sizes"]),
    filter_grad("Conv2DBackpropFilterV2", GRAD_BY_EXAMPLE, FLOAT_ATTRS_2D)
        .reads_shape_of(&["filter"]),
    filter_grad("Conv3DBackpropFilter", GRAD_BY_EXAMPLE, OLD_ATTRS_3D).reads_shape_of(&["filter"]),
    filter_grad("Conv3DBackpropFilterV2", FILTER_GRAD, ATTRS_3D).reads_on_host(&["filter_sizes"]),
    filter_grad("DepthwiseConv2dNativeBackpropFilter", FILTER_GRAD, DEPTHWISE_ATTRS)
        .reads_on_host(&["filter_sizes"]),
    Op::new(
        "Conv",
        FORWARD,
        "T: {floats, int32}; strides: list(int); padding: {'SAME', 'VALID', 'EXPLICIT'}; \
         explicit_paddings: list(int) = []; \
         data_format: {'CHANNELS_FIRST', 'CHANNELS_LAST'} = 'CHANNELS_LAST'; \
         dilations: list(int) = []; batch_dims: int = 1; groups: int = 1",
    )
    .infer(general_shape)
    .lower_one(lower_general)
    .gradient(|cx| derive(cx, &backward::convolution)),
];

/// What an op's name and attrs say about its convolution.
pub(super) struct Convolution {
    pub sliding: Sliding,
    /// Whether the filter is `[taps.., in_channels, multiplier]`.
    is_depthwise: bool,
}

impl Convolution {
    pub fn of(call: &Call) -> Result<Convolution> {
        let axes = match call.op.name {
            "Conv" => {
                let strides = call.attrs.ints("strides")?;
                let valid = (3..=5).contains(&strides.len());
                ensure!(valid, "'strides' must have 3, 4 or 5 entries, but is {strides:?}");
                strides.len() - 2
            }
            name if name.contains("3D") => 3,
            _ => 2,
        };
        let is_depthwise = call.op.name.contains("Depthwise");
        Ok(Convolution { sliding: Sliding::of(&call.attrs, axes)?, is_depthwise })
    }

    pub fn output(&self, input: &PartialShape, filter: &PartialShape) -> Result<PartialShape> {
        let layout = self.sliding.layout;
        let (image, rank) = (layout.image("input", input)?, layout.rank());
        let has_rank = filter.rank().is_none_or(|actual| actual == rank);
        ensure!(has_rank, "'filter' must have rank {rank}, but has shape {filter}");
        let (reads, writes) = (filter.dim(layout.axes), filter.dim(layout.axes + 1));
        let channels = if self.is_depthwise {
            let reads =
                infer::same_dim("the input's and filter's channels", image.channels, reads)?;
            reads.zip(writes).map(|(channels, multiplier)| channels.saturating_mul(multiplier))
        } else {
            check_groups(image.channels, reads, writes)?;
            writes
        };
        let sizes: Vec<Dim> = (0..layout.axes).map(|axis| filter.dim(axis)).collect();
        self.sliding.output(&image, &sizes, channels)
    }

    /// The primitive's geometry, for an `input` shape in the op's layout.
    fn geometry(&self, input: &Shape, filter: &Shape) -> Result<Conv> {
        let (batch, spatial, in_channels) = self.sliding.layout.split(input);
        let (reads, writes) = (filter[spatial.len()], filter[spatial.len() + 1]);
        let (groups, out_channels) = match self.is_depthwise {
            true => (in_channels, in_channels * writes),
            false => (in_channels / reads, writes),
        };
        let windows = self.sliding.windows(spatial, filter)?;
        Ok(Conv { batch, windows, in_channels, out_channels, groups })
    }

    /// Convolves `x`, which is in the op's layout. The result has its channels last.
    pub fn apply(&self, cx: &mut Lower<'_>, x: Val, filter: Val) -> Result<Val> {
        let mut conv = self.geometry(&cx.shape(x), &cx.shape(filter))?;
        let (x, shape) = (self.sliding.layout.pack(cx, x)?, conv.output_shape());
        if let [line] = conv.windows[..] {
            let one_row = Window { input: 1, output: 1, size: 1, pad: 0, ..line };
            conv.windows.insert(0, one_row);
        }
        sum_of_products(cx, Prim::Conv(conv, Epilogue::default()), [x, filter], shape)
    }
}

fn check_groups(channels: Dim, reads: Dim, writes: Dim) -> Result<()> {
    ensure!(reads != Some(0), "the filter must read at least one channel");
    let Some((channels, reads)) = channels.zip(reads) else { return Ok(()) };
    ensure!(
        channels > 0 && channels % reads == 0,
        "the input has {channels} channels, which is no multiple of the filter's {reads}"
    );
    let groups = channels / reads;
    if let Some(writes) = writes {
        ensure!(writes % groups == 0, "{groups} groups cannot share {writes} output channels");
    }
    Ok(())
}

/// Emits a convolution primitive, unless an empty operand leaves nothing to sum.
fn sum_of_products(cx: &mut Lower<'_>, prim: Prim, inputs: [Val; 2], shape: Shape) -> Result<Val> {
    let dtype = cx.dtype(inputs[0]);
    match inputs.iter().any(|&x| cx.count(x) == 0) {
        true => cx.zeros(dtype, shape),
        false => cx.prim(prim, &inputs, dtype, shape),
    }
}

/// The shape of the operand that a gradient is for, which is given as sizes or by example.
fn operand_shape(cx: &Infer<'_>, input: usize) -> Result<PartialShape> {
    match cx.call.input_name(input).ends_with("_sizes") {
        true => cx.shape_from(input),
        false => Ok(cx.shape(input).clone()),
    }
}

fn input_grad_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let convolution = Convolution::of(cx.call)?;
    let layout = convolution.sliding.layout;
    let given = operand_shape(cx, 0)?;
    let batch = cx.shape(2).dim(0);
    let image = match given.dims() {
        // This op alone may be given nothing but the height and the width.
        Some(spatial @ [_, _]) if cx.call.op.name == "Conv2DBackpropInput" => {
            Image { batch, spatial: spatial.to_vec(), channels: cx.shape(1).dim(2) }
        }
        _ => layout.image("input", &given)?,
    };
    let input = layout.shape(&Image { batch: image.batch.or(batch), ..image });
    check_like_output(cx, 2, &convolution.output(&input, cx.shape(1))?)?;
    infer::one(input)
}

fn filter_grad_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (convolution, filter) = (Convolution::of(cx.call)?, operand_shape(cx, 1)?);
    check_like_output(cx, 2, &convolution.output(cx.shape(0), &filter)?)?;
    infer::one(filter.merge(&PartialShape::of_rank(convolution.sliding.layout.rank()))?)
}

fn lower_input_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let ([_, filter, gradient], convolution) = (cx.args(), Convolution::of(cx.call)?);
    let conv = convolution.geometry(&cx.output_shape(0)?, &cx.shape(filter))?;
    let (gradient, shape) = (convolution.sliding.layout.pack(cx, gradient)?, conv.input_shape());
    let result = sum_of_products(cx, Prim::ConvInputGrad(conv), [gradient, filter], shape)?;
    convolution.sliding.layout.unpack(cx, result)
}

fn lower_filter_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, _, gradient], convolution) = (cx.args(), Convolution::of(cx.call)?);
    let (shape, layout) = (cx.output_shape(0)?, convolution.sliding.layout);
    let conv = convolution.geometry(&cx.shape(x), &shape)?;
    let operands = [layout.pack(cx, x)?, layout.pack(cx, gradient)?];
    sum_of_products(cx, Prim::ConvFilterGrad(conv), operands, shape)
}

/// `Conv` takes any number of batch axes, and states its groups.
fn general_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (convolution, batch_axes) = (Convolution::of(cx.call)?, cx.attrs.size("batch_dims")?);
    let axes = convolution.sliding.layout.axes;
    let rank = batch_axes.saturating_add(axes + 1);
    cx.check_rank(0, rank..=rank)?;
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let (batch, image) = dims.split_at(batch_axes);
    let channels = image[if has_channels_first(cx.attrs)? { 0 } else { axes }];
    let groups = cx.attrs.size("groups")?;
    let read = cx.shape(1).dim(axes).map(|reads| reads.saturating_mul(groups));
    infer::same_dim("the input's channels and those that the groups read", channels, read)?;
    let output = convolution.output(&[None].iter().chain(image).copied().collect(), cx.shape(1))?;
    let image = (1..axes + 2).map(|axis| output.dim(axis));
    infer::one(batch.iter().copied().chain(image).collect::<PartialShape>())
}

fn lower_general(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, filter], convolution) = (cx.args(), Convolution::of(cx.call)?);
    let shape = cx.shape(x);
    let (batch, image) = shape.split_at(cx.attrs.size("batch_dims")?);
    let x = cx.reshape(x, [&[batch.iter().product()], image].concat())?;
    let y = convolution.apply(cx, x, filter)?;
    convolution.sliding.layout.unpack(cx, y)
}
