//! One self-contained HTML page about the nodes that ran.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tenrec_core::{Error, Result};
use tenrec_runtime::observe::{Event, Interest, Label, Observer, Tap, Watched};
use tenrec_runtime::{Span, SpanKind, Timeline};

use crate::growing::GrowingFile;
use crate::stats::Stats;
use crate::trace::node_name;

const BINS: usize = 32;
/// How many elements of each output the page shows.
const SHOWN: usize = 8;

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
    times: HashMap<String, Duration>,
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
        Ok(Report { title: title.into(), file, state: Mutex::default() })
    }

    pub fn publish(&self, failure: Option<&Error>) -> Result<()> {
        let state = self.state.lock();
        let data = json!({
            "title": self.title,
            "failure": failure.map(Error::message),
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
            "seconds": self.times.get(&**name).map_or(0.0, Duration::as_secs_f64),
            "bytes": row.bytes,
            "isBad": row.is_bad,
            "isWeight": row.is_weight,
            "handsOn": forwards_input(&row.node),
            "outputs": row.outputs,
        })
    }
}

fn forwards_input(node: &Watched) -> bool {
    node.graph.is_some() && node.attrs.is_none() || node.label.op == "ReadVariableOp"
}

fn describe(tap: &Tap) -> Result<Json> {
    let mut output = json!({ "slot": tap.slot, "type": tap.content.to_string() });
    let Some(value) = tap.tensor() else { return Ok(output) };
    output["first"] = String::from_iter(value.summary(SHOWN).chars().take(300)).into();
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
        let State { rows, positions, first_bad, .. } = &mut *self.state.lock();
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
        let times = &mut self.state.lock().times;
        for node in span.nodes.iter().filter(|_| span.kind == SpanKind::Kernel) {
            *times.entry(node_name(node).into()).or_default() +=
                span.elapsed / span.nodes.len() as u32;
        }
    }
}
