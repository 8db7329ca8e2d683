//! The one way to share something among callers. There is a [`Limiter`] for each upstream's
//! connections, and one for [`memory`].
//!
//! The [`Ledger`] decides. A [`Limiter`] adds the lock, the waking, the deadline and the metric.

pub mod cache;
mod ledger;
pub mod memory;
mod queue;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::{ledger::Ledger, queue::Ticket};
pub use self::{
    ledger::{Claim, Limit, Use},
    queue::CallerId,
};
use crate::base::{
    error::Error,
    telemetry::{GaugeGuard, METRICS},
};

pub const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Limiter<U: Use> {
    state: Mutex<State<U>>,
    /// What is waited for, and what to do if that takes too long.
    shortage: &'static str,
}

struct State<U: Use> {
    ledger: Ledger<U>,
    waiters: HashMap<Ticket, oneshot::Sender<()>>,
    last_ticket: Ticket,
}

/// Gives its amount back when it is dropped.
pub struct Permit<U: Use> {
    limiter: Arc<Limiter<U>>,
    claim: Claim<U>,
    /// It is in the queue, or was until it was served.
    ticket: Option<Ticket>,
}

impl<U: Use> State<U> {
    fn serve(&mut self) {
        while !self.waiters.is_empty()
            && let Some((ticket, _)) = self.ledger.serve_next()
        {
            // If the waiter is being dropped just now, it sees that it was served, and gives the
            // amount back.
            _ = self.waiters.remove(&ticket).map(|waiter| waiter.send(()));
        }
    }
}

impl<U: Use> Limiter<U> {
    /// The limits that refuse come first.
    pub fn new(limits: Vec<Limit<U>>, held_per_free: usize, shortage: &'static str) -> Arc<Self> {
        let state = State {
            ledger: Ledger::new(limits, held_per_free),
            waiters: HashMap::new(),
            last_ticket: 0,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            shortage,
        })
    }

    pub fn used(&self, uses: &[U]) -> usize {
        self.state.lock().ledger.used(uses)
    }

    pub fn has_room(&self, usage: U, caller: CallerId, amount: usize) -> bool {
        self.state
            .lock()
            .ledger
            .obstacle(usage.claim(caller, amount))
            .is_none()
    }

    /// An error holds the refusal of the limit in the way, if that has one.
    pub fn try_take(
        self: &Arc<Self>,
        usage: U,
        caller: CallerId,
        amount: usize,
    ) -> Result<Permit<U>, Option<Error>> {
        let claim = usage.claim(caller, amount);
        let ledger = &mut self.state.lock().ledger;
        if let Some(limit) = ledger.obstacle(claim) {
            return Err(limit.refusal.clone());
        }
        ledger.grant(claim);
        Ok(self.permit(claim, None))
    }

    /// A permit for nothing yet, to be grown.
    pub fn empty(self: &Arc<Self>, usage: U, caller: CallerId) -> Permit<U> {
        self.permit(usage.claim(caller, 0), None)
    }

    fn permit(self: &Arc<Self>, claim: Claim<U>, ticket: Option<Ticket>) -> Permit<U> {
        Permit {
            limiter: self.clone(),
            claim,
            ticket,
        }
    }

    /// Queues for 30 seconds at most.
    pub async fn take(
        self: &Arc<Self>,
        usage: U,
        caller: CallerId,
        amount: usize,
    ) -> Result<Permit<U>, Error> {
        match self.try_take(usage, caller, amount) {
            Ok(permit) => return Ok(permit),
            Err(Some(refusal)) => return Err(refusal),
            Err(None) => {}
        }
        let _queued = GaugeGuard::new(&METRICS.queued);
        // Boxed, so that a watcher which never queues stays small.
        let waiting = Box::pin(tokio::time::timeout(
            QUEUE_TIMEOUT,
            self.wait(usage, caller, amount),
        ));
        waiting.await.map_err(|_| {
            METRICS.queue_timeouts.inc();
            Error::QueueTimeout {
                seconds: QUEUE_TIMEOUT.as_secs(),
                shortage: self.shortage,
            }
        })
    }

    /// Queues without a timeout.
    pub async fn wait(self: &Arc<Self>, usage: U, caller: CallerId, amount: usize) -> Permit<U> {
        let (sender, served) = oneshot::channel();
        let permit = {
            let mut state = self.state.lock();
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            state.waiters.insert(ticket, sender);
            state.ledger.queue(usage).join(caller, ticket, amount);
            state.serve();
            self.permit(usage.claim(caller, amount), Some(ticket))
        };
        // This cannot fail: the sender is removed only to be used, or when the permit is dropped.
        _ = served.await;
        permit
    }
}

impl<U: Use> Permit<U> {
    pub fn claim(&self) -> Claim<U> {
        self.claim
    }

    /// Exchanges what it holds for as much of another use, if that fits.
    pub fn try_change(&mut self, usage: U) -> bool {
        self.exchange(usage, self.claim.amount, false)
    }

    pub fn try_resize(&mut self, amount: usize) -> bool {
        self.exchange(self.claim.usage, amount, false)
    }

    /// For what is in use already, and so is counted in any case. Returns whether it fits.
    pub fn resize(&mut self, amount: usize) -> bool {
        self.exchange(self.claim.usage, amount, true)
    }

    fn exchange(&mut self, usage: U, amount: usize, is_forced: bool) -> bool {
        let claim = usage.claim(self.claim.caller, amount);
        let mut state = self.limiter.state.lock();
        // What it keeps stays counted, so that a permit which grows keeps to its caller's share.
        let is_same_use = claim.usage == self.claim.usage;
        let kept = if is_same_use {
            claim.amount.min(self.claim.amount)
        } else {
            0
        };
        let beyond_kept = |claim: Claim<U>| Claim {
            amount: claim.amount - kept,
            ..claim
        };
        state.ledger.release(beyond_kept(self.claim));
        let fits = state.ledger.obstacle(beyond_kept(claim)).is_none();
        if fits || is_forced {
            self.claim = claim;
        }
        state.ledger.grant(beyond_kept(self.claim));
        state.serve();
        fits
    }
}

impl<U: Use> Drop for Permit<U> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        match self
            .ticket
            .filter(|ticket| state.waiters.remove(ticket).is_some())
        {
            Some(ticket) => state
                .ledger
                .queue(self.claim.usage)
                .withdraw(self.claim.caller, ticket),
            None => state.ledger.release(self.claim),
        }
        state.serve();
    }
}
