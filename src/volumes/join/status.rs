//! The five statuses.

use schemars::JsonSchema;
use serde::Serialize;

/// The first that fits applies.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// A job needs it or it has a user, and it doesn't exist.
    Missing,
    /// It has a user, or Nomad still holds a CSI claim on it.
    InUse,
    /// It exists and a job wants it.
    Idle,
    /// It exists and no job wants it. That doesn't say that its data is disposable.
    Unused,
    /// This token cannot tell, or a dynamic host volume without a user is not ready.
    #[default]
    Unknown,
}

impl Status {
    pub const ALL: [Self; 5] = [
        Self::Missing,
        Self::InUse,
        Self::Idle,
        Self::Unused,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}
