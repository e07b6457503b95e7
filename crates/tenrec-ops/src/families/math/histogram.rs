//! Counting values into bins of equal width.

use crate::families::array::sizes::scalar_size;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[Op::new(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32 -> out: dtype",
    "T: {int32, int64, float32, float64}; dtype: {int32, int64} = int32",
)
.infer(|cx| {
    ensure!(cx.shape(1).admits(&[2]), "'value_range' must have shape [2]");
    let bins = scalar_size(cx, 2)?;
    ensure!(bins != Some(0), "'nbins' must be 1 or more");
    infer::one([bins])
})
.host(histogram)];

/// Values beyond the range count in its first or last bin.
fn histogram(cx: &mut HostCall<'_>) -> Result<Values> {
    let (range, bins) = (cx.input(1).to_f64s()?, cx.output_shape(0)?.count());
    let (low, high) = (range[0], range[1]);
    ensure!(low < high, "'value_range' must rise, but goes from {low} to {high}");
    let (width, mut counts) = ((high - low) / bins as f64, try_filled(0, bins)?);
    for value in cx.input(0).to_f64s()? {
        ensure!(!value.is_nan(), "'values' must not hold NaN");
        counts[(((value - low) / width) as usize).min(bins - 1)] += 1;
    }
    Ok(smallvec![Value::from_i64s(cx.output_dtype(0), [bins], &counts)?])
}
