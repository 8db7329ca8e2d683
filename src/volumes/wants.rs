//! What each job asks for, index by index. Pure.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    document::{Ask, Kind, Want},
    indexes::{self, GroupState, Indexes},
    inventory::{Demand, Inventory},
};
use crate::{
    nomad::{AllocationStub, Group, Job},
    resolve::{VolumeRequest, indexed_name, split_index},
};

/// Twice Nomad's default limit for a whole job. It limits a group's count, and the rows of volumes
/// that don't exist, so that an absurd job cannot exhaust memory.
pub const MAX_COUNT: u64 = 100_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Name(String),
    /// Every index that exists. A group at count 0 may be scaled to anything.
    EveryIndexOf(String),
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

    pub fn each(&self, demand: &Demand, mut visit: impl FnMut(Kind, Target, Want)) {
        if demand.earlier.is_empty() {
            return self.each_of(demand, &demand.job, &mut visit);
        }
        let mut seen = HashSet::default();
        let fallbacks = demand.earlier.iter().filter(|version| self.may_return(demand, version));
        for version in std::iter::once(&*demand.job).chain(fallbacks) {
            self.each_of(demand, version, &mut |kind, target, want| {
                if seen.insert((kind, target.clone(), want.task_group.clone())) {
                    visit(kind, target, want);
                }
            });
        }
    }

    fn allocations_of<'b>(&'b self, demand: &'b Demand, group: &'b Group) -> &'b [&'b AllocationStub] {
        self.by_group.get(&(&*demand.namespace, &*demand.id, &*group.name)).map_or(&[][..], Vec::as_slice)
    }

    /// By a revert, or by the replacement of one of its allocations.
    fn may_return(&self, demand: &Demand, version: &Job) -> bool {
        let mut allocations = version.task_groups.iter().flat_map(|group| self.allocations_of(demand, group));
        version.stable
            || allocations.any(|stub| {
                Some(stub.job_version) == version.version
                    && stub.next_allocation.is_empty()
                    && stub.desired_status == "run"
            })
    }

    fn each_of(&self, demand: &Demand, version: &Job, visit: &mut impl FnMut(Kind, Target, Want)) {
        let is_fallback = version.version != demand.job.version;
        for group in &version.task_groups {
            let allocations = self.allocations_of(demand, group);
            let count = group.count.min(MAX_COUNT);
            let is_needed = demand.is_active() && count > 0 && !is_fallback;
            let placed = allocations.iter().filter(|stub| stub.is_live() && stub.desired_status != "stop").count();

            for ((kind, source, per_alloc), requests) in by_source(group) {
                let ask = self.ask(demand, group, requests, is_fallback);
                let want = |index, is_needed, is_short| Want {
                    job_id: demand.id.clone(),
                    task_group: group.name.clone(),
                    index,
                    namespace: demand.namespace.clone(),
                    is_needed,
                    is_awaited: is_needed && is_short,
                    ask: ask.clone(),
                };
                if !per_alloc {
                    visit(kind, Target::Name(source.into()), want(None, is_needed, (placed as u64) < count));
                } else if count == 0 {
                    visit(kind, Target::EveryIndexOf(source.into()), want(None, false, false));
                } else {
                    let Indexes { expected, possible } = self.indexes(demand, count, allocations);
                    for index in possible {
                        let want = want(Some(index), is_needed && expected.contains(&index), false);
                        visit(kind, Target::Name(indexed_name(source, index)), want);
                    }
                }
            }
        }
    }

    fn indexes(&self, demand: &Demand, count: u64, allocations: &[&AllocationStub]) -> Indexes {
        let batch_version = demand.is_batch.then_some(demand.job.version.unwrap_or_default());
        let stopped_at = demand.is_stopped.then_some(demand.job.job_modify_index.unwrap_or(u64::MAX));
        let state = GroupState { count, stopped_at, batch_version, allocations };
        let mut indexes = indexes::of(&state, |node| self.inventory.is_leaving(node));
        if demand.is_proposed {
            // These show what a lower count leaves behind. They have a user, so they can't read `unused`.
            let live = allocations.iter().filter(|stub| stub.is_live()).filter_map(|stub| split_index(&stub.name).1);
            for index in live.filter(|index| !indexes.expected.contains(index)) {
                indexes.possible.remove(&index);
            }
        }
        indexes
    }

    fn ask(&self, demand: &Demand, group: &Group, requests: Vec<VolumeRequest>, is_fallback: bool) -> Arc<Ask> {
        let mut before = self.inventory.replaced.iter().flat_map(Demand::requests);
        let is_registered = !demand.is_proposed
            || before.any(|(old_group, _, old)| {
                old_group.name == group.name && requests.iter().any(|new| new.source == old.source)
            });
        let family = if demand.parent_id.is_empty() { demand.id.to_string() } else { demand.parent_id.clone() };
        Arc::new(Ask { requests, family, is_proposed: demand.is_proposed, is_registered, is_fallback })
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
