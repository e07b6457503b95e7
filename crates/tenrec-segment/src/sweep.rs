//! Passing over an image of any size in bounded memory.
//!
//! The image is read in *blocks*, each with the halo that the features need. A block is cut into
//! *tiles*, which are computed in parallel, and its results are handed on before the next is read.

use std::array::from_fn;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenrec::{Code, Result, Tensor};
use tenrec_core::{try_filled, try_with_capacity};

use crate::workers::in_parallel;
use crate::{FeatureSet, Image, Region, Workers};

/// What a tile's features may take: in 2D they suit a core's cache, in 3D they must outweigh the
/// halo, and on a GPU they fit the smallest limit on a buffer.
const CPU_TILE_BYTES: [usize; 2] = [4 << 20, 10 << 20];
const GPU_TILE_BYTES: usize = 128 << 20;
/// A device that cannot hold a tile of this many pixels is given up on.
const SMALLEST_TILE: usize = 64;

/// The chunks of a flat result and of a deep one, where they fit.
const CHUNKS: [[usize; 3]; 2] = [[1, 1024, 1024], [64, 256, 256]];

/// Is told which share of the work is done, from any thread.
pub type Progress<'a> = &'a (dyn Fn(f64) + Sync);

pub(crate) struct Sweep<'a> {
    pub workers: &'a Workers,
    pub image: &'a Image,
    pub features: &'a FeatureSet,
    /// The size of each pixel's result.
    pub result_bytes: usize,
    /// What a block must be a multiple of, if results are stored in chunks.
    pub chunk: Option<[usize; 3]>,
    /// Whether anything in a region is of interest.
    pub is_wanted: &'a (dyn Fn(&Region) -> bool + Sync),
    pub progress: Progress<'a>,
}

/// Pixels as `[z, channel, y, x]`.
struct Block<'a> {
    region: Region,
    pixels: &'a [f32],
}

pub(crate) struct Tile<'a> {
    pub region: Region,
    sweep: &'a Sweep<'a>,
    block: &'a Block<'a>,
}

