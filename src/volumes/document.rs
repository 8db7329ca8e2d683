//! The volume map as it is published. Member names are fixed, and the comments on them go into the
//! schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use super::{
    relations::{GroupId, User, Want},
    status::{Status, Verdict},
    timestamp::Timestamp,
};

/// Who uses which volume, what is missing and what is left over.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeMap {
    /// Sorted by namespace, with static host volumes last, then by source and index.
    pub volumes: Vec<Row>,
    /// What could not be read or checked.
    pub warnings: Vec<Warning>,
    /// If true, a job that the token cannot see may use a host volume that has no user here.
    pub namespaces_may_be_hidden: bool,
    /// Null without the `drain` filter.
    pub drain: Option<Drain>,
    /// Some volumes that don't exist have no row.
    #[serde(skip)]
    pub is_cut_short: bool,
    /// The token has node read, without which most problems of a host volume don't show.
    #[serde(skip)]
    pub has_nodes: bool,
    /// About how many bytes it took to make.
    #[serde(skip)]
    pub weight: usize,
    /// The namespaces that the map was asked for.
    #[serde(skip)]
    pub namespaces: Vec<String>,
}

impl VolumeMap {
    pub fn may_have_hidden_user(&self, row: &Row) -> bool {
        let seems_vacant = match row.status() {
            Status::Idle | Status::Unused => row.kind == Kind::Host,
            Status::Unknown => row.is_static(),
            Status::Missing | Status::InUse => false,
        };
        self.namespaces_may_be_hidden && seems_vacant
    }

    pub fn has_failed_read(&self) -> bool {
        self.warnings.iter().any(|warning| {
            !matches!(
                warning.code,
                Code::NoMatch | Code::NotPlanned | Code::ReplicasMove
            )
        })
    }

    pub fn to_json(&self) -> String {
        // Its keys are all strings, so this cannot fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Deserialize,
    Serialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Csi,
    Host,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Csi {
            crate::nomad::CSI
        } else {
            crate::nomad::HOST
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            crate::nomad::CSI => Some(Self::Csi),
            crate::nomad::HOST => Some(Self::Host),
            _ => None,
        }
    }
}

/// What a drain would do.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Drain {
    /// True only if every job that would have to move was seen, and Nomad's scheduler was asked
    /// about it.
    pub planned: bool,
    pub stranded: Vec<Stranded>,
    /// The nodes that the filter names, with or without volumes.
    pub nodes: Vec<DrainedNode>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct DrainedNode {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
}

/// A task group that would find no other node, or would leave its data behind.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Stranded {
    #[serde(flatten)]
    pub group: GroupId,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    /// Empty where it is the group's next allocation that would find no place.
    #[serde(rename = "AllocationIDs")]
    pub allocation_ids: Vec<SmolStr>,
    pub message: String,
}

