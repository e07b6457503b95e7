//! Reductions over the entries of a sparse tensor. Elements that are no entry take no part.

use super::coo::{self, Coordinates};
use crate::families::array::bincount;
use crate::prelude::*;

const SUM_ATTRS: &str = "keep_dims: bool = false; T: {numbers}";
const MAX_ATTRS: &str = "keep_dims: bool = false; T: {reals}";

const fn to_dense(name: &'static str, attrs: &'static str) -> Op {
    let arguments = "input_indices: int64, input_values: T, input_shape: int64, \
                     reduction_axes: int32 -> output: T";
    Op::new(name, arguments, attrs).infer(|cx| check_reduction(cx).map(|()| Shapes::new()))
}

const fn to_sparse(name: &'static str, attrs: &'static str) -> Op {
    let arguments = "input_indices: int64, input_values: T, input_shape: int64, \
                     reduction_axes: int32 -> output_indices: int64, output_values: T, \
                     output_shape: int64";
    Op::new(name, arguments, attrs).infer(|cx| check_reduction(cx).map(|()| coo::shapes([None; 2])))
}

pub(super) const OPS: &[Op] = &[
    to_dense("SparseReduceSum", SUM_ATTRS).host(|cx| reduce(cx, "TensorScatterAdd")),
    to_dense("SparseReduceMax", MAX_ATTRS).host(|cx| reduce(cx, "TensorScatterMax")),
    to_sparse("SparseReduceSumSparse", SUM_ATTRS).host(|cx| reduce(cx, "TensorScatterAdd")),
    to_sparse("SparseReduceMaxSparse", MAX_ATTRS).host(|cx| reduce(cx, "TensorScatterMax")),
    Op::new(
        "SparseSoftmax",
        "sp_indices: int64, sp_values: T, sp_shape: int64 -> output: T",
        "T: {float16, float32, float64}",
    )
    .infer(|cx| {
        let [count, rank] = coo::check(cx, [0, 1, 2])?;
        ensure!(rank.is_none_or(|rank| rank >= 2), "the input must have rank 2 or more");
        infer::one([count])
    })
    .host(softmax),
    Op::new(
        "SparseBincount",
        "indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T -> output: T",
        bincount::ATTRS,
    )
    .infer(|cx| match (coo::check(cx, [0, 1, 2])?[1], bincount::infer_bins(cx, [1, 3, 4])?) {
        (Some(0), _) => bail!("the input must have rank 1 or more"),
        (Some(1), bins) => infer::one([bins]),
        (Some(_), bins) => infer::one([None, bins]),
        (None, _) => Ok(Shapes::new()),
    })
    .host(|cx| {
        let entries = Coordinates::read_inside(cx.input(0), cx.input(2))?;
        let rows = (entries.rank() > 1).then(|| entries.shape[0]);
        let row_ids = entries.iter().map(|index| rows.map_or(0, |_| index[0] as usize));
        count_by_row(cx, rows, &row_ids.collect::<Vec<_>>(), [1, 3, 4])
    }),
];

fn check_reduction(cx: &Infer<'_>) -> Result<()> {
    coo::check(cx, [0, 1, 2])?;
    cx.check_rank(3, 0..=1)
}

/// Folds each group of entries into its first with the op `scatter`.
fn reduce(cx: &HostCall<'_>, scatter: &str) -> Result<Values> {
    let [indices, values, shape, axes] = cx.args();
    let (entries, keeps_axes) =
        (Coordinates::read_inside(indices, shape)?, cx.attrs.bool("keep_dims")?);
    let mut is_reduced = vec![false; entries.rank()];
    for axis in axes.to_i64s()? {
        is_reduced[axis_index(axis, entries.rank())?] = true;
    }
    let shown = Vec::from_iter((0..entries.rank()).filter(|&axis| keeps_axes || !is_reduced[axis]));
    let at = |numbers: &[i64], axis: usize, stand_in| {
        if is_reduced[axis] { stand_in } else { numbers[axis] }
    };
    let mut groups =
        Coordinates::new(shown.iter().map(|&axis| at(&entries.shape, axis, 1)).collect());
    entries
        .iter()
        .try_for_each(|index| groups.push(shown.iter().map(|&axis| at(index, axis, 0))))?;
    let (mut firsts, mut others, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for group in groups.order().chunk_by(|&a, &b| groups.get(a) == groups.get(b)) {
        others.extend_from_slice(&group[1..]);
        targets.resize(others.len(), firsts.len());
        firsts.push(group[0]);
    }
    let totals = coo::scattered(
        cx,
        scatter,
        values.take_rows(&firsts)?,
        &targets,
        values.take_rows(&others)?,
    )?;
    let groups = groups.taken(&firsts)?;
    match cx.call.outputs.len() {
        1 => Ok(smallvec![groups.to_dense(&totals, &Value::zeros(totals.dtype(), [])?)?]),
        _ => groups.with_values(totals),
    }
}

/// The results come in row-major order, whatever that of the entries.
fn softmax(cx: &mut HostCall<'_>) -> Result<Values> {
    let (entries, logits) = (Coordinates::read(cx.input(0), cx.input(2))?, cx.input(1).to_f64s()?);
    let row = |entry: usize| &entries.get(entry)[..entries.rank() - 1];
    let mut results = try_with_capacity(logits.len())?;
    for group in entries.order().chunk_by(|&a, &b| row(a) == row(b)) {
        let logits = group.iter().map(|&entry| logits[entry]);
        let largest = logits.clone().fold(f64::NEG_INFINITY, f64::max);
        let weights = logits.map(|logit| (logit - largest).exp());
        let sum: f64 = weights.clone().sum();
        results.extend(weights.map(|weight| weight / sum));
    }
    Ok(smallvec![Value::from_f64s(cx.output_dtype(0), [results.len()], &results)?])
}

/// A bincount of the inputs `[numbers, size, weights]`, with a set of bins for each of `rows`.
pub(super) fn count_by_row(
    cx: &HostCall<'_>,
    rows: Option<i64>,
    row_ids: &[usize],
    inputs: [usize; 3],
) -> Result<Values> {
    let [numbers, size, weights] = inputs.map(|input| cx.input(input));
    let shape = Shape::from_i64s(&rows.into_iter().chain([size.to_i64()?]).collect::<Vec<_>>())?;
    let (dtype, bins) = (weights.dtype(), shape[shape.rank() - 1]);
    let (mut counted, mut targets) = (Vec::new(), Vec::new());
    for (entry, (number, row)) in numbers.to_i64s()?.into_iter().zip(row_ids).enumerate() {
        let bin = sizes::non_negative("values", number)?;
        if bin < bins {
            counted.push(entry);
            targets.push(row * bins + bin);
        }
    }
    let is_binary = cx.attrs.bool("binary_output")?;
    let amounts = if is_binary || weights.count() == 0 {
        Value::from_i64s(dtype, [counted.len()], &vec![1; counted.len()])?
    } else {
        weights.take_rows(&counted)?
    };
    let op = if is_binary { "TensorScatterUpdate" } else { "TensorScatterAdd" };
    let totals = coo::scattered(cx, op, Value::zeros(dtype, [shape.count()])?, &targets, amounts)?;
    Ok(smallvec![totals.reshaped(shape)?])
}
