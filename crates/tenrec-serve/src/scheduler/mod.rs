//! Bounded queues of tasks, and the threads that run them.
//!
//! Each signature has a queue, and the queues take turns. A batch is formed only when a thread is
//! free for it, so batches grow with the load.

mod batch;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenrec::Cancellation;
use tenrec_cluster::net::STACK_SIZE;
use tenrec_core::{Device, Result, Value, ensure, err};
use tenrec_cpu::Cpu;
use tokio::sync::oneshot;

use crate::metrics::Metrics;
use crate::servable::{Method, Task};

/// About the CPU time that the network takes for one request.
const NETWORK_TIME: Duration = Duration::from_micros(50);

/// How long a batch may wait for a busy thread, where another would only slow the network down.
const PATIENCE: Duration = Duration::from_millis(1);

struct Job {
    task: Task,
    /// Unless it has to run alone.
    rows: Option<usize>,
    arrived: Instant,
    cancellation: Cancellation,
    reply: oneshot::Sender<Result<Vec<Value>>>,
}

/// It is never empty.
struct Queue {
    method: Arc<Method>,
    jobs: VecDeque<Job>,
    /// The sum of the jobs' weights.
    weight: usize,
}

pub struct Scheduler {
    queues: Mutex<VecDeque<Queue>>,
    work: Condvar,
    /// A runner's share of the cores while one of them is busy, while two are, and so on.
    shares: Vec<Cpu>,
    busy: AtomicUsize,
    network_threads: usize,
    /// Whether the last run took less time for each request than the network does.
    is_network_bound: AtomicBool,
    metrics: Arc<Metrics>,
}

impl Job {
    fn weight(&self) -> usize {
        self.rows.unwrap_or(1)
    }
}

impl Queue {
    /// When the first job's batch stops waiting for more, unless it need not wait.
    fn due(&self, patience: Duration) -> Option<Instant> {
        let (batching, first) = (self.method.batching.as_ref()?, self.jobs.front()?);
        let may_grow = first.rows.is_some() && self.weight < batching.max_rows;
        may_grow.then(|| first.arrived + batching.timeout.max(patience))
    }

    /// The first job, and those that can run with it.
    fn take_batch(&mut self) -> Vec<Job> {
        /// How many jobs of other shapes are looked past.
        const MAX_SKIPPED: usize = 256;
        let mut jobs = Vec::from_iter(self.jobs.pop_front());
        let (mut rows, mut skipped) = (jobs[0].weight(), 0);
        let max_rows = self.method.batching.as_ref().map_or(0, |it| it.max_rows);
        while rows < max_rows
            && skipped < MAX_SKIPPED
            && let Some(next) = self.jobs.get(skipped)
        {
            if rows + next.weight() <= max_rows && batch::go_together(&jobs[0], next) {
                rows += next.weight();
                jobs.extend(self.jobs.remove(skipped));
            } else {
                skipped += 1;
            }
        }
        self.weight -= rows;
        jobs
    }
}

/// Stops a job for which nobody waits any more.
struct Waiting<'a>(&'a Scheduler, Option<Cancellation>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(cancellation) = &self.1 else { return };
        cancellation.cancel();
        self.0.queues.lock().retain_mut(|queue| {
            if let Some(at) = queue.jobs.iter().position(|job| job.cancellation.is_cancelled()) {
                queue.weight -= queue.jobs.remove(at).map_or(0, |job| job.weight());
            }
            !queue.jobs.is_empty()
        });
    }
}

impl Scheduler {
    /// The threads last as long as the process.
    pub fn start(
        runners: usize,
        network_threads: usize,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Scheduler>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let shares = (1..=runners).map(|busy| Cpu::new(Some(cores / busy))).collect();
        let (queues, work, busy, is_network_bound) = Default::default();
        let scheduler = Arc::new(Scheduler {
            queues,
            work,
            shares,
            busy,
            network_threads,
            is_network_bound,
            metrics,
        });
        for _ in 0..runners {
            let scheduler = scheduler.clone();
            let thread = std::thread::Builder::new().name("tenrec-run".into());
            thread.stack_size(STACK_SIZE).spawn(move || {
                loop {
                    scheduler.run_next();
                }
            })?;
        }
        Ok(scheduler)
    }

