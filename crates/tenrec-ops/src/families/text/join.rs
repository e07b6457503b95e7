//! Joining strings: elementwise, along axes, by segment and into n-grams.

use std::iter::repeat_n;

use super::ragged_rows;
use super::writer::{Writer, write_each, write_rows};
use crate::families::array::sizes::distinct_axes;
use crate::families::sparse::ragged::splits_of;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "StringJoin",
        "inputs: N*string -> output: string",
        "N: int >= 0; separator: string = ''",
    )
    .infer(joined_shape)
    .host(|cx| {
        let inputs = cx.inputs.iter().map(Value::strings).collect::<Result<Vec<_>>>()?;
        join_each(cx, |index, separator, writer| {
            join(inputs.iter().map(|input| &input[index.min(input.len() - 1)]), separator, writer)
        })
    }),
    Op::new(
        "ReduceJoin",
        "inputs: string, reduction_indices: int32 -> output: string",
        "keep_dims: bool = false; separator: string = ''",
    )
    .infer(reduced_shape)
    .host(reduce_join),
    Op::new(
        "UnsortedSegmentJoin",
        "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
        "separator: string = ''; Tindices: {int32, int64}; Tnumsegments: {int32, int64} = int32",
    )
    .infer(segments_shape)
    .host(segment_join),
    Op::new(
        "StringNGrams",
        "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
        "separator: string; ngram_widths: list(int) >= 0; left_pad: string; right_pad: string; \
         pad_width: int; preserve_short_sequences: bool; Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| {
        cx.check_rank(0, 1..=1)?;
        Ok(smallvec![PartialShape::of_rank(1), cx.dims::<1>(1)?.into()])
    })
    .host(ngrams),
];

fn join<'a>(
    parts: impl Iterator<Item = &'a Bytes> + Clone,
    separator: &[u8],
    writer: &mut Writer,
) -> Result<()> {
    let add = |sum: usize, part: &Bytes| sum.saturating_add(part.len() + separator.len());
    writer.reserve(parts.clone().fold(0, add).saturating_sub(separator.len()))?;
    parts.enumerate().try_for_each(|(position, part)| {
        if position > 0 {
            writer.write(separator)?;
        }
        writer.write(part)
    })
}

/// The inferred output, with each element written from its flat index and the op's separator.
fn join_each(
    cx: &HostCall<'_>,
    element: impl Fn(usize, &[u8], &mut Writer) -> Result<()> + Sync,
) -> Result<Values> {
    let separator = cx.attrs.bytes("separator")?;
    write_each(cx, 25, &|index, writer| element(index, separator, writer))
}

/// The inputs that are not scalars have one shape.
fn joined_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let mut shapes = cx.inputs.iter().map(|input| &input.shape).filter(|s| s.rank() != Some(0));
    let Some(first) = shapes.next() else { return infer::scalars(cx) };
    infer::one(shapes.try_fold(first.clone(), |shape, other| shape.merge(other))?)
}

fn reduced_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (Some(dims), Some(axes)) = (cx.shape(0).dims(), cx.ints(1)?) else {
        return Ok(Shapes::new());
    };
    let rank = dims.len() as i64;
    if let Some(axis) = axes.iter().find(|axis| !(-rank..rank).contains(axis)) {
        bail!(OutOfRange, "axis {axis} is not in [{}, {rank})", -rank);
    }
    let (axes, keeps) = (distinct_axes(&axes, dims.len())?, cx.attrs.bool("keep_dims")?);
    let size =
        |axis| if axes.contains(&axis) { keeps.then_some(Some(1)) } else { Some(dims[axis]) };
    infer::one((0..dims.len()).filter_map(size).collect::<PartialShape>())
}

/// The axis that is listed first varies fastest within a result.
fn reduce_join(cx: &mut HostCall<'_>) -> Result<Values> {
    let (strings, shape) = (cx.input(0).strings()?, cx.input(0).shape());
    let axes = distinct_axes(&cx.input(1).to_i64s()?, shape.rank())?;
    let kept = (0..shape.rank()).filter(|axis| !axes.contains(axis));
    let order: Vec<usize> = kept.chain(axes.iter().rev().copied()).collect();
    let walked: Shape = order.iter().map(|&axis| shape[axis]).collect();
    let view = View::dense(shape).permuted(&order);
    let len: usize = axes.iter().map(|&axis| shape[axis]).product();
    join_each(cx, |index, separator, writer| {
        let parts = (index * len..(index + 1) * len).map(|at| &strings[view.position(&walked, at)]);
        join(parts, separator, writer)
    })
}

