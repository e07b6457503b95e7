//! Telling one tensor's elements from another's without reading them, and caching what is made of
//! them for as long as they live.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Names one version of a constant or of a variable's content. Values with equal stamps hold the
/// same bytes, so whatever was folded or packed from one serves the other. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp(NonZeroU64);

impl Stamp {
    /// Never zero.
    #[inline]
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

/// A stamp with a lifetime: when the last clone goes, so do its entries in every [`VersionCache`].
#[derive(Clone)]
pub struct Version(Arc<Shared>);

struct Shared {
    stamp: Stamp,
    caches: Mutex<Vec<Weak<dyn Evict>>>,
}

trait Evict: Send + Sync {
    fn evict(&self, stamp: Stamp);
}

impl Version {
    pub fn unique() -> Version {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Version::of(Stamp(NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Ordering::Relaxed))))
    }

    pub(crate) fn of(stamp: Stamp) -> Version {
        Version(Arc::new(Shared { stamp, caches: Mutex::default() }))
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        self.0.stamp
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let caches = self.caches.get_mut().iter().filter_map(Weak::upgrade);
        caches.for_each(|cache| cache.evict(self.stamp));
    }
}

/// One entry for each live version. An entry must not hold its own version, or neither would go.
pub struct VersionCache<T>(Arc<Mutex<FxHashMap<Stamp, T>>>);

impl<T> Default for VersionCache<T> {
    fn default() -> VersionCache<T> {
        VersionCache(Arc::default())
    }
}

// Dropping an entry may run a client's deallocator, so that always happens after the lock.
impl<T: Send> Evict for Mutex<FxHashMap<Stamp, T>> {
    fn evict(&self, stamp: Stamp) {
        let _entry = self.lock().remove(&stamp);
    }
}

impl<T: Clone + Send + 'static> VersionCache<T> {
    pub fn get(&self, version: &Version) -> Option<T> {
        self.0.lock().get(&version.stamp()).cloned()
    }

    pub fn insert(&self, version: &Version, entry: T) {
        let _replaced = self.0.lock().insert(version.stamp(), entry);
        let (ours, mut caches) =
            (Arc::downgrade(&self.0) as Weak<dyn Evict>, version.0.caches.lock());
        caches.retain(|cache| cache.strong_count() > 0 && !cache.ptr_eq(&ours));
        caches.push(ours);
    }

    pub fn clear(&self) {
        let _entries = std::mem::take(&mut *self.0.lock());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_goes_with_the_last_holder_of_its_version_or_with_its_cache() {
        let (entry, version) = (Arc::new(()), Version::unique());
        let [first, second] = [(); 2].map(|()| VersionCache::default());
        first.insert(&version, entry.clone());
        second.insert(&version.clone(), entry.clone());
        assert!(first.get(&version).is_some() && first.get(&Version::unique()).is_none());
        drop(first);
        assert_eq!(Arc::strong_count(&entry), 2);
        drop(version);
        assert_eq!(Arc::strong_count(&entry), 1);
    }
}
