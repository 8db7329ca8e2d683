//! From a stub to its volumes. [`Lookups`] is what all responses share, and [`Session`] one response's part.

mod flight;
mod knowledge;
mod plan;
mod planner;
mod session;
mod stub;

use std::sync::Arc;

use self::{flight::Flights, knowledge::Knowledge};
pub use self::{
    session::{Session, Source},
    stub::Stub,
};
use crate::telemetry::METRICS;

/// Why an allocation's field is `null`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NullCause {
    Denied,
    Gone,
    Failed,
    TimedOut,
    Malformed,
}

impl NullCause {
    const ALL: [Self; 5] = [Self::Denied, Self::Gone, Self::Failed, Self::TimedOut, Self::Malformed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Denied => "denied",
            Self::Gone => "gone",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Malformed => "malformed",
        }
    }
}

pub struct Lookups {
    knowledge: Knowledge,
    flights: Flights,
}

impl Lookups {
    pub fn new() -> Arc<Self> {
        // A series that appears only with its first count hides that count from a rate.
        NullCause::ALL.into_iter().for_each(|cause| METRICS.count_nulls(cause.name(), 0));
        Arc::new(Self { knowledge: Knowledge::new(), flights: Flights::default() })
    }

    pub fn drop_expired(&self) {
        self.knowledge.drop_expired();
        METRICS.cache_bytes.set(self.knowledge.bytes() as i64);
    }
}
