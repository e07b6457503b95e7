//! The gradient of a convolution's input: a convolution of the output's gradient, with the filter
//! turned round and transposed.
//!
//! Under a stride, a position of the input meets only every so manyth tap, from one that depends on
//! its *phase*: its remainder by the stride. Phases with equally many taps make one batch of
//! products, and a last pass interleaves those. So no zero is multiplied.

use tenrec_core::prim::{Conv, View, Window};
use tenrec_shader::{Kind, Val, each_quad, each_word, input, params, uint, var, when};

use super::finish::Finish;
use super::layout::{Extent, Operand, arranged};
use super::lower::{Channels, reach, sliding, times};
use super::padding;
use super::product::{Axis, Product};
use crate::index::{Dims, Divisor, Strided};
use crate::{Planner, Program, Tensor, Work};

/// Some neighbouring phases along one axis.
#[derive(Clone, Copy)]
struct Phases {
    window: Window,
    /// How many phases the axis has. With 1, zeros between the gradient's elements make the stride.
    period: usize,
    first: usize,
    count: usize,
    taps: usize,
}

impl Phases {
    /// The first phases, which have one tap more, and the others.
    fn of(window: Window, period: usize) -> [Phases; 2] {
        let (taps, longer) = (window.size / period, window.size % period);
        [(0, longer, taps + 1), (longer, period - longer, taps)]
            .map(|(first, count, taps)| Phases { window, period, first, count, taps })
    }

    /// How each of them slides over the padded gradient.
    fn backward(&self) -> Window {
        let (w, period) = (self.window, self.period);
        let output = (w.input + w.pad % period).div_ceil(period);
        Window { output, size: self.taps, stride: 1, pad: w.pad / period, ..w }
    }

    fn extent(&self, stride: isize) -> Extent {
        let back = self.backward();
        Extent {
            padded: back.output.saturating_add(reach(&back)),
            before: (reach(&back) as isize).wrapping_sub(back.pad as isize),
            spacing: self.window.stride / self.period,
            ..Extent::plain(self.window.output, stride)
        }
    }
}

pub(super) fn run(
    plan: &mut Planner,
    conv: &Conv,
    [dy, w]: [Tensor; 2],
    output: Tensor,
) -> Option<()> {
    let filter = transposed(plan, conv, w)?;
    // The last pass takes up to two inputs for each axis with phases.
    let mut room = plan.limits.inputs;
    let mut period = |w: &Window| {
        let fits = i32::try_from(w.input.saturating_add(w.pad)).is_ok() && w.size > 0;
        let has_phases = w.stride > 1 && w.dilation == 1 && fits && room >= 2;
        room >>= usize::from(has_phases);
        if has_phases { w.stride } else { 1 }
    };
    let axes = Vec::from_iter(conv.windows.iter().map(|w| Phases::of(*w, period(w))));
    if axes.iter().all(|[phases, _]| phases.period == 1) {
        let all = Vec::from_iter(axes.iter().map(|[_, phases]| *phases));
        return product(plan, conv, &all, dy, &filter)?.run(plan, Finish::default(), output);
    }

    let mut words = Vec::from_iter(Dims::params(&conv.input_shape()));
    for [longer, _] in &axes {
        words.extend([longer.window.pad % longer.period, longer.count]);
        words.extend(Divisor::params(longer.period));
    }
    let (mut classes, mut parts) = (Vec::new(), Vec::new());
    for class in 0..1 << axes.len() {
        let phases =
            Vec::from_iter(axes.iter().enumerate().map(|(axis, both)| both[class >> axis & 1]));
        if phases.iter().all(|it| it.count > 0 && (it.taps > 0 || it.period == 1)) {
            let (count, view) = layout(conv, &phases)?;
            let part = plan.temporary(output.dtype, count)?;
            product(plan, conv, &phases, dy, &filter)?.run(plan, Finish::default(), part)?;
            words.extend(Strided::params(&view));
            classes.push(class);
            parts.push(part);
        }
    }
    let in_quads = conv.in_channels.is_multiple_of(4);
    let work = if in_quads { Work::Quads(output.count / 4) } else { Work::Words(output.count) };
    plan.pass(&Interleave { rank: axes.len(), classes, in_quads }, &words, &parts, output, work)
}

