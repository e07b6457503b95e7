//! The process's one thread pool, built for jobs that last only microseconds.
//!
//! Each worker has a mailbox. A caller offers its job to idle workers, starts on it at once, and
//! at the end takes back the offers that nobody picked up. So it waits only for tasks that are
//! running, and missing threads need no special care. Workers pass the offer on in the same way.
//!
//! There is a *slot* for each core. Callers [divide](seats) the slots among themselves. Each fills
//! the first of its own, and has the workers of the others as its team.

mod affinity;
mod cores;
mod seats;

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use tenrec_core::FlushDenormals;

use self::affinity::{Affinity, current_core};
pub(crate) use self::cores::cores;
use self::seats::Seat;

/// The most threads in one job, the caller included.
pub(crate) const MAX_THREADS: usize = match (IS_WASM, cfg!(target_feature = "atomics")) {
    (false, _) => 256,
    (true, true) => 16,
    (true, false) => 1,
};

/// There is no clock there, and only the host can start threads.
const IS_WASM: bool = cfg!(target_family = "wasm");

/// How long a thread spins before it sleeps: enough to bridge the serial steps of a model.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// How many workers one thread offers a job to. Two levels reach 72.
const FAN_OUT: usize = 8;

/// Set in a mailbox's pointer while its worker is inside the job.
const TAKEN: usize = 1;

/// The unclaimed tasks of one thread: the first in the low half, and the end in the high half.
#[repr(align(64))]
struct TaskRange(AtomicU64);

impl TaskRange {
    /// Owners claim from the front and thieves from the back, so both walk through neighbours.
    fn claim(&self, own: bool) -> Option<usize> {
        let shrink = |span: u64| {
            ((span as u32) < (span >> 32) as u32)
                .then(|| if own { span + 1 } else { span - (1 << 32) })
        };
        let span = self.0.fetch_update(Relaxed, Relaxed, shrink).ok()?;
        Some(if own { span as u32 } else { (span >> 32) as u32 - 1 } as usize)
    }
}

/// Consecutive slots, of which the first is that of the thread itself.
#[derive(Clone, Copy)]
struct Team {
    first: usize,
    size: usize,
}

