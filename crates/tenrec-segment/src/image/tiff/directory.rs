//! The chain of directories, each of which describes one page with tagged values.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use tenrec::{Error, Result};
use tenrec_core::{ensure, err, try_filled};
use tenrec_formats::decode_text;

pub(super) mod tag {
    pub const SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const DESCRIPTION: u16 = 270;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const SAMPLES: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTES: u16 = 279;
    pub const X_RESOLUTION: u16 = 282;
    pub const Y_RESOLUTION: u16 = 283;
    pub const PLANAR: u16 = 284;
    pub const RESOLUTION_UNIT: u16 = 296;
    pub const PREDICTOR: u16 = 317;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTES: u16 = 325;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const DEPTH: u16 = 32997;
}

/// The types of a tag's values.
pub(super) mod kind {
    pub const BYTE: u16 = 1;
    pub const TEXT: u16 = 2;
    pub const SHORT: u16 = 3;
    pub const LONG: u16 = 4;
    pub const RATIO: u16 = 5;
    pub const LONG8: u16 = 16;
}

pub(super) fn truncated() -> Error {
    err!(DataLoss, "the file is truncated: it refers to bytes beyond its end")
}

pub(super) struct Directory {
    pub is_big_endian: bool,
    /// A ratio is two numbers, and text is one per byte.
    values: HashMap<u16, Vec<u64>>,
}

impl Directory {
    pub fn numbers(&self, tag: u16) -> &[u64] {
        self.values.get(&tag).map_or(&[], Vec::as_slice)
    }

    pub fn number(&self, tag: u16) -> Option<u64> {
        self.numbers(tag).first().copied()
    }

    pub fn ratio(&self, tag: u16) -> Option<f64> {
        self.numbers(tag).first_chunk().map(|&[above, below]| above as f64 / below as f64)
    }

    /// UTF-8, or else Latin-1.
    pub fn text(&self, tag: u16) -> String {
        let bytes = self.numbers(tag).iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0);
        let bytes = Vec::from_iter(bytes);
        decode_text(&bytes).unwrap_or_else(|_| bytes.into_iter().map(char::from).collect())
    }
}

pub(super) struct Directories {
    file: File,
    len: u64,
    is_big_endian: bool,
    /// The bytes of an offset: 4, or 8 in a BigTIFF.
    word: usize,
    next: u64,
    seen: HashSet<u64>,
}

impl Directories {
    pub fn new(file: File, len: u64) -> Result<Directories> {
        let seen = HashSet::new();
        let mut chain = Directories { file, len, is_big_endian: false, word: 4, next: 0, seen };
        let start = chain.bytes(0, 4)?;
        (chain.is_big_endian, chain.word) =
            (start[0] == b'M', if start.contains(&43) { 8 } else { 4 });
        chain.next = chain.number_at(chain.word as u64, chain.word)?;
        Ok(chain)
    }

    fn bytes(&mut self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if offset.saturating_add(len) > self.len {
            return Err(truncated());
        }
        let mut bytes = try_filled(0, len as usize)?;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }

    fn number_at(&mut self, offset: u64, width: usize) -> Result<u64> {
        self.bytes(offset, width as u64).map(|bytes| self.number(&bytes))
    }

    pub fn next(&mut self, with_description: bool) -> Result<Option<Directory>> {
        let (start, word) = (self.next, self.word);
        if start == 0 {
            return Ok(None);
        }
        ensure!(self.seen.insert(start), DataLoss, "the file is damaged: its pages form a loop");
        let (count_width, entry_width) = (if word == 8 { 8 } else { 2 }, 4 + 2 * word);
        let len = self.number_at(start, count_width)?.saturating_mul(entry_width as u64);
        let entries = self.bytes(start + count_width as u64, len)?;
        self.next = self.number_at(start + count_width as u64 + len, word)?;
        let mut values = HashMap::new();
        for entry in entries.chunks_exact(entry_width) {
            let (tag, count) = (self.number(&entry[..2]) as u16, self.number(&entry[4..4 + word]));
            let (width, parts) = match self.number(&entry[2..4]) as u16 {
                kind::BYTE | kind::TEXT => (1, 1),
                kind::SHORT => (2, 1),
                kind::LONG => (4, 1),
                kind::RATIO => (4, 2),
                kind::LONG8 => (8, 1),
                _ => continue,
            };
            // Private tags and descriptions can be large.
            let is_standard = tag <= tag::SAMPLE_FORMAT || tag == tag::DEPTH;
            if !is_standard || tag == tag::DESCRIPTION && !with_description {
                continue;
            }
            let (len, inline) = (count.saturating_mul(width as u64 * parts), &entry[4 + word..]);
            let bytes = match len <= word as u64 {
                true => inline[..len as usize].to_vec(),
                false => self.bytes(self.number(inline), len)?,
            };
            values.insert(tag, bytes.chunks_exact(width).map(|bytes| self.number(bytes)).collect());
        }
        Ok(Some(Directory { is_big_endian: self.is_big_endian, values }))
    }
}
