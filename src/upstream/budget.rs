//! Shares out the connections that Nomad allows one address. All of the budget's numbers are here,
//! and the figures in the comments are for the default cap of 90.

use std::sync::Arc;

use crate::{
    base::error::Error,
    limit::{self, CallerId, Limit, Limiter},
};

/// Ten below Nomad's default, for the health check, for connections that it has not yet seen close,
/// and for other clients.
pub const DEFAULT_CAP: usize = 90;
/// Enough for one watcher, one short request and one lookup.
pub const MIN_CAP: usize = 3;
/// Far above any number of file descriptors.
pub const MAX_CAP: usize = 1_000_000;

const SHORTAGE: &str =
    "a connection to Nomad; Nomad is slow, or --max-upstream-connections is too low for this load";

pub type Permit = limit::Permit<Use>;

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// A read that a response waits for, perhaps while it holds a connection itself.
    Own,
    Short,
    /// A watcher's turn that hardly waits.
    Poll,
    /// An upload or an answer that is large enough to wait for its caller.
    Transfer,
    /// An answer without an end.
    Stream,
    /// A watcher's turn that Nomad holds for some seconds.
    Hold,
    /// One that Nomad holds for the caller's whole wait, even after the caller has left.
    WholeHold,
    /// One that Nomad has refused.
    Parked,
}

use Use::*;

pub const ALL: &[Use] = &[Own, Short, Poll, Transfer, Stream, Hold, WholeHold, Parked];
/// Those that a caller can keep open.
const LONG: &[Use] = &[Transfer, Stream, Hold, WholeHold, Parked];

impl limit::Use for Use {
    fn number(self) -> usize {
        self as usize
    }
}

impl Use {
    pub fn is_long(self) -> bool {
        LONG.contains(&self)
    }
}

pub struct Budget {
    pub limiter: Arc<Limiter<Use>>,
    /// Zero without a cap, as is the part of it that may be long.
    pub cap: usize,
    pub long: usize,
}

impl Budget {
    /// A cap of zero or [`MAX_CAP`] is none.
    pub fn new(cap: usize) -> Self {
        let cap = if cap == 0 { MAX_CAP } else { cap.max(MIN_CAP) };
        // 10 are never long, so that no crowd of slow readers stops a short request.
        let never_long = cap.div_ceil(9).max(2);
        let long = cap - never_long;
        // 4 of those are for our own reads, without which a list could deadlock. So many again are
        // for callers, and half of them are closed to polls.
        let reserve = (never_long * 2 / 5).max(1);
        // 78 may be endless, which leaves two for large answers.
        let streams = (long - (long / 40).max(1)).max(1);
        let beside_all_long = |of, most| Limit {
            counting: LONG,
            ..Limit::on(of, most).refusing(Error::TooManyStreams(streams))
        };
        let limits = vec![
            // 68 and 5, of which one caller gets 64 and 4. A large answer never waits for their end.
            beside_all_long(&[Hold], long - long * 3 / 20),
            beside_all_long(&[WholeHold], long / 16),
            Limit::on(&[Stream, WholeHold], streams).refusing(Error::TooManyStreams(streams)),
            // Their number sets the pace at which quiet watchers ask Nomad.
            Limit::on(&[Poll], (cap / 11).clamp(1, 8)),
            Limit::on(LONG, long),
            Limit::on(
                &[Poll, Transfer, Stream, Hold, WholeHold, Parked],
                cap - reserve - reserve / 2,
            ),
            Limit::on(
                &[Short, Poll, Transfer, Stream, Hold, WholeHold, Parked],
                cap - reserve,
            ),
            Limit::on(
                &[Own, Transfer, Stream, Hold, WholeHold, Parked],
                cap - reserve,
            ),
            Limit::on(ALL, cap),
        ];
        let (cap, long) = if cap < MAX_CAP { (cap, long) } else { (0, 0) };
        Self {
            limiter: Limiter::new(limits, 16, SHORTAGE),
            cap,
            long,
        }
    }

    /// A poll queues for as long as its watcher waits. Streams and holds are refused where their
    /// limit is reached.
    pub async fn take(&self, usage: Use, caller: CallerId) -> Result<Permit, Error> {
        if usage == Poll {
            return Ok(self.limiter.wait(usage, caller, 1).await);
        }
        self.limiter.take(usage, caller, 1).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes permits of each use until none comes at once, for so many callers in turn.
    fn counts<const N: usize>(cap: usize, uses: [Use; N], callers: u64) -> [usize; N] {
        let budget = Budget::new(cap);
        let fill = |usage: Use| -> Vec<Permit> {
            (0..)
                .map_while(|number| budget.limiter.try_take(usage, number % callers, 1).ok())
                .collect()
        };
        uses.map(fill).each_ref().map(Vec::len)
    }

    #[test]
    fn every_use_has_room_of_its_own() {
        for (cap, expected) in [(90, [80, 6, 4]), (3, [1, 1, 1]), (10, [8, 1, 1])] {
            assert_eq!(counts(cap, [Transfer, Short, Own], 100), expected);
            assert_eq!(counts(cap, [Transfer, Own, Short], 100), expected);
        }
        assert_eq!(
            counts(90, [WholeHold, Stream, Transfer, Poll, Short], 100),
            [5, 73, 2, 4, 2]
        );
    }

    #[test]
    fn one_caller_leaves_room_for_the_next() {
        assert_eq!(counts(90, [WholeHold, Hold, Poll], 1), [4, 60, 7]);
        for cap in 5..200 {
            let budget = Budget::new(cap);
            let _streams: Vec<_> =
                std::iter::from_fn(|| budget.limiter.try_take(Stream, 1, 1).ok()).collect();
            for usage in [Stream, Transfer, Short, Poll, Own] {
                assert!(budget.limiter.has_room(usage, 2, 1), "{cap} {usage:?}");
            }
        }
    }
}
