//! Drawing the classes that a sampled softmax compares with the true ones.

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::check_cancellation;

use super::philox::{Words, fraction};
use super::random::Position;
use crate::ResourceKey;
use crate::prelude::*;

/// How many blocks TensorFlow sets aside for each candidate.
const BLOCKS_PER_CANDIDATE: u128 = 512;

macro_rules! sampler {
    ($name:literal, $attrs:literal, $host:expr) => {
        Op::new(
            $name,
            "true_classes: int64 -> sampled_candidates: int64, true_expected_count: float32, \
             sampled_expected_count: float32",
            concat!(
                "num_true: int >= 1; num_sampled: int >= 1; unique: bool; ",
                $attrs,
                "seed: int = 0; seed2: int = 0"
            ),
        )
        .stateful()
        .infer(|cx| {
            let sampled = PartialShape::from([Some(cx.attrs.size("num_sampled")?)]);
            Ok(smallvec![sampled.clone(), true_classes(cx)?.into(), sampled])
        })
        .host($host)
    };
}

const LEARNED: Op = sampler!("LearnedUnigramCandidateSampler", "range_max: int >= 1; ", learned);

pub(super) const OPS: &[Op] = &[
    sampler!("UniformCandidateSampler", "range_max: int >= 1; ", uniform),
    sampler!("LogUniformCandidateSampler", "range_max: int >= 1; ", log_uniform),
    sampler!(
        "FixedUnigramCandidateSampler",
        "range_max: int >= 1; vocab_file: string = ''; distortion: float = 1; num_reserved_ids: int = 0; \
         num_shards: int >= 1 = 1; shard: int >= 0 = 0; unigrams: list(float) = []; ",
        fixed
    ),
    LEARNED,
    LEARNED.alias("ThreadUnsafeUnigramCandidateSampler"),
    sampler!("AllCandidateSampler", "", |cx| {
        let ones = |shape: Shape| Value::from_slice(&shape, &try_filled(1f32, shape.count())?);
        let mut all = Value::zeros(DType::I64, cx.output_shape(0)?)?;
        all.as_mut_slice()?.iter_mut().zip(0i64..).for_each(|(slot, class)| *slot = class);
        Ok(smallvec![all, ones(cx.output_shape(1)?)?, ones(cx.output_shape(2)?)?])
    }),
    Op::new(
        "ComputeAccidentalHits",
        "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float32",
        "num_true: int; seed: int = 0; seed2: int = 0",
    )
    .infer(|cx| true_classes(cx).and(cx.dims::<1>(1)).map(|_| smallvec![PartialShape::of_rank(1); 3]))
    .host(accidental_hits),
];

fn true_classes(cx: &Infer<'_>) -> Result<[Dim; 2]> {
    let ([batch, columns], wanted) = (cx.dims(0)?, Some(cx.attrs.size("num_true")?));
    Ok([batch, infer::same_dim("the columns of 'true_classes' and 'num_true'", columns, wanted)?])
}

/// Draws until there are enough. Only so many classes are `possible`.
fn sample(
    cx: &HostCall<'_>,
    possible: u64,
    draw: &dyn Fn(&mut Words) -> u64,
    probability: &dyn Fn(u64) -> f32,
) -> Result<Values> {
    let (count, is_unique) = (cx.attrs.size("num_sampled")?, cx.attrs.bool("unique")?);
    let (classes, range) = (cx.input(0).as_slice::<i64>()?, cx.attrs.int("range_max")?);
    if let Some(class) = classes.iter().find(|class| !(0..range).contains(class)) {
        bail!("the true class {class} is not in [0, {range})");
    }
    let needed = if is_unique { count as u64 } else { 1 };
    ensure!(needed <= possible, "{needed} classes are needed, but only {possible} can be drawn");
    let mut words = Words::new(Position::reserve(cx, count as u128 * BLOCKS_PER_CANDIDATE)?);
    let (mut sampled, mut seen, mut tries) = (try_with_capacity(count)?, FxHashSet::default(), 0);
    while sampled.len() < count {
        ensure!(tries < i32::MAX as usize, "some of the classes are too rare to be drawn");
        check_cancellation()?;
        sampled.extend(
            Some(draw(&mut words) as i64).filter(|&class| !is_unique || seen.insert(class)),
        );
        tries += 1;
    }
    let expected = |&class: &i64| match probability(class as u64) {
        chance if tries == count => chance * count as f32,
        chance => -(tries as f32 * (-chance).ln_1p()).exp_m1(),
    };
    let [of_true, of_sampled] =
        [classes, &sampled].map(|all| Vec::from_iter(all.iter().map(expected)));
    let of_true = Value::from_slice(cx.input(0).shape(), &of_true)?;
    Ok(smallvec![Value::vector(&sampled)?, of_true, Value::vector(&of_sampled)?])
}

fn uniform(cx: &mut HostCall<'_>) -> Result<Values> {
    let range = cx.attrs.int("range_max")? as u64;
    let draw =
        |words: &mut Words| (u64::from(words.word()) | u64::from(words.word()) << 32) % range;
    sample(cx, range, &draw, &|_| 1.0 / range as f32)
}

