//! The end of an epilogue whose output or residual is narrow.
//!
//! Tiles leave their float32 results in a small buffer, and one pass takes them from there to the
//! output. So the many shapes of tile need not each be compiled for every type.

use tenrec_core::prim::UnaryOp;

use super::storage::{BFloat16, Codes, Float32, Format, ROUNDER, Storage};
use crate::simd::{Isa, MAX_LANES, Simd, with_simd};

/// What the pass does, in this order.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub unary: Option<UnaryOp>,
    /// Only codes have factors, and the value is rounded before it meets the first.
    pub residual: Option<(Storage, [f32; 2])>,
    /// For codes it is within their range.
    pub clamp: [f32; 2],
    pub output: Storage,
}

impl Steps {
    /// Whether there is a loop for this pair of types.
    pub fn is_possible(&self) -> bool {
        let is_codes = |storage| matches!(storage, Storage::Codes(_));
        self.residual.is_none_or(|(residual, _)| is_codes(residual) == is_codes(self.output))
    }
}

/// The steps with their operands.
pub(super) struct Store {
    pub steps: Steps,
    pub residual: *const u8,
    pub output: *mut u8,
}

// SAFETY: tasks only read the residual, and write their own parts of the output.
unsafe impl Sync for Store {}

/// Runs of `len` values, which go to the elements from `start` plus each of `rows` on.
#[derive(Clone, Copy)]
struct Runs<'a> {
    values: *const f32,
    start: isize,
    rows: &'a [isize],
    len: usize,
}

impl Store {
    /// `values` has equally many for each of `rows`, which ascend and count from element `start`.
    ///
    /// # Safety
    /// Those elements of the output must be the caller's to write.
    pub unsafe fn put(
        &self,
        isa: Isa,
        values: &mut [f32],
        start: isize,
        rows: &[isize],
        len: usize,
    ) {
        let values = &mut values[..rows.len() * len];
        if let Some(op) = self.steps.unary {
            crate::math::unary_in_place(isa, op, values);
        }
        let mut runs = Runs { values: values.as_ptr(), start, rows, len };
        if (rows[rows.len() - 1] - rows[0]) as usize + len == values.len() {
            (runs.rows, runs.len) = (&rows[..1], values.len());
        }
        // SAFETY: as the caller promises.
        unsafe {
            match (self.steps.output, self.steps.residual.map(|(storage, _)| storage)) {
                (Storage::Codes(_), None) => self.put_as::<Codes, Codes, false>(isa, runs),
                (Storage::Codes(_), Some(_)) => self.put_as::<Codes, Codes, true>(isa, runs),
                (Storage::BFloat16, None) => self.put_as::<BFloat16, Float32, false>(isa, runs),
                (Storage::BFloat16, Some(Storage::Float32)) => {
                    self.put_as::<BFloat16, Float32, true>(isa, runs)
                }
                (Storage::BFloat16, _) => self.put_as::<BFloat16, BFloat16, true>(isa, runs),
                (Storage::Float32, _) => self.put_as::<Float32, BFloat16, true>(isa, runs),
            }
        }
    }

    unsafe fn put_as<Out: Format, Residual: Format, const ADDS: bool>(
        &self,
        isa: Isa,
        runs: Runs<'_>,
    ) {
        let &Store { steps: Steps { residual, clamp, output, .. }, .. } = self;
        let (storage, factors) = residual.unwrap_or((output, [1.0; 2]));
        let (Runs { values, start, rows, len }, all) = (runs, (self.residual, self.output));
        with_simd!(isa, V => {
            let zeros: [V; 2] = [storage.zero(), output.zero()];
            let (low, high) = (V::splat(clamp[0]), V::splat(clamp[1]));
            let (own, other) = (V::splat(factors[0]), V::splat(factors[1]));
            macro_rules! vector {
                ($from:expr, $residual:expr, $to:expr) => {
                    let mut x = V::read($from);
                    if ADDS && Out::SIZE == 1 {
                        let whole = x + V::splat(ROUNDER) - V::splat(ROUNDER);
                        x = Residual::read($residual, zeros[0]).mul_add(other, whole * own);
                    } else if ADDS {
                        x = x + Residual::read($residual, zeros[0]);
                    }
                    Out::write(x.at_least(low).at_most(high), $to, zeros[1]);
                };
            }
            for (index, row) in rows.iter().enumerate() {
                let (from, at) = (values.wrapping_add(index * len), (start + row) as usize);
                let residual = all.0.wrapping_add(at * Residual::SIZE);
                let to = all.1.wrapping_add(at * Out::SIZE);
                // SAFETY: no more than the run is read or written.
                unsafe {
                    if len < V::LANES {
                        let mut short = [[0f32; MAX_LANES]; 3];
                        let [x, y, z] = short.each_mut().map(|it| it.as_mut_ptr());
                        x.copy_from_nonoverlapping(from, len);
                        if ADDS {
                            y.cast::<u8>().copy_from_nonoverlapping(residual, len * Residual::SIZE);
                        }
                        vector!(x, y.cast(), z.cast());
                        to.copy_from_nonoverlapping(z.cast(), len * Out::SIZE);
                        continue;
                    }
                    macro_rules! at {
                        ($at:expr) => {
                            let residual = residual.wrapping_add($at * Residual::SIZE);
                            vector!(from.add($at), residual, to.add($at * Out::SIZE));
                        };
                    }
                    // A whole panel, which is the usual run, needs no loop.
                    let mut done = 0;
                    while done + 4 * V::LANES <= len {
                        for vector in 0..4 {
                            at!(done + vector * V::LANES);
                        }
                        done += 4 * V::LANES;
                    }
                    while done < len {
                        // The last vector overlaps the one before it.
                        at!(done.min(len - V::LANES));
                        done += V::LANES;
                    }
                }
            }
        })
    }
}
