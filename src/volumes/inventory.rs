//! What was read from Nomad for one map, and how much of it is known to be complete.

use std::{collections::BTreeMap, sync::Arc};

use super::document::{Kind, Mount, User, Warning};
use crate::{
    nomad::{AllocationStub, CsiVolumeStub, DynamicHostVolume, Group, Job, Node},
    resolve::VolumeRequest,
};

#[derive(Debug, Default)]
pub struct Inventory {
    /// The namespaces in view. The lists below also hold what was seen of others.
    pub view: BTreeMap<String, Sight>,
    /// Every list in every namespace in view was refused.
    pub is_blind: bool,
    pub csi: Vec<CsiVolumeStub>,
    pub dynamic: Vec<DynamicHostVolume>,
    /// `None` without node read.
    pub nodes: Option<Vec<Node>>,
    pub jobs: Vec<Demand>,
    /// Live or not, for telling a typo from an allocation without volumes.
    pub allocations: Vec<AllocationStub>,
    pub live: Vec<Live>,
    /// Live allocations whose volumes could not be read.
    pub unresolved: Vec<AllocationStub>,
    pub warnings: Vec<Warning>,
}

/// Which of a namespace's lists were read in full. An empty list alone proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sight {
    pub jobs: bool,
    pub allocations: bool,
    pub csi: bool,
    pub dynamic: bool,
}

/// A job's current version.
#[derive(Clone, Debug)]
pub struct Demand {
    pub namespace: String,
    pub id: String,
    /// It is neither stopped nor a finished batch job.
    pub is_active: bool,
    pub job: Arc<Job>,
}

impl Demand {
    pub fn requests(&self) -> impl Iterator<Item = (&Group, Kind, &VolumeRequest)> {
        self.job.task_groups.iter().flat_map(|group| {
            group.volumes.values().filter_map(|request| Some((&**group, Kind::parse(&request.kind)?, request)))
        })
    }
}

/// An allocation that is not client-terminal, with the group from its own job.
#[derive(Debug)]
pub struct Live {
    pub stub: AllocationStub,
    pub group: Arc<Group>,
}

impl Live {
    /// The kind and name of each volume that it uses, and how.
    pub fn uses(&self) -> impl Iterator<Item = (Kind, String, User)> {
        self.group.volumes.iter().filter_map(|(alias, request)| {
            let mounts = self.group.tasks.iter().flat_map(|task| {
                task.volume_mounts.iter().filter(|mount| mount.volume == *alias).map(|mount| Mount {
                    task: task.name.clone(),
                    destination: mount.destination.clone(),
                    read_only: mount.read_only || request.read_only,
                })
            });
            let AllocationStub { id, name, job_id, client_status, namespace, node_id, .. } = self.stub.clone();
            let user = User {
                id,
                name,
                job_id,
                client_status,
                alias: alias.clone(),
                mounts: mounts.collect(),
                namespace,
                node_id,
            };
            Some((Kind::parse(&request.kind)?, request.volume_name(&self.stub.name), user))
        })
    }
}