fn log_uniform(cx: &mut HostCall<'_>) -> Result<Values> {
    let range = cx.attrs.int("range_max")? as u64;
    let width = (range as f64).ln_1p();
    let draw = |words: &mut Words| {
        ((fraction(words.word(), words.word()) * width).exp() as u64 - 1) % range
    };
    sample(cx, range, &draw, &|class| ((class as f64 + 1.0).recip().ln_1p() / width) as f32)
}

/// The weights of the classes in the op's shard.
fn fixed_weights(cx: &HostCall<'_>) -> Result<Vec<f32>> {
    let (attrs, path) = (cx.attrs, cx.attrs.str("vocab_file")?);
    let mut counts = attrs.floats("unigrams")?;
    ensure!(
        counts.is_empty() != path.is_empty(),
        "one of 'vocab_file' and 'unigrams' must be given"
    );
    if counts.is_empty() {
        for line in
            String::from_utf8_lossy(&cx.host.read_file(path)?).lines().filter(|it| !it.is_empty())
        {
            let count = line.rsplit(',').next().and_then(|count| count.trim().parse::<f32>().ok());
            counts.push(
                count.ok_or_else(|| err!("the line '{line}' of {path} does not end in a count"))?,
            );
        }
    }
    let (distortion, mut all) =
        (attrs.float("distortion")?, try_filled(0.0, attrs.size("num_reserved_ids")?)?);
    all.extend(counts.iter().map(|count| count.powf(distortion)));
    let weights = Vec::from_iter(
        all.into_iter().skip(attrs.size("shard")?).step_by(attrs.size("num_shards")?),
    );
    let (count, range) = (weights.len(), attrs.size("range_max")?);
    ensure!(count == range, "there are {count} weights, but 'range_max' is {range}");
    ensure!(
        weights.iter().all(|it| (0.0..f32::INFINITY).contains(it)),
        "a weight is negative or not finite"
    );
    Ok(weights)
}

/// Walker's method: each slot holds a share of its own class, and is filled up by one alias.
fn fixed(cx: &mut HostCall<'_>) -> Result<Values> {
    let weights = fixed_weights(cx)?;
    let (count, total) = (weights.len(), weights.iter().copied().map(f64::from).sum::<f64>());
    let mut shares =
        Vec::from_iter(weights.iter().map(|&weight| f64::from(weight * count as f32) / total));
    let (mut low, mut high): (Vec<_>, Vec<_>) = (0..count).partition(|&class| shares[class] < 1.0);
    let mut aliases = Vec::from_iter(0..count);
    while let (Some(small), Some(large)) = (low.pop(), high.pop()) {
        aliases[small] = large;
        shares[large] -= 1.0 - shares[small];
        if shares[large] < 1.0 { low.push(large) } else { high.push(large) }
    }
    let draw = |words: &mut Words| {
        let (share, slot) = (words.float(), words.word() as usize % count);
        (if share < shares[slot] as f32 { slot } else { aliases[slot] }) as u64
    };
    let possible = weights.iter().filter(|&&weight| weight > 0.0).count();
    sample(cx, possible as u64, &draw, &|class| weights[class as usize] / total as f32)
}

/// One more than how often each class has been a true one.
struct Frequencies(Mutex<Vec<u32>>);

impl Object for Frequencies {
    fn describe(&self) -> String {
        "the frequencies of classes".into()
    }
}

fn learned(cx: &mut HostCall<'_>) -> Result<Values> {
    const MAX_TOTAL: u32 = i32::MAX as u32;
    let range = cx.attrs.size("range_max")?;
    ensure!(range <= 1 << 30, "'range_max' must be at most 2^30, but is {range}");
    let name = format!("{} {} {:?}", cx.node, cx.call.op.name, cx.attrs);
    let key = ResourceKey { container: "_candidate_samplers".into(), name };
    let frequencies = cx.resource(key, || Ok(Frequencies(try_filled(1, range)?.into())))?;
    let (mut counts, mut ends, mut total) = (frequencies.0.lock(), try_with_capacity(range)?, 0);
    for count in counts.iter() {
        total += count;
        ends.push(total);
    }
    let draw = |words: &mut Words| {
        // The lowest words would make the first classes a little more likely.
        let least = if total.is_power_of_two() { 0 } else { u32::MAX % total + 1 };
        let word = std::iter::repeat_with(|| words.word()).find(|&word| word >= least).unwrap_or(0);
        ends.partition_point(|&end| end <= word % total) as u64
    };
    let outputs =
        sample(cx, range as u64, &draw, &|class| counts[class as usize] as f32 / total as f32)?;
    let classes = cx.input(0).as_slice::<i64>()?.iter().take((MAX_TOTAL - total) as usize);
    classes.for_each(|&class| counts[class as usize] += 1);
    Ok(outputs)
}

fn accidental_hits(cx: &mut HostCall<'_>) -> Result<Values> {
    let (classes, columns) = (cx.input(0).as_slice::<i64>()?, cx.input(0).shape()[1]);
    let places: FxHashMap<&i64, i64> = cx.input(1).as_slice()?.iter().zip(0..).collect();
    let hit = |(at, class): (usize, &i64)| Some(((at / columns) as i32, *places.get(class)?));
    let (rows, ids): (Vec<i32>, Vec<i64>) = classes.iter().enumerate().filter_map(hit).unzip();
    Ok(smallvec![
        Value::vector(&rows)?,
        Value::vector(&ids)?,
        Value::vector(&vec![f32::MIN; ids.len()])?
    ])
}
