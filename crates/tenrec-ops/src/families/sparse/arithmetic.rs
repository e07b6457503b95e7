//! Elementwise arithmetic whose result is sparse.

use std::cmp::Ordering;

use super::coo::{self, Coordinates};
use crate::prelude::*;

const fn with_dense(name: &'static str) -> Op {
    Op::new(
        name,
        "sp_indices: int64, sp_values: T, sp_shape: int64, dense: T -> output: T",
        "T: {numbers}",
    )
    .infer(|cx| infer::one([coo::check(cx, [0, 1, 2])?[0]]))
}

const fn with_sparse(name: &'static str) -> Op {
    Op::new(
        name,
        "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64 -> output_indices: int64, output_values: T",
        "T: {reals}",
    )
    .infer(infer_union)
}

pub(super) const OPS: &[Op] = &[
    with_dense("SparseDenseCwiseAdd").host(|cx| apply_dense(cx, "AddV2")),
    with_dense("SparseDenseCwiseMul").host(|cx| apply_dense(cx, "Mul")),
    with_dense("SparseDenseCwiseDiv").host(|cx| apply_dense(cx, "Div")),
    with_sparse("SparseSparseMaximum").host(|cx| apply_sparse(cx, "Maximum")),
    with_sparse("SparseSparseMinimum").host(|cx| apply_sparse(cx, "Minimum")),
    Op::new(
        "SparseAdd",
        "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, \
         b_shape: int64, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64",
        "T: {numbers}; Treal: {reals}",
    )
    .infer(|cx| cx.check_scalar(6).and_then(|()| infer_union(cx)))
    .host(add),
];

/// Applies `op` to each entry and the element of a dense tensor that broadcasts to its place.
fn apply_dense(cx: &HostCall<'_>, op: &str) -> Result<Values> {
    let [indices, values, shape, dense] = cx.args();
    let (entries, source) = (Coordinates::read_inside(indices, shape)?, dense.shape());
    let mut sizes = source.iter().rev().zip(entries.shape.iter().rev());
    let fits = source.rank() <= entries.rank() && sizes.all(|(&a, &b)| a == 1 || a as i64 == b);
    ensure!(fits, "cannot broadcast {source} to the sparse shape, {:?}", entries.shape);
    let strides = View::broadcast(source, entries.rank()).strides;
    let offset = |index: &[i64]| {
        index.iter().zip(&strides).map(|(&i, &s)| i * s as i64).sum::<i64>() as usize
    };
    let offsets: Vec<usize> = entries.iter().map(offset).collect();
    let others = dense.clone().reshaped([dense.count()])?.take_rows(&offsets)?;
    Ok(smallvec![cx.run(op, smallvec![values.clone(), others])?])
}

fn infer_union(cx: &Infer<'_>) -> Result<Shapes> {
    let ([_, a], [_, b]) = (coo::check(cx, [0, 1, 2])?, coo::check(cx, [3, 4, 5])?);
    Ok(coo::shapes([None, infer::same_dim("the ranks of the operands", a, b)?]))
}

/// The entries of two ordered operands, merged.
struct Union {
    entries: Coordinates,
    /// For each entry, its position in either operand.
    sources: Vec<[Option<usize>; 2]>,
}

impl Union {
    fn new(cx: &HostCall<'_>) -> Result<Union> {
        let a = Coordinates::read_inside(cx.input(0), cx.input(2))?;
        let b = Coordinates::read_inside(cx.input(3), cx.input(5))?;
        ensure!(a.shape == b.shape, "the shapes {:?} and {:?} must be equal", a.shape, b.shape);
        let mut union = Union { entries: Coordinates::new(a.shape.clone()), sources: Vec::new() };
        let (mut i, mut j) = (0, 0);
        while i < a.count() || j < b.count() {
            let order = match (i < a.count(), j < b.count()) {
                (true, true) => a.get(i).cmp(b.get(j)),
                (true, false) => Ordering::Less,
                (false, _) => Ordering::Greater,
            };
            union.entries.push(if order.is_le() { a.get(i) } else { b.get(j) }.iter().copied())?;
            union.sources.push([order.is_le().then_some(i), order.is_ge().then_some(j)]);
            (i, j) = (i + usize::from(order.is_le()), j + usize::from(order.is_ge()));
        }
        Ok(union)
    }

    /// `op` of the operands' values at each entry, with zero where one has none.
    fn apply(&self, cx: &HostCall<'_>, op: &str) -> Result<Value> {
        let operand = |side: usize| {
            let values = cx.input(3 * side + 1);
            let rows = self.sources.iter().map(|source| source[side].unwrap_or(values.count()));
            coo::chained(&[values, &Value::zeros(values.dtype(), [])?])?
                .take_rows(&rows.collect::<Vec<_>>())
        };
        cx.run(op, smallvec![operand(0)?, operand(1)?])
    }
}

fn apply_sparse(cx: &HostCall<'_>, op: &str) -> Result<Values> {
    let union = Union::new(cx)?;
    Ok(smallvec![union.entries.indices()?, union.apply(cx, op)?])
}

/// Drops an entry if both operands have it and its magnitude is below the threshold.
fn add(cx: &mut HostCall<'_>) -> Result<Values> {
    let (union, threshold) = (Union::new(cx)?, cx.input(6).to_f64()?);
    let sums = union.apply(cx, "AddV2")?;
    let numbers = sums.to_complexes()?;
    let stays = |&at: &usize| union.sources[at].contains(&None) || threshold <= numbers[at].norm();
    let kept: Vec<usize> = (0..numbers.len()).filter(stays).collect();
    union.entries.taken(&kept)?.with_values(sums.take_rows(&kept)?)
}
