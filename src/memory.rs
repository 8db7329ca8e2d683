//! The budget for what callers can make the process hold. All of its numbers are here.
//!
//! Lookups and maps queue for their part. Everything else makes do with less, and so never waits: a
//! list with a smaller window, a download with smaller buffers, an upload by streaming.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::limit::{Limiter, Rule};

const HELD_TEXT: usize = 28 << 20;

const LOOKUPS_AT_ONCE: usize = 64;
/// What each of them may read without asking.
pub const SMALL_LOOKUP: usize = 256 << 10;
/// Each of these may read up to 10 MB.
const LARGE_LOOKUPS_AT_ONCE: usize = 2;

/// Each of these may hold four buffers of 1 MB.
const FAST_DOWNLOADS_AT_ONCE: usize = 4;

const UPLOADS: usize = 32 << 20;
/// Twice the size at which Nomad warns about a Raft entry, and so about a job.
pub const ORDINARY_UPLOAD: usize = 1 << 20;
/// So much of a body is part of each connection's own cost, so that small writes always fit.
pub const SMALL_UPLOAD: usize = 16 << 10;
/// Each of these holds a long connection from its first byte. Snapshots are rare.
const STREAMED_UPLOADS_AT_ONCE: usize = 8;

/// Two maps of 10,000 allocations with their volumes.
pub const MAPS: usize = 128 << 20;

pub struct Memory {
    held: AtomicUsize,
    pub lookups: Arc<Limiter>,
    pub large_lookups: Arc<Limiter>,
    pub fast_downloads: Arc<Limiter>,
    /// In bytes.
    pub uploads: Arc<Limiter>,
    pub streamed_uploads: Arc<Limiter>,
    /// In bytes.
    pub maps: Arc<Limiter>,
}

/// One response's part of the held text.
pub struct Share {
    memory: &'static Memory,
    bytes: usize,
}

pub static MEMORY: LazyLock<Memory> = LazyLock::new(Memory::new);

impl Memory {
    fn new() -> Self {
        let limiter = |capacity, shortage| Limiter::new(capacity, [Rule::SOLE], shortage);
        // A map's answer can wait a minute for its reader, so a caller leaves as much as it takes.
        let half = Rule { max_held_per_free: 1, ..Rule::SOLE };
        Self {
            held: AtomicUsize::new(0),
            lookups: limiter(LOOKUPS_AT_ONCE, "a turn to look up an allocation; Nomad is slow"),
            large_lookups: limiter(LARGE_LOOKUPS_AT_ONCE, "a turn to look up a large allocation; Nomad is slow"),
            fast_downloads: limiter(FAST_DOWNLOADS_AT_ONCE, "large buffers"),
            uploads: limiter(UPLOADS, "memory for an upload"),
            streamed_uploads: limiter(STREAMED_UPLOADS_AT_ONCE, "a turn to upload"),
            maps: Limiter::new(MAPS, [half], "memory for a volume map; too many are asked for at once"),
        }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn share(&'static self) -> Share {
        Share { memory: self, bytes: 0 }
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
        static MEMORY: LazyLock<Memory> = LazyLock::new(Memory::new);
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
