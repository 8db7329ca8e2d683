//! The jobs that earlier reads have shown, kept so that they take little room for many callers.
//!
//! A proof says that one set of credentials has read one state of a job, and which allocations have
//! it. Equal jobs are kept once for all callers, and are reached only through a proof.

use std::sync::{Arc, Weak};

use super::{Family, Span};
use crate::{
    base::telemetry::METRICS,
    limit::cache::Cache,
    nomad::{Job, Scope},
};

/// A job version has more than one proof only where the job was purged and registered again, or
/// its oldest allocations are of several evaluations.
const MAX_PROOFS: usize = 8;

pub type Key = (Scope, Family);
type Proof = (Span, Weak<Job>);

pub struct JobCache {
    proofs: Cache<Key, Arc<[Proof]>>,
    jobs: Cache<Arc<Job>, Arc<Job>>,
}

impl JobCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            proofs: Cache::new(max_bytes / 8 * 5),
            jobs: Cache::new(max_bytes / 8 * 3),
        }
    }

    pub fn get(&self, key: &Key, is_wanted: impl Fn(&Span) -> bool) -> Option<Arc<Job>> {
        let proofs = self.proofs.get(key)?;
        let (_, job) = proofs.iter().find(|(span, _)| is_wanted(span))?;
        job.upgrade()
    }

    /// Returns the span, widened by what was known of its job.
    pub fn learn(&self, key: Key, mut span: Span, job: &Arc<Job>) -> Span {
        let known = self.proofs.get(&key).unwrap_or_default();
        known.iter().for_each(|(other, _)| span.join(other));
        let mut proofs = vec![(span.clone(), self.jobs.intern(job, job.weight()))];
        let others = known.iter().filter(|(other, _)| !span.contains(other));
        proofs.extend(others.take(MAX_PROOFS - 1).cloned());
        let bytes = size_of::<Key>() + key.1.id.len() + size_of_val(&proofs[..]);
        self.proofs.insert(key, proofs.into(), bytes);
        self.report_size();
        span
    }

    pub fn drop_expired(&self) {
        self.proofs.drop_expired();
        self.jobs.drop_expired();
        self.report_size();
    }

    fn report_size(&self) {
        let bytes = self.proofs.bytes() + self.jobs.bytes();
        METRICS.cache_bytes.set(bytes as i64);
    }
}
