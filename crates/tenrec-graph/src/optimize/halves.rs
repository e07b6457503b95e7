//! Under a reduced precision, passing bfloat16 from one product to the next. That halves the
//! traffic, and spares a product in bfloat16 the pass that rounds its input.

use smallvec::SmallVec;
use tenrec_core::{DType, Program, Step};

use super::Supports;
use super::dataflow::Dataflow;

/// Smaller tensors stay in the first caches as they are.
const FEWEST_ELEMENTS: usize = 1 << 13;

pub(super) fn pass_between_products(
    program: &mut Program,
    flow: &Dataflow,
    supports: Supports<'_>,
) {
    for writer in 0..program.steps.len() {
        let slot = program.steps[writer].outputs[0];
        let users = || [writer].into_iter().chain(flow.readers[slot].iter().copied());
        // It may be the input or the residual, but not the weights or a bias.
        let may_be_narrow = |step: &Step| {
            step.prim.epilogue().is_some_and(|epilogue| {
                !step.inputs[1..step.inputs.len() - usize::from(epilogue.residual)].contains(&slot)
            })
        };
        if program.slots[slot].dtype != DType::F32
            || program.slots[slot].count < FEWEST_ELEMENTS
            || !users().all(|user| program.steps.get(user).is_some_and(may_be_narrow))
        {
            continue;
        }
        let mut changed = SmallVec::<[usize; 3]>::new();
        for user in users() {
            let epilogue = program.steps[user].prim.epilogue_mut().filter(|it| it.narrow.is_none());
            if let Some(epilogue) = epilogue {
                epilogue.narrow = Some(Default::default());
                changed.push(user);
            }
        }
        program.slots[slot].dtype = DType::BF16;
        if !users().all(|user| supports(program, &program.steps[user])) {
            program.slots[slot].dtype = DType::F32;
            for user in changed {
                program.steps[user].prim.epilogue_mut().into_iter().for_each(|it| it.narrow = None);
            }
        }
    }
}
