//! Asks what the scheduler would do with a job. A plan stores nothing, and judges one job at a
//! time.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{NODE_ID, reasons};
use crate::{
    nomad::{Client, Constraint, Job, Plan, ReadError, job_path},
    volumes::read::{Gap, Part, Scope, jobs},
};

/// A job in Nomad's JSON. The keys that a plan changes have their usual spelling.
pub type Document = Map<String, Value>;

/// The region that a plan takes for "the agent's own".
const GLOBAL: &str = "global";

/// Why this group finds no place, if it doesn't.
pub fn refusal(plan: &Plan, group: &str) -> Option<String> {
    plan.failed_groups.get(group).map(reasons)
}

/// What Nomad finds wrong with a job. If it cannot be asked, the plan will say so.
pub async fn flaws(
    client: &Client,
    namespace: &str,
    id: &str,
    mut job: Document,
) -> Option<String> {
    job.insert("ID".into(), id.into());
    job.insert("Namespace".into(), namespace.into());
    let question = json!({ "Job": job }).to_string();
    let answer: Value = client
        .ask("validate/job", &[("namespace", namespace)], question)
        .await
        .ok()?;
    let words: Vec<&str> = answer["Error"].as_str()?.split_whitespace().collect();
    (!words.is_empty()).then(|| words.join(" "))
}

/// As `nomad job run -preserve-counts` would submit it.
pub fn with_counts_of(mut job: Document, registered: &Job) -> Document {
    for group in objects(&mut job, "TaskGroups") {
        let count = group
            .get("Name")
            .and_then(Value::as_str)
            .and_then(|name| registered.count_of(name));
        group.extend(count.map(|count| ("Count".into(), count.into())));
    }
    job
}

/// A plan covers only a rollout's first step. So the job is planned as written, which shows its
/// canaries, and then without a rollout, which shows every allocation.
pub async fn of_job_file(
    client: &Client,
    namespace: &str,
    id: &str,
    job: Document,
) -> Result<[Plan; 2], Gap> {
    let first_step = plan(client, namespace, id, job.clone()).await?;
    let whole = plan(client, namespace, id, without_rollout(job)).await?;
    Ok([first_step, whole])
}

/// A registered job, in a form that Nomad takes back. `None` if it was purged meanwhile.
pub async fn registered(
    client: &Client,
    namespace: &str,
    id: &str,
) -> Result<Option<Document>, Gap> {
    let reading = || jobs::fetch::<Document>(client, namespace, id);
    let mut job = jobs::unless_purged(client, namespace, id, reading)
        .await
        .map_err(|error| jobs::gap(namespace, id, &error))?;
    // Nomad refuses a dispatched job's payload in a plan.
    job.as_mut().and_then(|job| job.remove("Payload"));
    Ok(job)
}

/// With the node ruled out, allocations elsewhere are updated in place, and those on it are placed
/// anew.
pub async fn of_drain(client: &Client, namespace: &str, id: &str, node: &str) -> Result<Plan, Gap> {
    let Some(mut job) = registered(client, namespace, id).await? else {
        return Ok(Plan::default());
    };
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
) -> Result<Option<String>, Gap> {
    let groups: Vec<Value> = take_list(&mut job, "TaskGroups")
        .into_iter()
        .filter_map(|group| for_trial(group, trial))
        .collect();
    job.insert("TaskGroups".into(), groups.into());
    constrain(
        &mut job,
        json!({ "LTarget": NODE_ID, "Operand": "set_contains_any", "RTarget": trial.nodes.join(",") }),
    );
    let planned = plan(client, namespace, id, without_rollout(job)).await?;
    Ok(trial
        .counts
        .keys()
        .find_map(|group| refusal(&planned, &trial_name(group))))
}

/// Under a new name, all of a group is placed anew, and its present allocations make room.
fn trial_name(group: &str) -> String {
    format!("{group}-trial")
}

fn for_trial(group: Value, trial: &Trial) -> Option<Value> {
    let Value::Object(mut group) = group else {
        return None;
    };
    let name = group.remove("Name")?;
    let name = name.as_str()?;
    let count = *trial.counts.get(name)?;
    group.remove("Scaling");
    group.remove("Volumes");
    group.values_mut().for_each(remove_mounts);
    group.insert("Name".into(), trial_name(name).into());
    group.insert("Count".into(), count.into());

    if name == trial.group {
        trial
            .constraints
            .iter()
            .for_each(|constraint| constrain(&mut group, json!(constraint)));
    }
    Some(group.into())
}

/// Tasks have mounts, and so may the sidecar of a service.
fn remove_mounts(part: &mut Value) {
    match part {
        Value::Object(object) => {
            object.remove("VolumeMounts");
            object.values_mut().for_each(remove_mounts);
        }
        Value::Array(list) => list.iter_mut().for_each(remove_mounts),
        _ => {}
    }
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
    job.remove("Update");
    // A batch job has no rollout, and Nomad refuses one with an `update` block.
    if !matches!(
        job.get("Type").and_then(Value::as_str),
        Some("batch" | "sysbatch")
    ) {
        for group in objects(&mut job, "TaskGroups") {
            group.insert("Update".into(), json!({ "MaxParallel": 0 }));
        }
    }
    job
}

/// The objects in the list under this key.
fn objects<'a>(parent: &'a mut Document, key: &str) -> impl Iterator<Item = &'a mut Document> {
    let list = parent.get_mut(key).and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

fn take_list(object: &mut Document, key: &str) -> Vec<Value> {
    match object.remove(key) {
        Some(Value::Array(list)) => list,
        _ => Vec::new(),
    }
}

async fn plan(client: &Client, namespace: &str, id: &str, mut job: Document) -> Result<Plan, Gap> {
    let unplanned = |part, cause: &str| {
        let message = format!(
            "Nomad's scheduler made no plan for job {id:?}, so its datacenters, pools, constraints and resources were not checked: {cause}."
        );
        Gap::new(part, Scope::job(namespace, id), message)
    };
    if client.caller.region.as_deref() == Some(GLOBAL)
        && client.agents_region().await.as_deref() != Some(GLOBAL)
    {
        let cause =
            "Nomad would plan region global in this agent's own region; ask an agent of global";
        return Err(unplanned(Part::Evidence, cause));
    }
    // A file may give only a name.
    job.insert("ID".into(), id.into());
    let is_system = job
        .get("Type")
        .is_some_and(|kind| kind == "system" || kind == "sysbatch");
    let path = format!("{}/plan", job_path(id));
    let question = json!({ "Job": job }).to_string();
    let asking = client
        .ask::<Plan>(&path, &[("namespace", namespace)], question)
        .await;
    let mut plan = asking.map_err(|error| {
        let cause = error.cause(&format!(
            "plan-job (or submit-job) in namespace {namespace:?}"
        ));
        // An error says nothing of placement: Nomad also answers 500 to a workload identity.
        let part = if matches!(error, ReadError::Failed(_)) {
            Part::Evidence
        } else {
            Part::Plan
        };
        unplanned(part, &cause)
    })?;
    if is_system {
        // Before 1.10.2, the nodes that don't suit it are listed as a failure, even if it runs elsewhere.
        let changes = &plan.annotations.changes;
        let runs_nowhere = |group: &String| {
            changes
                .get(group)
                .is_none_or(|changes| changes.allocations() == 0)
        };
        plan.failed_groups.retain(|group, failure| {
            runs_nowhere(group) || !failure.dimension_exhausted.is_empty()
        });
    }
    Ok(plan)
}
