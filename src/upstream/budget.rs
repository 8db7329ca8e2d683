//! Shares out the connections that Nomad allows one address. All of the budget's numbers are here.
//!
//! The figures in the comments are for the default cap of 90.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    error::Error,
    limit::{CallerId, Claim, Limiter, Permit, Rule, USUAL_HELD_PER_FREE, Use},
    telemetry::{Load, METRICS},
};

/// Ten below Nomad's default, for connections that it has not yet seen close and for other clients.
pub const DEFAULT_CAP: usize = 90;
/// A watcher, a short request and a lookup.
pub const MIN_CAP: usize = 3;
/// Far above any number of file descriptors.
pub const MAX_CAP: usize = 1_000_000;

const SHORTAGE: &str = "a connection to Nomad; Nomad is slow, or --max-upstream-connections is too low for this load";

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The proxy's own health check.
    Check,
    /// A read that a response waits for, perhaps while it holds a connection itself.
    Lookup,
    Short,
    /// An upload or an answer that is large enough to wait for its caller.
    Transfer,
    /// An answer without an end.
    Stream,
    /// A blocking query that Nomad may hold.
    Watch,
}

const CHECK: Use = Need::Check as Use;
const LOOKUP: Use = Need::Lookup as Use;
const SHORT: Use = Need::Short as Use;
const TRANSFER: Use = Need::Transfer as Use;
const STREAM: Use = Need::Stream as Use;
const LONG: &[Use] = &[TRANSFER, STREAM, Need::Watch as Use];

#[derive(Clone, Copy)]
pub struct Limits {
    /// 90.
    cap: usize,
    /// 1 where there are several upstreams, so that no load keeps a check from running.
    for_checks: usize,
    /// 10 are closed to long uses, so that no crowd of slow readers stops a short request.
    never_long: usize,
    /// 4 of those are for short requests alone, and as many for lookups. A lookup waits for no other
    /// connection, so a full house cannot deadlock.
    reserved: usize,
    /// 80 are open to long uses.
    long: usize,
    /// 78 of those are open to what may not end for minutes, which leaves two for large answers.
    endless: usize,
    /// 76 are open to one caller's streams.
    endless_per_caller: usize,
    /// 72 are open to watchers, so that a stream or a large answer need not wait for a turn's end.
    watchers: usize,
    /// 20 watchers go as they were sent. Nomad holds such a query for minutes after its caller has left.
    pub as_sent: usize,
    /// After 20 connections were lost to cut downloads, no more are risked.
    max_lost: usize,
}

impl Limits {
    fn new(cap: usize, is_checked: bool) -> Self {
        let cap = cap.clamp(MIN_CAP, MAX_CAP);
        let for_checks = usize::from(is_checked && cap > MIN_CAP);
        let never_long = cap.div_ceil(9).max(2);
        let long = cap - for_checks - never_long;
        Self {
            cap,
            for_checks,
            never_long,
            reserved: (never_long * 2 / 5).max(1),
            long,
            endless: long - long / 40,
            endless_per_caller: long - long / 20,
            watchers: long - long / 10,
            as_sent: long / 4,
            max_lost: long.div_ceil(4),
        }
    }

    /// In the order of [`Need`].
    fn rules(&self) -> [Rule; 6] {
        let rule =
            |counted, limit| Rule { counted, limit, reserved: 0, max_held_per_free: USUAL_HELD_PER_FREE, allowance: 1 };
        [
            Rule { reserved: self.for_checks, ..rule(&[CHECK], self.cap) },
            Rule { reserved: self.reserved, ..rule(&[LOOKUP], self.cap) },
            // A caller that has its share of downloads may still make a few short requests.
            Rule { reserved: self.reserved, allowance: self.reserved, ..rule(&[SHORT, TRANSFER, STREAM], self.cap) },
            rule(LONG, self.long),
            Rule { allowance: self.endless_per_caller, ..rule(LONG, self.long) },
            // A watcher's turn ends within seconds, so it needs no share.
            Rule { allowance: usize::MAX, ..rule(LONG, self.watchers) },
        ]
    }
}

