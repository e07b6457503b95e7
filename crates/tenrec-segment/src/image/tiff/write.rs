//! Writing an ImageJ hyperstack in any order.
//!
//! The pages lie uncompressed and back to back, so every pixel's place is known in advance. The
//! directories follow them.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use tenrec::{DType, Result};
use tenrec_core::{ensure, err};
use tenrec_fs::StagedFile;

use super::directory::{kind, tag};
use crate::files::about;
use crate::{Calibration, Extent, Image, Region};

/// Room for either kind of header.
const PIXELS_AT: u64 = 16;
/// More than a directory takes, apart from the description.
const DIRECTORY_BYTES: u64 = 512;

/// The file gets its name only when it is [published](Self::publish).
pub struct TiffWriter {
    file: File,
    staged: StagedFile,
    extent: Extent,
    dtype: DType,
}

/// A tag, the type of its values, their count and their bytes.
type Entry = (u16, u16, usize, Vec<u8>);

impl TiffWriter {
    /// A file of unsigned integers or floats. It is a BigTIFF if it needs more than 4 GiB.
    pub fn create(
        path: &Path,
        extent: Extent,
        dtype: DType,
        calibration: &Calibration,
    ) -> Result<TiffWriter> {
        ensure!(dtype.is_unsigned() || dtype == DType::F32, "a TIFF of {dtype} cannot be written");
        let (staged, file) = StagedFile::create_locked(path)?;
        let writer = TiffWriter { file, staged, extent, dtype };
        let len = (writer.page_bytes().checked_add(DIRECTORY_BYTES))
            .and_then(|page| page.checked_mul(writer.pages() as u64))
            .and_then(|len| len.checked_add(description(extent, calibration).len() as u64))
            .filter(|&len| len < 1 << 62)
            .ok_or_else(|| err!(ResourceExhausted, "{} would be too large", path.display()))?;
        writer.describe(calibration, len > u32::MAX.into()).map_err(about(path))?;
        Ok(writer)
    }

    pub fn sample_bytes(&self) -> usize {
        self.dtype.size()
    }

    fn pages(&self) -> usize {
        self.extent.region().size[0].saturating_mul(self.extent.channels)
    }

    fn page_bytes(&self) -> u64 {
        let pixels = self.extent.height as u64 * self.extent.width as u64;
        pixels.saturating_mul(self.sample_bytes() as u64)
    }

    /// Writes the little-endian pixels of a region, whose z counts pages. Channels vary fastest.
    pub fn write(&mut self, region: Region, bytes: &[u8]) -> Result<()> {
        let (Extent { height, width, .. }, size) = (self.extent, self.sample_bytes());
        let whole = Region::whole([self.pages(), height, width]);
        let rows = if region.size[2] == width { region.size[1] } else { 1 };
        let mut runs =
            region.tiles([1, rows, width]).zip(bytes.chunks(rows * region.size[2] * size));
        let written = runs.try_for_each(|(run, bytes)| {
            self.file
                .seek(SeekFrom::Start(PIXELS_AT + (whole.index_of(run.start) * size) as u64))?;
            self.file.write_all(bytes)
        });
        written.map_err(about(self.staged.path()))
    }

    /// What has been written so far.
    pub(crate) fn reopen(&self) -> Result<Image> {
        // There a lock keeps readers out too.
        if cfg!(windows) {
            let _ = self.file.unlock();
        }
        Image::open(self.staged.temporary().path())
    }

    pub fn publish(self) -> Result<()> {
        self.file.sync_data().map_err(about(self.staged.path()))?;
        self.staged.publish()
    }

    /// Writes the header and the directories.
    fn describe(&self, calibration: &Calibration, is_big: bool) -> io::Result<()> {
        let word = |number: u64| number.to_le_bytes()[..if is_big { 8 } else { 4 }].to_vec();
        let mut at = (PIXELS_AT + self.page_bytes() * self.pages() as u64).next_multiple_of(2);
        let mut out = BufWriter::new(&self.file);
        out.rewind()?;
        out.write_all(if is_big { b"II\x2b\0\x08\0\0\0" } else { b"II\x2a\0" })?;
        out.write_all(&word(at))?;
        out.seek(SeekFrom::Start(at))?;
        for page in 0..self.pages() {
            let offset_kind = if is_big { kind::LONG8 } else { kind::LONG };
            let entries = self.entries(page, calibration, |tag, n| (tag, offset_kind, 1, word(n)));
            let mut bytes = entries.len().to_le_bytes().to_vec();
            bytes.resize(if is_big { 8 } else { 2 }, 0);
            let width = word(0).len();
            let end = at + (bytes.len() + entries.len() * (4 + 2 * width) + width) as u64;
            // Values that do not fit their entry follow the directory.
            let mut values = Vec::new();
            for (tag, kind, count, mut value) in entries {
                if value.len() > width {
                    value.resize(value.len().next_multiple_of(2), 0);
                    let place = word(end + values.len() as u64);
                    values.extend(std::mem::replace(&mut value, place));
                }
                value.resize(width, 0);
                bytes.extend([tag, kind].map(u16::to_le_bytes).as_flattened());
                bytes.extend([word(count as u64), value].concat());
            }
            at = end + values.len() as u64;
            let next = word(if page + 1 < self.pages() { at } else { 0 });
            out.write_all(&[bytes, next, values].concat())?;
        }
        out.flush()
    }

