//! Answers "can Nomad place it?" in the scheduler's own words: from what it last did, or from a
//! plan.

pub mod evaluations;
pub mod plans;

use crate::{base::text::some_of, nomad::PlacementFailure, volumes::read::GroupId};

const NODE_ID: &str = "${node.unique.id}";

/// Some reasons name a node, so a large cluster can have hundreds.
const MAX_REASONS: usize = 3;

/// A group that Nomad cannot place.
pub struct Refusal {
    pub group: GroupId,
    pub reason: String,
}

fn reasons(failure: &PlacementFailure) -> String {
    let nodes = |count: &u64| format!("{count} {}", if *count == 1 { "node" } else { "nodes" });
    // Trials and drains add a constraint of their own, which tells the user nothing.
    let own = ["set_contains_any", "!="].map(|operand| format!("{NODE_ID} {operand}"));
    let mut filters: Vec<_> = failure.constraint_filtered.iter().collect();
    if filters.len() > 1 || !failure.dimension_exhausted.is_empty() {
        filters.retain(|(why, _)| !own.iter().any(|start| why.starts_with(start)));
    }
    let filtered = filters
        .into_iter()
        .map(|(why, count)| format!("\"{why}\" ruled out {}", nodes(count)));
    let exhausted = failure
        .dimension_exhausted
        .iter()
        .map(|(what, count)| format!("\"{what}\" is exhausted on {}", nodes(count)));
    let quotas = failure
        .quota_exhausted
        .iter()
        .map(|what| format!("quota \"{what}\" is exhausted"));
    let reasons: Vec<String> = exhausted.chain(quotas).chain(filtered).collect();
    match reasons.len() {
        0 if failure.nodes_evaluated == 0 => "no node was eligible".into(),
        0 => "it gives no reason".into(),
        _ => some_of(reasons, MAX_REASONS, ", "),
    }
}
