//! Where allocations sit in a document, and which of their members matter.

/// A tree of the places that the scanner visits. It skips every other value unread.
#[derive(Debug)]
pub enum Node {
    Object(&'static [(&'static str, Node)]),
    Array(&'static Node),
    /// An object that gains the field.
    Allocation(Shape),
    /// A task group inside a full allocation's job.
    Group,
    /// A value to remember.
    Fact(Fact),
    /// The field itself, which a proxy further up has added.
    Field,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Holds its job.
    Full,
    /// An entry of a list: no job, but `JobVersion`.
    Stub,
    /// An event's payload: no job, but `AllocModifyIndex`.
    Event,
}

#[derive(Clone, Copy, Debug)]
pub enum Fact {
    Id,
    Name,
    Namespace,
    NodeId,
    JobId,
    TaskGroup,
    CreateIndex,
    /// `JobVersion` or `AllocModifyIndex`, whichever the shape has.
    Revision,
    GroupName,
    GroupVolumes,
}

impl Fact {
    pub const COUNT: usize = Self::GroupVolumes as usize + 1;
}

pub const FIELD_NAME: &str = "ResolvedVolumes";

const JOB: Node = Node::Object(&[("TaskGroups", Node::Array(&Node::Group))]);

impl Node {
    /// The place under this key, if it is one to visit.
    #[inline(always)]
    pub fn member(&self, key: &[u8]) -> Option<&'static Node> {
        match self {
            Self::Allocation(shape) => Some(match (key, shape) {
                (b"Name", _) => &Self::Fact(Fact::Name),
                (b"Namespace", _) => &Self::Fact(Fact::Namespace),
                (b"NodeID", _) => &Self::Fact(Fact::NodeId),
                (b"TaskGroup", _) => &Self::Fact(Fact::TaskGroup),
                (b"Job", Shape::Full) => &JOB,
                (b"ID", Shape::Stub | Shape::Event) => &Self::Fact(Fact::Id),
                (b"JobID", Shape::Stub | Shape::Event) => &Self::Fact(Fact::JobId),
                (b"CreateIndex", Shape::Stub | Shape::Event) => &Self::Fact(Fact::CreateIndex),
                (b"JobVersion", Shape::Stub) | (b"AllocModifyIndex", Shape::Event) => &Self::Fact(Fact::Revision),
                _ if key == FIELD_NAME.as_bytes() => &Self::Field,
                _ => return None,
            }),
            Self::Group if key == b"Name" => Some(&Self::Fact(Fact::GroupName)),
            Self::Group if key == b"Volumes" => Some(&Self::Fact(Fact::GroupVolumes)),
            Self::Object(members) => members.iter().find(|(name, _)| name.as_bytes() == key).map(|(_, node)| node),
            _ => None,
        }
    }
}
