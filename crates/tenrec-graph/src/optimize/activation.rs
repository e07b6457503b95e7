//! Recognising swish, hard swish and GELU in chains of plain arithmetic.
//!
//! Each value that is a function of one earlier array `x` is brought into the normal form
//! `p(x) + q(x) * f(r(x))`, with polynomials `p`, `q` and `r`. So the order in which a model
//! multiplies and divides does not matter.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenrec_core::prim::{BinaryOp, Expr, Map, Prim, Term, UnaryOp, View};
use tenrec_core::{Program, Result, SlotId};

use super::dataflow::{Dataflow, credit};
use super::elementary::{Operand, Operation, operation};

/// How many earlier arrays a value is tracked as a function of.
const MAX_ORIGINS: usize = 6;

/// Coefficients, lowest degree first.
type Polynomial = [f64; 4];

const ZERO: Polynomial = [0.0; 4];
const X: Polynomial = [0.0, 1.0, 0.0, 0.0];

fn sum(a: Polynomial, b: Polynomial) -> Polynomial {
    std::array::from_fn(|degree| a[degree] + b[degree])
}

fn product(a: Polynomial, b: Polynomial) -> Option<Polynomial> {
    let term = |degree: usize| -> f64 {
        (0..4).filter_map(|i| Some(a[i] * b.get(degree.checked_sub(i)?)?)).sum()
    };
    (4..7).all(|degree| term(degree) == 0.0).then(|| std::array::from_fn(term))
}

/// Equal up to the rounding of float32 constants.
fn is_near(a: Polynomial, b: Polynomial) -> bool {
    a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= 1e-6 * b.abs())
}

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Unary(UnaryOp),
    Clamp(f64, f64),
}

#[derive(Clone, Copy)]
struct Form {
    p: Polynomial,
    q: Polynomial,
    f: Option<(Function, Polynomial)>,
}

impl Form {
    fn plain(p: Polynomial) -> Form {
        Form { p, q: ZERO, f: None }
    }

    fn number(number: f64) -> Form {
        Form::plain([number, 0.0, 0.0, 0.0])
    }

    fn add(self, other: Form) -> Option<Form> {
        let agree = self.f.is_none() || other.f.is_none() || self.f == other.f;
        agree.then(|| Form {
            p: sum(self.p, other.p),
            q: sum(self.q, other.q),
            f: self.f.or(other.f),
        })
    }

    fn multiply(self, other: Form) -> Option<Form> {
        let (form, plain) = if other.f.is_none() { (self, other) } else { (other, self) };
        let (p, q) = (product(form.p, plain.p)?, product(form.q, plain.p)?);
        plain.f.is_none().then_some(Form { p, q, ..form })
    }

    fn apply(self, function: Function) -> Option<Form> {
        let one = Form::number(1.0).p;
        let f = match (self.f, function) {
            (None, _) => (function, self.p),
            (Some((Function::Clamp(a, b), r)), Function::Clamp(low, high))
                if self.p == ZERO && self.q == one && a.max(low) <= b.min(high) =>
            {
                (Function::Clamp(a.max(low), b.min(high)), r)
            }
            _ => return None,
        };
        Some(Form { p: ZERO, q: one, f: Some(f) })
    }

    fn activation(&self) -> Option<UnaryOp> {
        let (function, r) = self.f?;
        let times_x = |factor: f64| [0.0, factor, 0.0, 0.0];
        let (half, root) = (times_x(0.5), FRAC_2_PI.sqrt());
        let unary = Function::Unary;
        let known = [
            (UnaryOp::Swish, ZERO, X, unary(UnaryOp::Sigmoid), X),
            (UnaryOp::Gelu, half, half, unary(UnaryOp::Erf), times_x(FRAC_1_SQRT_2)),
            (UnaryOp::Gelu, ZERO, half, unary(UnaryOp::Erfc), times_x(-FRAC_1_SQRT_2)),
            (
                UnaryOp::GeluTanh,
                half,
                half,
                unary(UnaryOp::Tanh),
                [0.0, root, 0.0, root * 0.044715],
            ),
            (
                UnaryOp::HardSwish,
                ZERO,
                times_x(1.0 / 6.0),
                Function::Clamp(0.0, 6.0),
                [3.0, 1.0, 0.0, 0.0],
            ),
            (UnaryOp::HardSwish, ZERO, X, Function::Clamp(0.0, 1.0), [0.5, 1.0 / 6.0, 0.0, 0.0]),
        ];
        let matches = |&(_, p, q, f, inner): &(_, _, _, Function, _)| {
            f == function && is_near(self.p, p) && is_near(self.q, q) && is_near(r, inner)
        };
        known.into_iter().find(matches).map(|(op, ..)| op)
    }
}

