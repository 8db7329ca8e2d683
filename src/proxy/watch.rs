//! Carries a blocking query: as it was sent, or in turns when connections are short.
//!
//! An index never misses a change, so a watcher that waits between turns hears its news late, and
//! loses none. Nomad holds an abandoned query's connection until its wait ends, which a turn keeps short.

use std::{hash::BuildHasher, time::Duration};

use bytes::Bytes;
use foldhash::quality::FixedState;
use http::{Request, Response, StatusCode, Uri, header::CONTENT_ENCODING, request, uri::PathAndQuery};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Proxy, upload::Upload};
use crate::{
    body::{self, Body},
    error::{Error, Unreached, cause},
    limit::CallerId,
    nomad,
    route::{Query, Watch},
    telemetry::{METRICS, Raised},
    upstream::{Answer, Delivery, Failure, Need, Subject, Timing, Turn, Watcher},
};

/// A body has to be kept to be sent again. The UI's list of jobs to watch is a few kB.
const MAX_BODY: usize = 64 << 10;
/// An upstream that held a query for this long has worked, so failures before it say nothing about now.
const WORKED: Duration = Duration::from_secs(2);

struct BlockingQuery {
    head: request::Parts,
    body: Bytes,
    delivery: Delivery,
    subject: Subject,
    /// Nomad has seen nothing of it yet.
    is_new: bool,
}

enum Outcome {
    End(Box<Result<Response<Answer>, Error>>),
    Again(Timing),
}

/// Returns one answer: the first with news, or the last.
pub async fn send(
    proxy: &Proxy,
    request: &mut Request<Body>,
    mut watch: Watch,
    upload: Upload,
    caller: CallerId,
    delivery: Delivery,
) -> Result<Response<Answer>, Error> {
    if let Some(max_wait) = proxy.settings.max_wait.filter(|&max_wait| max_wait < watch.wait) {
        watch.wait = max_wait;
        set_wait(request.uri_mut(), max_wait);
    }
    let _place = proxy.occupancy.watchers.enter(caller)?;
    match upload {
        Upload::Whole(body) if body.len() <= MAX_BODY => {
            let mut query = Box::new(BlockingQuery::new(std::mem::take(request), body, watch, caller, delivery));
            take_turns(proxy, &mut query).await
        }
        _ => Box::pin(proxy.upstreams.send(Need::Transfer, caller, request, delivery)).await,
    }
}

async fn take_turns(proxy: &Proxy, query: &mut BlockingQuery) -> Result<Response<Answer>, Error> {
    const LAST: Timing = Timing::Last { is_large: false };
    let upstreams = &proxy.upstreams;
    let mut watcher = upstreams.watcher(query.subject);
    let mut timing = Timing::First;
    let mut causes = Vec::new();
    loop {
        let start = Instant::now();
        let is_stopping = proxy.draining.is_cancelled();
        let outcome = tokio::select! {
            biased;
            () = proxy.draining.cancelled(), if timing != LAST => Ok(Outcome::Again(LAST)),
            outcome = query.take_turn(&mut watcher, timing, is_stopping) => outcome,
        };
        match outcome {
            Ok(Outcome::End(result)) => return *result,
            Ok(Outcome::Again(next)) => {
                if next == Timing::Next {
                    causes.clear();
                }
                timing = next;
            }
            Err(failure) => {
                if matches!(failure, Failure::Unanswered(_))
                    && start.elapsed() >= WORKED
                    && start < query.subject.deadline
                {
                    causes.clear();
                }
                causes.push((watcher.upstream(), cause(failure)));
                // A broken connection takes one more try to show that its upstream is down.
                if causes.len() >= 2 * upstreams.count() - 1 {
                    return Err(Error::Unreachable(Unreached(causes)));
                }
            }
        }
        if !upstreams.is_best(&watcher) {
            watcher = upstreams.watcher(query.subject);
        }
    }
}

impl BlockingQuery {
    fn new(request: Request<Body>, body: Bytes, watch: Watch, caller: CallerId, delivery: Delivery) -> Self {
        let (head, _) = request.into_parts();
        let pairs = Query::of(&head.uri).pairs().filter_map(|(_, pair)| pair);
        let parameters: Vec<_> = pairs.filter(|(name, _)| name != "index" && name != "wait").collect();
        let target = FixedState::default().hash_one((head.uri.path(), parameters, &body));
        let deadline = Instant::now() + watch.wait;
        let subject = Subject { caller, target, index: watch.index, deadline, probing: watch.probing };
        Self { head, body, delivery, subject, is_new: true }
    }

