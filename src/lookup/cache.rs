//! A cache that is bounded in bytes and expires.

use std::{hash::Hash, time::Duration};

use quick_cache::{Equivalent, Weighter};
use tokio::time::Instant;

/// Keys name an exact revision, so expiry is for hygiene, not for freshness.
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

#[derive(Clone)]
struct ByBytes;

impl<K, V> Weighter<K, Entry<V>> for ByBytes {
    fn weight(&self, _: &K, entry: &Entry<V>) -> u64 {
        entry.bytes
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(max_bytes: u64) -> Self {
        Self(quick_cache::sync::Cache::with_weighter((max_bytes / 1024) as usize, max_bytes, ByBytes))
    }

    /// `now` is passed in, so that a list reads the clock once and not once per entry.
    pub fn get(&self, key: &(impl Hash + Equivalent<K>), now: Instant) -> Option<V> {
        self.0.get(key).filter(|entry| now < entry.expires).map(|entry| entry.value)
    }

    pub fn insert(&self, key: K, value: V, bytes: usize) {
        self.0.insert(key, Entry { value, bytes: bytes as u64 + ENTRY_OVERHEAD, expires: Instant::now() + LIFETIME });
    }

    pub fn drop_expired(&self) {
        let now = Instant::now();
        self.0.retain(|_, entry| now < entry.expires);
    }

    pub fn bytes(&self) -> u64 {
        self.0.weight()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_is_bounded_and_expires() {
        let cache = Cache::new(1 << 20);
        (0..10_000).for_each(|key| cache.insert(key, (), 1000));
        assert!((1 << 19..=1 << 20).contains(&cache.bytes()));
        assert_eq!(cache.get(&9999, Instant::now()), Some(()));

        tokio::time::advance(LIFETIME).await;
        assert_eq!(cache.get(&9999, Instant::now()), None);
        cache.drop_expired();
        assert_eq!(cache.bytes(), 0);
    }
}
