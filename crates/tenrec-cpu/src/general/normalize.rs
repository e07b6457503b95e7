//! Softmax and layer normalisation: a few passes over each row, while it is in the cache.

use std::mem::MaybeUninit;
use std::ops::{Div, Neg, Range};

use tenrec_core::{DType, Kernel};

use super::GRAIN;
use super::lanes::{Lanes, MAX_NUMBER, Many, One, SUM, each_vector, fold_run, inlined, with_lanes};
use super::launch::{Operands, kernel};
use super::number::Number;
use crate::Cpu;
use crate::math::{Pair, functions};
use crate::simd::{MAX_LANES, Simd, with_simd};

const SHORT_ROW: usize = 16;

trait FloatLanes: Lanes<Item: Neg<Output = Self::Item> + Div<Output = Self::Item> + From<f32>> {
    /// As many lanes as keep the processor busy with a polynomial. Never partly filled.
    type Wide: FloatLanes<Item = Self::Item>;

    fn exp_nonpositive(self) -> Self;
    fn log(item: Self::Item) -> Self::Item;
    fn sqrt(item: Self::Item) -> Self::Item;
}

impl<V: Simd> FloatLanes for Many<V> {
    type Wide = Many<Pair<Pair<V>>>;

    #[inline(always)]
    fn exp_nonpositive(self) -> Self {
        Many(functions::exp_nonpositive(self.0))
    }

    #[inline(always)]
    fn log(item: f32) -> f32 {
        item.ln()
    }

    #[inline(always)]
    fn sqrt(item: f32) -> f32 {
        item.sqrt()
    }
}

impl FloatLanes for One<f64> {
    type Wide = Self;

    fn exp_nonpositive(self) -> Self {
        One(self.0.exp())
    }

    fn log(item: f64) -> f64 {
        item.ln()
    }

    fn sqrt(item: f64) -> f64 {
        item.sqrt()
    }
}

pub(super) fn softmax(
    cpu: Cpu,
    rows: usize,
    len: usize,
    log: bool,
    dtype: DType,
) -> Box<dyn Kernel> {
    let side_by_side = dtype == DType::F32 && !log && len <= SHORT_ROW && rows >= 8;
    kernel(move |operands| {
        cpu.for_ranges(rows, (GRAIN / 4).div_ceil(len + 16), |rows| {
            if side_by_side {
                with_simd!(cpu.isa, V => softmax_short_rows::<V>(operands, rows, len));
            } else {
                with_lanes!(cpu.isa, float dtype, L => softmax_rows::<L>(operands, rows, len, log));
            }
        });
        Ok(())
    })
}

pub(super) fn layer_norm(
    cpu: Cpu,
    rows: usize,
    len: usize,
    epsilon: f32,
    dtype: DType,
) -> Box<dyn Kernel> {
    kernel(move |operands| {
        cpu.for_ranges(rows, (GRAIN / 2).div_ceil(len + 16), |rows| {
            with_lanes!(cpu.isa, float dtype, L => layer_norm_rows::<L>(operands, rows, len, epsilon));
        });
        Ok(())
    })
}

/// One task's rows of the first input and of the output.
#[inline(always)]
fn row_pairs<'a, T: Number>(
    operands: Operands<'a>,
    rows: Range<usize>,
    len: usize,
) -> impl Iterator<Item = (&'a [T], &'a mut [MaybeUninit<T>])> {
    let own = rows.start * len..rows.end * len;
    // SAFETY: each task has its own rows.
    let output = unsafe { operands.output(0).part(own.clone()) };
    operands.input(0)[own].chunks_exact(len).zip(output.chunks_exact_mut(len))
}

/// Writes `function` of a row that is as long as `to`, and may be `to` itself.
///
/// # Safety
/// Both rows have `len` items.
#[inline(always)]
unsafe fn transform<L: Lanes>(
    from: *const L::Item,
    to: *mut L::Item,
    len: usize,
    function: impl Fn(L) -> L,
) {
    each_vector::<L>(
        len,
        #[inline(always)]
        // SAFETY: as the caller promises.
        |at, count| unsafe { function(L::read(from.add(at), count)).write(to.add(at), count) },
    );
}

/// A sum in blocks, which stays accurate over long rows.
#[inline(always)]
fn sum_of<L: Lanes>(row: &[L::Item], prepare: impl Fn(L) -> L + Copy) -> L::Item {
    let mut total = L::Item::ZERO;
    for block in row.chunks(4096) {
        total = total.plus(fold_run::<L, SUM>(block, prepare));
    }
    total
}

