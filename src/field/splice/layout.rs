//! Where the objects that gain a member sit in a document, and which of their values to capture.

/// How many values can be captured from one object, besides its records.
pub const CAPTURES: usize = 12;

/// A tree of the values that the scanner visits. It skips every other value unread.
#[derive(Debug)]
pub enum Node {
    Object(Members),
    Array(&'static Node),
    /// An object that gains the member.
    Target(&'static Target),
    /// One of many objects inside a target. When it ends, these two captures are kept as a pair.
    Record(Members, [usize; 2]),
    /// A value to keep, under this number.
    Capture(usize),
    /// The target's own member, which someone has added already.
    Added,
}

type Members = &'static [(&'static str, Node)];

#[derive(Debug)]
pub struct Target {
    /// The node under a key, if it is one to visit.
    pub child: fn(&[u8]) -> Option<&'static Node>,
}

impl Node {
    #[inline(always)]
    pub fn child(&self, key: &[u8]) -> Option<&'static Node> {
        match self {
            Self::Target(target) => (target.child)(key),
            Self::Object(members) | Self::Record(members, _) => {
                let (_, node) = members.iter().find(|(name, _)| name.as_bytes() == key)?;
                Some(node)
            }
            _ => None,
        }
    }
}
