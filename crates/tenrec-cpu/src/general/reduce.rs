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
use super::number::Number;
use super::{GRAIN, map, positions};
use crate::Cpu;
use crate::io::Scratch;
use crate::simd::with_simd;

/// The columns in one task.
const BAND: usize = 512;
/// The rows that are read side by side: few enough for the prefetcher and the cache's ways.
const STREAMS: usize = 8;
/// Fewer columns than this fill no vector, so this many rows are taken as one.
const NARROW: usize = 16;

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
        ReduceOp::ArgMax => return positions::prepare::<true>(cpu, axis, dtype),
        ReduceOp::ArgMin => return positions::prepare::<false>(cpu, axis, dtype),
    };
    let block = match axis.inner {
        1 => 4096,
        ..NARROW => 1024,
        _ => 128,
    };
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
        // With a constant length the compiler gives each row a lane.
        Axis { inner: 1, len: len @ 2..=4, .. } if dtype == DType::F32 => {
            with_simd!(cpu.isa, _V => match len {
                2 => pass.fold_short_rows::<FOLD>(tasks, 2),
                3 => pass.fold_short_rows::<FOLD>(tasks, 3),
                _ => pass.fold_short_rows::<FOLD>(tasks, 4),
            })
        }
        Axis { inner: 1, len: len @ ..12, .. } if dtype == DType::F32 => {
            pass.fold_short_rows::<FOLD>(tasks, len)
        }
        _ => with_lanes!(cpu.isa, dtype, L => pass.fold::<L, FOLD>(tasks)),
    }
}

impl Pass {
    /// For float32 rows that take less time to fold than a vector's lanes.
    #[inline(always)]
    fn fold_short_rows<const FOLD: u8>(&self, rows: Range<usize>, len: usize) {
        let (input, output) = (self.input.cast::<f32>(), self.output.cast::<f32>());
        let divisor = self.divisor.unwrap_or(1) as f32;
        for row in rows {
            // SAFETY: the row lies in the input, and its result is the task's.
            unsafe {
                let mut total = One(neutral::<f32, FOLD>());
                for at in 0..len {
                    total = total.fold::<FOLD>(One(input.add(row * len + at).read()));
                }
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
        let mut merged = [MaybeUninit::<L::Item>::uninit(); NARROW * NARROW];
        for _ in tasks {
            let (rows, width) = (self.block.min(len - first), BAND.min(inner - column));
            let origin = input.wrapping_add((outer * len + first) * inner + column);
            // SAFETY: the task's rows lie in the input, and its results are its own.
            unsafe {
                let results = output.add(line * inner + column).cast::<MaybeUninit<L::Item>>();
                if inner == 1 {
                    let total =
                        fold_run::<L, FOLD>(std::slice::from_raw_parts(origin, rows), |x| x);
                    (*results).write(self.divisor.map_or(total, |count| total.over(count)));
                } else {
                    // Narrow rows are first merged in groups, and then the rows of the result.
                    let groups =
                        if inner < NARROW && rows >= 2 * NARROW { rows / NARROW } else { 0 };
                    let (merged, grouped) = (merged.as_mut_ptr(), groups * NARROW);
                    let stages = [
                        (origin, groups, NARROW * inner, merged, NARROW * inner),
                        (merged.cast_const().cast(), grouped.min(NARROW), inner, results, width),
                        (origin.add(grouped * inner), rows - grouped, inner, results, width),
                    ];
                    let last = if grouped == rows { 1 } else { 2 };
                    for (stage, (origin, rows, stride, to, width)) in stages.into_iter().enumerate()
                    {
                        let offsets: [usize; STREAMS] =
                            std::array::from_fn(|row| row.wrapping_mul(stride));
                        for row in (0..rows).step_by(STREAMS) {
                            let group = Folded::<_, FOLD> {
                                origin: origin.add(row * stride),
                                offsets: &offsets[..STREAMS.min(rows - row)],
                                resume: row > 0 || stage == 2 && groups > 0,
                                divisor: self
                                    .divisor
                                    .filter(|_| stage == last && row + STREAMS >= rows),
                            };
                            Rows::<L>::fold_into(&group, std::slice::from_raw_parts_mut(to, width));
                        }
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
