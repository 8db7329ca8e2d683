//! Reads an [`Inventory`]: every namespace that the token can see, whatever the filters are.
//!
//! A denial leaves the list unread, with a warning. A list that fails for another reason fails the
//! map.

pub mod allocations;
mod evidence;
pub mod history;
pub mod jobs;
mod lists;
mod policies;
pub mod reader;
mod stale_claims;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::lists::Lists;
use super::{
    Mapper, Selection,
    coverage::List,
    document::{Code, Warning},
    inventory::{Inventory, Nodes},
};
use crate::{
    base::error::Error,
    nomad::{Client, JobStub, Namespace, Node, ReadError},
};

const NAMESPACES_AT_ONCE: usize = 4;

/// `None` for a denial.
fn permitted<T>(read: Result<T, ReadError>) -> Result<Option<T>, Error> {
    match read {
        Ok(entries) => Ok(Some(entries)),
        Err(ReadError::Denied(_)) => Ok(None),
        Err(ReadError::NotFound) => Err(Error::BadAnswer(
            "the upstream answers 404 to Nomad's lists; is it Nomad?".into(),
        )),
        Err(ReadError::Failed(error)) => Err(error),
    }
}

impl Mapper {
    pub(super) async fn gather(
        &self,
        client: &Client,
        selection: &Selection,
    ) -> Result<Inventory, Error> {
        // Nodes come first, so that no static volume is younger than the list of jobs that could
        // want it.
        let mut inventory = Inventory {
            nodes: nodes(client).await?,
            is_all_denied: true,
            ..Inventory::default()
        };
        let listed = client.list::<Namespace>("namespaces", &[]).await;
        // A gateway that closes only some routes leaves a map with warnings.
        let gateway_refusal = listed.as_ref().err().and_then(ReadError::gateway_refusal);
        let listed = permitted(listed)?.unwrap_or_default();
        let listed: Vec<&str> = listed
            .iter()
            .map(|namespace| namespace.name.as_str())
            .collect();
        // The selected namespace comes first, so that its rows are made before the limit on rows
        // can be reached.
        let others = listed
            .iter()
            .copied()
            .filter(|name| *name != selection.namespace);
        let names: Vec<&str> = selection
            .one_namespace()
            .into_iter()
            .chain(others)
            .collect();

        let reads: Vec<_> = names.iter().map(|name| lists::read(client, name)).collect();
        let reading = stream::iter(reads)
            .buffered(NAMESPACES_AT_ONCE)
            .try_collect::<Vec<Lists>>();
        let (all_lists, knows_every_namespace) =
            tokio::join!(reading, policies::sees_every_namespace(client));
        inventory.coverage.knows_every_namespace = knows_every_namespace;
        inventory.coverage.has_nodes = inventory.nodes.is_some();
        for (name, lists) in names.iter().zip(all_lists?) {
            if selection.includes(name) {
                inventory.is_all_denied &= lists.is_all_denied();
                inventory.warnings.extend(lists.denials(name));
            }
            // Reads of a namespace that doesn't exist succeed, with empty lists. Nomad lists every
            // namespace where the token may do anything, so an unlisted one with readable, empty
            // lists doesn't exist.
            if !listed.contains(name) && !lists.is_all_denied() && lists.has_no_work() {
                return Err(Error::NotFound(format!(
                    "namespace {name:?} does not exist"
                )));
            }
            self.add_namespace(client, name, lists, &mut inventory)
                .await;
        }
        if inventory.is_all_denied && inventory.nodes.is_none() {
            if let Some(refusal) = gateway_refusal {
                return Err(Error::Gateway(refusal));
            }
            let who = if client.caller.has_token() {
                "this token"
            } else {
                "a caller with no token"
            };
            let namespace = &selection.namespace;
            return Err(Error::Forbidden(format!(
                "permission denied: {who} may read nothing in namespace {namespace:?}"
            )));
        }
        if names.is_empty() {
            let message = "This token has no capability in any namespace; the map needs list-jobs and read-job.";
            inventory
                .warnings
                .push(Warning::new(Code::JobsUnreadable, None, message));
        }
        add_late_nodes(client, &mut inventory).await?;
        self.resolve_allocations(client, selection, &mut inventory)
            .await;
        Ok(inventory)
    }

