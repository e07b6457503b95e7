//! Comparing elements, and choosing between them.

use CompareOp::*;

use super::binary::routed;
use crate::prelude::*;

const PREDICATE: &str = "x: T, y: T -> z: bool";
const SELECTION: &str = "condition: bool, t: T, e: T -> output: T";

const fn equality(name: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, PREDICATE, "T: type; incompatible_shape_error: bool = true")
        .infer(equality_shape)
        .lower_one(lower)
}

const fn order(name: &'static str, lower: LowerOneFn) -> Op {
    Op::new(name, PREDICATE, "T: {reals}").infer(infer::broadcast).lower_one(lower)
}

pub(super) const OPS: &[Op] = &[
    equality("Equal", |cx| test_equality(cx, Equal)),
    equality("NotEqual", |cx| test_equality(cx, NotEqual)),
    order("Less", |cx| compare(cx, Less, [0, 1])),
    order("LessEqual", |cx| compare(cx, LessEqual, [0, 1])),
    order("Greater", |cx| compare(cx, Less, [1, 0])),
    order("GreaterEqual", |cx| compare(cx, LessEqual, [1, 0])),
    Op::new("ApproximateEqual", PREDICATE, "T: {numbers}; tolerance: float = 1e-05")
        .infer(infer::same_shapes)
        .lower_one(approximate_equal),
    Op::new("Select", SELECTION, "T: type").infer(select_shape).lower_one(select_rows).gradient(
        |cx| {
            derive(cx, &|f| {
                let (condition, dz, zeros) = (f.inputs[0], f.upstream, f.upstream.op("ZerosLike"));
                let select = |branches: &[_]| Some(condition.call("Select", branches, attrs! {}));
                Ok(vec![None, select(&[dz, zeros]), select(&[zeros, dz])])
            })
        },
    ),
    Op::new("SelectV2", SELECTION, "T: type")
        .infer(infer::broadcast)
        .lower_one(|cx| select(cx, cx.input(0)))
        .gradient(|cx| {
            derive(cx, &|f| {
                let [dt, de] = routed(f.upstream, f.inputs[0]);
                Ok(vec![None, Some(dt.summed_like(f.inputs[1])), Some(de.summed_like(f.inputs[2]))])
            })
        }),
];

fn compare(cx: &mut Lower<'_>, op: CompareOp, operands: [usize; 2]) -> Result<Val> {
    let [x, y] = operands.map(|input| cx.input(input));
    cx.compare(op, x, y)
}

/// If the op is told not to complain, operands that do not broadcast are simply unequal.
fn equality_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let dtype = cx.dtype(0);
    ensure!(!matches!(dtype, DType::Resource | DType::Variant), "cannot compare {dtype} values");
    let broadcast = infer::broadcast(cx);
    if cx.attrs.bool("incompatible_shape_error")? {
        return broadcast;
    }
    let shapes = [cx.shape(0), cx.shape(1)];
    let is_certain = shapes.iter().all(|shape| shape.known().is_some())
        || shapes.iter().any(|shape| shape.count() == Some(1));
    match broadcast {
        Ok(shapes) if is_certain => Ok(shapes),
        Ok(_) => infer::one(PartialShape::unknown()),
        Err(_) => infer::scalars(cx),
    }
}

fn test_equality(cx: &mut Lower<'_>, op: CompareOp) -> Result<Val> {
    let [x, y] = cx.args();
    match cx.shape(x).broadcast(&cx.shape(y)) {
        Ok(_) => compare(cx, op, [0, 1]),
        Err(_) => Ok(cx.constant(Value::from_bools([], &[op == NotEqual])?)),
    }
}

fn approximate_equal(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, y], tolerance) = (cx.args(), cx.attrs.float("tolerance")?);
    let difference = cx.sub(x, y)?;
    let distance = cx.unary(UnaryOp::Abs, difference)?;
    cx.less_equal(distance, f64::from(tolerance))
}

/// The condition of the old `Select` is a scalar, a vector that picks rows, or one per element.
fn select_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let (condition, branches) = (cx.shape(0), cx.shape(1).merge(cx.shape(2))?);
    let picked = match (condition.rank(), branches.rank()) {
        (None | Some(0), _) | (Some(1), None) => PartialShape::unknown(),
        (Some(1), Some(rank @ 1..)) => (0..rank).map(|axis| condition.dim(axis)).collect(),
        _ => condition.clone(),
    };
    infer::one(branches.merge(&picked).map_err(|_| {
        err!("'condition' must be a scalar, have one element per row of 't', or have its shape")
    })?)
}

fn select_rows(cx: &mut Lower<'_>) -> Result<Val> {
    let [condition, then] = cx.args();
    let mut shape = cx.shape(condition);
    shape.resize(cx.rank(then), 1);
    let condition = cx.reshape(condition, shape)?;
    select(cx, condition)
}

fn select(cx: &mut Lower<'_>, condition: Val) -> Result<Val> {
    let [_, then, otherwise] = cx.args();
    cx.select(condition, then, otherwise)
}
