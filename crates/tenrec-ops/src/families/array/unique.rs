//! Ops whose output size depends on which elements are equal, or are zero.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::prelude::*;

const fn of_vector(name: &'static str, arguments: &'static str) -> Op {
    Op::new(name, arguments, "T: type; out_idx: {int32, int64} = int32")
        .infer(infer_unique)
        .host(unique)
}

const fn along_axis(name: &'static str, arguments: &'static str) -> Op {
    let attrs = "T: type; Taxis: {int32, int64} = int64; out_idx: {int32, int64} = int32";
    Op { attrs, ..of_vector(name, arguments) }
}

pub(super) const OPS: &[Op] = &[
    of_vector("Unique", "x: T -> y: T, idx: out_idx"),
    of_vector("UniqueWithCounts", "x: T -> y: T, idx: out_idx, count: out_idx"),
    along_axis("UniqueV2", "x: T, axis: Taxis -> y: T, idx: out_idx"),
    along_axis("UniqueWithCountsV2", "x: T, axis: Taxis -> y: T, idx: out_idx, count: out_idx"),
    of_vector("ListDiff", "x: T, y: T -> out: T, idx: out_idx")
        .infer(|cx| {
            cx.dims::<1>(0)?;
            cx.dims::<1>(1)?;
            Ok(smallvec![PartialShape::of_rank(1); 2])
        })
        .host(list_diff),
    Op::new("Where", "input: T -> index: int64", "T: {numbers, bool} = bool")
        .infer(|cx| cx.check_min_rank(0, 1).and_then(|()| infer::one([None, cx.shape(0).rank()])))
        .host(nonzero),
];

/// For each key the position of the first that equals it. `None` equals nothing.
fn first_equal<K: Hash + Eq>(keys: impl ExactSizeIterator<Item = Option<K>>) -> Result<Vec<usize>> {
    let (mut firsts, mut seen) = (try_with_capacity(keys.len())?, FxHashMap::default());
    for (at, key) in keys.enumerate() {
        seen.try_reserve(1).map_err(|_| err!(ResourceExhausted, "too many distinct elements"))?;
        firsts.push(key.map_or(at, |key| *seen.entry(key).or_insert(at)));
    }
    Ok(firsts)
}

/// For each element the position of the first that equals it.
fn first_equal_elements(x: &Value) -> Result<Vec<usize>> {
    let dtype = x.dtype();
    if dtype.is_opaque() {
        first_equal(x.strings()?.iter().map(Some))
    } else if dtype.is_float() || dtype.is_complex() {
        // Adding zero makes the two zeros one.
        let bits = |part: f64| (!part.is_nan()).then(|| (part + 0.0).to_bits());
        first_equal(x.to_complexes()?.iter().map(|z| bits(z.re).zip(bits(z.im))))
    } else {
        first_equal(x.to_i64s()?.into_iter().map(Some))
    }
}

/// The axis that the list `axes` names. Without one, the input must be a vector.
fn unique_axis(axes: Option<&Value>, rank: usize) -> Result<usize> {
    match axes.map(Value::to_i64s).transpose()?.unwrap_or_default()[..] {
        [] if rank == 1 => Ok(0),
        [] => bail!("without an axis 'x' must be a vector, but it has rank {rank}"),
        [axis] => axis_index(axis, rank),
        ref axes => bail!("'axis' must hold at most one axis, but is {axes:?}"),
    }
}

fn infer_unique(cx: &Infer<'_>) -> Result<Shapes> {
    let mut shapes: Shapes = smallvec![PartialShape::of_rank(1); cx.call.outputs.len()];
    let axes = cx.inputs.get(1).map(|axes| axes.value);
    if axes.is_some() {
        cx.dims::<1>(1)?;
        shapes[0] = sizes::of_rank(cx.shape(0).rank());
    }
    if let (Some(dims), None | Some(Some(_))) = (cx.shape(0).dims(), axes) {
        let axis = unique_axis(axes.flatten(), dims.len())?;
        shapes[0] = spliced(dims, axis..axis + 1, &[None]);
        shapes[1] = [dims[axis]].into();
    }
    Ok(shapes)
}

/// For each slice along `axis` the position of the first that equals it.
fn first_equal_slices(x: &Value, axis: usize) -> Result<Vec<usize>> {
    let (Axis { outer, len, inner }, elements) =
        (Axis::of(x.shape(), axis), first_equal_elements(x)?);
    match outer * inner {
        _ if elements.is_empty() => try_filled(0, len),
        1 => Ok(elements),
        size => {
            let mut slices = try_with_capacity(elements.len())?;
            for index in 0..len {
                slices.extend(elements.chunks(inner).skip(index).step_by(len).flatten());
            }
            first_equal::<&[usize]>(slices.chunks(size).map(Some))
        }
    }
}

fn unique(cx: &mut HostCall<'_>) -> Result<Values> {
    let (x, dtype) = (cx.input(0), cx.output_dtype(1));
    let axis = unique_axis(cx.inputs.get(1), x.shape().rank())?;
    let mut places = first_equal_slices(x, axis)?;
    let (mut kept, mut counts) = (Vec::new(), Vec::new());
    for at in 0..places.len() {
        if places[at] == at {
            places[at] = kept.len();
            kept.push(at);
            counts.push(0);
        } else {
            places[at] = places[places[at]];
        }
        counts[places[at]] += 1;
    }
    let distinct = if axis == 0 {
        x.take_rows(&kept)?
    } else {
        let (kept, axis) = (sizes::to_vector(DType::I64, &kept)?, Value::scalar(axis as i32)?);
        cx.run("GatherV2", smallvec![x.clone(), kept, axis])?
    };
    let mut outputs: Values = smallvec![distinct, sizes::to_vector(dtype, &places)?];
    if cx.call.outputs.len() > 2 {
        outputs.push(sizes::to_vector(dtype, &counts)?);
    }
    Ok(outputs)
}

fn list_diff(cx: &mut HostCall<'_>) -> Result<Values> {
    let [x, unwanted] = cx.args();
    let count = unwanted.count();
    let both = Value::joined(x.dtype(), [count + x.count()], &[unwanted.clone(), x.clone()])?;
    let firsts = first_equal_elements(&both)?;
    let kept: Vec<usize> = (0..x.count()).filter(|at| firsts[count + at] >= count).collect();
    Ok(smallvec![x.take_rows(&kept)?, sizes::to_vector(cx.output_dtype(1), &kept)?])
}

fn nonzero(cx: &mut HostCall<'_>) -> Result<Values> {
    let (x, shape) = (cx.input(0), cx.input(0).shape());
    let compared: Vec<u8>;
    let flags = if x.dtype() == DType::Bool {
        x.bytes()?
    } else {
        compared = x.to_complexes()?.iter().map(|z| (z.re != 0.0 || z.im != 0.0).into()).collect();
        &compared
    };
    let mut found = Vec::new();
    // Masks are mostly sparse, and a block of zeros takes one comparison to pass.
    for (start, block) in (0..).step_by(32).zip(flags.chunks(32)) {
        if block.iter().fold(0, |any, flag| any | flag) != 0 {
            found.try_reserve(32).map_err(|_| err!(ResourceExhausted, "too many are true"))?;
            found.extend((start..).zip(block).filter(|(_, flag)| **flag != 0).map(|(at, _)| at));
        }
    }
    let mut result = Value::zeros(DType::I64, [found.len(), shape.rank()])?;
    for (row, flat) in result.as_mut_slice::<i64>()?.chunks_mut(shape.rank()).zip(found) {
        sizes::unravel(flat, shape, row);
    }
    Ok(smallvec![result])
}
