//! Limits what stays open outside the connection budget, so that it cannot use up the process's
//! files.

use std::sync::Arc;

use crate::{
    base::{error::Error, telemetry::METRICS},
    limit::{CallerId, Limiter, Permit, PermitRequest, Rule, memory::Scale},
};

const MAX_WATCHERS: usize = 50_000;
/// Tunnels, and event streams that Nomad doesn't count.
const MAX_UNCOUNTED: usize = 10_000;

/// The parts of the limit on open files that each may take. The rest is for other requests.
const WATCHERS_FILES_ONE_IN: usize = 2;
const UNCOUNTED_FILES_ONE_IN: usize = 3;
/// Under a memory limit, watchers may take this much of the connections from callers.
const WATCHERS_PERCENT_OF_CALLERS: usize = 75;

pub struct Occupancy {
    pub watchers: OpenLimit,
    pub uncounted: OpenLimit,
}

pub struct OpenLimit {
    permits: Arc<Limiter>,
    limit: usize,
    what: &'static str,
}

impl Occupancy {
    pub fn new(max_files: usize, is_capped: bool) -> Self {
        let scale = Scale::current();
        // Each has a file for its caller, and one for Nomad unless it takes turns.
        let files_per_watcher = if is_capped { 1 } else { 2 };
        let files_per_uncounted = 2;
        let max_watchers = MAX_WATCHERS.min(
            scale
                .max_callers()
                .saturating_mul(WATCHERS_PERCENT_OF_CALLERS)
                / 100,
        );
        // An event stream can pin as much memory as a connection within the budget.
        let max_uncounted = MAX_UNCOUNTED.min(scale.max_connections());
        let open_limit = |limit: usize, what| OpenLimit {
            permits: Limiter::new(limit, [Rule::ONE_PURPOSE_WITHOUT_SHARES], what),
            limit,
            what,
        };
        Self {
            watchers: open_limit(
                (max_files / WATCHERS_FILES_ONE_IN / files_per_watcher).min(max_watchers),
                "blocking queries",
            ),
            uncounted: open_limit(
                (max_files / UNCOUNTED_FILES_ONE_IN / files_per_uncounted).min(max_uncounted),
                "event streams and tunnels",
            ),
        }
    }
}

impl OpenLimit {
    pub fn enter(&self, caller: CallerId) -> Result<Permit, Error> {
        self.permits
            .try_acquire(PermitRequest::of(1, caller))
            .ok_or_else(|| {
                METRICS.watchers_refused.inc();
                Error::Full {
                    limit: self.limit,
                    what: self.what,
                }
            })
    }

    pub fn taken(&self) -> usize {
        self.permits.total()
    }
}
