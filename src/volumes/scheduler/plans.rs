//! Asks what the scheduler would do with a job. A plan stores nothing, and judges one job at a
//! time.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{NODE_ID, reasons};
use crate::{
    nomad::{Client, Constraint, Plan, ReadError, job_path},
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
pub async fn of_job_file(
    client: &Client,
    namespace: &str,
    id: &str,
    job: Document,
) -> Result<[Outcome; 2], Warning> {
    let first_step = plan(client, namespace, id, job.clone()).await?;
    let whole = plan(client, namespace, id, without_rollout(job)).await?;
    Ok([first_step, whole])
}

/// A registered job, in a form that Nomad takes back.
pub async fn registered(client: &Client, namespace: &str, id: &str) -> Result<Document, Warning> {
    let mut job: Document = jobs::fetch(client, namespace, id).await.map_err(|error| {
        let message = format!("Job {id:?} could not be read: {}.", error.cause("read-job"));
        Warning::new(Code::JobsUnreadable, Some(namespace), message)
    })?;
    // Nomad refuses a dispatched job's payload in a plan.
    job.remove("Payload");
    Ok(job)
}

/// With the node ruled out, allocations elsewhere are updated in place, and those on it are placed
/// anew.
pub async fn of_drain(
    client: &Client,
    namespace: &str,
    id: &str,
    node: &str,
) -> Result<Outcome, Warning> {
    let mut job = registered(client, namespace, id).await?;
    constrain(
        &mut job,
        json!({ "LTarget": NODE_ID, "Operand": "!=", "RTarget": node }),
    );
    plan(client, namespace, id, without_rollout(job)).await
}

/// Some of a job's allocations, without their volumes, on some nodes.
pub struct Trial<'a> {
    /// How many of each group. The other groups are left out.
    pub counts: BTreeMap<&'a str, u64>,
    pub nodes: Vec<&'a str>,
    /// The group that gets new volumes, and the constraints that come with those.
    pub group: &'a str,
    pub constraints: Vec<&'a Constraint>,
}

/// Why the trial fails, if it does.
pub async fn of_trial(
    client: &Client,
    namespace: &str,
    id: &str,
    mut job: Document,
    trial: &Trial<'_>,
) -> Result<Option<String>, Warning> {
    let groups: Vec<Value> = take_list(&mut job, "TaskGroups")
        .into_iter()
        .filter_map(|group| for_trial(group, trial))
        .collect();
    job.insert("TaskGroups".into(), groups.into());
    constrain(
        &mut job,
        json!({ "LTarget": NODE_ID, "Operand": "set_contains_any", "RTarget": trial.nodes.join(",") }),
    );
    let outcome = plan(client, namespace, id, without_rollout(job)).await?;
    Ok(trial
        .counts
        .keys()
        .find_map(|group| outcome.refusal_of(&trial_name(group))))
}

/// Under a new name, all of a group is placed anew, and its present allocations make room.
fn trial_name(group: &str) -> String {
    format!("{group}-trial")
}

fn for_trial(group: Value, trial: &Trial) -> Option<Value> {
    let Value::Object(mut group) = group else {
        return None;
    };
    let name = take(&mut group, "Name")?;
    let name = name.as_str()?;
    let count = *trial.counts.get(name)?;
    for key in ["Count", "Scaling", "Volumes"] {
        take(&mut group, key);
    }
    let mut tasks = take_list(&mut group, "Tasks");
    for task in tasks.iter_mut().filter_map(Value::as_object_mut) {
        take(task, "VolumeMounts");
    }
    group.insert("Name".into(), trial_name(name).into());
    group.insert("Count".into(), count.into());
    group.insert("Tasks".into(), tasks.into());
    if name == trial.group {
        trial
            .constraints
            .iter()
            .for_each(|constraint| constrain(&mut group, json!(constraint)));
    }
    Some(group.into())
}

pub fn has_distinct_property(job: &Document) -> bool {
    json!(job).to_string().contains("\"distinct_property\"")
}

fn constrain(job_or_group: &mut Document, constraint: Value) {
    let mut constraints = take_list(job_or_group, "Constraints");
    constraints.push(constraint);
    job_or_group.insert("Constraints".into(), constraints.into());
}

fn without_rollout(mut job: Document) -> Document {
    take(&mut job, "Update");
    let is_batch = |(key, value): (&String, &Value)| {
        key.eq_ignore_ascii_case("Type") && matches!(value.as_str(), Some("batch" | "sysbatch"))
    };
    // A batch job has no rollout, and Nomad refuses one with an `update` block.
    if job.iter().any(is_batch) {
        return job;
    }
    let lists = job
        .iter_mut()
        .filter(|(key, _)| key.eq_ignore_ascii_case("TaskGroups"));
    for group in lists
        .filter_map(|(_, list)| list.as_array_mut())
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        take(group, "Update");
        group.insert("Update".into(), json!({ "MaxParallel": 0 }));
    }
    job
}

/// Removes a key in every spelling.
fn take(object: &mut Document, key: &str) -> Option<Value> {
    let spellings: Vec<String> = object
        .keys()
        .filter(|name| name.eq_ignore_ascii_case(key))
        .cloned()
        .collect();
    let values: Vec<Value> = spellings
        .iter()
        .filter_map(|name| object.remove(name))
        .collect();
    values.into_iter().find(|value| !value.is_null())
}

fn take_list(object: &mut Document, key: &str) -> Vec<Value> {
    match take(object, key) {
        Some(Value::Array(list)) => list,
        _ => Vec::new(),
    }
}

async fn plan(
    client: &Client,
    namespace: &str,
    id: &str,
    mut job: Document,
) -> Result<Outcome, Warning> {
    // A file may give only a name.
    take(&mut job, "ID");
    job.insert("ID".into(), id.into());
    let path = format!("{}/plan", job_path(id));
    let error = match client
        .ask(
            &path,
            &[("namespace", namespace)],
            json!({ "Job": job }).to_string(),
        )
        .await
    {
        Ok(plan) => return Ok(Outcome::Planned(plan)),
        Err(error) => error,
    };
    let code = match (&error, error.error_answer()) {
        (_, Some(error_answer)) if error_answer.blames_the_request() => {
            return Ok(Outcome::Rejected(
                error_answer
                    .text
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" "),
            ));
        }
        (ReadError::Denied(_) | ReadError::NotFound, _) => Code::NotPlanned,
        // A gateway may let only GET through.
        (_, Some(error_answer)) if error_answer.status == 405 => Code::NotPlanned,
        _ => Code::ProblemsUnreadable,
    };
    let cause = error.cause(&format!(
        "plan-job (or submit-job) in namespace {namespace:?}"
    ));
    let message = format!(
        "Nomad's scheduler could not be asked, so the datacenters, pools, constraints and resources of jobs were not checked: {cause}."
    );
    Err(Warning::new(code, Some(namespace), message))
}
