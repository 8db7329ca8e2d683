//! What a drain would strand: what the scheduler cannot place elsewhere, and what would leave its
//! data behind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use smol_str::SmolStr;

use super::{
    coverage::List,
    document::{Code, Drain, DrainedNode, Kind, Row, Stranded, Warning},
    inventory::Inventory,
    locations::{Locations, host_volumes, host_volumes_of},
    relations::{GroupId, User, Want},
    scheduler::plans,
};
use crate::nomad::{AllocationStub, Client, split_index};

/// By node and group.
type Reasons = BTreeMap<(SmolStr, GroupId), Vec<String>>;

pub struct Check<'a> {
    pub inventory: &'a Inventory,
    /// The IDs of the nodes to drain. Each is judged by itself.
    pub nodes: HashSet<&'a str>,
}

/// Marks the rows whose node is known to strand a job if it is drained. It asks Nomad nothing.
pub fn mark_known(rows: &mut [Row], locations: &Locations, inventory: &Inventory) {
    for row in rows
        .iter_mut()
        .filter(|row| row.kind == Kind::Host && inventory.coverage.has_nodes)
    {
        if !known_reasons(row, locations).is_empty() {
            row.drain_strands = Some(true);
        }
    }
}

/// Why a drain of the volume's node would strand each group. Both users and wants count, because in
/// a rollout an allocation can be of a version that its job no longer wants.
fn known_reasons(row: &Row, locations: &Locations) -> Vec<(GroupId, String)> {
    let lacking_volumes = |namespace: &str, names: Vec<String>| {
        let has_other_node = locations.has_node_with(&names, namespace, row.node_id.as_deref());
        (!has_other_node)
            .then(|| format!("no other usable node has {}", names.join(" together with ")))
    };
    let of_user = |user: &User| {
        let names = host_volumes_of(&user.group, split_index(&user.name).1);
        let request = user.group.volumes.get(&*user.alias)?;
        let own_data = format!(
            "its data is in this node's {}, so on another node it would start on other data",
            row.volume_name
        );
        let reason = lacking_volumes(&user.namespace, names)
            .or((request.sticky || request.per_alloc).then_some(own_data))?;
        Some((
            GroupId::new(&user.namespace, &user.job_id, &user.task_group),
            reason,
        ))
    };
    let of_want = |want: &Want| {
        Some((
            want.requester.id.clone(),
            lacking_volumes(&want.namespace, host_volumes(want))?,
        ))
    };
    let users = row
        .allocations
        .iter()
        .filter(|user| !user.is_stopping)
        .filter_map(of_user);
    users
        .chain(
            row.wanted_by
                .iter()
                .filter(|want| want.is_needed())
                .filter_map(of_want),
        )
        .collect()
}

