//! Reads an [`Inventory`], proving access namespace by namespace.
//!
//! A denial leaves a gap and a warning. A list that fails for another reason fails the map.

pub mod allocations;
mod beyond;
pub mod evidence;
pub mod history;
pub mod jobs;
mod lists;
pub mod models;
mod reach;
mod stale_claims;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::lists::Lists;
use super::{
    Mapper, Selection,
    document::{Code, Warning},
    inventory::{Inventory, Nodes, Sight},
};
use crate::{
    error::Error,
    nomad::{Client, Job, JobStub, Namespace, Node, ReadError},
};

const NAMESPACES_AT_ONCE: usize = 4;

/// `None` for a denial.
fn permitted<T>(read: Result<T, ReadError>) -> Result<Option<T>, Error> {
    match read {
        Ok(entries) => Ok(Some(entries)),
        Err(ReadError::Denied) => Ok(None),
        Err(ReadError::NotFound) => {
            Err(Error::BadAnswer("the upstream answers 404 to Nomad's lists; is it Nomad?".into()))
        }
        Err(ReadError::Failed(error)) => Err(error),
    }
}

impl Mapper {
    pub(super) async fn gather(
        &self,
        client: &Client,
        selection: &Selection,
        proposal: Option<Job>,
    ) -> Result<Inventory, Error> {
        let namespace = selection.namespace.as_str();
        let listed: Vec<Namespace> = permitted(client.list("namespaces", &[]).await)?.unwrap_or_default();
        let mut names: Vec<String> = listed.into_iter().map(|namespace| namespace.name).collect();
        let is_listed = names.iter().any(|name| name == namespace);
        let has_neighbours = names != [namespace];
        if namespace != "*" {
            names = vec![namespace.into()];
        }

        let mut inventory = Inventory { nodes: nodes(client).await?, ..Inventory::default() };
        let reads: Vec<_> = names.iter().map(|name| self.read_namespace(client, name)).collect();
        let reading = stream::iter(reads).buffered(NAMESPACES_AT_ONCE).try_collect::<Vec<Part>>();
        let (parts, sees_every_namespace) = tokio::join!(reading, reach::sees_every_namespace(client));
        let parts = parts?;
        inventory.may_hide_namespaces = !sees_every_namespace;
        inventory.is_blind = !parts.iter().any(|part| part.read_something);
        names.into_iter().zip(parts).for_each(|(name, part)| part.add_to(name, &mut inventory));

        if inventory.is_blind && inventory.nodes.is_none() {
            let who = if client.caller.has_token() { "this token" } else { "a caller with no token" };
            return Err(Error::Forbidden(format!(
                "permission denied: {who} may read nothing in namespace {namespace:?}"
            )));
        }
        if selection.is_drain && inventory.nodes.is_none() {
            let message = "This token lacks node read, so it cannot tell which host volumes a node has.";
            inventory.warnings.push(Warning::new(Code::NodesUnreadable, None, message));
        }
        if inventory.view.is_empty() {
            let message = "This token has no capability in any namespace; the map needs list-jobs and read-job.";
            inventory.warnings.push(Warning::new(Code::JobsUnreadable, None, message));
        }
        if namespace != "*" {
            // Nomad lists every namespace where the token may do anything, and reads of one that
            // doesn't exist succeed, empty.
            if !inventory.is_blind && !is_listed && inventory.jobs.is_empty() && inventory.allocations.is_empty() {
                return Err(Error::NotFound(format!("namespace {namespace:?} does not exist")));
            }
            if let Some((job, id)) = proposal.zip(selection.job.as_deref()) {
                inventory.propose(namespace, id, job);
            }
            if has_neighbours {
                beyond::look(client, namespace, &mut inventory).await?;
            }
        }
        // A node that has joined since its list was read is not gone.
        if let Some(known) = &mut inventory.nodes
            && inventory.dynamic.iter().any(|volume| !known.contains_key(&volume.node_id))
        {
            for (id, mut node) in nodes(client).await?.unwrap_or_default() {
                // Its static volumes are younger than our lists of jobs, and could look unused.
                node.host_volumes.retain(|_, volume| !volume.id.is_empty());
                known.entry(id).or_insert(node);
            }
        }

        let live: Vec<_> = inventory.allocations.iter().filter(|stub| stub.is_live()).collect();
        (inventory.live, inventory.unresolved) = allocations::resolve(client, &self.lookups, live, true).await;
        let named: Vec<_> =
            inventory.allocations.iter().filter(|stub| !stub.is_live() && selection.names_allocation(stub)).collect();
        let (ended, unread) = allocations::resolve(client, &self.lookups, named, true).await;
        inventory.ended = ended;
        for stub in inventory.unresolved.iter().chain(&unread) {
            let message = format!("The volumes of some allocations of job {:?} could not be read.", stub.job_id);
            inventory.warnings.push(Warning::new(Code::AllocationsUnreadable, Some(&stub.namespace), message));
        }
        Ok(inventory)
    }

