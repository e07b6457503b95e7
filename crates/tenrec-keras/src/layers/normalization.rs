//! Normalization by stored statistics, and by those of the input.

use tenrec_core::{Result, ensure};
use tenrec_ops::attrs;

use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::ops::{op, op_with_outputs};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer(
        "BatchNormalization SyncBatchNormalization",
        "axis=-1 epsilon=0.001 center=true scale=true momentum synchronized fused renorm \
         renorm_clipping renorm_momentum virtual_batch_size",
        batch,
    )
    .weights(
        "gamma?scale beta?center !moving_mean !moving_variance \
         !moving_stddev?renorm !renorm_mean?renorm !renorm_stddev?renorm",
    )
    .passes_mask(),
    layer(
        "LayerNormalization",
        "axis=-1 epsilon=0.001 center=true scale=true rms_scaling",
        layer_norm,
    )
    .weights("gamma?scale gamma?!scale?rms_scaling beta?center?!rms_scaling")
    .passes_mask(),
    layer("GroupNormalization", "groups=32 axis=-1 epsilon=0.001 center=true scale=true", group)
        .weights("gamma?scale beta?center")
        .passes_mask(),
    layer("RMSNormalization", "axis=-1 epsilon=1e-6", |cx| rms(cx, Some(cx.weight("scale")?)))
        .weights("scale"),
    layer("UnitNormalization", "axis=-1", |cx| {
        let (x, axes) = input_and_axes(cx)?;
        Ok(x.unit(&axes, if cx.version().is_3() { 1e-24 } else { 1e-12 }).cast(cx.dtype()))
    })
    .passes_mask(),
    layer("Normalization", "axis mean variance invert", standardize)
        .weights("!mean?!mean !variance?!mean !count?!mean")
        .passes_mask_in_keras_3(),
    layer("Rescaling", "scale offset=0", |cx| {
        let [scale, offset] = ["scale", "offset"].map(|key| cx.get(key).tensor_of(cx.dtype()));
        Ok(cx.input()?.cast(cx.dtype()) * scale? + offset?)
    })
    .passes_mask_in_keras_3(),
];

pub(super) const OPS: &[Definition] = &[
    op("rmsnorm", "x scale axis=-1 epsilon=1e-7", |cx| {
        rms(cx, cx.get("scale").given().map(|it| it.tensor()).transpose()?)
    }),
    op_with_outputs("moments", "x axes shift keepdims|keep_dims", |cx| {
        let (x, axes) = (cx.input()?, cx.get("axes").axes(cx.input()?)?);
        let (mean, variance) = x.moments(&axes);
        Ok([mean, variance].map(|it| it.reduce("Sum", &axes, cx.is("keepdims"))).into())
    }),
    op("localresponsenormalization", "x depth_radius=5 bias=1 alpha=1 beta=0.5", |cx| {
        let mut attrs = attrs! { "depth_radius" => cx.get("depth_radius").int()? };
        for key in ["bias", "alpha", "beta"] {
            attrs.set(key, cx.get(key).float()? as f32);
        }
        Ok(cx.input()?.op_with("LRN", &[], attrs))
    }),
];

fn input_and_axes(cx: Call<'_>) -> Result<(Tensor<'_>, Vec<i64>)> {
    let x = cx.input()?.widened();
    Ok((x, cx.get("axis").axes(x)?))
}

/// `values`, of which there is one for each position along `axes` of `x`, shaped to broadcast.
fn aligned<'a>(values: Tensor<'a>, x: Tensor<'_>, axes: &[i64]) -> Tensor<'a> {
    let (values, rank) = (values.cast(x.dtype()), x.rank());
    if axes == [rank - 1] && values.rank() == 1 || values.shape().count() == Some(1) {
        return values.reshape(&[-1]);
    }
    let size = |axis| match axes {
        _ if !axes.contains(&axis) => 1,
        [_] => -1,
        _ => x.fixed_dim(axis),
    };
    values.reshape(&Vec::from_iter((0..rank).map(size)))
}

fn inverse_deviation<'a>(cx: Call<'_>, variance: Tensor<'a>) -> Result<Tensor<'a>> {
    Ok((variance + cx.get("epsilon").float()?).map("Rsqrt"))
}

