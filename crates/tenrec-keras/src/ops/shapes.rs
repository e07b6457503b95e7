//! Operations that move or pick elements.

use tenrec_core::{DType, Result, ensure};
use tenrec_ops::attrs;

use super::{op, op_with_outputs, promoted};
use crate::call::Call;
use crate::definition::Definition;
use crate::layers::image::resized;
use crate::setting::Setting;
use crate::tensor::Tensor;

/// Of one split.
const MAX_PARTS: usize = 1 << 16;

pub(super) const OPS: &[Definition] = &[
    op("getitem", "x key|slice_spec", get_item),
    op("reshape", "x shape|newshape", |cx| with_shape(cx, "Reshape")),
    op("broadcastto", "x shape", |cx| with_shape(cx, "BroadcastTo")),
    op("shape", "x out_type", |cx| {
        Ok(cx.graph.stack(&cx.input()?.sizes(), 0).cast(cx.get("out_type").dtype_or(DType::I32)?))
    }),
    op("transpose", "x axes|perm", |cx| {
        let (x, order) = (cx.input()?, cx.get("axes").given());
        let order = order.map_or(Ok(Vec::from_iter((0..x.rank()).rev())), Setting::ints)?;
        Ok(x.transpose(&Vec::from_iter(order.into_iter().map(|axis| x.axis(axis)))))
    }),
    op("swapaxes", "x axis1 axis2", |cx| {
        let x = cx.input()?;
        let (a, b) = (x.axis(cx.get("axis1").int()?), x.axis(cx.get("axis2").int()?));
        let swapped = |axis| if axis == a || axis == b { a + b - axis } else { axis };
        Ok(x.transpose(&Vec::from_iter((0..x.rank()).map(swapped))))
    }),
    op("moveaxis", "x source destination", |cx| {
        let [from, to] = ["source", "destination"].map(|key| cx.get(key).tuple(1, i64::MIN));
        Ok(cx.input()?.move_axis(from?[0], to?[0]))
    }),
    op("expanddims", "x axis|dim", |cx| {
        let (x, mut axes) = (cx.input()?, cx.get("axis").ints()?);
        let rank = x.rank() + axes.len() as i64;
        axes.iter_mut().filter(|axis| **axis < 0).for_each(|axis| *axis += rank);
        Ok((0..rank).filter(|axis| axes.contains(axis)).fold(x, Tensor::expand))
    }),
    op("squeeze", "x axis|squeeze_dims", |cx| Ok(cx.input()?.squeeze(&cx.get("axis").ints()?))),
    op("flip reverse", "x axis", |cx| Ok(cx.input()?.reverse(&cx.get("axis").axes(cx.input()?)?))),
    op("concatenate concat", "x axis=0", |cx| {
        Ok(cx.graph.concat(&promoted(&cx.first().items())?, cx.get("axis").int()?).masked(None))
    }),
    op("stack", "x axis=0", |cx| {
        Ok(cx.graph.stack(&promoted(&cx.first().items())?, cx.get("axis").int()?))
    }),
    op_with_outputs("unstack", "x num axis=0", |cx| {
        let (x, axis) = (cx.input()?, cx.get("axis").int()?);
        let count = cx.get("num").given().map_or_else(|| Ok(x.fixed_dim(axis)), Setting::count)?;
        parts(count as usize, || {
            x.op_with("Unpack", &[], attrs! { "num" => count, "axis" => axis })
        })
    }),
    op_with_outputs("split", "x indices_or_sections num_or_size_splits axis=0", split),
    op("tile", "x repeats|multiples", |cx| {
        let (x, mut times) = (cx.input()?, cx.get("repeats").each_of(DType::I32)?);
        if let Some(computed) = cx.get("repeats").computed() {
            return Ok(x.op("Tile", &[computed]));
        }
        times.splice(..0, (times.len() as i64..x.rank()).map(|_| cx.graph.int(1)));
        let x = x.expand_to(times.len() as i64, 0);
        let sizes =
            Vec::from_iter(x.sizes().into_iter().zip(&times).map(|(size, &times)| size * times));
        Ok(x.op("Tile", &[cx.graph.stack(&times, 0)]).with_sizes(&sizes))
    }),
    op("repeat", "x repeats axis", |cx| {
        let (x, times) = (cx.input()?, cx.get("repeats").tuple(1, 1)?[0]);
        Ok(match cx.get("axis").given() {
            Some(axis) => x.repeat(axis.int()?, times),
            None => x.reshape(&[-1]).repeat(0, times),
        })
    }),
    op("pad", "x constant_values=0 paddings|pad_width mode", |cx| {
        let (x, given) = (cx.input()?, cx.get("paddings"));
        let amounts =
            given.tensor_of(DType::I32)?.op("BroadcastTo", &[cx.graph.ints(&[x.rank(), 2])]);
        let amounts = if given.items().len() as i64 == x.rank() {
            given.tensor_of(DType::I32)?
        } else {
            amounts
        };
        let modes = ["CONSTANT", "REFLECT", "SYMMETRIC"];
        Ok(match modes[cx.get("mode").choice(&modes)?] {
            "CONSTANT" => {
                x.op("PadV2", &[amounts, cx.get("constant_values").tensor_of(x.dtype())?])
            }
            mode => x.op_with("MirrorPad", &[amounts], attrs! { "mode" => mode }),
        })
    }),
    op("take gather", "x indices axis batch_dims=0 validate_indices", |cx| {
        let (given, batch) = (cx.get("axis").given(), cx.get("batch_dims").int()?);
        let x = if cx.variant() == "take" && given.is_none() {
            cx.input()?.reshape(&[-1])
        } else {
            cx.input()?
        };
        let (axis, at) =
            (given.map_or(Ok(batch), Setting::int)?, cx.get("indices").tensor_of(DType::I32)?);
        let at = at.against("Less", 0.0).select(at + x.size(axis), at);
        Ok(x.op_with("GatherV2", &[at, cx.graph.int(axis)], attrs! { "batch_dims" => batch }))
    }),
    op("slice", "x begin|start_indices size|shape", |cx| {
        let [begin, size] = ["begin", "size"].map(|key| cx.get(key).tensor_of(DType::I32));
        Ok(cx.input()?.op("Slice", &[begin?, size?]))
    }),
    op("zeroslike=ZerosLike oneslike=OnesLike", "x dtype", |cx| {
        Ok(cx.input()?.map(cx.variant()).cast(cx.get("dtype").dtype_or(cx.input()?.dtype())?))
    }),
    op("onehot", "x depth|num_classes axis=-1 dtype on_value=1 off_value=0", |cx| {
        let dtype = cx.get("dtype").dtype_or(DType::F32)?;
        let [on, off] = ["on_value", "off_value"].map(|key| cx.get(key).tensor_of(dtype));
        let operands = [cx.get("depth").tensor_of(DType::I32)?, on?, off?];
        let attrs = attrs! { "axis" => cx.get("axis").int()? };
        Ok(cx.first().tensor_of(DType::I64)?.op_with("OneHot", &operands, attrs))
    }),
    op("range", "start limit delta=1 dtype", |cx| {
        let dtype = cx.get("dtype").dtype_or(cx.first().natural_dtype())?;
        let (start, delta) = (cx.first().tensor_of(dtype)?, cx.get("delta").tensor_of(dtype)?);
        Ok(match cx.get("limit").given() {
            Some(limit) => start.op("Range", &[limit.tensor_of(dtype)?, delta]),
            None => start.like(0.0).op("Range", &[start, delta]),
        })
    }),
    op("depthtospace=DepthToSpace spacetodepth=SpaceToDepth", "x block_size data_format", |cx| {
        cx.get("data_format").choice(&["NHWC"])?;
        Ok(cx.input()?.op_with(
            cx.variant(),
            &[],
            attrs! { "block_size" => cx.get("block_size").int()? },
        ))
    }),
    op(
        "resize image.resize",
        "x size interpolation|method=\"bilinear\" antialias crop_to_aspect_ratio \
         pad_to_aspect_ratio fill_mode fill_value=0 data_format",
        |cx| {
            let size = cx.get("size").tensor_of(DType::I32)?;
            cx.channels_last(&|x| resized(cx, x, [element(size, 0), element(size, 1)]))
        },
    ),
];

