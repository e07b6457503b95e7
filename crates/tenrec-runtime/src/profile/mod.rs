//! Where the time goes, and what did not run where it was placed.

mod fence;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fence::Fences;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tenrec_core::Precision;
use tenrec_graph::compile::Label;

use crate::device::Target;
use crate::listeners::{Attachment, Listeners};

/// Hears of each piece of work as it ends, on the thread that did it.
pub trait Timeline: Send + Sync {
    fn record(&self, span: &Span<'_>);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    Kernel,
    Compile,
}

pub struct Span<'a> {
    pub kind: SpanKind,
    /// The nodes that a kernel works for.
    pub nodes: &'a [Label],
    /// A kernel's primitive and geometry, or what is compiled.
    pub what: &'a str,
    pub device: &'a Target,
    pub started: Instant,
    pub elapsed: Duration,
}

/// The time of one step of a plan, or of one op that runs on the host.
#[derive(Clone, Debug)]
pub struct StepTime {
    /// The nodes that were fused into it.
    pub nodes: Vec<Label>,
    /// The primitive and its geometry, or `host`.
    pub kernel: String,
    pub runs: u64,
    pub total: Duration,
}

impl StepTime {
    /// What the kernel rounds its operands to, which its description ends with.
    pub fn precision(&self) -> Precision {
        self.kernel.rsplit_once(" in ").and_then(|(_, name)| name.parse().ok()).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Profile {
    is_on: AtomicBool,
    steps: Mutex<Steps>,
    timelines: Arc<Listeners<dyn Timeline>>,
    fences: Fences,
    fallbacks: Mutex<BTreeMap<&'static str, u64>>,
}

#[derive(Default)]
struct Steps {
    /// Positions in `times`, by the address of the step.
    seen: FxHashMap<usize, usize>,
    times: Vec<StepTime>,
}

impl Profile {
    /// Starts to time every step. It needs a clock, which plain wasm lacks, so there it does nothing.
    pub fn start(&self) {
        *self.steps.lock() = Steps::default();
        self.is_on.store(true, Ordering::Relaxed);
    }

    /// The steps since [`start`](Self::start), in the order in which they first ran.
    pub fn stop(&self) -> Vec<StepTime> {
        self.is_on.store(false, Ordering::Relaxed);
        std::mem::take(&mut *self.steps.lock()).times
    }

    /// Tells `timeline` of every kernel and compile. Like [`start`](Self::start), it needs a clock.
    pub fn listen(&self, timeline: Arc<dyn Timeline>) -> Attachment {
        self.timelines.attach(timeline)
    }

    /// How many steps of each op have run on the CPU because their device lacks the primitive.
    pub fn fallbacks(&self) -> BTreeMap<&'static str, u64> {
        self.fallbacks.lock().clone()
    }

    pub(crate) fn count_fallback(&self, op: &'static str) {
        *self.fallbacks.lock().entry(op).or_default() += 1;
    }

    #[inline]
    pub(crate) fn is_timing(&self) -> bool {
        let is_wanted = self.is_on.load(Ordering::Relaxed) || self.timelines.version() != 0;
        is_wanted && !cfg!(target_arch = "wasm32")
    }

    /// Does `work`, and books its time to `step` if anybody asks.
    #[inline]
    pub(crate) fn time<S, T>(
        &self,
        step: &S,
        device: &Target,
        describe: impl Fn() -> (Vec<Label>, String),
        work: impl FnOnce() -> T,
    ) -> T {
        let started = self.is_timing().then(|| self.when_idle(device));
        let result = work();
        if let Some(started) = started {
            self.book(std::ptr::from_ref(step).addr(), device, started, &describe);
        }
        result
    }

    /// Does `work`, which compiles a graph or a plan.
    pub(crate) fn compiling<T>(&self, what: &str, device: &Target, work: impl FnOnce() -> T) -> T {
        let started = self.is_timing().then(Instant::now);
        let result = work();
        if let Some(started) = started {
            // New steps may have the addresses of those that they replace.
            self.steps.lock().seen.clear();
            let (kind, elapsed) = (SpanKind::Compile, started.elapsed());
            self.announce(&Span { kind, nodes: &[], what, device, started, elapsed });
        }
        result
    }

    /// The time at which `device` has finished its work. If it fails, the run will say so.
    #[cold]
    fn when_idle(&self, device: &Target) -> Instant {
        if !device.uses_host_memory {
            _ = self.fences.wait(&device.device);
        }
        Instant::now()
    }

    #[cold]
    fn book(
        &self,
        step: usize,
        device: &Target,
        started: Instant,
        describe: &dyn Fn() -> (Vec<Label>, String),
    ) {
        let elapsed = self.when_idle(device) - started;
        if self.timelines.version() != 0 {
            let (kind, (nodes, what)) = (SpanKind::Kernel, &describe());
            self.announce(&Span { kind, nodes, what, device, started, elapsed });
        }
        if !self.is_on.load(Ordering::Relaxed) {
            return;
        }
        let Steps { seen, times } = &mut *self.steps.lock();
        let position = *seen.entry(step).or_insert_with(|| {
            let (nodes, kernel) = describe();
            times.push(StepTime { nodes, kernel, runs: 0, total: Duration::ZERO });
            times.len() - 1
        });
        times[position].runs += 1;
        times[position].total += elapsed;
    }

    fn announce(&self, span: &Span<'_>) {
        let (registrations, _) = self.timelines.registrations();
        registrations
            .iter()
            .filter_map(|registration| registration.listener())
            .for_each(|timeline| timeline.record(span));
    }
}
