//! PNG files of labels, and of labels over their image.

use std::io::{self, Write};

use png::{BitDepth, ColorType, Encoder};
use tenrec::Result;
use tenrec_core::try_filled;

use crate::{Class, Image, Region};

/// A larger slice is shown by every n-th pixel.
const LONGEST_SIDE: usize = 4096;
/// How many values are read at once.
const BAND_VALUES: usize = 1 << 24;
const OPACITY: f32 = 0.35;
/// The share of pixels that may be too dark to show, and of those too bright.
const SATURATED: f64 = 0.002;
/// Okabe and Ito's colours, which people with any colour vision can tell apart.
const PALETTE: [[u8; 3]; 7] = [
    [0, 114, 178],
    [230, 159, 0],
    [0, 158, 115],
    [204, 121, 167],
    [240, 228, 66],
    [86, 180, 233],
    [213, 94, 0],
];

/// Calls `visit` with each band of the middle slice, as `[channel, y, x]`.
fn for_bands(image: &Image, mut visit: impl FnMut(Region, &[f32]) -> Result<()>) -> Result<()> {
    let (extent, [_, height, width]) = (image.extent, image.extent.frame());
    let slice = Region { start: [extent.slices / 2, 0, 0], size: [1, height, width] };
    slice.tiles([1, BAND_VALUES.div_ceil(width * extent.channels), width]).try_for_each(|band| {
        let mut pixels = try_filled(0.0, band.count() * extent.channels)?;
        image.read(band, &mut pixels, 1)?;
        visit(band, &pixels)
    })
}

/// `fill` writes the rows.
fn encode(
    out: &mut dyn Write,
    [height, width]: [usize; 2],
    (color, depth): (ColorType, BitDepth),
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut encoder = Encoder::new(out, width as u32, height as u32);
    encoder.set_color(color);
    encoder.set_depth(depth);
    let mut writer = encoder.write_header().map_err(io::Error::from)?;
    let mut rows = writer.stream_writer().map_err(io::Error::from)?;
    fill(&mut rows)?;
    rows.finish().map_err(io::Error::from)?;
    Ok(writer.finish().map_err(io::Error::from)?)
}

pub(crate) fn labels(labels: &Image, is_wide: bool, out: &mut dyn Write) -> Result<()> {
    let depth = if is_wide { BitDepth::Sixteen } else { BitDepth::Eight };
    let size = [labels.extent.height, labels.extent.width];
    encode(out, size, (ColorType::Grayscale, depth), |rows| {
        for_bands(labels, |_, values| {
            let bytes = values.iter().map(|&value| (value as u16).to_be_bytes());
            let bytes = bytes.flat_map(|pair| pair.into_iter().skip(usize::from(!is_wide)));
            Ok(rows.write_all(&Vec::from_iter(bytes))?)
        })
    })
}

/// Every `step`th pixel of the first `channels`.
fn subsampled(image: &Image, channels: usize, step: usize) -> Result<Vec<Vec<f32>>> {
    let mut kept = vec![Vec::new(); channels];
    for_bands(image, |band, pixels| {
        for (kept, plane) in kept.iter_mut().zip(pixels.chunks_exact(band.count())) {
            let rows = band.range(1).zip(plane.chunks_exact(band.size[2]));
            kept.extend(rows.filter(|(y, _)| y % step == 0).flat_map(|r| r.1.iter().step_by(step)));
        }
        Ok(())
    })?;
    Ok(kept)
}

/// Spreads the values over 0 to 255.
fn stretch(values: &mut [f32]) {
    let (mut sorted, skipped) = (values.to_vec(), (values.len() as f64 * SATURATED) as usize);
    let [low, high] = [skipped, values.len() - 1 - skipped]
        .map(|rank| *sorted.select_nth_unstable_by(rank, f32::total_cmp).1);
    let span = (high - low).max(f32::MIN_POSITIVE);
    values.iter_mut().for_each(|value| *value = ((*value - low) / span).clamp(0.0, 1.0) * 255.0);
}

/// Three channels are shown as red, green and blue. Of any other number, the first is shown grey.
pub(crate) fn overlay(
    image: &Image,
    labels: &Image,
    classes: &[Class],
    out: &mut dyn Write,
) -> Result<()> {
    let [_, height, width] = image.extent.frame();
    let step = height.max(width).div_ceil(LONGEST_SIDE);
    let mut shown = subsampled(image, if image.extent.channels == 3 { 3 } else { 1 }, step)?;
    shown.iter_mut().for_each(|channel| stretch(channel));
    let mut bytes = Vec::new();
    for (at, &label) in subsampled(labels, 1, step)?[0].iter().enumerate() {
        let class = classes.iter().position(|class| f32::from(class.value) == label).unwrap_or(0);
        let color = classes[class].color.unwrap_or(PALETTE[class % PALETTE.len()]);
        let blend = |(tint, channel): (u8, &Vec<f32>)| {
            (channel[at] * (1.0 - OPACITY) + f32::from(tint) * OPACITY).round() as u8
        };
        bytes.extend(color.into_iter().zip(shown.iter().cycle()).map(blend));
    }
    let size = [height, width].map(|side| side.div_ceil(step));
    encode(out, size, (ColorType::Rgb, BitDepth::Eight), |rows| Ok(rows.write_all(&bytes)?))
}
