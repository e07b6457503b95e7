//! Putting the results of a block's tiles into a TIFF or an OME-Zarr.

use std::array::from_fn;
use std::path::Path;

use tenrec::{DType, Result};
use tenrec_core::{bail, try_filled};

use crate::image::ZarrWriter;
use crate::workers::in_parallel;
use crate::{Calibration, Extent, Image, Region, TiffWriter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Png,
    Tiff,
    Zarr,
}

impl Format {
    /// A name that promises another format is refused.
    pub fn of(path: &Path) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Ok(match extension.as_str() {
            "" | "tif" | "tiff" | "btf" | "tf2" | "tf8" => Format::Tiff,
            "png" => Format::Png,
            "zarr" => Format::Zarr,
            _ => bail!(
                "{}: a .{extension} file cannot be written: write a .tif or a .zarr",
                path.display()
            ),
        })
    }
}

/// Several results for each pixel of an image.
pub(crate) struct Output {
    writer: Writer,
    channels: usize,
    sample_bytes: usize,
}

enum Writer {
    /// With the number of one channel's slices that follow each other.
    Tiff(TiffWriter, usize),
    Zarr(ZarrWriter),
}

/// Each tile's region, and its results as the bytes of `[channel, z, y, x]`.
type Tiles<'a> = &'a [(Region, Vec<u8>)];

impl Output {
    /// With `is_stacked`, each channel's stack is a frame of its own.
    pub fn tiff(
        path: &Path,
        extent: Extent,
        dtype: DType,
        calibration: &Calibration,
        is_stacked: bool,
    ) -> Result<Output> {
        let (stored, depth) = match is_stacked {
            true => (
                Extent { frames: extent.frames * extent.channels, channels: 1, ..extent },
                extent.slices,
            ),
            false => (extent, 1),
        };
        let writer = Writer::Tiff(TiffWriter::create(path, stored, dtype, calibration)?, depth);
        Ok(Output { writer, channels: extent.channels, sample_bytes: dtype.size() })
    }

    pub fn zarr(
        path: &Path,
        extent: Extent,
        dtype: DType,
        calibration: &Calibration,
        chunk: [usize; 3],
    ) -> Result<Output> {
        let writer = Writer::Zarr(ZarrWriter::create(path, extent, dtype, calibration, chunk)?);
        Ok(Output { writer, channels: extent.channels, sample_bytes: dtype.size() })
    }

    pub fn pixel_bytes(&self) -> usize {
        self.channels * self.sample_bytes
    }

    /// What a block must be a multiple of.
    pub fn chunk(&self) -> Option<[usize; 3]> {
        match &self.writer {
            Writer::Tiff(..) => None,
            Writer::Zarr(zarr) => Some(zarr.chunk),
        }
    }

    pub fn write(&mut self, block: Region, tiles: Tiles<'_>, threads: usize) -> Result<()> {
        let (channels, width) = (self.channels, self.sample_bytes);
        match &mut self.writer {
            Writer::Tiff(tiff, depth) => {
                let mut bytes = try_filled(0, block.size[1] * block.size[2] * width)?;
                for slice in block.tiles([1, block.size[1], block.size[2]]) {
                    let [z, y, x] = slice.start;
                    for channel in 0..channels {
                        gather(tiles, channel, width, slice, &mut bytes);
                        let page = (z / *depth * channels + channel) * *depth + z % *depth;
                        tiff.write(Region { start: [page, y, x], ..slice }, &bytes)?;
                    }
                }
                Ok(())
            }
            Writer::Zarr(zarr) => {
                let chunks =
                    block.tiles(zarr.chunk).flat_map(|it| (0..channels).map(move |c| (it, c)));
                let written = in_parallel(threads, chunks, |(part, channel)| {
                    // A chunk at the edge is as large as any other.
                    let chunk = Region { size: zarr.chunk, ..part };
                    let mut bytes = try_filled(0, chunk.count() * width)?;
                    gather(tiles, channel, width, chunk, &mut bytes);
                    zarr.write(channel, chunk.start, &bytes)
                });
                written.map(drop)
            }
        }
    }

    /// What has been written so far.
    pub fn reopen(&self) -> Result<Image> {
        match &self.writer {
            Writer::Tiff(tiff, _) => tiff.reopen(),
            Writer::Zarr(zarr) => zarr.reopen(),
        }
    }

    pub fn publish(self) -> Result<()> {
        match self.writer {
            Writer::Tiff(tiff, _) => tiff.publish(),
            Writer::Zarr(zarr) => zarr.publish(),
        }
    }
}

/// Copies what the tiles have of one channel of `region`, whose samples have `width` bytes.
pub(crate) fn gather(
    tiles: Tiles<'_>,
    channel: usize,
    width: usize,
    region: Region,
    to: &mut [u8],
) {
    for (tile, from) in tiles {
        let start = from_fn(|axis| tile.start[axis].max(region.start[axis]));
        let end = |axis| tile.range(axis).end.min(region.range(axis).end);
        let shared = Region { start, size: from_fn(|axis| end(axis).saturating_sub(start[axis])) };
        let len = shared.size[2] * width;
        for start in shared.rows().take_while(|_| len > 0) {
            let at = (channel * tile.count() + tile.index_of(start)) * width;
            to[region.index_of(start) * width..][..len].copy_from_slice(&from[at..at + len]);
        }
    }
}
