//! Moving blocks of an image into the batch or the channels, and back.

use super::backward;
use super::pad::{amounts, cropped, padded};
use super::sizes::{divided, product};
use crate::prelude::*;

const fn to_batch(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(infer_space_to_batch).lower_one(space_to_batch)
}

const fn from_batch(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(infer_batch_to_space).lower_one(batch_to_space)
}

const fn with_depth(name: &'static str) -> Op {
    Op::new(
        name,
        "input: T -> output: T",
        "T: type; block_size: int >= 2; data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'",
    )
}

pub(super) const OPS: &[Op] = &[
    to_batch(
        "SpaceToBatch",
        "input: T, paddings: Tpaddings -> output: T",
        "T: type; Tpaddings: {int32, int64} = int32; block_size: int >= 2",
    )
    .reads_on_host(&["paddings"])
    .gradient(|cx| backward::adjoint(cx, "BatchToSpace")),
    to_batch(
        "SpaceToBatchND",
        "input: T, block_shape: Tblock_shape, paddings: Tpaddings -> output: T",
        "T: type; Tblock_shape: {int32, int64} = int32; Tpaddings: {int32, int64} = int32",
    )
    .reads_on_host(&["block_shape", "paddings"])
    .gradient(|cx| backward::adjoint(cx, "BatchToSpaceND")),
    from_batch(
        "BatchToSpace",
        "input: T, crops: Tidx -> output: T",
        "T: type; block_size: int >= 2; Tidx: {int32, int64} = int32",
    )
    .reads_on_host(&["crops"])
    .gradient(|cx| backward::adjoint(cx, "SpaceToBatch")),
    from_batch(
        "BatchToSpaceND",
        "input: T, block_shape: Tblock_shape, crops: Tcrops -> output: T",
        "T: type; Tblock_shape: {int32, int64} = int32; Tcrops: {int32, int64} = int32",
    )
    .reads_on_host(&["block_shape", "crops"])
    .gradient(|cx| backward::adjoint(cx, "SpaceToBatchND")),
    with_depth("SpaceToDepth")
        .infer(infer_space_to_depth)
        .lower_one(|cx| {
            let [packed, spread] = depth_orders(cx.attrs)?;
            reorder_parts(cx, depth_parts(cx.attrs, &cx.output_shape(0)?)?, spread, packed)
        })
        .gradient(|cx| backward::adjoint(cx, "DepthToSpace")),
    with_depth("DepthToSpace")
        .infer(infer_depth_to_space)
        .lower_one(|cx| {
            let [packed, spread] = depth_orders(cx.attrs)?;
            reorder_parts(cx, depth_parts(cx.attrs, &cx.shape(cx.input(0)))?, packed, spread)
        })
        .gradient(|cx| backward::adjoint(cx, "SpaceToDepth")),
];

/// The size of a block, and the paddings or crops, for each axis after the batch that has them.
struct Blocks {
    sizes: Shape,
    margins: Vec<[usize; 2]>,
}

impl Blocks {
    /// The old ops have square blocks and no `block_shape`.
    fn new(attrs: &Attrs, block_shape: Option<&Value>, margins: &Value) -> Result<Blocks> {
        let sizes = match block_shape {
            Some(sizes) => sizes.to_i64s()?,
            None => vec![attrs.int("block_size")?; 2],
        };
        ensure!(sizes.iter().all(|&size| size > 0), "block sizes must be positive: {sizes:?}");
        Ok(Blocks { sizes: Shape::from_i64s(&sizes)?, margins: amounts("a margin", margins)? })
    }

