//! The parts of Nomad's documents that we read. Mount options and secrets have no field here.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::Requests;

/// Go writes an empty list or map as `null`.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "EvalID", default)]
    pub evaluation: String,
    pub create_index: u64,
    #[serde(default)]
    pub alloc_modify_index: u64,
    pub job: Arc<Job>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocationStub {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    pub namespace: SmolStr,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub job_version: u64,
    #[serde(rename = "EvalID", default)]
    pub evaluation: Box<str>,
    pub task_group: SmolStr,
    pub client_status: SmolStr,
    pub create_index: u64,
    #[serde(default)]
    pub node_name: SmolStr,
    #[serde(default)]
    pub desired_status: SmolStr,
    #[serde(default, deserialize_with = "or_default")]
    pub desired_transition: Transition,
    #[serde(default)]
    pub next_allocation: SmolStr,
    #[serde(default, deserialize_with = "or_default")]
    pub reschedule_tracker: RescheduleTracker,
    /// Nanoseconds since 1970, as are all of Nomad's times.
    #[serde(default)]
    pub modify_time: u64,
    #[serde(default)]
    pub modify_index: u64,
}

/// What Nomad has been told to do with an allocation at its next evaluation.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Transition {
    pub migrate: Option<bool>,
    pub reschedule: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct RescheduleTracker {
    pub last_reschedule: String,
}

impl AllocationStub {
    /// Not client-terminal: it has its volumes, or is about to.
    pub fn is_live(&self) -> bool {
        !matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }

    pub fn is_meant_to_run(&self) -> bool {
        !matches!(self.desired_status.as_str(), "stop" | "evict")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    pub id: Option<String>,
    pub version: Option<u64>,
    pub create_index: Option<u64>,
    pub job_modify_index: Option<u64>,
    /// A deployment of this version has succeeded.
    #[serde(default, deserialize_with = "or_default")]
    pub stable: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub task_groups: Vec<Arc<Group>>,
}

impl Job {
    pub fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.task_groups.iter().find(|group| group.name == name)
    }

    pub fn count_of(&self, name: &str) -> Option<u64> {
        Some(self.group(name)?.count)
    }

    /// Roughly its size in memory, for the cache.
    pub fn weight(&self) -> usize {
        self.task_groups.iter().map(|group| group.weight()).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Update {
    pub auto_revert: bool,
    pub canary: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Scaling {
    pub enabled: bool,
    pub max: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    pub name: SmolStr,
    #[serde(default, deserialize_with = "or_default")]
    pub count: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub volumes: Requests,
    #[serde(default, deserialize_with = "or_default")]
    pub tasks: Vec<Task>,
    #[serde(default, deserialize_with = "or_default")]
    pub update: Update,
    pub scaling: Option<Scaling>,
}

impl Group {
    fn weight(&self) -> usize {
        let volumes = self
            .volumes
            .iter()
            .map(|(alias, volume)| 1500 + alias.len() + volume.source.len());
        let mounts = self
            .tasks
            .iter()
            .flat_map(|task| &task.volume_mounts)
            .map(|mount| 128 + mount.destination.len());
        128 + self.tasks.len() * 96 + volumes.chain(mounts).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Task {
    #[serde(default, deserialize_with = "or_default")]
    pub name: SmolStr,
    #[serde(default, deserialize_with = "or_default")]
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeMount {
    #[serde(default, deserialize_with = "or_default")]
    pub volume: String,
    #[serde(default, deserialize_with = "or_default")]
    pub destination: SmolStr,
    #[serde(default, deserialize_with = "or_default")]
    pub read_only: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobStub {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "ParentID", default)]
    pub parent_id: SmolStr,
    #[serde(rename = "Type")]
    pub kind: String,
    pub status: String,
    pub stop: bool,
    pub job_modify_index: u64,
    #[serde(default)]
    pub periodic: bool,
    #[serde(default)]
    pub parameterized_job: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub job_summary: JobSummary,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct JobSummary {
    #[serde(deserialize_with = "or_default")]
    pub summary: BTreeMap<SmolStr, GroupSummary>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct GroupSummary {
    pub queued: i64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    #[serde(default)]
    pub name: SmolStr,
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    pub drain: bool,
    #[serde(default)]
    pub version: SmolStr,
    #[serde(default)]
    pub scheduling_eligibility: String,
    #[serde(default, deserialize_with = "or_default")]
    pub host_volumes: BTreeMap<String, NodeVolume>,
}

impl Node {
    pub fn is_unreachable(&self) -> bool {
        matches!(self.status.as_str(), "down" | "disconnected")
    }

    /// Before 2.0.4, Nomad checks a group's volumes only up to its first sticky one. For the others,
    /// any volume of that name on the node will do, whatever its namespace.
    pub fn lends_volumes(&self) -> bool {
        let numbers = self
            .version
            .split(['.', '+'])
            .map_while(|number| number.parse().ok());
        numbers.collect::<Vec<u32>>() < vec![2, 0, 4]
    }

    pub fn takes_work(&self) -> bool {
        !self.is_unreachable() && !self.drain && self.scheduling_eligibility != "ineligible"
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct NodeVolume {
    /// Empty for a static volume.
    #[serde(rename = "ID")]
    pub id: String,
    pub path: String,
    pub read_only: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Namespace {
    pub name: String,
}
