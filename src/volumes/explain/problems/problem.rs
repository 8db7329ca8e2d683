//! A problem, as it is published.

use schemars::JsonSchema;
use serde::Serialize;

use crate::volumes::read::GroupId;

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
    NotReady,
    DeploymentFailed,
}

impl ProblemCode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it can be the reason why Nomad finds no place for a group. The job page lists
    /// the others, in `ui/links/job.js`.
    fn stops_placement(self) -> bool {
        match self {
            Self::NodeDown
            | Self::NodeDraining
            | Self::NodeIneligible
            | Self::PluginUnhealthy
            | Self::StaleClaim
            | Self::ModeMismatch
            | Self::Held
            | Self::NotReady
            | Self::DeploymentFailed => true,
            Self::Duplicate | Self::Shared | Self::SameDisk | Self::Forgotten | Self::Unplaced => {
                false
            }
        }
    }
}

/// Turns the list of codes into examples, so that a client made from the schema accepts a later
/// release.
pub fn allow_new_codes(schema: &mut schemars::Schema) {
    if let Some(codes) = schema.remove("enum") {
        schema.insert("examples".into(), codes);
    }
}
