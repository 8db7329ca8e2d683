//! Finds the last user of each volume that has none now.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, HashSet};

use super::allocations;
use crate::{
    lookup::Lookups,
    nomad::{AllocationStub, Client, Group},
    volumes::{
        document::{Kind, LastUser, Row},
        inventory::{Demand, Inventory},
    },
};

/// How many job versions that are no longer current are looked up, youngest first: for a whole map, and for a few rows.
const OLD_VERSIONS: [usize; 2] = [8, 500];

pub async fn add_last_users(
    client: &Client,
    lookups: &Arc<Lookups>,
    inventory: &Inventory,
    rows: &mut [Row],
    is_narrow: bool,
) {
    let mut vacant: HashMap<_, Vec<&mut Row>> = HashMap::default();
    let (mut nodes, mut namespaces) = (HashSet::default(), HashSet::default());
    for row in rows.iter_mut().filter(|row| row.exists() && row.allocations.is_empty()) {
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

    let registered = inventory.each_job().filter(|demand| !demand.is_proposed);
    let jobs: HashMap<(&str, &str), &Demand> =
        registered.map(|demand| ((&*demand.namespace, &*demand.id), demand)).collect();
    let mut versions = HashSet::default();
    let old = ended.iter().copied().filter(|stub| current_group(&jobs, stub).is_none());
    let old: Vec<_> = old
        .take_while(|stub| {
            versions.insert((&stub.namespace, &stub.job_id, stub.job_version));
            versions.len() <= OLD_VERSIONS[usize::from(is_narrow)]
        })
        .collect();
    let (looked_up, _) = allocations::resolve(client, lookups, old, true).await;
    let looked_up: HashMap<&str, &Arc<Group>> =
        looked_up.iter().map(|placed| (&*placed.stub.id, &placed.group)).collect();

    for stub in ended {
        // This one may be any volume's last user, so no older one is known to be.
        let Some(group) = current_group(&jobs, stub).or_else(|| looked_up.get(&*stub.id).copied()) else { break };
        for (kind, request) in group.volumes.values().filter_map(|request| Some((Kind::parse(&request.kind)?, request)))
        {
            let name = request.volume_name(&stub.name);
            for row in vacant
                .get_mut(&*name)
                .into_iter()
                .flatten()
                .filter(|row| row.serves(kind, &name, &stub.namespace, &stub.node_id))
            {
                row.last_user.get_or_insert_with(|| last_user(stub));
            }
        }
    }
}

/// Where the allocation has the version that we have read anyway.
fn current_group<'a>(jobs: &HashMap<(&str, &str), &'a Demand>, stub: &AllocationStub) -> Option<&'a Arc<Group>> {
    let job = &jobs.get(&(&*stub.namespace, &*stub.job_id))?.job;
    let is_current = job.version? == stub.job_version && job.create_index? <= stub.create_index;
    job.task_groups.iter().find(|group| is_current && group.name == stub.task_group)
}

fn last_user(stub: &AllocationStub) -> LastUser {
    let AllocationStub { id, name, job_id, namespace, client_status, modify_time, .. } = stub.clone();
    let ended_at =
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(modify_time)).to_string();
    LastUser { id, name, job_id, namespace, client_status, ended_at }
}
