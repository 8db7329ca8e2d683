//! The `held` problem: a volume allows one writer, has one, and another waits for it.

use super::{Problem, ProblemCode, problem_of};
use crate::volumes::{
    join::{User, Volume, Want},
    read::GroupId,
};

/// The writer that keeps this group out. For a host volume, the group's own access mode decides
/// whether it can share. For a CSI volume, the mode of the first claim does.
pub fn writer_in_the_way<'a>(volume: &'a Volume, want: &Want) -> Option<&'a User> {
    let asks_to_be_alone = want
        .requester
        .requests
        .iter()
        .any(|request| request.access_mode.as_deref() == Some("single-node-single-writer"));
    if volume.is_dynamic() && asks_to_be_alone {
        volume
            .users
            .iter()
            .find(|user| user.writes && !user.is_stopping)
    } else if want.writes() {
        sole_csi_writer(volume)
    } else {
        None
    }
}

fn sole_csi_writer<'a>(volume: &'a Volume) -> Option<&'a User> {
    let is_writing = |user: &&User| user.writes && !user.is_stopping && !user.is_pending();
    // A claim in any other mode allows no second writer.
    volume
        .csi()
        .filter(|csi| csi.current_writers > 0 && csi.access_mode != "multi-node-multi-writer")?;
    volume.users.iter().find(is_writing)
}

pub fn by_another_group(volume: &Volume, want: &Want, _copies: usize) -> Option<Problem> {
    let writer =
        writer_in_the_way(volume, want).filter(|writer| !writer.is_of(&want.requester.id))?;
    held(
        writer,
        &want.requester.id,
        &want.requester.id.to_string(),
        "stop that allocation, or give each job its own volume",
    )
}

/// A group blocks itself if it needs more writers at once than there are copies. An update stops an
/// allocation before it places the next, so only canaries add to the count.
pub fn by_its_own_group(volume: &Volume, want: &Want, copies: usize) -> Option<Problem> {
    let group = &want.requester.group;
    if want.index.is_some() || group.count.saturating_add(group.update.canary) <= copies as u64 {
        return None;
    }
    held(
        writer_in_the_way(volume, want)?,
        &want.requester.id,
        "another of its group",
        "each allocation and each canary needs a volume of its own",
    )
}

/// The scheduler places an allocation although its own job holds the CSI claim. That allocation
/// then stays pending.
pub fn before_a_pending_user(volume: &Volume) -> Option<Problem> {
    let writer = sole_csi_writer(volume)?;
    let waiting = volume
        .users
        .iter()
        .find(|user| user.writes && user.is_pending() && !user.is_stopping)?;
    let group = GroupId::new(&waiting.namespace, &waiting.job_id, &waiting.task_group);
    held(
        writer,
        &group,
        &format!("allocation {}", waiting.id),
        "each allocation and each canary needs a volume of its own",
    )
}

fn held(writer: &User, group: &GroupId, waiting: &str, advice: &str) -> Option<Problem> {
    let message = format!(
        "Allocation {} ({}, namespace {}) is its only writer, and {waiting} waits for it; {advice}.",
        writer.id, writer.name, writer.namespace
    );
    problem_of(group, ProblemCode::Held, message)
}
