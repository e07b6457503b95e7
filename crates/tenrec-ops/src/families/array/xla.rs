//! The ops that models written for `jit_compile` use directly, above all for attention caches.

use super::backward;
use crate::Flow;
use crate::prelude::*;

const INDEXED: &str = "T: type; Tindices: {int32, int64}";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "XlaDynamicSlice",
        "input: T, start_indices: Tindices, size_indices: Tindices -> output: T",
        INDEXED,
    )
    .reads_on_host(&["start_indices", "size_indices"])
    .infer(|cx| check_block(cx, 1, &cx.shape_from(2)?).and(infer::one(cx.shape_from(2)?)))
    .lower_one(|cx| {
        let (whole, shape) = (cx.input(0), cx.output_shape(0)?);
        let view = block(cx, 1, &shape)?;
        cx.strided(whole, view, shape)
    })
    .gradient(|cx| derive(cx, &backward::dynamic_slice)),
    Op::new(
        "XlaDynamicUpdateSlice",
        "input: T, update: T, indices: Tindices -> output: T",
        INDEXED,
    )
    .reads_on_host(&["indices"])
    .infer(|cx| check_block(cx, 2, cx.shape(1)).and(infer::like_input(cx)))
    .lower_one(|cx| {
        let [whole, update] = cx.args();
        let shape = cx.shape(update);
        let (from, to) = (View::dense(&shape), block(cx, 2, &shape)?);
        cx.overwrite(&[whole, update], vec![Piece { input: 1, shape, from, to }])
    })
    .gradient(|cx| derive(cx, &backward::dynamic_update)),
    Op::new(
        "XlaSharding",
        "input: T -> output: T",
        "T: type; sharding: string = ''; unspecified_dims: list(int) = []",
    )
    .infer(infer::like_input)
    .flow(Flow::Forward)
    .gradient(unchanged),
];

/// Checks that a block of `shape`, whose corner the input `starts` gives, fits in the first input.
fn check_block(cx: &Infer<'_>, starts: usize, shape: &PartialShape) -> Result<()> {
    cx.check_rank(starts, 1..=1)?;
    let rank = sizes::rank_with(cx, 0, starts)?;
    infer::same_dim("the ranks of the input and the block", rank, shape.rank())?;
    let (Some(outer), Some(inner)) = (cx.shape(0).dims(), shape.dims()) else { return Ok(()) };
    let fits = outer.iter().zip(inner).all(|(outer, inner)| outer.is_none() || inner <= outer);
    ensure!(fits, "a block of shape {shape} does not fit in {}", cx.shape(0));
    Ok(())
}

/// The block within the first input. One that would stick out is moved until it does not.
fn block(cx: &Lower<'_>, starts: usize, shape: &Shape) -> Result<View> {
    let whole = cx.shape(cx.input(0));
    let mut view = View::dense(&whole);
    for (axis, start) in cx.ints(starts)?.into_iter().enumerate() {
        let last = (whole[axis] - shape[axis]) as i64;
        view = view.stepped(axis, start.clamp(0, last) as usize, 1);
    }
    Ok(view)
}