/// One volume, or one that should exist. A host volume has a row for each node that has it.
///
/// A member is null where it doesn't apply or cannot be read. One that needs a *narrow filter*
/// costs a read of its own, and is sure to be filled in only under `job`, `alloc`, `node` or
/// `volume`.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Row {
    #[serde(rename = "Type")]
    pub kind: Kind,
    /// The name by which an allocation gets it, as in `ResolvedVolumes`.
    pub volume_name: SmolStr,
    /// The name without its final `[n]`.
    pub source: SmolStr,
    /// That `n`.
    pub index: Option<u64>,
    /// The volume's, or the job's while no volume is found. Null for a static host volume.
    pub namespace: Option<SmolStr>,
    /// A CSI volume's ID, or a dynamic host volume's UUID.
    #[serde(rename = "VolumeID")]
    pub volume_id: Option<SmolStr>,
    /// A host volume's node. Null while the volume is not found.
    #[serde(rename = "NodeID")]
    pub node_id: Option<SmolStr>,
    #[serde(rename = "Status")]
    #[schemars(with = "Status")]
    pub verdict: Verdict,
    /// For a missing volume, what the job may have meant.
    pub hint: Option<String>,
    /// Its users, with an entry for each alias under which one has it.
    pub allocations: Vec<User>,
    pub wanted_by: Vec<Want>,
    /// Its page in Nomad's UI. For a static host volume, its node's page.
    #[serde(rename = "UIPath")]
    pub ui_path: Option<String>,
    /// Null without the `volume` or `alloc` filter.
    #[serde(rename = "CSI")]
    pub csi: Option<CsiDetails>,
    pub problems: Vec<Problem>,
    pub node_name: Option<SmolStr>,
    /// A host volume's folder on its node. Without node read, it needs a narrow filter.
    pub host_path: Option<String>,
    /// A CSI volume's own name, which may differ from its ID.
    pub name: Option<SmolStr>,
    /// A CSI volume's ID at its storage provider.
    #[serde(rename = "ExternalID")]
    pub external_id: Option<SmolStr>,
    /// For a CSI volume, it needs a narrow filter.
    pub capacity_bytes: Option<u64>,
    /// For a row without a user. The map looks through 8 past job versions, youngest first, or 500
    /// under a narrow filter.
    pub last_user: Option<LastUser>,
    /// For an index that no job wants, the group whose per_alloc source it belongs to. Under the
    /// `job` filter, also for a volume that this job had before.
    pub left_by: Option<GroupId>,
    /// True if a drain of its node is known to strand a job. Only a plan can make it false.
    pub drain_strands: Option<bool>,
    /// Under the `job` or `volume` filter, shell commands that create a missing volume or remove an
    /// unused one. They name the proxy's address, as the request's `Host` and `X-Forwarded-Proto`
    /// give it.
    pub command: Option<String>,
    /// For an idle volume that no job needs now, a sentence that says why it is wanted.
    pub kept_because: Option<String>,
    /// Its node's page in Nomad's UI, for a token that may open it.
    #[serde(rename = "NodeUIPath")]
    pub node_ui_path: Option<String>,
    pub created_at: Option<Timestamp>,
    #[serde(skip)]
    pub notes: Notes,
}

/// What a row's status and problems depend on, and what is not published.
#[derive(Debug, Default)]
pub struct Notes {
    /// The filters keep it. A row without this stays only until it has helped to explain the
    /// problems of the others.
    pub is_selected: bool,
    /// How many users Nomad itself counts, in any namespace.
    pub claims: u64,
    /// The volume was read by itself.
    pub has_document: bool,
    /// Empty for a host volume that is static, or was only registered.
    pub plugin_id: SmolStr,
    /// A CSI volume that Nomad will not schedule.
    pub is_unschedulable: bool,
    /// A CSI volume that is claimed in a mode that allows no second writer.
    pub has_sole_writer: bool,
    /// A static host volume that its node offers read-only.
    pub is_read_only: bool,
    /// It is in no list that the token can read, but a node has it.
    pub is_hidden: bool,
    /// The state of a dynamic host volume that is not `ready`.
    pub unready: Option<String>,
    /// For a missing index: the highest that exists.
    pub sibling: Option<Sibling>,
    /// A missing host volume that a node still reports.
    pub may_remain_on_a_node: bool,
    /// A dynamic host volume that its node has and the servers don't know, with the ID that it had.
    pub forgotten_id: Option<SmolStr>,
    /// An earlier version of the selected job had it.
    pub was_of_selected_job: bool,
    pub step: Option<Box<Step>>,
}

/// A row's part of the script.
#[derive(Debug)]
pub struct Step {
    pub text: String,
    /// Why it is only comments.
    pub undone: Option<String>,
    /// Commands for the script's end, which wake the jobs that wait for the volume.
    pub wake_ups: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Sibling {
    pub volume_name: SmolStr,
    pub index: u64,
    /// `None` for a static host volume.
    pub volume_id: Option<SmolStr>,
}

/// The youngest ended allocation that Nomad remembers on a volume.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct LastUser {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub namespace: SmolStr,
    pub client_status: SmolStr,
    /// The time of Nomad's last change to it.
    pub ended_at: Timestamp,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct CsiDetails {
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    pub schedulable: bool,
    pub context: BTreeMap<String, String>,
}

/// Why a volume cannot serve, whatever its status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Problem {
    pub code: ProblemCode,
    pub message: String,
    /// The only group that it concerns. Null where it concerns all that use or want the volume.
    pub group: Option<GroupId>,
}

impl Problem {
    pub fn keeps_from_placement(&self, group: &GroupId) -> bool {
        self.code.stops_placement()
            && self
                .group
                .as_ref()
                .is_none_or(|concerned| concerned == group)
    }
}

