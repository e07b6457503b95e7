//! Cutting a tensor into blocks.

use super::shape::shape_of;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "Slice",
        "input: T, begin: Index, size: Index -> output: T",
        "T: type; Index: {int32, int64}",
    )
    .reads_on_host(&["begin", "size"])
    .infer(infer_slice)
    .lower_one(slice)
    .gradient(slice_gradient),
    Op::new(
        "Split",
        "split_dim: int32, value: T -> output: num_split*T",
        "num_split: int >= 1; T: type",
    )
    .reads_on_host(&["split_dim"])
    .infer(|cx| {
        cx.check_scalar(0)?;
        let parts = cx.call.outputs.len();
        infer_parts(cx, 1, cx.int(0)?, &|size| {
            Ok(vec![sizes::divided("the size of the axis", size, Some(parts))?; parts])
        })
    })
    .lower(|cx| split(cx, cx.input(1), cx.int(0)?))
    .gradient(|cx| Ok(smallvec![None, Some(rejoin(cx, cx.inputs[0])?)])),
    Op::new(
        "SplitV",
        "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T",
        "num_split: int >= 1; T: type; Tlen: {int8, int32, int64} = int64",
    )
    .reads_on_host(&["size_splits", "split_dim"])
    .infer(|cx| {
        let ([given], parts) = (cx.dims(1)?, cx.call.outputs.len());
        infer::same_dim("the length of 'size_splits' and 'num_split'", given, Some(parts))?;
        infer_parts(cx, 0, cx.int(2)?, &|size| match cx.ints(1)? {
            Some(wanted) => part_sizes(&wanted, size),
            None => Ok(vec![None; parts]),
        })
    })
    .lower(|cx| split(cx, cx.input(0), cx.int(2)?))
    .gradient(|cx| Ok(smallvec![Some(rejoin(cx, cx.inputs[2])?)])),
    Op::new("Unpack", "value: T -> output: num*T", "num: int >= 0; T: type; axis: int = 0")
        .infer(infer_unpack)
        .lower(unpack)
        .gradient(|cx| {
            let attrs = attrs! { "axis" => cx.call.attrs.int("axis")? };
            Ok(smallvec![Some(cx.op_with("Pack", cx.upstream, attrs)?)])
        }),
];

fn infer_slice(cx: &Infer<'_>) -> Result<Shapes> {
    infer::same_dim("the lengths of 'begin' and 'size'", cx.dims::<1>(1)?[0], cx.dims::<1>(2)?[0])?;
    let rank = sizes::rank_with(cx, 0, 1)?.or(sizes::rank_with(cx, 0, 2)?);
    let (starts, Some(lengths)) = (cx.ints(1)?, cx.ints(2)?) else {
        return infer::one(sizes::of_rank(rank));
    };
    let length = |(axis, &length): (usize, &i64)| -> Result<Dim> {
        let start = starts.as_ref().map(|starts| sizes::non_negative("begin", starts[axis]));
        let (start, size) = (start.transpose()?, cx.shape(0).dim(axis));
        let length = (length != -1).then(|| sizes::non_negative("size", length)).transpose()?;
        let (low, high) =
            (start.unwrap_or(0), start.unwrap_or(0).saturating_add(length.unwrap_or(0)));
        if let Some(size) = size {
            ensure!(high <= size, "the slice {low}..{high} is outside axis {axis}, of size {size}");
        }
        Ok(length.or_else(|| Some(size? - start?)))
    };
    infer::one(lengths.iter().enumerate().map(length).collect::<Result<PartialShape>>()?)
}

fn slice(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, shape) = (cx.input(0), cx.output_shape(0)?);
    let mut view = View::dense(&cx.shape(x));
    for (axis, start) in cx.ints(1)?.into_iter().enumerate() {
        view = view.stepped(axis, start as usize, 1);
    }
    cx.strided(x, view, shape)
}

fn slice_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let (before, dtype) = (cx.inputs[1], cx.builder.dtype(cx.inputs[1]));
    let (whole, part) = (shape_of(cx, cx.inputs[0], dtype)?, shape_of(cx, cx.upstream[0], dtype)?);
    let rest = cx.op("Sub", &[whole, part])?;
    let after = cx.op("Sub", &[rest, before])?;
    let paddings = cx.op_with("Pack", &[before, after], attrs! { "axis" => 1 })?;
    Ok(smallvec![Some(cx.op("Pad", &[cx.upstream[0], paddings])?)])
}

/// The parts of `input` along `axis`, whose size `share` divides among them.
fn infer_parts(
    cx: &Infer<'_>,
    input: usize,
    axis: Option<i64>,
    share: &dyn Fn(Dim) -> Result<Vec<Dim>>,
) -> Result<Shapes> {
    let (Some(dims), Some(axis)) = (cx.shape(input).dims(), axis) else {
        return Ok(smallvec![sizes::of_rank(cx.shape(input).rank()); cx.call.outputs.len()]);
    };
    let axis = axis_index(axis, dims.len())?;
    Ok(share(dims[axis])?.into_iter().map(|size| spliced(dims, axis..axis + 1, &[size])).collect())
}

/// Sizes that add up to `total`, of which one may be written as -1.
fn part_sizes(wanted: &[i64], total: Dim) -> Result<Vec<Dim>> {
    let size = |&size: &i64| (size != -1).then(|| sizes::non_negative("size_splits", size));
    let parts = wanted.iter().map(|s| size(s).transpose()).collect::<Result<Vec<Dim>>>()?;
    let open = parts.iter().filter(|part| part.is_none()).count();
    ensure!(open <= 1, "at most one size may be -1, but 'size_splits' is {wanted:?}");
    let Some(total) = total else { return Ok(parts) };
    let taken = parts.iter().flatten().fold(0, |sum: usize, &part| sum.saturating_add(part));
    let fits = taken == total || open == 1 && taken < total;
    ensure!(fits, "the sizes {wanted:?} must add up to {total}, the size of the axis");
    Ok(parts.into_iter().map(|part| part.or(Some(total - taken))).collect())
}

fn split(cx: &mut Lower<'_>, x: Val, axis: i64) -> Result<()> {
    let (axis, mut start) = (axis_index(axis, cx.rank(x))?, 0);
    for output in 0..cx.call.outputs.len() {
        let len = cx.output_shape(output)?[axis];
        let part = cx.narrow(x, axis, start, len)?;
        cx.output(part)?;
        start += len;
    }
    Ok(())
}

fn rejoin(cx: &mut Gradient<'_>, axis: Wire) -> Result<Wire> {
    match cx.upstream {
        [only] => Ok(*only),
        parts => cx.op("ConcatV2", &[parts, &[axis]].concat()),
    }
}

fn infer_unpack(cx: &Infer<'_>) -> Result<Shapes> {
    let Some(dims) = cx.shape(0).dims() else { return Ok(Shapes::new()) };
    let (axis, parts) = (axis_index(cx.attrs.int("axis")?, dims.len())?, cx.call.outputs.len());
    infer::same_dim("the size of the axis and 'num'", dims[axis], Some(parts))?;
    Ok(smallvec![spliced(dims, axis..axis + 1, &[]); parts])
}

fn unpack(cx: &mut Lower<'_>) -> Result<()> {
    let x = cx.input(0);
    let axis = axis_index(cx.attrs.int("axis")?, cx.rank(x))?;
    (0..cx.call.outputs.len()).try_for_each(|index| {
        let part = cx.narrow(x, axis, index, 1)?;
        cx.output(part)
    })
}
