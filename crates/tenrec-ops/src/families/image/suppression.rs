//! Non-maximum suppression: of boxes that overlap, keeping those with the best scores.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::{check_boxes, to_f32s};
use crate::prelude::*;

const THRESHOLD_ATTRS: &str =
    "T: {float16, float32} = float32; T_threshold: {float16, float32} = float32";

const fn suppression(name: &'static str, arguments: &'static str, attrs: &'static str) -> Op {
    Op::new(name, arguments, attrs).infer(shapes).host(suppress)
}

pub(super) const OPS: &[Op] = &[
    suppression(
        "NonMaxSuppression",
        "boxes: float32, scores: float32, max_output_size: int32 -> selected_indices: int32",
        "iou_threshold: float = 0.5",
    ),
    suppression(
        "NonMaxSuppressionV2",
        "boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold \
         -> selected_indices: int32",
        THRESHOLD_ATTRS,
    ),
    suppression(
        "NonMaxSuppressionV3",
        "boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold -> selected_indices: int32",
        THRESHOLD_ATTRS,
    ),
    suppression(
        "NonMaxSuppressionV4",
        "boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, \
         score_threshold: T_threshold -> selected_indices: int32, valid_outputs: int32",
        "T: {float16, float32} = float32; T_threshold: {float16, float32} = float32; \
         pad_to_max_output_size: bool = false",
    )
    .reads_on_host(&["max_output_size", "iou_threshold", "score_threshold"])
    .lower_on_device(super::suppression_steps::lower),
    suppression(
        "NonMaxSuppressionV5",
        "boxes: T, scores: T, max_output_size: int32, iou_threshold: T, score_threshold: T, \
         soft_nms_sigma: T -> selected_indices: int32, selected_scores: T, valid_outputs: int32",
        "T: {float16, float32} = float32; pad_to_max_output_size: bool = false",
    ),
    suppression(
        "NonMaxSuppressionWithOverlaps",
        "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32, \
         score_threshold: float32 -> selected_indices: int32",
        "",
    ),
    Op::new(
        "CombinedNonMaxSuppression",
        "boxes: float32, scores: float32, max_output_size_per_class: int32, \
         max_total_size: int32, iou_threshold: float32, score_threshold: float32 \
         -> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, \
         valid_detections: int32",
        "pad_per_class: bool = false; clip_boxes: bool = true",
    )
    .infer(combined_shapes)
    .host(suppress_by_class),
];

/// A box with its corners in order.
#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    fn new([y0, x0, y1, x1]: [f32; 4]) -> Rectangle {
        let (low, high) = ([y0.min(y1), x0.min(x1)], [y0.max(y1), x0.max(x1)]);
        Rectangle { low, high, area: (high[0] - low[0]) * (high[1] - low[1]) }
    }

    /// The intersection over the union.
    fn overlap(&self, other: &Rectangle) -> f32 {
        let shared = |a: usize| self.high[a].min(other.high[a]) - self.low[a].max(other.low[a]);
        let (height, width) = (shared(0), shared(1));
        let intersection = height.max(0.0) * width.max(0.0);
        match intersection > 0.0 {
            true => intersection / (self.area + other.area - intersection),
            false => 0.0,
        }
    }
}

#[derive(PartialEq)]
struct Candidate {
    index: usize,
    /// Never NaN.
    score: f32,
    /// How many of the selected boxes have already lowered the score.
    compared: usize,
}

impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Candidate) -> Ordering {
        let by_score = self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal);
        by_score.then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Candidate) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Rules {
    limit: usize,
    overlap_threshold: f32,
    score_threshold: f32,
    /// Above 0, an overlap lowers a box's score instead of removing the box.
    sigma: f32,
}

impl Rules {
    /// The indices and scores of the boxes that stay, best first. A heap sorts only as many
    /// candidates as it takes to reach the limit.
    fn select<B>(
        &self,
        scores: impl Iterator<Item = f32>,
        get: impl Fn(usize) -> B,
        overlap: impl Fn(&B, &B) -> f32,
    ) -> Vec<(usize, f32)> {
        let mut candidates: BinaryHeap<Candidate> = (scores.enumerate())
            .filter(|(_, score)| *score > self.score_threshold)
            .map(|(index, score)| Candidate { index, score, compared: 0 })
            .collect();
        let (mut selected, mut kept) = (Vec::new(), Vec::new());
        while selected.len() < self.limit
            && let Some(Candidate { index, score, compared }) = candidates.pop()
        {
            let item = get(index);
            let mut overlaps = kept[compared..].iter().rev().map(|other| overlap(&item, other));
            if self.sigma > 0.0 {
                let rate = -0.5 / self.sigma;
                let lowered = (overlaps.filter(|&overlap| overlap > 0.0))
                    .fold(score, |score, overlap| score * (rate * overlap * overlap).exp());
                if lowered != score {
                    if lowered > self.score_threshold {
                        candidates.push(Candidate { index, score: lowered, compared: kept.len() });
                    }
                    continue;
                }
            } else if overlaps.any(|overlap| overlap > self.overlap_threshold) {
                continue;
            }
            selected.push((index, score));
            kept.push(item);
        }
        selected
    }

