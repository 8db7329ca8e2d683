//! What other namespaces mean for the map of one: they can use its host volumes, and explain a
//! missing one. Nomad's wildcard lists may be silently partial, so they only ever add.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use super::{allocations, jobs, permitted};
use crate::{
    error::Error,
    nomad::{AllocationStub, Client, CsiVolumeStub, DynamicHostVolume, JobStub, ReadError},
    resolve::split_index,
    volumes::{
        document::{Code, Kind, Warning},
        inventory::Inventory,
    },
};

pub async fn look(client: &Client, namespace: &str, inventory: &mut Inventory) -> Result<(), Error> {
    let elsewhere = format!("Namespace != {namespace:?}");
    let mut others = static_neighbours(client, namespace, &elsewhere, inventory).await?;

    // Before Nomad 2.0.4, a job with a sticky volume can mount another namespace's dynamic one.
    let nodes: HashSet<&str> = inventory.dynamic.iter().map(|volume| volume.node_id.as_str()).collect();
    if !nodes.is_empty() {
        let all = permitted(allocations::list(client, "*", Some(&elsewhere)).await)?.into_iter().flatten();
        others.extend(all.filter(|stub| nodes.contains(stub.node_id.as_str())));
    }
    let mut seen = HashSet::new();
    inventory
        .allocations
        .extend(others.into_iter().filter(|stub| stub.namespace != namespace && seen.insert(stub.id.clone())));

    let csi = client.list::<CsiVolumeStub>("volumes", &[("type", "csi"), ("namespace", "*")]).await;
    inventory.csi.extend(csi.into_iter().flatten().filter(|volume| volume.namespace != namespace));
    let dynamic = client.list::<DynamicHostVolume>("volumes", &[("type", "host"), ("namespace", "*")]).await;
    inventory.dynamic.extend(dynamic.into_iter().flatten().filter(|volume| volume.namespace != namespace));
    Ok(())
}

/// Adds the jobs that ask for a static host volume which could read `unused` here, and returns the
/// allocations that go with them.
async fn static_neighbours(
    client: &Client,
    namespace: &str,
    elsewhere: &str,
    inventory: &mut Inventory,
) -> Result<Vec<Arc<AllocationStub>>, Error> {
    let tests: Vec<String> = sources_with_leftovers(inventory)
        .into_iter()
        .map(|source| format!("v.Source == {source:?} or {:?} in v.Source", format!("{source}[")))
        .collect();
    if tests.is_empty() {
        return Ok(Vec::new());
    }
    let asks = format!("TaskGroups as g {{ any g.Volumes as _, v {{ {} }} }}", tests.join(" or "));

    let mut by_namespace: BTreeMap<String, Vec<JobStub>> = BTreeMap::new();
    for stub in narrowed::<JobStub>(client, "jobs", &format!("{elsewhere} and (any {asks})")).await? {
        by_namespace.entry(stub.namespace.clone()).or_default().push(stub);
    }
    by_namespace.remove(namespace);
    let mut of_jobs = String::new();
    for (other, stubs) in &by_namespace {
        // Listing them proves no right to read them, so the cache stays out.
        for (stub, job) in stubs.iter().zip(jobs::read_all(client, None, other, stubs).await) {
            match job {
                Ok(demand) => inventory.jobs.push(demand),
                Err(ReadError::NotFound) => {}
                Err(error) => {
                    inventory.has_unread_neighbours = true;
                    let message = format!(
                        "Job {:?} in namespace {other:?} may want the same static host volumes, and could not be read: {}.",
                        stub.id,
                        error.cause("read-job")
                    );
                    inventory.warnings.push(Warning::new(Code::HostVolumesUnreadable, Some(other), message));
                }
            }
            of_jobs += &format!(" or JobID == {:?}", stub.id);
        }
    }
    narrowed(client, "allocations", &format!("{elsewhere} and ((any Job.{asks}){of_jobs})")).await
}

fn sources_with_leftovers(inventory: &Inventory) -> BTreeSet<String> {
    let volumes = inventory.each_node().flat_map(|node| &node.host_volumes).filter(|(_, volume)| volume.id.is_empty());
    let existing: HashSet<&str> = volumes.flat_map(|(name, _)| [name.as_str(), split_index(name).0]).collect();
    let per_alloc =
        inventory.jobs.iter().flat_map(|demand| demand.requests()).filter(|(.., request)| request.per_alloc);
    let given_up = inventory.replaced.iter().flat_map(|demand| demand.requests());
    let requests = per_alloc
        .chain(given_up)
        .filter(|(_, kind, request)| *kind == Kind::Host && existing.contains(&*request.source));
    requests.map(|(.., request)| request.source.clone()).collect()
}

/// The filter only saves reads. A Nomad that cannot apply it is asked for everything.
async fn narrowed<T: DeserializeOwned>(client: &Client, list: &str, filter: &str) -> Result<Vec<T>, Error> {
    let parameters = [("namespace", "*"), ("task_states", "false"), ("filter", filter)];
    let read = match client.list(list, &parameters).await {
        Err(ReadError::Failed(_)) => client.list(list, &parameters[..2]).await,
        read => read,
    };
    Ok(permitted(read)?.unwrap_or_default())
}
