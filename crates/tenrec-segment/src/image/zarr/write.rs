//! Writing an OME-Zarr 0.4 image of one level, a chunk at a time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::{Value as Json, json};
use tenrec::{DType, Result};
use tenrec_core::ensure;
use tenrec_fs::Locks;

use super::is_zarr;
use crate::files::about;
use crate::image::calibration::micrometres;
use crate::{Calibration, Extent, Image};

/// The folder gets its name only when it is [published](Self::publish).
pub(crate) struct ZarrWriter {
    path: PathBuf,
    staged: PathBuf,
    extent: Extent,
    /// Along z, y and x. A chunk has one channel of one frame.
    pub chunk: [usize; 3],
    _turn: Locks,
}

/// Of the values along t, c, z, y and x, those of the axes that the image has.
fn present<T>(extent: Extent, values: [T; 5]) -> Vec<T> {
    let sizes = [extent.frames, extent.channels, extent.slices, 2, 2];
    values.into_iter().zip(sizes).filter(|(_, size)| *size > 1).map(|(value, _)| value).collect()
}

fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(path)?;
    // A chunk that a power cut took would read as zeros.
    file.write_all(bytes).and_then(|()| file.sync_data())
}

fn check_replaceable(path: &Path) -> Result<()> {
    let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let is_free = !path.exists() || is_empty || is_zarr(path);
    ensure!(is_free, FailedPrecondition, "{} exists, and is no Zarr folder", path.display());
    // People keep their annotations inside an image's folder.
    for entry in path.read_dir().into_iter().flatten() {
        let name = entry.map_err(about(path))?.file_name();
        let is_ours = name == "0" || name.as_encoded_bytes().starts_with(b".");
        let path = path.display();
        ensure!(is_ours, FailedPrecondition, "replacing {path} would delete its {name:?}");
    }
    Ok(())
}

impl ZarrWriter {
    /// An array of unsigned integers or floats.
    pub fn create(
        path: &Path,
        extent: Extent,
        dtype: DType,
        calibration: &Calibration,
        chunk: [usize; 3],
    ) -> Result<ZarrWriter> {
        let path = PathBuf::from_iter(path.components());
        let (turn, staged) = (Locks::of(&path.as_path().into()), path.with_added_extension("tmp0"));
        // What a killed run left is removed.
        [&path, &staged, &path.with_added_extension("tmp1")]
            .into_iter()
            .try_for_each(|path| check_replaceable(path))?;
        _ = fs::remove_dir_all(&staged);
        let writer = ZarrWriter { path, staged, extent, chunk, _turn: turn };
        let Extent { frames, slices, channels, height, width } = extent;
        let array = json!({
            "zarr_format": 2,
            "shape": present(extent, [frames, channels, slices, height, width]),
            "chunks": present(extent, [1, 1, chunk[0], chunk[1], chunk[2]]),
            "dtype": match dtype.size() {
                1 => "|u1".into(),
                size => format!("<{}{size}", if dtype.is_unsigned() { 'u' } else { 'f' }),
            },
            "compressor": { "id": "zlib", "level": 1 },
            "fill_value": 0,
            "order": "C",
            "filters": null,
            "dimension_separator": "/",
        });
        let group = json!({ "zarr_format": 2 });
        for (name, json) in
            [(".zgroup", group), (".zattrs", attributes(extent, calibration)), ("0/.zarray", array)]
        {
            let text = format!("{json:#}\n");
            write_file(&writer.staged.join(name), text.as_bytes()).map_err(about(&writer.path))?;
        }
        Ok(writer)
    }

    /// Writes the whole little-endian chunk at `start`, whose z counts on through the frames.
    pub fn write(&self, channel: usize, start: [usize; 3], bytes: &[u8]) -> Result<()> {
        let ([z, y, x], [deep, high, wide], slices) = (start, self.chunk, self.extent.slices);
        let cell =
            present(self.extent, [z / slices, channel, z % slices / deep, y / high, x / wide]);
        let key = PathBuf::from_iter([0].iter().chain(&cell).map(usize::to_string));
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes)?;
        write_file(&self.staged.join(key), &encoder.finish()?).map_err(about(&self.path))
    }

    /// What has been written so far.
    pub fn reopen(&self) -> Result<Image> {
        Image::open(&self.staged)
    }

    /// A folder cannot be replaced in one step, so the old one is moved aside first.
    pub fn publish(self) -> Result<()> {
        let aside = self.path.with_added_extension("tmp1");
        [&self.path, &aside].into_iter().try_for_each(|path| check_replaceable(path))?;
        _ = fs::remove_dir_all(&aside);
        if self.path.exists() {
            fs::rename(&self.path, &aside).map_err(about(&self.path))?;
        }
        let published = fs::rename(&self.staged, &self.path);
        _ = if published.is_ok() {
            fs::remove_dir_all(&aside)
        } else {
            fs::rename(&aside, &self.path)
        };
        published.map_err(about(&self.path))
    }
}

impl Drop for ZarrWriter {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.staged);
    }
}

fn attributes(extent: Extent, calibration: &Calibration) -> Json {
    let factor = calibration.micrometres().and(calibration.unit.as_deref()).and_then(micrometres);
    let [x, y] = calibration.pixel_size.unwrap_or([1.0; 2]);
    let [z, y, x] = [calibration.spacing.unwrap_or(x), y, x].map(|it| it * factor.unwrap_or(1.0));
    let seconds = match calibration.time_unit.as_deref().unwrap_or("s") {
        "s" | "sec" | "second" | "seconds" => Some(1.0),
        "ms" | "msec" | "millisecond" => Some(1e-3),
        "min" | "minute" => Some(60.0),
        "h" | "hour" => Some(3600.0),
        _ => None,
    };
    let interval = calibration.frame_interval.zip(seconds).map(|(interval, by)| interval * by);
    let axis = |name, kind, unit: Option<&str>| match unit {
        Some(unit) => json!({ "name": name, "type": kind, "unit": unit }),
        None => json!({ "name": name, "type": kind }),
    };
    let space = |name| axis(name, "space", factor.map(|_| "micrometer"));
    let (time, channel) =
        (axis("t", "time", interval.map(|_| "second")), axis("c", "channel", None));
    let scale = present(extent, [interval.unwrap_or(1.0), 1.0, z, y, x]);
    json!({ "multiscales": [{
        "version": "0.4",
        "axes": present(extent, [time, channel, space("z"), space("y"), space("x")]),
        "datasets": [{ "path": "0", "coordinateTransformations": [{ "type": "scale", "scale": scale }] }],
    }] })
}