impl Check<'_> {
    /// With a client, the scheduler is asked too.
    pub async fn run(
        &self,
        client: Option<&Client>,
        rows: &mut [Row],
        locations: &Locations<'_>,
        warnings: &mut Vec<Warning>,
    ) -> Drain {
        let mut reasons = Reasons::new();
        if !self.inventory.coverage.has_nodes {
            let message =
                "This token lacks node read, so it cannot tell which host volumes a node has.";
            warnings.push(Warning::new(Code::NodesUnreadable, None, message));
        }
        for row in rows.iter().filter(|row| row.drain_strands == Some(true)) {
            for (group, reason) in known_reasons(row, locations) {
                reasons
                    .entry((row.node_id.clone().unwrap_or_default(), group))
                    .or_default()
                    .push(reason);
            }
        }
        let is_asked = match client {
            Some(client) => self.plan(client, rows, &mut reasons, warnings).await,
            None => false,
        };
        let coverage = &self.inventory.coverage;
        let is_whole = coverage.has_nodes
            && coverage.has_everywhere(List::Jobs)
            && !self
                .nodes
                .iter()
                .any(|node| coverage.has_unresolved_on(node));
        let planned = is_asked && is_whole;
        if planned {
            rows.iter_mut()
                .for_each(|row| _ = row.drain_strands.get_or_insert(false));
        }
        let stranded = reasons
            .into_iter()
            .map(|((node, group), reasons)| self.stranded(node, group, reasons));
        let nodes = self
            .inventory
            .each_node()
            .filter(|node| self.nodes.contains(&*node.id));
        let nodes = nodes.map(|node| DrainedNode {
            id: node.id.clone(),
            name: node.name.clone(),
        });
        Drain {
            planned,
            stranded: stranded.collect(),
            nodes: nodes.collect(),
        }
    }

    /// Whether every job was planned.
    async fn plan(
        &self,
        client: &Client,
        rows: &mut [Row],
        reasons: &mut Reasons,
        warnings: &mut Vec<Warning>,
    ) -> bool {
        let mut is_complete = true;
        // One at a time, because a plan runs on Nomad's leader.
        for (node, namespace, job_id) in self.jobs_to_move() {
            if self.runs_an_earlier_version(node, namespace, job_id) {
                let message = format!(
                    "Job {job_id:?} has an unfinished rollout, and a plan covers only its latest version; finish or revert it."
                );
                warnings.push(Warning::new(Code::NotPlanned, Some(namespace), message));
                is_complete = false;
            }
            let outcome = match plans::of_drain(client, namespace, job_id, node).await {
                Ok(outcome) => outcome,
                Err(warning) => {
                    warnings.push(warning);
                    is_complete = false;
                    continue;
                }
            };
            let groups: BTreeSet<&str> = self
                .allocations(node, namespace, job_id)
                .map(|stub| &*stub.task_group)
                .collect();
            for name in groups {
                let Some(reason) = outcome.refusal_of(name) else {
                    continue;
                };
                let group = GroupId::new(namespace, job_id, name);
                let is_used_here = |row: &Row| {
                    row.allocations
                        .iter()
                        .any(|user| user.node_id == node && user.is_of(&group))
                };
                rows.iter_mut()
                    .filter(|row| is_used_here(row))
                    .for_each(|row| row.drain_strands = Some(true));
                reasons
                    .entry((node.into(), group))
                    .or_default()
                    .push(format!("Nomad cannot place it elsewhere: {reason}"));
            }
        }
        is_complete
    }

    /// The node, namespace and ID of each job that has an allocation with volumes there.
    fn jobs_to_move(&self) -> BTreeSet<(&str, &str, &str)> {
        let movable = self
            .inventory
            .jobs
            .iter()
            .filter(|job| job.is_active() && !job.is_system);
        let movable: HashSet<(&str, &str)> =
            movable.map(|job| (&*job.namespace, &*job.id)).collect();
        let with_volumes = self
            .inventory
            .live
            .iter()
            .filter(|resolved| !resolved.group.volumes.is_empty());
        with_volumes
            .map(|resolved| &resolved.stub)
            .filter(|stub| stub.is_meant_to_run() && self.nodes.contains(&*stub.node_id))
            .filter(|stub| movable.contains(&(&*stub.namespace, &*stub.job_id)))
            .map(|stub| (&*stub.node_id, &*stub.namespace, &*stub.job_id))
            .collect()
    }

    /// While canaries wait, Nomad replaces an old allocation with one of the old version, which a
    /// plan doesn't cover.
    fn runs_an_earlier_version(&self, node: &str, namespace: &str, job_id: &str) -> bool {
        let mut jobs = self
            .inventory
            .jobs
            .iter()
            .filter(|job| job.namespace == namespace && job.id == job_id);
        jobs.any(|job| {
            let is_earlier = |stub: &AllocationStub| Some(stub.job_version) < job.spec.version;
            !job.earlier.is_empty()
                && self
                    .allocations(node, namespace, job_id)
                    .any(|stub| stub.is_meant_to_run() && is_earlier(stub))
        })
    }

    fn allocations(
        &self,
        node: &str,
        namespace: &str,
        job_id: &str,
    ) -> impl Iterator<Item = &AllocationStub> {
        let live = self.inventory.live.iter().map(|resolved| &*resolved.stub);
        live.filter(move |stub| {
            stub.node_id == node && stub.namespace == namespace && stub.job_id == job_id
        })
    }

    fn stranded(&self, node_id: SmolStr, group: GroupId, mut reasons: Vec<String>) -> Stranded {
        let of_job = self.allocations(&node_id, &group.namespace, &group.job_id);
        let mut allocations: Vec<_> = of_job
            .filter(|stub| stub.task_group == group.task_group)
            .collect();
        allocations.sort_by_key(|stub| &stub.name);
        let names: Vec<String> = allocations
            .iter()
            .map(|stub| format!("{} ({})", stub.name, stub.id))
            .collect();
        let names = if names.is_empty() {
            "the next allocation".into()
        } else {
            names.join(", ")
        };
        reasons.sort();
        reasons.dedup();
        let node = self.inventory.node_label(&node_id);
        let message = format!(
            "A drain of node {node} would strand {names} of {group}: {}.",
            reasons.join("; ")
        );
        let allocation_ids = allocations.iter().map(|stub| stub.id.clone()).collect();
        Stranded {
            group,
            node_id,
            allocation_ids,
            message,
        }
    }
}
