//! Problems with the place of a host volume.

use super::problem;
use crate::volumes::{
    document::{Problem, ProblemCode, Row},
    inventory::Inventory,
    places::Places,
    relations::GroupId,
};

pub fn down(row: &Row, inventory: &Inventory) -> Option<Problem> {
    let id = row.node_id.as_deref()?;
    let node = inventory.nodes.as_ref()?.get(id);
    // Every node may have a few static volumes that nothing asks for, and nodes come and go.
    if node.is_some_and(|node| !node.is_unreachable()) || row.is_spare() {
        return None;
    }
    let label = inventory.node_label(id);
    let state = node.map_or("gone", |node| &node.status);
    let message = format!(
        "Its node {label} is {state}; bring the node back, or restore the data into a new volume on another node."
    );
    problem(ProblemCode::NodeDown, message)
}

/// Its node takes no work, and no other has what one of its groups needs.
pub fn closed_and_only(row: &Row, inventory: &Inventory, places: &Places) -> Option<Problem> {
    if inventory.node(row.node_id.as_deref()?)?.takes_work() {
        return None;
    }
    let want = row.wanted_by.iter().find(|want| !want.is_standby() && !places.has_node_for(want, None))?;
    closed(row, inventory, &want.ask.id)
}

/// Its node takes no work. `group` has found no other.
pub fn closed(row: &Row, inventory: &Inventory, group: &GroupId) -> Option<Problem> {
    let node = inventory.node(row.node_id.as_deref()?)?;
    if node.takes_work() || node.is_unreachable() {
        return None;
    }
    let (code, state, advice) = match node.drain {
        true => (ProblemCode::NodeDraining, "draining", "stop the drain"),
        false => (ProblemCode::NodeIneligible, "ineligible", "make the node eligible"),
    };
    let label = inventory.node_label(&node.id);
    problem(
        code,
        format!("Its node {label} is {state}, and {group} has no other node for it; {advice}, or move the data."),
    )
}

pub fn duplicate(row: &Row, inventory: &Inventory, places: &Places) -> Option<Problem> {
    if !row.is_dynamic() {
        return None;
    }
    let want = row.wanted_by.iter().find(|want| want.index.is_some())?;
    let mut nodes = places.nodes_with(row.namespace.as_deref()?, &row.volume_name);
    nodes.retain(|node| Some(*node) != row.node_id.as_deref());
    let nodes: Vec<String> = nodes.into_iter().map(|node| inventory.node_label(node)).take(4).collect();
    let others = match nodes.len() {
        0 => return None,
        1..=3 => nodes.join(" and node "),
        _ => format!("{} and several more", nodes[0]),
    };
    let message = format!(
        "A volume of this name is also on node {others}, so {} may start on the wrong data; keep the one that has the data, and delete the rest.",
        want.ask.id
    );
    problem(ProblemCode::Duplicate, message)
}
