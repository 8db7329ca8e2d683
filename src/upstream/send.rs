//! The one loop that tries again: after a stale connection, after Nomad's refusal of one, and at
//! another upstream.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response};
use tokio::time::Instant;

use super::{
    Answer, Delivery, Upstreams, Use,
    attempt::{self, Failure},
    download,
    lease::Lease,
    pool::Pool,
};
use crate::{
    base::error::{Error, with_causes},
    limit::{CallerId, QUEUE_TIMEOUT},
    wire::body::Body,
};

const AFTER_A_REFUSAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Sending<'a> {
    pub usage: Use,
    pub caller: CallerId,
    pub delivery: Delivery,
    /// Is kept true while the request waits for Nomad, and false while it waits for us.
    pub is_at_nomad: Option<&'a AtomicBool>,
}

impl Sending<'_> {
    pub fn new(usage: Use, caller: CallerId, delivery: Delivery) -> Self {
        Self {
            usage,
            caller,
            delivery,
            is_at_nomad: None,
        }
    }

    fn report(&self, is_at_nomad: bool) {
        if let Some(flag) = self.is_at_nomad {
            flag.store(is_at_nomad, Relaxed);
        }
    }
}

impl Upstreams {
    /// Tries for as long as that cannot repeat a write. `request` is emptied only if it is one.
    pub async fn send(
        &self,
        request: &mut Request<Body>,
        sending: Sending<'_>,
    ) -> Result<Response<Answer>, Error> {
        let mut tried = Vec::new();
        let mut attempts = Vec::new();
        let mut first_refusal = None;
        while let Some(pool) = self.choose(&sending, &tried) {
            let is_sent = AtomicBool::new(false);
            let outranked = async {
                Box::pin(pool.health.outranked(pool.position, &tried)).await;
                // A write that has been sent must get its answer from this upstream.
                sending.delivery.is_repeatable() || !is_sent.load(Relaxed)
            };
            let failure = tokio::select! {
                biased;
                outcome = try_at(pool, request, &sending, &is_sent) => match outcome {
                    Ok(response) => return Ok(response),
                    Err(failure) => failure,
                },
                true = outranked, if pool.is_checked => Failure::Unsent(io::Error::other("it is not well")),
            };
            sending.report(false);
            let (error, may_go_on) = match failure {
                Failure::Final(error) => return Err(error),
                Failure::Stale => continue,
                Failure::Refused
                    if first_refusal.get_or_insert_with(Instant::now).elapsed() < QUEUE_TIMEOUT =>
                {
                    // Without a cap, parking slows nothing down.
                    tokio::time::sleep(AFTER_A_REFUSAL).await;
                    continue;
                }
                Failure::Refused => (
                    io::Error::other("it takes no more connections from this address"),
                    true,
                ),
                Failure::Unsent(error) => (error, true),
                Failure::Unanswered(error) => (error, sending.delivery.is_repeatable()),
            };
            tried.push(pool.position);
            attempts.push(format!("{}: {}", pool.address, with_causes(&error)));
            if !may_go_on {
                break;
            }
        }
        Err(Error::Unreachable(attempts.join("; nor at ")))
    }

    /// Of those in the best state, the first that has room, or else the first. Watchers keep to the
    /// first, so that the limits on their cost hold for the cluster.
    fn choose(&self, sending: &Sending, tried: &[usize]) -> Option<&Arc<Pool>> {
        let may_spill = self.pools.len() > 1
            && !matches!(sending.usage, Use::Poll | Use::Hold | Use::WholeHold);
        let is_full = |pool: &Pool| {
            may_spill
                && !pool
                    .budget
                    .limiter
                    .has_room(sending.usage, sending.caller, 1)
        };
        let untried = self
            .pools
            .iter()
            .filter(|pool| !tried.contains(&pool.position));
        untried.min_by_key(|pool| (pool.is_checked.then(|| pool.state()), is_full(pool)))
    }
}

async fn try_at(
    pool: &Arc<Pool>,
    request: &mut Request<Body>,
    sending: &Sending<'_>,
    is_sent: &AtomicBool,
) -> Result<Response<Answer>, Failure> {
    let permit = pool
        .budget
        .take(sending.usage, sending.caller)
        .await
        .map_err(Failure::Final)?;
    sending.report(true);
    let lease = Lease::new(pool, Some(permit));
    // Boxed, so that a watcher in the queue stays small.
    match sending.delivery {
        Delivery::Download(kind) => Box::pin(download::send(lease, request, kind)).await,
        _ => Box::pin(attempt::send(lease, request, &sending.delivery, is_sent)).await,
    }
}