/// The filter as `[groups, taps, outs, ins]`, or if it is depthwise `[1, taps, outs, groups]`.
fn transposed(plan: &mut Planner, conv: &Conv, w: Tensor) -> Option<Operand> {
    let channels @ Channels { groups, ins, outs } = Channels::of(conv);
    let taps = conv.windows.iter().map(|w| w.size).product();
    let [batch, columns] = match channels.is_depthwise() {
        true => [Extent::plain(1, 0), Extent::in_quads(groups, outs as isize)],
        false => [
            Extent::plain(groups, outs as isize),
            Extent::in_quads(ins, conv.out_channels as isize),
        ],
    };
    let taps = Extent::plain(taps, (ins * conv.out_channels) as isize);
    arranged(plan, (w, 0), &[batch, taps, Extent::plain(outs, 1), columns], true)
}

fn product(
    plan: &mut Planner,
    conv: &Conv,
    phases: &[Phases],
    dy: Tensor,
    filter: &Operand,
) -> Option<Product> {
    let channels @ Channels { groups, ins, outs } = Channels::of(conv);
    let strides = View::dense(&conv.output_shape()).strides;
    let mut extents = vec![Extent::plain(conv.batch, strides[0])];
    extents.extend(phases.iter().zip(&strides[1..]).map(|(it, &stride)| it.extent(stride)));
    match channels.is_depthwise() {
        true => extents.extend([Extent::plain(outs, 1), Extent::in_quads(groups, outs as isize)]),
        false => extents.push(Extent::plain(conv.out_channels, 1)),
    }
    let image = padding::image(plan, dy, &extents, channels.is_depthwise())?;

    let backward = Conv { windows: phases.iter().map(Phases::backward).collect(), ..conv.clone() };
    let [pixels, mut sums] = sliding(&backward, &image);
    let (mut filter, mut batch) = (filter.clone(), Vec::new());
    let mut tap = filter.strides[1];
    for (it, axis) in phases.iter().zip(&mut sums).rev() {
        let last = it.first + it.taps.saturating_sub(1) * it.period;
        filter.offset = filter.offset.wrapping_add_signed(times(last, tap));
        axis.2 = times(it.period, -tap);
        batch.insert(0, Axis(it.count, 0, tap, 0));
        tap = times(it.window.size, tap);
    }
    sums.push(Axis(outs, image.strides[phases.len() + 1], filter.strides[2], 0));
    let members = if channels.is_depthwise() { 1 } else { groups };
    batch.push(Axis(members, outs as isize, filter.strides[0], 0));
    Some(channels.product(image, filter, [batch, pixels, sums], ins))
}

/// The size of a product's result, and its view over `[phases.., batch, positions.., channels]`.
fn layout(conv: &Conv, phases: &[Phases]) -> Option<(usize, View)> {
    let (rank, channels) = (phases.len(), Channels::of(conv));
    let mut shape = Vec::from_iter(phases.iter().map(|it| it.count).chain([conv.batch]));
    shape.extend(phases.iter().map(|it| it.backward().output).chain([conv.in_channels]));
    let count = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim))?;
    // Where groups are interleaved with the rows, so are the phases.
    let turn = if channels.groups > 1 && !channels.is_depthwise() { rank } else { 0 };
    shape[..=2 * rank].rotate_left(turn);
    let mut view = View::dense(&shape);
    view.strides[..=2 * rank].rotate_right(turn);
    let from_first =
        |view: View, (axis, it): (usize, &Phases)| view.stepped(axis, it.first.wrapping_neg(), 1);
    Some((count, phases.iter().enumerate().fold(view, from_first)))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Interleave {
    rank: usize,
    /// Of each input. A class has a bit for each axis, which is set for the phases with fewer taps.
    classes: Vec<usize>,
    in_quads: bool,
}

impl Program for Interleave {
    fn name(&self) -> String {
        "product-interleave".into()
    }

    fn record(&self) {
        let element = |index: Val, lanes: usize| {
            let mut at = Dims::param(self.rank + 2).coordinates(index);
            let (mut phases, mut class) = (Vec::new(), uint(0));
            for axis in 0..self.rank {
                let ([shift, longer], period) = (params(), Divisor::param());
                let (position, phase) = period.split(at[axis + 1] + shift);
                (at[axis + 1], class) = (position, class | phase.ge(longer).to(Kind::U32) << axis);
                phases.push(phase);
            }
            let (at, found) = ([phases, at].concat(), var(uint(0).splat(lanes)));
            for &own in &self.classes {
                let (part, view) = (input(), Strided::param(at.len()));
                when(class.eq(own), || {
                    found.set(super::shader::vector_at(part, view.position(&at), lanes))
                });
            }
            found.get()
        };
        match self.in_quads {
            true => each_quad(|quad| element(quad * 4, 4)),
            false => each_word(|word| element(word, 1)),
        }
    }
}
