//! When Nomad cannot place a group, picks the volumes that get the problem: the one at fault if
//! that is known, or else those that the group waits for.

use std::collections::HashMap;

use super::{Problem, ProblemCode, held, nodes, problem_of};
use crate::{
    nomad::Kind,
    volumes::{
        explain::{
            locations::{Locations, host_volumes},
            scheduler::Refusal,
        },
        join::{Status, Volume, Want},
        read::{GroupId, Snapshot},
    },
};

/// A volume that a refused group wants.
#[derive(Clone, Copy)]
struct Suspect<'a> {
    position: usize,
    volume: &'a Volume<'a>,
    want: &'a Want,
}

impl Suspect<'_> {
    fn is_served(&self) -> bool {
        self.volume.is_used_by(&self.want.requester.id)
    }

    fn has_cause(&self, problems: &[Vec<Problem>]) -> bool {
        problems[self.position]
            .iter()
            .any(|problem| problem.keeps_from_placement(&self.want.requester.id))
    }
}

/// `problems` has a list for each volume.
pub fn add(
    volumes: &[Volume],
    problems: &mut [Vec<Problem>],
    snapshot: &Snapshot,
    locations: &Locations,
    refusals: &[Refusal],
) {
    let mut by_group: HashMap<&GroupId, Vec<Suspect>> = HashMap::new();
    for (position, volume) in volumes.iter().enumerate() {
        for want in volume.wants.iter().filter(|want| want.is_awaited()) {
            by_group
                .entry(&want.requester.id)
                .or_default()
                .push(Suspect {
                    position,
                    volume,
                    want,
                });
        }
    }
    for refusal in refusals {
        if let Some(mut suspects) = by_group.remove(&refusal.group) {
            // The group doesn't wait for an index whose allocation already runs.
            if suspects
                .iter()
                .any(|suspect| suspect.want.index.is_some() && !suspect.is_served())
            {
                suspects.retain(|suspect| suspect.want.index.is_none() || !suspect.is_served());
            }
            explain(problems, suspects, refusal, snapshot, locations);
        }
    }
}

fn explain(
    problems: &mut [Vec<Problem>],
    mut suspects: Vec<Suspect>,
    refusal: &Refusal,
    snapshot: &Snapshot,
    locations: &Locations,
) {
    let has_status = |status| {
        suspects
            .iter()
            .any(|suspect| suspect.volume.status == status)
    };
    let is_job_file = suspects
        .iter()
        .any(|suspect| suspect.want.requester.is_proposed);
    // A missing volume explains itself, and an unknown one may be the cause. A job file gets the
    // problem all the same, so that its check fails.
    if has_status(Status::Missing) || (has_status(Status::Unknown) && !is_job_file) {
        return;
    }
    let verdict = format!("Nomad cannot place {}: {}.", refusal.group, refusal.reason);

    for suspect in suspects.iter().filter(|suspect| !suspect.is_served()) {
        add_once(
            &mut problems[suspect.position],
            nodes::closed(suspect.volume, snapshot, &refusal.group),
        );
    }
    add_held(problems, &suspects, held::by_another_group);
    if !is_job_file && !suspects.iter().any(|suspect| suspect.has_cause(problems)) {
        add_held(problems, &suspects, held::by_its_own_group);
    }

    let mut is_explained = false;
    for suspect in &suspects {
        let mut own = problems[suspect.position].iter_mut();
        if let Some(cause) = own.find(|problem| problem.keeps_from_placement(&refusal.group)) {
            cause.message = format!("{} {verdict}", cause.message);
            is_explained = true;
        }
    }
    if is_explained {
        return;
    }
    let is_in_doubt = |volume: &Volume| {
        volume.status == Status::Unknown || (volume.kind == Kind::Host && !snapshot.has_nodes())
    };
    let has_no_node = |want: &Want| snapshot.has_nodes() && !locations.has_node_for(want);
    keep_if_any(&mut suspects, |suspect| is_in_doubt(suspect.volume));
    keep_if_any(&mut suspects, |suspect| has_no_node(suspect.want));
    keep_if_any(&mut suspects, |suspect| !suspect.is_served());
    for Suspect { position, want, .. } in suspects {
        let mut message = verdict.clone();
        if has_no_node(want) {
            message += &format!(
                " No usable node has {}.",
                host_volumes(want).join(" together with ")
            );
        }
        problems[position].extend(problem_of(&refusal.group, ProblemCode::Unplaced, message));
    }
}

/// A held volume is a cause only if no other copy of it is free. `find` is also given the number of
/// copies.
fn add_held(
    problems: &mut [Vec<Problem>],
    suspects: &[Suspect],
    find: fn(&Volume, &Want, usize) -> Option<Problem>,
) {
    let mut by_name: HashMap<_, Vec<&Suspect>> = HashMap::new();
    for suspect in suspects {
        by_name
            .entry((suspect.volume.kind, &suspect.volume.name))
            .or_default()
            .push(suspect);
    }
    for copies in by_name.values() {
        let is_taken = |copy: &&Suspect| {
            copy.has_cause(problems) || held::writer_in_the_way(copy.volume, copy.want).is_some()
        };
        if copies.iter().all(is_taken) {
            for copy in copies {
                // No waiting cures wrong modes.
                let group = &copy.want.requester.id;
                let has_wrong_modes = |problem: &Problem| {
                    problem.code == ProblemCode::ModeMismatch && problem.keeps_from_placement(group)
                };
                if problems[copy.position].iter().any(has_wrong_modes) {
                    continue;
                }
                add_once(
                    &mut problems[copy.position],
                    find(copy.volume, copy.want, copies.len()),
                );
            }
        }
    }
}

fn add_once(problems: &mut Vec<Problem>, problem: Option<Problem>) {
    let is_new = |new: &Problem| {
        problems
            .iter()
            .all(|old| (old.code, &old.group) != (new.code, &new.group))
    };
    let problem = problem.filter(is_new);
    problems.extend(problem);
}

fn keep_if_any(suspects: &mut Vec<Suspect>, is_likely: impl Fn(&Suspect) -> bool) {
    if suspects.iter().any(&is_likely) {
        suspects.retain(is_likely);
    }
}
