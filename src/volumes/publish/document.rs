//! The volume map as it is published. Member names are fixed, and the comments on them go into the
//! schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use crate::{
    nomad::{Kind, Timestamp},
    volumes::{
        explain::{
            Drain, LastUser,
            problems::{Problem, allow_new_codes},
        },
        join::{Status, User, Want},
        read::{Gap, GroupId, Part},
    },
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
    pub status: Status,
    /// For a missing volume, what the job may have meant. An unused one that it names has it too.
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
    /// Why the status is `unknown`, or an idle host volume may have a user after all.
    pub doubt: Option<String>,
    /// The doubt is only that namespaces may be hidden.
    #[serde(skip)]
    pub may_have_hidden_user: bool,
    /// A check looks at it.
    #[serde(skip)]
    pub is_judged: bool,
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
    NamespacesUnreadable,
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

    pub fn of(gap: &Gap) -> Self {
        let code = match gap.part {
            Part::HiddenNamespaces | Part::Namespaces => Code::NamespacesUnreadable,
            Part::Nodes => Code::NodesUnreadable,
            Part::Jobs | Part::AbsentVolumes => Code::JobsUnreadable,
            Part::Allocations => Code::AllocationsUnreadable,
            Part::CsiVolumes => Code::CsiVolumesUnreadable,
            Part::HostVolumes => Code::HostVolumesUnreadable,
            Part::Readiness => Code::VolumeNotReady,
            Part::CsiDetails => Code::CsiDetailsUnreadable,
            Part::Evidence | Part::LastUsers => Code::ProblemsUnreadable,
            Part::Plan => Code::NotPlanned,
        };
        Self::new(code, gap.scope.namespace.as_deref(), &gap.cause)
    }
}
