//! Our context on one other task, and the queue of work for it.
//!
//! Callers queue items and go on. When one fails, so do those behind it, and the next call that
//! involves the task reports the error, once.

mod ids;
mod item;
mod journal;
mod pump;
mod recover;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use ids::OpIds;
pub(crate) use item::{Effect, Item, Origin, Slot, Stored, has_failed, run};
use parking_lot::{Condvar, Mutex, MutexGuard};
pub(crate) use recover::Recovery;
use rustc_hash::FxHashSet;
use tenrec_core::{Error, Result};
use tokio::sync::{Notify, SetOnce};

use crate::messages::Reply;
use crate::net::{self, Peer};

/// A caller that is this far ahead is held back. See [`Item::weight`].
const ROOM: usize = 256 << 20;
/// How many releases of small tensors may wait for other work to travel with.
const MAX_LAZY_RELEASES: usize = 256;

pub(crate) struct Link {
    pub peer: Arc<Peer>,
    /// Recovery makes a new context, so that nothing still on its way can reach it.
    context_id: AtomicU64,
    pub ids: Mutex<OpIds>,
    pub is_journaled: bool,
    /// The shared variables of which one handle is never released, for the journal to read them by.
    pub pinned: Mutex<FxHashSet<String>>,
    state: Mutex<State>,
    has_work: Notify,
    has_room: Condvar,
    /// Why its tensors are stale.
    closed: SetOnce<Error>,
}

#[derive(Default)]
struct State {
    unsent: VecDeque<Item>,
    sent: VecDeque<Item>,
    weight: usize,
    unreported: Option<Error>,
    /// Whether anything has been queued since the last barrier.
    is_dirty: bool,
}

impl Link {
    /// Sends keep-alives for a context that lasts `lease` seconds without, unless that is 0.
    pub fn open(
        peer: Arc<Peer>,
        context_id: u64,
        ids: OpIds,
        lease: i64,
        recovery: Option<Recovery>,
    ) -> Result<Arc<Link>> {
        let (pinned, state, has_work, has_room, closed) = Default::default();
        let (context_id, ids, is_journaled) =
            (context_id.into(), Mutex::new(ids), recovery.is_some());
        let link =
            Link { peer, context_id, ids, is_journaled, pinned, state, has_work, has_room, closed };
        let link = Arc::new(link);
        net::runtime()?.spawn(pump::run(link.clone(), lease, recovery));
        Ok(link)
    }

    pub fn context_id(&self) -> u64 {
        self.context_id.load(Relaxed)
    }

    /// Fails what is queued, and all later use, with `reason`.
    pub fn close(&self, reason: Error) {
        let reason = self.peer.blame(reason);
        if self.closed.set(reason.clone()).is_ok() {
            self.fail_all(&reason);
        }
    }

    pub fn check_open(&self) -> Result<()> {
        self.closed.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    pub fn submit(&self, item: Item) -> Result<Slot> {
        let mut state = self.state.lock();
        while state.weight >= ROOM {
            net::runtime()?;
            self.has_room.wait(&mut state);
        }
        self.check_open()?;
        if let Some(error) = state.unreported.take() {
            return Err(error.within("an earlier op failed"));
        }
        Ok(self.push(state, item))
    }

    fn push(&self, mut state: MutexGuard<'_, State>, item: Item) -> Slot {
        let slot = item.slot.clone();
        (state.weight, state.is_dirty) = (state.weight + item.weight(), true);
        state.unsent.push_back(item);
        drop(state);
        self.has_work.notify_one();
        slot
    }

    /// Queues an item that [frees](Item::frees) something. It never waits.
    pub fn free(&self, item: Item, is_urgent: bool) {
        let mut state = self.state.lock();
        if self.check_open().is_ok() {
            state.unsent.push_back(item);
            let is_due = is_urgent || state.unsent.len() >= MAX_LAZY_RELEASES;
            drop(state);
            if is_due {
                self.has_work.notify_one();
            }
        }
    }

    /// Waits for an item. Its failure counts as reported.
    pub fn reply<'a>(&self, slot: &'a Slot) -> Result<&'a Reply> {
        let outcome = slot.get().map_or_else(|| net::block_on(async { Ok(slot.wait().await) }), Ok);
        outcome?.as_ref().map_err(|error| {
            self.state.lock().unreported.take_if(|unreported| unreported == error);
            error.clone()
        })
    }

    /// Queues a barrier, unless there is nothing to wait for. What is under way is waited for even
    /// after an error, or its own failure would surprise a later call.
    pub fn barrier(&self) -> Result<Option<Slot>> {
        let mut state = self.state.lock();
        if state.unreported.is_some() {
            state.is_dirty = !state.sent.is_empty() || !state.unsent.is_empty();
        }
        if !state.is_dirty && state.weight == 0 {
            return Ok(None);
        }
        self.check_open()?;
        Ok(Some(self.push(state, Item::barrier()?)))
    }

    /// Waits for a [`barrier`](Self::barrier), and reports the first error that nobody has seen.
    pub fn finish(&self, barrier: Option<Slot>) -> Result<()> {
        let outcome = barrier.map_or(Ok(()), |slot| self.reply(&slot).map(drop));
        self.state.lock().unreported.take().map_or(outcome, Err)
    }

    /// Hands `item`, which has left the queue, its outcome.
    fn settle(&self, state: &mut State, item: &Item, outcome: Result<Reply>) {
        if let Err(error) = &outcome
            && item.frees().is_none()
        {
            state.unreported.get_or_insert_with(|| error.clone());
        }
        state.weight -= item.weight();
        state.is_dirty &= state.weight > 0 || !item.is_barrier;
        _ = item.slot.set(outcome);
        // At half, so that a caller who is held back does not wake for every item.
        if state.weight <= ROOM / 2 {
            self.has_room.notify_all();
        }
    }

    /// Empties the queue, and returns the items in it that free something.
    fn fail_all(&self, error: &Error) -> Vec<Item> {
        let state = &mut *self.state.lock();
        let items: Vec<_> = state.sent.drain(..).chain(state.unsent.drain(..)).collect();
        self.fail(state, items, error)
    }

    /// Returns those of `items` that free something, which are left as they are.
    fn fail(&self, state: &mut State, items: Vec<Item>, error: &Error) -> Vec<Item> {
        let (freeing, work): (Vec<_>, _) = items.into_iter().partition(|x| x.frees().is_some());
        work.iter().for_each(|item| self.settle(state, item, Err(error.clone())));
        freeing
    }
}
