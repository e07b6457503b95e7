//! Recognising layer normalisation in chains of plain arithmetic.
//!
//! Starting from `r = 1 / sqrt(variance + epsilon)`, each later value is written as a combination
//! of `x`, the mean `m` and 1, each also times `r`, with a coefficient per column. Whatever comes to
//! `scale * (x - m) * r + shift` is a layer norm, in any of the ways that libraries arrange it.

use std::collections::BTreeSet;
use std::ops::{Add, Mul};

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenrec_core::prim::{Axis, BinaryOp, Prim, ReduceOp, UnaryOp};
use tenrec_core::{Program, Result, SlotId};

use super::dataflow::{Dataflow, credit, sources_between};
use super::elementary::{Matcher, Operand, Operation, add_vector, are_finite, operation};

/// The statistics of the rows of `x`.
struct Moments {
    x: SlotId,
    /// The mean may have been computed more than once.
    means: Vec<SlotId>,
    /// `sqrt(variance + epsilon)`, or if `is_inverse` its reciprocal.
    deviation: SlotId,
    is_inverse: bool,
    rows: usize,
    len: usize,
    epsilon: f32,
}

/// Coefficients per column for `[1, x, m, r, x * r, m * r]`. An empty one is zero, and a single one
/// holds for every column.
#[derive(Clone, Default)]
struct Form([Vec<f64>; 6]);

const ONE: usize = 0;
const X: usize = 1;
const M: usize = 2;
const R: usize = 3;

impl Form {
    fn term(basis: usize, coefficients: Vec<f64>) -> Form {
        let mut form = Form::default();
        form.0[basis] = coefficients;
        form
    }

    fn terms(&self) -> impl Iterator<Item = (usize, &Vec<f64>)> {
        self.0.iter().enumerate().filter(|(_, coefficients)| !coefficients.is_empty())
    }

    fn add_term(&mut self, basis: usize, coefficients: Vec<f64>) {
        let sums = &mut self.0[basis];
        *sums =
            if sums.is_empty() { coefficients } else { pairwise(sums, &coefficients, f64::add) };
    }

    fn add(mut self, other: &Form, sign: f64) -> Form {
        other.terms().for_each(|(basis, c)| self.add_term(basis, pairwise(c, &[sign], f64::mul)));
        self
    }

    fn multiply(&self, other: &Form) -> Option<Form> {
        let mut product = Form::default();
        for ((a, left), (b, right)) in self.terms().flat_map(|a| other.terms().map(move |b| (a, b)))
        {
            if a % R != ONE && b % R != ONE || a >= R && b >= R {
                return None;
            }
            product.add_term(a + b, pairwise(left, right, f64::mul));
        }
        Some(product)
    }

    /// The scale and the shift for `len` columns, if this is a layer norm.
    fn as_layer_norm(&self, len: usize) -> Option<[Vec<f64>; 2]> {
        let is_there = |basis: usize| !self.0[basis].is_empty();
        (is_there(X + R) && is_there(M + R) && ![X, M, R].into_iter().any(is_there))
            .then_some(())?;
        let [scale, of_mean, shift] = [X + R, M + R, ONE].map(|basis| match self.0[basis][..] {
            [] => vec![0.0; len],
            [all] => vec![all; len],
            _ => self.0[basis].clone(),
        });
        let is_centred = scale.iter().map(|c| -c).eq(of_mean);
        (is_centred && are_finite(&scale) && are_finite(&shift)).then_some([scale, shift])
    }
}

fn pairwise(a: &[f64], b: &[f64], op: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    match (a, b) {
        (&[a], _) => b.iter().map(|&b| op(a, b)).collect(),
        (_, &[b]) => a.iter().map(|&a| op(a, b)).collect(),
        _ => a.iter().zip(b).map(|(&a, &b)| op(a, b)).collect(),
    }
}

pub(super) fn recognise(program: &mut Program, flow: &Dataflow) -> Result<()> {
    for index in 0..program.steps.len() {
        let Some(moments) = moments_ending_at(program, flow, index) else { continue };
        // The last first, while the steps that lead to it still say where they came from.
        for (index, form) in combinations(program, flow, &moments).into_iter().rev() {
            let Some([scale, shift]) = form.as_layer_norm(moments.len) else { continue };
            let Moments { x, rows, len, epsilon, .. } = moments;
            let inputs = smallvec![x, add_vector(program, &scale)?, add_vector(program, &shift)?];
            let sources = sources_between(program, flow, x, index);
            let step = &mut program.steps[index];
            (step.prim, step.inputs) = (Prim::LayerNorm { rows, len, epsilon }, inputs);
            credit(step, &sources);
        }
    }
    Ok(())
}

