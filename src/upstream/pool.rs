//! One upstream: its idle connections, its budget and whether it is up.
//!
//! Idle connections hold no slot. They still stay within the cap, because a connection is opened
//! only by the holder of a slot, when none is idle or in place of one.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use super::{
    address::Address,
    budget::{Budget, Slot},
    connection::Connection,
    tls::Tls,
    transport::{self, Transport},
};
use crate::{
    error::{Error, with_causes},
    telemetry::{Class, METRICS},
};

/// Nomad counts idle connections and never closes them. Others may share our address.
const MAX_IDLE_SECONDS: u8 = 10;
/// Matters only without a cap, after thousands of watchers have woken.
const MAX_IDLE: usize = 256;

pub struct Pool {
    pub address: Address,
    tls: Option<Arc<Tls>>,
    budget: Option<Arc<Budget>>,
    /// Oldest first, each with its age in seconds.
    idle: Mutex<Vec<(Box<Connection>, u8)>>,
    is_down: AtomicBool,
}

impl Pool {
    pub fn new(address: Address, tls: Option<Arc<Tls>>, cap: usize) -> Self {
        let budget = (cap > 0).then(|| Budget::new(cap));
        Self { address, tls, budget, idle: Mutex::default(), is_down: AtomicBool::new(false) }
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    pub fn has_room(&self, class: Class) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.has_room(class))
    }

    pub async fn slot(&self, class: Class) -> Result<Slot, Error> {
        Slot::take(self.budget.as_ref(), class).await
    }

    /// The most recently used connection, so that the others can time out. If it has closed
    /// meanwhile, it hands the request back unsent.
    pub fn take_idle(&self) -> Option<Box<Connection>> {
        let (connection, _) = self.idle.lock().pop()?;
        METRICS.idle_connections.dec();
        Some(connection)
    }

    pub fn put_idle(&self, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((connection, 0));
            METRICS.idle_connections.inc();
        }
    }

    /// Call it once a second.
    pub fn close_expired(&self) {
        let mut idle = self.idle.lock();
        idle.iter_mut().for_each(|(_, age)| *age += 1);
        let expired = idle.partition_point(|&(_, age)| age >= MAX_IDLE_SECONDS);
        idle.drain(..expired);
        METRICS.idle_connections.dec_by(expired as i64);
    }

    /// Connects, and notes the outcome as this upstream's state.
    pub async fn connect(&self) -> io::Result<Transport> {
        let result = transport::connect(&self.address, self.tls.as_deref()).await;
        let was_down = self.is_down.swap(result.is_err(), Ordering::Relaxed);
        match &result {
            Err(error) if !was_down => {
                METRICS.upstreams_down.inc();
                tracing::warn!(upstream = %self.address, cause = with_causes(error), "upstream is down");
            }
            Ok(_) if was_down => {
                METRICS.upstreams_down.dec();
                tracing::info!(upstream = %self.address, "upstream is back");
            }
            _ => {}
        }
        result
    }
}
