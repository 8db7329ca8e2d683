//! Which stubs of a family are known to have the job of an allocation that was looked up. Pure.
//!
//! A family can mix two jobs, because a job that is purged and registered again counts its versions
//! anew. Age alone doesn't part them: a plan for the old job can land after the new one was
//! registered. But Nomad works on one plan for a job at a time, so that plan comes before any of
//! the new job's. The stubs between two allocations of one job therefore have that job too.

use std::sync::Arc;

use super::Stub;
use crate::nomad::Allocation;

/// From the oldest to the youngest allocation that was seen to have one job. Ages are Nomad's
/// `CreateIndex`, which the allocations of one plan share.
#[derive(Clone, Default)]
pub struct Span {
    job: u64,
    oldest: u64,
    /// Of the oldest. The new job can take over part of a late plan, which then has a new evaluation.
    evaluation: Arc<str>,
    youngest: u64,
}

impl Span {
    /// `None` for an allocation that a new job has taken over. It is older than that job, and says
    /// nothing of its siblings.
    pub fn of(full: &Allocation) -> Option<Self> {
        let job = full.job.create_index?;
        (job <= full.create_index).then(|| Self::of_plan(job, full.create_index, &full.evaluation))
    }

    pub fn of_plan(job: u64, age: u64, evaluation: &str) -> Self {
        Self {
            job,
            oldest: age,
            evaluation: evaluation.into(),
            youngest: age,
        }
    }

    pub fn covers(&self, stub: &Stub) -> bool {
        self.has(stub.create_index, &stub.evaluation)
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.has(other.oldest, &other.evaluation) && other.youngest <= self.youngest
    }

    fn has(&self, age: u64, evaluation: &str) -> bool {
        if age == self.oldest {
            *self.evaluation == *evaluation
        } else {
            (self.oldest..=self.youngest).contains(&age)
        }
    }

    /// Takes in another span, if that is of the same job.
    pub fn join(&mut self, other: &Self) {
        if other.job != self.job {
            return;
        }
        self.youngest = self.youngest.max(other.youngest);
        if other.oldest < self.oldest {
            self.oldest = other.oldest;
            self.evaluation = other.evaluation.clone();
        }
    }
}
