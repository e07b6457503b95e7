//! How images are read, and saying so.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::Result;
use tenrec_segment::{Axes, Extent, FeatureSet, Image, ReadOptions, check_outputs};

#[derive(Args)]
pub struct ReadArguments {
    /// Which of a file's series or positions to read, from 0
    #[arg(long, value_name = "N")]
    series: Option<usize>,
    /// What the file's axes are, from the slowest, such as TCYX or, with a size, ZC2YX
    #[arg(long, value_name = "LETTERS")]
    axes: Option<Axes>,
}

impl ReadArguments {
    /// Opens an image of which no file is among the `outputs`.
    pub fn open(&self, path: &Path, outputs: &[&Path]) -> Result<Image> {
        let options = ReadOptions { series: self.series, axes: self.axes.clone() };
        let image = Image::open_with(path, &options)?;
        let files = image.files();
        let others =
            Vec::from_iter(files.iter().map(PathBuf::as_path).filter(|file| *file != path));
        if !others.is_empty() {
            check_outputs(&others, outputs)?;
        }
        Ok(image)
    }
}

#[derive(Args)]
pub struct SizeArguments {
    /// Go on with an image whose pixel size differs from the model's by more than a fifth
    #[arg(long)]
    ignore_pixel_size: bool,
}

impl SizeArguments {
    pub fn check(&self, features: &FeatureSet, image: &Image) -> Result<()> {
        if self.ignore_pixel_size { Ok(()) } else { features.check_pixel_size(image) }
    }
}

/// How an image was read, for a report.
pub struct Reading {
    pub text: String,
    pub json: Json,
}

impl Reading {
    pub fn of(image: &Image) -> Reading {
        let (Extent { frames, slices, channels, height, width }, origin) =
            (image.extent, image.origin());
        let json = json!({
            "image": image.path.to_string_lossy(),
            "described_by": origin.described_by,
            "stored_axes": String::from_iter(origin.axes.iter().map(|axis| axis.0)),
            "series": origin.series,
            "frames": frames,
            "slices": slices,
            "channels": channels,
            "height": height,
            "width": width,
            "pixel_size": Some(image.calibration.sizes()).filter(|sizes| !sizes.is_empty()),
            "unit": image.calibration.unit,
        });
        Reading { text: format!("read {image}\n"), json }
    }
}
