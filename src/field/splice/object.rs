//! The values that the scanner has captured from the current target.

use std::{borrow::Cow, ops::Range};

use super::layout::{CAPTURES, Target};

/// The most that the captured values of one target may add up to.
const MAX_CAPTURED: usize = 4 << 20;

/// A few raw JSON values, decoded only when asked for. The rest of the object streams by.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// `None` only before the first one begins.
    pub target: Option<&'static Target>,
    pub(super) has_member: bool,
    json: Vec<u8>,
    captures: [Range<usize>; CAPTURES],
    records: Vec<[Range<usize>; 2]>,
    is_too_large: bool,
}

impl Object {
    pub(super) fn begin(&mut self, target: &'static Target) {
        self.json.clear();
        self.records.clear();
        self.captures = Default::default();
        self.target = Some(target);
        self.has_member = false;
        self.is_too_large = false;
    }

    pub(super) fn begin_value(&mut self, capture: usize) {
        self.captures[capture] = self.json.len()..self.json.len();
    }

    pub(super) fn extend_value(&mut self, capture: usize, json: &[u8]) {
        self.is_too_large |= self.json.len() + json.len() > MAX_CAPTURED;
        if !self.is_too_large {
            self.json.extend_from_slice(json);
            self.captures[capture].end = self.json.len();
        }
    }

    pub(super) fn end_record(&mut self, captures: [usize; 2]) {
        let record = captures.map(|capture| std::mem::take(&mut self.captures[capture]));
        if !record[0].is_empty() {
            self.records.push(record);
        }
    }

    /// Roughly the memory that it takes, with a view of its values.
    pub fn weight(&self) -> usize {
        2 * size_of::<Self>() + self.json.len()
    }

    /// `None` if there was too much to capture, or it is not UTF-8.
    pub fn values(&self) -> Option<Values<'_>> {
        if self.is_too_large {
            return None;
        }
        let json = str::from_utf8(&self.json).ok()?;
        Some(Values {
            object: self,
            json,
            has_escapes: json.contains('\\'),
        })
    }
}

pub struct Values<'a> {
    object: &'a Object,
    json: &'a str,
    has_escapes: bool,
}

impl<'a> Values<'a> {
    fn decode(&self, span: &Range<usize>) -> Option<Cow<'a, str>> {
        let raw = self.json.get(span.clone())?;
        if self.has_escapes {
            return serde_json::from_str::<String>(raw).ok().map(Cow::Owned);
        }
        raw.strip_prefix('"')?.strip_suffix('"').map(Cow::Borrowed)
    }

    pub fn text(&self, capture: usize) -> Option<Cow<'a, str>> {
        self.decode(&self.object.captures[capture])
    }

    pub fn number(&self, capture: usize) -> Option<u64> {
        self.json
            .get(self.object.captures[capture].clone())?
            .parse()
            .ok()
    }

    /// The raw second value of the record whose first is this text. It is empty where the record
    /// has none.
    pub fn record(&self, key: &str) -> Option<&'a str> {
        let [_, value] = self
            .object
            .records
            .iter()
            .find(|[first, _]| self.decode(first).as_deref() == Some(key))?;
        self.json.get(value.clone())
    }
}
