//! The compressors of Zarr.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;
use serde_json::Value as Json;
use tenrec::Result;
use tenrec_core::{bail, ensure, err, try_filled, try_with_capacity};

use super::blosc;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Blosc,
    Checksum,
    Gzip,
    Lz4,
    Zlib,
    Zstandard,
}

impl Codec {
    pub fn named(name: &Json) -> Result<Codec> {
        Ok(match name.as_str().unwrap_or_default().trim_start_matches("numcodecs.") {
            "blosc" => Codec::Blosc,
            "crc32c" => Codec::Checksum,
            "gzip" => Codec::Gzip,
            "lz4" => Codec::Lz4,
            "zlib" => Codec::Zlib,
            "zstd" => Codec::Zstandard,
            _ => bail!(Unimplemented, "the codec {name} is not supported: use blosc, zstd or gzip"),
        })
    }

    /// The result has at most `limit` bytes.
    pub fn decode(self, mut bytes: Vec<u8>, limit: usize) -> Result<Vec<u8>> {
        match self {
            Codec::Blosc => blosc::decode(&bytes, limit),
            Codec::Gzip => read_all(MultiGzDecoder::new(&bytes[..]), limit),
            Codec::Zlib => read_all(ZlibDecoder::new(&bytes[..]), limit),
            Codec::Zstandard => read_all(zstandard(&bytes)?, limit),
            Codec::Checksum => {
                let (content, sum) = bytes.split_last_chunk().ok_or_else(truncated)?;
                ensure!(crc32c::crc32c(content).to_le_bytes() == *sum, DataLoss, "wrong checksum");
                bytes.truncate(content.len());
                Ok(bytes)
            }
            Codec::Lz4 => {
                let (len, block) = bytes.split_first_chunk().ok_or_else(truncated)?;
                let mut decoded = try_filled(0, limit.min(u32::from_le_bytes(*len) as usize))?;
                let len = lz4_flex::block::decompress_into(block, &mut decoded)
                    .map_err(io::Error::other)?;
                decoded.truncate(len);
                Ok(decoded)
            }
        }
    }
}

pub(super) fn truncated() -> tenrec::Error {
    err!(DataLoss, "it is truncated")
}

pub(super) fn zstandard(bytes: &[u8]) -> io::Result<impl Read> {
    StreamingDecoder::new(bytes).map_err(io::Error::other)
}

fn read_all(decoder: impl Read, limit: usize) -> Result<Vec<u8>> {
    let mut decoded = try_with_capacity(limit)?;
    decoder.take(limit as u64).read_to_end(&mut decoded)?;
    Ok(decoded)
}
