//! Reads allocations and the volumes that they use, for the map and the guard.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{
    lookup::{Lookups, Session, Source, Stub},
    nomad::{AllocationStub, Client, ReadError},
    volumes::inventory::Placed,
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

/// Those with their groups, and those whose groups could not be read.
pub async fn resolve(
    client: &Client,
    lookups: &Arc<Lookups>,
    allocations: Vec<&Arc<AllocationStub>>,
    use_cache: bool,
) -> (Vec<Placed>, Vec<Arc<AllocationStub>>) {
    let (mut session, now) =
        (Session::new(lookups.clone(), client.clone(), Source::Document, use_cache), Instant::now());
    let (mut placed, mut unknown, mut unresolved) = (Vec::with_capacity(allocations.len()), Vec::new(), Vec::new());
    for stub in allocations {
        let listed = Stub::listed(stub);
        match session.known(&listed, now).and_then(|groups| listed.group_in(groups)) {
            Some(group) => placed.push(Placed { stub: stub.clone(), group: group.clone() }),
            None => unknown.push(stub.clone()),
        }
    }
    let stubs: Vec<Stub> = unknown.iter().map(|stub| Stub::listed(stub).into_owned()).collect();
    for (stub, outcome) in unknown.into_iter().zip(session.resolve(&stubs).await) {
        match outcome {
            Ok(group) => placed.push(Placed { stub, group }),
            // Also one that is gone: its task outlives a purge, and its replacement is not in our list.
            Err(_) => unresolved.push(stub),
        }
    }
    (placed, unresolved)
}
