//! Finds allocations in a byte stream and inserts the field. Pure: chunks go in, chunks come out.
//!
//! Input is only ever copied, so whatever the scanner makes of it, no byte is lost or changed.

mod allocation;
mod layout;
mod scanner;
mod skip;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

pub use self::{
    allocation::Allocation,
    layout::{Fact, Node, Shape},
};
use self::{
    layout::FIELD_NAME,
    scanner::{Scanner, Stop},
};
use crate::resolve::Field;

/// How much held text one [`Splicer::take`] puts together, so that a window is never doubled.
const BATCH: usize = 128 << 10;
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
    framing: Framing,
    /// Places whose field comes later, in order, each with the text before it.
    gaps: VecDeque<(Bytes, Style)>,
    /// The fields of the first gaps.
    fields: VecDeque<Field>,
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
            fields: VecDeque::new(),
            tail: BytesMut::new(),
            bytes_before_gaps: 0,
            ended: false,
            saw_bad_line: false,
        }
    }

    /// Takes in `chunk`, or under [`Framing::Lines`] its first line, and returns how much that was.
    ///
    /// `field_of` is asked once per allocation. With `None` it leaves a gap for [`Splicer::fill`].
    pub fn push(&mut self, chunk: &[u8], mut field_of: impl FnMut(&Allocation) -> Option<Field>) -> usize {
        let newline = if self.framing == Framing::Lines { memchr::memchr(b'\n', chunk) } else { None };
        let taken = newline.map_or(chunk.len(), |at| at + 1);
        self.tail.reserve(taken + taken / 4 + 256);

        let mut rest = &chunk[..taken];
        while let Stop::Allocation { brace, is_empty } = self.scanner.scan(rest) {
            self.tail.extend_from_slice(&rest[..brace]);
            if !self.scanner.allocation().has_field {
                let field = field_of(self.scanner.allocation());
                self.insert(field, is_empty);
            }
            self.tail.extend_from_slice(b"}");
            rest = &rest[brace + 1..];
        }
        self.tail.extend_from_slice(rest);

        if newline.is_some() {
            self.saw_bad_line |= !self.is_between_documents();
            self.scanner.restart();
        }
        taken
    }

    /// Puts the member, or a gap, behind the last value: in front of any white space.
    fn insert(&mut self, field: Option<Field>, is_first: bool) {
        let end_of_value = self.tail.len() - self.padding();
        let padding = self.tail[end_of_value..].to_vec();
        self.tail.truncate(end_of_value);
        let indent = padding.iter().rev().position(|&byte| byte == b'\n');
        let style = Style { is_first, indent };
        match field {
            Some(field) => style.write(&field, &mut self.tail),
            None => {
                self.bytes_before_gaps += self.tail.len();
                self.gaps.push_back((self.tail.split().freeze(), style));
            }
        }
        self.tail.extend_from_slice(&padding);
    }

    fn padding(&self) -> usize {
        self.tail.iter().rev().take(MAX_PADDING).take_while(|byte| byte.is_ascii_whitespace()).count()
    }

    /// Supplies the fields of the open gaps, in order.
    pub fn fill(&mut self, fields: impl IntoIterator<Item = Field>) {
        self.fields.extend(fields);
    }

    /// The next output. Empty when it needs more input or [`Splicer::fill`].
    pub fn take(&mut self) -> Bytes {
        if self.gaps.is_empty() {
            let undecided = if !self.ended && self.scanner.may_end_allocation() { self.padding() } else { 0 };
            return self.tail.split_to(self.tail.len() - undecided).freeze();
        }
        let mut output = BytesMut::new();
        while let Some((before, style)) = self.gaps.front_mut().filter(|_| output.len() < BATCH) {
            self.bytes_before_gaps -= before.len();
            output.extend_from_slice(&std::mem::take(before));
            let Some(field) = self.fields.pop_front() else { break };
            style.write(&field, &mut output);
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

/// How to write the member so that it looks like its neighbours.
#[derive(Clone, Copy, Debug)]
struct Style {
    is_first: bool,
    /// The indent of the closing brace, when that stands on a line of its own.
    indent: Option<usize>,
}

impl Style {
    fn write(self, field: &Field, output: &mut BytesMut) {
        if !self.is_first {
            output.extend_from_slice(b",");
        }
        let Some(indent) = self.indent else {
            for part in [b"\"", FIELD_NAME.as_bytes(), b"\":", field.compact()] {
                output.extend_from_slice(part);
            }
            return;
        };
        let member = [b"\"", FIELD_NAME.as_bytes(), b"\": ", &field.pretty()].concat();
        for line in member.split(|&byte| byte == b'\n') {
            output.extend_from_slice(b"\n");
            output.resize(output.len() + indent + 4, b' ');
            output.extend_from_slice(line);
        }
    }
}