    /// Dropping the future cancels the task.
    pub async fn run(&self, task: Task) -> Result<Vec<Value>> {
        let ((reply, outcome), cancellation) = (oneshot::channel(), Cancellation::new());
        let (rows, arrived) = (batch::rows(&task), Instant::now());
        self.push(Job { task, rows, arrived, cancellation: cancellation.clone(), reply })?;
        let mut waiting = Waiting(self, Some(cancellation));
        let outcome = outcome.await;
        waiting.1 = None;
        outcome.map_err(|_| err!(Internal, "a bug in Tenrec lost the request"))?
    }

    /// How many requests wait.
    pub fn queued(&self) -> usize {
        self.queues.lock().iter().map(|queue| queue.jobs.len()).sum()
    }

    fn push(&self, job: Job) -> Result<()> {
        let (mut queues, weight) = (self.queues.lock(), job.weight());
        match queues.iter_mut().find(|queue| Arc::ptr_eq(&queue.method, &job.task.method)) {
            Some(queue) => {
                let has_room = queue.weight + weight <= queue.method.max_queued;
                ensure!(
                    has_room,
                    Unavailable,
                    "the server is overloaded: the model's queue is full"
                );
                queue.weight += weight;
                queue.jobs.push_back(job);
                // A thread watches the queue's time already.
                if queue.due(Duration::ZERO).is_some() {
                    return Ok(());
                }
            }
            None => queues.push_back(Queue {
                method: job.task.method.clone(),
                jobs: [job].into(),
                weight,
            }),
        }
        drop(queues);
        self.work.notify_one();
        Ok(())
    }

    /// Alone, a run spreads over all cores. Under load that would only add threads that wait, and
    /// a busy network counts as load.
    fn run_next(&self) {
        let (jobs, left) = self.next_batch();
        let (count, started) = (jobs.len() as u32, Instant::now());
        let network = usize::from(count > 1 && self.is_network_bound.load(Relaxed));
        let (others, jobs) = (self.busy.load(Relaxed) - 1 + left + network, Mutex::new(jobs));
        let share = &self.shares[others.min(self.shares.len() - 1)];
        share.side_by_side(1, &|_| batch::run(std::mem::take(&mut jobs.lock()), &self.metrics));
        self.busy.fetch_sub(1, Relaxed);
        self.is_network_bound.store(started.elapsed() < NETWORK_TIME * count, Relaxed);
    }

    /// With the number of jobs that still wait. The thread counts as busy from here on.
    fn next_batch(&self) -> (Vec<Job>, usize) {
        let mut queues = self.queues.lock();
        loop {
            let now = Instant::now();
            let is_crowded = self.is_network_bound.load(Relaxed)
                && self.busy.load(Relaxed) >= self.network_threads;
            let due = |queue: &Queue| queue.due(if is_crowded { PATIENCE } else { Duration::ZERO });
            let ready = queues.iter().position(|queue| due(queue).is_none_or(|due| due <= now));
            if let Some(mut queue) = ready.and_then(|at| queues.remove(at)) {
                let jobs = queue.take_batch();
                self.busy.fetch_add(1, Relaxed);
                if !queue.jobs.is_empty() {
                    queues.push_back(queue);
                }
                let left = queues.iter().map(|queue| queue.jobs.len()).sum();
                drop(queues);
                // This thread may have been the only one that watched their time.
                if left > 0 {
                    self.work.notify_one();
                }
                return (jobs, left);
            }
            match queues.iter().filter_map(due).min() {
                Some(due) => _ = self.work.wait_until(&mut queues, due),
                None => self.work.wait(&mut queues),
            }
        }
    }
}
