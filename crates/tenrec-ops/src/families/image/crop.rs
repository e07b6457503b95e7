//! Cutting boxes out of images.

use std::ops::Range;

use tenrec_core::{Element, vectors};

use super::{backward, check_boxes, size_input, to_f32s};
use crate::prelude::*;

const fn glimpse(name: &'static str) -> Op {
    Op::new(
        name,
        "input: float32, size: int32, offsets: float32 -> glimpse: float32",
        "centered: bool = true; normalized: bool = true; uniform_noise: bool = true; \
         noise: string = 'uniform'",
    )
    .infer(glimpse_shape)
    .host(extract_glimpses)
}

pub(super) const OPS: &[Op] = &[
    Op::new(
        "CropAndResize",
        "image: T, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32",
        "T: {signed, uint8, uint16, float16, float32, float64}; \
         method: {'bilinear', 'nearest'} = 'bilinear'; extrapolation_value: float = 0",
    )
    .infer(|cx| {
        let ([height, width], channels) = (size_input(cx, 3)?, channels_of(cx.shape(0))?);
        infer::one([box_count(cx, 1)?, height, width, channels])
    })
    .host(crop_and_resize)
    .gradient(|cx| derive(cx, &backward::crop_and_resize)),
    Op::new(
        "CropAndResizeGradImage",
        "grads: float32, boxes: float32, box_ind: int32, image_size: int32 -> output: T",
        "T: {float32, float16, float64}; method: {'bilinear', 'nearest'} = 'bilinear'",
    )
    .infer(|cx| {
        let images = cx.shape_from(3)?;
        check_crops(cx, box_count(cx, 1)?, &images)?;
        infer::one(images.merge(&PartialShape::of_rank(4))?)
    })
    .host(image_gradient),
    Op::new(
        "CropAndResizeGradBoxes",
        "grads: float32, image: T, boxes: float32, box_ind: int32 -> output: float32",
        "T: {signed, uint8, uint16, float16, float32, float64}; method: {'bilinear'} = 'bilinear'",
    )
    .infer(|cx| infer::one([check_crops(cx, box_count(cx, 2)?, cx.shape(1))?, Some(4)]))
    .host(box_gradient),
    glimpse("ExtractGlimpse"),
    glimpse("ExtractGlimpseV2"),
];

fn channels_of(images: &PartialShape) -> Result<Dim> {
    let is_batch = images.rank().is_none_or(|rank| rank == 4);
    let has_pixels = images.dim(1) != Some(0) && images.dim(2) != Some(0);
    ensure!(is_batch && has_pixels, "images must have rank 4 and pixels, but have shape {images}");
    Ok(images.dim(3))
}

/// The number of boxes in the input `boxes`, which their image numbers follow.
fn box_count(cx: &Infer<'_>, boxes: usize) -> Result<Dim> {
    let ([count, coordinates], [indices]) = (cx.dims(boxes)?, cx.dims(boxes + 1)?);
    check_boxes(coordinates)?;
    infer::same_dim("the numbers of boxes and of their image indices", count, indices)
}

/// Checks the gradient of the crops, and gives their number.
fn check_crops(cx: &Infer<'_>, boxes: Dim, images: &PartialShape) -> Result<Dim> {
    let [crops, _, _, channels] = cx.dims(0)?;
    infer::same_dim("the channels of the crops and the images", channels, channels_of(images)?)?;
    infer::same_dim("the numbers of crops and boxes", crops, boxes)
}

/// Where a crop's pixel lies along one axis of its image.
#[derive(Clone, Copy)]
struct Between {
    /// The pixels on either side.
    neighbours: [usize; 2],
    fraction: f32,
    /// How far it moves when the box's first or second edge does.
    slopes: [f32; 2],
}

impl Between {
    fn locate(edges: [f32; 2], side: usize, position: usize, count: usize) -> Option<Between> {
        let (last, [start, end]) = ((side - 1) as f32, edges);
        let (at, share) = if count > 1 {
            let gaps = (count - 1) as f32;
            (start * last + position as f32 * ((end - start) * last / gaps), position as f32 / gaps)
        } else {
            (0.5 * (start + end) * last, 0.5)
        };
        (0.0..=last).contains(&at).then(|| Between {
            neighbours: [at.floor(), at.ceil()].map(|pixel| (pixel as usize).min(side - 1)),
            fraction: at - at.floor(),
            slopes: [(1.0 - share) * last, share * last],
        })
    }

