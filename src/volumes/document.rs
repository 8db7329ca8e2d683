//! The volume map as it is published. Member names are fixed.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use smol_str::SmolStr;

use crate::resolve::VolumeRequest;

const PIECE: usize = 64 << 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeMap {
    pub volumes: Vec<Row>,
    pub warnings: Vec<Warning>,
    /// A job that the token cannot see may use a host volume that reads `idle` or `unused`.
    pub namespaces_may_be_hidden: bool,
    /// Some volumes that don't exist have no row.
    #[serde(skip)]
    pub is_cut_short: bool,
    /// Those in view.
    #[serde(skip)]
    pub namespaces: Vec<String>,
}

impl VolumeMap {
    pub fn may_have_hidden_user(&self, row: &Row) -> bool {
        self.namespaces_may_be_hidden && row.kind == Kind::Host && matches!(row.status, Status::Idle | Status::Unused)
    }

    pub fn to_json(&self) -> String {
        // Its keys are all strings, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The same text in pieces, so that the first rows travel while the others are written.
    pub fn into_json_pieces(mut self) -> impl Iterator<Item = Vec<u8>> {
        let mut rows = std::mem::take(&mut self.volumes).into_iter().enumerate();
        let mut start = self.to_json().into_bytes();
        let end = start.split_off(r#"{"Volumes":["#.len());
        let middle = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(2 * PIECE);
            while piece.len() < PIECE
                && let Some((position, row)) = rows.next()
            {
                piece.extend((position > 0).then_some(b','));
                let _ = serde_json::to_writer(&mut piece, &row);
            }
            (!piece.is_empty()).then_some(piece)
        });
        std::iter::once(start).chain(middle).chain([end])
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
    pub fn name(self) -> &'static str {
        if self == Self::Csi { crate::resolve::CSI } else { crate::resolve::HOST }
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            crate::resolve::CSI => Some(Self::Csi),
            crate::resolve::HOST => Some(Self::Host),
            _ => None,
        }
    }
}

