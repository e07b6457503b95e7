//! Joining tensors along an axis.

use super::shape::shape_of;
use crate::Fact;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new("Concat", "concat_dim: int32, values: N*T -> output: T", "N: int >= 2; T: type")
        .reads_on_host(&["concat_dim"])
        .infer(|cx| infer_concat(cx, &cx.inputs[1..], 0))
        .lower_one(|cx| concat(cx, &cx.inputs[1..], 0))
        .gradient(concat_gradient),
    Op::new(
        "ConcatV2",
        "values: N*T, axis: Tidx -> output: T",
        "N: int >= 2; T: type; Tidx: {int32, int64} = int32",
    )
    .reads_on_host(&["axis"])
    .infer(|cx| infer_concat(cx, &cx.inputs[..cx.inputs.len() - 1], cx.inputs.len() - 1))
    .lower_one(|cx| concat(cx, &cx.inputs[..cx.inputs.len() - 1], cx.inputs.len() - 1))
    .gradient(concat_gradient),
    Op::new(
        "ConcatOffset",
        "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type",
        "N: int >= 2; shape_type: {int32, int64} = int32",
    )
    .reads_on_host(&["concat_dim", "shape"])
    .infer(infer_concat_offset)
    .lower(concat_offset),
    Op::new("Pack", "values: N*T -> output: T", "N: int >= 1; T: type; axis: int = 0")
        .infer(infer_pack)
        .lower_one(pack)
        .gradient(|cx| {
            let attrs = attrs! { "num" => cx.inputs.len(), "axis" => cx.call.attrs.int("axis")? };
            Ok(cx.builder.op("Unpack", cx.upstream, attrs)?.into_iter().map(Some).collect())
        }),
    Op::new("ParallelConcat", "values: N*T -> output: T", "N: int >= 1; T: type; shape: shape")
        .infer(|cx| {
            let shape = joined_shape(cx.inputs.iter().map(|part| &part.shape), Some(0))?;
            infer::one(shape.merge(cx.attrs.shape("shape")?)?)
        })
        .lower_one(|cx| {
            let parts = cx.inputs;
            cx.concat(parts, 0)
        }),
];

/// The shape of `parts` once they are joined along `axis`.
fn joined_shape<'a>(
    parts: impl Iterator<Item = &'a PartialShape> + Clone,
    axis: Option<i64>,
) -> Result<PartialShape> {
    let rank = parts.clone().find_map(PartialShape::rank);
    let (Some(rank), Some(axis)) = (rank, axis) else { return Ok(sizes::of_rank(rank)) };
    let axis = axis_index(axis, rank)?;
    let mut dims = vec![None; rank];
    dims[axis] = Some(0);
    for part in parts {
        let has_rank = part.rank().is_none_or(|other| other == rank);
        ensure!(has_rank, "all parts must have rank {rank}, but one has shape {part}");
        for (along, dim) in dims.iter_mut().enumerate() {
            *dim = match (*dim, part.dim(along)) {
                (total, size) if along == axis => sizes::sum(total, size),
                (Some(ours), Some(theirs)) if ours != theirs => bail!(
                    "the parts may differ only along axis {axis}, \
                     but have sizes {ours} and {theirs} along axis {along}"
                ),
                (ours, theirs) => ours.or(theirs),
            };
        }
    }
    Ok(dims.into_iter().collect())
}

fn infer_concat(cx: &Infer<'_>, parts: &[Fact<'_>], axis: usize) -> Result<Shapes> {
    cx.check_rank(axis, 0..=1)?;
    let (shapes, axis) = (parts.iter().map(|part| &part.shape), cx.int(axis)?);
    // TensorFlow 2.9 joined scalars into a vector, and tfjs-node's programs rely on that.
    let are_scalars = shapes.clone().filter_map(PartialShape::rank).max() == Some(0);
    if are_scalars && axis.is_none_or(|axis| axis == 0) {
        return infer::one([Some(parts.len())]);
    }
    infer::one(joined_shape(shapes, axis)?)
}

fn concat(cx: &mut Lower<'_>, parts: &[Val], axis: usize) -> Result<Val> {
    if cx.rank(parts[0]) == 0 {
        let vectors = parts.iter().map(|&part| cx.reshape(part, [1]));
        let vectors = vectors.collect::<Result<Vec<_>>>()?;
        return cx.concat(&vectors, 0);
    }
    let axis = axis_index(cx.int(axis)?, cx.rank(parts[0]))?;
    cx.concat(parts, axis)
}

fn concat_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let span = cx.call.input_span("values")?;
    let (parts, axis) = (&cx.inputs[span.clone()], &[cx.inputs[span.end % cx.inputs.len()]]);
    let mut inputs = vec![cx.op_with("Cast", axis, attrs! { "DstT" => DType::I32 })?];
    for &part in parts {
        inputs.push(shape_of(cx, part, DType::I64)?);
    }
    let offsets = cx.builder.op("ConcatOffset", &inputs, Attrs::default())?;
    let blocks = offsets.into_iter().zip(&inputs[1..]);
    let slices = blocks.map(|(at, &shape)| cx.op("Slice", &[cx.upstream[0], at, shape]).map(Some));
    std::iter::repeat_n(Ok(None), span.start).chain(slices).collect()
}

fn infer_concat_offset(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_scalar(0)?;
    let parts = (1..cx.inputs.len()).map(|input| cx.shape_from(input));
    let rank = joined_shape(parts.collect::<Result<Vec<_>>>()?.iter(), cx.int(0)?)?.rank();
    Ok(smallvec![[rank].into(); cx.call.outputs.len()])
}

fn concat_offset(cx: &mut Lower<'_>) -> Result<()> {
    let mut offset = vec![0usize; cx.count(cx.input(1))];
    let axis = axis_index(cx.int(0)?, offset.len())?;
    for input in 1..cx.inputs.len() {
        cx.output_constant(sizes::to_vector(cx.output_dtype(0), &offset)?)?;
        offset[axis] = offset[axis].saturating_add(cx.ints(input)?[axis] as usize);
    }
    Ok(())
}

fn infer_pack(cx: &Infer<'_>) -> Result<Shapes> {
    let shape = infer::same_shapes(cx)?;
    let Some(dims) = shape[0].dims() else { return Ok(Shapes::new()) };
    let axis = axis_index(cx.attrs.int("axis")?, dims.len() + 1)?;
    infer::one(spliced(dims, axis..axis, &[Some(cx.inputs.len())]))
}

fn pack(cx: &mut Lower<'_>) -> Result<Val> {
    let mut shape = cx.output_shape(0)?;
    let axis = axis_index(cx.attrs.int("axis")?, shape.rank())?;
    shape[axis] = 1;
    let parts = cx.inputs.iter().map(|&part| cx.reshape(part, &shape));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    cx.concat(&parts, axis)
}
