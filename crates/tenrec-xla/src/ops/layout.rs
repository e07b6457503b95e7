//! Constants, and ops that only move elements.

use super::elementwise::widened;
use super::prelude::*;
use super::products;
use crate::operation::permutation;

pub(super) const OPS: &[Entry] = &[
    ("broadcast_in_dim_v1 dynamic_broadcast_in_dim_v1", "broadcast_dimensions", broadcast),
    ("concatenate_v1", "dimension", concatenate),
    ("constant_v1", "value", constant),
    ("dynamic_iota_v1 iota_v1", "iota_dimension", iota),
    ("dynamic_pad_v1", "", |cx| pad(cx, [2, 3, 4].map(|input| cx.size_input(input)))),
    ("dynamic_reshape_v1 reshape_v1", "", reshape),
    ("get_dimension_size_v1", "dimension", |cx| {
        let x = cx.input(0)?;
        cx.give([x.dim(cx.axis("dimension", x.rank())?)])
    }),
    ("pad_v1", "edge_padding_high edge_padding_low interior_padding", |cx| {
        let amounts = ["edge_padding_low", "edge_padding_high", "interior_padding"];
        pad(cx, amounts.map(|name| cx.list(name)))
    }),
    ("reverse_v1", "dimensions", |cx| {
        let [x] = cx.wholes()?;
        cx.give([x.cast(widened(x.dtype)).binary("ReverseV2", cx.list("dimensions")?)])
    }),
    ("transpose_v1", "permutation", transpose),
];

fn constant<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (shape, value) = cx.attribute("value")?.tensor()?;
    let is_scalar = value.shape().rank() == 0;
    let constant = cx.builder().constant(Ok(value));
    match is_scalar {
        true => cx.give_spread(constant, true, sizes::list(cx.builder(), &shape[..])),
        false => cx.give([constant]),
    }
}

/// Gives `x` axes of size 1 until it has `rank`, where its own come to be `axes`.
fn expanded<'a>(x: Wire<'a>, axes: &[usize], rank: usize) -> Wire<'a> {
    let new = (0..rank).filter(|axis| !axes.contains(axis));
    new.fold(transposed(x, &inverse(axes)), |x, axis| x.expand(axis as i32))
}

fn broadcast<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (x, dims) = (cx.input(0)?, cx.result_type(0)?.dims);
    let axes = cx.axes("broadcast_dimensions", dims.len())?;
    let core = if x.is_core_scalar { x.core } else { expanded(x.core, &axes, dims.len()) };
    cx.give_spread(core, x.is_core_scalar, cx.result_shape(1)?)
}

fn iota<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (declared, shape, builder) = (cx.result_type(0)?, cx.result_shape(0)?, cx.builder());
    let axis = cx.axis("iota_dimension", declared.dims.len())?;
    let line = builder.int(0).op("Range", &[sizes::item(shape, axis), builder.int(1)], attrs! {});
    cx.give_spread(expanded(line.cast(declared.dtype), &[axis], declared.dims.len()), false, shape)
}

fn reshape<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let (x, shape) = (cx.input(0)?, cx.result_shape(1)?);
    let only_item = x.items().filter(|items| items.len() == 1).map(|items| items[0]);
    if let Some(scalar) = only_item.or(x.is_core_scalar.then_some(x.core)) {
        return cx.give_spread(scalar, true, shape);
    }
    let x = x.whole();
    let source = x.made_by("Reshape").or_else(|| x.made_by("ExpandDims")).map_or(x, |it| it[0]);
    let has_shape = cx.translator.shapes.get(&source.output) == Some(&shape);
    cx.give([if has_shape { source } else { source.reshape_to(shape) }])
}

fn transpose<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let x = cx.input(0)?;
    let order = permutation(&cx.ints("permutation")?, x.rank())?;
    if let Some(product) = x.is_private.then(|| products::reordered(x.core, &order)).flatten() {
        return products::give_private(cx, product);
    }
    let core = if x.is_core_scalar { x.core } else { transposed(x.core, &order) };
    if x.spread.is_none() {
        return cx.give([core]);
    }
    let shape = Vec::from_iter(order.iter().map(|&axis| x.dim(axis)));
    cx.give_spread(core, x.is_core_scalar, sizes::vector(cx.builder(), &shape))
}

fn concatenate<'a>(cx: &mut Operation<'_, 'a>) -> Results<'a> {
    let axis = cx.axis("dimension", cx.input(0)?.rank())?;
    let items = cx.inputs.iter().map(Tensor::items).collect::<Option<Vec<_>>>();
    cx.give([match items.map(|items| items.concat()) {
        Some(items) if items.len() <= sizes::MAX_ITEMS => sizes::vector(cx.builder(), &items),
        _ => cx.builder().concat(&Vec::from_iter(cx.inputs.iter().map(Tensor::whole)), axis as i32),
    }])
}

fn pad<'a>(cx: &Operation<'_, 'a>, [low, high, interior]: [Result<Wire<'a>>; 3]) -> Results<'a> {
    let [x, fill] = cx.wholes()?;
    cx.give([x.op("TenrecPad", &[fill, low?, high?, interior?], attrs! {})])
}
