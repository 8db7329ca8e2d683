//! A watcher's place with one upstream, from its first turn to its last.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, Response};
use tokio::time::Instant;

use super::{
    Answer, Delivery, Upstreams,
    answer::Discarded,
    budget::{CallerId, Class, Need, QuietTurn, Record},
    lease::{Failure, Lease, unless_outranked},
    pool::Pool,
};
use crate::body::Body;

pub struct Seat {
    pool: Arc<Pool>,
    caller: CallerId,
    record: Record,
    due: Instant,
    held_slice: bool,
}

pub struct Turn {
    lease: Lease,
    /// How long Nomad may hold it. `None` leaves that to the caller.
    pub wait: Option<Duration>,
}

impl Upstreams {
    /// All watchers go to the best upstream, so that the limits on their cost hold for the cluster.
    pub fn seat(&self, caller: CallerId) -> Seat {
        let pool = self.best().clone();
        let record = pool.budget.change(|ledger| ledger.watcher_arrives());
        Seat { pool, caller, record, due: Instant::now(), held_slice: false }
    }

    pub fn is_best(&self, seat: &Seat) -> bool {
        Arc::ptr_eq(self.best(), &seat.pool)
    }
}

impl Seat {
    pub fn upstream(&self) -> String {
        self.pool.address.to_string()
    }

    pub async fn turn(&mut self, need: Need) -> Result<Turn, Failure> {
        let budget = &self.pool.budget;
        let taking = pin!(budget.take_turn(need, self.caller, self.due));
        let slot = unless_outranked(&self.pool, Some(&[]), taking).await.map_err(Failure::Unsent)?;
        self.held_slice = slot.class() == Class::Slice;
        let wait = budget.change(|ledger| ledger.wait_of(need, slot.class(), self.record));
        Ok(Turn { lease: Lease::new(&self.pool, slot), wait })
    }

    /// Reads past a turn's answer, unless the upstream falls silent in the middle of it.
    pub async fn discard(&self, answer: Answer) -> Result<Discarded, Failure> {
        unless_outranked(&self.pool, Some(&[]), pin!(answer.discard())).await.flatten().map_err(Failure::Unanswered)
    }

    /// After a turn without news, whose answer had this size.
    pub fn rest(&mut self, lasted: Duration, bytes: u64) {
        let turn = QuietTurn { was_slice: self.held_slice, lasted, bytes };
        self.due = Instant::now() + self.pool.budget.change(|ledger| ledger.note_quiet_turn(&mut self.record, turn));
    }
}

impl Turn {
    /// It is given up once another upstream is better. A blocking query changes nothing, whatever its method.
    pub async fn send(self, request: &mut Request<Body>, delivery: Delivery) -> Result<Response<Answer>, Failure> {
        let pool = self.lease.pool.clone();
        unless_outranked(&pool, Some(&[]), pin!(self.lease.send(request, delivery, None)))
            .await
            .map_err(Failure::Unanswered)?
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.pool.budget.change(|ledger| ledger.watcher_leaves(self.record));
    }
}
