//! Answers "was everything read?", for the whole map. Pure.
//!
//! Only a complete read is recorded, so whatever was refused, failed or never tried counts as
//! unread. The three proofs can be made nowhere else, and `missing` and `unused` cannot be made
//! without them.

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use crate::nomad::AllocationStub;

/// Every volume that could have a certain name was read.
pub struct AllVolumes(());

/// Every allocation that could use a certain volume was read.
pub struct AllUsers(());

/// Every job that could want a certain volume was read.
pub struct AllJobs(());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    /// The list, and each job in it.
    Jobs,
    Allocations,
    CsiVolumes,
    HostVolumes,
}

#[derive(Debug, Default)]
pub struct Coverage {
    /// By namespace, the lists that were read in full.
    complete: HashMap<SmolStr, Vec<List>>,
    /// The token's policies show that Nomad hides no namespace from it.
    pub knows_every_namespace: bool,
    pub has_nodes: bool,
    /// The namespaces and nodes that have a live allocation whose volumes could not be read.
    unresolved_namespaces: HashSet<SmolStr>,
    unresolved_nodes: HashSet<SmolStr>,
}

impl Coverage {
    pub fn add_namespace(&mut self, namespace: &str, complete: Vec<List>) {
        self.complete.insert(namespace.into(), complete);
    }

    pub fn add_unresolved(&mut self, allocation: &AllocationStub) {
        self.unresolved_namespaces
            .insert(allocation.namespace.clone());
        self.unresolved_nodes.insert(allocation.node_id.clone());
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.complete.keys().map(SmolStr::as_str)
    }

    pub fn has(&self, namespace: &str, list: List) -> bool {
        self.complete
            .get(namespace)
            .is_some_and(|lists| lists.contains(&list))
    }

    pub fn has_everywhere(&self, list: List) -> bool {
        // Every cluster has the namespace `default`, so an empty list of namespaces proves nothing.
        self.knows_every_namespace
            && self.has("default", list)
            && self.complete.values().all(|lists| lists.contains(&list))
    }

    pub fn has_unresolved_in(&self, namespace: &str) -> bool {
        self.unresolved_namespaces.contains(namespace)
    }

    pub fn has_unresolved_on(&self, node: &str) -> bool {
        self.unresolved_nodes.contains(node)
    }

    pub fn csi_volumes_in(&self, namespace: &str) -> Option<AllVolumes> {
        self.has(namespace, List::CsiVolumes)
            .then_some(AllVolumes(()))
    }

    /// Dynamic ones are in the namespace's list, and static ones on the nodes.
    pub fn host_volumes_in(&self, namespace: &str) -> Option<AllVolumes> {
        (self.has(namespace, List::HostVolumes) && self.has_nodes).then_some(AllVolumes(()))
    }

    pub fn jobs_in(&self, namespace: &str) -> Option<AllJobs> {
        self.has(namespace, List::Jobs).then_some(AllJobs(()))
    }

    pub fn jobs_everywhere(&self) -> Option<AllJobs> {
        self.has_everywhere(List::Jobs).then_some(AllJobs(()))
    }

    /// For a CSI volume, which only its own namespace can use.
    pub fn users_in(&self, namespace: &str) -> Option<AllUsers> {
        (self.has(namespace, List::Allocations) && !self.has_unresolved_in(namespace))
            .then_some(AllUsers(()))
    }

    /// For a host volume. Any namespace can mount a static one, and before Nomad 2.0.4 a dynamic
    /// one too.
    pub fn users_on(&self, node: &str) -> Option<AllUsers> {
        (self.has_everywhere(List::Allocations) && !self.has_unresolved_on(node))
            .then_some(AllUsers(()))
    }

    /// For a dynamic host volume whose own document was read, since that names its users in other
    /// namespaces.
    pub fn users_beside_document(&self, namespace: &str, node: &str) -> Option<AllUsers> {
        (self.has(namespace, List::Allocations) && !self.has_unresolved_on(node))
            .then_some(AllUsers(()))
    }
}
