//! Carries a blocking query: as it was sent, or in turns when connections are short.
//!
//! A query names the last index that it saw, so a watcher that waits between turns hears of a
//! change late, but never misses it. Turns also keep an abandoned query short: Nomad holds its
//! connection until its wait ends.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use http::{Request, Response, StatusCode, Uri, header::CONTENT_ENCODING, uri::PathAndQuery};

use tokio::time::{Instant, sleep, sleep_until};

use super::Proxy;
use crate::{
    base::{
        error::{Error, with_causes},
        telemetry::{GaugeGuard, METRICS},
    },
    limit::CallerId,
    nomad,
    upstream::{Answer, Delivery, Sending, Use},
    wire::{
        body::Body,
        route::{Probing, Query, Watch},
    },
};

/// How long Nomad holds a slice.
const SLICE: Duration = Duration::from_secs(8);
/// A new process makes no slice until those of its predecessor have ended, with Nomad's jitter.
const WARM_UP: Duration = Duration::from_secs(9);
/// Before each poll.
const REST: Duration = Duration::from_secs(1);
/// Long enough to tell a route that waits from one that answers at once. With the number of polls,
/// it limits them to 300 a second.
const POLL: Duration = Duration::from_millis(26);
const NO_WAIT: Duration = Duration::from_millis(1);
/// A quiet poll keeps its permit for this long, so that all of them together read 20 MB a second.
const TIME_PER_BYTE: Duration = Duration::from_nanos(400);
/// Above this size, a list is probed: a turn asks for one entry, only to see the index.
const LARGE_LIST: u64 = 78_000;
/// An upstream that held a query for this long was working, so its failure is a new one.
const MIN_WORKING_TIME: Duration = Duration::from_secs(2);
/// After so many polls, the log says how to do without them.
const POLLS_BEFORE_ADVICE: u64 = 10_000;

pub struct Watcher<'a> {
    proxy: &'a Proxy,
    request: &'a mut Request<Body>,
    /// As the caller sent it.
    target: Uri,
    caller: CallerId,
    delivery: Delivery,
    watch: Watch,
    deadline: Instant,
    /// Of its last whole answer, before compression.
    size: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// There may be news already, or the query may be refused, so it doesn't rest.
    First,
    Next,
    /// It only fetches the answer, on this kind of connection.
    Last(Use),
}

enum Outcome {
    Answer(Box<Response<Answer>>),
    Again(Turn),
}

impl<'a> Watcher<'a> {
    pub fn new(
        proxy: &'a Proxy,
        request: &'a mut Request<Body>,
        mut watch: Watch,
        caller: CallerId,
        delivery: Delivery,
    ) -> Self {
        if let Some(max_wait) = proxy
            .settings
            .max_wait
            .filter(|&max_wait| max_wait < watch.wait)
        {
            watch.wait = max_wait;
            set_wait(request.uri_mut(), max_wait);
        }
        Self {
            proxy,
            target: request.uri().clone(),
            request,
            caller,
            delivery,
            watch,
            deadline: Instant::now() + watch.wait,
            size: 0,
        }
    }

