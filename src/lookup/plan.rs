//! Finds the job versions of the allocations in a large plan's events.
//!
//! Events carry none, so each would take a lookup. Their evaluation's list has them all, and then
//! siblings share a lookup as they do in any list.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;

use super::{planner::MAX_AT_ONCE, stub::Stub};
use crate::{nomad::Client, resolve::escape, telemetry::METRICS};

/// After this, each allocation gets a lookup of its own.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "JobVersion")]
    job_version: u64,
}

/// By allocation ID. It leaves out what it cannot read, and evaluations that one round of lookups would cover.
pub async fn job_versions(client: &Client, stubs: &[Stub]) -> HashMap<String, u64> {
    let (mut sizes, mut versions) = (HashMap::<_, usize>::new(), HashMap::new());
    // A follower that lags may list a version from before the event.
    for stub in stubs.iter().filter(|_| !client.caller.stale) {
        if let Some(evaluation) = &stub.planned_by {
            *sizes.entry((evaluation, &stub.namespace)).or_default() += 1;
        }
    }
    sizes.retain(|_, size| *size > MAX_AT_ONCE);
    let reading = async {
        for (evaluation, namespace) in sizes.into_keys() {
            METRICS.lookups.inc();
            let path = format!("evaluation/{}/allocations", escape(evaluation));
            let listed = client.look_up::<Vec<Listed>>(&path, &[("namespace", namespace)], None, &|_| {}).await;
            versions.extend(listed.into_iter().flatten().map(|entry| (entry.id, entry.job_version)));
        }
    };
    let _ = tokio::time::timeout(PATIENCE, reading).await;
    versions
}
