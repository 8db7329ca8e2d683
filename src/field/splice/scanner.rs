//! A resumable JSON scanner that walks a [`Node`] tree and stops at the end of each target.
//!
//! It checks the grammar of the objects and arrays that it walks. Of the values that it skips it
//! checks only that strings close and brackets balance.

use fearless_simd::{Level, Simd, dispatch};

use super::{
    layout::Node,
    object::Object,
    skip::{Skip, quote_or_backslash},
};

/// Longer than any key that we look for, even with every character escaped.
const MAX_KEY: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Value,
    FirstElement,
    FirstKey,
    Key,
    Colon,
    AfterValue,
    InKey,
    InString,
    InNumber,
    InLiteral(&'static [u8]),
    InContainer { closer: u8 },
    Invalid,
}

#[derive(Debug, PartialEq)]
pub enum Stop {
    /// The chunk is used up.
    Exhausted,
    /// A target ended with the brace at this offset. Go on behind it.
    Target { brace: usize, is_empty: bool },
}

#[derive(Debug)]
pub struct Scanner {
    level: Level,
    root: &'static Node,
    state: State,
    /// The containers being walked, so never deeper than the tree.
    path: Vec<&'static Node>,
    /// The node of the coming value, or `None` to skip it.
    next: Option<&'static Node>,
    skip: Skip,
    /// A key that has escapes or spans chunks, with its quotes.
    key: Vec<u8>,
    capturing: Option<usize>,
    object: Object,
}

impl Scanner {
    pub fn new(root: &'static Node) -> Self {
        Self {
            level: Level::new(),
            root,
            state: State::Value,
            path: Vec::new(),
            next: Some(root),
            skip: Skip::default(),
            key: Vec::new(),
            capturing: None,
            object: Object::default(),
        }
    }

    /// Forgets everything, for the next document of a stream.
    pub fn restart(&mut self) {
        *self = Self::new(self.root);
    }

    pub fn object(&self) -> &Object {
        &self.object
    }

    pub fn has_begun(&self) -> bool {
        !self.path.is_empty() || self.state != State::Value
    }

    pub fn is_complete(&self) -> bool {
        self.path.is_empty() && self.state == State::AfterValue
    }

    /// Whether the next token could be a target's closing brace.
    pub fn may_end_target(&self) -> bool {
        matches!(self.path.last(), Some(Node::Target(_)))
            && matches!(self.state, State::AfterValue | State::FirstKey)
    }

    /// After invalid JSON it finds nothing more, and is never complete.
    pub fn scan(&mut self, chunk: &[u8]) -> Stop {
        let level = self.level;
        dispatch!(level, simd => self.scan_with(simd, chunk))
    }

    #[inline(always)]
    fn scan_with<S: Simd>(&mut self, simd: S, chunk: &[u8]) -> Stop {
        let mut state = self.state;
        let mut rest = chunk;
        while let [byte, after @ ..] = rest {
            (state, rest) = match (state, *byte) {
                (State::Invalid, _) => break,
                (State::InKey, _) => self.rest_of_key(simd, rest),
                (
                    State::InString
                    | State::InNumber
                    | State::InLiteral(_)
                    | State::InContainer { .. },
                    _,
                ) => self.rest_of_value(simd, state, rest, rest),
                (_, b' ' | b'\n' | b'\r' | b'\t') => (state, after),
                (State::Key | State::FirstKey, b'"') => self.members(simd, after),
                (State::Colon, b':') => (State::Value, after),
                (State::AfterValue, b',') => (self.comma(), after),
                (State::AfterValue | State::FirstKey, b'}')
                | (State::AfterValue | State::FirstElement, b']') => {
                    match (self.path.pop(), byte) {
                        (Some(Node::Target(_)), b'}') => {
                            self.state = State::AfterValue;
                            let brace = chunk.len() - rest.len();
                            return Stop::Target {
                                brace,
                                is_empty: state == State::FirstKey,
                            };
                        }
                        (Some(Node::Record(_, captures)), b'}') => {
                            self.object.end_record(*captures);
                            (State::AfterValue, after)
                        }
                        (Some(Node::Object(_)), b'}') | (Some(Node::Array(_)), b']') => {
                            (State::AfterValue, after)
                        }
                        _ => (State::Invalid, after),
                    }
                }
                (State::Value | State::FirstElement, _) => self.value(simd, rest),
                _ => (State::Invalid, after),
            };
        }
        self.state = state;
        Stop::Exhausted
    }

