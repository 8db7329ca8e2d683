//! How allocations use a volume, and how jobs want one. Member names are fixed, and the comments on
//! them go into the schema.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use crate::{
    base::text::known,
    nomad::{Group, Kind, VolumeRequest},
    volumes::read::{GroupId, ResolvedAllocation},
};

/// An allocation that has a volume, and is not complete, failed or lost.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct User {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub client_status: SmolStr,
    /// The label of the job's `volume` block.
    pub alias: SmolStr,
    pub mounts: Box<[Mount]>,
    pub namespace: SmolStr,
    #[serde(skip)]
    pub task_group: SmolStr,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    pub node_name: Option<SmolStr>,
    #[serde(skip)]
    pub writes: bool,
    /// Nomad has told it to stop.
    #[serde(skip)]
    pub is_stopping: bool,
    /// As its own version of the job has it.
    #[serde(skip)]
    pub group: Arc<Group>,
}

impl User {
    /// The kind and name of each volume that the allocation uses, and how.
    pub fn all_of(allocation: &ResolvedAllocation) -> impl Iterator<Item = (Kind, String, User)> {
        allocation
            .group
            .volumes
            .iter()
            .filter_map(|(alias, request)| {
                let mounts = allocation.group.tasks.iter().flat_map(|task| {
                    task.volume_mounts
                        .iter()
                        .filter(|mount| mount.volume == *alias)
                        .map(|mount| Mount {
                            task: task.name.clone(),
                            destination: mount.destination.clone(),
                            read_only: mount.read_only || request.read_only,
                        })
                });
                let stub = &allocation.stub;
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
                    group: allocation.group.clone(),
                    is_stopping: !stub.is_meant_to_run(),
                };
                Some((
                    Kind::parse(&request.kind)?,
                    request.volume_name(&allocation.stub.name),
                    user,
                ))
            })
    }

    pub fn is_of(&self, group: &GroupId) -> bool {
        self.job_id == group.job_id
            && self.task_group == group.task_group
            && self.namespace == group.namespace
    }

    pub fn is_pending(&self) -> bool {
        self.client_status == "pending"
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    pub task: SmolStr,
    /// As the job wrote it. Nomad fills in `${...}` only when the task starts.
    pub destination: SmolStr,
    pub read_only: bool,
}

/// A task group that wants a volume.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Want {
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub task_group: SmolStr,
    /// Null without per_alloc.
    pub index: Option<u64>,
    pub namespace: SmolStr,
    #[serde(skip)]
    pub reason: Reason,
    #[serde(skip)]
    pub requester: Arc<Requester>,
}

/// Why a group wants a volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The group uses it when all its allocations run.
    Needed,
    /// Nomad can take it with no change to the job.
    Standby(Standby),
    /// The job runs nothing now, and would use it if a person started or scaled it.
    Paused(Pause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standby {
    Autoscaling {
        max: u64,
    },
    BelowCount,
    HeldIndex,
    EarlierVersion(u64),
    /// It is another namespace's, and Nomad may hand it over; see `Node::lends_volumes`.
    Borrowable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Stopped,
    Finished,
    CountZero,
}

/// A group, and how it asks for one source. The wants of all its indexes share this.
#[derive(Debug)]
pub struct Requester {
    pub id: GroupId,
    pub group: Arc<Group>,
    /// More than one where the group has the same source under several aliases.
    pub requests: Vec<VolumeRequest>,
    /// The job's ID or, for a run of a periodic or parameterized job, its parent's.
    pub root_job_id: SmolStr,
    pub is_proposed: bool,
    /// Of the registered group. A job file that changes the source starts at `None`.
    pub shortfall: Shortfall,
    /// The Raft index of the job's last change or of the group's last placement, whichever came
    /// later.
    pub changed_at: u64,
}

/// Whether a group lacks allocations, from the weakest sign to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortfall {
    None,
    /// A periodic or parameterized job, which Nomad never places itself.
    Template,
    /// Fewer allocations of the current version than its count.
    Short,
    /// Nomad counts placements that it has yet to make.
    Queued,
}

impl Want {
    pub fn is_needed(&self) -> bool {
        self.reason == Reason::Needed
    }

    pub fn is_standby(&self) -> bool {
        matches!(self.reason, Reason::Standby(_))
    }

    /// It is needed by a group that has allocations yet to be placed.
    pub fn is_awaited(&self) -> bool {
        self.is_needed()
            && (self.requester.is_proposed || self.requester.shortfall != Shortfall::None)
    }

    /// The sources of its group's other host volumes that are sticky.
    pub fn sticky_sources(&self) -> impl Iterator<Item = &str> {
        let requests = self.requester.group.volumes.values();
        let others = requests.filter(|request| !self.requester.requests.contains(request));
        others
            .filter(|request| request.sticky)
            .map(|request| request.source.as_str())
    }

    pub fn writes(&self) -> bool {
        self.requester
            .requests
            .iter()
            .any(|request| !request.read_only)
    }

    /// `None` for a volume that is plainly needed.
    pub fn why_kept(&self) -> Option<String> {
        let why = match self.reason {
            Reason::Needed => return None,
            Reason::Standby(Standby::Autoscaling { max }) => {
                format!("has autoscaling enabled, up to {max}")
            }
            Reason::Standby(Standby::BelowCount) => {
                "falls back to this index, which is below its count, when it loses an allocation"
                    .into()
            }
            Reason::Standby(Standby::HeldIndex) => {
                "has an allocation with this index that may be rescheduled".into()
            }
            Reason::Standby(Standby::EarlierVersion(version)) => {
                format!(
                    "has an unfinished rollout, and Nomad may revert or reschedule to version {version}"
                )
            }
            Reason::Standby(Standby::Borrowable) => format!(
                "is in namespace {}, but has a sticky volume on this node, and then Nomad before 2.0.4 may give it this one too",
                self.namespace
            ),
            Reason::Paused(Pause::Stopped) => "is stopped, and may be started again".into(),
            Reason::Paused(Pause::Finished) => "has finished, and may be run again".into(),
            Reason::Paused(Pause::CountZero) => "has count 0, and may be scaled up".into(),
        };
        Some(format!(
            "Job {} (group {}) {why}.",
            self.job_id, self.task_group
        ))
    }
}
