//! The chain of directories, each of which describes one page with tagged values.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::rc::Rc;

use tenrec::{Error, Result};
use tenrec_core::{ensure, err, try_filled};

use crate::files;

pub(super) mod tag {
    pub const SUBFILE_TYPE: u16 = 254;
    pub const OLD_SUBFILE_TYPE: u16 = 255;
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
    pub const SOFTWARE: u16 = 305;
    pub const PREDICTOR: u16 = 317;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTES: u16 = 325;
    pub const CHILDREN: u16 = 330;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
    pub const DEPTH: u16 = 32997;
    pub const OLYMPUS_INI: u16 = 33471;
    pub const METAMORPH_SETTINGS: u16 = 33628;
    pub const METAMORPH_PLANES: u16 = 33629;
    pub const FLUOVIEW: u16 = 34361;
    pub const LSM: u16 = 34412;
    pub const NDPI: u16 = 65420;
}

/// The types of a tag's values.
pub(super) mod kind {
    pub const BYTE: u16 = 1;
    pub const TEXT: u16 = 2;
    pub const SHORT: u16 = 3;
    pub const LONG: u16 = 4;
    pub const RATIO: u16 = 5;
    pub const UNDEFINED: u16 = 7;
    pub const OFFSET: u16 = 13;
    pub const LONG8: u16 = 16;
    pub const OFFSET8: u16 = 18;
}

/// Of one directory. Each may take as much memory as the file is long.
const MAX_TEXTS: usize = 8;
const MAX_CHILDREN: usize = 64;

pub(super) fn truncated() -> Error {
    err!(DataLoss, "the file is truncated: it refers to bytes beyond its end")
}

/// A file, and how it stores numbers.
pub(super) struct Reader {
    file: File,
    pub len: u64,
    pub is_big_endian: bool,
    /// The bytes of an offset: 4, or 8 in a BigTIFF.
    word: usize,
}

impl Reader {
    pub fn new(file: File) -> Result<Rc<Reader>> {
        let len = file.metadata()?.len();
        let reader = Reader { file, len, is_big_endian: false, word: 4 };
        let start = reader.bytes(0, 4)?;
        ensure!(super::is_tiff(&start), "it is not a TIFF file");
        let word = if start.contains(&43) { 8 } else { 4 };
        Ok(Rc::new(Reader { is_big_endian: start[0] == b'M', word, ..reader }))
    }

    pub fn bytes(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if offset.saturating_add(len) > self.len {
            return Err(truncated());
        }
        let mut bytes = try_filled(0, len as usize)?;
        (&self.file).seek(SeekFrom::Start(offset))?;
        (&self.file).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }

    pub fn number_at(&self, offset: u64, width: usize) -> Result<u64> {
        self.bytes(offset, width as u64).map(|bytes| self.number(&bytes))
    }

    /// `count` numbers of 32 bits.
    pub fn longs(&self, offset: u64, count: u64) -> Result<Vec<u64>> {
        let bytes = self.bytes(offset, count.saturating_mul(4))?;
        Ok(bytes.chunks_exact(4).map(|bytes| self.number(bytes)).collect())
    }

    pub fn directories(self: &Rc<Reader>) -> Result<Vec<Directory>> {
        let (word, mut seen, mut directories) = (self.word, HashSet::new(), Vec::new());
        let mut next = self.number_at(word as u64, word)?;
        while next != 0 {
            ensure!(seen.insert(next), DataLoss, "the file is damaged: its pages form a loop");
            let (directory, link) = self.directory(next)?;
            directories.push(directory);
            next = self.number_at(link, word)?;
        }
        ensure!(!directories.is_empty(), DataLoss, "the file holds no image");
        // Such offsets have wrapped around. ImageJ's large files have a single directory.
        ensure!(
            word == 8 || self.len >> 32 == 0 || directories.len() == 1,
            Unimplemented,
            "the file is larger than 4 GiB but no BigTIFF: convert it to OME-TIFF or OME-Zarr"
        );
        Ok(directories)
    }

