//! A convolution whose padding may be negative or computed, and whose input may be dilated.

use tenrec_core::prim::{Conv, Epilogue};

use super::Known;
use super::pad::{Margins, padded};
use super::window::Slide;
use crate::prelude::*;

/// The input is `[batch, spatial.., channels]`, and the filter `[taps.., channels / groups, out]`.
pub(super) const OPS: &[Op] = &[Op::new(
    "TenrecConv",
    "input: T, filter: T, strides: int32, padding: int32, input_dilations: int32, \
     dilations: int32 -> output: T",
    "T: {floats, int32}; groups: int >= 1 = 1; batch_groups: int >= 1 = 1",
)
.reads_on_host(&["strides", "padding", "input_dilations", "dilations"])
.infer(|cx| Known::infer(cx, |it| Ok(geometry(it)?.0.output_shape())))
.lower_one(convolve)];

fn geometry(it: &Known<'_>) -> Result<(Conv, Vec<Slide>)> {
    let (input, filter) = (&it.shapes[0], &it.shapes[1]);
    let [groups, batch_groups] = [it.attrs.size("groups")?, it.attrs.size("batch_groups")?];
    let mismatch = || err!("an input of {input} does not fit a filter of {filter}");
    let (&[batch, ref lens @ .., channels], &[ref sizes @ .., reads, out_channels]) =
        (&input[..], &filter[..])
    else {
        return Err(mismatch());
    };
    ensure!(lens.len() <= 3, Unimplemented, "a convolution has more than 3 spatial axes");
    let fits = lens.len() == sizes.len()
        && reads.checked_mul(groups) == Some(channels)
        && groups.min(batch_groups) == 1
        && batch % batch_groups == 0
        && out_channels % groups.max(batch_groups) == 0;
    fits.then_some(()).ok_or_else(mismatch)?;
    let slides = Slide::each(it, 2, lens, sizes)?;
    let conv = Conv {
        batch: batch / batch_groups,
        windows: slides.iter().map(|slide| slide.window).collect(),
        in_channels: channels.saturating_mul(batch_groups),
        out_channels,
        groups: groups * batch_groups,
    };
    Ok((conv, slides))
}

fn convolve(cx: &mut Lower<'_>) -> Result<Val> {
    let ([mut x, filter], (mut conv, slides)) = (cx.args(), geometry(&Known::of(cx))?);
    let (dtype, shape) = (cx.dtype(x), conv.output_shape());
    if cx.count(x) == 0 || cx.count(filter) == 0 {
        return cx.zeros(dtype, shape);
    }
    // Groups of the batch become groups of channels.
    let (batch_groups, channels) = (cx.attrs.size("batch_groups")?, cx.shape(x)[shape.rank() - 1]);
    let pixels = cx.count(x) / batch_groups / channels;
    x = cx.reshape(x, [batch_groups, pixels, channels])?;
    x = cx.move_axis(x, 0, 1)?;
    x = cx.reshape(x, conv.input_shape())?;
    if slides.iter().any(|slide| slide.margins.step > 1)
        && let Some(windows) = slides.iter().map(reversed).collect()
    {
        let Conv { in_channels: out_channels, out_channels: in_channels, .. } = conv;
        let filter = mirrored(cx, filter, &conv)?;
        let conv = planar(Conv { windows, in_channels, out_channels, ..conv });
        return cx.prim(Prim::ConvInputGrad(conv), &[x, filter], dtype, shape);
    }
    // The kernel adds the padding, but neither crops nor dilates.
    let mut margins = vec![Margins::NONE; shape.rank()];
    for (axis, (slide, window)) in (1..).zip(slides.iter().zip(&mut conv.windows)) {
        if slide.margins.low < 0 || slide.margins.step > 1 {
            margins[axis] = slide.margins;
            (window.input, window.pad) = (slide.margins.len(window.input)?, 0);
        }
    }
    let zero = cx.zeros(dtype, [])?;
    let x = padded(cx, x, zero, &margins)?;
    cx.prim(Prim::Conv(planar(conv), Epilogue::default()), &[x, filter], dtype, shape)
}

/// The window of the convolution whose gradient this is, which spares multiplying the gaps.
fn reversed(&Slide { margins, window }: &Slide) -> Option<Window> {
    let reach = (window.size - 1) * window.dilation;
    let pad = reach.checked_add_signed(-margins.low as isize).filter(|_| window.stride == 1)?;
    Some(Window { input: window.output, output: window.input, stride: margins.step, pad, ..window })
}

/// That convolution's filter: the taps in reverse, and each group's matrix transposed.
fn mirrored(cx: &mut Emitter, filter: Val, conv: &Conv) -> Result<Val> {
    let [reads, writes] = [conv.in_channels, conv.out_channels].map(|all| all / conv.groups);
    let taps = cx.count(filter) / reads / conv.out_channels;
    let view = View::dense(&[taps, reads, conv.groups, writes]).stepped(0, taps - 1, -1);
    cx.strided(filter, view.permuted(&[0, 3, 2, 1]), [taps, writes, conv.groups, reads])
}

/// The primitive wants at least two spatial axes.
fn planar(mut conv: Conv) -> Conv {
    let unit = Window { input: 1, output: 1, size: 1, stride: 1, dilation: 1, pad: 0 };
    conv.windows.splice(..0, (conv.windows.len()..2).map(|_| unit));
    conv
}
