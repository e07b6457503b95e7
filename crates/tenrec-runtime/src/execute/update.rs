//! Running an op that reads or updates variables. An update is atomic: it holds their lock from
//! reading to storing, and stores nothing unless the device has confirmed that all went well.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use tenrec_core::{Buffer, DType, Result, Stamp, Value, Values, ensure, err};
use tenrec_ops::{AttrValue, Call, InputRole, Variable, VariableLock};

use super::{OpPlan, Scope, Site};
use crate::device::checked;
use crate::outcome::{Later, Outcome, attempt};
use crate::plan::Plan;

/// An update that waits for a device, and so has given up the lock.
struct Waiting<'a> {
    work: Later<'a, Values>,
    plan: Arc<OpPlan>,
    /// Of the contents that it read.
    stamps: Stamps,
}

type Stamps = SmallVec<[Option<Stamp>; 4]>;

enum Attempt<'a> {
    Done(Values),
    Waiting(Waiting<'a>),
}

/// Whether an assignment must not change its variable's shape.
pub(super) fn keeps_shape(call: &Call) -> bool {
    call.attrs.get("validate_shape") == Some(&AttrValue::Bool(true))
}

impl Site {
    pub(super) fn run_on_variables<'a>(
        self: &Arc<Site>,
        scope: Scope<'a>,
        mut inputs: Values,
    ) -> Outcome<'a, Values> {
        if self.only_assigns
            && let [handle, new] = &inputs[..]
            && handle.shape().is_empty()
            && matches!(new.buffer(), Some(Buffer::Host(_)))
            && scope.target.uses_host_memory
        {
            let (new, handle) = (inputs.swap_remove(1), &inputs[0]);
            let stored = Variable::of(handle).and_then(|variable| variable.assign(new));
            return Outcome::Ready(
                stored.map(|()| Values::new()).map_err(|it| it.within(&self.label)),
            );
        }
        match attempt!(self.attempt(scope, &inputs)) {
            Attempt::Done(outputs) => Outcome::Ready(Ok(outputs)),
            Attempt::Waiting(waiting) => {
                Outcome::later(self.clone().finish(scope, inputs, waiting))
            }
        }
    }

    fn attempt<'a>(&self, scope: Scope<'a>, inputs: &[Value]) -> Result<Attempt<'a>> {
        let mut lock = self.lock(inputs);
        let mut contents = self.read_variables(inputs)?;
        let (plan, profile) = (self.plan(scope, &contents)?, &scope.engine.profile);
        let is_at_hand = |value: &Value| value.buffer().is_some_and(|it| scope.target.holds(it));
        if let [position] = plan.assigned[..]
            && plan.plan.overwritten_input() == Some(position)
            && contents.iter().all(is_at_hand)
        {
            contents.remove(position);
            lock.modify(Variable::of(&inputs[position])?, |content| {
                let (mut operands, mut new) = (SmallVec::<[_; 8]>::from_iter(&contents), None);
                operands.insert(position, content);
                // SAFETY: the content is borrowed mutably, and the other operands are ours.
                unsafe {
                    plan.plan.run_borrowed(&operands, |_| true, profile, |it| new = Some(it))
                }
                .transpose()?;
                drop(operands);
                new.map(|new| *content = new).ok_or_else(|| err!(Internal, "nothing ran"))
            })?;
            return Ok(Attempt::Done(self.outputs(inputs, Values::new())));
        }
        let stamps = self.stamps(&contents);
        let mut outcome = Plan::run(plan.plan.clone(), contents, profile);
        if !plan.assigned.is_empty() {
            outcome = outcome.then(checked);
        }
        Ok(match outcome.polled() {
            Outcome::Ready(outputs) => {
                Attempt::Done(self.store(&mut lock, &plan, inputs, outputs?)?)
            }
            Outcome::Later(work) => Attempt::Waiting(Waiting { work, plan: plan.clone(), stamps }),
        })
    }

    /// Starts again for as long as another update comes in between.
    async fn finish<'a>(
        self: Arc<Site>,
        scope: Scope<'a>,
        inputs: Values,
        mut waiting: Waiting<'a>,
    ) -> Result<Values> {
        loop {
            let outputs = waiting.work.await?;
            let mut lock = self.lock(&inputs);
            if waiting.plan.assigned.is_empty()
                || self.stamps(&self.read_variables(&inputs)?) == waiting.stamps
            {
                return self.store(&mut lock, &waiting.plan, &inputs, outputs);
            }
            drop(lock);
            match self.attempt(scope, &inputs)? {
                Attempt::Done(outputs) => return Ok(outputs),
                Attempt::Waiting(again) => waiting = again,
            }
        }
    }

    pub(super) fn updates_variables(&self) -> bool {
        // The sparse optimizers lock and read their variables themselves.
        let reads = self.call.roles.contains(&InputRole::Variable)
            || self.call.op.name.contains("SparseApply");
        self.changes_resources && reads
    }

    fn lock<'a>(&self, inputs: &'a [Value]) -> VariableLock<'a> {
        let handles = inputs.iter().filter(|input| input.dtype() == DType::Resource);
        let variables = handles.filter_map(|handle| Variable::of(handle).ok());
        match self.changes_resources {
            true => VariableLock::exclusive(variables),
            false => VariableLock::shared(variables),
        }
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

    fn stamps(&self, contents: &[Value]) -> Stamps {
        let read = contents.iter().zip(&self.call.roles);
        read.filter(|(_, role)| **role == InputRole::Variable).map(|(it, _)| it.stamp()).collect()
    }

    fn store(
        &self,
        lock: &mut VariableLock<'_>,
        plan: &OpPlan,
        inputs: &[Value],
        mut outputs: Values,
    ) -> Result<Values> {
        let mut assign = |handle, new: Value| {
            let variable = Variable::of(handle)?;
            if let Some(old) = keeps_shape(&self.call).then(|| variable.get()).flatten() {
                let name = &variable.name;
                ensure!(old.shape() == new.shape(), "variable '{name}' is {old}, not {new}");
            }
            lock.assign(variable, new)
        };
        let contents = outputs.drain(outputs.len() - plan.assigned.len()..);
        for (&input, content) in plan.assigned.iter().zip(contents) {
            assign(&inputs[input], content).map_err(|error| error.within(&self.label))?;
        }
        Ok(self.outputs(inputs, outputs))
    }

    fn outputs(&self, inputs: &[Value], computed: Values) -> Values {
        let gives_reference = self.call.outputs.first().is_some_and(|port| port.is_ref);
        if gives_reference { smallvec![inputs[0].clone()] } else { computed }
    }
}
