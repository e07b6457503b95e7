//! Keeping the whole numbers of a quantized model in bytes, and multiplying them as integers.
//!
//! A model says what it means in float32 or int32, which any device can compute. This pass follows
//! the tensors that hold at most 256 different whole numbers, and gives each [`Codes`]. Products
//! read and write those where the device can, and copies and max pools move them. Each original is
//! still written, by a conversion, but most are then dead.

mod codes;
mod patterns;
mod products;

use rustc_hash::{FxHashMap, FxHashSet};
use tenrec_core::prim::{BinaryOp, Piece, PoolKind, Prim, Term, View, Window};
use tenrec_core::{DType, Program, Result, SlotId, Step, Value};

use self::codes::Codes;
use super::dataflow::Dataflow;
use super::{Folder, Supports};

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

/// The slots on the way from 8-bit constants to the weights of products. Folding them would take
/// four times the memory, and forget that they are integers.
pub(super) fn weights(program: &Program, flow: &Dataflow) -> FxHashSet<SlotId> {
    let mut all = FxHashSet::default();
    for step in &program.steps {
        let mut slot = match &step.prim {
            Prim::MatMul(_) => step.inputs[1],
            Prim::Conv(conv, _) if conv.groups == 1 => step.inputs[1],
            _ => continue,
        };
        let mut way = Vec::new();
        while !is_byte(program.slots[slot].dtype)
            && let Some(writer) = flow.writer(slot).map(|writer| &program.steps[writer])
            && passes_on(writer)
        {
            way.push(std::mem::replace(&mut slot, writer.inputs[0]));
        }
        if is_byte(program.slots[slot].dtype) {
            all.extend(way);
        }
    }
    all
}

/// Whether the step only moves, casts or shifts its first input.
fn passes_on(step: &Step) -> bool {
    match &step.prim {
        Prim::Copy(pieces) => pieces.len() == 1,
        Prim::Map(map) => matches!(
            map.expr.terms[..],
            [Term::Input(0), Term::Cast(..)]
                | [Term::Input(0), _, Term::Binary(BinaryOp::Sub, 0, 1)]
        ),
        _ => false,
    }
}

pub(super) fn keep_in_bytes(
    program: &mut Program,
    flow: &Dataflow,
    folder: &mut Folder<'_>,
    supports: Supports<'_>,
) -> Result<()> {
    let (steps, codes, conversions, products, widened) = Default::default();
    let mut pass =
        Pass { program, flow, folder, supports, steps, codes, conversions, products, widened };
    for index in 0..pass.program.steps.len() {
        let step = pass.program.steps[index].clone();
        let rewritten = match step.prim {
            Prim::MatMul(_) | Prim::Conv(..) => pass.product(&step),
            Prim::Map(_) => pass.map(&step)?,
            Prim::Copy(_) | Prim::Pool(PoolKind::Max, _) => pass.movement(&step)?,
            _ => None,
        };
        pass.steps.push(rewritten.unwrap_or(step));
    }
    pass.program.steps = pass.steps;
    Ok(())
}

struct Pass<'a, 'f> {
    /// Its steps stay the old ones, which the patterns match.
    program: &'a mut Program,
    flow: &'a Dataflow,
    folder: &'a mut Folder<'f>,
    supports: Supports<'a>,
    /// The new ones.
    steps: Vec<Step>,
    codes: FxHashMap<SlotId, Codes>,
    /// Of bytes with a zero point, to unsigned ones with another.
    conversions: FxHashMap<(SlotId, i32), SlotId>,
    /// The latest form of the product behind a slot, if it has a new one.
    products: FxHashMap<SlotId, Step>,
    /// The float32 that a product writes in place of int32 sums.
    widened: FxHashMap<SlotId, SlotId>,
}

