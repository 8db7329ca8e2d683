//! Asks what the scheduler would do with a job. A plan stores nothing, and judges one job at a time.

use serde_json::{Map, Value, json};

use super::reasons;
use crate::{
    nomad::{Client, Plan, ReadError, job_path},
    volumes::{
        document::{Code, Warning},
        read::jobs,
    },
};

/// A job in Nomad's JSON, whose keys may have any letter case.
pub type Document = Map<String, Value>;

pub enum Outcome {
    Planned(Plan),
    /// The plan itself failed, with these words.
    Rejected(String),
}

impl Outcome {
    /// Why this group finds no place, if it doesn't.
    pub fn refusal_of(&self, group: &str) -> Option<String> {
        match self {
            Self::Planned(plan) => plan.failed_groups.get(group).map(reasons),
            Self::Rejected(text) => Some(format!("its plan fails with \"{text}\"")),
        }
    }

    pub fn has_canary_of(&self, group: &str) -> bool {
        matches!(self, Self::Planned(plan) if plan.annotations.changes.get(group).is_some_and(|changes| changes.canary > 0))
    }
}

/// A plan covers only a rollout's first step. So the job is planned as written, which shows its
/// canaries, and then without a rollout, which shows every allocation.
pub async fn of_job_file(client: &Client, namespace: &str, id: &str, job: Document) -> Result<[Outcome; 2], Warning> {
    let first_step = plan(client, namespace, id, job.clone()).await?;
    let whole = plan(client, namespace, id, without_rollout(job)).await?;
    Ok([first_step, whole])
}

/// With the node ruled out, allocations elsewhere are updated in place, and those on it are placed anew.
pub async fn of_drain(client: &Client, namespace: &str, id: &str, node: &str) -> Result<Outcome, Warning> {
    let mut job: Document = jobs::fetch(client, namespace, id).await.map_err(|error| {
        let message = format!("Job {id:?} could not be read: {}.", error.cause("read-job"));
        Warning::new(Code::JobsUnreadable, Some(namespace), message)
    })?;
    let mut constraints = job.get("Constraints").and_then(Value::as_array).cloned().unwrap_or_default();
    constraints.push(json!({ "LTarget": "${node.unique.id}", "Operand": "!=", "RTarget": node }));
    job.insert("Constraints".into(), constraints.into());
    // Nomad refuses a dispatched job's payload in a plan.
    job.remove("Payload");
    plan(client, namespace, id, without_rollout(job)).await
}

fn without_rollout(mut job: Document) -> Document {
    remove(&mut job, "Update");
    let is_batch = |(key, value): (&String, &Value)| {
        key.eq_ignore_ascii_case("Type") && matches!(value.as_str(), Some("batch" | "sysbatch"))
    };
    // A batch job has no rollout, and Nomad refuses one with an `update` block.
    if job.iter().any(is_batch) {
        return job;
    }
    let lists = job.iter_mut().filter(|(key, _)| key.eq_ignore_ascii_case("TaskGroups"));
    for group in lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(Value::as_object_mut) {
        remove(group, "Update");
        group.insert("Update".into(), json!({ "MaxParallel": 0 }));
    }
    job
}

fn remove(object: &mut Document, key: &str) {
    object.retain(|name, _| !name.eq_ignore_ascii_case(key));
}

async fn plan(client: &Client, namespace: &str, id: &str, mut job: Document) -> Result<Outcome, Warning> {
    // A file may give only a name.
    remove(&mut job, "ID");
    job.insert("ID".into(), id.into());
    let path = format!("{}/plan", job_path(id));
    let error = match client.ask(&path, &[("namespace", namespace)], json!({ "Job": job }).to_string()).await {
        Ok(plan) => return Ok(Outcome::Planned(plan)),
        Err(error) => error,
    };
    let code = match (&error, error.complaint()) {
        (_, Some(complaint)) if complaint.blames_the_request() => {
            return Ok(Outcome::Rejected(complaint.text.split_whitespace().collect::<Vec<_>>().join(" ")));
        }
        (ReadError::Denied | ReadError::NotFound, _) => Code::NotPlanned,
        // A gateway may let only GET through.
        (_, Some(complaint)) if complaint.status == 405 => Code::NotPlanned,
        _ => Code::ProblemsUnreadable,
    };
    let cause = error.cause(&format!("plan-job (or submit-job) in namespace {namespace:?}"));
    let message =
        format!("Nomad's scheduler could not be asked, so only the places of host volumes were checked: {cause}.");
    Err(Warning::new(code, Some(namespace), message))
}
