//! Shares out the connections that Nomad allows one address.
//!
//! Long-lived uses have a limit of their own. Beyond it, some slots are open only to short requests
//! and some only to lookups. A lookup never waits for anything while it holds a slot, so a full
//! house cannot deadlock.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    error::Error,
    telemetry::{Class, METRICS},
};

/// One for each class.
pub const MIN_CAP: usize = 3;
/// Far above any number of file descriptors.
pub const MAX_CAP: usize = 1_000_000;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Budget {
    long_limit: usize,
    long: Semaphore,
    not_lookups: Semaphore,
    not_short: Semaphore,
    total: Semaphore,
}

/// The right to one connection.
pub struct Slot {
    /// `None` where there is no cap.
    budget: Option<Arc<Budget>>,
    pub class: Class,
}

impl Budget {
    /// A cap of 90 gives long-lived uses 80, and keeps 4 for short requests and 4 for lookups.
    pub fn new(cap: usize) -> Arc<Self> {
        let cap = cap.clamp(MIN_CAP, MAX_CAP);
        let reserved = cap.div_ceil(9).max(2);
        let kept = (reserved * 2 / 5).max(1);
        let long_limit = cap - reserved;
        METRICS.connection_limit.inc_by(cap as i64);
        METRICS.long_limit.inc_by(long_limit as i64);
        Arc::new(Self {
            long_limit,
            long: Semaphore::new(long_limit),
            not_lookups: Semaphore::new(cap - kept),
            not_short: Semaphore::new(cap - kept),
            total: Semaphore::new(cap),
        })
    }

    /// The limits that a class counts against, narrowest first.
    fn limits(&self, class: Class) -> [Option<&Semaphore>; 4] {
        [
            (class == Class::Long).then_some(&self.long),
            (class != Class::Lookup).then_some(&self.not_lookups),
            (class != Class::Short).then_some(&self.not_short),
            Some(&self.total),
        ]
    }

    pub fn has_room(&self, class: Class) -> bool {
        self.limits(class).into_iter().flatten().all(|limit| limit.available_permits() > 0)
    }

    async fn take(&self, class: Class) -> Result<(), Error> {
        let [long, shared @ ..] = self.limits(class);
        // A watcher would wait minutes for another to leave, so it is refused at once.
        let long = long.map(Semaphore::try_acquire).transpose().map_err(|_| {
            METRICS.watchers_refused.inc();
            Error::TooManyWatchers(self.long_limit)
        })?;
        let mut permits = [None, None, None, long];
        let mut deadline = None;
        for (permit, limit) in permits.iter_mut().zip(shared) {
            let Some(limit) = limit else { continue };
            *permit = Some(match limit.try_acquire() {
                Ok(permit) => permit,
                Err(_) => {
                    let deadline = *deadline.get_or_insert_with(|| tokio::time::Instant::now() + QUEUE_TIMEOUT);
                    Box::pin(queue(limit, deadline)).await?
                }
            });
        }
        // The slot gives them back.
        permits.into_iter().flatten().for_each(SemaphorePermit::forget);
        Ok(())
    }
}

async fn queue(limit: &Semaphore, deadline: tokio::time::Instant) -> Result<SemaphorePermit<'_>, Error> {
    struct Queued;
    impl Drop for Queued {
        fn drop(&mut self) {
            METRICS.queued.dec();
        }
    }
    METRICS.queued.inc();
    let _queued = Queued;
    tokio::time::timeout_at(deadline, limit.acquire()).await.ok().and_then(Result::ok).ok_or_else(|| {
        METRICS.queue_timeouts.inc();
        Error::QueueTimeout(QUEUE_TIMEOUT.as_secs())
    })
}

impl Slot {
    pub async fn take(budget: Option<&Arc<Budget>>, class: Class) -> Result<Self, Error> {
        if let Some(budget) = budget {
            budget.take(class).await?;
        }
        METRICS.connections(class).inc();
        Ok(Self { budget: budget.cloned(), class })
    }

    pub fn is_capped(&self) -> bool {
        self.budget.is_some()
    }

    /// Whether more than a quarter of the long-lived share is taken, this slot included.
    pub fn is_scarce(&self) -> bool {
        self.budget
            .as_ref()
            .is_some_and(|budget| budget.long_limit - budget.long.available_permits() > budget.long_limit / 4)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        METRICS.connections(self.class).dec();
        if let Some(budget) = &self.budget {
            budget.limits(self.class).into_iter().flatten().rev().for_each(|limit| limit.add_permits(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take_all(budget: &Arc<Budget>, class: Class) -> Vec<Slot> {
        std::iter::from_fn(|| Slot::take(Some(budget), class).now_or_never()?.ok()).collect()
    }

    #[tokio::test]
    async fn every_class_has_room_of_its_own() {
        for (cap, expected) in [(90, [80, 6, 4]), (3, [1, 1, 1]), (10, [8, 1, 1])] {
            let budget = Budget::new(cap);
            for order in [[Class::Long, Class::Short, Class::Lookup], [Class::Long, Class::Lookup, Class::Short]] {
                let slots = order.map(|class| take_all(&budget, class));
                assert_eq!(slots.each_ref().map(Vec::len), expected);
            }
        }
    }

    #[tokio::test]
    async fn the_twenty_first_watcher_finds_slots_scarce() {
        let budget = Budget::new(90);
        let mut slots = take_all(&budget, Class::Long);
        slots.truncate(21);
        assert!(slots[0].is_scarce());
        slots.pop();
        assert!(!slots[0].is_scarce());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_queues_for_thirty_seconds() {
        let budget = Budget::new(3);
        let _taken = take_all(&budget, Class::Short);
        let start = tokio::time::Instant::now();
        let error = Slot::take(Some(&budget), Class::Short).await.err().unwrap();
        assert_eq!((error.status().as_u16(), start.elapsed().as_secs()), (503, 30));
    }
}
