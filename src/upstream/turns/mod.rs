//! Gives watchers their turns on one upstream's connections. It sends nothing itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    budget::{Budget, Need, Slot},
    pace::{History, LARGE_ANSWER, Pace, SHORTEST_SLICE, TURNS_PER_SECOND, USUAL_REST},
};
use crate::{
    cache::Cache,
    error::Error,
    limit::{CallerId, Claim, Limiter, Rule},
    route::Probing,
};

/// The limit on turns is a limiter whose permits come back after this time.
const TURN_WINDOW: Duration = Duration::from_millis(200);
const TURNS_PER_WINDOW: u32 = TURNS_PER_SECOND / 5;
/// A first or last turn is never held back, and later turns make room for so many of them.
const MAX_DEBT: u32 = 100;
/// A query that returns within this time after it ended without news goes on with the same watch.
const RETURN_TIME: Duration = Duration::from_secs(2);
/// A probe costs Nomad about a tenth of a large list. At one and a half times as many turns, the
/// news comes sooner and most of the saving remains.
const PROBES_PER_TWO_TURNS: u64 = 3;
/// Where a probe misses some changes until its wait ends, it waits no longer than this.
const BRIEF_PROBE: Duration = Duration::from_millis(500);
/// The wait of a turn that only asks what is there.
const NO_WAIT: Duration = Duration::from_millis(1);
const ADVICE_AFTER: Duration = Duration::from_secs(60);
/// Longer than any slice, so a pause of this length means that watchers have stopped taking turns.
const END_OF_TURNS: Duration = Duration::from_secs(20);
const MEMO_BYTES: u64 = 2 << 20;

pub struct Turns {
    budget: Arc<Budget>,
    pace: Mutex<Pace>,
    rate: Arc<Limiter>,
    debt: AtomicU32,
    /// By target, the size of its last answer without news.
    sizes: Cache<u64, u64>,
    /// By query, when it last ended without news.
    endings: Cache<u64, Instant>,
    /// The first and the latest quiet turn of the present spell.
    spell: Mutex<Option<(Instant, Instant)>>,
    has_advised: AtomicBool,
}

/// What the schedule needs to know of a blocking query.
#[derive(Clone, Copy)]
pub struct Subject {
    pub caller: CallerId,
    /// A hash of what it asks for, without its index and wait.
    pub target: u64,
    pub index: u64,
    pub deadline: Instant,
    pub probing: Probing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    /// At once: it may be behind, or not allowed.
    First,
    /// After its rest.
    Next,
    /// At once, because a probe has seen news.
    ForNews,
    /// Its answer was too large for a short connection.
    ForLargeAnswer,
    /// Its wait is over, or the proxy is stopping.
    Last { is_large: bool },
}

pub struct Turn {
    pub slot: Slot,
    /// How long Nomad may hold it. `None` is for the rest of the caller's wait.
    pub wait: Option<Duration>,
    /// It asks for one entry of the list, only to see the index.
    pub is_probe: bool,
    /// It has not waited, so the caller's own `wait` is still right.
    pub is_prompt: bool,
}

/// One watcher's schedule.
pub struct Schedule {
    turns: Arc<Turns>,
    subject: Subject,
    history: History,
    /// Of its whole answer, before compression. Zero while that is not known.
    size: u64,
    is_returning: bool,
    holds_slice: bool,
    last_start: Instant,
}

impl Turns {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            budget,
            pace: Mutex::default(),
            rate: Limiter::new(TURNS_PER_WINDOW as usize, [Rule::SOLE_WITHOUT_SHARES], "a turn"),
            debt: AtomicU32::new(0),
            sizes: Cache::new(MEMO_BYTES),
            endings: Cache::new(MEMO_BYTES),
            spell: Mutex::new(None),
            has_advised: AtomicBool::new(false),
        })
    }

    pub fn watchers(&self) -> usize {
        self.pace.lock().watchers
    }

    pub fn schedule(self: &Arc<Self>, subject: Subject) -> Schedule {
        let now = Instant::now();
        let ending = self.endings.get(&subject.query(), now);
        self.pace.lock().watchers += 1;
        let mut schedule = Schedule {
            turns: self.clone(),
            subject,
            history: History::default(),
            size: 0,
            is_returning: ending.is_some_and(|ending| now - ending < RETURN_TIME),
            holds_slice: false,
            last_start: now,
        };
        schedule.recall_size();
        if schedule.is_returning {
            schedule.set_cost(false);
        }
        schedule
    }

    fn is_crowded(&self) -> bool {
        self.watchers() > self.budget.room_for_watchers()
    }

    async fn wait_for_rate(&self, caller: CallerId) {
        let permit = self.rate.wait(Claim::of(1, caller)).await;
        // Paying one debt at a time halves the pace at worst, so newcomers cannot stop it.
        let pays_debt = self.debt.fetch_update(Relaxed, Relaxed, |debt| debt.checked_sub(1)).is_ok();
        let window = if pays_debt { 2 * TURN_WINDOW } else { TURN_WINDOW };
        tokio::spawn(async move {
            sleep(window).await;
            drop(permit);
        });
    }

    fn count_urgent_turn(&self, caller: CallerId) {
        if !self.rate.has_room(Claim::of(1, caller)) {
            _ = self.debt.fetch_update(Relaxed, Relaxed, |debt| Some(MAX_DEBT.min(debt + 1)));
        }
    }

    /// True once: when watchers have first taken turns for a minute.
    fn is_time_for_advice(&self, now: Instant) -> bool {
        let mut spell = self.spell.lock();
        let start = spell.filter(|&(_, latest)| now - latest < END_OF_TURNS).map_or(now, |(start, _)| start);
        *spell = Some((start, now));
        now - start >= ADVICE_AFTER && !self.has_advised.swap(true, Relaxed)
    }
}

