//! Gives watchers their turns on one upstream's connections. It sends nothing itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    budget::{Budget, ConnectionPermit, Purpose},
    pace::{History, LARGE_ANSWER, Pace, SHORTEST_SLICE, TURNS_PER_SECOND, USUAL_REST},
};
use crate::{
    base::error::Error,
    limit::{CallerId, Limiter, PermitRequest, Rule, cache::Cache},
    wire::route::Probing,
};

/// The limit on turns is a limiter whose permits come back after this time.
const TURN_WINDOW: Duration = Duration::from_millis(1000 / WINDOWS_PER_SECOND as u64);
const WINDOWS_PER_SECOND: u32 = 5;
const TURNS_PER_WINDOW: u32 = TURNS_PER_SECOND / WINDOWS_PER_SECOND;
/// First and last turns are never held back. Those beyond the limit are a debt, up to this many,
/// which slows later turns.
const MAX_DEBT: u32 = 100;
/// A query that is sent again within this time after it ended without news counts as the same
/// watcher.
const RETURN_TIME: Duration = Duration::from_secs(2);
/// A probe costs Nomad about a tenth of a large list. Probing 1.5 times as often as whole lists
/// would be read brings news sooner, and still keeps most of that saving.
const PROBES_PER_TWO_TURNS: u64 = 3;
/// Where a probe misses some changes until its wait ends, it waits no longer than this.
const BRIEF_PROBE: Duration = Duration::from_millis(500);
/// The wait of a poll, which is a turn that only asks for the present state.
const NO_WAIT: Duration = Duration::from_millis(1);
const ADVICE_AFTER: Duration = Duration::from_secs(60);
/// Longer than any slice, so a pause of this length means that watchers have stopped taking turns.
const END_OF_TURNS: Duration = Duration::from_secs(20);
const CACHE_BYTES: u64 = 2 << 20;

pub struct Turns {
    budget: Arc<Budget>,
    pace: Mutex<Pace>,
    rate: Arc<Limiter>,
    debt: AtomicU32,
    /// By target, the size of its last answer without news.
    sizes: Cache<u64, u64>,
    /// By query, when it last ended without news.
    endings: Cache<u64, Instant>,
    /// When the current period of turn-taking began, and its latest turn without news.
    busy_period: Mutex<Option<(Instant, Instant)>>,
    has_advised: AtomicBool,
}

/// What the schedule needs to know of a blocking query.
#[derive(Clone, Copy)]
pub struct QueryInfo {
    pub caller: CallerId,
    /// A hash of what it asks for, without its index and wait.
    pub target: u64,
    pub index: u64,
    pub deadline: Instant,
    pub probing: Probing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TurnKind {
    /// At once, because there may be news already, or the query may be refused.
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

/// One request to Nomad for a watcher.
#[derive(Clone, Copy)]
pub struct Turn {
    pub kind: TurnKind,
    /// How long Nomad may hold it.
    pub wait: Duration,
    /// Its wait ends before the caller's does.
    ends_early: bool,
    /// It asks for one entry of the list, only to see the index.
    pub is_probe: bool,
    /// It is the first turn, began at once and may take the whole wait, so the caller's own `wait`
    /// is still right.
    pub may_go_as_sent: bool,
}

/// One watcher's schedule.
pub struct Schedule {
    turns: Arc<Turns>,
    info: QueryInfo,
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
            rate: Limiter::new(
                TURNS_PER_WINDOW as usize,
                [Rule::ONE_PURPOSE_WITHOUT_SHARES],
                "a turn",
            ),
            debt: AtomicU32::new(0),
            sizes: Cache::new(CACHE_BYTES),
            endings: Cache::new(CACHE_BYTES),
            busy_period: Mutex::new(None),
            has_advised: AtomicBool::new(false),
        })
    }

    pub fn watchers(&self) -> usize {
        self.pace.lock().watchers
    }

    pub fn schedule(self: &Arc<Self>, info: QueryInfo) -> Schedule {
        let now = Instant::now();
        let ending = self.endings.get(&info.query(), now);
        self.pace.lock().watchers += 1;
        let mut schedule = Schedule {
            turns: self.clone(),
            info,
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
        let permit = self.rate.wait(PermitRequest::of(1, caller)).await;
        // Each turn pays at most one debt, so a flood of new watchers can halve the pace but not
        // stop it.
        let pays_debt = self
            .debt
            .fetch_update(Relaxed, Relaxed, |debt| debt.checked_sub(1))
            .is_ok();
        let window = if pays_debt {
            2 * TURN_WINDOW
        } else {
            TURN_WINDOW
        };
        tokio::spawn(async move {
            sleep(window).await;
            drop(permit);
        });
    }

    fn count_urgent_turn(&self, caller: CallerId) {
        if !self.rate.has_room(PermitRequest::of(1, caller)) {
            _ = self
                .debt
                .fetch_update(Relaxed, Relaxed, |debt| Some(MAX_DEBT.min(debt + 1)));
        }
    }

    /// True once: when watchers have first taken turns for a minute.
    fn is_time_for_advice(&self, now: Instant) -> bool {
        let mut busy_period = self.busy_period.lock();
        let start = busy_period
            .filter(|&(_, latest)| now - latest < END_OF_TURNS)
            .map_or(now, |(start, _)| start);
        *busy_period = Some((start, now));
        now - start >= ADVICE_AFTER && !self.has_advised.swap(true, Relaxed)
    }
}

