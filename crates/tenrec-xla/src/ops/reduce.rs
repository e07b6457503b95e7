//! Reductions over axes and over windows.

use tenrec_ops::{AttrValue, FunctionRef};

use super::indexing::squeezed;
use super::prelude::*;
use crate::outline::Outline;
use crate::spelling::Speller;

pub(super) const OPS: &[Entry] = &[
    ("map_v1", "", |cx| {
        let (body, arrays) = (cx.region(0)?, Vec::from_iter(cx.inputs.iter().map(Tensor::whole)));
        let (shape, results) =
            (cx.input(0)?.whole().unary("Shape"), cx.translator.run_on_arrays(body, &arrays)?);
        cx.give(results.into_iter().map(|result| result.binary("BroadcastTo", shape)))
    }),
    ("reduce_v1", "dimensions", reduce),
    (
        "reduce_window_v1",
        "base_dilations padding window_dilations window_dimensions window_strides",
        |cx| {
            let names = [
                "window_dimensions",
                "window_strides",
                "padding",
                "base_dilations",
                "window_dilations",
            ];
            let geometry =
                names.map(|name| cx.list(name)).into_iter().collect::<Result<Vec<_>>>()?;
            let results = over_windows(cx, cx.region(0)?, &geometry)?;
            cx.give(results)
        },
    ),
    ("select_and_scatter_v1", "padding window_dimensions window_strides", select_and_scatter),
];

/// The name of the op, if the region only applies one to its two arguments, in either order.
pub(super) fn plain_op(speller: Speller<'_>) -> Option<&str> {
    let (&[a, b], &[result]) = (&speller.region.arguments[..], &speller.region.results[..]) else {
        return None;
    };
    let (name, operands) = speller.source(result)?;
    (operands == [a, b] || operands == [b, a]).then_some(name)
}

/// Whether combining with `x` through `op` changes nothing.
fn is_identity(op: &str, x: Wire<'_>) -> bool {
    let Some(number) = x.value().and_then(|value| value.to_f64().ok()) else { return false };
    let end = 2f64.powi(8 * x.dtype.size() as i32);
    let (lowest, highest) = match x.dtype {
        DType::Bool => (0.0, 1.0),
        dtype if dtype.is_float() => (f64::NEG_INFINITY, f64::INFINITY),
        dtype if dtype.is_unsigned() => (0.0, end - 1.0),
        _ => (-end / 2.0, end / 2.0 - 1.0),
    };
    match op {
        "add" | "or" => number == 0.0,
        "multiply" => number == 1.0,
        "maximum" => number == lowest,
        "minimum" => number == highest,
        _ => op == "and" && x.dtype == DType::Bool && number == 1.0,
    }
}

/// The arrays and then the initial values, in the types of the results, which may be wider.
fn operands<'a>(cx: &Operation<'_, 'a>) -> Result<Vec<Wire<'a>>> {
    let count = cx.op.results.len().max(1);
    let operand = |at: usize| Ok(cx.input(at)?.whole().cast(cx.result_type(at % count)?.dtype));
    (0..2 * count).map(operand).collect()
}

fn reduce<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (first, body, builder) = (cx.input(0)?, cx.region(0)?, cx.builder());
    let (axes, operands) = (cx.axes("dimensions", first.rank())?, operands(cx)?);
    let (speller, listed) = (cx.speller(body), sizes::list(builder, &axes));
    if let (Some(op), &[x, initial]) = (plain_op(speller), &operands[..])
        && let Some(reduction) = reduction(op, x.dtype)
    {
        let total = x.binary(reduction, listed);
        return match is_identity(op, initial) {
            true => cx.give([total]),
            false => {
                cx.translator.run_on_arrays(body, &[initial, total]).and_then(|it| cx.give(it))
            }
        };
    }
    if let Some(found) = extreme(speller, &operands, listed) {
        return cx.give(found.map(|kept| squeezed(kept, axes.clone())));
    }
    let size = |axis: usize| if axes.contains(&axis) { first.dim(axis) } else { builder.int(1) };
    let window = sizes::vector(builder, &Vec::from_iter((0..first.rank()).map(size)));
    let (ones, zeros) =
        (builder.ints(&vec![1; first.rank()]), builder.ints(&vec![0; 2 * first.rank()]));
    let totals = over_windows(cx, body, &[window, ones, zeros, ones, ones])?;
    cx.give(totals.into_iter().map(|total| squeezed(total, axes.clone())))
}

