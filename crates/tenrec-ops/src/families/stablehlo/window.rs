//! Reductions over a window that slides along every axis, and the gradient of a maximum over one.

use tenrec_core::prim::{Pool, PoolKind, Scan, ScanOp};

use super::Known;
use super::body::Body;
use super::pad::{Margins, padded};
use crate::prelude::*;

/// Up to this many taps are combined one by one, which fuses into one kernel.
const FEW_TAPS: usize = 8;

pub(super) const OPS: &[Op] = &[
    Op::new(
        "TenrecReduceWindow",
        "inputs: T, initial: T, sizes: int32, strides: int32, padding: int32, \
         input_dilations: int32, dilations: int32 -> outputs: T",
        "T: list(type) >= 1; body: list(func) >= 0; results: list(int) >= 1; \
         initial_is_identity: bool = false",
    )
    .reads_on_host(&["sizes", "strides", "padding", "input_dilations", "dilations"])
    .infer(|cx| Known::infer(cx, reduced_shape))
    .lower(reduce_window),
    // Each window's first maximum gets the window's element of `source` added to it.
    Op::new(
        "TenrecSelectAndScatter",
        "input: T, source: T, sizes: int32, strides: int32, padding: int32, \
         input_dilations: int32, dilations: int32 -> output: T",
        "T: {reals}",
    )
    .reads_on_host(&["sizes", "strides", "padding", "input_dilations", "dilations"])
    .infer(|cx| Known::infer(cx, scattered_shape))
    .lower_one(select_and_scatter),
];

/// How a window slides along one axis of an input, once that is padded.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub margins: Margins,
    pub window: Window,
}

impl Slide {
    /// `first` is the input that has the strides. The padding and both dilations follow it.
    pub fn each(
        it: &Known<'_>,
        first: usize,
        lens: &[usize],
        sizes: &[usize],
    ) -> Result<Vec<Slide>> {
        let rank = lens.len();
        let (strides, pads) = (it.sizes(first, rank, 1)?, it.ints(first + 1, 2 * rank, i64::MIN)?);
        let (steps, dilations) = (it.sizes(first + 2, rank, 1)?, it.sizes(first + 3, rank, 1)?);
        let slide = |at: usize| {
            let margins = Margins { low: pads[2 * at], high: pads[2 * at + 1], step: steps[at] };
            let (input, size, stride, dilation) = (lens[at], sizes[at], strides[at], dilations[at]);
            let span = Margins { step: dilation, ..Margins::NONE }.len(size)?;
            let room = margins.len(input)?.checked_sub(span);
            let output = room.map_or(0, |room| (room / stride).saturating_add(1));
            let pad = margins.low.max(0) as usize;
            Ok(Slide { margins, window: Window { input, output, size, stride, dilation, pad } })
        };
        (0..rank).map(slide).collect()
    }

    fn changes_nothing(&self) -> bool {
        self.margins == Margins::NONE && self.window.size == 1 && self.window.stride == 1
    }

    /// Whether the window takes in all that lies before each element (or after it: `true`).
    fn running_direction(&self) -> Option<bool> {
        let (Window { input, size, stride, dilation, .. }, Margins { low, high, step }) =
            (self.window, self.margins);
        let is_whole = [size, stride, dilation, step] == [input, 1, 1, 1];
        let is_one_sided = low.min(high) == 0 && low + high + 1 == input as i64;
        (is_whole && is_one_sided).then_some(low == 0)
    }
}

fn slides(it: &Known<'_>) -> Result<Vec<Slide>> {
    let (first, shape) = (it.shapes.len() - 5, &it.shapes[0]);
    Slide::each(it, first + 1, shape, &it.sizes(first, shape.rank(), 0)?)
}

fn outputs(slides: &[Slide]) -> Shape {
    slides.iter().map(|slide| slide.window.output).collect()
}

fn reduced_shape(it: &Known<'_>) -> Result<Shape> {
    let (inputs, initial) = it.shapes[..it.shapes.len() - 5].split_at((it.shapes.len() - 5) / 2);
    ensure!(inputs.iter().all(|shape| *shape == inputs[0]), "the inputs must have one shape");
    ensure!(initial.iter().all(|shape| shape.rank() == 0), "the initial values must be scalars");
    Ok(outputs(&slides(it)?))
}

