//! Convolutions in one, two and three dimensions.

use tenrec_core::{Result, ensure};
use tenrec_ops::{Attrs, attrs};

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::ops::op;
use crate::tensor::Tensor;

const SETTINGS: &str = "filters kernel_size strides=1 padding data_format dilation_rate=1 groups \
                        activation use_bias=true depth_multiplier output_padding";

pub(super) const LAYERS: &[Definition] = &[
    layer("Conv1D Conv2D Conv3D", SETTINGS, |cx| {
        convolution(cx, |cx, x, window| Ok(window.convolve(x, filters(cx, "kernel", -1)?)))
    })
    .weights("kernel bias?use_bias")
    .parts("activation"),
    layer("DepthwiseConv1D DepthwiseConv2D", SETTINGS, |cx| {
        convolution(cx, |cx, x, window| Ok(window.depthwise(x, cx.weight("depthwise_kernel")?)))
    })
    .weights("depthwise_kernel bias?use_bias")
    .parts("activation"),
    layer("SeparableConv1D SeparableConv2D", SETTINGS, |cx| {
        convolution(cx, |cx, x, window| {
            let y = window.depthwise(x, cx.weight("depthwise_kernel")?);
            let pointwise = filters(cx, "pointwise_kernel", -1)?;
            Ok(Window::plain(window.strides.len(), false).convolve(y, pointwise))
        })
    })
    .weights("depthwise_kernel pointwise_kernel bias?use_bias")
    .parts("activation"),
    layer("Conv1DTranspose Conv2DTranspose Conv3DTranspose", SETTINGS, |cx| {
        convolution(cx, transposed)
    })
    .weights("kernel bias?use_bias")
    .parts("activation"),
    layer("LocallyConnected1D LocallyConnected2D", SETTINGS, |cx| convolution(cx, local))
        .weights("kernel bias?use_bias"),
];

const ARGUMENTS: &str = "x kernel|filter|filters strides|stride=1 padding data_format \
                         dilation_rate|dilations=1 use_cudnn_on_gpu";

pub(super) const OPS: &[Definition] = &[
    op("conv conv1d conv2d conv3d", ARGUMENTS, |cx| {
        convolution(cx, |cx, x, window| {
            Ok(window.convolve(x, cx.get("kernel").tensor_of(x.dtype())?))
        })
    }),
    op("depthwiseconv depthwiseconv2d", ARGUMENTS, |cx| {
        convolution(cx, |cx, x, window| {
            Ok(window.depthwise(x, cx.get("kernel").tensor_of(x.dtype())?))
        })
    }),
    op(
        "extractpatches image.extractpatches",
        "x size|sizes strides dilation_rate|rates=1 padding data_format",
        |cx| cx.channels_last(&|x| Ok(Window::of(cx, 2)?.patches(x, &cx.get("size").spatial(2)?))),
    ),
];

/// How a kernel moves over the spatial axes of a tensor whose channels are last.
pub(super) struct Window {
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub is_same: bool,
    pub is_causal: bool,
}

impl Window {
    pub fn plain(rank: usize, is_same: bool) -> Window {
        Window { strides: vec![1; rank], dilations: vec![1; rank], is_same, is_causal: false }
    }

    pub fn of(cx: Call<'_>, rank: usize) -> Result<Window> {
        let padding =
            cx.get("padding").choice(&["valid", "same", "causal"][..2 + usize::from(rank == 1)])?;
        Ok(Window {
            strides: cx.get("strides").given().unwrap_or(cx.get("size")).spatial(rank)?,
            dilations: cx.get("dilation_rate").spatial(rank)?,
            is_same: padding == 1,
            is_causal: padding == 2,
        })
    }

