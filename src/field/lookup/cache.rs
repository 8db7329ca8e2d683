//! What earlier lookups have shown, kept so that it takes little room for many callers.
//!
//! A proof says that one set of credentials has read one job version, and which allocations have
//! it. Equal groups are kept once for all callers, and are reached only through a proof.

use std::{
    ops::RangeInclusive,
    sync::{Arc, Weak},
};

use quick_cache::Equivalent;
use tokio::time::Instant;

use super::stub::{Family, Sample, Stub};
use crate::{
    limit::cache::{Cache, Interner},
    nomad::{Group, Scope},
};

const PROOF_BYTES: u64 = 40 << 20;
const GROUP_BYTES: u64 = 24 << 20;
/// A job version has more than one proof only where the job was purged and registered again.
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
    covers: RangeInclusive<u64>,
    groups: Weak<[Arc<Group>]>,
}

pub struct LookupCache {
    proofs: Cache<Key, Arc<[Proof]>>,
    groups: Interner<[Arc<Group>]>,
}

impl LookupCache {
    pub fn new() -> Self {
        Self {
            proofs: Cache::new(PROOF_BYTES),
            groups: Interner::new(GROUP_BYTES),
        }
    }

    pub fn sample_for(
        &self,
        scope: Scope,
        stub: &Stub<impl AsRef<str>>,
        now: Instant,
    ) -> Option<Sample> {
        let proofs = self.proofs.get(&Key(scope, stub.family()), now)?;
        let proof = proofs
            .iter()
            .find(|proof| proof.covers.contains(&stub.create_index))?;
        Some(Sample {
            covers: proof.covers.clone(),
            groups: proof.groups.upgrade()?,
        })
    }

    pub fn learn(&self, scope: Scope, family: Family<&str>, sample: &Sample) {
        let groups = self.groups.intern(&sample.groups, sample.weight());
        let mut proofs = vec![Proof {
            covers: sample.covers.clone(),
            groups,
        }];
        if let Some(known) = self.proofs.get(&Key(scope, family), Instant::now()) {
            // A younger sibling with the same job covers all that an older one did.
            let is_covered = |proof: &Proof| {
                sample.covers.contains(proof.covers.start())
                    && sample.covers.contains(proof.covers.end())
            };
            proofs.extend(
                known
                    .iter()
                    .filter(|proof| !is_covered(proof))
                    .take(MAX_PROOFS - 1)
                    .cloned(),
            );
        }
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
