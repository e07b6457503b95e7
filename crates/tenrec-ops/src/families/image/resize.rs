//! Resizing images, one axis at a time.

use super::taps::{Grid, Kernel, Taps};
use super::{backward, size_input};

use crate::prelude::*;

const RESIZE: &str = "images: T, size: int32 -> resized_images: float32";
const GRADIENT: &str = "grads: float32, original_image: T -> output: T";
const ATTRS: &str = "T: {floats, signed, uint8, uint16}; align_corners: bool = false; \
    half_pixel_centers: bool = false";

const fn resize(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).reads_on_host(&["size"]).infer(resized_shape)
}

const fn gradient(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).reads_shape_of(&["original_image"]).infer(original_shape)
}

pub(super) const OPS: &[Op] = &[
    resize("ResizeBilinear", RESIZE, ATTRS)
        .lower_one(|cx| forward(cx, &on_grid(Grid::bilinear)))
        .gradient(|cx| derive(cx, &backward::resize)),
    resize("ResizeBicubic", RESIZE, ATTRS)
        .lower_one(|cx| forward(cx, &on_grid(Grid::bicubic)))
        .gradient(|cx| derive(cx, &backward::resize)),
    resize("ResizeArea", RESIZE, "T: {floats, signed, uint8, uint16}; align_corners: bool = false")
        .lower_one(|cx| forward(cx, &on_grid(Grid::area)))
        .gradient(|cx| derive(cx, &backward::resize_area)),
    resize("ResizeNearestNeighbor", "images: T, size: int32 -> resized_images: T", ATTRS)
        .lower_one(nearest)
        .gradient(|cx| derive(cx, &backward::resize)),
    resize(
        "ScaleAndTranslate",
        "images: T, size: int32, scale: float32, translation: float32 -> resized_images: float32",
        "T: {floats, signed, uint8, uint16}; kernel_type: string = 'lanczos3'; \
         antialias: bool = true",
    )
    .reads_on_host(&["size", "scale", "translation"])
    .lower_one(|cx| forward(cx, &scaled_and_translated))
    .gradient(|cx| derive(cx, &backward::resize)),
    gradient(
        "ResizeBilinearGrad",
        GRADIENT,
        "T: {floats}; align_corners: bool = false; half_pixel_centers: bool = false",
    )
    .lower_one(|cx| backward(cx, &on_grid(Grid::bilinear))),
    gradient(
        "ResizeBicubicGrad",
        GRADIENT,
        "T: {float32, float64}; align_corners: bool = false; half_pixel_centers: bool = false",
    )
    .lower_one(|cx| backward(cx, &on_grid(Grid::bicubic))),
    resize(
        "ResizeNearestNeighborGrad",
        "grads: T, size: int32 -> output: T",
        "T: {floats, uint8, int8, int32}; align_corners: bool = false; \
         half_pixel_centers: bool = false",
    )
    .lower_one(|cx| backward(cx, &on_grid(Grid::nearest))),
    gradient(
        "ScaleAndTranslateGrad",
        "grads: T, original_image: T, scale: float32, translation: float32 -> output: T",
        "T: {float32}; kernel_type: string = 'lanczos3'; antialias: bool = true",
    )
    .reads_on_host(&["scale", "translation"])
    .lower_one(|cx| backward(cx, &scaled_and_translated)),
];

/// Checks the first input and whatever says how it is resized.
fn checked_images(cx: &Infer<'_>) -> Result<[Dim; 4]> {
    let is_set = |name| cx.attrs.bool(name).unwrap_or(false);
    let is_contradictory = is_set("align_corners") && is_set("half_pixel_centers");
    ensure!(!is_contradictory, "'align_corners' and 'half_pixel_centers' cannot both be true");
    if cx.attrs.contains("kernel_type") {
        Kernel::named(cx.attrs.str("kernel_type")?)?;
        for input in 2..4 {
            let (name, [length]) = (cx.call.input_name(input), cx.dims(input)?);
            ensure!(length.is_none_or(|length| length == 2), "'{name}' must have two elements");
        }
        let scale = cx.value(2).map(Value::to_f64s).transpose()?.unwrap_or_default();
        ensure!(scale.iter().all(|&s| s > 0.0), "'scale' must be positive, but is {scale:?}");
    }
    cx.dims(0)
}

