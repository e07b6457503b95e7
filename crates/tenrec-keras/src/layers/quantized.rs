//! Kernels and embeddings that `model.quantize` may have made integers of. A kernel is turned
//! back into floats once, when the graph is compiled.

use tenrec_core::{DType, Result, ensure};

use crate::call::Call;
use crate::tensor::Tensor;

/// The product of `x` and the layer's kernel, which sums over `axes` of `x`. The kernel's `shape`
/// is needed only if it is packed.
pub(super) fn product<'a>(
    cx: Call<'a>,
    x: Tensor<'a>,
    axes: &[i64],
    shape: &dyn Fn() -> Result<Vec<i64>>,
    multiply: &dyn Fn(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Result<Tensor<'a>> {
    let kernel = cx.weight("kernel")?;
    let Some(scale) = cx.optional("kernel_scale") else { return Ok(multiply(x, kernel)) };
    let (is_int8, config) = (cx.get("quantization").json == "int8", cx.get("quantization_config"));
    let quantizer = config.member("config").member("activation_quantizer");
    let limit = match quantizer.given() {
        Some(_) if quantizer.member("class_name").json != "AbsMaxQuantizer" => {
            return Err(quantizer.refusal());
        }
        Some(_) => quantizer.member("config").member("value_range").tuple(2, i64::MIN)?.pop(),
        None => (is_int8 && config.given().is_none()).then_some(127),
    };
    let x = limit.map_or(x, |limit| {
        let step = x.like(limit as f64) / (x.map("Abs").reduce("Max", axes, true) + 1e-7);
        (x * step).map("Round") / step
    });
    if is_int8 {
        return Ok(multiply(x, kernel.cast(x.dtype())) / scale);
    }
    let columns = scale.fixed_dim(-1);
    let is_packed_so = kernel.fixed_dim(-1) == (columns + 1) / 2;
    ensure!(is_packed_so, Unimplemented, "int4 weights that are packed by row are not supported");
    let codes = unpack(kernel, columns, x.dtype());
    let kernel = match cx.stored("kernel_zero").zip(cx.stored("g_idx")) {
        Some((zero, blocks)) => dequantize(codes, scale, zero, blocks, 0),
        None => codes / scale,
    };
    Ok(multiply(x, kernel.reshape(&shape()?)))
}

/// Rows of the layer's embeddings.
pub(super) fn rows<'a>(cx: Call<'a>, ids: Tensor<'a>) -> Result<Tensor<'a>> {
    let rows = |name| cx.stored(name).map(|table| cx.layer.autocast(table.gather(ids, 0)));
    let Some(mut codes) = rows("embeddings") else { return cx.weight("embeddings") };
    let Some(scale) = rows("embeddings_scale") else { return Ok(codes) };
    if cx.get("quantization").json != "int8" {
        codes = unpack(codes, cx.get("output_dim").int()?, scale.dtype());
    }
    Ok(match rows("embeddings_zero").zip(cx.stored("g_idx")) {
        Some((zero, blocks)) => dequantize(codes, scale, zero, blocks, codes.axis(-1)),
        None => codes.cast(scale.dtype()) / scale.expand(-1),
    })
}

/// Each byte has two signed numbers along the last axis, the first in its low half.
fn unpack(bytes: Tensor<'_>, columns: i64, dtype: DType) -> Tensor<'_> {
    let bytes = bytes.cast(DType::I32);
    let halves = [(bytes + 8.0).against("FloorMod", 16.0) - 8.0, bytes.against("FloorDiv", 16.0)];
    bytes.graph.stack(&halves, -1).merge_axes(-2).slice(-1, 0, Some(columns)).cast(dtype)
}

/// `blocks` says for each position along `axis` which scale and zero it has.
fn dequantize<'a>(
    codes: Tensor<'a>,
    scale: Tensor<'a>,
    zero: Tensor<'a>,
    blocks: Tensor<'a>,
    axis: i64,
) -> Tensor<'a> {
    let blocks = blocks.cast(DType::I32);
    (codes - zero.cast(codes.dtype()).gather(blocks, axis)) * scale.gather(blocks, axis)
}
