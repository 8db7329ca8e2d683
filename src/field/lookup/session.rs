//! Resolves one response's stubs, with one or two lookups per job version.

use std::{
    cmp::Ordering,
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::{
    Lookups, NullCause, Revision, Span, Stub,
    cache::Key,
    plan,
    planner::{Member, Planner},
};
use crate::{
    base::{error::Error, telemetry::METRICS},
    nomad::{Allocation, Client, Job, ReadError, Scope},
};

pub const MAX_AT_ONCE: usize = 60;
/// How long Nomad may keep a list, or a line of the event stream, waiting without one successful
/// lookup.
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const LINE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a session looks whether it is waiting for Nomad.
const TICK: Duration = Duration::from_millis(50);

/// The allocation's own job.
pub type Outcome = Result<Arc<Job>, NullCause>;

#[derive(Clone)]
pub struct Session {
    lookups: Arc<Lookups>,
    client: Client,
    timeout: Duration,
    /// It is random for stubs that don't prove the right to read their job, so that what is cached
    /// under it serves this answer alone.
    stubs_scope: Scope,
    /// How long lookups have waited for Nomad since the last success.
    stalled: Duration,
    /// A gateway refuses every lookup alike, so one line in the log is enough.
    has_warned: bool,
}

impl Session {
    pub fn new(lookups: Arc<Lookups>, client: Client, stubs_prove_access: bool) -> Self {
        Self {
            stubs_scope: if stubs_prove_access {
                client.caller.scope()
            } else {
                random_scope()
            },
            lookups,
            client,
            timeout: LIST_TIMEOUT,
            stalled: Duration::ZERO,
            has_warned: false,
        }
    }

    pub fn region(&self) -> Option<&str> {
        self.client.caller.region.as_deref()
    }

    /// Seeing an allocation's own event always proves the right to read its job.
    fn scope(&self, stub: &Stub) -> Scope {
        if stub.is_of_event() {
            self.client.caller.scope()
        } else {
            self.stubs_scope
        }
    }

    fn key(&self, stub: &Stub) -> Key {
        (self.scope(stub), stub.family())
    }

    /// The stub's job, if an earlier lookup has shown it.
    pub fn known(&self, stub: &Stub) -> Option<Arc<Job>> {
        let job = self
            .lookups
            .cache
            .get(&self.key(stub), |span| span.covers(stub))?;
        METRICS.cache_hits.inc();
        Some(job)
    }

    /// As [`Self::resolve`], for one line of the event stream. Each starts afresh, because the
    /// stream outlives both a slow moment of Nomad's and the permissions that its caller had earlier.
    pub async fn resolve_line(&mut self, stubs: &[Stub<'_>]) -> Vec<Outcome> {
        self.timeout = LINE_TIMEOUT;
        self.stalled = Duration::ZERO;
        let versions = plan::job_versions(&self.client, stubs).await;
        let mut as_listed = stubs.to_vec();
        for stub in as_listed.iter_mut().filter(|stub| stub.is_planned) {
            if let Some(&version) = versions.get(&*stub.id) {
                stub.revision = Revision::JobVersion(version);
            }
        }
        let outcomes = self.resolve(&as_listed).await;
        self.stubs_scope = random_scope();
        // Later events about these allocations, from their nodes, can then do without a lookup.
        for ((stub, listed), outcome) in stubs.iter().zip(as_listed).zip(&outcomes) {
            if let Ok(job) = outcome
                && stub.revision != listed.revision
            {
                // An event's family is one allocation, so it needs no job to tell others apart.
                let span = Span::of_plan(0, stub.create_index, &stub.evaluation);
                self.lookups.cache.learn(self.key(stub), span, job);
            }
        }
        outcomes
    }

    /// One outcome per stub, in order. It never fails as a whole, and never waits for long.
    pub async fn resolve(&mut self, stubs: &[Stub<'_>]) -> Vec<Outcome> {
        let known = |stub| self.known(stub).ok_or(NullCause::TimedOut);
        let mut outcomes: Vec<Outcome> = stubs.iter().map(known).collect();
        let mut planners = planners(stubs, &outcomes);
        // The families that may have a lookup to start. The next is last.
        let mut ready: Vec<usize> = (0..planners.len()).rev().collect();
        let mut running = FuturesUnordered::new();
        let mut are_at_nomad = HashMap::new();
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        // A pause of our own process is not Nomad's time.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.stalled < self.timeout {
            while running.len() < MAX_AT_ONCE
                && let Some(family) = ready.pop()
            {
                let Some(member) = planners[family].next() else {
                    continue;
                };
                let stub = &stubs[member];
                let lookup =
                    self.lookups
                        .in_flight
                        .join_or_start(&self.client, self.scope(stub), stub);
                are_at_nomad.insert(member, lookup.is_at_nomad);
                running.push(
                    lookup
                        .fetch
                        .map(move |fetched| (fetched, family, member, lookup.is_joined)),
                );
                ready.push(family);
            }
            let ended = tokio::select! {
                biased;
                ended = running.next() => ended,
                _ = ticks.tick() => {
                    if are_at_nomad.values().any(|flag| flag.load(Relaxed)) {
                        self.stalled += TICK;
                    }
                    continue;
                }
            };
            let Some((fetched, family, member, is_joined)) = ended else {
                break;
            };
            are_at_nomad.remove(&member);
            ready.push(family);
            match fetched {
                Ok(full) => {
                    let (outcome, span) = self.note_success(&stubs[member], &full);
                    outcomes[member] = outcome;
                    let serves = span.map(|span| move |other: Member| span.covers(&stubs[other]));
                    for served in planners[family].succeeded(serves) {
                        outcomes[served] = Ok(full.job.clone());
                    }
                }
                Err(error) => {
                    let cause = self.note_failure(&error);
                    for lost in planners[family].failed(member, cause, is_joined) {
                        outcomes[lost] = Err(cause);
                    }
                }
            }
        }
        outcomes
    }

    /// The stub's own outcome, and the siblings that share it.
    fn note_success(&mut self, stub: &Stub, full: &Allocation) -> (Outcome, Option<Span>) {
        self.stalled = Duration::ZERO;
        let span = match stub.compare(full) {
            // A follower that lags may show volumes that the allocation no longer has.
            Some(Ordering::Less) if self.client.caller.stale => {
                return (Err(NullCause::Failed), None);
            }
            Some(Ordering::Equal) => Span::of(full),
            // Even if the allocation has changed since the list was made, its own job gives its field.
            _ => None,
        };
        let span = span.map(|span| self.lookups.cache.learn(self.key(stub), span, &full.job));
        (Ok(full.job.clone()), span)
    }

    fn note_failure(&mut self, error: &ReadError) -> NullCause {
        match error {
            ReadError::NotFound(_) => NullCause::Gone,
            ReadError::Denied(None) => NullCause::Denied,
            ReadError::Denied(Some(refusal)) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(error = %refusal, "a lookup was refused, so ResolvedVolumes is null");
                }
                NullCause::Denied
            }
            ReadError::Failed(Error::QueueTimeout { .. }) => {
                self.stalled = self.timeout;
                NullCause::Failed
            }
            _ => NullCause::Failed,
        }
    }
}

/// One for each family of the stubs that have no job yet.
fn planners(stubs: &[Stub], outcomes: &[Outcome]) -> Vec<Planner> {
    let mut unknown: Vec<Member> = (0..stubs.len())
        .filter(|&member| outcomes[member].is_err())
        .collect();
    // The ID breaks ties, so that concurrent responses pick the same stub and share its lookup.
    unknown.sort_by_cached_key(|&member| {
        let stub = &stubs[member];
        (stub.family(), stub.create_index, &stub.id)
    });
    let families = unknown.chunk_by(|&one, &next| stubs[one].family() == stubs[next].family());
    families
        .map(|members| Planner::new(members.to_vec()))
        .collect()
}

fn random_scope() -> Scope {
    std::array::from_fn(|_| fastrand::u8(..))
}
