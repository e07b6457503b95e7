//! Products on cooperative matrices, of operands that are [scaled into float16](super::halves).
//! Four subgroups each take a quarter of the workgroup's tile.

use tenrec_shader::{
    Array, HalfArray, Kind, Matrix, Val, barrier, for_range, inputs, local_id, subgroup_id, uint,
    var, vector, when, workgroup,
};

use super::blocks::{Loader, Share, each_block};
use super::halves::scales;
use super::shader::{Form, Frame};
use super::tiles::Problem;
use crate::index::Divisor;
use crate::{Matrices, Planner};

/// The rows and the columns of a workgroup's tile.
pub(super) const SIDE: usize = 64;
/// The terms in a block.
pub(super) const DEPTH: usize = 16;

const HALF: usize = SIDE / 2;
/// Rows stay aligned to 16 bytes, and start in different banks.
const SPARE: usize = 8;
const BYTES: usize = 4 * (SIDE * (DEPTH + SPARE) + DEPTH * (SIDE + SPARE) + SIDE * SIDE);

/// `None` if the device has no matrices, or the product is too small to repay finding its scales.
pub(super) fn form(plan: &Planner, problem: Problem, span: usize) -> Option<Form> {
    let shape = plan.limits.features.matrices?;
    let is_large = problem.rows.min(problem.columns) >= HALF && problem.terms >= 64;
    let fits =
        plan.limits.cooperates(4 * shape.lanes as u32, BYTES as u32) && plan.limits.inputs >= 8;
    (is_large && fits && span.is_multiple_of(DEPTH)).then_some(Form::Matrices(shape))
}

pub(super) fn tiled(frame: &Frame, Matrices { side, lanes }: Matrices) {
    let invocations = 4 * lanes;
    workgroup([invocations as u32, 1, 1]);
    let ([row_peaks, column_peaks], example_rows) = (inputs(), Divisor::param());
    let a_blocks = HalfArray::shared(2 * SIDE, DEPTH + SPARE);
    let b_blocks = HalfArray::shared(2 * DEPTH, SIDE + SPARE);
    let results = Array::shared(Kind::F32.lanes(1), SIDE * SIDE);
    let task = frame.shared_task([SIDE; 2]);
    let row_scales = |row: Val| {
        scales(row_peaks.word(example_rows.quotient((task.row + row).min(frame.rows - 1))))
    };

    let a = Loader::of_a(frame, &task, invocations, [SIDE, DEPTH]);
    let a_scales = Vec::from_iter(a.share.lines.iter().map(|&row| row_scales(row)[0]));
    let b = Share::of(invocations, [DEPTH / 2, SIDE / 4], false);
    let b_parts = Vec::from_iter(b.lines.iter().map(|&quad| (quad, var(uint(0).splat(4)))));
    let fetch = |first: Val| {
        a.fetch(first);
        let row = (first / 2 + b.term) * frame.columns;
        b_parts.iter().for_each(|&(quad, it)| {
            it.set(frame.b.quad((frame.quad_start(&task, quad) + row) >> 2))
        });
    };
    let stash = |buffer: Val| {
        a.each_part(|part, terms| {
            let (row, scaled) = (buffer * SIDE + a.share.lines[part], terms * a_scales[part]);
            (0..4).for_each(|term| a_blocks.set([row, a.share.term + term], scaled.lane(term)));
        });
        when(b.is_own, || {
            for (&(quad, pairs), column) in
                b_parts.iter().flat_map(|part| std::iter::repeat(part).zip(0..4))
            {
                for (term, half) in pairs.get().lane(column).unpack_halves().into_iter().enumerate()
                {
                    b_blocks.set([buffer * DEPTH + b.term * 2 + term, quad * 4 + column], half);
                }
            }
        });
    };

    // Where subgroups are smaller than they might be, the extra ones only load.
    let (works, top, left) =
        (subgroup_id().lt(4), subgroup_id() / 2 % 2 * HALF, subgroup_id() % 2 * HALF);
    let offsets = || (0..HALF).step_by(side);
    let corners = offsets().flat_map(|row| offsets().map(move |column| [top + row, left + column]));
    let sums = Vec::from_iter(corners.map(|corner| (corner, Matrix::zeros(side))));
    each_block(&task, DEPTH, fetch, stash, |buffer| {
        when(works, || {
            for term in (0..DEPTH as u32).step_by(side).map(uint) {
                for &([row, column], sum) in &sums {
                    sum.add_product([
                        (a_blocks, [buffer * SIDE + row, term]),
                        (b_blocks, [buffer * DEPTH + term, column]),
                    ]);
                }
            }
        });
    });

    when(works, || sums.iter().for_each(|&(corner, sum)| sum.store(results, SIDE, corner)));
    barrier();
    let (column, rows_at_once) = (local_id(0) % (SIDE / 4) * 4, invocations / (SIDE / 4));
    let [_, column_scales] =
        scales(column_peaks.quad((task.column + column).min(frame.columns - 4) >> 2));
    for_range(0, SIDE / rows_at_once, |step| {
        let row = step * rows_at_once + local_id(0) / (SIDE / 4);
        let sum = vector((0..4).map(|lane| results.get(row * SIDE + column + lane)));
        frame.store(&task, [row, column], sum * (column_scales * row_scales(row)[1]).settled());
    });
}
