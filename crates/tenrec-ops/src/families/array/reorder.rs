//! Transposing, reversing and rolling.

use super::backward;
use crate::prelude::*;

const TRANSPOSE: Op =
    Op::new("Transpose", "x: T, perm: Tperm -> y: T", "T: type; Tperm: {int32, int64} = int32")
        .reads_on_host(&["perm"])
        .infer(infer_transpose)
        .lower_one(|cx| transpose(cx, cx.input(0)))
        .gradient(transpose_gradient);

pub(super) const OPS: &[Op] = &[
    TRANSPOSE,
    TRANSPOSE.alias("ConjugateTranspose").lower_one(|cx| {
        let x = cx.input(0);
        let x = if cx.dtype(x).is_complex() { cx.unary(UnaryOp::Conj, x)? } else { x };
        transpose(cx, x)
    }),
    Op::new("InvertPermutation", "x: T -> y: T", "T: {int32, int64} = int32")
        .infer(|cx| infer::one(cx.dims::<1>(0)?))
        .host(invert_permutation),
    Op::new("Reverse", "tensor: T, dims: bool -> output: T", "T: {reals, complexes, bool, string}")
        .reads_on_host(&["dims"])
        .infer(|cx| {
            if cx.shape(0).rank() != Some(0) {
                cx.dims::<1>(1)?;
                sizes::rank_with(cx, 0, 1)?;
            }
            infer::like_input(cx)
        })
        .lower_one(|cx| reverse(cx, &cx.value(1)?.to_bools()?))
        .gradient(backward::self_adjoint),
    Op::new(
        "ReverseV2",
        "tensor: T, axis: Tidx -> output: T",
        "Tidx: {int32, int64} = int32; T: {reals, complexes, bool, string}",
    )
    .reads_on_host(&["axis"])
    .infer(|cx| {
        cx.dims::<1>(1)?;
        if let (Some(axes), Some(rank)) = (cx.ints(1)?, cx.shape(0).rank()) {
            flagged(&axes, rank)?;
        }
        infer::like_input(cx)
    })
    .lower_one(|cx| reverse(cx, &flagged(&cx.ints(1)?, cx.rank(cx.input(0)))?))
    .gradient(backward::self_adjoint),
    Op::new(
        "Roll",
        "input: T, shift: Tshift, axis: Taxis -> output: T",
        "T: type; Tshift: {int32, int64}; Taxis: {int32, int64}",
    )
    .reads_on_host(&["shift", "axis"])
    .infer(infer_roll)
    .lower_one(roll)
    .gradient(|cx| derive(cx, &backward::roll)),
    Op::new(
        "ReverseSequence",
        "input: T, seq_lengths: Tlen -> output: T",
        "seq_dim: int; batch_dim: int = 0; T: type; Tlen: {int32, int64} = int64",
    )
    .infer(infer_reverse_sequence)
    .lower_one(reverse_sequence)
    .gradient(backward::self_adjoint),
];

/// For each of `rank` axes, whether it is in `axes`, which must name none twice.
fn flagged(axes: &[i64], rank: usize) -> Result<Vec<bool>> {
    let mut flags = vec![false; rank];
    for &axis in axes {
        let is_repeated = std::mem::replace(&mut flags[axis_index(axis, rank)?], true);
        ensure!(!is_repeated, "{axes:?} names an axis twice");
    }
    Ok(flags)
}

fn permutation(axes: &[i64]) -> Result<Vec<usize>> {
    flagged(axes, axes.len())?;
    axes.iter().map(|&axis| axis_index(axis, axes.len())).collect()
}

fn infer_transpose(cx: &Infer<'_>) -> Result<Shapes> {
    cx.dims::<1>(1)?;
    let rank = sizes::rank_with(cx, 0, 1)?;
    let Some(axes) = cx.ints(1)? else { return infer::one(sizes::of_rank(rank)) };
    let dims = permutation(&axes)?.into_iter().map(|axis| cx.shape(0).dim(axis));
    infer::one(dims.collect::<PartialShape>())
}

fn transpose(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let order = permutation(&cx.ints(1)?)?;
    cx.transpose(x, &order)
}

fn transpose_gradient(cx: &mut Gradient<'_>) -> Result<Gradients> {
    let order = cx.inputs[1];
    let rank = cx.op_with("Size", &[order], attrs! { "out_type" => cx.builder.dtype(order) })?;
    let order = cx.op("FloorMod", &[order, rank])?;
    let back = cx.op("InvertPermutation", &[order])?;
    Ok(smallvec![Some(cx.op(cx.call.op.name, &[cx.upstream[0], back])?)])
}

