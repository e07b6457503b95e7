//! Reading and updating parts of a variable.

use super::variable::content;
use crate::Fact;
use crate::families::array::gather::{gather, gather_nd, infer_gather, infer_gather_nd};
use crate::families::array::{backward, scatter, strided_slice};
use crate::op::InferFn;
use crate::prelude::*;

/// The four ops that scatter in one way: to rows or coordinates, of a resource or a reference.
macro_rules! scatters {
    ($kind:literal, $combine:expr, $types:literal, $locks:literal) => {
        [
            Op::new(
                concat!("ResourceScatter", $kind),
                "resource: resource, indices: Tindices, updates: dtype ->",
                concat!("dtype: ", $types, "; Tindices: {int32, int64}"),
            )
            .reads_variables(&["resource"])
            .infer(check_rows)
            .lower(|cx| update_rows(cx, $combine)),
            Op::new(
                concat!("Scatter", $kind),
                REFERENCE_ARGUMENTS,
                concat!("T: ", $types, "; Tindices: {int32, int64}; use_locking: bool = ", $locks),
            )
            .reads_variables(&["ref"])
            .infer(check_rows)
            .lower(|cx| update_rows(cx, $combine)),
            Op::new(
                concat!("ResourceScatterNd", $kind),
                "ref: resource, indices: Tindices, updates: T ->",
                "T: type; Tindices: {int32, int64}; use_locking: bool = true; \
                 bad_indices_policy: string = ''",
            )
            .reads_variables(&["ref"])
            .infer(check_coordinates)
            .lower(|cx| update_coordinates(cx, $combine)),
            Op::new(
                concat!("ScatterNd", $kind),
                REFERENCE_ARGUMENTS,
                concat!(
                    concat!("T: ", $types, "; Tindices: {int32, int64}; "),
                    concat!("use_locking: bool = ", $locks, "; bad_indices_policy: string = ''")
                ),
            )
            .reads_variables(&["ref"])
            .infer(check_coordinates)
            .lower(|cx| update_coordinates(cx, $combine)),
        ]
    };
    ($kind:literal, $op:ident) => {
        scatters!($kind, Some(BinaryOp::$op), "{numbers}", "false")
    };
}

const REFERENCE_ARGUMENTS: &str = "ref: &T, indices: Tindices, updates: T -> output_ref: &T";

pub(super) const SCATTERS: &[Op] = [
    scatters!("Update", None, "type", "true"),
    scatters!("Add", Add),
    scatters!("Sub", Sub),
    scatters!("Min", Min),
    scatters!("Max", Max),
]
.as_flattened();

const MULTIPLICATIONS: [[Op; 4]; 2] = [scatters!("Mul", Mul), scatters!("Div", Div)];

const fn slice_assignment(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, strided_slice::UPDATE_ATTRS)
        .reads_variables(&["ref"])
        .reads_on_host(&["begin", "end", "strides"])
        .infer(|cx| {
            on_content(cx, cx.dtype(4), |cx| {
                strided_slice::check_update(cx, 0).and(infer::like_input(cx))
            })
        })
        .lower(|cx| {
            let updated = strided_slice::updated(cx, 0)?;
            cx.assign(0, updated)
        })
}

const GATHER_ARGUMENTS: &str = "resource: resource, indices: Tindices -> output: dtype";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "ResourceGather",
        GATHER_ARGUMENTS,
        "batch_dims: int = 0; validate_indices: bool = true; dtype: type; Tindices: {int32, int64}",
    )
    .reads_variables(&["resource"])
    .infer(|cx| {
        on_content(cx, cx.call.outputs[0].dtype, |cx| {
            let batch = cx.attrs.size("batch_dims")? as i64;
            infer_gather(cx, [0, 1], Some(batch), batch)
        })
    })
    .lower_one(|cx| {
        let batch = cx.attrs.int("batch_dims")?;
        gather(cx, [0, 1], batch, batch)
    })
    .gradient(|cx| derive(cx, &backward::gather)),
    Op::new("ResourceGatherNd", GATHER_ARGUMENTS, "dtype: type; Tindices: {int32, int64}")
        .reads_variables(&["resource"])
        .infer(|cx| on_content(cx, cx.call.outputs[0].dtype, |cx| infer_gather_nd(cx, [0, 1])))
        .lower_one(|cx| gather_nd(cx, [0, 1]))
        .gradient(|cx| derive(cx, &backward::gather_nd)),
    // These exist for rows only.
    MULTIPLICATIONS[0][0],
    MULTIPLICATIONS[0][1],
    MULTIPLICATIONS[1][0],
    MULTIPLICATIONS[1][1],
    slice_assignment(
        "ResourceStridedSliceAssign",
        "ref: resource, begin: Index, end: Index, strides: Index, value: T ->",
    ),
    slice_assignment(
        "StridedSliceAssign",
        "ref: &T, begin: Index, end: Index, strides: Index, value: T -> output_ref: &T",
    ),
];

/// Infers as for an ordinary tensor, on what is known of the variable that is the first input.
fn on_content(cx: &Infer<'_>, dtype: DType, infer: InferFn) -> Result<Shapes> {
    let mut inputs = cx.inputs.to_vec();
    inputs[0] = Fact { dtype, shape: content(cx, 0, dtype)?, value: None };
    infer(&Infer { inputs: &inputs, ..*cx })
}

fn check_rows(cx: &Infer<'_>) -> Result<Shapes> {
    on_content(cx, cx.dtype(2), |cx| {
        scatter::check_scatter_rows(cx, [0, 1, 2]).and(infer::like_input(cx))
    })
}

fn check_coordinates(cx: &Infer<'_>) -> Result<Shapes> {
    on_content(cx, cx.dtype(2), |cx| {
        scatter::check_scatter_nd(cx, [0, 1, 2]).and(infer::like_input(cx))
    })
}

fn update_rows(cx: &mut Lower<'_>, combine: Option<BinaryOp>) -> Result<()> {
    let inputs = cx.args();
    let updated = scatter::scatter_rows(cx, inputs, combine)?;
    cx.assign(0, updated)
}

fn update_coordinates(cx: &mut Lower<'_>, combine: Option<BinaryOp>) -> Result<()> {
    let updated = scatter::scatter_nd(cx, [0, 1, 2], combine)?;
    cx.assign(0, updated)
}
