//! Resizing, colour, boxes, and image and sound files.

mod backward;
#[cfg(feature = "image")]
mod codec;
mod color;
mod crop;
mod draw;
mod resize;
mod suppression;
mod suppression_steps;
mod taps;
mod warp;
mod wav;

use std::borrow::Cow;

pub(super) use resize::bilinear;

use crate::prelude::*;

pub(super) const OPS: &[&[Op]] = &[
    #[cfg(feature = "image")]
    codec::OPS,
    color::OPS,
    crop::OPS,
    draw::OPS,
    resize::OPS,
    suppression::OPS,
    warp::OPS,
    wav::OPS,
];

/// The height and width that an input holds, which must be positive.
pub(super) fn size_input(cx: &Infer<'_>, input: usize) -> Result<[Dim; 2]> {
    let (name, [length]) = (cx.call.input_name(input), cx.dims(input)?);
    ensure!(length.is_none_or(|length| length == 2), "'{name}' must hold a height and a width");
    let Some(size) = cx.ints(input)? else { return Ok([None; 2]) };
    ensure!(size.iter().all(|&side| side > 0), "'{name}' must be positive, but is {size:?}");
    Ok([Some(size[0] as usize), Some(size[1] as usize)])
}

fn check_boxes(coordinates: Dim) -> Result<()> {
    let coordinates = coordinates.unwrap_or(4);
    ensure!(coordinates == 4, "each box must have 4 coordinates, but has {coordinates}");
    Ok(())
}

/// Real numbers of any type, borrowed if they are float32 already.
fn to_f32s(value: &Value) -> Result<Cow<'_, [f32]>> {
    if value.dtype() == DType::F32 {
        return Ok(value.as_slice()?.into());
    }
    let mut numbers = try_with_capacity(value.count())?;
    match value.dtype() {
        DType::U8 => numbers.extend(value.bytes()?.iter().map(|&byte| f32::from(byte))),
        _ => numbers.extend(value.to_f64s()?.into_iter().map(|number| number as f32)),
    }
    Ok(numbers.into())
}
