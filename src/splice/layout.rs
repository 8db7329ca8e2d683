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

const FULL: &[(&str, Node)] = &[
    ("Name", Node::Fact(Fact::Name)),
    ("Namespace", Node::Fact(Fact::Namespace)),
    ("NodeID", Node::Fact(Fact::NodeId)),
    ("TaskGroup", Node::Fact(Fact::TaskGroup)),
    ("Job", Node::Object(&[("TaskGroups", Node::Array(&Node::Group))])),
    (FIELD_NAME, Node::Field),
];
const GROUP: &[(&str, Node)] = &[("Name", Node::Fact(Fact::GroupName)), ("Volumes", Node::Fact(Fact::GroupVolumes))];
const STUB: &[(&str, Node)] = &without_job("JobVersion");
const EVENT: &[(&str, Node)] = &without_job("AllocModifyIndex");

const fn without_job(revision: &'static str) -> [(&'static str, Node); 9] {
    [
        ("ID", Node::Fact(Fact::Id)),
        ("Name", Node::Fact(Fact::Name)),
        ("Namespace", Node::Fact(Fact::Namespace)),
        ("NodeID", Node::Fact(Fact::NodeId)),
        ("JobID", Node::Fact(Fact::JobId)),
        ("TaskGroup", Node::Fact(Fact::TaskGroup)),
        ("CreateIndex", Node::Fact(Fact::CreateIndex)),
        (revision, Node::Fact(Fact::Revision)),
        (FIELD_NAME, Node::Field),
    ]
}

impl Node {
    /// The place under this key, if it is one to visit.
    #[inline]
    pub fn member(&self, key: &[u8]) -> Option<&'static Node> {
        #[inline(always)]
        fn find(members: &'static [(&'static str, Node)], key: &[u8]) -> Option<&'static Node> {
            members.iter().find(|(name, _)| name.as_bytes() == key).map(|(_, node)| node)
        }
        // One call per constant table lets the compiler turn each into a few comparisons.
        match self {
            Self::Allocation(Shape::Stub) => find(STUB, key),
            Self::Allocation(Shape::Event) => find(EVENT, key),
            Self::Allocation(Shape::Full) => find(FULL, key),
            Self::Group => find(GROUP, key),
            Self::Object(members) => find(members, key),
            Self::Array(_) | Self::Fact(_) | Self::Field => None,
        }
    }
}
