//! `tenrec segment apply`.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use serde_json::{Value as Json, json};
use tenrec_core::{Result, ensure};
use tenrec_segment::{Classifier, Outputs, check_outputs};

use super::{PlaceArguments, ReadArguments, Reading, SizeArguments, with_progress};
use crate::Report;

#[derive(Args)]
#[command(group(ArgGroup::new("destination").required(true)))]
pub struct Arguments {
    /// A model of `tenrec segment train`, or a Labkit .classifier
    model: PathBuf,
    /// TIFF or PNG files, or OME-Zarr folders
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// The TIFF or .zarr to write, or for the labels of one slice a PNG
    #[arg(long, short, value_name = "FILE", group = "destination")]
    output: Option<PathBuf>,
    /// Write NAME.labels.tif or NAME.probabilities.tif here for each image, or .zarr for a Zarr
    #[arg(long, value_name = "FOLDER", group = "destination")]
    output_dir: Option<PathBuf>,
    /// Write each class's probability as a float32 channel, instead of labels
    #[arg(long)]
    probabilities: bool,
    /// Also write the middle slice with its labels in colour, as .overlay.png beside each output
    #[arg(long, conflicts_with = "probabilities")]
    overlay: bool,
    #[command(flatten)]
    read: ReadArguments,
    #[command(flatten)]
    size: SizeArguments,
    #[command(flatten)]
    place: PlaceArguments,
}

struct Job {
    image: PathBuf,
    output: PathBuf,
    overlay: Option<PathBuf>,
}

impl Job {
    fn outputs(&self) -> impl Iterator<Item = &Path> {
        [&self.output].into_iter().chain(&self.overlay).map(PathBuf::as_path)
    }
}

pub struct Applied {
    jobs: Vec<Job>,
    readings: Vec<Reading>,
}

impl Arguments {
    fn job(&self, image: &Path) -> Job {
        let output = self.output.clone().unwrap_or_else(|| {
            let kind = if self.probabilities { "probabilities" } else { "labels" };
            let kind = format!("{kind}.{}", if image.is_dir() { "zarr" } else { "tif" });
            let name = Path::new(image.file_name().unwrap_or_default()).with_extension(kind);
            self.output_dir.clone().unwrap_or_default().join(name)
        });
        let overlay = self.overlay.then(|| output.with_extension("overlay.png"));
        Job { image: image.into(), output, overlay }
    }
}

pub fn apply(arguments: Arguments) -> Result<Applied> {
    let Arguments { model, images, output, probabilities, read, size, place, .. } = &arguments;
    ensure!(images.len() == 1 || output.is_none(), "several images need --output-dir");
    let jobs = Vec::from_iter(images.iter().map(|image| arguments.job(image)));
    let inputs = Vec::from_iter(images.iter().chain([model]).map(PathBuf::as_path));
    let written = Vec::from_iter(jobs.iter().flat_map(Job::outputs));
    check_outputs(&inputs, &written)?;
    let classifier = Classifier::load(model)?;
    // A long batch should not stop halfway at a file that never could have worked.
    let mut readings = Vec::new();
    for image in images {
        let image = read.open(image, &written)?;
        classifier.check_image(&image)?;
        size.check(&classifier.features, &image)?;
        readings.push(Reading::of(&image));
    }
    let workers = place.workers()?;
    for Job { image, output, overlay } in &jobs {
        let outputs =
            Outputs { path: output, probabilities: *probabilities, overlay: overlay.as_deref() };
        with_progress(image, |bar| {
            tenrec_segment::apply(&workers, &classifier, &read.open(image, &[])?, &outputs, bar)
        })?;
    }
    Ok(Applied { jobs, readings })
}

impl Report for Applied {
    fn text(&self) -> Result<String> {
        let mut text = String::new();
        for (job, reading) in self.jobs.iter().zip(&self.readings) {
            text += &reading.text;
            text.extend(job.outputs().map(|output| format!("wrote {}\n", output.display())));
        }
        Ok(text)
    }

    fn json(&self) -> Result<Json> {
        let job = |Job { image, output, overlay }: &Job| {
            json!({
                "image": image.to_string_lossy(),
                "output": output.to_string_lossy(),
                "overlay": overlay.as_deref().map(Path::to_string_lossy),
            })
        };
        let read = Vec::from_iter(self.readings.iter().map(|reading| &reading.json));
        Ok(json!({ "read": read, "images": Vec::from_iter(self.jobs.iter().map(job)) }))
    }
}
