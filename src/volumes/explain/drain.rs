//! What a drain would strand: what the scheduler cannot place elsewhere, and what would leave its
//! data behind.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use super::{
    Case,
    locations::{Locations, host_volumes, host_volumes_of},
    scheduler::plans,
};
use crate::{
    nomad::{AllocationStub, Kind, split_index},
    volumes::{
        join::{User, Volume, Want},
        read::{Gap, GroupId, Part, Scope},
    },
};

/// By node and group.
type Reasons = BTreeMap<(SmolStr, GroupId), Vec<String>>;

/// What a drain would do.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Drain {
    /// True only if every job that would have to move was seen, and Nomad's scheduler was asked
    /// about it.
    pub planned: bool,
    pub stranded: Vec<Stranded>,
    /// The nodes that the filter names, with or without volumes.
    pub nodes: Vec<DrainedNode>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct DrainedNode {
    #[serde(rename = "ID")]
    pub id: SmolStr,
    pub name: SmolStr,
}

/// A task group that would find no other node, or would leave its data behind.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Stranded {
    #[serde(flatten)]
    pub group: GroupId,
    #[serde(rename = "NodeID")]
    pub node_id: SmolStr,
    /// Empty where it is the group's next allocation that would find no place.
    #[serde(rename = "AllocationIDs")]
    pub allocation_ids: Vec<SmolStr>,
    pub message: String,
}

pub struct Check<'a> {
    pub case: Case<'a>,
    /// The IDs of the nodes to drain. Each is judged by itself.
    pub nodes: &'a HashSet<SmolStr>,
}

/// For each volume, whether a drain of its node is known to strand a job. It asks Nomad nothing.
pub fn known(case: Case) -> Vec<Option<bool>> {
    let has_nodes = case.snapshot.has_nodes();
    let strands = |volume: &Volume| {
        has_nodes && volume.kind == Kind::Host && !known_reasons(volume, case.locations).is_empty()
    };
    case.shown
        .volumes
        .iter()
        .map(|volume| strands(volume).then_some(true))
        .collect()
}

/// Why a drain of the volume's node would strand each group. Both users and wants count, because in
/// a rollout an allocation can be of a version that its job no longer wants.
fn known_reasons(volume: &Volume, locations: &Locations) -> Vec<(GroupId, String)> {
    let lacking_volumes = |namespace: &str, names: Vec<String>| {
        let has_other_node = locations.has_node_with(&names, namespace, volume.node_id);
        (!has_other_node)
            .then(|| format!("no other usable node has {}", names.join(" together with ")))
    };
    let of_user = |user: &User| {
        let names = host_volumes_of(&user.group, split_index(&user.name).1);
        let request = user.group.volumes.get(&*user.alias)?;
        let own_data = format!(
            "its data is in this node's {}, so on another node it would start on other data",
            volume.name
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
    let users = volume
        .users
        .iter()
        .filter(|user| !user.is_stopping)
        .filter_map(of_user);
    users
        .chain(
            volume
                .wants
                .iter()
                .filter(|want| want.is_needed())
                .filter_map(of_want),
        )
        .collect()
}

impl Check<'_> {
    /// `strands` starts as [`known`], and is completed by the plans.
    pub async fn run(
        &self,
        may_plan: bool,
        strands: &mut [Option<bool>],
        gaps: &mut Vec<Gap>,
    ) -> Drain {
        let Case {
            snapshot,
            shown,
            locations,
            ..
        } = self.case;
        let mut reasons = Reasons::new();
        for (_, volume) in shown
            .selected()
            .filter(|(position, _)| strands[*position] == Some(true))
        {
            for (group, reason) in known_reasons(volume, locations) {
                reasons
                    .entry((volume.node_id.unwrap_or_default().into(), group))
                    .or_default()
                    .push(reason);
            }
        }
        let is_asked = may_plan && self.plan(strands, &mut reasons, gaps).await;
        let parts = [Part::Nodes, Part::Jobs, Part::Allocations];
        let is_read = |node: &SmolStr| snapshot.gaps.find(&parts, &Scope::node(node)).is_none();
        let planned =
            is_asked && snapshot.gaps.of_namespaces().is_none() && self.nodes.iter().all(is_read);
        if planned {
            strands
                .iter_mut()
                .for_each(|strands| _ = strands.get_or_insert(false));
        }
        let stranded = reasons
            .into_iter()
            .map(|((node, group), reasons)| self.stranded(node, group, reasons));
        let nodes = self
            .case
            .snapshot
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
        strands: &mut [Option<bool>],
        reasons: &mut Reasons,
        gaps: &mut Vec<Gap>,
    ) -> bool {
        let mut is_complete = true;
        // One at a time, because a plan runs on Nomad's leader.
        for (node, namespace, job_id) in self.jobs_to_move() {
            if self.runs_an_earlier_version(node, namespace, job_id) {
                let message = format!(
                    "Job {job_id:?} has an unfinished rollout, and a plan covers only its latest version; finish or revert it."
                );
                gaps.push(Gap::new(Part::Plan, Scope::job(namespace, job_id), message));
                is_complete = false;
            }
            let outcome =
                match plans::of_drain(self.case.reader.client, namespace, job_id, node).await {
                    Ok(outcome) => outcome,
                    Err(gap) => {
                        gaps.push(gap);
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
                let is_used_here = |volume: &Volume| {
                    volume
                        .users
                        .iter()
                        .any(|user| user.node_id == node && user.is_of(&group))
                };
                for (position, _) in self
                    .case
                    .shown
                    .selected()
                    .filter(|(_, volume)| is_used_here(volume))
                {
                    strands[position] = Some(true);
                }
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
            .case
            .snapshot
            .jobs
            .iter()
            .filter(|job| job.is_active() && !job.is_system);
        let movable: HashSet<(&str, &str)> =
            movable.map(|job| (&*job.namespace, &*job.id)).collect();
        let with_volumes = self
            .case
            .snapshot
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
            .case
            .snapshot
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
        let live = self
            .case
            .snapshot
            .live
            .iter()
            .map(|resolved| &*resolved.stub);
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
        let node = self.case.snapshot.node_label(&node_id);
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
