//! Carries a blocking query: as it was sent, or in turns when connections are short.
//!
//! A query names the last index that it saw, so a watcher that waits between turns hears of a
//! change late, but never misses it. Turns also keep an abandoned query short: Nomad holds its
//! connection until its wait ends.

use std::{hash::BuildHasher, time::Duration};

use bytes::Bytes;
use foldhash::quality::FixedState;
use http::{
    Request, Response, StatusCode, Uri, header::CONTENT_ENCODING, request, uri::PathAndQuery,
};
use tokio::time::{Instant, timeout_at};

use super::{Proxy, upload::Upload};
use crate::{
    base::{
        error::{Error, FailedAttempts, cause},
        telemetry::{GaugeGuard, METRICS},
    },
    limit::CallerId,
    nomad,
    upstream::{
        Answer, ConnectionPermit, Delivery, Failure, Purpose, QueryInfo, Turn, TurnKind, Watcher,
    },
    wire::{
        body::{self, Body},
        route::{Query, Watch},
    },
};

/// A body has to be kept to be sent again. The UI's list of jobs to watch is a few kB.
const MAX_BODY: usize = 64 << 10;
/// An upstream that held a query for this long was working, so earlier failures are forgotten.
const MIN_WORKING_TIME: Duration = Duration::from_secs(2);

struct BlockingQuery {
    head: request::Parts,
    body: Bytes,
    delivery: Delivery,
    info: QueryInfo,
    /// Nomad has seen nothing of it yet.
    is_new: bool,
}

enum Outcome {
    End(Box<Result<Response<Answer>, Error>>),
    Again(TurnKind),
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
    if let Some(max_wait) = proxy
        .settings
        .max_wait
        .filter(|&max_wait| max_wait < watch.wait)
    {
        watch.wait = max_wait;
        set_wait(request.uri_mut(), max_wait);
    }
    let _permit = proxy.occupancy.watchers.enter(caller)?;
    match upload {
        Upload::Whole(body) if body.len() <= MAX_BODY => {
            let mut query = Box::new(BlockingQuery::new(
                std::mem::take(request),
                body,
                watch,
                caller,
                delivery,
            ));
            take_turns(proxy, &mut query).await
        }
        _ => {
            Box::pin(
                proxy
                    .upstreams
                    .send(Purpose::Transfer, caller, request, delivery),
            )
            .await
        }
    }
}

async fn take_turns(proxy: &Proxy, query: &mut BlockingQuery) -> Result<Response<Answer>, Error> {
    const LAST: TurnKind = TurnKind::Last { is_large: false };
    let upstreams = &proxy.upstreams;
    let mut watcher = upstreams.watcher(query.info);
    let mut kind = TurnKind::First;
    let mut causes = Vec::new();
    // It takes two failures to leave an upstream: a broken connection, and then a refused one. After
    // the last upstream, or a lone one, there is nowhere to go, so one is enough there.
    let max_failures = 2 * upstreams.count() - 1;
    loop {
        let start = Instant::now();
        let is_stopping = proxy.draining.is_cancelled();
        let outcome = tokio::select! {
            biased;
            () = proxy.draining.cancelled(), if kind != LAST => Ok(Outcome::Again(LAST)),
            outcome = query.take_turn(&mut watcher, kind, is_stopping) => outcome,
        };
        match outcome {
            Ok(Outcome::End(result)) => return *result,
            Ok(Outcome::Again(next)) => {
                if next == TurnKind::Next {
                    causes.clear();
                }
                kind = next;
            }
            Err(failure) => {
                // Past the deadline failures always add up, so that the query ends.
                if matches!(failure, Failure::Unanswered(_))
                    && start.elapsed() >= MIN_WORKING_TIME
                    && start < query.info.deadline
                {
                    causes.clear();
                }
                causes.push((watcher.upstream(), cause(failure)));
                if causes.len() >= max_failures {
                    return Err(Error::Unreachable(FailedAttempts(causes)));
                }
            }
        }
        if !upstreams.is_best(&watcher) {
            watcher = upstreams.watcher(query.info);
        }
    }
}

