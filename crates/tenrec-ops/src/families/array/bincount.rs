//! Counting how often each integer occurs. Negative ones are refused, and large ones left out.

use super::scatter::scatter;
use crate::prelude::*;

pub(crate) const ATTRS: &str =
    "Tidx: {int32, int64}; T: {int32, int64, float32, float64}; binary_output: bool = false";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "Bincount",
        "arr: int32, size: int32, weights: T -> bins: T",
        "T: {int32, int64, float32, float64}",
    )
    .reads_on_host(&["size"])
    .infer(|cx| infer::one([infer_bins(cx, [0, 1, 2])?]))
    .lower_one(|cx| bincount(cx, false)),
    Op::new("DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T", ATTRS)
        .reads_on_host(&["size"])
        .infer(|cx| {
            cx.check_rank(0, 0..=2)?;
            let bins = infer_bins(cx, [0, 1, 2])?;
            match cx.shape(0).dims() {
                Some(&[rows, _]) => infer::one([rows, bins]),
                Some(_) => infer::one([bins]),
                None => Ok(Shapes::new()),
            }
        })
        .lower_one(|cx| bincount(cx, cx.attrs.bool("binary_output")?)),
];

/// Checks the inputs `[numbers, size, weights]`, and gives the number of bins.
pub(crate) fn infer_bins(cx: &Infer<'_>, [numbers, size, weights]: [usize; 3]) -> Result<Dim> {
    let (numbers, weights) = (cx.shape(numbers), cx.shape(weights));
    ensure!(
        weights.count().is_none_or(|count| count == 0) || weights.merge(numbers).is_ok(),
        "'weights' must be empty or have shape {numbers}, but has shape {weights}"
    );
    sizes::scalar_size(cx, size)
}

fn bincount(cx: &mut Lower<'_>, is_binary: bool) -> Result<Val> {
    let ([numbers, _, weights], dtype) = (cx.args(), cx.output_dtype(0));
    let (mut shape, count) = (cx.output_shape(0)?, cx.count(numbers));
    let (bins, rows) = (shape.pop().unwrap_or(0), shape.count());
    // Each row has one bin more, for the numbers that are too large.
    let zeros = cx.zeros(dtype, [rows * (bins + 1)])?;
    let numbers = cx.cast(numbers, DType::I64)?;
    let (numbers, row) = (cx.reshape(numbers, [rows, count / rows])?, cx.iota(DType::I64, rows)?);
    let row = cx.reshape(row, [rows, 1])?;
    let (start, bin) = (cx.mul(row, (bins + 1) as f64)?, cx.min(numbers, bins as f64)?);
    let (index, is_negative) = (cx.add(start, bin)?, cx.less(numbers, 0.0)?);
    let indices = cx.select(is_negative, numbers, index)?;
    let indices = cx.reshape(indices, [count, 1])?;
    let weights = if is_binary || cx.count(weights) == 0 {
        let one = cx.scalar(dtype, 1.0)?;
        cx.broadcast_to(one, [count])?
    } else {
        weights
    };
    let combine = Some(BinaryOp::Add).filter(|_| !is_binary);
    let totals = scatter(cx, [zeros, indices, weights], combine, false)?;
    let totals = cx.reshape(totals, [rows, bins + 1])?;
    cx.narrow(totals, 1, 0, bins)
}
