//! Merging chains of elementwise steps into one expression, which makes one pass over memory.

use smallvec::SmallVec;
use tenrec_core::prim::{Expr, Map, Prim, Term, TermId, View};
use tenrec_core::{Program, Result, SlotId, Step};

use super::dataflow::{Dataflow, credit};

/// These keep a kernel's working set in the first-level cache, and within a GPU's bindings.
const MAX_TERMS: usize = 48;
const MAX_INPUTS: usize = 8;

/// Each map, from the last, swallows the maps that nothing else reads.
pub(super) fn fuse_maps(program: &mut Program, flow: &Dataflow) -> Result<()> {
    // The step that now does each step's work.
    let mut owners: Vec<usize> = (0..program.steps.len()).collect();
    for index in (0..program.steps.len()).rev() {
        while owners[index] == index {
            let step = &program.steps[index];
            let fused = step.inputs.iter().find_map(|&slot| {
                let is_ours = |&reader: &usize| owners.get(reader) == Some(&index);
                let writer =
                    flow.writer(slot).filter(|_| flow.readers[slot].iter().all(is_ours))?;
                Some((writer, swallow(step, &program.steps[writer])?))
            });
            let Some((writer, step)) = fused else { break };
            (owners[writer], program.steps[index]) = (index, step);
        }
    }
    Ok(())
}

/// `consumer` with the work of `producer` inside it, if that computes no element twice.
pub(super) fn swallow(consumer: &Step, producer: &Step) -> Option<Step> {
    let (Prim::Map(outer), Prim::Map(inner)) = (&consumer.prim, &producer.prim) else {
        return None;
    };
    let mut fused = Fused::default();
    let mut windows = Vec::new();
    fused.append(&outer.expr, |fused, input| {
        let (slot, view) = (consumer.inputs[input], &outer.views[input]);
        if slot != producer.outputs[0] {
            return Some(fused.input(slot, view.clone()));
        }
        if !windows.contains(&view) {
            windows.push(view);
        }
        fused.append(&inner.expr, |fused, input| {
            let direct = view.through(&outer.shape, &inner.views[input], &inner.shape)?;
            Some(fused.input(producer.inputs[input], direct))
        })
    })?;
    let Fused { terms, inputs, views } = fused;
    let is_no_more_work = windows.len().saturating_mul(outer.shape.count()) <= inner.shape.count();
    (is_no_more_work && terms.len() <= MAX_TERMS && inputs.len() <= MAX_INPUTS).then(|| {
        let prim = Prim::Map(Map { shape: outer.shape.clone(), views, expr: Expr { terms } });
        let mut step = Step {
            prim,
            inputs,
            outputs: consumer.outputs.clone(),
            sources: consumer.sources.clone(),
        };
        credit(&mut step, &producer.sources);
        step
    })
}

/// An expression in which equal terms are shared.
#[derive(Default)]
struct Fused {
    terms: Vec<Term>,
    inputs: SmallVec<[SlotId; 4]>,
    views: Vec<View>,
}

impl Fused {
    fn term(&mut self, term: Term) -> TermId {
        self.terms.iter().position(|other| *other == term).unwrap_or_else(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }

    fn input(&mut self, slot: SlotId, view: View) -> TermId {
        let mut known = self.inputs.iter().zip(&self.views);
        let input = known.position(|known| known == (&slot, &view)).unwrap_or_else(|| {
            self.inputs.push(slot);
            self.views.push(view);
            self.inputs.len() - 1
        });
        self.term(Term::Input(input))
    }

    /// Adds `expr`, with what `input` gives in place of its inputs, and returns its result.
    fn append(
        &mut self,
        expr: &Expr,
        mut input: impl FnMut(&mut Fused, usize) -> Option<TermId>,
    ) -> Option<TermId> {
        let mut ids = Vec::with_capacity(expr.terms.len());
        for &term in &expr.terms {
            ids.push(match term {
                Term::Input(position) => input(self, position)?,
                _ => self.term(term.map_operands(|operand| ids[operand])),
            });
        }
        ids.pop()
    }
}
