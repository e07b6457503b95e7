//! Pixel classification from files to files. The tests make their own images.

mod descriptions;
mod devices;
mod features;
mod formats;
mod labkit;
mod makers;
mod models;
mod ops;
mod outputs;
mod series;
mod tiff;
mod zarr;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

use tenrec::{Context, DType, Result};
use tenrec_segment::*;

/// A folder, and the files in it.
struct Scratch {
    folder: tempfile::TempDir,
    files: Cell<usize>,
}

impl Scratch {
    fn new() -> Scratch {
        Scratch { folder: tempfile::tempdir().unwrap(), files: Cell::new(0) }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join(self.files.replace(self.files.get() + 1).to_string())
    }

    fn file(&self, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path();
        fs::write(&path, content).unwrap();
        path
    }

    fn file_count(&self) -> usize {
        fs::read_dir(self.folder.path()).unwrap().count()
    }

    /// `pixels` are `[frame, z, channel, y, x]`.
    fn calibrated(&self, extent: Extent, pixels: &[f32], calibration: &Calibration) -> Image {
        let path = self.path();
        let mut tiff = TiffWriter::create(&path, extent, DType::F32, calibration).unwrap();
        let [depth, height, width] = extent.region().size;
        let bytes = Vec::from_iter(pixels.iter().flat_map(|pixel| pixel.to_le_bytes()));
        tiff.write(Region::whole([depth * extent.channels, height, width]), &bytes).unwrap();
        tiff.publish().unwrap();
        Image::open(&path).unwrap()
    }

    fn image(&self, size: [usize; 3], pixels: &[f32]) -> Image {
        self.calibrated(stack(size), pixels, &Calibration::default())
    }

    fn try_apply(
        &self,
        on: &Workers,
        model: &Classifier,
        image: &Image,
        soft: bool,
    ) -> Result<Image> {
        let outputs = Outputs { path: &self.path(), probabilities: soft, overlay: None };
        apply(on, model, image, &outputs, &drop)?;
        Image::open(outputs.path)
    }

    fn apply(&self, workers: &Workers, model: &Classifier, image: &Image) -> Vec<f32> {
        pixels(&self.try_apply(workers, model, image, false).unwrap())
    }
}

fn stack([slices, height, width]: [usize; 3]) -> Extent {
    Extent { frames: 1, slices, channels: 1, height, width }
}

fn points([depth, height, width]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..depth * height * width)
        .map(move |at| [at / width / height, at / width % height, at % width])
}

fn try_pixels(image: &Image) -> Result<Vec<f32>> {
    let mut pixels = vec![0.0; image.extent.region().count() * image.extent.channels];
    image.read(image.extent.region(), &mut pixels, 2).map(|()| pixels)
}

fn pixels(image: &Image) -> Vec<f32> {
    try_pixels(image).unwrap()
}

fn options(series: Option<usize>, axes: &str) -> ReadOptions {
    ReadOptions { series, axes: (!axes.is_empty()).then(|| axes.parse().unwrap()) }
}

fn cpu(threads: usize) -> Workers {
    Workers::new(Context::builder().device("CPU:0"), threads.try_into().ok()).unwrap()
}

/// Small tiles, of which a block holds only a few.
fn in_pieces(tile: usize) -> Workers {
    cpu(3).with_tile(tile.try_into().ok()).with_block_bytes(6000)
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let Err(error) = result else { panic!("it was accepted, and not refused with '{words}'") };
    assert!(error.message().contains(words), "{error:?}");
}

/// Noisy squares, of which every fifth row is labelled: 3 in the dark and 300 in the bright.
struct Squares {
    image: Image,
    labels: PathBuf,
    truth: Vec<f32>,
}

impl Squares {
    fn new(scratch: &Scratch, size: [usize; 3]) -> Squares {
        let mut rng = fastrand::Rng::with_seed(7);
        let class = |[_, y, x]: [usize; 3]| if (y / 12 + x / 12) % 2 == 0 { 3.0 } else { 300.0 };
        let truth = Vec::from_iter(points(size).map(class));
        let noisy = Vec::from_iter(truth.iter().map(|class| class + f32::from(rng.u16(..500))));
        let strokes = points(size).map(|at| if at[1] % 5 == 0 { class(at) } else { 0.0 });
        let labels = scratch.image(size, &Vec::from_iter(strokes)).path;
        Squares { image: scratch.image(size, &noisy), labels, truth }
    }

    fn train_on(&self, workers: &Workers, labels: &Path, seed: u64) -> Result<Training> {
        let features = FeatureSet::new(&self.image, &Family::DEFAULT, &[1.0, 2.0], false)?;
        let mut labels = [Labels::read(labels, &self.image)?];
        Labels::unite(&mut labels)?;
        let [labels] = labels;
        train(
            workers,
            &[(Image::open(&self.image.path)?, labels)],
            features,
            ForestOptions { trees: 15, seed },
            &drop,
        )
    }

    fn model(&self) -> Classifier {
        self.train_on(&cpu(2), &self.labels, 1).unwrap().classifier
    }
}

fn differences(a: &[f32], b: &[f32]) -> usize {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).filter(|(a, b)| a != b).count()
}
