//! Custom calls, and the composites for which TensorFlow has an op.

use super::prelude::*;
use super::{elementwise, flow, matrices, random, reduce, sort};
use crate::bytecode::Attribute;

pub(super) const OPS: &[Entry] = &[(
    "custom_call_v1 custom_call_v2",
    "api_version backend_config call_target_name called_computations",
    custom_call,
)];

/// Older exports call these as `mhlo.NAME`, and newer ones have composites `chlo.NAME`.
const FUNCTIONS: &[(&str, &str)] = &[
    ("acos", "Acos"),
    ("acosh", "Acosh"),
    ("asin", "Asin"),
    ("asinh", "Asinh"),
    ("atanh", "Atanh"),
    ("cosh", "Cosh"),
    ("erf", "Erf"),
    ("erfc", "Erfc"),
    ("sinh", "Sinh"),
    ("tan", "Tan"),
];

fn function<'a>(cx: &Operation<'_, 'a>, name: &str) -> Option<Results<'a>> {
    let (_, op) = FUNCTIONS.iter().find(|(known, _)| *known == name)?;
    cx.input(0).ok()?.core.dtype.is_float().then(|| elementwise::function(cx, op))
}

/// `None` if its decomposition is the way to compute it.
pub(super) fn composite<'a>(cx: &Operation<'_, 'a>) -> Option<Results<'a>> {
    match cx.attribute("name").ok()?.str().ok()?.strip_prefix("chlo.")? {
        "top_k" => Some(top_k(cx, count(cx, cx.attribute("composite_attributes"), "k"))),
        name => function(cx, name),
    }
}

fn custom_call<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    match cx.attribute("call_target_name")?.str()? {
        "shape_assertion" => assert_shape(cx),
        "Sharding" | "LayoutConstraint" | "annotate_device_placement" => flow::pass_on(cx),
        "xla.sdy.FuncResultSharding" => flow::pass_on(cx),
        "mhlo.topk" => top_k(cx, count(cx, cx.attribute("mhlo.attributes"), "k")),
        "stablehlo.dynamic_top_k" => top_k(cx, cx.size_input(1)),
        "ApproxTopK" => best(cx, count(cx, settings(cx), "top_k")?),
        "stablehlo.dynamic_approx_top_k" => best(cx, cx.size_input(4)?),
        "stablehlo.dynamic_reduce_window" => {
            let inputs = [0, 1, 4, 2, 3].map(|at| cx.size_input(2 * cx.op.results.len() + at));
            let geometry = inputs.into_iter().collect::<Result<Vec<_>>>()?;
            let results = reduce::over_windows(cx, called(cx)?, &geometry)?;
            cx.give(results)
        }
        "stablehlo.dynamic_rng_bit_generator" => random::bits(cx),
        "tf.call_tf_function" => call_tensorflow(cx),
        target => match target.strip_prefix("mhlo.").and_then(|name| function(cx, name)) {
            Some(results) => results,
            None => matrices::routine(cx, target),
        },
    }
}

/// The dictionary that a custom call passes to its target.
pub(super) fn settings<'a>(cx: &Operation<'_, 'a>) -> Result<Attribute<'a, 'a>> {
    cx.attribute("mhlo.backend_config").or_else(|_| cx.attribute("backend_config"))
}

fn count<'a>(
    cx: &Operation<'_, 'a>,
    dictionary: Result<Attribute<'_, '_>>,
    key: &str,
) -> Result<Wire<'a>> {
    Ok(sizes::scalar(cx.builder(), DType::I32, dictionary?.get(key)?.int()?))
}

fn called<'a>(cx: &Operation<'_, 'a>) -> Result<&'a Region<'a>> {
    cx.translator.module.function(cx.attribute("called_computations")?.first()?.str()?)
}

fn top_k<'a>(cx: &Operation<'_, 'a>, count: Result<Wire<'a>>) -> Results<'a> {
    let [x] = cx.wholes()?;
    let x = if x.dtype == DType::Bool { x.cast(DType::U8) } else { x };
    cx.give(cx.builder().outputs::<2>("TopKV2", &[x, count?], attrs! {}))
}

/// The exact answer meets every target for recall.
fn best<'a>(cx: &mut Operation<'_, 'a>, count: Wire<'a>) -> Results<'a> {
    let (arrays, axis) = (cx.wholes::<2>()?, settings(cx)?.get("reduction_dim")?.int()?);
    // Without its last step it gives more than it is asked for.
    let declared = cx.result_type(0)?.dims.get(axis as usize).copied().flatten();
    let count = declared.map_or(count, |size| cx.builder().int(size as i32));
    let results = sort::sorted(cx, &arrays, called(cx)?, axis, Some(count))?;
    cx.give(results)
}

fn assert_shape<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    if !cx.translator.call.attrs.strs("disabled_checks")?.contains(&"shape_assertions") {
        let attrs = attrs! { "message" => cx.attribute("error_message")?.str()? };
        let inputs = Vec::from_iter(cx.inputs.iter().map(Tensor::whole));
        let check = cx.builder().node("TenrecShapeAssertion", &inputs, attrs).0;
        cx.translator.effects.push(check);
    }
    Ok(Vec::new())
}

/// What `jax2tf.call_tf` makes: a call of one of the functions that the node lists.
fn call_tensorflow<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let index = cx.attribute("tf.backend_config")?.get("called_index")?.int()?;
    let functions = cx.translator.call.attrs.functions("function_list")?;
    let &function = functions.get(index as usize).ok_or_else(|| damaged("it calls no function"))?;
    let types =
        (0..cx.op.results.len()).map(|at| cx.result_type(at)).collect::<Result<Vec<_>>>()?;
    let tokens = usize::from(types.first().is_some_and(|first| first.is_token));
    let inputs = Vec::from_iter(cx.inputs.iter().map(Tensor::whole));
    let (token, inputs) = inputs.split_at(tokens.min(inputs.len()));
    let dtypes = Vec::from_iter(types[tokens..].iter().map(|it| it.dtype));
    let attrs = attrs! { "f" => function.clone(), "Tout" => dtypes };
    let results = cx.translator.effect("StatefulPartitionedCall", inputs, attrs);
    cx.give(token.iter().copied().chain(results))
}
