//! The gradient rules of ops that move elements: each moves the gradient the other way.

use crate::prelude::*;

/// The gradient of a linear op, given the op that is its transpose and takes the same arguments.
pub(super) fn adjoint(cx: &mut Gradient<'_>, op: &str) -> Result<Gradients> {
    let inputs = [cx.upstream, &cx.inputs[1..]].concat();
    Ok(smallvec![Some(cx.op_with(op, &inputs, cx.call.attrs.clone())?)])
}

pub(super) fn self_adjoint(cx: &mut Gradient<'_>) -> Result<Gradients> {
    adjoint(cx, cx.call.op.name)
}

pub(super) fn roll<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(f.upstream.call("Roll", &[-f.inputs[1], f.inputs[2]], attrs! {}))])
}

/// Each axis is split into the copy and the place within it, and the copies are summed.
pub(super) fn tile<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (shape, up) = (f.inputs[0].shape(), f.upstream);
    let pairs = f.inputs[1].cast(DType::I32).call("Pack", &[shape], attrs! {"axis" => 1});
    let copies = shape.op("Size").count_up() * 2.0;
    Ok(vec![Some(up.reshape(pairs.flatten()).with("Sum", copies).reshape(shape))])
}

/// Zeros of `shape`, plus the slices of `up` at the places that a gather took them from.
pub(crate) fn ungathered<'a>(
    up: Sym<'a>,
    indices: Sym<'a>,
    shape: Sym<'a>,
    [batch, axis]: [Sym<'a>; 2],
) -> Sym<'a> {
    let (zero, end, one) = (up.index(0), up.index(i32::MAX), up.index(1));
    let product = |sizes: Sym<'a>, from, to| sizes.between(from, to).with("Prod", zero);
    let [batches, outer, len, inner] =
        [(zero, batch), (batch, axis), (axis, axis + one), (axis + one, end)]
            .map(|(from, to)| product(shape, from, to));
    let count = product(indices.shape(), batch, end);
    let swap = |x: Sym<'a>, sizes| {
        x.reshape(Sym::pack(sizes)).with("Transpose", up.indices(&[0, 2, 1, 3]))
    };
    let firsts = (batches.count_up() * len).with("ExpandDims", one);
    let rows = indices.cast(DType::I32).reshape(Sym::pack(&[batches, count])) + firsts;
    let [picked, placed] = [[batches, outer, count, inner], [batches, len, outer, inner]];
    let sums = swap(up, &picked).call("UnsortedSegmentSum", &[rows, batches * len], attrs! {});
    swap(sums, &placed).reshape(shape)
}

/// The shape of a tensor, or of a variable's content.
fn source_shape(x: Sym<'_>) -> Sym<'_> {
    if x.dtype() == DType::Resource { x.op("VariableShape") } else { x.shape() }
}

pub(crate) fn gather<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (indices, shape) = (f.inputs[1], source_shape(f.inputs[0]));
    let batch = match f.attrs.int("batch_dims").unwrap_or(0) as i32 {
        from_end @ ..0 => indices.op("Rank") + f64::from(from_end),
        batch => indices.index(batch),
    };
    let axis = f.inputs.get(2).map(|axis| axis.cast(DType::I32).with("FloorMod", shape.op("Size")));
    Ok(vec![Some(ungathered(f.upstream, indices, shape, [batch, axis.unwrap_or(batch)]))])
}

pub(super) fn top_k<'a>(f: &Forward<'a>) -> Partials<'a> {
    let ((indices, _), last) = (f.later_outputs[0], f.inputs[0].op("Rank") - 1.0);
    Ok(vec![Some(ungathered(f.upstream, indices, f.inputs[0].shape(), [last; 2]))])
}

/// Elements that tie share the gradient equally.
pub(super) fn nth_element<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, last) = (f.inputs[0], f.output.index(-1));
    let winners = x.with("Equal", f.output.with("ExpandDims", last)).cast(x.dtype());
    Ok(vec![Some(winners * (f.upstream / winners.with("Sum", last)).with("ExpandDims", last))])
}

/// The coordinates in an input, with what the op does about those that are out of bounds.
struct Coordinates<'a>(Sym<'a>, Attrs);

impl<'a> Coordinates<'a> {
    fn of(f: &Forward<'a>, input: usize) -> Coordinates<'a> {
        let (indices, mut attrs) = (f.inputs[input], f.attrs.clone());
        attrs.retain(|name| name == "bad_indices_policy");
        Coordinates(
            if indices.dtype() == DType::I64 { indices } else { indices.cast(DType::I32) },
            attrs,
        )
    }

    fn gather(&self, from: Sym<'a>) -> Sym<'a> {
        from.call("GatherNd", &[self.0], self.1.clone())
    }

    fn scatter(&self, updates: Sym<'a>, shape: Sym<'a>) -> Sym<'a> {
        self.0.call("ScatterNd", &[updates, shape.cast(self.0.dtype())], self.1.clone())
    }
}

pub(crate) fn gather_nd<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![Some(Coordinates::of(f, 1).scatter(f.upstream, source_shape(f.inputs[0])))])
}

pub(super) fn scatter_nd<'a>(f: &Forward<'a>) -> Partials<'a> {
    Ok(vec![None, Some(Coordinates::of(f, 0).gather(f.upstream))])
}

