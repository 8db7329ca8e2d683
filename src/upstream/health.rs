//! How well each upstream is, and when one that was not may be trusted again.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// Passed checks in a row that bring an upstream back. Each quick relapse doubles them.
const FEWEST_PASSES: u32 = 4;
const MOST_PASSES: u32 = 64;
const RELAPSE: Duration = Duration::from_secs(60);

/// From best to worst. Requests go to the best that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Well,
    /// It answers, but has no leader or has not been well for long.
    Ailing,
    Silent,
    /// It cannot be connected to.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// It brings back a lone upstream that could not be connected to.
    Connected,
    Passed,
    /// A check is overdue, which a server without a leader makes every one.
    Late,
    Failed(State),
}

#[derive(Clone, Debug)]
pub struct Health {
    pub state: State,
    passes: u32,
    passes_needed: u32,
    back_since: Option<Instant>,
}

impl Health {
    const NEW: Self = Self { state: State::Well, passes: 0, passes_needed: FEWEST_PASSES, back_since: None };

    fn note(&mut self, sign: Sign, now: Instant) {
        let was_well = self.state == State::Well;
        self.passes = match sign {
            Sign::Passed => self.passes.saturating_add(1),
            Sign::Connected => self.passes,
            Sign::Late | Sign::Failed(_) => 0,
        };
        self.state = match sign {
            Sign::Connected if self.state == State::Down => State::Well,
            Sign::Connected => self.state,
            Sign::Passed if was_well || self.passes >= self.passes_needed => State::Well,
            Sign::Passed => State::Ailing,
            Sign::Late if was_well => State::Silent,
            Sign::Late => self.state,
            Sign::Failed(state) => state,
        };
        match (was_well, self.state == State::Well) {
            (false, true) => self.back_since = Some(now),
            (true, false) if self.back_since.is_some_and(|since| now - since < RELAPSE) => {
                self.passes_needed = (self.passes_needed * 2).min(MOST_PASSES);
            }
            (true, false) => self.passes_needed = FEWEST_PASSES,
            _ => {}
        }
    }
}

/// The health of all upstreams, by position.
pub struct Board(watch::Sender<Vec<Health>>);

impl Board {
    pub fn new(count: usize) -> Self {
        Self(watch::Sender::new(vec![Health::NEW; count]))
    }

    pub fn state(&self, position: usize) -> State {
        self.0.borrow()[position].state
    }

    /// Returns whether it is well, if that has changed.
    pub fn note(&self, position: usize, sign: Sign) -> Option<bool> {
        let mut change = None;
        self.0.send_if_modified(|all| {
            let health = &mut all[position];
            let old = health.state;
            health.note(sign, Instant::now());
            let is_well = health.state == State::Well;
            change = (is_well != (old == State::Well)).then_some(is_well);
            old != health.state
        });
        change
    }

    /// Returns once one of the candidates is in a better state than this upstream.
    pub async fn outranked(&self, position: usize, is_candidate: impl Fn(usize) -> bool) {
        let is_outranked = |all: &Vec<Health>| {
            (0..all.len()).any(|other| is_candidate(other) && all[other].state < all[position].state)
        };
        // It fails only once the sender is gone, and that is ours.
        let _ = self.0.subscribe().wait_for(is_outranked).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_that_keeps_failing_takes_ever_longer_to_be_trusted() {
        let (mut health, start) = (Health::NEW, Instant::now());
        let mut passes_after_a_fault = |seconds| {
            let now = start + Duration::from_secs(seconds);
            health.note(Sign::Late, now);
            assert_eq!(health.state, State::Silent);
            (1..).find(|_| (health.note(Sign::Passed, now), health.state).1 == State::Well).unwrap()
        };
        assert_eq!([0, 10, 20, 30, 40, 50, 200].map(&mut passes_after_a_fault), [4, 8, 16, 32, 64, 64, 4]);
    }

    #[test]
    fn one_that_answers_late_stays_ahead_of_one_that_never_does() {
        let mut health = Health::NEW;
        [Sign::Late, Sign::Failed(State::Ailing), Sign::Late]
            .into_iter()
            .for_each(|sign| health.note(sign, Instant::now()));
        assert_eq!(health.state, State::Ailing);
    }
}
