//! Dividing the cores among the threads that call the pool at the same time.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A caller that was seen this recently still counts: it is most likely between two kernels.
const MEMORY: Duration = Duration::from_millis(2);

/// A bit for each caller that is inside a job.
static TAKEN: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A caller returns to its seat, and so to the workers whose caches hold its data.
    static USUAL: Cell<u64> = const { Cell::new(1) };
    /// The other callers that this one has met, and since when.
    static MET: Cell<Option<(u64, Instant)>> = const { Cell::new(None) };
}

/// A caller's claim, for as long as its job lasts.
pub(super) struct Seat {
    /// Zero if all were taken.
    own: u64,
    others: u64,
}

impl Seat {
    pub(super) fn take() -> Seat {
        let mut own = USUAL.get();
        let mut others = TAKEN.fetch_or(own, Relaxed);
        while others & own != 0 {
            own = !others & others.wrapping_add(1);
            others = TAKEN.fetch_or(own, Relaxed);
        }
        USUAL.set(own.max(1));
        let recent = MET.get().filter(|(_, since)| since.elapsed() < MEMORY);
        MET.set(match recent {
            Some((met, since)) => Some((met | others, since)),
            None => (others != 0).then(|| (others, Instant::now())),
        });
        Seat { own, others: (others | recent.map_or(0, |(met, _)| met)) & !own }
    }

    /// This caller's part of `cores`. It is empty if there are too many callers for each to have one.
    pub(super) fn part_of(&self, cores: usize) -> Range<usize> {
        let callers = self.others.count_ones() as usize + 1;
        let before = (self.others & self.own.wrapping_sub(1)).count_ones() as usize;
        cores * before / callers..cores * (before + 1) / callers
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        TAKEN.fetch_and(!self.own, Relaxed);
    }
}

/// For a forked child, in which no other caller exists.
#[cfg(unix)]
pub(super) fn clear() {
    TAKEN.store(0, Relaxed);
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use super::*;

    fn parts(seats: &[u64], cores: usize) -> Vec<Range<usize>> {
        let all: u64 = seats.iter().sum();
        let part = |&own: &u64| ManuallyDrop::new(Seat { own, others: all - own }).part_of(cores);
        seats.iter().map(part).collect()
    }

    #[test]
    fn callers_get_equal_parts_that_do_not_overlap() {
        assert_eq!(parts(&[8], 64).pop(), Some(0..64));
        assert_eq!(parts(&[1, 4, 1 << 63], 64), [0..21, 21..42, 42..64]);
        assert!(parts(&[1, 2, 4, 8, 16], 4).iter().all(|part| part.len() <= 1));
    }

    #[test]
    fn no_two_callers_have_one_seat() {
        let seats = [(); 5].map(|()| Seat::take());
        let taken = Vec::from_iter(seats.iter().map(|seat| seat.own).filter(|&own| own != 0));
        assert_eq!(taken.iter().fold(0, |all, own| all | own).count_ones() as usize, taken.len());
    }
}
