//! From images and their labels to a classifier.

use tenrec::{Op, Result, Tensor};
use tenrec_core::{bail, ensure, try_filled};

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

/// Only the tiles that hold labels are computed. The labels must have the same classes, as
/// [`Labels::unite`] leaves them.
pub fn train(
    workers: &Workers,
    examples: &[(Image, Labels)],
    features: FeatureSet,
    options: ForestOptions,
    progress: Progress<'_>,
) -> Result<Training> {
    ensure!((1..=MAX_TREES).contains(&options.trees), "a forest has 1 to {MAX_TREES} trees");
    let Some((_, Labels { classes, .. })) = examples.first() else { bail!("there is no image") };
    let are_united = examples.iter().all(|(_, labels)| labels.classes == *classes);
    ensure!(are_united, "the images' labels have different classes");
    examples.iter().try_for_each(|(image, _)| features.check_image(image))?;
    let marks = examples.iter().flat_map(|(_, labels)| &labels.marks);
    let marked = Vec::from_iter(marks.map(|mark| mark.class));
    let mut values = try_filled(0.0, marked.len().saturating_mul(features.count()))?;
    let mut rests = Vec::from_iter(values.chunks_mut(marked.len().max(1)));
    for (index, (image, labels)) in examples.iter().enumerate() {
        let own = rests.iter_mut().filter_map(|rest| rest.split_off_mut(..labels.marks.len()));
        let progress = &|done| progress((index as f64 + done) / examples.len() as f64 / 2.0);
        sample(workers, image, labels, &features, own.collect(), progress)?;
    }
    let samples = Samples { values, classes: marked, class_count: classes.len() };
    let (forest, out_of_bag_accuracy) =
        options.grow(&samples, workers.threads, &|done| progress(0.5 + done / 2.0))?;
    let classifier = Classifier { classes: classes.clone(), features, forest };
    Ok(Training { classifier, out_of_bag_accuracy })
}

/// Fills a column for each feature with its values at the labelled pixels.
fn sample(
    workers: &Workers,
    image: &Image,
    labels: &Labels,
    features: &FeatureSet,
    mut columns: Vec<&mut [f32]>,
    progress: Progress<'_>,
) -> Result<()> {
    let pick = |tile: &Tile<'_>| {
        let place = |at: usize| tile.region.index_of(labels.marks[at].point) as i64;
        let places = Vec::from_iter(labels.within(tile.region).map(place));
        let planes = tile.features(&tile.upload()?)?.reshape(&[features.count() as isize, -1])?;
        let (places, axis) = (Tensor::new([places.len()], &places)?, Tensor::scalar(1)?);
        Op::new("GatherV2").inputs([&planes, &places, &axis]).run()?[0].to_vec::<f32>()
    };
    let is_wanted = &|region: &_| labels.within(*region).next().is_some();
    Sweep { workers, image, features, result_bytes: 0, chunk: None, is_wanted, progress }.run(
        pick,
        |_, tiles| {
            for (region, picked) in tiles {
                let marks = Vec::from_iter(labels.within(region));
                for (column, picked) in columns.iter_mut().zip(picked.chunks(marks.len())) {
                    marks.iter().zip(picked).for_each(|(&at, &value)| column[at] = value);
                }
            }
            Ok(())
        },
    )?;
    let is_finite = columns.iter().flat_map(|column| column.iter()).all(|value| value.is_finite());
    ensure!(is_finite, "{}: the values are so large that features overflow", image.path.display());
    Ok(())
}
