//! Caches that are bounded in bytes, and expire.

use std::{
    convert::Infallible,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use quick_cache::Weighter;
use tokio::time::Instant;

/// Keys name an exact revision, so entries never go out of date. They expire only to free memory.
const LIFETIME: Duration = Duration::from_secs(600);
/// The key, the bookkeeping and the allocator's share.
const ENTRY_OVERHEAD: u64 = 256;

pub struct Cache<K, V>(quick_cache::sync::Cache<K, Entry<V>, ByBytes>);

#[derive(Clone)]
struct Entry<V> {
    value: V,
    bytes: u64,
    expires: Instant,
}

impl<V> Entry<V> {
    fn new(value: V, bytes: usize) -> Self {
        Self {
            value,
            bytes: bytes as u64 + ENTRY_OVERHEAD,
            expires: Instant::now() + LIFETIME,
        }
    }
}

#[derive(Clone)]
struct ByBytes;

impl<K, V> Weighter<K, Entry<V>> for ByBytes {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        entry.bytes
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self(quick_cache::sync::Cache::with_weighter(
            max_bytes / 1024,
            max_bytes as u64,
            ByBytes,
        ))
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.0.get(key).map(|entry| entry.value)
    }

    pub fn insert(&self, key: K, value: V, bytes: usize) {
        self.0.insert(key, Entry::new(value, bytes));
    }

    pub fn drop_expired(&self) {
        let now = Instant::now();
        self.0.retain(|_, entry| now < entry.expires);
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}

impl<V: Eq + Hash + ?Sized> Cache<Arc<V>, Arc<V>> {
    /// Keeps one copy of equal values for many callers. A caller reaches a value only by bringing
    /// an equal one, so it learns nothing of the others. The reference lapses once the value has
    /// been evicted and is no longer in use.
    pub fn intern(&self, value: &Arc<V>, bytes: usize) -> Weak<V> {
        let new = || Ok::<_, Infallible>(Entry::new(value.clone(), bytes));
        let Ok(Entry { value: kept, .. }) = self.0.get_or_insert_with(value, new);
        // Inserting it again keeps it for as long as its newest reference is kept.
        self.insert(kept.clone(), kept.clone(), bytes);
        Arc::downgrade(&kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_kept_once() {
        let interner = Cache::<Arc<str>, _>::new(1 << 20);
        let [first, same, other] = ["a", "a", "b"].map(|text| interner.intern(&text.into(), 1));
        assert!(first.ptr_eq(&same) && !first.ptr_eq(&other));
        assert_eq!(
            [first, other].map(|kept| kept.upgrade().unwrap().to_string()),
            ["a", "b"]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn it_is_bounded_and_expires() {
        let cache = Cache::new(1 << 20);
        (0..10_000).for_each(|key| cache.insert(key, (), 1000));
        assert!((1 << 19..=1 << 20).contains(&cache.bytes()));
        assert_eq!(cache.get(&9999), Some(()));

        tokio::time::advance(LIFETIME).await;
        cache.drop_expired();
        assert_eq!(cache.get(&9999), None);
        assert_eq!(cache.bytes(), 0);
    }
}
