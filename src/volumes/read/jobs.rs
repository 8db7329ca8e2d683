//! Reads the current version of each job in a list.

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
        Ok(Demand {
            job: read_one(client, cache, namespace, stub).await?,
            namespace: namespace.into(),
            id: stub.id.clone(),
            parent_id: stub.parent_id.clone(),
            is_stopped: stub.stop,
            is_batch,
            is_finished: is_batch && stub.status == "dead",
            is_proposed: false,
        })
    };
    let reads: Vec<_> = stubs.iter().map(|stub| read(stub)).collect();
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
    if let Some((cache, key)) = cache.filter(|_| job.job_modify_index == Some(stub.job_modify_index)) {
        cache.insert(key, job.clone(), job.task_groups.iter().map(|group| group.weight()).sum());
    }
    Ok(job)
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
