//! Padding with a constant or with reflections.

use super::backward;
use super::shape::shape_of;
use crate::prelude::*;

const ARGUMENTS: &str = "input: T, paddings: Tpaddings -> output: T";

/// Reflecting along `n` axes takes `3^n` pieces.
const MAX_MIRRORED_RANK: usize = 8;

const fn constant(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, "T: type; Tpaddings: {int32, int64} = int32")
        .reads_on_host(&["paddings"])
        .infer(infer_pad)
        .lower_one(pad)
        .gradient(pad_gradient)
}

const fn mirrored(name: &'static str) -> Op {
    let attrs = "T: type; Tpaddings: {int32, int64} = int32; mode: {'REFLECT', 'SYMMETRIC'}";
    Op::new(name, ARGUMENTS, attrs).reads_on_host(&["paddings"])
}

pub(super) const OPS: &[Op] = &[
    constant("Pad", ARGUMENTS),
    constant("PadV2", "input: T, paddings: Tpaddings, constant_values: T -> output: T"),
    mirrored("MirrorPad")
        .infer(infer_mirror_pad)
        .lower_one(mirror_pad)
        .gradient(|cx| backward::adjoint(cx, "MirrorPadGrad")),
    mirrored("MirrorPadGrad")
        .infer(infer_mirror_pad_grad)
        .lower_one(mirror_pad_grad)
        .gradient(|cx| backward::adjoint(cx, "MirrorPad")),
];

/// The rows of a matrix of `[before, after]` amounts.
pub(super) fn amounts(what: &str, matrix: &Value) -> Result<Vec<[usize; 2]>> {
    let pair =
        |row: &[i64]| Ok([sizes::non_negative(what, row[0])?, sizes::non_negative(what, row[1])?]);
    matrix.to_i64s()?.chunks_exact(2).map(pair).collect()
}

/// The first input's shape, with each size and its paddings put through `resize`.
fn resized(cx: &Infer<'_>, resize: &dyn Fn(usize, [usize; 2]) -> Result<usize>) -> Result<Shapes> {
    let [_, sides] = cx.dims(1)?;
    infer::same_dim("the width of 'paddings' and the number of sides", sides, Some(2))?;
    let rank = sizes::rank_with(cx, 0, 1)?;
    let Some(paddings) = cx.value(1) else { return infer::one(sizes::of_rank(rank)) };
    let dims = amounts("paddings", paddings)?.into_iter().enumerate();
    let dims = dims.map(|(axis, pair)| cx.shape(0).dim(axis).map(|size| resize(size, pair)));
    infer::one(dims.map(Option::transpose).collect::<Result<PartialShape>>()?)
}

pub(super) fn padded(size: usize, [before, after]: [usize; 2]) -> usize {
    size.saturating_add(before).saturating_add(after)
}

pub(super) fn cropped(size: usize, [before, after]: [usize; 2]) -> Result<usize> {
    let rest = size.checked_sub(before.saturating_add(after));
    rest.ok_or_else(|| err!("cannot take {before} and {after} off an axis of size {size}"))
}

fn infer_pad(cx: &Infer<'_>) -> Result<Shapes> {
    (2..cx.inputs.len()).try_for_each(|fill| cx.check_scalar(fill))?;
    resized(cx, &|size, pair| Ok(padded(size, pair)))
}

fn pad(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, amounts) = (cx.input(0), amounts("paddings", cx.value(1)?)?);
    let dtype = cx.dtype(x);
    let fill = cx.inputs.get(2).map_or_else(|| cx.zeros(dtype, []), |&fill| Ok(fill))?;
    cx.pad(x, &amounts, fill)
}

fn pad_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let before = cx.op_with("Unpack", &[cx.inputs[1]], attrs! { "num" => 2, "axis" => 1 })?;
    let shape = shape_of(cx, cx.inputs[0], cx.builder.dtype(before))?;
    let inside = cx.op("Slice", &[cx.upstream[0], before, shape])?;
    if cx.inputs.len() == 2 {
        return Ok(smallvec![Some(inside)]);
    }
    // The fill gets the sum over the border.
    let hole = cx.op("Pad", &[inside, cx.inputs[1]])?;
    let (border, flat) = (cx.op("Sub", &[cx.upstream[0], hole])?, Value::vector(&[-1])?);
    let flat = cx.builder.constant(flat)?;
    let border = cx.op("Reshape", &[border, flat])?;
    Ok(smallvec![Some(inside), None, Some(cx.op("Sum", &[border, flat])?)])
}

