//! What the scanner remembers of the allocation in hand.

use std::{borrow::Cow, ops::Range};

use super::layout::{Fact, Shape};
use crate::resolve::{Field, Placement, Requests};

/// The most that the names and `Volumes` maps of one allocation's job may add up to.
const MAX_REMEMBERED: usize = 4 << 20;

/// A few raw JSON values, decoded only when asked for. The rest of the allocation streams by.
#[derive(Debug)]
pub struct Allocation {
    pub shape: Shape,
    pub(super) has_field: bool,
    json: Vec<u8>,
    facts: [Range<usize>; Fact::COUNT],
    /// The name and the volumes of each task group.
    groups: Vec<[Range<usize>; 2]>,
    too_large: bool,
}

impl Allocation {
    pub(super) fn new() -> Self {
        Self {
            shape: Shape::Full,
            has_field: false,
            json: Vec::new(),
            facts: Default::default(),
            groups: Vec::new(),
            too_large: false,
        }
    }

    pub(super) fn begin(&mut self, shape: Shape) {
        self.json.clear();
        self.json.reserve(512);
        self.groups.clear();
        self.facts = Default::default();
        (self.shape, self.has_field, self.too_large) = (shape, false, false);
    }

    #[inline]
    pub(super) fn begin_fact(&mut self, fact: Fact) {
        self.facts[fact as usize] = self.json.len()..self.json.len();
    }

    #[inline]
    pub(super) fn extend_fact(&mut self, fact: Fact, json: &[u8]) {
        self.too_large |= self.json.len() + json.len() > MAX_REMEMBERED;
        if !self.too_large {
            self.json.extend_from_slice(json);
            self.facts[fact as usize].end = self.json.len();
        }
    }

    pub(super) fn end_group(&mut self) {
        let group = [Fact::GroupName, Fact::GroupVolumes].map(|fact| std::mem::take(&mut self.facts[fact as usize]));
        if !group[0].is_empty() {
            self.groups.push(group);
        }
    }

    fn raw(&self, span: &Range<usize>) -> Option<&[u8]> {
        self.json.get(span.clone()).filter(|_| !self.too_large)
    }

    fn decode(&self, span: &Range<usize>) -> Option<Cow<'_, str>> {
        let raw = self.raw(span)?;
        if raw.contains(&b'\\') {
            return serde_json::from_slice::<String>(raw).ok().map(Cow::Owned);
        }
        str::from_utf8(raw.strip_prefix(b"\"")?.strip_suffix(b"\"")?).ok().map(Cow::Borrowed)
    }

    pub fn text(&self, fact: Fact) -> Option<Cow<'_, str>> {
        self.decode(&self.facts[fact as usize])
    }

    pub fn number(&self, fact: Fact) -> Option<u64> {
        str::from_utf8(self.raw(&self.facts[fact as usize])?).ok()?.parse().ok()
    }

    /// The field of a full allocation, from its own job. `None` if anything needed is absent.
    pub fn field(&self, region: Option<&str>) -> Option<Field> {
        let wanted = self.text(Fact::TaskGroup)?;
        let [_, volumes] = self.groups.iter().find(|[name, _]| self.decode(name).as_ref() == Some(&wanted))?;
        let requests: Requests = match self.raw(volumes)? {
            b"" | b"null" => Requests::new(),
            json => serde_json::from_str(str::from_utf8(json).ok()?).ok()?,
        };
        let placement = Placement {
            name: &self.text(Fact::Name)?,
            namespace: &self.text(Fact::Namespace)?,
            node_id: &self.text(Fact::NodeId)?,
        };
        Some(Field::new(&requests, &placement, region))
    }
}
