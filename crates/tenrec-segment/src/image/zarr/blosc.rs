//! Blosc, which shuffles the bytes of each block of a chunk and hands it to another compressor.
//!
//! Its crates all wrap the C library, so the container and its own small codec are read here.

use std::io::{self, Read};

use flate2::bufread::ZlibDecoder;
use tenrec::Result;
use tenrec_core::{bail, ensure, err, try_filled};

use super::codec::{truncated, zstandard};

const HEADER_BYTES: usize = 16;
const SHUFFLED: u8 = 1;
const UNCOMPRESSED: u8 = 2;
const BIT_SHUFFLED: u8 = 4;
const UNSPLIT: u8 = 16;

fn number(bytes: &[u8], at: usize) -> Result<usize> {
    let bytes = bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(truncated)?;
    Ok(u32::from_le_bytes(*bytes) as usize)
}

pub(super) fn decode(bytes: &[u8], limit: usize) -> Result<Vec<u8>> {
    let (len, block_len) = (number(bytes, 4)?, number(bytes, 8)?);
    let (version, flags, width) = (bytes[0], bytes[2], usize::from(bytes[3]));
    ensure!(version <= 2, Unimplemented, "version {version} of Blosc's format is not supported");
    ensure!(len <= limit && block_len > 0 && width > 0, DataLoss, "its Blosc header is wrong");
    if flags & UNCOMPRESSED != 0 {
        return Ok(bytes.get(HEADER_BYTES..HEADER_BYTES + len).ok_or_else(truncated)?.to_vec());
    }
    let (mut decoded, mut shuffled) = (try_filled(0, len)?, try_filled(0, block_len.min(len))?);
    for (index, block) in decoded.chunks_mut(block_len).enumerate() {
        // A whole block may have a stream for each byte of an element.
        let is_split = flags & UNSPLIT == 0 && width <= 16 && block_len / width >= 128;
        let streams = if is_split && block.len() == block_len { width } else { 1 };
        let (mut at, shuffled) =
            (number(bytes, HEADER_BYTES + 4 * index)?, &mut shuffled[..block.len()]);
        for stream in shuffled.chunks_mut(block.len() / streams) {
            let len = number(bytes, at)?;
            decompress(flags >> 5, bytes[at + 4..].get(..len).ok_or_else(truncated)?, stream)?;
            at += 4 + len;
        }
        block.copy_from_slice(shuffled);
        unshuffle(flags, width, shuffled, block);
    }
    Ok(decoded)
}

fn decompress(compressor: u8, from: &[u8], to: &mut [u8]) -> Result<()> {
    let len = match compressor {
        _ if from.len() == to.len() => {
            to.copy_from_slice(from);
            to.len()
        }
        0 => blosclz(from, to).ok_or_else(|| err!(DataLoss, "a BloscLZ stream is wrong"))?,
        1 => lz4_flex::block::decompress_into(from, to).map_err(io::Error::other)?,
        2 => snap::raw::Decoder::new().decompress(from, to).map_err(io::Error::other)?,
        3 => ZlibDecoder::new(from).read_exact(to).map(|()| to.len())?,
        4 => zstandard(from)?.read_exact(to).map(|()| to.len())?,
        _ => bail!(Unimplemented, "Blosc's compressor {compressor} is not supported"),
    };
    if len == to.len() { Ok(()) } else { Err(truncated()) }
}

/// Literals and matches, each after a control byte. Gives the length of the result.
fn blosclz(mut from: &[u8], to: &mut [u8]) -> Option<usize> {
    const FARTHEST_NEAR: usize = 8191;
    let next = |from: &mut &[u8]| from.split_off_first().map(|&byte| usize::from(byte));
    let (mut control, mut at) = (next(&mut from)? & 31, 0);
    loop {
        if control < 32 {
            to.get_mut(at..=at + control)?.copy_from_slice(from.split_off(..=control)?);
            at += control + 1;
        } else {
            let (mut len, mut more) = ((control >> 5) + 2, control >> 5 == 7);
            while more {
                let byte = next(&mut from)?;
                (len, more) = (len + byte, byte == 255);
            }
            let mut distance = (control & 31) << 8 | next(&mut from)?;
            if distance == FARTHEST_NEAR {
                distance += next(&mut from)? << 8 | next(&mut from)?;
            }
            // The match may overlap what it writes.
            let span = to.get_mut(at.checked_sub(distance + 1)?..at + len)?;
            (0..len).for_each(|byte| span[byte + distance + 1] = span[byte]);
            at += len;
        }
        let Some(byte) = next(&mut from) else { return Some(at) };
        control = byte;
    }
}

/// `from` has each byte or bit of all elements together. What is left over was not moved.
fn unshuffle(flags: u8, width: usize, from: &[u8], to: &mut [u8]) {
    let (count, elements) = (to.len() / width, to.chunks_exact_mut(width).enumerate());
    if flags & SHUFFLED != 0 {
        for (index, element) in elements {
            element.iter_mut().zip(0..).for_each(|(to, byte)| *to = from[byte * count + index]);
        }
    } else if flags & BIT_SHUFFLED != 0 && count.is_multiple_of(8) {
        for (index, element) in elements {
            for (to, byte) in element.iter_mut().zip(0..) {
                let bit =
                    |bit: usize| from[((8 * byte + bit) * count + index) / 8] >> (index % 8) & 1;
                *to = (0..8).fold(0, |all, at| all | bit(at) << at);
            }
        }
    }
}
