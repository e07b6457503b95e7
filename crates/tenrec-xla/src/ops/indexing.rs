//! Slices and gathers.
//!
//! A block whose corner is known to a plan is a view. Any other is gathered, so that one plan
//! serves all corners.

use tenrec_ops::Attrs;

use super::prelude::*;

pub(super) const OPS: &[Entry] = &[
    (
        "dynamic_gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
        gather,
    ),
    (
        "dynamic_gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims start_index_map start_indices_batching_dims",
        gather,
    ),
    ("dynamic_slice_v1", "slice_sizes", |cx| {
        let (starts, sizes) = (corner(cx, 1), cx.ints("slice_sizes")?);
        let sizes = sizes.into_iter().map(|size| sizes::scalar(cx.builder(), DType::I32, size));
        give_block(cx, &starts, &Vec::from_iter(sizes))
    }),
    ("dynamic_update_slice_v1", "", update_block),
    (
        "gather_v1",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes \
         start_index_map",
        gather,
    ),
    (
        "gather_v2",
        "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims \
         operand_batching_dims slice_sizes start_index_map start_indices_batching_dims",
        gather,
    ),
    ("real_dynamic_slice_v1", "", |cx| {
        slice(cx, [cx.size_input(1)?, cx.size_input(2)?, cx.size_input(3)?])
    }),
    ("slice_v1", "limit_indices start_indices strides", |cx| {
        slice(cx, [cx.list("start_indices")?, cx.list("limit_indices")?, cx.list("strides")?])
    }),
];

/// The inputs from `first` on.
fn corner<'a>(cx: &Operation<'_, 'a>, first: usize) -> Vec<Wire<'a>> {
    cx.inputs.iter().skip(first).map(|start| as_index(start.whole())).collect()
}

/// As an int32. What is larger lies past the end anyway.
fn as_index(x: Wire<'_>) -> Wire<'_> {
    let x = match x.dtype {
        _ if sizes::constant(x).is_some_and(|number| i32::try_from(number).is_ok()) => x,
        DType::I64 | DType::U32 | DType::U64 => x.clamp(0.0, i32::MAX.into()),
        _ => x,
    };
    sizes::cast(x, DType::I32)
}

/// The indices and dimension numbers for one block.
fn block_at<'a>(cx: &Operation<'_, 'a>, starts: &[Wire<'a>]) -> (Wire<'a>, Attrs) {
    let axes =
        Vec::from_iter((0..starts.len()).filter(|&at| sizes::constant(starts[at]) != Some(0)));
    let indices = match axes[..] {
        [only] => starts[only],
        _ => sizes::vector(cx.builder(), &Vec::from_iter(axes.iter().map(|&axis| starts[axis]))),
    };
    let window = Vec::from_iter(0..starts.len());
    (indices, attrs! { "window_dims" => window, "index_vector_dim" => 0, "index_map" => axes })
}

fn are_static<'a>(cx: &mut Operation<'_, 'a>, wires: &[Wire<'a>]) -> bool {
    wires.iter().all(|&wire| cx.translator.dependence.is_static(wire))
}

fn give_block<'a>(
    cx: &mut Operation<'_, 'a>,
    starts: &[Wire<'a>],
    sizes: &[Wire<'a>],
) -> Results<'a> {
    let block = block(cx, starts, sizes)?;
    cx.give([block])
}

/// A block of the first input, moved until it fits.
fn block<'a>(
    cx: &mut Operation<'_, 'a>,
    starts: &[Wire<'a>],
    sizes: &[Wire<'a>],
) -> Result<Wire<'a>> {
    let ([x], builder) = (cx.wholes()?, cx.builder());
    let shape = sizes::vector(builder, sizes);
    if let Some(block) = cx.translator.stacks.last_block(&cx.inputs[0], starts, shape) {
        return Ok(block);
    }
    if are_static(cx, starts) {
        return Ok(x.op("XlaDynamicSlice", &[sizes::vector(builder, starts), shape], attrs! {}));
    }
    if let Some(matrix) =
        cx.translator.scan.and_then(|scan| scan.read(cx.translator, x, starts, sizes))
    {
        return Ok(matrix.expand(0));
    }
    let (indices, numbers) = block_at(cx, starts);
    Ok(x.op("TenrecGather", &[indices, shape], numbers))
}

fn update_block<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x, update], starts) = (cx.wholes()?, corner(cx, 2));
    if are_static(cx, &starts) {
        let starts = sizes::vector(cx.builder(), &starts);
        return cx.give([x.op("XlaDynamicUpdateSlice", &[update, starts], attrs! {})]);
    }
    let (indices, numbers) = block_at(cx, &starts);
    cx.give([x.op("TenrecScatter", &[indices, update], numbers.with("clamps", true))])
}

/// `bounds` are the starts, the limits and the steps.
fn slice<'a>(cx: &mut Operation<'_, 'a>, bounds: [Wire<'a>; 3]) -> Results<'a> {
    if let [Some(starts), Some(limits), Some(steps)] = bounds.map(sizes::items)
        && steps.iter().all(|&step| sizes::constant(step) == Some(1))
    {
        let size = |(&limit, &start)| sizes::binary("Sub", limit, start);
        return give_block(cx, &starts, &Vec::from_iter(limits.iter().zip(&starts).map(size)));
    }
    cx.give([cx.input(0)?.whole().op("StridedSlice", &bounds, attrs! {})])
}

/// The attrs of `TenrecGather` or `TenrecScatter`, from attributes with these names. The first
/// version of either op has no batching.
pub(super) fn dimension_numbers(cx: &Operation<'_, '_>, names: [&str; 5]) -> Result<Attrs> {
    let ours =
        ["window_dims", "collapsed_dims", "index_map", "batching_dims", "indices_batching_dims"];
    let mut attrs = attrs! { "index_vector_dim" => cx.int("index_vector_dim")? };
    for (ours, name) in
        ours.into_iter().zip(names).take(if cx.op.name.ends_with("v1") { 3 } else { 5 })
    {
        attrs.set(ours, cx.ints(name)?);
    }
    Ok(attrs)
}

fn gather<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x, indices], rank) = (cx.wholes()?, cx.input(0)?.rank());
    let shape = if cx.inputs.len() > 2 { cx.size_input(2)? } else { cx.list("slice_sizes")? };
    let corner = cx.input(1)?.items().filter(|_| cx.int("index_vector_dim") == Ok(0));
    // It is also how JAX takes one block, if the shape is open.
    if let Some((corner, sizes)) = corner.zip(sizes::items(shape)) {
        let mut starts = vec![cx.builder().int(0); rank];
        for (axis, start) in cx.axes("start_index_map", rank)?.into_iter().zip(corner) {
            starts[axis] = as_index(start);
        }
        let (block, collapsed) =
            (block(cx, &starts, &sizes)?, cx.axes("collapsed_slice_dims", rank)?);
        return cx.give([squeezed(block, collapsed)]);
    }
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    cx.give([x.op("TenrecGather", &[indices, shape], dimension_numbers(cx, names)?)])
}

pub(super) fn squeezed(x: Wire<'_>, axes: Vec<usize>) -> Wire<'_> {
    if axes.is_empty() { x } else { x.op("Squeeze", &[], attrs! { "squeeze_dims" => axes }) }
}
