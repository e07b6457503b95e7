//! `tenrec tune`, and `tenrec diff --precision`: what reduced precision costs and gains.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Context, Precision, Signature, internal};
use tenrec_core::{Result, Value, ensure};
use tenrec_debug::drift::{Assignment, Candidate, Subject};
use tenrec_formats::Tuning;

use crate::Report;
use crate::inputs::{InputArguments, Inputs};
use crate::model::ModelArguments;
use crate::table::table;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    inputs: InputArguments,
    /// How many of the samples, which lie along the inputs' first axis, make one run. Give the batch
    /// size that the model will get
    #[arg(long, value_name = "N", default_value = "1")]
    batch: NonZeroUsize,
    /// How far an output may move from its float32 value, as a share of its L2 norm
    #[arg(long, value_name = "SHARE", default_value_t = 0.01)]
    max_drift: f64,
    /// The file to write
    #[arg(long, short, value_name = "FILE", default_value = "tuning.json")]
    output: PathBuf,
    /// The most threads to use [default: TENREC_THREADS, or one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

/// `inputs` in runs of `batch` rows, or whole unless the model takes any number of rows.
fn batches(signature: &Signature, inputs: Inputs, batch: usize) -> Result<Vec<Inputs>> {
    let is_open =
        |spec: &tenrec::TensorSpec| spec.shape().is_some_and(|dims| dims.first() == Some(&None));
    let values = inputs.iter().map(|(name, x)| Ok((name, internal::value(x)?)));
    let values = values.collect::<Result<Vec<_>>>()?;
    let mut counts = values.iter().map(|(_, value)| value.shape().first().copied());
    let count = counts.next().flatten().filter(|&first| counts.all(|count| count == Some(first)));
    let Some(count) = count.filter(|_| signature.inputs().iter().all(is_open)) else {
        return Ok(vec![inputs]);
    };
    let rows = |start: usize| {
        let part = |(name, value): &(&String, Value)| {
            Ok((
                String::clone(name),
                internal::tensor(value.rows(start..count.min(start.saturating_add(batch)))?),
            ))
        };
        values.iter().map(part).collect()
    };
    (0..count).step_by(batch).map(rows).collect()
}

fn with_subject<T>(
    signature: &Signature,
    samples: &[Inputs],
    work: impl FnOnce(&Subject<'_>) -> Result<T>,
) -> Result<T> {
    let run = |sample: usize| {
        let outputs = signature.run(samples[sample].iter().map(|(name, x)| (&**name, x)))?;
        outputs.values().map(internal::value).collect()
    };
    work(&Subject::new(internal::session(signature), &run, samples.len())?)
}

/// An assignment beside float32.
struct Effect {
    layers: Assignment,
    drift: f64,
    /// In float32, and with the assignment.
    latencies: [Duration; 2],
}

impl Effect {
    fn of(subject: &Subject<'_>, layers: Assignment) -> Result<Effect> {
        let latencies = [subject.latency(&Assignment::new())?, subject.latency(&layers)?];
        Ok(Effect { drift: subject.drift(&layers)?, layers, latencies })
    }

    fn count(&self, precision: Precision) -> usize {
        self.layers.values().filter(|&&chosen| chosen == precision).count()
    }

    fn milliseconds(&self) -> [f64; 2] {
        self.latencies.map(|time| time.as_secs_f64() * 1e3)
    }

    fn text(&self) -> String {
        let ([exact, ours], drift) = (self.milliseconds(), 100.0 * self.drift);
        let [int8, bfloat16] = [Precision::Int8, Precision::BFloat16].map(|it| self.count(it));
        format!(
            "layers   {int8} in int8, {bfloat16} in bfloat16\ndrift    {drift:.3}%\n\
             latency  {ours:.3} ms, {:.2} times as fast as float32\n",
            exact / ours
        )
    }

    fn json(&self) -> Json {
        let [exact, ours] = self.milliseconds();
        let layers = self.layers.iter().map(|(name, it)| (name.clone(), json!(it.name())));
        json!({ "layers": Json::from_iter(layers), "drift": self.drift, "ms": ours, "float32_ms": exact })
    }
}

pub struct Tuned {
    effect: Effect,
    path: PathBuf,
}

pub fn tune(
    Arguments { model, inputs, batch, max_drift, output, threads }: Arguments,
) -> Result<Tuned> {
    ensure!(max_drift.is_finite() && max_drift >= 0.0, "--max-drift must be a number from 0 up");
    let settings = Context::builder().device("CPU:0");
    let context =
        threads.into_iter().fold(settings, |it, threads| it.threads(threads.get())).build()?;
    let signature = model.load(&context)?;
    let weights = internal::session(&signature).weights_fingerprint()?;
    let samples = batches(&signature, inputs.read(&signature)?, batch.get())?;
    let effect = with_subject(&signature, &samples, |it| Effect::of(it, it.tune(max_drift)?))?;
    Tuning { weights, layers: effect.layers.clone() }.write(&output)?;
    Ok(Tuned { effect, path: output })
}

impl Report for Tuned {
    fn text(&self) -> Result<String> {
        Ok(format!("{}wrote    {}\n", self.effect.text(), self.path.display()))
    }

    fn json(&self) -> Result<Json> {
        Ok(self.effect.json())
    }
}

/// Where the drift of one precision comes from.
pub struct Sources {
    effect: Effect,
    /// The worst first.
    layers: Vec<Candidate>,
}

pub fn sources(signature: &Signature, inputs: Inputs, precision: Precision) -> Result<Sources> {
    with_subject(signature, &[inputs], |subject| {
        let mut layers = subject.candidates(precision)?;
        layers.sort_by(|a, b| b.drift.total_cmp(&a.drift));
        Ok(Sources { effect: Effect::of(subject, subject.choices(precision)?)?, layers })
    })
}

impl Report for Sources {
    fn text(&self) -> Result<String> {
        let row = |Candidate { layer, precision, gain, drift }: &Candidate| {
            vec![
                format!("{:.3}%", 100.0 * drift),
                format!("{:.3}", 1e3 * gain),
                precision.to_string(),
                layer.clone(),
            ]
        };
        let head = ["drift alone", "ms saved", "precision", "layer"].map(String::from).to_vec();
        let rows = Vec::from_iter([head].into_iter().chain(self.layers.iter().map(row)));
        Ok(format!("{}\n{}", self.effect.text(), table("", ">><<", &rows)))
    }

    fn json(&self) -> Result<Json> {
        let row = |it: &Candidate| json!({ "layer": it.layer, "drift": it.drift, "ms_saved": 1e3 * it.gain });
        let mut report = self.effect.json();
        report["sources"] = self.layers.iter().map(row).collect();
        Ok(report)
    }
}
