//! Where along an axis the first largest or least element lies. NaN is never chosen, as in
//! TensorFlow.

use std::mem::MaybeUninit;

use tenrec_core::prim::Axis;
use tenrec_core::{DType, Kernel};

use super::GRAIN;
use super::lanes::{Lanes, MAX, MIN, fold_run, inlined, with_lanes};
use super::launch::{Operands, kernel};
use super::number::Number;
use crate::Cpu;

/// The columns in one task.
const BAND: usize = 256;
/// The elements of a row whose extreme is found at once.
const BLOCK: usize = 256;
/// From this length on a row is searched with vectors.
const LONG_ROW: usize = 32;

pub(super) fn prepare<const LARGEST: bool>(cpu: Cpu, axis: Axis, dtype: DType) -> Box<dyn Kernel> {
    let Axis { outer, len, inner } = axis;
    let bands = inner.div_ceil(BAND);
    kernel(move |operands| {
        cpu.for_ranges(outer * bands, (GRAIN / 2).div_ceil(len * inner.min(BAND)), |tasks| {
            with_lanes!(cpu.isa, dtype, L => if inner == 1 {
                // SAFETY: each task has its own rows.
                let found = unsafe { operands.output(0).part(tasks.clone()) };
                in_rows::<L, LARGEST>(&operands.input(0)[tasks.start * len..], len, found);
            } else {
                for task in tasks {
                    let (outer, column) = (task / bands, task % bands * BAND);
                    in_columns::<<L as Lanes>::Item, LARGEST>(operands, axis, outer, column);
                }
            })
        });
        Ok(())
    })
}

#[inline(always)]
fn worst<T: Number, const LARGEST: bool>() -> T {
    if LARGEST { T::LOWEST } else { T::HIGHEST }
}

/// The better of a candidate and the best so far, each with its position.
#[inline(always)]
fn better<T: Number, const LARGEST: bool>(candidate: (T, i64), best: (T, i64)) -> (T, i64) {
    let wins = if LARGEST { best.0.less(candidate.0) } else { candidate.0.less(best.0) };
    (if wins { candidate.0 } else { best.0 }, if wins { candidate.1 } else { best.1 })
}

#[inline(always)]
fn in_rows<L: Lanes, const LARGEST: bool>(
    input: &[L::Item],
    len: usize,
    found: &mut [MaybeUninit<i64>],
) {
    let worst = worst::<L::Item, LARGEST>();
    let mut in_short_rows = inlined!(|len: usize| {
        for (row, found) in input.chunks_exact(len).zip(&mut *found) {
            let mut best = (worst, 0);
            for (at, &x) in row.iter().enumerate() {
                best = better::<_, LARGEST>((x, at as i64), best);
            }
            found.write(best.1);
        }
    });
    // With a constant length the compiler gives each row a lane.
    match len {
        2 if L::COUNT > 1 => return in_short_rows(2),
        3 if L::COUNT > 1 => return in_short_rows(3),
        4 if L::COUNT > 1 => return in_short_rows(4),
        ..LONG_ROW => return in_short_rows(len),
        _ => {}
    }
    let number = inlined!(|x: L| x.if_equal(x, x, L::splat(worst)));
    for (row, found) in input.chunks_exact(len).zip(found) {
        let mut best = (worst, 0);
        for (start, block) in (0..).step_by(BLOCK).zip(row.chunks(BLOCK)) {
            let extreme = match LARGEST {
                true => fold_run::<L, MAX>(block, number),
                false => fold_run::<L, MIN>(block, number),
            };
            best = better::<_, LARGEST>((extreme, start), best);
        }
        let (extreme, mut at) = (best.0, best.1 as usize);
        let holds = inlined!(|group: &[L::Item; 16]| {
            let mut holds = false;
            for &x in group {
                holds |= x == extreme;
            }
            holds
        });
        while row[at..].first_chunk().is_some_and(|group| !holds(group)) {
            at += 16;
        }
        let offset = row[at..].iter().position(|&x| x == extreme).filter(|_| extreme != worst);
        found.write(offset.map_or(0, |offset| (at + offset) as i64));
    }
}

#[inline(always)]
fn in_columns<T: Number, const LARGEST: bool>(
    operands: Operands<'_>,
    Axis { len, inner, .. }: Axis,
    outer: usize,
    column: usize,
) {
    let (input, width) = (operands.input::<T>(0), BAND.min(inner - column));
    let (mut best, mut found) = ([worst::<T, LARGEST>(); BAND], [0; BAND]);
    for at in 0..len {
        let row = &input[(outer * len + at) * inner + column..][..width];
        for ((&x, best), found) in row.iter().zip(&mut best).zip(&mut found) {
            (*best, *found) = better::<_, LARGEST>((x, at as i64), (*best, *found));
        }
    }
    // SAFETY: each task has its own columns.
    unsafe { operands.output(0).write(outer * inner + column, &found[..width]) };
}
