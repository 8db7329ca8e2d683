//! Why a volume cannot serve. Pure. A problem is given only on evidence that was read.

mod blame;
mod claims;
mod disks;
mod held;
mod nodes;
mod problem;
mod requests;

use std::collections::{HashMap, HashSet};

pub use self::{
    claims::{Claim, GRACE},
    held::writer_in_the_way,
    problem::{Problem, ProblemCode, allow_new_codes},
    requests::modes,
};
use super::{history::History, host_path, locations::Locations, scheduler::Refusal};
use crate::{
    nomad::{StickyClaim, VolumeDetails},
    volumes::{
        join::Volume,
        read::{GroupId, Snapshot},
    },
};

/// What was read beyond the lists, for the volumes that gave reason to.
#[derive(Default)]
pub struct Evidence {
    /// By the volume's position, as are the claims.
    pub details: HashMap<usize, VolumeDetails>,
    pub stale_claims: HashMap<usize, Vec<Claim>>,
    /// The sticky claims whose volume is gone.
    pub dangling_claims: Vec<StickyClaim>,
    pub history: History,
    /// The groups that lack allocations, and whose deployment has failed.
    pub failed_deployments: HashSet<GroupId>,
}

/// The problems of each volume. The volumes must hold all those of each group that was refused, and
/// every copy of a duplicate.
pub fn find(
    volumes: &[Volume],
    snapshot: &Snapshot,
    locations: &Locations,
    evidence: &Evidence,
    refusals: &[Refusal],
) -> Vec<Vec<Problem>> {
    let disks = disks::Disks::new(snapshot);
    let mut all = Vec::with_capacity(volumes.len());
    for copies in volumes.chunk_by(Volume::is_copy_of) {
        let duplicate = nodes::duplicate(copies, all.len(), snapshot, evidence);
        for volume in copies {
            let position = all.len();
            let details = evidence.details.get(&position);
            let found = [
                nodes::down(volume, snapshot),
                nodes::closed_and_only(volume, snapshot, locations),
                nodes::forgotten(volume),
                nodes::not_ready(volume, snapshot),
                duplicate.clone(),
                claims::plugin(volume),
                requests::shared(volume),
                requests::read_only(volume),
                requests::contradiction(volume),
                requests::given_up(volume, &evidence.failed_deployments),
                held::before_a_pending_user(volume),
                disks.same_disk(volume, host_path(volume, details)),
                details.and_then(|details| requests::mode_mismatch(volume, details)),
            ];
            let stale = evidence.stale_claims.get(&position).into_iter().flatten();
            let mut problems: Vec<Problem> = found.into_iter().flatten().collect();
            problems.extend(stale.map(|claim| claims::stale(claim, snapshot)));
            problems.extend(
                evidence
                    .dangling_claims
                    .iter()
                    .filter_map(|claim| claims::dangling(volume, claim)),
            );
            all.push(problems);
        }
    }
    blame::add(volumes, &mut all, snapshot, locations, refusals);
    all.iter_mut().for_each(|problems| problems.sort());
    all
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
