//! From an image to labels, probabilities or features.

use std::path::Path;

use tenrec::{DType, Result, Tensor};
use tenrec_core::{Value, ensure};
use tenrec_fs::StagedFile;

use crate::forest::Predictor;
use crate::output::{Format, Output, gather};
use crate::sweep::{Sweep, Tile, chunk_size};
use crate::{Class, Classifier, Extent, FeatureSet, Image, Progress, Workers, pictures};

pub struct Outputs<'a> {
    /// A PNG or an OME-Zarr if its name says so, and otherwise a TIFF.
    pub path: &'a Path,
    /// Whether it holds a channel for each class, instead of labels.
    pub probabilities: bool,
    /// A PNG of the middle slice, with its labels in colour.
    pub overlay: Option<&'a Path>,
}

pub fn apply(
    workers: &Workers,
    classifier: &Classifier,
    image: &Image,
    outputs: &Outputs<'_>,
    progress: Progress<'_>,
) -> Result<()> {
    let (Classifier { classes, features, forest }, path) = (classifier, outputs.path);
    classifier.check_image(image)?;
    let is_png = Format::of(path)? == Format::Png;
    let fits_png = !outputs.probabilities && image.extent.region().size[0] == 1;
    ensure!(fits_png || !is_png, "a PNG holds only the labels of one slice: write a .tif");
    ensure!(!outputs.probabilities || outputs.overlay.is_none(), "an overlay needs labels");
    let overlay = outputs.overlay.map(StagedFile::create_locked).transpose()?;
    let (predictor, job) =
        (forest.predictor(classes.len())?, Job { workers, image, features, progress });
    if outputs.probabilities {
        let output = job.create(path, classes.len(), DType::F32, false)?;
        return job.fill(output, |x| floats(&predictor.probabilities(x)?))?.publish();
    }

    let output = job.create(path, 1, label_type(classes), false)?;
    let output = job.fill(output, |features| labels(&predictor, classes, features))?;
    let draw = |(staged, file): (StagedFile, _)| {
        let labels = output.reopen()?;
        staged.fill(file, |out| pictures::overlay(image, &labels, classes, out)).map(|()| staged)
    };
    let overlay = overlay.map(draw).transpose()?;
    if is_png {
        let (labels, is_wide) = (output.reopen()?, label_type(classes) == DType::U16);
        StagedFile::write(path, |out| pictures::labels(&labels, is_wide, out))?.publish()?;
    } else {
        output.publish()?;
    }
    overlay.map_or(Ok(()), StagedFile::publish)
}

/// Like [`apply`], but gives `[channel, z, y, x]` in memory, where z counts on through the frames.
pub fn predict(
    workers: &Workers,
    Classifier { classes, features, forest }: &Classifier,
    image: &Image,
    probabilities: bool,
) -> Result<Value> {
    let (predictor, whole) = (forest.predictor(classes.len())?, image.extent.region());
    let (channels, dtype) =
        if probabilities { (classes.len(), DType::F32) } else { (1, label_type(classes)) };
    let [depth, height, width] = whole.size;
    let mut result = Value::zeros(dtype, [channels, depth, height, width])?;
    let compute = |tile: &Tile<'_>| match tile.features(&tile.upload()?)? {
        features if probabilities => floats(&predictor.probabilities(&features)?),
        features => labels(&predictor, classes, &features),
    };
    let (result_bytes, is_wanted, progress) = (channels * dtype.size(), &|_: &_| true, &|_| {});
    let sweep = Sweep { workers, image, features, result_bytes, chunk: None, is_wanted, progress };
    sweep.run(compute, |_, tiles| {
        let planes = result.bytes_mut()?.chunks_mut(whole.count() * dtype.size());
        planes.zip(0..).for_each(|(to, channel)| gather(&tiles, channel, dtype.size(), whole, to));
        Ok(())
    })?;
    Ok(result)
}

/// Writes float32 features as channels. In a TIFF, 3D ones are one stack after another.
pub fn write_features(
    workers: &Workers,
    features: &FeatureSet,
    image: &Image,
    path: &Path,
    progress: Progress<'_>,
) -> Result<()> {
    ensure!(Format::of(path)? != Format::Png, "a PNG cannot hold features: write a .tif");
    let job = Job { workers, image, features, progress };
    job.fill(job.create(path, features.count(), DType::F32, features.is_3d())?, floats)?.publish()
}

fn label_type(classes: &[Class]) -> DType {
    if classes.iter().any(|class| class.value > u8::MAX.into()) { DType::U16 } else { DType::U8 }
}

fn labels(predictor: &Predictor, classes: &[Class], features: &Tensor) -> Result<Vec<u8>> {
    let winners = predictor.predict(features)?.to_vec::<i32>()?;
    let values = winners.into_iter().map(|class| classes[class as usize].value);
    Ok(match label_type(classes) {
        DType::U16 => values.flat_map(u16::to_le_bytes).collect(),
        _ => values.map(|value| value as u8).collect(),
    })
}

fn floats(tensor: &Tensor) -> Result<Vec<u8>> {
    let floats = tensor.to_vec::<f32>()?.into_iter().map(f32::to_le_bytes);
    Ok(Vec::from_iter(floats).into_flattened())
}

#[derive(Clone, Copy)]
struct Job<'a> {
    workers: &'a Workers,
    image: &'a Image,
    features: &'a FeatureSet,
    progress: Progress<'a>,
}

impl Job<'_> {
    /// A PNG is made from a TIFF, once that is complete.
    fn create(
        &self,
        path: &Path,
        channels: usize,
        dtype: DType,
        is_stacked: bool,
    ) -> Result<Output> {
        let Job { workers, image, features, .. } = *self;
        let (extent, calibration) = (Extent { channels, ..image.extent }, &image.calibration);
        if Format::of(path)? != Format::Zarr {
            return Output::tiff(path, extent, dtype, calibration, is_stacked);
        }
        let chunk = chunk_size(workers, image, features, channels * dtype.size());
        Output::zarr(path, extent, dtype, calibration, chunk)
    }

    /// `result` turns a tile's features into the bytes of `[channel, z, y, x]`.
    fn fill(
        &self,
        mut output: Output,
        result: impl Fn(&Tensor) -> Result<Vec<u8>> + Sync,
    ) -> Result<Output> {
        let Job { workers, image, features, progress } = *self;
        let (result_bytes, chunk, is_wanted) =
            (output.pixel_bytes(), output.chunk(), &|_: &_| true);
        let compute = |tile: &Tile<'_>| result(&tile.features(&tile.upload()?)?);
        let sweep = Sweep { workers, image, features, result_bytes, chunk, is_wanted, progress };
        sweep.run(compute, |block, tiles| output.write(block, &tiles, workers.threads))?;
        Ok(output)
    }
}
