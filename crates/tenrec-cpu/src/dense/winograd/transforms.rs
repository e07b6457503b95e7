//! Moves filters, patches of the input and tiles of the output into and out of Winograd's domain.
//!
//! In that domain a tile has `IN * IN` points, and each point is a matrix product of its own.

use std::ops::Range;

use super::formulas::{Formula, Four};
use super::images::{Corner, Images};
use crate::dense::finish::Finish;
use crate::simd::Simd;

/// Turns 9 matrices of `len` floats, one for each tap, into one for each point.
///
/// # Safety
/// All must be valid, and `len` a number of whole vectors.
#[inline(always)]
pub(super) unsafe fn filter<V: Simd, F: Formula<IN, OUT>, const IN: usize, const OUT: usize>(
    taps: *const f32,
    len: usize,
    points: *mut f32,
) {
    // Whole passes over one row of points keep the number of streams within the cache's ways.
    for row in 0..IN {
        for at in (0..len).step_by(V::LANES) {
            let mut line = [V::zero(); 3];
            // SAFETY: the vector at `at` lies in each matrix.
            unsafe {
                for (column, value) in line.iter_mut().enumerate() {
                    let from = taps.add(column * len + at);
                    let (middle, last) = (from.add(3 * len), from.add(6 * len));
                    *value = F::filter([V::read(from), V::read(middle), V::read(last)])[row];
                }
                for (column, point) in F::filter(line).iter().enumerate() {
                    point.write(points.add((row * IN + column) * len + at));
                }
            }
        }
    }
}

/// Transforms all channels of the patch under one tile. Point `p` goes to `points + p * stride`.
///
/// # Safety
/// The input and the points must be valid, and `zeros` hold a pixel.
#[inline(always)]
pub(super) unsafe fn input<V: Simd, F: Formula<IN, OUT>, const IN: usize, const OUT: usize>(
    images: &Images,
    input: *const f32,
    zeros: *const f32,
    corner: Corner,
    (points, stride): (*mut f32, usize),
) {
    let ([down, across], channels) = (&images.windows, images.in_channels);
    let mut pixels = [[zeros; IN]; IN];
    let (top, left) = (corner.top.wrapping_sub(down.pad), corner.left.wrapping_sub(across.pad));
    let first = (corner.image * down.input).wrapping_add(top).wrapping_mul(across.input);
    let first = input.wrapping_add(first.wrapping_add(left).wrapping_mul(channels));
    let row_len = across.input * channels;
    for (column, pixels) in pixels.iter_mut().enumerate() {
        for (row, pixel) in pixels.iter_mut().enumerate() {
            *pixel = first.wrapping_add(row * row_len + column * channels);
        }
    }
    let is_inside = |start: usize, len: usize| start < len && len - start >= IN;
    if !is_inside(top, down.input) || !is_inside(left, across.input) {
        for step in 0..IN {
            if top.wrapping_add(step) >= down.input {
                pixels.iter_mut().for_each(|column| column[step] = zeros);
            }
            if left.wrapping_add(step) >= across.input {
                pixels[step] = [zeros; IN];
            }
        }
    }
    for vector in 0..channels.div_ceil(V::LANES) {
        // The last vector overlaps the one before it.
        let channel = (vector * V::LANES).min(channels - V::LANES);
        let mut half_done = [[V::zero(); IN]; IN];
        for (column, pixels) in pixels.iter().enumerate() {
            let mut values = [V::zero(); IN];
            for (value, pixel) in values.iter_mut().zip(pixels) {
                // SAFETY: the vector lies inside the pixel.
                *value = unsafe { V::read(pixel.add(channel)) };
            }
            for (line, &value) in half_done.iter_mut().zip(&F::input(values)) {
                line[column] = value;
            }
        }
        let mut to = points.wrapping_add(channel);
        for line in &half_done {
            for point in &F::input(*line) {
                // SAFETY: each point has room for all channels.
                unsafe { point.write(to) };
                to = to.wrapping_add(stride);
            }
        }
    }
}

