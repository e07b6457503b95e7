//! Lowering a whole stretch into one program, for the shapes of one run.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenrec_core::prim::Prim;
use tenrec_core::{Program, Result, Stamp, Step, Value, Values, check_cancellation};
use tenrec_graph::compile::{Label, Source, Stretch};
use tenrec_graph::optimize::{self, Evaluate};
use tenrec_ops::{Call, Emitter, InputRole, Run, Val};

use super::Scope;
use super::finite_check;
use crate::plan::{CpuEvaluator, Plan};

/// Smaller constants are cheaper to compute again than to look up.
const MIN_SHARED_COUNT: usize = 256;

/// Large constants that the latest plan computed, by the stamps of their inputs. The plan for the
/// next shape reuses them, and with them whatever was packed from them.
#[derive(Default)]
pub(super) struct Folds(FxHashMap<SmallVec<[Stamp; 4]>, Vec<(Prim, Values)>>);

struct SharingEvaluator<'a> {
    cpu: CpuEvaluator<'a>,
    earlier: Folds,
    current: &'a mut Folds,
}

impl Evaluate for SharingEvaluator<'_> {
    fn step(&mut self, program: &Program, step: &Step) -> Result<Values> {
        if step.outputs.iter().all(|&slot| program.slots[slot].count < MIN_SHARED_COUNT) {
            return self.cpu.step(program, step);
        }
        let stamp = |&slot: &usize| program.slots[slot].constant.as_ref()?.stamp();
        let stamps = step.inputs.iter().filter_map(stamp).collect();
        let mut known = self.earlier.0.get(&stamps).into_iter().flatten();
        let outputs = match known.find(|(prim, _)| *prim == step.prim) {
            Some((_, outputs)) => outputs.clone(),
            None => self.cpu.step(program, step)?.into_iter().map(Value::stamped).collect(),
        };
        self.current.0.entry(stamps).or_default().push((step.prim.clone(), outputs.clone()));
        Ok(outputs)
    }
}

/// The plan for inputs like these, of which those that are `is_constant` will be just the same.
pub(super) fn plan(
    stretch: &Stretch,
    inputs: &[Value],
    is_constant: impl Fn(usize) -> bool,
    scope: Scope<'_>,
    folds: &mut Folds,
) -> Result<Plan> {
    let labels: Vec<Label> = stretch.members.iter().map(|member| member.label.clone()).collect();
    let (cpu, earlier) =
        (CpuEvaluator { backend: scope.backend(), labels: &labels }, std::mem::take(folds));
    let cpu = &mut SharingEvaluator { cpu, earlier, current: folds };
    let mut emitter = Emitter::default();
    let parameter = |(position, input): (usize, &Value)| match is_constant(position) {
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
            Some(call) => emit(call, &operands, &mut emitter, scope, cpu),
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
    Plan::build(emitter, &vals[..inputs.len()], &outputs, &labels, scope.backend(), cpu)
}

fn emit(
    call: &Call,
    inputs: &[Val],
    emitter: &mut Emitter,
    scope: Scope<'_>,
    cpu: &mut dyn Evaluate,
) -> Result<SmallVec<[Val; 2]>> {
    call.check_dtypes(&inputs.iter().map(|&x| emitter.dtype(x)).collect::<SmallVec<[_; 8]>>())?;
    let mut host_values = vec![None; inputs.len()];
    for ((&input, role), value) in inputs.iter().zip(&call.roles).zip(&mut host_values) {
        if *role == InputRole::Host {
            let (slot, shape) = (emitter.slot(input), emitter.shape(input));
            *value = Some(optimize::evaluate(&mut emitter.program, slot, cpu)?.reshaped(shape)?);
        }
    }
    if let Run::Host(_) = call.run {
        let outputs = call.run_on_host(&scope, "", host_values.into_iter().flatten().collect())?;
        return Ok(outputs.into_iter().map(|output| emitter.constant(output)).collect());
    }
    Ok(call.lower(emitter, inputs, &host_values)?.outputs)
}
