//! Computing at plan time what does not depend on the inputs.
//!
//! What is derived from weights is the same for every shape. Plans therefore share it, by a
//! fingerprint of how it is computed, and with it whatever was packed from it.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::{Program, Result, SlotId, Step, Value, Values, err};

use super::dataflow::Dataflow;

/// Steps with more output than input, beyond this many elements, are cheaper to run than to store.
const FREE_GROWTH: usize = 1024;
/// Smaller constants are cheaper to compute again than to look up, and are known by their content.
const MIN_SHARED_COUNT: usize = 256;

/// 128 bits, so that no two computations have the same.
type Fingerprint = [u64; 2];

/// The folded constants that some plan still holds.
#[derive(Default)]
pub struct FoldCache(Mutex<FxHashMap<Fingerprint, Weak<Values>>>);

/// Runs one step, whose inputs are all constants of the program. Its outputs are flat.
pub type Evaluate<'a> = &'a dyn Fn(&Program, &Step) -> Result<Values>;

/// Folds the constants of one plan.
pub struct Folder<'a> {
    evaluate: Evaluate<'a>,
    cache: &'a FoldCache,
    /// What stays in the cache for as long as the plan holds this.
    pub shared: Vec<Arc<Values>>,
}

impl<'a> Folder<'a> {
    pub fn new(evaluate: Evaluate<'a>, cache: &'a FoldCache) -> Folder<'a> {
        Folder { evaluate, cache, shared: Vec::new() }
    }

    /// What `compute` gives, which `recipe` and `inputs` must decide alone.
    pub fn share(
        &mut self,
        recipe: &dyn Debug,
        inputs: &[Value],
        compute: impl FnOnce() -> Result<Values>,
    ) -> Result<Values> {
        let is_large = |value: &Value| value.count() >= MIN_SHARED_COUNT;
        let Some(key) = inputs.iter().any(is_large).then(|| fingerprint(recipe, inputs)).flatten()
        else {
            return compute();
        };
        let known = self.cache.0.lock().get(&key).and_then(Weak::upgrade);
        let values = match known {
            Some(values) => values,
            None => {
                let values = Arc::new(compute()?.into_iter().map(Value::stamped).collect());
                let cache = &mut *self.cache.0.lock();
                if cache.len() == cache.capacity() {
                    cache.retain(|_, values| values.strong_count() > 0);
                }
                cache.insert(key, Arc::downgrade(&values));
                values
            }
        };
        self.shared.push(values.clone());
        Ok(Values::clone(&values))
    }

    /// The content of `slot`, which must depend on constants alone. No pass may have run yet.
    pub fn evaluate(&mut self, program: &mut Program, slot: SlotId) -> Result<Value> {
        // Slots are numbered in the order of the steps that write them.
        let writer = |program: &Program, slot| {
            let index =
                program.steps.partition_point(|step| step.outputs.iter().all(|&s| s < slot));
            program.steps.get(index)?.outputs.contains(&slot).then_some(index)
        };
        self.fold(program, slot, writer)
    }

    /// Folds a step that is not in the program, and whose inputs are all constant.
    pub(super) fn fold_step(&mut self, program: &mut Program, step: Step) -> Result<()> {
        let (slot, index) = (step.outputs[0], program.steps.len());
        program.steps.push(step);
        self.fold(program, slot, |_, _| Some(index))?;
        program.steps.pop();
        Ok(())
    }

    /// Folds the steps whose inputs are all constant, unless they write a slot that is `deferred`.
    /// They stay in the program, dead.
    pub(super) fn fold_constants(
        &mut self,
        program: &mut Program,
        flow: &Dataflow,
        deferred: &FxHashSet<SlotId>,
    ) -> Result<()> {
        let mut is_constant =
            Vec::from_iter(program.slots.iter().map(|slot| slot.constant.is_some()));
        let size = |slots: &[SlotId]| {
            slots.iter().fold(0usize, |sum, &slot| sum.saturating_add(program.slots[slot].count))
        };
        let mut folded = Vec::new();
        for Step { inputs, outputs, .. } in &program.steps {
            let is_known =
                inputs.iter().all(|&slot| is_constant[slot]) && !deferred.contains(&outputs[0]);
            if is_known && size(outputs) <= size(inputs).max(FREE_GROWTH) {
                outputs.iter().for_each(|&slot| is_constant[slot] = true);
                folded.extend_from_slice(outputs);
            }
        }
        for slot in folded {
            // What is large and only passes to the next folded step is not kept. What is small is
            // known by its content, whichever shapes it was computed from.
            let next = flow.only_reader(slot).map(|reader| program.steps[reader].outputs[0]);
            if program.slots[slot].count < MIN_SHARED_COUNT
                || !next.is_some_and(|next| is_constant[next])
            {
                self.fold(program, slot, |_, slot| flow.writer(slot))?;
            }
        }
        Ok(())
    }

    fn fold(
        &mut self,
        program: &mut Program,
        slot: SlotId,
        writer: impl Fn(&Program, SlotId) -> Option<usize>,
    ) -> Result<Value> {
        let unknown = || err!(Internal, "a value that lowering needs depends on the data");
        if program.slots[slot].constant.is_none() {
            let (part, last) = extract(program, slot, writer).ok_or_else(unknown)?;
            let inputs = Values::from_iter(part.slots.iter().filter_map(|it| it.constant.clone()));
            let slots = Vec::from_iter(
                part.slots.iter().map(|it| (it.dtype, it.count, it.constant.is_some())),
            );
            let steps =
                Vec::from_iter(part.steps.iter().map(|it| (&it.prim, &it.inputs, &it.outputs)));
            let evaluate = self.evaluate;
            let values = self.share(&(slots, steps), &inputs, || run(&part, evaluate))?;
            for (&slot, value) in program.steps[last].outputs.iter().zip(values) {
                program.slots[slot].constant = Some(value.stamped());
            }
        }
        program.slots[slot].constant.clone().ok_or_else(unknown)
    }
}

