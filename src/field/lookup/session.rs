//! Resolves one response's stubs, with one or two lookups per job version.

use std::{cmp::Ordering, collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    Lookups, NullCause,
    in_flight::{Fetched, PendingLookup},
    plan,
    planner::{Lookup, Member, Planner},
    sample::{Sample, Span},
    stub::{Groups, Revision, Stub},
};
use crate::{
    base::{error::Error, telemetry::METRICS},
    nomad::{Client, Group, Job, ReadError, Scope},
};

/// The allocation's group, from its own job.
pub type Outcome = Result<Arc<Group>, NullCause>;

/// Where a session's batches of stubs come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The batches are parts of one answer. They share one timeout, and what lookups have shown.
    Document,
    /// Each batch is a line, and starts afresh. The stream outlives both a slow moment of Nomad's
    /// and the permissions that its caller had earlier.
    EventStream,
}

impl Source {
    /// How long Nomad may keep a session waiting without one successful lookup.
    fn timeout(self) -> Duration {
        match self {
            Self::Document => Duration::from_secs(2),
            Self::EventStream => Duration::from_secs(1),
        }
    }
}

pub struct Session {
    lookups: Arc<Lookups>,
    client: Client,
    source: Source,
    callers_scope: Scope,
    /// For stubs that don't prove the right to read their job. What is cached under a random scope
    /// serves this answer alone.
    stubs_scope: Scope,
    stalled: Duration,
    /// A gateway refuses every lookup alike, so one line in the log is enough.
    has_warned: bool,
    /// If this is set, it collects the namespace and job of each allocation that is looked up.
    pub jobs: Option<Vec<(String, Job)>>,
}

impl Session {
    pub fn new(
        lookups: Arc<Lookups>,
        client: Client,
        source: Source,
        stubs_prove_access: bool,
    ) -> Self {
        let callers_scope = client.caller.scope();
        Self {
            lookups,
            client,
            source,
            callers_scope,
            stubs_scope: if stubs_prove_access {
                callers_scope
            } else {
                random_scope()
            },
            stalled: Duration::ZERO,
            has_warned: false,
            jobs: None,
        }
    }

    /// Seeing an allocation's own event always proves the right to read its job.
    fn scope(&self, revision: Revision) -> Scope {
        match revision {
            Revision::AllocModifyIndex(_) => self.callers_scope,
            Revision::JobVersion(_) => self.stubs_scope,
        }
    }

    /// The groups of the stub's job, if an earlier lookup has shown them.
    pub fn known(&self, stub: &Stub<impl AsRef<str>>, now: Instant) -> Option<Groups> {
        let groups = self
            .lookups
            .cache
            .groups_of(self.scope(stub.revision), stub, now)?;
        METRICS.cache_hits.inc();
        Some(groups)
    }

    /// Widens the sample by what was known of its job.
    fn learn(&self, stub: &Stub, sample: &mut Sample) {
        self.lookups
            .cache
            .learn(self.scope(stub.revision), stub.family(), sample);
    }

    /// One outcome per stub, in order. It never fails as a whole, and never waits for long.
    pub async fn resolve(&mut self, stubs: &[Stub]) -> Vec<Outcome> {
        let versions = plan::job_versions(&self.client, stubs).await;
        if versions.is_empty() {
            return self.look_up(stubs).await;
        }
        let version_of = |stub: &Stub| versions.get(&stub.id).copied().filter(|_| stub.is_planned);
        let as_listed = |stub: &Stub| {
            version_of(stub).map_or_else(
                || stub.clone(),
                |version| stub.at(Revision::JobVersion(version)),
            )
        };
        let outcomes = self
            .look_up(&stubs.iter().map(as_listed).collect::<Vec<_>>())
            .await;
        // Later events about these allocations, from their nodes, can then do without a lookup.
        for (stub, outcome) in stubs
            .iter()
            .zip(&outcomes)
            .filter(|(stub, _)| version_of(stub).is_some())
        {
            if let Ok(group) = outcome {
                // An event's family is one allocation, so it needs no job to tell others apart.
                let span = Span::of_plan(0, stub.create_index, &stub.evaluation);
                let groups = [group.clone()].into();
                self.learn(stub, &mut Sample { span, groups });
            }
        }
        outcomes
    }

