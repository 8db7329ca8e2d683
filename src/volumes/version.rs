//! Tells whether a map is still current: cheaply from the indexes of the lists behind it, or else
//! from its text.

use std::{fmt, hash::BuildHasher, time::SystemTime};

use foldhash::quality::FixedState;
use futures_util::future::join_all;
use smol_str::SmolStr;

use super::{join::Want, publish::Report};
use crate::nomad::{Client, CsiVolumeStub, ReadError};

/// No index shows that a policy has changed, so a tag expires.
const SECONDS_WHEN_CALM: u64 = 60;
/// A failed read may succeed next time, and a claim becomes stale by time alone.
const SECONDS_WHEN_UNSETTLED: u64 = 4;

/// Evaluations come last. They change all the time, and matter only while a group waits.
const LISTS: [(&str, &str); 8] = [
    ("nodes", ""),
    ("allocations", ""),
    ("jobs", ""),
    ("namespaces", ""),
    ("volumes", "csi"),
    ("volumes", "host"),
    ("volumes/claims", ""),
    ("evaluations", ""),
];

/// The indexes of the lists behind a map, or `None` if they leave any doubt. It must be read before
/// the map, so that a change in between makes the tag look outdated, never current.
#[derive(Clone, Copy)]
pub struct Version(Option<Hashes>);

#[derive(Clone, Copy)]
struct Hashes {
    with_evaluations: u64,
    without_evaluations: u64,
}

/// A map's `ETag`.
#[derive(Clone, Copy)]
pub struct Tag {
    content: u64,
    indexes: u64,
    /// In seconds since 1970. After that, the indexes prove nothing.
    expiry: u64,
}

impl Version {
    /// Nomad judges the caller's token on each list.
    pub async fn read(client: &Client, namespace: &str, question: &str) -> Self {
        Self(hashes(client, namespace, question).await)
    }

    pub fn tag(self, report: &Report, text: &[u8]) -> Tag {
        let content = FixedState::default().hash_one(text);
        let Some(hashes) = self.0 else {
            return Tag {
                content,
                indexes: 0,
                expiry: 0,
            };
        };
        let map = &report.map;
        let is_unsettled = report.has_loose_claim || !map.warnings.is_empty();
        let has_waiting_group = map
            .volumes
            .iter()
            .flat_map(|row| &row.wanted_by)
            .any(Want::is_awaited);
        Tag {
            content,
            indexes: if has_waiting_group {
                hashes.with_evaluations
            } else {
                hashes.without_evaluations
            },
            expiry: now()
                + if is_unsettled {
                    SECONDS_WHEN_UNSETTLED
                } else {
                    SECONDS_WHEN_CALM
                },
        }
    }

    pub fn confirms(self, tag: Tag) -> bool {
        let is_same = |hashes: Hashes| {
            [hashes.with_evaluations, hashes.without_evaluations].contains(&tag.indexes)
        };
        self.0.is_some_and(is_same) && now() < tag.expiry
    }
}

impl Tag {
    pub fn parse(text: &str) -> Option<Self> {
        let parts = text.strip_prefix("W/\"")?.strip_suffix('"')?.split('-');
        let numbers: Vec<u64> = parts
            .map(|part| u64::from_str_radix(part, 16).ok())
            .collect::<Option<_>>()?;
        let [content, indexes, expiry] = numbers[..] else {
            return None;
        };
        Some(Self {
            content,
            indexes,
            expiry,
        })
    }

    pub fn has_content_of(self, other: Self) -> bool {
        self.content == other.content
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "W/\"{:x}-{:x}-{:x}\"",
            self.content, self.indexes, self.expiry
        )
    }
}

async fn hashes(client: &Client, namespace: &str, question: &str) -> Option<Hashes> {
    let read = async |(list, kind): (&str, &str)| {
        let index = client
            .index_of(list, &[("namespace", namespace), ("type", kind)])
            .await;
        match index {
            Ok(index) => Some(Ok(index)),
            Err(ReadError::Failed(_)) => None,
            // A denial and a 404 are part of the version too, and must differ from each other.
            Err(refusal) => Some(Err(matches!(refusal, ReadError::Denied(_)))),
        }
    };
    let indexes: Vec<_> = join_all(LISTS.map(&read))
        .await
        .into_iter()
        .collect::<Option<_>>()?;
    // A gateway may drop the header, and then nothing would ever seem to change.
    indexes.iter().find(|index| matches!(index, Ok(Some(_))))?;
    // A plugin's health is part of its nodes, and moves the index of no other list.
    let sees_nodes = indexes.first()?.is_ok();
    let unschedulable = if sees_nodes {
        Vec::new()
    } else {
        unschedulable(client, namespace).await?
    };
    let (evaluations, others) = indexes.split_last()?;
    let without_evaluations =
        FixedState::default().hash_one((client.caller.scope(), question, others, unschedulable));
    let with_evaluations = FixedState::default().hash_one((without_evaluations, evaluations));
    Some(Hashes {
        with_evaluations,
        without_evaluations,
    })
}

async fn unschedulable(client: &Client, namespace: &str) -> Option<Vec<(SmolStr, SmolStr)>> {
    let volumes = match client
        .list::<CsiVolumeStub>("volumes", &[("namespace", namespace), ("type", "csi")])
        .await
    {
        Err(ReadError::Failed(_)) => return None,
        read => read.unwrap_or_default(),
    };
    let unschedulable = volumes
        .into_iter()
        .filter(|volume| volume.schedulable == Some(false));
    Some(
        unschedulable
            .map(|volume| (volume.namespace, volume.id))
            .collect(),
    )
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