impl Pass<'_, '_> {
    /// Follows codes through a cast or a shift, or makes them where a cast ends a rounding.
    fn map(&mut self, step: &Step) -> Result<Option<Step>> {
        let (Prim::Map(map), &[input]) = (&step.prim, &step.inputs[..]) else { return Ok(None) };
        let (output, dtype) = (step.outputs[0], self.program.slots[step.outputs[0]].dtype);
        if let Some(&sums) = self.widened.get(&input) {
            return Ok(Some(Step { inputs: [sums].into_iter().collect(), ..step.clone() }));
        }
        let is_wide = matches!(dtype, DType::F32 | DType::I32);
        let shift = match map.expr.terms[..] {
            [Term::Input(0), Term::Cast(..)] if is_wide || is_byte(dtype) => 0.0,
            [Term::Input(0), Term::Constant(number), Term::Binary(op, 0, 1)] => {
                match (op, number.get::<f32>()) {
                    (BinaryOp::Add, Some(number)) => number,
                    (BinaryOp::Sub, Some(number)) => -number,
                    _ => return Ok(None),
                }
            }
            _ => return Ok(None),
        };
        let codes = match self.codes_of(input) {
            Some(codes) if shift.fract() == 0.0 && shift.abs() < 65536.0 => {
                let (shape, from) = (map.shape.clone(), map.views[0].clone());
                let mut codes = codes.plus(shift as i32);
                if !is_wide && !codes.fits(dtype, 0) {
                    return Ok(None);
                }
                if !from.is_dense(&shape) || shape.count() != self.program.slots[input].count {
                    let piece = Piece { input: 0, to: View::dense(&shape), shape, from };
                    codes.slot = self.emit(Prim::Copy(vec![piece]), &[codes.slot], step)?;
                }
                Some(codes)
            }
            None if dtype == DType::I32 => self.rounding(step),
            _ => None,
        };
        Ok(codes.and_then(|codes| self.define(output, codes, step)))
    }

    /// A copy or a max pool of the codes.
    fn movement(&mut self, step: &Step) -> Result<Option<Step>> {
        let meets_input = |w: &Window| {
            w.dilation == 1
                && w.pad < w.size
                && w.output.saturating_sub(1) * w.stride < w.input + w.pad
        };
        let is_sound =
            !matches!(&step.prim, Prim::Pool(_, it) if !it.windows.iter().all(meets_input));
        let range = |&slot: &SlotId| match self.codes_of(slot) {
            Some(codes) => Some(codes.range),
            None => self.whole_number(slot).map(|number| [number; 2]),
        };
        let ranges: Option<Vec<_>> = step.inputs.iter().map(range).collect();
        let range =
            ranges.and_then(|it| it.into_iter().reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]));
        let first = step.inputs.iter().find_map(|&slot| self.codes_of(slot));
        let is_wide = matches!(self.program.slots[step.outputs[0]].dtype, DType::F32 | DType::I32);
        let (Some(range), Some(first), true) = (range, first, is_sound && is_wide) else {
            return Ok(None);
        };

        let mut codes = Codes { range, ..first };
        let mut inputs = vec![first.slot];
        if step.inputs.len() > 1 || matches!(step.prim, Prim::Pool(..)) {
            let Some(zero) = self.unsigned_zero(codes) else { return Ok(None) };
            let mut unsigned = |slot| match (self.codes_of(slot), self.whole_number(slot)) {
                (Some(codes), _) => Ok(self.with_zero(codes, zero, step)),
                (None, number) => Value::scalar((number.unwrap_or(0) + zero) as u8)
                    .map(|fill| self.program.add_constant(fill)),
            };
            inputs = step.inputs.iter().map(|&slot| unsigned(slot)).collect::<Result<_>>()?;
            codes.zero = zero;
        }
        codes.slot = self.emit(step.prim.clone(), &inputs, step)?;
        Ok(self.define(step.outputs[0], codes, step))
    }

    /// The content of a constant, such as what a padding is filled with.
    fn whole_number(&self, slot: SlotId) -> Option<i32> {
        let constant = self.program.slots[slot].constant.as_ref().filter(|it| it.count() == 1)?;
        let number = constant.to_f64s().ok()?[0];
        (number.fract() == 0.0 && number.abs() < 65536.0).then_some(number as i32)
    }

    /// Adds a step that does to bytes what `like` does, or folds it. Gives its output.
    fn emit(&mut self, prim: Prim, inputs: &[SlotId], like: &Step) -> Result<SlotId> {
        let slots = &self.program.slots;
        let is_constant = inputs.iter().all(|&input| slots[input].constant.is_some());
        let (dtype, count) = (slots[inputs[0]].dtype, slots[like.outputs[0]].count);
        let is_folded = is_constant && count <= slots[inputs[0]].count;
        let output = self.program.add_slot(dtype, count);
        let outputs = [output].into_iter().collect();
        let step = Step { prim, inputs: inputs.into(), outputs, sources: like.sources.clone() };
        match is_folded {
            true => self.folder.fold_step(self.program, step)?,
            false => self.steps.push(step),
        }
        Ok(output)
    }
}