/// Of a vector. One that was stacked from known sizes gives those back, which keeps shapes known.
fn element(vector: Tensor<'_>, index: i64) -> Tensor<'_> {
    let stacked = || {
        let graph = vector.graph.0.borrow().draft.graph().clone();
        let mut node = graph.node(vector.at.node).ok()?;
        while node.op == "Identity" {
            node = graph.node(node.inputs.first()?.node).ok()?;
        }
        let position = if index < 0 { index + node.inputs.len() as i64 } else { index };
        node.inputs.get(usize::try_from(position).ok()?).copied().filter(|_| node.op == "Pack")
    };
    let known = vector.graph.fact(vector.at, |fact| fact.value.as_ref()?.to_i64s().ok());
    match (stacked(), known.and_then(|known| known.get(usize::try_from(index).ok()?).copied())) {
        (Some(at), _) => Tensor { at, ..vector },
        (_, Some(number)) => vector.like(number as f64),
        _ => vector.pick(0, index),
    }
}

/// Applies an op whose second input is the shape of its result.
fn with_shape<'a>(cx: Call<'a>, op: &str) -> Result<Tensor<'a>> {
    let shape = cx.get("shape").tensor_of(DType::I32)?.expand_to(1, 0);
    let y = cx.input()?.op(op, &[shape]);
    Ok(y.with_sizes(&Vec::from_iter((0..y.rank()).map(|axis| element(shape, axis)))))
}

