//! Reads what a row's problems depend on, and only where the row gives reason to.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::{reader::Reader, stale_claims};
use crate::{
    nomad::{Client, ReadError, StickyClaim, VolumeDetails, escape},
    volumes::{
        coverage::List,
        document::{Code, Kind, Row, Warning},
        judge,
        problems::Evidence,
        relations::Want,
    },
};

const DETAILS_AT_ONCE: usize = 8;

impl Reader<'_> {
    /// `is_asked_for` picks the rows whose details are wanted in any case.
    pub async fn read(mut self, is_asked_for: impl Fn(&Row) -> bool) -> Evidence {
        let mut evidence = Evidence::default();
        let is_worth_it =
            |row: &Row| row.volume_id.is_some() && (is_asked_for(row) || self.is_suspect(row));
        let reads = self
            .rows
            .iter()
            .enumerate()
            .filter(|(_, row)| is_worth_it(row));
        let reads: Vec<_> = reads
            .map(|(position, row)| read_details(self.client, position, row))
            .collect();
        let reads: Vec<_> = stream::iter(reads)
            .buffered(DETAILS_AT_ONCE)
            .collect()
            .await;
        for (position, read) in reads {
            match read {
                Ok(details) => _ = evidence.details.insert(position, details),
                Err(error) => self
                    .warnings
                    .push(details_warning(&self.rows[position], &error)),
            }
        }
        evidence.dangling_claims = self.dangling_claims().await;
        evidence.stale_claims = stale_claims::find(&mut self, &evidence).await;
        evidence
    }

    fn is_suspect(&self, row: &Row) -> bool {
        let coverage = &self.inventory.coverage;
        // A pending allocation is not counted, because it may be waiting for the claim in question.
        let holders = row
            .distinct_users()
            .filter(|user| !user.is_pending())
            .count() as u64;
        let has_loose_claim = row.notes.claims > holders
            && coverage.has(
                row.namespace.as_deref().unwrap_or_default(),
                List::Allocations,
            );
        let is_unserved = row.allocations.is_empty() && row.wanted_by.iter().any(Want::is_awaited);
        let is_proposed = row.wanted_by.iter().any(|want| want.requester.is_proposed);
        is_unserved || has_loose_claim || is_proposed || judge::needs_document(row, coverage)
    }

    async fn dangling_claims(&mut self) -> Vec<StickyClaim> {
        let wants = self.rows.iter().flat_map(|row| &row.wanted_by);
        let sticky =
            wants.filter(|want| want.requester.requests.iter().any(|request| request.sticky));
        // Without the list of volumes, every claim would seem to dangle.
        let sees_volumes = |name: &&str| self.inventory.coverage.has(name, List::HostVolumes);
        let namespaces: BTreeSet<&str> = sticky
            .map(|want| &*want.namespace)
            .filter(sees_volumes)
            .collect();
        let listed: HashSet<&str> = self
            .inventory
            .dynamic
            .iter()
            .map(|volume| &*volume.id)
            .collect();
        let mut dangling = Vec::new();
        for namespace in namespaces {
            let read = self
                .client
                .list::<StickyClaim>("volumes/claims", &[("namespace", namespace)])
                .await;
            let read = read.inspect_err(|error| {
                self.warn(namespace, "sticky claims", &error.cause("host-volume-read"))
            });
            for claim in read
                .into_iter()
                .flatten()
                .filter(|claim| !listed.contains(&*claim.volume_id))
            {
                // The volume may be younger than our list.
                let path = format!("volume/host/{}", escape(&claim.volume_id));
                match self
                    .client
                    .get::<IgnoredAny>(&path, &[("namespace", &claim.namespace)])
                    .await
                {
                    Err(ReadError::NotFound) => dangling.push(claim),
                    Err(error) => {
                        self.warn(namespace, "sticky claims", &error.cause("host-volume-read"))
                    }
                    Ok(_) => {}
                }
            }
        }
        dangling
    }
}

async fn read_details(
    client: &Client,
    position: usize,
    row: &Row,
) -> (usize, Result<VolumeDetails, ReadError>) {
    let path = format!(
        "volume/{}/{}",
        row.kind.name(),
        escape(row.volume_id.as_deref().unwrap_or_default())
    );
    (
        position,
        client
            .get(
                &path,
                &[("namespace", row.namespace.as_deref().unwrap_or_default())],
            )
            .await,
    )
}

fn details_warning(row: &Row, error: &ReadError) -> Warning {
    let (code, kind, capability) = match row.kind {
        Kind::Csi => (Code::CsiDetailsUnreadable, "CSI", "csi-read-volume"),
        Kind::Host => (Code::ProblemsUnreadable, "host", "host-volume-read"),
    };
    let message = format!(
        "The details of {kind} volume {:?} could not be read: {}.",
        row.volume_name,
        error.cause(capability)
    );
    Warning::new(code, row.namespace.as_deref(), message)
}
