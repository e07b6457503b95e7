//! Many float32 products that are each too small for a task of their own.

use tenrec_core::Result;

use super::finish::Finish;
use super::grid::Offsets;
use super::lower::Product;
use super::{GRAIN, Method};
use crate::Cpu;
use crate::io::Shared;
use crate::simd::{Simd, with_simd};

/// The most vector multiply-adds in one product, and the fewest products.
const MOST_WORK: usize = 256;
const FEWEST: usize = 8;

/// The rows that share each load of `b`.
const ROWS: usize = 4;

struct Tiny {
    cpu: Cpu,
    product: Product,
}

/// A method for `product`, if a row of its `b` is one vector and its matrices are plain.
pub(super) fn plan(cpu: &Cpu, product: &Product) -> Option<Box<dyn Method>> {
    let (Product { a, b, c, channel_step }, [batch, m, k, n]) = (product, product.sizes());
    let are_plain = [&a.rows, &a.columns, &b.rows, &c.rows].iter().all(|grid| grid.is_line());
    let suits =
        batch >= FEWEST && (1..=MOST_WORK).contains(&m.saturating_mul(k)) && n <= cpu.isa.lanes();
    (suits && are_plain && b.columns.stride() == 1 && *channel_step == 0)
        .then(|| Box::new(Tiny { cpu: cpu.clone(), product: product.clone() }) as _)
}

impl Method for Tiny {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let (product, isa, [batch, m, k, n]) = (&self.product, self.cpu.isa, self.product.sizes());
        self.cpu.for_ranges(batch, GRAIN / (m * (k + 4)), |range| {
            let mut buffers = [(); 3].map(|()| Offsets::new());
            for first in range.clone().step_by(256) {
                let (block, [x, y, z]) = (first..range.end.min(first + 256), &mut buffers);
                let [a_starts, b_starts, c_starts] = [(&product.a, x), (&product.b, y), (&product.c, z)]
                    .map(|(matrices, buffer)| matrices.batch.offsets(block.clone(), buffer));
                with_simd!(isa, V => {
                    let (m, k, n, channels) = (m, k, n, finish.for_channels::<V>(0, n));
                    let [a_row, a_column, b_row, c_row] =
                        [&product.a.rows, &product.a.columns, &product.b.rows, &product.c.rows].map(|it| it.stride());
                    for ((a_start, b_start), c_start) in a_starts.iter().zip(b_starts).zip(c_starts) {
                        let a = a.as_ptr().wrapping_offset(product.a.start + a_start);
                        let b = b.as_ptr().wrapping_offset(product.b.start + b_start);
                        for top in (0..m).step_by(ROWS) {
                            // Rows beyond the matrix repeat its last.
                            let rows: [isize; ROWS] = std::array::from_fn(|row| (top + row).min(m - 1) as isize);
                            let mut sums = [V::zero(); ROWS];
                            // SAFETY: the caller vouches for the operands, and each product belongs to one task.
                            unsafe {
                                for term in 0..k as isize {
                                    let factor = V::read_first(b.offset(term * b_row), n);
                                    for (sum, row) in sums.iter_mut().zip(rows) {
                                        *sum = V::splat(*a.offset(row * a_row + term * a_column)).mul_add(factor, *sum);
                                    }
                                }
                                for (sum, row) in sums.into_iter().zip(rows) {
                                    channels.store(sum, out.as_ptr(), product.c.start + c_start + row * c_row);
                                }
                            }
                        }
                    }
                });
                let rows = |&start| (0..m as isize).map(move |row| product.c.start + start + row * product.c.rows.stride());
                // SAFETY: those are the rows just written.
                unsafe { finish.activate(isa, out.as_ptr(), c_starts.iter().flat_map(rows), n) };
            }
        });
        Ok(())
    }
}
