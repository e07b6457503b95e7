//! The plans of one stretch, which callers find without a lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tenrec_core::Result;

use crate::cache::Key;

/// Plans share packed weights and arenas, so each one beyond the first costs little memory.
const FIRST_CAPACITY: usize = 32;
const MAX_CAPACITY: usize = 1024;
/// Bounds the plans times the nodes of each, which their memory goes by.
const MAX_NODES: usize = 1 << 18;

/// The least recently used plan makes room for a new one. If it is then asked for again, as by a
/// decoder that goes through the same lengths each time, the cache grows instead.
pub(super) struct PlanCache<T> {
    entries: ArcSwap<Vec<Arc<Entry<T>>>>,
    /// Only callers that need a new plan take it, so that they do not all make the same one.
    planning: Mutex<Room>,
    /// How many plans were made. It is the clock by which they age.
    made: AtomicUsize,
}

struct Entry<T> {
    hash: usize,
    key: Key,
    plan: Arc<T>,
    last_used: AtomicUsize,
}

struct Room {
    capacity: usize,
    max_capacity: usize,
    /// The hashes of the latest keys that were pushed out.
    evicted: VecDeque<usize>,
}

impl<T> PlanCache<T> {
    /// For plans of `nodes` nodes each.
    pub fn new(nodes: usize) -> PlanCache<T> {
        let max_capacity = (MAX_NODES / nodes.max(1)).clamp(FIRST_CAPACITY, MAX_CAPACITY);
        let room = Room { capacity: FIRST_CAPACITY, max_capacity, evicted: VecDeque::new() };
        PlanCache { entries: ArcSwap::default(), planning: Mutex::new(room), made: 0.into() }
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        let (entries, now) = (self.entries.load(), self.made.load(Relaxed));
        let hash = (entries.len() > 1).then(|| key.hash());
        let is_it = |it: &&Arc<Entry<T>>| hash.is_none_or(|hash| hash == it.hash) && it.key == *key;
        let entry = entries.iter().rev().find(is_it)?;
        if entry.last_used.load(Relaxed) != now {
            entry.last_used.store(now, Relaxed);
        }
        Some(entry.plan.clone())
    }

    #[cold]
    pub fn get_or_make(&self, key: Key, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let room = &mut *self.planning.lock();
        if let Some(plan) = self.get(&key) {
            return Ok(plan);
        }
        let (plan, hash) = (Arc::new(make()?), key.hash());
        if room.evicted.contains(&hash) {
            room.capacity = room.max_capacity.min(room.capacity + 1);
        }
        let last_used = AtomicUsize::new(self.made.fetch_add(1, Relaxed) + 1);
        let entry = Arc::new(Entry { hash, key, plan: plan.clone(), last_used });
        self.entries.rcu(|entries| {
            let mut entries = Vec::clone(entries);
            let oldest = (0..entries.len()).min_by_key(|&at| entries[at].last_used.load(Relaxed));
            if let Some(oldest) = oldest.filter(|_| entries.len() >= room.capacity) {
                room.evicted.truncate(room.max_capacity - 1);
                room.evicted.push_front(entries.remove(oldest).hash);
            }
            entries.push(entry.clone());
            entries
        });
        Ok(plan)
    }

    #[cold]
    pub fn remove(&self, is_stale: impl Fn(&T) -> bool) {
        if self.entries.load().iter().any(|entry| is_stale(&entry.plan)) {
            self.entries
                .rcu(|all| Vec::from_iter(all.iter().filter(|it| !is_stale(&it.plan)).cloned()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for each of `shapes`, and returns how many plans that made.
    fn visit(cache: &PlanCache<u64>, shapes: std::ops::Range<u64>) -> usize {
        let before = cache.made.load(Relaxed);
        for shape in shapes {
            let mut key = Key::default();
            key.word(shape);
            assert_eq!(*cache.get_or_make(key, || Ok(shape)).unwrap(), shape);
        }
        cache.made.load(Relaxed) - before
    }

    #[test]
    fn it_grows_for_shapes_that_come_back_and_for_no_others() {
        let cache = PlanCache::new(10);
        assert_eq!([(); 3].map(|()| visit(&cache, 0..100)), [100, 68, 0]);
        let cache = PlanCache::new(10);
        visit(&cache, 0..5000);
        assert_eq!(cache.entries.load().len(), FIRST_CAPACITY);
    }

    #[test]
    fn a_known_plan_is_found_while_another_is_made() {
        let (cache, mut other) = (PlanCache::new(10), Key::default());
        cache.get_or_make(Key::default(), || Ok(1)).unwrap();
        other.word(2);
        assert_eq!(
            *cache.get_or_make(other, || Ok(*cache.get(&Key::default()).unwrap())).unwrap(),
            1
        );
    }
}
