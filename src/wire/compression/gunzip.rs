//! Decompresses a body from Nomad as it streams.

use std::{io, time::Duration};

use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::wire::body::Body;

/// The most that one step inflates, whatever the ratio.
const STEP: usize = 128 << 10;
/// How much of a body is checked before its head is sent.
const TRIAL: usize = 16 << 10;
const TRIAL_STEPS: usize = 8;
/// A pause of this length ends the check early.
const TRIAL_PAUSE: Duration = Duration::from_millis(100);

struct Inflater {
    /// `None` between the members of a gzip file.
    member: Option<Decompress>,
    input: Bytes,
}

impl Inflater {
    fn new(input: Bytes) -> Self {
        Self {
            member: None,
            input,
        }
    }

    /// Empty when it needs more input.
    fn step(&mut self) -> io::Result<Bytes> {
        let mut output = Vec::with_capacity((self.input.len() * 64).clamp(4096, STEP));
        while output.is_empty() && (self.member.is_some() || !self.input.is_empty()) {
            let member = self.member.get_or_insert_with(|| Decompress::new_gzip(15));
            let before = member.total_in();
            let status = member.decompress_vec(&self.input, &mut output, FlushDecompress::None)?;
            self.input.advance((member.total_in() - before) as usize);
            if status != Status::StreamEnd {
                break;
            }
            self.member = None;
        }
        Ok(output.into())
    }

    fn end(&self) -> io::Result<()> {
        match self.member {
            Some(_) => Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the gzip data ends early",
            )),
            None => Ok(()),
        }
    }
}

pub fn inflate(source: Body) -> Body {
    let next = async |(mut source, mut inflater): (Body, Inflater)| loop {
        let output = inflater.step()?;
        if !output.is_empty() {
            return Ok(Some((Frame::data(output), (source, inflater))));
        }
        match source.frame().await {
            Some(frame) => inflater.input = frame?.into_data().unwrap_or_default(),
            None => return inflater.end().map(|()| None),
        }
    };
    Body::new(StreamBody::new(stream::try_unfold(
        (source, Inflater::new(Bytes::new())),
        next,
    )))
}

/// Returns the whole body, and whether its start is valid gzip. This has to be known before the
/// head is sent, because a bad body is passed through with Nomad's own `Content-Encoding`.
pub async fn check_start(mut source: Body) -> (Body, bool) {
    let mut start = Vec::new();
    let mut failure = None;
    let mut ended = false;
    while start.len() < TRIAL && !ended && failure.is_none() {
        match tokio::time::timeout(TRIAL_PAUSE, source.frame()).await {
            Ok(Some(Ok(frame))) => start.extend(frame.into_data().unwrap_or_default()),
            Ok(Some(Err(error))) => failure = Some(Err(error)),
            Ok(None) => ended = true,
            Err(_) if start.is_empty() => {}
            Err(_) => break,
        }
    }
    let start = Bytes::from(start);
    let mut inflater = Inflater::new(start.slice(..start.len().min(TRIAL)));
    let is_last = |step: &io::Result<Bytes>| step.as_ref().map_or(true, Bytes::is_empty);
    let trial = std::iter::repeat_with(|| inflater.step())
        .take(TRIAL_STEPS)
        .find(is_last);
    let is_valid = match trial {
        Some(Err(_)) => false,
        Some(Ok(_)) if ended => !start.is_empty() && inflater.end().is_ok(),
        _ => true,
    };
    let replay = stream::iter([Ok(Frame::data(start))].into_iter().chain(failure));
    let rest = stream::iter((!ended).then(|| BodyStream::new(source))).flatten();
    (Body::new(StreamBody::new(replay.chain(rest))), is_valid)
}
