//! Pools and their gradients, vectorised over the channels. A maximum passes over NaN.

mod windows;

use std::mem::MaybeUninit;
use std::ops::Range;

use tenrec_core::prim::{Pool, PoolKind, Window};
use tenrec_core::{DType, Kernel, Result};
use windows::{Run, Windows};

use super::GRAIN;
use super::lanes::{Folded, Lanes, MAX_NUMBER, One, Rows, SUM, each_vector, inlined, with_lanes};
use super::launch::{Operands, kernel};
use super::number::{Number, with_number};
use crate::Cpu;

/// A kernel that shares the windows of the whole batch among threads.
fn over_windows(
    cpu: Cpu,
    pool: &Pool,
    task: impl Fn(Operands<'_>, &Windows, Range<usize>) -> Result<()> + Send + Sync + 'static,
) -> Result<Box<dyn Kernel>> {
    let windows = Windows::new(pool)?;
    let grain = GRAIN.div_ceil((windows.channels + 8) * windows.most_taps.max(1));
    Ok(kernel(move |operands| {
        let count = windows.batch * windows.per_image;
        cpu.try_for_ranges(count, grain, |range| task(operands, &windows, range))
    }))
}

pub(super) fn forward(
    cpu: Cpu,
    kind: PoolKind,
    pool: &Pool,
    dtype: DType,
) -> Result<Box<dyn Kernel>> {
    let (isa, average) = (cpu.isa, kind == PoolKind::Average);
    over_windows(cpu, pool, move |operands, windows, range| match kind {
        PoolKind::Max => {
            with_lanes!(isa, dtype, L => fold::<L, MAX_NUMBER>(operands, windows, range, false))
        }
        _ => with_lanes!(isa, dtype, L => fold::<L, SUM>(operands, windows, range, average)),
    })
}

/// The maximum of bytes, as quantized models take it.
pub(super) fn largest_bytes(cpu: Cpu, pool: &Pool) -> Result<Box<dyn Kernel>> {
    over_windows(cpu, pool, |operands, windows, range| {
        let (channels, input, output) =
            (windows.channels, operands.input::<u8>(0), operands.output(0));
        windows.each(range, |window, origin, offsets| {
            let (input, start) = (&input[origin.min(input.len())..], window * channels);
            // SAFETY: each task has its own windows.
            let to = unsafe { output.part(start..start + channels) };
            match channels {
                ..16 => largest_in::<1>(input, offsets, to),
                16..64 => largest_in::<16>(input, offsets, to),
                _ => largest_in::<64>(input, offsets, to),
            }
        })
    })
}

#[inline(always)]
fn largest_in<const N: usize>(input: &[u8], offsets: &[usize], to: &mut [MaybeUninit<u8>]) {
    // The last run overlaps the one before it.
    let last = to.len() - N;
    for channel in (0..to.len()).step_by(N).map(|channel| channel.min(last)) {
        let mut best = [0; N];
        for offset in offsets {
            let tap = &input[offset + channel..][..N];
            best.iter_mut().zip(tap).for_each(|(best, &x)| *best = x.max(*best));
        }
        to[channel..][..N].write_copy_of_slice(&best);
    }
}

#[inline(always)]
fn fold<L: Lanes, const FOLD: u8>(
    operands: Operands<'_>,
    windows: &Windows,
    range: Range<usize>,
    average: bool,
) -> Result<()> {
    let (channels, input) = (windows.channels, operands.input::<L::Item>(0));
    let output = operands.output::<L::Item>(0);
    windows.each_run(
        range,
        #[inline(always)]
        move |first, Run { origin, stride, count, offsets }| {
            // Windows one pixel apart are like one with all their channels, which fills vectors.
            let (steps, width) =
                if stride == channels { (1, count * channels) } else { (count, channels) };
            for step in 0..steps {
                let origin = input.as_ptr().wrapping_add(origin + step * stride);
                let (start, divisor) =
                    ((first + step) * channels, average.then_some(offsets.len()));
                let taps = Folded::<_, FOLD> { origin, offsets, resume: false, divisor };
                // SAFETY: every tap is a pixel of the input, and each task has its own windows.
                unsafe { Rows::<L>::fold_into(&taps, output.part(start..start + width)) };
            }
        },
    )
}

/// # Safety
/// `count` items are readable at each offset from `origin`.
#[inline(always)]
unsafe fn largest<L: Lanes>(origin: *const L::Item, offsets: &[usize], count: usize) -> L {
    let mut best = L::splat(Number::LOWEST);
    for &offset in offsets {
        // SAFETY: as the caller promises.
        best = unsafe { L::read(origin.add(offset), count) }.fold::<MAX_NUMBER>(best);
    }
    best
}

/// A window of NaNs chooses its first tap, and one with no taps gives -1.
pub(super) fn arg_max(cpu: Cpu, pool: &Pool, dtype: DType) -> Result<Box<dyn Kernel>> {
    fn find<T: Number>(
        operands: Operands<'_>,
        windows: &Windows,
        range: Range<usize>,
    ) -> Result<()> {
        let (channels, input) = (windows.channels, operands.input::<T>(0));
        windows.each(range, |window, origin, offsets| {
            // SAFETY: each task has its own windows.
            let pixel =
                unsafe { operands.output(0).part(window * channels..(window + 1) * channels) };
            let in_image = origin % windows.image_len.max(1);
            for (channel, found) in pixel.iter_mut().enumerate() {
                let first = origin + channel;
                // SAFETY: every tap is a pixel of the input.
                let best: One<T> =
                    unsafe { largest(input.as_ptr().wrapping_add(first), offsets, 1) };
                let offset = offsets.iter().find(|&offset| input[first + offset] == best.0);
                let offset = offset.or(offsets.first());
                found.write(offset.map_or(-1, |offset| (in_image + channel + offset) as i64));
            }
        })
    }
    let task: fn(Operands<'_>, &Windows, _) -> _ = with_number!(dtype, T => find::<T>);
    over_windows(cpu, pool, task)
}

/// Windows overlap, so a task owns a band of an input image, along its first axis. It visits every
/// window that reaches into the band, and writes only its own part.
pub(super) fn gradient(
    cpu: Cpu,
    kind: PoolKind,
    pool: &Pool,
    dtype: DType,
) -> Result<Box<dyn Kernel>> {
    let (windows, Window { input, output, size, stride, dilation, pad }) =
        (Windows::new(pool)?, pool.windows[0]);
    let (row_len, per_line) = (windows.image_len / input, windows.per_image / output.max(1));
    let reach = size.saturating_sub(1) * dilation;
    let cpu = cpu.limited(windows.batch * windows.image_len, GRAIN / 2);
    // High enough that few windows are visited twice.
    let band = GRAIN
        .div_ceil(row_len)
        .max(8 * (reach + 1).saturating_sub(stride))
        .next_multiple_of(stride);
    let bands = input.div_ceil(band);
    Ok(kernel(move |operands| {
        cpu.try_for_each(windows.batch * bands, |task| {
            let (image, top) = (task / bands, task % bands * band);
            let rows = [top, input.min(top + band)];
            let [start, end] = rows.map(|row| (image * input + row) * row_len);
            let lines = [(rows[0] + pad).saturating_sub(reach), rows[1] + pad];
            let [first, last] = lines.map(|at| (image * output + at.div_ceil(stride).min(output)) * per_line);
            with_lanes!(cpu.isa, dtype, L => spread::<L>(operands, &windows, kind, first..last, start..end))
        })
    }))
}

/// Computes the elements `own` of the input's gradient, from the windows in `range`.
#[inline(always)]
fn spread<L: Lanes>(
    operands: Operands<'_>,
    windows: &Windows,
    kind: PoolKind,
    range: Range<usize>,
    own: Range<usize>,
) -> Result<()> {
    let (gradients, output) = (operands.input::<L::Item>(0), operands.output::<L::Item>(0));
    let input = operands.input::<L::Item>(usize::from(kind == PoolKind::Max)).as_ptr();
    // SAFETY: these elements are the task's.
    unsafe { output.zeroed(own.clone()) };
    let (zero, channels, output) = (L::splat(Number::ZERO), windows.channels, output.as_ptr());
    let (start, len) = (own.start, own.len());
    windows.each(
        range,
        inlined!(move |window: usize, origin: usize, offsets: &[usize]| {
            let gradients = gradients[window * channels..][..channels].as_ptr();
            // SAFETY: every tap is a pixel of the image, and only the task's own are written.
            each_vector::<L>(
                channels,
                inlined!(|at: usize, count: usize| unsafe {
                    let add = inlined!(|offset: usize, share: L| {
                        if (origin + offset).wrapping_sub(start) < len {
                            let to = output.add(origin + offset + at);
                            L::read(to, count).plus(share).write(to, count);
                        }
                    });
                    let mut gradient = L::read(gradients.add(at), count);
                    if kind == PoolKind::Max {
                        let from = input.add(origin + at);
                        let best: L = largest(from, offsets, count);
                        let Some((&first, others)) = offsets.split_first() else { return };
                        // The first tap that reaches the maximum leaves nothing for the others.
                        let x = L::read(from.add(first), count);
                        let share = x.if_equal(best, gradient, zero);
                        gradient = x.if_equal(best, zero, gradient);
                        for &offset in others {
                            let x = L::read(from.add(offset), count);
                            add(offset, x.if_equal(best, gradient, zero));
                            gradient = x.if_equal(best, zero, gradient);
                        }
                        // Only a window of NaNs has anything left.
                        return add(first, share.plus(gradient));
                    }
                    if kind == PoolKind::Average {
                        gradient = gradient.over(offsets.len());
                    }
                    for &offset in offsets {
                        add(offset, gradient);
                    }
                }),
            );
        }),
    )
}
