//! Calls, branches and loops, and the variables and tables that subgraphs share.

use rustc_hash::FxHashMap;
use tenrec_ops::AttrValue;

use super::super::schema::{Model, Operator};
use super::name;
use super::prelude::*;

fn callee(op: &Operation<'_>, field: u16) -> Result<AttrValue> {
    op.scope.translator.callee(op.options.int(field)?)
}

/// Subgraphs take and give tensors as they are stored.
fn emit<'a>(op: &Operation<'a>, name: &str, inputs: &[Wire<'a>], attrs: Attrs) -> Result<()> {
    op.set_all(&op.emit(name, inputs, attrs.with("Tout", op.output_types())), Operation::set_stored)
}

/// The inputs, of which the first chooses a branch and may have any shape of one element.
fn branch_inputs<'a>(op: &Operation<'a>) -> Result<Vec<Wire<'a>>> {
    let mut inputs = op.inputs(Operation::stored)?;
    inputs.iter_mut().take(1).for_each(|choice| *choice = choice.reshape(&[]));
    Ok(inputs)
}

/// A composite op is a call of the subgraph that decomposes it.
pub(super) fn call(op: &Operation<'_>, field: u16) -> Result<()> {
    emit(
        op,
        "PartitionedCall",
        &op.inputs(Operation::stored)?,
        attrs! { "f" => callee(op, field)? },
    )
}

pub(super) fn branch(op: &Operation<'_>) -> Result<()> {
    let attrs = attrs! { "then_branch" => callee(op, 0)?, "else_branch" => callee(op, 1)? };
    emit(op, "If", &branch_inputs(op)?, attrs)
}

pub(super) fn case(op: &Operation<'_>) -> Result<()> {
    let branches = op.options.vector(0)?.into_iter().map(|index| op.scope.translator.callee(index));
    let attrs = attrs! { "branches" => branches.collect::<Result<Vec<_>>>()? };
    emit(op, "Case", &branch_inputs(op)?, attrs)
}

pub(super) fn repeat(op: &Operation<'_>) -> Result<()> {
    let translator = op.scope.translator;
    // To TensorFlow any tensor with elements is true, unless it is a scalar.
    let (condition, inputs) = (Builder::default(), op.inputs(Operation::stored)?);
    let arguments = Vec::from_iter(inputs.iter().map(|input| condition.argument(input.dtype)));
    let attrs = attrs! { "f" => callee(op, 0)?, "Tout" => [DType::Bool] };
    let goes_on = condition.op("PartitionedCall", &arguments, attrs).reshape(&[]);
    let condition =
        translator.define(condition.function("condition".into(), &arguments, &[goes_on])?);
    emit(op, "While", &inputs, attrs! { "cond" => condition, "body" => callee(op, 1)? })
}

pub(super) fn call_once(op: &Operation<'_>) -> Result<()> {
    callee(op, 0)?;
    op.scope.translator.initializers.borrow_mut().insert(op.options.int(0)? as usize);
    Ok(())
}

fn variable_name(handle: &Operator<'_>) -> Result<String> {
    Ok(format!("{}/{}", handle.options.text(0)?, handle.options.text(1)?))
}

/// A file does not say of what type a variable is, but what is read or assigned shows it.
pub(in super::super) fn variable_types(model: &Model<'_>) -> Result<FxHashMap<String, DType>> {
    let mut types = FxHashMap::default();
    for subgraph in &model.subgraphs {
        let mut names = FxHashMap::default();
        for operator in &subgraph.operators {
            let (handle, content) =
                match (&*name(operator), &operator.inputs[..], &operator.outputs[..]) {
                    ("VAR_HANDLE", _, &[handle]) => {
                        names.insert(handle, variable_name(operator)?);
                        continue;
                    }
                    ("READ_VARIABLE", &[Some(handle)], &[content]) => (handle, content),
                    ("ASSIGN_VARIABLE", &[Some(handle), Some(content)], _) => (handle, content),
                    _ => continue,
                };
            types.extend(names.remove(&handle).map(|name| (name, subgraph.tensors[content].dtype)));
        }
    }
    Ok(types)
}

pub(super) fn variable(op: &Operation<'_>) -> Result<()> {
    let name = variable_name(op.operator)?;
    let dtype = op.scope.translator.variables.get(&name).copied().unwrap_or(DType::F32);
    op.set_stored(0, op.scope.variable(name, dtype))
}

pub(super) fn read_variable(op: &Operation<'_>) -> Result<()> {
    op.set_stored(0, op.scope.read(op.stored(0)?, op.output(0)?.dtype))
}

pub(super) fn assign_variable(op: &Operation<'_>) -> Result<()> {
    op.scope.assign(op.stored(0)?, op.stored(1)?);
    Ok(())
}

/// Its keys and values are strings and int64, one way or the other.
pub(super) fn table(op: &Operation<'_>) -> Result<()> {
    let dtype =
        |field| super::super::tensor::element_type(op.options.scalar(field)?).map(|it| it.0);
    let name = format!("table_{}", op.options.int(0)?);
    let attrs =
        attrs! { "shared_name" => &*name, "key_dtype" => dtype(1)?, "value_dtype" => dtype(2)? };
    op.set_stored(0, op.builder.op("HashTableV2", &[], attrs))
}

pub(super) fn table_find(op: &Operation<'_>) -> Result<()> {
    let inputs = [op.stored(0)?, op.stored(1)?, op.stored(2)?.reshape(&[])];
    op.set_all(&op.emit("LookupTableFindV2", &inputs, attrs! {}), Operation::set_stored)
}

pub(super) fn table_size(op: &Operation<'_>) -> Result<()> {
    let size = op.emit("LookupTableSizeV2", &[op.stored(0)?], attrs! {});
    op.set_all(&size, |op, output, size| op.set_stored(output, size.reshape(&[1])))
}
