//! Products of float64, complex numbers and integers, in loops that the compiler vectorises.

use std::marker::PhantomData;
use std::ops::Range;

use tenrec_core::prim::Prim;
use tenrec_core::{Complex32, Complex64, Element, Kernel, Region, Result};

use super::GRAIN;
use super::grid::{Offsets, blocks};
use super::lower::{Lowered, Product, lower};
use crate::Cpu;
use crate::io::{self, Scratch, Shared};
use crate::parallel::split;
use crate::simd::with_simd;

/// The rows and columns of a tile.
const ROWS: usize = 4;
const COLUMNS: usize = 8;

/// The most rows in a task, and the most terms that a tile adds up at once.
const BLOCK: usize = 256;

pub(super) trait Ring: Element {
    /// `self + a * b`
    fn add_product(self, a: Self, b: Self) -> Self;
}

macro_rules! rings {
    ($($type:ty),+: |$sum:ident, $a:ident, $b:ident| $result:expr) => {$(
        impl Ring for $type {
            #[inline(always)]
            fn add_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                $result
            }
        }
    )+};
}

rings!(f64, Complex32, Complex64: |sum, a, b| sum + a * b);
rings!(u8, u16, u32, u64: |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));

struct Plain<T> {
    cpu: Cpu,
    lowered: Lowered,
    element: PhantomData<T>,
}

pub(super) fn kernel<T: Ring>(cpu: &Cpu, prim: &Prim) -> Result<Box<dyn Kernel>> {
    Ok(Box::new(Plain::<T> { cpu: cpu.clone(), lowered: lower(prim)?, element: PhantomData }))
}

impl<T: Ring> Kernel for Plain<T> {
    unsafe fn launch(&self, inputs: &[Region<'_>], outputs: &[Region<'_>]) -> Result<()> {
        // SAFETY: the regions match the spec, and the output overlaps no input.
        let (a, b, out): (&[T], &[T], _) =
            unsafe { (io::input(&inputs[0]), io::input(&inputs[1]), Shared::of(&outputs[0])) };
        let padding = self.lowered.padding.as_ref();
        let padded = padding.map(|padding| padding.apply(&self.cpu, a)).transpose()?;
        let a = padded.as_deref().unwrap_or(a);
        self.lowered.products.iter().try_for_each(|product| {
            for_each_task(&self.cpu, product, &|batch, rows, columns| {
                // SAFETY: no two tasks share an output.
                unsafe { multiply(&self.cpu, product, batch, [rows, columns], [a, b], out) }
            })
        })
    }
}

type Task<'a> = dyn Fn(usize, Range<usize>, Range<usize>) -> Result<()> + Sync + 'a;

/// Covers the output with calls of `task`, each for one matrix, some rows and a tile's columns.
fn for_each_task(cpu: &Cpu, product: &Product, task: &Task<'_>) -> Result<()> {
    let [batch, m, k, n] = product.sizes();
    let (down, across) = (m.div_ceil(BLOCK), n.div_ceil(COLUMNS));
    let cpu = cpu.limited((batch * m * across).saturating_mul(k), GRAIN);
    cpu.try_for_each(batch * down * across, |index| {
        let (index, left) = (index / across, index % across * COLUMNS);
        task(index / down, split(m, down, index % down), left..n.min(left + COLUMNS))
    })
}

/// # Safety
/// The `rows` and `columns` of the output must be the caller's to write.
unsafe fn multiply<T: Ring>(
    cpu: &Cpu,
    product: &Product,
    batch: usize,
    [rows, columns]: [Range<usize>; 2],
    [a, b]: [&[T]; 2],
    out: Shared<'_, T>,
) -> Result<()> {
    let [a_origin, b_origin, origin] =
        [&product.a, &product.b, &product.c].map(|x| x.origin(batch));
    let [a_rows, a_columns, others] = &mut [(); 3].map(|()| Offsets::new());
    let a_rows = product.a.rows.offsets(rows.clone(), a_rows);
    let mut sums = Scratch::<[[T; COLUMNS]; ROWS]>::new(rows.len().div_ceil(ROWS))?;
    let mut panel = Scratch::<[T; COLUMNS]>::new(BLOCK)?;
    sums.fill(Default::default());
    for depth in blocks(0..product.b.rows.len(), BLOCK) {
        for (to, row) in panel.iter_mut().zip(product.b.rows.offsets(depth.clone(), others)) {
            *to = Default::default();
            for (to, column) in to.iter_mut().zip(columns.clone()) {
                *to = b[(b_origin + row + column as isize * product.b.columns.stride()) as usize];
            }
        }
        let a_columns = product.a.columns.offsets(depth, a_columns);
        with_simd!(cpu.isa, _V => for (sums, a_rows) in sums.iter_mut().zip(a_rows.chunks(ROWS)) {
            let starts = std::array::from_fn(|row| a_origin + a_rows[row.min(a_rows.len() - 1)]);
            *sums = tile(*sums, a, starts, a_columns, &panel);
        });
    }
    for (sums, row) in sums.as_flattened().iter().zip(product.c.rows.offsets(rows, others)) {
        let start = (origin + row) as usize;
        // SAFETY: the caller owns these columns of the row.
        unsafe { out.write(start + columns.start, &sums[..columns.len()]) };
    }
    Ok(())
}

#[inline(always)]
fn tile<T: Ring>(
    mut sums: [[T; COLUMNS]; ROWS],
    a: &[T],
    rows: [isize; ROWS],
    columns: &[isize],
    panel: &[[T; COLUMNS]],
) -> [[T; COLUMNS]; ROWS] {
    for (column, b) in columns.iter().zip(panel) {
        for (sums, row) in sums.iter_mut().zip(&rows) {
            let a = a[(row + column) as usize];
            for (sum, &b) in sums.iter_mut().zip(b) {
                *sum = sum.add_product(a, b);
            }
        }
    }
    sums
}
