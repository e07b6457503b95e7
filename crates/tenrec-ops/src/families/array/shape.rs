//! Ops that tell a tensor's shape, or change it and leave the elements where they are.

use crate::prelude::*;

const SIZES_ATTRS: &str = "T: type; out_type: {int32, int64} = int32";

const fn query(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).reads_shape_of(&["input"])
}

const fn reshaping(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).lower_one(lower::first_input).gradient(reshape_back)
}

pub(super) const OPS: &[Op] = &[
    query("Shape", "input: T -> output: out_type", SIZES_ATTRS).infer(infer_shapes).lower(shapes),
    query(
        "ShapeN",
        "input: N*T -> output: N*out_type",
        "N: int >= 1; T: type; out_type: {int32, int64} = int32",
    )
    .infer(infer_shapes)
    .lower(shapes),
    query("Size", "input: T -> output: out_type", SIZES_ATTRS)
        .infer(infer::scalars)
        .lower(|cx| output_size(cx, cx.shape(cx.input(0)).count())),
    query("Rank", "input: T -> output: int32", "T: type")
        .infer(infer::scalars)
        .lower(|cx| output_size(cx, cx.rank(cx.input(0)))),
    reshaping(
        "Reshape",
        "tensor: T, shape: Tshape -> output: T",
        "T: type; Tshape: {int32, int64} = int32",
    )
    .reads_on_host(&["shape"])
    .infer(infer_reshape),
    reshaping(
        "ExpandDims",
        "input: T, dim: Tdim -> output: T",
        "T: type; Tdim: {int32, int64} = int32",
    )
    .reads_on_host(&["dim"])
    .infer(infer_expand_dims),
    reshaping("Squeeze", "input: T -> output: T", "T: type; squeeze_dims: list(int) >= 0 = []")
        .infer(infer_squeeze),
    reshaping("EnsureShape", "input: T -> output: T", "shape: shape; T: type")
        .infer(|cx| infer::one(cx.shape(0).merge(cx.attrs.shape("shape")?)?)),
];

fn infer_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    Ok(cx.inputs.iter().map(|input| [input.shape.rank()].into()).collect())
}

fn shapes(cx: &mut Lower<'_>) -> Result<()> {
    for &input in cx.inputs {
        cx.output_constant(sizes::to_vector(cx.output_dtype(0), &cx.shape(input))?)?;
    }
    Ok(())
}

fn output_size(cx: &mut Lower<'_>, size: usize) -> Result<()> {
    cx.output_constant(sizes::to_value(cx.output_dtype(0), [], &[size])?)
}

fn infer_reshape(cx: &Infer<'_>) -> Result<Shapes> {
    // Old graphs give the length of a vector as a scalar.
    cx.check_rank(1, 0..=1)?;
    let Some(wanted) = cx.ints(1)? else {
        let rank = cx.shape(1).count().filter(|&rank| rank <= tenrec_core::MAX_RANK);
        return infer::one(sizes::of_rank(rank));
    };
    let target = PartialShape::from_i64s(&wanted)?;
    let open = wanted.iter().filter(|&&size| size == -1).count();
    ensure!(open <= 1, "at most one size may be -1, but the shape is {wanted:?}");
    let Some(source) = cx.shape(0).known() else { return infer::one(target) };
    // Where the target has a zero, the open size follows from the sizes that are not zero.
    let has_zero = wanted.contains(&0);
    let present = source.iter().filter(|&&size| size > 0 || !has_zero).copied().collect::<Shape>();
    let given: Shape = wanted.iter().filter(|&&size| size > 0).map(|&size| size as usize).collect();
    let missing = present.count() / given.count();
    let shape: Shape = (0..wanted.len()).map(|axis| target.dim(axis).unwrap_or(missing)).collect();
    let count = source.count();
    ensure!(shape.count() == count, "cannot reshape {source}, of {count} elements, to {wanted:?}");
    infer::one(&shape)
}

fn infer_expand_dims(cx: &Infer<'_>) -> Result<Shapes> {
    let (axis, Some(dims)) = (cx.int(1)?, cx.shape(0).dims()) else { return Ok(Shapes::new()) };
    let Some(axis) = axis else { return infer::one(PartialShape::of_rank(dims.len() + 1)) };
    let axis = axis_index(axis, dims.len() + 1)?;
    infer::one(spliced(dims, axis..axis, &[Some(1)]))
}

fn infer_squeeze(cx: &Infer<'_>) -> Result<Shapes> {
    let (listed, shape) = (cx.attrs.ints("squeeze_dims")?, cx.shape(0));
    let Some(dims) = shape.dims() else { return Ok(Shapes::new()) };
    if listed.is_empty() && dims.contains(&None) {
        return Ok(Shapes::new());
    }
    let mut kept: Vec<bool> =
        dims.iter().map(|&dim| !listed.is_empty() || dim != Some(1)).collect();
    for axis in listed {
        let axis = axis_index(axis, dims.len())?;
        let is_single = dims[axis].is_none_or(|size| size == 1);
        ensure!(is_single, "cannot squeeze axis {axis} of {shape}: its size must be 1");
        kept[axis] = false;
    }
    let dims = dims.iter().zip(kept).filter(|(_, is_kept)| *is_kept);
    infer::one(dims.map(|(&dim, _)| dim).collect::<PartialShape>())
}

fn reshape_back(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let shape = shape_of(cx, cx.inputs[0], DType::I64)?;
    Ok(smallvec![Some(cx.op("Reshape", &[cx.upstream[0], shape])?)])
}

/// The shape of `x` as a vector of `dtype`, for a gradient.
pub(super) fn shape_of(cx: &mut Gradient<'_>, x: Wire, dtype: DType) -> Result<Wire> {
    cx.op_with("Shape", &[x], attrs! { "out_type" => dtype })
}
