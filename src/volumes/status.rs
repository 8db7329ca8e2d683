//! The five statuses, and the only ways to give one to a row.

use schemars::JsonSchema;
use serde::Serialize;

use super::coverage::{AllJobs, AllUsers, AllVolumes};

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

/// A status that a row may have. The two that claim an absence need proof that everything was read.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Verdict(Status);

impl Verdict {
    pub const IN_USE: Self = Self(Status::InUse);
    pub const IDLE: Self = Self(Status::Idle);
    pub const UNKNOWN: Self = Self(Status::Unknown);

    pub fn missing(_: AllVolumes) -> Self {
        Self(Status::Missing)
    }

    pub fn unused(_: AllUsers, _: AllJobs) -> Self {
        Self(Status::Unused)
    }

    pub fn status(self) -> Status {
        self.0
    }
}
