//! Pooling over windows, over whole axes, and to a given size.

use tenrec_core::Result;

use super::activation::zero_hidden;
use super::convolution::Window;
use crate::Version;
use crate::call::Call;
use crate::definition::{Definition, layer};
use crate::ops::op;
use crate::tensor::Tensor;

/// Windows of unequal sizes take a few nodes each.
const MAX_UNEVEN_WINDOWS: i64 = 1024;

pub(super) const LAYERS: &[Definition] = &[
    layer(
        "MaxPooling1D=MaxPool MaxPooling2D=MaxPool MaxPooling3D=MaxPool \
         AveragePooling1D=AvgPool AveragePooling2D=AvgPool AveragePooling3D=AvgPool",
        "pool_size=2 strides padding data_format",
        pool,
    ),
    layer(
        "GlobalMaxPooling1D=Max GlobalMaxPooling2D=Max GlobalMaxPooling3D=Max \
         GlobalAveragePooling1D=Mean GlobalAveragePooling2D=Mean GlobalAveragePooling3D=Mean",
        "data_format keepdims",
        global,
    ),
    layer(
        "AdaptiveMaxPooling1D=Max AdaptiveMaxPooling2D=Max AdaptiveMaxPooling3D=Max \
         AdaptiveAveragePooling1D=Mean AdaptiveAveragePooling2D=Mean AdaptiveAveragePooling3D=Mean",
        "output_size data_format",
        adaptive,
    ),
];

pub(super) const OPS: &[Definition] = &[op(
    "maxpool=MaxPool maxpool1d=MaxPool maxpool2d=MaxPool maxpool3d=MaxPool averagepool=AvgPool \
     avgpool=AvgPool avgpool1d=AvgPool avgpool2d=AvgPool avgpool3d=AvgPool",
    "x pool_size|ksize strides padding data_format",
    pool,
)];

fn pool(cx: Call<'_>) -> Result<Tensor<'_>> {
    cx.channels_last(&|x| {
        let (rank, size) = (cx.spatial_rank(x)?, cx.get("pool_size"));
        let strides = cx.get("strides").given().unwrap_or(size).spatial(rank)?;
        let is_same = cx.get("padding").choice(&["valid", "same"])? == 1;
        let window = Window { strides, ..Window::plain(rank, is_same) };
        let attrs = window.attrs().with("ksize", Window::spread(&size.spatial(rank)?));
        let op = format!("{}{}", cx.variant(), if rank == 3 { "3D" } else { "" });
        Ok(window.lower(window.lift(x, 1).op_with(&op, &[], attrs)))
    })
}

fn global(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, first, keeps_axes) =
        (cx.input()?, 1 + i64::from(cx.is_channels_first()?), cx.is("keepdims"));
    let axes = Vec::from_iter(first..first + cx.spatial_rank(x)? as i64);
    let heeds_mask =
        cx.layer.class == "GlobalAveragePooling1D" && cx.version() != Version::TensorFlowJs;
    Ok(match cx.mask()?.filter(|_| heeds_mask) {
        None => x.reduce(cx.variant(), &axes, keeps_axes),
        Some(mask) => {
            let mask = mask.expand(3 - first);
            let count = mask.cast(x.dtype()).reduce("Sum", &axes, keeps_axes);
            zero_hidden(x, Some(mask)).reduce("Sum", &axes, keeps_axes) / count
        }
    })
}

fn adaptive(cx: Call<'_>) -> Result<Tensor<'_>> {
    cx.channels_last(&|x| {
        let counts = cx.get("output_size").tuple(cx.spatial_rank(x)?, 1)?;
        (1..).zip(counts).try_fold(x, |x, (axis, count)| {
            cx.graph.check()?;
            if let Some(size) = x.dim(axis).map(|it| it as i64).filter(|it| it % count == 0) {
                let windows =
                    x.regroup(axis, 1, &[cx.graph.int(count), cx.graph.int(size / count)]);
                return Ok(windows.reduce(cx.variant(), &[axis + 1], false));
            }
            if count > MAX_UNEVEN_WINDOWS {
                return Err(cx.get("output_size").refusal());
            }
            let (at, whole) = (axis as usize, x.sizes());
            let edge = |index: i64, extra: i64| {
                (whole[at] * index as f64 + extra as f64).against("FloorDiv", count as f64)
            };
            let window = |index: i64| {
                let (mut corner, mut sizes) = (vec![cx.graph.int(0); whole.len()], whole.clone());
                corner[at] = edge(index, 0);
                sizes[at] = edge(index + 1, count - 1) - corner[at];
                x.window(&corner, &sizes).reduce(cx.variant(), &[axis], true)
            };
            Ok(cx.graph.concat(&Vec::from_iter((0..count).map(window)), axis))
        })
    })
}
