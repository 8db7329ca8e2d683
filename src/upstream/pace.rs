//! How long a watcher's turn lasts, and how long it rests after one. Pure.
//!
//! A turn that finds nothing new still costs Nomad a response, so turns are limited in number and
//! in bytes.

use std::time::Duration;

pub const TURNS_PER_SECOND: u32 = 270;
const BYTES_PER_SECOND: f64 = 21e6;
/// Above this size of an answer, the limit on bytes is the tighter one.
pub const LARGE_ANSWER: u64 = BYTES_PER_SECOND as u64 / TURNS_PER_SECOND as u64;

/// How long a watcher goes without a connection when there are too few, if the limits allow that.
pub const USUAL_REST: Duration = Duration::from_secs(1);
/// Most watchers that leave do so early, and Nomad holds their connection to the slice's end.
const FIRST_SLICE: Duration = Duration::from_secs(2);
const LONGEST_SLICE: Duration = Duration::from_secs(8);
/// A slice must be long enough to tell a route that waits from one that answers at once.
pub const SHORTEST_SLICE: Duration = Duration::from_millis(25);

/// What one watcher's turns have been so far.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// The square root of what a turn costs, in bytes.
    weight: u64,
    pub slices: u32,
}

#[derive(Default)]
pub struct Pace {
    pub watchers: usize,
    total_weight: u64,
}

impl Pace {
    pub fn leave(&mut self, history: History) {
        self.watchers -= 1;
        self.total_weight -= history.weight;
    }

    pub fn set_cost(&mut self, history: &mut History, bytes: u64) {
        self.total_weight = self.total_weight - history.weight + bytes.isqrt();
        history.weight = bytes.isqrt();
    }

    /// The least time from one turn's start to the next. All watchers together then stay within
    /// [`BYTES_PER_SECOND`]. Making each period proportional to the square root of its cost gives
    /// the smallest total delay.
    pub fn period(&self, history: History) -> Duration {
        let seconds = history.weight as f64 * self.total_weight as f64 / BYTES_PER_SECOND;
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }

    /// How long Nomad may hold a turn. `room` is how many watchers can hold a connection at once.
    pub fn slice(&self, history: History, room: usize) -> Duration {
        let wanted = match self.watchers.saturating_sub(room) {
            // With a connection for each, waiting at Nomad costs no more than resting here.
            0 => (FIRST_SLICE * 2_u32.pow(history.slices.min(2))).max(self.period(history)),
            // The slice is chosen so that the watchers without a connection wait for about
            // [`USUAL_REST`].
            others => USUAL_REST
                .mul_f64(room as f64 / others as f64)
                .clamp(SHORTEST_SLICE, LONGEST_SLICE),
        };
        let at_the_limit_of_turns =
            Duration::from_secs(self.watchers.min(room) as u64) / TURNS_PER_SECOND;
        wanted.max(at_the_limit_of_turns)
    }
}
