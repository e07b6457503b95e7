//! Ragged tensors as elements of a variant, which is how loops and lists carry them.

use std::any::Any;
use std::sync::Arc;

use super::ragged::{self, Ragged};
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "RaggedTensorToVariant",
        "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues \
         -> encoded_ragged: variant",
        "RAGGED_RANK: int >= 0; Tvalues: type; Tsplits: {int32, int64} = int64; \
         batched_input: bool",
    )
    .infer(|cx| {
        let (levels, is_batched) = (cx.inputs.len() - 1, cx.attrs.bool("batched_input")?);
        ragged::check(cx, levels)?;
        cx.check_min_rank(levels, is_batched.into())?;
        infer::one(PartialShape::of_rank(is_batched.into()))
    })
    .host(encode),
    Op::new(
        "RaggedTensorFromVariant",
        "encoded_ragged: variant \
         -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
        "input_ragged_rank: int >= -1; output_ragged_rank: int >= 0; Tvalues: type; \
         Tsplits: {int32, int64} = int64",
    )
    .infer(|cx| Ok(smallvec![PartialShape::of_rank(1); cx.call.outputs.len() - 1]))
    .host(decode),
];

impl Object for Ragged {
    fn describe(&self) -> String {
        "a ragged tensor".into()
    }
}

fn encode(cx: &mut HostCall<'_>) -> Result<Values> {
    let [splits @ .., values] = &cx.inputs[..] else { bail!(Internal, "too few inputs") };
    let whole = Ragged::read(splits, values)?;
    if !cx.attrs.bool("batched_input")? {
        return Ok(smallvec![Value::variant(whole)]);
    }
    let mut rows: Vec<Arc<dyn Object>> = try_with_capacity(whole.rows())?;
    for row in 0..whole.rows() {
        rows.push(Arc::new(if splits.is_empty() {
            Ragged { splits: Vec::new(), values: values.row(row)? }
        } else {
            let mut part = whole.take(std::iter::once(row..row + 1).collect())?;
            part.splits.remove(0);
            part
        }));
    }
    Ok(smallvec![Value::from_objects(DType::Variant, [rows.len()], rows)?])
}

/// The elements of `encoded`, each of which must have `levels` ragged axes and values of `dtype`.
fn parts(encoded: &Value, levels: usize, dtype: DType) -> Result<Vec<&Ragged>> {
    let mut parts = Vec::new();
    for object in encoded.objects()? {
        let any: &dyn Any = &**object;
        let Some(part @ Ragged { splits, values }) = any.downcast_ref() else {
            bail!("expected a ragged tensor, got {}", object.describe())
        };
        let (given, held) = (splits.len(), values.dtype());
        ensure!(given == levels, "an element has ragged rank {given}, but must have {levels}");
        ensure!(held == dtype, "an element holds {held}, but 'Tvalues' is {dtype}");
        parts.push(part);
    }
    Ok(parts)
}

/// The values of `parts` as one tensor. Their shapes must agree after the first `skipped` axes.
fn joined_values(parts: &[&Ragged], dtype: DType, rows: usize, skipped: usize) -> Result<Value> {
    let values: Vec<Value> = parts.iter().map(|part| part.values.clone()).collect();
    let mut slices = values.iter().map(|value| value.shape().get(skipped..));
    let slice = slices.next().unwrap_or(Some(&[]));
    let Some(slice) = slice.filter(|_| slices.all(|other| other == slice)) else {
        bail!("the elements' values must have rank {skipped} or more, and the same inner shape")
    };
    Value::joined(dtype, [&[rows], slice].concat(), &values)
}

fn decode(cx: &mut HostCall<'_>) -> Result<Values> {
    let (encoded, total) = (cx.input(0), cx.call.outputs.len() - 1);
    let (dtype, rank) = (cx.output_dtype(total), encoded.shape().rank());
    let levels = cx.attrs.size("input_ragged_rank").unwrap_or(total.saturating_sub(rank));
    let is_dense = (total, levels, rank) == (0, 0, 1);
    ensure!(
        is_dense || total.checked_sub(rank) == Some(levels),
        "'output_ragged_rank' is {total}, but must be the input's rank plus its ragged rank"
    );
    let parts = parts(encoded, levels, dtype)?;
    if rank == 0 {
        return parts[0].clone().into_outputs(cx);
    }
    if is_dense {
        return Ok(smallvec![joined_values(&parts, dtype, parts.len(), 0)?]);
    }
    let mut splits = ragged::uniform_splits(encoded.shape())?;
    splits.push(ragged::splits_of(parts.iter().map(|part| part.rows()))?);
    for level in 0..levels {
        let lengths = parts.iter().flat_map(|part| ragged::lengths(&part.splits[level]));
        splits.push(ragged::splits_of(lengths.collect::<Vec<_>>().into_iter())?);
    }
    let rows = splits.iter().flatten().next_back().copied().unwrap_or(0);
    Ragged { splits, values: joined_values(&parts, dtype, rows, 1)? }.into_outputs(cx)
}
