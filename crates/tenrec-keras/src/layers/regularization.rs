//! Layers that do nothing outside training, and masking.

use tenrec_core::{DType, Result};
use tenrec_ops::attrs;

use super::activation::zero_hidden;
use crate::call::Call;
use crate::definition::{Definition, branching, layer};
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    branching("Identity", "", |cx| {
        let kept =
            |x: Tensor<'_>| x.moved_to(cx.graph).masked(x.mask().filter(|_| cx.version().is_3()));
        Ok(cx.inputs()?.into_iter().map(kept).collect())
    }),
    branching("ActivityRegularization", "l1 l2", |cx| cx.inputs()),
    layer("Dropout", "rate noise_shape", dropout).passes_mask(),
    layer(
        "SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout \
         GaussianNoise StochasticDepth",
        "*",
        unchanged,
    )
    .passes_mask(),
    layer(
        "AugMix CutMix MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration \
         RandomColorJitter RandomContrast RandomElasticTransform RandomErasing RandomFlip \
         RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective \
         RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear \
         RandomTranslation RandomWidth RandomZoom Equalization Solarization",
        "*",
        |cx| Ok(unchanged(cx)?.cast(cx.dtype())),
    ),
    layer("Masking", "mask_value=0", |cx| {
        let x = cx.input()?;
        let mask = x.against("NotEqual", cx.get("mask_value").float()?).reduce("Any", &[-1], false);
        Ok(zero_hidden(x, Some(mask.expand(-1))).masked(Some(mask)))
    }),
];

fn unchanged(cx: Call<'_>) -> Result<Tensor<'_>> {
    cx.refuse_training(true)?;
    cx.input()
}

/// Some models ask for dropout in inference too, to sample their uncertainty.
fn dropout(cx: Call<'_>) -> Result<Tensor<'_>> {
    let x = cx.input()?;
    if !cx.is_training {
        return Ok(x);
    }
    let (rate, mut sizes) = (cx.get("rate").float()?, x.sizes());
    for (size, given) in sizes.iter_mut().zip(cx.get("noise_shape").items()) {
        *size = given.given().map_or(Ok(*size), |given| given.tensor_of(DType::I32))?;
    }
    let noise =
        cx.graph.stack(&sizes, 0).op_with("RandomUniform", &[], attrs! { "dtype" => DType::F32 });
    let is_kept = noise.with_sizes(&sizes).against("GreaterEqual", rate);
    Ok(zero_hidden(x / (1.0 - rate), Some(is_kept)))
}
