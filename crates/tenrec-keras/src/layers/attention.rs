//! Attention, with one head or several.

use tenrec_core::{DType, Result, ensure};

use super::activation::{hide, softmax, zero_hidden};
use super::dense::matmul;
use crate::call::Call;
use crate::definition::{Definition, branching};
use crate::ops::op;
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    branching(
        "MultiHeadAttention GroupedQueryAttention GroupQueryAttention",
        "num_heads|num_query_heads num_key_value_heads key_dim|head_dim value_dim use_bias=true \
         use_gate output_shape attention_axes sliding_window flash_attention query_shape key_shape \
         value_shape softmax_robust_masking",
        multi_head,
    )
    .arguments(
        "query value key query_mask value_mask key_mask attention_mask return_attention_scores \
         training use_causal_mask",
    )
    .weights(
        "query_dense/kernel query_dense/bias?use_bias key_dense/kernel key_dense/bias?use_bias \
         gate_dense/kernel?use_gate gate_dense/bias?use_gate?use_bias value_dense/kernel \
         value_dense/bias?use_bias output_dense/kernel output_dense/bias?use_bias",
    ),
    branching("Attention AdditiveAttention", "use_scale score_mode causal", single_head)
        .arguments("inputs mask training return_attention_scores use_causal_mask")
        .weights("scale?use_scale concat_score_weight?score_mode=concat"),
];

pub(super) const OPS: &[Definition] = &[op(
    "dotproductattention",
    "query key value bias mask scale is_causal flash_attention",
    dot_product,
)];

/// For each position of `query` and each of `value`, how far the first is past the second.
fn distances<'a>(query: Tensor<'a>, value: Tensor<'a>, axis: i64) -> Tensor<'a> {
    (query.size(axis).count_up().expand(1) - value.size(axis).count_up()).expand(0)
}

