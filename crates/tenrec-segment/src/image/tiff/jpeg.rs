//! Strips and tiles that are JPEG streams.

use std::io::{self, Read};

use libjpeg_turbo_rs::{DctMethod, DecodeLimits, Decoder, PixelFormat};
use tenrec::Result;
use tenrec_core::ensure;

use super::directory::{Directory, tag};
use crate::image::sample::Sample;

const START: &[u8] = b"\xff\xd8";
const END: &[u8] = b"\xff\xd9";
/// Adobe's marker for components that are not YCbCr. A stream's own marker overrules it.
const UNTRANSFORMED: &[u8] = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0";
/// A stream is decoded whole.
const MAX_PIXELS: u64 = 1 << 27;

#[derive(Clone)]
pub(super) struct Jpeg {
    /// The markers that go before each stream's own.
    head: Vec<u8>,
}

impl Jpeg {
    pub fn new(directory: &Directory, sample: Sample) -> Result<Jpeg> {
        let (bits, photometric) = (sample.bits, directory.number(tag::PHOTOMETRIC));
        ensure!(bits == 8, Unimplemented, "JPEG compression of {bits} bits is not supported");
        let is_split = photometric == Some(6) && directory.is_planar() && directory.shape()[2] > 1;
        ensure!(!is_split, Unimplemented, "YCbCr colour in separate planes is not supported");
        let [height, width, _] = directory.shape().map(|size| size as u64);
        let rows = directory.number(tag::ROWS_PER_STRIP).map_or(height, |rows| rows.min(height));
        ensure!(
            directory.number(tag::TILE_WIDTH).is_some() || rows * width <= MAX_PIXELS,
            Unimplemented,
            "a JPEG strip of more than {MAX_PIXELS} pixels is not supported: use tiles"
        );
        let tables = directory.bytes(tag::JPEG_TABLES)?;
        let tables = tables.strip_prefix(START).unwrap_or_default();
        let colours = if photometric == Some(6) { &[] } else { UNTRANSFORMED };
        Ok(Jpeg { head: [START, colours, tables.strip_suffix(END).unwrap_or(tables)].concat() })
    }

    /// The rows of a chunk of this shape, of which the last strip may have fewer.
    pub fn decode(&self, mut stored: impl Read, shape: [usize; 3]) -> io::Result<Vec<u8>> {
        let (mut stream, [height, width, samples]) = (self.head.clone(), shape);
        stored.read_exact(&mut [0; START.len()])?;
        stored.read_to_end(&mut stream)?;
        let limits = DecodeLimits { max_pixels: MAX_PIXELS, ..DecodeLimits::default() };
        let decoder = Decoder::new_with_limits(&stream, limits).map_err(io::Error::other)?;
        let header = decoder.header();
        let found = [header.height.into(), header.width.into(), header.components.len()];
        let format = match found[2] {
            1 => PixelFormat::Grayscale,
            4 => PixelFormat::Cmyk,
            _ => PixelFormat::Rgb,
        };
        if found[1..] != [width, samples] || samples != format.bytes_per_pixel() {
            let cause =
                format!("a JPEG stream of {found:?} stands for [{height}, {width}, {samples}]");
            return Err(io::Error::other(cause));
        }
        let decoder = decoder.with_dct_method(DctMethod::IsLow).with_output_format(format);
        Ok(decoder.with_stop_on_warning(true).decode_image().map_err(io::Error::other)?.into_vec())
    }
}
