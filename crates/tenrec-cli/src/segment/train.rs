//! `tenrec segment train`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::Result;
use tenrec_core::ensure;
use tenrec_segment::{Class, ForestOptions, Labels, Training, check_outputs};

use super::{
    FilterArguments, PlaceArguments, ReadArguments, Reading, SizeArguments, with_progress,
};
use crate::Report;
use crate::table::table;

#[derive(Args)]
pub struct Arguments {
    /// TIFF or PNG files, or OME-Zarr folders
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// An image of the same size in which 0 is unlabelled, or a Labkit .labeling. Repeat it for
    /// each image, in their order
    #[arg(long, short, value_name = "FILE", required = true)]
    labels: Vec<PathBuf>,
    /// The model to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    read: ReadArguments,
    #[command(flatten)]
    size: SizeArguments,
    #[command(flatten)]
    filters: FilterArguments,
    /// The number of trees
    #[arg(long, value_name = "N", default_value_t = ForestOptions::default().trees)]
    trees: usize,
    /// The same seed gives the same model
    #[arg(long, value_name = "N", default_value_t = ForestOptions::default().seed)]
    seed: u64,
    #[command(flatten)]
    place: PlaceArguments,
}

pub struct Trained {
    readings: Vec<Reading>,
    output: PathBuf,
    training: Training,
    /// The labelled pixels of each class.
    counts: Vec<usize>,
}

pub fn train(arguments: Arguments) -> Result<Trained> {
    let Arguments { images, labels, output, read, size, filters, trees, seed, place } = arguments;
    let (wanted, given) = (images.len(), labels.len());
    ensure!(wanted == given, "each image needs its own --labels, but got {given} for {wanted}");
    let lists = Vec::from_iter(labels.iter().map(|labels| Labels::list_beside(labels)));
    let inputs = images.iter().chain(&labels).chain(&lists).map(PathBuf::as_path);
    check_outputs(&Vec::from_iter(inputs), &[&output])?;
    let images = images.iter().map(|it| read.open(it, &[&output])).collect::<Result<Vec<_>>>()?;
    let features = filters.for_image(&images[0])?;
    images.iter().try_for_each(|image| size.check(&features, image))?;
    let labels = labels.iter().zip(&images).map(|(path, image)| Labels::read(path, image));
    let mut labels = labels.collect::<Result<Vec<_>>>()?;
    Labels::unite(&mut labels)?;
    let add = |sums: Vec<usize>, counts: Vec<usize>| {
        sums.iter().zip(counts).map(|(a, b)| a + b).collect()
    };
    let counts = labels.iter().map(Labels::counts).reduce(add).unwrap_or_default();
    let readings = images.iter().map(Reading::of).collect();
    let examples = Vec::from_iter(images.into_iter().zip(labels));
    let (workers, options) = (place.workers()?, ForestOptions { trees, seed });
    let training = with_progress(&output, |bar| {
        tenrec_segment::train(&workers, &examples, features, options, bar)
    })?;
    training.classifier.save(&output)?;
    Ok(Trained { readings, output, training, counts })
}

impl Trained {
    fn classes(&self) -> impl Iterator<Item = (&Class, &usize)> {
        self.training.classifier.classes.iter().zip(&self.counts)
    }
}

impl Report for Trained {
    fn text(&self) -> Result<String> {
        let Training { classifier, out_of_bag_accuracy } = &self.training;
        let mut rows = vec![["class", "value", "pixels"].map(String::from).to_vec()];
        for (Class { name, value, .. }, count) in self.classes() {
            rows.push(vec![name.clone(), value.to_string(), count.to_string()]);
        }
        let accuracy = out_of_bag_accuracy.map(|share| format!("{:.2}%", 100.0 * share));
        Ok(format!(
            "{}{}\nout-of-bag accuracy {}\nwrote a {}D model with {} features to {}\n",
            String::from_iter(self.readings.iter().map(|reading| reading.text.as_str())),
            table("", "<>>", &rows),
            accuracy.as_deref().unwrap_or("unknown"),
            classifier.features.dimensions(),
            classifier.features.count(),
            self.output.display()
        ))
    }

    fn json(&self) -> Result<Json> {
        let class = |(Class { name, value, .. }, count): (&Class, _)| json!({ "name": name, "value": value, "pixels": count });
        let features = &self.training.classifier.features;
        Ok(json!({
            "read": Vec::from_iter(self.readings.iter().map(|reading| &reading.json)),
            "output": self.output.to_string_lossy(),
            "classes": Vec::from_iter(self.classes().map(class)),
            "dimensions": features.dimensions(),
            "features": features.count(),
            "out_of_bag_accuracy": self.training.out_of_bag_accuracy,
        }))
    }
}
