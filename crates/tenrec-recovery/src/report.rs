//! Telling the program about losses, at a moment when it may use the device.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, ReentrantMutex};

/// What became of the work on a lost device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It goes on there, or on the device that was handed over.
    Reopened,
    MovedToCpu,
    /// No journal was kept.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The full name of the device, or of the cluster's task.
    pub device: String,
    pub reason: String,
    pub outcome: Outcome,
}

type Subscriber = Arc<dyn Fn(&Loss) + Send + Sync>;

/// Losses that have been dealt with, and who wants to know. A launch cannot tell them, since its
/// caller may hold locks or be halfway through updating the weights.
#[derive(Default)]
pub struct Reports {
    has_news: AtomicBool,
    inbox: Mutex<Inbox>,
    /// Borrowed while subscribers run. Their ops come back here, and no other thread starts a step.
    delivering: ReentrantMutex<RefCell<()>>,
}

#[derive(Default)]
struct Inbox {
    losses: VecDeque<Loss>,
    subscribers: Vec<(u64, Subscriber)>,
    last_ticket: u64,
    open_steps: usize,
}

impl Reports {
    pub fn post(&self, losses: impl IntoIterator<Item = Loss>) {
        let mut inbox = self.inbox.lock();
        inbox.losses.extend(losses);
        self.has_news.store(true, Relaxed);
    }

    /// Returns a ticket for [`unsubscribe`](Self::unsubscribe).
    pub fn subscribe(&self, subscriber: impl Fn(&Loss) + Send + Sync + 'static) -> u64 {
        let Inbox { subscribers, last_ticket, .. } = &mut *self.inbox.lock();
        *last_ticket += 1;
        subscribers.push((*last_ticket, Arc::new(subscriber)));
        *last_ticket
    }

    /// Once this returns, the subscriber is not running on another thread, and is not called again.
    pub fn unsubscribe(&self, ticket: u64) {
        let _turn = self.delivering.lock();
        let mut inbox = self.inbox.lock();
        let position = inbox.subscribers.iter().position(|(other, _)| *other == ticket);
        let removed = position.map(|position| inbox.subscribers.remove(position));
        // It may own tensors or contexts, so it is dropped after the lock.
        drop((inbox, removed));
    }

    /// Holds reports back until the matching [`end_step`](Self::end_step). Steps nest.
    pub fn start_step(&self) {
        let _turn = self.delivering.lock();
        self.inbox.lock().open_steps += 1;
    }

    pub fn end_step(&self) {
        let open_steps = &mut self.inbox.lock().open_steps;
        *open_steps = open_steps.saturating_sub(1);
    }

    /// The oldest loss that nobody has been told of, unless a step is open.
    pub fn take(&self) -> Option<Loss> {
        let mut inbox = self.inbox.lock();
        let loss = if inbox.open_steps == 0 { inbox.losses.pop_front() } else { None };
        self.has_news.store(!inbox.losses.is_empty(), Relaxed);
        loss
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    /// Tells the subscribers of each loss, unless a step is open. Call it with no lock held.
    #[cold]
    pub fn deliver(&self) {
        let Some(turn) = self.delivering.try_lock() else { return };
        let Ok(_is_outermost) = turn.try_borrow_mut() else { return };
        while let Some(loss) = self.take() {
            let mut told = 0;
            while let Some((ticket, subscriber)) = self.subscriber_after(told) {
                told = ticket;
                subscriber(&loss);
            }
        }
    }

    /// Subscribers may come and go while one of them runs.
    fn subscriber_after(&self, told: u64) -> Option<(u64, Subscriber)> {
        self.inbox.lock().subscribers.iter().find(|(ticket, _)| *ticket > told).cloned()
    }
}
