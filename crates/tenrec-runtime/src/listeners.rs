//! Listeners that come and go while others call them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// A listener's place. Compiled graphs keep it, but not the listener, which goes when it detaches.
pub(crate) struct Registration<T: ?Sized>(Mutex<Option<Arc<T>>>);

impl<T: ?Sized> Registration<T> {
    /// No lock is held while it is called, so it may detach itself.
    pub fn listener(&self) -> Option<Arc<T>> {
        self.0.lock().clone()
    }
}

pub(crate) struct Listeners<T: ?Sized> {
    /// Zero while there are no registrations, and otherwise new with every change.
    version: AtomicU64,
    registrations: Mutex<Vec<Arc<Registration<T>>>>,
}

impl<T: ?Sized> Default for Listeners<T> {
    fn default() -> Listeners<T> {
        Listeners { version: AtomicU64::new(0), registrations: Mutex::default() }
    }
}

impl<T: ?Sized + Send + Sync + 'static> Listeners<T> {
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    /// The registrations, and the version that they belong to.
    pub fn registrations(&self) -> (Vec<Arc<Registration<T>>>, u64) {
        let registrations = self.registrations.lock();
        (registrations.clone(), self.version())
    }

    pub fn attach(self: &Arc<Self>, listener: Arc<T>) -> Attachment {
        let registration = Arc::new(Registration(Mutex::new(Some(listener))));
        self.edit(|registrations| registrations.push(registration.clone()));
        let listeners = Arc::downgrade(self);
        Attachment(Some(Box::new(move || {
            if let Some(listeners) = listeners.upgrade() {
                listeners.edit(|registrations| {
                    registrations.retain(|other| !Arc::ptr_eq(other, &registration))
                });
            }
            // Dropping a listener runs a client's code, so it happens after the lock.
            let _listener = registration.0.lock().take();
        })))
    }

    fn edit(&self, edit: impl FnOnce(&mut Vec<Arc<Registration<T>>>)) {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let mut registrations = self.registrations.lock();
        edit(&mut registrations);
        let version =
            if registrations.is_empty() { 0 } else { VERSIONS.fetch_add(1, Ordering::Relaxed) };
        self.version.store(version, Ordering::Relaxed);
    }
}

/// Dropping it detaches the listener, which is itself dropped once the calls under way have ended.
#[must_use = "dropping it detaches the listener"]
pub struct Attachment(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Attachment {
    /// Leaves the listener attached for as long as what it listens to lives.
    pub fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some(detach) = self.0.take() {
            detach();
        }
    }
}
