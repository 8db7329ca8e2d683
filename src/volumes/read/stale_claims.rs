//! Tells a CSI claim that is stuck from one that is being released.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use super::reader::Reader;
use crate::{
    nomad::Evaluation,
    volumes::{
        document::Row,
        problems::{Claim, Evidence, GRACE},
        timestamp::Timestamp,
    },
};

/// Keeps a filter well inside the length that gateways allow an address.
const NODES_PER_FILTER: usize = 128;

pub async fn find(reader: &mut Reader<'_>, evidence: &Evidence) -> HashMap<usize, Vec<Claim>> {
    let mut stale = HashMap::<_, Vec<_>>::new();
    let mut has_recent_purge = HashMap::new();
    for (&position, details) in &evidence.details {
        let row = &reader.rows[position];
        let namespace = row.namespace.as_deref().unwrap_or_default();
        for (table, claims) in [
            ("ReadClaims", &details.read_allocs),
            ("WriteClaims", &details.write_allocs),
        ] {
            for id in claims.keys() {
                let node = match details.allocations.iter().find(|stub| stub.id == *id) {
                    Some(stub) if stub.is_live() || is_recent(stub.modify_time) => continue,
                    Some(stub) => Some(stub.node_id.to_string()),
                    None => {
                        if !has_recent_purge.contains_key(namespace) {
                            has_recent_purge
                                .insert(namespace, may_have_recent_purge(reader, namespace).await);
                        }
                        if has_recent_purge[namespace]
                            && !has_blocked_for_long(id, &reader.evaluations)
                        {
                            continue;
                        }
                        node_of(reader, row, table, id).await
                    }
                };
                stale.entry(position).or_default().push(Claim {
                    allocation: id.clone(),
                    node,
                });
            }
        }
    }
    stale
}

fn is_recent(nanoseconds: u64) -> bool {
    Timestamp { nanoseconds }.age() < GRACE
}

fn has_blocked_for_long(allocation: &str, evaluations: &[&Evaluation]) -> bool {
    let old = evaluations
        .iter()
        .filter(|evaluation| !is_recent(evaluation.create_time));
    let mut reasons = old
        .flat_map(|evaluation| evaluation.failed_groups.values())
        .flat_map(|failure| failure.constraint_filtered.keys());
    reasons.any(|reason| reason.contains(allocation))
}

/// A purge deletes allocations while their tasks still run, and only its evaluation says when.
async fn may_have_recent_purge(reader: &mut Reader<'_>, namespace: &str) -> bool {
    let parameters = [
        ("namespace", namespace),
        ("filter", r#"TriggeredBy == "job-deregister""#),
    ];
    let read = reader
        .client
        .list::<Evaluation>("evaluations", &parameters)
        .await;
    let Ok(evaluations) =
        read.inspect_err(|error| reader.warn(namespace, "evaluations", &error.cause("read-job")))
    else {
        return true;
    };
    // A stop has the same kind of evaluation. It was a purge unless the job from before it is still
    // there.
    let is_purge = |evaluation: &Evaluation| {
        let mut same = reader
            .inventory
            .each_job()
            .filter(|job| job.namespace == namespace && job.id == evaluation.job_id);
        !same.any(|job| {
            job.spec
                .create_index
                .is_some_and(|index| index < evaluation.create_index)
        })
    };
    evaluations.iter().any(|each| {
        each.triggered_by == "job-deregister" && is_recent(each.create_time) && is_purge(each)
    })
}

/// No document shows the node of a claim whose allocation is gone, but a filter can test for it.
async fn node_of(reader: &Reader<'_>, row: &Row, table: &str, allocation: &str) -> Option<String> {
    let is_among = async |nodes: &[&str]| {
        let filter = format!(
            "{allocation:?} in {table} and {table}[{allocation:?}].NodeID matches \"^({})$\"",
            nodes.join("|")
        );
        let parameters = [
            ("type", "csi"),
            ("namespace", row.namespace.as_deref()?),
            ("prefix", &row.volume_name),
            ("filter", &filter),
        ];
        Some(
            !reader
                .client
                .list::<IgnoredAny>("volumes", &parameters)
                .await
                .ok()?
                .is_empty(),
        )
    };
    // An upstream that ignores filters would match any node, so first ask for one that cannot
    // match.
    if is_among(&["none"]).await? {
        return None;
    }
    let nodes: Vec<&str> = reader.inventory.each_node().map(|node| &*node.id).collect();
    for mut suspects in nodes.chunks(NODES_PER_FILTER) {
        if is_among(suspects).await? {
            while suspects.len() > 1 {
                let (low, high) = suspects.split_at(suspects.len() / 2);
                suspects = if is_among(low).await? { low } else { high };
            }
            return suspects.first().map(|&node| node.into());
        }
    }
    None
}
