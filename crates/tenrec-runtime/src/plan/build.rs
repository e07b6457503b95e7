//! Making a [`Plan`] of a program.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenrec_core::prim::Prim;
use tenrec_core::{
    KernelSpec, Operand, Precision, Program, Result, Shape, Slot, SlotId, Step, err,
};
use tenrec_graph::compile::Label;
use tenrec_graph::optimize::{self, Banded, FoldCache, Folder, Fork, Sliced, Stage};
use tenrec_ops::{Emitter, Val};

use super::bands::Bands;
use super::opaque::Handling;
use super::routine::{Body, Launch, Nodes, Place, ResultBuffer, Routine, blame};
use super::slices::Slices;
use super::{Plan, PlanOutput, Precisions};
use crate::device::Target;

/// What a plan is made for.
#[derive(Clone, Copy)]
pub(crate) struct Backend<'a> {
    pub target: &'a Arc<Target>,
    /// It folds constants, and takes the steps that `target` does not support.
    pub cpu: &'a Arc<Target>,
    pub folds: &'a FoldCache,
    pub precisions: Option<&'a Precisions>,
    pub rounds_as_variable: bool,
    /// Whether it is a step of a loop, and takes some of its own outputs in the next.
    pub is_recurrent: bool,
    pub optimize: bool,
    pub reverses_branches: bool,
    /// Whether such a step is an error instead.
    pub is_strict: bool,
}

impl Plan {
    /// The plan that computes `outputs`. `inputs` are the emitter's values for the plan's inputs,
    /// and `labels` say which node each step's sources stand for.
    pub fn build(
        mut emitter: Emitter,
        inputs: &[Val],
        outputs: &[Val],
        labels: &Arc<[Label]>,
        backend: Backend<'_>,
        mut folder: Folder<'_>,
    ) -> Result<Plan> {
        let inputs: Vec<_> = inputs.iter().map(|&x| emitter.slot(x)).collect();
        let outputs: Vec<_> =
            outputs.iter().map(|&x| (emitter.slot(x), emitter.shape(x))).collect();
        let mut in_bfloat16 = FxHashSet::default();
        if backend.optimize {
            if backend.precisions.is_some() && backend.target.uses_host_memory {
                in_bfloat16 = optimize::widen_halves(&mut emitter.program);
            }
            let results: Vec<_> = outputs.iter().map(|(slot, _)| *slot).collect();
            let supports = |program: &Program, step: &Step| {
                let planner = Planner { program, labels, backend, in_bfloat16: &in_bfloat16 };
                planner.with_spec(step, |spec| backend.target.device.supports(spec))
            };
            let (program, is_cpu) = (&mut emitter.program, backend.target.uses_host_memory);
            let fuses = !backend.rounds_as_variable && !tenrec_cpu::IS_COMPACT;
            optimize::optimize(program, &results, &mut folder, fuses.then_some(&supports), is_cpu)?;
        }
        let plan =
            Planner { program: &emitter.program, labels, backend, in_bfloat16: &in_bfloat16 }
                .plan(&inputs, outputs)?;
        Ok(Plan { _folded: folder.shared, ..plan })
    }
}

pub(super) struct Planner<'a> {
    pub program: &'a Program,
    pub labels: &'a Arc<[Label]>,
    pub backend: Backend<'a>,
    /// The sources of the products that the model itself computes in bfloat16.
    pub in_bfloat16: &'a FxHashSet<usize>,
}

/// Which register holds each slot that passes between routines.
#[derive(Default)]
struct Registers {
    of: FxHashMap<SlotId, usize>,
    count: usize,
}

impl Registers {
    fn add(&mut self, slot: SlotId) {
        self.of.insert(slot, self.count);
        self.count += 1;
    }

    fn get(&self, slot: SlotId) -> Result<usize> {
        self.of.get(&slot).copied().ok_or_else(|| err!(Internal, "nothing writes slot {slot}"))
    }
}

