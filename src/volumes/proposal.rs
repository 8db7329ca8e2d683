//! What a job that is about to be submitted would do: whether Nomad can place it, and which
//! replicas change volumes.

use std::collections::BTreeSet;

use super::{
    document::{Code, Kind, Row, Warning},
    inventory::{Inventory, JobState},
    locations::{Locations, host_volumes},
    problems::writer_in_the_way,
    relations::Want,
    scheduler::{
        Refusal,
        plans::{self, Document},
    },
};
use crate::nomad::{Client, Job, split_index};

const MAX_MOVES: usize = 3;

pub struct Proposal {
    pub job: Job,
    /// The same job with all its members, for Nomad to plan.
    pub document: Document,
}

/// The scheduler's verdict.
pub async fn plan(
    client: &Client,
    job: &JobState,
    document: &Document,
    rows: &[Row],
) -> Result<Vec<Refusal>, Warning> {
    if proposed_wants(rows).next().is_none() {
        return Ok(Vec::new());
    }
    let outcomes = plans::of_job_file(client, &job.namespace, &job.id, document.clone()).await?;
    let mut refusals = Vec::new();
    for group in &job.spec.task_groups {
        let id = job.group_id(group);
        let mut reason = outcomes
            .iter()
            .find_map(|outcome| outcome.refusal_of(&group.name));
        // The scheduler places a canary beside its own job's CSI claim, and the canary then never
        // starts.
        if reason.is_none()
            && outcomes
                .iter()
                .any(|outcome| outcome.has_canary_of(&group.name))
        {
            let mut csi = proposed_wants(rows)
                .filter(|(row, want)| row.kind == Kind::Csi && want.requester.id == id);
            reason = csi.find_map(|(row, want)| {
                let writer = writer_in_the_way(row, want)?;
                Some(format!(
                    "its canary cannot claim {} while allocation {} writes to it",
                    row.volume_name, writer.id
                ))
            });
        }
        refusals.extend(reason.map(|reason| Refusal { group: id, reason }));
    }
    Ok(refusals)
}

/// Our own verdict, where the scheduler is not asked.
pub fn without_a_node(rows: &[Row], locations: &Locations, inventory: &Inventory) -> Vec<Refusal> {
    if !inventory.coverage.has_nodes {
        return Vec::new();
    }
    let unmounted = proposed_wants(rows)
        .filter(|(row, want)| row.kind == Kind::Host && !row.is_used_by(&want.requester.id));
    let unplaceable = unmounted.filter(|(_, want)| !locations.has_node_for(want));
    let refusal = |(_, want): (&Row, &Want)| Refusal {
        group: want.requester.id.clone(),
        reason: format!(
            "no usable node has {}",
            host_volumes(want).join(" together with ")
        ),
    };
    unplaceable.map(refusal).collect()
}

/// A warning if running allocations would give up a volume for another.
pub fn moved_replicas(inventory: &Inventory) -> Option<Warning> {
    let job = inventory.proposed()?;
    let running = inventory
        .live
        .iter()
        .filter(|resolved| resolved.stub.is_meant_to_run());
    let mut moves = Vec::new();
    for resolved in running.filter(|resolved| {
        resolved.stub.namespace == job.namespace && resolved.stub.job_id == job.id
    }) {
        let stub = &resolved.stub;
        let index = split_index(&stub.name).1.unwrap_or_default();
        // If its group is renamed, any group may be its successor.
        let has_group = job
            .spec
            .task_groups
            .iter()
            .any(|group| group.name == stub.task_group);
        let requests = job.requests().filter(|(group, ..)| {
            (!has_group || group.name == stub.task_group) && index < group.count
        });
        let after: BTreeSet<_> = requests
            .map(|(_, kind, request)| (kind, request.volume_name(&stub.name)))
            .collect();
        let before: BTreeSet<_> = resolved
            .uses()
            .map(|(kind, name, _)| (kind, name))
            .collect();
        let only_in = |these: &BTreeSet<(Kind, String)>, others| {
            let names = these
                .difference(others)
                .map(|(kind, name)| format!("{} volume {name}", kind.name()));
            names.collect::<Vec<_>>().join(" and ")
        };
        let from = only_in(&before, &after);
        let to = only_in(&after, &before);
        if !from.is_empty() && !to.is_empty() {
            moves.push(format!("{} from {from} to {to}", stub.name));
        }
    }
    if moves.is_empty() {
        return None;
    }
    moves.sort();
    if moves.len() > MAX_MOVES {
        let more = format!("and {} more", moves.len() - MAX_MOVES);
        moves.splice(MAX_MOVES.., [more]);
    }
    let message = format!(
        "The job file moves running replicas to other volumes, without their data: {}.",
        moves.join(", ")
    );
    Some(Warning::new(
        Code::ReplicasMove,
        Some(&job.namespace),
        message,
    ))
}

fn proposed_wants(rows: &[Row]) -> impl Iterator<Item = (&Row, &Want)> {
    let all = rows
        .iter()
        .flat_map(|row| row.wanted_by.iter().map(move |want| (row, want)));
    all.filter(|(_, want)| want.requester.is_proposed && want.is_needed())
}
