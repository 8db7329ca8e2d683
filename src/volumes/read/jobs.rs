//! Reads the current version of each job in a list, and the earlier ones that Nomad may go back to.

use std::sync::{Arc, Weak};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, de::DeserializeOwned};
use smol_str::SmolStr;

use super::{Gap, JobState, Part, Reader, Scope};
use crate::{
    base::error::Error,
    limit::cache::{Cache, Interner},
    nomad::{self, Client, Deployment, Job, JobStub, ReadError, job_path},
};

const JOBS_AT_ONCE: usize = 8;
/// How often a job that is listed and not found is read again. It may have been registered anew.
const RETRIES: usize = 3;

/// Credentials, namespace, job and `JobModifyIndex`.
type Key = (nomad::Scope, SmolStr, SmolStr, u64);

/// Each caller reads a job once per change, and equal jobs are kept once for all of them. It holds
/// no job whose rollout is unfinished.
pub struct JobCache {
    proofs: Cache<Key, Weak<Job>>,
    jobs: Interner<Job>,
}

impl JobCache {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            proofs: Cache::new(max_bytes / 8 * 5),
            jobs: Interner::new(max_bytes / 8 * 3),
        }
    }

    fn get(&self, key: &Key) -> Option<Arc<Job>> {
        self.proofs.get(key, tokio::time::Instant::now())?.upgrade()
    }

    fn insert(&self, key: Key, job: &Arc<Job>) {
        let kept = self.jobs.intern(
            job,
            job.task_groups.iter().map(|group| group.weight()).sum(),
        );
        let bytes = key.1.len() + key.2.len();
        self.proofs.insert(key, kept, bytes);
    }

    /// An allocation holds its job, so a job that runs needs no read of its own. Only its `Stable`
    /// is out of date there.
    pub fn learn(&self, client: &Client, jobs: Vec<(String, Job)>) {
        let scope = client.caller.scope();
        for (namespace, job) in jobs.into_iter().filter(|(_, job)| !has_way_back(job)) {
            if let Some((id, index)) = job.id.as_ref().zip(job.job_modify_index) {
                self.insert((scope, namespace.into(), id.into(), index), &job.into());
            }
        }
    }

    pub fn drop_expired(&self) {
        self.proofs.drop_expired();
        self.jobs.drop_expired();
    }
}

/// One outcome per stub, in order, with `None` for a job that was purged meanwhile. Use a cache only
/// where the token has just proven read-job.
pub async fn read_all(
    Reader { client, cache, .. }: Reader<'_>,
    namespace: &str,
    stubs: &[JobStub],
) -> Vec<Result<Option<JobState>, ReadError>> {
    let cache = cache.map(|cache| (cache, client.caller.scope()));
    let read = async |stub: &JobStub| {
        let reading = || read_one(client, cache, namespace, stub);
        let Some((spec, earlier)) = unless_purged(client, namespace, &stub.id, reading).await?
        else {
            return Ok(None);
        };
        let is_batch = matches!(stub.kind.as_str(), "batch" | "sysbatch");
        let queued = stub
            .job_summary
            .summary
            .iter()
            .filter(|(_, group)| group.queued > 0);
        Ok(Some(JobState {
            spec,
            earlier,
            namespace: namespace.into(),
            id: stub.id.as_str().into(),
            parent_id: stub.parent_id.clone(),
            is_stopped: stub.stop,
            is_batch,
            is_finished: is_batch && stub.status == "dead",
            is_system: matches!(stub.kind.as_str(), "system" | "sysbatch"),
            is_template: stub.periodic || stub.parameterized_job,
            queued: queued.map(|(name, _)| name.clone()).collect(),
            is_proposed: false,
        }))
    };
    let reads: Vec<_> = stubs.iter().map(&read).collect();
    stream::iter(reads).buffered(JOBS_AT_ONCE).collect().await
}

