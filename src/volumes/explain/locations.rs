//! On which nodes a group could find its host volumes. Pure.
//!
//! This is the only rule of placement that we apply ourselves. It can show that no node suits a
//! group, but never that one does.

use foldhash::HashMap;

use crate::{
    nomad::{Group, Kind, indexed_name},
    volumes::{
        join::Want,
        read::{Part, Scope, Snapshot},
    },
};

#[derive(Clone, Copy)]
enum Owner<'a> {
    /// A static volume.
    Everyone,
    Namespace(&'a str),
    /// A dynamic volume that only its node reports.
    Unlisted,
}

pub struct Locations<'a> {
    snapshot: &'a Snapshot,
    /// By name, and then by node.
    copies: HashMap<&'a str, HashMap<&'a str, Owner<'a>>>,
}

impl<'a> Locations<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut copies: HashMap<_, HashMap<_, _>> = HashMap::default();
        for node in snapshot.each_node() {
            for (name, volume) in &node.host_volumes {
                let owner = if volume.id.is_empty() {
                    Owner::Everyone
                } else {
                    Owner::Unlisted
                };
                copies
                    .entry(name.as_str())
                    .or_default()
                    .insert(&*node.id, owner);
            }
        }
        for volume in &snapshot.dynamic {
            copies
                .entry(&*volume.name)
                .or_default()
                .insert(&*volume.node_id, Owner::Namespace(&volume.namespace));
        }
        Self { snapshot, copies }
    }

    pub fn has_node_for(&self, want: &Want) -> bool {
        self.has_node_with(&host_volumes(want), &want.namespace, None)
    }

    /// Whether a node that takes work, other than `except`, may have all these host volumes.
    pub fn has_node_with(&self, names: &[String], namespace: &str, except: Option<&str>) -> bool {
        let copies = names.iter().map(|name| self.copies.get(name.as_str()));
        let Some(rarest) = copies.min_by_key(|by_node| by_node.map(HashMap::len)) else {
            return true;
        };
        let has_all = |node: &str| names.iter().all(|name| self.offers(node, name, namespace));
        let takes_work = |node: &str| {
            self.snapshot
                .node(node)
                .is_some_and(|node| node.takes_work())
        };
        rarest
            .into_iter()
            .flat_map(HashMap::keys)
            .any(|&node| Some(node) != except && takes_work(node) && has_all(node))
    }

    fn may_be_open(&self, owner: Owner, namespace: &str) -> bool {
        match owner {
            Owner::Everyone => true,
            Owner::Namespace(own) => own == namespace,
            Owner::Unlisted => self
                .snapshot
                .gaps
                .has(Part::HostVolumes, &Scope::namespace(namespace)),
        }
    }

    /// Whether a job of this namespace may find a volume of this name on this node.
    pub fn offers(&self, node: &str, name: &str, namespace: &str) -> bool {
        self.owner(node, name)
            .is_some_and(|owner| self.may_be_open(owner, namespace))
    }

    pub fn is_anywhere(&self, name: &str, namespace: &str) -> bool {
        let mut owners = self.copies.get(name).into_iter().flat_map(HashMap::values);
        owners.any(|&owner| self.may_be_open(owner, namespace))
    }

    /// A node has one volume of a name, whatever its namespace.
    pub fn has_name(&self, node: &str, name: &str) -> bool {
        self.owner(node, name).is_some()
    }

    fn owner(&self, node: &str, name: &str) -> Option<Owner<'a>> {
        self.copies.get(name)?.get(node).copied()
    }
}

pub fn host_volumes(want: &Want) -> Vec<String> {
    host_volumes_of(&want.requester.group, want.index)
}

/// The host volumes that one allocation needs together: its group's shared ones, and the per_alloc
/// ones of its index.
pub fn host_volumes_of(group: &Group, index: Option<u64>) -> Vec<String> {
    let requests = group
        .volumes
        .values()
        .filter(|request| request.kind == Kind::Host.name());
    let mut names: Vec<String> = requests
        .filter_map(|request| match request.per_alloc {
            true => Some(indexed_name(&request.source, index?)),
            false => Some(request.source.clone()),
        })
        .collect();
    names.sort();
    names.dedup();
    names
}
