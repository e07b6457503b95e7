//! The invocations that share one run of words, and read it a quad at a time.

use tenrec_shader::{
    Array, Val, barrier, break_if, for_step, group_index, local_id, param, repeat, uint, var,
    vector, when, workgroup,
};

use super::Fold;
use crate::Planner;
use crate::item::{Item, ItemVar};
use tenrec_core::DType;

/// The invocations in a workgroup of teams.
const WORKGROUP: usize = 128;

/// How many invocations share a run of `len` words: a power of two, or `None` where each must work
/// alone.
pub(super) fn team_size(plan: &Planner, len: usize) -> Option<usize> {
    let size = (len / 16).next_power_of_two().min(WORKGROUP);
    (size > 1 && plan.limits.cooperates(WORKGROUP as u32, 4 * WORKGROUP as u32)).then_some(size)
}

/// How many workgroups hold `teams` of this size.
pub(super) fn workgroups(teams: usize, size: usize) -> usize {
    teams.div_ceil(WORKGROUP / size)
}

pub(super) struct Team {
    /// This invocation's number in the team.
    pub member: Val,
    size: Val,
    /// Where members leave their results. An invocation that works alone has none.
    board: Option<Array>,
}

impl Team {
    pub fn alone() -> Team {
        Team { member: uint(0), size: uint(1), board: None }
    }

    /// Divides the workgroup into teams, whose size is 2 to the next parameter. Also gives the
    /// team's number, which may be beyond the last.
    pub fn of_workgroup() -> (Team, Val) {
        workgroup([WORKGROUP as u32, 1, 1]);
        let (shift, board) = (param(), Array::shared(uint(0).ty(), WORKGROUP));
        let size = 1 << shift;
        let number = group_index() * (WORKGROUP >> shift) + (local_id(0) >> shift);
        (Team { member: local_id(0) & (size - 1), size, board: Some(board) }, number)
    }

    /// Visits this member's share of the quads that hold words `start..end`, and says which of
    /// their lanes do.
    pub fn each_quad(&self, [start, end]: [Val; 2], visit: impl FnOnce(Val, Val)) {
        for_step((start >> 2) + self.member, (end + 3) >> 2, self.size, |quad| {
            visit(quad, (quad * 4 - start + vector(0..4)).lt(end - start));
        });
    }

    /// Folds a run of 32-bit elements, which `load` gives by the quad. Every member gets the result.
    pub fn fold(
        &self,
        dtype: DType,
        run: [Val; 2],
        fold: Fold,
        load: impl FnOnce(Val) -> Val,
    ) -> Val {
        let totals = ItemVar::new(fold.start(dtype), 4);
        self.each_quad(run, |quad, inside| {
            let x = Item::new(dtype, load(quad));
            totals.set(fold.combine_if(inside, totals.get(), x));
        });
        let combine = |a, b| fold.combine(Item::new(dtype, a), Item::new(dtype, b)).val();
        let own = totals.get().val().fold_lanes(combine);
        let Some(board) = self.board else { return own };
        let (place, reach) = (local_id(0), var(self.size >> 1));
        let posted = |at: Val| board.get(at).cast_bits(own.kind());
        board.set(place, own.bits());
        barrier();
        repeat(|| {
            break_if(reach.get().eq(0));
            when(self.member.lt(reach), || {
                board.set(place, combine(posted(place), posted(place + reach)).bits());
            });
            barrier();
            reach.set(reach >> 1);
        });
        let total = posted(place - self.member);
        barrier();
        total
    }
}