    /// The score, class and corners of the best `most` boxes that stay. All classes are taken in
    /// one order, so the work ends with the last box that is wanted.
    fn select_by_class(
        &self,
        scores: &[f32],
        classes: usize,
        most: usize,
        corners: &dyn Fn(usize, usize) -> [f32; 4],
    ) -> Result<Vec<(f32, usize, [f32; 4])>> {
        sizes::check_fits(DType::I32, scores.len())?;
        // Keys fall as the score rises, and then follow the class and the anchor.
        let (mut keys, mut count, anchors) =
            (try_filled(0, scores.len())?, 0, scores.len() / classes);
        for (anchor, row) in scores.chunks(classes).enumerate() {
            for (class, &score) in row.iter().enumerate() {
                let bits = (score + 0.0).to_bits();
                let rank = bits ^ (!(bits as i32 >> 31) as u32 >> 1);
                keys[count] = u64::from(rank) << 32 | (class * anchors + anchor) as u64;
                count += usize::from(score > self.score_threshold);
            }
        }
        let (mut rest, mut batch) = (&mut keys[..count], most.saturating_mul(4));
        let (mut found, mut kept) = (Vec::new(), try_filled(Vec::new(), classes)?);
        while found.len() < most && !rest.is_empty() {
            if batch < rest.len() {
                rest.select_nth_unstable(batch);
            }
            let best = rest.split_off_mut(..batch.min(rest.len())).unwrap_or_default();
            best.sort_unstable();
            for index in best.iter().map(|&key| key as u32 as usize) {
                let (class, anchor) = (index / anchors, index % anchors);
                let (item, kept) = (Rectangle::new(corners(anchor, class)), &mut kept[class]);
                let is_covered = |other| item.overlap(other) > self.overlap_threshold;
                if found.len() < most && kept.len() < self.limit && !kept.iter().any(is_covered) {
                    kept.push(item);
                    found.push((scores[anchor * classes + class], class, corners(anchor, class)));
                }
            }
            batch = batch.saturating_mul(4);
        }
        Ok(found)
    }
}

pub(super) fn check_iou_threshold(threshold: f32) -> Result<()> {
    let is_ratio = (0.0..=1.0).contains(&threshold);
    ensure!(is_ratio, "'iou_threshold' must be in [0, 1], but is {threshold}");
    Ok(())
}

/// A scalar input that must be at least `minimum`.
fn limit(cx: &Infer<'_>, input: usize, minimum: i64) -> Result<Dim> {
    let Some(limit) = cx.int(input)? else { return Ok(None) };
    let name = cx.call.input_name(input);
    ensure!(limit >= minimum, "'{name}' must be at least {minimum}, but is {limit}");
    Ok(Some(limit as usize))
}

fn takes_overlaps(call: &Call) -> bool {
    call.input_name(0) == "overlaps"
}

pub(super) fn is_padded(attrs: &Attrs) -> bool {
    attrs.bool("pad_to_max_output_size").unwrap_or(false)
}

fn shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let ([boxes, columns], [scores]) = (cx.dims(0)?, cx.dims(1)?);
    let boxes = infer::same_dim("the numbers of boxes and scores", boxes, scores)?;
    match takes_overlaps(cx.call) {
        true => drop(infer::same_dim("the sides of 'overlaps'", boxes, columns)?),
        false => check_boxes(columns)?,
    }
    (2..cx.inputs.len()).try_for_each(|input| cx.check_scalar(input))?;
    let length = limit(cx, 2, 0)?.filter(|_| is_padded(cx.attrs));
    let mut shapes: Shapes = smallvec![[length].into(); cx.call.outputs.len()];
    if let [_, .., count] = &mut shapes[..] {
        *count = PartialShape::scalar();
    }
    Ok(shapes)
}

