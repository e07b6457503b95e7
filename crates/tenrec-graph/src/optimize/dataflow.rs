//! Who writes and who reads each slot.

use smallvec::SmallVec;
use tenrec_core::{Program, SlotId, Step};

/// Positions of steps, as they were when a pass began.
pub(super) struct Dataflow {
    writers: Vec<Option<usize>>,
    /// Without repeats, in order. The program's caller reads its results as [`Self::CALLER`].
    pub readers: Vec<SmallVec<[usize; 2]>>,
}

impl Dataflow {
    pub const CALLER: usize = usize::MAX;

    pub fn of(program: &Program, results: &[SlotId]) -> Dataflow {
        let mut writers = vec![None; program.slots.len()];
        let mut readers = Vec::from_iter(program.slots.iter().map(|_| SmallVec::new()));
        let mut read = |slots: &[SlotId], reader: usize| {
            for &slot in slots {
                if readers[slot].last() != Some(&reader) {
                    readers[slot].push(reader);
                }
            }
        };
        for (index, step) in program.steps.iter().enumerate() {
            read(&step.inputs, index);
            step.outputs.iter().for_each(|&slot| writers[slot] = Some(index));
        }
        read(results, Dataflow::CALLER);
        Dataflow { writers, readers }
    }

    pub fn writer(&self, slot: SlotId) -> Option<usize> {
        *self.writers.get(slot)?
    }

    /// The step that reads `slot`, if nothing else does.
    pub fn only_reader(&self, slot: SlotId) -> Option<usize> {
        match self.readers[slot][..] {
            [reader] if reader != Dataflow::CALLER => Some(reader),
            _ => None,
        }
    }
}

/// Drops the steps that no result depends on.
pub(super) fn remove_dead_steps(program: &mut Program, results: &[SlotId]) {
    let mut needed = vec![false; program.slots.len()];
    results.iter().for_each(|&slot| needed[slot] = true);
    let mut is_live = vec![false; program.steps.len()];
    for (step, is_live) in program.steps.iter().zip(&mut is_live).rev() {
        let is_computed = |slot: SlotId| needed[slot] && program.slots[slot].constant.is_none();
        *is_live = step.outputs.iter().copied().any(is_computed);
        step.inputs.iter().for_each(|&slot| needed[slot] |= *is_live);
    }
    let mut is_live = is_live.into_iter();
    program.steps.retain(|_| is_live.next() == Some(true));
}

/// Records that `step` now also does the work of the graph nodes `sources`.
pub(super) fn credit(step: &mut Step, sources: &[usize]) {
    step.sources.extend_from_slice(sources);
    step.sources.sort_unstable();
    step.sources.dedup();
}

/// The graph nodes behind the steps that lead from `origin` to step `last`.
pub(super) fn sources_between(
    program: &Program,
    flow: &Dataflow,
    origin: SlotId,
    last: usize,
) -> Vec<usize> {
    let mut steps = vec![last];
    let mut visited = 0;
    while let Some(&index) = steps.get(visited) {
        let inputs = program.steps[index].inputs.iter().filter(|&&input| input != origin);
        for writer in inputs.filter_map(|&input| flow.writer(input)) {
            if !steps.contains(&writer) {
                steps.push(writer);
            }
        }
        visited += 1;
    }
    steps.iter().flat_map(|&index| program.steps[index].sources.iter().copied()).collect()
}
