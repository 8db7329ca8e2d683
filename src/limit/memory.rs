//! The budget for what callers can make the process hold.
//!
//! Lookups and maps queue for their part. Everything else makes do with less, and so never waits: a
//! list gets a smaller window, a download smaller buffers, an upload is streamed, and an answer
//! goes without zstd.
//!
//! The numbers are those of the full budget. Under a lower memory limit, all shrink by one factor.

use std::sync::{
    Arc, LazyLock, OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Limiter, Rule};

/// A memory limit of this size or more leaves the budget as it is.
const FULL_LIMIT: usize = 512 << 20;
pub const MIN_LIMIT: usize = 48 << 20;
/// The program itself and the allocator's overhead, which don't shrink.
const FIXED: usize = 24 << 20;

const HELD_TEXT: usize = 28 << 20;

const LOOKUPS_AT_ONCE: usize = 64;
/// A lookup that reads more than this needs a permit for a large lookup.
pub const SMALL_LOOKUP: usize = 256 << 10;
/// Each large lookup may read up to [`LARGEST_OBJECT`].
const LARGE_LOOKUPS_AT_ONCE: usize = 2;
/// Nomad warns about a job of 512 KiB, so this is far above real use.
const LARGEST_OBJECT: usize = 10 << 20;

/// What one zstd encoder is counted as: its state of just over 1 MiB, and an output buffer.
pub const ZSTD_ENCODER: usize = 1152 << 10;
const ENCODERS: usize = 16 * ZSTD_ENCODER;

/// Each download with large reads may hold four buffers of 1 MB.
const FAST_DOWNLOADS_AT_ONCE: usize = 4;

const UPLOADS: usize = 32 << 20;
/// A body up to this size is read whole before it is sent. Nomad warns about a job of half this
/// size.
pub const ORDINARY_UPLOAD: usize = 1 << 20;
/// A body up to this size counts as part of its connection's own cost, so small writes always fit.
pub const SMALL_UPLOAD: usize = 16 << 10;
/// A streamed upload holds a long connection from its first byte. Snapshots are rare, so a few are
/// enough.
const STREAMED_UPLOADS_AT_ONCE: usize = 8;

/// Two maps of 10,000 allocations with their volumes.
pub const MAPS: usize = 128 << 20;

/// Connections to Nomad. Each can pin 1 MB of buffers for a slow reader.
const CONNECTIONS: usize = 160;
/// Connections from callers, at about 20 kB each.
const CALLERS: usize = 7_500;

static SCALE: OnceLock<Scale> = OnceLock::new();

/// How much of the full budget a memory limit leaves.
#[derive(Clone, Copy)]
pub struct Scale {
    limit: usize,
}

impl Scale {
    const FULL: Self = Self { limit: FULL_LIMIT };

    pub fn of(limit: usize) -> Self {
        Self {
            limit: limit.clamp(MIN_LIMIT, FULL_LIMIT),
        }
    }

    /// The scale of this process, which is full unless another was installed.
    pub fn current() -> Self {
        *SCALE.get_or_init(|| Self::FULL)
    }

    /// Call this before anything takes a part of the budget.
    pub fn install(self) {
        SCALE.get_or_init(|| self);
        if !self.is_full() {
            // The allocator usually keeps freed memory for a while, to reuse it. Under load that
            // adds 10 MB, which a small container doesn't have.
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
        }
    }

    pub fn is_full(self) -> bool {
        self.limit == FULL_LIMIT
    }

    pub fn apply(self, full: usize) -> usize {
        let scaled = full as u128 * (self.limit - FIXED) as u128 / (FULL_LIMIT - FIXED) as u128;
        scaled as usize
    }

    /// A limit that applies only when the budget has been scaled down.
    fn ceiling(self, full: usize) -> usize {
        if self.is_full() {
            usize::MAX
        } else {
            self.apply(full)
        }
    }

    pub fn max_connections(self) -> usize {
        self.ceiling(CONNECTIONS)
    }

    pub fn max_callers(self) -> usize {
        self.ceiling(CALLERS)
    }

