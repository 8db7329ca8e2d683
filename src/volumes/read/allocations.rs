//! Reads allocations and the volumes that they use, for the map and the guard.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    field::lookup::{Lookups, Session, Source, Stub},
    nomad::{AllocationStub, Client, ReadError},
    volumes::inventory::ResolvedAllocation,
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

/// Returns the allocations whose task groups could be read, and those whose could not.
pub async fn resolve(
    client: &Client,
    lookups: &Arc<Lookups>,
    allocations: Vec<&Arc<AllocationStub>>,
    use_cache: bool,
) -> (Vec<ResolvedAllocation>, Vec<Arc<AllocationStub>>) {
    let mut session = Session::new(lookups.clone(), client.clone(), Source::Document, use_cache);
    let now = Instant::now();
    let mut resolved = Vec::with_capacity(allocations.len());
    let mut unknown = Vec::new();
    let mut unresolved = Vec::new();
    for stub in allocations {
        let listed = Stub::listed(stub);
        match session
            .known(&listed, now)
            .and_then(|groups| listed.group_in(groups))
        {
            Some(group) => resolved.push(ResolvedAllocation {
                stub: stub.clone(),
                group: group.clone(),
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
            // This includes one that Nomad no longer has: its task can outlive a purge, and a
            // replacement would not be in our list.
            Err(_) => unresolved.push(stub),
        }
    }
    (resolved, unresolved)
}
