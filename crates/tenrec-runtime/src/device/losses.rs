//! When the program hears that a device was lost.
//!
//! A device repairs itself inside whatever call finds the loss. Subscribers are told later, where
//! a call returns to the program: there no lock is held, and no op is half done.

use std::cell::Cell;
use std::sync::Arc;

use tenrec_core::{Buffer, Recovery, Value};
use tenrec_recovery::{Loss, Reports};

thread_local! {
    /// An executor's own thread tells nobody, since a subscriber's ops would queue up behind it.
    static IS_EXECUTOR: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn mark_executor_thread() {
    IS_EXECUTOR.set(true);
}

/// The recovery of the device that holds `value`, if it has one.
#[inline]
pub(crate) fn recovery_of(value: &Value) -> Option<&dyn Recovery> {
    let Buffer::Device(buffer) = value.buffer()? else { return None };
    buffer.memory.recovery()
}

/// Like [`Losses::report`], for a caller that has a value but no engine.
pub(crate) fn report_for(value: &Value) {
    if let Some(recovery) = recovery_of(value).filter(|_| !IS_EXECUTOR.get()) {
        recovery.report();
    }
}

/// The losses of an engine's GPUs, and of the workers that it uses. Cloning shares it.
#[derive(Clone, Default)]
pub struct Losses(pub Arc<Reports>);

/// Dropping it unsubscribes.
#[must_use]
pub struct Subscription {
    reports: Arc<Reports>,
    ticket: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.reports.unsubscribe(self.ticket);
    }
}

/// Holds reports back for as long as it lives.
#[must_use]
pub struct Step {
    reports: Arc<Reports>,
}

impl Step {
    /// Ends the step and, if it was the outermost, reports the losses. Merely dropping it, as a
    /// panic does, leaves them for the next call.
    pub fn finish(self) {
        let losses = Losses(self.reports.clone());
        drop(self);
        losses.report();
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.reports.end_step();
    }
}

impl Losses {
    pub fn post(&self, loss: Loss) {
        self.0.post([loss]);
    }

    /// Tells the subscribers what has happened, unless a step is open. Call it with no lock held.
    #[inline]
    pub fn report(&self) {
        if self.0.has_news() && !IS_EXECUTOR.get() {
            self.0.deliver();
        }
    }

    pub fn subscribe(&self, subscriber: impl Fn(&Loss) + Send + Sync + 'static) -> Subscription {
        Subscription { reports: self.0.clone(), ticket: self.0.subscribe(subscriber) }
    }

    pub fn start_step(&self) -> Step {
        self.0.start_step();
        Step { reports: self.0.clone() }
    }
}
