//! `tenrec segment train`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::Result;
use tenrec_segment::{Class, ForestOptions, Image, Labels, Training, check_outputs};

use super::{FilterArguments, PlaceArguments, with_progress};
use crate::Report;
use crate::table::table;

#[derive(Args)]
pub struct Arguments {
    /// A TIFF or PNG file
    image: PathBuf,
    /// An image of the same size in which 0 is unlabelled, or a Labkit .labeling
    #[arg(long, short, value_name = "FILE")]
    labels: PathBuf,
    /// The model to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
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
    output: PathBuf,
    training: Training,
    /// The labelled pixels of each class.
    counts: Vec<usize>,
}

pub fn train(arguments: Arguments) -> Result<Trained> {
    let Arguments { image, labels, output, filters, trees, seed, place } = arguments;
    check_outputs(&[&image, &labels], &[&output])?;
    let image = Image::open(&image)?;
    let (labels, features) = (Labels::read(&labels, &image)?, filters.for_image(&image)?);
    let (workers, options) = (place.workers()?, ForestOptions { trees, seed });
    let training = with_progress(&image.path, |bar| {
        tenrec_segment::train(&workers, &image, &labels, features, options, bar)
    })?;
    training.classifier.save(&output)?;
    Ok(Trained { output, training, counts: labels.counts() })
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
            "{}\nout-of-bag accuracy {}\nwrote a {}D model with {} features to {}\n",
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
            "output": self.output.to_string_lossy(),
            "classes": Vec::from_iter(self.classes().map(class)),
            "dimensions": features.dimensions(),
            "features": features.count(),
            "out_of_bag_accuracy": self.training.out_of_bag_accuracy,
        }))
    }
}
