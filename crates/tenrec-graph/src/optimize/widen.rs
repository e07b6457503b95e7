//! Computing a model's float16 or bfloat16 layers in float32, so that they are packed and fused like
//! any others. Casts that the model asks for still round; what passes between its ops need not.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;
use tenrec_core::prim::{Expr, Map, Prim, Term, View};
use tenrec_core::{DType, Program, SlotId, Step};

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

fn is_product(step: &Step) -> bool {
    matches!(step.prim, Prim::MatMul(_) | Prim::Conv(..) | Prim::ConvInputGrad(_))
}

/// Whether the step means the same in any type of float.
fn is_generic(step: &Step) -> bool {
    let is_typed = |term: &Term| matches!(term, Term::Cast(..) | Term::Constant(_));
    match &step.prim {
        Prim::Map(map) => !map.expr.terms.iter().any(is_typed),
        Prim::Copy(_) | Prim::Reduce(..) | Prim::Pool(..) | Prim::Softmax { .. } => true,
        _ => is_product(step),
    }
}

fn cast(program: &Program, from: SlotId, to: SlotId, like: &Step) -> Step {
    let (shape, dtype) = ([program.slots[from].count], program.slots[to].dtype);
    let expr = Expr { terms: vec![Term::Input(0), Term::Cast(dtype, 0)] };
    let prim = Prim::Map(Map { shape: shape.into(), views: vec![View::dense(&shape)], expr });
    Step { prim, inputs: smallvec![from], outputs: smallvec![to], sources: like.sources.clone() }
}

/// Does nothing unless the program has a product of such floats. Returns the sources of the
/// bfloat16 products, which lose nothing by being computed in that precision.
pub fn widen_halves(program: &mut Program) -> FxHashSet<usize> {
    let products = |dtype: DType| {
        let typed =
            program.steps.iter().filter(|step| program.slots[step.outputs[0]].dtype == dtype);
        FxHashSet::from_iter(
            typed.filter(|step| is_product(step)).flat_map(|step| step.sources.clone()),
        )
    };
    let in_bfloat16 = products(DType::BF16);
    if in_bfloat16.is_empty() && products(DType::F16).is_empty() {
        return in_bfloat16;
    }
    // Each 16-bit slot is still written, by a cast. Most of those are then dead.
    let mut wide = FxHashMap::default();
    for mut step in std::mem::take(&mut program.steps) {
        let original = step.clone();
        if !is_generic(&step) {
            program.steps.push(step);
            continue;
        }
        for slot in &mut step.inputs {
            if is_half(program.slots[*slot].dtype) {
                *slot = *wide.entry(*slot).or_insert_with(|| {
                    let copy = program.add_slot(DType::F32, program.slots[*slot].count);
                    program.steps.push(cast(program, *slot, copy, &original));
                    copy
                });
            }
        }
        let mut casts = Vec::new();
        for slot in &mut step.outputs {
            if is_half(program.slots[*slot].dtype) {
                let copy = program.add_slot(DType::F32, program.slots[*slot].count);
                casts.push(cast(program, copy, *slot, &original));
                wide.insert(std::mem::replace(slot, copy), copy);
            }
        }
        program.steps.extend([step].into_iter().chain(casts));
    }
    in_bfloat16
}