    /// TensorFlow has no ops for one dimension, so there a first one of size 1 is added.
    pub fn lift<'a>(&self, x: Tensor<'a>, axis: i64) -> Tensor<'a> {
        if self.strides.len() == 1 { x.expand(axis) } else { x }
    }

    pub fn lower<'a>(&self, y: Tensor<'a>) -> Tensor<'a> {
        if self.strides.len() == 1 { y.squeeze(&[1]) } else { y }
    }

    /// Sizes for the spatial axes as an op wants them, with 1 for all others.
    pub fn spread(sizes: &[i64]) -> Vec<i64> {
        [&[1, 1][..if sizes.len() == 1 { 2 } else { 1 }], sizes, &[1]].concat()
    }

    pub fn attrs(&self) -> Attrs {
        let padding = if self.is_same { "SAME" } else { "VALID" };
        attrs! { "strides" => Window::spread(&self.strides), "padding" => padding }
    }

    fn slide<'a>(&self, op: &str, x: Tensor<'a>, kernel: Tensor<'_>, attrs: Attrs) -> Tensor<'a> {
        let reach = || self.dilations[0] * (kernel.fixed_dim(0) - 1);
        let x = if self.is_causal { x.pad(1, &[reach(), 0]) } else { x };
        let attrs = attrs.with("dilations", Window::spread(&self.dilations));
        self.lower(self.lift(x, 1).op_with(op, &[self.lift(kernel, 0)], attrs))
    }

    pub fn convolve<'a>(&self, x: Tensor<'a>, kernel: Tensor<'_>) -> Tensor<'a> {
        let op = if self.strides.len() == 3 { "Conv3D" } else { "Conv2D" };
        self.slide(op, x, kernel, self.attrs())
    }

    /// Each window's values, as the channels of an image.
    fn patches<'a>(&self, x: Tensor<'a>, size: &[i64]) -> Tensor<'a> {
        let attrs = self.attrs().with("ksizes", Window::spread(size));
        let attrs = attrs.with("rates", Window::spread(&self.dilations));
        self.lift(x, 1).op_with("ExtractImagePatches", &[], attrs)
    }

    fn depthwise<'a>(&self, x: Tensor<'a>, kernel: Tensor<'_>) -> Tensor<'a> {
        // The op wants the same stride along both axes, which does no harm to one of size 1.
        let attrs = match self.strides[..] {
            [stride] => self.attrs().with("strides", [1, stride, stride, 1]),
            _ => self.attrs(),
        };
        self.slide("DepthwiseConv2dNative", x, kernel, attrs)
    }
}

fn convolution<'a>(
    cx: Call<'a>,
    linear: fn(Call<'a>, Tensor<'a>, &Window) -> Result<Tensor<'a>>,
) -> Result<Tensor<'a>> {
    let y = cx.channels_last(&|x| {
        let x = cx.layer.policy.compute.map_or(x, |dtype| x.cast(dtype));
        let y = linear(cx, x, &Window::of(cx, cx.spatial_rank(x)?)?)?;
        Ok(cx.optional("bias").map_or(y, |bias| y + bias))
    })?;
    cx.activate("activation", y)
}

/// A kernel whose `axis` is that of the layer's filters.
fn filters<'a>(cx: Call<'a>, name: &str, axis: i64) -> Result<Tensor<'a>> {
    let kernel = cx.weight(name)?;
    cx.check_size("filters", kernel, axis).map(|()| kernel)
}

fn transposed<'a>(cx: Call<'a>, x: Tensor<'a>, window: &Window) -> Result<Tensor<'a>> {
    ensure!(!window.is_causal, "its padding cannot be causal");
    let (kernel, rank) = (filters(cx, "kernel", -2)?, window.strides.len());
    let extra = cx.get("output_padding").given().map(|it| it.tuple(rank, 0)).transpose()?;
    let mut sizes = vec![x.size(0)];
    sizes.extend((rank == 1).then(|| cx.graph.int(1)));
    for (axis, (&stride, &dilation)) in window.strides.iter().zip(&window.dilations).enumerate() {
        let span = (kernel.fixed_dim(axis as i64) - 1) * dilation + 1;
        let last = match (&extra, window.is_same) {
            (None, true) => stride,
            (None, false) => span.max(stride),
            (Some(extra), true) => span % 2 + extra[axis],
            (Some(extra), false) => span + extra[axis],
        };
        sizes.push((x.size(axis as i64 + 1) - 1.0) * stride as f64 + last as f64);
    }
    sizes.push(kernel.size(-2));
    let op = if rank == 3 { "Conv3DBackpropInputV2" } else { "Conv2DBackpropInput" };
    let attrs = window.attrs().with("dilations", Window::spread(&window.dilations));
    let operands = [window.lift(kernel, 0), window.lift(x, 1)];
    Ok(window.lower(cx.graph.stack(&sizes, 0).op_with(op, &operands, attrs).with_sizes(&sizes)))
}

/// Each position has a kernel of its own. Keras's other implementations store those differently,
/// which shows in the rank.
fn local<'a>(cx: Call<'a>, x: Tensor<'a>, window: &Window) -> Result<Tensor<'a>> {
    let (kernel, rank) = (filters(cx, "kernel", -1)?, window.strides.len());
    let is_plain = kernel.rank() == 3 && !cx.is_channels_first()?;
    ensure!(is_plain, Unimplemented, "only implementation 1 with channels last is supported");
    let patches = window.patches(x, &cx.get("kernel_size").spatial(rank)?);
    let y = patches.merge_axes(1).einsum("bpi,pio->bpo", kernel);
    Ok(window.lower(y.regroup(1, 1, &[patches.size(1), patches.size(2)])))
}
