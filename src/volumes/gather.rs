//! Reads an [`Inventory`], proving access namespace by namespace.
//!
//! A denial leaves a gap and a warning. A list that fails for another reason fails the map.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;

use super::{
    Mapper,
    document::{Code, Warning},
    inventory::{Demand, Inventory, Sight},
    users,
};
use crate::{
    error::Error,
    nomad::{Client, CsiVolumeStub, DynamicHostVolume, Job, JobStub, Namespace, ReadError, Scope},
    resolve::escape,
};

const NAMESPACES_AT_ONCE: usize = 4;
const JOBS_AT_ONCE: usize = 8;
const NIL_VOLUME: &str = "volume/host/00000000-0000-0000-0000-000000000000";

/// Credentials, namespace, job and `JobModifyIndex`.
pub type JobKey = (Scope, String, String, u64);

/// `None` for a denial.
fn permitted<T>(read: Result<Vec<T>, ReadError>) -> Result<Option<Vec<T>>, Error> {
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
    pub(super) async fn gather(&self, client: &Client, namespace: &str) -> Result<Inventory, Error> {
        let listed: Vec<Namespace> = permitted(client.list("namespaces", &[]).await)?.unwrap_or_default();
        let mut names: Vec<String> = listed.into_iter().map(|namespace| namespace.name).collect();
        let is_listed = names.iter().any(|name| name == namespace);
        if namespace != "*" {
            names = vec![namespace.into()];
        }

        let mut inventory = Inventory { nodes: permitted(client.list("nodes", &[]).await)?, ..Inventory::default() };
        let reads: Vec<_> = names.iter().map(|name| self.read_namespace(client, name)).collect();
        let parts: Vec<Part> = stream::iter(reads).buffered(NAMESPACES_AT_ONCE).try_collect().await?;
        inventory.is_blind = !parts.iter().any(|part| part.read_something);
        names.into_iter().zip(parts).for_each(|(name, part)| part.add_to(name, &mut inventory));

        if inventory.is_blind && inventory.nodes.is_none() {
            let who = if client.caller.has_token() { "this token" } else { "a caller with no token" };
            return Err(Error::Forbidden(format!(
                "permission denied: {who} may read nothing in namespace {namespace:?}"
            )));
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
            look_beyond(client, namespace, &mut inventory).await?;
        }

        (inventory.live, inventory.unresolved) =
            users::resolve(client, &self.lookups, &inventory.allocations, true).await;
        for stub in &inventory.unresolved {
            let message = format!("The volumes of some allocations of job {:?} could not be read.", stub.job_id);
            inventory.warnings.push(Warning::new(Code::AllocationsUnreadable, Some(&stub.namespace), message));
        }
        Ok(inventory)
    }

    /// Volumes come first: then one that is created meanwhile, with its job, cannot look unused.
    async fn read_namespace(&self, client: &Client, namespace: &str) -> Result<Part, Error> {
        let csi = permitted(client.list("volumes", &[("type", "csi"), ("namespace", namespace)]).await)?;
        let (dynamic, has_dynamic_volumes) = match read_dynamic(client, namespace).await {
            Err(ReadError::NotFound) => (Some(Vec::new()), false),
            read => (permitted(read)?, true),
        };
        let job_stubs = permitted::<JobStub>(client.list("jobs", &[("namespace", namespace)]).await)?;
        let allocations = permitted(users::list(client, namespace, None).await)?;

        let mut part = Part {
            read_something: csi.is_some()
                || job_stubs.is_some()
                || allocations.is_some()
                || (has_dynamic_volumes && dynamic.is_some()),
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
        let scope = client.caller.scope();
        let reads: Vec<_> = stubs.iter().map(|stub| self.read_job(client, scope, namespace, stub)).collect();
        let jobs: Vec<_> = stream::iter(reads).buffered(JOBS_AT_ONCE).collect().await;
        for (stub, job) in stubs.iter().zip(jobs) {
            let cause = match job {
                Ok(job) => {
                    let is_finished = matches!(stub.kind.as_str(), "batch" | "sysbatch") && stub.status == "dead";
                    let is_active = !stub.stop && !is_finished;
                    part.found.jobs.push(Demand { namespace: namespace.into(), id: stub.id.clone(), is_active, job });
                    continue;
                }
                // It was purged after the list was read.
                Err(ReadError::NotFound) => continue,
                Err(ReadError::Denied) => "this token lacks read-job".to_owned(),
                Err(ReadError::Failed(error)) => error.to_string(),
            };
            part.sight.jobs = false;
            let message = format!("Job {:?} could not be read: {cause}.", stub.id);
            part.found.warnings.push(Warning::new(Code::JobsUnreadable, Some(namespace), message));
        }
    }

    async fn read_job(
        &self,
        client: &Client,
        scope: Scope,
        namespace: &str,
        stub: &JobStub,
    ) -> Result<Arc<Job>, ReadError> {
        // A finished child wants nothing; its parent speaks for it.
        if !stub.parent_id.is_empty() && stub.status == "dead" {
            return Ok(Arc::default());
        }
        let key = (scope, namespace.to_owned(), stub.id.clone(), stub.job_modify_index);
        if let Some(job) = self.jobs.get(&key, tokio::time::Instant::now()) {
            return Ok(job);
        }
        let job = Arc::new(fetch_job(client, namespace, &stub.id).await?);
        if job.job_modify_index == Some(stub.job_modify_index) {
            self.jobs.insert(key, job.clone(), job.task_groups.iter().map(|group| group.weight()).sum());
        }
        Ok(job)
    }
}

/// `job/:id` cannot name a job such as `db/summary`, whose ID ends like another route. Its
/// versions can, and a 404 or a stranger's document from the wrong route would read as "wants
/// nothing".
async fn fetch_job(client: &Client, namespace: &str, id: &str) -> Result<Job, ReadError> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct History {
        versions: Vec<Job>,
    }
    // A job may be called `..`, which Nomad would redirect.
    let segment = if matches!(id, "." | "..") { id.replace('.', "%2E") } else { escape(id).to_string() };
    let (path, parameters) = (format!("job/{segment}"), [("namespace", namespace)]);
    let job = if id.contains('/') {
        let history: History = client.get(&format!("{path}/versions"), &parameters).await?;
        history.versions.into_iter().max_by_key(|job| job.version)
    } else {
        Some(client.get(&path, &parameters).await?)
    };
    let is_that_job = |job: &Job| job.id.as_deref() == Some(id);
    job.filter(is_that_job).ok_or_else(|| Error::BadAnswer("Nomad answered with another job".into()).into())
}

