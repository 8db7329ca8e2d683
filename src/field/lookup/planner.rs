//! Chooses which stub to look up next, and says when to give up. Pure: events go in, with their
//! time.
//!
//! The stubs of one job version are a family. Its youngest is looked up first and then, unless one
//! plan made them all, its oldest. A job that both have serves all between them.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::NullCause;

pub const MAX_AT_ONCE: usize = 60;
/// After this many failed lookups, a family's other stubs are not tried.
const MAX_FAILURES: usize = 3;

/// A stub, by its position in the batch.
pub type Member = usize;

#[derive(Default)]
struct FamilyState {
    /// The next to be looked up is last.
    untried: Vec<Member>,
    /// Their own lookup failed, but a sibling's may still serve them.
    tried: Vec<Member>,
    running: usize,
    failures: usize,
    /// Its job has changed since the list was made, so each member probably needs its own lookup.
    has_diverged: bool,
    is_queued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lookup {
    pub member: Member,
    family: usize,
}

pub struct Planner {
    families: Vec<FamilyState>,
    /// The families that may start a lookup.
    queue: VecDeque<usize>,
    running: usize,
    /// How many of those wait for Nomad, and not in our own queue.
    at_nomad: usize,
    timeout: Duration,
    /// How long lookups have waited for Nomad since the last success, counted up to `since`.
    stalled: Duration,
    since: Instant,
}

impl Planner {
    /// Each family is in the order of its members' age, oldest first.
    pub fn new(
        families: Vec<Vec<Member>>,
        timeout: Duration,
        stalled: Duration,
        now: Instant,
    ) -> Self {
        let queue = (0..families.len()).collect();
        let families = families
            .into_iter()
            .map(|untried| FamilyState {
                untried,
                is_queued: true,
                ..FamilyState::default()
            })
            .collect();
        Self {
            families,
            queue,
            running: 0,
            at_nomad: 0,
            timeout,
            stalled,
            since: now,
        }
    }

    /// The next lookup to start, if one may start now.
    pub fn next(&mut self) -> Option<Lookup> {
        while self.running < MAX_AT_ONCE && self.stalled < self.timeout {
            let position = self.queue.pop_front()?;
            let family = &mut self.families[position];
            family.is_queued = false;
            if let Some(member) = family.untried.pop() {
                family.running += 1;
                self.running += 1;
                self.enqueue(position);
                return Some(Lookup {
                    member,
                    family: position,
                });
            }
        }
        None
    }

    fn enqueue(&mut self, position: usize) {
        let family = &mut self.families[position];
        if !family.is_queued
            && !family.untried.is_empty()
            && (family.running == 0 || family.has_diverged)
        {
            family.is_queued = true;
            self.queue.push_front(position);
        }
    }

    /// A lookup has begun to wait for Nomad, or has ceased to.
    pub fn note_progress(&mut self, is_at_nomad: bool, now: Instant) {
        self.stalled = self.stalled_at(now);
        self.since = now;
        self.at_nomad = if is_at_nomad {
            self.at_nomad + 1
        } else {
            self.at_nomad - 1
        };
    }

    pub fn stalled_at(&self, now: Instant) -> Duration {
        self.stalled
            + if self.at_nomad > 0 {
                now - self.since
            } else {
                Duration::ZERO
            }
    }

    /// When to give up, unless something happens before.
    pub fn deadline(&self) -> Option<Instant> {
        (self.at_nomad > 0 || self.stalled >= self.timeout)
            .then(|| self.since + self.timeout.saturating_sub(self.stalled))
    }

    pub fn give_up(&mut self) {
        self.stalled = self.timeout;
    }

    fn end(&mut self, lookup: Lookup) -> &mut FamilyState {
        self.running -= 1;
        let family = &mut self.families[lookup.family];
        family.running -= 1;
        family
    }

    /// Returns the other members that the answer serves. `serves` is `None` if the allocation has
    /// changed since.
    pub fn succeeded(
        &mut self,
        lookup: Lookup,
        serves: Option<impl Fn(Member) -> bool>,
        now: Instant,
    ) -> Vec<Member> {
        self.stalled = Duration::ZERO;
        self.since = now;
        let family = self.end(lookup);
        let mut served = Vec::new();
        match serves {
            Some(serves) => {
                for members in [&mut family.untried, &mut family.tried] {
                    served.extend(members.extract_if(.., |member| serves(*member)));
                }
                // The next lookup is at the other end.
                family.untried.reverse();
            }
            None => family.has_diverged = true,
        }
        self.enqueue(lookup.family);
        served
    }

