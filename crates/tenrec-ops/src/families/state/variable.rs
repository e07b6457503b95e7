//! Making, reading and assigning whole variables, as resources and as TF1 references.

use std::sync::Arc;

use super::resource::{find_or_create, name_or_node, scalar_inputs};
use crate::Variable;
use crate::prelude::*;

const REFERENCE: Op = Op::new(
    "VariableV2",
    "-> ref: &dtype",
    "shape: shape; dtype: type; container: string = ''; shared_name: string = ''",
)
.infer(|cx| infer::one(cx.attrs.shape("shape")?.clone()))
.host(|cx| handle(cx, name_or_node(cx)?))
.stateful();

const fn resource_update(name: &'static str) -> Op {
    Op::new(name, "resource: resource, value: dtype ->", "dtype: type")
        .reads_variables(&["resource"])
        .infer(updated)
}

const fn reference_update(name: &'static str) -> Op {
    Op::new(name, ASSIGN_ARGUMENTS, "T: {numbers}; use_locking: bool = false")
        .reads_variables(&["ref"])
        .infer(updated)
}

const ASSIGN_ARGUMENTS: &str = "ref: &T, value: T -> output_ref: &T";

const fn counter(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, "limit: int; T: {int32, int64}")
        .infer(scalar_inputs)
        .host(count_up)
        .stateful()
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "VarHandleOp",
        "-> resource: resource",
        "container: string = ''; shared_name: string = ''; debug_name: string = ''; dtype: type; \
         shape: shape; allowed_devices: list(string) = []",
    )
    .infer(infer::scalars)
    .host(|cx| handle(cx, Some(cx.attrs.str("shared_name")?)))
    .stateful(),
    Op::new("ReadVariableOp", "resource: resource -> value: dtype", "dtype: type")
        .reads_variables(&["resource"])
        .infer(contents)
        .lower_one(lower::first_input)
        .gradient(unchanged),
    Op::new(
        "_ReadVariablesOp",
        "resources: N*resource -> values: dtypes",
        "N: int >= 0; dtypes: list(type) >= 1",
    )
    .reads_variables(&["resources"])
    .infer(contents)
    .lower(|cx| cx.inputs.iter().try_for_each(|&content| cx.output(content)))
    .gradient(unchanged),
    Op::new(
        "AssignVariableOp",
        "resource: resource, value: dtype ->",
        "dtype: type; validate_shape: bool = false",
    )
    .infer(|cx| cx.check_scalar(0).map(|()| Shapes::new()))
    .lower(|cx| cx.assign(0, cx.input(1)))
    .stateful(),
    resource_update("AssignAddVariableOp").lower(|cx| update(cx, BinaryOp::Add)),
    resource_update("AssignSubVariableOp").lower(|cx| update(cx, BinaryOp::Sub)),
    Op::new("VarIsInitializedOp", "resource: resource -> is_initialized: bool", "")
        .infer(scalar_inputs)
        .host(is_initialized)
        .stateful(),
    Op::new(
        "VariableShape",
        "input: resource -> output: out_type",
        "out_type: {int32, int64} = int32",
    )
    .reads_variables(&["input"])
    .infer(|cx| infer::one([content(cx, 0, cx.dtype(0))?.rank()]))
    .lower(|cx| {
        let sizes = cx.shape(cx.input(0)).to_i64s();
        cx.output_constant(Value::from_i64s(cx.output_dtype(0), [sizes.len()], &sizes)?)
    }),
    // Reads never copy here.
    Op::new("DisableCopyOnRead", "resource: resource ->", "")
        .infer(scalar_inputs)
        .host(|cx| Variable::of(cx.input(0)).map(|_| Values::new()))
        .stateful(),
    REFERENCE,
    // This older form cannot tell a scalar from an unknown shape.
    REFERENCE.alias("Variable").infer(|cx| {
        let shape = cx.attrs.shape("shape")?;
        infer::one(if shape.rank() == Some(0) { PartialShape::unknown() } else { shape.clone() })
    }),
    Op::new(
        "Assign",
        ASSIGN_ARGUMENTS,
        "T: type; validate_shape: bool = true; use_locking: bool = true",
    )
    .infer(|cx| infer::one(cx.shape(1).clone()))
    .lower(|cx| cx.assign(0, cx.input(1)))
    .stateful(),
    reference_update("AssignAdd").lower(|cx| update(cx, BinaryOp::Add)),
    reference_update("AssignSub").lower(|cx| update(cx, BinaryOp::Sub)),
    Op::new("IsVariableInitialized", "ref: &dtype -> is_initialized: bool", "dtype: type")
        .infer(infer::scalars)
        .host(is_initialized)
        .stateful(),
    counter("CountUpTo", "ref: &T -> output: T"),
    counter("ResourceCountUpTo", "resource: resource -> output: T"),
    Op::new(
        "TemporaryVariable",
        "-> ref: &dtype",
        "shape: shape; dtype: type; var_name: string = ''",
    )
    .infer(|cx| infer::one(cx.attrs.shape("shape")?.clone()))
    .host(temporary)
    .stateful(),
    // A temporary has no name to withdraw: it ends with its last handle.
    Op::new("DestroyTemporaryVariable", "ref: &T -> value: T", "T: type; var_name: string")
        .reads_variables(&["ref"])
        .infer(contents)
        .lower_one(lower::first_input),
];

