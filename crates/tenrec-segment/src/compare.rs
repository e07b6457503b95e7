//! The same job on several devices.

use std::time::{Duration, Instant};

use tenrec::{Result, Tensor};
use tenrec_core::try_filled;

use crate::sweep::{Sweep, Tile};
use crate::{Classifier, Image, Workers};

/// How long a device takes to label an image, without reading or writing files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// Cutting out tiles and uploading them, and downloading their labels.
    pub copy: Duration,
    /// How much longer the first pass took than the second.
    pub compile: Duration,
    pub compute: Duration,
    /// The pixels whose class is not the one that the first device gave.
    pub differing: usize,
}

/// A device that fails has an error in its place, but the first must succeed.
pub fn compare_devices(
    devices: impl IntoIterator<Item = Result<Workers>>,
    classifier: &Classifier,
    image: &Image,
) -> Result<Vec<Result<Timing>>> {
    let (mut reference, mut timings) = (None, Vec::new());
    for workers in devices {
        let mut measure = |workers: Workers| {
            let (cold, _) = pass(&workers, classifier, image)?;
            let (warm, classes) = pass(&workers, classifier, image)?;
            let compile = (cold.copy + cold.compute).saturating_sub(warm.copy + warm.compute);
            let reference: &Vec<u8> = reference.get_or_insert_with(|| classes.clone());
            let differing = reference.iter().zip(&classes).filter(|(a, b)| a != b).count();
            Ok(Timing { compile, differing, ..warm })
        };
        let timing = workers.and_then(&mut measure);
        timings.push(if timings.is_empty() { Ok(timing?) } else { timing });
    }
    Ok(timings)
}

/// A GPU works in order, so once one element has come back all of the tensor is ready.
fn wait_for(tensor: &Tensor) -> Result<()> {
    let first = tensor.slice(&[0; 3], &[1; 3])?;
    first.cast(tenrec::DType::F32)?.to_vec::<f32>().map(drop)
}

/// The times of one pass, and each pixel's class.
fn pass(workers: &Workers, classifier: &Classifier, image: &Image) -> Result<(Timing, Vec<u8>)> {
    let (features, whole) = (&classifier.features, image.extent.region());
    let predictor = classifier.forest.predictor(classifier.classes.len())?;
    let compute = |tile: &Tile<'_>| {
        let started = Instant::now();
        let channels = tile.upload()?;
        channels.iter().try_for_each(wait_for)?;
        let uploaded = Instant::now();
        let winners = predictor.predict(&tile.features(&channels)?)?;
        wait_for(&winners)?;
        let computing = uploaded.elapsed();
        Ok((winners.to_vec::<i32>()?, started..Instant::now(), computing))
    };
    let (mut timing, mut classes) = (Timing::default(), try_filled(0, whole.count())?);
    let sweep = Sweep {
        workers,
        image,
        features,
        result_bytes: 4,
        chunk: None,
        is_wanted: &|_| true,
        progress: &drop,
    };
    sweep.run(compute, |_, tiles| {
        let spans = || tiles.iter().map(|(_, (_, span, _))| span);
        let busy: Duration = spans().map(|span| span.end - span.start).sum();
        let computing: Duration = tiles.iter().map(|(_, (.., computing))| computing).sum();
        // Tiles overlap in time, so the time that passed is shared out in proportion.
        let ends = spans().map(|span| span.start).min().zip(spans().map(|span| span.end).max());
        let passed = ends.map_or(Duration::ZERO, |(start, end)| end - start);
        let share = computing.div_duration_f64(busy.max(Duration::from_nanos(1)));
        timing.compute += passed.mul_f64(share);
        timing.copy += passed.mul_f64(1.0 - share);
        for (tile, (winners, ..)) in &tiles {
            for (start, row) in tile.rows().zip(winners.chunks_exact(tile.size[2])) {
                let to = classes[whole.index_of(start)..].iter_mut();
                to.zip(row).for_each(|(to, &class)| *to = class as u8);
            }
        }
        Ok(())
    })?;
    Ok((timing, classes))
}