impl<'a> Planner<'a> {
    pub fn plan(&self, inputs: &[SlotId], outputs: Vec<(SlotId, Shape)>) -> Result<Plan> {
        let Program { slots, steps } = self.program;
        let mut registers = Registers::default();
        inputs.iter().for_each(|&slot| registers.add(slot));
        let opaque_inputs =
            |step: &'a Step| step.inputs.iter().filter(|&&s| slots[s].dtype.is_opaque());
        let (mut opaque_constants, mut opaque) = (Vec::new(), Handling::Nothing);
        for (step, &slot) in
            steps.iter().flat_map(|step| std::iter::repeat(step).zip(opaque_inputs(step)))
        {
            let is_map = matches!(step.prim, Prim::Map(_));
            opaque = opaque.max(if is_map { Handling::Compare } else { Handling::Move });
            if let (Some(value), false) = (&slots[slot].constant, registers.of.contains_key(&slot))
            {
                opaque_constants.push(value.clone());
                registers.add(slot);
            }
        }
        let supported =
            steps.iter().map(|step| self.is_supported(step)).collect::<Result<Vec<_>>>()?;
        let mut routines = Vec::new();
        let mut rest = &steps[..];
        for run in supported.chunk_by(bool::eq) {
            let (ours, later) = rest.split_at(run.len());
            let read_later = later.iter().flat_map(|step| step.inputs.iter().copied());
            let outlive: FxHashSet<_> =
                outputs.iter().map(|(slot, _)| *slot).chain(read_later).collect();
            let stages =
                match run[0] && self.backend.target.uses_host_memory && self.backend.optimize {
                    true => self.stages(ours, |slot| outlive.contains(&slot)),
                    false => ours.iter().map(Stage::Step).collect(),
                };
            let forks = self.forks(&stages, !run[0]);
            routines.push(self.routine(&stages, forks, !run[0], &outlive, &mut registers)?);
            rest = later;
        }
        let output = |(slot, shape): (SlotId, Shape)| match &slots[slot].constant {
            Some(value) => Ok(PlanOutput::Constant(value.clone().reshaped(shape)?)),
            None => Ok(match registers.get(slot)? {
                input if input < inputs.len() => PlanOutput::Input(input, shape),
                register => PlanOutput::Register(register, slots[slot].dtype, shape),
            }),
        };
        let constant_bytes =
            slots.iter().filter(|slot| slot.constant.is_some()).map(Slot::byte_len).sum();
        let is_folded = inputs.iter().map(|&slot| slots[slot].constant.is_some()).collect();
        let outputs = outputs.into_iter().map(output).collect::<Result<_>>()?;
        Ok(Plan {
            routines,
            opaque_constants,
            opaque,
            outputs,
            home: None,
            constant_bytes,
            is_folded,
            _folded: Vec::new(),
        })
    }

