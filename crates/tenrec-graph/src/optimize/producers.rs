//! Moving a map into the reduction that reads it, so that the map's result is never stored.

use tenrec_core::prim::{Prim, ReduceOp};
use tenrec_core::{DType, Program, SlotId, Step};

use super::Supports;
use super::dataflow::{Dataflow, credit, remove_dead_steps};

pub(super) fn fuse_into_reductions(
    program: &mut Program,
    results: &[SlotId],
    supports: Supports<'_>,
) {
    let flow = Dataflow::of(program, results);
    for index in 0..program.steps.len() {
        if let Some(fused) = fused(program, &flow, index).filter(|it| supports(program, it)) {
            program.steps[index] = fused;
        }
    }
    remove_dead_steps(program, results);
}

fn fused(program: &Program, flow: &Dataflow, index: usize) -> Option<Step> {
    let reduction = &program.steps[index];
    let Prim::Reduce(op, axis) = reduction.prim else { return None };
    let mapped = reduction.inputs[0];
    let producer = &program.steps[flow.writer(mapped)?];
    let Prim::Map(map) = &producer.prim else { return None };
    let suits = flow.only_reader(mapped) == Some(index)
        && program.slots[mapped].dtype == DType::F32
        && axis.len > 0
        && !matches!(op, ReduceOp::ArgMax | ReduceOp::ArgMin)
        && producer.inputs.iter().all(|&slot| !program.slots[slot].dtype.is_opaque());
    suits.then(|| {
        let prim = Prim::MapReduce(Box::new(map.clone()), op, axis);
        let mut step = Step { prim, inputs: producer.inputs.clone(), ..reduction.clone() };
        credit(&mut step, &producer.sources);
        step
    })
}
