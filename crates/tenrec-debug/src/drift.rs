//! How far reduced precision moves a model's outputs, and choosing precisions that keep that small.
//!
//! *Drift* is the L2 distance of a float output from its float32 value, over the norm of that. A
//! model's is the largest over its outputs and the samples.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenrec_core::{Precision, Result, Value, ensure};
use tenrec_runtime::{Precisions, Session, StepTime};

/// The layers that are not in float32, by the name of their matmul or convolution.
pub type Assignment = BTreeMap<String, Precision>;

/// The fastest of this many runs counts.
const TIMED_RUNS: usize = 7;

/// A model with samples.
pub struct Subject<'a> {
    session: &'a Session,
    /// Gives the outputs for one sample, on the host.
    run: &'a dyn Fn(usize) -> Result<Vec<Value>>,
    exact: Vec<Vec<Vec<f64>>>,
}

/// One layer in one precision.
#[derive(Clone)]
pub struct Candidate {
    pub layer: String,
    pub precision: Precision,
    /// The time that it saves, in seconds.
    pub gain: f64,
    /// That of the model, if no other layer is rounded.
    pub drift: f64,
}

fn floats(outputs: Vec<Value>) -> Result<Vec<Vec<f64>>> {
    outputs.iter().filter(|output| output.dtype().is_float()).map(Value::to_f64s).collect()
}

fn distance(got: &[f64], exact: &[f64]) -> f64 {
    // What is not finite in float32 must merely stay as it is.
    let error = |(x, y): (&f64, &f64)| {
        if x == y || x.is_nan() && y.is_nan() { 0.0 } else { (x - y).powi(2) }
    };
    let squared: f64 = got.iter().zip(exact).map(error).sum();
    let norm: f64 = exact.iter().filter(|y| y.is_finite()).map(|y| y * y).sum();
    match squared {
        _ if got.len() != exact.len() || squared.is_nan() => f64::INFINITY,
        0.0 => 0.0,
        _ => (squared / norm).sqrt(),
    }
}

fn layer_of(step: &StepTime) -> Option<String> {
    let is_product = |op: &str| ["MatMul", "Conv", "Einsum"].iter().any(|kind| op.contains(kind));
    let product = step.nodes.iter().find(|node| is_product(node.op));
    product.or(step.nodes.last()).map(|node| node.name.to_string())
}

impl<'a> Subject<'a> {
    /// `run` runs `session` on one of `samples` samples.
    pub fn new(
        session: &'a Session,
        run: &'a dyn Fn(usize) -> Result<Vec<Value>>,
        samples: usize,
    ) -> Result<Subject<'a>> {
        let mut subject = Subject { session, run, exact: Vec::new() };
        subject.assign(&Assignment::new());
        subject.exact = (0..samples).map(|sample| floats(run(sample)?)).collect::<Result<_>>()?;
        let has_numbers = subject.exact.iter().flatten().any(|output| !output.is_empty());
        ensure!(has_numbers, "drift is measured on float outputs, and the samples give none");
        let repeats = subject.drift(&Assignment::new())? == 0.0;
        ensure!(
            repeats,
            "drift cannot be measured: the model gives other outputs each time that it runs"
        );
        Ok(subject)
    }

    fn assign(&self, layers: &Assignment) {
        self.session.set_precisions(Precisions::new(Precision::Float32, layers.clone()));
    }

    pub fn drift(&self, layers: &Assignment) -> Result<f64> {
        self.assign(layers);
        let mut worst = 0f64;
        for (sample, exact) in self.exact.iter().enumerate() {
            let outputs = floats((self.run)(sample)?)?;
            worst = outputs.iter().zip(exact).map(|(x, y)| distance(x, y)).fold(worst, f64::max);
        }
        Ok(worst)
    }

    /// On the first sample.
    pub fn latency(&self, layers: &Assignment) -> Result<Duration> {
        self.assign(layers);
        (0..=TIMED_RUNS).try_fold(Duration::MAX, |fastest, _| {
            let started = Instant::now();
            (self.run)(0).map(|_| fastest.min(started.elapsed()))
        })
    }

    /// What each layer chooses when `allowed` is allowed, and the seconds that it then takes.
    fn survey(&self, allowed: Precision) -> Result<BTreeMap<String, (Precision, f64)>> {
        self.session.set_precisions(Precisions::new(allowed, Assignment::new()));
        let (profile, mut layers) = (self.session.engine().profile(), BTreeMap::new());
        // Every sample has its turn, as each may take branches of its own.
        for run in 0..TIMED_RUNS.max(self.exact.len()) {
            profile.start();
            let (outcome, steps) = ((self.run)(run % self.exact.len()), profile.stop());
            for (step, layer) in
                outcome.map(|_| &steps)?.iter().filter_map(|it| Some((it, layer_of(it)?)))
            {
                let (precision, fastest) =
                    layers.entry(layer).or_insert((Precision::Float32, f64::MAX));
                (*precision, *fastest) =
                    (step.precision().max(*precision), step.total.as_secs_f64().min(*fastest));
            }
        }
        Ok(layers)
    }

    /// What the layers choose when all are allowed `precision`.
    pub fn choices(&self, precision: Precision) -> Result<Assignment> {
        let chosen =
            self.survey(precision)?.into_iter().map(|(layer, (chosen, _))| (layer, chosen));
        Ok(chosen.filter(|(_, chosen)| *chosen != Precision::Float32).collect())
    }

    /// The layers that take up the permission `allowed`, each measured alone.
    pub fn candidates(&self, allowed: Precision) -> Result<Vec<Candidate>> {
        let (exact, mut candidates) = (self.survey(Precision::Float32)?, Vec::new());
        for (layer, (precision, seconds)) in self.survey(allowed)? {
            if precision != Precision::Float32 {
                let gain = exact.get(&layer).map_or(0.0, |(_, exact)| exact - seconds);
                let drift = self.drift(&[(layer.clone(), precision)].into())?;
                candidates.push(Candidate { layer, precision, gain, drift });
            }
        }
        Ok(candidates)
    }

    /// The fastest assignment that is found to drift by at most `bound`.
    ///
    /// Squared drifts roughly add up, so each layer takes what gains most at some price for them.
    /// The price is found by bisection, and every assignment on the way is measured.
    pub fn tune(&self, bound: f64) -> Result<Assignment> {
        let coarsest = self.choices(Precision::Int8)?;
        if self.drift(&coarsest)? <= bound {
            return Ok(coarsest);
        }
        let mut candidates =
            [self.candidates(Precision::BFloat16)?, self.candidates(Precision::Int8)?].concat();
        candidates.retain(|it| it.gain > 0.0 && it.drift <= bound);
        let at_price = |price: f64| {
            let profit = |it: &Candidate| it.gain - price * it.drift.powi(2);
            let mut paying = Vec::from_iter(candidates.iter().filter(|it| profit(it) > 0.0));
            paying.sort_by(|a, b| profit(a).total_cmp(&profit(b)));
            Assignment::from_iter(paying.into_iter().map(|it| (it.layer.clone(), it.precision)))
        };
        // The price's power of ten, in seconds for a drift of 1.
        let (mut low, mut high, mut best) = (-8f64, 16f64, Assignment::new());
        while high - low > 0.02 {
            let middle = f64::midpoint(low, high);
            let layers = at_price(10f64.powf(middle));
            if layers == best || self.drift(&layers)? <= bound {
                (high, best) = (middle, layers);
            } else {
                low = middle;
            }
        }
        Ok(best)
    }
}