fn fingerprint(recipe: &dyn Debug, inputs: &[Value]) -> Option<Fingerprint> {
    let identity = |input| match Value::bytes(input) {
        Ok(bytes) if input.count() < MIN_SHARED_COUNT => {
            Some((Ok(bytes), input.dtype(), &input.shape()[..]))
        }
        _ => Some((Err(input.stamp()?), input.dtype(), &input.shape()[..])),
    };
    let whole = (format!("{recipe:?}"), inputs.iter().map(identity).collect::<Option<Vec<_>>>()?);
    Some([0u8, 1].map(|salt| {
        let mut hasher = DefaultHasher::new();
        (salt, &whole).hash(&mut hasher);
        hasher.finish()
    }))
}

/// The steps from constants to `slot`, as a program of their own, and the position of the last.
fn extract(
    program: &Program,
    slot: SlotId,
    writer: impl Fn(&Program, SlotId) -> Option<usize>,
) -> Option<(Program, usize)> {
    let (mut needed, mut pending) = (std::collections::BTreeSet::new(), vec![slot]);
    while let Some(slot) = pending.pop() {
        if program.slots[slot].constant.is_none() {
            let index = writer(program, slot)?;
            pending.extend(
                needed.insert(index).then(|| &program.steps[index].inputs).into_iter().flatten(),
            );
        }
    }
    let (mut part, mut numbers) = (Program::default(), FxHashMap::default());
    for &index in &needed {
        let mut step = program.steps[index].clone();
        for slot in step.inputs.iter_mut().chain(&mut step.outputs) {
            *slot = *numbers.entry(*slot).or_insert_with(|| {
                part.slots.push(program.slots[*slot].clone());
                part.slots.len() - 1
            });
        }
        part.steps.push(step);
    }
    Some((part, *needed.last()?))
}

/// The outputs of the last step. Intermediates are freed as early as can be.
fn run(program: &Program, evaluate: Evaluate<'_>) -> Result<Values> {
    let flow = Dataflow::of(program, &[]);
    let mut known = Program { slots: program.slots.clone(), steps: Vec::new() };
    let mut values = Values::new();
    for (index, step) in program.steps.iter().enumerate() {
        values = evaluate(&known, step)?;
        for (&slot, value) in step.outputs.iter().zip(&values) {
            known.slots[slot].constant = Some(value.clone());
        }
        for &slot in step.inputs.iter().filter(|&&slot| flow.readers[slot].last() == Some(&index)) {
            known.slots[slot].constant = None;
        }
    }
    Ok(values)
}
