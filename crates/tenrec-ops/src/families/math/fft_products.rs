//! Fourier transforms as matrix products, which is how a GPU computes them.
//!
//! This is Stockham's algorithm with large radices. The signal is `[planes, axes.., lines]`: a real
//! plane and perhaps an imaginary one, with the batch innermost. Each factor of an axis's length
//! takes one product and one map.

use std::f64::consts::TAU;

use rustfft::FftDirection;

use super::fft::spectrum_len;
use crate::Emitter;
use crate::prelude::*;

/// A larger factor saves passes, but costs this many multiplications for each element.
const RADIX: usize = 32;
/// The most floats in the tables of one transform. The runtime would not keep a plan with more, so
/// the host takes long axes and large prime factors.
const MOST_ENTRIES: usize = 16_000;

pub(super) fn lower(cx: &mut Lower<'_>, rank: usize, direction: FftDirection) -> Result<()> {
    let (input, shape) = (cx.input(0), cx.shape(cx.input(0)));
    let suits = cx.dtype(input).real() == DType::F32 && shape.count() > 0;
    ensure!(suits, Unimplemented, "the host transforms this");
    let (batch, axes) = shape.split_at(shape.rank() - rank);
    let (from_real, to_real) = (!cx.dtype(input).is_complex(), !cx.output_dtype(0).is_complex());
    let lengths = if from_real || to_real { Shape::from_i64s(&cx.ints(1)?)? } else { axes.into() };
    let bins = spectrum_len(lengths[rank - 1]);
    let fits = lengths.iter().all(|len| (1..MOST_ENTRIES).contains(len))
        && lengths.iter().map(|&len| entries(len)).sum::<usize>() + bins <= MOST_ENTRIES;
    ensure!(fits, Unimplemented, "the host transforms these lengths");

    let lines = cx.reshape(input, [&[1, batch.iter().product()], axes].concat())?;
    let mut x = lines;
    if !from_real {
        let planes = [cx.unary(UnaryOp::Real, lines)?, cx.unary(UnaryOp::Imag, lines)?];
        x = cx.concat(&planes, 0)?;
    }
    x = cx.move_axis(x, 1, rank + 1)?;
    for (axis, &len) in (1..).zip(lengths.iter()) {
        x = cx.narrow(x, axis, 0, if to_real && axis == rank { bins } else { len })?;
    }
    if to_real {
        x = with_mirror_image(cx, x, rank, lengths[rank - 1])?;
    }
    let sign = if direction == FftDirection::Forward { -1.0 } else { 1.0 };
    for axis in (1..=rank).rev() {
        x = along(cx, x, axis, sign)?;
        if from_real && axis == rank {
            x = cx.narrow(x, axis, 0, bins)?;
        }
    }
    if direction == FftDirection::Inverse {
        x = cx.mul(x, 1.0 / lengths.count() as f64)?;
    }
    x = cx.move_axis(x, rank + 1, 1)?;
    let (real, imaginary) = (cx.narrow(x, 0, 0, 1)?, cx.narrow(x, 0, 1, 1)?);
    let result = if to_real { real } else { cx.binary(BinaryOp::Complex, real, imaginary)? };
    cx.output(result)
}

/// Half a spectrum as a whole one of `len` bins with the same real part in its transform: each bin
/// also stands for its mirror image.
fn with_mirror_image(cx: &mut Emitter, x: Val, axis: usize, len: usize) -> Result<Val> {
    let bins = spectrum_len(len);
    let weight = |bin: usize| if bin == 0 || 2 * bin == len { 1.0 } else { 2.0 };
    let weights = table(cx, &[bins, 1], weight)?;
    let (weighted, zero) = (cx.mul(x, weights)?, cx.scalar(DType::F32, 0.0)?);
    let mut amounts = vec![[0, 0]; cx.rank(x)];
    amounts[axis][1] = len - bins;
    cx.pad(weighted, &amounts, zero)
}

fn table(cx: &mut Emitter, shape: &[usize], entry: impl Fn(usize) -> f64) -> Result<Val> {
    let mut table = Value::zeros(DType::F32, shape)?;
    table.as_mut_slice()?.iter_mut().enumerate().for_each(|(at, it)| *it = entry(at) as f32);
    Ok(cx.constant(table))
}

/// The cosine and the sine of `steps / len` of a turn, exact at the quarters.
fn turn(steps: usize, len: usize, sign: f64) -> [f64; 2] {
    let (sin, cos) = (sign * TAU * (steps % len) as f64 / len as f64).sin_cos();
    [cos, sin].map(|part| if (4 * steps).is_multiple_of(len) { part.round() } else { part })
}

fn radix(len: usize) -> usize {
    let mut factors = (2..=RADIX).rev().chain(RADIX..len);
    factors.find(|&factor| len.is_multiple_of(factor)).unwrap_or(len)
}

/// Those of the tables for one axis.
fn entries(len: usize) -> usize {
    let radix = radix(len);
    4 * radix * radix + if radix == len { 0 } else { 3 * len + entries(len / radix) }
}

/// Transforms one axis. The result has both planes.
fn along(cx: &mut Emitter, x: Val, axis: usize, sign: f64) -> Result<Val> {
    let mut x = cx.move_axis(x, axis, 1)?;
    let mut shape = cx.shape(x);
    let (mut len, plane) = (shape[1], shape.count() / shape[0]);
    loop {
        let (radix, planes) = (radix(len), cx.count(x) / plane);
        let butterfly = table(cx, &[2 * radix, planes * radix], |at| {
            let (row, column) = (at / (planes * radix), at % (planes * radix));
            let [cos, sin] = turn(row % radix * (column % radix), radix, sign);
            [[cos, -sin], [sin, cos]][row / radix][column / radix]
        })?;
        x = cx.reshape(x, [planes * radix, plane / radix])?;
        x = cx.matmul(butterfly, x, [false; 2])?;
        if radix == len {
            break;
        }
        x = twiddled(cx, x, [len / radix, radix, plane / len], sign)?;
        len /= radix;
    }
    shape[0] = 2;
    x = cx.reshape(x, shape)?;
    cx.move_axis(x, 1, axis)
}

/// Turns `[2, radix, rest, inner]` by the twiddle factors, into `[2, rest, radix, inner]`.
fn twiddled(cx: &mut Emitter, x: Val, [rest, radix, inner]: [usize; 3], sign: f64) -> Result<Val> {
    let (len, shape) = (rest * radix, [2, rest, radix, inner]);
    let factor = |at: usize| turn(at % len / radix * (at % radix), len, sign);
    let cosines = table(cx, &[rest, radix, 1], |at| factor(at)[0])?;
    let sines = table(cx, &[2, rest, radix, 1], |at| factor(at)[1] * [-1.0, 1.0][at / len])?;
    let view = View::dense(&[2, radix, rest, inner]).permuted(&[0, 2, 1, 3]);
    let own = cx.strided(x, view.clone(), shape)?;
    let other = cx.strided(x, view.stepped(0, 1, -1), shape)?;
    let (own, other) = (cx.mul(own, cosines)?, cx.mul(other, sines)?);
    cx.add(own, other)
}