fn parts<'a>(count: usize, node: impl FnOnce() -> Tensor<'a>) -> Result<Vec<Tensor<'a>>> {
    ensure!(count <= MAX_PARTS, ResourceExhausted, "it has over {MAX_PARTS} outputs");
    let first = node();
    Ok((0..count).map(|index| first.output(index)).collect())
}

/// Keras lists where to cut, and TensorFlow how long the parts are.
fn split(cx: Call<'_>) -> Result<Vec<Tensor<'_>>> {
    let (x, axis, cuts) = (cx.input()?, cx.get("axis").int()?, cx.get("indices_or_sections"));
    let (how, dimension) =
        (cuts.given().unwrap_or(cx.get("num_or_size_splits")), cx.graph.int(axis));
    if !how.json.is_array() {
        let count = how.count()? as usize;
        return parts(count, || dimension.op_with("Split", &[x], attrs! { "num_split" => count }));
    }
    let listed = how.ints()?;
    if cuts.given().is_some() {
        let ends = listed.iter().copied().map(Some).chain([None]);
        let starts = [0].into_iter().chain(listed.iter().copied());
        return Ok(starts.zip(ends).map(|(start, end)| x.slice(axis, start, end)).collect());
    }
    let attrs = attrs! { "num_split" => listed.len() };
    parts(listed.len(), || x.op_with("SplitV", &[cx.graph.ints(&listed), dimension], attrs))
}

/// Python's subscript, with integers, slices, `None` and `...`.
fn get_item(cx: Call<'_>) -> Result<Tensor<'_>> {
    let (x, key) = (cx.input()?, cx.get("key"));
    if let (Ok(index), 1) = (key.int(), x.rank()) {
        return Ok(element(x, index));
    }
    if let Some(index) = key.computed().filter(|index| index.rank() > 0) {
        ensure!(index.dtype() != DType::Bool, Unimplemented, "a mask as an index is not supported");
        return Ok(x.gather(index, 0));
    }
    let items = if key.given().is_some() { key.items() } else { vec![key] };
    ensure!(items.len() < 32, "the subscript is too long");
    let [mut begin, mut end, mut strides] = [(); 3].map(|()| Vec::new());
    let [mut open_begin, mut open_end, mut ellipsis, mut new_axis, mut shrink] = [0i64; 5];
    for (position, item) in items.into_iter().enumerate() {
        let (bit, class) = (1 << position, item.member("class_name").text().unwrap_or_default());
        let slice = if class == "__slice__" { item.member("config") } else { item };
        let bound = |name, default| {
            slice
                .member(name)
                .given()
                .map_or(Ok(cx.graph.int(default)), |it| it.tensor_of(DType::I32))
        };
        let (mut first, mut last) = (bound("start", 0)?, bound("stop", 0)?);
        if item.given().is_none() {
            new_axis |= bit;
        } else if class == "__ellipsis__" {
            ellipsis |= bit;
        } else if slice.json.get("start").is_some() {
            open_begin |= if slice.json["start"].is_null() { bit } else { 0 };
            open_end |= if slice.json["stop"].is_null() { bit } else { 0 };
        } else {
            first = item.tensor_of(DType::I32)?;
            ensure!(first.rank() == 0, Unimplemented, "a list in a subscript is not supported");
            (last, shrink) = (first + 1.0, shrink | bit);
        }
        begin.push(first);
        end.push(last);
        strides.push(bound("step", 1)?);
    }
    let attrs = attrs! {
        "begin_mask" => open_begin,
        "end_mask" => open_end,
        "ellipsis_mask" => ellipsis,
        "new_axis_mask" => new_axis,
        "shrink_axis_mask" => shrink,
    };
    Ok(x.op_with("StridedSlice", &[begin, end, strides].map(|it| cx.graph.stack(&it, 0)), attrs))
}
