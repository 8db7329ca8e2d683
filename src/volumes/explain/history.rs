//! Finds the last user of each volume that has none now.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use super::Case;
use crate::{
    nomad::{AllocationStub, Group, Kind, Timestamp},
    volumes::read::{Gap, JobState, Part, Scope, allocations, volumes_of},
};

/// How many job versions that are no longer current are looked up, youngest first.
const OLD_VERSIONS: usize = 8;
const OLD_VERSIONS_FOR_FEW_VOLUMES: usize = 500;

/// The youngest ended allocation that Nomad remembers on a volume.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct LastUser {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
    #[serde(rename = "JobID")]
    pub job_id: SmolStr,
    pub namespace: SmolStr,
    pub client_status: SmolStr,
    /// The time of Nomad's last change to it.
    pub ended_at: Timestamp,
}

#[derive(Default)]
pub struct History {
    /// By the volume's position.
    pub last_users: HashMap<usize, LastUser>,
    /// Every ended allocation was looked at, so Nomad remembers no user of the other volumes.
    pub is_whole: bool,
}

impl History {
    pub async fn read(case: Case<'_>, gaps: &mut Vec<Gap>) -> Self {
        let Case {
            snapshot, shown, ..
        } = case;
        let volumes = &shown.volumes;
        let mut vacant: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut nodes = HashSet::default();
        let mut namespaces = HashSet::default();
        for (position, volume) in volumes
            .iter()
            .enumerate()
            .filter(|(_, volume)| volume.exists() && volume.users.is_empty())
        {
            match volume.kind {
                Kind::Host => nodes.extend(volume.node_id),
                Kind::Csi => namespaces.extend(volume.namespace.as_deref()),
            }
            vacant.entry(&volume.name).or_default().push(position);
        }
        let is_candidate = |stub: &&Arc<AllocationStub>| {
            !stub.is_live()
                && (nodes.contains(&*stub.node_id) || namespaces.contains(&*stub.namespace))
        };
        let mut ended: Vec<_> = snapshot.allocations.iter().filter(is_candidate).collect();
        ended.sort_by_key(|stub| Reverse(stub.create_index));

        let registered = snapshot.each_job().filter(|job| !job.is_proposed);
        let jobs: HashMap<(&str, &str), &JobState> = registered
            .map(|job| ((&*job.namespace, &*job.id), job))
            .collect();
        let max_versions = if shown.is_narrow() {
            OLD_VERSIONS_FOR_FEW_VOLUMES
        } else {
            OLD_VERSIONS
        };
        let mut versions = HashSet::default();
        let old = ended
            .iter()
            .copied()
            .filter(|stub| current_group(&jobs, stub).is_none());
        let old = old.take_while(|stub| {
            versions.insert((&stub.namespace, &stub.job_id, stub.job_version));
            versions.len() <= max_versions
        });
        let (looked_up, unread) = allocations::resolve(case.reader, old.collect()).await;
        gaps.extend(unread.iter().map(|stub| {
            let cause = format!("Some ended allocations of job {:?} could not be read, so last users may be left out.", stub.job_id);
            Gap::new(Part::LastUsers, Scope::job(&stub.namespace, &stub.job_id), cause)
        }));
        let looked_up: HashMap<&str, &Arc<Group>> = looked_up
            .iter()
            .map(|resolved| (&*resolved.stub.id, &resolved.group))
            .collect();

        let mut last_users = HashMap::new();
        for stub in ended {
            // An allocation that was not read may have used any volume, so no older one can be
            // called a last user.
            let Some(group) =
                current_group(&jobs, stub).or_else(|| looked_up.get(&*stub.id).copied())
            else {
                return Self {
                    last_users,
                    is_whole: false,
                };
            };
            for (kind, name) in volumes_of(group, &stub.name) {
                for &position in vacant.get(&*name).into_iter().flatten() {
                    if volumes[position].serves(kind, &name, &stub.namespace, &stub.node_id) {
                        last_users
                            .entry(position)
                            .or_insert_with(|| last_user(stub));
                    }
                }
            }
        }
        Self {
            last_users,
            is_whole: true,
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
