//! From a client to a [`Snapshot`] of every namespace that the token can see, whatever the filters
//! are.
//!
//! Any answer but the one that Nomad is known to give is a [`Gap`]. The map as a whole fails only
//! if nothing could be read, or if Nomad fails on the nodes or on a list that the map is asked for.

pub mod allocations;
mod gaps;
pub mod jobs;
mod lists;
mod policies;
mod snapshot;

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, stream};
use smol_str::SmolStr;

use self::lists::Lists;
pub use self::{
    gaps::{Gap, Gaps, Part, Scope},
    snapshot::{GroupId, JobState, Nodes, ResolvedAllocation, Snapshot, volumes_of},
};
use crate::{
    base::error::Error,
    field::lookup::Lookups,
    nomad::{Client, Namespace, Node, ReadError},
};

const NAMESPACES_AT_ONCE: usize = 4;
const HIDDEN_NAMESPACES: &str = "Namespaces may be hidden from this token, and a job in one could use a host volume. \
    A policy with list-jobs and read-job in namespace \"*\", such as config/map-policy.hcl, settles that.";

/// A client, and what makes its reads cheaper.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub client: &'a Client,
    pub lookups: &'a Arc<Lookups>,
    /// If it is false, every read is fresh.
    pub uses_cache: bool,
}

/// `selected` is the namespace that the map is for, or `None` for all.
pub async fn snapshot(reader: Reader<'_>, selected: Option<&str>) -> Result<Snapshot, Error> {
    let client = reader.client;
    let mut snapshot = Snapshot::default();
    // Nodes come first, so that no static volume is younger than the list of jobs that could want it.
    match nodes(client).await {
        Ok(nodes) => snapshot.nodes = nodes,
        Err(ReadError::Failed(error)) => return Err(error),
        Err(error) => {
            let what = "The nodes, with their static host volumes and their state,";
            snapshot.gaps.add(Gap::of_read(
                Part::Nodes,
                Scope::CLUSTER,
                what,
                "node read",
                &error,
            ));
        }
    }
    let (listed, sees_every_namespace) = tokio::join!(
        client.list::<Namespace>("namespaces", &[]),
        policies::sees_every_namespace(client)
    );
    let is_listed = |name: &str| {
        listed
            .iter()
            .flatten()
            .any(|namespace| namespace.name == name)
    };
    match &listed {
        Err(ReadError::Failed(error)) if selected.is_none() => return Err(error.clone()),
        Err(error) => snapshot.gaps.add(Gap::of_read(
            Part::Namespaces,
            Scope::CLUSTER,
            "The list of namespaces",
            "the right to list them",
            error,
        )),
        // Every cluster has this one.
        Ok(_) if sees_every_namespace && is_listed("default") => {}
        Ok(_) => snapshot.gaps.add(Gap::new(
            Part::HiddenNamespaces,
            Scope::CLUSTER,
            HIDDEN_NAMESPACES,
        )),
    }

    // The selected namespace comes first, so that its volumes are joined before the limit on absent
    // ones can be reached.
    let others = listed
        .iter()
        .flatten()
        .map(|namespace| namespace.name.as_str());
    let names: Vec<&str> = selected
        .into_iter()
        .chain(others.filter(|name| Some(*name) != selected))
        .collect();
    let reads: Vec<_> = names.iter().map(|name| lists::read(client, name)).collect();
    let all_lists: Vec<Lists> = stream::iter(reads)
        .buffered(NAMESPACES_AT_ONCE)
        .collect()
        .await;
    let mut refusal = listed.as_ref().err().cloned();
    snapshot.is_all_denied = true;
    let mut listed_jobs = Vec::new();
    for lists in all_lists {
        let name = lists.namespace;
        let is_selected = selected.is_none_or(|selected| selected == name);
        if let Some(error) = lists
            .failures()
            .find(|error| is_selected || error.is_overload())
        {
            return Err(error.clone());
        }
        if is_selected {
            snapshot.is_all_denied &= lists.are_all_unread();
            refusal = refusal.or(lists.jobs.as_ref().err().cloned());
        }
        // Reads of a namespace that doesn't exist succeed, with empty lists. Nomad lists every
        // namespace where the token may do anything, so an unlisted one with readable, empty lists
        // doesn't exist.
        if listed.is_ok() && !is_listed(name) && !lists.are_all_unread() && lists.have_no_work() {
            return Err(Error::NotFound(format!(
                "namespace {name:?} does not exist"
            )));
        }
        let jobs = lists.add_to(&mut snapshot);
        listed_jobs.extend(jobs.into_iter().map(|stub| (name, stub)));
    }
    if snapshot.is_all_denied && !snapshot.has_nodes() {
        return Err(nothing_readable(client, selected, refusal));
    }
    if names.is_empty() && listed.is_ok() {
        let cause =
            "This token has no capability in any namespace; the map needs list-jobs and read-job.";
        snapshot
            .gaps
            .add(Gap::new(Part::Jobs, Scope::CLUSTER, cause));
    }
    add_late_nodes(client, &mut snapshot).await;
    allocations::add_live(reader, &mut snapshot, |_| true).await;
    jobs::add(reader, &mut snapshot, &listed_jobs).await;
    Ok(snapshot)
}

fn nothing_readable(client: &Client, selected: Option<&str>, refusal: Option<ReadError>) -> Error {
    let who = if client.caller.has_token() {
        "this token"
    } else {
        "a caller with no token"
    };
    match refusal {
        Some(ReadError::Denied(Some(refusal))) => Error::Gateway(refusal),
        Some(ReadError::NotFound(_)) => {
            Error::BadAnswer("the upstream answers 404 to Nomad's lists; is it Nomad?".into())
        }
        _ => Error::Forbidden(format!(
            "permission denied: {who} may read nothing in namespace {:?}",
            selected.unwrap_or("*")
        )),
    }
}

pub async fn nodes(client: &Client) -> Result<Nodes, ReadError> {
    let nodes: Vec<Node> = client.list("nodes", &[]).await?;
    Ok(nodes
        .into_iter()
        .map(|node| (node.id.clone(), node))
        .collect())
}

/// Reads the nodes again if a volume is on an unknown one, so that a node which has only just
/// joined is not called gone.
async fn add_late_nodes(client: &Client, snapshot: &mut Snapshot) {
    let of_volumes = snapshot.dynamic.iter().map(|volume| &volume.node_id);
    let unknown: BTreeSet<SmolStr> = of_volumes
        .filter(|id| snapshot.is_gone(id))
        .cloned()
        .collect();
    if unknown.is_empty() {
        return;
    }
    match nodes(client).await {
        Ok(nodes) => {
            for (id, mut node) in nodes {
                // Its static volumes are younger than our lists of jobs, and could look unused.
                node.host_volumes.retain(|_, volume| !volume.id.is_empty());
                snapshot.nodes.entry(id).or_insert(node);
            }
        }
        Err(error) => {
            for id in unknown {
                snapshot.gaps.add(Gap::of_read(
                    Part::Nodes,
                    Scope::node(&id),
                    &format!("Node {id}"),
                    "node read",
                    &error,
                ));
            }
        }
    }
}
