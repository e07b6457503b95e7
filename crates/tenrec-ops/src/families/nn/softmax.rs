//! Softmax and losses.

use super::backward;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new("Softmax", "logits: T -> softmax: T", "T: {floats}")
        .infer(like_logits)
        .lower_one(|cx| softmax(cx, cx.input(0), false))
        .gradient(|cx| derive(cx, &backward::softmax)),
    Op::new("LogSoftmax", "logits: T -> logsoftmax: T", "T: {floats}")
        .infer(like_logits)
        .lower_one(|cx| softmax(cx, cx.input(0), true))
        .gradient(|cx| derive(cx, &backward::log_softmax)),
    Op::new(
        "SoftmaxCrossEntropyWithLogits",
        "features: T, labels: T -> loss: T, backprop: T",
        "T: {floats}",
    )
    .infer(cross_entropy_shapes)
    .lower(cross_entropy)
    .gradient(|cx| derive(cx, &backward::cross_entropy)),
    Op::new(
        "SparseSoftmaxCrossEntropyWithLogits",
        "features: T, labels: Tlabels -> loss: T, backprop: T",
        "T: {floats}; Tlabels: {int32, int64} = int64",
    )
    .infer(sparse_cross_entropy_shapes)
    .lower(sparse_cross_entropy)
    .gradient(|cx| derive(cx, &backward::sparse_cross_entropy)),
    Op::new("L2Loss", "t: T -> output: T", "T: {floats}")
        .infer(infer::scalars)
        .lower_one(|cx| {
            let x = cx.input(0);
            let (x, axes) = (cx.widen(x)?, Vec::from_iter(0..cx.rank(x)));
            let squares = cx.mul(x, x)?;
            let sum = cx.reduce(ReduceOp::Sum, squares, &axes)?;
            let half = cx.mul(sum, 0.5)?;
            cx.narrowed(half)
        })
        .gradient(|cx| derive(cx, &backward::l2_loss)),
];

fn like_logits(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_min_rank(0, 1)?;
    infer::like_input(cx)
}

fn softmax(cx: &mut Lower<'_>, x: Val, log: bool) -> Result<Val> {
    let (shape, dtype) = (cx.shape(x), cx.dtype(x));
    let (rows, len) = shape.split_at(shape.rank() - 1);
    cx.prim(Prim::Softmax { rows: rows.iter().product(), len: len[0], log }, &[x], dtype, shape)
}

fn cross_entropy_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let shape = cx.shape(0).broadcast(cx.shape(1))?;
    let is_matrix = shape.rank().is_none_or(|rank| rank == 2);
    ensure!(is_matrix, "'features' and 'labels' must broadcast to a matrix, but give {shape}");
    Ok(smallvec![[shape.dim(0)].into(), [shape.dim(0), shape.dim(1)].into()])
}

fn cross_entropy(cx: &mut Lower<'_>) -> Result<()> {
    let ([logits, labels], shape) = (cx.args(), cx.output_shape(1)?);
    let (logits, labels) = (cx.widen(logits)?, cx.widen(labels)?);
    let logits = cx.broadcast_to(logits, shape)?;
    let log_odds = softmax(cx, logits, true)?;
    let weighted = cx.mul(labels, log_odds)?;
    let log_likelihood = cx.reduce(ReduceOp::Sum, weighted, &[1])?;
    output_loss_and_backprop(cx, log_likelihood, logits, labels)
}

fn sparse_cross_entropy_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let ([rows, classes], [labels]) = (cx.dims(0)?, cx.dims(1)?);
    ensure!(classes != Some(0), "'features' must have at least one class");
    let rows = infer::same_dim("the numbers of rows and of labels", rows, labels)?;
    Ok(smallvec![[rows].into(), [rows, classes].into()])
}

fn sparse_cross_entropy(cx: &mut Lower<'_>) -> Result<()> {
    let [logits, labels] = cx.args();
    let logits = cx.widen(logits)?;
    let (shape, dtype, label_dtype) = (cx.shape(logits), cx.dtype(logits), cx.dtype(labels));
    let (rows, classes) = (shape[0], shape[1]);
    let log_odds = softmax(cx, logits, true)?;
    let pick = Gather { batch: rows, outer: 1, bounds: [classes].into(), inner: 1, count: 1 };
    let log_likelihood = cx.prim(Prim::Gather(pick), &[log_odds, labels], dtype, [rows])?;
    let (labels, classes) = (cx.reshape(labels, [rows, 1])?, cx.iota(label_dtype, classes)?);
    let is_label = cx.equal(labels, classes)?;
    let one_hot = cx.cast(is_label, dtype)?;
    output_loss_and_backprop(cx, log_likelihood, logits, one_hot)
}

fn output_loss_and_backprop(
    cx: &mut Lower<'_>,
    log_likelihood: Val,
    logits: Val,
    labels: Val,
) -> Result<()> {
    let loss = cx.sub(0.0, log_likelihood)?;
    super::output_narrowed(cx, 0, loss)?;
    let odds = softmax(cx, logits, false)?;
    let backprop = cx.sub(odds, labels)?;
    super::output_narrowed(cx, 1, backprop)
}
