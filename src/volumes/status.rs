//! The five statuses, and the only ways to give one to a row.

use serde::{Serialize, Serializer};

use super::coverage::{AllJobs, AllUsers, AllVolumes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Missing,
    InUse,
    Idle,
    Unused,
    #[default]
    Unknown,
}

impl Status {
    pub const ALL: [Self; 5] = [Self::Missing, Self::InUse, Self::Idle, Self::Unused, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::InUse => "in-use",
            Self::Idle => "idle",
            Self::Unused => "unused",
            Self::Unknown => "unknown",
        }
    }
}

/// A status that a row may have. The two that claim an absence need proof that everything was read.
#[derive(Clone, Copy, Debug, Default)]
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

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name())
    }
}
