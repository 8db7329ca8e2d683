//! Reads the past: the last user of each volume that has none now, and what a job had before.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{allocations, jobs};
use crate::{
    field::lookup::Lookups,
    nomad::{AllocationStub, Client, Group, Job, ReadError},
    volumes::{
        document::{Kind, LastUser, Row, Warning},
        inventory::{Inventory, JobState},
        selection::Selection,
        timestamp::Timestamp,
    },
};

/// How many job versions that are no longer current are looked up, youngest first.
const OLD_VERSIONS: usize = 8;
const OLD_VERSIONS_FOR_FEW_ROWS: usize = 500;

pub async fn add_last_users(
    client: &Client,
    lookups: &Arc<Lookups>,
    inventory: &Inventory,
    rows: &mut [Row],
    is_narrow: bool,
) {
    let mut vacant: HashMap<_, Vec<&mut Row>> = HashMap::default();
    let mut nodes = HashSet::default();
    let mut namespaces = HashSet::default();
    for row in rows
        .iter_mut()
        .filter(|row| row.exists() && row.allocations.is_empty())
    {
        match row.kind {
            Kind::Host => nodes.extend(row.node_id.clone()),
            Kind::Csi => namespaces.extend(row.namespace.clone()),
        }
        vacant.entry(row.volume_name.clone()).or_default().push(row);
    }
    let is_candidate = |stub: &&Arc<AllocationStub>| {
        !stub.is_live() && (nodes.contains(&stub.node_id) || namespaces.contains(&stub.namespace))
    };
    let mut ended: Vec<_> = inventory.allocations.iter().filter(is_candidate).collect();
    ended.sort_by_key(|stub| std::cmp::Reverse(stub.create_index));

    let registered = inventory.each_job().filter(|job| !job.is_proposed);
    let jobs: HashMap<(&str, &str), &JobState> = registered
        .map(|job| ((&*job.namespace, &*job.id), job))
        .collect();
    let max_versions = if is_narrow {
        OLD_VERSIONS_FOR_FEW_ROWS
    } else {
        OLD_VERSIONS
    };
    let mut versions = HashSet::default();
    let old = ended
        .iter()
        .copied()
        .filter(|stub| current_group(&jobs, stub).is_none());
    let old: Vec<_> = old
        .take_while(|stub| {
            versions.insert((&stub.namespace, &stub.job_id, stub.job_version));
            versions.len() <= max_versions
        })
        .collect();
    let (looked_up, _) = allocations::resolve(client, lookups, old, true).await;
    let looked_up: HashMap<&str, &Arc<Group>> = looked_up
        .iter()
        .map(|resolved| (&*resolved.stub.id, &resolved.group))
        .collect();

    for stub in ended {
        // An allocation that could not be read may have used any volume, so no older one can be
        // called a last user.
        let Some(group) = current_group(&jobs, stub).or_else(|| looked_up.get(&*stub.id).copied())
        else {
            break;
        };
        for (kind, request) in group
            .volumes
            .values()
            .filter_map(|request| Some((Kind::parse(&request.kind)?, request)))
        {
            let name = request.volume_name(&stub.name);
            let same_name = vacant.get_mut(&*name).into_iter().flatten();
            for row in
                same_name.filter(|row| row.serves(kind, &name, &stub.namespace, &stub.node_id))
            {
                row.last_user.get_or_insert_with(|| last_user(stub));
            }
        }
    }
}

/// The allocation's group, if it has the job's current version. That needs no lookup.
fn current_group<'a>(
    jobs: &HashMap<(&str, &str), &'a JobState>,
    stub: &AllocationStub,
) -> Option<&'a Arc<Group>> {
    let job = &jobs.get(&(&*stub.namespace, &*stub.job_id))?.spec;
    let is_current = job.version? == stub.job_version && job.create_index? <= stub.create_index;
    job.task_groups
        .iter()
        .find(|group| is_current && group.name == stub.task_group)
}

fn last_user(stub: &AllocationStub) -> LastUser {
    let AllocationStub {
        id,
        name,
        job_id,
        namespace,
        client_status,
        modify_time,
        ..
    } = stub.clone();
    let ended_at = Timestamp {
        nanoseconds: modify_time,
    };
    LastUser {
        id,
        name,
        job_id,
        namespace,
        client_status,
        ended_at,
    }
}

/// Marks the volumes that nothing wants, and that the selected job had in a version which Nomad
/// still remembers.
pub async fn mark_former_volumes(
    client: &Client,
    lookups: &Arc<Lookups>,
    inventory: &Inventory,
    selection: &Selection,
    rows: &mut [Row],
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let selected = inventory
        .each_job()
        .filter(|job| selection.includes_job(&job.namespace, &job.id));
    for job in selected.filter(|job| job.spec.version > Some(0)) {
        let is_left = |row: &&mut Row| {
            row.exists()
                && row.allocations.is_empty()
                && row.wanted_by.is_empty()
                && row.is_open_to(&job.namespace)
        };
        let left: Vec<&mut Row> = rows.iter_mut().filter(is_left).collect();
        if left.is_empty() {
            continue;
        }
        let groups = former_groups(client, lookups, inventory, job)
            .await
            .unwrap_or_else(|error| {
                warnings.push(Warning::problems_unreadable(
                    &job.namespace,
                    "job versions",
                    &error.cause("read-job"),
                ));
                Vec::new()
            });
        for row in left {
            let had_it = |group: &&Arc<Group>| {
                group
                    .volumes
                    .values()
                    .filter(|request| request.kind == row.kind.name())
                    .any(|request| {
                        if request.per_alloc {
                            row.index.is_some() && row.source == request.source
                        } else {
                            row.volume_name == request.source
                        }
                    })
            };
            if let Some(group) = groups.iter().find(had_it) {
                row.notes.was_of_selected_job = true;
                row.left_by.get_or_insert_with(|| job.group_id(group));
            }
        }
    }
    warnings
}

/// Nomad keeps a few versions of a job, and an allocation can outlive its version.
async fn former_groups(
    client: &Client,
    lookups: &Arc<Lookups>,
    inventory: &Inventory,
    job: &JobState,
) -> Result<Vec<Arc<Group>>, ReadError> {
    let versions: Vec<Job> = jobs::versions(client, &job.namespace, &job.id).await?;
    let of_job = inventory
        .allocations
        .iter()
        .filter(|stub| stub.namespace == job.namespace && stub.job_id == job.id);
    let older = of_job.filter(|stub| {
        versions
            .iter()
            .all(|job| job.version != Some(stub.job_version))
    });
    let (resolved, _) = allocations::resolve(client, lookups, older.collect(), true).await;
    let mut groups: Vec<Arc<Group>> = versions
        .into_iter()
        .flat_map(|job| job.task_groups)
        .collect();
    groups.extend(resolved.into_iter().map(|resolved| resolved.group));
    groups.dedup_by(|one, other| Arc::ptr_eq(one, other));
    Ok(groups)
}
