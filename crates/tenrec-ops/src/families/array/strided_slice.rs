//! NumPy's slicing. The functions take input positions, since variables have such ops too.
//!
//! A slice is written as `begin`, `end` and `strides`, with one entry for each item between the
//! brackets, and five masks with a bit for each entry.

use smallvec::SmallVec;

use super::backward;
use super::shape::shape_of;
use crate::prelude::*;

macro_rules! with_masks {
    ($attrs:literal) => {
        concat!(
            $attrs,
            "; begin_mask: int = 0; end_mask: int = 0; ellipsis_mask: int = 0; \
             new_axis_mask: int = 0; shrink_axis_mask: int = 0"
        )
    };
}

/// The attrs of the ops that write to a slice.
pub(crate) const UPDATE_ATTRS: &str = with_masks!("T: type; Index: {int32, int64}");

pub(super) const OPS: &[Op] = &[
    Op::new(
        "StridedSlice",
        "input: T, begin: Index, end: Index, strides: Index -> output: T",
        with_masks!("T: type; Index: {int16, int32, int64}"),
    )
    .reads_on_host(&["begin", "end", "strides"])
    .infer(|cx| infer::one(sliced_shape(cx, cx.shape(0), 1)?))
    .lower_one(strided_slice)
    .gradient(strided_slice_gradient),
    Op::new(
        "StridedSliceGrad",
        "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
        UPDATE_ATTRS,
    )
    .reads_on_host(&["shape", "begin", "end", "strides"])
    .infer(|cx| {
        let shape = cx.shape_from(0)?;
        let fits = sliced_shape(cx, &shape, 1)?.merge(cx.shape(4));
        fits.map_err(|error| error.within("the slice and 'dy'"))?;
        infer::one(shape)
    })
    .lower_one(|cx| {
        let (dtype, shape) = (cx.output_dtype(0), cx.output_shape(0)?);
        let zeros = cx.zeros(dtype, shape)?;
        overwritten(cx, zeros, 1)
    })
    .gradient(|cx| derive(cx, &backward::strided_slice_grad)),
    Op::new(
        "TensorStridedSliceUpdate",
        "input: T, begin: Index, end: Index, strides: Index, value: T -> output: T",
        UPDATE_ATTRS,
    )
    .reads_on_host(&["begin", "end", "strides"])
    .infer(|cx| check_update(cx, 0).and_then(|()| infer::like_input(cx)))
    .lower_one(|cx| updated(cx, 0))
    .gradient(|cx| derive(cx, &backward::strided_slice_update)),
];

/// A mask has a bit for each entry, and one for an ellipsis after them.
const MAX_ENTRIES: usize = 31;

/// One axis of a slice.
#[derive(Clone, Copy)]
enum Item {
    /// `len` elements of the next axis of the input, if that is known.
    Range {
        start: usize,
        step: isize,
        len: Dim,
    },
    /// One element of the next axis of the input, which the result does not have.
    Index(usize),
    NewAxis,
}

type Items = SmallVec<[Item; 6]>;

/// `begin:end:step` along an axis. A bound that is left out reaches the edge.
fn range(size: usize, [begin, end]: [Option<i64>; 2], step: i64) -> Item {
    let size = size as i64;
    let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let clamp = |bound: i64| if bound < 0 { bound + size } else { bound }.clamp(low, high);
    let (first, last) = if step > 0 { (low, high) } else { (high, low) };
    let (begin, end) = (begin.map_or(first, clamp), end.map_or(last, clamp));
    let distance = ((end - begin) * step.signum()).max(0).unsigned_abs();
    let len = distance.div_ceil(step.unsigned_abs()) as usize;
    let step = if len > 1 { step as isize } else { 1 };
    Item::Range { start: begin.max(0) as usize, step, len: Some(len) }
}

/// Reads the `entries` of `[begin, end, strides]` against an input of shape `dims`.
fn items(
    attrs: &Attrs,
    dims: &[Dim],
    entries: usize,
    vectors: [Option<Vec<i64>>; 3],
) -> Result<Items> {
    let has = |mask: i64, entry: usize| mask >> entry & 1 == 1;
    let (ellipsis, new_axes) = (attrs.int("ellipsis_mask")?, attrs.int("new_axis_mask")?);
    let (open, shrunk) =
        ([attrs.int("begin_mask")?, attrs.int("end_mask")?], attrs.int("shrink_axis_mask")?);
    ensure!(ellipsis.count_ones() <= 1, "a slice can have only one ellipsis");
    let whole = |&len: &Dim| Item::Range { start: 0, step: 1, len };
    let (mut items, mut axis) = (Items::new(), 0);
    for entry in 0..entries {
        if has(ellipsis, entry) {
            let later = (entry + 1..entries).filter(|&entry| !has(new_axes, entry)).count();
            let end = dims.len().saturating_sub(later).max(axis);
            items.extend(dims[axis..end].iter().map(whole));
            axis = end;
            continue;
        }
        if has(new_axes, entry) {
            items.push(Item::NewAxis);
            continue;
        }
        let Some(&size) = dims.get(axis) else {
            bail!("the slice has too many indices for an input of rank {}", dims.len())
        };
        let [begin, end, step] = vectors.each_ref().map(|vector| Some(vector.as_ref()?[entry]));
        ensure!(step != Some(0), "the stride of axis {axis} must not be 0");
        let bound = |side: usize, bound: Option<i64>| match has(open[side], entry) {
            true => Some(None),
            false => bound.map(Some),
        };
        items.push(match (size, bound(0, begin), bound(1, end), step) {
            _ if has(shrunk, entry) => {
                ensure!(step.is_none_or(|step| step > 0), "a single index cannot step backward");
                Item::Index(size.zip(begin).map_or(Ok(0), |(size, at)| index(axis, size, at))?)
            }
            (Some(size), Some(begin), Some(end), Some(step)) => range(size, [begin, end], step),
            _ => whole(&None),
        });
        axis += 1;
    }
    items.extend(dims[axis..].iter().map(whole));
    Ok(items)
}