    async fn look_up(&mut self, stubs: &[Stub]) -> Vec<Outcome> {
        let mut outcomes = vec![Err(NullCause::TimedOut); stubs.len()];
        let stalled = if self.source == Source::Document {
            self.stalled
        } else {
            Duration::ZERO
        };
        let mut planner = Planner::new(
            self.families(stubs, &mut outcomes),
            self.source.timeout(),
            stalled,
            Instant::now(),
        );

        let watch = async |lookup: Lookup, mut pending: PendingLookup| {
            (pending.next_event().await, lookup, pending)
        };
        let mut running = FuturesUnordered::new();
        loop {
            running.extend(
                std::iter::from_fn(|| planner.next())
                    .map(|lookup| watch(lookup, self.start(&stubs[lookup.member]))),
            );
            let event = match planner.deadline() {
                Some(deadline) => tokio::time::timeout_at(deadline, running.next())
                    .await
                    .ok()
                    .flatten(),
                None => running.next().await,
            };
            match event {
                None => break,
                Some((None, lookup, pending)) => {
                    planner.note_progress(pending.is_at_nomad, Instant::now());
                    running.push(watch(lookup, pending));
                }
                Some((Some(fetched), lookup, pending)) => {
                    if pending.is_at_nomad {
                        planner.note_progress(false, Instant::now());
                    }
                    self.apply(
                        &mut planner,
                        stubs,
                        &mut outcomes,
                        lookup,
                        fetched,
                        pending.is_joined,
                    );
                }
            }
        }
        self.stalled = planner.stalled_at(Instant::now());
        if self.source == Source::EventStream {
            self.stubs_scope = random_scope();
        }
        METRICS.cache_bytes.set(self.lookups.cache.bytes() as i64);
        outcomes
    }

    /// Answers what is already known, and groups the rest in the order of first appearance.
    fn families(&self, stubs: &[Stub], outcomes: &mut [Outcome]) -> Vec<Vec<Member>> {
        let mut families = Vec::<Vec<Member>>::new();
        let mut positions = HashMap::new();
        let now = Instant::now();
        for (member, stub) in stubs.iter().enumerate() {
            if let Some(groups) = self.known(stub, now) {
                outcomes[member] = outcome(stub, &groups);
                continue;
            }
            let position = *positions.entry(stub.family()).or_insert(families.len());
            families.resize_with(families.len().max(position + 1), Vec::new);
            families[position].push(member);
        }
        // The ID breaks ties, so that concurrent responses pick the same stub and share its lookup.
        for family in &mut families {
            family.sort_by_key(|&member| (stubs[member].create_index, &stubs[member].id));
        }
        families
    }

    fn start(&self, stub: &Stub) -> PendingLookup {
        self.lookups
            .in_flight
            .join_or_start(&self.client, self.scope(stub.revision), stub)
    }

    fn apply(
        &mut self,
        planner: &mut Planner,
        stubs: &[Stub],
        outcomes: &mut [Outcome],
        lookup: Lookup,
        fetched: Fetched,
        is_joined: bool,
    ) {
        let full = match fetched {
            Ok(full) => full,
            Err(error) => {
                if matches!(error, ReadError::Failed(Error::QueueTimeout { .. })) {
                    planner.give_up();
                }
                if let Some(refusal) = error.gateway_refusal()
                    && !std::mem::replace(&mut self.has_warned, true)
                {
                    tracing::warn!(error = %refusal, "a lookup was refused, so ResolvedVolumes is null");
                }
                let cause = match error {
                    ReadError::NotFound(_) => NullCause::Gone,
                    ReadError::Denied(_) => NullCause::Denied,
                    ReadError::Unsupported | ReadError::Failed(_) => NullCause::Failed,
                };
                for member in planner.failed(lookup, cause, is_joined) {
                    outcomes[member] = Err(cause);
                }
                return;
            }
        };
        let stub = &stubs[lookup.member];
        if let Some(jobs) = &mut self.jobs {
            jobs.push((stub.namespace.clone(), full.job.clone()));
        }
        let groups = &full.job.task_groups;
        let order = stub.compare(&full);
        outcomes[lookup.member] = match order {
            // A follower that lags may show volumes that the allocation no longer has.
            Some(Ordering::Less) if self.client.caller.stale => Err(NullCause::Failed),
            // Even if the allocation has changed since the list was made, its own job gives its
            // field.
            _ => outcome(stub, groups),
        };
        let mut sample = Sample::of(&full).filter(|_| order == Some(Ordering::Equal));
        if let Some(sample) = &mut sample {
            self.learn(stub, sample);
        }
        let serves = sample.map(|sample| move |member: Member| sample.span.covers(&stubs[member]));
        for member in planner.succeeded(lookup, serves, Instant::now()) {
            outcomes[member] = outcome(&stubs[member], groups);
        }
    }
}

fn random_scope() -> Scope {
    std::array::from_fn(|_| fastrand::u8(..))
}

fn outcome(stub: &Stub, groups: &[Arc<Group>]) -> Outcome {
    stub.group_in(groups).cloned().ok_or(NullCause::Malformed)
}
