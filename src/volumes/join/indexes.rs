//! Which indexes a group's allocations have, or may get next. Pure.
//!
//! Nomad's scheduler keeps an allocation's index for as long as it counts that allocation, and
//! hands it on to a replacement. If a replacement finds no place, the index is given up. What the
//! count still lacks takes the lowest free indexes. So a group of two can run on `[1]` and `[2]`
//! for good.

use std::collections::BTreeSet;

use crate::nomad::{AllocationStub, split_index};

pub struct GroupState<'a> {
    pub count: u64,
    /// Nomad's index of the job's last change, if the job is stopped.
    pub stopped_at: Option<u64>,
    /// The job's version, if it is a batch job.
    pub batch_version: Option<u64>,
    /// All that Nomad remembers, ended ones too.
    pub allocations: &'a [&'a AllocationStub],
}

#[derive(Debug, Default, PartialEq)]
pub struct Indexes {
    /// The indexes that the group has once all its allocations run, if nothing else happens.
    pub expected: BTreeSet<u64>,
    /// Other indexes that its allocations have, and could hand on.
    pub held: BTreeSet<u64>,
}

/// How surely an allocation keeps its index. A scale-down takes the least sure first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Sure,
    /// It is about to be replaced, and the replacement may find no place.
    Doubtful,
    /// Nomad no longer counts it, yet the index may come back.
    Past,
}

/// `is_leaving` tells whether a node is losing its allocations.
pub fn of(group: &GroupState, is_leaving: impl Fn(&str) -> bool) -> Indexes {
    let last_version = group.allocations.iter().map(|stub| stub.job_version).max();
    let mut holders: Vec<(Certainty, u64, &AllocationStub)> = (group.allocations.iter())
        .filter_map(|&stub| {
            Some((
                certainty(group, stub, last_version, &is_leaving)?,
                split_index(&stub.name).1?,
                stub,
            ))
        })
        .collect();
    // A scale-down takes those that are leaving, and then the highest.
    holders.sort_by_key(|&(certainty, index, stub)| (!stub.is_live(), certainty, index));

    // A disconnected allocation and its replacement count as one.
    let counted = holders.iter().filter(|(certainty, _, stub)| {
        *certainty != Certainty::Past && stub.next_allocation.is_empty()
    });
    let counted: Vec<u64> = counted
        .map(|&(_, index, _)| index)
        .take(group.count as usize)
        .collect();
    let lacking = group.count as usize - counted.len();
    let mut expected = BTreeSet::from_iter(counted);
    let lowest_free: Vec<u64> = (0..group.count)
        .filter(|index| !expected.contains(index))
        .take(lacking)
        .collect();
    expected.extend(lowest_free);

    let held = holders
        .iter()
        .map(|&(_, index, _)| index)
        .filter(|index| !expected.contains(index))
        .collect();
    Indexes { expected, held }
}

