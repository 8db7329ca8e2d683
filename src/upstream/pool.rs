//! One upstream: its idle connections, its budget and whether it is up.
//!
//! Idle connections hold no slot. They still stay within the cap, because a connection is opened
//! only by the holder of a slot, when none is idle or in place of one.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{
    address::Address,
    budget::Budget,
    connection::Connection,
    detour::Detour,
    dial,
    health::{Board, Sign, State},
    tls::Tls,
    turns::Turns,
};
use crate::{
    error::with_causes,
    net::Transport,
    telemetry::{Load, METRICS},
};

/// Nomad counts idle connections and never closes them. Others may share our address.
const MAX_IDLE_SECONDS: u8 = 10;
/// Matters only without a cap, after thousands of watchers have woken.
const MAX_IDLE: usize = 256;

pub struct Pool {
    pub address: Address,
    pub detour: Option<Detour>,
    pub budget: Arc<Budget>,
    pub turns: Arc<Turns>,
    pub tasks: TaskTracker,
    /// In the order of preference, and on the board.
    pub position: usize,
    pub board: Arc<Board>,
    /// It is one of several, and so has its health checked.
    pub is_checked: bool,
    pub tls: Option<Arc<Tls>>,
    /// Oldest first, each with its age in seconds.
    pub idle: Mutex<Vec<(Box<Connection>, u8)>>,
}

impl Pool {
    pub fn state(&self) -> State {
        self.board.state(self.position)
    }

    pub fn add_load(&self, load: &mut Load) {
        self.budget.add_load(load);
        load.watchers += self.turns.watchers();
        load.idle += self.idle.lock().len();
        load.upstreams.push((self.address.to_string(), self.state() == State::Well));
    }

    /// The most recently used connection, so that the others can time out. If it has closed
    /// meanwhile, it hands the request back unsent.
    pub fn take_idle(&self) -> Option<Box<Connection>> {
        self.idle.lock().pop().map(|(connection, _)| connection)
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

    /// Connects, and notes the outcome as a sign of this upstream's health.
    pub async fn connect(&self) -> io::Result<Transport> {
        let result = dial::connect(&self.address, self.tls.as_deref(), self.detour.as_ref()).await;
        match &result {
            Err(error) => {
                METRICS.upstream_failures.inc();
                // Nothing listens there, so the agent that counted them is gone.
                if error.kind() == io::ErrorKind::ConnectionRefused {
                    self.budget.regain_lost();
                }
                self.note(Sign::Failed(State::Down), &with_causes(error));
            }
            Ok(_) if !self.is_checked => self.note(Sign::Connected, ""),
            Ok(_) => {}
        }
        result
    }

    pub fn note(&self, sign: Sign, cause: &str) {
        match self.board.note(self.position, sign) {
            Some(false) => tracing::warn!(upstream = %self.address, cause, "upstream is down"),
            Some(true) => tracing::info!(upstream = %self.address, "upstream is back"),
            None => {}
        }
    }
}
