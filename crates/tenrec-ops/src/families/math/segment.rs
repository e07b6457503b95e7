//! Totals over groups of rows, where any row may belong to any group.

use super::backward;
use super::cast::{float_format, largest_float};
use crate::families::array::sizes::scalar_size;
use crate::prelude::*;

const NUMBERS: &str =
    "T: {numbers}; Tindices: {int32, int64}; Tnumsegments: {int32, int64} = int32";
const REALS: &str = "T: {reals}; Tindices: {int32, int64}; Tnumsegments: {int32, int64} = int32";

const fn segments(name: &'static str, attrs: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, "data: T, segment_ids: Tindices, num_segments: Tnumsegments -> output: T", attrs)
        .reads_on_host(&["num_segments"])
        .infer(output_shape)
        .lower_one(lower)
        .gradient(|cx| derive(cx, &backward::segments))
}

const SUM: Op = segments("SegmentSumV2", NUMBERS, |cx| combine(cx, BinaryOp::Add));
const PRODUCT: Op = segments("SegmentProdV2", NUMBERS, |cx| combine(cx, BinaryOp::Mul));
const MAX: Op = segments("SegmentMaxV2", REALS, |cx| combine(cx, BinaryOp::Max));
const MIN: Op = segments("SegmentMinV2", REALS, |cx| combine(cx, BinaryOp::Min));

pub(super) const OPS: &[Op] = &[
    SUM,
    PRODUCT,
    MAX,
    MIN,
    Op {
        attrs: "T: {numbers}; Tindices: {int16, int32, int64}; \
                Tnumsegments: {int32, int64} = int32",
        ..SUM.alias("UnsortedSegmentSum")
    },
    PRODUCT.alias("UnsortedSegmentProd"),
    MAX.alias("UnsortedSegmentMax"),
    MIN.alias("UnsortedSegmentMin"),
];

fn output_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (segments, ids) = (scalar_size(cx, 2)?, cx.shape(1));
    let (Some(dims), Some(rank)) = (cx.shape(0).dims(), ids.rank()) else {
        return Ok(Shapes::new());
    };
    let leading: PartialShape = dims.iter().take(rank).copied().collect();
    ensure!(
        leading.merge(ids).is_ok(),
        "the shape of 'data' must start with {ids}, that of the ids"
    );
    infer::one(extended(&[segments].into(), &dims[rank..]))
}

/// The least and the greatest finite number of a real type.
fn limits(dtype: DType) -> [f64; 2] {
    // Making an integer from a float saturates.
    let largest = float_format(dtype).map_or(f64::INFINITY, largest_float);
    [-largest, largest]
}

fn combine(cx: &mut Lower<'_>, op: BinaryOp) -> Result<Val> {
    let ([data, ids], dtype, shape) = (cx.args(), cx.output_dtype(0), cx.output_shape(0)?);
    let empty = match op {
        BinaryOp::Add => 0.0,
        BinaryOp::Mul => 1.0,
        BinaryOp::Max => limits(dtype)[0],
        _ => limits(dtype)[1],
    };
    let ids = if cx.dtype(ids) == DType::I16 { cx.cast(ids, DType::I32)? } else { ids };
    let data = cx.widen(data)?;
    let wide = cx.dtype(data);
    let empty = cx.scalar(wide, empty)?;
    let base = cx.broadcast_to(empty, &shape)?;
    let scatter = Scatter {
        bounds: [shape[0]].into(),
        inner: shape[1..].iter().product(),
        count: cx.count(ids),
        combine: Some(op),
        skip_negative: true,
    };
    let totals = cx.prim(Prim::Scatter(scatter), &[base, ids, data], wide, shape)?;
    cx.cast(totals, dtype)
}
