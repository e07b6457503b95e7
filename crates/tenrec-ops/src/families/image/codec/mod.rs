//! Image files. As in TensorFlow, a decoding op goes by the contents and not by its own name, so
//! `DecodeJpeg` reads a PNG too.

mod bmp;
mod gif;
mod jpeg;
mod png;
mod webp;

use crate::prelude::*;

const JPEG_ATTRS: &str = "channels: int = 0; ratio: int = 1; fancy_upscaling: bool = true; \
    try_recover_truncated: bool = false; acceptable_fraction: float = 1; dct_method: string = ''";

const fn decoder(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(decoded_shape).host(decode)
}

pub(super) const OPS: &[Op] = &[
    decoder(
        "DecodeImage",
        "contents: string -> image: dtype",
        "channels: int = 0; dtype: {uint8, uint16, float32} = uint8; \
         expand_animations: bool = true",
    ),
    decoder(
        "DecodePng",
        "contents: string -> image: dtype",
        "channels: int = 0; dtype: {uint8, uint16} = uint8",
    ),
    decoder("DecodeBmp", "contents: string -> image: uint8", "channels: int = 0"),
    decoder("DecodeGif", "contents: string -> image: uint8", ""),
    decoder(
        "DecodeWebP",
        "contents: string -> image: dtype",
        "channels: int = 0; dtype: {uint8} = uint8",
    ),
    decoder("DecodeJpeg", "contents: string -> image: uint8", JPEG_ATTRS),
    decoder(
        "DecodeAndCropJpeg",
        "contents: string, crop_window: int32 -> image: uint8",
        JPEG_ATTRS,
    ),
    Op::new(
        "ExtractJpegShape",
        "contents: string -> image_shape: output_type",
        "output_type: {int32, int64} = int32",
    )
    .infer(|cx| cx.check_scalar(0).and(infer::one([Some(3)])))
    .host(|cx| {
        let shape = Shape::from(jpeg::shape(cx.input(0).to_bytes()?)?);
        Ok(smallvec![Value::from_i64s(cx.output_dtype(0), [3], &shape.to_i64s())?])
    }),
    Op::new(
        "EncodeJpeg",
        "image: uint8 -> contents: string",
        "format: {'', 'grayscale', 'rgb'} = ''; quality: int = 95; progressive: bool = false; \
         optimize_size: bool = false; chroma_downsampling: bool = true; \
         density_unit: {'in', 'cm'} = 'in'; x_density: int = 300; y_density: int = 300; \
         xmp_metadata: string = ''",
    )
    .infer(|cx| cx.check_rank(0, 3..=3).and(infer::scalars(cx)))
    .host(|cx| Ok(smallvec![jpeg::encode(cx.input(0), cx.attrs.int("quality")?, cx.attrs)?])),
    Op::new("EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string", "")
        .infer(|cx| cx.check_rank(0, 3..=3).and(cx.check_scalar(1)).and(infer::scalars(cx)))
        .host(|cx| Ok(smallvec![jpeg::encode(cx.input(0), cx.input(1).to_i64()?, cx.attrs)?])),
    Op::new(
        "EncodePng",
        "image: T -> contents: string",
        "compression: int = -1; T: {uint8, uint16} = uint8",
    )
    .infer(|cx| {
        cx.check_min_rank(0, 3)?;
        let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
        infer::one(dims[..dims.len() - 3].iter().copied().collect::<PartialShape>())
    })
    .host(png::encode),
];

/// TensorFlow's bound on the samples of a decoded file, which keeps a few bytes of header from
/// claiming all memory.
const MAX_SAMPLES: usize = 1 << 29;

/// Black pixels for a decoder to fill.
fn canvas(dtype: DType, shape: impl Into<Shape>) -> Result<Value> {
    let shape = shape.into();
    ensure!(shape.count() > 0, "the image is empty: its shape is {shape}");
    ensure!(shape.count() < MAX_SAMPLES, "an image of shape {shape} is too large to decode");
    Value::zeros(dtype, shape)
}

fn corrupt(format: &str, cause: impl std::fmt::Display) -> tenrec_core::Error {
    err!("cannot decode the {format} file: {cause}")
}

/// The channels that the op asks for. Without any, the file decides.
fn wanted_channels(call: &Call) -> Result<Dim> {
    let channels = if call.op.name == "DecodeGif" { 3 } else { call.attrs.size("channels")? };
    ensure!(matches!(channels, 0 | 1 | 3 | 4), "'channels' must be 0, 1, 3 or 4, not {channels}");
    Ok(Some(channels).filter(|&channels| channels > 0))
}

