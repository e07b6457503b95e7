//! Letting products read and write codes.

use tenrec_core::prim::{Activation, Addition, Narrow, Prim, Term};
use tenrec_core::{DType, SlotId, Step};

use super::Pass;
use super::codes::{Codes, zero_for};
use super::patterns::Matcher;
use crate::optimize::dataflow::credit;

fn narrow(step: &mut Step) -> Option<&mut Narrow> {
    Some(step.prim.epilogue_mut()?.narrow.get_or_insert_default())
}

impl Pass<'_, '_> {
    /// The product on the codes of its factors, as far as the device can.
    pub(super) fn product(&mut self, old: &Step) -> Option<Step> {
        let (mut step, sums) = (old.clone(), old.outputs[0]);
        let is_integer = self.program.slots[sums].dtype == DType::I32;
        if is_integer {
            // float32 would round the sums, unless that is the next thing to happen to them anyway.
            let Prim::Map(map) = &self.program.steps[self.flow.only_reader(sums)?].prim else {
                return None;
            };
            (map.expr.terms == [Term::Input(0), Term::Cast(DType::F32, 0)]).then_some(())?;
            step.outputs[0] = self.program.add_slot(DType::F32, self.program.slots[sums].count);
        }
        if let Some(weights) = self.codes_of(step.inputs[1]) {
            step.inputs[1] = weights.slot;
            narrow(&mut step)?.zero_points.weights = weights.zero.try_into().ok()?;
        }
        if let Some(input) = self.codes_of(step.inputs[0]) {
            let zero = self.unsigned_zero(input)?;
            step.inputs[0] = self.with_zero(input, zero, old);
            narrow(&mut step)?.zero_points.input = zero as i16;
        } else {
            let len = match &step.prim {
                Prim::Conv(conv, _) => conv.input_shape()[1..].iter().product(),
                Prim::MatMul(it) if it.a.is_dense(&[&it.batch[..], &[it.m, it.k]].concat()) => it.k,
                _ => return None,
            };
            let mut matcher = Matcher::new(self.program, self.flow);
            step.inputs[0] = matcher.own_levels(step.inputs[0], len)?;
            credit(&mut step, &matcher.sources);
            narrow(&mut step)?.quantizes_input = true;
        }
        let is_valid = step.inputs.iter().chain(&step.outputs).all(|&slot| {
            matches!(self.program.slots[slot].dtype, DType::F32 | DType::I8 | DType::U8)
        });
        (is_valid && (self.supports)(self.program, &step)).then_some(())?;
        match is_integer {
            true => drop(self.widened.insert(sums, step.outputs[0])),
            false => drop(self.products.insert(sums, step.clone())),
        }
        Some(step)
    }

    /// Codes for the output of `cast`, if that ends a clamp and a rounding.
    pub(super) fn rounding(&mut self, cast: &Step) -> Option<Codes> {
        let mut matcher = Matcher::new(self.program, self.flow);
        let rounded = matcher.cast(cast.outputs[0])?;
        matcher.is_shared = false;
        let clamped = matcher.round(rounded)?;
        let writer = matcher.writer(clamped)?;
        let (bounds, product) = match writer.prim.epilogue().map(|it| it.activation) {
            Some(Some(Activation::Clamp { low, high })) => {
                let product = self.products.get(&clamped).unwrap_or(writer).clone();
                ([low, high], self.flow.only_reader(clamped).map(|_| (product, None)))
            }
            _ => {
                let (sum, bounds) = matcher.clamp(clamped)?;
                (bounds, matcher.weighted_sum(sum).and_then(|terms| self.addition(terms, bounds)))
            }
        };
        let range = bounds.map(|end| end.round_ties_even().clamp(-1e6, 1e6) as i32);
        let (zero, Matcher { sources, is_shared, .. }) = (zero_for(range)?, matcher);
        let slot = self.program.add_slot(DType::U8, self.program.slots[rounded].count);

        let fused = product.filter(|_| !is_shared).and_then(|(mut step, residual)| {
            if let Some(residual) = residual {
                let zero = self.unsigned_zero(residual)?;
                step.inputs.push(self.with_zero(residual, zero, cast));
                narrow(&mut step)?.zero_points.residual = zero as i16;
            }
            (step.outputs[0], narrow(&mut step)?.zero_points.output) = (slot, zero as i16);
            credit(&mut step, &sources);
            (self.supports)(self.program, &step).then_some(step)
        });
        match fused {
            Some(step) => {
                self.products.insert(slot, step.clone());
                self.steps.push(step);
            }
            None => {
                let whole = self.program.add_slot(DType::I32, self.program.slots[slot].count);
                self.steps.push(Step { outputs: [whole].into_iter().collect(), ..cast.clone() });
                self.steps.push(self.conversion(whole, zero, slot, cast));
            }
        }
        Some(Codes { slot, zero, range })
    }

    /// A product that writes one of the `terms` for this sum alone, made to add the other.
    fn addition(
        &self,
        mut terms: [(SlotId, f32); 2],
        [low, high]: [f32; 2],
    ) -> Option<(Step, Option<Codes>)> {
        // The later product finds the other term ready.
        terms.sort_by_key(|(slot, _)| std::cmp::Reverse(self.flow.writer(*slot)));
        let [(own, own_factor), (other, other_factor)] = terms;
        let mut matcher = Matcher::new(self.program, self.flow);
        let (whole, codes) = (matcher.cast(own)?, self.codes_of(own)?);
        let is_alone = !matcher.is_shared && self.flow.only_reader(whole).is_some() && own != other;
        let mut step = self.products.get(&codes.slot).filter(|_| is_alone)?.clone();
        let epilogue = step.prim.epilogue_mut().filter(|it| !it.residual)?;
        (i32::from(epilogue.narrow?.zero_points.output) == codes.zero).then_some(())?;
        epilogue.residual = true;
        narrow(&mut step)?.addition =
            Some(Addition { factors: [own_factor, other_factor], low, high });
        Some((step, Some(self.codes_of(other)?)))
    }
}
