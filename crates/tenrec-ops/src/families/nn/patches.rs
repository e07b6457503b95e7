//! The windows of an image laid side by side, and the greyscale dilation that is built on them.

use super::window::{Sliding, check_like_output};
use super::{backward, scatter_sum};
use crate::prelude::*;

const DILATION_ATTRS: &str =
    "T: {reals}; strides: list(int) >= 4; rates: list(int) >= 4; padding: {'SAME', 'VALID'}";

pub(super) const OPS: &[Op] = &[
    Op::new(
        "ExtractImagePatches",
        "images: T -> patches: T",
        "ksizes: list(int) >= 4; strides: list(int) >= 4; rates: list(int) >= 4; \
         T: {reals, complexes, bool}; padding: {'SAME', 'VALID'}",
    )
    .infer(|cx| patches_shape(cx, 2))
    .lower_one(|cx| extract(cx, 2))
    .gradient(|cx| derive(cx, &backward::patches)),
    Op::new(
        "ExtractVolumePatches",
        "input: T -> patches: T",
        "ksizes: list(int) >= 5; strides: list(int) >= 5; T: {reals}; padding: {'SAME', 'VALID'}",
    )
    .infer(|cx| patches_shape(cx, 3))
    .lower_one(|cx| extract(cx, 3))
    .gradient(|cx| derive(cx, &backward::patches)),
    Op::new("Dilation2D", "input: T, filter: T -> output: T", DILATION_ATTRS)
        .infer(|cx| infer::one(dilated_shape(cx)?))
        .lower_one(dilate)
        .gradient(|cx| derive(cx, &backward::dilation)),
    Op::new(
        "Dilation2DBackpropInput",
        "input: T, filter: T, out_backprop: T -> in_backprop: T",
        DILATION_ATTRS,
    )
    .infer(|cx| gradient_shape(cx, 0))
    .lower_one(dilation_input_grad),
    Op::new(
        "Dilation2DBackpropFilter",
        "input: T, filter: T, out_backprop: T -> filter_backprop: T",
        DILATION_ATTRS,
    )
    .infer(|cx| gradient_shape(cx, 1))
    .lower_one(|cx| {
        let shares = gradient_per_tap(cx)?;
        cx.reduce(ReduceOp::Sum, shares, &[0, 1, 2])
    }),
];

/// Where the taps are in the patches of two-dimensional images.
const TAP_AXIS: usize = 3;

/// `[batch, inputs.., channels]` with as much `fill` around it as the windows reach.
fn padded(cx: &mut Lower<'_>, x: Val, windows: &[Window], fill: f64) -> Result<Val> {
    let (source, dtype) = (cx.shape(x), cx.dtype(x));
    let mut amounts = vec![[0, 0]; source.rank()];
    for (amount, window) in amounts[1..].iter_mut().zip(windows) {
        let last = window.output.saturating_sub(1) * window.stride;
        let reach = last + (window.size - 1) * window.dilation + 1;
        *amount = [window.pad, reach.saturating_sub(window.pad + window.input)];
    }
    let fill = cx.scalar(dtype, fill)?;
    cx.pad(x, &amounts, fill)
}

/// `[batch, inputs.., channels]` as `[batch, outputs.., taps, channels]`, padded with `fill`.
fn patches(cx: &mut Lower<'_>, x: Val, windows: &[Window], fill: f64) -> Result<Val> {
    let (batch, channels) = (cx.shape(x)[0], cx.shape(x)[windows.len() + 1]);
    let padded = padded(cx, x, windows, fill)?;
    let dense = View::dense(&cx.shape(padded)).strides;
    let spatial = || windows.iter().zip(&dense[1..]);
    let moves = spatial().map(|(w, unit)| (w.output, unit.wrapping_mul(w.stride as isize)));
    let taps = spatial().map(|(w, unit)| (w.size, unit.wrapping_mul(w.dilation as isize)));
    let axes = [(batch, dense[0])].into_iter().chain(moves).chain(taps).chain([(channels, 1)]);
    let (walk, strides): (Vec<usize>, _) = axes.unzip();
    let shape = [&walk[..=windows.len()], &[tap_count(windows.iter().map(|w| w.size)), channels]];
    let patches = cx.strided(padded, View { offset: 0, strides }, &walk[..])?;
    cx.reshape(patches, shape.concat())
}

fn tap_count(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(1, usize::saturating_mul)
}

fn patches_shape(cx: &Infer<'_>, axes: usize) -> Result<Shapes> {
    let sliding = Sliding::of(cx.attrs, axes)?;
    let sizes = sliding.layout.spatial_steps(cx.attrs, "ksizes")?;
    let image = sliding.layout.image(cx.call.input_name(0), cx.shape(0))?;
    let depth = image.channels.map(|c| c.saturating_mul(tap_count(sizes.iter().copied())));
    infer::one(sliding.output(&image, &Vec::from_iter(sizes.into_iter().map(Some)), depth)?)
}

