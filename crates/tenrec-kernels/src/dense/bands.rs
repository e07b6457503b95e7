//! Products in which a fragment computes several rows, so that they share their loads of `b`.
//!
//! A fragment has only one texel in each output. So each matrix is cut into bands of rows, each
//! band goes to an output of its own, and a second pass stacks them.

use tenrec_shader::{each_quad, each_quad_of_several, inputs, param, uint, var, when};

use super::registers::{Tile, sums};
use super::shader::Frame;
use crate::index::Divisor;
use crate::{Limits, Planner, Program, Tensor, Work};

/// OpenGL ES 3 promises four draw buffers.
pub(super) const BANDS: usize = 4;

/// Whether the loads that are saved outweigh the second pass.
pub(super) fn pay_off(limits: &Limits, rows: usize, outputs: usize, terms: usize) -> bool {
    limits.outputs >= BANDS
        && rows >= BANDS
        && terms >= 32
        && outputs.saturating_mul(terms) >= 1 << 17
}

pub(super) fn multiply(frame: &Frame) {
    each_quad_of_several(|index| {
        let task = frame.task(index, [1, 4], false);
        // The last bands may reach past the end, where nothing reads them.
        let rows: [_; BANDS] =
            std::array::from_fn(|band| (task.row + frame.tiles_down() * band).min(frame.rows - 1));
        let sums = sums(frame, &task, &rows, Tile::QUAD);
        std::array::from_fn::<_, BANDS, _>(|band| {
            frame.finished(&task, [rows[band], task.column], sums[band][0].get()).0
        })
    });
}

/// Fills `output` with matrices of `rows` by `columns`.
pub(super) fn stack(
    plan: &mut Planner,
    bands: &[Tensor],
    [rows, columns]: [usize; 2],
    output: Tensor,
) -> Option<()> {
    let mut words = vec![rows.div_ceil(BANDS) * columns / 4];
    words.extend(Divisor::params(rows * columns / 4));
    plan.pass(&Stack, &words, bands, output, Work::Quads(output.count / 4))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Stack;

impl Program for Stack {
    fn name(&self) -> String {
        "product-stack".into()
    }

    fn record(&self) {
        let (bands, band_quads, matrix_quads) = (inputs::<BANDS>(), param(), Divisor::param());
        each_quad(|quad| {
            let (matrix, within) = matrix_quads.split(quad);
            let (start, found) = (matrix * band_quads, var(uint(0).splat(4)));
            for (number, band) in bands.into_iter().enumerate() {
                // Before its band, a position wraps to one far beyond it.
                let at = within - band_quads * number;
                when(at.lt(band_quads), || found.set(band.quad(start + at)));
            }
            found.get()
        });
    }
}
