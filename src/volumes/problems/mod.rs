//! Why a volume cannot serve. Pure. A problem is given only on evidence that was read.

mod blame;
mod claims;
mod disks;
mod held;
mod nodes;
mod requests;

use std::collections::HashMap;

pub use self::{
    claims::{Claim, GRACE},
    held::writer_in_the_way,
    requests::modes,
};
use super::{
    document::{Problem, ProblemCode, Row},
    inventory::Inventory,
    locations::Locations,
    relations::GroupId,
    scheduler::Refusal,
};
use crate::nomad::{StickyClaim, VolumeDetails};

/// What was read beyond the lists, for the rows that gave reason to.
#[derive(Default)]
pub struct Evidence {
    /// By the row's position, as are the claims.
    pub details: HashMap<usize, VolumeDetails>,
    pub stale_claims: HashMap<usize, Vec<Claim>>,
    /// The sticky claims whose volume is gone.
    pub dangling_claims: Vec<StickyClaim>,
}

/// The rows must hold every volume of each group that was refused, and every copy of a duplicate.
pub fn add(
    rows: &mut [Row],
    inventory: &Inventory,
    locations: &Locations,
    evidence: &Evidence,
    refusals: &[Refusal],
) {
    let disks = disks::Disks::new(inventory);
    for (position, row) in rows.iter_mut().enumerate() {
        let found = [
            nodes::down(row, inventory),
            nodes::closed_and_only(row, inventory, locations),
            nodes::forgotten(row),
            claims::plugin(row),
            requests::shared(row),
            requests::read_only(row),
            held::before_a_pending_user(row),
            disks.same_disk(row),
            evidence
                .details
                .get(&position)
                .and_then(|details| requests::mode_mismatch(row, details)),
        ];
        let stale = evidence.stale_claims.get(&position).into_iter().flatten();
        let mut problems: Vec<Problem> = found.into_iter().flatten().collect();
        problems.extend(stale.map(|claim| claims::stale(claim, inventory)));
        problems.extend(
            evidence
                .dangling_claims
                .iter()
                .filter_map(|claim| claims::dangling(row, claim)),
        );
        row.problems = problems;
    }
    for copies in rows
        .chunk_by_mut(Row::is_copy_of)
        .filter(|copies| copies.len() > 1)
    {
        let duplicate = nodes::duplicate(copies, inventory);
        copies
            .iter_mut()
            .for_each(|row| row.problems.extend(duplicate.clone()));
    }
    blame::add(rows, inventory, locations, refusals);
    rows.iter_mut().for_each(|row| row.problems.sort());
}

fn problem(code: ProblemCode, message: String) -> Option<Problem> {
    Some(Problem {
        code,
        message,
        group: None,
    })
}

fn problem_of(group: &GroupId, code: ProblemCode, message: String) -> Option<Problem> {
    Some(Problem {
        code,
        message,
        group: Some(group.clone()),
    })
}
