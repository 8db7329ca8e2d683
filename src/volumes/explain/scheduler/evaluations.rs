//! What the scheduler made of its latest try, for each group that lacks allocations.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};

use super::{Refusal, reasons};
use crate::{
    nomad::{Client, Evaluation, ReadError, job_path},
    volumes::{
        join::{Requester, Shortfall, Status, Volume},
        read::{Gap, GroupId, Part, Scope},
    },
};

const JOBS_AT_ONCE: usize = 8;

pub struct LatestTry {
    group: GroupId,
    is_queued: bool,
    pub evaluation: Evaluation,
}

impl LatestTry {
    pub fn refusal(&self) -> Option<Refusal> {
        let evaluation = &self.evaluation;
        let reason = match (
            evaluation.failed_groups.get(&*self.group.task_group),
            evaluation.status.as_str(),
        ) {
            (Some(failure), _) => reasons(failure),
            (None, "failed") => format!(
                "its evaluation failed with \"{}\"",
                evaluation.status_description
            ),
            // Nomad doesn't renew the reasons of an evaluation that it blocks again.
            (None, "blocked") if self.is_queued => "its evaluation is blocked".into(),
            (None, _) => return None,
        };
        Some(Refusal {
            group: self.group.clone(),
            reason,
        })
    }
}

pub async fn read(client: &Client, volumes: &[Volume<'_>], gaps: &mut Vec<Gap>) -> Vec<LatestTry> {
    let groups = groups_to_ask_about(volumes);
    let reads: Vec<_> = groups
        .iter()
        .map(|requester| latest(client, requester))
        .collect();
    let reads: Vec<_> = stream::iter(reads).buffered(JOBS_AT_ONCE).collect().await;
    let mut tries = Vec::new();
    for (requester, read) in groups.into_iter().zip(reads) {
        match read {
            Ok(Some(evaluation)) => {
                tries.push(LatestTry {
                    group: requester.id.clone(),
                    is_queued: requester.shortfall == Shortfall::Queued,
                    evaluation,
                });
            }
            Ok(None) => {}
            Err(error) => {
                gaps.push(Gap::of_read(
                    Part::Evidence,
                    Scope::job(&requester.id.namespace, &requester.id.job_id),
                    "The evaluations",
                    "read-job",
                    &error,
                ));
            }
        }
    }
    tries
}

fn groups_to_ask_about<'a>(volumes: &'a [Volume]) -> Vec<&'a Requester> {
    // A missing volume says by itself why its groups wait.
    let missing = volumes
        .iter()
        .filter(|volume| volume.status == Status::Missing && volume.users.is_empty());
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

async fn latest(client: &Client, requester: &Requester) -> Result<Option<Evaluation>, ReadError> {
    let group = &requester.id;
    let path = format!("{}/evaluations", job_path(&group.job_id));
    let all: Vec<Evaluation> = client
        .list(&path, &[("namespace", &group.namespace)])
        .await?;
    let tried = all
        .into_iter()
        .filter(|each| matches!(each.status.as_str(), "complete" | "failed" | "blocked"));
    // While a canary waits, later evaluations don't try again what has failed, and so report
    // nothing.
    let still_fails = |each: &Evaluation| {
        each.modify_index > requester.changed_at
            && each.failed_groups.contains_key(&*group.task_group)
    };
    Ok(tried.max_by_key(|each| (still_fails(each), each.modify_index)))
}
