//! What each job asks for, index by index. Pure.
//!
//! A job wants the volumes that its allocations need, and any others that Nomad could come to use
//! without a person changing the job.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    Pause, Reason, Requester, Shortfall, Standby, Want,
    indexes::{self, GroupState, Indexes},
};
use crate::{
    nomad::{AllocationStub, Group, Job, Kind, VolumeRequest, indexed_name, split_index},
    volumes::read::{JobState, Snapshot},
};

/// Twice Nomad's default limit for a whole job. It limits a group's count, and the volumes of volumes
/// that don't exist, so that an absurd job cannot exhaust memory.
pub const MAX_COUNT: u64 = 100_000;

pub enum Pattern<'a> {
    Name(String),
    /// Those indexes below a limit that exist.
    Indexes {
        source: &'a str,
        below: u64,
    },
}

pub struct Wants<'a> {
    snapshot: &'a Snapshot,
    by_group: HashMap<(&'a str, &'a str, &'a str), Vec<&'a AllocationStub>>,
}

impl<'a> Wants<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut by_group: HashMap<_, Vec<_>> = HashMap::default();
        for stub in &snapshot.allocations {
            by_group
                .entry((&*stub.namespace, &*stub.job_id, &*stub.task_group))
                .or_default()
                .push(&**stub);
        }
        Self { snapshot, by_group }
    }

    /// A group can want one volume for several reasons. The strongest comes first.
    pub fn each(&self, job: &JobState, mut visit: impl FnMut(Kind, Pattern, Want)) {
        for version in std::iter::once(&*job.spec).chain(self.versions_to_return_to(job)) {
            for group in &version.task_groups {
                for ((kind, source, per_alloc), requests) in by_source(group) {
                    let requester = self.requester(job, group, requests);
                    let patterns = if per_alloc {
                        self.indexes(job, group, source)
                    } else {
                        whole(job, group, source)
                    };
                    for (pattern, index, reason) in patterns {
                        let reason = overruled(reason, job, version);
                        visit(kind, pattern, want(&requester, index, reason));
                    }
                }
            }
        }
    }

    fn allocations_of<'b>(
        &'b self,
        job: &'b JobState,
        group: &'b Group,
    ) -> &'b [&'b AllocationStub] {
        self.by_group
            .get(&(&*job.namespace, &*job.id, &*group.name))
            .map_or(&[][..], Vec::as_slice)
    }

    /// A revert goes to the last stable version. Beside canaries, an allocation is replaced by one
    /// of its own version or of any later one.
    fn versions_to_return_to<'b>(&self, job: &'b JobState) -> &'b [Job] {
        let groups = job.earlier.iter().flat_map(|version| &version.task_groups);
        let allocations = groups.flat_map(|group| self.allocations_of(job, group));
        let replaceable =
            allocations.filter(|stub| stub.next_allocation.is_empty() && stub.is_meant_to_run());
        let oldest = replaceable
            .map(|stub| stub.job_version)
            .min()
            .unwrap_or(u64::MAX);
        let last = job
            .earlier
            .iter()
            .position(|version| version.stable && version.version <= Some(oldest));
        last.map_or(&job.earlier, |last| &job.earlier[..=last])
    }

    fn indexes<'b>(
        &self,
        job: &JobState,
        group: &Group,
        source: &'b str,
    ) -> Vec<(Pattern<'b>, Option<u64>, Reason)> {
        let count = group.count.min(MAX_COUNT);
        let named = |index, reason| {
            (
                Pattern::Name(indexed_name(source, index)),
                Some(index),
                reason,
            )
        };
        let below = |below, reason| (Pattern::Indexes { source, below }, None, reason);
        let mut patterns = Vec::new();
        if count > 0 {
            let Indexes { expected, held } = self.current_indexes(job, group, count);
            patterns.extend(expected.iter().map(|&index| named(index, Reason::Needed)));
            patterns.extend(
                held.into_iter()
                    .map(|index| named(index, Reason::Standby(Standby::HeldIndex))),
            );
            if (0..count).ne(expected) {
                patterns.push(below(count, Reason::Standby(Standby::BelowCount)));
            }
        }
        if let Some(max) = autoscaling_max(job, group) {
            patterns.push(below(max, Reason::Standby(Standby::Autoscaling { max })));
        }
        if count == 0 {
            patterns.push(below(u64::MAX, Reason::Paused(Pause::CountZero)));
        }
        patterns
    }

    fn current_indexes(&self, job: &JobState, group: &Group, count: u64) -> Indexes {
        let allocations = self.allocations_of(job, group);
        let batch_version = job.is_batch.then_some(job.spec.version.unwrap_or_default());
        let stopped_at = job
            .is_stopped
            .then_some(job.spec.job_modify_index.unwrap_or(u64::MAX));
        let state = GroupState {
            count,
            stopped_at,
            batch_version,
            allocations,
        };
        let mut indexes = indexes::of(&state, |node| self.snapshot.is_leaving(node));
        if job.is_proposed {
            // Under a job file, live allocations beyond the new count are shown as leftovers. They
            // have a user, so they cannot read `unused`.
            for index in allocations
                .iter()
                .filter(|stub| stub.is_live())
                .filter_map(|stub| split_index(&stub.name).1)
            {
                indexes.held.remove(&index);
            }
        }
        indexes
    }

    fn requester(
        &self,
        job: &JobState,
        group: &Arc<Group>,
        requests: Vec<VolumeRequest>,
    ) -> Arc<Requester> {
        let shortfall = if job.is_proposed {
            self.shortfall_before(group, &requests)
        } else {
            self.shortfall(job, group)
        };
        let root_job_id = if job.parent_id.is_empty() {
            &job.id
        } else {
            &job.parent_id
        };
        let placements = self
            .allocations_of(job, group)
            .iter()
            .map(|stub| stub.create_index);
        let changed_at = placements
            .chain(job.spec.job_modify_index)
            .max()
            .unwrap_or_default();
        Arc::new(Requester {
            id: job.group_id(group),
            group: group.clone(),
            requests,
            root_job_id: root_job_id.clone(),
            is_proposed: job.is_proposed,
            shortfall,
            changed_at,
        })
    }

    fn shortfall(&self, job: &JobState, group: &Group) -> Shortfall {
        let counts = |stub: &&&AllocationStub| {
            let is_done = job.is_batch && stub.client_status == "complete";
            (stub.is_live() || is_done)
                && stub.is_meant_to_run()
                && Some(stub.job_version) >= job.spec.version
        };
        if job.is_template {
            Shortfall::Template
        } else if job.queued.contains(&group.name) {
            Shortfall::Queued
        } else if (self
            .allocations_of(job, group)
            .iter()
            .filter(counts)
            .count() as u64)
            < group.count
        {
            Shortfall::Short
        } else {
            Shortfall::None
        }
    }

    /// The shortfall of the registered group, if it asks for the same source as the job file's
    /// group does.
    fn shortfall_before(&self, group: &Group, requests: &[VolumeRequest]) -> Shortfall {
        let Some(registered) = &self.snapshot.replaced else {
            return Shortfall::None;
        };
        let same = registered.requests().find(|(old_group, _, old)| {
            old_group.name == group.name && requests.iter().any(|new| new.source == old.source)
        });
        same.map_or(Shortfall::None, |(old_group, ..)| {
            self.shortfall(registered, old_group)
        })
    }
}

