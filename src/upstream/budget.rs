//! Shares out the connections that Nomad allows one address. All of the budget's numbers are here.
//!
//! Short connections are for requests that end at once. Long ones are for anything that a caller
//! can hold open. The figures in the comments are for the default cap of 90.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    base::{
        error::Error,
        telemetry::{Load, METRICS},
    },
    limit::{CallerId, Limiter, Permit, PermitRequest, Rule, USUAL_HELD_PER_FREE, Use},
};

/// Ten below Nomad's default, for connections that it has not yet seen close and for other clients.
pub const DEFAULT_CAP: usize = 90;
/// Enough for one watcher, one short request and one lookup.
pub const MIN_CAP: usize = 3;
/// Far above any number of file descriptors.
pub const MAX_CAP: usize = 1_000_000;

// How the cap is divided. `Limits` says what each part is for.
const NEVER_LONG_ONE_IN: usize = 9;
const RESERVED_PERCENT_OF_NEVER_LONG: usize = 40;
const AHEAD_ONE_IN: usize = 2;
// These are parts of the long connections.
const CLOSED_TO_ENDLESS_ONE_IN: usize = 40;
const CLOSED_TO_ONE_CALLER_ONE_IN: usize = 20;
const CLOSED_TO_WATCHERS_ONE_IN: usize = 10;
const AS_SENT_ONE_IN: usize = 4;
const MAY_BE_LOST_ONE_IN: usize = 4;

const SHORTAGE: &str =
    "a connection to Nomad; Nomad is slow, or --max-upstream-connections is too low for this load";

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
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

const CHECK: Use = Purpose::Check as Use;
const LOOKUP: Use = Purpose::Lookup as Use;
const SHORT: Use = Purpose::Short as Use;
const TRANSFER: Use = Purpose::Transfer as Use;
const STREAM: Use = Purpose::Stream as Use;
const LONG: &[Use] = &[TRANSFER, STREAM, Purpose::Watch as Use];

#[derive(Clone, Copy)]
pub struct Limits {
    /// 90 in all.
    cap: usize,
    /// 1 where there are several upstreams, so that no load keeps a check from running.
    for_checks: usize,
    /// 10 are closed to long uses, so that no crowd of slow readers stops a short request.
    never_long: usize,
    /// 4 of those are for short requests alone, and 4 for lookups. A list may hold its connection
    /// while it waits for lookups, so without their reserve it could deadlock.
    reserved: usize,
    /// 80 are open to long uses.
    long: usize,
    /// 78 of those are open to what may not end for minutes, which leaves two for large answers.
    endless: usize,
    /// 76 are open to one caller's streams.
    endless_per_caller: usize,
    /// 72 are open to watchers, so that a stream or a large answer need not wait for a turn's end.
    watchers: usize,
    /// 20 watchers go as they were sent. Nomad holds such a query for minutes after its caller has
    /// left.
    pub as_sent: usize,
    /// Connections are opened ahead of their use only while fewer than 45 are open.
    pub ahead: usize,
    /// After 20 connections were lost to cut downloads, no more are risked.
    max_lost: usize,
}

impl Limits {
    fn new(cap: usize, is_checked: bool) -> Self {
        let cap = cap.clamp(MIN_CAP, MAX_CAP);
        let for_checks = usize::from(is_checked && cap > MIN_CAP);
        let never_long = cap.div_ceil(NEVER_LONG_ONE_IN).max(2);
        let long = cap - for_checks - never_long;
        let for_large_answers = (long / CLOSED_TO_ENDLESS_ONE_IN).max(1);
        Self {
            cap,
            for_checks,
            never_long,
            reserved: (never_long * RESERVED_PERCENT_OF_NEVER_LONG / 100).max(1),
            long,
            endless: (long - for_large_answers).max(1),
            endless_per_caller: long - long / CLOSED_TO_ONE_CALLER_ONE_IN,
            watchers: long - long / CLOSED_TO_WATCHERS_ONE_IN,
            as_sent: long / AS_SENT_ONE_IN,
            ahead: cap.min(DEFAULT_CAP) / AHEAD_ONE_IN,
            max_lost: long.div_ceil(MAY_BE_LOST_ONE_IN),
        }
    }

    /// In the order of [`Purpose`].
    fn rules(&self) -> [Rule; 6] {
        let rule = |counted, limit| Rule {
            counted,
            limit,
            reserved: 0,
            max_held_per_free: USUAL_HELD_PER_FREE,
            allowance: 1,
        };
        let check = Rule {
            reserved: self.for_checks,
            ..rule(&[CHECK], self.cap)
        };
        let lookup = Rule {
            reserved: self.reserved,
            ..rule(&[LOOKUP], self.cap)
        };
        // A caller that has its share of downloads may still make a few short requests.
        let short = Rule {
            reserved: self.reserved,
            allowance: self.reserved,
            ..rule(&[SHORT, TRANSFER, STREAM], self.cap)
        };
        let transfer = rule(LONG, self.long);
        let stream = Rule {
            allowance: self.endless_per_caller,
            ..rule(LONG, self.long)
        };
        // A watcher's turn ends within seconds, so it needs no share.
        let watch = Rule {
            allowance: usize::MAX,
            ..rule(LONG, self.watchers)
        };
        [check, lookup, short, transfer, stream, watch]
    }
}

