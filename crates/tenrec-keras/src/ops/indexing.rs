//! Operations that pick elements, or put them in order.

use tenrec_core::{DType, Result, ensure};
use tenrec_ops::attrs;

use super::op;
use crate::call::Call;
use crate::definition::Definition;
use crate::setting::Setting;
use crate::tensor::Tensor;

pub(super) const OPS: &[Definition] = &[
    op("getitem", "x key|slice_spec", get_item),
    op("take gather", "x indices axis batch_dims=0 validate_indices", |cx| {
        let (given, batch) = (cx.get("axis").given(), cx.get("batch_dims").int()?);
        let x = if cx.variant() == "take" && given.is_none() {
            cx.input()?.reshape(&[-1])
        } else {
            cx.input()?
        };
        let (axis, at) =
            (given.map_or(Ok(batch), Setting::int)?, cx.get("indices").tensor_of(DType::I32)?);
        let at = at.against("Less", 0.0).select(at + x.size(axis), at);
        Ok(x.op_with("GatherV2", &[at, cx.graph.int(axis)], attrs! { "batch_dims" => batch }))
    }),
    op("slice", "x begin|start_indices size|shape", |cx| {
        let [begin, size] = ["begin", "size"].map(|key| cx.get(key).tensor_of(DType::I32));
        Ok(cx.input()?.op("Slice", &[begin?, size?]))
    }),
    op("gathernd", "x indices batch_dims=0 bad_indices_policy", |cx| {
        cx.get("bad_indices_policy").choice(&["", "DEFAULT", "ERROR"])?;
        ensure!(cx.get("batch_dims").int()? == 0, Unimplemented, "batch_dims is not supported");
        Ok(cx.input()?.op("GatherNd", &[cx.get("indices").tensor_of(DType::I32)?]))
    }),
    op("takealongaxis", "x indices axis", |cx| {
        let (axis, at) = (cx.get("axis").int()?, cx.get("indices").tensor_of(DType::I32)?);
        let (x, at) = (cx.input()?.move_axis(axis, -1), at.move_axis(axis, -1));
        let sizes = [&x.sizes()[..x.axis(-1) as usize], &[at.size(-1)]].concat();
        let at = at.op("BroadcastTo", &[cx.graph.stack(&sizes, 0)]).with_sizes(&sizes);
        let at = at.against("Less", 0.0).select(at + x.size(-1), at);
        let attrs = attrs! { "batch_dims" => x.axis(-1) };
        Ok(x.op_with("GatherV2", &[at, cx.graph.int(x.axis(-1))], attrs).move_axis(-1, axis))
    }),
    op("sort argsort", "x axis direction stable", sort),
    op("bandpart", "x num_lower num_upper", |cx| {
        let [lower, upper] = ["num_lower", "num_upper"].map(|it| cx.get(it).tensor_of(DType::I64));
        Ok(cx.input()?.op("MatrixBandPart", &[lower?, upper?]))
    }),
    op("tril=LessEqual triu=GreaterEqual", "x k=0", |cx| {
        let x = cx.input()?;
        let diagonals = x.size(-1).count_up() - x.size(-2).count_up().expand(1);
        Ok(diagonals.against(cx.variant(), cx.get("k").float()?).select(x, x.like(0.0)))
    }),
];

fn sort(cx: Call<'_>) -> Result<Tensor<'_>> {
    // No axis means the flattened tensor to Keras 3, and the last axis to TensorFlow.
    let (x, given) = (cx.input()?, cx.get("axis").given());
    let x = if cx.version().is_3() && given.is_none() { x.reshape(&[-1]) } else { x };
    let axis = given.map_or(Ok(-1), Setting::int)?;
    let is_rising = cx.get("direction").choice(&["ASCENDING", "DESCENDING"])? == 0;
    // Inverting the bits turns the order of integers around, where negating may overflow.
    let flip = if x.dtype().is_float() { "Neg" } else { "Invert" };
    let turned = |x| if is_rising { Tensor::map(x, flip) } else { x };
    let top = turned(x.move_axis(axis, -1)).op("TopKV2", &[x.size(axis)]);
    Ok(if cx.variant() == "sort" { turned(top) } else { top.output(1) }.move_axis(-1, axis))
}

/// Of a vector. One that was stacked from known sizes gives those back, which keeps shapes known.
pub(crate) fn element(vector: Tensor<'_>, index: i64) -> Tensor<'_> {
    let stacked = || {
        let graph = vector.graph.0.borrow().draft.graph().clone();
        let mut node = graph.node(vector.at.node).ok()?;
        while node.op == "Identity" {
            node = graph.node(node.inputs.first()?.node).ok()?;
        }
        let position = if index < 0 { index + node.inputs.len() as i64 } else { index };
        node.inputs.get(usize::try_from(position).ok()?).copied().filter(|_| node.op == "Pack")
    };
    let known = vector.graph.fact(vector.at, |fact| fact.value.as_ref()?.to_i64s().ok());
    match (stacked(), known.and_then(|known| known.get(usize::try_from(index).ok()?).copied())) {
        (Some(at), _) => Tensor { at, ..vector },
        (_, Some(number)) => vector.like(number as f64),
        _ => vector.pick(0, index),
    }
}

/// Python's subscript, with integers, slices, `None` and `...`.
fn get_item(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, key) = (cx.input()?, cx.get("key"));
    if let (Ok(index), 1) = (key.int(), x.rank()) {
        return Ok(element(x, index));
    }
    if let Some(index) = key.computed().filter(|index| index.rank() > 0) {
        ensure!(index.dtype() != DType::Bool, Unimplemented, "a mask as an index is not supported");
        return Ok(x.gather(index, 0));
    }
    let items = if key.given().is_some() { key.items() } else { vec![key] };
    ensure!(items.len() < 32, "the subscript is too long");
    let [mut begin, mut end, mut strides] = [(); 3].map(|()| Vec::new());
    let [mut open_begin, mut open_end, mut ellipsis, mut new_axis, mut shrink] = [0i64; 5];
    for (position, item) in items.into_iter().enumerate() {
        let (bit, class) = (1 << position, item.member("class_name").text().unwrap_or_default());
        let slice = if class == "__slice__" { item.member("config") } else { item };
        let bound = |name, default| {
            slice
                .member(name)
                .given()
                .map_or(Ok(cx.graph.int(default)), |it| it.tensor_of(DType::I32))
        };
        let (mut first, mut last) = (bound("start", 0)?, bound("stop", 0)?);
        if item.given().is_none() {
            new_axis |= bit;
        } else if class == "__ellipsis__" {
            ellipsis |= bit;
        } else if slice.json.get("start").is_some() {
            open_begin |= if slice.json["start"].is_null() { bit } else { 0 };
            open_end |= if slice.json["stop"].is_null() { bit } else { 0 };
        } else {
            first = item.tensor_of(DType::I32)?;
            ensure!(first.rank() == 0, Unimplemented, "a list in a subscript is not supported");
            (last, shrink) = (first + 1.0, shrink | bit);
        }
        begin.push(first);
        end.push(last);
        strides.push(bound("step", 1)?);
    }
    let attrs = attrs! {
        "begin_mask" => open_begin,
        "end_mask" => open_end,
        "ellipsis_mask" => ellipsis,
        "new_axis_mask" => new_axis,
        "shrink_axis_mask" => shrink,
    };
    Ok(x.op_with("StridedSlice", &[begin, end, strides].map(|it| cx.graph.stack(&it, 0)), attrs))
}
