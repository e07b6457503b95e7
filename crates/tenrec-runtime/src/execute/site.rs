//! One op that runs on its own: an eager call, or a graph node outside every stretch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::{SmallVec, smallvec};
use tenrec_core::{DType, Result, Value, Values, check_cancellation};
use tenrec_graph::compile::{Label, Sources};
use tenrec_ops::{Call, Emitter, InputRole, Run, Variable};

use super::Scope;
use super::control::{self, LazyFunction};
use super::engine::MAX_CACHED_BYTES;
use crate::cache::Hit;
use crate::cache::Key;
use crate::device::to_host;
use crate::outcome::Outcome;
use crate::outcome::attempt;
use crate::plan::{CpuEvaluator, Plan};

pub(crate) struct Site {
    /// Stands for the call in the keys of its plans.
    id: u64,
    pub label: Label,
    pub call: Call,
    /// The functions that a control-flow op runs.
    pub callees: Vec<LazyFunction>,
}

/// An op's plan for one set of inputs. The plan's last outputs are new contents for variables.
pub(crate) struct OpPlan {
    pub plan: Plan,
    /// The inputs that refer to those variables.
    assigned: Vec<usize>,
}

impl Site {
    pub fn new(label: Label, call: Call) -> Result<Arc<Site>> {
        Site::following(label, call, None)
    }

    /// A site whose functions are recorded as far as they depend on `sources`.
    pub fn following(label: Label, call: Call, sources: Option<&Sources>) -> Result<Arc<Site>> {
        static SITES: AtomicU64 = AtomicU64::new(0);
        let (id, callees) =
            (SITES.fetch_add(1, Ordering::Relaxed), control::callees(&call, sources)?);
        Ok(Arc::new(Site { id, label, call, callees }))
    }

