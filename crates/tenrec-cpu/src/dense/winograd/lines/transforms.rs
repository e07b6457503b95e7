//! Moves a filter, and rows of tiles, into and out of Winograd's domain.

use tenrec_core::{Result, try_with_capacity};

use super::formula::{self, POINTS};
use super::layout::Layout;
use crate::dense::finish::Finish;
use crate::simd::Simd;

/// The filters of all points, as the second operand of [`Layout::product`].
pub(super) fn filter(layout: &Layout, taps: &[f32]) -> Result<Vec<f32>> {
    let (&Layout { windows, ins, outs, axis, side, fold, .. }, [high, wide]) =
        (layout, layout.filter());
    let (width, last_piece) = (fold * outs, layout.pieces() - 1);
    let mut points = try_with_capacity(POINTS * high * wide * ins * width)?;
    points.resize(POINTS * high * wide * ins * width, 0.0);
    for (index, matrix) in taps.chunks(ins * outs).enumerate() {
        let mut at = [index / windows[1].size, index % windows[1].size];
        let piece = (at[axis] / side).min(last_piece);
        let tap = std::mem::replace(&mut at[axis], piece) - piece * side;
        for (point, part) in (0..POINTS * fold).map(|both| (both / fold, both % fold)) {
            let weight = formula::weight(side, point, tap);
            let first = ((point * high + at[0]) * wide + at[1] + part) * ins * width;
            for (to, from) in points[first..].chunks_mut(width).zip(matrix.chunks(outs)) {
                to[part * outs..].iter_mut().zip(from).for_each(|(to, x)| *to += weight * x);
            }
        }
    }
    Ok(points)
}

/// Transforms row `row` of the tiles of `image`. Point `p` goes to `points + p * stride`.
///
/// # Safety
/// The input and the points must be valid, and `zeros` hold a pixel.
#[inline(always)]
pub(super) unsafe fn input<V: Simd>(
    layout: &Layout,
    [input, zeros]: [*const f32; 2],
    [image, row]: [usize; 2],
    (mut points, stride): (*mut f32, usize),
) {
    let (&Layout { windows: [down, across], ins, axis, .. }, steps) = (layout, layout.steps());
    for column in 0..layout.row_len() {
        let top = (row * steps[0]).wrapping_sub(down.pad);
        let left = (column * steps[1]).wrapping_sub(across.pad);
        let mut pixels = [zeros; POINTS];
        for (index, pixel) in pixels.iter_mut().enumerate() {
            let (y, x) = (top.wrapping_add(index * (1 - axis)), left.wrapping_add(index * axis));
            if y < down.input && x < across.input {
                *pixel = input.wrapping_add(((image * down.input + y) * across.input + x) * ins);
            }
        }
        macro_rules! transform {
            ($channel:expr, $read:path, $write:path $(, $count:expr)?) => {
                let mut values = [V::zero(); POINTS];
                for (value, pixel) in values.iter_mut().zip(pixels) {
                    *value = $read(pixel.add($channel) $(, $count)?);
                }
                for (point, value) in formula::input(values).into_iter().enumerate() {
                    $write(value, points.add(point * stride + $channel) $(, $count)?);
                }
            };
        }
        // SAFETY: no more than a pixel's channels are read and written.
        unsafe {
            for vector in 0..ins / V::LANES {
                transform!(vector * V::LANES, V::read, V::write);
            }
            if let rest @ 1.. = ins % V::LANES {
                transform!(ins - rest, V::read_first, V::write_first, rest);
            }
        }
        points = points.wrapping_add(ins);
    }
}

/// Transforms row `row` of the tiles of `image` back, and stores it. Point `p` is at
/// `points + p * stride`.
///
/// # Safety
/// The points must be valid, and the row the caller's to write.
#[inline(always)]
pub(super) unsafe fn output<V: Simd>(
    layout: &Layout,
    (points, stride): (*const f32, usize),
    [image, row]: [usize; 2],
    out: *mut f32,
    finish: &Finish<'_>,
) {
    let (&Layout { windows, outs, axis, side, .. }, steps) = (layout, layout.steps());
    let [down, across] = windows.map(|window| window.output);
    let apart = if axis == 0 { across * outs } else { outs };
    for column in 0..across.div_ceil(steps[1]) {
        let corner = [row * steps[0], column * steps[1]];
        let first = ((image * down + corner[0]) * across + corner[1]) * outs;
        let pixels = side.min(windows[axis].output - corner[axis]);
        for channel in (0..outs.div_ceil(V::LANES)).map(|vector| vector * V::LANES) {
            let count = V::LANES.min(outs - channel);
            let (mut products, channels) =
                ([V::zero(); POINTS], finish.for_channels(channel, count));
            // SAFETY: `count` lanes lie in the tile's channels, and its `pixels` in the output.
            unsafe {
                for (point, product) in products.iter_mut().enumerate() {
                    *product =
                        V::read_first(points.add(point * stride + column * outs + channel), count);
                }
                for pixel in 0..pixels {
                    let sum = formula::output(&products, pixel, side);
                    let at = (first + pixel * apart + channel) as isize;
                    if count == V::LANES {
                        let mut sums = [[sum]];
                        finish.apply(&mut sums, &[at], channel);
                        sums[0][0].write(out.offset(at));
                    } else {
                        channels.store(sum, out, at);
                    }
                }
            }
        }
    }
}
