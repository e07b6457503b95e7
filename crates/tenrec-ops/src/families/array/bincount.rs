//! Counting how often each integer occurs. Negative ones are refused, and large ones left out.

use std::num::Wrapping;
use std::ops::{AddAssign, Range};

use bytemuck::Pod;
use tenrec_core::Threads;

use crate::prelude::*;

pub(crate) const ATTRS: &str =
    "Tidx: {int32, int64}; T: {int32, int64, float32, float64}; binary_output: bool = false";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "Bincount",
        "arr: int32, size: int32, weights: T -> bins: T",
        "T: {int32, int64, float32, float64}",
    )
    .infer(|cx| infer::one([infer_bins(cx, [0, 1, 2])?]))
    .host(|cx| bincount(cx, false)),
    Op::new("DenseBincount", "input: Tidx, size: Tidx, weights: T -> output: T", ATTRS)
        .infer(|cx| {
            cx.check_rank(0, 0..=2)?;
            let bins = infer_bins(cx, [0, 1, 2])?;
            match cx.shape(0).dims() {
                Some(&[rows, _]) => infer::one([rows, bins]),
                Some(_) => infer::one([bins]),
                None => Ok(Shapes::new()),
            }
        })
        .host(|cx| bincount(cx, cx.attrs.bool("binary_output")?)),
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

type Add<'a, T> = &'a (dyn Fn(Range<usize>, &mut [T]) -> Result<()> + Sync);

/// The totals of `bins` bins, to which `add` adds any range of `count` items. Where the items far
/// outnumber the bins, threads fill bins of their own.
pub(crate) fn tally<T: Pod + Send + AddAssign>(
    threads: Threads<'_>,
    [count, bins]: [usize; 2],
    add: Add<'_, T>,
) -> Result<Vec<T>> {
    let ranges = Threads::ranges(count, count / (2 + bins / 512));
    let mut parts = threads.map(ranges, &|items| {
        let mut totals = try_filled(T::zeroed(), bins)?;
        add(items, &mut totals).map(|()| totals)
    })?;
    let mut totals = parts.remove(0);
    for part in parts {
        totals.iter_mut().zip(part).for_each(|(total, more)| *total += more);
    }
    Ok(totals)
}

fn bincount(cx: &HostCall<'_>, is_binary: bool) -> Result<Values> {
    let (weights, dtype, shape) = (cx.input(2), cx.output_dtype(0), cx.output_shape(0)?);
    let totals = if is_binary || weights.count() == 0 {
        let mut counts = add_up(cx, |_| 1i64)?;
        if is_binary {
            counts.iter_mut().for_each(|count| *count = (*count).min(1));
        }
        Value::from_i64s(dtype, shape, &counts)
    } else if dtype.is_float() {
        let weights = weights.to_f64s()?;
        Value::from_f64s(dtype, shape, &add_up(cx, |at| weights[at])?)
    } else {
        let weights = weights.to_i64s()?;
        let sums = add_up(cx, |at| Wrapping(weights[at]))?;
        Value::from_i64s(dtype, shape, bytemuck::cast_slice(&sums))
    };
    Ok(smallvec![totals?])
}

/// The bins of all rows, with the `weight` of each number added to its own.
fn add_up<T: Pod + Send + AddAssign>(
    cx: &HostCall<'_>,
    weight: impl Fn(usize) -> T + Sync,
) -> Result<Vec<T>> {
    fn add<I: Copy + Into<i64>, T: AddAssign>(
        numbers: &[I],
        items: Range<usize>,
        bins: &mut [T],
        weight: impl Fn(usize) -> T,
    ) -> Result<()> {
        for (at, &number) in items.clone().zip(&numbers[items]) {
            match usize::try_from(number.into() as u64).ok().and_then(|bin| bins.get_mut(bin)) {
                Some(bin) => *bin += weight(at),
                None => ensure!(
                    number.into() >= 0,
                    "element {at} is {}, but must be at least 0",
                    number.into()
                ),
            }
        }
        Ok(())
    }
    let (numbers, shape) = (cx.input(0), cx.output_shape(0)?);
    let add = |items, bins: &mut [T]| match numbers.dtype() {
        DType::I32 => add(numbers.as_slice::<i32>()?, items, bins, &weight),
        _ => add(numbers.as_slice::<i64>()?, items, bins, &weight),
    };
    let [rows @ (0 | 2..), bins] = shape[..] else {
        return tally(cx.threads(), [numbers.count(), shape.count()], &add);
    };
    let (mut totals, len) =
        (try_filled(T::zeroed(), shape.checked_count()?)?, numbers.count() / rows.max(1));
    cx.threads().for_rows(&mut totals, bins, numbers.count(), &|first, totals| {
        (first..)
            .zip(totals.chunks_mut(bins))
            .try_for_each(|(row, bins)| add(row * len..(row + 1) * len, bins))
    })?;
    Ok(totals)
}
