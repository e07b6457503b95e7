//! Recognising what JAX has no op for and spells out: means, sigmoids and softmax.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenrec_core::prim::{Axis, BinaryOp, Expr, Map, Prim, ReduceOp, Term, UnaryOp};
use tenrec_core::{Program, Result, SlotId, Step};

use super::dataflow::{Dataflow, credit, sources_between};
use super::elementary::{Matcher, Operand, Operation, operation};

/// Points readers past the steps that change nothing, such as a choice that a constant makes.
pub(super) fn skip_identities(program: &mut Program, _: &Dataflow) -> Result<()> {
    let mut originals = FxHashMap::<SlotId, SlotId>::default();
    for index in 0..program.steps.len() {
        for input in &mut program.steps[index].inputs {
            *input = originals.get(input).copied().unwrap_or(*input);
        }
        let step = &program.steps[index];
        originals.extend(unchanged(program, step).map(|original| (step.outputs[0], original)));
    }
    Ok(())
}

/// The slot that `step` only copies.
fn unchanged(program: &Program, step: &Step) -> Option<SlotId> {
    let Prim::Map(Map { shape, views, expr }) = &step.prim else { return None };
    let constant =
        |term: usize| if let Term::Constant(it) = expr.terms[term] { Some(it) } else { None };
    let is_lowest = |term: usize| constant(term).and_then(|it| it.get()) == Some(f32::NEG_INFINITY);
    let kept = match *expr.terms.last()? {
        Term::Select(condition, then, _) if constant(condition)?.bytes() != [0] => then,
        Term::Select(_, _, otherwise) => otherwise,
        Term::Binary(BinaryOp::Max, x, y) if is_lowest(x) => y,
        Term::Binary(BinaryOp::Max, x, y) if is_lowest(y) => x,
        _ => return None,
    };
    let Term::Input(input) = expr.terms[kept] else { return None };
    let slot = step.inputs[input];
    (views[input].is_dense(shape) && program.slots[slot].count == shape.count()).then_some(slot)
}

pub(super) fn recognise(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        let matcher = Matcher { program, flow };
        let found = match operation(program, &program.steps[index]) {
            Some(Operation::Binary(BinaryOp::Div, sum, Operand::Number(len))) => {
                matcher.mean(sum, len)
            }
            Some(Operation::Binary(BinaryOp::Div, Operand::Number(1.0), y)) => matcher.sigmoid(y),
            Some(Operation::Binary(BinaryOp::Div, x, y)) => matcher.softmax(x, y),
            Some(Operation::Binary(BinaryOp::Sub, x, y)) => matcher.log_softmax(x, y),
            _ => None,
        };
        if let Some((prim, x)) = found {
            let sources = sources_between(program, flow, x, index);
            let step = &mut program.steps[index];
            (step.prim, step.inputs) = (prim, smallvec![x]);
            credit(step, &sources);
        }
    }
    Ok(())
}

/// A primitive and its one input.
type Found = Option<(Prim, SlotId)>;

impl<'a> Matcher<'a> {
    fn argument(&self, op: UnaryOp, slot: SlotId) -> Option<Operand<'a>> {
        match operation(self.program, &self.program.steps[self.flow.writer(slot)?])? {
            Operation::Unary(found, x) if found == op => Some(x),
            _ => None,
        }
    }

    /// A sum that is needed as it is stays, since dividing it costs less than a second pass.
    fn mean(&self, sum: Operand<'_>, len: f32) -> Found {
        let (x, axis) = self.reduction(ReduceOp::Sum, sum.whole()?)?;
        let is_only_divided = self.flow.only_reader(sum.whole()?).is_some();
        (is_only_divided && axis.len as f32 == len)
            .then_some((Prim::Reduce(ReduceOp::Mean, axis), x))
    }

    /// `denominator` is `1 + exp(-x)`.
    fn sigmoid(&self, denominator: Operand<'_>) -> Found {
        let (power, 1.0) = self.with_number(BinaryOp::Add, denominator.whole()?)? else {
            return None;
        };
        let negated = self.argument(UnaryOp::Exp, power)?.whole()?;
        let Step { prim: Prim::Map(negation), inputs, .. } =
            &self.program.steps[self.flow.writer(negated)?]
        else {
            return None;
        };
        let Operand::Array(_) = self.argument(UnaryOp::Neg, negated)? else { return None };
        let expr = Expr { terms: vec![Term::Input(0), Term::Unary(UnaryOp::Sigmoid, 0)] };
        Some((Prim::Map(Map { expr, ..negation.clone() }), inputs[0]))
    }

    /// The rows that `operand` gives the `op` of, once for each of their elements.
    fn of_rows(&self, op: ReduceOp, operand: Operand<'_>) -> Option<(SlotId, Axis)> {
        let Operand::Array(array) = operand else { return None };
        let (x, axis) = self.reduction(op, array.slot)?;
        (axis.inner == 1 && operand.per_row(axis.len).is_some()).then_some((x, axis))
    }

    /// `x`, if `slot` is `x - max(x)` over the rows of `axis`.
    fn shifted(&self, slot: SlotId, axis: Axis) -> Option<SlotId> {
        let [x, maximum] = self.operands(BinaryOp::Sub, slot)?;
        x.whole().filter(|&x| self.of_rows(ReduceOp::Max, maximum) == Some((x, axis)))
    }

    fn softmax(&self, powers: Operand<'_>, total: Operand<'_>) -> Found {
        let (summed, axis) = self.of_rows(ReduceOp::Sum, total)?;
        let shifted = self.argument(UnaryOp::Exp, powers.whole().filter(|&it| it == summed)?)?;
        let prim = Prim::Softmax { rows: axis.outer, len: axis.len, log: false };
        Some((prim, self.shifted(shifted.whole()?, axis)?))
    }

    fn log_softmax(&self, shifted: Operand<'_>, logarithm: Operand<'_>) -> Found {
        let Operand::Array(array) = logarithm else { return None };
        let total = self.argument(UnaryOp::Log, array.slot)?.whole()?;
        let (powers, axis) = self.reduction(ReduceOp::Sum, total)?;
        let is_of_rows = axis.inner == 1 && logarithm.per_row(axis.len).is_some();
        let shifted = shifted.whole().filter(|_| is_of_rows)?;
        (self.argument(UnaryOp::Exp, powers)?.whole()? == shifted).then_some(())?;
        let prim = Prim::Softmax { rows: axis.outer, len: axis.len, log: true };
        Some((prim, self.shifted(shifted, axis)?))
    }
}
