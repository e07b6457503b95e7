//! From an image and its labels to a classifier.

use tenrec::{Op, Result, Tensor};
use tenrec_core::{ensure, try_filled};

use crate::forest::Samples;
use crate::sweep::{Sweep, Tile};
use crate::{Classifier, FeatureSet, ForestOptions, Image, Labels, Progress, Workers};

const MAX_TREES: usize = 100_000;

pub struct Training {
    pub classifier: Classifier,
    /// The share of labelled pixels that the trees which never saw them get right. Unknown if every
    /// tree saw every pixel.
    pub out_of_bag_accuracy: Option<f64>,
}

/// Only the tiles that hold labels are computed.
pub fn train(
    workers: &Workers,
    image: &Image,
    labels: &Labels,
    features: FeatureSet,
    options: ForestOptions,
    progress: Progress<'_>,
) -> Result<Training> {
    ensure!((1..=MAX_TREES).contains(&options.trees), "a forest has 1 to {MAX_TREES} trees");
    let samples = sample(workers, image, labels, &features, &|done| progress(done / 2.0))?;
    let (forest, out_of_bag_accuracy) =
        options.grow(&samples, workers.threads, &|done| progress(0.5 + done / 2.0))?;
    let classifier = Classifier { classes: labels.classes.clone(), features, forest };
    Ok(Training { classifier, out_of_bag_accuracy })
}

fn sample(
    workers: &Workers,
    image: &Image,
    labels: &Labels,
    features: &FeatureSet,
    progress: Progress<'_>,
) -> Result<Samples> {
    let count = labels.marks.len();
    let mut values = try_filled(0.0, count.saturating_mul(features.count()))?;
    let pick = |tile: &Tile<'_>| {
        let place = |at: usize| tile.region.index_of(labels.marks[at].point) as i64;
        let places = Vec::from_iter(labels.within(tile.region).map(place));
        let planes = tile.features(&tile.upload()?)?.reshape(&[features.count() as isize, -1])?;
        let (places, axis) = (Tensor::new([places.len()], &places)?, Tensor::scalar(1)?);
        Op::new("GatherV2").inputs([&planes, &places, &axis]).run()?[0].to_vec::<f32>()
    };
    let is_wanted = &|region: &_| labels.within(*region).next().is_some();
    Sweep { workers, image, features, result_bytes: 0, is_wanted, progress }.run(
        pick,
        |_, tiles| {
            for (region, picked) in tiles {
                let marks = Vec::from_iter(labels.within(region));
                for (column, picked) in values.chunks_mut(count).zip(picked.chunks(marks.len())) {
                    marks.iter().zip(picked).for_each(|(&at, &value)| column[at] = value);
                }
            }
            Ok(())
        },
    )?;
    let is_finite = values.iter().all(|value| value.is_finite());
    ensure!(is_finite, "{}: the values are so large that features overflow", image.path.display());
    let classes = labels.marks.iter().map(|mark| mark.class).collect();
    Ok(Samples { values, classes, class_count: labels.classes.len() })
}