impl QueryInfo {
    fn query(&self) -> u64 {
        self.target ^ self.caller.rotate_left(32) ^ self.index
    }
}

impl Schedule {
    /// Waits for a turn. If the caller's wait ends first, it gets its last turn instead, and only
    /// that can fail.
    pub async fn turn(&mut self, mut kind: TurnKind) -> Result<(ConnectionPermit, Turn), Error> {
        if !matches!(kind, TurnKind::Last { .. }) {
            if let Ok(turn) = timeout_at(self.info.deadline, self.wait_for_turn(kind)).await {
                return turn;
            }
            kind = TurnKind::Last {
                is_large: kind == TurnKind::ForLargeAnswer,
            };
        }
        self.wait_for_turn(kind).await
    }

    /// The next turn's kind, or `None` if this turn's answer is the caller's.
    pub fn after_answer(&self, turn: Turn, has_news: bool, is_ok: bool) -> Option<TurnKind> {
        // An answer that comes early without news is from a route that doesn't block.
        let is_quiet = turn.ends_early && !has_news && self.last_start.elapsed() >= turn.wait;
        if turn.is_probe {
            return Some(if is_quiet && is_ok {
                TurnKind::Next
            } else {
                TurnKind::ForNews
            });
        }
        if !self.is_last(turn) {
            return is_quiet.then_some(TurnKind::Next);
        }
        if !has_news && self.size > 0 {
            // The caller will probably ask the same again, and that query is then paced from its
            // start.
            self.turns
                .endings
                .insert(self.info.query(), Instant::now(), 0);
        }
        None
    }

    /// The next turn's kind, when this turn's answer is too large for its connection.
    pub fn after_large_answer(&self, turn: Turn) -> TurnKind {
        if self.is_last(turn) {
            TurnKind::Last { is_large: true }
        } else {
            TurnKind::ForLargeAnswer
        }
    }

    fn is_last(&self, turn: Turn) -> bool {
        matches!(turn.kind, TurnKind::Last { .. }) || Instant::now() >= self.info.deadline
    }

