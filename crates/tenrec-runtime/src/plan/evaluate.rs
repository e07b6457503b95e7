//! Running single steps at plan time, to fold them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tenrec_core::{
    Buffer, HostBuffer, KernelSpec, Operand, Program, Result, Slot, SlotId, Step, Value, Values,
    check_cancellation, err,
};
use tenrec_graph::compile::Label;

use super::Plan;
use super::build::{Backend, Planner};
use super::routine::{Nodes, blame};
use crate::profile::Profile;

impl Backend<'_> {
    /// Runs a step whose inputs are all constants, on the CPU.
    pub fn evaluate(self, labels: &Arc<[Label]>, program: &Program, step: &Step) -> Result<Values> {
        // The constants become inputs, so that nothing is packed for a single use.
        if step.inputs.iter().all(|&slot| !program.slots[slot].dtype.is_opaque()) {
            let nodes = || Nodes { labels: labels.clone(), sources: step.sources.clone() };
            return self.launch(program, step).map_err(|error| blame(&nodes(), self.cpu, error));
        }
        let mut single = Program::default();
        let mut copy =
            |&slot: &SlotId| single.add_slot(program.slots[slot].dtype, program.slots[slot].count);
        let inputs: SmallVec<[SlotId; 4]> = step.inputs.iter().map(&mut copy).collect();
        let outputs: SmallVec<[SlotId; 2]> = step.outputs.iter().map(&mut copy).collect();
        let flat = outputs.iter().map(|&slot| (slot, [single.slots[slot].count].into())).collect();
        single.steps.push(Step { inputs: inputs.clone(), outputs, ..step.clone() });
        let backend = Backend { target: self.cpu, is_recurrent: false, ..self };
        let plan =
            Planner { program: &single, labels, backend, in_bfloat16: &FxHashSet::default() }
                .plan(&inputs, flat)?;
        let values = step.inputs.iter().flat_map(|&slot| program.slots[slot].constant.clone());
        Plan::run(&plan, values.collect(), &Profile::default()).wait()
    }

    /// The same for numbers, which need no plan. A model folds hundreds of tiny steps on shapes.
    fn launch(self, program: &Program, step: &Step) -> Result<Values> {
        let (mut operands, mut buffers) = (SmallVec::<[_; 6]>::new(), SmallVec::<[_; 6]>::new());
        for (position, &slot) in step.inputs.iter().chain(&step.outputs).enumerate() {
            let slot = &program.slots[slot];
            operands.push(Operand {
                dtype: slot.dtype.in_kernels(),
                count: slot.count,
                constant: None,
            });
            let given = slot.constant.as_ref().and_then(Value::buffer).and_then(Buffer::on_host);
            buffers.push(match given.filter(|it| it.byte_len() == slot.byte_len()) {
                _ if position >= step.inputs.len() => {
                    // SAFETY: the kernel writes all of it, and after an error it is dropped.
                    unsafe { self.cpu.device.allocate(slot.byte_len()) }?
                }
                given => Buffer::Host(
                    given.ok_or_else(|| err!(Internal, "an input is unknown"))?.clone(),
                ),
            });
        }
        let (inputs, outputs) = operands.split_at(step.inputs.len());
        let kernel = self.cpu.device.prepare(&KernelSpec::new(&step.prim, inputs, outputs))?;
        let regions: SmallVec<[_; 6]> = buffers.iter().map(Buffer::region).collect();
        let (inputs, outputs) = regions.split_at(step.inputs.len());
        check_cancellation()?;
        // SAFETY: the regions match the spec, and the outputs are new.
        unsafe { kernel.launch(inputs, outputs) }?;
        buffers.iter().filter_map(Buffer::on_host).for_each(HostBuffer::page_out);
        let value = |(&slot, buffer): (&SlotId, &Buffer)| {
            let Slot { dtype, count, .. } = program.slots[slot];
            Value::from_buffer(dtype, [count].into(), buffer.clone())
        };
        step.outputs.iter().zip(&buffers[step.inputs.len()..]).map(value).collect()
    }
}