    /// The directory at `offset`, and where the offset of the next lies.
    fn directory(self: &Rc<Reader>, offset: u64) -> Result<(Directory, u64)> {
        let (word, mut values, mut blobs) = (self.word, HashMap::new(), Vec::new());
        let count_width = if word == 8 { 8 } else { 2 };
        let len = self.number_at(offset, count_width)?.saturating_mul(4 + 2 * word as u64);
        let start = offset + count_width as u64;
        let entries = self.bytes(start, len)?;
        for (entry, at) in entries.chunks_exact(4 + 2 * word).zip((start..).step_by(4 + 2 * word)) {
            let (tag, count) = (self.number(&entry[..2]) as u16, self.number(&entry[4..4 + word]));
            let (kind, inline) = (self.number(&entry[2..4]) as u16, &entry[4 + word..]);
            let (width, parts) = match kind {
                kind::BYTE | kind::TEXT | kind::UNDEFINED => (1, 1),
                kind::SHORT => (2, 1),
                kind::LONG | kind::OFFSET => (4, 1),
                kind::RATIO => (4, 2),
                kind::LONG8 | kind::OFFSET8 => (8, 1),
                _ => continue,
            };
            let len = count.saturating_mul(width as u64 * parts);
            // Zeiss puts two depths elsewhere, although they would fit.
            let is_misplaced =
                (tag, kind, count) == (tag::BITS, kind::SHORT, 2) && inline[..2] != inline[2..4];
            let is_misplaced = is_misplaced && self.number(inline) + len <= self.len;
            let is_inline = len <= word as u64 && !is_misplaced;
            let offset = if is_inline { at + 4 + word as u64 } else { self.number(inline) };
            let is_text = matches!(tag, tag::DESCRIPTION | tag::SOFTWARE) || kind == kind::TEXT;
            if is_text || tag > tag::SAMPLE_FORMAT && tag != tag::DEPTH {
                blobs.push(Blob { tag, offset, count, len });
                continue;
            }
            let bytes =
                if is_inline { inline[..len as usize].to_vec() } else { self.bytes(offset, len)? };
            values.insert(tag, bytes.chunks_exact(width).map(|bytes| self.number(bytes)).collect());
        }
        Ok((Directory { reader: self.clone(), offset, values, blobs }, start + len))
    }
}

/// A text or a maker's own tag. They can be large, and are read only on demand.
#[derive(Clone, Copy)]
pub(super) struct Blob {
    tag: u16,
    pub offset: u64,
    pub count: u64,
    len: u64,
}

pub(super) struct Directory {
    pub reader: Rc<Reader>,
    pub offset: u64,
    /// A ratio is two numbers.
    values: HashMap<u16, Vec<u64>>,
    blobs: Vec<Blob>,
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

    pub fn blob(&self, tag: u16) -> Option<Blob> {
        self.blobs.iter().copied().find(|blob| blob.tag == tag)
    }

    pub fn bytes(&self, tag: u16) -> Result<Vec<u8>> {
        self.blob(tag).map_or(Ok(Vec::new()), |blob| self.reader.bytes(blob.offset, blob.len))
    }

    /// A directory may have a tag twice, as Micro-Manager's has two descriptions.
    pub fn texts(&self, tag: u16) -> Result<Vec<String>> {
        let text = |blob: &Blob| {
            let bytes = self.reader.bytes(blob.offset, blob.len)?;
            Ok(files::lenient_text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()))
        };
        self.blobs.iter().filter(|blob| blob.tag == tag).take(MAX_TEXTS).map(text).collect()
    }

    /// Height, width and samples.
    pub fn shape(&self) -> [usize; 3] {
        let size = |tag, default| self.number(tag).unwrap_or(default) as usize;
        [size(tag::HEIGHT, 0), size(tag::WIDTH, 0), size(tag::SAMPLES, 1)]
    }

    /// The pages that hang from this one, except the smaller ones of a pyramid.
    pub fn children(&self) -> Vec<Directory> {
        let offsets = self.numbers(tag::CHILDREN).iter().take(MAX_CHILDREN);
        let children = offsets.filter_map(|&offset| Some(self.reader.directory(offset).ok()?.0));
        children.filter(|child| child.shape()[1] >= self.shape()[1]).collect()
    }

    pub fn is_planar(&self) -> bool {
        self.number(tag::PLANAR) == Some(2)
    }

    /// Whether it is marked as a smaller copy of another page, or as its mask.
    pub fn is_reduced(&self) -> bool {
        self.number(tag::SUBFILE_TYPE).is_some_and(|flags| flags & 0b101 != 0)
            || self.number(tag::OLD_SUBFILE_TYPE) == Some(2)
    }

    /// The samples that are alpha. The tag says what the last ones are, and 1 and 2 are its kinds.
    pub fn alpha(&self) -> Vec<usize> {
        let (samples, extras) = (self.shape()[2], self.numbers(tag::EXTRA_SAMPLES));
        let colours = samples.saturating_sub(extras.len()).max(1);
        (colours..samples).filter(|at| matches!(extras[at - colours], 1 | 2)).collect()
    }
}
