//! What was read from Nomad for one map, in every namespace that the token can see.

use std::{collections::BTreeMap, fmt, sync::Arc};

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use super::{Gaps, Part, Scope};
use crate::nomad::{
    AllocationStub, CsiVolumeStub, DynamicHostVolume, Group, Job, Kind, Node, NodeVolume,
    VolumeRequest,
};

#[derive(Debug, Default)]
pub struct Snapshot {
    pub gaps: Gaps,
    /// Those whose lists were asked for.
    pub namespaces: Vec<SmolStr>,
    /// No list could be read in the namespaces that the map is for.
    pub is_all_denied: bool,
    pub csi: Vec<CsiVolumeStub>,
    pub dynamic: Vec<DynamicHostVolume>,
    pub nodes: Nodes,
    pub jobs: Vec<JobState>,
    /// The registered job whose place a job file has taken.
    pub replaced: Option<JobState>,
    /// Every allocation that Nomad remembers, with or without volumes.
    pub allocations: Vec<Arc<AllocationStub>>,
    pub live: Vec<ResolvedAllocation>,
}

/// By ID.
pub type Nodes = BTreeMap<SmolStr, Node>;

impl Snapshot {
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.get(id)
    }

    pub fn has_nodes(&self) -> bool {
        !self
            .gaps
            .0
            .iter()
            .any(|gap| gap.part == Part::Nodes && gap.scope == Scope::CLUSTER)
    }

    /// Whether Nomad is known to have no such node.
    pub fn is_gone(&self, id: &str) -> bool {
        self.node(id).is_none() && !self.gaps.has(Part::Nodes, &Scope::node(id))
    }

    pub fn each_node(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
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
        self.is_gone(id)
            || self
                .node(id)
                .is_some_and(|node| node.drain || node.is_unreachable())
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

    pub fn find_job(&self, namespace: &str, id: &str) -> Option<&JobState> {
        self.jobs
            .iter()
            .find(|job| job.namespace == namespace && job.id == id)
    }

    /// Includes the registered job that a job file has replaced.
    pub fn each_job(&self) -> impl Iterator<Item = &JobState> {
        self.jobs.iter().chain(&self.replaced)
    }

    pub fn proposed(&self) -> Option<&JobState> {
        self.jobs.first().filter(|job| job.is_proposed)
    }

    /// Puts a job that is about to be submitted in the place of the registered one.
    pub fn with_job_file(mut self, namespace: &str, id: &str, spec: Job) -> Self {
        let registered = self
            .jobs
            .iter()
            .position(|job| job.namespace == namespace && job.id == id);
        self.replaced = registered.map(|position| self.jobs.remove(position));
        let namespace = namespace.into();
        let id = id.into();
        // It goes first, so that its volumes are made before the limit on volumes can be reached.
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
        self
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

/// An allocation, with its own job and its group in that.
#[derive(Debug)]
pub struct ResolvedAllocation {
    pub stub: Arc<AllocationStub>,
    pub job: Arc<Job>,
    pub group: Arc<Group>,
}

impl ResolvedAllocation {
    /// The kind and name of each volume that it uses.
    pub fn volumes(&self) -> impl Iterator<Item = (Kind, String)> {
        volumes_of(&self.group, &self.stub.name)
    }
}

/// The kind and name of each volume that the group's allocation of this name gets.
pub fn volumes_of(group: &Group, allocation_name: &str) -> impl Iterator<Item = (Kind, String)> {
    let requests = group.volumes.values();
    requests.filter_map(|request| {
        Some((
            Kind::parse(&request.kind)?,
            request.volume_name(allocation_name),
        ))
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
#[schemars(rename = "Group")]
pub struct GroupId {
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub task_group: SmolStr,
    pub namespace: SmolStr,
}

impl GroupId {
    pub fn new(namespace: &str, job_id: &str, task_group: &str) -> Self {
        Self {
            namespace: namespace.into(),
            job_id: job_id.into(),
            task_group: task_group.into(),
        }
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "job {} (group {}, namespace {})",
            self.job_id, self.task_group, self.namespace
        )
    }
}