    /// Takes whole `"key":value,"` runs in one loop, which is nearly all of Nomad's output, and
    /// leaves anything else to the state machine. `rest` starts behind a key's opening quote.
    #[inline(always)]
    fn members<'a, S: Simd>(&mut self, simd: S, mut rest: &'a [u8]) -> (State, &'a [u8]) {
        let Some(&parent) = self.path.last() else {
            return (State::Invalid, rest);
        };
        loop {
            let split = quote_or_backslash(simd, rest).map(|length| rest.split_at(length));
            let Some((key, [b'"', b':', value @ ..])) = split else {
                self.key.clear();
                self.key.push(b'"');
                return (State::InKey, rest);
            };
            self.next = parent.child(key);
            match self.value(simd, value) {
                (State::AfterValue, [b',', b'"', after @ ..]) => rest = after,
                elsewhere => return elsewhere,
            }
        }
    }

    #[inline(always)]
    fn rest_of_key<'a, S: Simd>(&mut self, simd: S, rest: &'a [u8]) -> (State, &'a [u8]) {
        let length = self.skip.string(simd, rest);
        let (part, after) = rest.split_at(length.unwrap_or(rest.len()));
        self.key
            .extend(part.iter().take(MAX_KEY.saturating_sub(self.key.len())));
        if length.is_none() {
            return (State::InKey, after);
        }
        let key = serde_json::from_slice::<String>(&self.key).ok();
        self.next = key.and_then(|key| self.path.last()?.child(key.as_bytes()));
        (State::Colon, after)
    }

    #[inline(always)]
    fn comma(&mut self) -> State {
        match self.path.last() {
            Some(Node::Array(element)) => {
                self.next = Some(element);
                State::Value
            }
            Some(_) => State::Key,
            None => State::Invalid,
        }
    }

    /// Enters the value at the start of `rest` if the tree has a node for it, or else skips it.
    #[inline(always)]
    fn value<'a, S: Simd>(&mut self, simd: S, rest: &'a [u8]) -> (State, &'a [u8]) {
        let [first, after @ ..] = rest else {
            return (State::Value, rest);
        };
        let state = match first {
            b'"' => State::InString,
            b'-' | b'0'..=b'9' => State::InNumber,
            b'n' => State::InLiteral(b"ull"),
            b't' => State::InLiteral(b"rue"),
            b'f' => State::InLiteral(b"alse"),
            b'{' | b'[' => {
                if let Some(state) = self.enter(*first) {
                    return (state, after);
                }
                self.skip.enter_container();
                State::InContainer {
                    closer: if *first == b'{' { b'}' } else { b']' },
                }
            }
            b' ' | b'\n' | b'\r' | b'\t' => return (State::Value, after),
            _ => return (State::Invalid, after),
        };
        match self.next {
            Some(&Node::Capture(capture)) => {
                self.object.begin_value(capture);
                self.capturing = Some(capture);
            }
            Some(Node::Added) => self.object.has_member = true,
            _ => {}
        }
        self.rest_of_value(simd, state, rest, after)
    }

    #[inline(always)]
    fn enter(&mut self, bracket: u8) -> Option<State> {
        let node = self.next?;
        let state = match (node, bracket) {
            (Node::Array(element), b'[') => {
                self.next = Some(element);
                State::FirstElement
            }
            (Node::Target(target), b'{') => {
                self.object.begin(target);
                State::FirstKey
            }
            (Node::Object(_) | Node::Record(..), b'{') => State::FirstKey,
            _ => return None,
        };
        self.path.push(node);
        Some(state)
    }

    /// Skips through `rest`, which is the unscanned end of `value`.
    #[inline(always)]
    fn rest_of_value<'a, S: Simd>(
        &mut self,
        simd: S,
        state: State,
        value: &'a [u8],
        rest: &'a [u8],
    ) -> (State, &'a [u8]) {
        let mut unfinished = state;
        let mut valid = true;
        let length = match state {
            State::InString => self.skip.string(simd, rest),
            State::InContainer { closer } => {
                let length = self.skip.container(simd, rest);
                valid = length.is_none_or(|length| rest[..length].last() == Some(&closer));
                length
            }
            State::InLiteral(expected) => {
                let matched = expected
                    .iter()
                    .zip(rest)
                    .take_while(|(a, b)| a == b)
                    .count();
                valid = matched == expected.len().min(rest.len());
                unfinished = State::InLiteral(&expected[matched..]);
                (matched == expected.len()).then_some(matched)
            }
            _ => rest
                .iter()
                .position(|byte| !matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')),
        };
        if !valid {
            return (State::Invalid, rest);
        }
        let after = &rest[length.unwrap_or(rest.len())..];
        if let Some(capture) = self.capturing {
            self.object
                .extend_value(capture, &value[..value.len() - after.len()]);
        }
        if length.is_none() {
            return (unfinished, after);
        }
        self.capturing = None;
        (State::AfterValue, after)
    }
}
