//! `TFLite_Detection_PostProcess`, with which single-shot detectors end.

use super::super::flexbuffer::Flex;
use super::prelude::*;

/// From box offsets, class scores and anchors to the boxes, classes, scores and number of the
/// detections. The places that are left over hold zeros.
pub(super) fn post_process(op: &Operation<'_>) -> Result<()> {
    let (builder, options) = (op.builder, Flex::root(op.operator.custom_options)?);
    let number = |key| options.require(key)?.number();
    let (classes, most) = (number("num_classes")? as i32, number("max_detections")? as i32);
    let per_box = number("max_classes_per_detection")? as i32;
    ensure!(
        classes > 0 && most >= 0 && per_box > 0,
        "its numbers of classes and detections must be positive"
    );
    let boxes = decode(op.real(0)?, op.real(2)?, options)?;
    // A first class for the background is dropped.
    let scores = op.real(1)?.slice(-classes, i32::MAX);
    let overlap = builder.float(number("nms_iou_threshold")?);
    // A score that equals the threshold counts here, but not in TensorFlow.
    let least = builder.float((number("nms_score_threshold")? as f32).next_down().into());

    let [boxes, classes, scores, count] = if options.number_or("use_regular_nms", 0.0)? != 0.0 {
        let per_class = builder.int(options.number_or("detections_per_class", 100.0)? as i32);
        let inputs = [boxes.expand(2), scores, per_class, builder.int(most), overlap, least];
        let [boxes, scores, classes, count] =
            builder.outputs("CombinedNonMaxSuppression", &inputs, attrs! { "clip_boxes" => false });
        let padded = |x| pad(x, most.saturating_mul(per_box - 1));
        [padded(boxes), padded(classes.expand(-1)), padded(scores.expand(-1)), count]
    } else {
        // Each box competes only once, with the score of its best class.
        let (boxes, scores) = (boxes.reshape(&[-1, 4]), scores.reshape(&[-1, classes]));
        let inputs = [boxes, scores.reduce_rows("Max").at(0), builder.int(most), overlap, least];
        let attrs = attrs! { "pad_to_max_output_size" => true };
        let [chosen, count] = builder.outputs("NonMaxSuppressionV4", &inputs, attrs);
        let kept = per_box.min(classes);
        let inputs = [scores.gather(chosen, 0, 0), builder.int(kept)];
        let [scores, classes] = builder.outputs("TopKV2", &inputs, attrs! {});
        let boxes =
            boxes.gather(chosen, 0, 0).expand(1).binary("Tile", builder.ints(&[1, kept, 1]));
        let places =
            builder.op("Range", &[builder.int(0), builder.int(most), builder.int(1)], attrs! {});
        let is_used = places.binary("Less", count).reshape(&[-1, 1, 1]);
        let filled = |x| pad(Wire::masked(x, is_used), per_box - kept);
        [filled(boxes), filled(classes.expand(-1)), filled(scores.expand(-1)), count]
    };
    let results = [
        boxes.reshape(&[1, -1, 4]),
        classes.reshape(&[1, -1]),
        scores.reshape(&[1, -1]),
        count.reshape(&[1]),
    ];
    op.set_all(&results, Operation::set_real)
}

/// Appends `count` zeros along the second of three axes.
fn pad(x: Wire<'_>, count: i32) -> Wire<'_> {
    x.binary("Pad", x.builder.constant(Value::from_slice([3, 2], &[0, 0, 0, count, 0, 0])))
}

/// Corners, from offsets to the centres and sizes of anchors. Both have y before x.
fn decode<'a>(offsets: Wire<'a>, anchors: Wire<'a>, options: Flex<'_>) -> Result<Wire<'a>> {
    let scales = |keys: [&str; 2]| -> Result<Wire<'a>> {
        let [y, x] = keys.map(|key| options.require(key)?.number());
        Ok(offsets.builder.constant(Value::vector(&[y? as f32, x? as f32])))
    };
    let sizes = anchors.slice(2, 4);
    let centres =
        offsets.slice(0, 2) / scales(["y_scale", "x_scale"])? * sizes + anchors.slice(0, 2);
    let halves = (offsets.slice(2, 4) / scales(["h_scale", "w_scale"])?).unary("Exp") * sizes * 0.5;
    Ok(offsets.builder.concat(&[centres - halves, centres + halves], -1))
}
