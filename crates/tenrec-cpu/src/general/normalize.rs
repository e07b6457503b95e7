//! Softmax and layer normalisation: a few passes over each row, while it is in the cache.

use std::mem::MaybeUninit;
use std::ops::{Div, Neg, Range};

use tenrec_core::prim::UnaryOp;
use tenrec_core::{DType, Kernel};

use super::GRAIN;
use super::lanes::{Lanes, MAX_NUMBER, Many, One, SUM, each_vector, fold_run, inlined, with_lanes};
use super::launch::{Operands, kernel};
use super::number::Number;
use crate::Cpu;
use crate::math::{self, Pair, functions};
use crate::simd::{Isa, MAX_LANES, Simd, with_simd};

const SHORT_ROW: usize = 16;

trait FloatLanes: Lanes<Item: Neg<Output = Self::Item> + Div<Output = Self::Item> + From<f32>> {
    fn sqrt(item: Self::Item) -> Self::Item;
}

impl<V: Simd> FloatLanes for Many<V> {
    #[inline(always)]
    fn sqrt(item: f32) -> f32 {
        item.sqrt()
    }
}

impl FloatLanes for One<f64> {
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
    let side_by_side = dtype == DType::F32 && len <= SHORT_ROW && rows >= 8;
    kernel(move |operands| {
        cpu.for_ranges(rows, (GRAIN / 4).div_ceil(len + 16), |rows| {
            if side_by_side {
                with_simd!(cpu.isa, V => softmax_short_rows::<V>(operands, rows, len, log));
            } else if dtype == DType::F32 {
                with_simd!(cpu.isa, V => softmax_rows::<V>(operands, rows, len, log));
            } else {
                softmax_doubles(cpu.isa, operands, rows, len, log);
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
fn softmax_rows<V: Simd>(operands: Operands<'_>, rows: Range<usize>, len: usize, log: bool) {
    /// As many lanes as keep the processor busy with a polynomial. Never partly filled.
    type Wide<V> = Many<Pair<Pair<V>>>;
    for (input, output) in row_pairs::<f32>(operands, rows, len) {
        // A NaN spoils the total anyway.
        let largest = fold_run::<Many<V>, MAX_NUMBER>(input, |x| x);
        let (narrow, wide) = (V::splat(largest), Wide::<V>::splat(largest).0);
        let power = inlined!(|x: Many<V>| Many(functions::exp_nonpositive(x.0 - narrow)));
        let (from, to) = (input.as_ptr(), output.as_mut_ptr().cast());
        // SAFETY: both rows have `len` items.
        unsafe {
            if log {
                let offset = V::splat(sum_of(input, power).ln());
                transform(from, to, len, inlined!(|x: Many<V>| Many(x.0 - narrow - offset)));
            } else if len <= V::LANES {
                // Reading back a partly written vector would stall, so it stays in its register.
                let powers = power(Lanes::read(from, len)).padded(len, Many(V::zero()));
                Many(powers.0 * V::splat(1.0 / powers.0.sum())).write(to, len);
            } else {
                let most = len - len % Wide::<V>::COUNT;
                let wide_power =
                    inlined!(|x: Wide<V>| Many(functions::exp_nonpositive(x.0 - wide)));
                transform(from, to, most, wide_power);
                transform(from.add(most), to.add(most), len - most, power);
                let scale =
                    V::splat(1.0 / sum_of(std::slice::from_raw_parts(to, len), |x: Many<V>| x));
                transform(to, to, len, inlined!(|x: Many<V>| Many(x.0 * scale)));
            }
        }
    }
}

/// Takes the exponentials of many rows at once, with the loop that maps use.
fn softmax_doubles(isa: Isa, operands: Operands<'_>, rows: Range<usize>, len: usize, log: bool) {
    let (largest, group) =
        (|row| fold_run::<One<f64>, MAX_NUMBER>(row, |x| x), 1024usize.div_ceil(len));
    for first in rows.clone().step_by(group) {
        let own = first * len..rows.end.min(first + group) * len;
        // SAFETY: each task has its own rows.
        let output = unsafe { operands.output::<f64>(0).zeroed(own.clone()) };
        let inputs = operands.input::<f64>(0)[own].chunks_exact(len);
        let shift = |input, output: &mut [f64], offset: f64| {
            let largest = largest(input);
            output.iter_mut().zip(input).for_each(|(y, x)| *y = x - largest - offset);
        };
        inputs.clone().zip(output.chunks_exact_mut(len)).for_each(|(x, y)| shift(x, y, 0.0));
        math::apply(isa, UnaryOp::Exp, output);
        for (input, output) in inputs.zip(output.chunks_exact_mut(len)) {
            let total = sum_of::<One<f64>>(output, |x| x);
            match log {
                true => shift(input, output, total.ln()),
                false => output.iter_mut().for_each(|y| *y *= total.recip()),
            }
        }
    }
}

/// Gives each row a lane, as suits a few classes at many pixels.
#[inline(always)]
fn softmax_short_rows<V: Simd>(operands: Operands<'_>, rows: Range<usize>, len: usize, log: bool) {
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
                let shifted = V::load(&column[lane..]) - largest;
                let power = functions::exp_nonpositive(shifted);
                (if log { shifted } else { power }).store(&mut column[lane..]);
                total = total + power;
            }
            let offset = if log { functions::log(total) } else { total };
            for column in columns.iter_mut() {
                let x = V::load(&column[lane..]);
                (if log { x - offset } else { x / total }).store(&mut column[lane..]);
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
