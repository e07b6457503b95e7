//! A Zarr array: a grid of chunks, each in a file of its own or with others in a shard.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenrec::{Code, Result};
use tenrec_core::{ensure, try_filled};

use super::codec::{Codec, truncated};
use super::{Series, has_plane};
use crate::image::sample::Sample;
use crate::workers::in_parallel;
use crate::{Region, files};

/// What the chunks that are decoded at once may take, unless one alone is larger.
const DECODED_BYTES: usize = 128 << 20;
/// Room for the headers and checksums of codecs.
const SLACK_BYTES: usize = 4096;

pub(in crate::image) struct Array {
    pub(super) folder: PathBuf,
    pub(super) keys: Keys,
    pub(super) shape: Vec<usize>,
    pub(super) chunk: Vec<usize>,
    pub(super) shards: Option<Shards>,
    /// The dimensions within a chunk, from the slowest.
    pub(super) order: Vec<usize>,
    pub(super) sample: Sample,
    pub(super) is_big_endian: bool,
    /// In the order of writing.
    pub(super) codecs: Vec<Codec>,
    /// The value throughout a chunk that was not written.
    pub(super) fill: f32,
    /// The dimensions that are Y and X.
    pub(super) plane: [usize; 2],
}

/// How a file is named: `c/0/1` has a prefix and is nested, and `0.1` is neither.
#[derive(Clone, Copy)]
pub(super) struct Keys {
    pub is_prefixed: bool,
    pub is_nested: bool,
}

pub(super) struct Shards {
    /// The chunks of a shard along each dimension.
    pub counts: Vec<usize>,
    pub has_checksum: bool,
    pub is_index_first: bool,
}

/// Those of the shards that one read has met. Each has an offset and a length for every chunk.
type Indexes = Mutex<HashMap<PathBuf, Arc<Vec<u8>>>>;

impl Array {
    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(super) fn into_series(mut self, letters: &str) -> Result<Series> {
        let fits = letters.len() == self.rank() && has_plane(letters);
        ensure!(fits, DataLoss, "the axes {letters} do not fit an image of {:?}", self.shape);
        self.plane = ['Y', 'X'].map(|letter| letters.find(letter).unwrap_or_default());
        Ok(Series::new(letters.chars().zip(self.shape.iter().copied()).collect(), self))
    }

    /// The index of a plane's first element.
    fn corner(&self, mut plane: usize) -> Vec<usize> {
        let mut index = vec![0; self.rank()];
        for axis in (0..self.rank()).rev().filter(|axis| !self.plane.contains(axis)) {
            (plane, index[axis]) = (plane / self.shape[axis], plane % self.shape[axis]);
        }
        index
    }

    /// How many planes that lie `stride` apart share a chunk.
    pub fn chunk_depth(&self, stride: usize) -> usize {
        let axis = self.corner(stride).iter().position(|&at| at == 1);
        axis.map_or(1, |axis| self.chunk[axis].min(self.shape[axis]))
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk.iter().product::<usize>() * self.sample.bits / 8
    }

    /// Fills `pixels` with the region's rectangle of each plane. No chunk is decoded twice.
    pub fn read(
        &self,
        planes: impl Iterator<Item = usize>,
        region: Region,
        pixels: &mut [f32],
        threads: usize,
    ) -> Result<()> {
        let (mut strides, mut stride) = (vec![0; self.rank()], 1);
        for &axis in self.order.iter().rev() {
            (strides[axis], stride) = (stride, stride * self.chunk[axis]);
        }
        // For each layer of chunks, its planes and where they start in a chunk.
        let mut layers = BTreeMap::<Vec<usize>, Vec<_>>::new();
        for (plane, to) in planes.zip(pixels.chunks_exact_mut(region.size[1] * region.size[2])) {
            let index = self.corner(plane);
            let start =
                (0..self.rank()).map(|a| index[a] % self.chunk[a] * strides[a]).sum::<usize>();
            let cell = index.iter().zip(&self.chunk).map(|(at, size)| at / size).collect();
            layers.entry(cell).or_default().push((start, Mutex::new(to)));
        }
        let ([y, x], indexes) = (self.plane, Indexes::default());
        let [height, width] = self.plane.map(|axis| self.chunk[axis]);
        let cells = |axis, size| region.start[axis] / size..region.range(axis).end.div_ceil(size);
        let grid =
            Vec::from_iter(cells(1, height).flat_map(|y| cells(2, width).map(move |x| [y, x])));
        let chunks = layers.iter().flat_map(|layer| grid.iter().map(move |&place| (layer, place)));
        let threads = threads.min(DECODED_BYTES / self.chunk_bytes()).max(1);
        let copied = in_parallel(threads, chunks, |((cell, planes), place)| {
            let mut cell = cell.clone();
            [cell[y], cell[x]] = place;
            let bytes = self.decoded(&cell, &indexes)?;
            let (top, left) = (place[0] * height, place[1] * width);
            let rows = region.start[1].max(top)..region.range(1).end.min(top + height);
            let columns = region.start[2].max(left)..region.range(2).end.min(left + width);
            for (start, plane) in planes {
                let mut plane = plane.lock();
                for row in rows.clone() {
                    let at = region.index_of([region.start[0], row, columns.start]);
                    let first =
                        start + (row - top) * strides[y] + (columns.start - left) * strides[x];
                    let to = &mut plane[at..at + columns.len()];
                    match &bytes {
                        Some(bytes) => self.sample.convert(bytes, first, strides[x], to),
                        None => to.fill(self.fill),
                    }
                }
            }
            Ok(())
        });
        copied.map(drop)
    }