/// New codes may appear.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schemars(transform = allow_new_codes)]
pub enum ProblemCode {
    NodeDown,
    NodeDraining,
    NodeIneligible,
    PluginUnhealthy,
    StaleClaim,
    Duplicate,
    Shared,
    ModeMismatch,
    Held,
    SameDisk,
    Forgotten,
    Unplaced,
}

impl ProblemCode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it can be the reason why Nomad finds no place for a group. The job page has the
    /// same list, in `ui/links/job.js`.
    fn stops_placement(self) -> bool {
        match self {
            Self::NodeDown
            | Self::NodeDraining
            | Self::NodeIneligible
            | Self::PluginUnhealthy
            | Self::StaleClaim
            | Self::ModeMismatch
            | Self::Held => true,
            Self::Duplicate | Self::Shared | Self::SameDisk | Self::Forgotten | Self::Unplaced => {
                false
            }
        }
    }
}

/// Turns the list of codes into examples, so that a client made from the schema accepts a later
/// release.
fn allow_new_codes(schema: &mut schemars::Schema) {
    if let Some(codes) = schema.remove("enum") {
        schema.insert("examples".into(), codes);
    }
}

impl Row {
    pub fn status(&self) -> Status {
        self.verdict.status()
    }

    pub fn exists(&self) -> bool {
        self.volume_id.is_some() || self.node_id.is_some()
    }

    pub fn gets_command(&self) -> bool {
        self.notes.is_selected && matches!(self.status(), Status::Missing | Status::Unused)
    }

    pub fn is_needed(&self) -> bool {
        self.wanted_by.iter().any(Want::is_needed)
    }

    /// Whether an allocation that asks for this volume, in this namespace and on this node, gets
    /// this one.
    pub fn serves(&self, kind: Kind, name: &str, namespace: &str, node: &str) -> bool {
        let is_there = if kind == Kind::Csi {
            self.is_open_to(namespace)
        } else {
            self.node_id.as_deref() == Some(node)
        };
        self.kind == kind && self.volume_name == name && is_there
    }

    pub fn is_dynamic(&self) -> bool {
        self.kind == Kind::Host && self.volume_id.is_some()
    }

    pub fn is_static(&self) -> bool {
        self.namespace.is_none() && !self.is_forgotten()
    }

    pub fn is_forgotten(&self) -> bool {
        self.notes.forgotten_id.is_some()
    }

    /// Whether both are the same index of a dynamic host volume, on two nodes. Such rows are sorted
    /// next to each other.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let are_dynamic_indexes = self.is_dynamic() && other.is_dynamic() && self.index.is_some();
        are_dynamic_indexes
            && self.volume_name == other.volume_name
            && self.namespace == other.namespace
    }

    /// A static host volume that no job uses, wants or has left over.
    pub fn is_spare(&self) -> bool {
        self.is_static()
            && self.allocations.is_empty()
            && self.wanted_by.is_empty()
            && self.left_by.is_none()
    }

    pub fn is_used_by(&self, group: &GroupId) -> bool {
        self.allocations.iter().any(|user| user.is_of(group))
    }

    /// Each allocation once, also if it has the volume under several aliases.
    pub fn distinct_users(&self) -> impl Iterator<Item = &User> {
        self.allocations
            .chunk_by(|one, next| one.id == next.id)
            .filter_map(<[User]>::first)
    }

    /// Whether a job of this namespace may ask for it. Static host volumes are open to all.
    pub fn is_open_to(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Warning {
    pub namespace: Option<String>,
    pub code: Code,
    pub message: String,
}

/// New codes may appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "WarningCode", transform = allow_new_codes)]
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
    NotPlanned,
    ReplicasMove,
}

impl Warning {
    pub fn new(code: Code, namespace: Option<&str>, message: impl Into<String>) -> Self {
        Self {
            namespace: namespace.map(Into::into),
            code,
            message: message.into(),
        }
    }

    pub fn problems_unreadable(namespace: &str, what: &str, cause: &str) -> Self {
        let message = format!(
            "The {what} of namespace {namespace:?} could not be read, so problems may be left out: {cause}."
        );
        Self::new(Code::ProblemsUnreadable, Some(namespace), message)
    }
}

/// `None` for the empty string, which Nomad writes where it has no value.
pub fn known<'a, Text: From<&'a str>>(text: &'a str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}
