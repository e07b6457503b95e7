//! Copies of images with a border of zeros, so that every patch has the same shape in memory.

use bytemuck::Pod;
use tenrec_core::{Result, ensure};

use crate::Cpu;
use crate::io::{Scratch, Shared};

/// Writes a padded row, given its image, its position among the rows of the source, and its three
/// parts. In a row of padding the middle is empty.
type WriteRow<'a> = dyn Fn(usize, usize, [&mut [u8]; 3]) + Sync + 'a;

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

    /// Images that need no border.
    pub(super) fn none(pixels: &[usize], channels: usize) -> Result<Padding> {
        let margin = |&len| Margin { before: 0, len, padded: len };
        Padding::new(pixels[0], pixels[1..].iter().map(margin).collect(), channels)
    }

    pub(super) fn if_needed(self) -> Option<Padding> {
        (self.count > 0 && self.margins.iter().any(|axis| axis.padded > axis.len)).then_some(self)
    }

    pub(super) fn apply<T: Pod>(&self, cpu: &Cpu, images: &[T]) -> Result<Scratch<T>> {
        let from: &[u8] = bytemuck::cast_slice(images);
        self.fill(cpu, size_of::<T>(), &|_, source, [before, row, after]| {
            before.fill(0);
            row.copy_from_slice(&from[source * row.len()..][..row.len()]);
            after.fill(0);
        })
    }

    /// Makes padded images of elements of `size` bytes.
    pub(super) fn fill<T: Pod>(
        &self,
        cpu: &Cpu,
        size: usize,
        write: &WriteRow<'_>,
    ) -> Result<Scratch<T>> {
        const GRAIN_ELEMENTS: usize = 8 << 10;
        let mut padded = Scratch::new(self.count.saturating_mul(size) / size_of::<T>())?;
        let Some((last, outer)) = self.margins.split_last() else { return Ok(padded) };
        let (pixel, padded_row) = (self.channels * size, last.padded * self.channels);
        let image_rows: usize = outer.iter().map(|axis| axis.padded).product();
        let to = Shared::<u8>::new(bytemuck::cast_slice_mut(&mut padded));
        cpu.for_ranges(self.count / padded_row, GRAIN_ELEMENTS / padded_row, |range| {
            for index in range {
                let bytes = index * padded_row * size..(index + 1) * padded_row * size;
                // SAFETY: each row belongs to one task, and scratch memory is initialised.
                let to = unsafe { to.part(bytes).assume_init_mut() };
                let source = source_row(outer, index);
                let (before, rest) = to.split_at_mut(last.before * pixel);
                let (row, after) = rest.split_at_mut(source.map_or(0, |_| last.len * pixel));
                write(index / image_rows, source.unwrap_or(0), [before, row, after]);
            }
        });
        Ok(padded)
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
