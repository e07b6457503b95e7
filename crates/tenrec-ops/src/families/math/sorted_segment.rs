//! Totals over runs of rows that share an id. The ids are sorted, and the last gives the size of
//! the result, so these run on the host.

use std::iter::zip;

use tenrec_core::{Complex64, Element, Threads, vectors};

use super::backward;
use crate::families::array::sizes::scalar_size;
use crate::prelude::*;

const NUMBERS: &str = "T: {numbers}; Tindices: {int32, int64}";
const REALS: &str = "T: {reals}; Tindices: {int32, int64}";
const SPARSE_FLOATS: &str = "T: {floats}; Tidx: {int32, int64} = int32; \
                             Tsegmentids: {int32, int64} = int32; sparse_gradient: bool = false";
const COUNTED_FLOATS: &str = "T: {floats}; Tidx: {int32, int64} = int32; \
                              Tnumsegments: {int32, int64} = int32; \
                              Tsegmentids: {int32, int64} = int32; sparse_gradient: bool = false";
const GRADIENT_ATTRS: &str =
    "T: {floats}; Tidx: {int32, int64} = int32; Tsegmentids: {int32, int64} = int32";

const fn dense(name: &'static str, attrs: &'static str, host: HostFn) -> Op {
    Op::new(name, "data: T, segment_ids: Tindices -> output: T", attrs)
        .host(host)
        .infer(|cx| {
            infer::same_dim(
                "the numbers of rows and ids",
                cx.shape(0).dim(0),
                cx.dims::<1>(1)?[0],
            )?;
            infer::one(with_rows(cx, None)?)
        })
        .gradient(|cx| derive(cx, &backward::segments))
}

/// These first pick rows of the data by index.
const fn sparse(name: &'static str, attrs: &'static str, host: HostFn) -> Op {
    Op::new(name, "data: T, indices: Tidx, segment_ids: Tsegmentids -> output: T", attrs)
        .infer(|cx| infer::one(sparse_shape(cx)?))
        .host(host)
        .gradient(|cx| derive(cx, &picked_gradient))
}

const fn counted(name: &'static str, attrs: &'static str, host: HostFn) -> Op {
    let arguments =
        "data: T, indices: Tidx, segment_ids: Tsegmentids, num_segments: Tnumsegments -> output: T";
    Op { arguments, ..sparse(name, attrs, host) }
}

const fn gradient(name: &'static str, host: HostFn) -> Op {
    let arguments =
        "grad: T, indices: Tidx, segment_ids: Tsegmentids, output_dim0: int32 -> output: T";
    Op { arguments, gradient: None, ..sparse(name, GRADIENT_ATTRS, host) }
}

/// These give only the rows that were picked, and say which.
const fn compact_gradient(name: &'static str, host: HostFn) -> Op {
    let arguments = "grad: T, indices: Tidx, segment_ids: Tsegmentids, dense_output_dim0: int32 \
                     -> output: T, sorted_unique_indices: Tidx";
    Op::new(name, arguments, GRADIENT_ATTRS).host(host).infer(|cx| {
        sparse_shape(cx)?;
        Ok(smallvec![with_rows(cx, None)?, PartialShape::of_rank(1)])
    })
}

