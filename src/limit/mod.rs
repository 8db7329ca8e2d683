//! The one way to wait for anything that callers share: connections, turns and memory.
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
    ledger::{PermitRequest, Rule, Use},
    queue::CallerId,
};
use crate::base::{
    error::Error,
    telemetry::{GaugeGuard, METRICS},
};

const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// With this value of [`Rule::max_held_per_free`], one caller can get 76 of 80 permits.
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

/// Gives its amount back when it is dropped.
pub struct Permit {
    limiter: Arc<Limiter>,
    request: PermitRequest,
}

impl Rule {
    /// For a limiter that has only one use.
    pub const ONE_PURPOSE: Self = Self {
        counted: &[0],
        limit: usize::MAX,
        reserved: 0,
        max_held_per_free: USUAL_HELD_PER_FREE,
        allowance: 1,
    };
    /// The same, where one caller may take all.
    pub const ONE_PURPOSE_WITHOUT_SHARES: Self = Self {
        allowance: usize::MAX,
        ..Self::ONE_PURPOSE
    };
}

impl PermitRequest {
    /// For a limiter that has only one use.
    pub fn of(amount: usize, caller: CallerId) -> Self {
        Self {
            usage: 0,
            caller,
            amount,
        }
    }
}

impl State {
    fn release(&mut self, request: PermitRequest) {
        self.ledger.release(request);
        self.serve();
    }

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

impl Limiter {
    pub fn new<const USES: usize>(
        capacity: usize,
        rules: [Rule; USES],
        shortage: &'static str,
    ) -> Arc<Self> {
        let state = State {
            ledger: Ledger::new(capacity, rules),
            waiters: HashMap::new(),
            last_ticket: 0,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            shortage,
        })
    }

    pub fn used(&self, uses: &[Use]) -> usize {
        self.state.lock().ledger.used(uses)
    }

    /// Of a limiter that has only one use.
    pub fn total(&self) -> usize {
        self.used(&[0])
    }

    pub fn has_room(&self, request: PermitRequest) -> bool {
        self.state.lock().ledger.fits(request)
    }

    pub fn try_acquire(self: &Arc<Self>, request: PermitRequest) -> Option<Permit> {
        let ledger = &mut self.state.lock().ledger;
        if !ledger.fits(request) {
            return None;
        }
        ledger.grant(request);
        Some(Permit {
            limiter: self.clone(),
            request,
        })
    }

    /// Queues for 30 seconds at most.
    pub async fn acquire(self: &Arc<Self>, request: PermitRequest) -> Result<Permit, Error> {
        if let Some(permit) = self.try_acquire(request) {
            return Ok(permit);
        }
        let _queued = GaugeGuard::new(&METRICS.queued);
        // Boxed, so that the many requests that never queue stay small.
        Box::pin(tokio::time::timeout(QUEUE_TIMEOUT, self.wait(request)))
            .await
            .map_err(|_| {
                METRICS.queue_timeouts.inc();
                Error::QueueTimeout {
                    seconds: QUEUE_TIMEOUT.as_secs(),
                    shortage: self.shortage,
                }
            })
    }

    /// Queues without a timeout. It is for a blocking query, which has a deadline of its own.
    pub async fn wait(self: &Arc<Self>, request: PermitRequest) -> Permit {
        let (sender, served) = oneshot::channel();
        let mut waiter = {
            let mut state = self.state.lock();
            state.last_ticket += 1;
            let ticket = state.last_ticket;
            state.waiters.insert(ticket, sender);
            state.ledger.join(request, ticket);
            state.serve();
            Waiter {
                limiter: self,
                request,
                ticket: Some(ticket),
            }
        };
        // This cannot fail: the sender is removed only to be used, or when `waiter` is dropped.
        _ = served.await;
        waiter.ticket = None;
        Permit {
            limiter: self.clone(),
            request,
        }
    }
}

/// Leaves the queue when it is dropped. If it had been served meanwhile, it gives the amount back.
struct Waiter<'a> {
    limiter: &'a Limiter,
    request: PermitRequest,
    /// `None` once it has become a permit.
    ticket: Option<Ticket>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        let mut state = self.limiter.state.lock();
        match state.waiters.remove(&ticket) {
            Some(_) => state.ledger.withdraw(self.request, ticket),
            None => state.ledger.release(self.request),
        }
        state.serve();
    }
}

impl Permit {
    pub fn request(&self) -> PermitRequest {
        self.request
    }

    /// Exchanges what it holds for something else, if that fits.
    pub fn try_change(&mut self, request: PermitRequest) -> bool {
        self.exchange(request, |ledger| ledger.fits(request))
    }

    /// Changes its amount whether that fits or not, for memory that is in use already.
    pub fn resize(&mut self, amount: usize) {
        self.exchange(
            PermitRequest {
                amount,
                ..self.request
            },
            |_| true,
        );
    }

    fn exchange(
        &mut self,
        request: PermitRequest,
        is_allowed: impl FnOnce(&Ledger) -> bool,
    ) -> bool {
        let mut state = self.limiter.state.lock();
        state.ledger.release(self.request);
        let is_allowed = is_allowed(&state.ledger);
        if is_allowed {
            self.request = request;
        }
        state.ledger.grant(self.request);
        state.serve();
        is_allowed
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.state.lock().release(self.request);
    }
}
