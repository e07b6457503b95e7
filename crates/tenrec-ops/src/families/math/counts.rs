//! Samples of the Poisson and binomial distributions. Small means are counted out, and the others
//! use Hörmann's transformed rejection (1993). With a seed they repeat TensorFlow's numbers.

use libm::lgamma;

use super::broadcast::positions;
use super::philox::{Philox, sample_each, samples_of_each};
use super::random::Position;
use super::stateless_random::{BLOCKS_PER_SAMPLE, check_seed};
use crate::prelude::*;

/// From this mean on, rejection is quicker.
const LARGE_MEAN: f64 = 10.0;
/// How many blocks TensorFlow sets aside for a binomial sample with a small mean.
const BLOCKS_PER_COUNT: u64 = 42;

const fn random_poisson(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).stateful().infer(samples_of_each).host(|cx| {
        poissons(
            cx,
            cx.input(1),
            Position::reserve_samples(cx, cx.output_shape(0)?.count() as u128)?,
        )
    })
}

pub(super) const OPS: &[Op] = &[
    random_poisson(
        "RandomPoisson",
        "shape: S, rate: dtype -> output: dtype",
        "seed: int = 0; seed2: int = 0; S: {int32, int64}; dtype: {float16, float32, float64}",
    ),
    random_poisson(
        "RandomPoissonV2",
        "shape: S, rate: R -> output: dtype",
        "seed: int = 0; seed2: int = 0; S: {int32, int64}; \
         R: {float16, float32, float64, int32, int64} = float64; \
         dtype: {float16, float32, float64, int32, int64} = int64",
    ),
    Op::new(
        "StatelessRandomPoisson",
        "shape: T, seed: Tseed, lam: Rtype -> output: dtype",
        "Rtype: {float16, float32, float64, int32, int64}; \
         dtype: {float16, float32, float64, int32, int64}; T: {int32, int64}; \
         Tseed: {int32, int64} = int64",
    )
    .infer(|cx| check_seed(cx, 1).and(ending_in_parameters(cx, 0, 2)))
    .host(|cx| poissons(cx, cx.input(2), Position::of_seed(cx, cx.input(1))?)),
    Op::new(
        "StatelessRandomBinomial",
        "shape: S, seed: Tseed, counts: T, probs: T -> output: dtype",
        "S: {int32, int64}; Tseed: {int32, int64} = int64; \
         T: {float16, float32, float64, int32, int64} = float64; \
         dtype: {float16, float32, float64, int32, int64} = int64",
    )
    .infer(|cx| check_seed(cx, 1).and(ending_in_parameters(cx, 0, 2)))
    .host(|cx| binomials(cx, &trials(cx)?, Position::of_seed(cx, cx.input(1))?)),
    Op::new(
        "StatefulRandomBinomial",
        "resource: resource, algorithm: int64, shape: S, counts: T, probs: T -> output: dtype",
        "S: {int32, int64}; T: {float16, float32, float64, int32, int64} = float64; \
         dtype: {float16, float32, float64, int32, int64} = int64",
    )
    .stateful()
    .infer(|cx| ending_in_parameters(cx, 2, 3))
    .host(binomials_of_generator),
];

/// The shape that an input holds, which must end in that of the inputs from `first` on.
fn ending_in_parameters(cx: &Infer<'_>, input: usize, first: usize) -> Result<Shapes> {
    let shape = cx.shape_from(input)?;
    let batch = cx.inputs[first..]
        .iter()
        .try_fold(PartialShape::scalar(), |all, x| all.broadcast(&x.shape))?;
    if let (Some(shape), Some(batch)) = (shape.known(), batch.known()) {
        ensure!(
            shape.ends_with(&batch),
            "'shape' is {shape}, but must end in the parameters' {batch}"
        );
    }
    infer::one(shape)
}

fn poissons(cx: &HostCall<'_>, rates: &Value, start: Position) -> Result<Values> {
    sample_each(cx, &rates.to_f64s()?, |&rate, index| {
        poisson(rate, &mut Philox::new(start, index * u128::from(BLOCKS_PER_SAMPLE)))
    })
}

