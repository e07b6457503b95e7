//! Compressions and predictors.

use std::io::{self, BufRead, Read};

use flate2::bufread::ZlibDecoder;
use ruzstd::decoding::StreamingDecoder;
use tenrec::Result;
use tenrec_core::bail;
use weezl::{BitOrder, LzwStatus};

use crate::image::sample::{Kind, Sample};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstandard,
    Jpeg,
}

impl Compression {
    pub fn of(code: u64) -> Result<Compression> {
        let name = match code {
            1 => return Ok(Compression::None),
            5 => return Ok(Compression::Lzw),
            8 | 32946 => return Ok(Compression::Deflate),
            32773 => return Ok(Compression::PackBits),
            7 => return Ok(Compression::Jpeg),
            34926 | 50000 => return Ok(Compression::Zstandard),
            2..=4 => "fax".into(),
            6 => "old-style JPEG".into(),
            32809 => "ThunderScan".into(),
            34676 | 34677 => "LogLuv".into(),
            34887 => "LERC".into(),
            22610 | 34934 => "JPEG XR".into(),
            50002 | 52546 => "JPEG XL".into(),
            33003 | 33005 | 34712 => "JPEG 2000".into(),
            34925 => "LZMA".into(),
            34927 | 50001 => "WebP".into(),
            _ => format!("number {code}"),
        };
        bail!(Unimplemented, "{name} compression is not supported: use deflate, LZW or Zstandard")
    }

    /// No more bytes than this are packed into one.
    pub fn best_ratio(self) -> u64 {
        match self {
            Compression::None => 1,
            Compression::Zstandard | Compression::Jpeg => 1 << 16,
            _ => 4096,
        }
    }

    /// JPEG is no stream of bytes, and has [its own decoder](super::jpeg).
    pub fn decoder<'a>(self, mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Compression::None | Compression::Jpeg => Box::new(input),
            Compression::Deflate => Box::new(ZlibDecoder::new(input)),
            Compression::Lzw => {
                // A stream starts with the code 256, whose low bits came first before TIFF 6.
                let decoder = match input.fill_buf()?.first() {
                    Some(0) => weezl::decode::Decoder::new(BitOrder::Lsb, 8),
                    _ => weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8),
                };
                Box::new(Lzw { input, decoder })
            }
            Compression::PackBits => Box::new(PackBits { input, left: 0, repeated: None }),
            Compression::Zstandard => {
                Box::new(StreamingDecoder::new(input).map_err(io::Error::other)?)
            }
        })
    }
}

struct Lzw<R> {
    input: R,
    decoder: weezl::decode::Decoder,
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = self.decoder.decode_bytes(self.input.fill_buf()?, to);
            self.input.consume(step.consumed_in);
            // What follows the last pixel may lack its end code, and is no concern of ours.
            if step.consumed_out > 0 {
                return Ok(step.consumed_out);
            }
            match step.status.map_err(io::Error::other)? {
                LzwStatus::Ok => {}
                LzwStatus::NoProgress if step.consumed_in > 0 => {}
                LzwStatus::NoProgress | LzwStatus::Done => return Ok(0),
            }
        }
    }
}

struct PackBits<R> {
    input: R,
    /// Of the current run.
    left: usize,
    repeated: Option<u8>,
}

impl<R: Read> Read for PackBits<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let mut next = || {
                let mut byte = [0];
                self.input.read_exact(&mut byte).map(|()| byte[0])
            };
            (self.left, self.repeated) = match usize::from(next()?) {
                literal @ ..128 => (literal + 1, None),
                128 => (0, None),
                run => (257 - run, Some(next()?)),
            };
        }
        let len = self.left.min(to.len());
        match self.repeated {
            Some(byte) => to[..len].fill(byte),
            None => self.input.read_exact(&mut to[..len])?,
        }
        self.left -= len;
        Ok(len)
    }
}

/// What a row holds in place of its samples.
#[derive(Clone, Copy)]
pub(super) enum Predictor {
    None,
    /// The difference from the pixel before.
    Horizontal,
    /// The highest byte of every sample, then the next, and so on, as differences.
    Float,
}

impl Predictor {
    pub fn of(code: Option<u64>, compression: Compression, sample: Sample) -> Result<Predictor> {
        Ok(match code {
            None | Some(1) => Predictor::None,
            Some(_) if !matches!(sample.bits, 8 | 16 | 32 | 64) => {
                bail!(Unimplemented, "a predictor for {} bits is not supported", sample.bits)
            }
            // A program that decompresses a file may leave the tag behind.
            _ if matches!(compression, Compression::None | Compression::Jpeg) => Predictor::None,
            Some(2) => Predictor::Horizontal,
            Some(3) if sample.kind == Kind::Float => Predictor::Float,
            Some(code) => bail!(Unimplemented, "predictor {code} is not supported"),
        })
    }

    /// Leaves the row's samples, little-endian. Those of one channel are `step` apart.
    pub fn undo(self, row: &mut [u8], sample: Sample, step: usize, is_big_endian: bool) {
        let width = sample.bits / 8;
        if let Predictor::Float = self {
            accumulate::<1>(row, step);
            let (planes, count) = (row.to_vec(), row.len() / width);
            for (at, byte) in row.iter_mut().enumerate() {
                *byte = planes[(width - 1 - at % width) * count + at / width];
            }
            return;
        }
        if is_big_endian {
            sample.swap_bytes(row);
        }
        match (self, width) {
            (Predictor::Horizontal, 1) => accumulate::<1>(row, step),
            (Predictor::Horizontal, 2) => accumulate::<2>(row, step),
            (Predictor::Horizontal, 4) => accumulate::<4>(row, step),
            (Predictor::Horizontal, _) => accumulate::<8>(row, step),
            _ => {}
        }
    }
}

/// Adds to each little-endian integer of `N` bytes the one that lies `step` before it.
fn accumulate<const N: usize>(row: &mut [u8], step: usize) {
    let integers = row.as_chunks_mut::<N>().0;
    let widened = |bytes: [u8; N]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    for at in step..integers.len() {
        let sum = widened(integers[at]).wrapping_add(widened(integers[at - step]));
        integers[at].copy_from_slice(&sum.to_le_bytes()[..N]);
    }
}
