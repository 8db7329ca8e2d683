//! Tells whether a map is still current: cheaply from the indexes of the lists behind it, or else
//! from its text.

use std::{fmt, hash::BuildHasher, time::SystemTime};

use foldhash::quality::FixedState;
use futures_util::future::join_all;

use super::publish::Report;
use crate::nomad::{Client, ReadError};

/// No index shows that a policy has changed, so a tag expires.
const SECONDS_WHEN_CALM: u64 = 60;
/// A failed read may succeed next time, a claim becomes stale by time alone, and without the
/// nodes no index shows a plugin's health.
const SECONDS_WHEN_UNSETTLED: u64 = 4;

/// A plugin's health is part of its nodes, and moves the index of no other list.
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
pub struct Version {
    indexes: Option<u64>,
    sees_nodes: bool,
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
        let read = async |(list, kind): (&str, &str)| {
            match client
                .index_of(list, &[("namespace", namespace), ("type", kind)])
                .await
            {
                Ok(index) => Some(Ok(index)),
                Err(ReadError::Failed(_)) => None,
                // A denial and a 404 are part of the version too, and must differ from each other.
                Err(refusal) => Some(Err(matches!(refusal, ReadError::Denied(_)))),
            }
        };
        let all = join_all(LISTS.map(&read)).await;
        // A gateway may drop the header, and then nothing would ever seem to change.
        let has_index = |index: &Option<_>| matches!(index, Some(Ok(Some(_))));
        let is_known = all.iter().all(Option::is_some) && all.iter().any(has_index);
        Self {
            sees_nodes: all.first().is_some_and(has_index),
            indexes: is_known
                .then(|| FixedState::default().hash_one((client.caller.scope(), question, all))),
        }
    }

    pub fn tag(self, report: &Report, text: &[u8]) -> Tag {
        let is_calm = self.sees_nodes && !report.has_loose_claim && report.map.warnings.is_empty();
        Tag {
            content: FixedState::default().hash_one(text),
            indexes: self.indexes.unwrap_or_default(),
            expiry: now()
                + if is_calm {
                    SECONDS_WHEN_CALM
                } else {
                    SECONDS_WHEN_UNSETTLED
                },
        }
    }

    pub fn confirms(self, tag: Tag) -> bool {
        self.indexes == Some(tag.indexes) && now() < tag.expiry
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

fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