fn segments_shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(2)?;
    let count = cx.int(2)?.map(|count| Shape::from_i64s(&[count])).transpose()?;
    let (Some(dims), Some(id_rank)) = (cx.shape(0).dims(), cx.shape(1).rank()) else {
        return Ok(Shapes::new());
    };
    cx.check_min_rank(0, id_rank)?;
    cx.shape(1).merge(&dims[..id_rank].iter().copied().collect())?;
    let sizes = [count.map(|count| count[0])].into_iter().chain(dims[id_rank..].iter().copied());
    infer::one(sizes.collect::<PartialShape>())
}

fn segment_join(cx: &mut HostCall<'_>) -> Result<Values> {
    let (strings, shape) = (cx.input(0).strings()?, cx.output_shape(0)?);
    let (count, width) = (shape[0], shape[1..].iter().product::<usize>());
    let mut members = try_filled(Vec::new(), count)?;
    for (row, id) in cx.input(1).to_i64s()?.into_iter().enumerate() {
        let segment = usize::try_from(id).ok().and_then(|id| members.get_mut(id));
        segment.ok_or_else(|| err!("segment {id} is not in [0, {count})"))?.push(row);
    }
    join_each(cx, |index, separator, writer| {
        let rows = members[index / width].iter();
        join(rows.map(|row| &strings[row * width + index % width]), separator, writer)
    })
}

fn ngrams(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([data, splits], attrs) = (cx.args(), cx.attrs);
    let (words, widths) = (data.strings()?, attrs.sizes("ngram_widths")?);
    let is_valid = |width: &usize| (1..=i32::MAX as usize).contains(width);
    ensure!(widths.iter().all(is_valid), "each n-gram width must be a positive int32");
    if words.is_empty() || splits.count() == 0 {
        ensure!(splits.to_i64s()?.iter().all(|&at| at == 0), "the splits lie beyond the data");
        return Ok(smallvec![Value::zeros(DType::String, data.shape())?, splits.clone()]);
    }
    let (left, right) = (attrs.bytes("left_pad")?, attrs.bytes("right_pad")?);
    let (separator, keeps_short) =
        (attrs.bytes("separator")?, attrs.bool("preserve_short_sequences")?);
    // A negative pad width means as much as each n-gram can take.
    let pad_width = attrs.size("pad_width").ok();
    let (rows, nanoseconds) = (ragged_rows(splits, words.len())?, 25 * words.len() * widths.len());
    let (grams, counts) = write_rows(cx.threads(), rows.len(), nanoseconds, &|row, grams| {
        let (words, before) = (&words[rows[row].clone()], grams.count());
        let mut add = |width: usize| {
            let pad = pad_width.unwrap_or(usize::MAX).min(width - 1);
            let count = (words.len() + 2 * pad + 1).saturating_sub(width);
            grams.expect(count)?;
            for start in 0..count {
                let (leading, first) = (pad.saturating_sub(start), start.saturating_sub(pad));
                let inside = &words[first.min(words.len())..(start + width - pad).min(words.len())];
                let trailing = width - leading - inside.len();
                let parts = repeat_n(left, leading).chain(inside).chain(repeat_n(right, trailing));
                join(parts, separator, grams)?;
                grams.end()?;
            }
            Result::<usize>::Ok(grams.count() - before)
        };
        let made = widths.iter().try_fold(0, |_, &width| add(width))?;
        if keeps_short && made == 0 && !words.is_empty() {
            let Some(pad) = pad_width.filter(|&pad| pad <= i32::MAX as usize / 2) else {
                bail!("keeping short sequences needs a pad width of at least 0")
            };
            add(words.len() + 2 * pad)?;
        }
        Ok(())
    })?;
    let ends = sizes::to_value(splits.dtype(), splits.shape(), &splits_of(counts.into_iter())?)?;
    let shape = [grams.count()];
    Ok(smallvec![grams.into_value(shape)?, ends])
}
