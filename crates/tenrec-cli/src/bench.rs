//! `tenrec bench`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::{Value as Json, json};
use tenrec::{Result, internal};
use tenrec_runtime::StepTime;

use crate::Report;
use crate::model::ContextArguments;
use crate::table::table;
use crate::workload::Workload;

/// Without `--runs`, it measures for this long, and at least this often.
const DEFAULT_TIME: Duration = Duration::from_secs(2);
const MIN_RUNS: usize = 10;
const WARM_UP_RUNS: usize = 3;
const PERCENTILES: [(&str, f64); 5] =
    [("min", 0.0), ("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.0)];
/// Ops that only pass values on, and say nothing about where the time goes.
const SILENT_OPS: [&str; 4] = ["Identity", "Const", "Reshape", "StopGradient"];

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// How many runs to time [default: as many as fit in two seconds]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// List every kernel launch in order, instead of totals by op
    #[arg(long)]
    steps: bool,
    #[command(flatten)]
    device: ContextArguments,
}

pub struct Timings {
    load: Duration,
    first_run: Duration,
    /// Sorted.
    latencies: Vec<Duration>,
    rows: Vec<Row>,
    #[cfg(feature = "gpu")]
    gpu: crate::gpu::Activity,
}

/// The work of one kind, per run.
#[derive(Default)]
struct Row {
    ops: String,
    kernel: String,
    launches: f64,
    milliseconds: f64,
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    work().map(|result| (result, started.elapsed()))
}

pub fn bench(arguments: Arguments) -> Result<Timings> {
    let context = arguments.device.context()?;
    let (signature, load) = timed(|| arguments.workload.model.load(&context))?;
    let inputs = arguments.workload.inputs(&signature)?;
    let run = || {
        timed(|| signature.run(inputs.iter().map(|(name, x)| (&**name, x)))).map(|(_, time)| time)
    };
    let first_run = run()?;
    (0..WARM_UP_RUNS).try_for_each(|_| run().map(drop))?;

    #[cfg(feature = "gpu")]
    let meter = crate::gpu::Meter::start(internal::engine(&context));
    let (started, mut latencies) = (Instant::now(), Vec::new());
    let is_enough = |runs: usize| match arguments.runs {
        Some(wanted) => runs >= wanted.get(),
        None => runs >= MIN_RUNS && started.elapsed() >= DEFAULT_TIME,
    };
    while !is_enough(latencies.len()) {
        latencies.push(run()?);
    }
    latencies.sort_unstable();
    #[cfg(feature = "gpu")]
    let gpu = meter.stop(latencies.len());

    // Timing each step costs a little, so it has runs of its own.
    let (profile, runs) = (internal::engine(&context).profile(), latencies.len().div_ceil(4));
    profile.start();
    (0..runs).try_for_each(|_| run().map(drop))?;
    let steps = profile.stop().into_iter().map(|step| Row::of(step, runs));
    let rows = if arguments.steps { steps.collect() } else { by_op(steps) };
    Ok(Timings {
        load,
        first_run,
        latencies,
        rows,
        #[cfg(feature = "gpu")]
        gpu,
    })
}

impl Row {
    fn of(step: StepTime, runs: usize) -> Row {
        let mut ops = Vec::new();
        for op in step.nodes.iter().map(|node| node.op) {
            if !ops.contains(&op) && !SILENT_OPS.contains(&op) {
                ops.push(op);
            }
        }
        let (launches, milliseconds) =
            (step.runs as f64 / runs as f64, ms(step.total) / runs as f64);
        Row { ops: ops.join("+"), kernel: step.kernel, launches, milliseconds }
    }
}

/// Totals for each combination of ops that ran as one kernel, the slowest first.
fn by_op(steps: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut totals = BTreeMap::<_, Row>::new();
    for step in steps {
        let kernel = step.kernel.split(' ').next().unwrap_or_default().to_owned();
        let key = (step.ops.clone(), kernel.clone());
        let total = totals.entry(key).or_insert(Row { ops: step.ops, kernel, ..Row::default() });
        total.launches += step.launches;
        total.milliseconds += step.milliseconds;
    }
    let mut rows: Vec<Row> = totals.into_values().collect();
    rows.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
    rows
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Timings {
    fn percentiles(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let at = |share: f64| {
            self.latencies[((self.latencies.len() - 1) as f64 * share).round() as usize]
        };
        PERCENTILES.into_iter().map(move |(name, share)| (name, ms(at(share))))
    }
}

impl Report for Timings {
    fn text(&self) -> Result<String> {
        let percentiles = self.percentiles().map(|(name, time)| format!("{name} {time:.3}"));
        let (percentiles, runs) = (Vec::from_iter(percentiles).join(", "), self.latencies.len());
        let total: f64 = self.rows.iter().map(|row| row.milliseconds).sum();
        let cells = |Row { ops, kernel, launches, milliseconds }: &Row| {
            let share = format!("{:.1}%", 100.0 * milliseconds / total);
            vec![
                format!("{milliseconds:.3}"),
                share,
                format!("{launches:.0}"),
                kernel.clone(),
                ops.clone(),
            ]
        };
        let head = ["ms", "share", "launches", "kernel", "ops"].map(String::from).to_vec();
        let rows = Vec::from_iter([head].into_iter().chain(self.rows.iter().map(cells)));
        #[cfg(feature = "gpu")]
        let gpu = self.gpu.text();
        #[cfg(not(feature = "gpu"))]
        let gpu = "";
        Ok(format!(
            "load       {:.1} ms\nfirst run  {:.1} ms\nlatency    {percentiles} ms, over {runs} runs\n{gpu}\n{}",
            ms(self.load),
            ms(self.first_run),
            table("", ">>><<", &rows)
        ))
    }

    fn json(&self) -> Result<Json> {
        let row = |Row { ops, kernel, launches, milliseconds }: &Row| json!({ "ops": ops, "kernel": kernel, "launches": launches, "ms": milliseconds });
        let timings = json!({
            "load_ms": ms(self.load),
            "first_run_ms": ms(self.first_run),
            "runs": self.latencies.len(),
            "latency_ms": BTreeMap::from_iter(self.percentiles()),
            "ops": Vec::from_iter(self.rows.iter().map(row)),
        });
        #[cfg(feature = "gpu")]
        let timings = self.gpu.add_to(timings);
        Ok(timings)
    }
}
