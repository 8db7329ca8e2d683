//! What a drain would strand: what the scheduler cannot place elsewhere, and what would leave its data behind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use smol_str::SmolStr;

use super::{
    coverage::List,
    document::{Code, Drain, DrainedNode, Kind, Row, Stranded, Warning},
    inventory::Inventory,
    places::{Places, host_volumes, host_volumes_of},
    relations::{GroupId, User, Want},
    scheduler::plans,
};
use crate::{
    nomad::{AllocationStub, Client},
    resolve::split_index,
};

/// By node and group.
type Reasons = BTreeMap<(SmolStr, GroupId), Vec<String>>;

pub struct Check<'a> {
    pub inventory: &'a Inventory,
    /// The IDs of the nodes to drain. Each is judged by itself.
    pub nodes: HashSet<&'a str>,
}

/// Marks the rows whose node is known to strand a job if it is drained. It asks Nomad nothing.
pub fn mark_known(rows: &mut [Row], places: &Places, inventory: &Inventory) {
    for row in rows.iter_mut().filter(|row| row.kind == Kind::Host && inventory.coverage.has_nodes) {
        if !known_reasons(row, places).is_empty() {
            row.drain_strands = Some(true);
        }
    }
}

/// In a rollout, what runs on a volume can be of a version that its job no longer wants, so both count.
fn known_reasons(row: &Row, places: &Places) -> Vec<(GroupId, String)> {
    let lack = |namespace: &str, names: Vec<String>| {
        let has_other_node = places.has_node_with(&names, namespace, row.node_id.as_deref());
        (!has_other_node).then(|| format!("no other usable node has {}", names.join(" together with ")))
    };
    let of_user = |user: &User| {
        let names = host_volumes_of(&user.group, split_index(&user.name).1);
        let request = user.group.volumes.get(&*user.alias)?;
        let own_data =
            format!("its data is in this node's {}, so on another node it would start on other data", row.volume_name);
        let reason = lack(&user.namespace, names).or((request.sticky || request.per_alloc).then_some(own_data))?;
        Some((GroupId::new(&user.namespace, &user.job_id, &user.task_group), reason))
    };
    let of_want = |want: &Want| Some((want.ask.id.clone(), lack(&want.namespace, host_volumes(want))?));
    let users = row.allocations.iter().filter(|user| !user.is_stopping).filter_map(of_user);
    users.chain(row.wanted_by.iter().filter(|want| want.is_needed()).filter_map(of_want)).collect()
}

