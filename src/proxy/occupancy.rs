//! Limits what stays open outside the connection budget, so that it cannot use up the process's files.

use std::sync::Arc;

use crate::{
    error::Error,
    limit::{CallerId, Claim, Limiter, Permit, Rule},
    memory::Scale,
    telemetry::METRICS,
};

const MAX_WATCHERS: usize = 50_000;
/// Tunnels, and event streams that Nomad doesn't count.
const MAX_UNCOUNTED: usize = 10_000;

pub struct Occupancy {
    pub watchers: Room,
    pub uncounted: Room,
}

pub struct Room {
    places: Arc<Limiter>,
    limit: usize,
    what: &'static str,
}

impl Occupancy {
    /// Watchers get half of the open files, and the uncounted a third. Each of these takes two, and so does a watcher without a cap.
    pub fn new(max_files: usize, is_capped: bool) -> Self {
        let scale = Scale::current();
        // A quarter of the callers' connections stay free for other requests.
        let max_watchers = MAX_WATCHERS.min(scale.max_callers() / 4 * 3);
        // An event stream can pin as much memory as a connection within the budget.
        let max_uncounted = MAX_UNCOUNTED.min(scale.max_connections());
        let room =
            |limit: usize, what| Room { places: Limiter::new(limit, [Rule::SOLE_WITHOUT_SHARES], what), limit, what };
        Self {
            watchers: room((max_files / if is_capped { 2 } else { 4 }).min(max_watchers), "blocking queries"),
            uncounted: room((max_files / 6).min(max_uncounted), "event streams and tunnels"),
        }
    }
}

impl Room {
    pub fn enter(&self, caller: CallerId) -> Result<Permit, Error> {
        self.places.try_acquire(Claim::of(1, caller)).ok_or_else(|| {
            METRICS.watchers_refused.inc();
            Error::Full { limit: self.limit, what: self.what }
        })
    }

    pub fn taken(&self) -> usize {
        self.places.total()
    }
}
