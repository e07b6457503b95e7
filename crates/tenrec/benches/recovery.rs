//! What being able to recover costs while nothing fails.
//!
//!     cargo bench -p tenrec --bench recovery [-- DEVICE [CONVOLUTION_STEPS [SMALL_STEPS]]]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tenrec::{Adam, Context, LossPolicy, Optimizer, Padding, Random, Result, Sgd};
use tenrec::{Tensor, Variable, internal};
use tenrec_recovery::{Budget, Recovering, Usage};

const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model");
const MIB: f64 = (1 << 20) as f64;
const BATCH: usize = 16;
const SIDE: usize = 16;
/// The two policies take turns this often, so that a busy machine slows both alike.
const TURN: usize = 10;

/// Measures the heap itself, so that the journal's own accounts need not be trusted.
struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HEAP.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(data, layout) }
    }
}

fn usage(context: &Context) -> Usage {
    let devices = internal::engine(context).devices().iter();
    let gpus = devices.filter_map(|it| (&*it.device as &dyn std::any::Any).downcast_ref());
    gpus.map(Recovering::usage).max_by_key(|it| it.peak_journal_bytes).unwrap_or_default()
}

/// A new upload, as a data loader would make it.
fn batch(context: &Context, shape: &[usize], step: usize) -> Result<Tensor> {
    let elements = (0..shape.iter().product()).map(|i: usize| ((i * 31 + step) % 17) as f32 / 17.0);
    Ok(Tensor::new(shape, &Vec::from_iter(elements))?.in_context(context))
}

fn weights(context: &Context, shapes: &[&[usize]]) -> Result<BTreeMap<String, Variable>> {
    let mut random = Random::new(1)?.in_context(context);
    let weight = |(at, shape)| Ok((format!("{at}"), Variable::new(&random.he_normal(shape)?)?));
    shapes.iter().enumerate().map(weight).collect()
}

/// Two convolutions and a dense layer, under Adam.
struct Training {
    context: Context,
    weights: BTreeMap<String, Variable>,
    optimizer: Optimizer,
    seconds: f64,
}

const LAYERS: [&[usize]; 3] = [&[3, 3, 3, 16], &[3, 3, 16, 32], &[2 * SIDE * SIDE, 10]];

impl Training {
    fn new(device: &str, policy: LossPolicy) -> Result<Training> {
        let context = Context::builder().device(device).loss_policy(policy).build()?;
        let weights = weights(&context, &LAYERS)?;
        let optimizer = Adam::new(1e-3).build(&weights)?;
        let mut training = Training { context, weights, optimizer, seconds: 0.0 };
        training.take_turn()?;
        Ok(Training { seconds: 0.0, ..training })
    }

    fn take_turn(&mut self) -> Result<()> {
        let Training { context, weights, optimizer, seconds } = self;
        let (start, labels) = (Instant::now(), Vec::from_iter((0..BATCH as i64).map(|i| i % 10)));
        let mut step = |step| {
            let mut x = batch(context, &[BATCH, SIDE, SIDE, 3], step)?;
            optimizer.minimize(|| {
                for layer in ["0", "1"] {
                    x = x.conv2d(&weights[layer].read()?, 1, Padding::Same)?;
                    x = x.relu()?.max_pool2d(2, 2, Padding::Valid)?;
                }
                let logits = x.reshape(&[BATCH as isize, -1])?.matmul(&weights["2"].read()?)?;
                logits.softmax_cross_entropy(&Tensor::new([BATCH], &labels)?)?.mean(&[0])
            })
        };
        (1..TURN).try_for_each(|at| step(at).map(drop))?;
        step(TURN)?.to_scalar::<f32>()?;
        *seconds += start.elapsed().as_secs_f64();
        Ok(())
    }
}

fn convolutions(device: &str, steps: usize) -> Result<()> {
    let mut safe = Training::new(device, LossPolicy::Recover)?;
    let mut fast = Training::new(device, LossPolicy::FailFast)?;
    let turns = steps.div_ceil(TURN);
    (0..turns).try_for_each(|_| safe.take_turn().and_then(|()| fast.take_turn()))?;
    let (steps, usage) = ((turns * TURN) as f64, usage(&safe.context));
    // Adam keeps two moments beside each weight.
    let state = 3 * 4 * LAYERS.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>();
    println!(
        "convolutional training, {steps} steps: {:.3} ms a step, {:.3} failing fast ({:+.1}%)",
        1e3 * safe.seconds / steps,
        1e3 * fast.seconds / steps,
        100.0 * (safe.seconds / fast.seconds - 1.0),
    );
    println!(
        "  {} checkpoints read back {:.2}% of the weights and the optimizer's state per step",
        usage.checkpoints,
        100.0 * usage.bytes_read_back as f64 / steps / state as f64,
    );
    Ok(())
}

fn long_run(device: &str, steps: usize) -> Result<()> {
    let context = Context::builder().device(device).loss_policy(LossPolicy::Recover).build()?;
    let weights = weights(&context, &[&[64, 128]])?;
    let mut optimizer = Sgd::new(1e-3).build(&weights)?;
    let mut before = 0;
    for step in 0..=steps {
        let gradient = (weights["0"].read()? * batch(&context, &[64, 128], step)?)?;
        optimizer.apply(&[Some(gradient)])?;
        if step == 0 {
            before = HEAP.load(Relaxed);
            PEAK.store(before, Relaxed);
        }
    }
    let usage = usage(&context);
    println!(
        "{steps} steps with 32 KiB batches: the heap grew by at most {:.0} MiB, and the journal to \
         {:.0} of its {:.0} MiB; {} checkpoints",
        (PEAK.load(Relaxed) - before) as f64 / MIB,
        usage.peak_journal_bytes as f64 / MIB,
        Budget::default().bytes as f64 / MIB,
        usage.checkpoints,
    );
    Ok(())
}

fn inference(device: &str, runs: usize) -> Result<()> {
    let context = Context::builder().device(device).loss_policy(LossPolicy::Recover).build()?;
    let model = context.load(DIGITS)?;
    for run in 0..runs {
        model.run([("image", &batch(&context, &[1, 8, 8, 1], run)?)])?;
    }
    let Usage { bytes_read_back, journal_bytes, .. } = usage(&context);
    println!(
        "{runs} inferences: {bytes_read_back} bytes read back beyond the outputs, and \
         {journal_bytes} left in the journal"
    );
    Ok(())
}

fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let device = words.first().map_or("gpu", String::as_str);
    let count =
        |at: usize, usual| words.get(at).and_then(|word| word.parse().ok()).unwrap_or(usual);
    convolutions(device, count(1, 3000))?;
    long_run(device, count(2, 100_000))?;
    inference(device, count(2, 100_000) / 5)
}
