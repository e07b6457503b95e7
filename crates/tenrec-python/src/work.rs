//! The one door into the runtime: the GIL is released, signals are heard, and errors are raised.
//!
//! Work takes the GIL to hear signals and to call observers, perhaps under the runtime's locks. So
//! whatever may wait for those locks must come through here.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tenrec_core::{Cancellation, Error, Result, err};

use crate::fork;

/// How long Ctrl-C goes unheard. Listening waits for the GIL, which a busy thread keeps for 5 ms.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// After a kernel that was this quick, reading the clock for each of the next few would show.
const QUICK_KERNEL: Duration = Duration::from_micros(100);
const SKIPPED_CHECKS: u8 = 7;

thread_local! {
    /// What a signal handler or an observer raised during this thread's work.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    static CHECKS_TO_SKIP: Cell<u8> = const { Cell::new(0) };
    /// When the clock was last read, and when signals were last heard.
    static TIMES: Cell<Option<(Instant, Instant)>> = const { Cell::new(None) };
}

/// Does `work` without the GIL.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let _inside = fork::enter(py);
    let work = AssertUnwindSafe(|| Cancellation::polling(hear_signals).scope(work));
    let outcome = py.detach(|| panic::catch_unwind(work));
    if let Some(raised) = RAISED.take() {
        return Err(raised);
    }
    let panicked = |_| Err(err!(Internal, "a bug in Tenrec: standard error says where"));
    outcome.unwrap_or_else(panicked).map_err(exception)
}

/// Does `work` for at most `timeout` seconds.
pub fn timed<T>(timeout: Option<f64>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(seconds) = timeout else { return work() };
    tenrec_core::ensure!(!seconds.is_nan(), "the timeout is not a number");
    let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    Cancellation::after(timeout).scope(work)
}

/// The error that stops the work, after which its caller gets `raised` itself. From a thread that
/// only helps, the caller gets its message.
pub fn stop(raised: PyErr) -> Error {
    let error = err!(Aborted, "{raised}");
    if fork::is_inside() {
        RAISED.set(Some(raised));
    }
    error
}

fn hear_signals() -> Result<()> {
    let skipped = CHECKS_TO_SKIP.get();
    if skipped > 0 || !fork::is_inside() {
        CHECKS_TO_SKIP.set(skipped.saturating_sub(1));
        return Ok(());
    }
    let now = Instant::now();
    let (read, heard) = TIMES.get().unwrap_or((now, now));
    CHECKS_TO_SKIP.set(if now - read < QUICK_KERNEL { SKIPPED_CHECKS } else { 0 });
    let is_due = now - heard >= SIGNAL_INTERVAL;
    TIMES.set(Some((now, if is_due { now } else { heard })));
    let outcome = is_due.then(|| Python::try_attach(|py| py.check_signals().map_err(stop)));
    outcome.flatten().unwrap_or(Ok(()))
}

/// The exception of `tenrec.errors` that has the error's code.
#[cold]
pub fn exception(error: Error) -> PyErr {
    let arguments = (error.code() as i32, error.message());
    Python::attach(|py| {
        let made = py.import("tenrec.errors").and_then(|it| it.call_method1("_create", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
