//! A bounded cache that readers use without a lock.

mod key;

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
pub(crate) use key::Key;

pub(crate) struct Entry<T> {
    key: Key,
    pub value: T,
}

/// A cached value. Holding one keeps nobody from replacing it in the cache.
pub(crate) struct Hit<T>(Guard<Option<Arc<Entry<T>>>>);

impl<T> std::ops::Deref for Hit<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match &*self.0 {
            Some(entry) => &entry.value,
            None => unreachable!("a hit is made only of a full slot"),
        }
    }
}

/// Each key has two slots to live in, and pushes out the older entry.
pub(crate) struct Cache<T>(Box<[[ArcSwapOption<Entry<T>>; 2]]>);

impl<T> Cache<T> {
    pub fn new(capacity: usize) -> Cache<T> {
        Cache((0..(capacity / 2).next_power_of_two()).map(|_| Default::default()).collect())
    }

    #[inline]
    fn slots(&self, key: &Key) -> &[ArcSwapOption<Entry<T>>; 2] {
        &self.0[key.hash() & (self.0.len() - 1)]
    }

    #[inline]
    pub fn get(&self, key: &Key) -> Option<Hit<T>> {
        let is_match =
            |slot: &Guard<Option<Arc<Entry<T>>>>| slot.as_ref().is_some_and(|e| e.key == *key);
        self.slots(key).iter().map(|slot| slot.load()).find(is_match).map(Hit)
    }

    /// Returns `value` as a hit, and remembers it if `keep` is set.
    pub fn insert(&self, key: Key, value: T, keep: bool) -> Hit<T> {
        let [newer, older] = self.slots(&key);
        let entry = Some(Arc::new(Entry { key, value }));
        if keep {
            older.store(newer.swap(entry.clone()));
        }
        Hit(Guard::from_inner(entry))
    }

    pub fn clear(&self) {
        for slot in self.0.iter().flatten().filter(|slot| slot.load().is_some()) {
            slot.store(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(word: u64) -> Key {
        let mut key = Key::default();
        key.word(word);
        key
    }

    #[test]
    fn the_cache_keeps_the_newest_entries_within_its_capacity() {
        let cache = Cache::new(8);
        (0..100).for_each(|word| drop(cache.insert(key(word), word, true)));
        let kept: Vec<u64> =
            (0..100).filter_map(|word| cache.get(&key(word))).map(|hit| *hit).collect();
        assert!(kept.len() <= 8 && kept.ends_with(&[98, 99]));
    }
}
