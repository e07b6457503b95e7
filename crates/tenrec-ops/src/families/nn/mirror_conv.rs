//! Convolutions that first mirror, and perhaps resize, their input. TensorFlow's tools for
//! optimising frozen graphs write them.

use super::conv::Convolution;
use crate::families::image::{bilinear, size_input};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "FusedPadConv2D",
        "input: T, paddings: int32, filter: T -> output: T",
        "T: {floats}; mode: {'REFLECT', 'SYMMETRIC'}; strides: list(int); \
         padding: {'SAME', 'VALID'}",
    )
    .reads_on_host(&["paddings"])
    .infer(|cx| shape(cx, cx.dims(0)?))
    .lower_one(|cx| convolve(cx, cx.input(0))),
    Op::new(
        "FusedResizeAndPadConv2D",
        "input: T, size: int32, paddings: int32, filter: T -> output: T",
        "T: {float16, float32, float64}; resize_align_corners: bool = false; \
         mode: {'REFLECT', 'SYMMETRIC'}; strides: list(int); padding: {'SAME', 'VALID'}",
    )
    .reads_on_host(&["size", "paddings"])
    .infer(|cx| {
        let ([batch, rows, columns, channels], [height, width]) = (cx.dims(0)?, size_input(cx, 1)?);
        ensure!(rows != Some(0) && columns != Some(0), "cannot resize an image without pixels");
        shape(cx, [batch, height, width, channels])
    })
    .lower_one(|cx| {
        let ([x], size, dtype) = (cx.args(), cx.ints(1)?, cx.output_dtype(0));
        let (x, aligns_corners) = (cx.widen(x)?, cx.attrs.bool("resize_align_corners")?);
        let resized = bilinear(cx, x, [size[0] as usize, size[1] as usize], aligns_corners)?;
        let resized = cx.cast(resized, dtype)?;
        convolve(cx, resized)
    }),
];

/// 1 if the mirror leaves out the edge itself.
fn edge_gap(attrs: &Attrs) -> Result<i64> {
    Ok((attrs.str("mode")? == "REFLECT").into())
}

fn shape(cx: &Infer<'_>, mut dims: [Dim; 4]) -> Result<Shapes> {
    let (paddings, gap) = (cx.inputs.len() - 2, edge_gap(cx.attrs)?);
    cx.shape(paddings).merge(&[Some(4), Some(2)].into()).map_err(|e| e.within("'paddings'"))?;
    let amounts = cx.ints(paddings)?;
    for (axis, dim) in dims.iter_mut().enumerate() {
        let Some((size, amounts)) = dim.take().zip(amounts.as_ref()) else { continue };
        let (pair, limit) = (&amounts[2 * axis..][..2], (size as i64 - gap).max(0));
        let fits = pair.iter().all(|amount| (0..=limit).contains(amount));
        ensure!(fits, "the paddings of axis {axis} must be in [0, {limit}], but are {pair:?}");
        *dim = Some(size.saturating_add((pair[0] + pair[1]) as usize));
    }
    infer::one(Convolution::of(cx.call)?.output(&dims.into(), cx.shape(paddings + 1))?)
}

fn convolve(cx: &mut Lower<'_>, mut x: Val) -> Result<Val> {
    let (paddings, gap) = (cx.inputs.len() - 2, edge_gap(cx.attrs)? as usize);
    for (axis, pair) in cx.ints(paddings)?.chunks(2).enumerate().filter(|(_, p)| *p != [0, 0]) {
        let mut shape = cx.shape(x);
        let (dense, size) = (View::dense(&shape), shape[axis]);
        let mut mirrored = |start: usize, len: usize| {
            shape[axis] = len;
            cx.strided(x, dense.clone().stepped(axis, start, -1), &shape)
        };
        let before = mirrored((pair[0] as usize + gap).saturating_sub(1), pair[0] as usize)?;
        let after = mirrored(size - 1 - gap, pair[1] as usize)?;
        x = cx.concat(&[before, x, after], axis)?;
    }
    Convolution::of(cx.call)?.apply(cx, x, cx.input(paddings + 1))
}
