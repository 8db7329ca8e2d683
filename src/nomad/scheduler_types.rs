//! The parts that we read of what Nomad's scheduler did, or would do.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::types::or_default;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Evaluation {
    #[serde(rename = "JobID")]
    pub job_id: String,
    pub status: String,
    pub status_description: String,
    pub triggered_by: String,
    pub create_index: u64,
    pub modify_index: u64,
    pub create_time: u64,
    #[serde(rename = "FailedTGAllocs", deserialize_with = "or_default")]
    pub failed_groups: BTreeMap<String, PlacementFailure>,
}

impl Evaluation {
    pub fn is_blocked(&self) -> bool {
        self.status == "blocked"
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Plan {
    /// It must be there, if only as `null`, so that no other document passes for a plan without
    /// failures.
    #[serde(rename = "FailedTGAllocs", deserialize_with = "or_default")]
    pub failed_groups: BTreeMap<String, PlacementFailure>,
    #[serde(default, deserialize_with = "or_default")]
    pub annotations: Annotations,
}

#[derive(Debug, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "DesiredTGUpdates", default, deserialize_with = "or_default")]
    pub changes: BTreeMap<String, GroupChanges>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct GroupChanges {
    pub canary: u64,
    place: u64,
    ignore: u64,
    in_place_update: u64,
    destructive_update: u64,
}

impl GroupChanges {
    /// How many the group would have. Old versions count `place` down past zero.
    pub fn allocations(&self) -> u64 {
        let all = [
            self.place,
            self.ignore,
            self.in_place_update,
            self.destructive_update,
        ];
        all.into_iter().fold(0, u64::wrapping_add)
    }
}

/// Nomad's reasons, each with the number of nodes that it ruled out.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct PlacementFailure {
    pub nodes_evaluated: u64,
    #[serde(deserialize_with = "or_default")]
    pub constraint_filtered: BTreeMap<String, u64>,
    #[serde(deserialize_with = "or_default")]
    pub dimension_exhausted: BTreeMap<String, u64>,
    #[serde(deserialize_with = "or_default")]
    pub quota_exhausted: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Deployment {
    pub status: String,
    pub job_version: Option<u64>,
    pub job_create_index: Option<u64>,
}
