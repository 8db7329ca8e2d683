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

#[derive(Debug)]
pub struct Target {
    /// The name of the member to add. It needs no escaping.
    pub member: &'static str,
    pub members: Members,
}

#[derive(Debug)]
pub struct Members {
    pub nodes: &'static [(&'static str, Node)],
    /// A bit for each key, so that most other keys are turned down without a comparison.
    filter: u64,
}

const fn filter_bit(key: &[u8]) -> u64 {
    let first = if let [first, ..] = key {
        *first as usize
    } else {
        0
    };
    1 << ((first + 5 * key.len()) % 64)
}

impl Members {
    pub const fn new(nodes: &'static [(&'static str, Node)]) -> Self {
        let mut filter = 0;
        let mut rest = nodes;
        while let [(key, _), others @ ..] = rest {
            filter |= filter_bit(key.as_bytes());
            rest = others;
        }
        Self { nodes, filter }
    }

    /// The node under this key, if it is one to visit.
    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<&'static Node> {
        if self.filter & filter_bit(key) == 0 {
            return None;
        }
        self.nodes
            .iter()
            .find(|(name, _)| name.as_bytes() == key)
            .map(|(_, node)| node)
    }
}

impl Node {
    pub const fn object(nodes: &'static [(&'static str, Node)]) -> Self {
        Self::Object(Members::new(nodes))
    }

    pub fn members(&self) -> Option<&Members> {
        match self {
            Self::Object(members) | Self::Record(members, _) => Some(members),
            Self::Target(target) => Some(&target.members),
            _ => None,
        }
    }
}
