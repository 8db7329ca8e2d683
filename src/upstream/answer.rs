//! The body of Nomad's answer, which holds its connection until it has been read or dropped.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;

use super::{budget::Class, lease::Lease};
use crate::{net::Transport, telemetry::METRICS};

type Item = io::Result<Frame<Bytes>>;

pub struct Answer {
    body: Incoming,
    /// `None` once the body has ended.
    lease: Option<Lease>,
    ahead: VecDeque<Item>,
}

/// What a discarded body amounted to.
pub struct Discarded {
    pub bytes: u64,
    /// Where gzip keeps the size before compression.
    pub last_four: [u8; 4],
}

impl Answer {
    pub(super) fn new(body: Incoming, lease: Lease) -> Self {
        Self { body, lease: Some(lease), ahead: VecDeque::new() }
    }

    /// Whether its connection now counts as long, so that a slow reader keeps no short request waiting.
    pub fn extend(&mut self, class: Class) -> bool {
        self.lease.as_mut().and_then(|lease| lease.slot.as_mut()).is_none_or(|slot| slot.extend(class))
    }

    /// For a connection that Nomad has stopped counting.
    pub fn leave_budget(&mut self) {
        self.lease.iter_mut().for_each(|lease| lease.slot = None);
    }

    /// For a body that goes on unread. One that is scanned or inflated would only take more memory.
    pub fn allow_large_reads(&self) {
        if let Some(connection) = self.lease.as_ref().and_then(|lease| lease.connection.as_ref()) {
            connection.large_reads.grant(self.body.size_hint().exact().is_some());
        }
    }

    /// Reads without waiting for the caller. Returns whether the body ended within the limit.
    pub async fn read_ahead(&mut self, limit: usize) -> bool {
        let mut bytes = 0;
        while bytes <= limit
            && let Some(item) = poll_fn(|cx| self.poll_nomad(cx)).await
        {
            bytes += item.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
            self.ahead.push_back(item);
        }
        self.lease.is_none()
    }

    /// Reads past the body, so that its connection can be used again.
    pub async fn discard(mut self) -> io::Result<Discarded> {
        let mut discarded = Discarded { bytes: 0, last_four: [0; 4] };
        while let Some(frame) = poll_fn(|cx| self.poll_nomad(cx)).await {
            let data = frame?.into_data().unwrap_or_default();
            discarded.bytes += data.len() as u64;
            for &byte in &data[data.len().saturating_sub(4)..] {
                discarded.last_four.rotate_left(1);
                discarded.last_four[3] = byte;
            }
        }
        Ok(discarded)
    }

    /// After a 101: the raw stream, and what was already read from it. Nomad doesn't count it.
    pub fn into_tunnel(self) -> Option<(Transport, Bytes)> {
        self.lease?.connection.take()?.into_transport()
    }

    fn poll_nomad(&mut self, cx: &mut Context) -> Poll<Option<Item>> {
        let Some(connection) = self.lease.as_mut().and_then(|lease| lease.connection.as_mut()) else {
            return Poll::Ready(None);
        };
        if !connection.is_reusable() {
            connection.drive(cx);
        }
        let item = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if self.body.is_end_stream() || !matches!(item, Some(Ok(_))) {
            if !connection.is_reusable() {
                connection.drive(cx);
            }
            self.lease = None;
        }
        Poll::Ready(
            item.map(|item| item.inspect_err(|_| _ = METRICS.upstream_failures.inc()).map_err(io::Error::other)),
        )
    }
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Item>> {
        match self.ahead.pop_front() {
            Some(item) => Poll::Ready(Some(item)),
            None => self.poll_nomad(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.ahead.is_empty() { self.body.size_hint() } else { SizeHint::default() }
    }
}
