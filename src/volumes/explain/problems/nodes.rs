//! Problems with a host volume's node.

use std::{collections::HashSet, path::Path};

use super::{Evidence, Problem, ProblemCode, problem};
use crate::{
    base::text::some_of,
    volumes::{
        explain::{host_path, locations::Locations},
        join::{Form, Status, Volume},
        read::{GroupId, Part, Scope, Snapshot},
    },
};

const MAX_COPIES: usize = 4;

pub fn down(volume: &Volume, snapshot: &Snapshot) -> Option<Problem> {
    let id = volume.node_id?;
    let node = snapshot.node(id);
    // Spare static volumes are not reported, or every node that leaves the cluster would raise an
    // alert.
    let is_spare = matches!(volume.form, Form::Static(..))
        && !volume.is_asked_for()
        && volume.left_by.is_none();
    if is_spare || !(snapshot.is_gone(id) || node?.is_unreachable()) {
        return None;
    }
    let label = snapshot.node_label(id);
    let state = node.map_or("gone", |node| &node.status);
    let advice = match volume.status {
        Status::Unused if volume.is_dynamic() => {
            "or clear the volume with nomad volume delete -type host -force if it is gone for good"
        }
        _ => {
            "or follow the recipe \"Restore a replica\" (docs/recipes.md), which gives a new folder the name only once the data is in"
        }
    };
    let message = format!("Its node {label} is {state}; bring the node back, {advice}.");
    problem(ProblemCode::NodeDown, message)
}

/// Its node takes no work, and no other has what one of its groups needs.
pub fn closed_and_only(
    volume: &Volume,
    snapshot: &Snapshot,
    locations: &Locations,
) -> Option<Problem> {
    if snapshot.node(volume.node_id?)?.takes_work() {
        return None;
    }
    let want = volume
        .wants
        .iter()
        .find(|want| !want.is_standby() && !locations.has_node_for(want))?;
    closed(volume, snapshot, &want.requester.id)
}

/// Its node takes no work. `group` has found no other.
pub fn closed(volume: &Volume, snapshot: &Snapshot, group: &GroupId) -> Option<Problem> {
    let node = snapshot.node(volume.node_id?)?;
    if node.takes_work() || node.is_unreachable() {
        return None;
    }
    let (code, state, advice) = match node.drain {
        true => (ProblemCode::NodeDraining, "draining", "stop the drain"),
        false => (
            ProblemCode::NodeIneligible,
            "ineligible",
            "make the node eligible",
        ),
    };
    let label = snapshot.node_label(&node.id);
    problem(
        code,
        format!(
            "Its node {label} is {state}, and {group} has no other node for it; {advice}, or follow the recipe \"Move a replica\"."
        ),
    )
}

pub fn not_ready(volume: &Volume, snapshot: &Snapshot) -> Option<Problem> {
    let Form::Dynamic(dynamic, _) = volume.form else {
        return None;
    };
    if dynamic.state == "ready" || !volume.is_needed() {
        return None;
    }
    let message = format!(
        "It is {}, so Nomad places nothing on it. If that lasts, read the log of node {}, repair the volume's plugin or folder there, and restart that client.",
        dynamic.state,
        snapshot.node_label(&dynamic.node_id)
    );
    problem(ProblemCode::NotReady, message)
}

pub fn forgotten(volume: &Volume) -> Option<Problem> {
    let Form::Forgotten(_, reported) = volume.form else {
        return None;
    };
    let message = format!(
        "Its node reports it as {} in {}, but the servers don't know it, so no job can use it. After an ordinary delete, this volume goes within ten seconds. After a forced one, its data is still there, and the node takes no new volume of this name; to use the data, pack it and follow the recipe \"Restore a replica\" on another node.",
        reported.id, reported.path
    );
    problem(ProblemCode::Forgotten, message)
}

/// The copies are the volumes of one name in one namespace, and the first is at position `start`.
pub fn duplicate(
    copies: &[Volume],
    start: usize,
    snapshot: &Snapshot,
    evidence: &Evidence,
) -> Option<Problem> {
    let mut wants = copies.iter().flat_map(|volume| &volume.wants);
    let want = wants.find(|want| copies.len() > 1 && want.index.is_some())?;
    let copies = || copies.iter().zip(start..);
    let described: Vec<String> = copies()
        .map(|(copy, position)| describe_copy(copy, position, snapshot, evidence))
        .collect();
    let count = described.len();
    let mut paths =
        copies().filter_map(|(copy, position)| host_path(copy, evidence.details.get(&position)));
    let mut seen = HashSet::new();
    let shared = paths.find(|path| !seen.insert(Path::new(*path))).map(|path| {
        format!(" Two of them have the same path, {path}: on shared storage that is one folder, and deleting either destroys the data of both.")
    });
    let message = format!(
        "It has {count} copies, so {} may start on the wrong data: {}.{} Keep the one that has the data, and take the name from the rest by the recipe \"Retire a copy\".",
        want.requester.id,
        some_of(described, MAX_COPIES, "; "),
        shared.unwrap_or_default()
    );
    problem(ProblemCode::Duplicate, message)
}

fn describe_copy(
    volume: &Volume,
    position: usize,
    snapshot: &Snapshot,
    Evidence { history, .. }: &Evidence,
) -> String {
    let id = volume.id.unwrap_or_default();
    let node = snapshot.node_label(volume.node_id.unwrap_or_default());
    let made = volume
        .created_at()
        .map_or("at an unknown time".into(), |time| time.to_string());
    let knows_all_users = history.is_whole
        && !snapshot
            .gaps
            .has(Part::Allocations, &Scope::namespace(volume.namespace()));
    let use_of_it = match (volume.users.first(), history.last_users.get(&position)) {
        (Some(user), _) => format!("in use by {} ({})", user.name, user.id),
        (None, Some(user)) => format!(
            "last used by {} ({}) until {}",
            user.name, user.id, user.ended_at
        ),
        (None, None) if knows_all_users => "with no user that Nomad remembers".into(),
        (None, None) => "whose last user was not read".into(),
    };
    format!("{id} on node {node}, made {made}, {use_of_it}")
}