/// `NotFound` from a Nomad that has no dynamic host volumes.
async fn read_dynamic(client: &Client, namespace: &str) -> Result<Vec<DynamicHostVolume>, ReadError> {
    let volumes = client.list("volumes", &[("type", "host"), ("namespace", namespace)]).await?;
    // Without the capability the list is empty, not refused. Asking for one volume tells which.
    match client.get::<IgnoredAny>(NIL_VOLUME, &[("namespace", namespace)]).await {
        Ok(_) | Err(ReadError::NotFound) => Ok(volumes),
        Err(error) => Err(error),
    }
}

/// Adds what other namespaces show: their volumes, for hints, and their allocations on the nodes
/// of our dynamic host volumes, which before Nomad 2.0.4 they can mount. These lists may be
/// silently partial, so they only ever add.
async fn look_beyond(client: &Client, namespace: &str, inventory: &mut Inventory) -> Result<(), Error> {
    let nodes: HashSet<&str> = inventory.dynamic.iter().map(|volume| volume.node_id.as_str()).collect();
    if !nodes.is_empty() {
        let elsewhere = format!("Namespace != {namespace:?}");
        let others = permitted(users::list(client, "*", Some(&elsewhere)).await)?.into_iter().flatten();
        inventory
            .allocations
            .extend(others.filter(|stub| stub.namespace != namespace && nodes.contains(stub.node_id.as_str())));
    }
    let csi = client.list::<CsiVolumeStub>("volumes", &[("type", "csi"), ("namespace", "*")]).await;
    inventory.csi.extend(csi.into_iter().flatten().filter(|volume| volume.namespace != namespace));
    let dynamic = client.list::<DynamicHostVolume>("volumes", &[("type", "host"), ("namespace", "*")]).await;
    inventory.dynamic.extend(dynamic.into_iter().flatten().filter(|volume| volume.namespace != namespace));
    Ok(())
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
