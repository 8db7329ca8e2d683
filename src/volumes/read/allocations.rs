//! Reads allocations and the volumes that they use, for the map and the guard.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use smol_str::SmolStr;
use tokio::time::Instant;

use super::{Gap, Part, Reader, ResolvedAllocation, Scope};
use crate::{
    field::lookup::{NullCause, Session, Source, Stub},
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

/// Returns the allocations whose task groups could be read, and those whose could not. One that
/// Nomad has removed meanwhile is in neither.
pub async fn resolve(
    reader: Reader<'_>,
    allocations: Vec<&Arc<AllocationStub>>,
) -> (Vec<ResolvedAllocation>, Vec<Arc<AllocationStub>>) {
    let mut session = Session::new(
        reader.lookups.clone(),
        reader.client.clone(),
        Source::Document,
        reader.cache.is_some(),
    );
    session.jobs = Some(Vec::new());
    let now = Instant::now();
    let mut resolved = Vec::with_capacity(allocations.len());
    let mut unknown = Vec::new();
    let mut unresolved = Vec::new();
    let mut not_found = Vec::new();
    for stub in allocations {
        let listed = Stub::listed(stub);
        match session
            .known(&listed, now)
            .and_then(|groups| listed.group_in(&groups).cloned())
        {
            Some(group) => resolved.push(ResolvedAllocation {
                stub: stub.clone(),
                group,
            }),
            None => unknown.push(stub.clone()),
        }
    }
    let stubs: Vec<Stub> = unknown
        .iter()
        .map(|stub| Stub::listed(stub).into_owned())
        .collect();
    for (stub, outcome) in unknown.into_iter().zip(session.resolve(&stubs).await) {
        match outcome {
            Ok(group) => resolved.push(ResolvedAllocation { stub, group }),
            Err(NullCause::Gone) => not_found.push(stub),
            Err(_) => unresolved.push(stub),
        }
    }
    if let Some((cache, jobs)) = reader.cache.zip(session.jobs) {
        cache.learn(reader.client, jobs);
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
