//! From a stub to its volumes. [`Lookups`] is what all responses share, and [`Session`] one
//! response's part.

mod cache;
mod in_flight;
mod plan;
mod planner;
mod session;
mod span;
mod stub;

use std::sync::Arc;

use strum::VariantNames;

use self::{cache::JobCache, in_flight::InFlight};
pub use self::{
    session::Session,
    span::Span,
    stub::{Family, Revision, Stub},
};
use crate::{base::telemetry::METRICS, limit::memory::Memory};

/// Why an allocation's field is `null`.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum NullCause {
    Denied,
    Gone,
    Failed,
    TimedOut,
    Malformed,
}

pub struct Lookups {
    pub cache: JobCache,
    in_flight: InFlight,
}

impl Lookups {
    pub fn new(memory: &Memory) -> Arc<Self> {
        // A series that appears only with its first count hides that count from a rate.
        for cause in NullCause::VARIANTS {
            METRICS.count_nulls(cause, 0);
        }
        Arc::new(Self {
            cache: JobCache::new(memory.for_caches),
            in_flight: InFlight::default(),
        })
    }
}
