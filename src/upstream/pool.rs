//! One upstream: its idle connections, its budget and whether it is up.
//!
//! Idle connections hold no permit. They still stay within the cap, because a connection is opened
//! only by the holder of a permit: when none is idle, or in place of an idle one.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{
    address::Address,
    budget::{ALL, Budget, Permit, Use},
    check::Checks,
    connection::Connection,
    dial::Dialer,
    health::{HealthTable, Observation, State},
};
use crate::{
    base::{error::with_causes, telemetry::METRICS},
    wire::net::Transport,
};

/// Nomad counts idle connections and never closes them, so we close ours to leave room for other
/// clients at our address.
const MAX_IDLE_SECONDS: u8 = 10;
/// This limit matters only without a cap, after thousands of watchers have woken.
const MAX_IDLE: usize = 256;

/// Long enough that Nomad is not asked in vain more than ten times a second.
const PARKING_TIME: Duration = Duration::from_secs(10);

pub struct Pool {
    pub address: Address,
    pub dialer: Dialer,
    pub budget: Budget,
    pub checks: Checks,
    pub tasks: TaskTracker,
    /// Its position in the order of preference, and in `health`.
    pub position: usize,
    pub health: Arc<HealthTable>,
    /// It is one of several, and so has its health checked.
    pub is_checked: bool,

    /// When Nomad last refused a connection in words.
    pub refused_at: Mutex<Option<Instant>>,
    /// Oldest first, each with its age in seconds.
    pub idle: Mutex<Vec<(Box<Connection>, u8)>>,
}

impl Pool {
    pub fn state(&self) -> State {
        self.health.state(self.position)
    }

    pub fn has_connections(&self) -> bool {
        let limiter = &self.budget.limiter;
        limiter.used(ALL) > limiter.used(&[Use::Parked]) || !self.idle.lock().is_empty()
    }

    /// The most recently used connection, so that the others can time out. If it has closed
    /// meanwhile, it hands the request back unsent.
    pub fn take_idle(&self) -> Option<Box<Connection>> {
        self.idle.lock().pop().map(|(connection, _)| connection)
    }

    /// Nomad has refused a connection, so it counts more than we do: those of an earlier process, of
    /// another client, or of downloads that were cut. The permit goes unused for a while.
    pub fn park(&self, permit: Option<Permit>) {
        let Some(_exchanged) = permit else { return };
        if self.budget.limiter.used(&[Use::Parked]) == 0 {
            tracing::warn!(
                upstream = %self.address,
                "Nomad counts more connections from this address than the proxy holds, so requests queue sooner; if \
                 that lasts, restart that agent or raise its limits.http_max_conns_per_client"
            );
        }
        // It is part of no caller's share.
        let mut permit = self.budget.limiter.empty(Use::Parked, 0);
        permit.resize(1);
        tokio::spawn(async move {
            tokio::time::sleep(PARKING_TIME).await;
            drop(permit);
        });
    }

    pub fn note_refusal(&self) {
        *self.refused_at.lock() = Some(Instant::now());
    }

    /// Beyond ten refusals a second, Nomad closes a new connection without a word.
    pub fn is_refusing(&self) -> bool {
        self.refused_at
            .lock()
            .is_some_and(|time| time.elapsed() < PARKING_TIME)
    }

    pub fn put_idle(&self, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((connection, 0));
        }
    }

    /// Call it once a second.
    pub fn close_expired(&self) {
        let mut idle = self.idle.lock();
        idle.iter_mut().for_each(|(_, age)| *age += 1);
        let expired = idle.partition_point(|&(_, age)| age >= MAX_IDLE_SECONDS);
        idle.drain(..expired);
    }

    /// Connects, and records the outcome in this upstream's health.
    pub async fn connect(&self) -> io::Result<Transport> {
        let result = self.dialer.connect().await;
        match &result {
            Err(error) => {
                METRICS.upstream_failures.inc();
                self.record_health(Observation::Failed(State::Down), &with_causes(error));
            }
            Ok(_) if !self.is_checked => self.record_health(Observation::Connected, ""),
            Ok(_) => {}
        }
        result
    }

    pub fn record_health(&self, observation: Observation, cause: &str) {
        match self.health.record(self.position, observation) {
            Some(false) => tracing::warn!(upstream = %self.address, cause, "upstream is down"),
            Some(true) => tracing::info!(upstream = %self.address, "upstream is back"),
            None => {}
        }
    }
}
