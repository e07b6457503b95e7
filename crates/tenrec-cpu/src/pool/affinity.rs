//! Keeping a worker off the core of the thread that it helps.
//!
//! Linux may start or wake a thread on the core that asked for it, and some kernels pack virtual
//! cores on purpose. The two then take turns for many milliseconds while another core idles.

use std::time::{Duration, Instant};

/// A worker that serves callers on several cores would otherwise do little but move.
const PAUSE: Duration = Duration::from_millis(5);

type Cores = [u64; 16];

/// The affinity of one worker. It never goes beyond what the process has allowed it.
#[derive(Default)]
pub(crate) struct Affinity {
    allowed: Cores,
    /// The latest that was set here. Any other is the process's new wish.
    chosen: Cores,
    moved: Option<Instant>,
}

impl Affinity {
    /// Moves this thread if it runs on `core`, and keeps it away from there.
    pub(crate) fn avoid(&mut self, core: usize) {
        if current_core() != Some(core) || self.moved.is_some_and(|then| then.elapsed() < PAUSE) {
            return;
        }
        self.moved = Some(Instant::now());
        let Some(current) = system::get() else { return };
        if current != self.chosen {
            self.allowed = current;
        }
        self.chosen = self.allowed;
        if let Some(word) = self.chosen.get_mut(core / 64) {
            *word &= !(1 << (core % 64));
        }
        if !system::set(&self.chosen) {
            self.chosen = current;
        }
    }
}

/// The logical cores that this thread may run on.
pub(super) fn allowed_cores() -> Option<Vec<usize>> {
    let cores = system::get()?;
    Some((0..64 * cores.len()).filter(|core| cores[core / 64] >> (core % 64) & 1 == 1).collect())
}

pub(crate) use system::current_core;

#[cfg(target_os = "linux")]
mod system {
    use super::Cores;

    unsafe extern "C" {
        safe fn sched_getcpu() -> i32;
        fn sched_getaffinity(thread: i32, size: usize, cores: *mut Cores) -> i32;
        fn sched_setaffinity(thread: i32, size: usize, cores: *const Cores) -> i32;
    }

    #[inline]
    pub(crate) fn current_core() -> Option<usize> {
        sched_getcpu().try_into().ok()
    }

    pub(super) fn get() -> Option<Cores> {
        let mut cores = Cores::default();
        // SAFETY: the size is that of `cores`.
        (unsafe { sched_getaffinity(0, size_of::<Cores>(), &raw mut cores) } == 0).then_some(cores)
    }

    /// An empty set is refused.
    pub(super) fn set(cores: &Cores) -> bool {
        // SAFETY: the size is that of `cores`.
        unsafe { sched_setaffinity(0, size_of::<Cores>(), cores) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::Cores;

    pub(crate) fn current_core() -> Option<usize> {
        None
    }

    pub(super) fn get() -> Option<Cores> {
        None
    }

    pub(super) fn set(_: &Cores) -> bool {
        false
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn count(cores: Cores) -> u32 {
        cores.iter().map(|word| word.count_ones()).sum()
    }

    #[test]
    fn a_worker_gives_up_one_core_at_a_time_and_never_its_last() {
        let worker = || {
            let (all, mut affinity) = (count(system::get().unwrap()), Affinity::default());
            for _ in 0..3 {
                affinity.moved = None;
                let mut core = 0;
                while affinity.moved.is_none() {
                    core = current_core().unwrap();
                    affinity.avoid(core);
                }
                assert_eq!(count(system::get().unwrap()), (all - 1).max(1));
                assert_eq!(current_core() == Some(core), all == 1);
            }
        };
        std::thread::spawn(worker).join().unwrap();
    }
}
