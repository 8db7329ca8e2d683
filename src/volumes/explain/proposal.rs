//! What a job that is about to be submitted would do: whether Nomad can place it, and which
//! replicas change volumes.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    locations::{Locations, host_volumes},
    problems::writer_in_the_way,
    scheduler::{
        Refusal,
        plans::{self, Document},
    },
};
use crate::{
    base::text::some_of,
    nomad::{Client, GroupChanges, Kind, Plan, VolumeRequest, indexed_name, split_index},
    volumes::{
        join::{MAX_COUNT, Volume, Want},
        read::{Gap, GroupId, JobState, Snapshot, volumes_of},
    },
};

const MAX_MOVES: usize = 3;

/// The scheduler's verdict, and ours on what it doesn't look at.
pub async fn plan(
    client: &Client,
    job: &JobState,
    document: &Document,
    volumes: &[Volume<'_>],
) -> Result<Vec<Refusal>, Gap> {
    if proposed_wants(volumes).next().is_none() {
        return Ok(Vec::new());
    }
    let for_each_group = |reason: &dyn Fn(&GroupId) -> Option<String>| {
        let groups = job.spec.task_groups.iter().map(|group| job.group_id(group));
        groups
            .filter_map(|group| {
                Some(Refusal {
                    reason: reason(&group)?,
                    group,
                })
            })
            .collect()
    };
    if let Some(flaws) = plans::flaws(client, &job.namespace, &job.id, document.clone()).await {
        return Ok(for_each_group(&|_| {
            Some(format!("it calls the job invalid: \"{flaws}\""))
        }));
    }
    let [first_step, whole] =
        plans::of_job_file(client, &job.namespace, &job.id, document.clone()).await?;
    Ok(for_each_group(&|group| {
        plans::refusal(&first_step, &group.task_group)
            .or_else(|| plans::refusal(&whole, &group.task_group))
            .or_else(|| second_writer(volumes, group, &first_step, &whole))
    }))
}

/// The scheduler places one job's writers beside each other on a CSI volume, and beside that job's
/// claim. All but the first then never start.
fn second_writer(
    volumes: &[Volume],
    group: &GroupId,
    first_step: &Plan,
    whole: &Plan,
) -> Option<String> {
    let changes = first_step.annotations.changes.get(&*group.task_group);
    let has_canary = changes.is_some_and(|changes| changes.canary > 0);
    // Only the plan knows on how many nodes a system job runs.
    let writers_of = |want: &Want| {
        let changes = whole.annotations.changes.get(&*want.task_group);
        let planned = changes.map_or(0, GroupChanges::allocations);
        if want.index.is_some() {
            1
        } else {
            planned.max(want.requester.group.count)
        }
    };
    let mut own = proposed_wants(volumes)
        .filter(|(volume, want)| volume.kind == Kind::Csi && want.requester.id == *group);
    own.find_map(|(volume, want)| {
        let name = &volume.name;
        if has_canary && let Some(writer) = writer_in_the_way(volume, want) {
            return Some(format!(
                "its canary cannot claim {name} while allocation {} writes to it",
                writer.id
            ));
        }
        let is_writer =
            |want: &&Want| want.requester.is_proposed && want.is_needed() && want.writes();
        let writers = volume
            .wants
            .iter()
            .filter(is_writer)
            .map(writers_of)
            .fold(0, u64::saturating_add);
        let shares = |request: &VolumeRequest| {
            request.read_only || request.access_mode.as_deref() == Some("multi-node-multi-writer")
        };
        (writers > 1 && !want.requester.requests.iter().all(shares)).then(|| {
            format!("{writers} allocations would write to {name}, and its access mode allows one")
        })
    })
}

/// Our own verdict, where the scheduler is not asked.
pub fn without_a_node(
    volumes: &[Volume],
    locations: &Locations,
    snapshot: &Snapshot,
) -> Vec<Refusal> {
    if !snapshot.has_nodes() {
        return Vec::new();
    }
    let unmounted = proposed_wants(volumes).filter(|(volume, want)| {
        volume.kind == Kind::Host && !volume.is_used_by(&want.requester.id)
    });
    let unplaceable = unmounted.filter(|(_, want)| !locations.has_node_for(want));
    let refusal = |(_, want): (&Volume, &Want)| Refusal {
        group: want.requester.id.clone(),
        reason: format!(
            "no usable node has {}",
            host_volumes(want).join(" together with ")
        ),
    };
    unplaceable.map(refusal).collect()
}

/// A sentence, if replicas would give up a volume for another.
pub fn moved_replicas(snapshot: &Snapshot, locations: &Locations) -> Option<String> {
    let job = snapshot.proposed()?;
    let mut moves = Vec::new();
    for ((name, own_group), before) in replicas(snapshot, job, locations) {
        let index = split_index(&name).1.unwrap_or_default();
        let groups = &job.spec.task_groups;
        // If its group is renamed, any group may be its successor.
        let has_group = groups.iter().any(|group| group.name == own_group);
        let successors = groups
            .iter()
            .filter(|group| (!has_group || group.name == own_group) && index < group.count);
        let after: BTreeSet<_> = successors
            .flat_map(|group| volumes_of(group, &name))
            .collect();
        let only_in = |these: &BTreeSet<(Kind, String)>, others| {
            let names = these
                .difference(others)
                .map(|(kind, name)| format!("{} volume {name}", kind.name()));
            names.collect::<Vec<_>>().join(" and ")
        };
        let from = only_in(&before, &after);
        let to = only_in(&after, &before);
        if !from.is_empty() && !to.is_empty() {
            moves.push(format!("{name} from {from} to {to}"));
        }
    }
    if moves.is_empty() {
        return None;
    }
    Some(format!(
        "The job file moves replicas to other volumes, without their data: {}.",
        some_of(moves, MAX_MOVES, ", ")
    ))
}

/// By name and group, the volumes of the job's replicas. Those of a replica that doesn't run now
/// count where they exist.
fn replicas<'a>(
    snapshot: &'a Snapshot,
    job: &JobState,
    locations: &Locations,
) -> BTreeMap<(String, &'a str), BTreeSet<(Kind, String)>> {
    let at_home = snapshot
        .csi
        .iter()
        .filter(|volume| volume.namespace == job.namespace);
    let csi: BTreeSet<&str> = at_home.map(|volume| &*volume.id).collect();
    let exists = |(kind, name): &(Kind, String)| match kind {
        Kind::Csi => csi.contains(&**name),
        Kind::Host => locations.is_anywhere(name, &job.namespace),
    };
    let mut replicas = BTreeMap::new();
    for group in snapshot
        .replaced
        .iter()
        .flat_map(|registered| &registered.spec.task_groups)
    {
        for index in 0..group.count.clamp(1, MAX_COUNT) {
            let name = indexed_name(&format!("{}.{}", job.id, group.name), index);
            let own = volumes_of(group, &name).filter(exists).collect();
            replicas.insert((name, &*group.name), own);
        }
    }
    for live in &snapshot.live {
        let stub = &live.stub;
        if stub.is_meant_to_run() && stub.namespace == job.namespace && stub.job_id == job.id {
            replicas.insert(
                (stub.name.to_string(), &*stub.task_group),
                live.volumes().collect(),
            );
        }
    }
    replicas
}

fn proposed_wants<'a>(
    volumes: &'a [Volume<'a>],
) -> impl Iterator<Item = (&'a Volume<'a>, &'a Want)> {
    let all = volumes
        .iter()
        .flat_map(|volume| volume.wants.iter().map(move |want| (volume, want)));
    all.filter(|(_, want)| want.requester.is_proposed && want.is_needed())
}
