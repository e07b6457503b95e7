//! Saving and restoring tensors in TensorFlow's checkpoint format.

use std::ops::Range;

use tenrec_core::Code;

use super::resource::scalar_inputs;
use crate::SavedTensor;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "SaveV2",
        "prefix: string, tensor_names: string, shape_and_slices: string, tensors: dtypes ->",
        "dtypes: list(type) >= 1",
    )
    .infer(|cx| slice_shapes(cx, cx.inputs.len() - 3))
    .host(save)
    .stateful(),
    Op::new(
        "RestoreV2",
        "prefix: string, tensor_names: string, shape_and_slices: string -> tensors: dtypes",
        "dtypes: list(type) >= 1",
    )
    .infer(|cx| slice_shapes(cx, cx.call.outputs.len()))
    .host(restore)
    .stateful(),
    Op::new(
        "MergeV2Checkpoints",
        "checkpoint_prefixes: string, destination_prefix: string ->",
        "delete_old_dirs: bool = true; allow_missing_files: bool = false",
    )
    .infer(|cx| cx.check_rank(0, 1..=1).and(cx.check_scalar(1)).map(|()| Shapes::new()))
    .host(merge)
    .stateful(),
    Op::new(
        "ShardedFilename",
        "basename: string, shard: int32, num_shards: int32 -> filename: string",
        "",
    )
    .infer(scalar_inputs)
    .host(|cx| shard_name(cx, &format!("{:05}", cx.input(1).to_i64()?), cx.input(2))),
    Op::new("ShardedFilespec", "basename: string, num_shards: int32 -> filename: string", "")
        .infer(scalar_inputs)
        .host(|cx| shard_name(cx, "?????", cx.input(1))),
];

/// A block of a larger tensor, written as its sizes and then `start,length` or `-` for each axis:
/// `4 5 0,2:-`.
struct Slice {
    whole: Shape,
    /// `None` is all of an axis.
    ranges: Vec<Option<Range<usize>>>,
}

impl Slice {
    /// `None` for the empty text, which means a whole tensor of any shape.
    fn parse(text: &str) -> Result<Option<Slice>> {
        let slice = || {
            let (sizes, ranges) = text.rsplit_once(' ')?;
            let whole: Shape =
                sizes.split(' ').map(|size| size.parse().ok()).collect::<Option<_>>()?;
            let range = |(text, &size): (&str, &usize)| {
                let Some((start, len)) = text.split_once(',') else {
                    return (text == "-").then_some(None);
                };
                let start: usize = start.parse().ok()?;
                let end = start.checked_add(len.parse().ok()?)?;
                (end <= size).then_some(Some(start..end))
            };
            (ranges.split(':').count() == whole.rank()).then_some(())?;
            let ranges = ranges.split(':').zip(whole.iter()).map(range).collect::<Option<_>>()?;
            Some(Slice { whole, ranges })
        };
        let slice = slice();
        ensure!(text.is_empty() || slice.is_some(), "'{text}' is not a slice like '4 5 0,2:-'");
        Ok(slice)
    }

    fn shape(&self) -> Shape {
        let axes = self.ranges.iter().zip(self.whole.iter());
        axes.map(|(range, &size)| range.as_ref().map_or(size, Range::len)).collect()
    }

    fn cut_from(&self, cx: &HostCall<'_>, tensor: Value) -> Result<Value> {
        let whole = &self.whole;
        ensure!(tensor.shape() == whole, "expected shape {whole}, but {tensor} was saved");
        let starts: Vec<i64> = self
            .ranges
            .iter()
            .map(|range| range.as_ref().map_or(0, |range| range.start as i64))
            .collect();
        let inputs = [tensor, Value::vector(&starts)?, Value::vector(&self.shape().to_i64s())?];
        cx.run("Slice", inputs.into_iter().collect())
    }
}

fn texts(strings: &Value) -> Result<Vec<&str>> {
    let texts = strings.strings()?.iter().map(|text| str::from_utf8(text));
    texts.collect::<Result<_, _>>().map_err(|_| err!("a name is not valid UTF-8"))
}

fn slices(strings: &Value) -> Result<Vec<Option<Slice>>> {
    texts(strings)?.into_iter().map(Slice::parse).collect()
}

/// Checks that `count` tensors are described, and gives the shapes of those that are slices.
fn slice_shapes(cx: &Infer<'_>, count: usize) -> Result<Shapes> {
    ensure!(cx.shape(0).count().is_none_or(|count| count == 1), "'prefix' must be one string");
    for input in [1, 2] {
        let [given] = cx.dims(input)?;
        infer::same_dim("the numbers of names, slices and tensors", given, Some(count))?;
    }
    let shape = |slice: Option<Slice>| slice.map(|s| (&s.shape()).into()).unwrap_or_default();
    Ok(cx.value(2).map(slices).transpose()?.into_iter().flatten().map(shape).collect())
}

fn save(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut entries = Vec::new();
    let described = texts(cx.input(1))?.into_iter().zip(slices(cx.input(2))?);
    for ((key, slice), value) in described.zip(&cx.inputs[3..]) {
        let fits = slice.iter().all(|slice| slice.shape() == *value.shape());
        ensure!(fits, "'{key}' is {value}, which is not the shape of its slice");
        let part = slice.filter(|slice| slice.whole != *value.shape());
        entries.push(SavedTensor { key, value, block: part.map(|part| (part.whole, part.ranges)) });
    }
    cx.host.write_checkpoint(cx.input(0).to_str()?, &entries)?;
    Ok(Values::new())
}

fn restore(cx: &mut HostCall<'_>) -> Result<Values> {
    let checkpoint = cx.host.open_checkpoint(cx.input(0).to_str()?)?;
    let mut tensors = Values::new();
    for (name, slice) in texts(cx.input(1))?.into_iter().zip(slices(cx.input(2))?) {
        let (tensor, dtype) = (checkpoint.tensor(name)?, cx.output_dtype(tensors.len()));
        ensure!(tensor.dtype() == dtype, "'{name}' was saved as {tensor}, not as {dtype}");
        tensors.push(match slice {
            Some(slice) => slice.cut_from(cx, tensor).map_err(|error| error.within(name))?,
            None => tensor,
        });
    }
    Ok(tensors)
}

fn merge(cx: &mut HostCall<'_>) -> Result<Values> {
    let mut sources = texts(cx.input(0))?;
    if cx.attrs.bool("allow_missing_files")? {
        let is_missing =
            |prefix| cx.host.open_checkpoint(prefix).is_err_and(|e| e.code() == Code::NotFound);
        sources.retain(|&prefix| !is_missing(prefix));
    }
    ensure!(!sources.is_empty(), "there is no checkpoint to merge");
    cx.host.merge_checkpoints(&sources, cx.input(1).to_str()?)?;
    Ok(Values::new())
}

fn shard_name(cx: &HostCall<'_>, shard: &str, count: &Value) -> Result<Values> {
    let suffix = format!("-{shard}-of-{:05}", count.to_i64()?);
    Ok(smallvec![Value::string([cx.input(0).to_bytes()?, suffix.as_bytes()].concat())])
}
