//! Choosing a product's tile by timing a few, once for each size of product and driver's version.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenrec_core::{Buffer, Device, HostBuffer, Kernel, Result, Value, bail};
use tenrec_kernels::{Problem, Sample, Tile};

use crate::device::Memory;
use crate::disk::DiskCache;
use crate::first_use::at_once;
use crate::{Gpu, Settings};

/// How many tiles are timed, of those that an estimate likes best.
const CANDIDATES: usize = 4;
/// A round has so many launches, if they are brief, that the wait for its end hardly counts.
const ROUND: Duration = Duration::from_millis(4);
const ROUNDS: usize = 3;
/// A tile must take less than this share of the time of one that the estimate likes better.
const MARGIN: f64 = 0.95;

#[derive(Default)]
pub(crate) struct Tuner(Mutex<HashMap<Problem, Tile>>);

impl Tuner {
    /// `None` leaves the choice to the estimate.
    pub fn tile(&self, gpu: &Gpu, settings: &Settings, problem: Problem) -> Option<Tile> {
        // While it is held, no other thread disturbs the timing with its own.
        let chosen = &mut *self.0.lock();
        if let Some(&tile) = chosen.get(&problem) {
            return Some(tile);
        }
        let mut candidates = problem.tiles(gpu.limits());
        candidates.truncate(CANDIDATES);
        let disk =
            settings.cache.as_ref().map(|cache| DiskCache::new(&cache.join("tiles"), gpu.info()));
        let key = format!("{} {problem:?} {candidates:?}", env!("CARGO_PKG_VERSION"));
        let stored = disk.as_ref().and_then(|disk| disk.get(&key));
        let is_stored = |tile: &Tile| Some(tile.to_string().into_bytes()) == stored;
        let tile = match Tile::all(gpu.limits()).find(is_stored) {
            Some(tile) => tile,
            None if settings.reference.as_ref().is_some_and(|it| !it.may_wait()) => return None,
            None => {
                // After a lack of memory or a loss, the next kernel tries again.
                let tile = fastest(gpu, problem, &candidates).ok()?;
                tracing::debug!(?problem, %tile, "chose a tile");
                if let Some(Err(error)) =
                    disk.map(|disk| disk.put(&key, tile.to_string().as_bytes()))
                {
                    tracing::debug!(%error, "cannot keep the choice of a tile");
                }
                tile
            }
        };
        chosen.insert(problem, tile);
        Some(tile)
    }
}

/// A tile that the driver rejects, or that changes a bit of the result, is out.
fn fastest(gpu: &Gpu, problem: Problem, candidates: &[Tile]) -> Result<Tile> {
    let _span = tracing::debug_span!("tune", ?problem).entered();
    let trial = Trial::new(gpu, problem.sample())?;
    let expected = trial.result(&trial.kernel(Tile::PLAIN)?)?;
    let mut best = (Tile::PLAIN, Duration::MAX);
    for &tile in candidates {
        let kernel = match trial.kernel(tile) {
            Err(error) if error.code() == tenrec_core::Code::Unimplemented => continue,
            kernel => kernel?,
        };
        if trial.result(&kernel)?.bytes() == expected.bytes() {
            let time = trial.time(&kernel)?;
            if time.as_secs_f64() < MARGIN * best.1.as_secs_f64() {
                best = (tile, time);
            }
        }
    }
    Ok(best.0)
}

/// A sample whose inputs are on the device.
struct Trial<'a> {
    gpu: &'a Gpu,
    sample: Sample,
    inputs: Vec<Buffer>,
}

impl<'a> Trial<'a> {
    fn new(gpu: &'a Gpu, sample: Sample) -> Result<Trial<'a>> {
        let upload = |input: &Value| gpu.upload(&HostBuffer::copy_of(input.bytes()?)?);
        Ok(Trial { gpu, inputs: sample.inputs.iter().map(upload).collect::<Result<_>>()?, sample })
    }

    fn kernel(&self, tile: Tile) -> Result<impl Kernel + use<>> {
        self.sample.with_spec(|spec| self.gpu.kernel_with_tile(spec, Some(tile)))
    }

    /// Launches `kernel` so many times, and reads so many bytes of the last result.
    fn run(&self, kernel: &dyn Kernel, launches: u32, bytes: usize) -> Result<HostBuffer> {
        let inputs = Vec::from_iter(self.inputs.iter().map(Buffer::region));
        // SAFETY: the kernel writes it.
        let output = unsafe { self.gpu.allocate(self.output_bytes()) }?;
        for _ in 0..launches {
            // SAFETY: the buffers are the device's, match the sample, and are nobody else's.
            unsafe { kernel.launch(&inputs, &[output.region()]) }?;
        }
        let Buffer::Device(output) = &output else { bail!(Internal, "a GPU gave host memory") };
        let Some(Memory { queue, block, .. }) = output.memory_as() else {
            bail!(Internal, "a GPU gave another's memory")
        };
        at_once(queue.read(block.clone(), bytes))
    }

    fn output_bytes(&self) -> usize {
        self.sample.outputs[0].1 * size_of::<f32>()
    }

    fn result(&self, kernel: &dyn Kernel) -> Result<HostBuffer> {
        self.run(kernel, 1, self.output_bytes())
    }

    /// The least time for each launch in any round.
    fn time(&self, kernel: &dyn Kernel) -> Result<Duration> {
        let round = |launches: u32| {
            let start = Instant::now();
            self.run(kernel, launches, 4).map(|_| start.elapsed() / launches)
        };
        let single = round(1)?;
        if single > 8 * ROUND {
            return Ok(single);
        }
        let launches = (ROUND.div_duration_f64(single) as u32).clamp(1, 32);
        (0..ROUNDS).try_fold(single, |least, _| Ok(least.min(round(launches)?)))
    }
}