fn certainty(
    group: &GroupState,
    stub: &AllocationStub,
    last_version: Option<u64>,
    is_leaving: impl Fn(&str) -> bool,
) -> Option<Certainty> {
    let is_meant_to_run = stub.is_meant_to_run();
    let is_replaced = !stub.next_allocation.is_empty();
    if let Some(stopped_at) = group.stopped_at {
        // A restart takes the lowest indexes, but the data is on those that the job last ran on,
        // which may be of several versions in a rollout. Nomad never stops a failed allocation, so
        // that one comes back under its old name.
        let is_last = Some(stub.job_version) == last_version || stub.modify_index >= stopped_at;
        return (!is_replaced && (is_last || is_meant_to_run)).then_some(Certainty::Past);
    }
    if stub.is_live() {
        let is_told_to_move = [
            stub.desired_transition.migrate,
            stub.desired_transition.reschedule,
        ]
        .contains(&Some(true));
        let is_doubtful =
            is_told_to_move || stub.client_status == "unknown" || is_leaving(&stub.node_id);
        return is_meant_to_run.then_some(if is_doubtful {
            Certainty::Doubtful
        } else {
            Certainty::Sure
        });
    }
    if is_replaced
        || group
            .batch_version
            .is_some_and(|version| stub.job_version < version)
    {
        return None;
    }
    match stub.client_status.as_str() {
        "failed" if is_meant_to_run => Some(Certainty::Sure),
        // Before 1.11, Nomad stops one whose replacement found no place, and tries it again later.
        "failed" if stub.reschedule_tracker.last_reschedule == "no placement" => {
            Some(Certainty::Doubtful)
        }
        "complete" if is_meant_to_run && group.batch_version.is_some() => Some(Certainty::Sure),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is an index, a colon, and what is special about its allocation.
    fn indexes(count: u64, job: &str, allocations: &str) -> (Vec<u64>, Vec<u64>) {
        let stub = |word: &str| {
            let (index, traits) = word.split_once(':').unwrap_or((word, ""));
            let has = |name: &str| traits.split(',').any(|each| each == name);
            let mut stub = AllocationStub {
                name: format!("j.g[{index}]").into(),
                client_status: ["failed", "complete", "lost", "unknown"]
                    .into_iter()
                    .find(|status| has(status))
                    .unwrap_or("running")
                    .into(),
                desired_status: if has("stop") { "stop" } else { "run" }.into(),
                next_allocation: if has("replaced") { "next" } else { "" }.into(),
                node_id: if has("leaving") { "bad" } else { "good" }.into(),
                job_version: u64::from(!has("old")),
                modify_index: if has("ran") { 10 } else { 5 },
                ..AllocationStub::default()
            };
            stub.desired_transition.migrate = Some(has("migrate"));
            stub.reschedule_tracker.last_reschedule =
                if has("unplaced") { "no placement" } else { "" }.into();
            stub
        };
        let stubs: Vec<AllocationStub> = allocations.split_whitespace().map(stub).collect();
        let allocations = &stubs.iter().collect::<Vec<_>>();
        let group = GroupState {
            count,
            stopped_at: (job == "stopped").then_some(9),
            batch_version: (job == "batch").then_some(1),
            allocations,
        };
        let found = of(&group, |node| node == "bad");
        (
            found.expected.into_iter().collect(),
            found.held.into_iter().collect(),
        )
    }

    #[test]
    fn indexes_follow_the_allocations_that_nomad_counts() {
        for (count, job, allocations, expected, held) in [
            (2, "", "", &[0, 1][..], &[][..]),
            (2, "", "0:stop,complete 1 2", &[1, 2], &[]),
            (2, "", "1 2:failed", &[1, 2], &[]),
            (2, "", "1 2:failed,replaced", &[0, 1], &[]),
            (2, "", "1 2:stop,lost", &[0, 1], &[]),
            (3, "", "1 4", &[0, 1, 4], &[]),
            (2, "", "0:migrate 1 2", &[1, 2], &[0]),
            (2, "", "0 1:leaving 2", &[0, 2], &[1]),
            (2, "", "1 2:stop,failed,unplaced", &[1, 2], &[]),
            (2, "", "1 2:unknown,replaced 2", &[1, 2], &[]),
            (2, "", "0 1 2", &[0, 1], &[2]),
            (2, "", "0:failed 1 2", &[1, 2], &[0]),
            (2, "", "1 1", &[1], &[]),
            (
                2,
                "stopped",
                "1:stop,complete 2:stop,complete 3:stop,complete,old",
                &[0, 1],
                &[2],
            ),
            (
                2,
                "stopped",
                "1:stop,complete,ran 2:stop,complete,old,ran",
                &[0, 1],
                &[2],
            ),
            (1, "stopped", "0:stop,complete 3:failed,old", &[0], &[3]),
            (2, "batch", "1:complete 2", &[1, 2], &[]),
            (2, "batch", "1:complete,old 2:failed,old", &[0, 1], &[]),
        ] {
            assert_eq!(
                indexes(count, job, allocations),
                (expected.into(), held.into()),
                "{count} {job} {allocations}"
            );
        }
    }
}
