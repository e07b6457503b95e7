//! Summaries for TensorBoard: as strings, and written to event files.

use parking_lot::Mutex;
use tenrec_proto::{
    Event, HistogramProto, Message, Summary, SummaryValue, TensorProto, decode, masked_crc,
};

use super::resource::{find_or_create, name_or_node, scalar_inputs};
use crate::prelude::*;

/// An op whose inputs are scalars, except for the tensor that it summarises.
const fn summary_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(|cx| {
        let is_data = |input| matches!(cx.call.input_name(input), "values" | "tensor" | "inputs");
        (0..cx.inputs.len()).filter(|&i| !is_data(i)).try_for_each(|i| cx.check_scalar(i))?;
        infer::scalars(cx)
    })
}

const fn writer_op(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    summary_op(name, arguments, attrs).stateful()
}

pub(super) const OPS: &[Op] = &[
    Op::new("ScalarSummary", "tags: string, values: T -> summary: string", "T: {reals}")
        .infer(|cx| infer::same_shapes(cx).and(infer::scalars(cx)))
        .host(|cx| encoded(scalars(cx.input(0), cx.input(1))?)),
    summary_op(
        "HistogramSummary",
        "tag: string, values: T -> summary: string",
        "T: {reals} = float32",
    )
    .host(|cx| encoded(histogram(cx.input(0), cx.input(1))?)),
    summary_op(
        "TensorSummary",
        "tensor: T -> summary: string",
        "T: type; description: string = ''; labels: list(string) = []; display_name: string = ''",
    )
    .host(|cx| {
        let tensor = Some(TensorProto::from_value(cx.input(0))?);
        encoded(vec![SummaryValue { node_name: cx.node.into(), tensor, ..SummaryValue::default() }])
    }),
    summary_op(
        "TensorSummaryV2",
        "tag: string, tensor: T, serialized_summary_metadata: string -> summary: string",
        "T: type",
    )
    .host(|cx| encoded(tensor(cx.input(0), cx.input(1), cx.input(2))?)),
    summary_op("MergeSummary", "inputs: N*string -> summary: string", "N: int >= 1").host(|cx| {
        let values = decoded(&cx.inputs)?;
        let mut tags: Vec<_> =
            values.iter().map(|v| &v.tag).filter(|tag| !tag.is_empty()).collect();
        tags.sort_unstable();
        if let Some(pair) = tags.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!("the tag '{}' appears twice", pair[0]);
        }
        encoded(values)
    }),
    writer_op(
        "SummaryWriter",
        "-> writer: resource",
        "shared_name: string = ''; container: string = ''",
    )
    .host(|cx| {
        let writer = find_or_create(cx, name_or_node(cx)?, || Ok(Writer::default()))?;
        Ok(smallvec![Value::resource(writer)])
    }),
    writer_op(
        "CreateSummaryFileWriter",
        "writer: resource, logdir: string, max_queue: int32, flush_millis: int32, \
         filename_suffix: string ->",
        "",
    )
    .host(open),
    writer_op(
        "WriteScalarSummary",
        "writer: resource, step: int64, tag: string, value: T ->",
        "T: {reals}",
    )
    .host(|cx| write_values(cx, scalars(cx.input(2), cx.input(3))?)),
    writer_op(
        "WriteHistogramSummary",
        "writer: resource, step: int64, tag: string, values: T ->",
        "T: {reals, bool} = float32",
    )
    .host(|cx| write_values(cx, histogram(cx.input(2), cx.input(3))?)),
    writer_op(
        "WriteSummary",
        "writer: resource, step: int64, tensor: T, tag: string, summary_metadata: string ->",
        "T: type",
    )
    .host(|cx| write_values(cx, tensor(cx.input(3), cx.input(2), cx.input(4))?)),
    writer_op("WriteRawProtoSummary", "writer: resource, step: int64, tensor: string ->", "")
        .host(|cx| write_values(cx, decoded(&cx.inputs[2..])?)),
    writer_op("WriteGraphSummary", "writer: resource, step: int64, tensor: string ->", "")
        .infer(scalar_inputs)
        .host(|cx| {
            write(
                cx,
                Event { graph_def: Some(cx.input(2).to_bytes()?.clone()), ..Event::default() },
            )
        }),
    writer_op("FlushSummaryWriter", "writer: resource ->", "").host(|cx| {
        Writer::of(cx)?.path.lock().as_ref().map(|_| Values::new()).ok_or_else(not_open)
    }),
    writer_op("CloseSummaryWriter", "writer: resource ->", "")
        .host(|cx| Writer::of(cx)?.path.lock().take().map(|_| Values::new()).ok_or_else(not_open)),
];

fn encoded(value: Vec<SummaryValue>) -> Result<Values> {
    Ok(smallvec![Value::string(Summary { value }.encode_to_vec())])
}