    /// Little-endian, or `None` if it was not written.
    fn decoded(&self, cell: &[usize], indexes: &Indexes) -> Result<Option<Vec<u8>>> {
        let count = |axis: usize| self.shards.as_ref().map_or(1, |shards| shards.counts[axis]);
        let parts = cell.iter().enumerate().map(|(axis, at)| (at / count(axis)).to_string());
        let parts =
            Vec::from_iter(self.keys.is_prefixed.then(|| "c".into()).into_iter().chain(parts));
        let key = parts.join(if self.keys.is_nested { "/" } else { "." });
        let decode = || {
            let Some(mut bytes) = self.stored(&self.folder.join(&key), cell, indexes)? else {
                return Ok(None);
            };
            let wanted = self.chunk_bytes();
            for codec in self.codecs.iter().rev() {
                bytes = codec.decode(bytes, wanted + SLACK_BYTES)?;
            }
            ensure!(bytes.len() == wanted, DataLoss, "it has {} bytes, not {wanted}", bytes.len());
            if self.is_big_endian {
                self.sample.swap_bytes(&mut bytes);
            }
            Ok(Some(bytes))
        };
        decode().map_err(|error| error.within(format!("chunk {key} cannot be read")))
    }

    fn stored(&self, path: &Path, cell: &[usize], indexes: &Indexes) -> Result<Option<Vec<u8>>> {
        let mut file = match files::open(path) {
            // A link that leads nowhere is a chunk that has not been fetched.
            Err(error) if error.code() == Code::NotFound && !path.is_symlink() => return Ok(None),
            file => file?,
        };
        let Some(shards) = &self.shards else {
            let len = file.metadata()?.len();
            return self.part(&mut file, 0, len).map(Some);
        };
        let known = indexes.lock().get(path).cloned();
        let index = known.map_or_else(|| shards.index(&mut file).map(Arc::new), Ok)?;
        indexes.lock().insert(path.into(), index.clone());
        let entry = cell.iter().zip(&shards.counts).fold(0, |entry, (at, n)| entry * n + at % n);
        match [0, 1].map(|half| u64::from_le_bytes(index.as_chunks().0[2 * entry + half])) {
            [u64::MAX, u64::MAX] => Ok(None),
            [offset, len] => self.part(&mut file, offset, len).map(Some),
        }
    }

    fn part(&self, file: &mut File, offset: u64, len: u64) -> Result<Vec<u8>> {
        let is_plausible = len <= 2 * self.chunk_bytes() as u64 + SLACK_BYTES as u64;
        ensure!(is_plausible, DataLoss, "it has {len} bytes, far more than its pixels");
        read_at(file, offset, len)
    }
}

impl Shards {
    fn index(&self, file: &mut File) -> Result<Vec<u8>> {
        let len =
            16 * self.counts.iter().product::<usize>() as u64 + 4 * u64::from(self.has_checksum);
        let last = file.metadata()?.len().checked_sub(len).ok_or_else(truncated)?;
        let index = read_at(file, if self.is_index_first { 0 } else { last }, len)?;
        if self.has_checksum { Codec::Checksum.decode(index, 0) } else { Ok(index) }
    }
}

fn read_at(file: &mut File, offset: u64, len: u64) -> Result<Vec<u8>> {
    if offset.saturating_add(len) > file.metadata()?.len() {
        return Err(truncated());
    }
    let mut bytes = try_filled(0, len as usize)?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.read_exact(&mut bytes).map(|()| bytes)?)
}
