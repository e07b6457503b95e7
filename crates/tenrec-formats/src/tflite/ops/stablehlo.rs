//! What the converter leaves of a JAX program's gathers, scatters, pads and windows.

use tenrec_ops::FunctionRef;

use super::prelude::*;
use super::{missing, name};

fn numbers<'a>(op: &Operation<'a>, numbers: &[i64]) -> Wire<'a> {
    // What int32 cannot hold is too large for any tensor, and is refused as such.
    let clamped = numbers.iter().map(|&it| it.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    op.builder.ints(&Vec::from_iter(clamped))
}

/// The list in `field`, or else `default` so many times for each axis of the input.
fn list<'a>(op: &Operation<'a>, field: u16, [default, times]: [i64; 2]) -> Result<Wire<'a>> {
    let (given, len) =
        (op.options.vector::<i64>(field)?, op.input(0)?.shape.rank() * times as usize);
    Ok(numbers(op, &if given.is_empty() { vec![default; len] } else { given }))
}

/// A build without `XlaCallModule` lacks these ops too.
fn emit<'a>(op: &Operation<'a>, ours: &str, inputs: &[Wire<'a>], attrs: Attrs) -> Result<()> {
    if tenrec_ops::find(ours).is_none() {
        return missing(op, &name(op.operator));
    }
    op.set_all(&op.builder.node(ours, inputs, attrs).1, Operation::set_stored)
}

/// From the fields of the window's axes, the collapsed ones, the map, and the indices' own axis.
fn dimension_numbers(op: &Operation<'_>, first: u16) -> Result<Attrs> {
    let list = |field| op.options.vector::<i64>(first + field);
    Ok(attrs! {
        "window_dims" => list(0)?, "collapsed_dims" => list(1)?, "index_map" => list(2)?,
        "index_vector_dim" => op.options.scalar::<i64>(first + 3)?
    })
}

/// The one operator of the subgraph in `field`, without a prefix. Like LiteRT, Tenrec knows no
/// longer bodies. One without any gives its second argument.
fn body(op: &Operation<'_>, field: u16) -> Result<Option<String>> {
    let index = usize::try_from(op.options.int(field)?).ok();
    let subgraph = index.and_then(|index| op.scope.translator.model.subgraphs.get(index));
    let subgraph = subgraph.ok_or_else(|| err!("its body is no subgraph"))?;
    let reads_both = |inputs: &[Option<usize>]| {
        inputs.len() == 2 && subgraph.inputs.iter().all(|&input| inputs.contains(&Some(input)))
    };
    match (&subgraph.inputs[..], &subgraph.operators[..]) {
        (&[_, second], []) if subgraph.outputs == [second] => Ok(None),
        ([_, _], [only]) if reads_both(&only.inputs) && only.outputs == subgraph.outputs => {
            Ok(Some(name(only).trim_start_matches("STABLEHLO_").to_owned()))
        }
        _ => bail!(Unimplemented, "its body must be one operator on its two arguments"),
    }
}

pub(super) fn gather(op: &Operation<'_>) -> Result<()> {
    let inputs = [op.stored(0)?, op.stored(1)?, list(op, 4, [1, 1])?];
    emit(op, "TenrecGather", &inputs, dimension_numbers(op, 0)?)
}

pub(super) fn scatter(op: &Operation<'_>) -> Result<()> {
    let combiner = match body(op, 6)?.as_deref() {
        None => "set",
        Some("ADD") => "add",
        Some("MULTIPLY" | "MUL") => "multiply",
        Some("MINIMUM") => "minimum",
        Some("MAXIMUM") => "maximum",
        Some(other) => bail!(Unimplemented, "Tenrec cannot scatter with {other}"),
    };
    let attrs = dimension_numbers(op, 1)?.with("combiner", combiner);
    emit(op, "TenrecScatter", &op.inputs(Operation::stored)?, attrs)
}

pub(super) fn pad(op: &Operation<'_>) -> Result<()> {
    let [low, high, interior] = [0, 1, 2].map(|field| list(op, field, [0, 1]));
    let inputs = [op.stored(0)?, op.stored(1)?.reshape(&[]), low?, high?, interior?];
    emit(op, "TenrecPad", &inputs, attrs! {})
}

pub(super) fn dilate(op: &Operation<'_>) -> Result<()> {
    let steps = op.stored(1)?.cast(DType::I32);
    let none = steps.unary("ZerosLike");
    let inputs = [op.stored(0)?, op.stored(2)?.reshape(&[]), none, none, steps - 1.0];
    emit(op, "TenrecPad", &inputs, attrs! {})
}

/// `window` is its sizes, strides and padding, and the dilations of the input and of itself.
fn reduce<'a>(op: &Operation<'a>, reduction: &str, window: [Wire<'a>; 5]) -> Result<()> {
    let (x, initial) = (op.stored(0)?, op.stored(1)?.reshape(&[]));
    let (ours, attrs) = match reduction {
        "ADD" => ("AddV2", attrs! { "T" => x.dtype }),
        "MULTIPLY" | "MUL" => ("Mul", attrs! { "T" => x.dtype }),
        "MINIMUM" => ("Minimum", attrs! { "T" => x.dtype }),
        "MAXIMUM" => ("Maximum", attrs! { "T" => x.dtype }),
        "LOGICAL_AND" | "AND" => ("LogicalAnd", attrs! {}),
        "LOGICAL_OR" | "OR" => ("LogicalOr", attrs! {}),
        other => bail!(Unimplemented, "Tenrec cannot reduce a window with {other}"),
    };
    let step = FunctionRef { name: ours.into(), attrs: attrs.with("operands", [0, 1]) };
    let attrs = attrs! { "T" => [x.dtype], "body" => vec![step], "results" => [2] };
    emit(op, "TenrecReduceWindow", &[&[x, initial], &window[..]].concat(), attrs)
}

pub(super) fn reduce_window(op: &Operation<'_>) -> Result<()> {
    let [sizes, strides, spread, dilations] = [0, 1, 2, 3].map(|field| list(op, field, [1, 1]));
    let window = [sizes?, strides?, list(op, 4, [0, 2])?, spread?, dilations?];
    reduce(op, body(op, 5)?.as_deref().unwrap_or("nothing"), window)
}

/// LiteRT's own form, whose window is in its inputs.
pub(super) fn plain_reduce_window(op: &Operation<'_>) -> Result<()> {
    let reductions = ["nothing", "ADD", "MUL", "MINIMUM", "MAXIMUM", "AND", "OR"];
    let reduction = reductions.get(op.options.int(0)? as usize).unwrap_or(&reductions[0]);
    let [sizes, strides, dilations] =
        [2, 3, 4].map(|at| op.stored(at).map(|it| it.cast(DType::I32)));
    let rank = op.input(0)?.shape.rank();
    let [padding, spread] = [vec![0; 2 * rank], vec![1; rank]].map(|it| numbers(op, &it));
    reduce(op, reduction, [sizes?, strides?, padding, spread, dilations?])
}
