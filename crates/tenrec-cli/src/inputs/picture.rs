//! PNG, JPEG and WebP files as tensors.

use std::io::Cursor;

use clap::Args;
use libjpeg_turbo_rs::common::exif;
use libjpeg_turbo_rs::{DecodeLimits, Decoder};
use tenrec::{Op, Tensor, TensorSpec, internal};
use tenrec_core::{DType, Dim, Result, Value, bail, ensure, err};
use tenrec_formats::Normalization;

use crate::{note, quantized};

const PNG_START: &[u8] = b"\x89PNG\r\n\x1a\n";
const JPEG_START: &[u8] = b"\xff\xd8\xff";
const BYTES: [f64; 2] = [0.0, 255.0];

#[derive(Args)]
pub struct PictureArguments {
    /// Resize pictures, bilinearly [default: to the size that the model fixes, if it does]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = size)]
    resize: Option<[usize; 2]>,
    /// The values that black and white become in a picture, such as 0,1 or -1,1 [default: what the
    /// model's metadata says, the range of an input quantized to 8 bits, or 0,255]
    #[arg(long, value_name = "LOW,HIGH", value_parser = range, allow_hyphen_values = true)]
    scale: Option<[f64; 2]>,
}

fn pair<T: std::str::FromStr>(text: &str, separator: char) -> Option<[T; 2]> {
    let (first, second) = text.split_once(separator)?;
    Some([first.trim().parse().ok()?, second.trim().parse().ok()?])
}

fn size(text: &str) -> Result<[usize; 2], &'static str> {
    pair(text, 'x').filter(|size| !size.contains(&0)).ok_or("expected a size such as 224x224")
}

fn range(text: &str) -> Result<[f64; 2], &'static str> {
    let range = pair::<f64>(text, ',').filter(|range| range.iter().all(|end| end.is_finite()));
    range.ok_or("expected two numbers such as -1,1")
}

pub fn is_picture(file: &[u8]) -> bool {
    file.starts_with(PNG_START) || file.starts_with(JPEG_START) || is_webp(file)
}

fn is_webp(file: &[u8]) -> bool {
    file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WEBP")
}

/// How an input's shape arranges a picture.
struct Layout {
    has_batch: bool,
    has_channel_axis: bool,
    channels_first: bool,
    height: Dim,
    width: Dim,
    channels: usize,
}

impl Layout {
    fn of(shape: Option<&[Dim]>) -> Result<Layout> {
        let is_colour = |dim: Dim| matches!(dim, Some(1 | 3 | 4));
        let (has_batch, dims) = match shape.unwrap_or(&[None; 4]) {
            [_, image @ ..] if image.len() == 3 => (true, image),
            // Such as the [?,28,28] of digit classifiers.
            [None | Some(1), image @ ..] if image.len() == 2 && image[1].is_some_and(|w| w > 4) => {
                (true, image)
            }
            image => (false, image),
        };
        let (channels_first, channels, height, width) = match *dims {
            [height, width] if has_batch => (false, Some(1), height, width),
            [height, width, channels] if is_colour(channels) => (false, channels, height, width),
            [channels, height, width] if is_colour(channels) => (true, channels, height, width),
            [height, width, None] => (false, None, height, width),
            _ => bail!("the input's shape is not that of a picture with 1, 3 or 4 channels"),
        };
        let (has_channel_axis, channels) = (dims.len() == 3, channels.unwrap_or(3));
        Ok(Layout { has_batch, has_channel_axis, channels_first, height, width, channels })
    }
}

impl PictureArguments {
    /// The picture in `file`, for an input of this type. For a quantized one it is real numbers.
    pub fn read(&self, file: Vec<u8>, dtype: DType, spec: Option<&TensorSpec>) -> Result<Value> {
        let shape = spec.and_then(TensorSpec::shape);
        if dtype == DType::String {
            // The model decodes it.
            return Value::from_strings(vec![1; shape.map_or(0, <[Dim]>::len)], vec![file.into()]);
        }
        let layout = Layout::of(shape)?;
        let mut pixels = decode(file, layout.channels)?;
        let own = [pixels.shape()?[2], pixels.shape()?[1]];
        let fixed = [layout.width.unwrap_or(own[0]), layout.height.unwrap_or(own[1])];
        let [width, height] = self.resize.unwrap_or(fixed);
        if [width, height] != own {
            let size =
                Tensor::new([2], &[height, width].map(|side| side.min(i32::MAX as usize) as i32))?;
            let resize = Op::new("ResizeBilinear").attr("half_pixel_centers", true);
            pixels = resize.inputs([&pixels, &size]).run()?.remove(0);
        }
        if layout.channels_first {
            pixels = pixels.transpose(&[0, 3, 1, 2])?;
        }
        let pixels = internal::value(&pixels)?;
        let shape = &pixels.shape()
            [usize::from(!layout.has_batch)..3 + usize::from(layout.has_channel_axis)];
        let is_quantized = spec.is_some_and(|spec| spec.quantization().is_some());
        let dtype = if is_quantized { DType::F64 } else { dtype };
        let ranges = self.ranges(spec, layout.channels)?;
        let run = if layout.channels_first { width * height } else { 1 };
        scaled(&pixels, &ranges, run, dtype)?.reshaped(shape)
    }

