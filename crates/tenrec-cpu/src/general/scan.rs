//! Running totals.

use tenrec_core::prim::{Axis, Scan, ScanOp};
use tenrec_core::{DType, Kernel};

use super::GRAIN;
use super::launch::kernel;
use super::number::{Number, with_number};
use crate::Cpu;
use crate::math::special::log_add_exp;

/// The columns in one task.
const BAND: usize = 128;

pub(super) fn prepare(cpu: Cpu, scan: Scan, dtype: DType) -> Box<dyn Kernel> {
    match scan.op {
        ScanOp::Sum => with_number!(dtype, T => running(cpu, scan, <T as Number>::ZERO, T::plus)),
        ScanOp::Product => {
            with_number!(dtype, T => running(cpu, scan, <T as Number>::ONE, T::times))
        }
        ScanOp::LogSumExp if dtype == DType::F64 => running(cpu, scan, f64::LOWEST, log_add_exp),
        ScanOp::LogSumExp => {
            running(cpu, scan, f32::LOWEST, |x, y| log_add_exp(x.into(), y.into()) as f32)
        }
    }
}

fn running<T: Number>(
    cpu: Cpu,
    scan: Scan,
    identity: T,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Box<dyn Kernel> {
    let Scan { axis: Axis { outer, len, inner }, exclusive, reverse, .. } = scan;
    let bands = inner.div_ceil(BAND);
    let advance = move |total: &mut T, x: T| {
        let before = std::mem::replace(total, combine(*total, x));
        if exclusive { before } else { *total }
    };
    kernel(move |operands| {
        let (input, output) = (operands.input::<T>(0), operands.output::<T>(0));
        let order = || (0..len).map(|step| if reverse { len - 1 - step } else { step });
        cpu.for_ranges(outer * bands, (GRAIN / 4).div_ceil(len * inner.min(BAND)), |tasks| {
            for task in tasks {
                if inner == 1 {
                    let row = task * len..(task + 1) * len;
                    // SAFETY: each task has its own row.
                    let (input, output) = (&input[row.clone()], unsafe { output.part(row) });
                    let mut total = identity;
                    order().for_each(|at| _ = output[at].write(advance(&mut total, input[at])));
                    continue;
                }
                let (outer, column) = (task / bands, task % bands * BAND);
                let mut totals = [identity; BAND];
                for at in order() {
                    let start = (outer * len + at) * inner + column;
                    // SAFETY: each task has its own columns.
                    let results = unsafe { output.part(start..start + BAND.min(inner - column)) };
                    for ((result, total), &x) in
                        results.iter_mut().zip(&mut totals).zip(&input[start..])
                    {
                        result.write(advance(total, x));
                    }
                }
            }
        });
        Ok(())
    })
}
