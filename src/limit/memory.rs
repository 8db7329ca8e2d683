//! The budget for what callers can make the process hold, in bytes. Every part of it is a fraction
//! of the limit, so the same rules hold at every size.

use std::{sync::Arc, time::Duration};

use super::{Limit, Limiter};

pub const MIN_LIMIT: usize = 48 << 20;
/// The program itself, and the allocator's overhead.
const FIXED: usize = 20 << 20;
/// Far beyond any machine, and small enough to compute with.
const NO_LIMIT: usize = usize::MAX >> 8;

/// A caller's connection, with its buffers.
const CONNECTION: usize = 24 << 10;
const CONNECTION_WITH_TLS: usize = 48 << 10;
/// The buffers that a slow reader can pin on both sides, and a gzip encoder.
pub const LARGE_ANSWER: usize = 1 << 20;
/// Each map that is being made has a thread, and competes with the others for memory.
const MAPS_AT_ONCE: usize = 3;

pub type Permit = super::Permit<Use>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Connection,
    Request,
    /// What an HTTP/2 caller may send before its body is read.
    Inflow,
    /// The answer to a read of our own, which a response may be waiting for.
    Read,
    Answer,
    /// An answer without an end.
    Stream,
    /// Counted in maps, not in bytes.
    Mapper,
    Map,
    /// Text that waits for a lookup.
    Window,
    Encoder,
    Upload,
}

impl super::Use for Use {
    fn number(self) -> usize {
        self as usize
    }
}

pub struct Memory {
    pub limiter: Arc<Limiter<Use>>,
    /// What is left of the limit for callers.
    pub capacity: usize,
    /// For all caches together.
    pub for_caches: usize,
    /// The price of a caller's connection.
    pub per_connection: usize,
    /// The price of a request. It follows that of a connection, so that requests run out first and
    /// some connections are always idle.
    pub per_request: usize,
}

impl Memory {
    pub fn new(limit: usize, max_files: usize, has_tls: bool) -> Arc<Self> {
        use Use::*;

        let usable = limit.clamp(MIN_LIMIT, NO_LIMIT) - FIXED;
        let for_caches = (usable / 5).min(96 << 20);
        let capacity = usable - usable / 10 - for_caches;
        let per_connection = if has_tls {
            CONNECTION_WITH_TLS
        } else {
            CONNECTION
        };
        // Each may need a second file for Nomad.
        let connections = (capacity / 2).min((max_files / 2).saturating_mul(per_connection));
        let limits = vec![
            Limit::on(&[Request], connections / 3 * 7 / 8),
            Limit::on(&[Connection], connections),
            Limit::on(&[Mapper], MAPS_AT_ONCE),
            // These three make do with less when they run short, and gain little from more.
            Limit::on(&[Window], (capacity / 8).min(28 << 20)),
            Limit::on(&[Encoder], (capacity / 16).min(18 << 20)),
            Limit::on(&[Upload], (capacity / 8).min(32 << 20)),
            // Each of these leaves room for the uses that it doesn't name.
            Limit::on(&[Stream], capacity / 16 * 9),
            Limit::on(
                &[Answer, Stream, Map, Window, Encoder, Upload],
                capacity / 4 * 3,
            ),
            Limit::on(
                &[
                    Connection, Request, Inflow, Answer, Stream, Map, Window, Encoder, Upload,
                ],
                capacity / 16 * 15,
            ),
            Limit::on(
                &[
                    Connection, Request, Inflow, Read, Answer, Stream, Map, Window, Encoder, Upload,
                ],
                capacity,
            ),
        ];
        Arc::new(Self {
            limiter: Limiter::new(
                limits,
                4,
                "memory; the proxy is busy, or its memory limit is too low for this load",
            ),
            capacity,
            for_caches,
            per_connection,
            per_request: per_connection / 3,
        })
    }

    /// For a command, which serves no callers.
    pub fn unlimited() -> Arc<Self> {
        Self::new(NO_LIMIT, usize::MAX, false)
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

/// Runs for ever. The allocator keeps freed memory for a while to reuse it, and returns it to the
/// system only while it is being used.
pub async fn release_free_memory(limit: usize) {
    // A millisecond for each 128 MiB, because under load even a moment's worth is megabytes.
    let delay = (limit >> 27).min(1000);
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay as _);
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}