pub(super) const OPS: &[Op] = &[
    dense("SegmentSum", NUMBERS, |cx| total_rows(cx, Total::Sum)),
    dense("SegmentMean", NUMBERS, |cx| total_rows(cx, Total::Mean)),
    dense("SegmentProd", NUMBERS, |cx| total_rows(cx, Total::Product)),
    dense("SegmentMax", REALS, |cx| total_rows(cx, Total::Max)),
    dense("SegmentMin", REALS, |cx| total_rows(cx, Total::Min)),
    sparse(
        "SparseSegmentSum",
        "T: {reals}; Tidx: {int32, int64} = int32; Tsegmentids: {int32, int64} = int32; \
         sparse_gradient: bool = false",
        |cx| total_picked(cx, Total::Sum),
    ),
    sparse("SparseSegmentMean", SPARSE_FLOATS, |cx| total_picked(cx, Total::Mean)),
    sparse("SparseSegmentSqrtN", SPARSE_FLOATS, |cx| total_picked(cx, Total::SqrtN)),
    counted(
        "SparseSegmentSumWithNumSegments",
        "T: {reals}; Tidx: {int32, int64} = int32; Tnumsegments: {int32, int64} = int32; \
         Tsegmentids: {int32, int64} = int32; sparse_gradient: bool = false",
        |cx| total_picked(cx, Total::Sum),
    ),
    counted("SparseSegmentMeanWithNumSegments", COUNTED_FLOATS, |cx| total_picked(cx, Total::Mean)),
    counted("SparseSegmentSqrtNWithNumSegments", COUNTED_FLOATS, |cx| {
        total_picked(cx, Total::SqrtN)
    }),
    gradient("SparseSegmentSumGrad", |cx| distribute(cx, Total::Sum)),
    gradient("SparseSegmentMeanGrad", |cx| distribute(cx, Total::Mean)),
    gradient("SparseSegmentSqrtNGrad", |cx| distribute(cx, Total::SqrtN)),
    compact_gradient("SparseSegmentSumGradV2", |cx| distribute(cx, Total::Sum)),
    compact_gradient("SparseSegmentMeanGradV2", |cx| distribute(cx, Total::Mean)),
    compact_gradient("SparseSegmentSqrtNGradV2", |cx| distribute(cx, Total::SqrtN)),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Total {
    Sum,
    Mean,
    /// The sum over the square root of the number of rows.
    SqrtN,
    Product,
    Max,
    Min,
}

impl Total {
    fn divisor(self, rows: usize) -> f64 {
        match self {
            Total::Mean => rows as f64,
            Total::SqrtN => (rows as f64).sqrt(),
            _ => 1.0,
        }
    }
}

/// The shape of the first input with another number of rows.
fn with_rows(cx: &Infer<'_>, rows: Dim) -> Result<PartialShape> {
    cx.check_min_rank(0, 1)?;
    Ok(cx.shape(0).dims().map(|dims| extended(&[rows].into(), &dims[1..])).unwrap_or_default())
}

fn sparse_shape(cx: &Infer<'_>) -> Result<PartialShape> {
    infer::same_dim("the numbers of indices and ids", cx.dims::<1>(1)?[0], cx.dims::<1>(2)?[0])?;
    with_rows(cx, if cx.inputs.len() > 3 { scalar_size(cx, 3)? } else { None })
}

/// The elements of an input, each of which must be below `bound`.
fn positions(cx: &HostCall<'_>, input: usize, bound: usize) -> Result<Vec<usize>> {
    let numbers = cx.input(input).to_i64s()?;
    let is_outside = |number: i64| number < 0 || number as u64 >= bound as u64;
    if vectors!(numbers.iter().fold(false, |any, &number| any | is_outside(number))) {
        let at = numbers.iter().take_while(|&&number| !is_outside(number)).count();
        let (name, number) = (cx.call.input_name(input), numbers[at]);
        let fault = if number < 0 { "negative".into() } else { format!("not below {bound}") };
        bail!("{name}[{at}] is {number}, which is {fault}");
    }
    Ok(numbers.into_iter().map(|number| number as usize).collect())
}

fn total_rows(cx: &mut HostCall<'_>, total: Total) -> Result<Values> {
    total_runs(cx, None, &positions(cx, 1, usize::MAX)?, total)
}

fn total_picked(cx: &mut HostCall<'_>, total: Total) -> Result<Values> {
    let segments = cx.output_shape(0).map_or(usize::MAX, |shape| shape[0]);
    let picks = positions(cx, 1, cx.input(0).shape()[0])?;
    total_runs(cx, Some(&picks), &positions(cx, 2, segments)?, total)
}

fn total_runs(
    cx: &HostCall<'_>,
    mut picks: Option<&[usize]>,
    ids: &[usize],
    total: Total,
) -> Result<Values> {
    ensure!(ids.is_sorted(), "'segment_ids' must be sorted");
    let (mut data, dtype) = (cx.input(0).clone(), cx.input(0).dtype());
    let mut shape = data.shape().clone();
    shape[0] = cx.output_shape(0).map_or(ids.last().map_or(0, |last| last + 1), |shape| shape[0]);
    let wide = match dtype {
        DType::F64 | DType::U64 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_complex() => DType::C128,
        _ => DType::I64,
    };
    if wide != dtype {
        // Only the rows that are needed are widened.
        data =
            cx.cast(&picks.take().map_or(Ok(data.clone()), |picks| data.take_rows(picks))?, wide)?;
    }
    let runs = Runs { data: &data, picks, ids, shape, total, threads: cx.threads() };
    macro_rules! of_floats {
        ($T:ty) => {{
            let divide = |sum: $T, divisor: f64| sum / divisor as $T;
            // Choosing out here lets the loops over a row be vectorised.
            match total {
                Total::Product => runs.fold(1.0, |a, b| a * b, divide),
                Total::Max => {
                    runs.fold(1.0, |a, b| if (b > a) | b.is_nan() { b } else { a }, divide)
                }
                Total::Min => {
                    runs.fold(1.0, |a, b| if (b < a) | b.is_nan() { b } else { a }, divide)
                }
                _ => runs.fold(1.0, |a, b| a + b, divide),
            }
        }};
    }
    macro_rules! of_integers {
        ($T:ty) => {{
            let combine = |a: $T, b: $T| match total {
                Total::Product => a.wrapping_mul(b),
                Total::Max => a.max(b),
                Total::Min => a.min(b),
                _ => a.wrapping_add(b),
            };
            runs.fold(1, combine, |sum, divisor| sum / divisor as $T)
        }};
    }
    let totals = match wide {
        DType::F32 => of_floats!(f32),
        DType::F64 => of_floats!(f64),
        DType::I64 => of_integers!(i64),
        DType::U64 => of_integers!(u64),
        _ => {
            let combine = |a, b| if total == Total::Product { a * b } else { a + b };
            runs.fold(Complex64::ONE, combine, |sum, divisor| sum / divisor)
        }
    };
    Ok(smallvec![cx.cast(&totals?, dtype)?])
}

struct Runs<'a> {
    data: &'a Value,
    /// The row of the data for each id, unless they come in order.
    picks: Option<&'a [usize]>,
    ids: &'a [usize],
    /// Of the result.
    shape: Shape,
    total: Total,
    threads: Threads<'a>,
}

