//! Preprocessing of images.

use tenrec_core::{DType, Result, Value, bail, ensure};
use tenrec_ops::attrs;

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::ops::{element, op};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer(
        "Resizing",
        "height width interpolation=\"bilinear\" antialias crop_to_aspect_ratio \
         pad_to_aspect_ratio fill_mode fill_value=0 data_format bounding_box_format",
        resizing,
    ),
    layer("CenterCrop", "height width data_format bounding_box_format", center_crop),
    // Outside training it resizes, and from Keras 3.8 on it does nothing.
    layer("RandomCrop", "height width data_format bounding_box_format", |cx| {
        cx.refuse_training(true)?;
        ensure!(!cx.version().within(6..8), Unimplemented, "it is from Keras 3.6 or 3.7");
        let size = target(cx)?;
        images(cx, &|x| match cx.version().since(8) {
            true => Ok(x),
            false => fill_frame(x, size),
        })
    }),
    layer("AutoContrast", "value_range data_format bounding_box_format", |cx| {
        let (low, high) = value_range(cx)?;
        images(cx, &|x| {
            let least = x.reduce("Min", &[1, 2], true);
            let span = x.reduce("Max", &[1, 2], true) - least;
            let stretched = ((x - least) / span * (high - low) + low).clip(low, high);
            Ok(span.against("Greater", 0.0).select(stretched, x))
        })
    }),
];

pub(super) const OPS: &[Definition] = &[
    op(
        "resize image.resize",
        "x size interpolation|method=\"bilinear\" antialias crop_to_aspect_ratio \
         pad_to_aspect_ratio fill_mode fill_value=0 data_format",
        |cx| cx.channels_last(&|x| resized(cx, x, given_size(cx)?)),
    ),
    op(
        "image.resizebilinear=ResizeBilinear image.resizenearestneighbor=ResizeNearestNeighbor",
        "x size align_corners half_pixel_centers",
        |cx| {
            let (x, size) = (cx.input()?, given_size(cx)?);
            let attrs = attrs! {
                "align_corners" => cx.is("align_corners"),
                "half_pixel_centers" => cx.is("half_pixel_centers"),
            };
            let y = x.op_with(cx.variant(), &[cx.graph.stack(&size, 0)], attrs);
            Ok(y.with_sizes(&[x.size(0), size[0], size[1], x.size(3)]))
        },
    ),
    op("rgbtograyscale image.rgbtograyscale", "x data_format", |cx| {
        cx.channels_last(&|x| {
            ensure!(x.dtype().is_float(), Unimplemented, "its input must be floats");
            let weights = Value::from_f64s(x.dtype(), [3], &[0.2989, 0.587, 0.114]);
            Ok((x * cx.graph.constant(weights)).reduce("Sum", &[-1], true))
        })
    }),
    op("image.flipleftright", "x", |cx| Ok(cx.input()?.reverse(&[-2]))),
    op("image.flipupdown", "x", |cx| Ok(cx.input()?.reverse(&[-3]))),
    op("image.perimagestandardization", "x", |cx| {
        let x = cx.input()?.cast(DType::F32);
        let count = (x.size(-1) * x.size(-2) * x.size(-3)).cast(DType::F32);
        let (mean, variance) = x.moments(&[-3, -2, -1]);
        Ok((x - mean) / variance.map("Sqrt").op("Maximum", &[count.map("Rsqrt")]))
    }),
    op("image.convertimagedtype", "x dtype saturate", |cx| {
        let (x, dtype) = (cx.input()?, cx.get("dtype").dtype_or(DType::F32)?);
        match x.dtype() {
            DType::U8 if dtype.is_float() => Ok(x.cast(dtype) * (1.0 / 255.0)),
            from if from.is_float() && dtype.is_float() => Ok(x.cast(dtype)),
            _ => Err(cx.get("dtype").refusal()),
        }
    }),
];

/// Height and width.
type Size<'a> = [Tensor<'a>; 2];