fn extract(cx: &mut Lower<'_>, axes: usize) -> Result<Val> {
    let (x, sliding) = (cx.input(0), Sliding::of(cx.attrs, axes)?);
    let sizes = sliding.layout.spatial_steps(cx.attrs, "ksizes")?;
    let windows = sliding.windows(&cx.shape(x)[1..], &sizes)?;
    patches(cx, x, &windows, 0.0)
}

fn dilated_shape(cx: &Infer<'_>) -> Result<PartialShape> {
    let (sliding, [height, width, depth]) = (Sliding::of(cx.attrs, 2)?, cx.dims(1)?);
    let image = sliding.layout.image("input", cx.shape(0))?;
    let channels = infer::same_dim("the input's and filter's channels", image.channels, depth)?;
    sliding.output(&image, &[height, width], channels)
}

fn gradient_shape(cx: &Infer<'_>, operand: usize) -> Result<Shapes> {
    check_like_output(cx, 2, &dilated_shape(cx)?)?;
    infer::one(cx.shape(operand).clone())
}

fn dilation_windows(cx: &Lower<'_>) -> Result<Vec<Window>> {
    let [x, filter] = cx.args();
    Sliding::of(cx.attrs, 2)?.windows(&cx.shape(x)[1..], &cx.shape(filter))
}

/// A small filter becomes one expression over shifted views of the image.
fn dilate(cx: &mut Lower<'_>) -> Result<Val> {
    const MOST_TAPS: usize = 128;
    let ([x, filter], windows, shape) = (cx.args(), dilation_windows(cx)?, cx.output_shape(0)?);
    let taps = tap_count(windows.iter().map(|window| window.size));
    if !cx.dtype(x).is_float() || !(1..=MOST_TAPS).contains(&taps) {
        let candidates = candidates(cx)?;
        return cx.reduce(ReduceOp::Max, candidates, &[TAP_AXIS]);
    }
    let (image, entries) =
        (padded(cx, x, &windows, f64::NEG_INFINITY)?, cx.reshape(filter, [taps, shape[3]])?);
    let dtype = cx.dtype(x);
    let mut best = cx.scalar(dtype, lowest(dtype))?;
    for tap in 0..taps {
        let mut view = View::dense(&cx.shape(image));
        for (axis, at) in [(1, tap / windows[1].size), (2, tap % windows[1].size)] {
            let Window { stride, dilation, .. } = windows[axis - 1];
            view = view.stepped(axis, at * dilation, stride as isize);
        }
        let (pixels, entry) = (cx.strided(image, view, &shape)?, cx.narrow(entries, 0, tap, 1)?);
        let sums = cx.add(pixels, entry)?;
        best = cx.max(best, sums)?;
    }
    Ok(best)
}

fn lowest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => tenrec_core::f16::MIN.into(),
        DType::BF16 => tenrec_core::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        _ => f64::MIN,
    }
}

/// Each tap's pixel plus its filter entry. Taps in the padding get the lowest number.
fn candidates(cx: &mut Lower<'_>) -> Result<Val> {
    let ([x, filter], windows) = (cx.args(), dilation_windows(cx)?);
    let (shape, dtype) = (cx.shape(x), cx.dtype(x));
    let pixels = patches(cx, x, &windows, 0.0)?;
    let entries = Shape::from(&cx.shape(pixels)[TAP_AXIS..]);
    let filter = cx.reshape(filter, entries)?;
    let sums = cx.add(pixels, filter)?;
    let image = cx.zeros(DType::Bool, [1, shape[1], shape[2], 1])?;
    let is_padding = patches(cx, image, &windows, 1.0)?;
    cx.select(is_padding, lowest(dtype), sums)
}

/// The output's gradient at each window's winning tap, and zero at its others.
fn gradient_per_tap(cx: &mut Lower<'_>) -> Result<Val> {
    let (candidates, gradient) = (candidates(cx)?, cx.input(2));
    let winners = cx.reduce(ReduceOp::ArgMax, candidates, &[TAP_AXIS])?;
    let (shape, count) = (cx.shape(winners), cx.shape(candidates)[TAP_AXIS]);
    let taps = cx.iota(DType::I64, count)?;
    let (taps, gradient) = (cx.reshape(taps, [count, 1])?, cx.reshape(gradient, shape)?);
    let has_won = cx.equal(winners, taps)?;
    cx.select(has_won, gradient, 0.0)
}

fn dilation_input_grad(cx: &mut Lower<'_>) -> Result<Val> {
    let (shares, windows) = (gradient_per_tap(cx)?, dilation_windows(cx)?);
    let shape = cx.output_shape(0)?;
    let positions = cx.iota(DType::I64, shape.count())?;
    let positions = cx.reshape(positions, &shape)?;
    let sources = patches(cx, positions, &windows, -1.0)?;
    scatter_sum(cx, [shape.count()].into(), sources, shares, true)
}