#[inline(always)]
fn softmax_rows<L: FloatLanes>(operands: Operands<'_>, rows: Range<usize>, len: usize, log: bool) {
    for (input, output) in row_pairs::<L::Item>(operands, rows, len) {
        // A NaN spoils the total anyway.
        let shift = -fold_run::<L, MAX_NUMBER>(input, |x| x);
        let (narrow, wide) = (L::splat(shift), L::Wide::splat(shift));
        let power = inlined!(|x: L| x.plus(narrow).exp_nonpositive());
        let (from, to) = (input.as_ptr(), output.as_mut_ptr().cast());
        // SAFETY: both rows have `len` items.
        unsafe {
            if log {
                let offset = L::splat(-L::log(sum_of(input, power)));
                transform(from, to, len, inlined!(|x: L| x.plus(narrow).plus(offset)));
            } else if len <= L::COUNT {
                // Reading back a partly written vector would stall, so it stays in its register.
                let powers = power(L::read(from, len)).padded(len, L::splat(Number::ZERO));
                powers.times(L::splat(L::Item::ONE / powers.fold_lanes::<SUM>())).write(to, len);
            } else {
                let most = len - len % L::Wide::COUNT;
                transform(from, to, most, inlined!(|x: L::Wide| x.plus(wide).exp_nonpositive()));
                transform(from.add(most), to.add(most), len - most, power);
                let total = sum_of(std::slice::from_raw_parts(to, len), |x: L| x);
                let scale = L::splat(L::Item::ONE / total);
                transform(to, to, len, inlined!(|x: L| x.times(scale)));
            }
        }
    }
}

/// Gives each row a lane, as suits a few classes at many pixels.
#[inline(always)]
fn softmax_short_rows<V: Simd>(operands: Operands<'_>, rows: Range<usize>, len: usize) {
    const GROUP: usize = 4 * MAX_LANES;
    let mut columns = [[0.0f32; GROUP]; SHORT_ROW];
    let columns = &mut columns[..len];
    for first in rows.clone().step_by(GROUP) {
        let own = first * len..rows.end.min(first + GROUP) * len;
        // SAFETY: each task has its own rows.
        let output = unsafe { operands.output::<f32>(0).part(own.clone()) };
        let input = &operands.input::<f32>(0)[own];
        for (at, column) in columns.iter_mut().enumerate() {
            column.iter_mut().zip(input.chunks_exact(len)).for_each(|(x, row)| *x = row[at]);
        }
        for lane in (0..input.len() / len).step_by(V::LANES) {
            let (mut largest, mut total) = (V::splat(f32::NEG_INFINITY), V::zero());
            for column in columns.iter() {
                largest = V::load(&column[lane..]).at_least(largest);
            }
            for column in columns.iter_mut() {
                let power = functions::exp_nonpositive(V::load(&column[lane..]) - largest);
                power.store(&mut column[lane..]);
                total = total + power;
            }
            for column in columns.iter_mut() {
                (V::load(&column[lane..]) / total).store(&mut column[lane..]);
            }
        }
        for (at, column) in columns.iter().enumerate() {
            column
                .iter()
                .zip(output.chunks_exact_mut(len))
                .for_each(|(x, row)| _ = row[at].write(*x));
        }
    }
}

#[inline(always)]
fn layer_norm_rows<L: FloatLanes>(
    operands: Operands<'_>,
    rows: Range<usize>,
    len: usize,
    epsilon: f32,
) {
    let (scale, shift) =
        (&operands.input::<L::Item>(1)[..len], &operands.input::<L::Item>(2)[..len]);
    for (input, output) in row_pairs::<L::Item>(operands, rows, len) {
        let centre = L::splat(-sum_of::<L>(input, |x| x).over(len));
        let squares = sum_of(input, inlined!(|x: L| x.plus(centre).times(x.plus(centre))));
        let factor = L::splat(L::Item::ONE / L::sqrt(squares.over(len).plus(epsilon.into())));
        each_vector::<L>(
            len,
            #[inline(always)]
            // SAFETY: all four rows have `len` items.
            |at, count| unsafe {
                let normal = L::read(input.as_ptr().add(at), count).plus(centre).times(factor);
                let scale = L::read(scale.as_ptr().add(at), count);
                let shift = L::read(shift.as_ptr().add(at), count);
                normal.mul_add(scale, shift).write(output.as_mut_ptr().add(at).cast(), count);
            },
        );
    }
}
