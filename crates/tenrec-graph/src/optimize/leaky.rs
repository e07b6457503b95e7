//! Recognising leaky and parametric ReLUs, whether written as a selection, a maximum or two ReLUs.
//!
//! Each value that follows from `x` is a line through zero on either side of zero, for each channel.

use std::collections::BTreeSet;

use tenrec_core::prim::{BinaryOp, CompareOp, Prim, Term, UnaryOp};
use tenrec_core::{Program, SlotId, Step};

use super::dataflow::Dataflow;
use super::elementary::{Operand, are_finite, operand};

const MOST_STEPS: usize = 6;

#[derive(Clone)]
enum Form {
    /// The slopes where `x` is positive, and where it is not.
    Lines(Vec<[f64; 2]>),
    /// The test of whether `x` is positive.
    IsPositive,
}

/// The steps in order that make such an activation of `x` and are its only readers, and the slopes.
pub(super) fn after(
    program: &Program,
    flow: &Dataflow,
    x: SlotId,
    channels: usize,
) -> Option<(Vec<usize>, Vec<f64>)> {
    let mut pending = BTreeSet::from_iter(flow.readers[x].iter().copied());
    (pending.len() > 1 && matches!(program.steps.get(*pending.first()?)?.prim, Prim::Map(_)))
        .then_some(())?;
    let (mut steps, mut known) = (Vec::new(), vec![(x, Form::Lines(vec![[1.0; 2]; channels]))]);
    while steps.len() < MOST_STEPS {
        let index = pending.pop_first()?;
        let step = program.steps.get(index)?;
        let form = form_of(program, step, &known, channels)?;
        steps.push(index);
        if pending.is_empty() {
            let Form::Lines(lines) = form else { return None };
            let slopes = Vec::from_iter(lines.iter().map(|line| line[1]));
            let is_leaky = lines.iter().all(|line| line[0] == 1.0) && are_finite(&slopes);
            return is_leaky.then_some((steps, slopes));
        }
        pending.extend(&flow.readers[step.outputs[0]]);
        known.push((step.outputs[0], form));
    }
    None
}

fn form_of(
    program: &Program,
    step: &Step,
    known: &[(SlotId, Form)],
    channels: usize,
) -> Option<Form> {
    let Prim::Map(map) = &step.prim else { return None };
    let operand = |term| operand(program, step, term);
    let slot = |term| operand(term)?.whole();
    let form = |term| known.iter().find(|(it, _)| Some(*it) == slot(term)).map(|(_, form)| form);
    let lines = |term| if let Form::Lines(lines) = form(term)? { Some(lines) } else { None };
    let is_zero = |term| matches!(operand(term), Some(Operand::Number(0.0)));
    let is_x = |term| slot(term) == Some(known[0].0);
    let each = |x: &[[f64; 2]], line: &dyn Fn(usize, [f64; 2]) -> [f64; 2]| {
        Some(Form::Lines(x.iter().enumerate().map(|(at, &slopes)| line(at, slopes)).collect()))
    };
    match *map.expr.terms.last()? {
        Term::Compare(CompareOp::Less, zero, x) if is_zero(zero) && is_x(x) => {
            Some(Form::IsPositive)
        }
        Term::Select(test, x, y) if matches!(form(test)?, Form::IsPositive) => {
            let y = lines(y)?;
            each(lines(x)?, &|at, [above, _]| [above, y[at][1]])
        }
        Term::Unary(UnaryOp::Neg, x) => each(lines(x)?, &|_, slopes| slopes.map(|slope| -slope)),
        Term::Binary(op, x, y) => {
            let (x, y) = if lines(x).is_some() { (x, y) } else { (y, x) };
            let other = |at: usize| lines(y).map_or([0.0; 2], |lines| lines[at]);
            match op {
                BinaryOp::Mul => {
                    let factors = operand(y)?.column_constants(program, channels)?;
                    each(lines(x)?, &|at, slopes| slopes.map(|slope| slope * factors[at]))
                        .filter(|_| are_finite(&factors))
                }
                _ if lines(y).is_none() && !is_zero(y) => None,
                BinaryOp::Add => {
                    each(lines(x)?, &|at, [a, b]| [a + other(at)[0], b + other(at)[1]])
                }
                BinaryOp::Max => {
                    each(lines(x)?, &|at, [a, b]| [a.max(other(at)[0]), b.min(other(at)[1])])
                }
                BinaryOp::Min => {
                    each(lines(x)?, &|at, [a, b]| [a.min(other(at)[0]), b.max(other(at)[1])])
                }
                _ => None,
            }
        }
        _ => None,
    }
}
