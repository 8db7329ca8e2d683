//! Problems with the place of a host volume.

use foldhash::HashMap;

use super::{job_label, problem};
use crate::volumes::{
    document::{Problem, ProblemCode, Row, Want},
    inventory::Inventory,
};

pub struct Hosts<'a> {
    inventory: &'a Inventory,
    /// By name: the node and namespace of each host volume. A static one, or one that only its node
    /// reports, has no known namespace.
    places: HashMap<&'a str, Vec<(&'a str, Option<&'a str>)>>,
}

impl<'a> Hosts<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut places: HashMap<_, Vec<_>> = HashMap::default();
        for volume in &inventory.dynamic {
            places.entry(&*volume.name).or_default().push((&*volume.node_id, Some(&*volume.namespace)));
        }
        let knows_dynamic = inventory.view.values().all(|sight| sight.dynamic);
        for node in inventory.each_node() {
            for (name, _) in node.host_volumes.iter().filter(|(_, volume)| volume.id.is_empty() || !knows_dynamic) {
                places.entry(name.as_str()).or_default().push((&*node.id, None));
            }
        }
        Self { inventory, places }
    }

    fn other_places(&self, row: &Row) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let places = self.places.get(row.volume_name.as_str()).into_iter().flatten().copied();
        places.filter(|(node, _)| Some(*node) != row.node_id.as_deref())
    }

    /// Whether a job of this namespace could find a volume of the row's name on another node that takes work.
    fn has_other_node(&self, row: &Row, namespace: &str) -> bool {
        self.other_places(row).any(|(node, owner)| {
            owner.is_none_or(|owner| owner == namespace)
                && self.inventory.node(node).is_some_and(|node| node.takes_work())
        })
    }

    /// `None` where it doesn't apply, or cannot be told.
    pub fn drain_strands(&self, row: &Row) -> Option<bool> {
        self.inventory.nodes.as_ref().and(row.node_id.as_ref())?;
        // A sticky group returns to the very volume that it has, and a duplicate holds other data.
        let is_tied = |want: &Want| {
            want.ask.requests.iter().any(|request| request.sticky || (request.per_alloc && row.is_dynamic()))
                && row.allocations.iter().any(|user| user.group() == want.group())
        };
        let strands = row
            .wanted_by
            .iter()
            .any(|want| want.is_needed && (is_tied(want) || !self.has_other_node(row, &want.namespace)));
        (strands || self.inventory.view.values().all(|sight| sight.jobs && sight.dynamic)).then_some(strands)
    }

    pub fn unusable(&self, row: &Row) -> Option<Problem> {
        let id = row.node_id.as_deref()?;
        let (node, label) = (self.inventory.nodes.as_ref()?.get(id), self.inventory.node_label(id));
        let Some(node) = node.filter(|node| !node.is_unreachable()) else {
            let state = node.map_or("gone", |node| &node.status);
            let message = format!(
                "Its node {label} is {state}; bring the node back, or restore the data into a new volume on another node."
            );
            return problem(ProblemCode::NodeDown, message);
        };
        if node.takes_work() {
            return None;
        }
        let job = job_label(row.wanted_by.iter().find(|want| !self.has_other_node(row, &want.namespace))?);
        let (code, state, advice) = match node.drain {
            true => (ProblemCode::NodeDraining, "draining", "stop the drain"),
            false => (ProblemCode::NodeIneligible, "ineligible", "make the node eligible"),
        };
        problem(
            code,
            format!("Its node {label} is {state}, and {job} has no other node for it; {advice}, or move the data."),
        )
    }

    pub fn duplicate(&self, row: &Row) -> Option<Problem> {
        let want = row.wanted_by.iter().find(|want| want.index.is_some()).filter(|_| row.is_dynamic())?;
        let twins = self.other_places(row).filter(|(_, owner)| *owner == row.namespace.as_deref());
        let nodes: Vec<String> = twins.map(|(node, _)| self.inventory.node_label(node)).take(4).collect();
        let others = match nodes.len() {
            0 => return None,
            1..=3 => nodes.join(" and node "),
            _ => format!("{} and several more", nodes[0]),
        };
        let message = format!(
            "A volume of this name is also on node {others}, so {} may start on the wrong data; keep the one that has the data, and delete the rest.",
            job_label(want)
        );
        problem(ProblemCode::Duplicate, message)
    }
}
