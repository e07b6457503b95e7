//! The end of an epilogue whose output or residual is narrow.
//!
//! Tiles do it themselves in the usual cases. Otherwise they leave their float32 results in a small
//! buffer, and one pass takes them from there, so that the many shapes of tile need not each be
//! compiled for every mix of types.

use tenrec_core::prim::UnaryOp;

use super::storage::{BFloat16, Codes, Float32, Format, HAS_BFLOAT16, ROUNDER, Storage};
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
                _ if !HAS_BFLOAT16 => unreachable!(),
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
        with_simd!(isa, V => {
            let (Runs { values, start, rows, len }, writer) = (runs, self.writer::<V>());
            for (index, row) in rows.iter().enumerate() {
                let (from, start) = (values.wrapping_add(index * len), start + row);
                // SAFETY: no more than the run is read or written.
                unsafe {
                    macro_rules! vectors {
                        ($writer:expr, $count:literal, $from:expr, $at:expr) => {{
                            let mut vectors = [V::zero(); $count];
                            for (index, lanes) in vectors.iter_mut().enumerate() {
                                *lanes = V::read($from.add(index * V::LANES));
                            }
                            if ADDS {
                                $writer.add::<Residual, $count>(&mut vectors, $at);
                            }
                            $writer.write::<Out, $count>(vectors, $at);
                        }};
                    }
                    if len < V::LANES {
                        let mut short = [[0f32; MAX_LANES]; 3];
                        let [x, y, z] = short.each_mut().map(|it| it.as_mut_ptr());
                        let copies = Writer { residual: y.cast(), output: z.cast(), ..writer };
                        x.copy_from_nonoverlapping(from, len);
                        if ADDS {
                            let residual = writer.residual.offset(start * Residual::SIZE as isize);
                            residual.copy_to_nonoverlapping(y.cast(), len * Residual::SIZE);
                        }
                        vectors!(copies, 1, x, 0);
                        let to = writer.output.offset(start * Out::SIZE as isize);
                        to.copy_from_nonoverlapping(copies.output, len * Out::SIZE);
                        continue;
                    }
                    let mut done = 0;
                    while done + 4 * V::LANES <= len {
                        vectors!(writer, 4, from.add(done), start + done as isize);
                        done += 4 * V::LANES;
                    }
                    while done < len {
                        // The last vector overlaps the one before it.
                        let at = done.min(len - V::LANES);
                        vectors!(writer, 1, from.add(at), start + at as isize);
                        done += V::LANES;
                    }
                }
            }
        })
    }

    /// Whether a tile can [write](Self::write_tile) its results itself, if it is compiled for `F`.
    #[inline(always)]
    pub fn is_plain<F: Format>(&self) -> bool {
        let Steps { unary, residual, output, .. } = self.steps;
        let is_alike = residual.is_none_or(|(residual, _)| residual.size() == F::SIZE);
        unary.is_none() && output.size() == F::SIZE && is_alike
    }

    /// Writes row `r` from element `at[r]` on, and the first row last.
    ///
    /// # Safety
    /// The store must be [plain](Self::is_plain), and the elements the caller's to write.
    #[inline(always)]
    pub unsafe fn write_tile<V: Simd, F: Format, const R: usize, const W: usize>(
        &self,
        sums: &mut [[V; W]; R],
        at: &[isize; R],
    ) {
        let writer = self.writer::<V>();
        // For Arm and wasm the compiler would keep a loop, and so the sums in memory all through the tile.
        macro_rules! unrolled {
            ($($row:literal)*) => {
                if self.steps.residual.is_some() {
                    $(if const { $row < R } {
                        writer.add::<F, W>(&mut sums[$row], at[$row]);
                    })*
                }
                $(if const { $row < R } {
                    writer.write::<F, W>(sums[$row], at[$row]);
                })*
            };
        }
        const { assert!(R <= 8) };
        // SAFETY: as the caller promises.
        unsafe {
            unrolled!(7 6 5 4 3 2 1 0);
        }
    }

    #[inline(always)]
    fn writer<V: Simd>(&self) -> Writer<V> {
        let &Store {
            steps: Steps { residual: given, clamp: [low, high], output: storage, .. },
            residual,
            output,
        } = self;
        let (residual_storage, [own, other]) = given.unwrap_or((storage, [1.0; 2]));
        let zeros = [residual_storage.zero(), storage.zero()];
        let (factors, clamp) = ([V::splat(own), V::splat(other)], [V::splat(low), V::splat(high)]);
        Writer { residual, output, zeros, factors, clamp }
    }
}

/// A [`Store`] in registers.
#[derive(Clone, Copy)]
struct Writer<V> {
    residual: *const u8,
    output: *mut u8,
    /// Of the residual and the output.
    zeros: [V; 2],
    factors: [V; 2],
    clamp: [V; 2],
}

impl<V: Simd> Writer<V> {
    /// Adds the residual from element `at` on.
    #[inline(always)]
    unsafe fn add<F: Format, const W: usize>(&self, vectors: &mut [V; W], at: isize) {
        let ([own, other], rounder) = (self.factors, V::splat(ROUNDER));
        for (index, x) in vectors.iter_mut().enumerate() {
            let byte = (at + (index * V::LANES) as isize) * F::SIZE as isize;
            // SAFETY: the caller vouches for the elements.
            let residual = unsafe { F::read(self.residual.offset(byte), self.zeros[0]) };
            *x = match F::SIZE {
                Codes::SIZE => residual.mul_add(other, (*x + rounder - rounder) * own),
                _ => *x + residual,
            };
        }
    }

    #[inline(always)]
    unsafe fn write<F: Format, const W: usize>(&self, mut vectors: [V; W], at: isize) {
        for x in &mut vectors {
            *x = x.at_least(self.clamp[0]).at_most(self.clamp[1]);
        }
        // SAFETY: the caller vouches for the elements.
        unsafe { F::write(vectors, self.output.offset(at * F::SIZE as isize), self.zeros[1]) }
    }
}
