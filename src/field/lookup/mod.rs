//! From a stub to its volumes. [`Lookups`] is what all responses share, and [`Session`] one
//! response's part.

mod cache;
mod in_flight;
mod plan;
mod planner;
mod sample;
mod session;
mod stub;

use std::sync::Arc;

use strum::VariantNames;
use tokio::time::Instant;

use self::{cache::LookupCache, in_flight::InFlight};
pub use self::{
    session::{Session, Source},
    stub::Stub,
};
use crate::{base::telemetry::METRICS, limit::cache::Cache, nomad::Scope};

const CALLERS_BYTES: u64 = 1 << 20;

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
    cache: LookupCache,
    in_flight: InFlight,
    callers: Cache<Scope, ()>,
}

impl Lookups {
    pub fn new() -> Arc<Self> {
        // A series that appears only with its first count hides that count from a rate.
        for cause in NullCause::VARIANTS {
            METRICS.count_nulls(cause, 0);
        }
        Arc::new(Self {
            cache: LookupCache::new(),
            in_flight: InFlight::default(),
            callers: Cache::new(CALLERS_BYTES),
        })
    }

    /// True once for each set of credentials, and again when its entries in the cache have expired.
    pub fn is_new_caller(&self, scope: Scope) -> bool {
        let is_new = self.callers.get(&scope, Instant::now()).is_none();
        if is_new {
            self.callers.insert(scope, (), 0);
        }
        is_new
    }

    pub fn drop_expired(&self) {
        self.callers.drop_expired();
        self.cache.drop_expired();
        METRICS.cache_bytes.set(self.cache.bytes() as i64);
    }
}