/// Applies gamma and beta, as far as the layer has them.
fn affine<'a>(cx: Call<'a>, y: Tensor<'a>, axes: &[i64]) -> Tensor<'a> {
    let y = cx.stored("gamma").map_or(y, |gamma| y * aligned(gamma, y, axes));
    cx.stored("beta").map_or(y, |beta| y + aligned(beta, y, axes)).cast(cx.dtype())
}

fn batch(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, axes) = input_and_axes(cx)?;
    let weight = |name| cx.stored(name).map(|weight| aligned(weight, x, &axes));
    let (mean, variance) = match weight("moving_mean").zip(weight("moving_variance")) {
        Some(stored) if !(cx.is_training && cx.layer.is_trainable) => stored,
        _ => {
            let is_plain = !cx.is("renorm") && !cx.is("virtual_batch_size") && cx.mask()?.is_none();
            ensure!(is_plain, Unimplemented, "these settings are not supported with training=True");
            x.moments(&Vec::from_iter((0..x.rank()).filter(|axis| !axes.contains(axis))))
        }
    };
    let inverse = inverse_deviation(cx, variance)?;
    let scale = weight("gamma").map_or(inverse, |gamma| inverse * gamma);
    let shift = weight("beta").map_or_else(|| -mean * scale, |beta| beta - mean * scale);
    Ok((x * scale + shift).cast(cx.dtype()))
}

/// Keras lines `scale` up with the last axes, whichever are normalized.
fn rms<'a>(cx: Call<'a>, scale: Option<Tensor<'a>>) -> Result<Tensor<'a>> {
    let (x, axes) = input_and_axes(cx)?;
    let y = x * inverse_deviation(cx, x.map("Square").reduce("Mean", &axes, true))?;
    let dtype = cx.layer.policy.compute.unwrap_or(cx.input()?.dtype());
    Ok(scale.map_or(y, |scale| y * scale.cast(y.dtype())).cast(dtype))
}

fn layer_norm(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, axes) = input_and_axes(cx)?;
    let (mean, variance) = x.moments(&axes);
    let centred = if cx.is("rms_scaling") { x } else { x - mean };
    Ok(affine(cx, centred * inverse_deviation(cx, variance)?, &axes))
}

fn group(cx: Call<'_>) -> Result<Tensor<'_>> {
    let x = cx.input()?.widened();
    let is_unmasked = cx.version().is_3() || cx.mask()?.is_none();
    ensure!(is_unmasked, Unimplemented, "a mask is not supported here");
    let axis = x.axis(cx.get("axis").int()?);
    let channels = x.fixed_dim(axis);
    let groups =
        if cx.get("groups").json == -1 { channels.max(1) } else { cx.get("groups").count()? };
    let grouped = x.regroup(axis, 1, &[cx.graph.int(groups), cx.graph.int(channels / groups)]);
    let (mean, variance) =
        grouped.moments(&Vec::from_iter((1..=x.rank()).filter(|&it| it != axis)));
    let y = (grouped - mean) * inverse_deviation(cx, variance)?;
    Ok(affine(cx, y.reshape_to(&x.sizes()), &[axis]))
}

fn standardize(cx: Call<'_>) -> Result<Tensor<'_>> {
    let x = cx.input()?.cast(cx.dtype());
    let axes = cx.get("axis").given().map_or(Ok(Vec::new()), |axis| axis.axes(x))?;
    let statistic = |key| {
        let values = cx.stored(key).map_or_else(|| cx.get(key).tensor_of(x.dtype()), Ok)?;
        // Given values may leave out axes at the front, or have all those of the input.
        Ok::<_, tenrec_core::Error>(match axes.len().checked_sub(values.rank() as usize) {
            Some(skipped) => aligned(values, x, &axes[skipped..]),
            None => values.cast(x.dtype()),
        })
    };
    let (mean, deviation) = (statistic("mean")?, statistic("variance")?.map("Sqrt"));
    let deviation = deviation.against("Maximum", 1e-7);
    Ok(if cx.is("invert") { x * deviation + mean } else { (x - mean) / deviation })
}
