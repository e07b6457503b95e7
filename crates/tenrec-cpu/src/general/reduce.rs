//! Reductions along one axis.
//!
//! A long axis is cut into blocks of a fixed length, whose results are reduced in turn. That keeps
//! sums accurate, gives threads work, and makes the result independent of their number.

use std::mem::MaybeUninit;
use std::ops::Range;

use tenrec_core::prim::{Axis, Expr, Map, ReduceOp, Term};
use tenrec_core::{DType, Kernel, Result, Scalar, Value, ensure};

use super::lanes::{
    Folded, Lanes, MAX, MIN, One, PRODUCT, Rows, SUM, fold_run, neutral, with_lanes,
};
use super::launch::kernel;
use super::number::{Number, with_number};
use super::{GRAIN, map};
use crate::Cpu;
use crate::io::{Scratch, Shared};

/// The columns in one task.
const BAND: usize = 512;
/// The rows that are read side by side: few enough for the prefetcher and the cache's ways.
const STREAMS: usize = 8;

/// What a reduction makes of no floats.
pub(super) fn identity(op: ReduceOp) -> f64 {
    match op {
        ReduceOp::Sum => 0.0,
        ReduceOp::Mean => f64::NAN,
        ReduceOp::Product => 1.0,
        ReduceOp::Max | ReduceOp::ArgMax => f64::NEG_INFINITY,
        ReduceOp::Min | ReduceOp::ArgMin => f64::INFINITY,
    }
}

/// The element nearest to `number`.
pub(super) fn scalar(dtype: DType, number: f64) -> Result<Scalar> {
    Ok(Scalar::from_bytes(dtype, Value::from_f64s(dtype, [], &[number])?.bytes()?))
}

/// Fills the output with the identity, which depends on the type before any widening.
pub(super) fn of_nothing(
    cpu: Cpu,
    op: ReduceOp,
    axis: Axis,
    dtype: DType,
) -> Result<Box<dyn Kernel>> {
    let gives_positions = matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin);
    ensure!(!gives_positions, "an empty axis has no largest or least element");
    let identity = if (op, dtype) == (ReduceOp::Max, DType::Bool) { 0.0 } else { identity(op) };
    let expr = Expr { terms: vec![Term::Constant(scalar(dtype, identity)?)] };
    let fill = Map { shape: [axis.outer * axis.inner].into(), views: vec![], expr };
    map::prepare(cpu, &fill, &|_| dtype, dtype)
}

pub(super) fn prepare(cpu: Cpu, op: ReduceOp, axis: Axis, dtype: DType) -> Box<dyn Kernel> {
    let fold = match op {
        ReduceOp::Sum | ReduceOp::Mean => fold_tasks::<SUM>,
        ReduceOp::Product => fold_tasks::<PRODUCT>,
        ReduceOp::Max => fold_tasks::<MAX>,
        ReduceOp::Min => fold_tasks::<MIN>,
        ReduceOp::ArgMax => return with_number!(dtype, T => positions::<T, true>(cpu, axis)),
        ReduceOp::ArgMin => return with_number!(dtype, T => positions::<T, false>(cpu, axis)),
    };
    let block = if axis.inner == 1 { 4096 } else { 128 };
    kernel(move |operands| {
        let (mut input, mut axis) = (operands.input::<u8>(0).as_ptr(), axis);
        let divisor = (op == ReduceOp::Mean).then_some(axis.len);
        let mut _held;
        loop {
            let blocks = axis.len.div_ceil(block);
            let bytes = axis.outer * blocks * axis.inner * dtype.size();
            let mut partial = (blocks > 1).then(|| Scratch::<u8>::new(bytes)).transpose()?;
            let output = partial.as_mut().map_or(operands.target(), |p| p.as_mut_ptr());
            let divisor = divisor.filter(|_| blocks == 1);
            let pass = Pass { axis, block, blocks, divisor, input, output };
            let tasks = axis.outer * blocks * axis.inner.div_ceil(BAND);
            let grain = GRAIN.div_ceil(axis.len.min(block) * axis.inner.min(BAND) + 16);
            cpu.for_ranges(tasks, grain, |tasks| fold(&cpu, dtype, &pass, tasks));
            if blocks == 1 {
                return Ok(());
            }
            (input, axis.len, _held) = (output, blocks, partial);
        }
    })
}

/// Reduces `input [outer, len, inner]` to `output [outer, blocks, inner]`.
struct Pass {
    axis: Axis,
    block: usize,
    blocks: usize,
    divisor: Option<usize>,
    input: *const u8,
    output: *mut u8,
}

// SAFETY: tasks only read the input, and each writes its own part of the output.
unsafe impl Sync for Pass {}

