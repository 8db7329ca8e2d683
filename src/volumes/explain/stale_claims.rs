//! Tells a CSI claim that is stuck from one that is being released.

use std::collections::HashMap;

use super::{
    Case,
    problems::{Claim, GRACE},
    scheduler::evaluations::LatestTry,
};
use crate::{
    nomad::{Evaluation, ReadError, Timestamp, VolumeDetails},
    volumes::read::{Gap, Part, Scope},
};

pub async fn find(
    case: Case<'_>,
    details: &HashMap<usize, VolumeDetails>,
    tries: &[LatestTry],
    gaps: &mut Vec<Gap>,
) -> HashMap<usize, Vec<Claim>> {
    let mut stale = HashMap::<_, Vec<_>>::new();
    let mut may_have_recent_purge = HashMap::new();
    for (&position, details) in details {
        let namespace = case.shown.volumes[position].namespace();
        for id in details
            .read_allocs
            .keys()
            .chain(details.write_allocs.keys())
        {
            let stub = details.allocations.iter().find(|stub| stub.id == *id);
            if stub.is_none() && !may_have_recent_purge.contains_key(namespace) {
                let read = has_recent_purge(case, namespace)
                    .await
                    .inspect_err(|error| {
                        gaps.push(Gap::of_read(
                            Part::Evidence,
                            Scope::namespace(namespace),
                            "The evaluations",
                            "read-job",
                            error,
                        ));
                    });
                may_have_recent_purge.insert(namespace, read.unwrap_or(true));
            }
            let is_stale = match stub {
                Some(stub) => !stub.is_live() && !is_recent(stub.modify_time),
                None => !may_have_recent_purge[namespace] || has_blocked_for_long(id, tries),
            };
            if is_stale {
                stale.entry(position).or_default().push(Claim {
                    allocation: id.clone(),
                    node: stub.map(|stub| stub.node_id.to_string()),
                });
            }
        }
    }
    stale
}

fn is_recent(nanoseconds: u64) -> bool {
    Timestamp { nanoseconds }.age() < GRACE
}

fn has_blocked_for_long(allocation: &str, tries: &[LatestTry]) -> bool {
    let old = tries
        .iter()
        .map(|latest| &latest.evaluation)
        .filter(|evaluation| !is_recent(evaluation.create_time));
    let mut reasons = old
        .flat_map(|evaluation| evaluation.failed_groups.values())
        .flat_map(|failure| failure.constraint_filtered.keys());
    reasons.any(|reason| reason.contains(allocation))
}

/// A purge deletes allocations while their tasks still run, and only its evaluation says when.
async fn has_recent_purge(case: Case<'_>, namespace: &str) -> Result<bool, ReadError> {
    let parameters = [
        ("namespace", namespace),
        ("filter", r#"TriggeredBy == "job-deregister""#),
    ];
    let evaluations: Vec<Evaluation> = case.reader.client.list("evaluations", &parameters).await?;
    // A stop has the same kind of evaluation. It was a purge unless the job from before it is still
    // there.
    let is_purge = |evaluation: &Evaluation| {
        let mut same = case
            .snapshot
            .each_job()
            .filter(|job| job.namespace == namespace && job.id == evaluation.job_id);
        !same.any(|job| {
            job.spec
                .create_index
                .is_some_and(|index| index < evaluation.create_index)
        })
    };
    Ok(evaluations.iter().any(|each| {
        each.triggered_by == "job-deregister" && is_recent(each.create_time) && is_purge(each)
    }))
}