    /// Returns one answer: the first with news, or the last.
    pub async fn run(mut self) -> Result<Response<Answer>, Error> {
        let _open = GaugeGuard::new(&METRICS.watchers);
        let proxy = self.proxy;
        // A body that was not kept cannot be sent again.
        if !self.delivery.is_repeatable() {
            return Box::pin(self.send(Use::Transfer)).await;
        }
        let mut turn = Turn::First;
        loop {
            let start = Instant::now();
            let usage = self.connection_for(turn);
            // Nomad adds up to a sixteenth to a wait.
            let grace = if usage == Use::Poll {
                Duration::ZERO
            } else {
                self.watch.wait / 16 + REST
            };
            let is_last = matches!(turn, Turn::Last(_));
            let outcome = tokio::select! {
                biased;
                () = proxy.draining.cancelled(), if turn != Turn::Last(Use::Short) => Ok(Outcome::Again(Turn::Last(Use::Short))),
                () = sleep_until(self.deadline + grace), if !is_last => Ok(Outcome::Again(Turn::Last(Use::Short))),
                outcome = self.take_turn(turn, usage) => outcome,
            };
            match outcome {
                Ok(Outcome::Answer(response)) => return Ok(*response),
                Ok(Outcome::Again(next)) => turn = next,
                // Another watcher has taken the hold.
                Err(Error::TooManyStreams(_)) => {}
                // Those that failed earlier may be back, as in a rolling restart.
                Err(Error::Unreachable(_) | Error::Unreadable(..))
                    if !is_last
                        && proxy.upstreams.are_several()
                        && start.elapsed() >= MIN_WORKING_TIME => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn connection_for(&self, turn: Turn) -> Use {
        let is_free = |usage| self.proxy.upstreams.has_room(usage, self.caller);
        match turn {
            Turn::Last(usage) => usage,
            _ if is_free(Use::WholeHold) => Use::WholeHold,
            _ if self.proxy.started.elapsed() >= WARM_UP && is_free(Use::Hold) => Use::Hold,
            Turn::First => Use::Short,
            Turn::Next => Use::Poll,
        }
    }

    async fn take_turn(&mut self, turn: Turn, usage: Use) -> Result<Outcome, Error> {
        let waits_since = Instant::now();
        let waiting = (usage == Use::Poll || usage == Use::Transfer)
            .then(|| GaugeGuard::new(&METRICS.watchers_waiting));
        if usage == Use::Poll {
            sleep(REST).await;
        }
        // Boxed, so that a watcher which only rests stays small.
        let outcome = Box::pin(self.ask(turn, usage)).await;
        if turn == Turn::Next {
            METRICS.slices.inc();
            METRICS
                .watcher_round
                .observe(waiting.map_or(0.0, |_| waits_since.elapsed().as_secs_f64()));
        }
        outcome
    }

    async fn ask(&mut self, turn: Turn, usage: Use) -> Result<Outcome, Error> {
        let remaining = self.deadline.saturating_duration_since(Instant::now());
        let wait = match usage {
            Use::WholeHold => remaining,
            Use::Hold => SLICE.min(remaining),
            Use::Poll => POLL,
            _ => NO_WAIT,
        };
        let is_final = matches!(turn, Turn::Last(_)) || wait >= remaining;
        let hears_in_time = self.watch.probing == Probing::Always
            || (self.watch.probing == Probing::Briefly && usage == Use::Poll);
        let is_probe = !is_final && hears_in_time && self.size > LARGE_LIST;

        *self.request.uri_mut() = self.target.clone();
        if (turn, usage) != (Turn::First, Use::WholeHold) {
            set_wait(self.request.uri_mut(), wait);
        }
        if is_probe {
            // If the caller has given `per_page` too, Nomad takes the first.
            edit_query(self.request.uri_mut(), |query| {
                format!("per_page=1&{}", query.as_str())
            });
        }
        let mut response = self.send(usage).await?;

        // The status cannot show news: a watched job that doesn't exist answers 404 after its wait.
        // An answer that comes early without news is from a route that doesn't block.
        let has_no_news =
            nomad::index(response.headers()).is_some_and(|index| index <= self.watch.index);
        let is_quiet = !is_final && has_no_news && response.body().age() >= wait;
        if is_quiet && (!is_probe || response.status() == StatusCode::OK) {
            Box::pin(self.discard(response, usage, is_probe)).await?;
            Ok(Outcome::Again(Turn::Next))
        } else if is_probe {
            _ = response.into_body().discard().await;
            Ok(Outcome::Again(Turn::Last(Use::Short)))
        // A proxy that is stopping has no short requests left to protect.
        } else if self.proxy.draining.is_cancelled()
            || response.body_mut().leave_short_connection().await
        {
            Ok(Outcome::Answer(Box::new(response)))
        } else {
            Ok(Outcome::Again(Turn::Last(Use::Transfer)))
        }
    }

    async fn send(&mut self, usage: Use) -> Result<Response<Answer>, Error> {
        let sending = Sending::new(usage, self.caller, self.delivery.clone());
        self.proxy.upstreams.send(self.request, sending).await
    }

    async fn discard(
        &mut self,
        response: Response<Answer>,
        usage: Use,
        is_probe: bool,
    ) -> Result<(), Error> {
        let (head, mut answer) = response.into_parts();
        let _permit = answer.take_permit();
        let body = answer
            .discard()
            .await
            .map_err(|error| Error::Unreadable("Nomad's answer".into(), with_causes(&error)))?;
        if !is_probe {
            // Nomad's cost depends on the size before compression.
            let is_gzip = head
                .headers
                .get(CONTENT_ENCODING)
                .is_some_and(|encoding| encoding == "gzip");
            self.size = if is_gzip {
                u32::from_le_bytes(body.last_four).into()
            } else {
                body.bytes
            };
        }
        tracing::debug!(bytes = self.size, is_probe, "a turn brought no news");
        if usage == Use::Poll {
            if self.proxy.polls.fetch_add(1, Relaxed) == POLLS_BEFORE_ADVICE {
                tracing::warn!(
                    "blocking queries take turns, which costs Nomad a request for each; to end that, raise Nomad's \
                     limits.http_max_conns_per_client, then --max-upstream-connections"
                );
            }
            // A probe costs Nomad less than its list, but far more than its own bytes.
            let cost = if is_probe { self.size / 4 } else { self.size };
            sleep(
                TIME_PER_BYTE
                    .saturating_mul(cost.try_into().unwrap_or(u32::MAX))
                    .saturating_sub(POLL),
            )
            .await;
        }
        Ok(())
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
