//! Translating axes and shapes from one image layout to another.

use crate::prelude::*;

const fn translation(name: &'static str) -> Op {
    let attrs =
        "T: {int32, int64} = int32; src_format: string = 'NHWC'; dst_format: string = 'NCHW'";
    Op::new(name, "x: T -> y: T", attrs)
}

pub(super) const OPS: &[Op] = &[
    translation("DataFormatDimMap")
        .infer(|cx| formats(cx.attrs).and(infer::like_input(cx)))
        .lower_one(|cx| {
            let ([axes], [source, target]) = (cx.args(), formats(cx.attrs)?);
            let table = positions(cx, &source, &target)?;
            let axes = cx.binary(BinaryOp::FloorMod, axes, source.len() as f64)?;
            cx.take(table, 0, axes)
        }),
    translation("DataFormatVecPermute").infer(permuted_shape).lower_one(|cx| {
        let ([x], mut formats) = (cx.args(), formats(cx.attrs)?);
        if cx.shape(x)[0] < formats[0].len() {
            formats.iter_mut().for_each(|format| format.retain(is_spatial));
        }
        let order = positions(cx, &formats[1], &formats[0])?;
        cx.take(x, 0, order)
    }),
];

fn is_spatial(axis: &char) -> bool {
    "DHW".contains(*axis)
}

/// The letters of the source and target formats.
fn formats(attrs: &Attrs) -> Result<[Vec<char>; 2]> {
    let names = [attrs.str("src_format")?, attrs.str("dst_format")?];
    let [source, target] = names.map(|name| Vec::from_iter(name.chars()));
    let occurs_once = |axis: &char| {
        [&source, &target].iter().all(|format| format.iter().filter(|a| *a == axis).count() == 1)
    };
    ensure!(
        matches!((source.len(), target.len()), (4, 4) | (5, 5)) && source.iter().all(occurs_once),
        "the formats must be two orders of the same 4 or 5 letters, but are {names:?}"
    );
    Ok([source, target])
}

/// Where each of `axes` is in `format`.
fn positions(cx: &mut Lower<'_>, axes: &[char], format: &[char]) -> Result<Val> {
    let position = |axis| format.iter().position(|other| other == axis).map(|at| at as i64);
    let positions: Vec<i64> = axes.iter().filter_map(position).collect();
    let table = Value::from_i64s(cx.output_dtype(0), [positions.len()], &positions)?;
    Ok(cx.constant(table))
}

fn permuted_shape(cx: &Infer<'_>) -> Result<Shapes> {
    cx.check_rank(0, 1..=2)?;
    let ([format, _], shape) = (formats(cx.attrs)?, cx.shape(0));
    let (all, spatial) = (format.len(), format.iter().filter(|axis| is_spatial(axis)).count());
    ensure!(
        shape.dim(0).is_none_or(|rows| rows == all || rows == spatial)
            && shape.dim(1).is_none_or(|columns| columns == 2),
        "'x' must hold {all} or {spatial} numbers or pairs, but has shape {shape}"
    );
    infer::like_input(cx)
}
