//! The plans of a stretch, and the choice of which inputs they may treat as constants.

use std::sync::Arc;

use parking_lot::Mutex;
use tenrec_core::{Result, Stamp, Value, Values};
use tenrec_graph::compile;

use super::Scope;
use super::trace::{self, Folds};
use crate::cache::Key;
use crate::device::to_host;
use crate::outcome::Outcome;
use crate::outcome::attempt;
use crate::plan::Plan;

/// Plans share packed weights and arenas, so each one beyond the first costs little memory.
const MAX_PLANS: usize = 32;
/// For how many runs an input that has changed must stay the same before it is folded again. It
/// grows by this factor each time, so that alternating training and serving settles down.
const PATIENCE: u32 = 8;

pub(super) struct Stretch {
    pub code: compile::Stretch,
    /// Whether a last, extra output says that its screened members' outputs are all finite.
    pub is_screened: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watches: Vec<Watch>,
    /// The most recently used first.
    plans: Vec<(Key, Arc<Plan>)>,
    folds: Folds,
}

/// Follows the stamps of one input. Weights keep theirs until they are assigned.
#[derive(Clone, Default)]
struct Watch {
    stamp: Option<Stamp>,
    /// How many more runs with this stamp it takes to be folded.
    wait: u32,
    /// What `wait` restarts from after a change.
    patience: u32,
}

impl Watch {
    fn is_folded(&self) -> bool {
        self.stamp.is_some() && self.wait == 0
    }

    /// Returns whether plans that folded the input have become stale.
    fn observe(&mut self, stamp: Option<Stamp>) -> bool {
        if stamp == self.stamp {
            self.wait = self.wait.saturating_sub(1);
            return false;
        }
        let was_folded = self.is_folded();
        if was_folded {
            self.patience = self.patience.max(1).saturating_mul(PATIENCE);
        }
        (self.stamp, self.wait) = (stamp, self.patience);
        was_folded
    }
}

impl Stretch {
    pub fn new(code: compile::Stretch) -> Stretch {
        let watches = vec![Watch::default(); code.reads_value.len()];
        let is_screened = code.members.iter().any(|member| member.screened.is_some());
        Stretch { code, is_screened, state: Mutex::new(State { watches, ..State::default() }) }
    }

    pub fn run<'a>(&'a self, scope: Scope<'a>, inputs: Values) -> Outcome<'a, Values> {
        to_host(inputs, |position| self.code.reads_value[position]).then(move |inputs| {
            let (plan, profile) = (attempt!(self.plan(scope, &inputs)), &scope.engine.profile);
            match plan.run_in_place(&inputs, profile) {
                Some(outputs) => Outcome::Ready(outputs),
                None => Outcome::later(async move { plan.run(inputs, profile).await }),
            }
        })
    }

    fn plan(&self, scope: Scope<'_>, inputs: &[Value]) -> Result<Arc<Plan>> {
        let State { watches, plans, folds } = &mut *self.state.lock();
        let mut key = Key::default();
        key.word(Arc::as_ptr(scope.target).addr() as u64);
        for ((input, watch), &reads_value) in
            inputs.iter().zip(&mut *watches).zip(&self.code.reads_value)
        {
            key.layout(input);
            if reads_value {
                key.content(input);
                continue;
            }
            let can_fold = !input.dtype().is_opaque() && input.is_on_host();
            let may_fold = |&stamp: &Stamp| scope.recorder.is_none_or(|tape| tape.may_fold(stamp));
            if watch.observe(input.stamp().filter(|_| can_fold).filter(may_fold)) {
                plans.clear();
            }
            // The stamp itself need not be in the key: plans for other stamps are gone.
            key.word(watch.is_folded().into());
        }
        let position = match plans.iter().position(|(other, _)| *other == key) {
            Some(position) => position,
            None => {
                let is_constant =
                    |input: usize| self.code.reads_value[input] || watches[input].is_folded();
                let plan = scope.engine.profile.compiling("plan", scope.target, || {
                    trace::plan(&self.code, inputs, is_constant, scope, folds)
                })?;
                plans.truncate(MAX_PLANS - 1);
                plans.push((key, Arc::new(plan)));
                plans.len() - 1
            }
        };
        plans[..=position].rotate_right(1);
        Ok(plans[0].1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp() -> Option<Stamp> {
        Value::string("").stamped().stamp()
    }

    #[test]
    fn an_input_is_folded_at_once_and_again_only_after_it_has_settled() {
        let (mut watch, first, second) = (Watch::default(), stamp(), stamp());
        assert!(!watch.observe(first) && watch.is_folded());
        assert!(watch.observe(second) && !watch.is_folded());
        let runs = (1..).find(|_| !watch.observe(second) && watch.is_folded());
        assert_eq!(runs, Some(PATIENCE));
    }

    #[test]
    fn an_input_that_keeps_changing_makes_plans_stale_only_once() {
        let mut watch = Watch::default();
        assert_eq!((0..100).filter(|_| watch.observe(stamp())).count(), 1);
    }
}