    /// What black and white become, in all channels or in each.
    fn ranges(&self, spec: Option<&TensorSpec>, channels: usize) -> Result<Vec<[f64; 2]>> {
        let (None, Some(spec)) = (self.scale, spec) else {
            return Ok(vec![self.scale.unwrap_or(BYTES)]);
        };
        let (name, dtype, quantization) = (spec.name(), spec.dtype(), spec.quantization());
        let takes_reals = dtype.is_float() || quantization.is_some();
        match (&internal::annotation(spec).normalization, quantization) {
            (Some(Normalization { mean, deviation }), _) if takes_reals => {
                let fits = [mean, deviation].iter().all(|it| [1, channels].contains(&it.len()));
                ensure!(fits, "the model's metadata is not for {channels} channels: give --scale");
                note(format!(
                    "input '{name}' was normalized as the model's metadata says: \
                     mean {mean:?}, deviation {deviation:?}"
                ));
                let pairs = mean.iter().cycle().zip(deviation.iter().cycle()).take(channels);
                let range = |(&mean, &deviation): (&f32, &f32)| {
                    BYTES.map(|end| f64::from((end as f32 - mean) / deviation))
                };
                Ok(pairs.map(range).collect())
            }
            (_, Some(quantization)) if dtype.size() == 1 => {
                let range = quantized::range(dtype, quantization);
                let [black, white] = range.map(|end| end as f32);
                note(format!(
                    "black and white are {black} and {white}, the ends of input '{name}'"
                ));
                Ok(vec![range])
            }
            _ => Ok(vec![BYTES]),
        }
    }
}

/// 16-bit samples as numbers of the wanted type. Each `run` of them takes the next of `ranges`.
fn scaled(samples: &Value, ranges: &[[f64; 2]], run: usize, dtype: DType) -> Result<Value> {
    let mut numbers = samples.to_f64s()?;
    for (samples, [low, high]) in numbers.chunks_mut(run.max(1)).zip(ranges.iter().cycle()) {
        samples.iter_mut().for_each(|it| *it = low + *it * (high - low) / f64::from(u16::MAX));
    }
    if dtype.is_integer() {
        let [low, high] = ranges[0];
        let ends = [low.round(), high.round()];
        let fits = Value::from_f64s(dtype, [2], &ends)?.to_f64s()? == ends;
        ensure!(fits, "{dtype} cannot hold {low} to {high}: choose another --scale");
        numbers.iter_mut().for_each(|number| *number = number.round());
    }
    Value::from_f64s(dtype, samples.shape(), &numbers)
}

/// `[1, height, width, channels]` floats from 0 to 65535, turned as the picture is meant to be seen.
fn decode(file: Vec<u8>, channels: usize) -> Result<Tensor> {
    let (is_png, orientation) = (file.starts_with(PNG_START), orientation(&file));
    let is_jpeg = file.starts_with(JPEG_START);
    let decoder = match is_png {
        true => {
            Op::new("DecodePng").attr("dtype", DType::U16).attr("channels", channels.max(3) as i64)
        }
        false if !is_jpeg => Op::new("DecodeImage")
            .attr("expand_animations", false)
            .attr("channels", channels.max(3) as i64),
        // As Pillow and OpenCV decode it.
        false => Op::new("DecodeJpeg").attr("dct_method", "INTEGER_ACCURATE").attr("channels", 3),
    };
    let picture = decoder.input(&internal::tensor(Value::string(file))).run();
    let picture = picture.map_err(|error| err!(DataLoss, "bad picture: {error}"))?.remove(0);
    let picture = internal::value(&upright(picture, orientation.unwrap_or(1))?)?;
    let samples: Vec<u16> = match is_png {
        true => picture.as_slice()?.into(),
        false => picture.bytes()?.iter().map(|&byte| u16::from(byte) * 257).collect(),
    };
    let colours = || samples.as_chunks::<3>().0.iter();
    let samples = match channels {
        1 => colours().map(grey).collect(),
        4 if is_jpeg => {
            colours().flat_map(|&[red, green, blue]| [red, green, blue, u16::MAX]).collect()
        }
        _ => samples,
    };
    Tensor::new([1, picture.shape()[0], picture.shape()[1], channels], &samples)?.cast(DType::F32)
}

/// With the weights of TensorFlow, Pillow and OpenCV (BT.601), which made what models learned from.
fn grey(colour: &[u16; 3]) -> u16 {
    let [red, green, blue] = colour.map(u32::from);
    ((299 * red + 587 * green + 114 * blue + 500) / 1000) as u16
}

/// The EXIF orientation. Cameras record a rotation instead of making it.
fn orientation(file: &[u8]) -> Option<u8> {
    if is_webp(file) {
        let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).ok()?;
        decoder.set_memory_limit(file.len());
        let metadata = decoder.exif_metadata().ok()??;
        return exif::parse_orientation(metadata.strip_prefix(b"Exif\0\0").unwrap_or(&metadata));
    }
    if file.starts_with(PNG_START) {
        let reader = png::Decoder::new(Cursor::new(file)).read_info().ok()?;
        return exif::parse_orientation(reader.info().exif_metadata.as_ref()?);
    }
    Decoder::new_header_only(file, DecodeLimits::default()).ok()?.exif_orientation()
}

fn upright(picture: Tensor, orientation: u8) -> Result<Tensor> {
    let flipped: &[i32] = match orientation {
        2 | 6 => &[1],
        3 | 7 => &[0, 1],
        4 | 8 => &[0],
        _ => &[],
    };
    let picture = if orientation >= 5 { picture.transpose(&[1, 0, 2])? } else { picture };
    let axes = Tensor::new([flipped.len()], flipped)?;
    Ok(Op::new("ReverseV2").inputs([&picture, &axes]).run()?.remove(0))
}
