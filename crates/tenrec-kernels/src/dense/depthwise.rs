//! A depthwise convolution of an image in one pass of fragments. It has so few terms that laying
//! out its padding first, as a [`Product`](super::product::Product) does, nearly doubles its cost.

use tenrec_core::prim::{Conv, Window};
use tenrec_shader::{Dialect, Kind, Val, each_quad, for_range, inputs, params, uint, var, when};

use super::finish::{Finish, Finisher, Steps};
use super::shader::{accumulate, kind};
use crate::index::Dims;
use crate::{Limits, Planner, Program, Tensor, Work};

/// Whether every position along the padded axis fits an `i32`, so that one in the padding cannot
/// wrap to one in the image.
fn is_short(window: &Window) -> bool {
    let corners = window.output.saturating_mul(window.stride);
    let end = corners.saturating_add(window.size.saturating_mul(window.dilation));
    i32::try_from(end.max(window.pad)).is_ok()
}

pub(super) fn suits(conv: &Conv, limits: &Limits) -> bool {
    let [down, across] = &conv.windows[..] else { return false };
    let turns = down.size.saturating_mul(across.size.saturating_add(2));
    limits.dialect == Dialect::Glsl
        && [conv.in_channels, conv.out_channels] == [conv.groups; 2]
        && conv.groups.is_multiple_of(4)
        && conv.windows.iter().all(is_short)
        && turns < (limits.loop_iterations as usize).min(256)
}

pub(super) fn run(
    plan: &mut Planner,
    conv: &Conv,
    [image, filter]: [Tensor; 2],
    finish: Finish<'_>,
    output: Tensor,
) -> Option<()> {
    let (windows, quads) = (&conv.windows, conv.groups / 4);
    let mut words = vec![quads];
    words.extend(Dims::params(&[conv.batch, windows[0].output, windows[1].output, quads]));
    words.extend(windows.iter().flat_map(|w| [w.input, w.size, w.stride, w.dilation, w.pad]));
    words.extend(finish.params());
    let program = Depthwise { kind: kind(output), steps: finish.steps() };
    let operands = [&[image, filter], finish.operands].concat();
    plan.pass(&program, &words, &operands, output, Work::Quads(output.count / 4))
}

/// A [`Window`] inside a shader.
struct Slide {
    input: Val,
    size: Val,
    stride: Val,
    dilation: Val,
    pad: Val,
}

impl Slide {
    fn param() -> Slide {
        let [input, size, stride, dilation, pad] = params();
        Slide { input, size, stride, dilation, pad }
    }

    /// Visits each tap of the window at `output`, with its position. One in the padding is not
    /// below `input`.
    fn each_tap(&self, output: Val, visit: impl FnOnce(Val, Val)) {
        let corner = output * self.stride - self.pad;
        for_range(0, self.size, |tap| visit(tap, corner + tap * self.dilation));
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Depthwise {
    kind: Kind,
    steps: Steps,
}

impl Program for Depthwise {
    fn name(&self) -> String {
        "product-depthwise".into()
    }

    fn record(&self) {
        let ([image, filter], [quads], dims) = (inputs(), params(), Dims::param(4));
        let (down, across) = (Slide::param(), Slide::param());
        let finisher = Finisher::declare(self.steps);
        each_quad(|index| {
            let at = dims.coordinates(index);
            let (member, quad, zeros) = (at[0], at[3], uint(0).splat(4));
            let sum = var(zeros.cast_bits(self.kind));
            down.each_tap(at[1], |tap_row, y| {
                let (row, taps) = ((member * down.input + y) * across.input, tap_row * across.size);
                across.each_tap(at[2], |tap, x| {
                    let pixel = var(zeros);
                    when(y.lt(down.input) & x.lt(across.input), || {
                        pixel.set(image.quad((row + x) * quads + quad));
                    });
                    let weight = filter.quad((taps + tap) * quads + quad);
                    accumulate(sum, pixel.get().cast_bits(self.kind), weight.cast_bits(self.kind));
                });
            });
            finisher.apply(sum.get(), quad * 4, index * 4)
        });
    }
}
