//! float32 convolutions with stride 1 and a constant filter of any size, by Winograd's algorithm
//! along one axis. Filters of 5 taps or more need about half the multiplications.

mod formula;
mod layout;
mod transforms;

use tenrec_core::prim::Prim;
use tenrec_core::{Result, Value};

use self::formula::POINTS;
use self::layout::{Band, Layout};
use super::guard;
use super::images::Images;
use crate::Cpu;
use crate::dense::finish::Finish;
use crate::dense::weights::{Derivation, Transform};
use crate::dense::{GRAIN, Method, gemm};
use crate::io::{Scratch, Shared};
use crate::simd::with_simd;

/// A method for `prim`, if the algorithm applies and promises to be faster.
pub(super) fn plan(
    cpu: &Cpu,
    prim: &Prim,
    b: Option<&Value>,
    to_beat: f64,
) -> Result<Option<Box<dyn Method>>> {
    let (Prim::Conv(conv, _), Some(filter)) = (prim, b) else { return Ok(None) };
    let Some(images) = Images::new(conv) else { return Ok(None) };
    let Some(layout) = Layout::best(cpu.isa, &images, to_beat) else { return Ok(None) };
    guard::plan(cpu, (images, layout.tile()), b, || {
        let derivation = Derivation {
            transform: Transform { tile: layout.steps(), taps: layout.windows.map(|w| w.size) },
            apply: &|taps| transforms::filter(&layout, taps),
        };
        let band = layout.band();
        let products = gemm::plan_packed(cpu, layout.product(band), filter, Some(derivation))?;
        Ok(Box::new(Lines { cpu: cpu.clone(), layout, band, products }))
    })
}

/// Whether [`plan`] would try it on a constant filter.
pub(super) fn pays(cpu: &Cpu, prim: &Prim, to_beat: f64) -> bool {
    let Prim::Conv(conv, _) = prim else { return false };
    Images::new(conv).is_some_and(|images| Layout::best(cpu.isa, &images, to_beat).is_some())
}

/// The axis, the side, the fold and the number of bands that [`plan`] chooses.
#[cfg(test)]
pub(in crate::dense) fn choice(cpu: &Cpu, conv: &tenrec_core::prim::Conv) -> Option<[usize; 4]> {
    let layout = Layout::best(cpu.isa, &Images::new(conv)?, 1.0)?;
    Some([layout.axis, layout.side, layout.fold, corners(&layout, layout.band()).count()])
}

struct Lines {
    cpu: Cpu,
    layout: Layout,
    band: Band,
    products: Box<dyn Method>,
}

/// The first image and row of each band. The last ones overlap those before, so all are alike.
fn corners(layout: &Layout, band: Band) -> impl Iterator<Item = [usize; 2]> {
    let starts = |len: usize, each: usize| (0..len).step_by(each).map(move |at| at.min(len - each));
    let down = layout.tiles()[0];
    starts(layout.batch, band.images)
        .flat_map(move |image| starts(down, band.rows).map(move |row| [image, row]))
}

impl Method for Lines {
    unsafe fn run(
        &self,
        a: &[f32],
        _: &[f32],
        out: Shared<'_, f32>,
        finish: &Finish<'_>,
    ) -> Result<()> {
        let &Lines { ref cpu, ref layout, band, .. } = self;
        let [in_stride, out_stride] = layout.point_strides(band);
        let mut scratch = Scratch::<f32>::new(POINTS * (in_stride + out_stride) + layout.ins)?;
        let (patches, rest) = scratch.split_at_mut(POINTS * in_stride);
        let (sums, zeros) = rest.split_at_mut(POINTS * out_stride);
        zeros.fill(0.0);
        let (in_row, out_row) = (layout.row_len() * layout.ins, layout.tiles()[1] * layout.outs);
        let high = layout.patch_rows(band);
        let ([down, across], step) = (layout.windows.map(|w| w.output), layout.steps()[0]);
        for [image, top] in corners(layout, band) {
            let to = Shared::new(patches);
            cpu.for_ranges(band.images * high, GRAIN / in_row, |rows| {
                with_simd!(cpu.isa, V => for row in rows {
                    let at = [image + row / high, top + row % high];
                    let to = (to.as_ptr().wrapping_add(row * in_row), in_stride);
                    // SAFETY: the caller vouches for the input, and each row belongs to one task.
                    unsafe { transforms::input::<V>(layout, [a.as_ptr(), zeros.as_ptr()], at, to) }
                })
            });
            // SAFETY: the products were planned for these points, and hold their filters.
            unsafe { self.products.run(patches, &[], Shared::new(sums), &Finish::NOTHING) }?;
            cpu.for_ranges(band.images * band.rows, GRAIN / out_row, |rows| {
                with_simd!(cpu.isa, V => for row in rows {
                    let at @ [image, top] = [image + row / band.rows, top + row % band.rows];
                    let (from, out) = ((sums[row * out_row..].as_ptr(), out_stride), out.as_ptr());
                    let start = (image * down + top * step) * across * layout.outs;
                    let len = step.min(down - top * step) * across * layout.outs;
                    // SAFETY: the caller vouches for the output, and each row belongs to one task.
                    unsafe {
                        transforms::output::<V>(layout, from, at, out, finish);
                        finish.activate(cpu.isa, out, [start as isize], len);
                    }
                })
            });
        }
        Ok(())
    }
}