    async fn add_namespace(
        &self,
        client: &Client,
        namespace: &str,
        lists: Lists,
        inventory: &mut Inventory,
    ) {
        let mut complete = Vec::new();
        if let Some(volumes) = lists.csi {
            inventory.csi.extend(volumes);
            complete.push(List::CsiVolumes);
        }
        if let Some(volumes) = lists.dynamic {
            inventory.dynamic.extend(volumes);
            complete.push(List::HostVolumes);
        }
        if let Some(allocations) = lists.allocations {
            inventory.allocations.extend(allocations);
            complete.push(List::Allocations);
            // The allocations have just proven read-job, so cached jobs may be shown.
            if let Some(stubs) = lists.jobs
                && self.add_jobs(client, namespace, &stubs, inventory).await
            {
                complete.push(List::Jobs);
            }
        }
        inventory.coverage.add_namespace(namespace, complete);
    }

    /// Whether all of them could be read.
    async fn add_jobs(
        &self,
        client: &Client,
        namespace: &str,
        stubs: &[JobStub],
        inventory: &mut Inventory,
    ) -> bool {
        let mut is_complete = true;
        for (stub, job) in stubs
            .iter()
            .zip(jobs::read_all(client, Some(&self.jobs), namespace, stubs).await)
        {
            match job {
                Ok(job) => inventory.jobs.push(job),
                // It was purged after the list was read.
                Err(ReadError::NotFound) => {}
                Err(error) => {
                    is_complete = false;
                    let message = format!(
                        "Job {:?} could not be read: {}.",
                        stub.id,
                        error.cause("read-job")
                    );
                    inventory.warnings.push(Warning::new(
                        Code::JobsUnreadable,
                        Some(namespace),
                        message,
                    ));
                }
            }
        }
        is_complete
    }

    async fn resolve_allocations(
        &self,
        client: &Client,
        selection: &Selection,
        inventory: &mut Inventory,
    ) {
        let selected = selection.allocations(&inventory.allocations);
        let asked_about = inventory
            .allocations
            .iter()
            .filter(|stub| stub.is_live() || selected.contains(&stub.id));
        let (resolved, unresolved) =
            allocations::resolve(client, &self.lookups, asked_about.collect(), true).await;
        (inventory.live, inventory.ended) = resolved
            .into_iter()
            .partition(|resolved| resolved.stub.is_live());
        for stub in unresolved {
            let message = format!(
                "The volumes of some allocations of job {:?} could not be read.",
                stub.job_id
            );
            inventory.warnings.push(Warning::new(
                Code::AllocationsUnreadable,
                Some(&stub.namespace),
                message,
            ));
            if stub.is_live() {
                inventory.coverage.add_unresolved(&stub);
            }
        }
    }
}

/// `None` without node read.
pub async fn nodes(client: &Client) -> Result<Option<Nodes>, Error> {
    let nodes = permitted::<Vec<Node>>(client.list("nodes", &[]).await)?;
    Ok(nodes.map(|nodes| {
        nodes
            .into_iter()
            .map(|node| (node.id.clone(), node))
            .collect()
    }))
}

/// Reads the nodes again if a volume is on an unknown one, so that a node which has only just
/// joined is not called gone.
async fn add_late_nodes(client: &Client, inventory: &mut Inventory) -> Result<(), Error> {
    if let Some(known) = &mut inventory.nodes
        && inventory
            .dynamic
            .iter()
            .any(|volume| !known.contains_key(&volume.node_id))
    {
        for (id, mut node) in nodes(client).await?.unwrap_or_default() {
            // Its static volumes are younger than our lists of jobs, and could look unused.
            node.host_volumes.retain(|_, volume| !volume.id.is_empty());
            known.entry(id).or_insert(node);
        }
    }
    Ok(())
}
