//! Laying intermediates out in one block of memory, so that a run allocates only its results.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Slot, SlotId};

use super::{Fork, Stage};

/// A multiple of every cache line.
const ALIGNMENT: usize = 256;

/// Where the slots of a run of steps live.
#[derive(Debug, Default)]
pub struct Arena {
    pub byte_len: usize,
    /// For each slot that the steps write, except the results.
    pub offsets: FxHashMap<SlotId, usize>,
    /// For a result: an input of the steps that is dead by then, and whose memory it may take.
    pub donors: FxHashMap<SlotId, SlotId>,
}

/// A search passes only the gaps, which are few even where thousands of values are alive.
struct Occupied {
    /// The end of each range in use, by its start.
    taken: FxHashMap<usize, usize>,
    /// The same for the gaps, of which no two touch.
    gaps: BTreeMap<usize, usize>,
}

impl Occupied {
    fn new() -> Occupied {
        Occupied { taken: FxHashMap::default(), gaps: [(0, usize::MAX)].into() }
    }

    /// Takes the lowest gap that fits, which keeps the part in use small and warm. An absurd size
    /// gets the last offset, and so fails when the arena is allocated.
    fn take(&mut self, len: usize) -> usize {
        let gap = self.gaps.iter().find(|&(start, end)| end - start >= len);
        let Some((&start, &end)) = gap else { return usize::MAX };
        self.gaps.remove(&start);
        self.gaps.extend((start + len < end).then_some((start + len, end)));
        self.taken.insert(start, start + len);
        start
    }

    /// Does nothing if the range is free already.
    fn free(&mut self, start: usize) {
        let Some(end) = self.taken.remove(&start) else { return };
        let end = self.gaps.remove(&end).unwrap_or(end);
        let before = self.gaps.range(..start).next_back().filter(|&(_, &to)| to == start);
        let start = before.map_or(start, |(&from, _)| from);
        self.gaps.insert(start, end);
    }
}

/// Places what `steps` write. `is_result` picks the slots that outlive them. No memory passes from
/// one branch of a fork to another.
pub fn lay_out(
    slots: &[Slot],
    steps: &[Stage<'_>],
    forks: &[Fork],
    is_result: impl Fn(SlotId) -> bool,
) -> Arena {
    let mut last_use = FxHashMap::default();
    for (index, step) in steps.iter().enumerate() {
        last_use.extend(step.inputs().iter().chain(step.outputs()).map(|&slot| (slot, index)));
    }
    let (mut arena, mut occupied) = (Arena::default(), Occupied::new());
    let (mut forks, mut fork_end) = (forks.iter().peekable(), 0);
    let (mut shared, mut freed) = (FxHashSet::default(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        if index >= fork_end {
            freed.drain(..).for_each(|offset| occupied.free(offset));
            shared.clear();
        }
        if let Some(fork) = forks.next_if(|fork| fork.stages.start == index) {
            (shared, fork_end) = (fork.shared(steps), fork.stages.end);
        }
        let dies = |slot: SlotId| last_use[&slot] == index && !is_result(slot);
        let mut inherited = None;
        for (position, &output) in step.outputs().iter().enumerate() {
            let mut spare = step.inputs().iter().copied().filter(|&input| {
                let is_own = dies(input) && !shared.contains(&input);
                position == 0 && is_own && can_overwrite(slots, step, input)
            });
            if is_result(output) {
                let donor = spare.find(|input| !arena.offsets.contains_key(input));
                arena.donors.extend(donor.map(|donor| (output, donor)));
                continue;
            }
            let offset = spare.find_map(|input| arena.offsets.get(&input).copied());
            inherited = inherited.or(offset);
            let len = slots[output].byte_len().max(1);
            let len = len.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
            let offset = offset.unwrap_or_else(|| occupied.take(len));
            arena.offsets.insert(output, offset);
            arena.byte_len = arena.byte_len.max(offset.saturating_add(len));
        }
        let dead = step.inputs().iter().chain(step.outputs()).filter(|&&slot| dies(slot));
        let offsets = dead.filter_map(|slot| arena.offsets.get(slot).copied());
        freed.extend(offsets.filter(|&offset| Some(offset) != inherited));
    }
    arena
}

fn can_overwrite(slots: &[Slot], stage: &Stage<'_>, input: SlotId) -> bool {
    let Stage::Step(step) = stage else { return false };
    let (old, new) = (&slots[input], &slots[step.outputs[0]]);
    let mut uses = step.inputs.iter().enumerate().filter(|(_, slot)| **slot == input);
    old.constant.is_none()
        && (old.dtype, old.count) == (new.dtype, new.count)
        && uses.all(|(position, _)| step.prim.may_overwrite(position))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_make_one_gap_and_the_lowest_that_fits_is_taken() {
        let mut occupied = Occupied::new();
        assert_eq!([1, 2, 3, 4, 5].map(|len| occupied.take(len)), [0, 1, 3, 6, 10]);
        for start in [1, 6, 3, 3] {
            occupied.free(start);
        }
        assert_eq!([10, 8, 2, 1].map(|len| occupied.take(len)), [15, 1, 25, 9]);
        assert_eq!(occupied.take(usize::MAX), usize::MAX);
    }
}
