//! Reading a step as one float32 operation, for the passes that match arithmetic.

use tenrec_core::prim::{Axis, BinaryOp, Map, Prim, ReduceOp, Term, UnaryOp, View};
use tenrec_core::{DType, Program, Scalar, Slot, SlotId, Step};

use super::dataflow::Dataflow;

/// Writes scalar constants into the expressions that use them, and squares by multiplying.
pub(super) fn inline_scalars(program: &mut Program) {
    for step in &mut program.steps {
        let Prim::Map(map) = &mut step.prim else { continue };
        let (views, inputs) = (std::mem::take(&mut map.views), std::mem::take(&mut step.inputs));
        for position in 0..map.expr.terms.len() {
            map.expr.terms[position] = match map.expr.terms[position] {
                Term::Input(input) => match scalar(&program.slots[inputs[input]]) {
                    Some(scalar) => Term::Constant(scalar),
                    None => {
                        map.views.push(views[input].clone());
                        step.inputs.push(inputs[input]);
                        Term::Input(step.inputs.len() - 1)
                    }
                },
                Term::Binary(BinaryOp::Pow, x, y)
                    if map.expr.terms[y] == Term::Constant(Scalar::new(2f32)) =>
                {
                    Term::Binary(BinaryOp::Mul, x, x)
                }
                term => term,
            };
        }
    }
}

fn scalar(slot: &Slot) -> Option<Scalar> {
    let bytes = slot.constant.as_ref().filter(|_| slot.count == 1)?.bytes().ok()?;
    Some(Scalar::from_bytes(slot.dtype.in_kernels(), bytes))
}

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    Number(f32),
    Array(Array<'a>),
}

/// A slot as one step reads it.
#[derive(Clone, Copy)]
pub(super) struct Array<'a> {
    pub slot: SlotId,
    view: &'a View,
    shape: &'a [usize],
    count: usize,
}

pub(super) enum Operation<'a> {
    Unary(UnaryOp, Operand<'a>),
    Binary(BinaryOp, Operand<'a>, Operand<'a>),
}

/// What `step` computes, if it is a single operation from float32 to float32.
pub(super) fn operation<'a>(program: &Program, step: &'a Step) -> Option<Operation<'a>> {
    let Prim::Map(Map { expr, .. }) = &step.prim else { return None };
    let is_float = |slot: SlotId| program.slots[slot].dtype == DType::F32;
    let operand = |term| match operand(program, step, term)? {
        Operand::Array(array) if !is_float(array.slot) => None,
        operand => Some(operand),
    };
    match *expr.terms.last().filter(|_| is_float(step.outputs[0]))? {
        Term::Unary(op, x) => Some(Operation::Unary(op, operand(x)?)),
        Term::Binary(op, x, y) => Some(Operation::Binary(op, operand(x)?, operand(y)?)),
        _ => None,
    }
}

/// A term of a map, if it is a float32 number or an input of any type.
pub(super) fn operand<'a>(program: &Program, step: &'a Step, term: usize) -> Option<Operand<'a>> {
    let Prim::Map(Map { shape, views, expr }) = &step.prim else { return None };
    match expr.terms[term] {
        Term::Constant(scalar) => scalar.get().map(Operand::Number),
        Term::Input(input) => {
            let (slot, view) = (step.inputs[input], &views[input]);
            Some(Operand::Array(Array { slot, view, shape, count: program.slots[slot].count }))
        }
        _ => None,
    }
}

impl<'a> Operand<'a> {
    /// The slot, if the step reads all of it, element for element.
    pub fn whole(self) -> Option<SlotId> {
        let Operand::Array(Array { slot, view, shape, count }) = self else { return None };
        (view.is_dense(shape) && count == shape.iter().product()).then_some(slot)
    }

    /// The slot, if it has just one element.
    pub fn only_element(self) -> Option<SlotId> {
        self.array().filter(|array| array.count == 1).map(|array| array.slot)
    }

    /// The slot, if the step's output has rows of `len` and it holds one value per row.
    pub fn per_row(self, len: usize) -> Option<SlotId> {
        self.array()
            .filter(|array| array.repeats(len, [1, 0]).is_some_and(|rows| rows == array.count))
            .map(|array| array.slot)
    }

    /// The slot, if the step's output has rows of `len` and it holds one value per column.
    pub fn per_column(self, len: usize) -> Option<SlotId> {
        self.array()
            .filter(|array| array.count == len && array.repeats(len, [0, 1]).is_some())
            .map(|array| array.slot)
    }

    /// The value for each of `len` columns, if the operand is a constant that is the same in
    /// every row.
    pub fn column_constants(self, program: &Program, len: usize) -> Option<Vec<f64>> {
        match self {
            Operand::Number(number) => Some(vec![number.into(); len]),
            _ => program.slots[self.per_column(len)?].constant.as_ref()?.to_f64s().ok(),
        }
    }

    fn array(self) -> Option<Array<'a>> {
        if let Operand::Array(array) = self { Some(array) } else { None }
    }
}

impl Array<'_> {
    /// The number of rows, if the view walks as `strides` do over `[rows, len]`.
    fn repeats(&self, len: usize, strides: [isize; 2]) -> Option<usize> {
        let total: usize = self.shape.iter().product();
        let rows = total.checked_div(len).filter(|rows| rows * len == total)?;
        let wanted = View { offset: 0, strides: strides.into_iter().collect() };
        let wanted = View::dense(self.shape).through(self.shape, &wanted, &[rows, len])?;
        let mut axes = self.shape.iter().zip(self.view.strides.iter().zip(&wanted.strides));
        (self.view.offset == 0 && axes.all(|(&dim, (a, b))| dim == 1 || a == b)).then_some(rows)
    }
}

/// Looks at how a slot was computed.
pub(super) struct Matcher<'a> {
    pub program: &'a Program,
    pub flow: &'a Dataflow,
}

impl<'a> Matcher<'a> {
    pub fn operands(&self, op: BinaryOp, slot: SlotId) -> Option<[Operand<'a>; 2]> {
        match operation(self.program, &self.program.steps[self.flow.writer(slot)?])? {
            Operation::Binary(found, a, b) if found == op => Some([a, b]),
            _ => None,
        }
    }

    /// The operands of a commutative `op` between an array and a number.
    pub fn with_number(&self, op: BinaryOp, slot: SlotId) -> Option<(SlotId, f32)> {
        let ([array, Operand::Number(number)] | [Operand::Number(number), array]) =
            self.operands(op, slot)?
        else {
            return None;
        };
        Some((array.whole()?, number))
    }

    /// The array that `slot` is the `op` of.
    pub fn reduction(&self, op: ReduceOp, slot: SlotId) -> Option<(SlotId, Axis)> {
        let step = &self.program.steps[self.flow.writer(slot)?];
        let Prim::Reduce(found, axis) = step.prim else { return None };
        (found == op).then(|| (step.inputs[0], axis))
    }
}

/// A float32 constant slot for `numbers`.
pub(super) fn add_vector(program: &mut Program, numbers: &[f64]) -> tenrec_core::Result<SlotId> {
    Ok(program.add_constant(tenrec_core::Value::from_f64s(DType::F32, [numbers.len()], numbers)?))
}

/// Whether rearranging arithmetic around these constants is safe: an infinity would make NaNs.
pub(super) fn are_finite(numbers: &[f64]) -> bool {
    numbers.iter().all(|&number| (number as f32).is_finite())
}
