//! Ops whose output size depends on which elements are equal, or are zero.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use tenrec_core::Threads;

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
    seen.reserve(keys.len().min(1 << 15));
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
        first_equal_integers(x.to_i64s()?)
    }
}

/// Ids mostly come from a range that is small enough for a plain table.
fn first_equal_integers(numbers: Vec<i64>) -> Result<Vec<usize>> {
    let (low, high) = numbers.iter().fold((i64::MAX, i64::MIN), |(a, b), &x| (a.min(x), b.max(x)));
    if high.abs_diff(low) >= (4 * numbers.len() as u64).min(1 << 30) || numbers.len() >= 1 << 30 {
        return first_equal(numbers.into_iter().map(Some));
    }
    let mut firsts = try_filled(0u32, high.abs_diff(low) as usize + 1)?;
    numbers.iter().enumerate().rev().for_each(|(at, x)| firsts[(x - low) as usize] = at as u32);
    Ok(numbers.into_iter().map(|x| firsts[(x - low) as usize] as usize).collect())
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
    let flags = match x.dtype().is_complex() {
        true => cx.run("NotEqual", smallvec![x.clone(), Value::zeros(x.dtype(), [])?])?,
        false => cx.cast(x, DType::Bool)?,
    };
    let (flags, rank) = (flags.bytes()?, shape.rank());
    let ranges = || Threads::ranges(flags.len(), flags.len() / 8);
    let counts = cx.threads().map(ranges(), &|range| {
        let count = |block: &[u8]| block.iter().fold(0u8, |sum, &flag| sum + u8::from(flag != 0));
        Ok(flags[range].chunks(192).map(|block| usize::from(count(block))).sum::<usize>())
    })?;
    let mut result = Value::zeros(DType::I64, [counts.iter().sum(), rank])?;
    let mut rest = result.as_mut_slice::<i64>()?;
    let parts = ranges()
        .zip(counts)
        .filter_map(|(range, count)| Some((range, rest.split_off_mut(..count * rank)?)));
    cx.threads().map(parts, &|(range, rows)| {
        // The coordinates and the extent of the line along the last axis that the latest lay on.
        let (mut line, mut start, mut end) = (shape.to_i64s(), 0, 0);
        let mut rows = rows.chunks_exact_mut(rank);
        each_set(&flags[range.clone()], |at| {
            let (flat, Some([outer @ .., last])) = (range.start + at, rows.next()) else { return };
            if flat >= end {
                sizes::unravel(flat, shape, &mut line);
                start = flat - line[rank - 1] as usize;
                end = start + shape[rank - 1];
            }
            match outer {
                [] => {}
                [row] => *row = line[0],
                _ => outer.copy_from_slice(&line[..rank - 1]),
            }
            *last = (flat - start) as i64;
        });
        Ok(())
    })?;
    Ok(smallvec![result])
}

/// Visits the position of each flag that is not zero. They are packed into bits first, since a
/// branch for each flag would be mispredicted.
fn each_set(flags: &[u8], mut visit: impl FnMut(usize)) {
    const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (blocks, rest) = flags.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (start, block) in (0..).step_by(64).zip(blocks.iter().chain([&last])) {
        let mut bits = block.as_chunks().0.iter().rfold(0, |bits, &eight| {
            let word = u64::from_le_bytes(eight);
            let tops = (((word & LOW) + LOW) | word) & !LOW;
            bits << 8 | tops.wrapping_mul(0x0002_0408_1020_4081) >> 56
        });
        while bits != 0 {
            visit(start + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}