    fn stages(&self, steps: &'a [Step], is_result: impl Fn(SlotId) -> bool) -> Vec<Stage<'a>> {
        let slots = &self.program.slots;
        match self
            .backend
            .is_recurrent
            .then(|| optimize::recurrent_slices(slots, steps, &is_result))
        {
            Some(Some(sliced)) => vec![Stage::Sliced(sliced)],
            _ => optimize::stages(slots, steps, is_result),
        }
    }

    fn forks(&self, stages: &[Stage<'_>], is_fallback: bool) -> Vec<Fork> {
        let Backend { target, optimize, reverses_branches, .. } = self.backend;
        // The browser's module does without them, to stay small.
        match optimize && !reverses_branches && !is_fallback && !cfg!(target_family = "wasm") {
            true => optimize::forks(&self.program.slots, stages, target.device.threads()),
            false => Vec::new(),
        }
    }

    fn with_spec<T>(&self, step: &Step, use_spec: impl FnOnce(&KernelSpec<'_>) -> T) -> T {
        let operand = |&slot: &SlotId| {
            let Slot { dtype, count, constant } = &self.program.slots[slot];
            let constant = constant.as_ref().filter(|_| dtype.in_kernels() == *dtype);
            Operand { dtype: dtype.in_kernels(), count: *count, constant }
        };
        let inputs: SmallVec<[_; 4]> = step.inputs.iter().map(operand).collect();
        let outputs: SmallVec<[_; 2]> = step.outputs.iter().map(operand).collect();
        let nodes = step.sources.iter().map(|&source| &self.labels[source]);
        let mut precision = self.backend.precisions.map_or(Precision::Float32, |all| all.of(nodes));
        if step.sources.iter().any(|source| self.in_bfloat16.contains(source)) {
            precision = precision.max(Precision::BFloat16);
        }
        use_spec(&KernelSpec {
            precision,
            rounds_as_variable: self.backend.rounds_as_variable,
            ..KernelSpec::new(&step.prim, &inputs, &outputs)
        })
    }

    fn nodes(&self, sources: &[usize]) -> Nodes {
        Nodes { labels: self.labels.clone(), sources: sources.into() }
    }

    fn is_supported(&self, step: &Step) -> Result<bool> {
        let is_supported = self.with_spec(step, |spec| self.backend.target.device.supports(spec));
        if !is_supported && self.backend.is_strict {
            let error = err!(Unimplemented, "the device lacks this {} primitive", step.prim.name());
            return Err(blame(&self.nodes(&step.sources), self.backend.target, error));
        }
        Ok(is_supported)
    }

    fn routine(
        &self,
        stages: &[Stage<'_>],
        forks: Vec<Fork>,
        is_fallback: bool,
        outlive: &FxHashSet<SlotId>,
        registers: &mut Registers,
    ) -> Result<Routine> {
        let slots = &self.program.slots;
        let target = if is_fallback { self.backend.cpu } else { self.backend.target };
        let arena = match target.uses_host_memory {
            true => optimize::lay_out(slots, stages, &forks, |slot| outlive.contains(&slot)),
            false => Default::default(),
        };
        let mut temporaries = 0;
        let mut routine = Routine::new(target.clone(), arena.byte_len);
        let mut places = FxHashMap::default();
        for stage in stages {
            for &slot in stage.inputs() {
                if let std::collections::hash_map::Entry::Vacant(place) = places.entry(slot) {
                    place.insert(routine.add_input(&slots[slot], registers.get(slot))?);
                }
            }
            let mut creates = Vec::new();
            for &slot in stage.outputs() {
                let len = slots[slot].byte_len();
                let place = match arena.offsets.get(&slot) {
                    Some(&offset) => Place::Arena { offset, len },
                    None if !outlive.contains(&slot) => {
                        creates.push(len);
                        temporaries += 1;
                        Place::Temporary(temporaries - 1)
                    }
                    None => {
                        let donor = arena.donors.get(&slot).and_then(|donor| match places[donor] {
                            Place::Input(input) => Some(input),
                            _ => None,
                        });
                        registers.add(slot);
                        routine.results.push(ResultBuffer { byte_len: len, donor });
                        Place::Result(routine.results.len() - 1)
                    }
                };
                places.insert(slot, place);
            }
            let (body, nodes, description) = match stage {
                Stage::Step(step) => {
                    let nodes = self.nodes(&step.sources);
                    let kernel = self.with_spec(step, |spec| target.device.prepare(spec));
                    let kernel = kernel.map_err(|error| blame(&nodes, target, error))?;
                    let description = match kernel.precision() {
                        Precision::Float32 => step.prim.to_string(),
                        precision => format!("{} in {precision}", step.prim),
                    };
                    (Body::Kernel(kernel), nodes, description)
                }
                // The launches of its body speak for it.
                Stage::Sliced(sliced) => (self.slices(sliced)?, self.nodes(&[]), String::new()),
                Stage::Banded(banded) => (self.bands(banded)?, self.nodes(&[]), String::new()),
            };
            let operands = stage.inputs().iter().chain(stage.outputs());
            routine.launches.push(Launch {
                body,
                operands: operands.map(|slot| places[slot]).collect(),
                input_count: stage.inputs().len(),
                after: Vec::new(),
                creates,
                frees: Vec::new(),
                nodes,
                description,
                is_fallback,
            });
        }
        routine.find_dependencies();
        routine.set_forks(forks)?;
        if self.backend.reverses_branches && target.uses_host_memory {
            routine.reverse_branches();
        }
        routine.schedule_frees();
        Ok(routine)
    }

    fn slices(&self, Sliced { count, body, inputs, operands, .. }: &Sliced) -> Result<Body> {
        let (body, lens) = self.body(body, operands, inputs.len())?;
        Ok(Body::Slices(Box::new(Slices { count: *count, body, lens })))
    }

    fn bands(&self, Banded { bodies, bands, inputs, .. }: &Banded) -> Result<Body> {
        let body = |body: &Program| {
            let operands = Vec::from_iter((0..inputs.len()).chain([body.slots.len() - 1]));
            self.body(body, &operands, inputs.len())
        };
        let bodies = bodies.iter().map(body).collect::<Result<_>>()?;
        Ok(Body::Bands(Bands { bodies, bands: bands.clone() }))
    }

    /// The routine for a part of some steps, and the sizes of its inputs and then its outputs.
    fn body(
        &self,
        body: &Program,
        operands: &[SlotId],
        inputs: usize,
    ) -> Result<(Routine, Vec<usize>)> {
        let ((inputs, outputs), mut registers) = (operands.split_at(inputs), Registers::default());
        inputs.iter().for_each(|&slot| registers.add(slot));
        let stages: Vec<_> = body.steps.iter().map(Stage::Step).collect();
        let (planner, outlive) =
            (Planner { program: body, ..*self }, outputs.iter().copied().collect());
        let lens = operands.iter().map(|&slot| body.slots[slot].byte_len()).collect();
        Ok((planner.routine(&stages, Vec::new(), false, &outlive, &mut registers)?, lens))
    }
}

impl Routine {
    fn new(target: Arc<Target>, arena_len: usize) -> Routine {
        let (inputs, input_types, input_lens, constants) = Default::default();
        Routine {
            target,
            inputs,
            input_types,
            input_lens,
            constants,
            arena_len,
            results: vec![],
            launches: vec![],
            forks: vec![],
        }
    }

    /// Makes room for a slot that the routine reads but does not write.
    fn add_input(&mut self, slot: &Slot, register: Result<usize>) -> Result<Place> {
        if let Some(value) = slot.constant.clone().filter(|value| !value.dtype().is_opaque()) {
            self.constants.extend(self.target.receive(value).wait()?.buffer().cloned());
            return Ok(Place::Constant(self.constants.len() - 1));
        }
        self.inputs.push(register?);
        self.input_types.push(slot.dtype);
        self.input_lens.push(slot.byte_len());
        Ok(Place::Input(self.inputs.len() - 1))
    }
}