/// For a volume that is not per_alloc.
fn whole<'a>(
    job: &JobState,
    group: &Group,
    source: &str,
) -> Vec<(Pattern<'a>, Option<u64>, Reason)> {
    let reason = match autoscaling_max(job, group) {
        _ if group.count > 0 => Reason::Needed,
        Some(max @ 1..) => Reason::Standby(Standby::Autoscaling { max }),
        _ => Reason::Paused(Pause::CountZero),
    };
    vec![(Pattern::Name(source.into()), None, reason)]
}

fn autoscaling_max(job: &JobState, group: &Group) -> Option<u64> {
    let scaling = group.scaling.as_ref()?;
    // Stopping a job disables its scaling, so it no longer shows whether that was enabled.
    (scaling.enabled || job.is_stopped).then_some(scaling.max)
}

/// A reason that applies to the whole job or version replaces the group's own.
fn overruled(reason: Reason, job: &JobState, version: &Job) -> Reason {
    if job.is_stopped {
        Reason::Paused(Pause::Stopped)
    } else if job.is_finished {
        Reason::Paused(Pause::Finished)
    } else if version.version != job.spec.version && !matches!(reason, Reason::Paused(_)) {
        Reason::Standby(Standby::EarlierVersion(version.version.unwrap_or_default()))
    } else {
        reason
    }
}

fn want(requester: &Arc<Requester>, index: Option<u64>, reason: Reason) -> Want {
    Want {
        job_id: requester.id.job_id.clone(),
        task_group: requester.id.task_group.clone(),
        namespace: requester.id.namespace.clone(),
        index,
        reason,
        requester: requester.clone(),
    }
}

/// A group may ask for one volume under two aliases.
fn by_source(group: &Group) -> BTreeMap<(Kind, &str, bool), Vec<VolumeRequest>> {
    let mut sources: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for request in group.volumes.values() {
        if let Some(kind) = Kind::parse(&request.kind) {
            sources
                .entry((kind, request.source.as_str(), request.per_alloc))
                .or_default()
                .push(request.clone());
        }
    }
    sources
}