    fn inferred(cx: &Infer<'_>) -> Result<Option<Blocks>> {
        let last = cx.inputs.len() - 1;
        let axes = if last == 1 { cx.dims::<4>(0).map(|_| Some(2))? } else { cx.dims::<1>(1)?[0] };
        let (wanted, name) = (PartialShape::from([axes, Some(2)]), cx.call.input_name(last));
        let margins = wanted.merge(cx.shape(last)).map_err(|error| error.within(name))?;
        cx.check_min_rank(0, margins.dim(0).unwrap_or(0).saturating_add(1))?;
        match (cx.value(1), cx.value(last)) {
            (Some(sizes), Some(margins)) => {
                Blocks::new(cx.attrs, Some(sizes).filter(|_| last == 2), margins).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn lowered(cx: &Lower<'_>) -> Result<Blocks> {
        let last = cx.inputs.len() - 1;
        Blocks::new(cx.attrs, Some(cx.value(1)?).filter(|_| last == 2), cx.value(last)?)
    }
}

/// The input's shape with a new batch size, and new sizes for the axes that have blocks.
fn infer_blocks(
    cx: &Infer<'_>,
    batch: fn(Dim, Dim) -> Result<Dim>,
    spatial: fn(usize, usize, [usize; 2]) -> Result<Dim>,
) -> Result<Shapes> {
    let (Some(blocks), Some(dims)) = (Blocks::inferred(cx)?, cx.shape(0).dims()) else {
        return infer::one(sizes::of_rank(cx.shape(0).rank()));
    };
    let mut dims = dims.to_vec();
    dims[0] = batch(dims[0], Some(blocks.sizes.count()))?;
    for (dim, (&block, margins)) in
        dims[1..].iter_mut().zip(blocks.sizes.iter().zip(blocks.margins))
    {
        *dim = dim.map_or(Ok(None), |size| spatial(size, block, margins))?;
    }
    infer::one(dims.into_iter().collect::<PartialShape>())
}

fn infer_space_to_batch(cx: &Infer<'_>) -> Result<Shapes> {
    infer_blocks(
        cx,
        |batch, blocks| Ok(product(batch, blocks)),
        |size, block, margins| divided("a padded size", Some(padded(size, margins)), Some(block)),
    )
}

fn infer_batch_to_space(cx: &Infer<'_>) -> Result<Shapes> {
    infer_blocks(
        cx,
        |batch, blocks| divided("the batch size", batch, blocks),
        |size, block, margins| cropped(size.saturating_mul(block), margins).map(Some),
    )
}

fn space_to_batch(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, result, Blocks { sizes, margins }) =
        (cx.input(0), cx.output_shape(0)?, Blocks::lowered(cx)?);
    let (dtype, axes, mut paddings) = (cx.dtype(x), sizes.rank(), vec![[0; 2]; result.rank()]);
    paddings[1..=axes].copy_from_slice(&margins);
    let zero = cx.zeros(dtype, [])?;
    let x = cx.pad(x, &paddings, zero)?;
    // From [batch, (which block, where in it).., rest] to [where.., batch, which.., rest].
    let mut split = vec![cx.shape(x)[0]];
    split.extend((0..axes).flat_map(|axis| [result[axis + 1], sizes[axis]]));
    split.push(result[axes + 1..].iter().product());
    let x = cx.reshape(x, split)?;
    let order =
        (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1));
    cx.transpose(x, &order.collect::<Vec<_>>())
}

fn batch_to_space(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, result, Blocks { sizes, margins }) =
        (cx.input(0), cx.output_shape(0)?, Blocks::lowered(cx)?);
    let (source, axes) = (cx.shape(x), sizes.rank());
    let rest = [source[axes + 1..].iter().product()];
    let x = cx.reshape(x, [&sizes[..], &result[..1], &source[1..=axes], &rest].concat())?;
    let order = (0..axes).flat_map(|axis| [axes + 1 + axis, axis]);
    let x = cx
        .transpose(x, &[axes].into_iter().chain(order).chain([2 * axes + 1]).collect::<Vec<_>>())?;
    let mut whole = result.clone();
    (0..axes).for_each(|axis| whole[axis + 1] = source[axis + 1] * sizes[axis]);
    let mut view = View::dense(&whole);
    for (axis, [before, _]) in margins.into_iter().enumerate() {
        view = view.stepped(axis + 1, before, 1);
    }
    cx.strided(x, view, result)
}

/// The positions of the height, width and channel axes.
fn image_axes(attrs: &Attrs) -> Result<[usize; 3]> {
    match attrs.str("data_format")? {
        "NHWC" => Ok([1, 2, 3]),
        "NCHW" => Ok([2, 3, 1]),
        other => bail!("'data_format' is {other}, but only NHWC and NCHW are supported"),
    }
}

fn infer_space_to_depth(cx: &Infer<'_>) -> Result<Shapes> {
    let (mut dims, [height, width, channels]) = (cx.dims::<4>(0)?, image_axes(cx.attrs)?);
    let block = Some(cx.attrs.size("block_size")?);
    dims[height] = divided("the height", dims[height], block)?;
    dims[width] = divided("the width", dims[width], block)?;
    dims[channels] = product(dims[channels], product(block, block));
    infer::one(dims)
}

fn infer_depth_to_space(cx: &Infer<'_>) -> Result<Shapes> {
    let (mut dims, [height, width, channels]) = (cx.dims::<4>(0)?, image_axes(cx.attrs)?);
    let block = Some(cx.attrs.size("block_size")?);
    (dims[height], dims[width]) = (product(dims[height], block), product(dims[width], block));
    dims[channels] = divided("the number of channels", dims[channels], product(block, block))?;
    infer::one(dims)
}

/// The six axes that both layouts are made of, given the shape that has the blocks in its channels:
/// batch, row and column of the block, row and column in it, and channel.
fn depth_parts(attrs: &Attrs, packed: &Shape) -> Result<[usize; 6]> {
    let ([height, width, channels], block) = (image_axes(attrs)?, attrs.size("block_size")?);
    Ok([packed[0], packed[height], packed[width], block, block, packed[channels] / block / block])
}

/// The order of the [`depth_parts`] with the blocks in the channels, and with them spread out.
fn depth_orders(attrs: &Attrs) -> Result<[[usize; 6]; 2]> {
    Ok(match attrs.str("data_format")? {
        "NHWC" => [[0, 1, 2, 3, 4, 5], [0, 1, 3, 2, 4, 5]],
        _ => [[0, 3, 4, 5, 1, 2], [0, 5, 1, 3, 2, 4]],
    })
}

/// The input, whose `parts` lie in the order `from`, with them in the order `to`.
fn reorder_parts(
    cx: &mut Lower<'_>,
    parts: [usize; 6],
    from: [usize; 6],
    to: [usize; 6],
) -> Result<Val> {
    let (x, dense) = (cx.input(0), View::dense(&from.map(|part| parts[part])));
    let mut view = dense.clone();
    from.iter().zip(dense.strides).for_each(|(&part, stride)| view.strides[part] = stride);
    cx.strided(x, view.permuted(&to), to.map(|part| parts[part]))
}
