//! The health of each upstream, and when one that failed may be used again.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// Passed checks in a row that bring an upstream back. Each quick relapse doubles them.
const FEWEST_PASSES: u32 = 4;
const MOST_PASSES: u32 = 64;
const RELAPSE: Duration = Duration::from_secs(60);

/// From best to worst. Requests go to the best that there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Healthy,
    /// It answers, but has no leader, or has not yet passed enough checks since a failure.
    Degraded,
    Unresponsive,
    /// It cannot be connected to.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observation {
    /// A connection was made. This is enough to bring back a lone upstream that was down.
    Connected,
    Passed,
    /// A check is overdue. On a server without a leader, every check is.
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
    const NEW: Self = Self {
        state: State::Healthy,
        passes: 0,
        passes_needed: FEWEST_PASSES,
        back_since: None,
    };

    fn record(&mut self, observation: Observation, now: Instant) {
        let was_healthy = self.state == State::Healthy;
        self.passes = match observation {
            Observation::Passed => self.passes.saturating_add(1),
            Observation::Connected => self.passes,
            Observation::Late | Observation::Failed(_) => 0,
        };
        self.state = match observation {
            Observation::Connected if self.state == State::Down => State::Healthy,
            Observation::Connected => self.state,
            Observation::Passed if was_healthy || self.passes >= self.passes_needed => {
                State::Healthy
            }
            Observation::Passed => State::Degraded,
            Observation::Late if was_healthy => State::Unresponsive,
            Observation::Late => self.state,
            Observation::Failed(state) => state,
        };
        match (was_healthy, self.state == State::Healthy) {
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
pub struct HealthTable(watch::Sender<Vec<Health>>);

impl HealthTable {
    pub fn new(count: usize) -> Self {
        Self(watch::Sender::new(vec![Health::NEW; count]))
    }

    pub fn state(&self, position: usize) -> State {
        self.0.borrow()[position].state
    }

    /// Returns whether it is healthy now, or `None` if that has not changed.
    pub fn record(&self, position: usize, observation: Observation) -> Option<bool> {
        let mut change = None;
        self.0.send_if_modified(|all| {
            let health = &mut all[position];
            let old = health.state;
            health.record(observation, Instant::now());
            let is_healthy = health.state == State::Healthy;
            change = (is_healthy != (old == State::Healthy)).then_some(is_healthy);
            old != health.state
        });
        change
    }

    /// Returns once an upstream that has not been tried is in a better state than this one.
    pub async fn outranked(&self, position: usize, tried: &[usize]) {
        let is_outranked = |all: &Vec<Health>| {
            (0..all.len())
                .any(|other| !tried.contains(&other) && all[other].state < all[position].state)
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
        let mut health = Health::NEW;
        let start = Instant::now();
        let mut passes_after_a_fault = |seconds| {
            let now = start + Duration::from_secs(seconds);
            health.record(Observation::Late, now);
            assert_eq!(health.state, State::Unresponsive);
            (1..)
                .find(|_| {
                    (health.record(Observation::Passed, now), health.state).1 == State::Healthy
                })
                .unwrap()
        };
        assert_eq!(
            [0, 10, 20, 30, 40, 50, 200].map(&mut passes_after_a_fault),
            [4, 8, 16, 32, 64, 64, 4]
        );
    }

    #[test]
    fn one_that_answers_late_stays_ahead_of_one_that_never_does() {
        let mut health = Health::NEW;
        [
            Observation::Late,
            Observation::Failed(State::Degraded),
            Observation::Late,
        ]
        .into_iter()
        .for_each(|observation| health.record(observation, Instant::now()));
        assert_eq!(health.state, State::Degraded);
    }
}
