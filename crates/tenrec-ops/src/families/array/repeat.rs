//! Broadcasting and tiling.

use super::backward;
use super::shape::shape_of;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "BroadcastTo",
        "input: T, shape: Tidx -> output: T",
        "T: type; Tidx: {int32, int64} = int32",
    )
    .reads_on_host(&["shape"])
    .infer(infer_broadcast_to)
    .lower_one(|cx| {
        let (x, shape) = (cx.input(0), cx.output_shape(0)?);
        cx.broadcast_to(x, shape)
    })
    .gradient(broadcast_to_gradient),
    Op::new("BroadcastArgs", "s0: T, s1: T -> r0: T", "T: {int32, int64} = int32")
        .reads_on_host(&["s0", "s1"])
        .infer(|cx| {
            let ([a], [b]) = (cx.dims(0)?, cx.dims(1)?);
            if let (Some(a), Some(b)) = (cx.ints(0)?, cx.ints(1)?) {
                broadcast_sizes(&a, &b)?;
            }
            infer::one([a.zip(b).map(|(a, b)| a.max(b))])
        })
        .lower(|cx| {
            let sizes = broadcast_sizes(&cx.ints(0)?, &cx.ints(1)?)?;
            cx.output_constant(Value::from_i64s(cx.output_dtype(0), [sizes.len()], &sizes)?)
        }),
    Op::new("BroadcastGradientArgs", "s0: T, s1: T -> r0: T, r1: T", "T: {int32, int64} = int32")
        .reads_on_host(&["s0", "s1"])
        .infer(|cx| match (cx.shape_from(0)?.known(), cx.shape_from(1)?.known()) {
            (Some(a), Some(b)) => {
                Ok(repeated_axes([a, b])?.iter().map(|axes| [Some(axes.len())].into()).collect())
            }
            _ => Ok(smallvec![PartialShape::of_rank(1); 2]),
        })
        .lower(|cx| {
            let shapes = [Shape::from_i64s(&cx.ints(0)?)?, Shape::from_i64s(&cx.ints(1)?)?];
            repeated_axes(shapes)?.iter().try_for_each(|axes| {
                cx.output_constant(sizes::to_vector(cx.output_dtype(0), axes)?)
            })
        }),
    Op::new(
        "Tile",
        "input: T, multiples: Tmultiples -> output: T",
        "T: type; Tmultiples: {int32, int64} = int32",
    )
    .reads_on_host(&["multiples"])
    .infer(|cx| infer_tiles(cx, |size, times| Ok(sizes::product(size, times))))
    .lower_one(tile)
    .gradient(|cx| derive(cx, &backward::tile)),
    Op::new("TileGrad", "input: T, multiples: int32 -> output: T", "T: type")
        .reads_on_host(&["multiples"])
        .infer(|cx| infer_tiles(cx, |size, times| sizes::divided("the size", size, times)))
        .lower_one(tile_grad)
        .gradient(|cx| backward::adjoint(cx, "Tile")),
];

/// The sizes need not make a shape: -1, for an unknown one, passes like any other.
fn broadcast_sizes(a: &[i64], b: &[i64]) -> Result<Vec<i64>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut sizes = long.to_vec();
    for (size, &other) in sizes.iter_mut().rev().zip(short.iter().rev()) {
        *size = if *size == 1 { other } else { *size };
        ensure!(other == *size || other == 1, "incompatible shapes {a:?} and {b:?}");
    }
    Ok(sizes)
}

fn infer_broadcast_to(cx: &Infer<'_>) -> Result<Shapes> {
    let (source, target) = (cx.shape(0), cx.shape_from(1)?);
    if let (Some(ours), Some(theirs)) = (source.dims(), target.dims()) {
        let fits = |pair: (&Dim, &Dim)| !matches!(pair, (Some(a), Some(b)) if a != b && *a != 1);
        let all_fit = ours.iter().rev().zip(theirs.iter().rev()).all(fits);
        ensure!(ours.len() <= theirs.len() && all_fit, "cannot broadcast {source} to {target}");
    }
    infer::one(target)
}

fn broadcast_to_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let source = shape_of(cx, cx.inputs[0], cx.builder.dtype(cx.inputs[1]))?;
    let axes = cx.op("BroadcastGradientArgs", &[source, cx.inputs[1]])?;
    let sum = cx.op("Sum", &[cx.upstream[0], axes])?;
    Ok(smallvec![Some(cx.op("Reshape", &[sum, source])?)])
}

/// For each of two operands, the axes of their broadcast along which it has size 1.
fn repeated_axes(shapes: [Shape; 2]) -> Result<[Vec<usize>; 2]> {
    let rank = shapes[0].broadcast(&shapes[1])?.rank();
    if shapes[0] == shapes[1] {
        return Ok(Default::default());
    }
    Ok(shapes.map(|shape| {
        let added = rank - shape.rank();
        (0..rank).filter(|&axis| axis < added || shape[axis - added] == 1).collect()
    }))
}

fn infer_tiles(cx: &Infer<'_>, resize: fn(Dim, Dim) -> Result<Dim>) -> Result<Shapes> {
    let multiples = cx.shape_from(1)?;
    let Some(rank) = sizes::rank_with(cx, 0, 1)? else { return Ok(Shapes::new()) };
    let dims = (0..rank).map(|axis| resize(cx.shape(0).dim(axis), multiples.dim(axis)));
    infer::one(dims.collect::<Result<PartialShape>>()?)
}

/// A tiled shape with each axis split in two: which copy of `tile`, and where in it.
fn by_copy(cx: &Lower<'_>, tile: &Shape) -> Result<Shape> {
    Ok(cx.ints(1)?.iter().zip(tile.iter()).flat_map(|(&n, &size)| [n as usize, size]).collect())
}

fn tile(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, source) = (cx.input(0), cx.shape(cx.input(0)));
    let strides = View::dense(&source).strides.iter().flat_map(|&stride| [0, stride]).collect();
    let shape = by_copy(cx, &source)?;
    cx.strided(x, View { offset: 0, strides }, shape)
}

fn tile_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, shape) = (cx.input(0), by_copy(cx, &cx.output_shape(0)?)?);
    let dtype = cx.dtype(x);
    ensure!(!dtype.is_opaque() && dtype != DType::Bool, NotFound, "{dtype} cannot be summed");
    let copies: Vec<usize> = (0..shape.rank()).step_by(2).collect();
    let x = cx.reshape(x, shape)?;
    cx.reduce(ReduceOp::Sum, x, &copies)
}