fn suppress(cx: &mut HostCall<'_>) -> Result<Values> {
    let number = |input: usize, default: f32| match cx.inputs.get(input) {
        Some(value) => value.to_f64().map(|number| number as f32),
        None => Ok(default),
    };
    let rules = Rules {
        limit: cx.input(2).to_i64()? as usize,
        overlap_threshold: number(3, cx.attrs.float("iou_threshold").unwrap_or(0.0))?,
        score_threshold: number(4, f32::MIN)?,
        sigma: number(5, 0.0)?,
    };
    ensure!(rules.sigma >= 0.0, "'soft_nms_sigma' must be at least 0, but is {}", rules.sigma);
    let (table, scores) = (to_f32s(cx.input(0))?, to_f32s(cx.input(1))?);
    let (count, scores) = (scores.len(), scores.iter().copied());
    let selected = if takes_overlaps(cx.call) {
        rules.select(scores, |index| index, |row, column| table[row * count + column])
    } else {
        check_iou_threshold(rules.overlap_threshold)?;
        rules.select(scores, |i| Rectangle::new(table.as_chunks().0[i]), Rectangle::overlap)
    };

    let length = if is_padded(cx.attrs) { rules.limit } else { selected.len() };
    let mut indices = Value::zeros(DType::I32, [length])?;
    for (slot, (index, _)) in indices.as_mut_slice::<i32>()?.iter_mut().zip(&selected) {
        *slot = *index as i32;
    }
    let mut outputs: Values = smallvec![indices];
    if cx.call.outputs.len() == 3 {
        let mut scores = try_filled(0.0, length)?;
        scores.iter_mut().zip(&selected).for_each(|(slot, (_, score))| *slot = f64::from(*score));
        outputs.push(Value::from_f64s(cx.output_dtype(1), [length], &scores)?);
    }
    if cx.call.outputs.len() > 1 {
        outputs.push(Value::scalar(selected.len() as i32)?);
    }
    Ok(outputs)
}

fn combined_shapes(cx: &Infer<'_>) -> Result<Shapes> {
    let ([batch, boxes, variants, corners], [images, scores, classes]) = (cx.dims(0)?, cx.dims(1)?);
    let batch = infer::same_dim("the batch sizes", batch, images)?;
    infer::same_dim("the numbers of boxes and scores", boxes, scores)?;
    check_boxes(corners)?;
    if variants != Some(1) {
        infer::same_dim("the boxes per anchor, unless 1, and the classes", variants, classes)?;
    }
    (2..6).try_for_each(|input| cx.check_scalar(input))?;
    let (per_class, mut length) = (limit(cx, 2, 1)?, limit(cx, 3, 1)?);
    if cx.attrs.bool("pad_per_class")? {
        let possible = per_class.zip(classes).map(|(each, classes)| each.saturating_mul(classes));
        length = length.zip(possible).map(|(total, possible)| total.min(possible));
    }
    let table = PartialShape::from([batch, length]);
    Ok(smallvec![[batch, length, Some(4)].into(), table.clone(), table, [batch].into()])
}

fn suppress_by_class(cx: &mut HostCall<'_>) -> Result<Values> {
    let [boxes, scores, per_class, _, overlap_threshold, score_threshold] = cx.args();
    let rules = Rules {
        limit: per_class.to_i64()? as usize,
        overlap_threshold: overlap_threshold.to_f64()? as f32,
        score_threshold: score_threshold.to_f64()? as f32,
        sigma: 0.0,
    };
    check_iou_threshold(rules.overlap_threshold)?;
    let (anchors, variants, classes) = (boxes.shape()[1], boxes.shape()[2], scores.shape()[2]);
    let (boxes, scores) = (boxes.as_slice::<f32>()?.as_chunks::<4>().0, scores.as_slice::<f32>()?);
    let (length, clips) = (cx.output_shape(1)?[1], cx.attrs.bool("clip_boxes")?);
    let zeros = |output| Value::zeros(cx.output_dtype(output), cx.output_shape(output)?);
    let [mut best_boxes, mut best_scores, mut best_classes, mut counts] =
        [zeros(0)?, zeros(1)?, zeros(2)?, zeros(3)?];

    for (image, scores) in scores.chunks((anchors * classes).max(1)).enumerate() {
        let corners =
            |anchor, class| boxes[(image * anchors + anchor) * variants + class % variants];
        let found = rules.select_by_class(scores, classes, length, &corners)?;
        counts.as_mut_slice()?[image] = found.len() as i32;
        for (slot, (score, class, corners)) in (image * length..).zip(found) {
            let corners = if clips { corners.map(|edge| edge.clamp(0.0, 1.0)) } else { corners };
            best_boxes.as_mut_slice()?.as_chunks_mut().0[slot] = corners;
            best_scores.as_mut_slice()?[slot] = score;
            best_classes.as_mut_slice()?[slot] = class as f32;
        }
    }
    Ok(smallvec![best_boxes, best_scores, best_classes, counts])
}