fn decoded(inputs: &[Value]) -> Result<Vec<SummaryValue>> {
    let mut values = Vec::new();
    for input in inputs {
        for summary in input.strings()? {
            values.extend(decode::<Summary>(summary.clone())?.value);
        }
    }
    Ok(values)
}

fn tagged(tag: &[u8]) -> SummaryValue {
    SummaryValue { tag: String::from_utf8_lossy(tag).into(), ..SummaryValue::default() }
}

fn scalars(tags: &Value, numbers: &Value) -> Result<Vec<SummaryValue>> {
    let pairs = tags.strings()?.iter().zip(numbers.to_f64s()?);
    Ok(pairs.map(|(tag, x)| SummaryValue { simple_value: Some(x as f32), ..tagged(tag) }).collect())
}

fn tensor(tag: &Value, tensor: &Value, metadata: &Value) -> Result<Vec<SummaryValue>> {
    let tensor = Some(TensorProto::from_value(tensor)?);
    let metadata = Some(decode(metadata.to_bytes()?.clone())?);
    Ok(vec![SummaryValue { tensor, metadata, ..tagged(tag.to_bytes()?) }])
}

/// TensorFlow's buckets, each a tenth wider than the one nearer to zero.
fn bucket_limits() -> Vec<f64> {
    let growing = std::iter::successors(Some(1e-12), |limit| Some(limit * 1.1));
    let positive: Vec<f64> = growing.take_while(|&limit| limit < 1e20).chain([f64::MAX]).collect();
    positive.iter().rev().map(|limit| -limit).chain([0.0]).chain(positive.clone()).collect()
}

fn histogram(tag: &Value, numbers: &Value) -> Result<Vec<SummaryValue>> {
    let (value, limits) = (tagged(tag.to_bytes()?), bucket_limits());
    let mut counts = vec![0.0; limits.len()];
    let mut all = HistogramProto { min: f64::MAX, max: f64::MIN, ..HistogramProto::default() };
    for x in numbers.to_f64s()? {
        ensure!(x.is_finite(), "the histogram '{}' cannot count {x}", value.tag);
        counts[limits.partition_point(|&limit| limit <= x).min(limits.len() - 1)] += 1.0;
        (all.min, all.max) = (all.min.min(x), all.max.max(x));
        (all.num, all.sum, all.sum_squares) = (all.num + 1.0, all.sum + x, all.sum_squares + x * x);
    }
    // A run of empty buckets becomes one.
    let is_kept = |&at: &usize| counts[at] > 0.0 || counts.get(at + 1) != Some(&0.0);
    let kept = (0..limits.len()).filter(is_kept).map(|at| (limits[at], counts[at]));
    (all.bucket_limit, all.bucket) = kept.unzip();
    Ok(vec![SummaryValue { histo: Some(all), ..value }])
}

/// Writes each event at once, so none is lost when a program ends without a flush.
#[derive(Default)]
struct Writer {
    /// The event file, while it is open.
    path: Mutex<Option<String>>,
}

impl Object for Writer {
    fn describe(&self) -> String {
        "a summary writer".into()
    }
}

impl Writer {
    fn of<'a>(cx: &'a HostCall<'_>) -> Result<&'a Writer> {
        cx.input(0).object("a summary writer")
    }
}

fn not_open() -> tenrec_core::Error {
    err!(NotFound, "the summary writer has no file: it was never created, or was closed")
}

/// Appends a record: the length and the event, each followed by its checksum.
fn append(cx: &HostCall<'_>, path: &str, event: Event) -> Result<Values> {
    let event = Event { wall_time: cx.host.wall_time(), ..event }.encode_to_vec();
    let checked = |bytes: &[u8]| [bytes, &masked_crc(crc32c::crc32c(bytes)).to_le_bytes()].concat();
    let record = [checked(&(event.len() as u64).to_le_bytes()), checked(&event)].concat();
    cx.host.append_to_file(path, &record).map(|()| Values::new())
}

fn open(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut open_path = Writer::of(cx)?.path.lock();
    if open_path.is_none() {
        let (folder, suffix) = (cx.input(1).to_str()?, cx.input(4).to_str()?);
        ensure!(!folder.is_empty(), "'logdir' is empty");
        let (time, unique) = (cx.host.wall_time() as u64, cx.host.entropy() as u32);
        let path = format!("{folder}/events.out.tfevents.{time:010}.tenrec.{unique}{suffix}");
        append(
            cx,
            &path,
            Event { file_version: Some("brain.Event:2".into()), ..Event::default() },
        )?;
        *open_path = Some(path);
    }
    Ok(Values::new())
}

fn write(cx: &HostCall<'_>, event: Event) -> Result<Values> {
    let path = Writer::of(cx)?.path.lock();
    append(cx, path.as_ref().ok_or_else(not_open)?, Event { step: cx.input(1).to_i64()?, ..event })
}

fn write_values(cx: &HostCall<'_>, value: Vec<SummaryValue>) -> Result<Values> {
    write(cx, Event { summary: Some(Summary { value }), ..Event::default() })
}
