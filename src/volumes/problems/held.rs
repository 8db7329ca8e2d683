//! A volume that allows one writer, and has it.

use super::problem_of;
use crate::volumes::{
    document::{Problem, ProblemCode, Row},
    relations::{GroupId, User, Want},
};

/// A host volume has one writer if the newcomer asks for that. A CSI volume has one if its first claim did.
pub fn writer_in_the_way<'a>(row: &'a Row, want: &Want) -> Option<&'a User> {
    let asks_to_be_alone =
        want.ask.requests.iter().any(|request| request.access_mode.as_deref() == Some("single-node-single-writer"));
    if row.is_dynamic() && asks_to_be_alone {
        row.allocations.iter().find(|user| user.writes && !user.is_stopping)
    } else if want.writes() {
        sole_csi_writer(row)
    } else {
        None
    }
}

fn sole_csi_writer(row: &Row) -> Option<&User> {
    let is_writing = |user: &&User| user.writes && !user.is_stopping && !user.is_pending();
    if row.notes.has_sole_writer { row.allocations.iter().find(is_writing) } else { None }
}

pub fn by_another_group(row: &Row, want: &Want, _copies: usize) -> Option<Problem> {
    let writer = writer_in_the_way(row, want).filter(|writer| !writer.is_of(&want.ask.id))?;
    held(writer, &want.ask.id, &want.ask.id.to_string(), "stop that allocation, or give each job its own volume")
}

/// An update stops an allocation before it places the next, unless that is a canary.
pub fn by_its_own_group(row: &Row, want: &Want, copies: usize) -> Option<Problem> {
    let group = &want.ask.group;
    if want.index.is_some() || group.count.saturating_add(group.update.canary) <= copies as u64 {
        return None;
    }
    held(
        writer_in_the_way(row, want)?,
        &want.ask.id,
        "another of its group",
        "each allocation and each canary needs a volume of its own",
    )
}

/// The scheduler lets a job's allocation past the CSI claim of that same job. It then waits on its node.
pub fn before_a_pending_user(row: &Row) -> Option<Problem> {
    let writer = sole_csi_writer(row)?;
    let waiting = row.allocations.iter().find(|user| user.writes && user.is_pending() && !user.is_stopping)?;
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
