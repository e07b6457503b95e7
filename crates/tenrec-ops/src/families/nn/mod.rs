//! The layers of neural networks.

mod activation;
mod backward;
mod batch_norm;
mod beam;
mod bias;
mod conv;
mod ctc;
#[cfg(feature = "training")]
mod ctc_loss;
mod data_format;
mod fused;
mod lrn;
mod mirror_conv;
mod patches;
mod pool;
mod recurrent;
mod softmax;
mod window;

use crate::prelude::*;

pub(super) const OPS: &[&[Op]] = &[
    activation::OPS,
    batch_norm::OPS,
    bias::OPS,
    conv::OPS,
    ctc::OPS,
    #[cfg(feature = "training")]
    ctc_loss::OPS,
    data_format::OPS,
    fused::OPS,
    lrn::OPS,
    mirror_conv::OPS,
    patches::OPS,
    pool::OPS,
    recurrent::OPS,
    softmax::OPS,
];

/// Makes a value that was computed in a wider type the next output, whose position is `output`.
fn output_narrowed(cx: &mut Lower<'_>, output: usize, x: Val) -> Result<()> {
    let dtype = cx.output_dtype(output);
    let narrowed = cx.cast(x, dtype)?;
    cx.output(narrowed)
}

/// Zeros of shape `bounds`, plus each of `updates` at its index.
fn scatter_sum(
    cx: &mut Lower<'_>,
    bounds: Shape,
    indices: Val,
    updates: Val,
    skip_negative: bool,
) -> Result<Val> {
    let (dtype, count, combine) = (cx.dtype(updates), cx.count(updates), Some(BinaryOp::Add));
    let zeros = cx.zeros(dtype, &bounds)?;
    let scatter = Scatter { bounds: bounds.clone(), inner: 1, count, combine, skip_negative };
    cx.prim(Prim::Scatter(scatter), &[zeros, indices, updates], dtype, bounds)
}
