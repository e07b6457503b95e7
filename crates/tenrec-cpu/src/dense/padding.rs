//! Copies of images with a border of zeros, so that every patch has the same shape in memory.

use std::mem::MaybeUninit;

use bytemuck::Pod;
use tenrec_core::{Result, ensure};

use crate::Cpu;
use crate::io::{Scratch, Shared};

/// One spatial axis: `len` positions that start at `before` among `padded`.
#[derive(Clone, Copy)]
pub(super) struct Margin {
    pub before: usize,
    pub len: usize,
    pub padded: usize,
}

pub(super) struct Padding {
    margins: Vec<Margin>,
    channels: usize,
    /// The elements of the padded images.
    count: usize,
}

impl Padding {
    pub(super) fn new(batch: usize, margins: Vec<Margin>, channels: usize) -> Result<Padding> {
        let image = margins.iter().fold(channels, |count, axis| count.saturating_mul(axis.padded));
        let count = image.saturating_mul(batch);
        let fits = isize::try_from(count.max(image)).is_ok();
        ensure!(fits, ResourceExhausted, "the padded input of a convolution is too large");
        Ok(Padding { margins, channels, count })
    }

    /// The strides of the padded images: of the batch, and of each spatial axis.
    pub(super) fn strides(&self) -> (isize, Vec<isize>) {
        let (mut strides, mut step) = (vec![0; self.margins.len()], self.channels);
        for (stride, margin) in strides.iter_mut().zip(&self.margins).rev() {
            *stride = step as isize;
            step = step.wrapping_mul(margin.padded);
        }
        (step as isize, strides)
    }

    pub(super) fn if_needed(self) -> Option<Padding> {
        (self.count > 0 && self.margins.iter().any(|axis| axis.padded > axis.len)).then_some(self)
    }

    pub(super) fn apply<T: Pod>(&self, cpu: &Cpu, images: &[T]) -> Result<Scratch<T>> {
        let mut padded = Scratch::new(self.count)?;
        let (from, to) = (bytemuck::cast_slice(images), bytemuck::cast_slice_mut(&mut padded));
        self.copy(cpu, from, to, self.channels * size_of::<T>());
        Ok(padded)
    }

    fn copy(&self, cpu: &Cpu, from: &[u8], to: &mut [u8], pixel: usize) {
        const GRAIN_BYTES: usize = 32 << 10;
        const ZERO: MaybeUninit<u8> = MaybeUninit::new(0);
        let Some((last, outer)) = self.margins.split_last() else { return };
        let (row, padded_row) = (last.len * pixel, last.padded * pixel);
        let (rows, to) = (to.len() / padded_row, Shared::new(to));
        cpu.for_ranges(rows, GRAIN_BYTES / padded_row, |range| {
            for index in range {
                // SAFETY: each row belongs to one task.
                let to = unsafe { to.part(index * padded_row..(index + 1) * padded_row) };
                let Some(source) = source_row(outer, index) else {
                    to.fill(ZERO);
                    continue;
                };
                let (before, rest) = to.split_at_mut(last.before * pixel);
                before.fill(ZERO);
                rest[..row].write_copy_of_slice(&from[source * row..][..row]);
                rest[row..].fill(ZERO);
            }
        });
    }
}

/// The row of the images that row `index` of the padded images holds, if any.
fn source_row(outer: &[Margin], mut index: usize) -> Option<usize> {
    let (mut source, mut step) = (0, 1);
    for axis in outer.iter().rev() {
        let position = (index % axis.padded).checked_sub(axis.before)?;
        source += (position < axis.len).then_some(position)? * step;
        (index, step) = (index / axis.padded, step * axis.len);
    }
    Some(source + index * step)
}
