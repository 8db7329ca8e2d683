//! Shares out the connections that Nomad allows one address. The [`Ledger`] decides; this adds the
//! lock, the clock and the waking.

mod ledger;
mod line;
mod pace;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use self::ledger::{Claim, Grant, LONG, Ledger, Limits, SHORT, Ticket};
pub use self::{
    ledger::{CallerId, Class, MAX_CAP, MIN_CAP, Need},
    pace::{QuietTurn, Record},
};
use crate::{
    error::Error,
    telemetry::{Load, METRICS},
};

const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Budget {
    state: Mutex<State>,
    /// Tells [`Budget::keep_time`] that something falls due sooner than it thought.
    retime: Notify,
    pub is_capped: bool,
}

struct State {
    ledger: Ledger,
    waiters: HashMap<Ticket, oneshot::Sender<Grant>>,
    last_ticket: Ticket,
    alarm: Option<Instant>,
}

/// The right to one connection.
pub struct Slot {
    budget: Arc<Budget>,
    grant: Grant,
}

impl Budget {
    /// A cap of zero is none.
    pub fn new(cap: usize, is_checked: bool) -> Arc<Self> {
        let ledger = Ledger::new(Limits::new(if cap == 0 { MAX_CAP } else { cap }, is_checked));
        let state = State { ledger, waiters: HashMap::new(), last_ticket: 0, alarm: None };
        Arc::new(Self { state: Mutex::new(state), retime: Notify::new(), is_capped: cap > 0 })
    }

    /// Changes the ledger, and hands out what that has freed.
    pub fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.ledger);
        self.dispatch(&mut state);
        result
    }

    fn dispatch(&self, state: &mut State) {
        if !state.ledger.is_awaited() {
            return;
        }
        let now = Instant::now();
        while let Some((ticket, grant)) = state.ledger.next_grant(now) {
            if state.waiters.remove(&ticket).is_none_or(|waiter| waiter.send(grant).is_err()) {
                state.ledger.release(grant);
            }
        }
        let due = state.ledger.next_due(now);
        if due.is_some_and(|due| state.alarm.is_none_or(|alarm| due < alarm)) {
            state.alarm = due;
            self.retime.notify_one();
        }
    }

    /// Gives watchers their turns as they fall due. Never returns.
    pub async fn keep_time(&self) {
        loop {
            let alarm = self.state.lock().alarm;
            match alarm {
                Some(alarm) => _ = tokio::time::timeout_at(alarm, self.retime.notified()).await,
                None => self.retime.notified().await,
            }
            let mut state = self.state.lock();
            if state.alarm.take_if(|alarm| *alarm <= Instant::now()).is_some() {
                self.dispatch(&mut state);
            }
        }
    }

    pub fn has_room(&self, need: Need, caller: CallerId) -> bool {
        self.state.lock().ledger.offer(need, caller).is_some()
    }

    /// For anything but a watcher's turn.
    pub async fn take(self: &Arc<Self>, need: Need, caller: CallerId) -> Result<Slot, Error> {
        let waiting = {
            let mut state = self.state.lock();
            if let Some(grant) = state.ledger.take(need, caller) {
                return Ok(Slot { budget: self.clone(), grant });
            }
            if need == Need::Stream && state.ledger.refuses_stream(caller) {
                METRICS.watchers_refused.inc();
                return Err(Error::TooManyStreams(state.ledger.limits.held_by_streams()));
            }
            self.join(&mut state, need, caller, Instant::now())
        };
        Box::pin(tokio::time::timeout(QUEUE_TIMEOUT, waiting.slot())).await.map_err(|_| {
            METRICS.queue_timeouts.inc();
            Error::QueueTimeout(QUEUE_TIMEOUT.as_secs())
        })
    }

    /// It waits for as long as it takes.
    pub async fn take_turn(self: &Arc<Self>, need: Need, caller: CallerId, not_before: Instant) -> Slot {
        let waiting = self.join(&mut self.state.lock(), need, caller, not_before);
        waiting.slot().await
    }

    fn join<'a>(
        self: &'a Arc<Self>,
        state: &mut State,
        need: Need,
        caller: CallerId,
        not_before: Instant,
    ) -> Waiting<'a> {
        state.last_ticket += 1;
        let (claim, (sender, granted)) =
            (Claim { ticket: state.last_ticket, need, caller, not_before }, oneshot::channel());
        state.waiters.insert(claim.ticket, sender);
        state.ledger.join(claim);
        self.dispatch(state);
        Waiting { budget: self, claim, granted }
    }

    pub fn add_load(&self, load: &mut Load) {
        let ledger = &self.state.lock().ledger;
        let waiting = |needs: &[Need]| needs.iter().map(|&need| ledger.waiting(need)).sum::<usize>();
        load.long += ledger.in_use(LONG);
        load.short += ledger.in_use(SHORT);
        load.lookup += ledger.in_use(&[Class::Lookup, Class::Check]);
        load.queued += waiting(&[Need::Lookup, Need::Short, Need::Transfer, Need::Stream]);
        load.watchers += ledger.watchers();
        load.watchers_waiting += waiting(&[Need::FirstTurn, Need::NextTurn, Need::LastTurn]);
        if self.is_capped {
            load.limit += ledger.limits.cap;
            load.long_limit += ledger.limits.long;
        }
    }
}

/// Leaves the queue when it is dropped, and gives back a slot that came too late.
struct Waiting<'a> {
    budget: &'a Arc<Budget>,
    claim: Claim,
    granted: oneshot::Receiver<Grant>,
}

impl Waiting<'_> {
    async fn slot(mut self) -> Slot {
        match (&mut self.granted).await {
            Ok(grant) => Slot { budget: self.budget.clone(), grant },
            // Only our own drop removes the sender unused.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        if state.waiters.remove(&self.claim.ticket).is_some() {
            state.ledger.withdraw(self.claim);
        } else if let Ok(grant) = self.granted.try_recv() {
            state.ledger.release(grant);
            self.budget.dispatch(&mut state);
        }
    }
}

impl Slot {
    pub fn class(&self) -> Class {
        self.grant.class
    }

    pub fn is_long(&self) -> bool {
        LONG.contains(&self.grant.class)
    }

    /// Whether it is now in the long share, where it may stay for any time.
    pub fn extend(&mut self, class: Class) -> bool {
        self.is_long() || self.budget.change(|ledger| ledger.extend(&mut self.grant, class))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.budget.change(|ledger| ledger.release(self.grant));
    }
}
