//! Carries a blocking query: as it was sent, or in turns when connections are short.
//!
//! An index never misses a change, so a watcher that waits between turns hears its news late, and
//! loses none. Nomad holds an abandoned query's connection until its wait ends, which a turn keeps short.

use std::time::Duration;

use bytes::Bytes;
use http::{
    Request, Response, Uri,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING},
    request,
    uri::PathAndQuery,
};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    body::{self, Body},
    error::{Error, Unreached, cause},
    route::{Query, Watch},
    telemetry::METRICS,
    upstream::{Answer, CallerId, Delivery, Failure, Need, Seat, Turn, Upstreams},
};

/// A body has to be kept to be sent again. The UI's list of jobs to watch is a few kB.
const MAX_BODY: u64 = 64 << 10;
/// An upstream that held a query for this long has worked, so failures before it say nothing about now.
const WORKED: Duration = Duration::from_secs(2);

pub fn set_wait(uri: &mut Uri, wait: Duration) {
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = PathAndQuery::try_from(format!("{}?{}", uri.path(), Query::of(uri).with_wait(wait))).ok();
    // It fails only if the longer target no longer fits, and then the caller's own wait stands.
    if let Some(changed) = parts.path_and_query.is_some().then(|| Uri::from_parts(parts).ok()).flatten() {
        *uri = changed;
    }
}

pub fn can_take_turns(request: &Request<Body>) -> bool {
    let length = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let is_small =
        length.is_some_and(|length| length <= MAX_BODY) && !request.headers().contains_key(TRANSFER_ENCODING);
    is_small || request.body().is_end_stream()
}

struct Watcher {
    head: request::Parts,
    body: Bytes,
    delivery: Delivery,
    index: u64,
    deadline: Instant,
    /// Nomad has seen nothing of it yet.
    is_new: bool,
}

enum Outcome {
    Answer(Box<Response<Answer>>),
    NoNews,
    /// The wait is over, or the proxy is stopping.
    TimeIsUp,
}

/// Returns one answer: the first with news, or the last. It leaves a request in place that would get the same at once.
pub async fn send(
    upstreams: &Upstreams,
    draining: &CancellationToken,
    caller: CallerId,
    request: &mut Request<Body>,
    watch: Watch,
    delivery: Delivery,
) -> Result<Response<Answer>, Error> {
    let (head, body) = std::mem::take(request).into_parts();
    let body = body.collect().await.map_err(|error| Error::BrokenRequest(cause(error)))?.to_bytes();
    let mut watcher =
        Watcher { head, body, delivery, index: watch.index, deadline: Instant::now() + watch.wait, is_new: true };
    let (mut seat, mut need, mut causes) = (upstreams.seat(caller), Need::FirstTurn, Vec::new());
    loop {
        let start = Instant::now();
        let outcome = tokio::select! {
            biased;
            () = draining.cancelled(), if need != Need::LastTurn => Ok(Outcome::TimeIsUp),
            outcome = watcher.take_turn(&mut seat, need) => outcome,
        };
        match outcome {
            Ok(Outcome::Answer(response)) => {
                *request = watcher.request(Some(Duration::ZERO));
                return Ok(*response);
            }
            Ok(Outcome::NoNews) => (need, causes) = (Need::NextTurn, Vec::new()),
            Ok(Outcome::TimeIsUp) => need = Need::LastTurn,
            Err(failure) => {
                if matches!(failure, Failure::Unanswered(_)) && start.elapsed() >= WORKED && start < watcher.deadline {
                    causes.clear();
                }
                causes.push((seat.upstream(), cause(failure)));
                // A broken connection takes one more try to show that its upstream is down.
                if causes.len() >= 2 * upstreams.count() - 1 {
                    return Err(Error::Unreachable(Unreached(causes)));
                }
            }
        }
        if !upstreams.is_best(&seat) {
            seat = upstreams.seat(caller);
        }
    }
}

impl Watcher {
    fn request(&self, wait: Option<Duration>) -> Request<Body> {
        let mut request = Request::from_parts(self.head.clone(), body::full(self.body.clone()));
        if let Some(wait) = wait {
            set_wait(request.uri_mut(), wait);
        }
        request
    }

    async fn take_turn(&mut self, seat: &mut Seat, need: Need) -> Result<Outcome, Failure> {
        let waits_since = Instant::now();
        let turn = tokio::select! {
            biased;
            turn = seat.turn(need) => turn?,
            () = tokio::time::sleep_until(self.deadline), if need == Need::NextTurn => return Ok(Outcome::TimeIsUp),
        };
        if need == Need::NextTurn {
            METRICS.slices.inc();
            METRICS.watcher_round.observe(waits_since.elapsed().as_secs_f64());
        }
        // Boxed, so that a watcher which only waits stays small.
        Box::pin(self.ask(seat, turn, need)).await
    }

    async fn ask(&mut self, seat: &mut Seat, turn: Turn, need: Need) -> Result<Outcome, Failure> {
        let start = Instant::now();
        let remaining = self.deadline.saturating_duration_since(start);
        let slice =
            turn.wait.filter(|&wait| wait < remaining).map(|wait| Duration::from_millis(wait.as_millis() as u64));
        let is_as_sent = std::mem::take(&mut self.is_new) && slice.is_none() && !remaining.is_zero();
        let mut request = self.request((!is_as_sent).then(|| slice.unwrap_or(remaining)));
        let response = turn.send(&mut request, self.delivery).await?;

        // The status says nothing: a watched job that doesn't exist answers 404 after its wait.
        let index = response.headers().get("x-nomad-index").and_then(|index| index.to_str().ok()?.parse::<u64>().ok());
        let ran_its_time = slice.is_some_and(|slice| start.elapsed() >= slice);
        let is_last = need == Need::LastTurn || Instant::now() >= self.deadline;
        if is_last || !ran_its_time || index.is_none_or(|index| index > self.index) {
            return Ok(Outcome::Answer(Box::new(response)));
        }
        let is_gzip = response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
        let discarding = tokio::time::timeout_at(self.deadline, seat.discard(response.into_body()));
        let Ok(body) = discarding.await else { return Ok(Outcome::TimeIsUp) };
        let body = body?;
        // Compressing it has made it no cheaper for Nomad.
        let bytes = if is_gzip { u32::from_le_bytes(body.last_four).into() } else { body.bytes };
        tracing::debug!(bytes, ms = start.elapsed().as_millis() as u64, "a turn brought no news");
        seat.rest(start.elapsed(), bytes);
        Ok(Outcome::NoNews)
    }
}