fn target(cx: Call<'_>) -> Result<Size<'_>> {
    Ok([cx.graph.int(cx.get("height").count()?), cx.graph.int(cx.get("width").count()?)])
}

fn given_size(cx: Call<'_>) -> Result<Size<'_>> {
    let size = cx.get("size").tensor_of(DType::I32)?;
    Ok([element(size, 0), element(size, 1)])
}

fn value_range(cx: Call<'_>) -> Result<(f64, f64)> {
    match cx.get("value_range").items()[..] {
        [low, high] => Ok((low.float()?, high.float()?)),
        _ => Err(cx.get("value_range").refusal()),
    }
}

fn images<'a>(cx: Call<'a>, edit: &dyn Fn(Tensor<'a>) -> Result<Tensor<'a>>) -> Result<Tensor<'a>> {
    cx.channels_last(&|x| {
        cx.spatial_rank(x)?;
        Ok(edit(x.cast(cx.layer.policy.float().unwrap_or(DType::F32)))?.cast(cx.dtype()))
    })
}

/// `tf.image.resize`. The method `corners` is bilinear as in TensorFlow 1.
pub(super) fn resize<'a>(
    x: Tensor<'a>,
    size: Size<'a>,
    method: &str,
    antialiases: bool,
) -> Result<Tensor<'a>> {
    let (graph, both) = (x.graph, x.graph.stack(&size, 0));
    let centred = |op| x.op_with(op, &[both], attrs! { "half_pixel_centers" => true });
    let filtered = |kernel: &str| {
        let old = graph.stack(&[x.size(1), x.size(2)], 0).cast(DType::F32);
        let operands = [both, both.cast(DType::F32) / old, old.map("ZerosLike")];
        let attrs = attrs! { "kernel_type" => kernel, "antialias" => antialiases };
        x.op_with("ScaleAndTranslate", &operands, attrs)
    };
    let y = match (method, antialiases) {
        ("nearest", _) => centred("ResizeNearestNeighbor"),
        ("area", _) => x.op("ResizeArea", &[both]),
        ("corners", _) => x.op("ResizeBilinear", &[both]),
        ("bilinear", false) => centred("ResizeBilinear"),
        ("bicubic", false) => centred("ResizeBicubic"),
        ("bilinear", true) => filtered("triangle"),
        ("bicubic", true) => filtered("keyscubic"),
        ("lanczos3" | "lanczos5" | "gaussian" | "mitchellcubic", _) => filtered(method),
        _ => bail!(Unimplemented, "the interpolation '{method}' is not supported"),
    };
    Ok(y.with_sizes(&[x.size(0), size[0], size[1], x.size(3)]))
}

/// The height that the width of `x` asks for at the proportions of `size`, and likewise the width.
fn proportional<'a>(x: Tensor<'a>, [height, width]: Size<'a>) -> Size<'a> {
    [(x.size(2) * height).op("FloorDiv", &[width]), (x.size(1) * width).op("FloorDiv", &[height])]
}

/// The middle of `x`.
fn crop<'a>(x: Tensor<'a>, size: Size<'a>) -> Tensor<'a> {
    let [top, left] =
        [1, 2].map(|axis| (x.size(axis) - size[axis as usize - 1]).against("FloorDiv", 2.0));
    let zero = x.graph.int(0);
    x.window(&[zero, top, left, zero], &[x.size(0), size[0], size[1], x.size(3)])
}

fn crop_to_aspect<'a>(x: Tensor<'a>, size: Size<'a>) -> Tensor<'a> {
    let [height, width] = proportional(x, size);
    let within =
        |length: Tensor<'a>, axis| length.op("Minimum", &[x.size(axis)]).against("Maximum", 1.0);
    crop(x, [within(height, 1), within(width, 2)])
}

fn fill_frame<'a>(x: Tensor<'a>, size: Size<'a>) -> Result<Tensor<'a>> {
    resize(crop_to_aspect(x, size), size, "bilinear", false)
}

fn resized<'a>(cx: Call<'a>, mut x: Tensor<'a>, size: Size<'a>) -> Result<Tensor<'a>> {
    if cx.is("crop_to_aspect_ratio") {
        x = crop_to_aspect(x, size);
    } else if cx.is("pad_to_aspect_ratio") {
        cx.get("fill_mode").choice(&["constant"])?;
        let (zero, wanted) = (cx.graph.int(0), proportional(x, size));
        let margin = |axis: usize| {
            (wanted[axis] - x.size(axis as i64 + 1)).map("Relu").against("FloorDiv", 2.0)
        };
        let margins = cx.graph.stack(&[zero, margin(0), margin(1), zero], 0);
        let amounts = cx.graph.stack(&[margins, margins], 1);
        let shape = [x.dim(0), None, None, x.dim(3)].into();
        x = x.op("PadV2", &[amounts, x.like(cx.get("fill_value").float()?)]).with_shape(&shape);
    }
    resize(x, size, cx.get("interpolation").text()?, cx.is("antialias"))
}

fn resizing(cx: Call<'_>) -> Result<Tensor<'_>> {
    let size = target(cx)?;
    ensure!(cx.dtype().is_float(), Unimplemented, "resizing to integers is not supported");
    let (y, dtype) = (images(cx, &|x| resized(cx, x, size))?, cx.input()?.dtype());
    // Keras 3 gives integers back for integers, and rounds them from 3.6 on.
    Ok(match cx.version().is_3() && dtype.is_integer() {
        true => if cx.version().since(6) { y.map("Round") } else { y }.saturate(dtype),
        false => y,
    })
}

/// An image that is too small is resized instead.
fn center_crop(cx: Call<'_>) -> Result<Tensor<'_>> {
    let size = target(cx)?;
    images(cx, &|x| {
        let [spare_rows, spare_columns] = [x.size(1) - size[0], x.size(2) - size[1]];
        match spare_rows.known_int().zip(spare_columns.known_int()) {
            Some((0.., 0..)) => return Ok(crop(x, size)),
            Some(_) => return fill_frame(x, size),
            None => {}
        }
        // Resizing to the size that an image has already changes nothing.
        let fits = spare_rows.op("Minimum", &[spare_columns]).against("GreaterEqual", 0.0);
        let [height, width] = proportional(x, size);
        let length = |axis: i64, or_else| {
            fits.select(size[axis as usize - 1], x.size(axis).op("Minimum", &[or_else]))
        };
        resize(crop(x, [length(1, height), length(2, width)]), size, "bilinear", false)
    })
}
