//! Where tiles are computed, and how many at once.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;
use tenrec::{Context, ContextBuilder, Result, Tensor};
use tenrec_core::check_cancellation;

/// While one tile is on a GPU, the next is being cut out.
const TILES_ON_A_GPU: usize = 2;
const BLOCK_BYTES: usize = 192 << 20;

/// A device, and the threads that feed it.
pub struct Workers {
    pub(crate) context: Context,
    device: String,
    pub(crate) is_cpu: bool,
    pub(crate) threads: usize,
    pub(crate) tile: Option<NonZeroUsize>,
    pub(crate) block_bytes: usize,
    /// The most pixels in a tile. It falls whenever the device runs out of memory.
    pub(crate) largest_tile: AtomicUsize,
}

impl Workers {
    /// Without `threads` there are `TENREC_THREADS`, or else one per core.
    pub fn new(settings: ContextBuilder, threads: Option<NonZeroUsize>) -> Result<Workers> {
        let setting = || std::env::var("TENREC_THREADS").ok()?.parse().ok();
        let threads = threads.or_else(setting).or_else(|| thread::available_parallelism().ok());
        let threads = threads.map_or(1, usize::from);
        let mut workers = Workers::within(settings.clone().threads(threads).build()?, threads)?;
        if workers.is_cpu {
            // A tile that stays on one core stays in its cache.
            workers.context = settings.threads(1).build()?;
        }
        Ok(workers)
    }

    /// Uses a context as it is.
    pub fn within(context: Context, threads: usize) -> Result<Workers> {
        let probe = Tensor::new([1], &[0f32])?.in_context(&context).abs()?;
        let device = probe.device().to_owned();
        let (is_cpu, largest_tile) = (device.contains("CPU:"), usize::MAX.into());
        Ok(Workers {
            context,
            device,
            is_cpu,
            threads: threads.max(1),
            tile: None,
            block_bytes: BLOCK_BYTES,
            largest_tile,
        })
    }

    /// Sets the edge of a tile, which changes speed and memory but no result.
    pub fn with_tile(self, tile: Option<NonZeroUsize>) -> Workers {
        Workers { tile, ..self }
    }

    /// Sets how much of an image and its results is in memory at once, beyond a single tile.
    pub fn with_block_bytes(self, block_bytes: usize) -> Workers {
        Workers { block_bytes, ..self }
    }

    /// The device's full name.
    pub fn device(&self) -> &str {
        &self.device
    }

    pub(crate) fn tiles_at_once(&self) -> usize {
        if self.is_cpu { self.threads } else { self.threads.min(TILES_ON_A_GPU) }
    }

    pub(crate) fn largest_tile(&self) -> usize {
        self.largest_tile.load(Ordering::Relaxed)
    }
}

/// The results of `work` on each item, in order. No item is started after one has failed.
pub(crate) fn in_parallel<T: Send, R: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items = Vec::from_iter(items);
    let helpers = threads.min(items.len()).saturating_sub(1);
    let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().next();
    let serve = || {
        while let Some((index, item)) = next() {
            let result = check_cancellation().and_then(|()| work(item));
            if result.is_err() {
                queue.lock().by_ref().for_each(drop);
            }
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // If the system has no thread to spare, the others do its share.
            _ = thread::Builder::new().spawn_scoped(scope, serve);
        }
        serve();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
