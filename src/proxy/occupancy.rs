//! Limits what stays open outside the connection budget, so that it cannot use up the process's files.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{error::Error, telemetry::METRICS};

const MAX_WATCHERS: usize = 50_000;
/// Tunnels, and event streams that Nomad doesn't count.
const MAX_UNCOUNTED: usize = 10_000;

pub struct Occupancy {
    pub watchers: Room,
    pub uncounted: Room,
}

pub struct Room {
    places: Arc<Semaphore>,
    limit: usize,
    what: &'static str,
}

pub type Place = OwnedSemaphorePermit;

impl Occupancy {
    /// Watchers get half of the open files, and the uncounted a third. Each of these takes two, and so does a watcher without a cap.
    pub fn new(max_files: usize, is_capped: bool) -> Self {
        let room = |limit: usize, what| Room { places: Arc::new(Semaphore::new(limit)), limit, what };
        Self {
            watchers: room((max_files / if is_capped { 2 } else { 4 }).min(MAX_WATCHERS), "blocking queries"),
            uncounted: room((max_files / 6).min(MAX_UNCOUNTED), "event streams and tunnels"),
        }
    }
}

impl Room {
    pub fn enter(&self) -> Result<Place, Error> {
        self.places.clone().try_acquire_owned().map_err(|_| {
            METRICS.watchers_refused.inc();
            Error::Full { limit: self.limit, what: self.what }
        })
    }

    pub fn taken(&self) -> usize {
        self.limit - self.places.available_permits()
    }
}
