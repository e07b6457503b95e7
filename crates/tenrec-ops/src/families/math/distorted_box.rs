//! Drawing a crop of an image that covers enough of one of its objects.

use tenrec_core::check_cancellation;

use super::philox::Words;
use super::random::Position;
use super::stateless_random::check_seed;
use crate::prelude::*;

macro_rules! sampler {
    ($name:literal, $inputs:literal, $attrs:literal) => {
        Op::new(
            $name,
            concat!("image_size: T, bounding_boxes: float32", $inputs, " -> begin: T, size: T, bboxes: float32"),
            concat!(
                "T: {uint8, int8, int16, int32, int64}; ",
                $attrs,
                "; aspect_ratio_range: list(float) = [0.75, 1.33]; area_range: list(float) = [0.05, 1]; \
                 max_attempts: int = 100; use_image_if_no_bounding_boxes: bool = false"
            ),
        )
        .infer(shapes)
        .host(sample)
    };
}

pub(super) const OPS: &[Op] = &[
    sampler!(
        "SampleDistortedBoundingBox",
        "",
        "seed: int = 0; seed2: int = 0; min_object_covered: float = 0.1"
    )
    .stateful(),
    sampler!(
        "SampleDistortedBoundingBoxV2",
        ", min_object_covered: float32",
        "seed: int = 0; seed2: int = 0"
    )
    .stateful(),
    sampler!(
        "StatelessSampleDistortedBoundingBox",
        ", min_object_covered: float32, seed: Tseed",
        "Tseed: {int32, int64}"
    ),
];

fn shapes(cx: &Infer<'_>) -> Result<Shapes> {
    ensure!(cx.shape(0).admits(&[3]), "'image_size' must hold a height, a width and a depth");
    infer::same_dim("the coordinates of a box", cx.dims::<3>(1)?[2], Some(4))?;
    if cx.inputs.len() > 3 {
        check_seed(cx, 3)?;
    }
    Ok(smallvec![[Some(3)].into(), [Some(3)].into(), [Some(1), Some(1), Some(4)].into()])
}

/// Top, left, bottom and right, in pixels.
type Rectangle = [i64; 4];

fn area([top, left, bottom, right]: Rectangle) -> f32 {
    ((bottom - top).max(0) * (right - left).max(0)) as f32
}

fn overlap(a: Rectangle, b: Rectangle) -> Rectangle {
    [a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]
}

fn bounds(cx: &HostCall<'_>, name: &str, most: f32) -> Result<[f32; 2]> {
    let bounds = <[f32; 2]>::try_from(cx.attrs.floats(name)?).ok();
    let bounds = bounds.filter(|bounds| bounds.iter().all(|&bound| bound > 0.0 && bound <= most));
    bounds.ok_or_else(|| err!("'{name}' must be two numbers in (0, {most}]"))
}

fn sample(cx: &mut HostCall<'_>) -> Result<Values> {
    let size = cx.input(0).to_i64s()?;
    let (height, width) = (size[0], size[1]);
    let fits = |side: &i64| (0..i32::MAX.into()).contains(side);
    ensure!(size[..2].iter().all(fits), "an image cannot have the size {size:?}");
    let (image, corners) = ([0, 0, height, width], cx.input(1).as_slice::<f32>()?);
    ensure!(corners.iter().all(|it| (0.0..=1.0).contains(it)), "the boxes must lie in [0, 1]");
    let in_pixels = |it: &[f32]| std::array::from_fn(|at| (it[at] * size[at % 2] as f32) as i64);
    let mut objects: Vec<Rectangle> = corners.chunks(4).map(in_pixels).collect();
    if objects.is_empty() {
        let uses_image = cx.attrs.bool("use_image_if_no_bounding_boxes")?;
        ensure!(uses_image, "there are no boxes, and 'use_image_if_no_bounding_boxes' is false");
        objects.push(image);
    }
    let least = match cx.inputs.get(2) {
        Some(least) => least.to_f64()? as f32,
        None => cx.attrs.float("min_object_covered")?,
    };
    ensure!(least >= 0.0, "'min_object_covered' must be 0 or more, but is {least}");
    let ([narrowest, widest], shares) =
        (bounds(cx, "aspect_ratio_range", f32::INFINITY)?, bounds(cx, "area_range", 1.0)?);
    let attempts = cx.attrs.int("max_attempts")?;
    ensure!((1..=i32::MAX.into()).contains(&attempts), "'max_attempts' must be a positive int32");
    let mut words = Words::new(match cx.inputs.get(3) {
        Some(seed) => Position::of_seed(cx, seed)?,
        None => Position::reserve(cx, attempts as u128)?,
    });
    let covers = |&crop: &Rectangle| {
        objects.iter().any(|&it| area(it) >= 1.0 && area(overlap(crop, it)) / area(it) >= least)
    };
    let found = (0..attempts).take_while(|_| check_cancellation().is_ok()).find_map(|_| {
        let ratio = words.float() * (widest - narrowest) + narrowest;
        draw_crop([height, width], shares, ratio, &mut words).filter(covers)
    });
    check_cancellation()?;
    let crop @ [top, left, bottom, right] = found.unwrap_or(image);
    let corners: [f32; 4] = std::array::from_fn(|at| crop[at] as f32 / size[at % 2] as f32);
    let vector = |numbers: [i64; 3]| Value::from_i64s(cx.output_dtype(0), [3], &numbers);
    let (begin, size) = (vector([top, left, 0])?, vector([bottom - top, right - left, -1])?);
    Ok(smallvec![begin, size, Value::from_slice([1, 1, 4], &corners)?])
}

/// A crop whose width is `ratio` times its height, and whose share of the image is within `shares`.
/// It rounds as TensorFlow does, so that a seed gives the same crop.
fn draw_crop(
    [rows, columns]: [i64; 2],
    shares: [f32; 2],
    ratio: f32,
    words: &mut Words,
) -> Option<Rectangle> {
    let round = |x: f32| i64::from(x.round_ties_even() as i32);
    let mut below = |count: i64| i64::from(words.word()) % count;
    let width_of = |height: i64| round(height as f32 * ratio);
    let [least, most] = shares.map(|share| share * columns as f32 * rows as f32);
    let [lowest, mut tallest] = [least, most].map(|area| round((area / ratio).sqrt()));
    if width_of(tallest) > columns {
        tallest = i64::from(((columns as f64 + 0.5 - 1e-7) / f64::from(ratio)) as i32);
        tallest -= i64::from(width_of(tallest) > columns);
    }
    let tallest = tallest.min(rows);
    let mut height = if lowest < tallest { lowest + below(tallest - lowest + 1) } else { tallest };
    let area_of = |height: i64| (height * width_of(height)) as f32;
    height += i64::from(area_of(height) < least);
    height -= i64::from(area_of(height) > most);
    let width = width_of(height);
    let fits = (1..=rows).contains(&height) && (1..=columns).contains(&width);
    (fits && (least..=most).contains(&area_of(height))).then(|| {
        let [top, left] =
            [rows - height, columns - width].map(|room| if room > 0 { below(room) } else { 0 });
        [top, left, top + height, left + width]
    })
}
