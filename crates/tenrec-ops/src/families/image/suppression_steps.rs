//! Non-maximum suppression as primitives, for a detector that wants a few boxes in a fixed shape.
//! Each step picks the best box that is left, and strikes out those that it covers.

use super::suppression::{check_iou_threshold, is_padded};
use crate::Emitter;
use crate::prelude::*;

/// Each takes its own launches, so more are left to the host.
const MOST_BOXES: usize = 32;
/// The runtime would not keep a plan with a longer table of their places.
const MOST_CANDIDATES: usize = 16_000;

pub(super) fn lower(cx: &mut Lower<'_>) -> Result<()> {
    let ([boxes, scores], limit) = (cx.args(), cx.int(2)? as usize);
    let (most_overlap, least_score) = (cx.value(3)?.to_f64()?, cx.value(4)?.to_f64()?);
    let count = cx.count(scores);
    let suits = is_padded(cx.attrs)
        && cx.dtype(boxes) == DType::F32
        && (1..=MOST_CANDIDATES).contains(&count)
        && (1..=MOST_BOXES).contains(&limit);
    ensure!(suits, Unimplemented, "the host suppresses these boxes");
    check_iou_threshold(most_overlap as f32)?;

    let struck = f64::NEG_INFINITY;
    // Only a reduction of float32 takes in the map before it.
    let (places, slots) = (cx.iota(DType::F32, count)?, cx.iota(DType::F32, limit)?);
    let corners = ordered(cx, boxes)?;
    let is_candidate = cx.compare(CompareOp::Less, least_score, scores)?;
    let mut left = cx.select(is_candidate, scores, struck)?;
    // A slot is -1 unless it has a box.
    let mut chosen = cx.scalar(DType::F32, -1.0)?;
    for step in 0..limit {
        let top = cx.reduce(ReduceOp::Max, left, &[0])?;
        let is_top = cx.compare(CompareOp::Equal, left, top)?;
        let rivals = cx.select(is_top, places, f64::INFINITY)?;
        let best = cx.reduce(ReduceOp::Min, rivals, &[0])?;

        // A gather would check its index, which takes passes of its own.
        let owners = cx.broadcast_to(places, [4, count])?;
        let is_best = cx.compare(CompareOp::Equal, owners, best)?;
        let winner = cx.select(is_best, corners, struck)?;
        let winner = cx.reduce(ReduceOp::Max, winner, &[1])?;
        let overlaps = overlaps(cx, corners, winner)?;
        let is_covered = cx.compare(CompareOp::Less, most_overlap, overlaps)?;
        let is_best = cx.compare(CompareOp::Equal, places, best)?;
        let is_out = cx.binary(BinaryOp::Or, is_covered, is_best)?;
        left = cx.select(is_out, struck, left)?;

        let is_slot = cx.compare(CompareOp::Equal, slots, step as f64)?;
        let top = cx.broadcast_to(top, [limit])?;
        let is_valid = cx.compare(CompareOp::Less, struck, top)?;
        let is_filled = cx.binary(BinaryOp::And, is_slot, is_valid)?;
        chosen = cx.select(is_filled, best, chosen)?;
    }
    let (is_valid, padded) =
        (cx.compare(CompareOp::Less, -1.0, chosen)?, cx.binary(BinaryOp::Max, chosen, 0.0)?);
    let (indices, ones) = (cx.cast(padded, DType::I32)?, cx.cast(is_valid, DType::I32)?);
    let valid = cx.reduce(ReduceOp::Sum, ones, &[0])?;
    cx.output(indices).and_then(|()| cx.output(valid))
}

/// `[boxes, 4]` as the rows top, left, bottom and right, whichever corners it gives.
fn ordered(cx: &mut Emitter, boxes: Val) -> Result<Val> {
    let rows = cx.transpose(boxes, &[1, 0])?;
    let (from, to) = (cx.narrow(rows, 0, 0, 2)?, cx.narrow(rows, 0, 2, 2)?);
    let ends = [cx.binary(BinaryOp::Min, from, to)?, cx.binary(BinaryOp::Max, from, to)?];
    cx.concat(&ends, 0)
}

/// The rows of [`ordered`] corners, each with `count` elements.
fn edges(cx: &mut Emitter, corners: Val, count: usize) -> Result<[Val; 4]> {
    let corners = cx.reshape(corners, [4, cx.count(corners) / 4])?;
    let mut edge = |row| {
        let edge = cx.narrow(corners, 0, row, 1)?;
        let edge = cx.broadcast_to(edge, [1, count])?;
        cx.reshape(edge, [count])
    };
    Ok([edge(0)?, edge(1)?, edge(2)?, edge(3)?])
}

fn area(cx: &mut Emitter, [top, left, bottom, right]: [Val; 4]) -> Result<Val> {
    let mut length = |low, high| cx.sub(high, low).and_then(|it| cx.binary(BinaryOp::Max, it, 0.0));
    let (height, width) = (length(top, bottom)?, length(left, right)?);
    cx.mul(height, width)
}

/// The intersection over the union. It is NaN for two empty boxes, and so above no threshold.
fn overlaps(cx: &mut Emitter, corners: Val, winner: Val) -> Result<Val> {
    let count = cx.count(corners) / 4;
    let (ours, theirs) = (edges(cx, corners, count)?, edges(cx, winner, count)?);
    let mut shared = ours;
    for (edge, op) in
        [BinaryOp::Max, BinaryOp::Max, BinaryOp::Min, BinaryOp::Min].iter().enumerate()
    {
        shared[edge] = cx.binary(*op, ours[edge], theirs[edge])?;
    }
    let (intersection, ours, theirs) = (area(cx, shared)?, area(cx, ours)?, area(cx, theirs)?);
    let both = cx.add(ours, theirs)?;
    let union = cx.sub(both, intersection)?;
    cx.div(intersection, union)
}