pub struct Budget {
    pub limits: Limits,
    pub is_capped: bool,
    connections: Arc<Limiter>,
    /// Streams, and queries as they were sent. Waiting for one of them to end is no use.
    endless: Arc<Limiter>,
    /// Watchers' turns on short connections. It keeps a crowd out of the queue of short requests.
    glances: Arc<Limiter>,
    /// Those that Nomad still counts for downloads that were cut.
    lost: Mutex<Vec<Permit>>,
}

/// The right to one connection.
pub struct Slot {
    connection: Permit,
    /// That of the narrower limit which it also counts against.
    narrower: Option<Permit>,
}

fn claim(need: Need, caller: CallerId) -> Claim {
    Claim { usage: need as Use, caller, amount: 1 }
}

impl Slot {
    pub fn is_long(&self) -> bool {
        LONG.contains(&self.connection.claim().usage)
    }
}

impl Budget {
    /// A cap of zero or [`MAX_CAP`] is none.
    pub fn new(cap: usize, is_checked: bool) -> Self {
        let limits = Limits::new(if cap == 0 { MAX_CAP } else { cap }, is_checked);
        Self {
            limits,
            is_capped: limits.cap < MAX_CAP,
            connections: Limiter::new(limits.cap, limits.rules(), SHORTAGE),
            endless: Limiter::new(
                limits.endless,
                [Rule { allowance: limits.endless_per_caller, ..Rule::SOLE }],
                SHORTAGE,
            ),
            glances: Limiter::new(limits.never_long, [Rule::SOLE_WITHOUT_SHARES], SHORTAGE),
            lost: Mutex::default(),
        }
    }

    pub fn has_room(&self, need: Need, caller: CallerId) -> bool {
        self.connections.has_room(claim(need, caller))
            && (need != Need::Stream || self.endless.has_room(Claim::of(1, caller)))
    }

    pub async fn take(&self, need: Need, caller: CallerId) -> Result<Slot, Error> {
        let mut narrower = None;
        if need == Need::Stream {
            narrower = Some(self.endless.try_acquire(Claim::of(1, caller)).ok_or_else(|| {
                METRICS.watchers_refused.inc();
                Error::TooManyStreams(self.limits.endless)
            })?);
        }
        Ok(Slot { connection: self.connections.acquire(claim(need, caller)).await?, narrower })
    }

    /// Whether the slot is now long, for a transfer or a stream, so that it may stay for any time.
    pub fn try_lengthen(&self, slot: &mut Slot, need: Need) -> bool {
        if slot.is_long() {
            return true;
        }
        let caller = slot.connection.claim().caller;
        let mut narrower = None;
        if need == Need::Stream {
            let Some(permit) = self.endless.try_acquire(Claim::of(1, caller)) else { return false };
            narrower = Some(permit);
        }
        let has_changed = slot.connection.try_change(claim(need, caller));
        if has_changed {
            slot.narrower = narrower;
        }
        has_changed
    }

    /// For a query that Nomad may hold for its whole wait.
    pub fn try_take_as_sent(&self, caller: CallerId) -> Option<Slot> {
        if self.connections.used(LONG) >= self.limits.as_sent {
            return None;
        }
        let narrower = Some(self.endless.try_acquire(Claim::of(1, caller))?);
        Some(Slot { narrower, ..self.try_take_for_slice(caller)? })
    }

    /// For a turn that Nomad may hold for some seconds.
    pub fn try_take_for_slice(&self, caller: CallerId) -> Option<Slot> {
        Some(Slot { connection: self.connections.try_acquire(claim(Need::Watch, caller))?, narrower: None })
    }

    /// For a turn that hardly waits.
    pub async fn wait_for_glance(&self, caller: CallerId) -> Slot {
        let narrower = Some(self.glances.wait(Claim::of(1, caller)).await);
        Slot { connection: self.connections.wait(claim(Need::Short, caller)).await, narrower }
    }

    /// For a watcher whose answer is large.
    pub async fn wait_for_transfer(&self, caller: CallerId) -> Slot {
        Slot { connection: self.connections.wait(claim(Need::Transfer, caller)).await, narrower: None }
    }

