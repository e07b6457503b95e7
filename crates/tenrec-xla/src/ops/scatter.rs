//! Scatters.

use tenrec_ops::Attrs;

use super::indexing::dimension_numbers;
use super::prelude::*;
use super::reduce::plain_op;
use crate::outline::Outline;

pub(super) const OPS: &[Entry] = &[
    (
        "scatter_v1",
        "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims \
         unique_indices update_window_dims",
        scatter,
    ),
    (
        "scatter_v2",
        "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
         scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices \
         update_window_dims",
        scatter,
    ),
];

fn scatter<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    ];
    let (numbers, speller) = (dimension_numbers(cx, names)?, cx.speller(cx.region(0)?));
    let [x, indices, updates] = cx.wholes()?;
    let is_bool = x.dtype == DType::Bool;
    let combiner = match (speller.results().as_deref(), plain_op(speller)) {
        (Some("1"), _) => "set",
        (Some("subtract(0,1)"), _) => "subtract",
        (_, Some("add" | "or")) if is_bool => "maximum",
        (_, Some("and")) if is_bool => "minimum",
        (_, Some(op @ ("add" | "multiply" | "minimum" | "maximum"))) => op,
        _ => return in_rounds(cx, numbers),
    };
    let [x, updates] = [x, updates].map(|it| if is_bool { it.cast(DType::U8) } else { it });
    cx.give([x.op("TenrecScatter", &[indices, updates], numbers.with("combiner", combiner))])
}

/// A scatter with any body. In each round of a loop, every element takes the first of its updates
/// that still waits.
fn in_rounds<'a>(cx: &mut Operation<'_, 'a>, numbers: Attrs) -> Results<'a> {
    let (count, builder, body) = (cx.op.results.len(), cx.builder(), cx.region(0)?);
    let (indices, grid) = (cx.input(count)?.whole(), cx.input(2 * count)?.whole());
    let wholes = Vec::from_iter(cx.inputs.iter().map(Tensor::whole));
    // Updates are numbered, and the number after the last stands for none.
    let (none, flat) = (grid.unary("Size"), |x: Wire<'a>| x.reshape(&[-1]));
    let all = builder.int(0).op("Range", &[none + 1.0, builder.int(1)], attrs! {});
    let (nowhere, grid_shape) =
        (wholes[0].unary("Shape").binary("Fill", none), grid.unary("Shape"));
    let firsts = |waiting: Wire<'a>| {
        let waiting = waiting.slice(0, -1).reshape_to(grid_shape);
        nowhere.op(
            "TenrecScatter",
            &[indices, waiting],
            numbers.clone().with("combiner", "minimum"),
        )
    };
    let initial = [&[all, firsts(all)], &wholes[..count]].concat();

    let start = builder.next_id();
    let arguments = Vec::from_iter(initial.iter().map(|it| builder.argument(it.dtype)));
    let (waiting, chosen, olds) = (arguments[0], arguments[1], &arguments[2..]);
    let has_update = chosen.binary("Less", none);
    let taken = wholes[count + 1..]
        .iter()
        .map(|&updates| flat(updates).gather(chosen.binary("Minimum", none - 1.0), 0, 0));
    let news =
        cx.translator.run_on_arrays(body, &Vec::from_iter(olds.iter().copied().chain(taken)))?;
    let done = flat(chosen).unary("Shape").binary("Fill", none);
    let waiting = waiting.op("TensorScatterUpdate", &[flat(chosen).expand(1), done], attrs! {});
    let mut results = vec![waiting, firsts(waiting)];
    results.extend(news.iter().zip(olds).map(|(&new, &old)| has_update.select(new, old)));
    let goes_on = flat(has_update).binary("Any", builder.int(0));
    let outline =
        |results| Outline { start, arguments: arguments.clone(), results, ..Outline::default() };
    let finals = cx.translator.repeat(&initial, [outline(vec![goes_on]), outline(results)])?;
    cx.give(finals.into_iter().skip(2))
}
