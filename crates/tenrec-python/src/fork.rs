//! Bringing the runtime to rest for a `fork`. A lock that another thread held would stay locked in
//! the child, so a fork waits for the work of other threads, and new work waits for the fork.
//!
//! The counts change only under the GIL.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use pyo3::prelude::*;
use tenrec::{Context, internal};
use tenrec_core::{Result, ensure};

/// The calls that are under way, and the forks that wait for them.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static HAS_USED_GPU: AtomicBool = AtomicBool::new(false);
static HAS_PARENTS_GPU: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// This thread's share of [`CALLS`]. A callback may call again.
    static OWN_CALLS: Cell<usize> = const { Cell::new(0) };
    static IS_CALLED_BACK: Cell<bool> = const { Cell::new(false) };
}

/// A call into the runtime.
pub struct Inside(());

pub fn enter(py: Python<'_>) -> Inside {
    // A callback's own call must go on, since the fork waits for the call around it.
    while FORKS.load(Relaxed) > 0 && !is_inside() && !IS_CALLED_BACK.get() {
        pause(py);
    }
    CALLS.fetch_add(1, Relaxed);
    OWN_CALLS.set(OWN_CALLS.get() + 1);
    Inside(())
}

impl Drop for Inside {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
        OWN_CALLS.set(OWN_CALLS.get() - 1);
    }
}

/// Calls Python from inside some call, on its own thread or on one that helps it.
pub fn call_back<T>(callback: impl FnOnce(Python<'_>) -> T) -> Option<T> {
    let outer = IS_CALLED_BACK.replace(true);
    let result = Python::try_attach(callback);
    IS_CALLED_BACK.set(outer);
    result
}

/// Whether this thread has called into the runtime, and is not just helping one that has.
pub fn is_inside() -> bool {
    OWN_CALLS.get() > 0
}

fn pause(py: Python<'_>) {
    py.detach(|| std::thread::sleep(Duration::from_millis(1)));
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) -> PyResult<()> {
    FORKS.fetch_add(1, Relaxed);
    // A callback that forks would wait for the call that waits for it.
    while CALLS.load(Relaxed) > 0 && !is_inside() && !IS_CALLED_BACK.get() {
        pause(py);
        py.check_signals()?;
    }
    Ok(())
}

#[pyfunction]
pub fn after_fork(is_child: bool) {
    if is_child {
        FORKS.store(0, Relaxed);
        CALLS.store(OWN_CALLS.get(), Relaxed);
        HAS_PARENTS_GPU.store(HAS_USED_GPU.load(Relaxed), Relaxed);
    } else {
        FORKS.fetch_sub(1, Relaxed);
    }
}

/// Whether work may hang in a forked child, as that of a GPU's driver does without its threads.
#[derive(Clone, Copy)]
pub struct Placement {
    is_on_gpu: bool,
}

impl Placement {
    pub fn of(context: &Context) -> Result<Placement> {
        let placement = Placement::on(internal::engine(context).default_device_name()?);
        placement.check().map(|()| placement)
    }

    /// Notes that the device's driver is in use.
    pub fn on(device: &str) -> Placement {
        let is_on_gpu = !device.contains("CPU:");
        HAS_USED_GPU.fetch_or(is_on_gpu, Relaxed);
        Placement { is_on_gpu }
    }

    pub fn check(self) -> Result<()> {
        ensure!(
            !(self.is_on_gpu && HAS_PARENTS_GPU.load(Relaxed)),
            FailedPrecondition,
            "a GPU cannot be used after a fork if the parent used or listed one: start the process \
             with multiprocessing's 'spawn' method"
        );
        Ok(())
    }
}