    /// Returns the members that get this cause, unless a sibling's lookup serves them later. A
    /// lookup that `was_joined` is tried again, because it may have failed for a reason of the
    /// other response's.
    pub fn failed(&mut self, lookup: Lookup, cause: NullCause, was_joined: bool) -> Vec<Member> {
        let family = self.end(lookup);
        let mut lost = Vec::new();
        if was_joined && cause == NullCause::Failed && family.failures == 0 {
            family.untried.push(lookup.member);
        } else {
            family.tried.push(lookup.member);
            lost.push(lookup.member);
        }
        family.failures += usize::from(cause == NullCause::Failed);
        // If Nomad has garbage-collected two of them, it has probably collected more.
        family.has_diverged |= cause == NullCause::Gone && family.tried.len() > 1;
        if cause == NullCause::Denied || family.failures >= MAX_FAILURES {
            lost.append(&mut family.untried);
        }
        self.enqueue(lookup.family);
        lost
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(2);

    /// Answers lookups in rounds. Member `n` has the fate `fates[n]`: 0 for a success that serves
    /// its whole family, 1 for one that has changed, and more for failures. Returns the rounds, the
    /// lookups, and how often each member was told something.
    fn run(families: Vec<Vec<Member>>, fates: &[u8]) -> (usize, usize, Vec<usize>) {
        let now = Instant::now();
        let mut planner = Planner::new(families, TIMEOUT, Duration::ZERO, now);
        let mut told = vec![0; fates.len()];
        let mut rounds = 0;
        let mut lookups = 0;
        loop {
            let round: Vec<Lookup> = std::iter::from_fn(|| planner.next()).collect();
            if round.is_empty() {
                return (rounds, lookups, told);
            }
            assert!(round.len() <= MAX_AT_ONCE);
            rounds += 1;
            lookups += round.len();
            for lookup in round {
                let members = match fates[lookup.member] {
                    fate @ 0..2 => [
                        planner.succeeded(lookup, (fate == 0).then_some(|_| true), now),
                        vec![lookup.member],
                    ]
                    .concat(),
                    fate => planner.failed(
                        lookup,
                        [NullCause::Gone, NullCause::Denied, NullCause::Failed]
                            [usize::from(fate) % 3],
                        fate > 4,
                    ),
                };
                members.into_iter().for_each(|member| told[member] += 1);
            }
        }
    }

    fn families(count: usize, members: usize) -> Vec<Vec<Member>> {
        (0..count)
            .map(|family| (family..members).step_by(count).collect())
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_member_gets_an_outcome_whatever_happens(count in 1..50_usize, fates in prop::collection::vec(0..8_u8, 0..200)) {
            let (_, lookups, told) = run(families(count, fates.len()), &fates);
            prop_assert!(told.iter().all(|&times| (1..=2).contains(&times)), "{told:?}");
            prop_assert!(lookups <= fates.len() + count);
        }

        #[test]
        fn a_calm_list_takes_one_lookup_per_family_and_a_changed_one_few_rounds(count in 1..100_usize, size in 1..40_usize) {
            let members = count * size;
            let (rounds, lookups, _) = run(families(count, members), &vec![0; members]);
            prop_assert_eq!((rounds, lookups), (count.div_ceil(MAX_AT_ONCE), count));
            prop_assert!(run(families(count, members), &vec![1; members]).0 <= 2 + members.div_ceil(MAX_AT_ONCE));
        }
    }

    #[test]
    fn only_time_at_nomad_counts_and_a_success_resets_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut planner = Planner::new(families(2, 2), TIMEOUT, Duration::ZERO, start);
        let first = planner.next().unwrap();
        let _ = planner.next();
        assert_eq!(planner.deadline(), None);
        planner.note_progress(true, at(10));
        planner.note_progress(false, at(11));
        planner.note_progress(true, at(20));
        assert_eq!(planner.deadline(), Some(at(21)));
        planner.succeeded(first, Some(|_| true), at(21));
        assert_eq!(planner.deadline(), Some(at(23)));
    }
}
