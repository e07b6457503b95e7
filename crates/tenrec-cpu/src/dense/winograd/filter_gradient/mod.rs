//! The gradient of a 3x3 filter. It is the forward algorithm transposed: for each point, the
//! patches of all tiles times the output's gradient, and then one transform back to taps.

mod guard;

use tenrec_core::Result;
use tenrec_core::prim::{Conv, Epilogue, Prim};

use self::guard::Guard;
use super::formulas::Four;
use super::images::Images;
use super::{point_stride, transforms};
use crate::Cpu;
use crate::dense::blocking::Known;
use crate::dense::finish::Finish;
use crate::dense::grid::Grid;
use crate::dense::lower::{Matrices, Product};
use crate::dense::{Direct, GRAIN, Method, gemm};
use crate::io::{Scratch, Shared};
use crate::simd::{Simd, with_simd};

const SIDE: usize = 4;
const POINTS: usize = 36;

/// The transformed tiles of a block should fit the second cache.
const BLOCK_FLOATS: usize = 1 << 17;

/// A block with fewer tiles would mostly read and write the sums.
const FEWEST_TILES: usize = 48;

struct FilterGradient {
    cpu: Cpu,
    prim: Prim,
    images: Images,
    /// The tiles in a block.
    block: usize,
    products: Box<dyn Method>,
}

/// A method for the filter gradient of `conv`, if the algorithm applies and promises to be faster.
pub(super) fn plan(cpu: &Cpu, conv: &Conv) -> Result<Option<Box<dyn Method>>> {
    let Some(images) = Images::three_by_three(conv) else { return Ok(None) };
    let (tiles, ins, outs) = (images.tiles(SIDE), images.in_channels, images.out_channels);
    if tiles < FEWEST_TILES
        || ins.min(outs) < cpu.isa.lanes().max(16)
        || images.tiles(1) < 8 * tiles
    {
        return Ok(None);
    }
    let most = (BLOCK_FLOATS / POINTS / (ins + outs)).max(FEWEST_TILES);
    let block = tiles.div_ceil(tiles / most.min(tiles));
    let matrices = |point: usize, rows, columns| Matrices {
        start: 0,
        batch: Grid::line(POINTS, point as isize),
        rows,
        columns,
    };
    let rows_of =
        |len, row: usize, point| matrices(point, Grid::line(len, row as isize), Grid::line(row, 1));
    let product = Product {
        a: rows_of(block, ins, point_stride(block, ins)).transposed(),
        b: rows_of(block, outs, point_stride(block, outs)),
        c: rows_of(ins, outs, ins * outs),
        channel_step: 0,
    };
    let (prim, products) =
        (Prim::ConvFilterGrad(conv.clone()), gemm::plan(cpu, product, None, Known::Constant)?);
    Ok(Some(Box::new(FilterGradient { cpu: cpu.clone(), prim, images, block, products })))
}

impl Method for FilterGradient {
    unsafe fn run(
        &self,
        a: &[f32],
        b: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the operands, and each way writes the whole output.
        unsafe {
            if let Some(guard) = Guard::new(&self.cpu, &self.images, a, b)? {
                self.transform(a, b, out)?;
                if guard.repair(out.part(0..out.count()).assume_init_mut()) {
                    return Ok(());
                }
            }
            Direct::new(&self.cpu, &self.prim, None, Known::Constant)?.run(a, b, out, finish)
        }
    }
}

impl FilterGradient {
    unsafe fn transform(&self, a: &[f32], b: &[f32], taps: Shared<'_, f32>) -> Result<()> {
        let &FilterGradient { ref cpu, ref images, block, .. } = self;
        let (tiles, ins, outs) = (images.tiles(SIDE), images.in_channels, images.out_channels);
        let (in_stride, out_stride) = (point_stride(block, ins), point_stride(block, outs));
        let matrix = ins * outs;
        let mut scratch =
            Scratch::<f32>::new(POINTS * (in_stride + out_stride + 2 * matrix) + ins.max(outs))?;
        let (patches, rest) = scratch.split_at_mut(POINTS * in_stride);
        let (gradients, rest) = rest.split_at_mut(POINTS * out_stride);
        let (mut sums, rest) = rest.split_at_mut(POINTS * matrix);
        let (mut earlier, zeros) = rest.split_at_mut(POINTS * matrix);
        zeros.fill(0.0);
        for first in (0..tiles).step_by(block) {
            let count = block.min(tiles - first);
            for (points, row) in [(&mut *patches, ins), (&mut *gradients, outs)] {
                let each = points.chunks_mut(point_stride(block, row));
                each.for_each(|point| point[count * row..block * row].fill(0.0));
            }
            let to = [Shared::new(patches), Shared::new(gradients)];
            cpu.for_ranges(count, 4 * GRAIN / POINTS / (ins + outs), |range| {
                with_simd!(cpu.isa, V => for tile in range {
                    let (corner, zeros) = (images.corner(first + tile, SIDE), zeros.as_ptr());
                    let patch = (to[0].as_ptr().wrapping_add(tile * ins), in_stride);
                    let gradient = (to[1].as_ptr().wrapping_add(tile * outs), out_stride);
                    // SAFETY: the caller vouches for the operands, and each tile has its own rows.
                    unsafe {
                        transforms::input::<V, Four, 6, SIDE>(images, a.as_ptr(), zeros, corner, patch);
                        transforms::output_transposed::<V>(images, b.as_ptr(), zeros, corner, gradient);
                    }
                })
            });
            std::mem::swap(&mut sums, &mut earlier);
            let adding = Epilogue { residual: first > 0, ..Epilogue::default() };
            let adding = Finish::new(adding, [&*earlier].into_iter());
            // SAFETY: the products were planned for these points.
            unsafe { self.products.run(patches, gradients, Shared::new(sums), &adding) }?;
        }
        cpu.for_ranges(matrix.div_ceil(cpu.isa.lanes()), GRAIN / POINTS, |vectors| {
            with_simd!(cpu.isa, V => for at in vectors.map(|vector| vector * V::LANES) {
                let (from, to) = (sums[at..].as_ptr(), taps.as_ptr().wrapping_add(at));
                // SAFETY: these lanes lie in each matrix, and belong to one task.
                unsafe { transforms::filter_transposed::<V>(from, matrix, V::LANES.min(matrix - at), to) };
            })
        });
        Ok(())
    }
}