fn index(axis: usize, size: usize, index: i64) -> Result<usize> {
    axis_index(index, size)
        .map_err(|_| err!("index {index} is outside axis {axis}, of size {size}"))
}

/// The shape of a slice of `shape`, whose `begin`, `end` and `strides` start at input `begin`.
fn sliced_shape(cx: &Infer<'_>, shape: &PartialShape, begin: usize) -> Result<PartialShape> {
    let mut entries = None;
    for input in begin..begin + 3 {
        let [length] = cx.dims(input)?;
        entries = infer::same_dim("the lengths of 'begin', 'end' and 'strides'", entries, length)?;
    }
    let (Some(dims), Some(entries)) = (shape.dims(), entries) else {
        return Ok(PartialShape::unknown());
    };
    ensure!(entries <= MAX_ENTRIES, "the slice has {entries} entries, above {MAX_ENTRIES}");
    let vectors = [cx.ints(begin)?, cx.ints(begin + 1)?, cx.ints(begin + 2)?];
    let size = |item: Item| match item {
        Item::Range { len, .. } => Some(len),
        Item::Index(_) => None,
        Item::NewAxis => Some(Some(1)),
    };
    Ok(items(cx.attrs, dims, entries, vectors)?.into_iter().filter_map(size).collect())
}

/// The shape of a slice that [`sliced_shape`] has checked, and where it lies in `source`.
fn locate(cx: &Lower<'_>, source: &Shape, begin: usize) -> Result<(Shape, View)> {
    let dims: SmallVec<[Dim; 5]> = source.iter().copied().map(Some).collect();
    let vectors = [cx.ints(begin)?, cx.ints(begin + 1)?, cx.ints(begin + 2)?];
    let (mut shape, mut view) = (Shape::scalar(), View::dense(source));
    for item in items(cx.attrs, &dims, vectors[0].len(), vectors.map(Some))? {
        let axis = shape.rank();
        match item {
            Item::Range { start, step, len } => {
                view = view.stepped(axis, start, step);
                shape.push(len.unwrap_or(0));
            }
            Item::Index(index) => {
                view = view.stepped(axis, index, 1);
                view.strides.remove(axis);
            }
            Item::NewAxis => {
                view.strides.insert(axis, 0);
                shape.push(1);
            }
        }
    }
    Ok((shape, view))
}

fn strided_slice(cx: &mut Lower<'_>) -> Result<Val> {
    let x = cx.input(0);
    let (shape, view) = locate(cx, &cx.shape(x), 1)?;
    cx.strided(x, view, shape)
}

/// Checks the five inputs from `target` on: the target, `begin`, `end`, `strides`, and a value that
/// broadcasts to the slice.
pub(crate) fn check_update(cx: &Infer<'_>, target: usize) -> Result<()> {
    let (slice, value) = (sliced_shape(cx, cx.shape(target), target + 1)?, cx.shape(target + 4));
    let (Some(wanted), Some(given)) = (slice.dims(), value.dims()) else { return Ok(()) };
    let wanted = wanted.iter().rev().chain(std::iter::repeat(&Some(1)));
    let fits = |pair: (&Dim, &Dim)| !matches!(pair, (Some(a), Some(b)) if a != b && *a != 1);
    ensure!(
        slice.count() == Some(0) || given.iter().rev().zip(wanted).all(fits),
        "the value has shape {value}, which does not broadcast to the slice's shape, {slice}"
    );
    Ok(())
}

/// The target after the update that [`check_update`] has checked.
pub(crate) fn updated(cx: &mut Lower<'_>, target: usize) -> Result<Val> {
    overwritten(cx, cx.input(target), target + 1)
}

fn overwritten(cx: &mut Lower<'_>, base: Val, begin: usize) -> Result<Val> {
    let (whole, value) = (cx.shape(base), cx.input(begin + 3));
    let (shape, to) = locate(cx, &whole, begin)?;
    let given = cx.shape(value);
    let from = View::broadcast(&given[given.rank().saturating_sub(shape.rank())..], shape.rank());
    cx.overwrite(&[base, value], vec![Piece { input: 1, shape, from, to }])
}

fn strided_slice_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let mut inputs = cx.inputs.to_vec();
    if cx.builder.dtype(inputs[1]) == DType::I16 {
        for vector in &mut inputs[1..] {
            *vector = cx.op_with("Cast", &[*vector], attrs! { "DstT" => DType::I32 })?;
        }
    }
    inputs[0] = shape_of(cx, inputs[0], cx.builder.dtype(inputs[1]))?;
    inputs.push(cx.upstream[0]);
    let mut masks = cx.call.attrs.clone();
    masks.retain(|name| name.ends_with("_mask"));
    Ok(smallvec![Some(cx.op_with("StridedSliceGrad", &inputs, masks)?)])
}
