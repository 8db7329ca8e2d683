//! Problems with a host volume's node.

use super::problem;
use crate::volumes::{
    document::{Problem, ProblemCode, Row},
    inventory::Inventory,
    locations::Locations,
    relations::GroupId,
    status::Status,
};

const MAX_COPIES: usize = 4;

pub fn down(row: &Row, inventory: &Inventory) -> Option<Problem> {
    let id = row.node_id.as_deref()?;
    let node = inventory.nodes.as_ref()?.get(id);
    // Spare static volumes are not reported, or every node that leaves the cluster would raise an
    // alert.
    if node.is_some_and(|node| !node.is_unreachable()) || row.is_spare() {
        return None;
    }
    let label = inventory.node_label(id);
    let state = node.map_or("gone", |node| &node.status);
    let advice = match row.status() {
        Status::Unused if row.is_dynamic() => {
            "or clear the volume with nomad volume delete -type host -force if it is gone for good"
        }
        _ => {
            "or follow the recipe \"Restore a replica\" (docs/recipes.md), which keeps the job off a new volume until the data is in"
        }
    };
    let message = format!("Its node {label} is {state}; bring the node back, {advice}.");
    problem(ProblemCode::NodeDown, message)
}

/// Its node takes no work, and no other has what one of its groups needs.
pub fn closed_and_only(row: &Row, inventory: &Inventory, locations: &Locations) -> Option<Problem> {
    if inventory.node(row.node_id.as_deref()?)?.takes_work() {
        return None;
    }
    let want = row
        .wanted_by
        .iter()
        .find(|want| !want.is_standby() && !locations.has_node_for(want))?;
    closed(row, inventory, &want.requester.id)
}

/// Its node takes no work. `group` has found no other.
pub fn closed(row: &Row, inventory: &Inventory, group: &GroupId) -> Option<Problem> {
    let node = inventory.node(row.node_id.as_deref()?)?;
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
    let label = inventory.node_label(&node.id);
    problem(
        code,
        format!(
            "Its node {label} is {state}, and {group} has no other node for it; {advice}, or follow the recipe \"Move a replica\"."
        ),
    )
}

pub fn forgotten(row: &Row) -> Option<Problem> {
    let message = format!(
        "Its node reports it as {} in {}, but the servers don't know it, so no job can use it. After an ordinary delete, this row goes within ten seconds. After a forced one, its data is still there, and the node takes no new volume of this name; to use the data, pack it and follow the recipe \"Restore a replica\" on another node.",
        row.notes.forgotten_id.as_ref()?,
        row.host_path.as_deref().unwrap_or_default()
    );
    problem(ProblemCode::Forgotten, message)
}

/// The rows are those of one name in one namespace.
pub fn duplicate(copies: &[Row], inventory: &Inventory) -> Option<Problem> {
    let want = copies
        .iter()
        .flat_map(|row| &row.wanted_by)
        .find(|want| want.index.is_some())?;
    let mut described: Vec<String> = copies
        .iter()
        .take(MAX_COPIES)
        .map(|row| describe_copy(row, inventory))
        .collect();
    if copies.len() > MAX_COPIES {
        described.push(format!("and {} more", copies.len() - MAX_COPIES));
    }
    let message = format!(
        "It has {} copies, so {} may start on the wrong data: {}. Keep the one that has the data, and remove the rest by the recipe \"Remove the old copy\".",
        copies.len(),
        want.requester.id,
        described.join("; ")
    );
    problem(ProblemCode::Duplicate, message)
}

fn describe_copy(row: &Row, inventory: &Inventory) -> String {
    let id = row.volume_id.as_deref().unwrap_or_default();
    let node = inventory.node_label(row.node_id.as_deref().unwrap_or_default());
    let made = row
        .created_at
        .map_or("at an unknown time".into(), |time| time.to_string());
    let use_of_it = match (row.allocations.first(), &row.last_user) {
        (Some(user), _) => format!("in use by {} ({})", user.name, user.id),
        (None, Some(user)) => format!(
            "last used by {} ({}) until {}",
            user.name, user.id, user.ended_at
        ),
        (None, None) => "with no user that Nomad remembers".into(),
    };
    format!("{id} on node {node}, made {made}, {use_of_it}")
}