    async fn read_namespace(&self, client: &Client, namespace: &str) -> Result<Part, Error> {
        let Lists { csi, dynamic, knows_dynamic, jobs: job_stubs, allocations } =
            lists::read(client, namespace).await?;
        let mut part = Part {
            read_something: csi.is_some()
                || job_stubs.is_some()
                || allocations.is_some()
                || (knows_dynamic && dynamic.is_some()),
            sight: Sight {
                jobs: job_stubs.is_some() && allocations.is_some(),
                allocations: allocations.is_some(),
                csi: csi.is_some(),
                dynamic: dynamic.is_some(),
            },
            found: Inventory::default(),
        };
        let lacks = [
            (job_stubs.is_none(), Code::JobsUnreadable, "list-jobs", "which jobs want volumes"),
            (allocations.is_none(), Code::AllocationsUnreadable, "read-job", "who uses or wants volumes"),
            (csi.is_none(), Code::CsiVolumesUnreadable, "csi-list-volume", "which CSI volumes exist"),
            (dynamic.is_none(), Code::HostVolumesUnreadable, "host-volume-read", "which dynamic host volumes exist"),
        ];
        for (_, code, capability, question) in lacks.into_iter().filter(|(is_denied, ..)| *is_denied) {
            let message = format!(
                "This token lacks {capability} in namespace {namespace:?}, so it cannot tell {question} there."
            );
            part.found.warnings.push(Warning::new(code, Some(namespace), message));
        }
        // The allocations have just proven read-job, so cached jobs may be shown.
        if let Some(stubs) = job_stubs.filter(|_| part.sight.jobs) {
            self.read_jobs(client, namespace, &stubs, &mut part).await;
        }
        part.found.csi = csi.unwrap_or_default();
        part.found.dynamic = dynamic.unwrap_or_default();
        part.found.allocations = allocations.unwrap_or_default();
        Ok(part)
    }

    async fn read_jobs(&self, client: &Client, namespace: &str, stubs: &[JobStub], part: &mut Part) {
        for (stub, job) in stubs.iter().zip(jobs::read_all(client, Some(&self.jobs), namespace, stubs).await) {
            match job {
                Ok(demand) => part.found.jobs.push(demand),
                // It was purged after the list was read.
                Err(ReadError::NotFound) => {}
                Err(error) => {
                    part.sight.jobs = false;
                    let message = format!("Job {:?} could not be read: {}.", stub.id, error.cause("read-job"));
                    part.found.warnings.push(Warning::new(Code::JobsUnreadable, Some(namespace), message));
                }
            }
        }
    }
}

/// `None` without node read.
pub async fn nodes(client: &Client) -> Result<Option<Nodes>, Error> {
    let nodes = permitted::<Vec<Node>>(client.list("nodes", &[]).await)?;
    Ok(nodes.map(|nodes| nodes.into_iter().map(|node| (node.id.clone(), node)).collect()))
}

/// One namespace's share of the inventory.
struct Part {
    read_something: bool,
    sight: Sight,
    found: Inventory,
}

impl Part {
    fn add_to(self, namespace: String, inventory: &mut Inventory) {
        inventory.view.insert(namespace, self.sight);
        inventory.csi.extend(self.found.csi);
        inventory.dynamic.extend(self.found.dynamic);
        inventory.jobs.extend(self.found.jobs);
        inventory.allocations.extend(self.found.allocations);
        inventory.warnings.extend(self.found.warnings);
    }
}
