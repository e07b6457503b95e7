//! Finding independent branches whose steps are each too small to keep the threads busy. Those run
//! side by side.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenrec_core::prim::Prim;
use tenrec_core::{Slot, SlotId, Step};

use super::Stage;

/// Costs are in multiply-adds. A kernel takes another thread for each so many.
const THREAD_COST: usize = 100_000;
/// For a launch, for an element that is not a product's, and for a fork with its join.
const LAUNCH_COST: usize = 5_000;
const ELEMENT_COST: usize = 12;
const FORK_COST: usize = 150_000;

/// Bounds the search from each step.
const MOST_STEPS: usize = 128;

/// Consecutive stages that fall into branches, of which none reads what another writes.
#[derive(Debug)]
pub struct Fork {
    pub stages: Range<usize>,
    /// The stages of each, in order.
    pub branches: Vec<Vec<usize>>,
}

impl Fork {
    /// The slots that several branches read, so that none may overwrite them.
    pub(super) fn shared(&self, stages: &[Stage<'_>]) -> FxHashSet<SlotId> {
        let (mut reader, mut shared) = (FxHashMap::default(), FxHashSet::default());
        for (branch, own) in self.branches.iter().enumerate() {
            let inputs = own.iter().flat_map(|&stage| stages[stage].inputs());
            shared.extend(inputs.filter(|&&slot| *reader.entry(slot).or_insert(branch) != branch));
        }
        shared
    }
}

struct Small {
    cost: usize,
    /// The stages whose outputs it reads.
    after: SmallVec<[usize; 4]>,
}

/// The forks that are estimated to save time on so many `threads`, in order.
pub fn forks(slots: &[Slot], stages: &[Stage<'_>], threads: usize) -> Vec<Fork> {
    if threads < 2 || stages.len() < 2 {
        return Vec::new();
    }
    let mut writers = vec![None; slots.len()];
    let small = Vec::from_iter(stages.iter().enumerate().map(|(index, stage)| {
        stage.outputs().iter().for_each(|&slot| writers[slot] = Some(index));
        let Stage::Step(step) = stage else { return None };
        let cost = cost(slots, step).filter(|&cost| cost < threads * THREAD_COST)?;
        Some(Small { cost, after: step.inputs.iter().filter_map(|&slot| writers[slot]).collect() })
    }));
    let (mut forks, mut start) = (Vec::new(), 0);
    while start < stages.len() {
        let fork = longest_fork(&small, start).filter(|fork| pays(fork, &small, threads));
        start = fork.as_ref().map_or(start + 1, |fork| fork.stages.end);
        forks.extend(fork);
    }
    forks
}

/// `None` for a primitive whose cost is not known.
fn cost(slots: &[Slot], step: &Step) -> Option<usize> {
    let count = |slot: SlotId| slots[slot].count;
    let output = count(step.outputs[0]);
    let (elements, each) = match &step.prim {
        // A single row waits for its weights.
        Prim::MatMul(it) => (output, it.k.saturating_mul(if it.m == 1 { 2 } else { 1 })),
        Prim::Conv(conv, _) => (output, count(step.inputs[1]) / conv.out_channels.max(1)),
        Prim::Map(_) | Prim::Copy(_) | Prim::Gather(_) => (output, 0),
        Prim::Reduce(..) | Prim::Pool(..) | Prim::Softmax { .. } | Prim::LayerNorm { .. } => {
            (count(step.inputs[0]), 0)
        }
        _ => return None,
    };
    Some(elements.saturating_mul(each.saturating_add(ELEMENT_COST)).saturating_add(LAUNCH_COST))
}

/// The small stages from `start` up to the first that joins two branches, if there are two.
fn longest_fork(small: &[Option<Small>], start: usize) -> Option<Fork> {
    let (mut branch_of, mut count) = (SmallVec::<[usize; MOST_STEPS]>::new(), 0);
    for stage in small[start..].iter().take(MOST_STEPS).map_while(Option::as_ref) {
        let mut sources =
            stage.after.iter().filter_map(|at| Some(branch_of[at.checked_sub(start)?]));
        let branch = sources.next().unwrap_or(count);
        if sources.any(|other| other != branch) {
            break;
        }
        count = count.max(branch + 1);
        branch_of.push(branch);
    }
    (count > 1).then(|| {
        let mut branches = vec![Vec::new(); count];
        (start..).zip(&branch_of).for_each(|(stage, &branch)| branches[branch].push(stage));
        Fork { stages: start..start + branch_of.len(), branches }
    })
}

fn pays(Fork { branches, .. }: &Fork, small: &[Option<Small>], threads: usize) -> bool {
    let time = |branch: &Vec<usize>, threads: usize| {
        let costs = branch.iter().flat_map(|&stage| &small[stage]).map(|stage| stage.cost);
        costs.map(|cost| cost / (cost / THREAD_COST).clamp(1, threads)).sum::<usize>()
    };
    let in_turn: usize = branches.iter().map(|branch| time(branch, threads)).sum();
    let times = branches.iter().map(|branch| time(branch, (threads / branches.len()).max(1)));
    let rounds = times.clone().sum::<usize>() / branches.len() * branches.len().div_ceil(threads);
    times.fold(rounds, usize::max) + FORK_COST < in_turn
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;
    use tenrec_core::prim::{Piece, View};
    use tenrec_core::{DType, Program, Shape};

    use super::*;
    use crate::optimize::lay_out;

    /// Each stage has that cost, and reads those stages.
    fn fork_of(stages: &[(usize, &[usize])], threads: usize) -> Option<Vec<Vec<usize>>> {
        let small = stages.iter().map(|&(cost, after)| Some(Small { cost, after: after.into() }));
        let small = Vec::from_iter(small);
        let fork = longest_fork(&small, 1).filter(|fork| pays(fork, &small, threads))?;
        Some(fork.branches)
    }

    #[test]
    fn no_memory_passes_between_branches() {
        // Two chains of three copies that could each work in place, from one trunk.
        let (mut program, shape) = (Program::default(), Shape::from([10_000]));
        let input = program.add_slot(DType::F32, shape.count());
        let mut copy = |input| {
            let (from, to) = (View::dense(&shape), View::dense(&shape));
            let prim = Prim::Copy(vec![Piece { input: 0, shape: shape.clone(), from, to }]);
            let output = program.add_slot(DType::F32, shape.count());
            let (inputs, outputs) = (smallvec![input], smallvec![output]);
            program.steps.push(Step { prim, inputs, outputs, sources: smallvec![] });
            output
        };
        let trunk = copy(input);
        let [first, second] = [(); 2].map(|()| (0..3).fold(trunk, |slot, _| copy(slot)));
        let stages = Vec::from_iter(program.steps.iter().map(Stage::Step));
        let found = forks(&program.slots, &stages, 2);
        assert_eq!(found[0].branches, [[1, 2, 3], [4, 5, 6]]);

        let offsets = |forks: &[Fork]| {
            let arena = lay_out(&program.slots, &stages, forks, |_| false);
            FxHashSet::from_iter([trunk, first, second].map(|slot| arena.offsets[&slot]))
        };
        assert_eq!([offsets(&[]).len(), offsets(&found).len()], [2, 3]);
    }

    #[test]
    fn a_fork_ends_at_its_join_and_must_repay_itself() {
        let towers = |cost| -> [(usize, &[usize]); _] {
            [
                (cost, &[]),
                (cost, &[0]),
                (cost, &[0]),
                (cost, &[1]),
                (cost, &[2, 0]),
                (cost, &[3, 4]),
            ]
        };
        assert_eq!(fork_of(&towers(THREAD_COST), 2), Some(vec![vec![1, 3], vec![2, 4]]));
        assert_eq!(fork_of(&towers(THREAD_COST / 10), 2), None);
        // Such steps use half of the threads each.
        assert!(fork_of(&towers(32 * THREAD_COST), 64).is_some());
        assert_eq!(fork_of(&towers(60 * THREAD_COST), 64), None);
    }
}