impl Sweep<'_> {
    /// Calls `compute` for each tile, and `finish` for each block with the results of its tiles.
    pub fn run<T: Send>(
        &self,
        compute: impl Fn(&Tile<'_>) -> Result<T> + Sync,
        mut finish: impl FnMut(Region, Vec<(Region, T)>) -> Result<()>,
    ) -> Result<()> {
        self.features.check_image(self.image)?;
        let (extent, halo) = (self.image.extent, self.features.halo());
        let whole = extent.region();
        // Blocks as deep as the image's chunks decode those only a few times.
        let deep = || chunk_size(self.workers, self.image, self.features, self.result_bytes);
        let chunk = self.chunk.or((self.image.chunk_depth() > 1).then(deep));
        // Neither a 3D filter nor a chunk reaches into the next frame.
        let is_deep = self.features.is_3d() || chunk.is_some_and(|chunk| chunk[0] > 1);
        let frame = if is_deep { extent.frame() } else { whole.size };
        let tile = self.tile_size(frame);
        let (done, mut buffer) = (AtomicUsize::new(0), Vec::new());
        let advance = |region: &Region| {
            let before = done.fetch_add(region.count(), Ordering::Relaxed);
            (self.progress)((before + region.count()) as f64 / whole.count() as f64);
        };
        for frame in whole.tiles(frame) {
            for core in frame.tiles(self.block_size(frame.size, tile, chunk)) {
                if !(self.is_wanted)(&core) {
                    advance(&core);
                    continue;
                }
                let region = core.grown(halo, &frame);
                let len = region.count().saturating_mul(extent.channels);
                if buffer.len() < len {
                    drop(buffer);
                    buffer = try_filled(0.0, len)?;
                }
                self.image.read(region, &mut buffer[..len], self.workers.threads)?;
                let block = Block { region, pixels: &buffer[..len] };
                let results =
                    in_parallel(self.workers.tiles_at_once(), core.tiles(tile), |tile| {
                        self.shrinking(&block, tile, &compute).inspect(|_| advance(&tile))
                    })?;
                finish(core, results.into_iter().flatten().collect())?;
            }
        }
        Ok(())
    }

    /// Computes a tile, in parts if the device has no room for all of it.
    fn shrinking<T>(
        &self,
        block: &Block<'_>,
        tile: Region,
        compute: &impl Fn(&Tile<'_>) -> Result<T>,
    ) -> Result<Vec<(Region, T)>> {
        let (mut waiting, mut results) = (vec![tile], Vec::new());
        while let Some(region) = waiting.pop() {
            if !(self.is_wanted)(&region) {
                continue;
            }
            if region.count() <= self.workers.largest_tile() {
                let can_shrink = region.count() > SMALLEST_TILE;
                match compute(&Tile { region, sweep: self, block }) {
                    Err(error) if error.code() == Code::ResourceExhausted && can_shrink => {
                        self.workers.largest_tile.fetch_min(region.count() - 1, Ordering::Relaxed);
                    }
                    result => {
                        results.push((region, result?));
                        continue;
                    }
                }
            }
            waiting.extend(region.halves());
        }
        Ok(results)
    }

    fn tile_size(&self, frame: [usize; 3]) -> [usize; 3] {
        let is_3d = self.features.is_3d();
        if let Some(edge) = self.workers.tile {
            return from_fn(|axis| if axis > 0 || is_3d { frame[axis].min(edge.get()) } else { 1 });
        }
        let bytes = match self.workers.is_cpu {
            true => CPU_TILE_BYTES[usize::from(is_3d)],
            false => GPU_TILE_BYTES,
        };
        let pixels = bytes / (self.features.count() * size_of::<f32>());
        // The shortest axis doubles, so the halo stays small. Slices of 2D work come last.
        let mut size = [1; 3];
        while size.iter().product::<usize>() * 2 <= pixels {
            let growing = (0..3).rev().filter(|&axis| size[axis] < frame[axis]);
            let Some(axis) = growing.min_by_key(|&axis| (axis == 0 && !is_3d, size[axis])) else {
                break;
            };
            size[axis] = frame[axis].min(size[axis] * 2);
        }
        size
    }

    /// As many tiles or chunks as fit, in whole rows and then whole slices, as files store them.
    fn block_size(
        &self,
        frame: [usize; 3],
        tile: [usize; 3],
        chunk: Option<[usize; 3]>,
    ) -> [usize; 3] {
        let (halo, pixel_bytes) = (self.features.halo(), 4 * self.image.extent.channels);
        let fits = |size: [usize; 3]| {
            let read: usize = (0..3).map(|a| frame[a].min(size[a] + 2 * halo[a])).product();
            let results = size.iter().product::<usize>().saturating_mul(self.result_bytes);
            read.saturating_mul(pixel_bytes).saturating_add(results) <= self.workers.block_bytes
        };
        let step = chunk.map_or(tile, |chunk| {
            let covering =
                from_fn(|axis| frame[axis].min(tile[axis].next_multiple_of(chunk[axis])));
            if fits(covering) { covering } else { chunk }
        });
        let mut size = step;
        for axis in (0..3).rev() {
            while size[axis] < frame[axis] {
                let mut larger = size;
                larger[axis] = frame[axis].min(size[axis] + step[axis]);
                if !fits(larger) {
                    return size;
                }
                size = larger;
            }
        }
        size
    }
}

/// A chunk of results that leaves most of a block for its halo and its neighbours.
pub(crate) fn chunk_size(
    workers: &Workers,
    image: &Image,
    features: &FeatureSet,
    result_bytes: usize,
) -> [usize; 3] {
    let depth = if features.is_3d() { image.extent.slices } else { image.chunk_depth() };
    let largest = [depth, image.extent.height, image.extent.width];
    let mut size = from_fn(|axis| CHUNKS[usize::from(depth > 1)][axis].min(largest[axis]));
    let pixels = workers.block_bytes / 4 / (4 * image.extent.channels + result_bytes);
    while size.iter().product::<usize>() > pixels.max(1) {
        size = Region::whole(size).halves().next().map_or([1; 3], |half| half.size);
    }
    size
}

impl Tile<'_> {
    fn with_halo(&self) -> Region {
        self.region.grown(self.sweep.features.halo(), &self.block.region)
    }

    /// Each channel with its halo, on the device.
    pub fn upload(&self) -> Result<Vec<Tensor>> {
        let Sweep { workers, features, .. } = self.sweep;
        let (Block { region: block, pixels }, region) = (self.block, self.with_halo());
        let (plane, mut rows) = (block.size[1] * block.size[2], try_with_capacity(region.count())?);
        let channel = |channel: usize| {
            rows.clear();
            for start in region.rows() {
                let planes_before = (start[0] - block.start[0]) * (features.channels - 1) + channel;
                let at = block.index_of(start) + planes_before * plane;
                rows.extend_from_slice(&pixels[at..at + region.size[2]]);
            }
            Tensor::new(region.size, &rows)?
                .in_context(&workers.context)
                .to_device(workers.device())
        };
        (0..features.channels).map(channel).collect()
    }

    /// `[features, z, y, x]`, of what [`upload`](Self::upload) gave.
    pub fn features(&self, channels: &[Tensor]) -> Result<Tensor> {
        let start = from_fn(|axis| self.region.start[axis] - self.with_halo().start[axis]);
        self.sweep.features.compute(channels, Region { start, size: self.region.size })
    }
}