    fn entries(
        &self,
        page: usize,
        calibration: &Calibration,
        offset: impl Fn(u16, u64) -> Entry,
    ) -> Vec<Entry> {
        let short = |tag, number: u16| (tag, kind::SHORT, 1, number.to_le_bytes().to_vec());
        let long =
            |tag, number: usize| (tag, kind::LONG, 1, (number as u32).to_le_bytes().to_vec());
        let mut entries = vec![
            long(tag::WIDTH, self.extent.width),
            long(tag::HEIGHT, self.extent.height),
            short(tag::BITS, 8 * self.sample_bytes() as u16),
            short(tag::COMPRESSION, 1),
            short(tag::PHOTOMETRIC, 1),
            offset(tag::STRIP_OFFSETS, PIXELS_AT + page as u64 * self.page_bytes()),
            short(tag::SAMPLES, 1),
            long(tag::ROWS_PER_STRIP, self.extent.height),
            offset(tag::STRIP_BYTES, self.page_bytes()),
            short(tag::SAMPLE_FORMAT, if self.dtype == DType::F32 { 3 } else { 1 }),
        ];
        if page == 0 {
            let text = description(self.extent, calibration).into_bytes();
            entries.push((tag::DESCRIPTION, kind::TEXT, text.len(), text));
        }
        if let Some([x, y]) = calibration.pixel_size {
            let unit = match calibration.unit.as_deref() {
                Some("inch") => 2,
                Some("cm") => 3,
                _ => 1,
            };
            entries.push((tag::X_RESOLUTION, kind::RATIO, 1, ratio(x.recip())));
            entries.push((tag::Y_RESOLUTION, kind::RATIO, 1, ratio(y.recip())));
            entries.push(short(tag::RESOLUTION_UNIT, unit));
        }
        entries.sort();
        entries
    }
}

/// The nearest fraction whose denominator is a power of two.
fn ratio(number: f64) -> Vec<u8> {
    let below = (30.0 - number.log2().floor()).clamp(0.0, 31.0).exp2();
    [(number * below).round() as u32, below as u32].map(u32::to_le_bytes).concat()
}

/// In ASCII, with ImageJ's escapes for other characters, and a zero at the end.
fn description(
    Extent { frames, slices, channels, .. }: Extent,
    calibration: &Calibration,
) -> String {
    let Calibration { pixel_size, spacing, unit, frame_interval, time_unit } = calibration;
    let counts = [("channels", channels), ("slices", slices), ("frames", frames)];
    let mut lines = vec!["ImageJ=1.54".into(), format!("images={}", channels * slices * frames)];
    lines.extend(counts.iter().filter(|(_, n)| *n > 1).map(|(key, n)| format!("{key}={n}")));
    lines.extend((channels > 1 || frames > 1).then(|| "hyperstack=true\nmode=grayscale".into()));
    lines.extend(unit.iter().map(|unit| format!("unit={unit}")));
    // Left out, it would be read as 1 whatever the size of a pixel.
    let spacing = spacing.or(pixel_size.map(|[x, _]| x)).filter(|_| slices > 1);
    lines.extend(spacing.map(|spacing| format!("spacing={spacing}")));
    lines.extend(frame_interval.map(|interval| format!("finterval={interval}")));
    lines.extend(time_unit.iter().map(|unit| format!("tunit={unit}")));
    let escaped = |unit: u16| match u8::try_from(unit).ok().filter(u8::is_ascii) {
        Some(byte) => char::from(byte).into(),
        None => format!("\\u{unit:04X}"),
    };
    (lines.join("\n") + "\n\0").encode_utf16().map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_beyond_four_gibibytes_is_a_bigtiff() {
        let folder = tempfile::tempdir().unwrap();
        let extent = Extent { frames: 1, slices: 5, channels: 1, height: 1 << 15, width: 1 << 15 };
        let path = folder.path().join("sparse.tif");
        let mut tiff = TiffWriter::create(&path, extent, DType::U8, &Default::default()).unwrap();
        let corner = Region { start: [4, 32766, 32766], size: [1, 2, 2] };
        tiff.write(corner, &[1, 2, 3, 4]).unwrap();
        let (image, mut pixels) = (tiff.reopen().unwrap(), [0.0; 4]);
        image.read(corner, &mut pixels, 1).unwrap();
        assert_eq!((image.extent, pixels), (extent, [1.0, 2.0, 3.0, 4.0]));
    }
}
