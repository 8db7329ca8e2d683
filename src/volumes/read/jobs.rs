//! Reads the current version of each job in a list, and the earlier ones that Nomad may go back to.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::{
    error::Error,
    lookup::Cache,
    nomad::{Client, Job, JobStub, ReadError, Scope},
    resolve::escape,
    volumes::inventory::Demand,
};

const JOBS_AT_ONCE: usize = 8;

/// By credentials, namespace, job and `JobModifyIndex`.
pub type JobCache = Cache<(Scope, String, String, u64), Arc<Job>>;

/// One outcome per stub, in order. Give a cache only where the token has just proven read-job.
pub async fn read_all(
    client: &Client,
    cache: Option<&JobCache>,
    namespace: &str,
    stubs: &[JobStub],
) -> Vec<Result<Demand, ReadError>> {
    let cache = cache.map(|cache| (cache, client.caller.scope()));
    let read = async |stub: &JobStub| {
        let is_batch = matches!(stub.kind.as_str(), "batch" | "sysbatch");
        let job = read_one(client, cache, namespace, stub).await?;
        Ok(Demand {
            earlier: if may_go_back(stub, &job) { earlier(client, namespace, stub, &job).await? } else { Vec::new() },
            job,
            namespace: namespace.into(),
            id: stub.id.as_str().into(),
            parent_id: stub.parent_id.clone(),
            is_stopped: stub.stop,
            is_batch,
            is_finished: is_batch && stub.status == "dead",
            is_proposed: false,
        })
    };
    let reads: Vec<_> = stubs.iter().map(&read).collect();
    stream::iter(reads).buffered(JOBS_AT_ONCE).collect().await
}

async fn read_one(
    client: &Client,
    cache: Option<(&JobCache, Scope)>,
    namespace: &str,
    stub: &JobStub,
) -> Result<Arc<Job>, ReadError> {
    // A finished child wants nothing; its parent speaks for it.
    if !stub.parent_id.is_empty() && stub.status == "dead" {
        return Ok(Arc::default());
    }
    let cache =
        cache.map(|(cache, scope)| (cache, (scope, namespace.to_owned(), stub.id.clone(), stub.job_modify_index)));
    if let Some(job) = cache.as_ref().and_then(|(cache, key)| cache.get(key, tokio::time::Instant::now())) {
        return Ok(job);
    }
    let job = Arc::new(fetch_job(client, namespace, &stub.id).await?);
    // A version becomes stable without a new index.
    let is_final = job.job_modify_index == Some(stub.job_modify_index) && !may_go_back(stub, &job);
    if let Some((cache, key)) = cache.filter(|_| is_final) {
        cache.insert(key, job.clone(), job.task_groups.iter().map(|group| group.weight()).sum());
    }
    Ok(job)
}

/// Until a rollout has succeeded, Nomad may revert it, and beside canaries it reschedules the old version.
fn may_go_back(stub: &JobStub, job: &Job) -> bool {
    let has_way_back = job.task_groups.iter().any(|group| group.update.auto_revert || group.update.canary > 0);
    has_way_back && !job.stable && !stub.stop && job.version > Some(0)
}

async fn earlier(client: &Client, namespace: &str, stub: &JobStub, current: &Job) -> Result<Vec<Job>, ReadError> {
    let mut versions = versions(client, namespace, &stub.id).await?;
    versions.retain(|job| job.version < current.version);
    versions.sort_by_key(|job| std::cmp::Reverse(job.version));
    versions.truncate(versions.iter().position(|job| job.stable).map_or(usize::MAX, |stable| stable + 1));
    Ok(versions)
}

async fn versions(client: &Client, namespace: &str, id: &str) -> Result<Vec<Job>, ReadError> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct History {
        versions: Vec<Job>,
    }
    let history: History = client.get(&format!("{}/versions", path_of(id)), &[("namespace", namespace)]).await?;
    Ok(history.versions)
}

fn path_of(id: &str) -> String {
    // A job may be called `..`, which Nomad would redirect.
    format!("job/{}", if matches!(id, "." | "..") { id.replace('.', "%2E") } else { escape(id).to_string() })
}

/// `job/:id` cannot name a job such as `db/summary`, whose ID ends like another route. Its
/// versions can, and a 404 or a stranger's document from the wrong route would read as "wants
/// nothing".
async fn fetch_job(client: &Client, namespace: &str, id: &str) -> Result<Job, ReadError> {
    let job = if id.contains('/') {
        versions(client, namespace, id).await?.into_iter().max_by_key(|job| job.version)
    } else {
        Some(client.get(&path_of(id), &[("namespace", namespace)]).await?)
    };
    let is_that_job = |job: &Job| job.id.as_deref() == Some(id);
    job.filter(is_that_job).ok_or_else(|| Error::BadAnswer("Nomad answered with another job".into()).into())
}
