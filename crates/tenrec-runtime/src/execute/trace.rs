//! Lowering a whole stretch into one program, for the shapes of one run.

use std::sync::Arc;

use smallvec::SmallVec;
use tenrec_core::{Program, Result, Step, Value, Values, check_cancellation};
use tenrec_graph::compile::{Label, Source, Stretch};
use tenrec_graph::optimize::Folder;
use tenrec_ops::{Call, Emitter, InputRole, Run, Val};

use super::{Scope, finite_check};
use crate::cache::Key;
use crate::plan::{Backend, Plan};

/// The plan for inputs like these, of which those that are `is_constant` will be just the same.
pub(super) fn plan(
    stretch: &Stretch,
    labels: &Arc<[Label]>,
    inputs: &[Value],
    is_constant: &[bool],
    scope: Scope<'_>,
    backend: Backend<'_>,
) -> Result<Plan> {
    let evaluate = |program: &Program, step: &Step| backend.evaluate(labels, program, step);
    let mut folder = Folder::new(&evaluate, backend.folds);
    let mut emitter = Emitter::default();
    // Steps are large, and growing would copy them several times.
    emitter.program.steps.reserve(stretch.members.len());
    emitter.program.slots.reserve(inputs.len() + 2 * stretch.members.len());
    let parameter = |(position, input): (usize, &Value)| match is_constant[position] {
        true => emitter.constant(input.clone()),
        false => emitter.parameter(input.dtype(), input.shape().clone()),
    };
    let mut vals: Vec<Val> = inputs.iter().enumerate().map(parameter).collect();
    let mut screened: Option<Vec<Val>> = None;
    for (index, member) in stretch.members.iter().enumerate() {
        check_cancellation()?;
        let operand = |source: &Source| match source {
            Source::Slot(slot) => vals[*slot],
            Source::Constant(value) => emitter.constant(value.clone()),
        };
        let operands: SmallVec<[Val; 2]> = member.inputs.iter().map(operand).collect();
        emitter.source = index;
        let outputs = match &member.call {
            Some(call) => emit(call, &operands, &mut emitter, scope, &mut folder),
            None => Ok(operands),
        };
        let outputs = outputs.map_err(|error| error.within(&member.label))?;
        if member.screened.is_some() {
            screened.get_or_insert_default().extend(&outputs);
        }
        vals.extend(outputs);
    }
    let mut outputs: Vec<Val> = stretch.results.iter().map(|&slot| vals[slot]).collect();
    if let Some(screened) = screened {
        outputs.push(finite_check::emit_verdict(&mut emitter, &screened)?);
    }
    Plan::build(emitter, &vals[..inputs.len()], &outputs, labels, backend, folder)
}

fn emit(
    call: &Call,
    inputs: &[Val],
    emitter: &mut Emitter,
    scope: Scope<'_>,
    folder: &mut Folder<'_>,
) -> Result<SmallVec<[Val; 2]>> {
    call.check_dtypes(&inputs.iter().map(|&x| emitter.dtype(x)).collect::<SmallVec<[_; 8]>>())?;
    let mut host_values: SmallVec<[_; 4]> = inputs.iter().map(|_| None).collect();
    for ((&input, role), value) in inputs.iter().zip(&call.roles).zip(&mut host_values) {
        if *role == InputRole::Host {
            let (slot, shape) = (emitter.slot(input), emitter.shape(input));
            *value = Some(folder.evaluate(&mut emitter.program, slot)?.reshaped(shape)?);
        }
    }
    if let Run::Host(_) = call.run {
        let inputs = Values::from_iter(host_values.into_iter().flatten());
        let compute = || call.run_on_host(&scope, "", inputs.clone());
        let outputs = folder.share(&(call.op.name, Key::of(&call.attrs)), &inputs, compute)?;
        return Ok(outputs.into_iter().map(|output| emitter.constant(output)).collect());
    }
    Ok(call.lower(emitter, inputs, &host_values)?.outputs)
}
