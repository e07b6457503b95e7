//! One self-contained HTML page about the nodes that ran.

mod paths;
mod times;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tenrec_core::{Error, Result};
use tenrec_ops::OpDef;
use tenrec_runtime::observe::{Event, Interest, Label, Observer, Tap, Watched};
use tenrec_runtime::{Span, Timeline};

use self::paths::without_folders;
use self::times::Times;
use crate::growing::GrowingFile;
use crate::stats::Stats;

const BINS: usize = 32;
/// How many elements of each output the page shows.
const SHOWN: usize = 8;
/// The most runs that are added for their times, and after how long no other begins.
const REPEATS: usize = 9;
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Report {
    title: String,
    file: Mutex<GrowingFile>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order in which they first ran.
    rows: Vec<Row>,
    positions: HashMap<Arc<str>, usize>,
    times: Times,
    /// The row that was the first to hold a NaN or an infinity, not counting constants and inputs.
    first_bad: Option<usize>,
}

struct Row {
    node: Arc<Watched>,
    device: String,
    executions: usize,
    /// Of the first execution that was bad, or else of the latest.
    outputs: Vec<Json>,
    shown_execution: usize,
    is_bad: bool,
    is_weight: bool,
    /// The most that one execution's outputs took.
    bytes: usize,
}

impl Report {
    pub fn create(path: &Path, title: &str) -> Result<Report> {
        let file = Mutex::new(GrowingFile::create(path, b"", b"")?);
        Ok(Report {
            title: without_folders(title.trim_end_matches(std::path::is_separator)),
            file,
            state: Mutex::default(),
        })
    }

    /// Times more runs of `work`, which the report must be observing, unless that would repeat an effect.
    pub fn repeat(&self, work: &dyn Fn() -> Result<()>) {
        let started = Instant::now();
        if self.state.lock().rows.iter().any(|row| has_effect(row.node.label.op)) {
            return;
        }
        for _ in (0..REPEATS).take_while(|_| started.elapsed() < PATIENCE) {
            self.state.lock().times.begin_repeat();
            // A deadline may pass, or an iterator end. The first run stands.
            if work().is_err() {
                return self.state.lock().times.drop_repeat();
            }
        }
    }

    pub fn publish(&self, failure: Option<&Error>) -> Result<()> {
        let state = self.state.lock();
        let data = json!({
            "title": self.title,
            "failure": failure.map(|error| without_folders(error.message())),
            "runs": state.times.runs().len(),
            "firstBad": state.first_bad,
            "nodes": Vec::from_iter(state.rows.iter().map(|row| state.describe(row))),
        });
        // No name can end the element that holds the data, and the script only ever makes text of it.
        let data = data.to_string().replace('<', "\\u003c");
        let (style, body) = (include_str!("page.css"), include_str!("page.html"));
        let script =
            [include_str!("data.js"), include_str!("draw.js"), include_str!("page.js")].concat();
        let page = format!(
            "{body}<style>\n{style}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n\
             <script>\n{script}</script>\n"
        );
        let mut file = self.file.lock();
        file.append(page.as_bytes())?;
        file.publish()
    }
}

impl State {
    fn describe(&self, row: &Row) -> Json {
        let Label { name, op } = &row.node.label;
        let inputs = row.node.inputs.iter().flatten();
        json!({
            "name": **name,
            "op": op,
            "device": row.device,
            "inputs": Vec::from_iter(inputs.filter_map(|(name, slot)| Some([self.positions.get(name)?, slot]))),
            "executions": row.executions,
            "shownExecution": row.shown_execution,
            "seconds": self.times.median(name).as_secs_f64(),
            "bytes": row.bytes,
            "isBad": row.is_bad,
            "isWeight": row.is_weight,
            "handsOn": forwards_input(&row.node),
            "outputs": row.outputs,
        })
    }
}

/// Whether the op prints, writes or updates. A call or a loop does so only through its own nodes.
fn has_effect(op: &str) -> bool {
    let acts =
        |op: &OpDef| op.is_stateful && op.flow.is_none() && op.signature().outputs.is_empty();
    op == "Print" || op != "Assert" && tenrec_ops::find(op).is_some_and(acts)
}

fn forwards_input(node: &Watched) -> bool {
    node.graph.is_some() && node.attrs.is_none() || node.label.op == "ReadVariableOp"
}

fn describe(tap: &Tap) -> Result<Json> {
    let mut output = json!({ "slot": tap.slot, "type": tap.content.to_string() });
    let Some(value) = tap.tensor() else { return Ok(output) };
    output["first"] =
        String::from_iter(without_folders(&value.summary(SHOWN)).chars().take(300)).into();
    if !value.dtype().is_opaque() {
        let stats = Stats::of(value)?;
        output["numbers"] = json!({
            "count": value.count(),
            "nan": stats.nan,
            "infinite": stats.negative_infinite + stats.positive_infinite,
            "zero": stats.zero,
            "range": stats.range,
            "mean": stats.mean,
            "histogram": stats.histogram(value, BINS)?,
        });
    }
    Ok(output)
}

impl Observer for Report {
    fn interest(&self, _: &Label) -> Interest {
        Interest::Values
    }

    fn observe(&self, &Event { node, device, outputs, .. }: &Event<'_>) -> Result<()> {
        let State { rows, positions, first_bad, times } = &mut *self.state.lock();
        if times.is_repeating() {
            return Ok(());
        }
        let position = *positions.entry(node.label.name.clone()).or_insert(rows.len());
        if position == rows.len() {
            rows.push(Row {
                node: node.clone(),
                device: String::new(),
                executions: 0,
                outputs: Vec::new(),
                shown_execution: 0,
                is_bad: false,
                is_weight: true,
                bytes: 0,
            });
        }
        let row = &mut rows[position];
        if !row.is_bad {
            row.outputs = outputs.iter().map(describe).collect::<Result<_>>()?;
            (row.shown_execution, row.device) = (row.executions, device.short_name().into());
            row.is_bad = !outputs.iter().all(Tap::is_finite);
            *first_bad = first_bad.or((row.is_bad && !forwards_input(node)).then_some(position));
        }
        let sizes = outputs.iter().filter_map(|tap| Some(tap.tensor()?.buffer()?.byte_len()));
        row.bytes = row.bytes.max(sizes.sum());
        row.is_weight &= outputs.iter().all(|tap| tap.is_weight || tap.is_variable);
        row.executions += 1;
        Ok(())
    }
}

impl Timeline for Report {
    fn record(&self, span: &Span<'_>) {
        self.state.lock().times.record(span);
    }
}
