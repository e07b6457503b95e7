//! A matmul, a convolution and its filter's gradient, each as a [`Product`].

use tenrec_core::prim::{Conv, MatMul, View, Window};

use super::layout::{Extent, Operand, arranged};
use super::padding;
use super::product::{Axis, Product, count};
use crate::{Planner, Tensor};

pub(super) fn matmul(plan: &mut Planner, matmul: &MatMul, a: Tensor, b: Tensor) -> Option<Product> {
    let &MatMul { ref batch, m, k, n, .. } = matmul;
    let (rank, a_strides, b_strides) = (batch.rank(), &matmul.a.strides, &matmul.b.strides);
    // An axis along which `b` repeats is not copied.
    let varying: Vec<usize> = (0..rank).filter(|&i| b_strides[i] != 0 && batch[i] > 1).collect();
    let mut extents: Vec<_> =
        varying.iter().map(|&i| Extent::plain(batch[i], b_strides[i])).collect();
    extents.extend([Extent::plain(k, b_strides[rank]), Extent::in_quads(n, b_strides[rank + 1])]);
    let b = arranged(plan, (b, matmul.b.offset), &extents, true)?;
    let b_stride = |axis| varying.iter().position(|&i| i == axis).map_or(0, |at| b.strides[at]);
    let mut batch: Vec<_> =
        (0..rank).map(|i| Axis(batch[i], a_strides[i], b_stride(i), 0)).collect();
    // Inner axes that share one `b` only add rows, which makes for fewer and larger products.
    let mut rows = batch.split_off(varying.last().map_or(0, |last| last + 1));
    rows.push(Axis(m, a_strides[rank], 0, 0));
    let sums = vec![Axis(k, a_strides[rank + 1], b.strides[varying.len()], 0)];
    let a = Operand::new(a, matmul.a.offset, a_strides.clone());
    Some(Product::new(a, b, [batch, rows, sums], n))
}

/// `steps` times `stride`. An axis of one element may have any stride, however absurd.
pub(super) fn times(steps: usize, stride: isize) -> isize {
    (steps as isize).wrapping_mul(stride)
}

/// How far the last tap lies from the first.
pub(super) fn reach(window: &Window) -> usize {
    window.size.saturating_sub(1).saturating_mul(window.dilation)
}

/// The batch and spatial axes of the input, with its padding.
fn padded_input(conv: &Conv) -> Vec<Extent> {
    let strides = View::dense(&conv.input_shape()).strides;
    let spatial = conv.windows.iter().zip(&strides[1..]).map(|(w, &stride)| {
        let last = w.output.saturating_sub(1).saturating_mul(w.stride).saturating_add(reach(w));
        let (padded, before) = (last.saturating_add(1), w.pad as isize);
        Extent { padded, before, ..Extent::plain(w.input, stride) }
    });
    [Extent::plain(conv.batch, strides[0])].into_iter().chain(spatial).collect()
}

/// The channels of a convolution, by group.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    pub ins: usize,
    pub outs: usize,
}

impl Channels {
    pub fn of(conv: &Conv) -> Channels {
        let groups = conv.groups;
        Channels { groups, ins: conv.in_channels / groups, outs: conv.out_channels / groups }
    }

    /// Then the groups become the product's columns, instead of each a product of its own.
    pub fn is_depthwise(self) -> bool {
        self.ins == 1 && self.groups > 1
    }

    /// The input, with its channels lined up with the product's sums or, if depthwise, columns.
    fn input(self, plan: &mut Planner, conv: &Conv, input: Tensor) -> Option<Operand> {
        let mut extents = padded_input(conv);
        if !self.is_depthwise() {
            extents.push(Extent::plain(conv.in_channels, 1));
        } else {
            extents.push(Extent::in_quads(self.groups, 1));
            extents.extend((self.outs > 1).then_some(Extent::plain(self.outs, 0)));
        }
        padding::image(plan, input, &extents, self.is_depthwise())
    }

    /// `rows` of output channels, as `[rows, groups, columns]`, and those groups as a batch.
    fn outputs(self, plan: &mut Planner, tensor: Tensor, rows: usize) -> Option<(Operand, Axis)> {
        let Channels { groups, ins, outs } = self;
        let row = Extent::plain(rows, (groups * outs) as isize);
        let [batch, columns] = if self.is_depthwise() {
            let padded = groups.next_multiple_of(4) * outs;
            [Extent::plain(1, 0), Extent { padded, ..Extent::plain(groups * outs, 1) }]
        } else {
            [Extent::plain(groups, outs as isize), Extent::in_quads(outs, 1)]
        };
        let operand = arranged(plan, (tensor, 0), &[row, batch, columns], true)?;
        let batch = Axis(batch.len, ins as isize, operand.strides[1], 0);
        Some((operand, batch))
    }

    pub fn product(self, a: Operand, b: Operand, axes: [Vec<Axis>; 3], columns: usize) -> Product {
        match self.is_depthwise() {
            true => Product::new(a, b, axes, self.groups * columns).by_column(),
            false if self.groups > 1 => Product::new(a, b, axes, columns).interleaved(),
            false => Product::new(a, b, axes, columns),
        }
    }
}

/// The axes that walk the windows' corners in `image`, and those that walk one window.
pub(super) fn sliding(conv: &Conv, image: &Operand) -> [Vec<Axis>; 2] {
    let step = |axis: usize, len, by| {
        Axis(len, times(by, image.strides[axis]), 0, times(by, image.guard.stride(axis)))
    };
    let pixels = (1..).zip(&conv.windows).map(|(axis, w)| step(axis, w.output, w.stride));
    let taps = (1..).zip(&conv.windows).map(|(axis, w)| step(axis, w.size, w.dilation));
    [[step(0, conv.batch, 1)].into_iter().chain(pixels).collect(), taps.collect()]
}

/// Makes `axes` walk the rows of `b`, which are `stride` apart, in order.
fn along_rows(mut axes: Vec<Axis>, mut stride: isize) -> Vec<Axis> {
    for Axis(len, _, b, _) in axes.iter_mut().rev() {
        (*b, stride) = (stride, times(*len, stride));
    }
    axes
}

pub(super) fn convolution(
    plan: &mut Planner,
    conv: &Conv,
    x: Tensor,
    w: Tensor,
) -> Option<Product> {
    let channels = Channels::of(conv);
    let image = channels.input(plan, conv, x)?;
    let [pixels, mut taps] = sliding(conv, &image);
    taps.push(Axis(channels.ins, 1, 0, 0));
    let (filter, groups) = channels.outputs(plan, w, count(&taps))?;
    let axes = [vec![groups], pixels, along_rows(taps, filter.strides[0])];
    Some(channels.product(image, filter, axes, channels.outs))
}

pub(super) fn filter_gradient(
    plan: &mut Planner,
    conv: &Conv,
    x: Tensor,
    dy: Tensor,
) -> Option<Product> {
    let channels = Channels::of(conv);
    let image = channels.input(plan, conv, x)?;
    let [pixels, mut taps] = sliding(conv, &image);
    taps.push(Axis(channels.ins, 1, 0, 0));
    let (gradient, groups) = channels.outputs(plan, dy, count(&pixels))?;
    let axes = [vec![groups], taps, along_rows(pixels, gradient.strides[0])];
    Some(channels.product(image, gradient, axes, channels.outs))
}