    pub fn largest_map(self) -> usize {
        self.ceiling(MAPS)
    }

    pub fn largest_object(self) -> usize {
        self.apply(LARGEST_OBJECT).max(ORDINARY_UPLOAD)
    }
}

/// The limit of this process's control group, as a container or a systemd unit sets it.
pub fn container_limit() -> Option<usize> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing(),
    );
    system
        .process(pid)?
        .cgroup_limits()?
        .total_memory
        .try_into()
        .ok()
}

pub struct Memory {
    held: AtomicUsize,
    max_held: usize,
    pub lookups: Arc<Limiter>,
    pub large_lookups: Arc<Limiter>,
    pub fast_downloads: Arc<Limiter>,
    /// In bytes.
    pub encoders: Arc<Limiter>,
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

pub static MEMORY: LazyLock<Memory> = LazyLock::new(|| Memory::new(Scale::current()));

impl Memory {
    fn new(scale: Scale) -> Self {
        let limiter =
            |full, shortage| Limiter::new(scale.apply(full), [Rule::ONE_PURPOSE], shortage);
        // A map's answer can wait a minute for its reader, so one caller may hold only half of this
        // memory.
        let half = Rule {
            max_held_per_free: 1,
            ..Rule::ONE_PURPOSE
        };
        let large_lookup = "a turn to look up a large allocation; Nomad is slow";
        Self {
            held: AtomicUsize::new(0),
            max_held: scale.apply(HELD_TEXT),
            lookups: limiter(
                LOOKUPS_AT_ONCE,
                "a turn to look up an allocation; Nomad is slow",
            ),
            // Under a memory limit their size shrinks, and their number stays.
            large_lookups: Limiter::new(LARGE_LOOKUPS_AT_ONCE, [Rule::ONE_PURPOSE], large_lookup),
            fast_downloads: limiter(FAST_DOWNLOADS_AT_ONCE, "large buffers"),
            encoders: limiter(ENCODERS, "memory for compression"),
            uploads: limiter(UPLOADS, "memory for an upload"),
            streamed_uploads: limiter(STREAMED_UPLOADS_AT_ONCE, "a turn to upload"),
            maps: Limiter::new(
                scale.apply(MAPS),
                [half],
                "memory for a volume map; too many are asked for at once",
            ),
        }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn share(&'static self) -> Share {
        Share {
            memory: self,
            bytes: 0,
        }
    }
}

/// Runs for ever. The allocator returns freed memory to the system only while it is being used, so
/// without this an idle process would stay at its peak.
pub async fn release_free_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}

impl Share {
    /// Notes what the response holds now.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.memory
                .held
                .fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    /// A share may grow while it is smaller than what is left, so that later responses still get
    /// some.
    pub fn may_grow(&self) -> bool {
        self.bytes < self.memory.max_held.saturating_sub(self.memory.held())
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
        static MEMORY: LazyLock<Memory> = LazyLock::new(|| Memory::new(Scale::FULL));
        let grown = |_| {
            let mut share = MEMORY.share();
            while share.may_grow() && share.bytes < 8 << 20 {
                share.set(share.bytes + (1 << 20));
            }
            share
        };
        let shares: Vec<Share> = (0..9).map(grown).collect();
        assert_eq!(
            shares
                .iter()
                .map(|share| share.bytes >> 20)
                .collect::<Vec<_>>(),
            [8, 8, 6, 3, 2, 1, 0, 0, 0]
        );
        drop(shares);
        assert_eq!(MEMORY.held(), 0);
    }

    #[test]
    fn only_a_limit_below_the_full_budget_shrinks_it() {
        let numbers = |megabytes: usize| {
            let scale = Scale::of(megabytes << 20);
            [
                scale.apply(LOOKUPS_AT_ONCE),
                scale.max_connections(),
                scale.max_callers(),
            ]
        };
        assert_eq!(numbers(64), [5, 13, 614]);
        assert_eq!(numbers(1), [3, 7, 368]);
        assert_eq!(
            [numbers(512), numbers(4096)],
            [[64, usize::MAX, usize::MAX]; 2]
        );
    }
}