/// A body is associative and commutative, so the window can slide along one axis at a time.
fn reduce_window(cx: &mut Lower<'_>) -> Result<()> {
    let (mut slides, body) = (slides(&Known::of(cx))?, Body::of(cx.attrs)?);
    let (inputs, initial) = cx.inputs[..cx.inputs.len() - 5].split_at(cx.call.outputs.len());
    let is_identity = cx.attrs.bool("initial_is_identity")?;
    if slides.iter().any(|slide| slide.window.size == 0) {
        return initial.iter().try_for_each(|&x| {
            cx.broadcast_to(x, outputs(&slides)).and_then(|filled| cx.output(filled))
        });
    }
    let scan = match body.only_op().filter(|_| is_identity && inputs.len() == 1) {
        Some("AddV2") => Some(ScanOp::Sum),
        Some("Mul") => Some(ScanOp::Product),
        _ => None,
    };
    let mut values = inputs.to_vec();
    if !is_identity {
        // Each padded element counts, so the corners must be there before any axis is reduced.
        let margins = Vec::from_iter(
            slides.iter_mut().map(|it| std::mem::replace(&mut it.margins, Margins::NONE)),
        );
        for (value, &fill) in values.iter_mut().zip(initial) {
            *value = padded(cx, *value, fill, &margins)?;
        }
    }
    for (axis, slide) in slides.iter().enumerate().filter(|(_, it)| !it.changes_nothing()) {
        if let Some((op, reverse)) = scan.zip(slide.running_direction()) {
            let (dtype, shape) = (cx.dtype(values[0]), cx.shape(values[0]));
            let scan = Scan { op, axis: Axis::of(&shape, axis), exclusive: false, reverse };
            values[0] = cx.prim(Prim::Scan(scan), &values, dtype, shape)?;
            continue;
        }
        let mut margins = vec![Margins::NONE; slides.len()];
        margins[axis] = slide.margins;
        for (value, &fill) in values.iter_mut().zip(initial) {
            *value = padded(cx, *value, fill, &margins)?;
        }
        values = Along { cx, axis, body: &body }.reduce(values, slide.window)?;
    }
    if !is_identity {
        values = body.combine(cx, &values, initial)?;
    }
    values.into_iter().try_for_each(|value| cx.output(value))
}

struct Along<'a> {
    cx: &'a mut Emitter,
    axis: usize,
    body: &'a Body,
}

impl Along<'_> {
    fn reduce(&mut self, mut values: Vec<Val>, window: Window) -> Result<Vec<Val>> {
        let Window { output, size, stride, dilation, .. } = window;
        let mut parts = Vec::new();
        if size <= FEW_TAPS {
            for tap in 0..size {
                parts.push(self.take(&values, tap * dilation, output, stride)?);
            }
        } else if output == 1 {
            values = self.take(&values, 0, size, dilation)?;
            for len in (0..=size.ilog2()).map(|halvings| size >> halvings) {
                if len % 2 == 1 {
                    parts.push(self.take(&values, len - 1, 1, 1)?);
                }
                values = self.pair(&values, len / 2, len / 2)?;
            }
        } else {
            // Each element comes to stand for 1, 2, 4.. taps, and the bits of the size pick those.
            for width in (0..=size.ilog2()).map(|doublings| 1 << doublings) {
                if size & width != 0 {
                    parts.push(self.take(&values, size % width * dilation, output, stride)?);
                }
                let (len, distance) = (self.cx.shape(values[0])[self.axis], width * dilation);
                values = self.pair(&values, len.saturating_sub(distance), distance)?;
            }
        }
        let first = parts.remove(0);
        parts.iter().try_fold(first, |total, part| self.body.combine(self.cx, &total, part))
    }

    /// Combines each of the first `len` elements with the one `distance` after it.
    fn pair(&mut self, values: &[Val], len: usize, distance: usize) -> Result<Vec<Val>> {
        let (left, right) = (self.take(values, 0, len, 1)?, self.take(values, distance, len, 1)?);
        self.body.combine(self.cx, &left, &right)
    }

    fn take(&mut self, values: &[Val], start: usize, len: usize, step: usize) -> Result<Vec<Val>> {
        let mut shape = self.cx.shape(values[0]);
        let view = View::dense(&shape).stepped(self.axis, start, step as isize);
        shape[self.axis] = len;
        values.iter().map(|&value| self.cx.strided(value, view.clone(), &shape)).collect()
    }
}

fn scattered_shape(it: &Known<'_>) -> Result<Shape> {
    let (slides, source) = (slides(it)?, &it.shapes[1]);
    let is_plain = |it: &Slide| it.margins.low >= 0 && it.margins.step == 1 && it.window.size > 0;
    ensure!(slides.iter().all(is_plain), Unimplemented, "the input is cropped or dilated");
    let wanted = outputs(&slides);
    ensure!(*source == wanted, "'source' must have shape {wanted}, but has {source}");
    Ok(it.shapes[0].clone())
}

fn select_and_scatter(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, source], slides) = (cx.args(), slides(&Known::of(cx))?);
    let (dtype, shape) = (cx.dtype(x), cx.shape(x));
    if cx.count(source) == 0 {
        return cx.zeros(dtype, shape);
    }
    let Some(first) = slides.iter().position(|it| !it.changes_nothing()) else { return Ok(source) };
    let end = slides.iter().rposition(|it| !it.changes_nothing()).unwrap_or(first) + 1;
    let pool = Pool {
        batch: shape[..first].iter().product(),
        windows: slides[first..end].iter().map(|slide| slide.window).collect(),
        channels: shape[end..].iter().product(),
    };
    cx.prim(Prim::PoolGrad(PoolKind::Max, pool), &[source, x], dtype, shape)
}