    #[inline]
    pub fn run<'a>(site: &Arc<Site>, scope: Scope<'a>, inputs: Values) -> Outcome<'a, Values> {
        let is_remote =
            |(input, role): (&Value, &InputRole)| *role == InputRole::Host && !input.is_on_host();
        if inputs.iter().zip(&site.call.roles).any(is_remote) {
            let (site, roles) = (site.clone(), site.call.roles.clone());
            let inputs = to_host(inputs, move |position| roles[position] == InputRole::Host);
            return inputs.then(move |inputs| Site::run_later(site, scope, inputs));
        }
        match site.call.run {
            Run::Lower(_) if site.call.op.is_stateful => site.update(scope, inputs),
            Run::Lower(_) => {
                let plan = attempt!(site.plan(scope, &inputs));
                match plan.plan.run_in_place(&inputs, &scope.engine.profile) {
                    Some(outputs) => Outcome::Ready(outputs),
                    None => {
                        Outcome::later(
                            async move { plan.plan.run(inputs, &scope.engine.profile).await },
                        )
                    }
                }
            }
            Run::Host(_) if site.call.roles.contains(&InputRole::Variable) => {
                let (site, inputs) = (site.clone(), attempt!(site.read_variables(&inputs)));
                to_host(inputs, |_| true)
                    .then(move |inputs| Outcome::Ready(site.on_host(scope, inputs)))
            }
            Run::Host(_) => Outcome::Ready(site.on_host(scope, inputs)),
            Run::Flow(flow) => control::run(site, flow, scope, inputs),
        }
    }

    #[cold]
    fn run_later(site: Arc<Site>, scope: Scope<'_>, inputs: Values) -> Outcome<'_, Values> {
        Site::run(&site, scope, inputs)
    }

    /// Checks the dtypes of inputs, which a graph does not guarantee.
    pub fn check(&self, inputs: &[Value]) -> Result<()> {
        if inputs.iter().map(Value::dtype).eq(self.call.inputs.iter().map(|port| port.carried())) {
            return Ok(());
        }
        let dtypes: SmallVec<[DType; 8]> = inputs.iter().map(Value::dtype).collect();
        self.call.check_dtypes(&dtypes).map_err(|error| error.within(&self.label))
    }

    fn on_host(&self, scope: Scope<'_>, inputs: Values) -> Result<Values> {
        check_cancellation()?;
        let run = || self.call.run_on_host(&scope, &self.label.name, inputs);
        let describe = || (vec![self.label.clone()], "host".into());
        scope
            .engine
            .profile
            .time(self, scope.engine.cpu(), describe, run)
            .map_err(|error| error.within(&self.label))
    }

    /// The inputs, with each variable's content in place of its handle.
    pub fn read_variables(&self, inputs: &[Value]) -> Result<Values> {
        let read = |(input, role): (&Value, &InputRole)| match role {
            InputRole::Variable => Variable::of(input)?.read(),
            _ => Ok(input.clone()),
        };
        let contents: Result<_> = inputs.iter().zip(&self.call.roles).map(read).collect();
        contents.map_err(|error| error.within(&self.label))
    }

    /// Runs a lowering that reads or assigns variables.
    fn update<'a>(self: &Arc<Site>, scope: Scope<'a>, inputs: Values) -> Outcome<'a, Values> {
        let mut contents = attempt!(self.read_variables(&inputs));
        let mut plan = attempt!(self.plan(scope, &contents));
        // Updates take turns, so that none is lost. Reads need not.
        let turn = (!plan.assigned.is_empty()).then(|| scope.engine.updating.lock());
        let earlier = turn.is_some().then(|| contents.clone());
        if earlier.is_some() {
            contents = attempt!(self.read_variables(&inputs));
            plan = attempt!(self.plan(scope, &contents));
        }
        if let Some(outputs) = plan.plan.run_in_place(&contents, &scope.engine.profile) {
            let stored = outputs.and_then(|outputs| self.store(&plan, &inputs, outputs));
            // The old contents are dropped after the turn, as that may run a client's deallocator.
            drop(turn);
            return Outcome::Ready(stored);
        }
        let site = self.clone();
        Outcome::later(async move {
            let outputs = plan.plan.run(contents, &scope.engine.profile).await?;
            site.store(&plan, &inputs, outputs)
        })
    }

    fn store(&self, plan: &OpPlan, inputs: &[Value], mut outputs: Values) -> Result<Values> {
        let contents = outputs.drain(outputs.len() - plan.assigned.len()..);
        for (&input, content) in plan.assigned.iter().zip(contents) {
            let stored = Variable::of(&inputs[input])
                .and_then(|variable| variable.assign_for(&self.call, content));
            stored.map_err(|error| error.within(&self.label))?;
        }
        let gives_reference = self.call.outputs.first().is_some_and(|port| port.is_ref);
        Ok(if gives_reference { smallvec![inputs[0].clone()] } else { outputs })
    }

    #[inline]
    pub fn plan(&self, scope: Scope<'_>, inputs: &[Value]) -> Result<Hit<Arc<OpPlan>>> {
        let mut key = Key::default();
        key.word(self.id);
        key.word(Arc::as_ptr(scope.target).addr() as u64);
        for (input, role) in inputs.iter().zip(&self.call.roles) {
            key.layout(input);
            if *role == InputRole::Host {
                key.content(input);
            }
        }
        if let Some(plan) = scope.engine.plans.get(&key) {
            return Ok(plan);
        }
        let plan =
            scope.engine.profile.compiling("plan", scope.target, || self.lower(scope, inputs))?;
        let keep = key.byte_len().saturating_add(plan.plan.constant_bytes) <= MAX_CACHED_BYTES;
        Ok(scope.engine.plans.insert(key, Arc::new(plan), keep))
    }

    #[cold]
    fn lower(&self, scope: Scope<'_>, inputs: &[Value]) -> Result<OpPlan> {
        let mut emitter = Emitter::default();
        let parameter = |input: &Value| emitter.parameter(input.dtype(), input.shape().clone());
        let parameters: Vec<_> = inputs.iter().map(parameter).collect();
        let host_values = inputs.iter().zip(&self.call.roles).map(|(input, role)| match role {
            // A copy, since the plan may keep it and a client may write to the original.
            InputRole::Host if !input.dtype().is_opaque() => {
                Value::from_bytes(input.dtype(), input.shape(), input.bytes()?).map(Some)
            }
            _ => Ok((*role == InputRole::Host).then(|| input.clone())),
        });
        let host_values = host_values.collect::<Result<Vec<_>>>()?;
        let lowered = self.call.lower(&mut emitter, &parameters, &host_values);
        let lowered = lowered.map_err(|error| error.within(&self.label))?;
        let (assigned, contents): (Vec<_>, Vec<_>) = lowered.assignments.into_iter().unzip();
        let outputs = [&lowered.outputs[..], &contents].concat();
        let labels = std::slice::from_ref(&self.label);
        let cpu = &mut CpuEvaluator { backend: scope.backend(), labels };
        let mut plan = Plan::build(emitter, &parameters, &outputs, labels, scope.backend(), cpu)?;
        if self.call.roles.iter().any(|role| matches!(role, InputRole::Data | InputRole::Variable))
        {
            plan.deliver_to(scope.target)?;
        }
        Ok(OpPlan { plan, assigned })
    }
}
