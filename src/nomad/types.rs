//! The parts of Nomad's documents that we read. Mount options and secrets have no field here.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer};

use crate::resolve::Requests;

/// Go writes an empty list or map as `null`, and so does a job file for what it leaves out.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    pub create_index: u64,
    #[serde(default)]
    pub alloc_modify_index: u64,
    pub job: Job,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocationStub {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub job_version: u64,
    pub task_group: String,
    pub client_status: String,
    pub create_index: u64,
}

impl AllocationStub {
    /// Not client-terminal: it has its volumes, or is about to.
    pub fn is_live(&self) -> bool {
        !matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    pub id: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub region: Option<String>,
    pub version: Option<u64>,
    pub create_index: Option<u64>,
    pub job_modify_index: Option<u64>,
    #[serde(default, deserialize_with = "or_default")]
    pub task_groups: Vec<Arc<Group>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Group {
    pub name: String,
    pub count: Option<u64>,
    pub scaling: Option<Scaling>,
    #[serde(default, deserialize_with = "or_default")]
    pub volumes: Requests,
    #[serde(default, deserialize_with = "or_default")]
    pub tasks: Vec<Task>,
}

impl Group {
    /// With Nomad's default for a job file that leaves it out.
    pub fn count(&self) -> u64 {
        self.count.or(self.scaling.as_ref().and_then(|scaling| scaling.min)).unwrap_or(1)
    }

    /// Roughly its size in memory, for caches.
    pub fn weight(&self) -> usize {
        let volumes = self.volumes.iter().map(|(alias, volume)| 900 + alias.len() + volume.source.len());
        let mounts = self.tasks.iter().flat_map(|task| &task.volume_mounts).map(|mount| 128 + mount.destination.len());
        128 + self.tasks.len() * 96 + volumes.chain(mounts).sum::<usize>()
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Scaling {
    pub min: Option<u64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Task {
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub volume_mounts: Vec<VolumeMount>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeMount {
    #[serde(default, deserialize_with = "or_default")]
    pub volume: String,
    #[serde(default, deserialize_with = "or_default")]
    pub destination: String,
    #[serde(default, deserialize_with = "or_default")]
    pub read_only: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct JobStub {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(rename = "ParentID", default)]
    pub parent_id: String,
    #[serde(rename = "Type")]
    pub kind: String,
    pub status: String,
    pub stop: bool,
    pub job_modify_index: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiVolumeStub {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(default)]
    pub current_readers: u64,
    #[serde(default)]
    pub current_writers: u64,
}

/// It is written out as read, so a field added here becomes public.
#[derive(Clone, Debug, Deserialize, serde::Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiDetails {
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    pub schedulable: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub context: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DynamicHostVolume {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub state: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub host_volumes: BTreeMap<String, NodeVolume>,
}

#[derive(Debug, Deserialize)]
pub struct NodeVolume {
    /// Empty for a static volume.
    #[serde(rename = "ID", default)]
    pub id: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Namespace {
    pub name: String,
}
