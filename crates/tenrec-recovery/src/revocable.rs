//! Reads that callers have started, and that a recovery can take back. A model with two outputs
//! starts both, and the second would keep the device alive when the first finds it lost.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use parking_lot::Mutex;

/// Gives `None` if it was revoked.
pub(crate) struct Revocable<F>(Arc<Mutex<Option<F>>>);

impl<F: Future + Unpin> Future for Revocable<F> {
    type Output = Option<F::Output>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let slot = &mut *self.0.lock();
        let Some(read) = slot else { return Poll::Ready(None) };
        Pin::new(read).poll(cx).map(|output| slot.take().map(|_| output))
    }
}

trait Revoke: Send + Sync {
    fn revoke(&self);
}

impl<F: Send> Revoke for Mutex<Option<F>> {
    /// One that another thread is polling is about to end by itself.
    fn revoke(&self) {
        drop(self.try_lock().map(|mut slot| slot.take()));
    }
}

#[derive(Default)]
pub(crate) struct Lender(Vec<Weak<dyn Revoke>>);

impl Lender {
    pub fn lend<F: Send + 'static>(&mut self, read: Option<F>) -> Revocable<F> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|lent| lent.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        let slot = Arc::new(Mutex::new(read));
        self.0.push(Arc::downgrade(&slot) as _);
        Revocable(slot)
    }

    pub fn revoke_all(&mut self) {
        self.0.drain(..).filter_map(|lent| lent.upgrade()).for_each(|lent| lent.revoke());
    }
}
