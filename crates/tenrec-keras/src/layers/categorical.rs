//! Layers that put values into bins, and the ways to encode those.

use tenrec_core::{DType, Result, Value, ensure, err};
use tenrec_ops::attrs;

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer("CategoryEncoding", "num_tokens|max_tokens output_mode", |cx| {
        encode(cx, cx.input()?, cx.get("num_tokens").count()?, cx.dtype())
    })
    .arguments("inputs count_weights"),
    layer("Discretization", "bin_boundaries num_bins epsilon output_mode", discretize)
        .weights("!summary?!bin_boundaries *"),
    layer("Hashing", "num_bins mask_value salt output_mode", |cx| {
        let (x, bins) = (cx.input()?, cx.get("num_bins").count()?);
        let ids = match cx.get("mask_value").given().filter(|_| bins > 1) {
            Some(mask) => {
                let ids = hash(cx, x, bins - 1)? + 1.0;
                x.op("Equal", &[mask.tensor_of(x.dtype())?]).select(ids.like(0.0), ids)
            }
            None => hash(cx, x, bins)?,
        };
        encode(cx, ids, bins, cx.dtype())
    }),
    layer("HashedCrossing", "num_bins output_mode", cross),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Int,
    OneHot,
    MultiHot,
    Count,
}

pub(super) fn encoding(cx: Call<'_>) -> Result<Encoding> {
    use Encoding::*;
    let names = ["int", "one_hot", "multi_hot", "binary", "count", "tf_idf"];
    Ok([Int, OneHot, MultiHot, MultiHot, Count, Count][cx.get("output_mode").choice(&names)?])
}

/// As `output_mode` says. An id of `depth` or more counts for nothing.
pub(super) fn encode<'a>(
    cx: Call<'a>,
    ids: Tensor<'a>,
    depth: i64,
    dtype: DType,
) -> Result<Tensor<'a>> {
    let (graph, encoding) = (cx.graph, encoding(cx)?);
    let ids = ids.cast(DType::I64).masked(None);
    Ok(match encoding {
        Encoding::Int => ids.cast(dtype),
        Encoding::OneHot => {
            let keeps_axis = cx.version().within(0..4)
                && matches!(cx.variant(), "CategoryEncoding" | "Discretization");
            let is_column = ids.rank() > 1 && ids.dim(-1) == Some(1);
            let ids = if is_column && !keeps_axis { ids.squeeze(&[-1]) } else { ids };
            ids.op(
                "OneHot",
                &[graph.int(depth), graph.number(dtype, 1.0), graph.number(dtype, 0.0)],
            )
        }
        _ => {
            let none = || Ok(graph.constant(Value::zeros(DType::F32, [0])));
            let weights = cx.get("count_weights").given().map_or_else(none, |it| it.tensor())?;
            let operands = [ids.like(depth as f64), weights];
            let attrs = attrs! { "binary_output" => encoding == Encoding::MultiHot };
            let sizes = (0..ids.rank() - 1).map(|axis| ids.size(axis)).chain([graph.int(depth)]);
            ids.op_with("DenseBincount", &operands, attrs)
                .with_sizes(&Vec::from_iter(sizes))
                .cast(dtype)
        }
    })
}

/// Numbers are hashed as their decimal text.
pub(super) fn hash<'a>(cx: Call<'a>, x: Tensor<'a>, bins: i64) -> Result<Tensor<'a>> {
    let text = if x.dtype() == DType::String { x } else { x.cast(DType::I64).map("AsString") };
    let attrs = attrs! { "num_buckets" => bins };
    let Some(salt) = cx.get("salt").given() else {
        return Ok(text.op_with("StringToHashBucketFast", &[], attrs));
    };
    let key = salt.value(DType::I64)?.to_i64s()?.into_iter().cycle().take(2);
    Ok(text.op_with("StringToHashBucketStrong", &[], attrs.with("key", Vec::from_iter(key))))
}

fn discretize(cx: Call<'_>) -> Result<Tensor<'_>> {
    let boundaries = match cx.layer.weight("summary") {
        Some(summary) => quantiles(&summary.value.to_f64s()?, cx.get("num_bins").count()?)?,
        None => cx.get("bin_boundaries").value(DType::F64)?.to_f64s()?,
    };
    let listed = Vec::from_iter(boundaries.iter().map(|&boundary| boundary as f32));
    let ids = cx.input()?.op_with("Bucketize", &[], attrs! { "boundaries" => listed });
    let dtype = match (cx.version().is_3(), encoding(cx)?) {
        (true, Encoding::Int) if cx.dtype().is_float() => DType::I32,
        (false, Encoding::Int) if cx.dtype().is_float() => DType::I64,
        _ => cx.dtype(),
    };
    encode(cx, ids, boundaries.len() as i64 + 1, dtype)
}

/// The boundaries that `adapt` found. Its summary has a row of values and one of their weights.
fn quantiles(summary: &[f64], bins: i64) -> Result<Vec<f64>> {
    let (values, weights) = summary.split_at(summary.len() / 2);
    let (_, all_but_last) = values.split_last().ok_or_else(|| err!("it was never adapted"))?;
    if (values.len() as i64) < bins {
        return Ok(all_but_last.to_vec());
    }
    let add = |sum: &mut f64, weight: &f64| {
        *sum += weight;
        Some(*sum)
    };
    let sums = Vec::from_iter(weights.iter().take(values.len()).scan(0.0, add));
    let quantile = |bin| {
        let wanted = sums[sums.len() - 1] * bin as f64 / bins as f64;
        let above = sums.partition_point(|&sum| sum < wanted).min(sums.len() - 1);
        let Some(below) = above.checked_sub(1) else { return values[0] };
        let share = (wanted - sums[below]) / (sums[above] - sums[below]);
        values[below] + share * (values[above] - values[below])
    };
    Ok((1..bins).map(quantile).collect())
}

fn cross(cx: Call<'_>) -> Result<Tensor<'_>> {
    /// The default of `tf.sparse.cross_hashed`.
    const HASH_KEY: i64 = 0xDE_CAFC_AFFE;
    let (inputs, bins) = (cx.inputs()?, cx.get("num_bins").count()?);
    let is_column = |x: &Tensor<'_>| x.rank() == 1 || x.rank() == 2 && x.dim(1) == Some(1);
    ensure!(inputs.iter().all(is_column), "each input must have one value for each sample");
    let column = |x: &Tensor<'_>| {
        let x = x.moved_to(cx.graph).reshape(&[-1, 1]);
        if x.dtype() == DType::String { x } else { x.cast(DType::I64) }
    };
    let attrs = attrs! {
        "hashed_output" => true,
        "num_buckets" => bins,
        "hash_key" => HASH_KEY,
        "out_type" => DType::I64,
        "internal_type" => DType::I64,
    };
    let columns = Vec::from_iter(inputs.iter().map(column));
    let ids = cx.graph.node("SparseCross", &[&[], &[], &[], &columns], attrs).output(1);
    encode(cx, ids.reshape_to(&inputs[0].sizes()), bins, cx.dtype())
}
