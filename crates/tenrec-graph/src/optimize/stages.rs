//! Running consecutive steps on one slice of a batch at a time, so that what passes between them
//! stays in the cache. Slices are independent, so each can also have a thread to itself.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tenrec_core::{Program, Slot, SlotId, Step};

use super::bands::{self, Banded};
use super::slicing::{Slicing, part_of, slicing};

/// Steps are worth slicing from this size of an array that passes between them.
const LARGE_BYTES: usize = 4 << 20;

/// What such an array is cut down to, if the batch allows.
const SLICE_BYTES: usize = 1 << 20;

/// Bounds the search for a number of slices.
const MOST_SLICES: usize = 4096;

/// With smaller weights, the launches of more slices would cost more than the threads gain.
const RECURRENT_WEIGHT_BYTES: Range<usize> = 16 << 10..1 << 20;

/// More rows in a slice of a recurrence would use its weights no better.
const MOST_RECURRENT_ROWS: usize = 16;

/// What a routine launches.
pub enum Stage<'a> {
    Step(&'a Step),
    Sliced(Sliced),
    Banded(Banded),
}

/// Steps that run once for each slice.
pub struct Sliced {
    pub count: usize,
    /// The steps for one slice.
    pub body: Program,
    /// What they read from outside, except constants that each slice reads whole.
    pub inputs: Vec<SlotId>,
    /// What they write for others, in the order in which they write it.
    pub outputs: Vec<SlotId>,
    /// The body's slots for the inputs and then the outputs. One that is smaller is a slice.
    pub operands: Vec<SlotId>,
}

impl Stage<'_> {
    pub fn inputs(&self) -> &[SlotId] {
        match self {
            Stage::Step(step) => &step.inputs,
            Stage::Sliced(sliced) => &sliced.inputs,
            Stage::Banded(banded) => &banded.inputs,
        }
    }

    pub fn outputs(&self) -> &[SlotId] {
        match self {
            Stage::Step(step) => &step.outputs,
            Stage::Sliced(sliced) => &sliced.outputs,
            Stage::Banded(banded) => std::slice::from_ref(&banded.output),
        }
    }
}

/// `steps`, with those sliced or [banded](bands) that gain from it. `is_result` picks the slots that outlive them.
/// The choice depends on shapes alone, so the number of threads changes no result.
pub fn stages<'a>(
    slots: &[Slot],
    steps: &'a [Step],
    is_result: impl Fn(SlotId) -> bool,
) -> Vec<Stage<'a>> {
    let is_large = |step: &Step| step.outputs.iter().any(|&it| slots[it].byte_len() > LARGE_BYTES);
    if steps.len() < 2 || !steps.iter().any(|step| bands::is_large(slots, step)) {
        return steps.iter().map(Stage::Step).collect();
    }
    let mut last_read = FxHashMap::default();
    for (index, step) in steps.iter().enumerate() {
        last_read.extend(step.inputs.iter().map(|&slot| (slot, index)));
    }
    let ends_in = |slot, step| !is_result(slot) && last_read.get(&slot) == Some(&step);
    let (mut stages, mut start) = (Vec::new(), 0);
    while let Some(step) = steps.get(start) {
        if let Some((banded, len)) =
            bands::first_chain(slots, &steps[start..], |slot, at| ends_in(slot, start + at))
        {
            stages.push(Stage::Banded(banded));
            start += len;
            continue;
        }
        match is_large(step).then(|| longest_run(slots, &steps[start..])).flatten() {
            Some((run, count)) => {
                let (steps, end) = (&steps[start..][..run.len()], start + run.len());
                let escapes =
                    |slot| is_result(slot) || last_read.get(&slot).is_some_and(|&at| at >= end);
                stages.push(Stage::Sliced(cut(slots, steps, &run, count, escapes)));
                start = end;
            }
            None => {
                stages.push(Stage::Step(step));
                start += 1;
            }
        }
    }
    stages
}

