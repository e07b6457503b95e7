//! `tenrec segment`.

mod apply;
mod bench;
mod reading;
mod train;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use reading::{ReadArguments, Reading, SizeArguments};
use serde_json::{Value as Json, json};
use tenrec::Result;
use tenrec_segment::{
    DEFAULT_SIGMAS, Family, FeatureSet, Image, Progress, Workers, check_outputs, write_features,
};

use crate::Report;
use crate::model::DeviceArguments;

#[derive(Subcommand)]
pub enum Command {
    /// Train a model on images and a few labelled pixels
    Train(train::Arguments),
    /// Label every pixel of one image or many
    Apply(apply::Arguments),
    /// Write the features that a model would be trained on
    Features(FeaturesArguments),
    /// Run one job on each device, and compare times and results
    Bench(bench::Arguments),
}

pub fn run(command: Command) -> Result<Box<dyn Report>> {
    Ok(match command {
        Command::Train(arguments) => Box::new(train::train(arguments)?),
        Command::Apply(arguments) => Box::new(apply::apply(arguments)?),
        Command::Features(arguments) => Box::new(features(arguments)?),
        Command::Bench(arguments) => Box::new(bench::bench(arguments)?),
    })
}

#[derive(Args)]
struct PlaceArguments {
    /// The edge of the tiles that are computed at once. It changes no result [default: to suit
    /// the device]
    #[arg(long, value_name = "PIXELS")]
    tile: Option<NonZeroUsize>,
    #[command(flatten)]
    device: DeviceArguments,
}

impl PlaceArguments {
    fn workers(&self) -> Result<Workers> {
        Ok(Workers::new(self.device.settings(), self.device.threads)?.with_tile(self.tile))
    }
}

#[derive(Args)]
struct FilterArguments {
    /// The scales of the filters, in pixels along x [default: 1,2,4,8]
    #[arg(long, value_name = "SIGMA,..", value_delimiter = ',')]
    sigmas: Vec<f64>,
    /// Any of original, gaussian, difference, gradient, laplacian, hessian, structure, min, max,
    /// mean and variance [default: the first six]
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    filters: Vec<Family>,
    /// Filter each slice of a stack on its own
    #[arg(long = "2d")]
    by_slice: bool,
}

impl FilterArguments {
    fn for_image(&self, image: &Image) -> Result<FeatureSet> {
        let filters = if self.filters.is_empty() { &Family::DEFAULT } else { &self.filters[..] };
        let sigmas = if self.sigmas.is_empty() { &DEFAULT_SIGMAS } else { &self.sigmas[..] };
        FeatureSet::new(image, filters, sigmas, self.by_slice)
    }
}

/// Runs `work` under a progress bar, if there is a terminal to show it.
fn with_progress<T>(image: &Path, work: impl FnOnce(Progress<'_>) -> Result<T>) -> Result<T> {
    const STEPS: u64 = 10_000;
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left");
    let bar = ProgressBar::new(STEPS).with_style(style.unwrap_or(ProgressStyle::default_bar()));
    bar.set_message(image.file_name().unwrap_or_default().display().to_string());
    let result = work(&|done| bar.set_position((done * STEPS as f64) as u64));
    bar.finish_and_clear();
    result
}

#[derive(Args)]
pub struct FeaturesArguments {
    /// A TIFF or PNG file, or an OME-Zarr folder
    image: PathBuf,
    /// The float32 TIFF or .zarr to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    read: ReadArguments,
    #[command(flatten)]
    filters: FilterArguments,
    #[command(flatten)]
    place: PlaceArguments,
}

struct Features {
    reading: Reading,
    output: PathBuf,
    count: usize,
}

fn features(
    FeaturesArguments { image, output, read, filters, place }: FeaturesArguments,
) -> Result<Features> {
    check_outputs(&[&image], &[&output])?;
    let image = read.open(&image, &[&output])?;
    let (features, workers) = (filters.for_image(&image)?, place.workers()?);
    with_progress(&image.path, |bar| write_features(&workers, &features, &image, &output, bar))?;
    Ok(Features { reading: Reading::of(&image), output, count: features.count() })
}

impl Report for Features {
    fn text(&self) -> Result<String> {
        Ok(format!(
            "{}wrote {} features to {}\n",
            self.reading.text,
            self.count,
            self.output.display()
        ))
    }

    fn json(&self) -> Result<Json> {
        let output = self.output.to_string_lossy();
        Ok(json!({ "read": [self.reading.json], "output": output, "features": self.count }))
    }
}
