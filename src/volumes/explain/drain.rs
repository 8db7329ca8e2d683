//! What a drain would strand: what the scheduler cannot place elsewhere, and what would leave its
//! data behind.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::Serialize;
use smol_str::SmolStr;

use super::{
    Case,
    locations::{host_volumes, host_volumes_of},
    scheduler::plans,
};
use crate::{
    nomad::{AllocationStub, Kind, Plan, split_index},
    volumes::{
        join::{Pause, Reason, Standby, User, Volume, Want},
        read::{Gap, GroupId, JobState, Part, ResolvedAllocation, Scope},
    },
};

const BATCH: &str = "a drain kills a batch allocation at its deadline, and from Nomad 1.10.6 nothing replaces it; let it finish first";

/// By node and group.
type Reasons = BTreeMap<(SmolStr, GroupId), Vec<String>>;

/// What a drain would do.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Drain {
    /// True only if every job that would have to move was seen, and Nomad's scheduler was asked
    /// about it. Each job is judged alone, so several may still not fit together.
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
    let strands = |volume| known_reasons(volume, case).next().map(|_| true);
    case.shown.volumes.iter().map(strands).collect()
}

/// Why a drain of a host volume's node would strand each group, with that node. Both users and wants
/// count, because in a rollout an allocation can be of a version that its job no longer wants.
fn known_reasons<'a>(
    volume: &'a Volume,
    case: Case<'a>,
) -> impl Iterator<Item = (&'a str, GroupId, String)> {
    let lacking_volumes = move |node, namespace: &str, names: Vec<String>| {
        let has_other_node = case.locations.has_node_with(&names, namespace, Some(node));
        (!has_other_node)
            .then(|| format!("no other usable node has {}", names.join(" together with ")))
    };
    let of_user = move |user: &'a User| {
        let names = host_volumes_of(&user.group, split_index(&user.name).1);
        let request = user.group.volumes.get(&*user.alias)?;
        let own_data = || {
            format!(
                "its data is in this node's {}, so on another node it would start on other data",
                volume.name
            )
        };
        let reason = lacking_volumes(&user.node_id, &user.namespace, names)
            .or_else(|| (request.sticky || request.per_alloc).then(own_data))?;
        let group = GroupId::new(&user.namespace, &user.job_id, &user.task_group);
        Some((&*user.node_id, group, reason))
    };
    let of_want = move |want: &Want| {
        let node = volume.node_id?;
        let reason = lacking_volumes(node, &want.namespace, host_volumes(want))?;
        Some((node, want.requester.id.clone(), reason))
    };
    let may_scale_up = |want: &Want| {
        matches!(
            want.reason,
            Reason::Paused(Pause::CountZero) | Reason::Standby(Standby::Autoscaling { .. })
        )
    };
    let users = volume.users.iter().filter(|user| !user.is_stopping);
    let wants = volume
        .wants
        .iter()
        .filter(move |want| want.is_needed() || may_scale_up(want));
    let all = users.filter_map(of_user).chain(wants.filter_map(of_want));
    (volume.kind == Kind::Host && case.snapshot.has_nodes())
        .then_some(all)
        .into_iter()
        .flatten()
}

impl Check<'_> {
    /// `strands` starts as [`known`], and is completed here.
    pub async fn run(
        &self,
        may_plan: bool,
        strands: &mut [Option<bool>],
        gaps: &mut Vec<Gap>,
    ) -> Drain {
        let Case {
            snapshot, shown, ..
        } = self.case;
        let mut reasons = Reasons::new();
        let known = shown
            .selected()
            .flat_map(|(_, volume)| known_reasons(volume, self.case));
        for (node, group, reason) in known.filter(|(node, ..)| self.nodes.contains(*node)) {
            reasons
                .entry((node.into(), group))
                .or_default()
                .push(reason);
        }
        let mut is_asked = may_plan;
        // One at a time, because a plan runs on Nomad's leader.
        for ((node, ..), (job, groups)) in self.jobs_to_move() {
            let mut plan = Plan::default();
            if may_plan && !job.is_batch {
                let unplanned = self.unfinished_rollout(node, job);
                let planning =
                    plans::of_drain(self.case.reader.client, &job.namespace, &job.id, node).await;
                is_asked &= unplanned.is_none() && planning.is_ok();
                gaps.extend(unplanned);
                plan = planning.map_err(|gap| gaps.push(gap)).unwrap_or_default();
            }
            for name in groups {
                let reason = match plans::refusal(&plan, name) {
                    Some(reason) => format!("Nomad cannot place it elsewhere: {reason}"),
                    None if job.is_batch => BATCH.into(),
                    None => continue,
                };
                let group = GroupId::new(&job.namespace, &job.id, name);
                for (position, volume) in shown.selected() {
                    if volume
                        .users
                        .iter()
                        .any(|user| user.node_id == node && user.is_of(&group))
                    {
                        strands[position] = Some(true);
                    }
                }
                reasons
                    .entry((node.into(), group))
                    .or_default()
                    .push(reason);
            }
        }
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
        let nodes = snapshot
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

    /// By node, namespace and ID: each job that has an allocation with volumes there, and the names of
    /// its groups on that node.
    fn jobs_to_move(&self) -> BTreeMap<(&str, &str, &str), (&JobState, BTreeSet<&str>)> {
        let snapshot = self.case.snapshot;
        let movable = snapshot
            .jobs
            .iter()
            .filter(|job| job.is_active() && !job.is_system);
        let movable: HashMap<_, _> = movable
            .map(|job| ((&*job.namespace, &*job.id), job))
            .collect();
        let mut jobs = BTreeMap::new();
        let mut with_volumes = HashSet::default();
        for ResolvedAllocation { stub, group, .. } in &snapshot.live {
            if let Some(&job) = movable.get(&(&*stub.namespace, &*stub.job_id))
                && stub.is_meant_to_run()
                && self.nodes.contains(&*stub.node_id)
            {
                let key = (&*stub.node_id, &*job.namespace, &*job.id);
                let (_, groups) = jobs.entry(key).or_insert((job, BTreeSet::new()));
                groups.insert(&*stub.task_group);
                with_volumes.extend((!group.volumes.is_empty()).then_some(key));
            }
        }
        jobs.retain(|key, _| with_volumes.contains(key));
        jobs
    }

    /// While canaries wait, Nomad replaces an old allocation with one of the old version, which a
    /// plan doesn't cover.
    fn unfinished_rollout(&self, node: &str, job: &JobState) -> Option<Gap> {
        let is_earlier = |stub: &AllocationStub| {
            stub.is_meant_to_run() && Some(stub.job_version) < job.spec.version
        };
        let message = format!(
            "Job {:?} has an unfinished rollout, and a plan covers only its latest version; finish or revert it.",
            job.id
        );
        (!job.earlier.is_empty()
            && self
                .allocations(node, &job.namespace, &job.id)
                .any(is_earlier))
        .then(|| Gap::new(Part::Plan, Scope::job(&job.namespace, &job.id), message))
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
