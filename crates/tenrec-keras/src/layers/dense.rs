//! Products with a kernel, and embeddings.

use tenrec_core::{DType, Result, ensure};

use super::quantized;
use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer("Dense", "units activation use_bias=true quantization_config", dense)
        .weights(
            "kernel bias?use_bias !kernel_scale?quantization \
             !kernel_zero?quantization=int4_blocks !g_idx?quantization=int4_blocks",
        )
        .parts("activation")
        .passes_mask(),
    layer("EinsumDense", "equation output_shape activation bias_axes quantization_config", einsum)
        .weights(
            "kernel bias?bias_axes !kernel_scale?quantization \
             !kernel_zero?quantization=int4_blocks !g_idx?quantization=int4_blocks",
        )
        .parts("activation"),
    layer("TernaryDense", "units activation use_bias=true threshold", ternary)
        .weights("kernel bias?use_bias")
        .passes_mask(),
    layer("Embedding", "input_dim output_dim mask_zero sparse quantization_config", embedding)
        .weights(
            "embeddings !embeddings_scale?quantization !embeddings_zero?quantization=int4_blocks \
         !g_idx?quantization=int4_blocks",
        ),
    layer(
        "ReversibleEmbedding",
        "input_dim output_dim mask_zero tie_weights reverse_dtype logit_soft_cap",
        reversible,
    )
    .arguments("inputs reverse")
    .weights("embeddings reverse_embeddings?!tie_weights"),
    // These two belong to `keras.applications`.
    layer("LayerScale", "init_values projection_dim", |cx| Ok(cx.input()? * cx.weight("gamma")?))
        .weights("gamma"),
    layer("CustomScaleLayer", "scale", |cx| match cx.inputs()?[..] {
        [x, branch] => Ok(x + branch * cx.get("scale").float()?),
        _ => Err(cx.first().refusal()),
    }),
];

/// The product along the last axis of `x`.
pub(super) fn matmul<'a>(x: Tensor<'a>, kernel: Tensor<'_>) -> Tensor<'a> {
    x.op(if x.rank() == 2 { "MatMul" } else { "BatchMatMulV2" }, &[kernel])
}

/// An input of integers is converted, as Keras does.
fn float_input(cx: Call<'_>) -> Result<Tensor<'_>> {
    Ok(cx.input()?.cast(cx.dtype()))
}

fn dense(cx: Call<'_>) -> Result<Tensor<'_>> {
    let x = float_input(cx)?;
    let shape = || Ok(vec![x.fixed_dim(-1), cx.get("units").int()?]);
    let y = quantized::product(cx, x, &[-1], &shape, &|x, kernel| matmul(x, kernel))?;
    cx.check_size("units", y, -1)?;
    cx.finish(y)
}

fn einsum(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, equation) = (float_input(cx)?, cx.get("equation").text()?.replace(' ', ""));
    let terms = Vec::from_iter(equation.split([',', '-', '>']).filter(|term| !term.is_empty()));
    let [input, kernel, output] = terms[..] else { return Err(cx.get("equation").refusal()) };
    // Where an ellipsis comes first, letters are counted from the back.
    let axis = |term: &str, letter| {
        let (at, letters) = (term.trim_matches('.').find(letter)?, term.trim_matches('.').len());
        Some(at as i64 - if term.starts_with('.') { letters as i64 } else { 0 })
    };
    let summed = input.chars().filter(|&letter| letter != '.' && !output.contains(letter));
    let summed = Vec::from_iter(summed.filter_map(|letter| axis(input, letter)));
    let shape = || {
        let stated = cx.get("output_shape").items();
        let size = |letter| match (axis(input, letter), output.trim_matches('.').rfind(letter)) {
            (Some(axis), _) => Ok(x.fixed_dim(axis)),
            (_, at) => {
                let from_back = at.map(|at| output.trim_matches('.').len() - 1 - at);
                let size = from_back.and_then(|index| stated.iter().rev().nth(index));
                size.ok_or_else(|| cx.get("output_shape").refusal())?.int()
            }
        };
        kernel.chars().map(size).collect()
    };
    let y = quantized::product(cx, x, &summed, &shape, &|x, kernel| x.einsum(&equation, kernel))?;
    cx.finish(y)
}

fn ternary(cx: Call<'_>) -> Result<Tensor<'_>> {
    let kernel = cx.weight("kernel")?;
    let (size, given) = (kernel.map("Abs"), cx.get("threshold").given());
    let mean = size.reduce("Mean", &[0, 1], false);
    let threshold = given.map_or(Ok(mean * 0.5), |given| given.tensor_of(mean.dtype()))?;
    let signs = kernel.map("Sign") * size.op("Greater", &[threshold]).cast(mean.dtype());
    let y = matmul(float_input(cx)?, kernel + (signs - kernel).map("StopGradient"));
    cx.finish(if given.is_some() { y } else { y * mean })
}

fn embedding(cx: Call<'_>) -> Result<Tensor<'_>> {
    let x = cx.input()?;
    let ids = if x.dtype() == DType::I64 { x } else { x.cast(DType::I32) };
    // Keras 3 counts a negative id from the end.
    let ids = match cx.version().is_3() {
        true => ids.against("Less", 0.0).select(ids + cx.get("input_dim").float()?, ids),
        false => ids,
    };
    let y = quantized::rows(cx, ids)?;
    cx.check_size("output_dim", y, -1)?;
    Ok(y.masked(cx.is("mask_zero").then(|| x.against("NotEqual", 0.0))))
}

fn reversible(cx: Call<'_>) -> Result<Tensor<'_>> {
    if !cx.is("reverse") {
        return embedding(cx);
    }
    let table = cx.weight("embeddings")?;
    ensure!(table.dtype().is_float(), Unimplemented, "it cannot be quantized");
    let kernel = cx.optional("reverse_embeddings").unwrap_or_else(|| table.transpose(&[1, 0]));
    let dtype = cx.get("reverse_dtype").dtype_or(cx.dtype())?;
    let logits = matmul(cx.input()?.cast(dtype), kernel.cast(dtype));
    let cap = cx.get("logit_soft_cap").given().map(|cap| cap.float()).transpose()?;
    Ok(cap.map_or(logits, |cap| (logits / cap).map("Tanh") * cap))
}