impl Runs<'_> {
    fn fold<T: Element>(
        &self,
        one: T,
        combine: impl Fn(T, T) -> T + Sync,
        divide: impl Fn(T, f64) -> T + Sync,
    ) -> Result<Value> {
        let (data, width) = (self.data.as_slice::<T>()?, self.shape[1..].iter().product::<usize>());
        let row = |at: usize| &data[self.picks.map_or(at, |picks| picks[at]) * width..][..width];
        let nanoseconds = self.ids.len().saturating_mul(2 + width / 8);
        self.threads.make(&self.shape, width, nanoseconds, &|first, totals: &mut [T]| {
            let mut at = self.ids.partition_point(|&id| id < first);
            for (id, total) in (first..).zip(totals.chunks_exact_mut(width)) {
                let run = at..at + self.ids[at..].iter().take_while(|&&next| next == id).count();
                at = run.end;
                if run.is_empty() {
                    total.fill(if self.total == Total::Product { one } else { T::zeroed() });
                    continue;
                }
                let (rest, divisor) = (run.start + 1..run.end, self.total.divisor(run.len()));
                total.copy_from_slice(row(run.start));
                match total {
                    [total] => *total = rest.fold(*total, |total, at| combine(total, row(at)[0])),
                    _ => vectors!(for at in rest {
                        for (total, &x) in zip(&mut *total, row(at)) {
                            *total = combine(*total, x);
                        }
                    }),
                }
                if divisor != 1.0 {
                    total.iter_mut().for_each(|total| *total = divide(*total, divisor));
                }
            }
            Ok(())
        })
    }
}

fn picked_gradient<'a>(f: &Forward<'a>) -> Partials<'a> {
    let name = format!("{}Grad", f.name.trim_end_matches("WithNumSegments"));
    let shape = f.inputs[0].op("Shape");
    let rows = shape.with("Gather", shape.number(0.0));
    Ok(vec![Some(f.upstream.call(&name, &[f.inputs[1], f.inputs[2], rows], attrs! {}))])
}

/// Hands the gradient of each segment back to the rows that were picked for it.
fn distribute(cx: &mut HostCall<'_>, total: Total) -> Result<Values> {
    let (upstream, mut shape) = (cx.input(0).to_f64s()?, cx.input(0).shape().clone());
    let (ids, width) = (positions(cx, 2, shape[0])?, shape[1..].iter().product());
    let mut sizes = try_filled(0, ids.iter().max().map_or(0, |last| last + 1))?;
    ids.iter().for_each(|&id| sizes[id] += 1);
    shape[0] = cx.input(3).to_i64()? as usize;
    let (mut rows, mut outputs) = (positions(cx, 1, shape[0])?, Values::new());
    if cx.call.outputs.len() > 1 {
        let mut unique = cx.input(1).to_i64s()?;
        unique.sort_unstable();
        unique.dedup();
        rows.iter_mut().for_each(|row| *row = unique.partition_point(|&at| at < *row as i64));
        shape[0] = unique.len();
        outputs.push(Value::from_i64s(cx.output_dtype(1), [unique.len()], &unique)?);
    }
    let mut gradient = try_filled(0.0, shape.checked_count()?)?;
    for (row, id) in zip(rows, ids) {
        let divisor = total.divisor(sizes[id]);
        let pairs = zip(&mut gradient[row * width..][..width], &upstream[id * width..]);
        pairs.for_each(|(sum, part)| *sum += part / divisor);
    }
    outputs.insert(0, Value::from_f64s(cx.output_dtype(0), shape, &gradient)?);
    Ok(outputs)
}