    async fn wait_for_turn(&mut self, kind: TurnKind) -> Result<(ConnectionPermit, Turn), Error> {
        let turns = self.turns.clone();
        let budget = &turns.budget;
        let caller = self.info.caller;
        // A caller with a short `wait` sends many first turns. They are paced too, or they would
        // escape the limits.
        let is_paced = kind == TurnKind::Next
            || (kind == TurnKind::First && self.is_returning && turns.is_crowded());
        if is_paced {
            self.rest().await;
        } else {
            turns.count_urgent_turn(caller);
        }
        let poll = |permit| (permit, Some(NO_WAIT));
        let (permit, wait) = match kind {
            TurnKind::Last { is_large: true } => {
                poll(budget.take(Purpose::Transfer, caller).await?)
            }
            TurnKind::Last { is_large: false } => poll(budget.take_for_poll(caller).await?),
            TurnKind::ForLargeAnswer => poll(budget.wait_for_transfer(caller).await),
            _ => match self.try_hold(kind, is_paced) {
                Some(held) => held,
                None if is_paced => (budget.wait_for_poll(caller).await, Some(SHORTEST_SLICE)),
                None => poll(budget.wait_for_poll(caller).await),
            },
        };
        self.holds_slice = permit.is_long() && wait != Some(NO_WAIT);
        self.last_start = Instant::now();
        self.recall_size();
        let remaining = self
            .info
            .deadline
            .saturating_duration_since(self.last_start);
        // Nomad is told whole milliseconds.
        let slice = wait
            .filter(|&wait| wait < remaining)
            .map(|wait| Duration::from_millis(wait.as_millis() as u64));
        let turn = Turn {
            kind,
            wait: slice.unwrap_or(remaining),
            ends_early: slice.is_some(),
            is_probe: matches!(kind, TurnKind::First | TurnKind::Next)
                && slice.is_some_and(|slice| self.may_probe(slice)),
            may_go_as_sent: kind == TurnKind::First
                && !is_paced
                && permit.is_long()
                && slice.is_none(),
        };
        Ok((permit, turn))
    }

    /// A long connection and its wait, if one is free and this turn may have it. A wait of `None`
    /// lasts until the caller's deadline.
    fn try_hold(
        &self,
        kind: TurnKind,
        is_paced: bool,
    ) -> Option<(ConnectionPermit, Option<Duration>)> {
        let budget = &self.turns.budget;
        let caller = self.info.caller;
        if kind == TurnKind::First
            && self.turns.watchers() <= budget.limits.as_sent
            && let Some(permit) = budget.try_take_as_sent(caller)
        {
            return Some((permit, None));
        }
        // In a crowd, an urgent turn would take the connection of one that has waited.
        if !is_paced && self.turns.is_crowded() {
            return None;
        }
        let permit = budget.try_take_for_slice(caller)?;
        let room = budget.room_for_watchers();
        let pace = self.turns.pace.lock();
        let slice = pace.slice(self.history, room);
        // The last slice goes to the deadline, unless a whole period remains for another.
        let is_last = pace.watchers <= room
            && Instant::now() + slice + pace.period(self.history) >= self.info.deadline;
        Some((permit, if is_last { None } else { Some(slice) }))
    }

    async fn rest(&self) {
        // With a connection for each watcher, one slice follows the other.
        if self.holds_slice && !self.turns.is_crowded() {
            return;
        }
        let period = self.turns.pace.lock().period(self.history);
        let due = (Instant::now() + USUAL_REST).max(self.last_start + period);
        // The last turn costs Nomad as much as any. If no whole period would be left before it,
        // this turn is skipped.
        if period > USUAL_REST && due + period > self.info.deadline {
            std::future::pending::<()>().await;
        }
        sleep_until(due).await;
        self.turns.wait_for_rate(self.info.caller).await;
    }

    fn may_probe(&self, wait: Duration) -> bool {
        let hears_in_time = match self.info.probing {
            Probing::Never => false,
            Probing::Briefly => wait <= BRIEF_PROBE,
            Probing::Always => true,
        };
        hears_in_time && self.size > LARGE_ANSWER
    }

    fn recall_size(&mut self) {
        if self.size == 0 {
            self.size = self
                .turns
                .sizes
                .get(&self.info.target, Instant::now())
                .unwrap_or(0);
        }
    }

    fn set_cost(&mut self, was_probe: bool) {
        let cost = if was_probe {
            self.size * 2 / PROBES_PER_TWO_TURNS
        } else {
            self.size
        };
        self.turns.pace.lock().set_cost(&mut self.history, cost);
    }

    /// After a turn without news, whose answer had this size.
    pub fn note_quiet_turn(&mut self, turn: Turn, size: u64) {
        if !turn.is_probe && size != self.size {
            self.size = size;
            self.turns.sizes.insert(self.info.target, size, 0);
        }
        self.set_cost(turn.is_probe);
        self.history.slices = self.history.slices.saturating_add(self.holds_slice.into());
        if self.turns.is_time_for_advice(Instant::now()) {
            tracing::warn!(
                watchers = self.turns.watchers(),
                "blocking queries have taken turns for a minute, which costs Nomad a request for each; to end that, \
                 raise Nomad's limits.http_max_conns_per_client, then --max-upstream-connections"
            );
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