/// An enum whose variants are published under these names.
macro_rules! named {
    ($(#[$derive:meta])* $name:ident { $($(#[$mark:meta])* $variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        $(#[$derive])*
        pub enum $name { $($(#[$mark])* #[serde(rename = $text)] $variant,)* }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }
    };
}

named! {
    #[derive(Default)]
    Status {
        Missing = "missing",
        InUse = "in-use",
        Idle = "idle",
        Unused = "unused",
        #[default]
        Unknown = "unknown",
    }
}

impl Status {
    pub const ALL: [Self; 5] = [Self::Missing, Self::InUse, Self::Idle, Self::Unused, Self::Unknown];
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Row {
    #[serde(rename = "Type")]
    pub kind: Kind,
    pub volume_name: SmolStr,
    pub source: SmolStr,
    pub index: Option<u64>,
    pub namespace: Option<SmolStr>,
    #[serde(rename = "VolumeID")]
    pub volume_id: Option<SmolStr>,
    #[serde(rename = "NodeID")]
    pub node_id: Option<SmolStr>,
    pub status: Status,
    pub hint: Option<String>,
    pub allocations: Vec<User>,
    pub wanted_by: Vec<Want>,
    #[serde(rename = "UIPath")]
    pub ui_path: Option<String>,
    #[serde(rename = "CSI")]
    pub csi: Option<CsiDetails>,
    pub problems: Vec<Problem>,
    pub node_name: Option<SmolStr>,
    pub host_path: Option<String>,
    pub name: Option<SmolStr>,
    #[serde(rename = "ExternalID")]
    pub external_id: Option<SmolStr>,
    pub capacity_bytes: Option<u64>,
    pub last_user: Option<LastUser>,
    pub left_by: Option<LeftBy>,
    /// Whether a drain of its node would leave a job that needs it without it.
    pub drain_strands: Option<bool>,
    pub command: Option<String>,
    #[serde(skip)]
    pub notes: Notes,
}

/// What a row's status and problems depend on, and what is not published.
#[derive(Debug, Default)]
pub struct Notes {
    pub claims: u64,
    /// The plugin of a CSI volume that Nomad will not schedule.
    pub failing_plugin: Option<String>,
    /// A static host volume that its node offers read-only.
    pub is_read_only: bool,
    /// It was not found, but a node has it.
    pub is_hidden: bool,
    /// The state of a dynamic host volume that is not `ready`.
    pub unready: Option<String>,
    /// For a missing index: the highest that exists.
    pub sibling: Option<Sibling>,
    /// Its command has something to fill in, or was withheld.
    pub needs_a_person: bool,
}

#[derive(Clone, Debug)]
pub struct Sibling {
    pub volume_name: SmolStr,
    /// `None` for a static host volume.
    pub volume_id: Option<SmolStr>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct LastUser {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub namespace: SmolStr,
    pub client_status: SmolStr,
    /// RFC 3339, in UTC.
    pub ended_at: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct LeftBy {
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub task_group: SmolStr,
    pub namespace: SmolStr,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CsiDetails {
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    pub schedulable: bool,
    pub context: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Problem {
    pub code: ProblemCode,
    pub message: String,
}

named! {
    ProblemCode {
        NodeDown = "node-down",
        NodeDraining = "node-draining",
        NodeIneligible = "node-ineligible",
        PluginUnhealthy = "plugin-unhealthy",
        StaleClaim = "stale-claim",
        Duplicate = "duplicate",
        Shared = "shared",
        ModeMismatch = "mode-mismatch",
        Unplaced = "unplaced",
    }
}

impl Row {
    pub fn exists(&self) -> bool {
        self.volume_id.is_some() || self.node_id.is_some()
    }

    pub fn is_needed(&self) -> bool {
        self.wanted_by.iter().any(|want| want.is_needed)
    }

    /// Whether an allocation that asks for this volume, in this namespace and on this node, gets this one.
    pub fn serves(&self, kind: Kind, name: &str, namespace: &str, node: &str) -> bool {
        let is_there =
            if kind == Kind::Csi { self.is_open_to(namespace) } else { self.node_id.as_deref() == Some(node) };
        self.kind == kind && self.volume_name == name && is_there
    }

    pub fn is_dynamic(&self) -> bool {
        self.kind == Kind::Host && self.volume_id.is_some()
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
    pub id: SmolStr,
    pub name: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub client_status: SmolStr,
    pub alias: SmolStr,
    pub mounts: Box<[Mount]>,
    pub namespace: SmolStr,
    #[serde(skip)]
    pub task_group: SmolStr,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    pub node_name: Option<SmolStr>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    pub task: SmolStr,
    pub destination: SmolStr,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Want {
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub task_group: SmolStr,
    pub index: Option<u64>,
    pub namespace: SmolStr,
    #[serde(skip)]
    pub is_needed: bool,
    /// It is needed, and an allocation that would use it has yet to start.
    #[serde(skip)]
    pub is_awaited: bool,
    #[serde(skip)]
    pub ask: Arc<Ask>,
}

/// How one group asks for a volume. All indexes share it.
#[derive(Debug)]
pub struct Ask {
    /// More than one where the group has the same source under several aliases.
    pub requests: Vec<VolumeRequest>,
    /// The job's ID or, for a run of a periodic or parameterized job, its parent's.
    pub family: String,
    pub is_proposed: bool,
    /// False where only a job file asks for it, so that Nomad has never tried to place it.
    pub is_registered: bool,
    /// Only an earlier version of the job asks for it, to which Nomad may go back.
    pub is_fallback: bool,
}

impl Want {
    pub fn group(&self) -> (&str, &str, &str) {
        (&self.namespace, &self.job_id, &self.task_group)
    }

    pub fn writes(&self) -> bool {
        self.ask.requests.iter().any(|request| !request.read_only)
    }
}

impl User {
    pub fn group(&self) -> (&str, &str, &str) {
        (&self.namespace, &self.job_id, &self.task_group)
    }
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
    ProblemsUnreadable,
    NoMatch,
}

impl Warning {
    pub fn new(code: Code, namespace: Option<&str>, message: impl Into<String>) -> Self {
        Self { namespace: namespace.map(Into::into), code, message: message.into() }
    }
}

/// Nomad writes an empty text where it has none.
pub fn known<'a, Text: From<&'a str>>(text: &'a str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}
