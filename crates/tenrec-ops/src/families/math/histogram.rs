//! Counting values into bins of equal width.

use tenrec_core::{Element, vectors};

use crate::families::array::bincount::tally;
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
    let counts = match cx.input(0) {
        values if values.dtype() == DType::F32 => count::<f32>(cx, values, [low, high], bins),
        values => count::<f64>(cx, &cx.cast(values, DType::F64)?, [low, high], bins),
    };
    Ok(smallvec![Value::from_i64s(cx.output_dtype(0), [bins], &counts?)?])
}

fn count<T: Element + Into<f64>>(
    cx: &HostCall<'_>,
    values: &Value,
    [low, high]: [f64; 2],
    bins: usize,
) -> Result<Vec<i64>> {
    const BLOCK: usize = 256;
    /// Adding this to a whole number leaves it in the low bits.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let (values, width, last) =
        (values.as_slice::<T>()?, (high - low) / bins as f64, (bins - 1) as f64);
    tally(cx.threads(), [values.len(), bins], &|items, counts| {
        let mut places = [0; BLOCK];
        for block in values[items].chunks(BLOCK) {
            let has_nan = vectors!({
                let (mut has_nan, [low, width, last]) = (false, [low, width, last]);
                for (place, &value) in places.iter_mut().zip(block) {
                    has_nan |= value.into().is_nan();
                    let bin = (value.into() - low) / width;
                    let bin = if bin > 0.0 { if bin < last { bin } else { last } } else { 0.0 };
                    *place = (bin.floor() + WHOLE).to_bits() as u32;
                }
                has_nan
            });
            ensure!(!has_nan, "'values' must not hold NaN");
            places[..block.len()].iter().for_each(|&place| counts[place as usize] += 1);
        }
        Ok(())
    })
}