impl BlockingQuery {
    fn new(
        request: Request<Body>,
        body: Bytes,
        watch: Watch,
        caller: CallerId,
        delivery: Delivery,
    ) -> Self {
        let (head, _) = request.into_parts();
        let pairs = Query::of(&head.uri).pairs().filter_map(|(_, pair)| pair);
        let parameters: Vec<_> = pairs
            .filter(|(name, _)| name != "index" && name != "wait")
            .collect();
        let target = FixedState::default().hash_one((head.uri.path(), parameters, &body));
        let deadline = Instant::now() + watch.wait;
        let info = QueryInfo {
            caller,
            target,
            index: watch.index,
            deadline,
            probing: watch.probing,
        };
        Self {
            head,
            body,
            delivery,
            info,
            is_new: true,
        }
    }

    async fn take_turn(
        &mut self,
        watcher: &mut Watcher,
        kind: TurnKind,
        is_stopping: bool,
    ) -> Result<Outcome, Failure> {
        let waits_since = Instant::now();
        let waiting = GaugeGuard::new(&METRICS.watchers_waiting);
        let (permit, turn) = match watcher.turn(kind).await? {
            Ok(granted) => granted,
            Err(error) => return Ok(Outcome::End(Box::new(Err(error)))),
        };
        drop(waiting);
        if turn.kind == TurnKind::Next {
            METRICS.slices.inc();
            METRICS
                .watcher_round
                .observe(waits_since.elapsed().as_secs_f64());
        }
        // Boxed, so that a watcher which only waits stays small.
        Box::pin(self.ask(watcher, permit, turn, is_stopping)).await
    }

    async fn ask(
        &mut self,
        watcher: &mut Watcher,
        permit: ConnectionPermit,
        turn: Turn,
        is_stopping: bool,
    ) -> Result<Outcome, Failure> {
        let mut request = Request::from_parts(self.head.clone(), body::full(self.body.clone()));
        if !(self.is_new && turn.may_go_as_sent) {
            set_wait(request.uri_mut(), turn.wait);
        }
        self.is_new = false;
        if turn.is_probe {
            // If the caller has given `per_page` too, Nomad takes the first.
            edit_query(request.uri_mut(), |query| {
                format!("per_page=1&{}", query.as_str())
            });
        }
        let mut response = watcher.send(permit, &mut request, self.delivery).await?;

        // The status cannot show news: a watched job that doesn't exist answers 404 after its wait.
        let has_news = nomad::index(response.headers()).is_none_or(|index| index > self.info.index);
        if let Some(next) =
            watcher
                .schedule
                .after_answer(turn, has_news, response.status() == StatusCode::OK)
        {
            return self.discard(watcher, response, turn, next).await;
        }
        // A proxy that is stopping has no short requests left to protect.
        if !is_stopping && !response.body_mut().may_wait_for_its_reader().await {
            return Ok(Outcome::Again(watcher.schedule.after_large_answer(turn)));
        }
        Ok(Outcome::End(Box::new(Ok(response))))
    }

    async fn discard(
        &self,
        watcher: &mut Watcher,
        response: Response<Answer>,
        turn: Turn,
        next: TurnKind,
    ) -> Result<Outcome, Failure> {
        let is_gzip = response
            .headers()
            .get(CONTENT_ENCODING)
            .is_some_and(|encoding| encoding == "gzip");
        let Ok(body) = timeout_at(self.info.deadline, watcher.discard(response.into_body())).await
        else {
            return Ok(Outcome::Again(TurnKind::Last { is_large: false }));
        };
        let body = body?;
        if next == TurnKind::Next {
            // Nomad's cost depends on the size before compression.
            let bytes = if is_gzip {
                u32::from_le_bytes(body.last_four).into()
            } else {
                body.bytes
            };
            tracing::debug!(bytes, is_probe = turn.is_probe, "a turn brought no news");
            watcher.schedule.note_quiet_turn(turn, bytes);
        }
        Ok(Outcome::Again(next))
    }
}

fn set_wait(uri: &mut Uri, wait: Duration) {
    edit_query(uri, |query| query.with_wait(wait));
}

fn edit_query(uri: &mut Uri, edit: impl FnOnce(Query) -> String) {
    // It fails only if the longer target no longer fits, and then the caller's own stands.
    let Ok(target) = PathAndQuery::try_from(format!("{}?{}", uri.path(), edit(Query::of(uri))))
    else {
        return;
    };
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(target);
    if let Ok(changed) = Uri::from_parts(parts) {
        *uri = changed;
    }
}
