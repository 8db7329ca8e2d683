//! Gives a status only where everything that could change it was read. Pure.

use std::collections::HashSet;

use super::{
    document::{Kind, Row, Status},
    inventory::{Inventory, Sight},
};

/// A row, and what else its status depends on.
#[derive(Default)]
pub struct Draft {
    pub row: Row,
    pub is_needed: bool,
    pub is_claimed: bool,
    /// It was not found, but a node has it.
    pub is_hidden: bool,
    /// The state of a dynamic host volume that is not `ready`.
    pub unready: Option<String>,
}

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
                jobs: all(|sight| sight.jobs),
                allocations: all(|sight| sight.allocations),
                ..Sight::default()
            },
            namespaces_with_unresolved: inventory.unresolved.iter().map(|stub| stub.namespace.as_str()).collect(),
            nodes_with_unresolved: inventory.unresolved.iter().map(|stub| stub.node_id.as_str()).collect(),
        }
    }

    /// `None` for a volume that doesn't exist and that nothing needs or uses.
    pub fn status(&self, draft: &Draft) -> Option<Status> {
        let row = &draft.row;
        let sight = match &row.namespace {
            Some(namespace) => self.inventory.view.get(namespace).copied().unwrap_or_default(),
            None => self.everywhere,
        };
        let has_user = !row.allocations.is_empty();
        if !row.exists() {
            let would_have_seen_it = match row.kind {
                Kind::Csi => sight.csi,
                Kind::Host => sight.dynamic && self.inventory.nodes.is_some() && !draft.is_hidden,
            };
            return match would_have_seen_it {
                true => (draft.is_needed || has_user).then_some(Status::Missing),
                false => Some(Status::Unknown),
            };
        }
        let may_have_unseen_user = !sight.allocations
            || match (&row.node_id, &row.namespace) {
                (Some(node), _) => self.nodes_with_unresolved.contains(node.as_str()),
                (None, namespace) => self.namespaces_with_unresolved.contains(namespace.as_deref().unwrap_or_default()),
            };
        Some(if has_user || draft.is_claimed {
            Status::InUse
        } else if may_have_unseen_user || draft.unready.is_some() {
            Status::Unknown
        } else if !row.wanted_by.is_empty() {
            Status::Idle
        } else if sight.jobs {
            Status::Unused
        } else {
            Status::Unknown
        })
    }
}