fn invert_permutation(cx: &mut HostCall<'_>) -> Result<Values> {
    let order = cx.input(0).to_i64s()?;
    let mut inverse = try_filled(-1, order.len())?;
    for (source, &target) in (0..).zip(&order) {
        let slot = &mut inverse[sizes::position("the element", target, order.len())?];
        ensure!(*slot < 0, "a permutation cannot hold {target} twice");
        *slot = source;
    }
    Ok(smallvec![Value::from_i64s(cx.output_dtype(0), [order.len()], &inverse)?])
}

fn reverse(cx: &mut Lower<'_>, flags: &[bool]) -> Result<Val> {
    let (x, shape) = (cx.input(0), cx.output_shape(0)?);
    let mut view = View::dense(&shape);
    for axis in (0..shape.rank()).filter(|&axis| flags[axis]) {
        view = view.stepped(axis, shape[axis] - 1, -1);
    }
    cx.strided(x, view, shape)
}

fn infer_roll(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    cx.check_rank(1, 0..=1)?;
    cx.shape(1).merge(cx.shape(2)).map_err(|error| error.within("'shift' and 'axis'"))?;
    if let (Some(axes), Some(rank)) = (cx.ints(2)?, cx.shape(0).rank()) {
        axes.into_iter().try_for_each(|axis| axis_index(axis, rank).map(drop))?;
    }
    infer::like_input(cx)
}

fn roll(cx: &mut Lower<'_>) -> Result<Val> {
    let (mut x, shape) = (cx.input(0), cx.output_shape(0)?);
    let mut shifts = vec![0; shape.rank()];
    for (shift, axis) in cx.ints(1)?.into_iter().zip(cx.ints(2)?) {
        let axis = axis_index(axis, shape.rank())?;
        shifts[axis] = (shifts[axis] + shift.rem_euclid(shape[axis] as i64) as usize) % shape[axis];
    }
    // Each axis doubles the pieces of a copy, so one copy takes only a few axes.
    let moves = Vec::from_iter(shifts.into_iter().enumerate().filter(|&(_, shift)| shift > 0));
    for moves in moves.chunks(3) {
        let (from, to) = (View::dense(&shape), View::dense(&shape));
        let mut pieces = vec![Piece { input: 0, shape: shape.clone(), from, to }];
        for &(axis, shift) in moves {
            let stays = shape[axis] - shift;
            let cut = |piece: &Piece, [len, from, to]: [usize; 3]| {
                let (from, to) = (
                    piece.from.clone().stepped(axis, from, 1),
                    piece.to.clone().stepped(axis, to, 1),
                );
                let mut shape = piece.shape.clone();
                shape[axis] = len;
                Piece { input: 0, shape, from, to }
            };
            let both = |piece| [cut(piece, [shift, stays, 0]), cut(piece, [stays, 0, shift])];
            pieces = pieces.iter().flat_map(both).collect();
        }
        x = cx.assemble(&[x], pieces, &shape)?;
    }
    Ok(x)
}

fn infer_reverse_sequence(cx: &Infer<'_>) -> Result<Shapes> {
    let (batch, sequence) = (cx.attrs.size("batch_dim")?, cx.attrs.size("seq_dim")?);
    ensure!(batch != sequence, "'batch_dim' and 'seq_dim' must differ, but both are {batch}");
    cx.check_min_rank(0, batch.max(sequence) + 1)?;
    let [count] = cx.dims(1)?;
    infer::same_dim("the batch size and the number of lengths", cx.shape(0).dim(batch), count)?;
    infer::like_input(cx)
}

fn reverse_sequence(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, lengths], shape) = (cx.args(), cx.output_shape(0)?);
    let front = [cx.attrs.size("batch_dim")?, cx.attrs.size("seq_dim")?];
    let [batch, steps] = front.map(|axis| shape[axis]);
    let (lengths, dtype) = (cx.reshape(lengths, [batch, 1])?, cx.dtype(lengths));
    let step = cx.iota(dtype, steps)?;
    let last = cx.sub(lengths, 1.0)?;
    let (mirrored, is_inside) = (cx.sub(last, step)?, cx.less(step, lengths)?);
    let sources = cx.select(is_inside, mirrored, step)?;
    // A length that is negative, like one that is too long, becomes an index that is refused.
    let is_negative = cx.less(lengths, 0.0)?;
    let sources = cx.select(is_negative, lengths, sources)?;

    let rest = (0..shape.rank()).filter(|axis| !front.contains(axis));
    let order: Vec<usize> = front.into_iter().chain(rest).collect();
    let x = cx.transpose(x, &order)?;
    let (inner, dtype, moved) = (shape.count() / batch / steps, cx.dtype(x), cx.shape(x));
    let geometry = Gather { batch, outer: 1, bounds: [steps].into(), inner, count: steps };
    let reversed = cx.prim(Prim::Gather(geometry), &[x, sources], dtype, moved)?;
    let mut back: Vec<usize> = (0..order.len()).collect();
    back.sort_by_key(|&axis| order[axis]);
    cx.transpose(reversed, &back)
}
