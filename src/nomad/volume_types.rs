//! The parts of Nomad's volumes that we read. Mount flags and secrets have no field here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use smol_str::SmolStr;

use super::types::{AllocationStub, or_default};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiVolumeStub {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub namespace: SmolStr,
    #[serde(default)]
    pub name: SmolStr,
    #[serde(rename = "PluginID", default)]
    pub plugin_id: SmolStr,
    #[serde(rename = "ExternalID", default)]
    pub external_id: SmolStr,
    pub schedulable: Option<bool>,
    /// That of its first claim, and empty while it has none.
    #[serde(default)]
    pub access_mode: SmolStr,
    #[serde(default)]
    pub current_readers: u64,
    #[serde(default)]
    pub current_writers: u64,
    #[serde(default)]
    pub create_index: u64,
    /// Zero where Nomad doesn't know it.
    #[serde(default)]
    pub create_time: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DynamicHostVolume {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    pub namespace: SmolStr,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    pub state: SmolStr,
    /// Empty for a volume that was registered, not created.
    #[serde(rename = "PluginID", default)]
    pub plugin_id: SmolStr,
    #[serde(default)]
    pub capacity_bytes: u64,
    /// Not in lists.
    pub host_path: Option<Box<str>>,
    #[serde(default)]
    pub modify_index: u64,
    /// Zero where Nomad doesn't know it.
    #[serde(default)]
    pub create_time: u64,
}

/// The one host volume plugin that is built into Nomad.
pub const MKDIR: &str = "mkdir";

impl DynamicHostVolume {
    /// Whether a delete leaves its folder alone. mkdir removes only the folder that it would have
    /// made, which is named after the volume's ID.
    pub fn is_only_registered(&self, path: Option<&str>) -> bool {
        self.plugin_id.is_empty()
            || (self.plugin_id == MKDIR && path.is_some_and(|path| !path.ends_with(&*self.id)))
    }
}

/// A CSI or dynamic host volume, read by itself.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct VolumeDetails {
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    pub schedulable: bool,
    #[serde(deserialize_with = "or_default")]
    pub context: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub requested_capabilities: Vec<Capability>,
    pub name: String,
    pub host_path: String,
    #[serde(alias = "CapacityBytes")]
    pub capacity: u64,
    #[serde(alias = "RequestedCapacityMinBytes")]
    pub requested_capacity_min: u64,
    #[serde(alias = "RequestedCapacityMaxBytes")]
    pub requested_capacity_max: u64,
    #[serde(deserialize_with = "or_default")]
    pub parameters: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub constraints: Vec<Constraint>,
    #[serde(deserialize_with = "or_default")]
    pub requested_topologies: Topologies,
    #[serde(deserialize_with = "or_default")]
    pub mount_options: MountOptions,
    pub controllers_expected: u64,
    pub controllers_healthy: u64,
    /// The claims, by allocation ID.
    #[serde(deserialize_with = "or_default")]
    pub read_allocs: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    pub write_allocs: BTreeMap<String, IgnoredAny>,
    /// Those of the claims' allocations that Nomad still remembers.
    #[serde(deserialize_with = "or_default")]
    pub allocations: Vec<AllocationStub>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Capability {
    pub access_mode: String,
    pub attachment_mode: String,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Constraint {
    pub l_target: String,
    pub operand: String,
    pub r_target: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Topologies {
    #[serde(deserialize_with = "or_default")]
    pub required: Vec<Topology>,
    #[serde(deserialize_with = "or_default")]
    pub preferred: Vec<Topology>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Topology {
    #[serde(deserialize_with = "or_default")]
    pub segments: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct MountOptions {
    #[serde(rename = "FSType")]
    pub fs_type: String,
    /// Only counted.
    #[serde(deserialize_with = "or_default")]
    pub mount_flags: Vec<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiPlugin {
    #[serde(rename = "ID")]
    pub id: String,
    pub controllers_expected: u64,
}

/// Ties a group with a sticky volume to one dynamic host volume.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct StickyClaim {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    #[serde(rename = "VolumeID")]
    pub volume_id: String,
    pub volume_name: String,
}