/// Matches `sqrt(variance + epsilon)`, or `rsqrt`, over whole rows.
fn moments_ending_at(program: &Program, flow: &Dataflow, index: usize) -> Option<Moments> {
    let (step, matcher) = (&program.steps[index], Matcher { program, flow });
    let Operation::Unary(root @ (UnaryOp::Sqrt | UnaryOp::Rsqrt), padded) =
        operation(program, step)?
    else {
        return None;
    };
    let (variance, epsilon) = matcher.with_number(BinaryOp::Add, padded.whole()?)?;
    let (x, Axis { outer: rows, len, .. }) = matcher.variance(variance)?;
    let outputs = flow.readers[x].iter().filter_map(|&reader| program.steps.get(reader));
    let is_mean = |&slot: &SlotId| matcher.row_mean(slot).is_some_and(|(_, axis)| axis.len == len);
    let means = outputs.map(|step| step.outputs[0]).filter(is_mean).collect();
    let (deviation, is_inverse) = (step.outputs[0], root == UnaryOp::Rsqrt);
    (len > 1).then_some(Moments { x, means, deviation, is_inverse, rows, len, epsilon })
}

impl Matcher<'_> {
    fn square(&self, slot: SlotId) -> Option<SlotId> {
        let [a, b] = self.operands(BinaryOp::Mul, slot)?;
        a.whole().filter(|&a| Some(a) == b.whole())
    }

    fn row_mean(&self, slot: SlotId) -> Option<(SlotId, Axis)> {
        self.reduction(ReduceOp::Mean, slot).filter(|(_, axis)| axis.inner == 1)
    }

    fn mean_square(&self, slot: SlotId) -> Option<(SlotId, Axis)> {
        self.row_mean(slot).and_then(|(squares, axis)| Some((self.square(squares)?, axis)))
    }

    /// `x`, if `slot` is `x - mean(x)`.
    fn centred(&self, slot: SlotId, axis: Axis) -> Option<SlotId> {
        let [x, mean] = self.operands(BinaryOp::Sub, slot)?;
        x.whole()
            .filter(|&x| mean.per_row(axis.len).and_then(|m| self.row_mean(m)) == Some((x, axis)))
    }

    /// `x`, if `slot` is `mean(d^2)` or `mean(d^2) - mean(d)^2`, perhaps kept from going below 0.
    /// `d` is `x - mean(x)`, or in the second form also `x` itself.
    fn variance(&self, slot: SlotId) -> Option<(SlotId, Axis)> {
        let floor = self.with_number(BinaryOp::Max, slot).filter(|&(_, floor)| floor == 0.0);
        let slot = floor.map_or(slot, |(unclamped, _)| unclamped);
        let Some([raw, correction]) = self.operands(BinaryOp::Sub, slot) else {
            let (d, axis) = self.mean_square(slot)?;
            return Some((self.centred(d, axis)?, axis));
        };
        let (d, axis) = self.mean_square(raw.whole()?)?;
        let is_variance = self.row_mean(self.square(correction.whole()?)?)? == (d, axis);
        is_variance.then(|| (self.centred(d, axis).unwrap_or(d), axis))
    }
}

/// The steps that combine the moments, in order, with what each computes.
fn combinations(program: &Program, flow: &Dataflow, moments: &Moments) -> Vec<(usize, Form)> {
    let &Moments { x, ref means, deviation, is_inverse, rows, len, .. } = moments;
    let unit = |basis| Form::term(basis, vec![1.0]);
    let mut forms = FxHashMap::from_iter([(x, unit(X))]);
    forms.extend(means.iter().map(|&mean| (mean, unit(M))));
    forms.extend(is_inverse.then(|| (deviation, unit(R))));
    let readers =
        |slot: SlotId| flow.readers[slot].iter().copied().filter(|&r| r != Dataflow::CALLER);
    let mut pending: BTreeSet<usize> =
        forms.keys().copied().chain([deviation]).flat_map(readers).collect();
    let mut found = Vec::new();
    while let Some(index) = pending.pop_first() {
        let (step, output) = (&program.steps[index], program.steps[index].outputs[0]);
        // A step makes either a value per element or a value per row.
        let columns = match program.slots[output].count {
            count if count == rows * len => len,
            count if count == rows => 1,
            _ => continue,
        };
        let slot = |operand: Operand<'_>| operand.whole().or(operand.per_row(columns));
        let form = |operand: Operand<'_>| match operand {
            Operand::Number(number) => Some(Form::term(ONE, vec![number.into()])),
            _ if columns == len
                && let Some(constants) = operand.column_constants(program, len) =>
            {
                Some(Form::term(ONE, constants))
            }
            _ => forms.get(&slot(operand)?).cloned(),
        };
        let combine = || match operation(program, step)? {
            Operation::Unary(UnaryOp::Neg, a) => Some(Form::default().add(&form(a)?, -1.0)),
            Operation::Binary(BinaryOp::Add, a, b) => Some(form(a)?.add(&form(b)?, 1.0)),
            Operation::Binary(BinaryOp::Sub, a, b) => Some(form(a)?.add(&form(b)?, -1.0)),
            Operation::Binary(BinaryOp::Mul, a, b) => form(a)?.multiply(&form(b)?),
            Operation::Binary(BinaryOp::Div, a, b) if !is_inverse && slot(b) == Some(deviation) => {
                form(a)?.multiply(&unit(R))
            }
            _ => None,
        };
        if let Some(combined) = combine() {
            forms.insert(output, combined.clone());
            found.push((index, combined));
            pending.extend(readers(output));
        }
    }
    found
}