thread_local! {
    /// Set while this thread is inside a job, for the jobs that it starts there.
    static TEAM: Cell<Option<Team>> = const { Cell::new(None) };
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    ranges: &'a [TaskRange],
    /// That of the caller's tasks. Each further thread has the next of the same size.
    team: Team,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Takes part as the thread in `slot`, until it and its helpers have nothing left to do.
    fn join(&self, slot: usize) {
        let (Team { first, size }, address) = (self.team, (&raw const *self).cast_mut().cast());
        let rank = (slot - first) / size;
        let helpers = (rank * FAN_OUT + 1..self.ranges.len()).take(FAN_OUT);
        let slots = helpers.map(|rank| first + rank * size);
        slots.clone().for_each(|slot| WORKERS[slot].offer(address, slot));
        let outer = TEAM.replace(Some(Team { first: slot, size }));
        self.work(rank);
        TEAM.set(outer);
        slots.for_each(|slot| WORKERS[slot].withdraw(address));
    }

    /// Runs the range of thread `rank`, and then what the others have not reached.
    fn work(&self, rank: usize) {
        let (before, after) = self.ranges.split_at(rank);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for (turn, range) in after.iter().chain(before).enumerate() {
                while let Some(index) = range.claim(turn == 0) {
                    (self.task)(index);
                }
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

#[repr(align(128))]
struct Worker {
    /// Null when idle, a [`Job`] on offer, or one that is [`TAKEN`].
    mailbox: AtomicPtr<()>,
    started: AtomicBool,
    /// Where the latest offer came from.
    callers_core: AtomicUsize,
    /// The worker's leaked handle while it sleeps.
    sleeper: AtomicPtr<Thread>,
}

static WORKERS: [Worker; MAX_THREADS] = [const {
    Worker {
        mailbox: AtomicPtr::new(null_mut()),
        started: AtomicBool::new(false),
        callers_core: AtomicUsize::new(usize::MAX),
        sleeper: AtomicPtr::new(null_mut()),
    }
}; MAX_THREADS];

impl Worker {
    /// A worker that is still busy for another caller is left alone.
    fn offer(&'static self, job: *mut (), slot: usize) {
        if self.mailbox.compare_exchange(null_mut(), job, SeqCst, Relaxed).is_err() {
            return;
        }
        self.callers_core.store(current_core().unwrap_or(usize::MAX), Relaxed);
        if !self.sleeper.load(SeqCst).is_null() {
            // SAFETY: handles are never freed.
            if let Some(thread) = unsafe { self.sleeper.swap(null_mut(), AcqRel).as_ref() } {
                thread.unpark();
            }
        } else if !IS_WASM && !self.started.load(Relaxed) && !self.started.swap(true, Relaxed) {
            // If the system refuses a thread, callers do its share.
            drop(thread::Builder::new().name("tenrec-cpu".into()).spawn(move || self.serve(slot)));
        }
    }

    /// Returns once the worker is outside `job` for good.
    fn withdraw(&self, job: *mut ()) {
        let offered = self.mailbox.load(Acquire) == job;
        if offered && self.mailbox.compare_exchange(job, null_mut(), Relaxed, Acquire).is_ok() {
            return;
        }
        while !spin_until(|| self.mailbox.load(Acquire).addr() != job.addr() | TAKEN) {
            assert!(!(IS_WASM && HAS_LOST_A_WORKER.load(Relaxed)), "a worker thread has crashed");
            thread::sleep(SPIN_TIME / 10);
        }
    }

    fn serve(&self, slot: usize) {
        let handle = Box::into_raw(Box::new(thread::current()));
        let _mode = FlushDenormals::enter();
        let mut affinity = Affinity::default();
        loop {
            if !spin_until(|| !self.mailbox.load(Relaxed).is_null()) {
                self.sleeper.store(handle, SeqCst);
                if self.mailbox.load(SeqCst).is_null() {
                    thread::park();
                }
                self.sleeper.store(null_mut(), Relaxed);
            }
            affinity.avoid(self.callers_core.load(Relaxed));
            let job = self.mailbox.load(Relaxed);
            let taken = job.map_addr(|address| address | TAKEN);
            if !job.is_null() && self.mailbox.compare_exchange(job, taken, Acquire, Relaxed).is_ok()
            {
                // SAFETY: the caller keeps the job alive until the mailbox is emptied.
                unsafe { &*job.cast::<Job<'_>>() }.join(slot);
                self.mailbox.store(null_mut(), Release);
            }
        }
    }
}

/// Makes this thread the worker of `slot`, from 1 on, for good. Until then callers do its share.
#[cfg(target_feature = "atomics")]
pub fn serve(slot: usize) {
    WORKERS[slot].serve(slot);
}

/// Says that [`serve`] has trapped, so that a caller fails and does not wait for ever.
#[cfg(target_feature = "atomics")]
pub fn lose_worker() {
    HAS_LOST_A_WORKER.store(true, Relaxed);
}

static HAS_LOST_A_WORKER: AtomicBool = AtomicBool::new(false);

/// Whether `ready` came true within [`SPIN_TIME`].
fn spin_until(ready: impl Fn() -> bool) -> bool {
    if IS_WASM {
        // A turn takes about a nanosecond.
        return (0..SPIN_TIME.as_nanos() as u32).any(|_| ready());
    }
    let mut start = None;
    loop {
        for _ in 0..1024 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return false;
        }
        // The thread that we wait for may need this very core.
        thread::yield_now();
    }
}

/// A forked child has none of its parent's threads, and must start its own.
fn forget_workers_after_fork() {
    #[cfg(unix)]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            safe fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> i32;
        }
        extern "C" fn forget() {
            seats::clear();
            for worker in &WORKERS {
                worker.mailbox.store(null_mut(), Relaxed);
                worker.started.store(false, Relaxed);
                worker.sleeper.store(null_mut(), Relaxed);
            }
        }
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Relaxed) && !REGISTERED.swap(true, Relaxed) {
            pthread_atfork(None, None, Some(forget));
        }
    }
}

/// Calls `body` with the slots that this thread may use now: at least one, and at most `threads`.
fn with_team(threads: usize, body: impl FnOnce(Team)) {
    if let Some(team) = TEAM.get() {
        return body(Team { size: team.size.min(threads), ..team });
    }
    forget_workers_after_fork();
    let seat = Seat::take();
    let slots = seat.part_of(threads.max(cores()).min(MAX_THREADS));
    body(Team { first: slots.start, size: slots.len().clamp(1, threads) });
}

