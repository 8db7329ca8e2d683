//! A job's `volume` block, and Nomad's rule for the name of the volume that it stands for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const CSI: &str = "csi";
pub const HOST: &str = "host";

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
    Deserialize,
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
        if self == Self::Csi { CSI } else { HOST }
    }

    pub fn parse(text: &str) -> Option<Self> {
        match text {
            CSI => Some(Self::Csi),
            HOST => Some(Self::Host),
            _ => None,
        }
    }
}

/// A task group's `Volumes`, by alias.
pub type Requests = BTreeMap<String, VolumeRequest>;

/// One `volume` block. Mount options hold passwords, so they are never even read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeRequest {
    #[serde(rename = "Type", default)]
    pub kind: String,
    pub source: String,
    #[serde(default)]
    pub per_alloc: bool,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub sticky: bool,
    pub access_mode: Option<String>,
    pub attachment_mode: Option<String>,
}

impl VolumeRequest {
    /// The volume that the allocation of this name mounts. With per_alloc, it ends in that name
    /// from its last `[` on.
    pub fn volume_name(&self, allocation_name: &str) -> String {
        match allocation_name.rfind('[') {
            Some(bracket) if self.per_alloc => [&self.source, &allocation_name[bracket..]].concat(),
            _ => self.source.clone(),
        }
    }
}

pub fn indexed_name(source: &str, index: u64) -> String {
    format!("{source}[{index}]")
}

/// The inverse of [`indexed_name`]. No allocation is named `[01]`, so that is no index.
pub fn split_index(name: &str) -> (&str, Option<u64>) {
    let split = || {
        let (source, digits) = name.strip_suffix(']')?.rsplit_once('[')?;
        let index: u64 = digits.parse().ok()?;
        (index.to_string() == digits).then_some((source, Some(index)))
    };
    split().unwrap_or((name, None))
}

#[cfg(test)]
impl VolumeRequest {
    pub fn of(kind: &str, source: &str, per_alloc: bool) -> Self {
        Self {
            kind: kind.into(),
            source: source.into(),
            per_alloc,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suffix_starts_at_the_last_bracket() {
        assert_eq!(
            VolumeRequest::of(CSI, "data", true).volume_name("br[7].g[9][0]"),
            "data[0]"
        );
        assert_eq!(
            VolumeRequest::of(CSI, "data", true).volume_name("no-bracket"),
            "data"
        );
        assert_eq!(
            VolumeRequest::of(CSI, "data", false).volume_name("web.app[1]"),
            "data"
        );
        assert_eq!(
            VolumeRequest::of(CSI, "${meta.x}", true).volume_name("é[12]"),
            "${meta.x}[12]"
        );
    }

    #[test]
    fn only_a_final_plain_number_is_an_index() {
        assert_eq!(split_index("x[1][10]"), ("x[1]", Some(10)));
        for name in [
            "x",
            "x[]",
            "x[01]",
            "x[+1]",
            "x[a]",
            "x[1]y",
            "x[99999999999999999999]",
        ] {
            assert_eq!(split_index(name), (name, None));
        }
    }
}
