//! Gives a status only where everything that could change it was read. Pure.

use std::collections::HashSet;

use super::{
    document::{Code, Kind, Row, Status, Warning},
    inventory::{Inventory, Sight},
};

pub struct Judge<'a> {
    inventory: &'a Inventory,
    /// What holds in every namespace in view, for volumes that have no namespace.
    everywhere: Sight,
    namespaces_with_unresolved: HashSet<&'a str>,
    nodes_with_unresolved: HashSet<&'a str>,
}

impl<'a> Judge<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let all = |test: fn(&Sight) -> bool| inventory.view.values().all(test);
        Self {
            inventory,
            everywhere: Sight {
                jobs: all(|sight| sight.jobs) && !inventory.has_unread_neighbours,
                allocations: all(|sight| sight.allocations),
                ..Sight::default()
            },
            namespaces_with_unresolved: inventory.unresolved.iter().map(|stub| stub.namespace.as_str()).collect(),
            nodes_with_unresolved: inventory.unresolved.iter().map(|stub| stub.node_id.as_str()).collect(),
        }
    }

    /// `None` for a volume that doesn't exist and that nothing needs or uses.
    pub fn status(&self, row: &Row) -> Option<Status> {
        let sight = match &row.namespace {
            Some(namespace) => self.inventory.view.get(&**namespace).copied().unwrap_or_default(),
            None => self.everywhere,
        };
        let has_user = !row.allocations.is_empty();
        if !row.exists() {
            let would_have_seen_it = match row.kind {
                Kind::Csi => sight.csi,
                Kind::Host => sight.dynamic && self.inventory.nodes.is_some() && !row.notes.is_hidden,
            };
            return match would_have_seen_it {
                true => (row.is_needed() || has_user).then_some(Status::Missing),
                false => Some(Status::Unknown),
            };
        }
        let may_have_unseen_user = !sight.allocations
            || match (&row.node_id, &row.namespace) {
                (Some(node), _) => self.nodes_with_unresolved.contains(node.as_str()),
                (None, namespace) => self.namespaces_with_unresolved.contains(namespace.as_deref().unwrap_or_default()),
            };
        Some(if has_user || row.notes.claims > 0 {
            Status::InUse
        } else if may_have_unseen_user || row.notes.unready.is_some() {
            Status::Unknown
        } else if !row.wanted_by.is_empty() {
            Status::Idle
        } else if sight.jobs {
            Status::Unused
        } else {
            Status::Unknown
        })
    }

    /// Why a row that has its status is less sure than it might be.
    pub fn warnings(&self, row: &Row) -> Vec<Warning> {
        let (name, namespace, mut warnings) = (&row.volume_name, row.namespace.as_deref(), Vec::new());
        if let Some(state) = row.notes.unready.as_ref().filter(|_| row.status == Status::Unknown) {
            warnings.push(Warning::new(
                Code::VolumeNotReady,
                namespace,
                format!("Host volume {name:?} is {state}, not ready."),
            ));
        }
        if row.notes.is_hidden {
            let message =
                format!("Host volume {name:?} belongs to a namespace where this token lacks host-volume-read.");
            warnings.push(Warning::new(Code::HostVolumesUnreadable, namespace, message));
        }
        let is_asked_for = !row.allocations.is_empty() || !row.wanted_by.is_empty();
        if self.inventory.nodes.is_none() && row.kind == Kind::Host && is_asked_for {
            let message = "This token lacks node read, so it cannot tell which static host volumes exist, or whether a volume's node is up.";
            warnings.push(Warning::new(Code::NodesUnreadable, None, message));
        }
        warnings
    }
}
