//! Finds objects in a stream of JSON and inserts a member into each. Pure: chunks go in, chunks
//! come out.
//!
//! Input is only ever copied, so whatever the scanner makes of it, no byte is lost or changed.

mod layout;
mod object;
mod scanner;
mod skip;
mod style;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

pub use self::{
    layout::{Node, Target},
    object::{Object, Values},
    style::FIELD_NAME,
};
use self::{
    scanner::{Scanner, Stop},
    style::Style,
};

/// The most held text that one [`Splicer::take`] copies, so that a window is never in memory twice.
const BATCH: usize = 128 << 10;
/// Buffers start this much larger than their text, which is usually enough for the added members.
const ROOM_FOR_VALUES_ONE_IN: usize = 4;
/// The most white space before a closing brace that the member is put in front of.
const MAX_PADDING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Document,
    /// One document to a line. A bad line doesn't spoil the next.
    Lines,
}

#[derive(Debug)]
pub struct Splicer {
    scanner: Scanner,
    pub framing: Framing,
    /// Held text, in order. A piece with a style is followed by a gap, whose value comes later.
    gaps: VecDeque<(Bytes, Option<Style>)>,
    /// The values of the first gaps.
    values: VecDeque<Vec<u8>>,
    /// The value for the current target.
    value: Vec<u8>,
    /// The text behind the last gap.
    tail: BytesMut,
    bytes_before_gaps: usize,
    ended: bool,
    saw_bad_line: bool,
}

impl Splicer {
    pub fn new(root: &'static Node, framing: Framing) -> Self {
        Self {
            scanner: Scanner::new(root),
            framing,
            gaps: VecDeque::new(),
            values: VecDeque::new(),
            value: Vec::new(),
            tail: BytesMut::new(),
            bytes_before_gaps: 0,
            ended: false,
            saw_bad_line: false,
        }
    }

    /// Takes in `chunk`, or under [`Framing::Lines`] its first line, and returns how much that was.
    ///
    /// `write_value` is asked once per target, for compact JSON. If it writes nothing, that leaves
    /// a gap for [`Splicer::fill`].
    pub fn push(
        &mut self,
        chunk: &[u8],
        mut write_value: impl FnMut(&Object, &mut Vec<u8>),
    ) -> usize {
        let newline = if self.framing == Framing::Lines {
            memchr::memchr(b'\n', chunk)
        } else {
            None
        };
        let taken = newline.map_or(chunk.len(), |at| at + 1);
        self.tail
            .reserve(taken + taken / ROOM_FOR_VALUES_ONE_IN + MAX_PADDING);

        let mut rest = &chunk[..taken];
        while let Stop::Target { brace, is_empty } = self.scanner.scan(rest) {
            self.tail.extend_from_slice(&rest[..brace]);
            let object = self.scanner.object();
            if !object.has_member {
                self.value.clear();
                write_value(object, &mut self.value);
                self.insert(is_empty);
            }
            self.tail.extend_from_slice(b"}");
            rest = &rest[brace + 1..];
        }
        self.tail.extend_from_slice(rest);
        // A long tail is held in pieces. In one piece it would be handed out at once, and then stay
        // in memory uncounted while its reader stalls.
        if !self.gaps.is_empty() && self.tail.len() >= BATCH {
            let piece = self
                .tail
                .split_to(self.tail.len() - self.padding())
                .freeze();
            self.bytes_before_gaps += piece.len();
            self.gaps.push_back((piece, None));
        }

        if newline.is_some() {
            self.saw_bad_line |= !self.is_between_documents();
            self.scanner.restart();
        }
        taken
    }

    /// Puts the member, or a gap, behind the last value: in front of any white space.
    fn insert(&mut self, is_first: bool) {
        let end_of_value = self.tail.len() - self.padding();
        let padding = self.tail[end_of_value..].to_vec();
        self.tail.truncate(end_of_value);
        let indent = padding.iter().rev().position(|&byte| byte == b'\n');
        let style = Style { is_first, indent };
        if self.value.is_empty() {
            self.bytes_before_gaps += self.tail.len();
            self.gaps
                .push_back((self.tail.split().freeze(), Some(style)));
        } else {
            style.write(&self.value, &mut self.tail);
        }
        self.tail.extend_from_slice(&padding);
    }

    fn padding(&self) -> usize {
        self.tail
            .iter()
            .rev()
            .take(MAX_PADDING)
            .take_while(|byte| byte.is_ascii_whitespace())
            .count()
    }

    /// Supplies the values of the open gaps, in order.
    pub fn fill(&mut self, values: impl IntoIterator<Item = Vec<u8>>) {
        self.values.extend(values);
    }

    /// The next output. Empty when it needs more input or [`Splicer::fill`].
    pub fn take(&mut self) -> Bytes {
        if self.gaps.is_empty() {
            let undecided = if !self.ended && self.scanner.may_end_target() {
                self.padding()
            } else {
                0
            };
            return self.tail.split_to(self.tail.len() - undecided).freeze();
        }
        // Until values come, nothing is put out but the text before the first gap.
        let capacity = if self.values.is_empty() {
            0
        } else {
            self.bytes_before_gaps.min(BATCH)
        };
        let mut output = BytesMut::with_capacity(capacity + capacity / ROOM_FOR_VALUES_ONE_IN);
        while output.len() < BATCH
            && let Some((before, style)) = self.gaps.front_mut()
        {
            self.bytes_before_gaps -= before.len();
            output.extend_from_slice(&std::mem::take(before));
            if let Some(style) = style {
                let Some(value) = self.values.pop_front() else {
                    break;
                };
                style.write(&value, &mut output);
            }
            self.gaps.pop_front();
        }
        output.freeze()
    }

    /// The bytes that have gone in and not yet come out.
    pub fn held(&self) -> usize {
        self.bytes_before_gaps + self.tail.len()
    }

    pub fn is_between_documents(&self) -> bool {
        self.scanner.is_complete() || !self.scanner.has_begun()
    }

    /// Marks the end of the input, and says whether all of it was understood.
    pub fn end(&mut self) -> bool {
        self.ended = true;
        match self.framing {
            Framing::Document => self.scanner.is_complete(),
            Framing::Lines => self.is_between_documents() && !self.saw_bad_line,
        }
    }
}