fn decoded_shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(0)?;
    let channels = wanted_channels(cx.call)?;
    match cx.call.op.name {
        "DecodeGif" => infer::one([None, None, None, channels]),
        "DecodeWebP" => Ok(Shapes::new()),
        "DecodeImage" if cx.attrs.bool("expand_animations")? => Ok(Shapes::new()),
        "DecodeAndCropJpeg" => {
            infer::same_dim("the numbers in a crop window", cx.dims::<1>(1)?[0], Some(4))?;
            let window = cx.shape_from(1).map_err(|error| error.within("'crop_window'"))?;
            infer::one([window.dim(2), window.dim(3), channels])
        }
        _ => infer::one([None, None, channels]),
    }
}

fn decode(cx: &mut HostCall<'_>) -> Result<Values> {
    let (file, name, dtype) = (cx.input(0).to_bytes()?, cx.call.op.name, cx.output_dtype(0));
    let channels = wanted_channels(cx.call)?;
    let format = match &file[..] {
        [0xff, 0xd8, 0xff, ..] => "JPEG",
        [0x89, b'P', b'N', b'G', ..] => "PNG",
        [b'G', b'I', b'F', b'8', ..] => "GIF",
        [b'B', b'M', ..] => "BMP",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "WebP",
        _ => {
            bail!("the contents ({} bytes) are not a JPEG, PNG, WebP, GIF or BMP file", file.len())
        }
    };
    let can_read = match name {
        "DecodeImage" => true,
        "DecodeAndCropJpeg" => format == "JPEG",
        _ => format == "WebP" || (name == "DecodeBmp") == (format == "BMP"),
    };
    ensure!(can_read, "the contents are a {format} file; use DecodeImage");

    let keeps_frames = name == "DecodeGif" || cx.attrs.bool("expand_animations").unwrap_or(false);
    let mut image = match format {
        "JPEG" => jpeg::decode(file, channels, cx.attrs)?,
        "PNG" => png::decode(file, channels, dtype != DType::U8)?,
        "BMP" => bmp::decode(file, channels)?,
        "WebP" if keeps_frames || name == "DecodeWebP" => webp::decode(file, channels, usize::MAX)?,
        "WebP" => webp::decode(file, channels, 1)?.row(0)?,
        _ => {
            let is_first_enough = name == "DecodeImage" && !keeps_frames;
            let frames = gif::decode(file, channels, is_first_enough)?;
            let count = frames.shape()[0];
            ensure!(keeps_frames || count == 1, "the GIF has {count} frames; use DecodeGif");
            if keeps_frames { frames } else { frames.row(0)? }
        }
    };
    if let Some(window) = cx.inputs.get(1) {
        image = cropped(&image, &Shape::from_i64s(&window.to_i64s()?)?)?;
    }
    if name == "DecodeGif" && image.shape().rank() == 3 {
        let shape = [&[1], &image.shape()[..]].concat();
        image = image.reshaped(shape)?;
    }
    Ok(smallvec![converted(image, dtype)?])
}

/// The part of an 8-bit image at `[top, left, height, width]`.
fn cropped(image: &Value, window: &Shape) -> Result<Value> {
    let (shape, depth) = (image.shape(), image.shape()[2]);
    let fits = |axis: usize| window[axis + 2] > 0 && window[axis] + window[axis + 2] <= shape[axis];
    ensure!(fits(0) && fits(1), "the crop window {window} must lie in an image of shape {shape}");
    let mut crop = Value::zeros(DType::U8, [window[2], window[3], depth])?;
    let rows = image.bytes()?.chunks(shape[1] * depth).skip(window[0]);
    for (target, row) in crop.bytes_mut()?.chunks_mut(window[3] * depth).zip(rows) {
        target.copy_from_slice(&row[window[1] * depth..][..target.len()]);
    }
    Ok(crop)
}

/// Widens samples to 16 bits, or scales them to floats in `[0, 1]`.
fn converted(image: Value, dtype: DType) -> Result<Value> {
    let scale = match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => 256.0,
        (DType::U8, DType::F32) => 1.0 / 255f32,
        (DType::U16, DType::F32) => 1.0 / 65535f32,
        _ => return Ok(image),
    };
    let mut samples = image.to_f64s()?;
    samples.iter_mut().for_each(|sample| *sample *= f64::from(scale));
    Value::from_f64s(dtype, image.shape(), &samples)
}
