//! Zeiss's LSM files. The channels are the samples of a page, and each page has a thumbnail.

use tenrec_core::ensure;

use super::{Described, Tiff};
use crate::Calibration;
use crate::image::tiff::directory::tag;

/// Where the fields lie in the tag's structure. Older ones end sooner.
const SLICES: usize = 16;
const FRAMES: usize = 24;
const VOXEL_METRES: [usize; 3] = [40, 48, 56];
const SCAN_TYPE: usize = 88;
const FRAME_SECONDS: usize = 112;
const POSITIONS: usize = 264;
const TILES: usize = 268;

pub(super) fn lsm(tiff: &Tiff) -> Described {
    let Some(blob) = tiff.first().blob(tag::LSM) else { return Ok(None) };
    let (reader, head) = (tiff.reader(), tiff.reader().longs(blob.offset, 2)?);
    ensure!(matches!(head[0], 0x0300_494c | 0x0400_494c), DataLoss, "its LSM tag is damaged");
    let bytes = reader.bytes(blob.offset, head[1].min(TILES as u64 + 4))?;
    let field = |at: usize, width: usize| bytes.get(at..at + width).map(|it| reader.number(it));
    let size = |at| field(at, 4).map_or(1, |size| (size as i32).max(1) as usize);
    let float = |at| field(at, 8).map(f64::from_bits);
    let [x, y, z] = VOXEL_METRES.map(|at| float(at).map(|metres| metres * 1e6));
    // The rows of a page may be slices or moments.
    let (frames, slices, lengths) = match field(SCAN_TYPE, 2) {
        Some(1 | 4 | 8 | 9) => (size(FRAMES), 1, [x, z, None]),
        Some(2 | 5 | 10) => (1, 1, [x, None, None]),
        _ => (size(FRAMES), size(SLICES), [x, y, z]),
    };
    let axes = [('M', size(TILES)), ('P', size(POSITIONS)), ('T', frames), ('Z', slices)];
    tiff.main_series(&axes, |series| {
        let frame_interval = float(FRAME_SECONDS).filter(|it| it.is_normal() && *it > 0.0);
        series.calibration =
            Calibration { frame_interval, ..Calibration::of_lengths(lengths, Some("um")) };
        series.alpha.clear();
    })
}
