//! When Nomad cannot place a group, picks the volumes that get the problem: the one at fault if
//! that is known, or else those that the group waits for.

use std::collections::HashMap;

use super::{held, nodes, problem_of};
use crate::volumes::{
    document::{Kind, Problem, ProblemCode, Row},
    inventory::Inventory,
    locations::{Locations, host_volumes},
    relations::{GroupId, Want},
    scheduler::Refusal,
    status::Status,
};

/// A row, by its position, and how the refused group wants it.
type Suspect = (usize, Want);

pub fn add(rows: &mut [Row], inventory: &Inventory, locations: &Locations, refusals: &[Refusal]) {
    let mut by_group: HashMap<GroupId, Vec<Suspect>> = HashMap::new();
    for (position, row) in rows.iter().enumerate() {
        for want in row.wanted_by.iter().filter(|want| want.is_awaited()) {
            by_group
                .entry(want.requester.id.clone())
                .or_default()
                .push((position, want.clone()));
        }
    }
    for refusal in refusals {
        if let Some(mut suspects) = by_group.remove(&refusal.group) {
            // The group doesn't wait for an index whose allocation already runs.
            keep_if_any(
                &mut suspects,
                |(position, want)| {
                    want.index.is_some() && !rows[*position].is_used_by(&want.requester.id)
                },
                |(_, want)| want.index.is_none(),
            );
            explain(rows, suspects, refusal, inventory, locations);
        }
    }
}

fn explain(
    rows: &mut [Row],
    mut suspects: Vec<Suspect>,
    refusal: &Refusal,
    inventory: &Inventory,
    locations: &Locations,
) {
    let has_status = |status| {
        suspects
            .iter()
            .any(|(position, _)| rows[*position].status() == status)
    };
    let is_job_file = suspects.iter().any(|(_, want)| want.requester.is_proposed);
    // A missing volume explains itself, and an unknown one may be the cause. A job file gets the
    // problem all the same, so that its check fails.
    if has_status(Status::Missing) || (has_status(Status::Unknown) && !is_job_file) {
        return;
    }
    let verdict = format!("Nomad cannot place {}: {}.", refusal.group, refusal.reason);

    for (position, want) in &suspects {
        let row = &mut rows[*position];
        if !row.is_used_by(&want.requester.id) {
            add_once(row, nodes::closed(row, inventory, &want.requester.id));
        }
    }
    add_held(rows, &suspects, held::by_another_group);
    if !is_job_file
        && !suspects
            .iter()
            .any(|(position, want)| has_cause(&rows[*position], want))
    {
        add_held(rows, &suspects, held::by_its_own_group);
    }

    let mut is_explained = false;
    for (position, _) in &suspects {
        if let Some(cause) = rows[*position]
            .problems
            .iter_mut()
            .find(|problem| problem.keeps_from_placement(&refusal.group))
        {
            cause.message = format!("{} {verdict}", cause.message);
            is_explained = true;
        }
    }
    if is_explained {
        return;
    }
    let is_in_doubt = |row: &Row| {
        row.status() == Status::Unknown || (row.kind == Kind::Host && !inventory.coverage.has_nodes)
    };
    keep_if_any(
        &mut suspects,
        |(position, _)| is_in_doubt(&rows[*position]),
        |_| false,
    );
    let has_no_node = |want: &Want| inventory.coverage.has_nodes && !locations.has_node_for(want);
    keep_if_any(&mut suspects, |(_, want)| has_no_node(want), |_| false);
    keep_if_any(
        &mut suspects,
        |(position, want)| !rows[*position].is_used_by(&want.requester.id),
        |_| false,
    );
    for (position, want) in suspects {
        let mut message = verdict.clone();
        if has_no_node(&want) {
            message += &format!(
                " No usable node has {}.",
                host_volumes(&want).join(" together with ")
            );
        }
        rows[position]
            .problems
            .extend(problem_of(&refusal.group, ProblemCode::Unplaced, message));
    }
}

/// A held volume is a cause only if no other copy of it is free. `find` is also given the number of
/// copies.
fn add_held(
    rows: &mut [Row],
    suspects: &[Suspect],
    find: fn(&Row, &Want, usize) -> Option<Problem>,
) {
    let mut by_name: HashMap<_, Vec<&Suspect>> = HashMap::new();
    for suspect in suspects {
        let row = &rows[suspect.0];
        by_name
            .entry((row.kind, row.volume_name.clone()))
            .or_default()
            .push(suspect);
    }
    for copies in by_name.values() {
        let is_taken = |(position, want): &&Suspect| {
            has_cause(&rows[*position], want)
                || held::writer_in_the_way(&rows[*position], want).is_some()
        };
        if copies.iter().all(is_taken) {
            for (position, want) in copies {
                let row = &mut rows[*position];
                add_once(row, find(row, want, copies.len()));
            }
        }
    }
}

fn has_cause(row: &Row, want: &Want) -> bool {
    row.problems
        .iter()
        .any(|problem| problem.keeps_from_placement(&want.requester.id))
}

fn add_once(row: &mut Row, problem: Option<Problem>) {
    let is_new = |new: &Problem| {
        row.problems
            .iter()
            .all(|old| (old.code, &old.group) != (new.code, &new.group))
    };
    let problem = problem.filter(is_new);
    row.problems.extend(problem);
}

/// If any suspect is `likely`, keeps only those, and those that `stay` in any case.
fn keep_if_any(
    suspects: &mut Vec<Suspect>,
    is_likely: impl Fn(&Suspect) -> bool,
    stays: impl Fn(&Suspect) -> bool,
) {
    if suspects.iter().any(&is_likely) {
        suspects.retain(|suspect| is_likely(suspect) || stays(suspect));
    }
}