fn poisson(rate: f64, random: &mut Philox) -> f64 {
    if rate < LARGE_MEAN {
        let (least, mut product, mut count) = ((-rate).exp(), random.uniform(), 0.0);
        while product > least {
            (product, count) = (product * random.uniform(), count + 1.0);
        }
        return count;
    }
    if !rate.is_finite() {
        return rate;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let hat = Hat {
        a: 0.02483 * b - 0.059,
        b,
        centre: rate + 0.43,
        squeeze: 0.9277 - 3.6224 / (b - 2.0),
    };
    let scale = 1.1239 + 1.1328 / (b - 3.4);
    hat.draw(random, |k| k * rate.ln() - rate - lgamma(k + 1.0) - scale.ln())
}

/// The curve that covers a distribution, in Hörmann's names.
struct Hat {
    a: f64,
    b: f64,
    centre: f64,
    /// Below this height the middle of the hat lies inside the distribution.
    squeeze: f64,
}

impl Hat {
    fn draw(&self, random: &mut Philox, log_height: impl Fn(f64) -> f64) -> f64 {
        loop {
            let (u, v) = (random.uniform() - 0.5, random.uniform());
            let edge = 0.5 - u.abs();
            let k = ((2.0 * self.a / edge + self.b) * u + self.centre).floor();
            let is_under =
                || k >= 0.0 && (v / (self.a / (edge * edge) + self.b)).ln() <= log_height(k);
            if edge >= 0.07 && v <= self.squeeze || is_under() {
                return k;
            }
        }
    }
}

/// The count and the probability of each distribution.
fn trials(cx: &HostCall<'_>) -> Result<Vec<[f64; 2]>> {
    let operands @ [counts, chances] = [2, 1].map(|from_end| cx.input(cx.inputs.len() - from_end));
    let shape = counts.shape().broadcast(chances.shape())?;
    let (counts, chances, mut trials) =
        (counts.to_f64s()?, chances.to_f64s()?, try_with_capacity(shape.count())?);
    trials.extend(
        (0..shape.count())
            .map(positions(operands, &shape))
            .map(|[count, chance]| [counts[count], chances[chance]]),
    );
    Ok(trials)
}

fn binomials_of_generator(cx: &mut HostCall<'_>) -> Result<Values> {
    let trials = trials(cx)?;
    let reserved = (cx.output_shape(0)?.count() as u64 + 3 * trials.len() as u64).wrapping_mul(50);
    let algorithm = Value::from_i64s(DType::I32, [], &[cx.input(1).to_i64()?])?;
    let state = cx.run(
        "RngReadAndSkip",
        smallvec![cx.input(0).clone(), algorithm, Value::scalar(reserved)?],
    )?;
    let state = Value::from_i64s(DType::U64, [3], &cx.host.download(state)?.to_i64s()?)?;
    binomials(cx, &trials, Position::at(&state.rows(2..3)?, &state)?)
}

fn binomials(cx: &HostCall<'_>, trials: &[[f64; 2]], start: Position) -> Result<Values> {
    sample_each(cx, trials, |&[count, chance], index| {
        let stream = |blocks: u64| Philox::new(start, index * u128::from(blocks));
        match chance {
            _ if count <= 0.0 || chance <= 0.0 => 0.0,
            _ if chance.is_nan() => chance,
            _ if chance >= 1.0 || !count.is_finite() => count,
            ..=0.5 => binomial(count, chance, stream),
            _ => count - binomial(count, 1.0 - chance, stream),
        }
    })
}

/// `p` is at most a half.
fn binomial(n: f64, p: f64, stream: impl Fn(u64) -> Philox) -> f64 {
    // TensorFlow takes this product in the parameters' type, in which 100 times 0.1 is 10.
    if ((n * p) as f32) < LARGE_MEAN as f32 {
        let (mut random, mut used) = (stream(BLOCKS_PER_COUNT), 0.0);
        let fits_another = || {
            used += (random.uniform().ln() / (-p).ln_1p()).ceil();
            (used <= n).then_some(())
        };
        return std::iter::from_fn(fits_another).count() as f64;
    }
    let (deviation, mode) = ((n * p * (1.0 - p)).sqrt(), ((n + 1.0) * p).floor());
    let b = 1.15 + 2.53 * deviation;
    let hat =
        Hat { a: 0.0248 * b + 0.01 * p - 0.0873, b, centre: n * p + 0.5, squeeze: 0.92 - 4.2 / b };
    let log_weight = |k: f64| k * (p / (1.0 - p)).ln() - lgamma(k + 1.0) - lgamma(n - k + 1.0);
    hat.draw(&mut stream(BLOCKS_PER_SAMPLE), |k| match k <= n {
        true => log_weight(k) - log_weight(mode) - ((2.83 + 5.1 / b) * deviation).ln(),
        false => f64::NAN,
    })
}
