//! What was read from Nomad for one map, in every namespace that the token can see.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::{
    coverage::Coverage,
    document::{Kind, Warning, known},
    relations::{GroupId, Mount, User},
};
use crate::nomad::{
    AllocationStub, CsiVolumeStub, DynamicHostVolume, Group, Job, Node, NodeVolume, VolumeRequest,
};

#[derive(Debug, Default)]
pub struct Inventory {
    pub coverage: Coverage,
    /// Every list in every selected namespace was refused.
    pub is_all_denied: bool,
    pub csi: Vec<CsiVolumeStub>,
    pub dynamic: Vec<DynamicHostVolume>,
    /// `None` without node read.
    pub nodes: Option<Nodes>,
    pub jobs: Vec<JobState>,
    /// The registered job whose place a job file has taken.
    pub replaced: Option<JobState>,
    /// Every allocation that Nomad remembers, with or without volumes.
    pub allocations: Vec<Arc<AllocationStub>>,
    pub live: Vec<ResolvedAllocation>,
    /// The ended allocations that the `alloc` filter names.
    pub ended: Vec<ResolvedAllocation>,
    pub warnings: Vec<Warning>,
}

/// By ID.
pub type Nodes = BTreeMap<SmolStr, Node>;

impl Inventory {
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.as_ref()?.get(id)
    }

    pub fn each_node(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flat_map(Nodes::values)
    }

    /// Each dynamic host volume that a node reports and no list of the servers holds, with its node
    /// and name.
    pub fn unlisted_volumes(&self) -> impl Iterator<Item = (&Node, &str, &NodeVolume)> {
        let listed: HashSet<&str> = self.dynamic.iter().map(|volume| &*volume.id).collect();
        let reported = self.each_node().flat_map(|node| {
            node.host_volumes
                .iter()
                .map(move |(name, volume)| (node, name.as_str(), volume))
        });
        reported.filter(move |(.., volume)| !volume.id.is_empty() && !listed.contains(&*volume.id))
    }

    /// Whether a node is known to be losing its allocations.
    pub fn is_leaving(&self, id: &str) -> bool {
        self.nodes.is_some()
            && self
                .node(id)
                .is_none_or(|node| node.drain || node.is_unreachable())
    }

    /// By ID. Without node read, allocations still tell the names of their nodes.
    pub fn node_names(&self) -> HashMap<&str, &str> {
        let of_allocations = self
            .allocations
            .iter()
            .map(|stub| (&*stub.node_id, &*stub.node_name));
        of_allocations
            .chain(self.each_node().map(|node| (&*node.id, &*node.name)))
            .filter(|(_, name)| !name.is_empty())
            .collect()
    }

    /// For messages: its name where that is known, and its short ID.
    pub fn node_label(&self, id: &str) -> String {
        let short: String = id.chars().take(8).collect();
        match self.node(id).filter(|node| !node.name.is_empty()) {
            Some(node) => format!("{} ({short})", node.name),
            None => short,
        }
    }

    /// Includes the registered job that a job file has replaced.
    pub fn each_job(&self) -> impl Iterator<Item = &JobState> {
        self.jobs.iter().chain(&self.replaced)
    }

    pub fn proposed(&self) -> Option<&JobState> {
        self.jobs.first().filter(|job| job.is_proposed)
    }

    /// Puts a job that is about to be submitted in the place of the registered one.
    pub fn propose(&mut self, namespace: &str, id: &str, spec: Job) {
        let registered = self
            .jobs
            .iter()
            .position(|job| job.namespace == namespace && job.id == id);
        self.replaced = registered.map(|position| self.jobs.remove(position));
        let namespace = namespace.into();
        let id = id.into();
        // It goes first, so that its rows are made before the limit on rows can be reached.
        self.jobs.insert(
            0,
            JobState {
                namespace,
                id,
                is_proposed: true,
                spec: Arc::new(spec),
                ..JobState::default()
            },
        );
    }
}

/// A job as the map sees it: its current version, and its state.
#[derive(Debug, Default)]
pub struct JobState {
    pub namespace: SmolStr,
    pub id: SmolStr,
    /// Empty unless it is a run of a periodic or parameterized job.
    pub parent_id: SmolStr,
    pub is_stopped: bool,
    pub is_batch: bool,
    pub is_finished: bool,
    /// It runs on every node that suits it, and so never moves.
    pub is_system: bool,
    /// It is periodic or parameterized.
    pub is_template: bool,
    /// The groups with placements that Nomad has yet to make.
    pub queued: Vec<SmolStr>,
    /// It comes from a job file.
    pub is_proposed: bool,
    pub spec: Arc<Job>,
    /// While a rollout is not over: the versions before it, youngest first.
    pub earlier: Vec<Job>,
}

impl JobState {
    pub fn is_active(&self) -> bool {
        !self.is_stopped && !self.is_finished
    }

    pub fn owns(&self, group: &GroupId) -> bool {
        group.namespace == self.namespace && group.job_id == self.id
    }

    pub fn group_id(&self, group: &Group) -> GroupId {
        GroupId::new(&self.namespace, &self.id, &group.name)
    }

    pub fn requests(&self) -> impl Iterator<Item = (&Group, Kind, &VolumeRequest)> {
        self.spec.task_groups.iter().flat_map(|group| {
            group
                .volumes
                .values()
                .filter_map(|request| Some((&**group, Kind::parse(&request.kind)?, request)))
        })
    }
}

/// An allocation, with the group from its own job.
#[derive(Debug)]
pub struct ResolvedAllocation {
    pub stub: Arc<AllocationStub>,
    pub group: Arc<Group>,
}

impl ResolvedAllocation {
    /// The kind and name of each volume that it uses, and how.
    pub fn uses(&self) -> impl Iterator<Item = (Kind, String, User)> {
        self.group.volumes.iter().filter_map(|(alias, request)| {
            let mounts = self.group.tasks.iter().flat_map(|task| {
                task.volume_mounts
                    .iter()
                    .filter(|mount| mount.volume == *alias)
                    .map(|mount| Mount {
                        task: task.name.clone(),
                        destination: mount.destination.clone(),
                        read_only: mount.read_only || request.read_only,
                    })
            });
            let stub = &self.stub;
            let user = User {
                id: stub.id.clone(),
                name: stub.name.clone(),
                job_id: stub.job_id.clone(),
                client_status: stub.client_status.clone(),
                alias: alias.into(),
                mounts: mounts.collect(),
                namespace: stub.namespace.clone(),
                task_group: stub.task_group.clone(),
                node_id: stub.node_id.clone(),
                node_name: known(&stub.node_name),
                writes: !request.read_only,
                group: self.group.clone(),
                is_stopping: !stub.is_meant_to_run(),
            };
            Some((
                Kind::parse(&request.kind)?,
                request.volume_name(&self.stub.name),
                user,
            ))
        })
    }
}
