//! What earlier lookups have shown, kept so that it takes little room for many callers.
//!
//! A proof says that one set of credentials has read one job version, and which allocations have
//! it. Equal groups are kept once for all callers, and are reached only through a proof.

use std::sync::{Arc, Weak};

use quick_cache::Equivalent;
use tokio::time::Instant;

use super::{
    sample::{Sample, Span},
    stub::{Family, Groups, Stub},
};
use crate::{
    limit::cache::{Cache, Interner},
    nomad::{Group, Scope},
};

/// A job version has more than one proof only where the job was purged and registered again, or
/// its oldest allocations are of several evaluations.
const MAX_PROOFS: usize = 8;

#[derive(PartialEq, Eq, Hash)]
struct Key<Text = Box<str>>(Scope, Family<Text>);

impl Equivalent<Key> for Key<&str> {
    fn equivalent(&self, key: &Key) -> bool {
        self.0 == key.0 && self.1 == key.1.borrowed()
    }
}

#[derive(Clone)]
struct Proof {
    span: Span,
    groups: Weak<[Arc<Group>]>,
}

pub struct LookupCache {
    proofs: Cache<Key, Arc<[Proof]>>,
    groups: Interner<[Arc<Group>]>,
}

impl LookupCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            proofs: Cache::new(max_bytes / 8 * 5),
            groups: Interner::new(max_bytes / 8 * 3),
        }
    }

    pub fn groups_of(
        &self,
        scope: Scope,
        stub: &Stub<impl AsRef<str>>,
        now: Instant,
    ) -> Option<Groups> {
        let proofs = self.proofs.get(&Key(scope, stub.family()), now)?;
        proofs
            .iter()
            .find(|proof| proof.span.covers(stub))?
            .groups
            .upgrade()
    }

    /// Widens the sample by what was known of its job.
    pub fn learn(&self, scope: Scope, family: Family<&str>, sample: &mut Sample) {
        let known = self
            .proofs
            .get(&Key(scope, family), Instant::now())
            .unwrap_or_default();
        known.iter().for_each(|proof| sample.span.join(&proof.span));
        let mut proofs = vec![Proof {
            span: sample.span.clone(),
            groups: self.groups.intern(&sample.groups, sample.weight()),
        }];
        let others = known
            .iter()
            .filter(|proof| !sample.span.contains(&proof.span));
        proofs.extend(others.take(MAX_PROOFS - 1).cloned());
        let bytes = family.weight() + size_of_val(&proofs[..]);
        self.proofs
            .insert(Key(scope, family.owned()), proofs.into(), bytes);
    }

    pub fn drop_expired(&self) {
        self.proofs.drop_expired();
        self.groups.drop_expired();
    }

    pub fn bytes(&self) -> u64 {
        self.proofs.bytes() + self.groups.bytes()
    }
}
