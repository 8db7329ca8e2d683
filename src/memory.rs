//! The one budget for what lookups and downloads make the process hold: 80 MB.
//!
//! Held text never waits for memory: it makes do with a smaller window. Lookups wait only for other
//! lookups, which no caller can stall. So a shortage slows things down and never stops them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};

const HELD_TEXT: usize = 28 << 20;
const LOOKUPS_AT_ONCE: usize = 64;
/// What each of them may read without asking.
pub const SMALL_LOOKUP: usize = 256 << 10;
/// Each of these may read up to 10 MB.
const LARGE_LOOKUPS_AT_ONCE: usize = 2;
/// Each of these may hold four buffers of 1 MB. Any more make do with the usual ones.
const FAST_DOWNLOADS_AT_ONCE: usize = 4;

pub struct Memory {
    held: AtomicUsize,
    lookups: Semaphore,
    large_lookups: Semaphore,
    downloads: Semaphore,
}

/// One response's part of the held text.
pub struct Share {
    memory: &'static Memory,
    bytes: usize,
}

pub static MEMORY: Memory = Memory::new();

impl Memory {
    const fn new() -> Self {
        Self {
            held: AtomicUsize::new(0),
            lookups: Semaphore::const_new(LOOKUPS_AT_ONCE),
            large_lookups: Semaphore::const_new(LARGE_LOOKUPS_AT_ONCE),
            downloads: Semaphore::const_new(FAST_DOWNLOADS_AT_ONCE),
        }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn share(&'static self) -> Share {
        Share { memory: self, bytes: 0 }
    }

    pub async fn for_lookup(&self) -> Option<SemaphorePermit<'_>> {
        self.lookups.acquire().await.ok()
    }

    pub fn for_download(&self) -> Option<SemaphorePermit<'_>> {
        self.downloads.try_acquire().ok()
    }

    pub async fn for_large_lookup(&self) -> Option<SemaphorePermit<'_>> {
        self.large_lookups.acquire().await.ok()
    }
}

/// The allocator hands freed memory back only while it is in use, so an idle process would keep its peak. Never returns.
pub async fn keep_returning() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

impl Share {
    /// Notes what the response holds now.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.memory.held.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// Only while it is smaller than what is left, so that later responses still get a window.
    pub fn may_grow(&self) -> bool {
        self.bytes < HELD_TEXT.saturating_sub(self.memory.held())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_shrink_as_the_budget_fills_and_all_comes_back() {
        static MEMORY: Memory = Memory::new();
        let grown = |_| {
            let mut share = MEMORY.share();
            while share.may_grow() && share.bytes < 8 << 20 {
                share.set(share.bytes + (1 << 20));
            }
            share
        };
        let shares: Vec<Share> = (0..9).map(grown).collect();
        assert_eq!(shares.iter().map(|share| share.bytes >> 20).collect::<Vec<_>>(), [8, 8, 6, 3, 2, 1, 0, 0, 0]);
        drop(shares);
        assert_eq!(MEMORY.held(), 0);
    }
}
