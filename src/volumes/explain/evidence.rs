//! Reads what a volume's problems depend on, and only where the volume gives reason to.

use std::collections::{BTreeSet, HashSet};

use serde::de::IgnoredAny;

use super::{
    Case, history::History, problems::Evidence, scheduler::evaluations::LatestTry, stale_claims,
};
use crate::{
    nomad::{Client, Kind, ReadError, StickyClaim, read_each},
    volumes::{
        join::{Volume, Want, distinct},
        read::{Gap, Part, Scope, Snapshot},
    },
};

pub async fn read(
    case: Case<'_>,
    tries: &[LatestTry],
    history: History,
    gaps: &mut Vec<Gap>,
) -> Evidence {
    let Case {
        snapshot, shown, ..
    } = case;
    let client = case.reader.client;
    // No verdict on a drain rests on them.
    let wants_details = shown.is_narrow() && shown.drained.is_none();
    let is_worth_it = |(position, volume): &(usize, &Volume)| {
        let is_asked_for =
            wants_details && shown.is_selected[*position] && volume.host_path().is_none();
        volume.id.is_some() && (is_asked_for || is_suspect(volume, snapshot))
    };
    let chosen: Vec<_> = shown
        .volumes
        .iter()
        .enumerate()
        .filter(is_worth_it)
        .collect();
    let reads = read_each(chosen.iter().map(|(_, volume)| {
        client.volume(
            volume.kind,
            volume.namespace(),
            volume.id.unwrap_or_default(),
        )
    }))
    .await;

    let given_up = tries.iter().filter(|latest| latest.has_failed_deployment);
    let mut evidence = Evidence {
        history,
        failed_deployments: given_up.map(|latest| latest.group.clone()).collect(),
        ..Evidence::default()
    };
    for ((position, volume), read) in chosen.into_iter().zip(reads) {
        match read {
            Ok(details) => _ = evidence.details.insert(position, details),
            Err(error) => gaps.push(details_gap(volume, &error)),
        }
    }
    for namespace in sticky_namespaces(&shown.volumes, snapshot) {
        match dangling_claims(client, snapshot, namespace).await {
            Ok(claims) => evidence.dangling_claims.extend(claims),
            Err(error) => gaps.push(Gap::of_read(
                Part::Evidence,
                Scope::namespace(namespace),
                "The sticky claims",
                "host-volume-read",
                &error,
            )),
        }
    }
    evidence.stale_claims = stale_claims::find(case, &evidence.details, tries, gaps).await;
    evidence
}

fn is_suspect(volume: &Volume, snapshot: &Snapshot) -> bool {
    // A pending allocation is not counted, because it may be waiting for the claim in question.
    let holders = distinct(&volume.users)
        .filter(|user| !user.is_pending())
        .count() as u64;
    let has_loose_claim = volume.claims() > holders
        && !snapshot
            .gaps
            .has(Part::Allocations, &Scope::namespace(volume.namespace()));
    let waits = |want: &Want| want.is_awaited() && !volume.is_used_by(&want.requester.id);
    let is_unserved = volume.wants.iter().any(waits);
    let is_proposed = volume.wants.iter().any(|want| want.requester.is_proposed);
    is_unserved || has_loose_claim || is_proposed
}

fn details_gap(volume: &Volume, error: &ReadError) -> Gap {
    let (part, kind, capability) = match volume.kind {
        Kind::Csi => (Part::CsiDetails, "CSI", "csi-read-volume"),
        Kind::Host => (Part::Evidence, "host", "host-volume-read"),
    };
    let what = format!("The details of {kind} volume {:?}", volume.name);
    Gap::of_read(
        part,
        Scope::namespace(volume.namespace()),
        &what,
        capability,
        error,
    )
}

fn sticky_namespaces<'a>(volumes: &'a [Volume], snapshot: &Snapshot) -> BTreeSet<&'a str> {
    let wants = volumes.iter().flat_map(|volume| &volume.wants);
    let sticky = wants.filter(|want| want.requester.requests.iter().any(|request| request.sticky));
    // Without the list of volumes, every claim would seem to dangle.
    let sees_volumes = |name: &&str| {
        !snapshot
            .gaps
            .has(Part::HostVolumes, &Scope::namespace(name))
    };
    sticky
        .map(|want| &*want.namespace)
        .filter(sees_volumes)
        .collect()
}

async fn dangling_claims(
    client: &Client,
    snapshot: &Snapshot,
    namespace: &str,
) -> Result<Vec<StickyClaim>, ReadError> {
    let listed: HashSet<&str> = snapshot.dynamic.iter().map(|volume| &*volume.id).collect();
    let claims: Vec<StickyClaim> = client
        .list("volumes/claims", &[("namespace", namespace)])
        .await?;
    let mut dangling = Vec::new();
    for claim in claims {
        // The volume may be younger than our list.
        if !listed.contains(&*claim.volume_id)
            && client
                .host_volume::<IgnoredAny>(&claim.namespace, &claim.volume_id)
                .await?
                .is_none()
        {
            dangling.push(claim);
        }
    }
    Ok(dangling)
}