/// The whole step of a recurrence in slices of its batch, if a core's cache holds the weights. Its
/// kernels are too short to share, but a slice can keep a thread through all steps.
pub fn recurrent_slices(
    slots: &[Slot],
    steps: &[Step],
    is_result: impl Fn(SlotId) -> bool,
) -> Option<Sliced> {
    let run: Vec<_> = steps.iter().map(|step| slicing(slots, step)).collect::<Option<_>>()?;
    let mut is_cut = FxHashMap::default();
    for (step, slicing) in steps.iter().zip(&run) {
        let inputs = step.inputs.iter().copied().zip(slicing.cuts_input.iter().copied());
        let mut operands = inputs.chain(step.outputs.iter().map(|&slot| (slot, true)));
        operands.all(|(slot, cut)| *is_cut.entry(slot).or_insert(cut) == cut).then_some(())?;
    }
    let shared = is_cut.iter().filter(|(_, cut)| !**cut).map(|(&slot, _)| slots[slot].byte_len());
    let shared = shared.fold(0, usize::saturating_add);
    let batch = run.iter().fold(0, |all, it| greatest_common_divisor(all, it.finest));
    let mut sizes = (2..=MOST_RECURRENT_ROWS.min(batch / 2)).rev();
    let count = batch / sizes.find(|&rows| batch.is_multiple_of(rows))?;
    let pays = RECURRENT_WEIGHT_BYTES.contains(&shared) && count <= MOST_SLICES;
    pays.then(|| cut(slots, steps, &run, count, is_result))
}

/// How the first of `steps` can be sliced together, and into how many slices.
fn longest_run(slots: &[Slot], steps: &[Step]) -> Option<(Vec<Slicing>, usize)> {
    let (mut run, mut best) = (Vec::new(), None);
    // Whether each slot met so far is read in slices.
    let mut is_cut = FxHashMap::default();
    let (mut finest, mut most, mut largest) = (0, usize::MAX, 0);
    for step in steps {
        let Some(slicing) = slicing(slots, step) else { break };
        let inputs = step.inputs.iter().copied().zip(slicing.cuts_input.iter().copied());
        let operands = inputs.chain(step.outputs.iter().map(|&slot| (slot, true)));
        if !operands.clone().all(|(slot, cut)| *is_cut.entry(slot).or_insert(cut) == cut) {
            break;
        }
        let bytes = |wanted: bool| {
            let chosen = operands.clone().filter(|&(_, cut)| cut == wanted);
            chosen.map(|(slot, _)| slots[slot].byte_len()).fold(0, usize::saturating_add)
        };
        // Each slice reads the weights anew, which must not cost more than the slice itself.
        most = most.min(bytes(true) / bytes(false).max(1));
        finest = greatest_common_divisor(finest, slicing.finest);
        largest = step.outputs.iter().map(|&slot| slots[slot].byte_len()).fold(largest, usize::max);
        let wanted = largest.div_ceil(SLICE_BYTES).min(finest);
        let fits = |count: &usize| finest.is_multiple_of(*count);
        let count = (wanted..=most.min(wanted.saturating_mul(8)).min(MOST_SLICES)).find(fits);
        let Some(count @ 2..) = count else { break };
        run.push(slicing);
        best = Some(count);
    }
    best.filter(|_| run.len() > 1).map(|count| (run, count))
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if a == 0 { b } else { greatest_common_divisor(b % a, a) }
}

fn cut(
    slots: &[Slot],
    steps: &[Step],
    run: &[Slicing],
    count: usize,
    escapes: impl Fn(SlotId) -> bool,
) -> Sliced {
    let (mut body, mut inner) = (Program::default(), FxHashMap::default());
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (step, slicing) in steps.iter().zip(run) {
        let mut step = Step { prim: part_of(&step.prim, 1, count), ..step.clone() };
        for (slot, &is_cut) in step.inputs.iter_mut().zip(&slicing.cuts_input) {
            *slot = *inner.entry(*slot).or_insert_with(|| {
                let outer = &slots[*slot];
                let constant =
                    outer.constant.clone().filter(|_| !is_cut && !outer.dtype.is_opaque());
                inputs.extend(constant.is_none().then_some(*slot));
                let count = if is_cut { outer.count / count } else { outer.count };
                body.slots.push(Slot { dtype: outer.dtype, count, constant });
                body.slots.len() - 1
            });
        }
        for slot in &mut step.outputs {
            outputs.extend(escapes(*slot).then_some(*slot));
            let slice = body.add_slot(slots[*slot].dtype, slots[*slot].count / count);
            inner.insert(std::mem::replace(slot, slice), slice);
        }
        body.steps.push(step);
    }
    let operands = inputs.iter().chain(&outputs).map(|slot| inner[slot]).collect();
    Sliced { count, body, inputs, outputs, operands }
}
