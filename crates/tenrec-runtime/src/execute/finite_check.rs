//! Finding out cheaply whether any node of a stretch computes a NaN or an infinity.
//!
//! A sum is finite only if all its terms are, so a tensor is tested by summing it. That keeps it
//! from being fused away, but few tensors need it: most either spoil a later one that is tested,
//! as the input of an addition does, or can only repeat what their inputs hold, as a ReLU does.

use tenrec_core::prim::{BinaryOp, Map, Prim, ReduceOp, Term, UnaryOp};
use tenrec_core::{DType, Program, Result, Scalar, Slot, Step, Value};
use tenrec_ops::{Emitter, Val};

/// Larger constants are not looked into, but treated like any unscreened input.
const MAX_INSPECTED: usize = 16;

/// Emits a bool that is false if any of `screened` is not finite, and perhaps if one is huge.
pub(super) fn emit_verdict(emitter: &mut Emitter, screened: &[Val]) -> Result<Val> {
    let mut wanted = vec![None; emitter.program.slots.len()];
    for &x in screened {
        if emitter.dtype(x).real().is_float() && emitter.count(x) > 0 {
            wanted[emitter.slot(x)] = Some(x);
        }
    }
    let tested = choose(&emitter.program, &Vec::from_iter(wanted.iter().map(Option::is_some)));
    // Each sum is moved to just after its operand's writer, so that the memory is free as early.
    let original = emitter.program.steps.len();
    let (mut places, mut written) = (Vec::from_iter(1..=original), vec![0; wanted.len()]);
    for (step, &place) in emitter.program.steps.iter().zip(&places) {
        step.outputs.iter().for_each(|&slot| written[slot] = place);
    }
    let mut verdict = emitter.constant(Value::from_bools([], &[true])?);
    for (slot, x) in tested.into_iter().filter_map(|slot| Some((slot, wanted[slot]?))) {
        let flat = emitter.reshape(x, [emitter.count(x)])?;
        let wide = emitter.widen(flat)?;
        let mut sum = emitter.reduce(ReduceOp::Sum, wide, &[0])?;
        places.resize(emitter.program.steps.len(), written[slot]);
        if emitter.dtype(sum).is_complex() {
            let real = emitter.unary(UnaryOp::Real, sum)?;
            let imaginary = emitter.unary(UnaryOp::Imag, sum)?;
            sum = emitter.binary(BinaryOp::Add, real, imaginary)?;
        }
        let is_finite = emitter.unary(UnaryOp::IsFinite, sum)?;
        verdict = emitter.binary(BinaryOp::And, verdict, is_finite)?;
        places.resize(emitter.program.steps.len(), usize::MAX);
    }
    let steps = &mut emitter.program.steps;
    steps[original..].iter_mut().for_each(|step| step.sources.clear());
    let mut placed = Vec::from_iter(places.into_iter().zip(steps.drain(..)));
    placed.sort_by_key(|(place, _)| *place);
    steps.extend(placed.into_iter().map(|(_, step)| step));
    Ok(verdict)
}

/// The slots to test, so that a test fails whenever a `wanted` slot is not finite.
fn choose(program: &Program, wanted: &[bool]) -> Vec<usize> {
    // A slot is implied if it can be bad only when an earlier, wanted one is.
    let mut is_implied = vec![false; wanted.len()];
    for step in &program.steps {
        let is_vouched = |&slot: &usize| {
            wanted[slot] || is_implied[slot] || is_surely_finite(&program.slots[slot])
        };
        if keeps_finite(step) && step.inputs.iter().all(is_vouched) {
            step.outputs.iter().for_each(|&slot| is_implied[slot] = true);
        }
    }
    // A slot is seen if it is tested, or spoils a later one that is seen.
    let (mut is_seen, mut tested) = (vec![false; wanted.len()], Vec::new());
    let mut settle = |slot: usize, is_seen: &mut [bool]| {
        if wanted[slot] && !is_implied[slot] && !std::mem::replace(&mut is_seen[slot], true) {
            tested.push(slot);
        }
    };
    for step in program.steps.iter().rev() {
        step.outputs.iter().for_each(|&slot| settle(slot, &mut is_seen));
        if is_seen[step.outputs[0]] {
            spoilers(program, step).into_iter().for_each(|slot| is_seen[slot] = true);
        }
    }
    (0..wanted.len()).for_each(|slot| settle(slot, &mut is_seen));
    tested
}

fn is_surely_finite(slot: &Slot) -> bool {
    let small = slot.constant.as_ref().filter(|_| slot.count <= MAX_INSPECTED);
    !slot.dtype.real().is_float() || small.is_some_and(is_finite)
}

fn is_finite(value: &Value) -> bool {
    value.to_complexes().is_ok_and(|numbers| numbers.iter().all(|number| number.is_finite()))
}

/// Whether finite inputs give finite outputs.
fn keeps_finite(step: &Step) -> bool {
    let is_tame = |scalar: Scalar| {
        let value = Value::from_bytes(scalar.dtype(), [], scalar.bytes());
        scalar.dtype() == DType::Bool || value.is_ok_and(|value| is_finite(&value))
    };
    match &step.prim {
        Prim::Copy(_) | Prim::Gather(_) | Prim::TopK { .. } => true,
        Prim::Reduce(ReduceOp::Max | ReduceOp::Min, axis) => axis.len > 0,
        Prim::Map(map) => map.expr.terms.iter().all(|term| match *term {
            Term::Input(_) | Term::Compare(..) | Term::Select(..) => true,
            Term::Constant(scalar) => is_tame(scalar),
            Term::Unary(op, _) => matches!(op, UnaryOp::Neg | UnaryOp::Floor | UnaryOp::Ceil),
            Term::Binary(op, ..) => matches!(op, BinaryOp::Max | BinaryOp::Min),
            Term::Cast(..) => false,
        }),
        _ => false,
    }
}

/// The inputs of which any element that is not finite makes some output so.
fn spoilers(program: &Program, step: &Step) -> Vec<usize> {
    let is_real = |slot: usize| program.slots[slot].dtype.is_float();
    match &step.prim {
        _ if !is_real(step.outputs[0]) => Vec::new(),
        Prim::Reduce(ReduceOp::Sum | ReduceOp::Mean, _) => step.inputs.to_vec(),
        Prim::Map(map) => {
            let is_read_whole = |&input: &usize| {
                let slot = step.inputs[input];
                let is_all = program.slots[slot].count == map.shape.count();
                is_real(slot) && is_all && map.views[input].is_dense(&map.shape)
            };
            spoiling_inputs(map).filter(is_read_whole).map(|input| step.inputs[input]).collect()
        }
        _ => Vec::new(),
    }
}

fn spoiling_inputs(map: &Map) -> impl Iterator<Item = usize> {
    use {BinaryOp::*, UnaryOp::*};
    let terms = &map.expr.terms;
    let mut spoils = Vec::from_iter((1..=terms.len()).map(|count| count == terms.len()));
    for (id, term) in terms.iter().enumerate().rev() {
        match *term {
            _ if !spoils[id] => {}
            Term::Binary(Add | Sub | Mul, x, y) => (spoils[x], spoils[y]) = (true, true),
            Term::Binary(Div, x, _) | Term::Unary(Neg | Abs | Sqrt | Log, x) => spoils[x] = true,
            _ => {}
        }
    }
    terms.iter().zip(spoils).filter_map(|(term, spoils)| match *term {
        Term::Input(input) if spoils => Some(input),
        _ => None,
    })
}
