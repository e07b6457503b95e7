//! Hue, saturation and contrast.

use super::backward;

use crate::prelude::*;

const ADJUSTABLE: &str = "T: {float16, float32} = float32";

const fn conversion(name: &'static str) -> Op {
    Op::new(name, "images: T -> output: T", "T: {floats} = float32").infer(|cx| {
        cx.check_min_rank(0, 1)?;
        ensure!(is_color(cx.shape(0)), FailedPrecondition, "the last axis must have 3 channels");
        infer::like_input(cx)
    })
}

const fn adjustment(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, ADJUSTABLE).infer(|cx| {
        ensure!(is_color(cx.shape(0)), "the last axis must have 3 channels");
        adjusted_shape(cx)
    })
}

pub(super) const OPS: &[Op] = &[
    conversion("RGBToHSV").lower_one(|cx| {
        let color = Color::from_rgb(cx)?;
        let channels = [color.hue, color.saturation(cx)?, color.value];
        let hsv = cx.concat(&channels, 1)?;
        cx.narrowed(hsv)
    }),
    conversion("HSVToRGB").lower_one(|cx| {
        let [hue, saturation, value] = channels(cx)?;
        Color { hue, value, chroma: cx.mul(saturation, value)? }.rgb(cx)
    }),
    adjustment("AdjustHue", "images: T, delta: float32 -> output: T").lower_one(|cx| {
        let ([_, delta], color) = (cx.args(), Color::from_rgb(cx)?);
        let turned = cx.add(color.hue, delta)?;
        Color { hue: cx.binary(BinaryOp::FloorMod, turned, 1.0)?, ..color }.rgb(cx)
    }),
    adjustment("AdjustSaturation", "images: T, scale: float32 -> output: T").lower_one(|cx| {
        let ([_, scale], color) = (cx.args(), Color::from_rgb(cx)?);
        let saturation = color.saturation(cx)?;
        let scaled = cx.mul(saturation, scale)?;
        let saturation = clamp_to_unit(cx, scaled)?;
        Color { chroma: cx.mul(saturation, color.value)?, ..color }.rgb(cx)
    }),
    Op::new("AdjustContrastv2", "images: T, contrast_factor: float32 -> output: T", ADJUSTABLE)
        .infer(adjusted_shape)
        .lower_one(|cx| {
            let adjusted = contrasted(cx)?;
            cx.narrowed(adjusted)
        })
        .gradient(|cx| derive(cx, &backward::adjust_contrast)),
    Op::new(
        "AdjustContrast",
        "images: T, contrast_factor: float32, min_value: float32, max_value: float32 \
         -> output: float32",
        "T: {signed, uint8, float32, float64}",
    )
    .infer(adjusted_shape)
    .lower_one(|cx| {
        let ([_, _, low, high], adjusted) = (cx.args(), contrasted(cx)?);
        cx.clamp(adjusted, low, high)
    }),
];

fn is_color(shape: &PartialShape) -> bool {
    shape.dims().and_then(|dims| *dims.last()?).is_none_or(|channels| channels == 3)
}

fn adjusted_shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 3)?;
    (1..cx.inputs.len()).try_for_each(|input| cx.check_scalar(input))?;
    infer::like_input(cx)
}

/// The three channels of the first input, each as a column.
fn channels(cx: &mut Lower<'_>) -> Result<[Val; 3]> {
    let [images] = cx.args();
    let (images, count) = (cx.widen(images)?, cx.count(images) / 3);
    let pixels = cx.reshape(images, [count, 3])?;
    Ok([cx.narrow(pixels, 1, 0, 1)?, cx.narrow(pixels, 1, 1, 1)?, cx.narrow(pixels, 1, 2, 1)?])
}

fn clamp_to_unit(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let floored = cx.max(x, 0.0)?;
    cx.min(floored, 1.0)
}

/// A column of pixels.
#[derive(Clone, Copy)]
struct Color {
    /// In turns, from red.
    hue: Val,
    /// The largest of the channels.
    value: Val,
    /// The largest less the smallest.
    chroma: Val,
}

impl Color {
    fn from_rgb(cx: &mut Lower<'_>) -> Result<Color> {
        let [red, green, blue] = channels(cx)?;
        let (high, low) = (cx.max(red, green)?, cx.min(red, green)?);
        let (value, low) = (cx.max(high, blue)?, cx.min(low, blue)?);
        let chroma = cx.sub(value, low)?;
        let circle = cx.mul(chroma, 6.0)?;
        // The strongest channel picks a third of the circle, and the other two a place in it.
        let mut near = |start: f64, next: Val, previous: Val| {
            let lead = cx.sub(next, previous)?;
            let offset = cx.div(lead, circle)?;
            cx.add(offset, start)
        };
        let reddish = near(0.0, green, blue)?;
        let (greenish, bluish) = (near(1.0 / 3.0, blue, red)?, near(2.0 / 3.0, red, green)?);
        let (is_red, is_green) = (cx.equal(red, value)?, cx.equal(green, value)?);
        let hue = cx.select(is_green, greenish, bluish)?;
        let (hue, has_hue) = (cx.select(is_red, reddish, hue)?, cx.less(0.0, chroma)?);
        let hue = cx.select(has_hue, hue, 0.0)?;
        let (is_negative, wrapped) = (cx.less(hue, 0.0)?, cx.add(hue, 1.0)?);
        Ok(Color { hue: cx.select(is_negative, wrapped, hue)?, value, chroma })
    }

    fn saturation(self, cx: &mut Lower<'_>) -> Result<Val> {
        let (is_lit, ratio) = (cx.less(0.0, self.value)?, cx.div(self.chroma, self.value)?);
        cx.select(is_lit, ratio, 0.0)
    }

    /// Each channel falls short of the value by a share of the chroma, which is a trapezium over
    /// the six sectors of the hue.
    fn rgb(self, cx: &mut Lower<'_>) -> Result<Val> {
        let dtype = cx.dtype(self.hue);
        let mut per_channel = |numbers: [f64; 3]| -> Result<Val> {
            Ok(cx.constant(Value::from_f64s(dtype, [3], &numbers)?))
        };
        let (centers, slopes) = (per_channel([3.0, 2.0, 4.0])?, per_channel([-1.0, 1.0, 1.0])?);
        let heights = per_channel([2.0, -1.0, -1.0])?;
        let sector = cx.mul(self.hue, 6.0)?;
        let offset = cx.sub(sector, centers)?;
        let distance = cx.unary(UnaryOp::Abs, offset)?;
        let rise = cx.mul(distance, slopes)?;
        let share = cx.add(rise, heights)?;
        let share = clamp_to_unit(cx, share)?;
        let shortfall = cx.mul(share, self.chroma)?;
        let rgb = cx.sub(self.value, shortfall)?;
        cx.narrowed(rgb)
    }
}

/// Each channel's distance from its mean over the image, times the factor.
fn contrasted(cx: &mut Lower<'_>) -> Result<Val> {
    let [images, factor] = cx.args();
    let (images, rank) = (cx.cast(images, DType::F32)?, cx.rank(images));
    let mean = cx.reduce(ReduceOp::Mean, images, &[rank - 3, rank - 2])?;
    let distance = cx.sub(images, mean)?;
    let stretched = cx.mul(distance, factor)?;
    cx.add(stretched, mean)
}
