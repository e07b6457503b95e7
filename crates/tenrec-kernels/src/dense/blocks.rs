//! How a workgroup brings blocks of an operand into shared memory. An invocation fetches its parts
//! of the next block before it multiplies the present one, which hides the wait.

use tenrec_shader::{
    Input, IntoVal, Val, Var, barrier, for_step, local_id, select, uint, var, when,
};

use super::shader::{Frame, Reads, Task};

/// An invocation's share of a block: one place along the terms, in several rows or columns.
pub(super) struct Share {
    pub term: Val,
    pub lines: Vec<Val>,
    /// Whether it has any. If not, it repeats another's loads and drops them.
    pub is_own: Val,
}

impl Share {
    /// Neighbouring invocations get neighbouring terms if they go `along_terms`, or else lines.
    pub fn of(invocations: usize, [terms, lines]: [usize; 2], along_terms: bool) -> Share {
        let (me, at_once) = (local_id(0), lines.min(invocations / terms));
        let (term, line) = match along_terms {
            true => (me % terms, me / terms % at_once),
            false => (me / at_once % terms, me % at_once),
        };
        let is_own =
            if at_once * terms < invocations { me.lt(at_once * terms) } else { true.val() };
        Share { term, lines: (0..lines).step_by(at_once).map(|it| line + it).collect(), is_own }
    }
}

/// What has been fetched for one line.
struct Part {
    /// Of the operand and of the guard.
    start: [Val; 2],
    value: Var,
    exists: Option<Var>,
}

pub(super) struct Loader<'a> {
    frame: &'a Frame,
    end: Val,
    /// 0 for `a` and 1 for `b`.
    operand: usize,
    lanes: usize,
    pub share: Share,
    parts: Vec<Part>,
}

impl<'a> Loader<'a> {
    /// For `[height, depth]` of `a`, whose lines are rows.
    pub fn of_a(
        frame: &'a Frame,
        task: &Task,
        invocations: usize,
        [height, depth]: [usize; 2],
    ) -> Self {
        let lanes = if frame.reads == Reads::Terms { 4 } else { 1 };
        let mut share = Share::of(invocations, [depth / lanes, height], lanes == 4);
        share.term = share.term * lanes;
        Loader::new(frame, task, (0, lanes), share, |row| frame.row_start(task, task.row + row))
    }

    /// For `[depth, width]` of `b`, whose lines are quads of columns.
    pub fn of_b(
        frame: &'a Frame,
        task: &Task,
        invocations: usize,
        [depth, width]: [usize; 2],
    ) -> Self {
        let share = Share::of(invocations, [depth, width / 4], false);
        Loader::new(frame, task, (1, 4), share, |quad| [frame.quad_start(task, quad), uint(0)])
    }

    fn new(
        frame: &'a Frame,
        task: &Task,
        (operand, lanes): (usize, usize),
        share: Share,
        start: impl Fn(Val) -> [Val; 2],
    ) -> Self {
        let may_lack = !frame.has_whole_blocks || operand == 0 && frame.is_guarded();
        // Within a whole block the way to the invocation's term is always the same.
        let (ahead, step) =
            (if frame.has_whole_blocks { share.term } else { uint(0) }, frame.sum_walk.step());
        let part = |&line: &Val| {
            let [at, guard] = start(line);
            let start = [at + ahead * step[operand], guard + ahead * step[2]];
            Part { start, value: frame.zeros(lanes), exists: may_lack.then(|| var(false)) }
        };
        let parts = share.lines.iter().map(part).collect();
        Loader { frame, end: task.terms[1], operand, lanes, share, parts }
    }

    fn input(&self) -> Input {
        [self.frame.a, self.frame.b][self.operand]
    }

    /// Starts to load the block from term `first` on.
    pub fn fetch(&self, first: Val) {
        let frame = self.frame;
        let term = if frame.has_whole_blocks { first } else { first + self.share.term };
        let is_term = if frame.has_whole_blocks { true.val() } else { term.lt(self.end) };
        let (offsets, _) = frame.sum_walk.after(term);
        for Part { start, value, exists } in &self.parts {
            let is_there = match self.operand {
                0 => is_term & frame.is_inside(start[1] + offsets[2]),
                _ => is_term,
            };
            value.set(frame.load(
                self.input(),
                start[0] + offsets[self.operand],
                self.lanes,
                is_there,
            ));
            exists.iter().for_each(|exists| exists.set(is_there));
        }
    }

    /// Visits what was fetched for each line. Padding is zero, and so is all beyond the last term.
    pub fn each_part(&self, mut visit: impl FnMut(usize, Val)) {
        when(self.share.is_own, || {
            for (number, Part { value, exists, .. }) in self.parts.iter().enumerate() {
                visit(number, exists.map_or(value.get(), |exists| select(exists, *value, 0)));
            }
        });
    }
}

/// Goes through the task's terms `depth` at a time. `stash` and `multiply` get which of two buffers
/// to use, so one barrier is enough: a buffer is filled again only after the next.
pub(super) fn each_block(
    task: &Task,
    depth: usize,
    fetch: impl Fn(Val),
    stash: impl FnOnce(Val),
    multiply: impl FnOnce(Val),
) {
    let [first, end] = task.terms;
    fetch(first);
    for_step(first, end, depth, |block| {
        let (buffer, next) = ((block / depth) & 1, block + depth);
        stash(buffer);
        barrier();
        fetch(select(next.lt(end), next, block));
        multiply(buffer);
    });
}
