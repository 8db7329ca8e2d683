//! What earlier lookups have shown, kept so that it takes little room for many callers.
//!
//! A proof says that one set of credentials has read one job version, and which allocations have
//! it. The job's groups are kept once for all callers, under their own hash, and are reached only
//! through a proof.

use std::{ops::RangeInclusive, sync::Arc};

use aws_lc_rs::digest;
use quick_cache::Equivalent;
use tokio::time::Instant;

use super::{
    cache::Cache,
    stub::{Family, Groups, Sample, Stub},
};
use crate::nomad::Scope;

const CACHE_BYTES: u64 = 64 << 20;

type Hash = [u8; 32];

#[derive(PartialEq, Eq, Hash)]
enum Key<Text = Box<str>> {
    Proofs(Scope, Family<Text>),
    Groups(Hash),
}

impl Equivalent<Key> for Key<&str> {
    fn equivalent(&self, key: &Key) -> bool {
        match (self, key) {
            (Self::Proofs(scope, family), Key::Proofs(other_scope, other)) => {
                scope == other_scope && *family == other.borrowed()
            }
            (Self::Groups(hash), Key::Groups(other)) => hash == other,
            _ => false,
        }
    }
}

#[derive(Clone)]
enum Value {
    /// More than one only where a job was purged and registered again.
    Proofs(Arc<[(RangeInclusive<u64>, Hash)]>),
    Groups(Groups),
}

pub struct Knowledge(Cache<Key, Value>);

impl Knowledge {
    pub fn new() -> Self {
        Self(Cache::new(CACHE_BYTES))
    }

    pub fn sample_for(&self, scope: Scope, stub: &Stub<impl AsRef<str>>, now: Instant) -> Option<Sample> {
        let Value::Proofs(proofs) = self.0.get(&Key::Proofs(scope, stub.family()), now)? else { return None };
        let (covers, hash) = proofs.iter().find(|(covered, _)| covered.contains(&stub.create_index))?;
        let Value::Groups(groups) = self.0.get(&Key::<&str>::Groups(*hash), now)? else { return None };
        Some(Sample { covers: covers.clone(), groups })
    }

    pub fn learn(&self, scope: Scope, family: Family<&str>, sample: &Sample) {
        let mut hash = Hash::default();
        hash.copy_from_slice(digest::digest(&digest::SHA256, format!("{:?}", sample.groups).as_bytes()).as_ref());
        self.0.insert(Key::Groups(hash), Value::Groups(sample.groups.clone()), sample.weight());

        let mut proofs = vec![(sample.covers.clone(), hash)];
        if let Some(Value::Proofs(known)) = self.0.get(&Key::Proofs(scope, family), Instant::now()) {
            // A younger sibling with the same job covers all that an older one did.
            let is_outdone = |covered: &RangeInclusive<u64>| {
                sample.covers.contains(covered.start()) && sample.covers.contains(covered.end())
            };
            proofs.extend(known.iter().filter(|(covered, _)| !is_outdone(covered)).take(7).cloned());
        }
        let bytes = family.weight() + size_of_val(&proofs[..]);
        self.0.insert(Key::Proofs(scope, family.owned()), Value::Proofs(proofs.into()), bytes);
    }

    pub fn drop_expired(&self) {
        self.0.drop_expired();
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes()
    }
}
