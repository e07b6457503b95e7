//! The arithmetic around a quantized product, read backwards from its result.

use tenrec_core::prim::{Axis, BinaryOp, Prim, ReduceOp, Term, UnaryOp};
use tenrec_core::{Program, SlotId, Step};

use crate::optimize::dataflow::Dataflow;
use crate::optimize::elementary::{self, Operand, Operation, operation};

/// Reads steps, and remembers which nodes they work for.
pub(super) struct Matcher<'a> {
    program: &'a Program,
    flow: &'a Dataflow,
    pub sources: Vec<usize>,
    /// Whether some slot on the way has another reader, so that its steps cannot go.
    pub is_shared: bool,
}

impl<'a> Matcher<'a> {
    pub fn new(program: &'a Program, flow: &'a Dataflow) -> Matcher<'a> {
        Matcher { program, flow, sources: Vec::new(), is_shared: false }
    }

    pub fn writer(&self, slot: SlotId) -> Option<&'a Step> {
        self.flow.writer(slot).map(|index| &self.program.steps[index])
    }

    /// Goes to the writer of `slot`, if `read` finds something in it.
    fn enter<T>(&mut self, slot: SlotId, read: impl FnOnce(&'a Step) -> Option<T>) -> Option<T> {
        let step = self.writer(slot)?;
        let found = read(step)?;
        self.sources.extend_from_slice(&step.sources);
        self.is_shared |= self.flow.only_reader(slot).is_none();
        Some(found)
    }

    fn binary(&mut self, slot: SlotId, wanted: BinaryOp) -> Option<[Operand<'a>; 2]> {
        let program = self.program;
        self.enter(slot, |step| match operation(program, step)? {
            Operation::Binary(op, x, y) if op == wanted => Some([x, y]),
            _ => None,
        })
    }

    /// `x` and the number, if `slot` is `op(x, number)`.
    fn with_number(&mut self, slot: SlotId, wanted: BinaryOp) -> Option<(SlotId, f32)> {
        let program = self.program;
        self.enter(slot, |step| match operation(program, step)? {
            Operation::Binary(op, x, Operand::Number(number)) if op == wanted => {
                Some((x.whole()?, number))
            }
            _ => None,
        })
    }

    pub fn cast(&mut self, slot: SlotId) -> Option<SlotId> {
        let program = self.program;
        self.enter(slot, |step| match &step.prim {
            Prim::Map(map) if matches!(map.expr.terms[..], [Term::Input(0), Term::Cast(..)]) => {
                elementary::operand(program, step, 0)?.whole()
            }
            _ => None,
        })
    }

    pub fn round(&mut self, slot: SlotId) -> Option<SlotId> {
        let program = self.program;
        self.enter(slot, |step| match operation(program, step)? {
            Operation::Unary(UnaryOp::Round, x) => x.whole(),
            _ => None,
        })
    }

    /// What is clamped, and to which bounds.
    pub fn clamp(&mut self, slot: SlotId) -> Option<(SlotId, [f32; 2])> {
        let (slot, high) = self.with_number(slot, BinaryOp::Min)?;
        let (slot, low) = self.with_number(slot, BinaryOp::Max)?;
        (low <= high).then_some((slot, [low, high]))
    }

    fn scaled(&mut self, slot: SlotId) -> (SlotId, f32) {
        self.with_number(slot, BinaryOp::Mul).unwrap_or((slot, 1.0))
    }

    /// The two terms of a weighted sum, with their factors.
    pub fn weighted_sum(&mut self, slot: SlotId) -> Option<[(SlotId, f32); 2]> {
        let (sum, outer) = self.scaled(slot);
        let [x, y] = self.binary(sum, BinaryOp::Add)?;
        let terms = [x.whole()?, y.whole()?].map(|term| {
            let (slot, factor) = Matcher::new(self.program, self.flow).scaled(term);
            (slot, factor * outer)
        });
        terms.iter().all(|(_, factor)| factor.abs() < 1e6).then_some(terms)
    }

    /// `x`, if `slot` is each run of `len` of its elements rounded to 256 levels that cover it.
    pub fn own_levels(&mut self, slot: SlotId, len: usize) -> Option<SlotId> {
        let by_row = |x: Operand<'_>| x.per_row(len).or_else(|| x.only_element());
        let [rounded, step] = self.binary(slot, BinaryOp::Mul)?;
        let product = self.round(rounded.whole()?)?;
        let [x, inverse] = self.binary(product, BinaryOp::Mul)?;
        let (range, 255.0) = self.with_number(by_row(step)?, BinaryOp::Div)? else { return None };
        let [Operand::Number(255.0), divisor] = self.binary(by_row(inverse)?, BinaryOp::Div)?
        else {
            return None;
        };
        let (difference, ..1e-20) = self.with_number(range, BinaryOp::Max)? else { return None };
        let [high, low] = self.binary(difference, BinaryOp::Sub)?;
        for (end, op, reduction) in
            [(high, BinaryOp::Max, ReduceOp::Max), (low, BinaryOp::Min, ReduceOp::Min)]
        {
            let (extreme, 0.0) = self.with_number(end.whole()?, op)? else { return None };
            let outer = self.program.slots[extreme].count;
            let wanted = Prim::Reduce(reduction, Axis { outer, len, inner: 1 });
            self.enter(extreme, |step| {
                (step.prim == wanted && Some(step.inputs[0]) == x.whole()).then_some(())
            })?;
        }
        x.whole().filter(|_| divisor.whole() == Some(range))
    }
}
