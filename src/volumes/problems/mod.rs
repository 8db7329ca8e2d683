//! Why a volume cannot serve. Pure. A problem is given only on evidence that was read.

mod claims;
mod nodes;
mod requests;
mod unplaced;

use std::collections::HashMap;

pub use self::{
    claims::{Claim, GRACE},
    requests::modes,
};
use super::{
    document::{Problem, ProblemCode, Row, Want},
    inventory::Inventory,
};
use crate::nomad::{Evaluation, StickyClaim, VolumeDetails};

/// What was read beyond the lists, for the rows that gave reason to.
#[derive(Default)]
pub struct Evidence {
    /// By the row's position, as are the claims.
    pub details: HashMap<usize, VolumeDetails>,
    pub stale_claims: HashMap<usize, Vec<Claim>>,
    /// Those whose volume is gone.
    pub dangling_claims: Vec<StickyClaim>,
    pub blocked: Vec<Evaluation>,
}

/// The problems that cost no further read. It takes every row, since some compare rows.
pub fn add_from_lists(rows: &mut [Row], inventory: &Inventory) {
    let hosts = nodes::Hosts::new(inventory);
    for row in rows.iter_mut() {
        let found = [
            hosts.unusable(row),
            hosts.duplicate(row),
            claims::plugin(row),
            requests::shared(row),
            requests::read_only(row),
        ];
        row.problems.extend(found.into_iter().flatten());
        row.drain_strands = hosts.drain_strands(row);
    }
    unplaced::excuse_bystanders(rows);
}

pub fn add_from_evidence(rows: &mut [Row], inventory: &Inventory, evidence: &Evidence) {
    for (position, row) in rows.iter_mut().enumerate() {
        let stale = evidence.stale_claims.get(&position).into_iter().flatten();
        let mut found: Vec<Problem> = stale.map(|claim| claims::stale(claim, inventory)).collect();
        found.extend(evidence.dangling_claims.iter().filter_map(|claim| claims::dangling(row, claim)));
        found.extend(evidence.details.get(&position).and_then(|details| requests::mode_mismatch(row, details)));
        row.problems.extend(found);
        if row.problems.is_empty() {
            row.problems.extend(unplaced::of(row, &evidence.blocked));
        }
        row.problems.sort();
    }
}

fn problem(code: ProblemCode, message: String) -> Option<Problem> {
    Some(Problem { code, message })
}

fn job_label(want: &Want) -> String {
    format!("job {} (group {}, namespace {})", want.job_id, want.task_group, want.namespace)
}
