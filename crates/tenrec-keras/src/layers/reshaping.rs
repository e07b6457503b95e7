//! Layers that move, repeat, add or drop elements.

use tenrec_core::Result;

use super::image::resize;
use crate::Version;
use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::setting::Setting;
use crate::tensor::Tensor;

pub(super) const LAYERS: &[Definition] = &[
    layer("Flatten", "data_format", |cx| {
        let x = cx.input()?;
        let moves = cx.is_channels_first()? && x.rank() > 1;
        Ok(reshape(if moves { x.move_axis(1, -1) } else { x }, &[-1]))
    }),
    layer("Reshape", "target_shape", |cx| {
        // TensorFlow.js writes null for -1.
        let dim = |it: &Setting<'_>| it.given().map_or(Ok(-1), Setting::int);
        let dims = cx.get("target_shape").items().iter().map(dim).collect::<Result<Vec<_>>>()?;
        Ok(reshape(cx.input()?, &dims))
    }),
    layer("Permute", "dims", |cx| {
        Ok(cx.input()?.transpose(&[vec![0], cx.get("dims").ints()?].concat()))
    }),
    layer("RepeatVector", "n", |cx| Ok(cx.input()?.expand(1).tile(1, cx.get("n").count()?))),
    layer("ZeroPadding1D ZeroPadding2D ZeroPadding3D", "padding=1 data_format", |cx| {
        cx.channels_last(&|x| Ok(x.pad(1, &cx.get("padding").tuple(2 * cx.spatial_rank(x)?, 0)?)))
    }),
    layer("Cropping1D Cropping2D Cropping3D", "cropping data_format", |cx| {
        cx.channels_last(&|x| {
            let amounts = cx.get("cropping").tuple(2 * cx.spatial_rank(x)?, 0)?;
            let crop = |x, (axis, ends): (i64, &[i64])| {
                Tensor::slice(x, axis, ends[0], (ends[1] > 0).then_some(-ends[1]))
            };
            Ok((1..).zip(amounts.chunks(2)).fold(x, crop))
        })
    }),
    layer("UpSampling1D UpSampling2D UpSampling3D", "size=2 interpolation data_format", upsample),
];

/// Keeps the batch. A size of -1 is worked out here if it can be, for the layers that follow.
fn reshape<'a>(x: Tensor<'a>, dims: &[i64]) -> Tensor<'a> {
    let product = |a: Option<i64>, b: Option<i64>| a?.checked_mul(b?);
    let count = (1..x.rank()).map(|axis| x.dim(axis).map(|dim| dim as i64)).fold(Some(1), product);
    let given =
        dims.iter().map(|&dim| Some(dim)).filter(|&dim| dim != Some(-1)).fold(Some(1), product);
    let rest = count.zip(given).and_then(|(count, given)| count.checked_div(given));
    let rest = rest.filter(|&rest| i32::try_from(rest).is_ok()).unwrap_or(-1);
    let sizes = dims.iter().map(|&dim| x.graph.int(if dim == -1 { rest } else { dim }));
    x.reshape_to(&Vec::from_iter([x.size(0)].into_iter().chain(sizes)))
}

fn upsample(cx: Call<'_>) -> Result<Tensor<'_>> {
    cx.channels_last(&|x| {
        let factors = cx.get("size").tuple(cx.spatial_rank(x)?, 1)?;
        let &[height, width] = &factors[..] else {
            return Ok((1..).zip(factors).fold(x, |x, (axis, times)| x.repeat(axis, times)));
        };
        let size = [x.size(1) * height as f64, x.size(2) * width as f64];
        let method = cx.get("interpolation").given().map_or(Ok("nearest"), |it| it.text())?;
        // TensorFlow.js takes pixels to be at their corners.
        let method = if method == "bilinear" && cx.version() == Version::TensorFlowJs {
            "corners"
        } else {
            method
        };
        Ok(resize(x, size, method, false)?.cast(x.dtype()))
    })
}