pub(super) fn tensor_scatter<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (at, up, [x, updates]) = (Coordinates::of(f, 1), f.upstream, [f.inputs[0], f.inputs[2]]);
    let [dx, d_updates] = match f.name {
        "TensorScatterSub" => [up, -at.gather(up)],
        "TensorScatterUpdate" => {
            [up.call(f.name, &[at.0, updates.op("ZerosLike")], at.1.clone()), at.gather(up)]
        }
        "TensorScatterMax" | "TensorScatterMin" => {
            let [kept, won] = [(x, f.output), (updates, at.gather(f.output))]
                .map(|(x, extreme)| x.with("Equal", extreme).cast(x.dtype()));
            let share = up / (kept + at.scatter(won, x.shape()));
            [share * kept, at.gather(share) * won]
        }
        _ => [up, at.gather(up)],
    };
    Ok(vec![Some(dx), None, Some(d_updates)])
}

pub(super) fn strided_slice_grad<'a>(f: &Forward<'a>) -> Partials<'a> {
    let slice = f.upstream.call("StridedSlice", &f.inputs[1..4], f.attrs.clone());
    Ok(vec![None, None, None, None, Some(slice)])
}

pub(super) fn strided_slice_update<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (slice, value) = (&f.inputs[1..4], f.inputs[4]);
    let outside =
        f.upstream.call(f.name, &[slice, &[value.op("ZerosLike")]].concat(), f.attrs.clone());
    let inside = f.upstream.call("StridedSlice", slice, f.attrs.clone());
    Ok(vec![Some(outside), None, None, None, Some(inside.summed_like(value))])
}

pub(super) fn dynamic_slice<'a>(f: &Forward<'a>) -> Partials<'a> {
    let zeros = f.inputs[0].op("ZerosLike");
    Ok(vec![Some(zeros.call("XlaDynamicUpdateSlice", &[f.upstream, f.inputs[1]], attrs! {}))])
}

pub(super) fn dynamic_update<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (up, update, start) = (f.upstream, f.inputs[1], f.inputs[2]);
    let outside = up.call(f.name, &[update.op("ZerosLike"), start], attrs! {});
    let inside =
        up.call("XlaDynamicSlice", &[start, update.shape().cast(start.dtype())], attrs! {});
    Ok(vec![Some(outside), Some(inside)])
}

/// The diagonal op `stem` in the version of the forward one. The first takes no `extras`.
fn diagonal_op<'a>(f: &Forward<'a>, stem: &str, inputs: &[Sym<'a>], extras: &[Sym<'a>]) -> Sym<'a> {
    let version = f.name.rfind('V').map_or("", |at| &f.name[at..]);
    let others = [&inputs[1..], if version.is_empty() { &[] } else { extras }].concat();
    inputs[0].call(&format!("{stem}{version}"), &others, f.attrs.clone())
}

/// The diagonals of `matrices` that input `k` picks, if the op has one.
fn band_of<'a>(f: &Forward<'a>, matrices: Sym<'a>, k: usize) -> Sym<'a> {
    let extras = f.inputs.get(k).map(|&k| vec![k, matrices.number(0.0)]).unwrap_or_default();
    diagonal_op(f, "MatrixDiagPart", &[matrices], &extras)
}

/// The gradient of the first input, and of the last where that is a value for padding.
fn with_padding<'a>(f: &Forward<'a>, first: Sym<'a>) -> Partials<'a> {
    let mut partials = vec![None; f.inputs.len()];
    if let [x, middle @ .., padding] = &f.inputs[..] {
        let others = [middle, &[padding.number(1.0)]].concat();
        let is_padding = x.op("ZerosLike").call(f.name, &others, f.attrs.clone());
        partials[others.len()] = Some((f.upstream * is_padding).summed_like(*padding));
    }
    partials[0] = Some(first);
    Ok(partials)
}

pub(super) fn matrix_diag<'a>(f: &Forward<'a>) -> Partials<'a> {
    with_padding(f, band_of(f, f.upstream, 1))
}

pub(super) fn matrix_diag_part<'a>(f: &Forward<'a>) -> Partials<'a> {
    let inputs = [f.inputs[0].op("ZerosLike"), f.upstream];
    with_padding(
        f,
        diagonal_op(f, "MatrixSetDiag", &inputs, f.inputs.get(1..2).unwrap_or_default()),
    )
}

pub(super) fn matrix_set_diag<'a>(f: &Forward<'a>) -> Partials<'a> {
    let inputs = [f.upstream, f.inputs[1].op("ZerosLike")];
    Ok(vec![
        Some(diagonal_op(f, "MatrixSetDiag", &inputs, &f.inputs[2..])),
        Some(band_of(f, f.upstream, 2)),
    ])
}

pub(super) fn one_hot<'a>(f: &Forward<'a>) -> Partials<'a> {
    let [on, off] = [[1.0, 0.0], [0.0, 1.0]].map(|weights| {
        let [on, off] = weights.map(|weight| f.upstream.number(weight));
        let mask = f.inputs[0].call(f.name, &[f.inputs[1], on, off], f.attrs.clone());
        Some((f.upstream * mask).summed_like(on))
    });
    Ok(vec![None, None, on, off])
}

/// Dealing out the positions in the same way tells where each slice came from.
pub(super) fn partition<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (data, partitions) = (f.inputs[0], f.inputs[1]);
    let positions = partitions.op("Size").count_up().reshape(partitions.shape());
    let mut parts =
        positions.call_all(f.name, &[partitions], f.attrs.clone().with("T", DType::I32));
    parts.push(f.upstream);
    parts.extend(f.later_outputs.iter().map(|&(_, upstream)| upstream));
    Ok(vec![Some(parts[0].call("DynamicStitch", &parts[1..], attrs! {}).reshape(data.shape()))])
}

pub(super) fn stitch<'a>(f: &Forward<'a>) -> Partials<'a> {
    let indices = &f.inputs[..f.inputs.len() / 2];
    let picked =
        indices.iter().map(|&at| Some(f.upstream.call("GatherV2", &[at, at.index(0)], attrs! {})));
    Ok(indices.iter().map(|_| None).chain(picked).collect())
}
