//! Bringing asynchronous executors to rest around a `fork`, whose child has none of their threads.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::queue::Queue;

type Queues = Vec<Weak<Queue>>;

/// Every queue of the process. A `fork` holds the lock for writing.
static QUEUES: RwLock<Queues> = RwLock::new(Vec::new());

pub(super) fn watch(queue: &Arc<Queue>) {
    #[cfg(unix)]
    handlers::install();
    let mut queues = QUEUES.write().unwrap_or_else(PoisonError::into_inner);
    queues.retain(|queue| queue.strong_count() > 0);
    queues.push(Arc::downgrade(queue));
}

/// Held while an op is being queued, so that a `fork` has only so many to wait for.
pub(super) fn postpone() -> RwLockReadGuard<'static, Queues> {
    QUEUES.read().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(unix)]
mod handlers {
    use std::cell::Cell;
    use std::sync::{Once, RwLockWriteGuard};

    use super::*;
    use crate::eager::queue::Locked;

    /// The fields are dropped in this order, so each lock goes before its queue.
    struct HeldLocks {
        states: Vec<Locked<'static>>,
        _queues: Vec<Arc<Queue>>,
        _list: RwLockWriteGuard<'static, Queues>,
    }

    thread_local! {
        static HELD: Cell<Option<HeldLocks>> = const { Cell::new(None) };
    }

    pub fn install() {
        type Handler = Option<extern "C" fn()>;
        // SAFETY: this is the POSIX signature, and the call only stores its three functions.
        unsafe extern "C" {
            safe fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> i32;
        }
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| _ = pthread_atfork(Some(before), Some(in_parent), Some(in_child)));
    }

    extern "C" fn before() {
        let list = QUEUES.write().unwrap_or_else(PoisonError::into_inner);
        let queues: Vec<_> = list.iter().filter_map(Weak::upgrade).collect();
        // All finish before any is locked, because an op may wait for one of another queue.
        queues.iter().for_each(|queue| _ = queue.wait());
        // SAFETY: the `HeldLocks` keeps each queue alive for longer than its lock.
        let states = queues.iter().map(|queue| unsafe { &*Arc::as_ptr(queue) }.lock()).collect();
        _ = HELD
            .try_with(|held| held.set(Some(HeldLocks { states, _queues: queues, _list: list })));
    }

    extern "C" fn in_parent() {
        _ = HELD.try_with(Cell::take);
    }

    extern "C" fn in_child() {
        if let Ok(Some(mut held)) = HELD.try_with(Cell::take) {
            held.states.iter_mut().for_each(|state| state.is_served = false);
        }
    }
}
