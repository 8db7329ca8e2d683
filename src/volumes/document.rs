//! The volume map as it is published. Member names are fixed.

use serde::Serialize;

use crate::nomad::CsiDetails;

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeMap {
    pub volumes: Vec<Row>,
    pub warnings: Vec<Warning>,
    /// Names a filter that fits nothing in the cluster, which is likely a typo.
    #[serde(skip)]
    pub unmatched: Option<String>,
}

impl VolumeMap {
    pub fn to_json(&self) -> String {
        // Its keys are all strings, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Csi,
    Host,
}

impl Kind {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            crate::resolve::CSI => Some(Self::Csi),
            crate::resolve::HOST => Some(Self::Host),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Missing,
    InUse,
    Idle,
    Unused,
    #[default]
    Unknown,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Row {
    #[serde(rename = "Type")]
    pub kind: Kind,
    pub volume_name: String,
    pub source: String,
    pub index: Option<u64>,
    pub namespace: Option<String>,
    #[serde(rename = "VolumeID")]
    pub volume_id: Option<String>,
    #[serde(rename = "NodeID")]
    pub node_id: Option<String>,
    pub status: Status,
    pub hint: Option<String>,
    pub allocations: Vec<User>,
    pub wanted_by: Vec<Want>,
    #[serde(rename = "UIPath")]
    pub ui_path: Option<String>,
    #[serde(rename = "CSI")]
    pub csi: Option<CsiDetails>,
}

impl Row {
    pub fn exists(&self) -> bool {
        self.volume_id.is_some() || self.node_id.is_some()
    }

    /// Whether a job of this namespace may ask for it. Static host volumes are open to all.
    pub fn is_open_to(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct User {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub client_status: String,
    pub alias: String,
    pub mounts: Vec<Mount>,
    #[serde(skip)]
    pub namespace: String,
    #[serde(skip)]
    pub node_id: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    pub task: String,
    pub destination: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Want {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub task_group: String,
    pub index: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Warning {
    pub namespace: Option<String>,
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    JobsUnreadable,
    AllocationsUnreadable,
    CsiVolumesUnreadable,
    HostVolumesUnreadable,
    NodesUnreadable,
    VolumeNotReady,
    CsiDetailsUnreadable,
}

impl Warning {
    pub fn new(code: Code, namespace: Option<&str>, message: impl Into<String>) -> Self {
        Self { namespace: namespace.map(Into::into), code, message: message.into() }
    }
}