    async fn take_turn(
        &mut self,
        watcher: &mut Watcher,
        timing: Timing,
        is_stopping: bool,
    ) -> Result<Outcome, Failure> {
        let waits_since = Instant::now();
        let waiting = Raised::new(&METRICS.watchers_waiting);
        let turn = tokio::select! {
            biased;
            turn = watcher.turn(timing) => turn?,
            () = sleep_until(self.subject.deadline), if !matches!(timing, Timing::Last { .. }) => {
                return Ok(Outcome::Again(Timing::Last { is_large: timing == Timing::ForLargeAnswer }));
            }
        };
        drop(waiting);
        if timing == Timing::Next {
            METRICS.slices.inc();
            METRICS.watcher_round.observe(waits_since.elapsed().as_secs_f64());
        }
        match turn {
            // Boxed, so that a watcher which only waits stays small.
            Ok(turn) => Box::pin(self.ask(watcher, turn, timing, is_stopping)).await,
            Err(error) => Ok(Outcome::End(Box::new(Err(error)))),
        }
    }

    async fn ask(
        &mut self,
        watcher: &mut Watcher,
        turn: Turn,
        timing: Timing,
        is_stopping: bool,
    ) -> Result<Outcome, Failure> {
        let start = Instant::now();
        let remaining = self.subject.deadline.saturating_duration_since(start);
        // Nomad is told whole milliseconds.
        let slice =
            turn.wait.filter(|&wait| wait < remaining).map(|wait| Duration::from_millis(wait.as_millis() as u64));
        let mut request = Request::from_parts(self.head.clone(), body::full(self.body.clone()));
        let is_as_sent = std::mem::take(&mut self.is_new) && slice.is_none() && turn.is_prompt;
        if !is_as_sent {
            set_wait(request.uri_mut(), slice.unwrap_or(remaining));
        }
        if turn.is_probe {
            // Of two values, Nomad takes the first.
            edit_query(request.uri_mut(), |query| format!("per_page=1&{}", query.as_str()));
        }
        let mut response = watcher.send(turn.slot, &mut request, self.delivery).await?;

        // The status says nothing: a watched job that doesn't exist answers 404 after its wait.
        let index = nomad::index(response.headers());
        let has_news = index.is_none_or(|index| index > self.subject.index);
        let ran_its_time = slice.is_some_and(|slice| start.elapsed() >= slice);
        if turn.is_probe {
            let is_quiet = ran_its_time && !has_news && response.status() == StatusCode::OK;
            return self.discard(watcher, response, true, if is_quiet { Timing::Next } else { Timing::ForNews }).await;
        }
        let is_last = matches!(timing, Timing::Last { .. }) || Instant::now() >= self.subject.deadline;
        if ran_its_time && !has_news && !is_last {
            return self.discard(watcher, response, false, Timing::Next).await;
        }
        // A proxy that is stopping has no short requests left to protect.
        if !is_stopping && !response.body_mut().may_wait_for_its_reader().await {
            return Ok(Outcome::Again(if is_last { Timing::Last { is_large: true } } else { Timing::ForLargeAnswer }));
        }
        if is_last && !has_news {
            watcher.schedule.note_quiet_ending();
        }
        Ok(Outcome::End(Box::new(Ok(response))))
    }

    async fn discard(
        &self,
        watcher: &mut Watcher,
        response: Response<Answer>,
        is_probe: bool,
        next: Timing,
    ) -> Result<Outcome, Failure> {
        let is_gzip = response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
        let Ok(body) = timeout_at(self.subject.deadline, watcher.discard(response.into_body())).await else {
            return Ok(Outcome::Again(Timing::Last { is_large: false }));
        };
        let body = body?;
        if next == Timing::Next {
            // Compressing it has made it no cheaper for Nomad.
            let bytes = if is_gzip { u32::from_le_bytes(body.last_four).into() } else { body.bytes };
            tracing::debug!(bytes, is_probe, "a turn brought no news");
            watcher.schedule.note_quiet_turn(if is_probe { None } else { Some(bytes) });
        }
        Ok(Outcome::Again(next))
    }
}

fn set_wait(uri: &mut Uri, wait: Duration) {
    edit_query(uri, |query| query.with_wait(wait));
}

fn edit_query(uri: &mut Uri, edit: impl FnOnce(Query) -> String) {
    // It fails only if the longer target no longer fits, and then the caller's own stands.
    let Ok(target) = PathAndQuery::try_from(format!("{}?{}", uri.path(), edit(Query::of(uri)))) else { return };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target);
    if let Ok(changed) = Uri::from_parts(parts) {
        *uri = changed;
    }
}
