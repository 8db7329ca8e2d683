//! When a watcher may take its next turn, and for how long. Pure.
//!
//! Each turn costs Nomad a whole response, so turns are limited in requests and in bytes.

use std::time::Duration;

use tokio::time::Instant;

/// A query's first and last turn are never held back, so their bytes come on top.
const TURNS_PER_SECOND: u32 = 270;
const BYTES_PER_SECOND: f64 = 21e6;
const STEP: Duration = Duration::from_nanos(1_000_000_000 / TURNS_PER_SECOND as u64);
/// Turns that were not taken can be made up for this long, so slices that end together go on together.
const BURST: Duration = Duration::from_millis(250);
const MAX_DEBT: u32 = 100;

/// How long a watcher goes without a connection when there are too few, if the limits allow that.
const GAP: Duration = Duration::from_secs(1);
/// Most watchers that leave do so early, and Nomad holds their connection to the slice's end.
const FIRST_SLICE: Duration = Duration::from_secs(2);
const LONGEST_SLICE: Duration = Duration::from_secs(8);
/// Long enough to notice a route that never blocks.
pub const SHORTEST_SLICE: Duration = Duration::from_millis(25);

/// One watcher's past.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// The square root of its last answer's size.
    weight: u64,
    slices: u32,
}

#[derive(Default)]
pub struct Pace {
    pub watchers: usize,
    total_weight: u64,
    next_turn: Option<Instant>,
    /// First and last turns that later turns have yet to make room for.
    debt: u32,
}

impl Pace {
    pub fn leave(&mut self, record: Record) {
        self.watchers -= 1;
        self.total_weight -= record.weight;
    }

    pub fn opens_at(&self) -> Option<Instant> {
        self.next_turn
    }

    pub fn count_paced_turn(&mut self, now: Instant) {
        // Paying one debt at a time halves the pace at worst, so newcomers cannot stop it.
        let steps = 1 + self.debt.min(1);
        self.debt = self.debt.saturating_sub(1);
        let earliest = now.checked_sub(BURST).unwrap_or(now);
        self.next_turn = Some(self.next_turn.map_or(earliest, |next| next.max(earliest)) + STEP * steps);
    }

    pub fn count_urgent_turn(&mut self, now: Instant) {
        let is_busy = self.next_turn.is_some_and(|next| next + STEP > now);
        self.debt = (self.debt + u32::from(is_busy)).min(MAX_DEBT);
    }

    /// The least time from one turn's start to the next. Over all watchers, size divided by this
    /// adds up to the limit; the square root makes the sum of their delays the smallest.
    fn period(&self, record: Record) -> Duration {
        Duration::try_from_secs_f64(record.weight as f64 * self.total_weight as f64 / BYTES_PER_SECOND)
            .unwrap_or_default()
    }

    /// `room` is how many watchers can hold a connection at once.
    pub fn slice(&self, record: Record, room: usize) -> Duration {
        let wanted = match self.watchers.checked_sub(room) {
            // So long that all others are resting meanwhile.
            Some(others @ 1..) => GAP.mul_f64(room as f64 / others as f64).clamp(SHORTEST_SLICE, LONGEST_SLICE),
            // With a connection for each, waiting at Nomad costs no more than resting here.
            _ => (FIRST_SLICE * 2_u32.pow(record.slices.min(2))).max(self.period(record)),
        };
        wanted.max(STEP * self.watchers.min(room) as u32)
    }

    /// Notes a turn that brought no news, and returns the rest that follows it.
    pub fn rest(&mut self, record: &mut Record, turn: QuietTurn, room: usize) -> Duration {
        self.total_weight = self.total_weight - record.weight + turn.bytes.isqrt();
        *record = Record { weight: turn.bytes.isqrt(), slices: record.slices.saturating_add(turn.was_slice.into()) };
        let gap = if turn.was_slice && self.watchers <= room { Duration::ZERO } else { GAP };
        gap.max(self.period(*record).saturating_sub(turn.lasted))
    }
}

#[derive(Clone, Copy)]
pub struct QuietTurn {
    pub was_slice: bool,
    pub lasted: Duration,
    /// Of the answer, before compression.
    pub bytes: u64,
}
