//! What happens when a GPU is lost, and hearing of it.

use std::fmt;

use tenrec_core::Result;
use tenrec_recovery::{Loss, Outcome};
use tenrec_runtime::device::Subscription;

use crate::Context;

/// What a context does about the loss of a GPU, as in a driver reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossPolicy {
    /// Tensors and variables are computed again, and the program carries on.
    Recover,
    /// Nothing is kept for that. Whatever needs the GPU afterwards is an error that names the loss.
    FailFast,
}

/// What became of the work on a lost device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossOutcome {
    /// It goes on there, with the results that it would have had.
    Reopened,
    /// The device is gone or keeps failing, so the work goes on on the CPU.
    MovedToCpu,
    /// It is lost, under [`LossPolicy::FailFast`].
    Failed,
}

/// One loss of a device, after it has been dealt with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceLoss {
    /// Its full name.
    pub device: String,
    /// In the driver's words.
    pub reason: String,
    /// What became of its work.
    pub outcome: LossOutcome,
}

impl DeviceLoss {
    fn new(loss: &Loss) -> DeviceLoss {
        let outcome = match loss.outcome {
            Outcome::Reopened => LossOutcome::Reopened,
            Outcome::MovedToCpu => LossOutcome::MovedToCpu,
            Outcome::Failed => LossOutcome::Failed,
        };
        DeviceLoss { device: loss.device.clone(), reason: loss.reason.clone(), outcome }
    }
}

impl fmt::Display for DeviceLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device.rsplit("device:").next().unwrap_or(&self.device);
        let outcome = match self.outcome {
            LossOutcome::Reopened => "work goes on there",
            LossOutcome::MovedToCpu => "work goes on on the CPU",
            LossOutcome::Failed => "its tensors are gone",
        };
        write!(f, "{device} was lost ({}), and {outcome}", self.reason)
    }
}

/// Keeps a callback of [`Context::on_device_lost`] subscribed until it is dropped.
#[must_use = "the callback is unsubscribed when this is dropped"]
pub struct LossSubscription {
    _subscription: Subscription,
}

impl fmt::Debug for LossSubscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LossSubscription").finish_non_exhaustive()
    }
}

#[cfg(feature = "gpu")]
impl crate::ContextBuilder {
    /// What follows the loss of a GPU. The default is `TENREC_ON_LOSS`, or else to recover.
    pub fn loss_policy(mut self, policy: LossPolicy) -> Self {
        self.gpus.fail_fast = Some(policy == LossPolicy::FailFast);
        self
    }
}

impl Context {
    /// Calls `callback` once for each loss of one of the context's GPUs.
    ///
    /// It runs after the recovery, on a thread of the program, as an op or a read returns. It may
    /// use the context, for instance to save the weights. It never runs inside a [step](Self::step).
    pub fn on_device_lost(
        &self,
        callback: impl Fn(&DeviceLoss) + Send + Sync + 'static,
    ) -> LossSubscription {
        let subscriber = move |loss: &Loss| callback(&DeviceLoss::new(loss));
        LossSubscription { _subscription: self.0.engine().losses().subscribe(subscriber) }
    }

    /// Runs `work` as one training step: [callbacks](Self::on_device_lost) wait for its end, so the
    /// weights that they see are those of a whole step. Steps nest, and optimizers mark their own.
    pub fn step<T>(&self, work: impl FnOnce() -> T) -> T {
        let step = self.0.engine().losses().start_step();
        let result = work();
        step.finish();
        result
    }

    /// Closes a GPU, such as `GPU:0`, with everything on it. What follows is what follows a
    /// driver's reset, so this is for testing how a program takes that.
    pub fn lose_device(&self, name: &str) -> Result<()> {
        self.0.engine().lose_device(name)
    }
}
