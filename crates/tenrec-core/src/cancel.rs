//! Stopping work from another thread, or when its time is up.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::{Result, bail, ensure};

/// How many reasons there are, in the whole process, for some work to stop. While there is none, a
/// check costs one load.
static ALERTS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Those whose scopes this thread is in.
    static IN_FORCE: RefCell<Vec<Cancellation>> = const { RefCell::new(Vec::new()) };
}

/// Stops the loads, runs and ops in its [scope](Self::scope), also inside an endless loop.
/// Cloning shares it.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<State>);

#[derive(Debug, Default)]
struct State {
    is_cancelled: AtomicBool,
    /// When the time started, and how much there is.
    timeout: Option<(Instant, Duration)>,
    poll: Option<fn() -> Result<()>>,
}

impl Drop for State {
    fn drop(&mut self) {
        let lasting = self.timeout.iter().len() + self.poll.iter().len();
        ALERTS.fetch_sub(usize::from(*self.is_cancelled.get_mut()) + lasting, Relaxed);
    }
}

impl Cancellation {
    /// One that waits for [`cancel`](Self::cancel).
    pub fn new() -> Cancellation {
        Cancellation::default()
    }

    /// One that also stops work, with `DeadlineExceeded`, once `timeout` has passed from now.
    #[cfg(not(all(target_family = "wasm", target_os = "unknown")))] // There is no clock.
    pub fn after(timeout: Duration) -> Cancellation {
        ALERTS.fetch_add(1, Relaxed);
        let timeout = Some((Instant::now(), timeout));
        Cancellation(Arc::new(State { is_cancelled: false.into(), timeout, poll: None }))
    }

    /// One that also stops work with the error of `poll`, which is called between kernels. That is
    /// for a host whose signals only the working thread can see. Only the innermost is called.
    #[doc(hidden)]
    pub fn polling(poll: fn() -> Result<()>) -> Cancellation {
        ALERTS.fetch_add(1, Relaxed);
        let (timeout, poll) = (None, Some(poll));
        Cancellation(Arc::new(State { is_cancelled: false.into(), timeout, poll }))
    }

    /// Makes the work in its scopes fail with `Cancelled`, now and later. It does not wait for that.
    pub fn cancel(&self) {
        if !self.0.is_cancelled.swap(true, Relaxed) {
            ALERTS.fetch_add(1, Relaxed);
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Relaxed)
    }

    /// Calls `work`, and applies to what that computes on this thread. Scopes nest, and any number
    /// of threads may be in one. A kernel that has started runs to its end.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                _ = IN_FORCE.try_with(|all| all.borrow_mut().pop());
            }
        }
        // A thread that is ending has lost its list, and may still run a model.
        _ = IN_FORCE.try_with(|all| all.borrow_mut().push(self.clone()));
        let _leave = Leave;
        work()
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled(), Cancelled, "the run was cancelled");
        match self.0.timeout {
            Some((start, timeout)) if start.elapsed() >= timeout => {
                bail!(DeadlineExceeded, "the run was stopped at its timeout of {timeout:?}")
            }
            _ => Ok(()),
        }
    }
}

/// The scopes that a thread is in, for others that do a part of its work.
pub struct CancellationScopes(Vec<Cancellation>);

impl CancellationScopes {
    pub fn of_this_thread() -> CancellationScopes {
        CancellationScopes(IN_FORCE.try_with(|all| all.borrow().clone()).unwrap_or_default())
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        fn nested<T>(scopes: &[Cancellation], work: impl FnOnce() -> T) -> T {
            match scopes {
                [] => work(),
                [first, rest @ ..] => first.scope(|| nested(rest, work)),
            }
        }
        nested(&self.0, work)
    }
}

/// Fails if this thread's work is to stop.
#[inline]
pub fn check_cancellation() -> Result<()> {
    if ALERTS.load(Relaxed) == 0 { Ok(()) } else { check_those_in_force() }
}

#[cold]
fn check_those_in_force() -> Result<()> {
    let poll = IN_FORCE.try_with(|all| {
        all.borrow().iter().try_fold(None, |outer, it| it.check().map(|()| it.0.poll.or(outer)))
    });
    // The list is no longer borrowed, since a poll may enter scopes itself.
    poll.unwrap_or(Ok(None))?.map_or(Ok(()), |poll| poll()).inspect_err(|_| {
        // That stops the threads which help this one.
        IN_FORCE
            .with_borrow(|all| all.iter().rfind(|it| it.0.poll.is_some()).map(|it| it.cancel()));
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    fn verdict() -> Option<Code> {
        check_cancellation().err().map(|error| error.code())
    }

    #[test]
    fn only_the_work_in_a_scope_stops() {
        let (outer, inner) = (Cancellation::new(), Cancellation::after(Duration::MAX));
        outer.scope(|| {
            assert_eq!(inner.scope(verdict), None);
            outer.cancel();
            assert_eq!(inner.scope(verdict), Some(Code::Cancelled));
            assert_eq!(std::thread::spawn(verdict).join().unwrap(), None);
            let scopes = inner.scope(CancellationScopes::of_this_thread);
            let helper = std::thread::spawn(move || [scopes.enter(verdict), verdict()]);
            assert_eq!(helper.join().unwrap(), [Some(Code::Cancelled), None]);
        });
        assert_eq!(verdict(), None);
        assert_eq!(
            Cancellation::after(Duration::ZERO).scope(verdict),
            Some(Code::DeadlineExceeded)
        );
    }

    #[test]
    fn a_poll_may_enter_a_scope_and_stops_the_work() {
        let host = Cancellation::polling(|| Cancellation::new().scope(|| bail!(Aborted, "stop")));
        assert_eq!(host.scope(|| Cancellation::new().scope(verdict)), Some(Code::Aborted));
        assert!(host.is_cancelled());
        assert_eq!(verdict(), None);
    }

    #[test]
    fn a_panic_leaves_the_scope() {
        let late = Cancellation::after(Duration::ZERO);
        assert!(std::panic::catch_unwind(|| late.scope(|| panic!("in the scope"))).is_err());
        assert_eq!(verdict(), None);
    }
}
