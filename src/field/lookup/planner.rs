//! Chooses which stub of a family to look up next. Pure.
//!
//! The youngest is looked up first and then, unless one plan made them all, the oldest. A job that
//! both have serves all between them.

use super::NullCause;

/// After this many failed lookups, the other stubs are not tried.
const MAX_FAILURES: usize = 3;

/// A stub, by its position in the batch.
pub type Member = usize;

#[derive(Default)]
pub struct Planner {
    /// The next to be looked up is last.
    untried: Vec<Member>,
    /// Their own lookup failed, but a sibling's may still serve them.
    tried: Vec<Member>,
    is_busy: bool,
    failures: usize,
    /// The job has changed since the list was made, so each member probably needs its own lookup.
    has_diverged: bool,
}

impl Planner {
    /// The oldest member comes first.
    pub fn new(untried: Vec<Member>) -> Self {
        Self {
            untried,
            ..Self::default()
        }
    }

    /// The next member to look up, if one may start now.
    pub fn next(&mut self) -> Option<Member> {
        if self.is_busy && !self.has_diverged {
            return None;
        }
        self.is_busy = true;
        self.untried.pop()
    }

    /// Returns the other members that the answer serves. `serves` is `None` if the allocation has
    /// changed since.
    pub fn succeeded(&mut self, serves: Option<impl Fn(Member) -> bool>) -> Vec<Member> {
        self.is_busy = false;
        let mut served = Vec::new();
        match serves {
            Some(serves) => {
                for members in [&mut self.untried, &mut self.tried] {
                    served.extend(members.extract_if(.., |member| serves(*member)));
                }
                // The next lookup is at the other end.
                self.untried.reverse();
            }
            None => self.has_diverged = true,
        }
        served
    }

    /// Returns the members that get this cause, unless a sibling's lookup serves them later. A
    /// lookup that `was_joined` is tried again, because it may have failed for a reason of the
    /// other response's.
    pub fn failed(&mut self, member: Member, cause: NullCause, was_joined: bool) -> Vec<Member> {
        self.is_busy = false;
        let mut lost = Vec::new();
        if was_joined && cause == NullCause::Failed && self.failures == 0 {
            self.untried.push(member);
        } else {
            self.tried.push(member);
            lost.push(member);
        }
        self.failures += usize::from(cause == NullCause::Failed);
        // If Nomad has garbage-collected two of them, it has probably collected more.
        self.has_diverged |= cause == NullCause::Gone && self.tried.len() > 1;
        if cause == NullCause::Denied || self.failures >= MAX_FAILURES {
            lost.append(&mut self.untried);
        }
        lost
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Answers lookups in rounds. Member `n` has the fate `fates[n]`: 0 for a success that serves
    /// its whole family, 1 for one that has changed, and more for failures. Returns the rounds, the
    /// lookups, and how often each member was told something.
    fn run(fates: &[u8]) -> (usize, usize, Vec<usize>) {
        let mut planner = Planner::new((0..fates.len()).collect());
        let mut told = vec![0; fates.len()];
        let mut rounds = 0;
        let mut lookups = 0;
        loop {
            let round: Vec<Member> = std::iter::from_fn(|| planner.next()).collect();
            if round.is_empty() {
                return (rounds, lookups, told);
            }
            rounds += 1;
            lookups += round.len();
            for member in round {
                let members = match fates[member] {
                    fate @ 0..2 => [
                        planner.succeeded((fate == 0).then_some(|_| true)),
                        vec![member],
                    ]
                    .concat(),
                    fate => planner.failed(
                        member,
                        [NullCause::Gone, NullCause::Denied, NullCause::Failed]
                            [usize::from(fate) % 3],
                        fate > 4,
                    ),
                };
                members.into_iter().for_each(|member| told[member] += 1);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_member_gets_an_outcome_whatever_happens(fates in prop::collection::vec(0..8_u8, 0..40)) {
            let (_, lookups, told) = run(&fates);
            prop_assert!(told.iter().all(|&times| (1..=2).contains(&times)), "{told:?}");
            prop_assert!(lookups <= fates.len() + 1);
        }

        #[test]
        fn a_calm_family_takes_one_lookup_and_a_changed_one_two_rounds(members in 2..40_usize) {
            prop_assert_eq!(run(&vec![0; members]).1, 1);
            prop_assert_eq!(run(&vec![1; members]).0, 2);
        }
    }
}
