//! The plans of a stretch, and the choice of which inputs they may treat as constants.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use tenrec_core::{Result, Stamp, Value, Values};
use tenrec_graph::compile::{self, Label, Source};
use tenrec_ops::InputRole;

use super::plan_cache::PlanCache;
use super::{Scope, trace};
use crate::cache::Key;
use crate::device::to_host;
use crate::outcome::{Outcome, attempt};
use crate::plan::{Backend, Plan};

/// Folding and packing cost less than what this many runs gain by it.
const RUNS_TO_REPAY_PACKING: usize = 32;
/// Planning costs about as much as packing this many weights.
const PLANNING_COST: usize = 4 << 20;

/// Such a table is never folded: a plan that held it would make each sparse update copy it.
const LARGE_TABLE: usize = 1 << 18;

pub(super) struct Stretch {
    pub code: compile::Stretch,
    /// Whether a last, extra output says that its screened members' outputs are all finite.
    pub is_screened: bool,
    /// Whether folding must change no bit of a result.
    pub rounds_as_variable: bool,
    /// See [`Backend::is_recurrent`].
    pub is_recurrent: bool,
    /// Those of its members.
    labels: Arc<[Label]>,
    histories: Vec<History>,
    /// The inputs that are only gathered from.
    is_table: Vec<bool>,
    plans: PlanCache<Plan>,
}

/// Follows the stamps of one input. It is folded if the content before it lasted long enough to
/// repay that, as a server's weights do, or once it has itself. Threads may race here at no risk,
/// since a plan's key has the stamps that it folded.
#[derive(Default)]
struct History {
    stamp: AtomicU64,
    /// How many more runs the content needs to have lasted long enough.
    wait: AtomicUsize,
    has_changed_early: AtomicBool,
}

impl History {
    fn is_steady(&self) -> bool {
        !self.has_changed_early.load(Relaxed) || self.wait.load(Relaxed) == 0
    }

    /// Counts a run. Returns whether plans that folded the input have become stale.
    #[inline]
    fn observe(&self, stamp: Option<Stamp>, runs_to_repay: impl FnOnce() -> usize) -> bool {
        let (stamp, earlier) = (stamp.map_or(0, Stamp::get), self.stamp.load(Relaxed));
        if stamp == earlier {
            _ = self.wait.fetch_update(Relaxed, Relaxed, |wait| wait.checked_sub(1));
            return false;
        }
        let was_folded = earlier != 0 && self.is_steady();
        self.has_changed_early.store(self.wait.swap(runs_to_repay(), Relaxed) > 0, Relaxed);
        self.stamp.store(stamp, Relaxed);
        was_folded
    }
}

impl Stretch {
    pub fn new(code: compile::Stretch) -> Stretch {
        let histories = code.reads_value.iter().map(|_| History::default()).collect();
        let is_screened = code.members.iter().any(|member| member.screened.is_some());
        let mut is_table = vec![true; code.reads_value.len()];
        for member in &code.members {
            for (position, source) in member.inputs.iter().enumerate() {
                let is_read = member.call.as_ref().is_none_or(|call| {
                    let is_gathered = position == 0 && call.op.name.starts_with("Gather");
                    !is_gathered && call.roles[position] != InputRole::Shape
                });
                if let Source::Slot(slot) = *source
                    && is_read
                    && slot < is_table.len()
                {
                    is_table[slot] = false;
                }
            }
        }
        let labels = code.members.iter().map(|member| member.label.clone()).collect();
        let plans = PlanCache::new(code.members.len());
        Stretch {
            code,
            is_screened,
            rounds_as_variable: false,
            is_recurrent: false,
            labels,
            histories,
            is_table,
            plans,
        }
    }

    pub fn run<'a>(&'a self, scope: Scope<'a>, inputs: Values) -> Outcome<'a, Values> {
        to_host(inputs, |position| self.code.reads_value[position]).then(move |inputs| {
            Plan::run(attempt!(self.plan(scope, &inputs)), inputs, &scope.engine.profile)
        })
    }

    /// The inputs whose values it reads must be on the host.
    pub fn plan(&self, scope: Scope<'_>, inputs: &[Value]) -> Result<Arc<Plan>> {
        let foldable = |input: &Value| {
            let may_fold = |&stamp: &Stamp| scope.recorder.is_none_or(|tape| tape.may_fold(stamp));
            input
                .stamp()
                .filter(|_| !input.dtype().is_opaque() && input.is_on_host())
                .filter(may_fold)
        };
        let mut runs_to_repay = None;
        let mut runs_to_repay = || {
            *runs_to_repay.get_or_insert_with(|| {
                let weights = inputs.iter().filter(|it| foldable(it).is_some()).map(Value::count);
                RUNS_TO_REPAY_PACKING + PLANNING_COST / weights.sum::<usize>().max(1)
            })
        };
        let (mut key, mut is_folded) = (Key::default(), SmallVec::<[bool; 64]>::new());
        key.word(Arc::as_ptr(scope.target).addr() as u64);
        key.word(scope.precisions.map_or(0, |all| all.id.get()));
        for (position, (input, history)) in inputs.iter().zip(&self.histories).enumerate() {
            key.layout(input);
            if self.code.reads_value[position] {
                key.content(input);
                is_folded.push(true);
                continue;
            }
            let is_large_table = self.is_table[position] && input.count() >= LARGE_TABLE;
            let stamp = foldable(input).filter(|_| !is_large_table);
            if history.observe(stamp, &mut runs_to_repay) {
                self.plans.remove(|plan| plan.is_folded[position]);
            }
            let folded = stamp.filter(|_| history.is_steady());
            key.word(folded.map_or(0, Stamp::get));
            is_folded.push(folded.is_some());
        }
        if let Some(known) = self.plans.get(&key) {
            return Ok(known);
        }
        self.plans.get_or_make(key, || {
            let Stretch { rounds_as_variable, is_recurrent, .. } = *self;
            let backend = Backend { rounds_as_variable, is_recurrent, ..scope.backend() };
            let make = || trace::plan(&self.code, &self.labels, inputs, &is_folded, scope, backend);
            scope.engine.profile.compiling("plan", scope.target, make)
        })
    }
}

#[cfg(test)]
mod tests {
    use tenrec_core::Version;

    use super::*;

    /// For contents that last so many runs each, in how many runs each is folded.
    fn folded_runs<const N: usize>(lifetimes: [usize; N]) -> [usize; N] {
        let history = History::default();
        lifetimes.map(|runs| {
            let stamp = Some(Version::unique().stamp());
            let observed = (0..runs).map(|_| history.observe(stamp, || 8));
            observed.filter(|_| history.is_steady()).count()
        })
    }

    #[test]
    fn weights_that_are_reloaded_now_and_then_are_always_folded() {
        assert_eq!(folded_runs([20; 6]), [20; 6]);
    }

    #[test]
    fn weights_that_keep_changing_are_folded_again_only_once_they_have_settled() {
        assert_eq!(folded_runs([1, 1, 8, 1, 20, 1, 1]), [1, 0, 0, 0, 12, 1, 0]);
    }
}
