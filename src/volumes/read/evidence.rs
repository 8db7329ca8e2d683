//! Reads what a row's problems depend on, and only where the row gives reason to.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};
use serde::de::IgnoredAny;

use super::stale_claims;
use crate::{
    nomad::{Client, Evaluation, ReadError, StickyClaim, VolumeDetails},
    resolve::escape,
    volumes::{
        document::{Code, Kind, Row, Warning},
        inventory::Inventory,
        problems::Evidence,
    },
};

const DETAILS_AT_ONCE: usize = 8;

pub struct Reader<'a> {
    pub client: &'a Client,
    pub inventory: &'a Inventory,
    pub rows: &'a [Row],
    pub warnings: &'a mut Vec<Warning>,
}

impl Reader<'_> {
    /// `is_asked_for` picks the rows whose details are wanted in any case.
    pub async fn read(mut self, is_asked_for: impl Fn(&Row) -> bool) -> Evidence {
        let mut evidence = Evidence::default();
        let is_worth_it = |row: &Row| row.volume_id.is_some() && (is_asked_for(row) || self.is_suspect(row));
        let reads = self.rows.iter().enumerate().filter(|(_, row)| is_worth_it(row));
        let reads: Vec<_> = reads.map(|(position, row)| read_details(self.client, position, row)).collect();
        let reads: Vec<_> = stream::iter(reads).buffered(DETAILS_AT_ONCE).collect().await;
        for (position, read) in reads {
            match read {
                Ok(details) => _ = evidence.details.insert(position, details),
                Err(error) => self.warnings.push(details_warning(&self.rows[position], &error)),
            }
        }
        evidence.blocked = self.blocked_evaluations().await;
        evidence.dangling_claims = self.dangling_claims().await;
        evidence.stale_claims = stale_claims::find(&mut self, &evidence).await;
        evidence
    }

    fn is_suspect(&self, row: &Row) -> bool {
        let sees_users = row
            .namespace
            .as_deref()
            .and_then(|name| self.inventory.view.get(name))
            .is_some_and(|sight| sight.allocations);
        // One that waits to start may be waiting for the very claim.
        let holders = row.allocations.iter().filter(|user| user.client_status != "pending").count() as u64;
        let is_unserved = row.allocations.is_empty() && row.wanted_by.iter().any(|want| want.is_awaited);
        is_unserved
            || (sees_users && row.notes.claims > holders)
            || row.wanted_by.iter().any(|want| want.ask.is_proposed)
    }

    pub fn warn(&mut self, namespace: &str, what: &str, cause: &str) {
        let message =
            format!("The {what} of namespace {namespace:?} could not be read, so problems may be left out: {cause}.");
        self.warnings.push(Warning::new(Code::ProblemsUnreadable, Some(namespace), message));
    }

    async fn blocked_evaluations(&mut self) -> Vec<Evaluation> {
        let wants = self.rows.iter().filter(|row| row.exists()).flat_map(|row| &row.wanted_by);
        let namespaces = wants.filter(|want| want.is_awaited && want.ask.is_registered).map(|want| &*want.namespace);
        let Some(namespace) = one_or_all(namespaces.collect()) else { return Vec::new() };
        let read =
            self.client.list::<Evaluation>("evaluations", &[("namespace", namespace), ("status", "blocked")]).await;
        let read = read.inspect_err(|error| self.warn(namespace, "evaluations", &error.cause("read-job")));
        read.into_iter().flatten().filter(|evaluation| evaluation.status == "blocked").collect()
    }

    async fn dangling_claims(&mut self) -> Vec<StickyClaim> {
        let wants = self.rows.iter().flat_map(|row| &row.wanted_by);
        let sticky = wants.filter(|want| want.ask.requests.iter().any(|request| request.sticky));
        // Without the list of volumes, every claim would seem to dangle.
        let sees_volumes = |name: &&str| self.inventory.view.get(*name).is_some_and(|sight| sight.dynamic);
        let namespaces: BTreeSet<&str> = sticky.map(|want| &*want.namespace).filter(sees_volumes).collect();
        let listed: HashSet<&str> = self.inventory.dynamic.iter().map(|volume| &*volume.id).collect();
        let mut dangling = Vec::new();
        for namespace in namespaces {
            let read = self.client.list::<StickyClaim>("volumes/claims", &[("namespace", namespace)]).await;
            let read =
                read.inspect_err(|error| self.warn(namespace, "sticky claims", &error.cause("host-volume-read")));
            for claim in read.into_iter().flatten().filter(|claim| !listed.contains(&*claim.volume_id)) {
                // The volume may be younger than our list.
                let path = format!("volume/host/{}", escape(&claim.volume_id));
                match self.client.get::<IgnoredAny>(&path, &[("namespace", &claim.namespace)]).await {
                    Err(ReadError::NotFound) => dangling.push(claim),
                    Err(error) => self.warn(namespace, "sticky claims", &error.cause("host-volume-read")),
                    Ok(_) => {}
                }
            }
        }
        dangling
    }
}

fn one_or_all(namespaces: BTreeSet<&str>) -> Option<&str> {
    if namespaces.len() > 1 { Some("*") } else { namespaces.first().copied() }
}

async fn read_details(client: &Client, position: usize, row: &Row) -> (usize, Result<VolumeDetails, ReadError>) {
    let path = format!("volume/{}/{}", row.kind.name(), escape(row.volume_id.as_deref().unwrap_or_default()));
    (position, client.get(&path, &[("namespace", row.namespace.as_deref().unwrap_or_default())]).await)
}

fn details_warning(row: &Row, error: &ReadError) -> Warning {
    let (code, kind, capability) = match row.kind {
        Kind::Csi => (Code::CsiDetailsUnreadable, "CSI", "csi-read-volume"),
        Kind::Host => (Code::ProblemsUnreadable, "host", "host-volume-read"),
    };
    let message =
        format!("The details of {kind} volume {:?} could not be read: {}.", row.volume_name, error.cause(capability));
    Warning::new(code, row.namespace.as_deref(), message)
}
