//! One op that runs on its own: an eager call, or a graph node outside every stretch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use smallvec::SmallVec;
use tenrec_core::{DType, Program, Result, Step, Value, Values, check_cancellation};
use tenrec_graph::compile::{Label, Sources};
use tenrec_graph::optimize::Folder;
use tenrec_ops::{Call, Emitter, InputRole, Run};

use super::Scope;
use super::control::{self, LazyFunction};
use super::engine::MAX_CACHED_BYTES;
use super::update::keeps_shape;
use crate::cache::{Hit, Key};
use crate::device::to_host;
use crate::outcome::{Outcome, attempt};
use crate::plan::Plan;

pub(crate) struct Site {
    /// Stands for the call in the keys of its plans.
    id: u64,
    pub label: Label,
    pub call: Call,
    pub changes_resources: bool,
    /// Whether it stores its input in a variable as it is, which on the host takes no plan.
    pub only_assigns: bool,
    /// The functions that a control-flow op runs.
    pub callees: Vec<LazyFunction>,
    /// See [`Call::on_device`].
    on_device: Option<Arc<Site>>,
    /// The stamps of the weights that a host function last got, and what it made of them.
    derived: ArcSwapOption<(Key, Values)>,
}

/// An op's plan for one set of inputs. The plan's last outputs are new contents for variables.
pub(crate) struct OpPlan {
    pub plan: Arc<Plan>,
    /// The inputs that refer to those variables.
    pub assigned: Vec<usize>,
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
        let changes_resources = call.may_change_resources();
        let only_assigns = call.op.name == "AssignVariableOp" && !keeps_shape(&call);
        let on_device = call.on_device().map(|call| Site::new(label.clone(), call)).transpose()?;
        Ok(Arc::new(Site {
            id,
            label,
            call,
            changes_resources,
            only_assigns,
            callees,
            on_device,
            derived: ArcSwapOption::empty(),
        }))
    }

    #[inline]
    pub fn run<'a>(site: &Arc<Site>, scope: Scope<'a>, inputs: Values) -> Outcome<'a, Values> {
        let is_remote =
            |(input, role): (&Value, &InputRole)| *role == InputRole::Host && !input.is_on_host();
        if inputs.iter().zip(&site.call.roles).any(is_remote) {
            if let Some(lowered) = site.lowered_for(scope, &inputs) {
                return Site::run_later(lowered.clone(), scope, inputs);
            }
            let (site, roles) = (site.clone(), site.call.roles.clone());
            let inputs = to_host(inputs, move |position| roles[position] == InputRole::Host);
            return inputs.then(move |inputs| Site::run_later(site, scope, inputs));
        }
        match site.call.run {
            Run::Lower(_) if site.call.op.is_stateful => site.run_on_variables(scope, inputs),
            Run::Lower(_) => {
                let plan = attempt!(site.plan(scope, &inputs));
                Plan::run(plan.plan.clone(), inputs, &scope.engine.profile)
            }
            Run::Host(_) => Outcome::Ready(site.on_host(scope, inputs)),
            Run::Flow(flow) => control::run(site, flow, scope, inputs),
        }
    }

    /// The site that does a host op's work on the GPU that has its data, if there is one.
    pub fn lowered_for(&self, scope: Scope<'_>, inputs: &[Value]) -> Option<&Arc<Site>> {
        let site = self.on_device.as_ref().filter(|_| !scope.target.uses_host_memory)?;
        let remote = inputs.iter().zip(&site.call.roles).filter(|(input, _)| !input.is_on_host());
        let mut roles = remote.map(|(_, role)| role).peekable();
        let spares_reads = roles.peek().is_some() && roles.all(|role| *role == InputRole::Data);
        (spares_reads && site.plan(scope, inputs).is_ok()).then_some(site)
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
        let Some(key) = self.key_of_weights(&inputs) else { return self.call_host(scope, inputs) };
        if let Some((_, outputs)) =
            self.derived.load().as_deref().filter(|(known, _)| *known == key)
        {
            return Ok(outputs.clone());
        }
        let outputs =
            Values::from_iter(self.call_host(scope, inputs)?.into_iter().map(Value::stamped));
        self.derived.store(Some(Arc::new((key, outputs.clone()))));
        Ok(outputs)
    }

    /// `None` unless this is a graph's node that computes numbers from weights alone.
    fn key_of_weights(&self, inputs: &[Value]) -> Option<Key> {
        let mut ports = self.call.inputs.iter().chain(&self.call.outputs);
        let is_pure = !self.call.op.is_stateful && ports.all(|port| !port.carried().is_opaque());
        let mut key = (is_pure && !self.label.name.is_empty()).then(Key::default)?;
        for input in inputs {
            key.word(input.stamp()?.get());
            key.layout(input);
        }
        Some(key)
    }

    fn call_host(&self, scope: Scope<'_>, inputs: Values) -> Result<Values> {
        let run = || self.call.run_on_host(&scope, &self.label.name, inputs);
        let describe = || (vec![self.label.clone()], "host".into());
        scope
            .engine
            .profile
            .time(self, scope.engine.cpu(), describe, run)
            .map_err(|error| error.within(&self.label))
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
        let labels = &Arc::from([self.label.clone()]);
        let backend = Scope { precisions: None, ..scope }.backend();
        let evaluate = |program: &Program, step: &Step| backend.evaluate(labels, program, step);
        let folder = Folder::new(&evaluate, backend.folds);
        let mut plan = Plan::build(emitter, &parameters, &outputs, labels, backend, folder)?;
        if self.call.roles.iter().any(|role| matches!(role, InputRole::Data | InputRole::Variable))
        {
            plan.deliver_to(scope.target)?;
        }
        Ok(OpPlan { plan: Arc::new(plan), assigned })
    }
}
