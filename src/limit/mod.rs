//! The one way to wait for anything that callers share: connections, turns and memory.
//!
//! The [`Ledger`] decides. A [`Limiter`] adds the lock, the waking, the deadline and the metric.

mod ledger;
mod queue;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::{ledger::Ledger, queue::Ticket};
pub use self::{
    ledger::{Claim, Rule, Use},
    queue::CallerId,
};
use crate::{
    error::Error,
    telemetry::{METRICS, Raised},
};

const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// One caller gets 76 of 80.
pub const USUAL_HELD_PER_FREE: usize = 16;

pub struct Limiter {
    state: Mutex<State>,
    /// What is waited for, and what to do if that takes too long.
    shortage: &'static str,
}

struct State {
    ledger: Ledger,
    waiters: HashMap<Ticket, oneshot::Sender<()>>,
    last_ticket: Ticket,
}

/// Gives its claim back when it is dropped.
pub struct Permit {
    limiter: Arc<Limiter>,
    claim: Claim,
}

impl Rule {
    /// For a limiter that has only one use.
    pub const SOLE: Self =
        Self { counted: &[0], limit: usize::MAX, reserved: 0, max_held_per_free: USUAL_HELD_PER_FREE, allowance: 1 };
    /// The same, where one caller may take all.
    pub const SOLE_WITHOUT_SHARES: Self = Self { allowance: usize::MAX, ..Self::SOLE };
}

impl Claim {
    /// For a limiter that has only one use.
    pub fn of(amount: usize, caller: CallerId) -> Self {
        Self { usage: 0, caller, amount }
    }
}

impl State {
    fn release(&mut self, claim: Claim) {
        self.ledger.release(claim);
        self.serve();
    }

    fn serve(&mut self) {
        while !self.waiters.is_empty()
            && let Some((ticket, _)) = self.ledger.serve_next()
        {
            // A waiter that is being dropped finds its sender gone, and gives the claim back.
            _ = self.waiters.remove(&ticket).map(|waiter| waiter.send(()));
        }
    }
}

impl Limiter {
    pub fn new<const USES: usize>(capacity: usize, rules: [Rule; USES], shortage: &'static str) -> Arc<Self> {
        let state = State { ledger: Ledger::new(capacity, rules), waiters: HashMap::new(), last_ticket: 0 };
        Arc::new(Self { state: Mutex::new(state), shortage })
    }

    pub fn used(&self, uses: &[Use]) -> usize {
        self.state.lock().ledger.used(uses)
    }

    /// Of a limiter that has only one use.
    pub fn total(&self) -> usize {
        self.used(&[0])
    }

    pub fn has_room(&self, claim: Claim) -> bool {
        self.state.lock().ledger.fits(claim)
    }

    pub fn try_acquire(self: &Arc<Self>, claim: Claim) -> Option<Permit> {
        let ledger = &mut self.state.lock().ledger;
        if !ledger.fits(claim) {
            return None;
        }
        ledger.book(claim);
        Some(Permit { limiter: self.clone(), claim })
    }

    /// Queues for 30 seconds at most.
    pub async fn acquire(self: &Arc<Self>, claim: Claim) -> Result<Permit, Error> {
        if let Some(permit) = self.try_acquire(claim) {
            return Ok(permit);
        }
        let _queued = Raised::new(&METRICS.queued);
        // Boxed, so that the many requests that never queue stay small.
        Box::pin(tokio::time::timeout(QUEUE_TIMEOUT, self.wait(claim))).await.map_err(|_| {
            METRICS.queue_timeouts.inc();
            Error::QueueTimeout { seconds: QUEUE_TIMEOUT.as_secs(), shortage: self.shortage }
        })
    }

    /// For a blocking query, which has a deadline of its own.
    pub async fn wait(self: &Arc<Self>, claim: Claim) -> Permit {
        let (sender, served) = oneshot::channel();
        let mut waiter = {
            let mut state = self.state.lock();
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            state.waiters.insert(ticket, sender);
            state.ledger.join(claim, ticket);
            state.serve();
            Waiter { limiter: self, claim, ticket: Some(ticket) }
        };
        // The sender goes only by being used, or with the waiter.
        _ = served.await;
        waiter.ticket = None;
        Permit { limiter: self.clone(), claim }
    }
}

/// Leaves the queue when it is dropped, and gives back a claim that was served too late.
struct Waiter<'a> {
    limiter: &'a Limiter,
    claim: Claim,
    /// `None` once its claim has become a permit.
    ticket: Option<Ticket>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.limiter.state.lock();
        match state.waiters.remove(&ticket) {
            Some(_) => state.ledger.withdraw(self.claim, ticket),
            None => state.ledger.release(self.claim),
        }
        state.serve();
    }
}

impl Permit {
    pub fn claim(&self) -> Claim {
        self.claim
    }

    /// Exchanges its claim for another, if that fits in its place.
    pub fn try_change(&mut self, claim: Claim) -> bool {
        self.exchange(claim, |ledger| ledger.fits(claim))
    }

    /// For memory that is taken already, whether it fits or not.
    pub fn resize(&mut self, amount: usize) {
        self.exchange(Claim { amount, ..self.claim }, |_| true);
    }

    fn exchange(&mut self, claim: Claim, is_allowed: impl FnOnce(&Ledger) -> bool) -> bool {
        let mut state = self.limiter.state.lock();
        state.ledger.release(self.claim);
        let is_allowed = is_allowed(&state.ledger);
        if is_allowed {
            self.claim = claim;
        }
        state.ledger.book(self.claim);
        state.serve();
        is_allowed
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.state.lock().release(self.claim);
    }
}
