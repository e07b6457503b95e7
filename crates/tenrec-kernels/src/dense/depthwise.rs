//! A depthwise convolution of an image in one pass. An invocation takes four channels of a *strip*
//! of neighbouring pixels, whose windows overlap, so it loads each pixel and weight only once.

use tenrec_core::prim::{Conv, Window};
use tenrec_shader::{
    Dialect, Kind, Val, each_quad, for_range, group_index, inputs, local_id, params, select,
    store_quad, uint, var, when, workgroup,
};

use super::finish::{Finish, Finisher, Steps};
use super::shader::{accumulate, kind};
use crate::index::Dims;
use crate::{Limits, Planner, Program, Tensor, Work};

const STRIP: usize = 4;
const INVOCATIONS: usize = 64;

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
    // A processor's wide vectors gain more from a product's tiles than a copy costs.
    !(limits.is_processor && limits.dialect == Dialect::OpenCl)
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
    let Window { output: width, size, stride, dilation, .. } = windows[1];
    // The quads that an invocation holds for one row of the window.
    let held = stride.saturating_mul(STRIP - 1).saturating_add(2 * size);
    let room = if plan.limits.features.has_many_registers { 20 } else { 12 };
    let overlap = dilation == 1 && stride < size && held <= room && width >= STRIP;
    let strip = (overlap
        && plan.limits.dialect != Dialect::Glsl
        && plan.limits.workgroup_invocations as usize >= INVOCATIONS)
        .then_some([size, stride]);
    let grid = [conv.batch, windows[0].output, width.div_ceil(strip.map_or(1, |_| STRIP)), quads];
    let count: usize = grid.iter().product();
    let mut words = vec![quads, count, windows[0].output, width];
    words.extend(Dims::params(&grid));
    words.extend(windows.iter().flat_map(|w| [w.input, w.size, w.stride, w.dilation, w.pad]));
    words.extend(finish.params());
    let program = Depthwise { kind: kind(output), steps: finish.steps(), strip };
    let work = strip.map_or(Work::Quads(count), |_| Work::Groups(count.div_ceil(INVOCATIONS)));
    let operands = [&[image, filter], finish.operands].concat();
    plan.pass(&program, &words, &operands, output, work)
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
    /// The size and the stride of the window along a strip. Without one, it takes a single pixel.
    strip: Option<[usize; 2]>,
}

impl Program for Depthwise {
    fn name(&self) -> String {
        "product-depthwise".into()
    }

    fn record(&self) {
        let ([image, filter], [quads, count, height, width], dims) =
            (inputs(), params(), Dims::param(4));
        let (down, across) = (Slide::param(), Slide::param());
        let finisher = Finisher::declare(self.steps);
        let zeros = || var(uint(0).splat(4).cast_bits(self.kind));
        let pixel = |at: &[Val], y: Val, x: Val| {
            let is_inside = y.lt(down.input) & x.lt(across.input);
            let position = ((at[0] * down.input + y) * across.input + x) * quads + at[3];
            select(is_inside, image.quad(select(is_inside, position, 0)), 0).cast_bits(self.kind)
        };
        let weight = |at: &[Val], tap_row: Val, tap: Val| {
            filter.quad((tap_row * across.size + tap) * quads + at[3]).cast_bits(self.kind)
        };
        let Some([size, stride]) = self.strip else {
            return each_quad(|index| {
                let (at, sum) = (dims.coordinates(index), zeros());
                down.each_tap(at[1], |tap_row, y| {
                    across.each_tap(at[2], |tap, x| {
                        accumulate(sum, pixel(&at, y, x), weight(&at, tap_row, tap))
                    });
                });
                finisher.apply(sum.get(), at[3] * 4, index * 4)
            });
        };
        workgroup([INVOCATIONS as u32, 1, 1]);
        let index = group_index() * INVOCATIONS + local_id(0);
        when(index.lt(count), || {
            let (at, sums) = (dims.coordinates(index), [(); STRIP].map(|()| zeros()));
            let (first, corner) = (at[2] * STRIP, at[2] * (STRIP * stride) - across.pad);
            down.each_tap(at[1], |tap_row, y| {
                let weights =
                    Vec::from_iter((0..size as u32).map(|tap| weight(&at, tap_row, uint(tap))));
                for x in 0..(STRIP - 1) * stride + size {
                    let pixel = pixel(&at, y, corner + x);
                    for (output, &sum) in sums.iter().enumerate() {
                        let weight =
                            x.checked_sub(output * stride).and_then(|tap| weights.get(tap));
                        weight.into_iter().for_each(|&weight| accumulate(sum, pixel, weight));
                    }
                }
            });
            for (output, sum) in sums.iter().enumerate() {
                let quad = ((at[0] * height + at[1]) * width + first + output) * quads + at[3];
                when((first + output).lt(width), || {
                    store_quad(quad, finisher.apply(sum.get(), at[3] * 4, quad * 4))
                });
            }
        });
    }
}
