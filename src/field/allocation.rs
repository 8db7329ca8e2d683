//! The three shapes of an allocation in Nomad's answers, and what the field needs from each. Pure.

use super::{
    resolve::{self, AllocationInfo},
    splice::{Node, Object, Target, Values},
};
use crate::nomad::Requests;

/// The numbers under which the scanner captures an allocation's values.
pub mod capture {
    pub const ID: usize = 0;
    pub const NAME: usize = 1;
    pub const NAMESPACE: usize = 2;
    pub const NODE_ID: usize = 3;
    pub const JOB_ID: usize = 4;
    pub const TASK_GROUP: usize = 5;
    pub const CREATE_INDEX: usize = 6;
    /// `JobVersion` or `AllocModifyIndex`, whichever the shape has.
    pub const REVISION: usize = 7;
    pub const EVAL_ID: usize = 8;
    pub const MODIFY_INDEX: usize = 9;
    pub(super) const GROUP_NAME: usize = 10;
    pub(super) const GROUP_VOLUMES: usize = 11;
}

const GROUP: Node = Node::Record(
    &[
        ("Name", Node::Capture(capture::GROUP_NAME)),
        ("Volumes", Node::Capture(capture::GROUP_VOLUMES)),
    ],
    [capture::GROUP_NAME, capture::GROUP_VOLUMES],
);

/// A full allocation, which holds its job.
pub static FULL: Target = Target {
    child: |key| match key {
        b"Job" => Some(&Node::Object(&[("TaskGroups", Node::Array(&GROUP))])),
        _ => in_every_shape(key),
    },
};
/// An entry of a list.
pub static STUB: Target = Target {
    child: |key| match key {
        b"JobVersion" => Some(&Node::Capture(capture::REVISION)),
        _ => in_every_shape(key),
    },
};
/// An event's payload.
pub static EVENT: Target = Target {
    child: |key| match key {
        b"AllocModifyIndex" => Some(&Node::Capture(capture::REVISION)),
        b"ModifyIndex" => Some(&Node::Capture(capture::MODIFY_INDEX)),
        _ => in_every_shape(key),
    },
};

fn in_every_shape(key: &[u8]) -> Option<&'static Node> {
    Some(match key {
        b"ID" => &Node::Capture(capture::ID),
        b"Name" => &Node::Capture(capture::NAME),
        b"Namespace" => &Node::Capture(capture::NAMESPACE),
        b"NodeID" => &Node::Capture(capture::NODE_ID),
        b"JobID" => &Node::Capture(capture::JOB_ID),
        b"TaskGroup" => &Node::Capture(capture::TASK_GROUP),
        b"EvalID" => &Node::Capture(capture::EVAL_ID),
        b"CreateIndex" => &Node::Capture(capture::CREATE_INDEX),
        b"ResolvedVolumes" => &Node::Added,
        _ => return None,
    })
}

pub fn has_shape(allocation: &Object, shape: &'static Target) -> bool {
    allocation
        .target
        .is_some_and(|target| std::ptr::eq(target, shape))
}

pub fn info<'a>(values: &Values<'a>) -> Option<AllocationInfo<'a>> {
    Some(AllocationInfo {
        name: values.text(capture::NAME)?,
        namespace: values.text(capture::NAMESPACE)?,
        node_id: values.text(capture::NODE_ID)?,
        task_group: values.text(capture::TASK_GROUP)?,
    })
}

/// Writes the field of a full allocation, from its own job. If a value that it needs is absent, it
/// writes nothing and returns `None`.
pub fn write_own_field(
    allocation: &Object,
    region: Option<&str>,
    field: &mut Vec<u8>,
) -> Option<()> {
    let values = allocation.values()?;
    let info = info(&values)?;
    let requests: Requests = match values.record(&info.task_group)? {
        "" | "null" => Requests::new(),
        json => serde_json::from_str(json).ok()?,
    };
    resolve::write_field(&requests, &info, region, field);
    Some(())
}