    fn snapped(self) -> Between {
        let nearest = self.neighbours[usize::from(self.fraction >= 0.5)];
        Between { neighbours: [nearest; 2], fraction: 0.0, ..self }
    }
}

/// A pixel of a crop that lies within its image. Positions count elements.
struct Sample {
    crop: usize,
    target: usize,
    /// Top left, top right, bottom left, bottom right.
    corners: [usize; 4],
    row: Between,
    column: Between,
}

impl Sample {
    fn weights(&self) -> [f32; 4] {
        let (down, right) = (self.row.fraction, self.column.fraction);
        let (up, left) = (1.0 - down, 1.0 - right);
        [up * left, up * right, down * left, down * right]
    }
}

/// The boxes of a call, which have been checked.
struct Boxes<'a> {
    edges: &'a [[f32; 4]],
    indices: &'a [i32],
    images: &'a Shape,
    crops: &'a Shape,
    snaps: bool,
}

impl<'a> Boxes<'a> {
    /// `boxes` is the position of that input.
    fn new(cx: &'a HostCall<'_>, boxes: usize, [images, crops]: [&'a Shape; 2]) -> Result<Self> {
        let (edges, indices) =
            (cx.input(boxes).as_slice::<f32>()?, cx.input(boxes + 1).as_slice::<i32>()?);
        ensure!(edges.iter().all(|edge| edge.is_finite()), "the boxes must be finite");
        for (crop, &image) in indices.iter().enumerate() {
            let (batch, exists) =
                (images[0], usize::try_from(image).is_ok_and(|image| image < images[0]));
            ensure!(
                exists,
                OutOfRange,
                "box {crop} is in image {image}, which is not in [0, {batch})"
            );
        }
        let snaps = cx.attrs.str("method")? == "nearest";
        Ok(Boxes { edges: edges.as_chunks().0, indices, images, crops, snaps })
    }

    /// The rows of all crops, one after another.
    fn lines(&self) -> Range<usize> {
        0..if self.crops.contains(&0) { 0 } else { self.crops[0] * self.crops[1] }
    }

    /// Visits the pixels of some [lines](Self::lines), with targets that count from the first.
    #[inline(always)]
    fn for_each_sample(&self, lines: Range<usize>, mut visit: impl FnMut(Sample)) -> Result<()> {
        let Boxes { images, crops, .. } = *self;
        let (height, width, depth) = (images[1], images[2], images[3]);
        let locate = |edges, axis: usize, position| {
            let between = Between::locate(edges, images[axis], position, crops[axis])?;
            Some(if self.snaps { between.snapped() } else { between })
        };
        let mut columns = try_with_capacity(if lines.is_empty() { 0 } else { crops[2] })?;
        for line in lines.clone() {
            let (crop, y) = (line / crops[1], line % crops[1]);
            let ([top, left, bottom, right], image) =
                (self.edges[crop], self.indices[crop] as usize);
            if y == 0 || line == lines.start {
                columns.clear();
                columns
                    .extend((0..crops[2]).filter_map(|x| Some((x, locate([left, right], 2, x)?))));
            }
            let Some(row) = locate([top, bottom], 1, y) else { continue };
            let source = |y: usize, x: usize| ((image * height + y) * width + x) * depth;
            for &(x, column) in &columns {
                let ([y0, y1], [x0, x1]) = (row.neighbours, column.neighbours);
                let corners = [source(y0, x0), source(y0, x1), source(y1, x0), source(y1, x1)];
                let target = ((line - lines.start) * crops[2] + x) * depth;
                visit(Sample { crop, target, corners, row, column });
            }
        }
        Ok(())
    }
}

fn crop_and_resize(cx: &mut HostCall<'_>) -> Result<Values> {
    Ok(smallvec![match cx.input(0) {
        images if images.dtype() == DType::U8 => crop_as::<u8>(cx, images)?,
        images => crop_as::<f32>(cx, &cx.cast(images, DType::F32)?)?,
    }])
}

fn crop_as<T: Element + Into<f32>>(cx: &HostCall<'_>, images: &Value) -> Result<Value> {
    #[inline(always)]
    fn blend<T: Copy + Into<f32>>(
        target: &mut [f32],
        [a, b, c, d]: [&[T]; 4],
        down: f32,
        right: f32,
    ) {
        let mix = |a: f32, b: f32, share: f32| if share == 0.0 { a } else { a + (b - a) * share };
        for ((target, (&a, &b)), (&c, &d)) in
            target.iter_mut().zip(a.iter().zip(b)).zip(c.iter().zip(d))
        {
            *target = mix(mix(a.into(), b.into(), right), mix(c.into(), d.into(), right), down);
        }
    }
    let (pixels, shape) = (images.as_slice::<T>()?, cx.output_shape(0)?);
    let (boxes, beyond) =
        (Boxes::new(cx, 1, [images.shape(), &shape])?, cx.attrs.float("extrapolation_value")?);
    let (depth, line_len) = (shape[3], shape[2].saturating_mul(shape[3]));
    cx.threads().make(&shape, line_len, shape.count(), &|first, lines: &mut [f32]| {
        if beyond.to_bits() != 0 {
            lines.fill(beyond);
        }
        vectors!(boxes.for_each_sample(
            first..first + lines.len() / line_len,
            #[inline(always)]
            |sample| {
                let ([a, b, c, d], target) = (sample.corners, &mut lines[sample.target..]);
                let corners = |depth| {
                    [
                        &pixels[a..][..depth],
                        &pixels[b..][..depth],
                        &pixels[c..][..depth],
                        &pixels[d..][..depth],
                    ]
                };
                let (down, right) = (sample.row.fraction, sample.column.fraction);
                match depth {
                    3 => blend(&mut target[..3], corners(3), down, right),
                    _ => blend(&mut target[..depth], corners(depth), down, right),
                }
            }
        ))
    })
}

fn image_gradient(cx: &mut HostCall<'_>) -> Result<Values> {
    let (gradient, shape) = (cx.input(0).as_slice::<f32>()?, cx.output_shape(0)?);
    let (mut sums, depth) = (try_filled(0.0, shape.count())?, shape[3]);
    let boxes = Boxes::new(cx, 1, [&shape, cx.input(0).shape()])?;
    boxes.for_each_sample(boxes.lines(), |sample| {
        for (corner, weight) in sample.corners.into_iter().zip(sample.weights()) {
            for (sum, share) in sums[corner..][..depth].iter_mut().zip(&gradient[sample.target..]) {
                *sum += f64::from(share * weight);
            }
        }
    })?;
    Ok(smallvec![Value::from_f64s(cx.output_dtype(0), shape, &sums)?])
}

fn box_gradient(cx: &mut HostCall<'_>) -> Result<Values> {
    let [crops, images] = cx.args();
    let (gradient, pixels, depth) = (crops.as_slice::<f32>()?, to_f32s(images)?, crops.shape()[3]);
    let mut result = Value::zeros(DType::F32, cx.output_shape(0)?)?;
    let sums = result.as_mut_slice::<f32>()?.as_chunks_mut::<4>().0;
    let boxes = Boxes::new(cx, 2, [images.shape(), crops.shape()])?;
    boxes.for_each_sample(boxes.lines(), |sample| {
        let (Sample { row, column, .. }, sum) = (&sample, &mut sums[sample.crop]);
        for (channel, share) in gradient[sample.target..][..depth].iter().enumerate() {
            let [a, b, c, d] = sample.corners.map(|corner| pixels[corner + channel]);
            let downward = (1.0 - column.fraction) * (c - a) + column.fraction * (d - b);
            let rightward = (1.0 - row.fraction) * (b - a) + row.fraction * (d - c);
            for edge in 0..2 {
                sum[2 * edge] += share * downward * row.slopes[edge];
                sum[2 * edge + 1] += share * rightward * column.slopes[edge];
            }
        }
    })?;
    Ok(smallvec![result])
}

fn glimpse_shape(cx: &Infer<'_>) -> Result<Shapes> {
    let noise = cx.attrs.str("noise")?;
    let is_known = ["uniform", "gaussian", "zero", ""].contains(&noise);
    ensure!(is_known, "'noise' must be 'uniform', 'gaussian' or 'zero', but is '{noise}'");
    let agrees = !cx.attrs.bool("uniform_noise")? || matches!(noise, "uniform" | "");
    ensure!(agrees, "'uniform_noise' must be false when 'noise' is '{noise}'");
    let ([batch, _, _, channels], [height, width]) = (cx.dims(0)?, size_input(cx, 1)?);
    let offsets = cx.shape(2).merge(&[batch, Some(2)].into());
    infer::one([
        offsets.map_err(|error| error.within("'offsets'"))?.dim(0),
        height,
        width,
        channels,
    ])
}

/// The first pixel of a glimpse of `size` along an axis of `side` pixels.
fn glimpse_start(call: &Call, offset: f32, side: usize, size: usize) -> Result<i64> {
    let (is_centered, is_normalized) =
        (call.attrs.bool("centered")?, call.attrs.bool("normalized")?);
    let (side, is_first_version) = (side as f32, call.op.name == "ExtractGlimpse");
    let mut start = if is_normalized { offset * side } else { offset };
    let names_middle = is_first_version || is_centered && is_normalized;
    if is_centered {
        start = if names_middle { start / 2.0 } else { start } + side / 2.0;
    }
    Ok(if names_middle { start - size as f32 / 2.0 } else { start } as i64)
}

/// Fills a glimpse with noise in the range of its image, the same on every run.
fn fill_with_noise(glimpse: &mut [f32], image: &[f32], depth: usize, is_uniform: bool) {
    let mut random = fastrand::Rng::with_seed(0);
    let (first, step) = if is_uniform { (0..1, 1) } else { (0..depth, depth) };
    for channel in first {
        let samples = || image[channel..].iter().step_by(step).copied();
        let (low, high) = (samples().fold(f32::MAX, f32::min), samples().fold(f32::MIN, f32::max));
        let count = samples().len() as f32;
        let mean = samples().sum::<f32>() / count;
        let deviation = (samples().map(|x| (x - mean).powi(2)).sum::<f32>() / count).sqrt();
        for target in glimpse[channel..].iter_mut().step_by(step) {
            *target = if is_uniform {
                low + (high - low) * random.f32()
            } else {
                let radius = (-2.0 * (1.0 - random.f32()).ln()).sqrt();
                let normal = radius * (std::f32::consts::TAU * random.f32()).cos();
                (mean + deviation * normal).max(low).min(high)
            };
        }
    }
}

fn extract_glimpses(cx: &mut HostCall<'_>) -> Result<Values> {
    let ([images, _, offsets], shape) = (cx.args(), cx.output_shape(0)?);
    let mut result = Value::zeros(DType::F32, &shape)?;
    if images.count() == 0 {
        return Ok(smallvec![result]);
    }
    let (source, depth) = (images.shape(), shape[3]);
    let noise = cx.attrs.str("noise")?;
    let is_uniform = noise == "uniform" || cx.attrs.bool("uniform_noise")?;
    let glimpses = result.as_mut_slice::<f32>()?.chunks_mut(shape.count() / shape[0]);
    let images = images.as_slice::<f32>()?.chunks(source.count() / shape[0]);
    let offsets = offsets.as_slice::<f32>()?.chunks(2);
    for ((glimpse, image), offset) in glimpses.zip(images).zip(offsets) {
        if noise != "zero" {
            fill_with_noise(glimpse, image, depth, is_uniform);
        }
        let start =
            |axis: usize| glimpse_start(cx.call, offset[axis - 1], source[axis], shape[axis]);
        let (top, left) = (start(1)?, start(2)?);
        let inside = |start: i64, step: usize, axis: usize| {
            usize::try_from(start.saturating_add(step as i64)).ok().filter(|&at| at < source[axis])
        };
        for (at, target) in glimpse.chunks_mut(depth).enumerate() {
            if let Some((y, x)) = inside(top, at / shape[2], 1).zip(inside(left, at % shape[2], 2))
            {
                target.copy_from_slice(&image[(y * source[2] + x) * depth..][..depth]);
            }
        }
    }
    Ok(smallvec![result])
}