fn reduction(op: &str, dtype: DType) -> Option<&'static str> {
    match (op, dtype) {
        ("add" | "or" | "maximum", DType::Bool) => Some("Any"),
        ("multiply" | "and" | "minimum", DType::Bool) => Some("All"),
        ("add", _) => Some("Sum"),
        ("multiply", _) => Some("Prod"),
        ("maximum", _) => Some("Max"),
        ("minimum", _) => Some("Min"),
        _ => None,
    }
}

/// JAX's `argmax` or `argmin`: the extreme, and the first position of it or of a NaN.
fn extreme<'a>(
    speller: Speller<'_>,
    operands: &[Wire<'a>],
    axes: Wire<'a>,
) -> Option<[Wire<'a>; 2]> {
    let (&[x, positions, initial, first], spelling) = (operands, speller.results()?) else {
        return None;
    };
    let (_, op) = [("GT", "maximum"), ("LT", "minimum")].into_iter().find(|(direction, _)| {
        let wins = format!("or({direction}(0,2),NE(0,0))");
        spelling == format!("select({wins},0,2);select(or({wins},and(EQ(0,2),LT(1,3))),1,3)")
    })?;
    let mut source = positions;
    while let Some(inputs) =
        ["BroadcastTo", "ExpandDims", "Cast"].iter().find_map(|it| source.made_by(it))
    {
        source = inputs[0];
    }
    let is_usual = is_identity(op, initial) && sizes::constant(first) == Some(0);
    source.made_by("Range").filter(|_| is_usual)?;
    let over_axes = |x: Wire<'a>, op| x.op(op, &[axes], attrs! { "keep_dims" => true });
    let best = over_axes(x, reduction(op, x.dtype)?);
    let is_best = x.binary("Equal", best).binary("LogicalOr", x.binary("NotEqual", x));
    let nowhere = sizes::scalar(x.builder, positions.dtype, i32::MAX.into());
    Some([best, over_axes(is_best.select(positions, nowhere), "Min")])
}

/// `geometry` is the last inputs of `TenrecReduceWindow`.
pub(super) fn over_windows<'a>(
    cx: &mut Operation<'_, 'a>,
    body: &'a Region<'a>,
    geometry: &[Wire<'a>],
) -> Result<Vec<Wire<'a>>> {
    let (operands, builder) = (operands(cx)?, cx.builder());
    let is_identity = plain_op(cx.speller(body)).is_some_and(|op| is_identity(op, operands[1]));
    let start = builder.next_id();
    let arguments = Vec::from_iter(operands.iter().map(|it| builder.argument(it.dtype)));
    let results = cx.translator.run_on_arrays(body, &arguments)?;
    let outline = [Outline { start, arguments, results, ..Outline::default() }];
    let is_closed = cx.translator.captures(&outline).is_empty();
    ensure!(is_closed, Unimplemented, "with a body that reads other tensors");
    let function = cx.translator.function(&outline[0], &[])?;
    let steps = function.body.nodes()[operands.len()..].iter().map(|node| {
        let operands = AttrValue::from_iter(node.inputs.iter().map(|input| input.node));
        FunctionRef { name: node.op.clone(), attrs: node.attrs.clone().with("operands", operands) }
    });
    let attrs = attrs! {
        "body" => AttrValue::from_iter(steps),
        "results" => AttrValue::from_iter(function.results.iter().map(|result| result.node)),
        "initial_is_identity" => is_identity,
        "T" => AttrValue::from_iter(operands[..operands.len() / 2].iter().map(|it| it.dtype)),
    };
    Ok(builder.node("TenrecReduceWindow", &[&operands, geometry].concat(), attrs).1)
}

/// The gradient of a window's maximum or minimum.
fn select_and_scatter<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let ([x, source, initial], builder) = (cx.wholes()?, cx.builder());
    let [select, scatter] = [cx.region(0)?, cx.region(1)?].map(|region| cx.speller(region));
    let x = match (select.results().as_deref(), plain_op(scatter)) {
        (Some("GE(0,1)"), Some("add" | "or")) => x,
        (Some("LE(0,1)"), Some("add" | "or")) => x.unary("Neg"),
        _ => bail!(Unimplemented, "other than the gradient of a maximum or minimum"),
    };
    let ones = builder.ints(&vec![1; cx.input(0)?.rank()]);
    let [sizes, strides, padding] =
        ["window_dimensions", "window_strides", "padding"].map(|it| cx.list(it));
    let inputs = [source.cast(x.dtype), sizes?, strides?, padding?, ones, ones];
    let sums = x.op("TenrecSelectAndScatter", &inputs, attrs! {});
    cx.give([if is_identity("add", initial) { sums } else { sums + initial.cast(x.dtype) }])
}
