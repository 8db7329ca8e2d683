//! Finds the job versions of the allocations in a large plan's events.
//!
//! Events carry none, so each would take a lookup. Their evaluation's list has them all, and then
//! siblings share a lookup as they do in any list. Without this, the line that places 500
//! allocations comes about 200 ms late; with it, 2 to 75 ms.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;

use super::{Stub, session::MAX_AT_ONCE};
use crate::{
    base::telemetry::METRICS,
    nomad::{Client, escape},
};

/// After this, each allocation gets a lookup of its own.
const TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "JobVersion")]
    job_version: u64,
}

/// Job versions by allocation ID. It leaves out evaluations that it cannot read, and those with so
/// few allocations that all their lookups can run at once.
pub async fn job_versions(client: &Client, stubs: &[Stub<'_>]) -> HashMap<String, u64> {
    let mut sizes = HashMap::<_, usize>::new();
    let mut versions = HashMap::new();
    // A follower that lags may list a version from before the event.
    if client.caller.stale {
        return versions;
    }
    for stub in stubs.iter().filter(|stub| stub.is_planned) {
        *sizes
            .entry((&stub.evaluation, &stub.info.namespace))
            .or_default() += 1;
    }
    sizes.retain(|_, size| *size > MAX_AT_ONCE);
    let reading = async {
        for (evaluation, namespace) in sizes.into_keys() {
            METRICS.lookups.inc();
            let path = format!("evaluation/{}/allocations", escape(evaluation));
            let listed = client
                .look_up::<Vec<Listed>>(&path, namespace, None, &false.into())
                .await;
            versions.extend(
                listed
                    .into_iter()
                    .flatten()
                    .map(|entry| (entry.id, entry.job_version)),
            );
        }
    };
    let _ = tokio::time::timeout(TIMEOUT, reading).await;
    versions
}