/// How many elements at the edge a reflection leaves out.
fn edge(attrs: &Attrs) -> Result<usize> {
    Ok(usize::from(attrs.str("mode")? == "REFLECT"))
}

fn check_reflection(attrs: &Attrs, size: usize, [before, after]: [usize; 2]) -> Result<()> {
    let (longest, edge) = (before.max(after), edge(attrs)?);
    let limit = if edge == 1 { "less than" } else { "at most" };
    ensure!(
        longest.saturating_add(edge) <= size,
        "a padding is {longest}, but must be {limit} the size, {size}"
    );
    Ok(())
}

fn infer_mirror_pad(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_rank(0, 0..=MAX_MIRRORED_RANK)?;
    resized(cx, &|size, pair| check_reflection(cx.attrs, size, pair).map(|()| padded(size, pair)))
}

fn mirror_pad(cx: &mut Lower<'_>) -> Result<Val> {
    let (x, shape, edge) = (cx.input(0), cx.output_shape(0)?, edge(cx.attrs)?);
    let source = cx.shape(x);
    let (from, to) = (View::dense(&source), View::dense(&shape));
    let mut pieces = vec![Piece { input: 0, shape: source.clone(), from, to }];
    for (axis, [before, after]) in amounts("paddings", cx.value(1)?)?.into_iter().enumerate() {
        let size = source[axis];
        // Each is the first element to read, the step, the first to write, and how many.
        let strips = [
            ((before + edge).saturating_sub(1), -1, 0, before),
            (0, 1, before, size),
            (size.saturating_sub(1 + edge), -1, before + size, after),
        ];
        let whole = std::mem::take(&mut pieces);
        for (first, step, target, len) in strips.into_iter().filter(|strip| strip.3 > 0) {
            pieces.extend(whole.iter().cloned().map(|Piece { input, mut shape, from, to }| {
                shape[axis] = len;
                let (from, to) = (from.stepped(axis, first, step), to.stepped(axis, target, 1));
                Piece { input, shape, from, to }
            }));
        }
    }
    cx.assemble(&[x], pieces, shape)
}

fn infer_mirror_pad_grad(cx: &Infer<'_>) -> Result<Shapes> {
    resized(cx, &|size, pair| {
        let size = cropped(size, pair)?;
        check_reflection(cx.attrs, size, pair).map(|()| size)
    })
}

/// Adds the two borders of an axis back to the elements that they reflect.
fn fold(cx: &mut Emitter, x: Val, axis: usize, pair: [usize; 2], edge: usize) -> Result<Val> {
    let ([before, after], source) = (pair, cx.shape(x));
    let size = source[axis] - before - after;
    let mut sum = cx.narrow(x, axis, before, size)?;
    // Adding a negative zero changes nothing, not even the sign of a zero.
    let nothing = cx.scalar(cx.dtype(x), -0.0)?;
    for (end, len, target) in [(before, before, edge), (source[axis], after, size - edge - after)] {
        if len > 0 {
            let (mut shape, mut margins) = (source.clone(), vec![[0; 2]; source.rank()]);
            (shape[axis], margins[axis]) = (len, [target, size - target - len]);
            let border = cx.strided(x, View::dense(&source).stepped(axis, end - 1, -1), shape)?;
            let border = cx.pad(border, &margins, nothing)?;
            sum = cx.add(sum, border)?;
        }
    }
    Ok(sum)
}

fn mirror_pad_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let (mut x, edge) = (cx.input(0), edge(cx.attrs)?);
    ensure!(cx.dtype(x) != DType::Bool, NotFound, "bools cannot be added");
    for (axis, pair) in amounts("paddings", cx.value(1)?)?.into_iter().enumerate() {
        x = fold(cx, x, axis, pair, edge)?;
    }
    Ok(x)
}
