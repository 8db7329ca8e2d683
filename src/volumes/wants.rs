//! What each job asks for, index by index. Pure.
//!
//! A job wants what it needs at full strength, and whatever else Nomad could take with no person's change to it.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    document::Kind,
    indexes::{self, GroupState, Indexes},
    inventory::{Demand, Inventory},
    relations::{Ask, Pause, Reason, Standby, Strength, Want},
};
use crate::{
    nomad::{AllocationStub, Group, Job},
    resolve::{VolumeRequest, indexed_name, split_index},
};

/// Twice Nomad's default limit for a whole job. It limits a group's count, and the rows of volumes
/// that don't exist, so that an absurd job cannot exhaust memory.
pub const MAX_COUNT: u64 = 100_000;

pub enum Target<'a> {
    Name(String),
    /// Those indexes below a limit that exist.
    Indexes {
        source: &'a str,
        below: u64,
    },
}

impl Target<'_> {
    pub fn covers(&self, name: &str) -> bool {
        match self {
            Self::Name(wanted) => wanted == name,
            Self::Indexes { source, below } => {
                matches!(split_index(name), (stem, Some(index)) if stem == *source && index < *below)
            }
        }
    }
}

pub struct Wants<'a> {
    inventory: &'a Inventory,
    by_group: HashMap<(&'a str, &'a str, &'a str), Vec<&'a AllocationStub>>,
}

impl<'a> Wants<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let mut by_group: HashMap<_, Vec<_>> = HashMap::default();
        for stub in &inventory.allocations {
            by_group.entry((&*stub.namespace, &*stub.job_id, &*stub.task_group)).or_default().push(&**stub);
        }
        Self { inventory, by_group }
    }

    /// A group can want one volume for several reasons. The strongest comes first.
    pub fn each(&self, demand: &Demand, mut visit: impl FnMut(Kind, Target, Want)) {
        for version in std::iter::once(&*demand.job).chain(self.versions_to_return_to(demand)) {
            for group in &version.task_groups {
                for ((kind, source, per_alloc), requests) in by_source(group) {
                    let ask = self.ask(demand, group, requests);
                    let targets =
                        if per_alloc { self.indexes(demand, group, source) } else { whole(demand, group, source) };
                    for (target, index, reason) in targets {
                        let reason = overruled(reason, demand, version);
                        visit(kind, target, want(&ask, index, reason));
                    }
                }
            }
        }
    }

    fn allocations_of<'b>(&'b self, demand: &'b Demand, group: &'b Group) -> &'b [&'b AllocationStub] {
        self.by_group.get(&(&*demand.namespace, &*demand.id, &*group.name)).map_or(&[][..], Vec::as_slice)
    }

    /// A revert goes to the last stable version. Beside canaries, an allocation is replaced by one of
    /// its own version or of any later one.
    fn versions_to_return_to<'b>(&self, demand: &'b Demand) -> &'b [Job] {
        let groups = demand.earlier.iter().flat_map(|version| &version.task_groups);
        let allocations = groups.flat_map(|group| self.allocations_of(demand, group));
        let replaceable = allocations.filter(|stub| stub.next_allocation.is_empty() && stub.is_meant_to_run());
        let oldest = replaceable.map(|stub| stub.job_version).min().unwrap_or(u64::MAX);
        let last = demand.earlier.iter().position(|version| version.stable && version.version <= Some(oldest));
        last.map_or(&demand.earlier, |last| &demand.earlier[..=last])
    }

    fn indexes<'b>(&self, demand: &Demand, group: &Group, source: &'b str) -> Vec<(Target<'b>, Option<u64>, Reason)> {
        let count = group.count.min(MAX_COUNT);
        let named = |index, reason| (Target::Name(indexed_name(source, index)), Some(index), reason);
        let below = |below, reason| (Target::Indexes { source, below }, None, reason);
        let mut targets = Vec::new();
        if count > 0 {
            let Indexes { expected, held } = self.current_indexes(demand, group, count);
            targets.extend(expected.iter().map(|&index| named(index, Reason::Needed)));
            targets.extend(held.into_iter().map(|index| named(index, Reason::Standby(Standby::HeldIndex))));
            if (0..count).ne(expected) {
                targets.push(below(count, Reason::Standby(Standby::BelowCount)));
            }
        }
        if let Some(max) = autoscaling_max(demand, group) {
            targets.push(below(max, Reason::Standby(Standby::Autoscaling { max })));
        }
        if count == 0 {
            targets.push(below(u64::MAX, Reason::Paused(Pause::CountZero)));
        }
        targets
    }

    fn current_indexes(&self, demand: &Demand, group: &Group, count: u64) -> Indexes {
        let allocations = self.allocations_of(demand, group);
        let batch_version = demand.is_batch.then_some(demand.job.version.unwrap_or_default());
        let stopped_at = demand.is_stopped.then_some(demand.job.job_modify_index.unwrap_or(u64::MAX));
        let state = GroupState { count, stopped_at, batch_version, allocations };
        let mut indexes = indexes::of(&state, |node| self.inventory.is_leaving(node));
        if demand.is_proposed {
            // These show what a lower count leaves behind. They have a user, so they can't read `unused`.
            for index in allocations.iter().filter(|stub| stub.is_live()).filter_map(|stub| split_index(&stub.name).1) {
                indexes.held.remove(&index);
            }
        }
        indexes
    }

    fn ask(&self, demand: &Demand, group: &Arc<Group>, requests: Vec<VolumeRequest>) -> Arc<Ask> {
        let strength =
            if demand.is_proposed { self.strength_before(group, &requests) } else { self.strength(demand, group) };
        let family = if demand.parent_id.is_empty() { &demand.id } else { &demand.parent_id };
        let placements = self.allocations_of(demand, group).iter().map(|stub| stub.create_index);
        let changed_at = placements.chain(demand.job.job_modify_index).max().unwrap_or_default();
        Arc::new(Ask {
            id: demand.group_id(group),
            group: group.clone(),
            requests,
            family: family.clone(),
            is_proposed: demand.is_proposed,
            strength,
            changed_at,
        })
    }

    fn strength(&self, demand: &Demand, group: &Group) -> Strength {
        let counts = |stub: &&&AllocationStub| {
            let is_done = demand.is_batch && stub.client_status == "complete";
            (stub.is_live() || is_done) && stub.is_meant_to_run() && Some(stub.job_version) >= demand.job.version
        };
        if demand.is_template {
            Strength::Template
        } else if demand.queued.contains(&group.name) {
            Strength::Queued
        } else if (self.allocations_of(demand, group).iter().filter(counts).count() as u64) < group.count {
            Strength::Short
        } else {
            Strength::Full
        }
    }

    /// That of the registered group, if it asks for the same source as a job file's group does.
    fn strength_before(&self, group: &Group, requests: &[VolumeRequest]) -> Strength {
        let Some(registered) = &self.inventory.replaced else { return Strength::Full };
        let same = registered.requests().find(|(old_group, _, old)| {
            old_group.name == group.name && requests.iter().any(|new| new.source == old.source)
        });
        same.map_or(Strength::Full, |(old_group, ..)| self.strength(registered, old_group))
    }
}