/// The forms of one slot, each with the slot that is its `x`, the nearest first.
type Forms = SmallVec<[(SlotId, Form); 2]>;

pub(super) fn recognise(program: &mut Program, flow: &Dataflow) -> Result<()> {
    let mut known: FxHashMap<SlotId, Forms> =
        FxHashMap::with_capacity_and_hasher(program.steps.len(), Default::default());
    for index in 0..program.steps.len() {
        let step = &program.steps[index];
        let Some(operation) = operation(program, step) else { continue };
        let origins = step.inputs.iter().take(1).flat_map(|&input| {
            let earlier = known.get(&input).into_iter().flatten().map(|(origin, _)| *origin);
            [input].into_iter().chain(earlier)
        });
        let in_terms_of = |origin| Some((origin, form_of(&operation, origin, &known)?));
        let forms: Forms = origins.filter_map(in_terms_of).take(MAX_ORIGINS).collect();
        match forms.iter().find_map(|(origin, form)| Some((*origin, form.activation()?))) {
            Some((origin, op)) => rewrite(program, flow, index, origin, op),
            None => drop(known.insert(step.outputs[0], forms)),
        }
    }
    Ok(())
}

fn form_of(
    operation: &Operation<'_>,
    origin: SlotId,
    known: &FxHashMap<SlotId, Forms>,
) -> Option<Form> {
    let form = |operand: Operand<'_>| match (operand, operand.whole()) {
        (Operand::Number(number), _) => Some(Form::number(number.into())),
        (_, Some(slot)) if slot == origin => Some(Form::plain(X)),
        (_, slot) => known.get(&slot?)?.iter().find(|(x, _)| *x == origin).map(|(_, form)| *form),
    };
    let negated = |x| form(x)?.multiply(Form::number(-1.0));
    use {BinaryOp::*, Operand::Number, Operation::*};
    match *operation {
        Unary(UnaryOp::Neg, x) => negated(x),
        Unary(op, x) => form(x)?.apply(Function::Unary(op)),
        Binary(Add, x, y) => form(x)?.add(form(y)?),
        Binary(Sub, x, y) => form(x)?.add(negated(y)?),
        Binary(Mul, x, y) => form(x)?.multiply(form(y)?),
        Binary(Div, x, Number(y)) => form(x)?.multiply(Form::number(1.0 / f64::from(y))),
        Binary(Pow, x, Number(3.0)) => form(x)?.multiply(form(x)?)?.multiply(form(x)?),
        Binary(Max, x, Number(low)) | Binary(Max, Number(low), x) if low.is_finite() => {
            form(x)?.apply(Function::Clamp(low.into(), f64::INFINITY))
        }
        Binary(Min, x, Number(high)) | Binary(Min, Number(high), x) if high.is_finite() => {
            form(x)?.apply(Function::Clamp(f64::NEG_INFINITY, high.into()))
        }
        Binary(..) => None,
    }
}

/// Makes step `index` apply `op` to `origin`.
fn rewrite(program: &mut Program, flow: &Dataflow, index: usize, origin: SlotId, op: UnaryOp) {
    let sources = super::dataflow::sources_between(program, flow, origin, index);
    let step = &mut program.steps[index];
    let Prim::Map(Map { shape, views, expr }) = &mut step.prim else { return };
    *views = vec![View::dense(shape)];
    *expr = Expr { terms: vec![Term::Input(0), Term::Unary(op, 0)] };
    step.inputs = smallvec![origin];
    credit(step, &sources);
}