    /// For a watcher's last turn, which has no deadline left but the queue's.
    pub async fn take_for_glance(&self, caller: CallerId) -> Result<Slot, Error> {
        let narrower = Some(self.glances.acquire(Claim::of(1, caller)).await?);
        Ok(Slot { narrower, ..self.take(Need::Short, caller).await? })
    }

    /// How many watchers can hold a connection at once.
    pub fn room_for_watchers(&self) -> usize {
        self.limits.watchers.saturating_sub(self.connections.used(&[TRANSFER, STREAM]))
    }

    /// Counts a slot for as long as the agent runs. Returns how many are lost.
    pub fn lose(&self, slot: Slot) -> usize {
        let mut lost = self.lost.lock();
        lost.push(slot.connection);
        lost.len()
    }

    pub fn lost(&self) -> usize {
        self.lost.lock().len()
    }

    pub fn refuses_downloads(&self) -> bool {
        self.lost() >= self.limits.max_lost
    }

    /// The agent has restarted.
    pub fn regain_lost(&self) {
        self.lost.lock().clear();
    }

    pub fn add_load(&self, load: &mut Load) {
        load.long += self.connections.used(LONG);
        load.short += self.connections.used(&[SHORT]);
        load.lookup += self.connections.used(&[LOOKUP, CHECK]);
        load.lost += self.lost();
        if self.is_capped {
            load.limit += self.limits.cap;
            load.long_limit += self.limits.long;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Takes slots until none comes at once, for so many callers in turn.
    fn fill(budget: &Budget, need: Need, callers: u64) -> Vec<Slot> {
        (0..).map_while(|number| budget.take(need, number % callers).now_or_never()?.ok()).collect()
    }

    fn counts<const N: usize>(budget: &Budget, needs: [Need; N], callers: u64) -> [usize; N] {
        needs.map(|need| fill(budget, need, callers)).each_ref().map(Vec::len)
    }

    #[tokio::test]
    async fn every_use_has_room_of_its_own() {
        for (cap, expected) in [(90, [80, 6, 4]), (3, [1, 1, 1]), (10, [8, 1, 1])] {
            for order in [[Need::Transfer, Need::Short, Need::Lookup], [Need::Transfer, Need::Lookup, Need::Short]] {
                assert_eq!(counts(&Budget::new(cap, false), order, 100), expected);
            }
        }
        assert_eq!(counts(&Budget::new(90, true), [Need::Short, Need::Lookup, Need::Check], 100), [85, 4, 1]);
        assert_eq!(counts(&Budget::new(90, false), [Need::Watch, Need::Stream], 1), [72, 8]);
    }

    #[tokio::test]
    async fn one_caller_leaves_room_for_the_next() {
        for (need, beyond) in [(Need::Stream, 1), (Need::Transfer, 0)] {
            let budget = Budget::new(90, false);
            let held = [need, Need::Transfer, Need::Short].map(|need| fill(&budget, need, 1));
            assert_eq!(held.each_ref().map(Vec::len), [76, beyond, 5 - beyond]);
            assert!([Need::Stream, Need::Transfer, Need::Short].into_iter().all(|need| budget.has_room(need, 1)));
        }
    }

    #[tokio::test]
    async fn streams_and_queries_as_sent_leave_room_for_large_answers() {
        let budget = Budget::new(90, false);
        let as_sent: Vec<Slot> = std::iter::from_fn(|| budget.try_take_as_sent(0)).collect();
        let streams = fill(&budget, Need::Stream, 100);
        assert_eq!([as_sent.len(), streams.len(), fill(&budget, Need::Transfer, 100).len()], [20, 58, 2]);
        assert!(matches!(budget.take(Need::Stream, 0).await, Err(Error::TooManyStreams(78))));
    }

    #[test]
    fn every_cap_has_room_for_every_need() {
        for cap in MIN_CAP..200 {
            for is_checked in [false, true] {
                let budget = Budget::new(cap, is_checked);
                let needs = [Need::Check, Need::Lookup, Need::Short, Need::Transfer, Need::Stream, Need::Watch];
                assert!(needs.into_iter().all(|need| budget.has_room(need, 0)), "{cap} {is_checked}");
            }
        }
    }
}