/// Transforms `channels` of one tile back and stores them. Point `p` is at `points + p * stride`,
/// in whole vectors.
///
/// # Safety
/// The points must be valid, and those channels of the tile the caller's to write.
#[inline(always)]
pub(super) unsafe fn output<V: Simd, F: Formula<IN, OUT>, const IN: usize, const OUT: usize>(
    images: &Images,
    (points, stride): (*const f32, usize),
    corner: Corner,
    channels: &Range<usize>,
    out: *mut f32,
    finish: &Finish<'_>,
) {
    let [rows, columns] = images.extent(corner, OUT);
    let (first, row_len) = (images.place(corner), images.row_len());
    for lane in (0..channels.len().div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
        let (channel, count) = (channels.start + lane, channels.len() - lane);
        let mut half_done = [[V::zero(); IN]; OUT];
        for column in 0..IN {
            let mut values = [V::zero(); IN];
            for (row, value) in values.iter_mut().enumerate() {
                // SAFETY: the points hold whole vectors.
                *value = unsafe { V::read(points.add((row * IN + column) * stride + lane)) };
            }
            for (line, &value) in half_done.iter_mut().zip(&F::output(values)) {
                line[column] = value;
            }
        }
        for (row, line) in half_done.iter().enumerate().take(rows) {
            let (mut sums, mut at) = ([[V::zero()]; OUT], [0; OUT]);
            let values = F::output(*line);
            for column in 0..OUT {
                // Pixels beyond the image go to its last one, and are stored before it.
                let pixel = column.min(columns - 1) * images.out_channels;
                at[column] = (first + row * row_len + pixel + channel) as isize;
                sums[column] = [values[column]];
            }
            // SAFETY: every place lies in the tile, and no more than `count` lanes are stored.
            unsafe {
                if count >= V::LANES {
                    finish.apply(&mut sums, &at, channel);
                    for (&[sum], &at) in sums.iter().zip(&at).rev() {
                        sum.write(out.offset(at));
                    }
                } else {
                    let last = finish.for_channels(channel, count);
                    for (&[sum], &at) in sums.iter().zip(&at).rev() {
                        last.store(sum, out, at);
                    }
                }
            }
        }
    }
}

/// The transpose of [`output`], for a tile of the output's `gradient`. The rest is as in [`input`].
///
/// # Safety
/// The gradient and the points must be valid, and `zeros` hold a pixel.
#[inline(always)]
pub(super) unsafe fn output_transposed<V: Simd>(
    images: &Images,
    gradient: *const f32,
    zeros: *const f32,
    corner: Corner,
    (points, stride): (*mut f32, usize),
) {
    let ([rows, columns], channels) = (images.extent(corner, 4), images.out_channels);
    let (first, mut pixels) = (gradient.wrapping_add(images.place(corner)), [[zeros; 4]; 4]);
    for (column, pixels) in pixels.iter_mut().enumerate().take(columns) {
        for (row, pixel) in pixels.iter_mut().enumerate().take(rows) {
            *pixel = first.wrapping_add(row * images.row_len() + column * channels);
        }
    }
    for vector in 0..channels.div_ceil(V::LANES) {
        let channel = (vector * V::LANES).min(channels - V::LANES);
        let mut half_done = [[V::zero(); 4]; 6];
        for (column, pixels) in pixels.iter().enumerate() {
            let mut values = [V::zero(); 4];
            for (value, pixel) in values.iter_mut().zip(pixels) {
                // SAFETY: the vector lies inside the pixel.
                *value = unsafe { V::read(pixel.add(channel)) };
            }
            for (line, &value) in half_done.iter_mut().zip(&Four::output_transposed(values)) {
                line[column] = value;
            }
        }
        let mut to = points.wrapping_add(channel);
        for line in &half_done {
            for point in &Four::output_transposed(*line) {
                // SAFETY: each point has room for all channels.
                unsafe { point.write(to) };
                to = to.wrapping_add(stride);
            }
        }
    }
}

/// The transpose of [`filter`], for `count` lanes of matrices that lie `len` floats apart.
///
/// # Safety
/// Those lanes must be valid in 36 matrices of points, and the caller's to write in 9 of taps.
#[inline(always)]
pub(super) unsafe fn filter_transposed<V: Simd>(
    points: *const f32,
    len: usize,
    count: usize,
    taps: *mut f32,
) {
    let mut half_done = [[V::zero(); 6]; 3];
    for column in 0..6 {
        let mut values = [V::zero(); 6];
        for (row, value) in values.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the points.
            *value = unsafe { V::read_first(points.add((row * 6 + column) * len), count) };
        }
        for (line, &value) in half_done.iter_mut().zip(&Four::filter_transposed(values)) {
            line[column] = value;
        }
    }
    for (row, line) in half_done.iter().enumerate() {
        for (column, &tap) in Four::filter_transposed(*line).iter().enumerate() {
            // SAFETY: the caller vouches for the taps.
            unsafe { tap.write_first(taps.add((row * 3 + column) * len), count) };
        }
    }
}
