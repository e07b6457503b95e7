//! Local response normalisation: each channel is damped by the energy of its neighbours.

use tenrec_core::prim::{Pool, PoolKind};

use super::backward;

use crate::prelude::*;

const ATTRS: &str = "depth_radius: int = 5; bias: float = 1; alpha: float = 1; beta: float = 0.5; \
    T: {float16, bfloat16, float32} = float32";

pub(super) const OPS: &[Op] = &[
    Op::new("LRN", "input: T -> output: T", ATTRS)
        .infer(shape)
        .lower_one(|cx| {
            let [x] = cx.args();
            let x = cx.widen(x)?;
            let norm = norm(cx, x)?;
            let y = damped(cx, x, norm)?;
            cx.narrowed(y)
        })
        .gradient(|cx| derive(cx, &backward::lrn)),
    Op::new("LRNGrad", "input_grads: T, input_image: T, output_image: T -> output: T", ATTRS)
        .infer(shape)
        .lower_one(gradient),
];

fn shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.attrs.size("depth_radius")?;
    (0..cx.inputs.len()).try_for_each(|input| cx.check_rank(input, 4..=4))?;
    infer::same_shapes(cx)
}

/// For each channel, the sum over the channels within the radius.
fn neighbourhood_sum(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let (shape, dtype) = (cx.shape(x), cx.dtype(x));
    let (depth, pad) = (shape[3], cx.attrs.size("depth_radius")?.min(shape[3] - 1));
    // With zeros around them all windows are alike, and so a pixel's fill vectors.
    let (pixels, zero) = (cx.count(x) / depth, cx.zeros(dtype, [])?);
    let padded = cx.pad(x, &[[0; 2], [0; 2], [0; 2], [pad; 2]], zero)?;
    let window = Window {
        input: depth + 2 * pad,
        output: depth,
        size: 2 * pad + 1,
        stride: 1,
        dilation: 1,
        pad: 0,
    };
    let pool = Pool { batch: pixels, windows: vec![window], channels: 1 };
    cx.prim(Prim::Pool(PoolKind::Sum, pool), &[padded], dtype, shape)
}

fn norm(cx: &mut Lower<'_>, x: Val) -> Result<Val> {
    let (alpha, bias) = (cx.attrs.float("alpha")?, cx.attrs.float("bias")?);
    let squares = cx.mul(x, x)?;
    let energy = neighbourhood_sum(cx, squares)?;
    let scaled = cx.mul(energy, f64::from(alpha))?;
    cx.add(scaled, f64::from(bias))
}

/// `x / norm ^ beta`
fn damped(cx: &mut Lower<'_>, x: Val, norm: Val) -> Result<Val> {
    let factor = match cx.attrs.float("beta")? {
        0.5 => cx.unary(UnaryOp::Rsqrt, norm)?,
        beta => cx.binary(BinaryOp::Pow, norm, f64::from(-beta))?,
    };
    cx.mul(x, factor)
}

fn gradient(cx: &mut Lower<'_>) -> Result<Val> {
    let [gradient, x, y] = cx.args();
    let (gradient, x, y) = (cx.widen(gradient)?, cx.widen(x)?, cx.widen(y)?);
    let norm = norm(cx, x)?;
    let direct = damped(cx, gradient, norm)?;
    let weighted = cx.mul(gradient, y)?;
    let shares = cx.div(weighted, norm)?;
    let received = neighbourhood_sum(cx, shares)?;
    let rate = 2.0 * cx.attrs.float("alpha")? * cx.attrs.float("beta")?;
    let slope = cx.mul(x, f64::from(rate))?;
    let through_norm = cx.mul(slope, received)?;
    let result = cx.sub(direct, through_norm)?;
    cx.narrowed(result)
}
