//! Resolves one response's stubs, with about one lookup per job version.

use std::{
    cmp::Ordering,
    collections::{HashMap, VecDeque},
    sync::{Arc, atomic},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior};

use super::{
    Fetched, Flight, Key, Lookups,
    stub::{JobVersion, Resolved, Revision, Stub},
};
use crate::{
    error::Error,
    nomad::{Allocation, Client, ReadError, Scope},
    telemetry::{METRICS, NullCause},
};

const MAX_AT_ONCE: usize = 8;
/// After this many failed lookups, a job version's other stubs are not tried.
const MAX_FAILURES: usize = 3;
/// Keeps memory flat on a list of any length.
const MAX_LEARNED: usize = 10_000;
const TICK: Duration = Duration::from_millis(25);

pub type Outcome = Result<Arc<Resolved>, NullCause>;

/// How long Nomad may keep us waiting without one successful lookup.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Two seconds, once for the whole list.
    List,
    /// One second, afresh for each line.
    EventLine,
}

impl Patience {
    fn limit(self) -> Duration {
        Duration::from_secs(if self == Self::List { 2 } else { 1 })
    }
}

pub struct Session {
    lookups: Arc<Lookups>,
    client: Client,
    scope: Scope,
    patience: Patience,
    /// Whether seeing a stub proves the right to read its job. Seeing an event always does.
    stubs_prove_access: bool,
    learned: HashMap<JobVersion, Vec<Arc<Allocation>>>,
    stalled: Duration,
}

/// Stubs that one lookup may answer for, as positions in the batch.
#[derive(Default)]
struct Family {
    /// Oldest first. The youngest is looked up, because it can speak for the most.
    untried: Vec<usize>,
    /// Their own lookup failed, but a sibling's may still serve them.
    tried: Vec<usize>,
    failures: usize,
}

struct Batch<'a> {
    stubs: &'a [Stub],
    outcomes: Vec<Outcome>,
}

impl Session {
    pub fn new(lookups: Arc<Lookups>, client: Client, patience: Patience, stubs_prove_access: bool) -> Self {
        let scope = client.caller.scope();
        Self { lookups, client, scope, patience, stubs_prove_access, learned: HashMap::new(), stalled: Duration::ZERO }
    }

    /// What others learned with these credentials is safe only while the caller still has access.
    fn may_reuse(&self, revision: Revision) -> bool {
        self.stubs_prove_access || matches!(revision, Revision::AllocModifyIndex(_))
    }

    fn key(&self, stub: &Stub) -> Key {
        Key { scope: self.scope, id: stub.id.as_str().into(), revision: stub.revision }
    }

    pub fn cached(&self, id: &str, revision: Revision, now: Instant) -> Option<Arc<Resolved>> {
        let key = self.may_reuse(revision).then_some(Key { scope: self.scope, id, revision })?;
        self.lookups.cache.get(&key, now).inspect(|_| _ = METRICS.cache_hits.inc())
    }

    /// One outcome per stub, in order. It never fails as a whole, and never waits for long.
    pub async fn resolve(&mut self, stubs: &[Stub]) -> Vec<Outcome> {
        if self.patience == Patience::EventLine {
            self.stalled = Duration::ZERO;
            // A stream outlives permissions, so it keeps nothing from line to line.
            self.learned.clear();
        }
        let mut batch = Batch { stubs, outcomes: vec![Err(NullCause::TimedOut); stubs.len()] };
        let families = self.families(&mut batch);
        self.look_up(&mut batch, families).await;
        METRICS.cache_bytes.set(self.lookups.cache.bytes() as i64);
        batch.outcomes
    }

    /// Answers what is already known, and groups the rest in the order of first appearance.
    fn families(&self, batch: &mut Batch) -> VecDeque<Family> {
        let (mut families, mut places) = (VecDeque::<Family>::new(), HashMap::new());
        let now = Instant::now();
        for (position, stub) in batch.stubs.iter().enumerate() {
            let version = stub.job_version();
            let mut learned = version.as_ref().and_then(|version| self.learned.get(version)).into_iter().flatten();
            if let Some(resolved) = self.cached(&stub.id, stub.revision, now) {
                batch.outcomes[position] = Ok(resolved);
            } else if let Some(sibling) = learned.find(|sibling| stub.shares_job_with(sibling)) {
                batch.outcomes[position] = self.answer(stub, sibling, true);
            } else {
                let place = version.map_or(families.len(), |version| *places.entry(version).or_insert(families.len()));
                if place == families.len() {
                    families.push_back(Family::default());
                }
                families[place].untried.push(position);
            }
        }
        for family in &mut families {
            // Ties fall the same way for every response, so that they share their lookups.
            family.untried.sort_by_key(|&position| (batch.stubs[position].create_index, &batch.stubs[position].id));
        }
        families
    }