/// For a volume that is not per_alloc.
fn whole<'a>(demand: &Demand, group: &Group, source: &str) -> Vec<(Target<'a>, Option<u64>, Reason)> {
    let reason = match autoscaling_max(demand, group) {
        _ if group.count > 0 => Reason::Needed,
        Some(max @ 1..) => Reason::Standby(Standby::Autoscaling { max }),
        _ => Reason::Paused(Pause::CountZero),
    };
    vec![(Target::Name(source.into()), None, reason)]
}

fn autoscaling_max(demand: &Demand, group: &Group) -> Option<u64> {
    let scaling = group.scaling.as_ref()?;
    // Stopping a job disables its scaling, so it no longer shows whether that was enabled.
    (scaling.enabled || demand.is_stopped).then_some(scaling.max)
}

/// What holds for the whole job, or the whole version, comes before a group's own reason.
fn overruled(reason: Reason, demand: &Demand, version: &Job) -> Reason {
    if demand.is_stopped {
        Reason::Paused(Pause::Stopped)
    } else if demand.is_finished {
        Reason::Paused(Pause::Finished)
    } else if version.version != demand.job.version && !matches!(reason, Reason::Paused(_)) {
        Reason::Standby(Standby::EarlierVersion(version.version.unwrap_or_default()))
    } else {
        reason
    }
}

fn want(ask: &Arc<Ask>, index: Option<u64>, reason: Reason) -> Want {
    Want {
        job_id: ask.id.job_id.clone(),
        task_group: ask.id.task_group.clone(),
        namespace: ask.id.namespace.clone(),
        index,
        reason,
        ask: ask.clone(),
    }
}

/// A group may ask for one volume under two aliases.
fn by_source(group: &Group) -> BTreeMap<(Kind, &str, bool), Vec<VolumeRequest>> {
    let mut sources: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for request in group.volumes.values() {
        if let Some(kind) = Kind::parse(&request.kind) {
            sources.entry((kind, request.source.as_str(), request.per_alloc)).or_default().push(request.clone());
        }
    }
    sources
}
