//! Products in which each invocation works alone, on a tile of sums in its registers.

use tenrec_shader::{
    Dialect, Val, Var, break_if, each_quad, for_step, group_index, local_id, repeat, select, store,
    store_quad, var, when, workgroup,
};

use super::shader::{Frame, Reads, Task, accumulate, vector_at};
use crate::Limits;

/// Its width divides the number of columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    rows: usize,
    vectors: usize,
    lanes: usize,
    invocations: usize,
}

impl Tile {
    pub const QUAD: Tile = Tile { rows: 1, vectors: 1, lanes: 4, invocations: 1 };

    pub fn choose(limits: &Limits, columns: usize, is_by_column: bool) -> Tile {
        let invocations = limits.workgroup_invocations.clamp(1, 64) as usize;
        let has_wide_vectors = limits.is_processor && limits.dialect == Dialect::OpenCl;
        if has_wide_vectors && columns.is_multiple_of(16) {
            let vectors = if columns.is_multiple_of(32) { 2 } else { 1 };
            // The vectors are the parallelism, so invocations need not run in step.
            Tile { rows: 8, vectors, lanes: 16, invocations: 1 }
        } else if limits.is_processor && columns.is_multiple_of(8) && !is_by_column {
            Tile { rows: 8, vectors: 2, lanes: 4, invocations }
        } else {
            Tile { rows: 4, vectors: 1, lanes: 4, invocations }
        }
    }

    pub fn size(self) -> [usize; 2] {
        [self.rows, self.vectors * self.lanes]
    }

    pub fn invocations(self) -> usize {
        self.invocations
    }

    pub fn is_wide(self) -> bool {
        self.lanes > 4
    }
}

pub(super) fn gather(frame: &Frame) {
    each_quad(|index| {
        let task = frame.task(index, Tile::QUAD.size(), false);
        let sum = sums(frame, &task, &[task.row], Tile::QUAD)[0][0];
        frame.finished(&task, [task.row, task.column], sum.get()).0
    });
}

pub(super) fn tiled(frame: &Frame, tile: Tile) {
    workgroup([tile.invocations as u32, 1, 1]);
    let index = group_index() * tile.invocations + local_id(0);
    when(index.lt(frame.tiles), || {
        let task = frame.task(index, tile.size(), tile.is_wide() && frame.reads != Reads::Columns);
        let rows = Vec::from_iter((0..tile.rows).map(|row| task.row + row));
        for (&row, sums) in rows.iter().zip(sums(frame, &task, &rows, tile)) {
            when(row.lt(frame.rows), || {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let column = task.column + vector * tile.lanes;
                    let (sum, at) = frame.finished(&task, [row, column], sum.get());
                    if tile.is_wide() { store(at, sum) } else { store_quad(at >> 2, sum) }
                }
            });
        }
    });
}

/// The sums of each of `rows`, as wide as the tile. The terms are taken in runs along their last
/// axis, so that the inner loop only adds strides.
pub(super) fn sums(frame: &Frame, task: &Task, rows: &[Val], tile: Tile) -> Vec<Vec<Var>> {
    let zeros = |_| (0..tile.vectors).map(|_| frame.zeros(tile.lanes)).collect();
    let sums: Vec<Vec<Var>> = rows.iter().map(zeros).collect();
    let first_column = |[a, guard]: [Val; 2]| {
        [if frame.reads == Reads::Columns { a + task.column } else { a }, guard]
    };
    let starts: Vec<[Val; 2]> =
        rows.iter().map(|&row| first_column(frame.row_start(task, row))).collect();
    let [a_step, b_step, guard_step] = frame.sum_walk.step();
    let together = if frame.reads == Reads::Terms { 4 } else { 1 };
    let load = |from, at, lanes| vector_at(from, at, lanes).cast_bits(frame.kind);
    let run = |[a, b, guard]: [Val; 3], len: Val| {
        for_step(0, len, together, |term| {
            let (a, b) = (a + term * a_step, task.origins[1] + b + term * b_step);
            let guard = if frame.reads == Reads::Terms { guard } else { guard + term * guard_step };
            let row_of_b = |term: usize| -> Vec<Val> {
                let at = |vector| b + b_step * term + vector * tile.lanes;
                (0..tile.vectors).map(|vector| load(frame.b, at(vector), tile.lanes)).collect()
            };
            let factors: Vec<Vec<Val>> = (0..together).map(row_of_b).collect();
            for (sums, start) in sums.iter().zip(&starts) {
                let (at, is_inside) = (start[0] + a, frame.is_inside(start[1] + guard));
                let of_a =
                    |at, lanes| select(is_inside, frame.load(frame.a, at, lanes, is_inside), 0);
                let terms = (frame.reads != Reads::Columns).then(|| of_a(at, together));
                for (term, factors) in factors.iter().enumerate() {
                    for (vector, (&sum, &factor)) in sums.iter().zip(factors).enumerate() {
                        let own = || of_a(at + vector * tile.lanes, tile.lanes);
                        accumulate(sum, terms.map_or_else(own, |terms| terms.lane(term)), factor);
                    }
                }
            }
        });
    };
    let [first, end] = task.terms;
    if frame.sum_walk.strides.len() == 1 {
        run(frame.sum_walk.after(first).0, end - first);
        return sums;
    }
    let mut done = var(first);
    repeat(|| {
        break_if(done.get().ge(end));
        let (offsets, along) = frame.sum_walk.after(done.get());
        let len = (frame.run - along).min(end - done);
        run(offsets, len);
        done += len;
    });
    sums
}
