//! What the scheduler made of its latest try, for each group that lacks allocations.

use std::collections::{BTreeMap, HashSet};

use super::{Refusal, reasons};
use crate::{
    nomad::{Deployment, Evaluation, ReadError, job_path, read_each},
    volumes::{
        explain::Case,
        join::{Requester, Shortfall, Status, Volume},
        read::{Gap, GroupId, Part, Scope},
    },
};

pub struct LatestTry {
    pub group: GroupId,
    is_blocked: bool,
    /// Nomad then places nothing more until the job changes.
    pub has_failed_deployment: bool,
    /// Its reasons are left out where they are older than one of the group's volumes.
    pub evaluation: Evaluation,
}

impl LatestTry {
    pub fn refusal(&self) -> Option<Refusal> {
        let evaluation = &self.evaluation;
        let failure = evaluation.failed_groups.get(&*self.group.task_group);
        let reason = match (failure, evaluation.status.as_str()) {
            _ if self.has_failed_deployment => return None,
            (Some(failure), _) => reasons(failure),
            (None, "failed") => format!(
                "its evaluation failed with \"{}\"",
                evaluation.status_description
            ),
            // Nomad doesn't renew the reasons of an evaluation that it blocks again.
            (None, _) if self.is_blocked => {
                "its evaluation is blocked, and nomad job plan shows why".into()
            }
            (None, _) => return None,
        };
        Some(Refusal {
            group: self.group.clone(),
            reason,
        })
    }
}

pub async fn read(case: Case<'_>, gaps: &mut Vec<Gap>) -> Vec<LatestTry> {
    let groups = groups_to_ask_about(&case.shown.volumes, case.shown.is_narrow());
    let reads = read_each(groups.iter().map(|requester| latest(case, requester))).await;
    let mut tries = Vec::new();
    for (requester, read) in groups.into_iter().zip(reads) {
        match read {
            Ok(latest) => tries.push(latest),
            Err(error) => {
                let scope = Scope::job(&requester.id.namespace, &requester.id.job_id);
                gaps.push(Gap::of_read(
                    Part::Evidence,
                    scope,
                    "The evaluations",
                    "read-job",
                    &error,
                ));
            }
        }
    }
    tries
}

fn groups_to_ask_about<'a>(volumes: &'a [Volume], are_few: bool) -> Vec<&'a Requester> {
    // A missing volume says by itself why its groups wait.
    let missing = volumes
        .iter()
        .filter(|volume| !are_few && volume.status == Status::Missing && volume.users.is_empty());
    let explained: HashSet<&GroupId> = missing
        .flat_map(|volume| &volume.wants)
        .filter(|want| want.is_needed())
        .map(|want| &want.requester.id)
        .collect();
    let needed = volumes
        .iter()
        .flat_map(|volume| &volume.wants)
        .filter(|want| want.is_needed());
    let short = needed
        .map(|want| &*want.requester)
        .filter(|requester| requester.shortfall >= Shortfall::Short);

    // A parameterized job can have thousands of runs, so only the one with the worst shortfall is
    // read.
    let mut by_root_job = BTreeMap::new();
    for requester in short.filter(|requester| !explained.contains(&requester.id)) {
        let chosen = by_root_job
            .entry((
                &requester.id.namespace,
                &requester.root_job_id,
                &requester.id.task_group,
            ))
            .or_insert(requester);
        if requester.shortfall > chosen.shortfall {
            *chosen = requester;
        }
    }
    by_root_job.into_values().collect()
}

async fn latest(case: Case<'_>, requester: &Requester) -> Result<LatestTry, ReadError> {
    let group = &requester.id;
    let client = case.reader.client;
    let job = job_path(&group.job_id);
    let namespace = [("namespace", &*group.namespace)];
    let all: Vec<Evaluation> = client
        .list(&format!("{job}/evaluations"), &namespace)
        .await?;
    let deployment: Option<Deployment> =
        client.get(&format!("{job}/deployment"), &namespace).await?;
    let spec = case
        .snapshot
        .find_job(&group.namespace, &group.job_id)
        .map(|job| &job.spec);
    let has_failed_deployment = deployment.zip(spec).is_some_and(|(deployment, spec)| {
        deployment.status == "failed"
            && (deployment.job_create_index, deployment.job_version)
                == (spec.create_index, spec.version)
    });

    let is_wanted = |volume: &&Volume| {
        volume
            .wants
            .iter()
            .any(|want| want.requester.id == *group && want.is_needed())
    };
    let ready_at = case
        .shown
        .volumes
        .iter()
        .filter(is_wanted)
        .map(Volume::ready_at)
        .max()
        .unwrap_or_default();
    let mut tried: Vec<_> = all
        .into_iter()
        .filter(|each| matches!(each.status.as_str(), "complete" | "failed" | "blocked"))
        .collect();
    for each in &mut tried {
        let reasons_at = if each.is_blocked() {
            each.create_index
        } else {
            each.modify_index
        };
        if reasons_at < ready_at {
            each.failed_groups.clear();
        }
    }
    // While a canary waits, later evaluations don't try again what has failed, and so report nothing.
    let still_fails = |each: &Evaluation| {
        each.modify_index > requester.changed_at
            && each.failed_groups.contains_key(&*group.task_group)
    };
    let is_blocked =
        requester.shortfall == Shortfall::Queued && tried.iter().any(Evaluation::is_blocked);
    let evaluation = tried
        .into_iter()
        .max_by_key(|each| (still_fails(each), each.modify_index));
    Ok(LatestTry {
        group: group.clone(),
        is_blocked,
        has_failed_deployment,
        evaluation: evaluation.unwrap_or_default(),
    })
}
