//! From an image to a file of labels, probabilities or features.

use std::path::Path;

use tenrec::{DType, Result, Tensor};
use tenrec_core::{ensure, try_filled};
use tenrec_fs::StagedFile;

use crate::sweep::{Sweep, Tile};
use crate::{
    Classifier, Extent, FeatureSet, Image, Progress, Region, TiffWriter, Workers, pictures,
};

pub struct Outputs<'a> {
    /// A PNG if its name says so, and otherwise a TIFF. Other extensions are refused.
    pub path: &'a Path,
    /// Whether it holds a channel for each class, instead of labels.
    pub probabilities: bool,
    /// A PNG of the middle slice, with its labels in colour.
    pub overlay: Option<&'a Path>,
}

/// A name that promises a third format is refused.
fn is_png(path: &Path) -> Result<bool> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_known =
        matches!(extension.as_str(), "" | "png" | "tif" | "tiff" | "btf" | "tf2" | "tf8");
    ensure!(is_known, "{}: a .{extension} file cannot be written: write a .tif", path.display());
    Ok(extension == "png")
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
    let is_png = is_png(path)?;
    let fits_png = !outputs.probabilities && image.extent.region().size[0] == 1;
    ensure!(fits_png || !is_png, "a PNG holds only the labels of one slice: write a .tif");
    ensure!(!outputs.probabilities || outputs.overlay.is_none(), "an overlay needs labels");
    let overlay = outputs.overlay.map(StagedFile::create_locked).transpose()?;
    let (predictor, job) =
        (forest.predictor(classes.len())?, Job { workers, image, features, progress });
    if outputs.probabilities {
        let extent = Extent { channels: classes.len(), ..image.extent };
        let mut tiff = TiffWriter::create(path, extent, DType::F32, &image.calibration)?;
        let page = |z, class| z * classes.len() + class;
        job.write(&mut tiff, classes.len(), page, |x| floats(&predictor.probabilities(x)?))?;
        return tiff.publish();
    }

    let is_wide = classes.iter().any(|class| class.value > u8::MAX.into());
    let dtype = if is_wide { DType::U16 } else { DType::U8 };
    let extent = Extent { channels: 1, ..image.extent };
    let mut tiff = TiffWriter::create(path, extent, dtype, &image.calibration)?;
    let labels = |features: &Tensor| {
        let winners = predictor.predict(features)?.to_vec::<i32>()?;
        let values = winners.into_iter().map(|class| classes[class as usize].value);
        Ok(match is_wide {
            true => values.flat_map(u16::to_le_bytes).collect(),
            false => values.map(|value| value as u8).collect(),
        })
    };
    job.write(&mut tiff, 1, |z, _| z, labels)?;
    let draw = |(staged, file): (StagedFile, _)| {
        let labels = tiff.reopen()?;
        staged.fill(file, |out| pictures::overlay(image, &labels, classes, out)).map(|()| staged)
    };
    let overlay = overlay.map(draw).transpose()?;
    if is_png {
        let labels = tiff.reopen()?;
        StagedFile::write(path, |out| pictures::labels(&labels, is_wide, out))?.publish()?;
    } else {
        tiff.publish()?;
    }
    overlay.map_or(Ok(()), StagedFile::publish)
}

/// Writes float32 features: in 2D as channels, and in 3D as one stack after another.
pub fn write_features(
    workers: &Workers,
    features: &FeatureSet,
    image: &Image,
    path: &Path,
    progress: Progress<'_>,
) -> Result<()> {
    ensure!(!is_png(path)?, "a PNG cannot hold features: write a .tif");
    let (count, Extent { frames, slices, .. }) = (features.count(), image.extent);
    let (extent, depth) = match features.is_3d() {
        true => (Extent { frames: frames * count, channels: 1, ..image.extent }, slices),
        false => (Extent { channels: count, ..image.extent }, 1),
    };
    let mut tiff = TiffWriter::create(path, extent, DType::F32, &image.calibration)?;
    let page = |z, feature| (z / depth * count + feature) * depth + z % depth;
    Job { workers, image, features, progress }.write(&mut tiff, count, page, floats)?;
    tiff.publish()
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
    /// `result` turns a tile's features into the bytes of `[planes, z, y, x]`, and `page` says
    /// where in the file each z of each plane goes.
    fn write(
        &self,
        tiff: &mut TiffWriter,
        planes: usize,
        page: impl Fn(usize, usize) -> usize,
        result: impl Fn(&Tensor) -> Result<Vec<u8>> + Sync,
    ) -> Result<()> {
        let (Job { workers, image, features, progress }, width) = (*self, tiff.sample_bytes());
        let (result_bytes, is_wanted) = (planes * width, &|_: &_| true);
        let compute = |tile: &Tile<'_>| result(&tile.features(&tile.upload()?)?);
        let sweep = Sweep { workers, image, features, result_bytes, is_wanted, progress };
        sweep.run(compute, |block, tiles| {
            let mut bytes = try_filled(0, block.size[1] * block.size[2] * width)?;
            for slice in block.tiles([1, block.size[1], block.size[2]]) {
                let z = slice.start[0];
                for plane in 0..planes {
                    for (tile, from) in tiles.iter().filter(|(tile, _)| tile.range(0).contains(&z))
                    {
                        let row = tile.size[2] * width;
                        for start in tile.range(1).map(|y| [z, y, tile.start[2]]) {
                            let at = (plane * tile.count() + tile.index_of(start)) * width;
                            let to = slice.index_of(start) * width;
                            bytes[to..to + row].copy_from_slice(&from[at..at + row]);
                        }
                    }
                    let start = [page(z, plane), slice.start[1], slice.start[2]];
                    tiff.write(Region { start, ..slice }, &bytes)?;
                }
            }
            Ok(())
        })
    }
}