/// A 404 may be a gateway's, so a job counts as purged only when Nomad no longer lists it.
pub async fn unless_purged<T, Reading: Future<Output = Result<T, ReadError>>>(
    client: &Client,
    namespace: &str,
    id: &str,
    read: impl Fn() -> Reading,
) -> Result<Option<T>, ReadError> {
    let mut outcome = read().await;
    for _ in 0..RETRIES {
        if !matches!(outcome, Err(ReadError::NotFound(_))) {
            break;
        }
        let listed: Vec<JobStub> = client
            .list("jobs", &[("namespace", namespace), ("prefix", id)])
            .await?;
        if listed.iter().all(|stub| stub.id != id) {
            return Ok(None);
        }
        outcome = read().await;
    }
    outcome.map(Some)
}

pub fn gap(namespace: &str, id: &str, error: &ReadError) -> Gap {
    Gap::of_read(
        Part::Jobs,
        Scope::job(namespace, id),
        &format!("Job {id:?}"),
        "read-job",
        error,
    )
}

async fn read_one(
    client: &Client,
    cache: Option<(&JobCache, nomad::Scope)>,
    namespace: &str,
    stub: &JobStub,
) -> Result<(Arc<Job>, Vec<Job>), ReadError> {
    // A finished run of a periodic or parameterized job wants nothing. Its parent has the same
    // volumes.
    if !stub.parent_id.is_empty() && stub.status == "dead" {
        return Ok(Default::default());
    }
    let cache = cache.map(|(cache, scope)| {
        (
            cache,
            (
                scope,
                namespace.into(),
                stub.id.as_str().into(),
                stub.job_modify_index,
            ),
        )
    });
    if let Some(job) = cache.as_ref().and_then(|(cache, key)| cache.get(key)) {
        return Ok((job, Vec::new()));
    }
    let job: Arc<Job> = fetch(client, namespace, &stub.id).await?;
    if job.id.as_ref() != Some(&stub.id) {
        return Err(Error::BadAnswer("Nomad answered with another job".into()).into());
    }
    if may_go_back(client, namespace, stub, &job).await? {
        let mut earlier: Vec<Job> = versions(client, namespace, &stub.id).await?;
        earlier.retain(|version| version.version < job.version);
        return Ok((job, earlier));
    }
    if let Some((cache, key)) = cache
        && job.job_modify_index == Some(stub.job_modify_index)
    {
        cache.insert(key, &job);
    }
    Ok((job, Vec::new()))
}

/// Until a rollout has succeeded, Nomad may revert it, and beside canaries it reschedules the old
/// version.
async fn may_go_back(
    client: &Client,
    namespace: &str,
    stub: &JobStub,
    job: &Job,
) -> Result<bool, ReadError> {
    if !has_way_back(job) || stub.stop || job.version <= Some(0) {
        return Ok(false);
    }
    if !job.stable {
        return Ok(true);
    }
    // The version that an auto-revert makes is `Stable` before its own rollout has begun.
    let path = format!("{}/deployment", job_path(&stub.id));
    let latest: Option<Deployment> = client.get(&path, &[("namespace", namespace)]).await?;
    Ok(latest.is_some_and(|deployment| deployment.status != "successful"))
}

fn has_way_back(job: &Job) -> bool {
    job.task_groups
        .iter()
        .any(|group| group.update.auto_revert || group.update.canary > 0)
}

/// Youngest first.
pub async fn versions<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    id: &str,
) -> Result<Vec<T>, ReadError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct History<T> {
        versions: Vec<T>,
    }
    let history: History<T> = client
        .get(
            &format!("{}/versions", job_path(id)),
            &[("namespace", namespace)],
        )
        .await?;
    Ok(history.versions)
}

/// Reads a job's current version. An ID with a slash, such as `db/summary`, can look like another
/// route under `job/:id`, and that route's answer would read as "wants nothing". So such a job is
/// read through its versions.
pub async fn fetch<T: DeserializeOwned>(
    client: &Client,
    namespace: &str,
    id: &str,
) -> Result<T, ReadError> {
    if !id.contains('/') {
        return client.get(&job_path(id), &[("namespace", namespace)]).await;
    }
    let youngest = versions(client, namespace, id).await?.into_iter().next();
    youngest
        .ok_or_else(|| Error::BadAnswer("Nomad answered with no version of the job".into()).into())
}
