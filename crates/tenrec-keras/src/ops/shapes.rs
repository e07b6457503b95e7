//! Operations that move elements, or make a tensor of a given shape.

use tenrec_core::{DType, Result, ensure};
use tenrec_ops::attrs;

use super::{element, op, op_with_outputs, promoted};
use crate::call::Call;
use crate::definition::Definition;
use crate::setting::Setting;
use crate::tensor::Tensor;

/// Of one split.
const MAX_PARTS: usize = 1 << 16;

pub(super) const OPS: &[Definition] = &[
    op("reshape", "x shape|newshape", |cx| with_shape(cx, "Reshape")),
    op("broadcastto", "x shape", |cx| with_shape(cx, "BroadcastTo")),
    op("shape", "x out_type", |cx| {
        Ok(cx.graph.stack(&cx.input()?.sizes(), 0).cast(cx.get("out_type").dtype_or(DType::I32)?))
    }),
    op("size", "x out_type", |cx| {
        Ok(cx.input()?.map("Size").cast(cx.get("out_type").dtype_or(DType::I32)?))
    }),
    op("ensureshape", "x shape", |cx| Ok(cx.input()?.masked(None))),
    op("ravel", "x", |cx| Ok(cx.input()?.reshape(&[-1]))),
    op("batchflatten", "x", |cx| {
        let x = cx.input()?;
        Ok((2..x.rank()).fold(x.expand_to(2, 1), |x, _| x.merge_axes(1)))
    }),
    op("matrixtranspose", "x", |cx| Ok(cx.input()?.move_axis(-1, -2))),
    op("roll", "x shift axis", |cx| {
        let axes = cx.get("axis").given().ok_or_else(|| cx.get("axis").refusal())?.ints()?;
        let shifts = cx.get("shift").tuple(axes.len(), i64::MIN)?;
        Ok(cx.input()?.op("Roll", &[cx.graph.ints(&shifts), cx.graph.ints(&axes)]))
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
    op("concatenate concat", "x axis", |cx| {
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
    op("zeroslike=ZerosLike oneslike=OnesLike", "x dtype", |cx| {
        Ok(cx.input()?.map(cx.variant()).cast(cx.get("dtype").dtype_or(cx.input()?.dtype())?))
    }),
    op("fulllike", "x fill_value dtype", |cx| {
        let (x, dtype) = (cx.input()?, cx.get("dtype").dtype_or(cx.input()?.dtype())?);
        Ok(filled(cx.graph.stack(&x.sizes(), 0), cx.get("fill_value").tensor_of(dtype)?))
    }),
    op("fill", "dims value", |cx| {
        Ok(filled(cx.first().tensor_of(DType::I32)?, cx.get("value").tensor()?))
    }),
    op("zeros ones", "shape dtype", |cx| {
        let (dtype, number) = (cx.get("dtype").dtype_or(DType::F32)?, cx.variant() == "ones");
        Ok(filled(cx.first().tensor_of(DType::I32)?, cx.graph.number(dtype, number.into())))
    }),
    op("sequencemask", "x maxlen dtype", |cx| {
        let lengths = cx.first().tensor_of(DType::I32)?;
        let longest = || Ok(lengths.reshape(&[-1]).reduce("Max", &[0], false).map("Relu"));
        let length =
            cx.get("maxlen").given().map_or_else(longest, |it| it.tensor_of(DType::I32))?;
        let mask = length.count_up().op("Less", &[lengths.expand(-1)]);
        Ok(mask.cast(cx.get("dtype").dtype_or(DType::Bool)?))
    }),
    op("onehot", "x depth|num_classes axis=-1 dtype on_value off_value", |cx| {
        let given = ["on_value", "off_value"].map(|key| cx.get(key).given());
        let natural = given[0].or(given[1]).map_or(DType::F32, Setting::natural_dtype);
        let dtype = cx.get("dtype").dtype_or(natural)?;
        let [on, off] = [(given[0], 1.0), (given[1], 0.0)].map(|(given, usual)| {
            given.map_or_else(|| Ok(cx.graph.number(dtype, usual)), |it| it.tensor_of(dtype))
        });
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
];

/// Applies an op whose second input is the shape of its result.
fn with_shape<'a>(cx: Call<'a>, op: &str) -> Result<Tensor<'a>> {
    let shape = cx.get("shape").tensor_of(DType::I32)?.expand_to(1, 0);
    Ok(known_to_have(cx.input()?.op(op, &[shape]), shape))
}

fn filled<'a>(shape: Tensor<'a>, value: Tensor<'a>) -> Tensor<'a> {
    let shape = shape.expand_to(1, 0);
    known_to_have(shape.op("Fill", &[value]), shape)
}

fn known_to_have<'a>(y: Tensor<'a>, shape: Tensor<'a>) -> Tensor<'a> {
    y.with_sizes(&Vec::from_iter((0..y.rank()).map(|axis| element(shape, axis))))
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
