//! float32 products with too few columns to fill a vector. The lanes run along the sums instead.

use std::ops::Range;

use tenrec_core::Result;

use super::finish::Finish;
use super::grid::{Offsets, Table, blocks};
use super::lower::{Matrices, Product};
use super::pack::Source;
use super::{GRAIN, Method};
use crate::Cpu;
use crate::io::{Scratch, Shared};
use crate::simd::{Simd, with_simd};

/// The rows of `a` that share each load of `b`.
const ROWS: usize = 8;

struct Dot {
    cpu: Cpu,
    /// Its `b` is transposed, and the columns of its `c` need not be adjacent.
    product: Product,
    a_rows: Table,
    c_rows: Table,
    /// Whether this is the transpose of the product that was asked for.
    swapped: bool,
    /// The rows for which another thread pays.
    grain: usize,
}

/// A method for `product`, if this one is the faster.
pub(super) fn plan(cpu: &Cpu, product: &Product) -> Option<Box<dyn Method>> {
    let ([_, m, k, n], lanes) = (product.sizes(), cpu.isa.lanes());
    // The vector operations for one sum. Adding up its lanes takes about eight.
    let cost = |a: &Matrices| {
        let run = a.columns.run();
        (k > 0 && a.columns.stride() == 1).then(|| k / run * run.div_ceil(lanes) + 8)
    };
    let (Product { a, b, c, .. }, mut chosen) = (product, product.clone());
    // Each task first gathers the columns of `b`, an element at a time if they lie apart.
    let gathering = if b.rows.stride() == 1 || m == 0 { 0 } else { 2 * k / m };
    let swapped =
        cost(a).is_none_or(|cost| (cost + gathering).saturating_mul(n) >= k) || n >= lanes;
    if swapped {
        // A vector times a transposed matrix, which is not worth transposing for one use.
        if m > 1 || n == 1 || !b.rows.is_line() || k < 4 * lanes {
            return None;
        }
        (chosen.a, chosen.b, chosen.c) = (b.transposed(), a.clone(), c.transposed());
    } else {
        chosen.b = b.transposed();
    }
    let grain = GRAIN / 2 / (cost(&chosen.a)? * chosen.b.rows.len());
    let (a_rows, c_rows) = (Table::new(&chosen.a.rows), Table::new(&chosen.c.rows));
    Some(Box::new(Dot { cpu: cpu.clone(), product: chosen, a_rows, c_rows, swapped, grain }))
}

impl Method for Dot {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (a, b) = if self.swapped { (b, a) } else { (a, b) };
        let c = &self.product.c;
        let m = c.rows.len();
        self.cpu.try_for_ranges(c.batch.len() * m, self.grain, |range| {
            for batch in range.start / m..range.end.div_ceil(m) {
                let rows = range.start.saturating_sub(batch * m)..m.min(range.end - batch * m);
                // SAFETY: the caller vouches for the operands, and each row belongs to one task.
                unsafe { self.run_rows(batch, rows, a, b, out.as_ptr(), finish) }?;
            }
            Ok(())
        })
    }
}

impl Dot {
    unsafe fn run_rows(
        &self,
        batch: usize,
        rows: Range<usize>,
        a: &[f32],
        b: &[f32],
        out: *mut f32,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (product, isa) = (&self.product, self.cpu.isa);
        let (n, k, run) = (product.b.rows.len(), product.b.columns.len(), product.a.columns.run());
        let (a, b) = (Source::new(a, &product.a, batch), Source::new(b, &product.b, batch));
        let mut vectors = Scratch::<f32>::new(n.saturating_mul(k))?;
        // SAFETY: the scratch memory holds all of `b`.
        unsafe { b.gather(isa, 0..n, 0..k, vectors.as_mut_ptr(), k) };
        let mut runs = Scratch::<isize>::new(k / run)?;
        runs.iter_mut().zip(product.a.columns.runs(0..k)).for_each(|(to, (_, at))| *to = at);
        let (mut row_buffer, mut out_buffer) = (Offsets::new(), Offsets::new());
        let (origin, channel) = (product.c.origin(batch), batch * product.channel_step);

        for block in blocks(rows, 256) {
            let a_rows = self.a_rows.get(block.clone(), &mut row_buffer);
            let out_rows = self.c_rows.get(block.clone(), &mut out_buffer);
            with_simd!(isa, V => for (tile, a_rows) in a_rows.chunks(ROWS).enumerate() {
                let mut starts = [a.origin; ROWS];
                for (row, start) in starts.iter_mut().enumerate() {
                    *start = start.wrapping_offset(a_rows[row.min(a_rows.len() - 1)]);
                }
                // Two columns share each load of `a`, where there are registers for their sums.
                let together = if V::REGISTERS > 2 * ROWS + 2 { 2 } else { 1 };
                for first in (0..n).step_by(together) {
                    let (count, b) = (together.min(n - first), vectors[first * k..].as_ptr());
                    // SAFETY: the rows are those of `a`, and the sums are this task's to write.
                    unsafe {
                        let sums = match count {
                            2 => dots::<V, 2>(&starts, &runs, run, [b, b.add(k)]),
                            _ => [dots::<V, 1>(&starts, &runs, run, [b])[0]; 2],
                        };
                        for (column, sums) in (first..).zip(&sums[..count]) {
                            for (row, sum) in (tile * ROWS..).zip(&sums[..a_rows.len()]) {
                                let at = origin + out_rows[row] + column as isize;
                                let own = if self.swapped { block.start + row } else { column };
                                let channels = finish.for_channels(channel + own, 1);
                                channels.store(V::splat(*sum), out, at);
                            }
                        }
                    }
                }
            });
            // SAFETY: these rows are the task's.
            unsafe { finish.activate(isa, out, out_rows.iter().map(|row| origin + row), n) };
        }
        Ok(())
    }
}

/// The product of each vector with each row, which has `run` adjacent elements at each of `runs`.
#[inline(always)]
unsafe fn dots<V: Simd, const C: usize>(
    rows: &[*const f32; ROWS],
    runs: &[isize],
    run: usize,
    vectors: [*const f32; C],
) -> [[f32; ROWS]; C] {
    let mut sums = [[V::zero(); C]; ROWS];
    let (whole, rest) = (run - run % V::LANES, run % V::LANES);
    for (index, &offset) in runs.iter().enumerate() {
        macro_rules! step {
            ($at:expr, $read:path $(, $count:expr)?) => {
                let mut factors = [V::zero(); C];
                for (factor, vector) in factors.iter_mut().zip(vectors) {
                    *factor = $read(vector.add(index * run + $at) $(, $count)?);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let a = $read(row.wrapping_offset(offset + $at as isize) $(, $count)?);
                    for (sum, factor) in sums.iter_mut().zip(factors) {
                        *sum = a.mul_add(factor, *sum);
                    }
                }
            };
        }
        // SAFETY: no more than the run is read, from the rows and from the vectors.
        unsafe {
            for at in (0..whole / V::LANES).map(|vector| vector * V::LANES) {
                step!(at, V::read);
            }
            if rest > 0 {
                step!(whole, V::read_first, rest);
            }
        }
    }
    let mut totals = [[0.0; ROWS]; C];
    for (row, sums) in sums.iter().enumerate() {
        for (totals, sum) in totals.iter_mut().zip(sums) {
            totals[row] = sum.sum();
        }
    }
    totals
}
