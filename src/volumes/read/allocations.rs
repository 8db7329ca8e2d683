//! Reads allocations and the volumes that they use, for the map and the guard.

use std::sync::Arc;

use crate::{
    lookup::{Lookups, Session, Stub, Terms},
    nomad::{AllocationStub, Client, ReadError},
    volumes::inventory::Placed,
};

/// `filter` only saves bytes, so callers check what comes back themselves.
pub async fn list(client: &Client, namespace: &str, filter: Option<&str>) -> Result<Vec<AllocationStub>, ReadError> {
    let mut parameters = vec![("namespace", namespace), ("task_states", "false")];
    parameters.extend(filter.map(|filter| ("filter", filter)));
    client.list("allocations", &parameters).await
}

/// Those with their groups, and those whose groups could not be read.
pub async fn resolve<'a>(
    client: &Client,
    lookups: &Arc<Lookups>,
    allocations: impl IntoIterator<Item = &'a AllocationStub>,
    use_cache: bool,
) -> (Vec<Placed>, Vec<AllocationStub>) {
    let allocations: Vec<&AllocationStub> = allocations.into_iter().collect();
    let stubs: Vec<Stub> = allocations.iter().copied().map(Stub::listed).collect();
    let outcomes = Session::new(lookups.clone(), client.clone(), Terms::LIST, use_cache).resolve(&stubs).await;
    let (mut placed, mut unresolved) = (Vec::new(), Vec::new());
    for (stub, outcome) in allocations.into_iter().cloned().zip(outcomes) {
        match outcome {
            Ok(group) => placed.push(Placed { stub, group }),
            // Also one that is gone: its task outlives a purge, and its replacement is not in our list.
            Err(_) => unresolved.push(stub),
        }
    }
    (placed, unresolved)
}
