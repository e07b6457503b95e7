//! The queue behind an asynchronous executor, and the thread that works it off.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
// These are plain futexes, which still work in the child of a `fork`.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;
use tenrec_core::{Error, Result, Values, ensure, err};
use tenrec_ops::Attrs;

use super::dispatch::Task;
use super::placement::LocalDevice;
use super::{Callee, Handle, Handles, fork};
use crate::execute::Engine;

/// How long the thread waits for more work before it ends.
const LINGER: Duration = Duration::from_millis(200);

pub(super) struct Job {
    engine: Arc<Engine>,
    callee: Callee,
    attrs: Attrs,
    local: LocalDevice,
    inputs: SmallVec<[Handle; 4]>,
    outputs: Handles,
}

impl Job {
    pub fn new(task: Task<'_>, inputs: SmallVec<[Handle; 4]>, outputs: Handles) -> Job {
        let Task { engine, callee, attrs, local } = task;
        Job {
            engine: engine.clone(),
            callee: callee.clone(),
            attrs: attrs.clone(),
            local,
            inputs,
            outputs,
        }
    }

    fn compute(&mut self) -> Result<Values> {
        let Job { engine, callee, attrs, local, inputs, outputs } = self;
        let run =
            || Task { engine, callee, attrs, local: *local }.compute(std::mem::take(inputs)).wait();
        let panicked = |_| Err(err!(Internal, "a bug in Tenrec stopped {}", callee.name()));
        let values = panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(panicked)?;
        let as_foreseen = values.iter().map(|x| x.dtype()).eq(outputs.iter().map(Handle::dtype));
        ensure!(as_foreseen, "{} did not return the types that it declares", callee.name());
        Ok(values)
    }
}

#[derive(Default)]
pub(super) struct State {
    jobs: VecDeque<Job>,
    /// The jobs that are waiting or running.
    unfinished: usize,
    error: Option<Error>,
    /// Whether some thread is working off the jobs, or ready to.
    pub is_served: bool,
}

pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_progressed: Condvar,
    /// Idle and without an error, readable without the lock.
    is_clear: AtomicBool,
    limit: usize,
}

pub(super) type Locked<'a> = MutexGuard<'a, State>;

impl Queue {
    pub fn new(limit: usize) -> Arc<Queue> {
        let (state, has_work, has_progressed) = Default::default();
        let queue =
            Arc::new(Queue { state, has_work, has_progressed, is_clear: true.into(), limit });
        fork::watch(&queue);
        queue
    }

    /// Whether an op may run now without overtaking another.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.is_clear.load(Ordering::Acquire)
    }

    pub fn lock(&self) -> Locked<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, state: &State) {
        self.is_clear.store(state.unfinished == 0 && state.error.is_none(), Ordering::Release);
    }

    /// Starts a thread if there is none. If none can be had, the caller does the work.
    pub fn push(self: &Arc<Self>, job: Job) -> Result<()> {
        let _no_fork = fork::postpone();
        let mut state = self.wait_until(|state| state.unfinished < self.limit);
        if let Some(error) = &state.error {
            return Err(error.clone().within("an earlier op failed"));
        }
        state.jobs.push_back(job);
        state.unfinished += 1;
        self.publish(&state);
        if std::mem::replace(&mut state.is_served, true) {
            drop(state);
            self.has_work.notify_one();
            return Ok(());
        }
        let queue = self.clone();
        if thread::Builder::new().name("tenrec-eager".into()).spawn(move || queue.serve()).is_err()
        {
            self.work_off(state).is_served = false;
        }
        Ok(())
    }

    pub fn fail(&self, error: Error) {
        let mut state = self.lock();
        state.error.get_or_insert(error);
        self.publish(&state);
    }

    /// The ops behind a failed one are poisoned first: they must not run as if nothing happened.
    pub fn clear_error(&self) {
        let mut state = self.wait_until(|state| state.error.is_none() || state.unfinished == 0);
        state.error = None;
        self.publish(&state);
    }

    pub fn wait(&self) -> Result<()> {
        self.wait_until(|state| state.unfinished == 0).error.clone().map_or(Ok(()), Err)
    }

    /// Waits until a job has made `look` find something.
    pub fn wait_for<T>(&self, look: impl Fn() -> Option<T>) -> T {
        let mut state = self.lock();
        loop {
            if let Some(found) = look() {
                return found;
            }
            state = self.has_progressed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn wait_until(&self, is_done: impl Fn(&State) -> bool) -> Locked<'_> {
        let woken = self.has_progressed.wait_while(self.lock(), |state| !is_done(state));
        woken.unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        crate::device::losses::mark_executor_thread();
        let mut state = self.lock();
        while !state.jobs.is_empty() {
            state = self.work_off(state);
            let woken =
                self.has_work.wait_timeout_while(state, LINGER, |state| state.jobs.is_empty());
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.is_served = false;
    }

    fn work_off<'a>(&'a self, mut state: Locked<'a>) -> Locked<'a> {
        while let Some(job) = state.jobs.pop_front() {
            let earlier = state.error.clone();
            drop(state);
            self.finish(job, earlier);
            state = self.lock();
            state.unfinished -= 1;
            self.publish(&state);
            self.has_progressed.notify_all();
        }
        state
    }

    /// Runs outside the lock, because dropping a value may call a client's deallocator.
    fn finish(&self, mut job: Job, earlier: Option<Error>) {
        let values = earlier.map_or_else(|| job.compute(), Err);
        // First, so that whoever sees a poisoned handle also finds the executor failed.
        let values = values.inspect_err(|error| self.fail(error.clone()));
        job.local.settle(&job.outputs, values);
    }
}