/// Runs the tasks on `threads` teams, of which `team` is the first.
fn start(team: Team, threads: usize, tasks: u32, task: &(dyn Fn(usize) + Sync)) {
    let first = |rank: usize| (u64::from(tasks) * rank as u64).div_ceil(threads as u64);
    let range = |rank| TaskRange(AtomicU64::new(first(rank) | first(rank + 1) << 32));
    let ranges: SmallVec<[TaskRange; 8]> = (0..threads).map(range).collect();
    let job = Job { task, ranges: &ranges, team, panic: Mutex::new(None) };
    job.join(team.first);
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        panic::resume_unwind(payload);
    }
}

/// Like [`run`], for long tasks that start jobs of their own. Those get no more than `threads`
/// together, and tasks that are left over for a last round get more each.
pub(crate) fn share(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    if threads <= 1 || tasks <= 1 || u32::try_from(tasks).is_err() {
        return (0..tasks).for_each(task);
    }
    with_team(threads, |team| {
        let whole_rounds = tasks - tasks % team.size;
        for range in [0..whole_rounds, whole_rounds..tasks].iter().filter(|it| !it.is_empty()) {
            let threads = team.size.min(range.len());
            let each = Team { size: team.size / threads, ..team };
            start(each, threads, range.len() as u32, &|index| task(range.start + index));
        }
    });
}

/// Calls `task` once for each index below `tasks`, on at most `threads` threads.
///
/// Thread `i` starts on the `i`th of `threads` equal runs of indices. So kernels that number their
/// tasks in the order of their data find that data in their own core's cache.
pub(crate) fn run(threads: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let is_alone = threads <= 1 || TEAM.get().is_some_and(|team| team.size == 1);
    match u32::try_from(tasks) {
        Ok(count @ 2..) if !is_alone => with_team(threads, |team| {
            start(Team { size: 1, ..team }, team.size.min(tasks), count, task);
        }),
        _ => (0..tasks).for_each(task),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    /// The threads that ran a job of slow tasks.
    fn participants(threads: usize) -> usize {
        let seen = Mutex::new(HashSet::new());
        run(threads, 20, &|_| {
            seen.lock().unwrap().insert(thread::current().id());
            thread::sleep(Duration::from_millis(1));
        });
        seen.into_inner().unwrap().len()
    }

    #[test]
    fn concurrent_and_nested_jobs_run_each_task_once() {
        let check = |threads| {
            for tasks in 0..100 {
                let counts: Vec<_> = (0..tasks * 3).map(|_| AtomicUsize::new(0)).collect();
                run(threads, tasks, &|outer| {
                    run(2, 3, &|inner| _ = counts[outer * 3 + inner].fetch_add(1, Relaxed));
                });
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (1..=4).for_each(|threads| _ = scope.spawn(move || check(threads))));
    }

    #[test]
    fn the_thread_limit_holds() {
        assert!((1..=3).all(|threads| participants(threads) <= threads));
    }

    #[test]
    fn tasks_that_share_the_threads_run_once_and_keep_to_their_share() {
        let counts: Vec<_> = (0..5).map(|_| AtomicUsize::new(0)).collect();
        share(2, 5, &|index| {
            counts[index].fetch_add(1, Relaxed);
            assert!(index == 4 || participants(2) == 1);
        });
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
        assert!(TEAM.get().is_none());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        let task = |index| {
            thread::sleep(Duration::from_millis(1));
            assert!(index != 15, "task 15");
        };
        let payload = panic::catch_unwind(|| run(2, 20, &task)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"task 15"));
        // Other tests may be calling too, and take their part.
        assert!((0..1000).any(|_| participants(4 * cores()) > 1));
    }

    #[test]
    fn an_offer_reaches_more_workers_than_one_thread_asks() {
        let task = |_| thread::sleep(Duration::from_millis(1));
        let threads = || {
            let seen = Mutex::new(HashSet::new());
            start(Team { first: 200, size: 2 }, 20, 400, &|index| {
                seen.lock().unwrap().insert(thread::current().id());
                run(2, 2, &|_| task(index));
            });
            seen.into_inner().unwrap().len()
        };
        assert!((0..100).any(|_| threads() > FAN_OUT + 1));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_forked_child_gets_workers_of_its_own() {
        unsafe extern "C" {
            safe fn fork() -> i32;
            safe fn _exit(status: i32) -> !;
            safe fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
        }
        participants(2);
        let child = fork();
        if child == 0 {
            _exit(i32::from(!(0..1000).any(|_| participants(2) == 2)));
        }
        let mut status = -1;
        assert_eq!((waitpid(child, &mut status, 0), status), (child, 0));
    }
}
