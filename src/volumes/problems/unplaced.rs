//! Passes on the scheduler's own word that a group cannot be placed.

use std::collections::HashSet;

use super::{job_label, problem};
use crate::{
    nomad::{Evaluation, PlacementFailure},
    volumes::document::{Problem, ProblemCode, Row, Status},
};

/// A reason can name a node, and then there is one for each.
const MAX_REASONS: usize = 3;

/// A volume that serves a group well is not blamed while another of its volumes is plainly at fault.
pub fn excuse_bystanders(rows: &mut [Row]) {
    let owned = |(namespace, job, group): (&str, &str, &str)| [namespace, job, group].map(String::from);
    let at_fault = rows.iter().filter(|row| row.status == Status::Missing || !row.problems.is_empty());
    let explained: HashSet<_> = at_fault
        .flat_map(|row| &row.wanted_by)
        .filter(|want| want.is_awaited)
        .map(|want| owned(want.group()))
        .collect();
    for row in rows.iter_mut().filter(|row| row.status == Status::InUse) {
        for want in row.wanted_by.iter_mut().filter(|want| want.is_awaited) {
            let is_served = row.allocations.iter().any(|user| user.group() == want.group());
            want.is_awaited = !(is_served && explained.contains(&owned(want.group())));
        }
    }
}

pub fn of(row: &Row, blocked: &[Evaluation]) -> Option<Problem> {
    let mut awaited = row.wanted_by.iter().filter(|want| row.exists() && want.is_awaited && want.ask.is_registered);
    let (want, failure) = awaited.find_map(|want| {
        let of_job = blocked
            .iter()
            .filter(|evaluation| evaluation.job_id == want.job_id && evaluation.namespace == want.namespace);
        Some((want, of_job.max_by_key(|evaluation| evaluation.create_index)?.failed_groups.get(&*want.task_group)?))
    })?;
    let message = format!("Nomad cannot place {}: {}; see nomad job status.", job_label(want), reasons(failure));
    problem(ProblemCode::Unplaced, message)
}

fn reasons(failure: &PlacementFailure) -> String {
    let nodes = |count: &u64| format!("{count} {}", if *count == 1 { "node" } else { "nodes" });
    let filtered =
        failure.constraint_filtered.iter().map(|(why, count)| format!("\"{why}\" ruled out {}", nodes(count)));
    let exhausted =
        failure.dimension_exhausted.iter().map(|(what, count)| format!("\"{what}\" is exhausted on {}", nodes(count)));
    let quotas = failure.quota_exhausted.iter().map(|what| format!("quota \"{what}\" is exhausted"));
    let mut reasons: Vec<String> = exhausted.chain(quotas).chain(filtered).collect();
    match reasons.len() {
        0 if failure.nodes_evaluated == 0 => reasons.push("no node was eligible".into()),
        0 => reasons.push("it gives no reason".into()),
        1..=MAX_REASONS => {}
        count => _ = reasons.splice(MAX_REASONS.., [format!("and {} more", count - MAX_REASONS)]),
    }
    reasons.join(", ")
}
