//! Totals over runs of rows that share an id. The ids are sorted, and the last gives the size of
//! the result, so these run on the host.

use std::iter::zip;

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
    let position = |(at, number): (usize, i64)| {
        usize::try_from(number).ok().filter(|&position| position < bound).ok_or_else(|| {
            let name = cx.call.input_name(input);
            let fault = if number < 0 { "negative".into() } else { format!("not below {bound}") };
            err!("{name}[{at}] is {number}, which is {fault}")
        })
    };
    cx.input(input).to_i64s()?.into_iter().enumerate().map(position).collect()
}

fn total_rows(cx: &mut HostCall<'_>, total: Total) -> Result<Values> {
    total_runs(cx.input(0), &positions(cx, 1, usize::MAX)?, None, total)
}

fn total_picked(cx: &mut HostCall<'_>, total: Total) -> Result<Values> {
    let data = cx.input(0);
    let segments = cx.output_shape(0).ok().map(|shape| shape[0]);
    let picked = data.take_rows(&positions(cx, 1, data.shape()[0])?)?;
    total_runs(&picked, &positions(cx, 2, segments.unwrap_or(usize::MAX))?, segments, total)
}

fn total_runs(data: &Value, ids: &[usize], segments: Dim, total: Total) -> Result<Values> {
    ensure!(ids.is_sorted(), "'segment_ids' must be sorted");
    let (dtype, mut shape) = (data.dtype(), data.shape().clone());
    shape[0] = segments.unwrap_or(ids.last().map_or(0, |last| last + 1));
    shape.checked_count()?;
    let runs = Runs { ids, shape: &shape, total };
    Ok(smallvec![if dtype.is_float() {
        let (data, divide) = ((data, Value::to_f64s as Widen<_>), |sum, divisor| sum / divisor);
        // Choosing out here lets the loops over a row be vectorised.
        let totals = match total {
            Total::Product => runs.fold(data, 1.0, |a, b| a * b, divide),
            Total::Max => {
                runs.fold(data, 1.0, |a, b| if b > a || b.is_nan() { b } else { a }, divide)
            }
            Total::Min => {
                runs.fold(data, 1.0, |a, b| if b < a || b.is_nan() { b } else { a }, divide)
            }
            _ => runs.fold(data, 1.0, |a, b| a + b, divide),
        }?;
        Value::from_f64s(dtype, &shape, &totals)?
    } else if dtype.is_complex() {
        let combine = |a, b| if total == Total::Product { a * b } else { a + b };
        let totals =
            runs.fold((data, Value::to_complexes), 1.0.into(), combine, |sum, divisor| {
                sum / divisor
            })?;
        Value::from_complexes(dtype, &shape, &totals)?
    } else {
        let exact = |n: i64| if dtype == DType::U64 { i128::from(n as u64) } else { n.into() };
        let combine = |a: i64, b: i64| match total {
            Total::Product => a.wrapping_mul(b),
            Total::Max => exact(a).max(exact(b)) as i64,
            Total::Min => exact(a).min(exact(b)) as i64,
            _ => a.wrapping_add(b),
        };
        let divide = |sum, divisor| (exact(sum) / divisor as i128) as i64;
        Value::from_i64s(dtype, &shape, &runs.fold((data, Value::to_i64s), 1, combine, divide)?)?
    }])
}

type Widen<T> = fn(&Value) -> Result<Vec<T>>;

struct Runs<'a> {
    ids: &'a [usize],
    /// Of the result.
    shape: &'a Shape,
    total: Total,
}

impl Runs<'_> {
    fn fold<T: Copy + Default>(
        &self,
        (data, widen): (&Value, Widen<T>),
        one: T,
        combine: impl Fn(T, T) -> T,
        divide: impl Fn(T, f64) -> T,
    ) -> Result<Vec<T>> {
        const BLOCK_ELEMENTS: usize = 1 << 12;
        let empty = if self.total == Total::Product { one } else { T::default() };
        let mut totals = try_filled(empty, self.shape.count())?;
        let width: usize = self.shape[1..].iter().product();
        // A block at a time, so that no wide copy of all the data is made.
        let block = (BLOCK_ELEMENTS / width.max(1)).max(1);
        for first in (0..self.ids.len()).step_by(block).filter(|_| width > 0) {
            let rows = widen(&data.rows(first..self.ids.len().min(first + block))?)?;
            for (at, row) in zip(first.., rows.chunks_exact(width)) {
                let total = &mut totals[self.ids[at] * width..][..width];
                if at == 0 || self.ids[at - 1] != self.ids[at] {
                    total.copy_from_slice(row);
                } else {
                    zip(total, row).for_each(|(total, &x)| *total = combine(*total, x));
                }
            }
        }
        for run in self.ids.chunk_by(|a, b| a == b) {
            let total = &mut totals[run[0] * width..][..width];
            let divisor = self.total.divisor(run.len());
            if divisor != 1.0 {
                total.iter_mut().for_each(|total| *total = divide(*total, divisor));
            }
        }
        Ok(totals)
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
