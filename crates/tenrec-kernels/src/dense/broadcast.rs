//! Products in which a subgroup shares a few rows of `a` by broadcasts, with no memory or barrier.
//! Each invocation loads one row for all, and its own columns of `b`.

use tenrec_shader::{for_step, local_id, select, subgroup_lane, uint, workgroup};

use super::shader::{Frame, accumulate};
use super::tiles::Tile;

/// The product must have whole blocks, and read its terms by the quad.
pub(super) fn tiled(frame: &Frame, tile: Tile) {
    workgroup([tile.invocations() as u32, 1, 1]);
    let (task, rows) = (frame.shared_task(tile.size), tile.size[0]);
    let [a_start, guard_start] = frame.row_start(&task, task.row + subgroup_lane() % rows);
    let (b_start, [_, b_step, _]) = (frame.quad_start(&task, local_id(0)), frame.sum_walk.step());
    let sums = Vec::from_iter((0..rows).map(|_| frame.zeros(4)));
    for_step(task.terms[0], task.terms[1], 4, |first| {
        let ([a, b, guard], _) = frame.sum_walk.after(first);
        let is_inside = frame.is_inside(guard_start + guard);
        let terms = select(is_inside, frame.load(frame.a, a_start + a, 4, is_inside), 0);
        for term in 0..4 {
            let factor = frame.b.quad((b_start + b + b_step * term) >> 2).cast_bits(frame.kind);
            for (row, &sum) in sums.iter().enumerate() {
                accumulate(sum, terms.lane(term).broadcast(row), factor);
            }
        }
    });
    for (row, sum) in sums.iter().enumerate() {
        frame.store(&task, [uint(row as u32), local_id(0) * 4], sum.get());
    }
}
