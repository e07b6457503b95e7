//! What each operator means, in TensorFlow's ops.

mod builtins;
mod custom;
mod detection;
mod flow;
mod layers;
mod math;
mod mediapipe;
mod recurrent;
mod stablehlo;

use std::borrow::Cow;

pub(super) use flow::variable_types;
use tenrec_core::Result;
use tenrec_ops::{AttrValue, Attrs};

use super::operation::Operation;
use super::quantized::{Activation, Scaled};
use super::schema::Operator;
use tenrec_graph::formula::Wire;

/// What nearly every file of operators needs.
mod prelude {
    pub(super) use tenrec_core::{DType, Result, Value, bail, ensure, err};
    pub(super) use tenrec_ops::{Attrs, attrs};

    pub(super) use super::super::operation::Operation;
    pub(super) use super::super::quantized::{Activation, Layer, Quantizer, Scaled};
    pub(super) use tenrec_graph::formula::{Builder, Wire};
}

/// How an operator is translated. The first four name the one op that does its work, and differ in
/// what that op gets of a quantized input.
#[derive(Clone, Copy)]
enum Meaning {
    /// The real numbers. Its results are rounded.
    Computes(&'static str, &'static [Detail]),
    /// The steps of its first input, since a factor there is the same factor in its result.
    Scales(&'static str, &'static [Detail]),
    /// Elements that it only picks or moves, so nothing is rounded.
    Moves(&'static str, &'static [Detail]),
    /// The stored integers.
    Raw(&'static str, &'static [Detail]),
    Formula(fn(&Operation<'_>) -> Result<()>),
    Missing,
}

/// Where an attr comes from, mostly by its field in the operator's options.
#[derive(Clone, Copy)]
enum Detail {
    Int(&'static str, u16),
    Long(&'static str, u16),
    Float(&'static str, u16),
    Flag(&'static str, u16),
    Ints(&'static str, u16),
    Floats(&'static str, u16),
    /// The field picks one of the words.
    Word(&'static str, u16, &'static [&'static str]),
    Always(&'static str),
    /// The field of the fused activation.
    Fused(u16),
    /// These inputs may have any shape of one element, where TensorFlow wants scalars.
    Scalars(&'static [usize]),
}

pub(super) fn name<'a>(operator: &'a Operator<'_>) -> Cow<'a, str> {
    match builtins::find(operator.code) {
        Some(("CUSTOM", _)) => (*operator.custom_name).into(),
        Some((name, _)) => name.into(),
        None => format!("BUILTIN_{}", operator.code).into(),
    }
}

pub(super) fn translate(op: &Operation<'_>) -> Result<()> {
    let meaning = builtins::find(op.operator.code).map_or(Meaning::Missing, |(_, meaning)| meaning);
    match meaning {
        Meaning::Computes(name, details) => {
            let (results, activation) = emit(op, name, details, op.inputs(Operation::real)?)?;
            op.set_all(&results, |op, output, x| op.set_activated(output, x, activation))
        }
        Meaning::Scales(name, details) => {
            let Scaled { steps, scales } = op.scaled(0)?;
            let others = (1..op.operator.inputs.len()).map(|input| op.stored(input));
            let inputs = [Ok(steps)].into_iter().chain(others).collect::<Result<_>>()?;
            op.set_all(&emit(op, name, details, inputs)?.0, |op, output, steps| {
                op.set_real(output, Scaled { steps, scales: scales.clone() })
            })
        }
        Meaning::Moves(name, details) => {
            moving(op, |inputs| Ok(emit(op, name, details, inputs)?.0))
        }
        Meaning::Raw(name, details) => {
            let (results, _) = emit(op, name, details, op.inputs(Operation::stored)?)?;
            op.set_all(&results, Operation::set_stored)
        }
        Meaning::Formula(formula) => formula(op),
        Meaning::Missing => missing(op, &name(op.operator)),
    }
}

/// Translates an operator whose results are elements of its inputs.
fn moving<'a>(
    op: &Operation<'a>,
    work: impl FnOnce(Vec<Wire<'a>>) -> Result<Vec<Wire<'a>>>,
) -> Result<()> {
    if op.keeps_quantization()? {
        op.set_all(&work(op.inputs(Operation::steps)?)?, Operation::set_steps)
    } else if op.output(0)?.dtype.is_float() {
        op.set_all(&work(op.inputs(Operation::real)?)?, Operation::set_stored)
    } else {
        op.set_all(&work(op.inputs(Operation::stored)?)?, Operation::set_stored)
    }
}

fn emit<'a>(
    op: &Operation<'a>,
    name: &str,
    details: &[Detail],
    mut inputs: Vec<Wire<'a>>,
) -> Result<(Vec<Wire<'a>>, Activation)> {
    let (mut attrs, mut activation, options) = (Attrs::default(), Activation::NONE, op.options);
    for &detail in details {
        let (attr, value): (_, AttrValue) = match detail {
            Detail::Int(attr, field) => (attr, options.int(field)?.into()),
            Detail::Long(attr, field) => (attr, options.scalar::<i64>(field)?.into()),
            Detail::Float(attr, field) => (attr, options.scalar::<f32>(field)?.into()),
            Detail::Flag(attr, field) => (attr, options.flag(field)?.into()),
            Detail::Ints(attr, field) => (attr, options.vector::<i32>(field)?.into()),
            Detail::Floats(attr, field) => (attr, options.vector::<f32>(field)?.into()),
            Detail::Word(attr, field, words) => {
                let word = words.get(usize::from(options.scalar::<u8>(field)?));
                (attr, word.copied().unwrap_or("unknown").into())
            }
            Detail::Always(attr) => (attr, true.into()),
            Detail::Fused(field) => {
                activation = op.activation(field)?;
                continue;
            }
            Detail::Scalars(positions) => {
                let chosen = inputs.iter_mut().enumerate().filter(|(at, _)| positions.contains(at));
                chosen.for_each(|(_, input)| *input = input.reshape(&[]));
                continue;
            }
        };
        attrs.set(attr, value);
    }
    Ok((op.emit(name, &inputs, attrs), activation))
}

/// Leaves a node of an op that does not exist, so that a run lists it along with all others.
fn missing(op: &Operation<'_>, name: &str) -> Result<()> {
    let is_taken = tenrec_ops::find(name).is_some();
    let name = if is_taken { format!("{name} (custom)") } else { name.into() };
    let inputs = op.inputs(Operation::stored)?;
    let node = op.builder.next_id();
    let results = op.builder.unchecked(&name, &inputs, Attrs::default(), &op.output_types());
    if results.is_empty() {
        op.scope.order(node, None);
    }
    op.scope.translator.missing.borrow_mut().insert(name);
    op.set_all(&results, Operation::set_stored)
}