impl Check<'_> {
    /// With a client, the scheduler is asked too.
    pub async fn run(
        &self,
        client: Option<&Client>,
        rows: &mut [Row],
        places: &Places<'_>,
        warnings: &mut Vec<Warning>,
    ) -> Drain {
        let mut reasons = Reasons::new();
        if !self.inventory.coverage.has_nodes {
            let message = "This token lacks node read, so it cannot tell which host volumes a node has.";
            warnings.push(Warning::new(Code::NodesUnreadable, None, message));
        }
        for row in rows.iter().filter(|row| row.drain_strands == Some(true)) {
            for (group, reason) in known_reasons(row, places) {
                reasons.entry((row.node_id.clone().unwrap_or_default(), group)).or_default().push(reason);
            }
        }
        let is_asked = match client {
            Some(client) => self.plan(client, rows, &mut reasons, warnings).await,
            None => false,
        };
        let coverage = &self.inventory.coverage;
        let is_whole = coverage.has_nodes
            && coverage.has_everywhere(List::Jobs)
            && !self.nodes.iter().any(|node| coverage.has_unresolved_on(node));
        let planned = is_asked && is_whole;
        if planned {
            rows.iter_mut().for_each(|row| _ = row.drain_strands.get_or_insert(false));
        }
        let stranded = reasons.into_iter().map(|((node, group), reasons)| self.stranded(node, group, reasons));
        let nodes = self.inventory.each_node().filter(|node| self.nodes.contains(&*node.id));
        let nodes = nodes.map(|node| DrainedNode { id: node.id.clone(), name: node.name.clone() });
        Drain { planned, stranded: stranded.collect(), nodes: nodes.collect() }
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
        for (node, namespace, job) in self.jobs_to_move() {
            if self.runs_an_earlier_version(node, namespace, job) {
                let message = format!(
                    "Job {job:?} has an unfinished rollout, and a plan covers only its latest version; finish or revert it."
                );
                warnings.push(Warning::new(Code::NotPlanned, Some(namespace), message));
                is_complete = false;
            }
            let outcome = match plans::of_drain(client, namespace, job, node).await {
                Ok(outcome) => outcome,
                Err(warning) => {
                    warnings.push(warning);
                    is_complete = false;
                    continue;
                }
            };
            let groups: BTreeSet<&str> = self.allocations(node, namespace, job).map(|stub| &*stub.task_group).collect();
            for name in groups {
                let Some(reason) = outcome.refusal_of(name) else { continue };
                let group = GroupId::new(namespace, job, name);
                let is_used_here =
                    |row: &Row| row.allocations.iter().any(|user| user.node_id == node && user.is_of(&group));
                rows.iter_mut().filter(|row| is_used_here(row)).for_each(|row| row.drain_strands = Some(true));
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
        let movable = self.inventory.jobs.iter().filter(|demand| demand.is_active() && !demand.is_system);
        let movable: HashSet<(&str, &str)> = movable.map(|demand| (&*demand.namespace, &*demand.id)).collect();
        let with_volumes = self.inventory.live.iter().filter(|placed| !placed.group.volumes.is_empty());
        with_volumes
            .map(|placed| &placed.stub)
            .filter(|stub| stub.is_meant_to_run() && self.nodes.contains(&*stub.node_id))
            .filter(|stub| movable.contains(&(&*stub.namespace, &*stub.job_id)))
            .map(|stub| (&*stub.node_id, &*stub.namespace, &*stub.job_id))
            .collect()
    }

    /// Beside canaries, Nomad replaces such an allocation by one of that version.
    fn runs_an_earlier_version(&self, node: &str, namespace: &str, job: &str) -> bool {
        let mut demands = self.inventory.jobs.iter().filter(|demand| demand.namespace == namespace && demand.id == job);
        demands.any(|demand| {
            let is_earlier = |stub: &AllocationStub| Some(stub.job_version) < demand.job.version;
            !demand.earlier.is_empty()
                && self.allocations(node, namespace, job).any(|stub| stub.is_meant_to_run() && is_earlier(stub))
        })
    }

    fn allocations(&self, node: &str, namespace: &str, job: &str) -> impl Iterator<Item = &AllocationStub> {
        let live = self.inventory.live.iter().map(|placed| &*placed.stub);
        live.filter(move |stub| stub.node_id == node && stub.namespace == namespace && stub.job_id == job)
    }

    fn stranded(&self, node_id: SmolStr, group: GroupId, mut reasons: Vec<String>) -> Stranded {
        let of_job = self.allocations(&node_id, &group.namespace, &group.job_id);
        let mut victims: Vec<_> = of_job.filter(|stub| stub.task_group == group.task_group).collect();
        victims.sort_by_key(|stub| &stub.name);
        let names: Vec<String> = victims.iter().map(|stub| format!("{} ({})", stub.name, stub.id)).collect();
        let names = if names.is_empty() { "the next allocation".into() } else { names.join(", ") };
        reasons.sort();
        reasons.dedup();
        let node = self.inventory.node_label(&node_id);
        let message = format!("A drain of node {node} would strand {names} of {group}: {}.", reasons.join("; "));
        let allocation_ids = victims.iter().map(|stub| stub.id.clone()).collect();
        Stranded { group, node_id, allocation_ids, message }
    }
}
