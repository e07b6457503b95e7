//! Sums and extremes of rows of integers and bools, which need no wider type.

use bytemuck::Pod;
use tenrec_core::prim::{Axis, ReduceOp};
use tenrec_core::{DType, Kernel};

use super::GRAIN;
use super::launch::kernel;
use crate::Cpu;
use crate::io::{Scratch, Shared};
use crate::simd::{Isa, with_simd};

/// Shorter rows fill no vector.
const LONG_ROW: usize = 16;

/// A kernel, if the reduction is one of these.
pub(super) fn prepare(
    cpu: &Cpu,
    op: ReduceOp,
    axis: Axis,
    dtype: DType,
) -> Option<Box<dyn Kernel>> {
    use {DType::*, ReduceOp::*};
    if axis.inner > 1 || axis.len < LONG_ROW || cfg!(target_family = "wasm") {
        return None;
    }
    macro_rules! folding {
        ($T:ty, $start:expr, $step:expr, $finish:expr) => {
            of_rows::<$T>(cpu.clone(), axis, |isa, run| {
                with_simd!(isa, _V => {
                    let mut total = $start;
                    for &x in run {
                        total = $step(total, x);
                    }
                    $finish(total)
                })
            })
        };
        ($T:ty, $start:expr, $step:expr) => { folding!($T, $start, $step, std::convert::identity) };
    }
    Some(match (op, dtype) {
        (Max, Bool) => folding!(u8, 0, u8::max, |any: u8| any.min(1)),
        (Min, Bool) => folding!(u8, 1, u8::min),
        (Max, U8) => folding!(u8, u8::MIN, u8::max),
        (Min, U8) => folding!(u8, u8::MAX, u8::min),
        (Max, I32) => folding!(i32, i32::MIN, i32::max),
        (Min, I32) => folding!(i32, i32::MAX, i32::min),
        (Sum, I32 | U32) => folding!(i32, 0, i32::wrapping_add),
        (Max, I64) => folding!(i64, i64::MIN, i64::max),
        (Min, I64) => folding!(i64, i64::MAX, i64::min),
        _ => return None,
    })
}

/// Threads share the blocks of a long row, whose results are folded in turn.
fn of_rows<T: Pod + Send + Sync>(
    cpu: Cpu,
    axis: Axis,
    fold: fn(Isa, &[T]) -> T,
) -> Box<dyn Kernel> {
    let Axis { outer, len, .. } = axis;
    let blocks = len.div_ceil(GRAIN);
    kernel(move |operands| {
        let (input, mut totals) = (operands.input::<T>(0), Scratch::<T>::new(outer * blocks)?);
        let shared = Shared::new(&mut totals);
        cpu.for_ranges(outer * blocks, (2 * GRAIN).div_ceil(len.min(GRAIN)), |tasks| {
            for task in tasks {
                let (row, block) =
                    if blocks == 1 { (task, 0) } else { (task / blocks, task % blocks) };
                let run = &input[row * len..][block * GRAIN..len.min((block + 1) * GRAIN)];
                // SAFETY: each task has its own total.
                unsafe { shared.write(task, &[fold(cpu.isa, run)]) };
            }
        });
        // SAFETY: the launch's output is ours.
        let results = unsafe { operands.output::<T>(0).part(0..outer) };
        for (result, totals) in results.iter_mut().zip(totals.chunks(blocks)) {
            result.write(if blocks == 1 { totals[0] } else { fold(cpu.isa, totals) });
        }
        Ok(())
    })
}
