//! WebP files, lossy or lossless, and their animations.

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::{canvas, corrupt};
use crate::prelude::*;

/// `[frames, height, width, channels]`. Alpha is added or dropped if `channels` asks for that.
pub(super) fn decode(file: &[u8], channels: Dim, max_frames: usize) -> Result<Value> {
    ensure!(channels != Some(1), "'channels' must be 0, 3 or 4 for a WebP file");
    let mut decoder =
        WebPDecoder::new(Cursor::new(file)).map_err(|error| corrupt("WebP", error))?;
    let ((width, height), is_animated) = (decoder.dimensions(), decoder.is_animated());
    let frames = if is_animated { max_frames.min(decoder.num_frames() as usize) } else { 1 };
    let shape = |depth| [frames, height as usize, width as usize, depth];
    let stored = if decoder.has_alpha() { 4 } else { 3 };
    let mut image = canvas(DType::U8, shape(stored))?;
    for frame in image.bytes_mut()?.chunks_mut(height as usize * width as usize * stored) {
        let read = if is_animated {
            decoder.read_frame(frame).map(drop)
        } else {
            decoder.read_image(frame)
        };
        read.map_err(|error| corrupt("WebP", error))?;
    }
    // TensorFlow gives every animation an alpha channel.
    let wanted = channels.unwrap_or(if is_animated { 4 } else { stored });
    if wanted == stored {
        return Ok(image);
    }
    let mut converted = canvas(DType::U8, shape(wanted))?;
    for (to, from) in converted.bytes_mut()?.chunks_mut(wanted).zip(image.bytes()?.chunks(stored)) {
        to[..3].copy_from_slice(&from[..3]);
        to[3..].fill(u8::MAX);
    }
    Ok(converted)
}
