//! Segments a large volume and one with a tenth of its slices, and reports time and peak memory.
//!
//! `cargo bench -p tenrec-segment --bench volume [-- WIDTH HEIGHT SLICES]`, by default 1024 1024
//! 512. The files, three bytes for each pixel, are made in the temporary folder.

use std::path::Path;
use std::time::Instant;

use tenrec::{Context, DType, Result};
use tenrec_segment::{
    Classifier, DEFAULT_SIGMAS, Extent, Family, FeatureSet, ForestOptions, Image, Labels, Outputs,
    Region, TiffWriter, Workers, apply, train,
};

/// A ball in each cell of a lattice, of a size that varies from cell to cell.
fn is_nucleus(point: [usize; 3]) -> bool {
    let radius = 4 + point.iter().fold(0, |mix, at| mix * 31 + at / 20) % 5;
    point.iter().map(|at| (at % 20).abs_diff(10).pow(2)).sum::<usize>() <= radius * radius
}

fn write(path: &Path, size: [usize; 3], mut pixel: impl FnMut([usize; 3]) -> u16) -> Result<Image> {
    let [slices, height, width] = size;
    let extent = Extent { frames: 1, slices, channels: 1, height, width };
    let mut tiff = TiffWriter::create(path, extent, DType::U16, &Default::default())?;
    for slice in Region::whole(size).tiles([1, height, width]) {
        let pixels = (0..slice.count()).map(|at| pixel([slice.start[0], at / width, at % width]));
        tiff.write(slice, &Vec::from_iter(pixels.flat_map(u16::to_le_bytes)))?;
    }
    tiff.publish()?;
    Image::open(path)
}

/// The noise is far stronger than the signal, so the trees grow deep.
fn volume(folder: &Path, size: [usize; 3]) -> Result<Image> {
    let mut rng = fastrand::Rng::with_seed(1);
    write(&folder.join("volume.tif"), size, |at| 100 * u16::from(is_nucleus(at)) + rng.u16(..400))
}

fn trained(workers: &Workers, folder: &Path) -> Result<Classifier> {
    let image = volume(folder, [60; 3])?;
    let stroke = |[z, y, x]: [usize; 3]| match z % 9 == 3 && y % 11 == 7 {
        true => 1 + u16::from(is_nucleus([z, y, x])),
        false => 0,
    };
    let labels = Labels::read(&write(&folder.join("labels.tif"), [60; 3], stroke)?.path, &image)?;
    let features = FeatureSet::new(&image, &Family::DEFAULT, &DEFAULT_SIGMAS, false)?;
    Ok(train(workers, &[(image, labels)], features, ForestOptions::default(), &drop)?.classifier)
}

/// Of the whole process so far, where Linux tells it.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kibibytes: usize = line.split_whitespace().next()?.parse().ok()?;
    Some(format!("{} MiB", kibibytes >> 10))
}

fn main() -> Result<()> {
    let sizes = Vec::from_iter(std::env::args().filter_map(|word| word.parse().ok()));
    let [width, height, slices]: [usize; 3] = sizes.try_into().unwrap_or([1024, 1024, 512]);
    let (folder, workers) = (tempfile::tempdir()?, Workers::new(Context::builder(), None)?);
    let (classifier, path) = (trained(&workers, folder.path())?, folder.path().join("out.tif"));
    let outputs = Outputs { path: &path, probabilities: false, overlay: None };
    let mut seconds_per_slice = Vec::new();
    for slices in [(slices / 10).max(2), slices] {
        let (image, started) = (volume(folder.path(), [slices, height, width])?, Instant::now());
        apply(&workers, &classifier, &image, &outputs, &drop)?;
        let (seconds, peak) = (started.elapsed().as_secs_f64(), peak_memory());
        let peak = peak.as_deref().unwrap_or("unknown");
        println!("{width} x {height} x {slices}: {seconds:.2} s, peak memory {peak}");
        seconds_per_slice.push(seconds / slices as f64);
    }
    let ratio = 10.0 * seconds_per_slice[1] / seconds_per_slice[0];
    println!("ten times the pixels take {ratio:.1} times as long");
    Ok(())
}