fn fold_tasks<const FOLD: u8>(cpu: &Cpu, dtype: DType, pass: &Pass, tasks: Range<usize>) {
    match pass.axis {
        Axis { inner: 1, len: ..12, .. } if dtype == DType::F32 => {
            pass.fold_short_rows::<FOLD>(tasks)
        }
        _ => with_lanes!(cpu.isa, dtype, L => pass.fold::<L, FOLD>(tasks)),
    }
}

impl Pass {
    /// For float32 rows that take less time to fold than a vector's lanes.
    fn fold_short_rows<const FOLD: u8>(&self, rows: Range<usize>) {
        let (input, output, len) =
            (self.input.cast::<f32>(), self.output.cast::<f32>(), self.axis.len);
        let divisor = self.divisor.unwrap_or(1) as f32;
        for row in rows {
            // SAFETY: the row lies in the input, and its result is the task's.
            unsafe {
                let items = std::slice::from_raw_parts(input.add(row * len), len).iter();
                let start = One(neutral::<f32, FOLD>());
                let total = items.fold(start, |total, &x| total.fold::<FOLD>(One(x)));
                output.add(row).write(total.0 / divisor);
            }
        }
    }

    /// A task is one band of one block.
    #[inline(always)]
    fn fold<L: Lanes, const FOLD: u8>(&self, tasks: Range<usize>) {
        let Axis { len, inner, .. } = self.axis;
        let (input, output) = (self.input.cast::<L::Item>(), self.output.cast::<L::Item>());
        let bands = inner.div_ceil(BAND);
        let (mut line, mut column) = (tasks.start / bands, tasks.start % bands * BAND);
        let (mut outer, mut first) = (line / self.blocks, line % self.blocks * self.block);
        let offsets: [usize; STREAMS] = std::array::from_fn(|row| row.wrapping_mul(inner));
        for _ in tasks {
            let (rows, width) = (self.block.min(len - first), BAND.min(inner - column));
            let origin = input.wrapping_add((outer * len + first) * inner + column);
            // SAFETY: the task's rows lie in the input, and its results are its own.
            unsafe {
                let results: &mut [MaybeUninit<L::Item>] =
                    std::slice::from_raw_parts_mut(output.add(line * inner + column).cast(), width);
                if inner == 1 {
                    let total =
                        fold_run::<L, FOLD>(std::slice::from_raw_parts(origin, rows), |x| x);
                    results[0].write(self.divisor.map_or(total, |count| total.over(count)));
                } else {
                    for row in (0..rows).step_by(STREAMS) {
                        let group = Folded::<_, FOLD> {
                            origin: origin.add(row * inner),
                            offsets: &offsets[..STREAMS.min(rows - row)],
                            resume: row > 0,
                            divisor: self.divisor.filter(|_| row + STREAMS >= rows),
                        };
                        Rows::<L>::fold_into(&group, results);
                    }
                }
            }
            column += BAND;
            if column >= inner {
                (column, line, first) = (0, line + 1, first + self.block);
                if first >= len {
                    (first, outer) = (0, outer + 1);
                }
            }
        }
    }
}

/// NaN is never chosen, as in TensorFlow.
fn positions<T: Number, const LARGEST: bool>(cpu: Cpu, axis: Axis) -> Box<dyn Kernel> {
    const WIDTH: usize = 64;
    let Axis { outer, len, inner } = axis;
    let worst = if LARGEST { T::LOWEST } else { T::HIGHEST };
    let beats = |x: T, best: T| if LARGEST { best.less(x) } else { x.less(best) };
    let bands = inner.div_ceil(WIDTH);
    kernel(move |operands| {
        let (input, output): (&[T], Shared<'_, i64>) = (operands.input(0), operands.output(0));
        cpu.for_ranges(outer * bands, (GRAIN / 4).div_ceil(len * inner.min(WIDTH)), |tasks| {
            if inner == 1 {
                // SAFETY: each task has its own rows.
                let found = unsafe { output.part(tasks.clone()) };
                for (row, found) in input[tasks.start * len..].chunks_exact(len).zip(found) {
                    let better =
                        |best: (T, i64), (&x, at)| if beats(x, best.0) { (x, at) } else { best };
                    found.write(row.iter().zip(0..).fold((worst, 0), better).1);
                }
                return;
            }
            for task in tasks {
                let (outer, column) = (task / bands, task % bands * WIDTH);
                let (start, width) = (outer * inner + column, WIDTH.min(inner - column));
                // SAFETY: each task has its own columns.
                let found = unsafe { output.zeroed(start..start + width) };
                let mut best = [worst; WIDTH];
                for at in 0..len {
                    let row = &input[(outer * len + at) * inner + column..][..width];
                    for ((&x, best), found) in row.iter().zip(&mut best).zip(&mut *found) {
                        (*best, *found) =
                            if beats(x, *best) { (x, at as i64) } else { (*best, *found) };
                    }
                }
            }
        });
        Ok(())
    })
}
