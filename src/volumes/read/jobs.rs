//! Reads the current version of each job in a list, and the earlier ones that Nomad may go back to.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};

use super::{Gap, JobState, Part, Reader, Scope, Snapshot};
use crate::{
    base::error::Error,
    field::lookup::{Family, Revision, Span},
    nomad::{Client, Deployment, Job, JobStub, ReadError, job_path, read_each},
};

/// How often a job that is listed and not found is read again. It may have been registered anew.
const RETRIES: usize = 3;

/// Adds these jobs, or a gap for each that cannot be read. List only those of a namespace where the
/// token has just proven read-job.
pub async fn add(reader: Reader<'_>, snapshot: &mut Snapshot, listed: &[(&str, JobStub)]) {
    // An allocation holds its job, so one that runs needs no read of its own. Only its `Stable` is
    // out of date there.
    let running: HashMap<_, _> = (snapshot.live.iter())
        .filter(|live| !has_way_back(&live.job))
        .map(|live| {
            (
                (
                    &*live.stub.namespace,
                    &*live.stub.job_id,
                    live.job.job_modify_index,
                ),
                &live.job,
            )
        })
        .collect();
    let read = async |(namespace, stub): &(&str, JobStub)| match running.get(&(
        namespace,
        &stub.id,
        Some(stub.job_modify_index),
    )) {
        Some(&job) => Ok(Some((job.clone(), Vec::new()))),
        None => {
            unless_purged(reader.client, namespace, &stub.id, || {
                read_one(reader, namespace, stub)
            })
            .await
        }
    };
    let outcomes = read_each(listed.iter().map(&read)).await;
    for ((namespace, stub), outcome) in listed.iter().zip(outcomes) {
        match outcome {
            Ok(job) => snapshot
                .jobs
                .extend(job.map(|(spec, earlier)| state(namespace, stub, spec, earlier))),
            Err(error) => snapshot.gaps.add(gap(namespace, &stub.id, &error)),
        }
    }
}

fn state(namespace: &str, stub: &JobStub, spec: Arc<Job>, earlier: Vec<Job>) -> JobState {
    let is_batch = matches!(stub.kind.as_str(), "batch" | "sysbatch");
    let queued = stub
        .job_summary
        .summary
        .iter()
        .filter(|(_, group)| group.queued > 0);
    JobState {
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
    }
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
    Reader {
        client,
        lookups,
        uses_cache,
    }: Reader<'_>,
    namespace: &str,
    stub: &JobStub,
) -> Result<(Arc<Job>, Vec<Job>), ReadError> {
    // A finished run of a periodic or parameterized job wants nothing. Its parent has the same
    // volumes.
    if !stub.parent_id.is_empty() && stub.status == "dead" {
        return Ok(Default::default());
    }
    let family = Family {
        namespace: namespace.into(),
        id: stub.id.as_str().into(),
        revision: Revision::JobModifyIndex(stub.job_modify_index),
    };
    let key = (client.caller.scope(), family);
    if uses_cache && let Some(job) = lookups.cache.get(&key, |_| true) {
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
    // A job whose rollout is unfinished never gets here.
    if job.job_modify_index == Some(stub.job_modify_index) {
        lookups.cache.learn(key, Span::default(), &job);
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
