//! Reads allocations and the volumes that they use, for the map and the guard.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use smol_str::SmolStr;

use super::{Gap, Part, Reader, ResolvedAllocation, Scope, Snapshot};
use crate::{
    field::lookup::{NullCause, Session, Stub},
    nomad::{AllocationStub, Client, ReadError},
};

/// `filter` only saves bytes, so callers check what comes back themselves.
pub async fn list(
    client: &Client,
    namespace: &str,
    filter: Option<&str>,
) -> Result<Vec<Arc<AllocationStub>>, ReadError> {
    let mut parameters = vec![("namespace", namespace), ("task_states", "false")];
    parameters.extend(filter.map(|filter| ("filter", filter)));
    client.list("allocations", &parameters).await
}

/// Resolves those of the snapshot's live allocations that matter, or adds a gap.
pub async fn add_live(
    reader: Reader<'_>,
    snapshot: &mut Snapshot,
    matters: impl Fn(&AllocationStub) -> bool,
) {
    let live = snapshot
        .allocations
        .iter()
        .filter(|stub| stub.is_live() && matters(stub));
    let (live, unread) = resolve(reader, live.collect()).await;
    snapshot.live = live;
    let gaps: BTreeSet<Gap> = unread.iter().map(|stub| gap(stub)).collect();
    gaps.into_iter().for_each(|gap| snapshot.gaps.add(gap));
}

/// Returns the allocations whose task groups could be read, and those whose could not. One that
/// Nomad has removed meanwhile is in neither.
pub async fn resolve(
    reader: Reader<'_>,
    allocations: Vec<&Arc<AllocationStub>>,
) -> (Vec<ResolvedAllocation>, Vec<Arc<AllocationStub>>) {
    let mut session = Session::new(
        reader.lookups.clone(),
        reader.client.clone(),
        reader.uses_cache,
    );
    let stubs: Vec<Stub> = allocations.iter().map(|stub| Stub::listed(stub)).collect();
    let outcomes = session.resolve(&stubs).await;
    let mut resolved = Vec::new();
    let mut unresolved = Vec::new();
    let mut not_found = Vec::new();
    for (stub, outcome) in allocations.into_iter().cloned().zip(outcomes) {
        match outcome.map(|job| (job.group(&stub.task_group).cloned(), job)) {
            Ok((Some(group), job)) => resolved.push(ResolvedAllocation { stub, group, job }),
            Err(NullCause::Gone) => not_found.push(stub),
            _ => unresolved.push(stub),
        }
    }
    unresolved.extend(still_listed(reader.client, not_found).await);
    (resolved, unresolved)
}

/// A 404 may be a gateway's. Listing again tells.
async fn still_listed(
    client: &Client,
    mut stubs: Vec<Arc<AllocationStub>>,
) -> Vec<Arc<AllocationStub>> {
    let namespaces: BTreeSet<SmolStr> = stubs.iter().map(|stub| stub.namespace.clone()).collect();
    for namespace in namespaces {
        if let Ok(listed) = list(client, &namespace, None).await {
            let ids: HashSet<&SmolStr> = listed.iter().map(|stub| &stub.id).collect();
            stubs.retain(|stub| stub.namespace != namespace || ids.contains(&stub.id));
        }
    }
    stubs
}

/// For an allocation whose task group could not be read.
pub fn gap(stub: &AllocationStub) -> Gap {
    let scope = Scope {
        node: Some(stub.node_id.clone()),
        ..Scope::job(&stub.namespace, &stub.job_id)
    };
    let cause = format!(
        "The volumes of some allocations of job {:?} could not be read.",
        stub.job_id
    );
    Gap::new(Part::Allocations, scope, cause)
}
