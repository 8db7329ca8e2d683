//! One of Nomad's times. It is written as RFC 3339, in UTC.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(with = "String", inline, extend("format" = "date-time"))]
pub struct Timestamp {
    /// Since 1970.
    pub nanoseconds: u64,
}

impl Timestamp {
    /// Nomad writes a zero where it has no time.
    pub fn known(nanoseconds: u64) -> Option<Self> {
        (nanoseconds > 0).then_some(Self { nanoseconds })
    }

    /// Zero for a time that is ahead of our clock.
    pub fn age(self) -> Duration {
        self.time().elapsed().unwrap_or_default()
    }

    fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.nanoseconds)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds(self.time()).fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