fn all_of<const N: usize>(masks: [Option<Tensor<'_>>; N]) -> Option<Tensor<'_>> {
    masks.into_iter().flatten().reduce(|a, b| a & b)
}

/// Multiplies the last `summed` axes of `x` with the first of a kernel, as one matrix product.
fn project<'a>(cx: Call<'a>, name: &str, x: Tensor<'a>, summed: i64) -> Result<Tensor<'a>> {
    let kernel = cx.weight(&format!("{name}_dense/kernel"))?;
    let rows = (0..summed).fold(1, |rows: i64, axis| rows.saturating_mul(kernel.fixed_dim(axis)));
    let flat = if summed == 2 { x.merge_axes(-2) } else { x.cast(kernel.dtype()) };
    let y = matmul(flat, kernel.reshape(&[rows, -1]));
    let y = cx.optional(&format!("{name}_dense/bias")).map_or(y, |bias| y + bias.reshape(&[-1]));
    Ok(y.regroup(-1, 1, &Vec::from_iter((summed..kernel.rank()).map(|axis| kernel.size(axis)))))
}

/// Gives keys or values as many heads as `query` has, where a group of its heads shares one.
fn heads_of<'a>(query: Tensor<'a>) -> impl Fn(Tensor<'a>) -> Tensor<'a> {
    move |x| x.repeat(-2, query.fixed_dim(-2) / x.fixed_dim(-2).max(1))
}

/// The axes are the batch, the position, the head and the features.
fn dot_product(cx: Call<'_>) -> Result<Tensor<'_>> {
    let query = cx.input()?;
    let [key, value] = [cx.get("key").tensor()?, cx.get("value").tensor()?].map(heads_of(query));
    let usual = || Ok(1.0 / (query.fixed_dim(-1) as f64).sqrt());
    let scale = cx.get("scale").given().map_or_else(usual, |it| it.float())?;
    let given = |name, dtype| cx.get(name).given().map(|it| it.tensor_of(dtype)).transpose();
    let scores = (query * scale).einsum("bthf,bshf->bhts", key);
    let scores = given("bias", scores.dtype())?.map_or(scores, |bias| scores + bias);
    let mask = all_of([
        given("mask", DType::Bool)?,
        cx.is("is_causal").then(|| distances(query, key, 1).against("GreaterEqual", 0.0)),
    ]);
    Ok(hide(scores, mask).map("Softmax").einsum("bhts,bshf->bthf", value))
}

fn multi_head(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (query, value) = (cx.input()?, cx.get("value").tensor()?);
    let key = cx.get("key").given().map_or(Ok(value), |key| key.tensor())?;
    let given = |name| cx.get(name).given().map(|it| it.tensor_of(DType::Bool)).transpose();
    let window = cx.get("sliding_window").given().map(|it| it.float()).transpose()?;
    let mask = all_of([
        given("query_mask")?.or(query.mask()).map(|mask| mask.expand(-1)),
        given("value_mask")?.or(value.mask()).map(|mask| mask.expand(-2)),
        given("key_mask")?.or(key.mask()).map(|mask| mask.expand(-2)),
        cx.is("use_causal_mask").then(|| distances(query, value, 1).against("GreaterEqual", 0.0)),
        window.map(|window| distances(query, value, 1).map("Abs").against("Less", window)),
        given("attention_mask")?,
    ]);

    let q = project(cx, "query", query, 1)?;
    let [k, v] = [project(cx, "key", key, 1)?, project(cx, "value", value, 1)?].map(heads_of(q));
    let (rank, listed) = (q.rank(), cx.get("attention_axes").given());
    let axes = listed.map_or(Ok(Vec::from_iter(1..rank - 2)), |axes| axes.axes(query))?;
    ensure!(rank <= 12 && !axes.contains(&(rank - 2)), "it cannot attend over these axes");
    // Capitals are positions of the key, where they differ from those of the query.
    let letters = |first: u8, axes: &mut dyn Iterator<Item = i64>| -> String {
        axes.map(|axis| char::from(first + axis as u8)).collect()
    };
    let target = letters(b'a', &mut (0..rank));
    let of_key = |axis| letters(if axes.contains(&axis) { b'A' } else { b'a' }, &mut (axis..=axis));
    let source: String = (0..rank).map(of_key).collect();
    let batch = letters(b'a', &mut (0..rank - 1).filter(|axis| !axes.contains(axis)));
    let [rows, columns] = [b'a', b'A'].map(|first| letters(first, &mut axes.iter().copied()));
    let pairs = format!("{batch}{rows}{columns}");

    let scale = 1.0 / cx.get("key_dim").float()?.sqrt();
    let scores = (q * scale).einsum(&format!("{target},{source}->{pairs}"), k);
    let (rank, count) = (scores.rank(), axes.len() as i64);
    let mask = mask.map(|mask| mask.expand_to(rank, -2 * count - 1));
    let weights = softmax(hide(scores, mask), &Vec::from_iter(rank - count..rank));
    // A query that may see nothing gets an even mix from Keras's fused attention, and else zeros.
    let drops = cx.get("dropout").float().is_ok_and(|rate| rate > 0.0);
    let is_fused = rank == 4 && !drops && !cx.is("return_attention_scores");
    let weights = zero_hidden(weights, mask.filter(|_| cx.version().since(10) && !is_fused));
    let mut mixed = weights.einsum(&format!("{pairs},{source}->{target}"), v);
    if cx.is("use_gate") {
        mixed = mixed * project(cx, "gate", query, 1)?.map("Sigmoid");
    }
    Ok(outputs(cx, project(cx, "output", mixed, 2)?.masked(query.mask()), weights))
}

fn outputs<'a>(cx: Call<'a>, y: Tensor<'a>, weights: Tensor<'a>) -> Vec<Tensor<'a>> {
    if cx.is("return_attention_scores") { vec![y, weights] } else { vec![y] }
}

fn single_head(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let ([query, value, key] | [query, value @ key]) = cx.inputs()?[..] else {
        return Err(cx.first().refusal());
    };
    let scaled = |x: Tensor<'_>, name| {
        let x = x.moved_to(cx.graph);
        cx.optional(name).map_or(x, |scale| x * scale)
    };
    let sums = || query.expand(-2) + key.expand(-3);
    let scores = match (cx.variant(), cx.get("score_mode").choice(&["dot", "concat"])?) {
        ("AdditiveAttention", _) => scaled(sums().map("Tanh"), "scale").reduce("Sum", &[-1], false),
        (_, 0) => scaled(query.op("BatchMatMulV2", &[key.move_axis(-1, -2)]), "scale"),
        _ => {
            let summed = scaled(sums(), "scale").map("Tanh").reduce("Sum", &[-1], false);
            scaled(summed, "concat_score_weight")
        }
    };
    let is_causal = cx.is("causal") || cx.is("use_causal_mask");
    let mask = all_of([
        cx.mask_of(1, value)?.map(|mask| mask.expand(-2)),
        is_causal.then(|| distances(query, value, -2).against("GreaterEqual", 0.0)),
    ]);
    let weights =
        zero_hidden(hide(scores, mask).map("Softmax"), mask.filter(|_| cx.version().since(16)));
    let (y, mask) = (weights.op("BatchMatMulV2", &[value]), cx.mask_of(0, query)?);
    Ok(outputs(cx, zero_hidden(y, mask.map(|mask| mask.expand(-1))).masked(mask), weights))
}