/// The shape of what the variable at `input` holds, which must be a `dtype`. It is unknown while a
/// graph is being built, when there is only a handle.
pub(super) fn content(cx: &Infer<'_>, input: usize, dtype: DType) -> Result<PartialShape> {
    let held = cx.dtype(input);
    if held == DType::Resource {
        return Ok(PartialShape::unknown());
    }
    ensure!(held == dtype, "the variable '{}' is {held}, not {dtype}", cx.call.input_name(input));
    Ok(cx.shape(input).clone())
}

fn contents(cx: &Infer<'_>) -> Result<Shapes> {
    let (variables, outputs) = (cx.inputs.len(), &cx.call.outputs);
    ensure!(variables == outputs.len(), "{variables} variables have {} types", outputs.len());
    outputs.iter().enumerate().map(|(input, port)| content(cx, input, port.dtype)).collect()
}

fn updated(cx: &Infer<'_>) -> Result<Shapes> {
    let dtype = cx.dtype(1);
    let is_number = !dtype.is_opaque() && dtype != DType::Bool;
    ensure!(is_number, NotFound, "a variable of type {dtype} cannot be added to");
    infer::one(content(cx, 0, dtype)?.merge(cx.shape(1))?)
}

fn update(cx: &mut Lower<'_>, op: BinaryOp) -> Result<()> {
    let [old, change] = cx.args();
    let new = cx.binary(op, old, change)?;
    cx.assign(0, new)
}

fn handle(cx: &HostCall<'_>, name: Option<&str>) -> Result<Values> {
    let dtype = cx.attrs.dtype("dtype")?;
    let create = || {
        let debug_name = cx.attrs.str("debug_name").ok().filter(|name| !name.is_empty());
        Ok(Variable::new(debug_name.or(name).unwrap_or_default().into(), dtype))
    };
    let mut variable = find_or_create(cx, name, create)?;
    // Only content ties a name to a type.
    if variable.dtype != dtype && variable.get().is_none() {
        cx.host.forget_resource(&(variable as _));
        variable = find_or_create(cx, name, create)?;
    }
    Ok(smallvec![Value::resource(variable)])
}

fn temporary(cx: &mut HostCall<'_>) -> Result<Values> {
    let (dtype, shape) = (cx.attrs.dtype("dtype")?, cx.attrs.shape("shape")?);
    let shape = shape.known().ok_or_else(|| err!("shape {shape} must be fully known"))?;
    let variable = Variable::new(cx.attrs.str("var_name")?.into(), dtype);
    variable.assign(Value::zeros(dtype, shape)?)?;
    Ok(smallvec![Value::resource(Arc::new(variable))])
}

fn is_initialized(cx: &mut HostCall<'_>) -> Result<Values> {
    let has_content = Variable::of(cx.input(0)).is_ok_and(|variable| variable.get().is_some());
    Ok(smallvec![Value::from_bools([], &[has_content])?])
}

fn count_up(cx: &mut HostCall<'_>) -> Result<Values> {
    let (dtype, limit) = (cx.output_dtype(0), cx.attrs.int("limit")?);
    let before = Variable::of(cx.input(0))?.replace_with(|count| {
        let is_counter = count.dtype() == dtype && count.shape().rank() == 0;
        ensure!(is_counter, "the counter must be a scalar {dtype}, but is {count}");
        let count = count.to_i64()?;
        ensure!(count < limit, OutOfRange, "the counter has reached its limit of {limit}");
        Value::from_i64s(dtype, [], &[count + 1])
    })?;
    Ok(smallvec![before])
}