    async fn look_up(&mut self, batch: &mut Batch<'_>, mut families: VecDeque<Family>) {
        let mut running = FuturesUnordered::new();
        let mut sent_flags = HashMap::new();
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.stalled < self.patience.limit() {
            while running.len() < MAX_AT_ONCE
                && let Some(mut family) = families.pop_front()
            {
                let Some(position) = family.untried.pop() else { continue };
                let Flight { fetch, is_sent, is_joined } = self.flight(&batch.stubs[position]);
                sent_flags.insert(position, is_sent);
                running.push(async move { (family, position, is_joined, fetch.await) });
            }
            tokio::select! {
                biased;
                finished = running.next() => {
                    let Some((mut family, position, is_joined, fetched)) = finished else { return };
                    sent_flags.remove(&position);
                    if is_joined && matches!(fetched, Err(ReadError::Failed(_))) && family.failures == 0 {
                        // Another caller's bad luck is not this one's answer.
                        family.failures += 1;
                        family.untried.push(position);
                    } else {
                        self.apply(batch, &mut family, position, fetched);
                    }
                    families.push_front(family);
                }
                // Time counts only while Nomad has a lookup, not while all wait in our own queue.
                _ = ticks.tick() => if sent_flags.values().any(|is_sent| is_sent.load(atomic::Ordering::Relaxed)) {
                    self.stalled += TICK;
                }
            }
        }
    }

    fn flight(&self, stub: &Stub) -> Flight {
        if self.may_reuse(stub.revision) {
            self.lookups.join_or_start(&self.client, self.key(stub), stub)
        } else {
            Flight::start(&self.client, stub)
        }
    }

    fn apply(&mut self, batch: &mut Batch, family: &mut Family, position: usize, fetched: Fetched) {
        let cause = match fetched {
            Ok(full) => return self.apply_success(batch, family, position, full),
            Err(ReadError::NotFound) => NullCause::Gone,
            Err(ReadError::Denied) => NullCause::Denied,
            Err(ReadError::Failed(error)) => {
                tracing::debug!(cause = error.to_string(), "a lookup failed");
                if matches!(error, Error::QueueTimeout(_)) {
                    self.stalled = self.patience.limit();
                }
                family.failures += 1;
                NullCause::Failed
            }
        };
        batch.outcomes[position] = Err(cause);
        family.tried.push(position);
        if cause == NullCause::Denied || family.failures >= MAX_FAILURES {
            family.untried.drain(..).for_each(|position| batch.outcomes[position] = Err(cause));
        }
    }

    fn apply_success(&mut self, batch: &mut Batch, family: &mut Family, position: usize, full: Arc<Allocation>) {
        self.stalled = Duration::ZERO;
        let stub = &batch.stubs[position];
        let order = stub.compare(&full);
        batch.outcomes[position] = match order {
            // A follower that lags may show volumes that the allocation no longer has.
            Some(Ordering::Less) if self.client.caller.stale => Err(NullCause::Failed),
            // If it has changed since, its job still speaks for itself, but for nothing else.
            _ => self.answer(stub, &full, order == Some(Ordering::Equal)),
        };
        let Some(version) = stub.job_version().filter(|_| order == Some(Ordering::Equal)) else { return };
        for members in [&mut family.untried, &mut family.tried] {
            for position in members.extract_if(.., |position| batch.stubs[*position].shares_job_with(&full)) {
                batch.outcomes[position] = self.answer(&batch.stubs[position], &full, true);
            }
        }
        if self.learned.len() >= MAX_LEARNED {
            self.learned.clear();
        }
        let siblings = self.learned.entry(version).or_default();
        // A younger sibling with the same job covers all that an older one did.
        siblings
            .retain(|older| older.job.create_index != full.job.create_index || older.create_index > full.create_index);
        siblings.push(full);
    }

    fn answer(&self, stub: &Stub, full: &Allocation, matches_revision: bool) -> Outcome {
        let resolved = stub.resolve(&full.job, self.client.caller.region.as_deref()).ok_or(NullCause::Malformed)?;
        if matches_revision && self.may_reuse(stub.revision) {
            self.lookups.store(self.key(stub), &resolved);
        }
        Ok(resolved)
    }
}
