//! The gradients of depthwise convolution.

use std::ops::Range;

use tenrec_core::Result;
use tenrec_core::prim::Window;

use super::Geometry;
use crate::dense::finish::Finish;
use crate::dense::{GRAIN, Method};
use crate::io::{Scratch, Shared};
use crate::parallel::split;
use crate::simd::{Simd, with_simd};

/// The outputs whose `tap` reads no padding.
fn outputs_inside(window: &Window, tap: usize) -> Range<usize> {
    let count_below = |end: usize| {
        let room = (end + window.pad).saturating_sub(tap * window.dilation);
        room.div_ceil(window.stride).min(window.output)
    };
    count_below(0)..count_below(window.input)
}

/// `sums += a * b`, over the length of `sums`.
#[inline(always)]
fn add_products<V: Simd>(sums: &mut [f32], a: &[f32], b: &[f32]) {
    let len = sums.len();
    for ((sum, &a), &b) in sums.iter_mut().zip(&a[..len]).zip(&b[..len]) {
        *sum = if V::FUSED { a.mul_add(b, *sum) } else { a * b + *sum };
    }
}

pub(super) struct InputGradient(pub Geometry);

impl Method for InputGradient {
    unsafe fn run(&self, a: &[f32], b: &[f32], out: Shared<'_, f32>, _: &Finish<'_>) -> Result<()> {
        let geometry @ &Geometry { ref cpu, across, channels, multiplier, .. } = &self.0;
        let row_len = across.input * channels / multiplier;
        cpu.try_for_ranges(geometry.rows(|w| w.input), GRAIN / geometry.row_work(), |rows| {
            let mut sums = Scratch::<f32>::new(across.input * channels)?;
            for row in rows {
                sums.fill(0.0);
                geometry.for_each_reader(row, |reader, filter_row| {
                    let gradient = &a[reader * across.output * channels..];
                    with_simd!(cpu.isa, V => for tap in 0..across.size {
                        let weights = &b[(filter_row * across.size + tap) * channels..];
                        for output in outputs_inside(&across, tap) {
                            let at = output * across.stride + tap * across.dilation - across.pad;
                            let sums = &mut sums[at * channels..][..channels];
                            add_products::<V>(sums, &gradient[output * channels..], weights);
                        }
                    });
                });
                // SAFETY: each row belongs to one task.
                let to = unsafe { out.part(row * row_len..(row + 1) * row_len) };
                if multiplier == 1 {
                    to.write_copy_of_slice(&sums);
                } else {
                    let totals = sums.chunks(multiplier).map(|outputs| outputs.iter().sum());
                    to.iter_mut().zip(totals).for_each(|(to, total)| _ = to.write(total));
                }
            }
            Ok(())
        })
    }
}

pub(super) struct FilterGradient(pub Geometry);

impl Method for FilterGradient {
    unsafe fn run(&self, a: &[f32], b: &[f32], out: Shared<'_, f32>, _: &Finish<'_>) -> Result<()> {
        let geometry @ &Geometry { ref cpu, across, channels, .. } = &self.0;
        let repeated = geometry.repeat_channels(a)?;
        let input = repeated.as_deref().unwrap_or(a);
        // The slices depend on the shape alone, so that the order of the sums does too.
        let (rows, len) = (geometry.rows(|w| w.output), out.count());
        let slices = (rows.saturating_mul(geometry.row_work()) / GRAIN).clamp(1, rows.min(32));
        let mut partial = Scratch::<f32>::new(slices.saturating_mul(len))?;
        let shared = Shared::new(&mut partial);
        cpu.for_each(slices, |slice| {
            // SAFETY: each slice belongs to one task.
            let sums = unsafe { shared.zeroed(slice * len..(slice + 1) * len) };
            for row in split(rows, slices, slice) {
                let gradient = &b[row * across.output * channels..];
                geometry.for_each_source(row, |source, filter_row| {
                    let input = &input[source * across.input * channels..];
                    with_simd!(cpu.isa, V => for tap in 0..across.size {
                        let start = (filter_row * across.size + tap) * channels;
                        for output in outputs_inside(&across, tap) {
                            let at = output * across.stride + tap * across.dilation - across.pad;
                            let (a, b) = (&input[at * channels..], &gradient[output * channels..]);
                            add_products::<V>(&mut sums[start..start + channels], a, b);
                        }
                    });
                });
            }
        });
        // SAFETY: the output is the caller's to write.
        let out = unsafe { out.zeroed(0..len) };
        for slice in partial.chunks(len) {
            out.iter_mut().zip(slice).for_each(|(total, sum)| *total += sum);
        }
        Ok(())
    }
}
