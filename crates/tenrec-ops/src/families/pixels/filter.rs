//! Separable filters and finite differences. A result's bits depend on its neighbourhood alone.

use tenrec_core::prim::{Filter, FilterKind};

use crate::prelude::*;

/// Keeps every position of a window far from overflow.
const MAX_REACH: u64 = 1 << 29;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TenrecFilter",
        "input: float32, weights: float32 -> output: float32",
        "axis: int; start: int; size: int >= 0",
    )
    .infer(|cx| {
        let [taps] = cx.dims(1)?;
        filtered_shape(cx, taps)
    })
    .lower_one(|cx| filter(cx, FilterKind::Weighted, cx.count(cx.input(1)))),
    Op::new(
        "TenrecRankFilter",
        "input: float32 -> output: float32",
        "axis: int; start: int; size: int >= 0; taps: int >= 1; pick: {'MIN', 'MAX'}",
    )
    .infer(|cx| filtered_shape(cx, Some(cx.attrs.size("taps")?)))
    .lower_one(|cx| {
        let is_max = cx.attrs.str("pick")? == "MAX";
        filter(cx, if is_max { FilterKind::Max } else { FilterKind::Min }, cx.attrs.size("taps")?)
    }),
    Op::new(
        "TenrecDerivative",
        "input: float32 -> output: float32",
        "orders: list(int); margins: list(int); scale: float = 1",
    )
    .infer(derivative_shape)
    .lower_one(derivative),
];

fn filtered_shape(cx: &Infer<'_>, taps: Dim) -> Result<Shapes> {
    let (start, size) = (cx.attrs.int("start")?, cx.attrs.size("size")?);
    ensure!(taps != Some(0), "a filter needs at least one tap");
    let reach = [start.unsigned_abs(), size as u64, taps.unwrap_or(0) as u64];
    ensure!(reach.iter().all(|&n| n <= MAX_REACH), "a filter cannot reach beyond {MAX_REACH}");
    let Some(mut dims) = cx.shape(0).dims().map(<[Dim]>::to_vec) else {
        return infer::like_input(cx);
    };
    let axis = axis_index(cx.attrs.int("axis")?, dims.len())?;
    ensure!(dims[axis] != Some(0) || size == 0, "axis {axis} is empty, and has no ends to repeat");
    dims[axis] = Some(size);
    infer::one(PartialShape::from_iter(dims))
}

fn filter(cx: &mut Lower<'_>, kind: FilterKind, taps: usize) -> Result<Val> {
    let (inputs, shape) = (cx.inputs, cx.shape(cx.input(0)));
    let axis = Axis::of(&shape, axis_index(cx.attrs.int("axis")?, shape.rank())?);
    let (start, size) = (cx.attrs.int("start")? as isize, cx.attrs.size("size")?);
    let (filter, shape) = (Filter { kind, axis, start, size, taps }, cx.output_shape(0)?);
    cx.prim(Prim::Filter(filter), inputs, DType::F32, shape)
}

fn derivative_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (orders, margins) = (cx.attrs.sizes("orders")?, cx.attrs.sizes("margins")?);
    ensure!(orders.len() == margins.len(), "'orders' and 'margins' must have the same length");
    cx.check_rank(0, orders.len()..=orders.len())?;
    let total = orders.iter().fold(0, |total, &order| order.saturating_add(total));
    ensure!(total <= 2, "'orders' must add up to 2 at most, but are {orders:?}");
    let trimmed = |(axis, (&order, &margin)): (usize, (&usize, &usize))| {
        ensure!(order == 0 || margin > 0, "a derivative along axis {axis} needs a margin");
        let too_wide = || err!("a margin of {margin} does not fit axis {axis} twice");
        let left = |dim: usize| dim.checked_sub(margin.saturating_mul(2)).ok_or_else(too_wide);
        cx.shape(0).dim(axis).map(left).transpose()
    };
    let dims = orders.iter().zip(&margins).enumerate().map(trimmed);
    infer::one(dims.collect::<Result<PartialShape>>()?)
}

/// Central differences: `(-1/2, 0, 1/2)` for order 1, and `(1, -2, 1)` for order 2.
fn derivative(cx: &mut Lower<'_>) -> Result<Val> {
    let (orders, margins) = (cx.attrs.sizes("orders")?, cx.attrs.sizes("margins")?);
    let centre = |view: View, (axis, &margin)| view.stepped(axis, margin, 1);
    let centre = margins.iter().enumerate().fold(View::dense(&cx.shape(cx.input(0))), centre);
    let y = differences(cx, centre, &orders)?;
    let halves = orders.iter().filter(|&&order| order == 1).count();
    let scale = f64::from(cx.attrs.float("scale")?) / f64::from(1 << halves);
    let y = if scale == 1.0 { y } else { cx.mul(y, scale)? };
    Ok(y)
}

/// The differences along the last of `orders`, of the differences along the others.
fn differences(cx: &mut Lower<'_>, view: View, orders: &[usize]) -> Result<Val> {
    let Some((&order, others)) = orders.split_last() else {
        let (x, shape) = (cx.input(0), cx.output_shape(0)?);
        return cx.strided(x, view, shape);
    };
    let shifted = |cx: &mut Lower<'_>, steps: isize| {
        let offset = view.offset.wrapping_add_signed(steps * view.strides[others.len()]);
        differences(cx, View { offset, ..view.clone() }, others)
    };
    if order == 0 {
        return shifted(cx, 0);
    }
    let (before, after) = (shifted(cx, -1)?, shifted(cx, 1)?);
    if order == 1 {
        return cx.sub(after, before);
    }
    // Neighbours are subtracted first, which is nearly always exact.
    let here = shifted(cx, 0)?;
    let (rise, fall) = (cx.sub(after, here)?, cx.sub(here, before)?);
    cx.sub(rise, fall)
}
