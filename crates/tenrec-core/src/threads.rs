//! Spreading the work of a host function over the CPU's threads.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::{Buffer, Device, Element, HostBuffer, Result, Shape, Value};

/// The most parts of one job.
const MAX_PARTS: usize = 32;
/// The work that is worth a part of its own, in nanoseconds.
const GRAIN: usize = 8_000;

/// The threads of a CPU device. The default is the caller's thread alone.
///
/// A job is cut by its size and never by the number of threads, so results do not depend on that.
/// Of several errors, that of the first part is returned.
#[derive(Clone, Copy, Default)]
pub struct Threads<'a>(Option<&'a dyn Device>);

impl<'a> Threads<'a> {
    pub fn of(cpu: &'a dyn Device) -> Threads<'a> {
        Threads(Some(cpu))
    }

    /// Cuts `0..len` into ranges, for work that takes one thread roughly `nanoseconds` in all.
    pub fn ranges(len: usize, nanoseconds: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        let parts = 1 << (nanoseconds / GRAIN).min(len).clamp(1, MAX_PARTS).ilog2();
        let start = move |part: usize| len / parts * part + len % parts * part / parts;
        (0..parts).map(move |part| start(part)..start(part + 1))
    }

    /// What `task` makes of each of `parts`, in order.
    pub fn map<P: Send, R: Send>(
        self,
        parts: impl IntoIterator<Item = P>,
        task: &(dyn Fn(P) -> Result<R> + Sync),
    ) -> Result<Vec<R>> {
        let slots: Vec<_> = parts.into_iter().map(|part| Mutex::new((Some(part), None))).collect();
        self.run(slots.len(), &|index| {
            let mut slot = slots[index].lock().unwrap_or_else(PoisonError::into_inner);
            slot.1 = slot.0.take().map(task);
        });
        slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
    }

    /// Cuts `items` into runs of whole rows of `width`, and calls `task` with the number of each
    /// run's first row. One thread would take roughly `nanoseconds` for all of them.
    pub fn for_rows<T: Send>(
        self,
        mut items: &mut [T],
        width: usize,
        nanoseconds: usize,
        task: &(dyn Fn(usize, &mut [T]) -> Result<()> + Sync),
    ) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        if nanoseconds < 2 * GRAIN {
            return task(0, items);
        }
        let ranges = Threads::ranges(items.len().div_ceil(width), nanoseconds);
        let runs = ranges.filter_map(|rows| {
            let len = items.len().min(rows.len() * width);
            Some((rows.start, items.split_off_mut(..len)?))
        });
        self.map(runs, &|(first, run)| task(first, run)).map(drop)
    }

    /// A new value, whose rows are written as in [`for_rows`](Self::for_rows). Each run starts as
    /// zeros, which its own thread has just written.
    pub fn make<T: Element>(
        self,
        shape: impl Into<Shape>,
        width: usize,
        nanoseconds: usize,
        task: &(dyn Fn(usize, &mut [T]) -> Result<()> + Sync),
    ) -> Result<Value> {
        let shape = shape.into();
        let count = shape.checked_count()?;
        // SAFETY: the runs cover the buffer, and each is written before anything reads it.
        let (buffer, items) = unsafe {
            let buffer = HostBuffer::uninit(count.saturating_mul(size_of::<T>()))?;
            let items = std::slice::from_raw_parts_mut(buffer.as_ptr().cast(), count);
            (buffer, items)
        };
        self.for_rows(items, width, nanoseconds, &|first, run: &mut [MaybeUninit<T>]| {
            run.fill(MaybeUninit::zeroed());
            // SAFETY: zeros are valid elements.
            task(first, unsafe { run.assume_init_mut() })
        })?;
        Value::from_buffer(T::DTYPE, shape, Buffer::Host(buffer))
    }

    fn run(self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match self.0 {
            Some(cpu) if tasks > 1 => cpu.side_by_side(tasks, task),
            _ => (0..tasks).for_each(task),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ensure;

    #[test]
    fn rows_are_covered_once_and_the_first_error_wins() {
        let mut items = [0; 100];
        let number = |first: usize, run: &mut [usize]| {
            run.iter_mut().zip(3 * first..).for_each(|(item, at)| *item += at);
            ensure!(first < 10, "row {first}");
            Ok(())
        };
        let error = Threads::default().for_rows(&mut items, 3, 4 * GRAIN, &number).unwrap_err();
        assert_eq!((items.to_vec(), error.to_string()), (Vec::from_iter(0..100), "row 17".into()));
    }
}