impl Subject {
    fn query(&self) -> u64 {
        self.target ^ self.caller.rotate_left(32) ^ self.index
    }
}

impl Schedule {
    /// Only a last turn can fail: any other waits until it is dropped.
    pub async fn turn(&mut self, timing: Timing) -> Result<Turn, Error> {
        let turns = self.turns.clone();
        let (budget, caller) = (&turns.budget, self.subject.caller);
        // With a short wait, each return would cost Nomad a first turn beyond all limits.
        let is_paced = timing == Timing::Next || (timing == Timing::First && self.is_returning && turns.is_crowded());
        if is_paced {
            self.rest().await;
        } else {
            turns.count_urgent_turn(caller);
        }
        let brief = |slot| (slot, Some(NO_WAIT));
        let (slot, wait) = match timing {
            Timing::Last { is_large: true } => brief(budget.take(Need::Transfer, caller).await?),
            Timing::Last { is_large: false } => brief(budget.take_for_glance(caller).await?),
            Timing::ForLargeAnswer => brief(budget.wait_for_transfer(caller).await),
            _ => match self.try_hold(timing, is_paced) {
                Some(held) => held,
                None if is_paced => (budget.wait_for_glance(caller).await, Some(SHORTEST_SLICE)),
                None => brief(budget.wait_for_glance(caller).await),
            },
        };
        self.holds_slice = slot.is_long() && wait != Some(NO_WAIT);
        self.last_start = Instant::now();
        self.recall_size();
        let is_probe = matches!(timing, Timing::First | Timing::Next) && self.may_probe(wait);
        Ok(Turn { is_prompt: timing == Timing::First && !is_paced && slot.is_long(), slot, wait, is_probe })
    }

    /// A long connection and its wait, if one is free and this turn may have it.
    fn try_hold(&self, timing: Timing, is_paced: bool) -> Option<(Slot, Option<Duration>)> {
        let (budget, caller) = (&self.turns.budget, self.subject.caller);
        if timing == Timing::First
            && self.turns.watchers() <= budget.limits.as_sent
            && let Some(slot) = budget.try_take_as_sent(caller)
        {
            return Some((slot, None));
        }
        // In a crowd, an urgent turn would take the connection of one that has waited.
        if !is_paced && self.turns.is_crowded() {
            return None;
        }
        let slot = budget.try_take_for_slice(caller)?;
        let room = budget.room_for_watchers();
        let pace = self.turns.pace.lock();
        let slice = pace.slice(self.history, room);
        // The last slice goes to the deadline, unless a whole period remains for another.
        let is_last =
            pace.watchers <= room && Instant::now() + slice + pace.period(self.history) >= self.subject.deadline;
        Some((slot, if is_last { None } else { Some(slice) }))
    }

    async fn rest(&self) {
        // With a connection for each watcher, one slice follows the other.
        if self.holds_slice && !self.turns.is_crowded() {
            return;
        }
        let period = self.turns.pace.lock().period(self.history);
        let due = (Instant::now() + USUAL_REST).max(self.last_start + period);
        // The last turn costs Nomad as much as any, so it needs its period too.
        if period > USUAL_REST && due + period > self.subject.deadline {
            std::future::pending::<()>().await;
        }
        sleep_until(due).await;
        self.turns.wait_for_rate(self.subject.caller).await;
    }

    fn may_probe(&self, wait: Option<Duration>) -> bool {
        // A turn that runs to the deadline is the caller's answer.
        let Some(wait) = wait.filter(|&wait| self.last_start + wait < self.subject.deadline) else { return false };
        let hears_in_time = match self.subject.probing {
            Probing::Never => false,
            Probing::Briefly => wait <= BRIEF_PROBE,
            Probing::Always => true,
        };
        hears_in_time && self.size > LARGE_ANSWER
    }

    fn recall_size(&mut self) {
        if self.size == 0 {
            self.size = self.turns.sizes.get(&self.subject.target, Instant::now()).unwrap_or(0);
        }
    }

    fn set_cost(&mut self, was_probe: bool) {
        let cost = if was_probe { self.size * 2 / PROBES_PER_TWO_TURNS } else { self.size };
        self.turns.pace.lock().set_cost(&mut self.history, cost);
    }

    /// After a turn without news. `size` is that of its answer, unless it was a probe.
    pub fn note_quiet_turn(&mut self, size: Option<u64>) {
        if let Some(size) = size.filter(|&size| size != self.size) {
            self.size = size;
            self.turns.sizes.insert(self.subject.target, size, 0);
        }
        self.set_cost(size.is_none());
        self.history.slices = self.history.slices.saturating_add(self.holds_slice.into());
        if self.turns.is_time_for_advice(Instant::now()) {
            tracing::warn!(
                watchers = self.turns.watchers(),
                "blocking queries have taken turns for a minute, which costs Nomad a request for each; to end that, \
                 raise Nomad's limits.http_max_conns_per_client, then --max-upstream-connections"
            );
        }
    }

    /// The wait has ended without news, so the caller will probably ask the same again.
    pub fn note_quiet_ending(&self) {
        if self.size > 0 {
            self.turns.endings.insert(self.subject.query(), Instant::now(), 0);
        }
    }
}

impl Drop for Schedule {
    fn drop(&mut self) {
        self.turns.pace.lock().leave(self.history);
    }
}

#[cfg(test)]
mod tests;
