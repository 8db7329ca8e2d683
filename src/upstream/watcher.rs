//! A watcher's turns with one upstream. Each is given up as soon as another upstream is better.

use std::{pin::pin, sync::Arc};

use http::{Request, Response};

use super::{
    Answer, Delivery, Upstreams,
    answer::Discarded,
    budget::ConnectionPermit,
    lease::{Failure, Lease, unless_outranked},
    pool::Pool,
    turns::{QueryInfo, Schedule, Turn, TurnKind},
};
use crate::{base::error::Error, wire::body::Body};

pub struct Watcher {
    pool: Arc<Pool>,
    pub schedule: Schedule,
}

impl Upstreams {
    /// All watchers go to the best upstream, so that the limits on their cost hold for the cluster.
    pub fn watcher(&self, info: QueryInfo) -> Watcher {
        let pool = self.best().clone();
        Watcher {
            schedule: pool.turns.schedule(info),
            pool,
        }
    }

    pub fn is_best(&self, watcher: &Watcher) -> bool {
        Arc::ptr_eq(self.best(), &watcher.pool)
    }
}

impl Watcher {
    pub fn upstream(&self) -> String {
        self.pool.address.to_string()
    }

    /// The inner error is final. After the outer one, another upstream may do.
    pub async fn turn(
        &mut self,
        kind: TurnKind,
    ) -> Result<Result<(ConnectionPermit, Turn), Error>, Failure> {
        unless_outranked(&self.pool, Some(&[]), pin!(self.schedule.turn(kind)))
            .await
            .map_err(Failure::Unsent)
    }

    /// A blocking query changes nothing, whatever its method, so it may be given up after it was
    /// sent.
    pub async fn send(
        &self,
        permit: ConnectionPermit,
        request: &mut Request<Body>,
        delivery: Delivery,
    ) -> Result<Response<Answer>, Failure> {
        let sending = pin!(Lease::new(&self.pool, permit).send(request, delivery, None));
        unless_outranked(&self.pool, Some(&[]), sending)
            .await
            .map_err(Failure::Unanswered)?
            .map(Answer::wrap)
    }

    /// Reads past a turn's answer, unless the upstream falls silent in the middle of it.
    pub async fn discard(&self, answer: Answer) -> Result<Discarded, Failure> {
        unless_outranked(&self.pool, Some(&[]), pin!(answer.discard()))
            .await
            .flatten()
            .map_err(Failure::Unanswered)
    }
}
