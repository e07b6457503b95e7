//! float32 convolutions with one input channel in each group. The lanes run along the channels.

mod flat;
mod forward;
mod gradients;

use bytemuck::Pod;
use tenrec_core::Result;
use tenrec_core::prim::{Conv, Prim, Window};

use super::Method;
use super::storage::Storage;
use crate::Cpu;
use crate::io::Scratch;

/// The depth of a two-dimensional image.
const FLAT: Window = Window { input: 1, output: 1, size: 1, stride: 1, dilation: 1, pad: 0 };

/// A method for `prim`, if it is depthwise.
pub(super) fn plan(cpu: &Cpu, prim: &Prim) -> Option<Box<dyn Method>> {
    let geometry = Geometry::of(cpu, prim)?;
    match prim {
        Prim::Conv(..) => forward(geometry, Storage::Float32),
        Prim::ConvInputGrad(_) => Some(Box::new(gradients::InputGradient(geometry))),
        _ => Some(Box::new(gradients::FilterGradient(geometry))),
    }
}

pub(super) fn applies(cpu: &Cpu, prim: &Prim) -> bool {
    Geometry::of(cpu, prim).is_some()
}

/// A method for a depthwise convolution, if there is one for such an input. It can use a store.
pub(super) fn plan_stored(cpu: &Cpu, prim: &Prim, input: Storage) -> Option<Box<dyn Method<u8>>> {
    forward(Geometry::of(cpu, prim)?, input)
}

fn forward<A: Pod>(geometry: Geometry, input: Storage) -> Option<Box<dyn Method<A>>> {
    if input != Storage::Float32 && geometry.multiplier > 1 {
        return None;
    }
    if flat::suits(&geometry) {
        return Some(Box::new(flat::Flat::new(geometry, input)));
    }
    Some(Box::new(forward::Forward::new(geometry, input)?))
}

/// Images as rows along their last spatial axis.
struct Geometry {
    cpu: Cpu,
    batch: usize,
    /// The other spatial axes.
    outer: [Window; 2],
    across: Window,
    /// Those of the output.
    channels: usize,
    multiplier: usize,
}

impl Geometry {
    fn of(cpu: &Cpu, prim: &Prim) -> Option<Geometry> {
        let (Prim::Conv(conv, _) | Prim::ConvInputGrad(conv) | Prim::ConvFilterGrad(conv)) = prim
        else {
            return None;
        };
        let multiplier = conv.out_channels / conv.groups;
        // With many outputs for each input, a group fills the vectors of an ordinary product.
        if conv.groups == 1 || conv.groups != conv.in_channels || multiplier >= cpu.isa.lanes() {
            return None;
        }
        let (outer, across) = match conv.windows[..] {
            [down, across] => ([FLAT, down], across),
            [deep, down, across] => ([deep, down], across),
            _ => return None,
        };
        let Conv { batch, out_channels: channels, .. } = *conv;
        let is_empty = conv.output_shape().count() == 0 || conv.input_shape().count() == 0;
        (!is_empty).then(|| Geometry {
            cpu: cpu.clone(),
            batch,
            outer,
            across,
            channels,
            multiplier,
        })
    }

    fn rows(&self, len: impl Fn(&Window) -> usize) -> usize {
        self.outer.iter().map(len).product::<usize>() * self.batch
    }

    fn filter_rows(&self) -> usize {
        self.outer.iter().map(|window| window.size).product()
    }

    /// The vector multiply-adds in a row of the output.
    fn row_work(&self) -> usize {
        let taps = self.filter_rows() * self.across.size;
        (taps + 4) * self.across.output * self.channels.div_ceil(self.cpu.isa.lanes())
    }

    /// Calls `visit` with each input row that output row `row` reads, and its row of the filter.
    #[inline]
    fn for_each_source(&self, row: usize, visit: impl FnMut(usize, usize)) {
        self.for_each_meeting(row, |w| (w.output, w.input), Window::source, visit);
    }

    /// Calls `visit` with each output row that reads input row `row`, and its row of the filter.
    fn for_each_reader(&self, row: usize, visit: impl FnMut(usize, usize)) {
        let reader = |w: &Window, input: usize, tap: usize| {
            let distance = (input + w.pad).checked_sub(tap * w.dilation)?;
            let output = distance / w.stride;
            (output * w.stride == distance && output < w.output).then_some(output)
        };
        self.for_each_meeting(row, |w| (w.input, w.output), reader, visit);
    }

    /// `lens` gives the lengths of an axis on this side and the other, and `meet` the position on
    /// the other side for a position on this one and a tap.
    #[inline]
    fn for_each_meeting(
        &self,
        row: usize,
        lens: impl Fn(&Window) -> (usize, usize),
        meet: impl Fn(&Window, usize, usize) -> Option<usize>,
        mut visit: impl FnMut(usize, usize),
    ) {
        let [deep, down] = &self.outer;
        let ((depth, other_depth), (height, other_height)) = (lens(deep), lens(down));
        let (image, z, y) = (row / height / depth, row / height % depth, row % height);
        for outer_tap in 0..deep.size {
            let Some(z) = meet(deep, z, outer_tap) else { continue };
            for tap in 0..down.size {
                let Some(y) = meet(down, y, tap) else { continue };
                visit((image * other_depth + z) * other_height + y, outer_tap * down.size + tap);
            }
        }
    }

    /// Calls `read` with `input`, or with its [repeated](Self::repeat_channels) channels.
    fn with_channels_repeated(&self, input: &[u8], read: impl FnOnce(&[u8])) -> Result<()> {
        let floats = if self.multiplier == 1 { &[] } else { bytemuck::cast_slice(input) };
        read(self.repeat_channels(floats)?.as_deref().map_or(input, bytemuck::cast_slice));
        Ok(())
    }

    /// `input` with each channel repeated for each of its outputs, if it has several.
    fn repeat_channels(&self, input: &[f32]) -> Result<Option<Scratch<f32>>> {
        if self.multiplier == 1 {
            return Ok(None);
        }
        let mut repeated = Scratch::new(input.len().saturating_mul(self.multiplier))?;
        match self.multiplier {
            2 => repeated.as_chunks_mut().0.iter_mut().zip(input).for_each(|(to, &x)| *to = [x; 2]),
            times => repeated.chunks_mut(times).zip(input).for_each(|(to, &x)| to.fill(x)),
        }
        Ok(Some(repeated))
    }
}
