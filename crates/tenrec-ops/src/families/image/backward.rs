//! The gradient rules of resizing and cropping.

use crate::prelude::*;

/// The sizes of axes `from` to `to` of `x`.
fn sizes(x: Sym<'_>, from: i32, to: i32) -> Sym<'_> {
    x.shape().between(x.index(from), x.index(to))
}

pub(super) fn resize<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, op) = (f.inputs[0], format!("{}Grad", f.name));
    let dx = match f.name {
        "ResizeNearestNeighbor" => f.upstream.call(&op, &[sizes(x, 1, 3)], f.attrs.clone()),
        _ => {
            let has_no_rule = f.wanted[2..].contains(&true);
            ensure!(!has_no_rule, Unimplemented, "{} has a gradient for the images only", f.name);
            // The result is float32 for any images, and not every gradient op takes every type.
            let others = [&[x.cast(DType::F32)], &f.inputs[2..]].concat();
            f.upstream.call(&op, &others, f.attrs.clone().with("T", DType::F32))
        }
    };
    Ok(vec![x.dtype().is_float().then(|| dx.cast(x.dtype()))])
}

/// There is no op for it, but resizing an identity matrix gives the weights along one axis.
pub(super) fn resize_area<'a>(f: &Forward<'a>) -> Partials<'a> {
    let (x, up) = (f.inputs[0], f.upstream);
    let [rows, columns] = [1, 2].map(|axis| {
        let ([old, new], one) = ([x, up].map(|x| sizes(x, axis, axis + 1)), x.indices(&[1]));
        let joined = |first: Sym<'a>, rest: &[Sym<'a>]| {
            first.call("ConcatV2", &[rest, &[x.index(0)]].concat(), attrs! {})
        };
        let identity =
            old.with("Fill", up.number(1.0)).op("Diag").reshape(joined(one, &[old, one, old]));
        let weights =
            identity.call(f.name, &[joined(new, &[one])], f.attrs.clone().with("T", DType::F32));
        weights.reshape(joined(new, &[old]))
    });
    let along = |x: Sym<'a>, weights, equation: &str| {
        x.call("Einsum", &[weights], attrs! {"equation" => equation})
    };
    let dx = along(along(up, rows, "nyxc,yh->nhxc"), columns, "nhxc,xw->nhwc");
    Ok(vec![x.dtype().is_float().then(|| dx.cast(x.dtype()))])
}

pub(super) fn crop_and_resize<'a>(f: &Forward<'a>) -> Partials<'a> {
    let ([x, boxes, owners], up) = ([0, 1, 2].map(|input| f.inputs[input]), f.upstream);
    let of_images =
        || up.call("CropAndResizeGradImage", &[boxes, owners, x.shape()], f.attrs.clone());
    // The nearest pixel does not change with a small move of its box.
    let of_boxes = match f.attrs.str("method")? {
        "bilinear" => up.call("CropAndResizeGradBoxes", &[x, boxes, owners], attrs! {}),
        _ => boxes.op("ZerosLike"),
    };
    Ok(vec![x.dtype().is_float().then(of_images), Some(of_boxes)])
}

pub(super) fn adjust_contrast<'a>(f: &Forward<'a>) -> Partials<'a> {
    let ([x, factor], up) = ([f.inputs[0], f.inputs[1]], f.upstream);
    let means = x.call("Mean", &[x.indices(&[-3, -2])], attrs! {"keep_dims" => true});
    let of_factor = (up * (x - means)).summed_like(factor).cast(factor.dtype());
    Ok(vec![Some(up.with(f.name, factor)), Some(of_factor)])
}
