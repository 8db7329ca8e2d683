//! Tells cheaply whether a map is still current, from the indexes of the lists behind it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::SystemTime,
};

use futures_util::future::join_all;
use smol_str::SmolStr;

use super::document::VolumeMap;
use crate::nomad::{Client, CsiVolumeStub, ReadError};

/// No index shows that a policy has changed, so a tag expires.
const SECONDS_WHEN_CALM: u64 = 60;
/// A failed read may succeed next time, and a claim becomes stale by time alone.
const SECONDS_WHEN_UNSETTLED: u64 = 4;

const LISTS: [(&str, &str); 8] = [
    ("allocations", ""),
    ("jobs", ""),
    ("evaluations", ""),
    ("nodes", ""),
    ("namespaces", ""),
    ("volumes", "csi"),
    ("volumes", "host"),
    ("volumes/claims", ""),
];

/// Read it before the map. Then a change in between makes the tag too old, and never too new.
pub struct Version(u64);

impl Version {
    /// Nomad judges the caller's token on each list. `None` if that leaves any doubt.
    pub async fn read(client: &Client, namespace: &str, question: &str) -> Option<Self> {
        let read = async |(list, kind): (&str, &str)| match client
            .index_of(list, &[("namespace", namespace), ("type", kind)])
            .await
        {
            Ok(index) => Some(Ok(index)),
            Err(ReadError::Failed(_)) => None,
            Err(refusal) => Some(Err(matches!(refusal, ReadError::Denied))),
        };
        let indexes: Vec<_> = join_all(LISTS.map(&read)).await.into_iter().collect::<Option<_>>()?;
        // A gateway may drop the header, and then nothing would ever seem to change.
        indexes.iter().find(|index| matches!(index, Ok(Some(_))))?;
        // A plugin's health is part of its nodes, and moves the index of no other list.
        let sees_nodes = LISTS.iter().zip(&indexes).any(|((list, _), index)| *list == "nodes" && index.is_ok());
        let unschedulable = if sees_nodes { Vec::new() } else { unschedulable(client, namespace).await? };
        let mut hasher = DefaultHasher::new();
        (client.caller.scope(), question, indexes, unschedulable).hash(&mut hasher);
        Some(Self(hasher.finish()))
    }

    pub fn tag(&self, map: &VolumeMap) -> String {
        let has_loose_claim = map
            .volumes
            .iter()
            .any(|row| row.notes.claims > row.distinct_users().count() as u64 && row.problems.is_empty());
        let lifetime =
            if has_loose_claim || !map.warnings.is_empty() { SECONDS_WHEN_UNSETTLED } else { SECONDS_WHEN_CALM };
        format!("W/\"{:x}-{}\"", self.0, now() + lifetime)
    }

    pub fn matches(&self, tag: &str) -> bool {
        let expiry = tag
            .strip_prefix(&format!("W/\"{:x}-", self.0))
            .and_then(|rest| rest.strip_suffix('"')?.parse::<u64>().ok());
        expiry.is_some_and(|expiry| now() < expiry)
    }
}

async fn unschedulable(client: &Client, namespace: &str) -> Option<Vec<(SmolStr, SmolStr)>> {
    let volumes = match client.list::<CsiVolumeStub>("volumes", &[("namespace", namespace), ("type", "csi")]).await {
        Err(ReadError::Failed(_)) => return None,
        read => read.unwrap_or_default(),
    };
    let unschedulable = volumes.into_iter().filter(|volume| volume.schedulable == Some(false));
    Some(unschedulable.map(|volume| (volume.namespace, volume.id)).collect())
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
