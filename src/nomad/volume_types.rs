//! The parts of Nomad's volumes that we read. Mount flags and secrets have no field here.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::types::{AllocationStub, or_default};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiVolumeStub {
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    #[serde(rename = "PluginID", default)]
    pub plugin_id: String,
    pub schedulable: Option<bool>,
    #[serde(default)]
    pub current_readers: u64,
    #[serde(default)]
    pub current_writers: u64,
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