fn resized_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let ([batch, rows, columns, channels], [height, width]) =
        (checked_images(cx)?, size_input(cx, 1)?);
    let has_pixels = ![rows, columns, channels].contains(&Some(0));
    ensure!(has_pixels, "images must have at least one row, column and channel");
    infer::one([batch, height, width, channels])
}

fn original_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let ([batch, _, _, channels], [images, height, width, depth]) =
        (checked_images(cx)?, cx.dims(1)?);
    let batch = infer::same_dim("the batch sizes", batch, images)?;
    infer::one([batch, height, width, infer::same_dim("the channels", channels, depth)?])
}

/// Makes the taps of an axis (1 or 2) from its original and its resized length.
type Method<'a> = &'a dyn Fn(&Lower<'_>, usize, [usize; 2]) -> Result<Taps>;

fn on_grid(
    taps: fn(Grid) -> Result<Taps>,
) -> impl Fn(&Lower<'_>, usize, [usize; 2]) -> Result<Taps> {
    move |cx, _, [input, output]| taps(Grid::new(cx.attrs, input, output)?)
}

fn scaled_and_translated(cx: &Lower<'_>, axis: usize, lengths: [usize; 2]) -> Result<Taps> {
    let entry = |input| -> Result<f32> { Ok(cx.value(input)?.as_slice::<f32>()?[axis - 1]) };
    let kernel = Kernel::named(cx.attrs.str("kernel_type")?)?;
    kernel.taps(lengths, [entry(2)?, entry(3)?], cx.attrs.bool("antialias")?)
}

/// Applies the taps of the rows and of the columns to the first input, in `dtype`.
fn resample(cx: &mut Lower<'_>, [mut rows, mut columns]: [Taps; 2], dtype: DType) -> Result<Val> {
    let mut x = cx.input(0);
    if cx.dtype(x) != dtype {
        x = rows.skip_unused(cx, x, 1)?;
        x = columns.skip_unused(cx, x, 2)?;
        x = cx.cast(x, dtype)?;
    }
    // Columns cost more than whole rows, so they are resampled while there are few rows.
    let mut passes = [(columns, 2), (rows, 1)];
    if passes[1].0.shrinks() {
        passes.reverse();
    }
    for (taps, axis) in passes {
        x = taps.apply(cx, x, axis)?;
    }
    cx.narrowed(x)
}

fn forward(cx: &mut Lower<'_>, method: Method<'_>) -> Result<Val> {
    let (original, resized) = (cx.shape(cx.input(0)), cx.output_shape(0)?);
    let [rows, columns] = [1, 2].map(|axis| method(cx, axis, [original[axis], resized[axis]]));
    resample(cx, [rows?, columns?], DType::F32)
}

fn backward(cx: &mut Lower<'_>, method: Method<'_>) -> Result<Val> {
    let (original, resized) = (cx.output_shape(0)?, cx.shape(cx.input(0)));
    let dtype = cx.output_dtype(0);
    if resized.contains(&0) {
        return cx.zeros(dtype, original);
    }
    let [rows, columns] =
        [1, 2].map(|axis| method(cx, axis, [original[axis], resized[axis]])?.transposed());
    let is_wide = matches!(dtype, DType::F64 | DType::I32);
    resample(cx, [rows?, columns?], if is_wide { DType::F64 } else { DType::F32 })
}

fn nearest(cx: &mut Lower<'_>) -> Result<Val> {
    let (mut x, resized) = (cx.input(0), cx.output_shape(0)?);
    for axis in [2, 1] {
        let (input, output) = (cx.shape(x)[axis], resized[axis]);
        if input != output {
            let grid = Grid::new(cx.attrs, input, output)?;
            let mut sources = try_with_capacity(output)?;
            sources.extend((0..output).map(|position| grid.nearest_source(position)));
            let sources = cx.constant(Value::from_i64s(DType::I32, [output], &sources)?);
            x = cx.take(x, axis, sources)?;
        }
    }
    Ok(x)
}

/// Resizes float32 or float64 images to `size`, as a step of another op.
pub(in crate::families) fn bilinear(
    cx: &mut Lower<'_>,
    mut x: Val,
    size: [usize; 2],
    aligns_corners: bool,
) -> Result<Val> {
    let attrs = attrs! { "align_corners" => aligns_corners };
    for axis in [2, 1] {
        x = Grid::new(&attrs, cx.shape(x)[axis], size[axis - 1])?.bilinear()?.apply(cx, x, axis)?;
    }
    Ok(x)
}