pub struct Budget {
    pub limits: Limits,
    pub is_capped: bool,
    connections: Arc<Limiter>,
    /// Limits streams, and queries that go as they were sent. Nothing queues for it, because they
    /// may not end for minutes.
    endless: Arc<Limiter>,
    /// Limits polls, which are watchers' turns on short connections. Without it, a crowd of
    /// watchers would fill the queue of short requests.
    polls: Arc<Limiter>,
    /// The connections that Nomad still counts for downloads that were cut.
    lost: Mutex<Vec<Permit>>,
}

/// The right to one connection.
pub struct ConnectionPermit {
    connection: Permit,
    /// The permit of `endless` or `polls`, where it counts against one of those too.
    extra: Option<Permit>,
}

fn one_connection(purpose: Purpose, caller: CallerId) -> PermitRequest {
    PermitRequest {
        usage: purpose as Use,
        caller,
        amount: 1,
    }
}

impl ConnectionPermit {
    pub fn is_long(&self) -> bool {
        LONG.contains(&self.connection.request().usage)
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
                [Rule {
                    allowance: limits.endless_per_caller,
                    ..Rule::ONE_PURPOSE
                }],
                SHORTAGE,
            ),
            polls: Limiter::new(
                limits.never_long,
                [Rule::ONE_PURPOSE_WITHOUT_SHARES],
                SHORTAGE,
            ),
            lost: Mutex::default(),
        }
    }

    pub fn has_room(&self, purpose: Purpose, caller: CallerId) -> bool {
        self.connections.has_room(one_connection(purpose, caller))
            && (purpose != Purpose::Stream || self.endless.has_room(PermitRequest::of(1, caller)))
    }

    pub async fn take(
        &self,
        purpose: Purpose,
        caller: CallerId,
    ) -> Result<ConnectionPermit, Error> {
        let mut extra = None;
        if purpose == Purpose::Stream {
            extra = Some(
                self.endless
                    .try_acquire(PermitRequest::of(1, caller))
                    .ok_or_else(|| {
                        METRICS.watchers_refused.inc();
                        Error::TooManyStreams(self.limits.endless)
                    })?,
            );
        }
        Ok(ConnectionPermit {
            connection: self
                .connections
                .acquire(one_connection(purpose, caller))
                .await?,
            extra,
        })
    }

    /// Turns a short connection into a long one, for a transfer or a stream. Returns whether it is
    /// long now.
    pub fn try_make_long(&self, permit: &mut ConnectionPermit, purpose: Purpose) -> bool {
        if permit.is_long() {
            return true;
        }
        let caller = permit.connection.request().caller;
        let mut extra = None;
        if purpose == Purpose::Stream {
            let Some(permit) = self.endless.try_acquire(PermitRequest::of(1, caller)) else {
                return false;
            };
            extra = Some(permit);
        }
        let has_changed = permit
            .connection
            .try_change(one_connection(purpose, caller));
        if has_changed {
            permit.extra = extra;
        }
        has_changed
    }

    /// For a query that Nomad may hold for its whole wait.
    pub fn try_take_as_sent(&self, caller: CallerId) -> Option<ConnectionPermit> {
        if self.connections.used(LONG) >= self.limits.as_sent {
            return None;
        }
        let extra = Some(self.endless.try_acquire(PermitRequest::of(1, caller))?);
        Some(ConnectionPermit {
            extra,
            ..self.try_take_for_slice(caller)?
        })
    }

    /// For a turn that Nomad may hold for some seconds.
    pub fn try_take_for_slice(&self, caller: CallerId) -> Option<ConnectionPermit> {
        Some(ConnectionPermit {
            connection: self
                .connections
                .try_acquire(one_connection(Purpose::Watch, caller))?,
            extra: None,
        })
    }

    /// For opening a connection that no request needs yet, beside so many idle ones.
    pub fn try_take_ahead(&self, caller: CallerId, idle: usize) -> Option<ConnectionPermit> {
        let connection = self
            .connections
            .try_acquire(one_connection(Purpose::Lookup, caller))?;
        let open =
            idle + self.connections.used(&[CHECK, LOOKUP, SHORT]) + self.connections.used(LONG);
        (open <= self.limits.ahead).then_some(ConnectionPermit {
            connection,
            extra: None,
        })
    }

    /// For a turn that hardly waits.
    pub async fn wait_for_poll(&self, caller: CallerId) -> ConnectionPermit {
        let extra = Some(self.polls.wait(PermitRequest::of(1, caller)).await);
        ConnectionPermit {
            connection: self
                .connections
                .wait(one_connection(Purpose::Short, caller))
                .await,
            extra,
        }
    }

    /// For a watcher whose answer is large.
    pub async fn wait_for_transfer(&self, caller: CallerId) -> ConnectionPermit {
        ConnectionPermit {
            connection: self
                .connections
                .wait(one_connection(Purpose::Transfer, caller))
                .await,
            extra: None,
        }
    }

    /// For a watcher's last turn, which has no deadline left but the queue's.
    pub async fn take_for_poll(&self, caller: CallerId) -> Result<ConnectionPermit, Error> {
        let extra = Some(self.polls.acquire(PermitRequest::of(1, caller)).await?);
        Ok(ConnectionPermit {
            extra,
            ..self.take(Purpose::Short, caller).await?
        })
    }

    /// How many watchers can hold a connection at once.
    pub fn room_for_watchers(&self) -> usize {
        self.limits
            .watchers
            .saturating_sub(self.connections.used(&[TRANSFER, STREAM]))
    }

    /// Keeps the permit until the agent restarts. Returns how many are lost.
    pub fn lose(&self, permit: ConnectionPermit) -> usize {
        let mut lost = self.lost.lock();
        lost.push(permit.connection);
        lost.len()
    }

    pub fn lost(&self) -> usize {
        self.lost.lock().len()
    }

    pub fn refuses_downloads(&self) -> bool {
        self.lost() >= self.limits.max_lost
    }

    /// Call this when the agent has restarted.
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
    fn fill(budget: &Budget, purpose: Purpose, callers: u64) -> Vec<ConnectionPermit> {
        (0..)
            .map_while(|number| budget.take(purpose, number % callers).now_or_never()?.ok())
            .collect()
    }

    fn counts<const N: usize>(budget: &Budget, purposes: [Purpose; N], callers: u64) -> [usize; N] {
        purposes
            .map(|purpose| fill(budget, purpose, callers))
            .each_ref()
            .map(Vec::len)
    }

    #[tokio::test]
    async fn every_use_has_room_of_its_own() {
        for (cap, expected) in [(90, [80, 6, 4]), (3, [1, 1, 1]), (10, [8, 1, 1])] {
            for order in [
                [Purpose::Transfer, Purpose::Short, Purpose::Lookup],
                [Purpose::Transfer, Purpose::Lookup, Purpose::Short],
            ] {
                assert_eq!(counts(&Budget::new(cap, false), order, 100), expected);
            }
        }
        assert_eq!(
            counts(
                &Budget::new(90, true),
                [Purpose::Short, Purpose::Lookup, Purpose::Check],
                100
            ),
            [85, 4, 1]
        );
        assert_eq!(
            counts(
                &Budget::new(90, false),
                [Purpose::Watch, Purpose::Stream],
                1
            ),
            [72, 8]
        );
    }

    #[tokio::test]
    async fn one_caller_leaves_room_for_the_next() {
        for (purpose, beyond) in [(Purpose::Stream, 1), (Purpose::Transfer, 0)] {
            let budget = Budget::new(90, false);
            let held = [purpose, Purpose::Transfer, Purpose::Short]
                .map(|purpose| fill(&budget, purpose, 1));
            assert_eq!(held.each_ref().map(Vec::len), [76, beyond, 5 - beyond]);
            assert!(
                [Purpose::Stream, Purpose::Transfer, Purpose::Short]
                    .into_iter()
                    .all(|purpose| budget.has_room(purpose, 1))
            );
        }
    }

    #[tokio::test]
    async fn streams_and_queries_as_sent_leave_room_for_large_answers() {
        let budget = Budget::new(90, false);
        let as_sent: Vec<ConnectionPermit> =
            std::iter::from_fn(|| budget.try_take_as_sent(0)).collect();
        let streams = fill(&budget, Purpose::Stream, 100);
        assert_eq!(
            [
                as_sent.len(),
                streams.len(),
                fill(&budget, Purpose::Transfer, 100).len()
            ],
            [20, 58, 2]
        );
        assert!(matches!(
            budget.take(Purpose::Stream, 0).await,
            Err(Error::TooManyStreams(78))
        ));
    }

    #[tokio::test]
    async fn streams_leave_room_for_a_large_answer_under_a_small_cap_too() {
        for cap in 4..50 {
            let budget = Budget::new(cap, false);
            let _streams = fill(&budget, Purpose::Stream, 1);
            assert!(budget.has_room(Purpose::Transfer, 1), "{cap}");
        }
    }

    #[test]
    fn every_cap_has_room_for_every_need() {
        for cap in MIN_CAP..200 {
            for is_checked in [false, true] {
                let budget = Budget::new(cap, is_checked);
                let purposes = [
                    Purpose::Check,
                    Purpose::Lookup,
                    Purpose::Short,
                    Purpose::Transfer,
                    Purpose::Stream,
                    Purpose::Watch,
                ];
                assert!(
                    purposes
                        .into_iter()
                        .all(|purpose| budget.has_room(purpose, 0)),
                    "{cap} {is_checked}"
                );
            }
        }
    }
}
