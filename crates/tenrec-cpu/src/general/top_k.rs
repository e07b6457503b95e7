//! The largest elements of each row, in order.

use tenrec_core::{DType, Kernel, try_with_capacity};

use super::GRAIN;
use super::launch::kernel;
use super::number::{Number, with_number};
use crate::Cpu;

pub(super) fn prepare(
    cpu: Cpu,
    rows: usize,
    len: usize,
    k: usize,
    dtype: DType,
) -> Box<dyn Kernel> {
    with_number!(dtype, T => top_k::<T>(cpu, rows, len, k))
}

/// The inverted rank above the position, so that the best candidate is the least.
type Candidate = u128;

fn keep_best(candidates: &mut Vec<Candidate>, k: usize) {
    candidates.select_nth_unstable(k - 1);
    candidates.truncate(k);
}

fn top_k<T: Number>(cpu: Cpu, rows: usize, len: usize, k: usize) -> Box<dyn Kernel> {
    let room = len.min(2 * k + 16);
    kernel(move |operands| {
        let (values, positions) = (operands.output::<T>(0), operands.output::<i32>(1));
        cpu.try_for_ranges(rows, (GRAIN / 8).div_ceil(len), |rows| {
            let mut candidates: Vec<Candidate> = try_with_capacity(room)?;
            for number in rows {
                let row = &operands.input::<T>(0)[number * len..][..len];
                let candidate = |at: usize| u128::from(!row[at].rank()) << 64 | at as u128;
                candidates.clear();
                candidates.extend((0..room).map(candidate));
                keep_best(&mut candidates, k);
                // Most elements fail to beat the k-th best so far, which a vector comparison shows.
                let mut bar = row[candidates[k - 1] as usize];
                for (group, first) in row[room..].chunks(16).zip((room..).step_by(16)) {
                    if !group.iter().fold(false, |any, &x| any | bar.less(x) | x.is_nan()) {
                        continue;
                    }
                    for (&x, at) in group.iter().zip(first..) {
                        candidates.extend((bar.less(x) || x.is_nan()).then(|| candidate(at)));
                        if candidates.len() == room {
                            keep_best(&mut candidates, k);
                            bar = row[candidates[k - 1] as usize];
                        }
                    }
                }
                candidates.sort_unstable();
                let own = number * k..(number + 1) * k;
                // SAFETY: each task has its own rows.
                let (values, positions) =
                    unsafe { (values.part(own.clone()), positions.part(own)) };
                for ((value, position), &best) in values.iter_mut().zip(positions).zip(&candidates)
                {
                    value.write(row[best as usize]);
                    position.write(best as i32);
                }
            }
            Ok(())
        })
    })
}
