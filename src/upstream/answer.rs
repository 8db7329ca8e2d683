//! The body of Nomad's answer, which holds its connection until it has been read or dropped.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;

use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;

use super::{
    abandoned,
    budget::{Permit, Use},
    lease::Lease,
    pool::Pool,
};
use crate::{base::telemetry::METRICS, wire::net::Transport};

/// An answer up to this size fits into the buffers towards its caller.
const SMALL: u64 = 64 << 10;
/// When no long connection is free, we read this far and this long. An answer that ends by then
/// needs none.
const READ_AHEAD: usize = 256 << 10;
const READ_AHEAD_TIME: Duration = Duration::from_secs(1);

type Item = io::Result<Frame<Bytes>>;

pub struct Answer {
    /// `None` only once a download has been handed on.
    body: Option<Incoming>,
    /// `None` once the body has ended.
    lease: Option<Lease>,
    ahead: VecDeque<Item>,
}

/// What a discarded body amounted to.
pub struct Discarded {
    pub bytes: u64,
    /// The body's last bytes, where gzip keeps the size before compression.
    pub last_four: [u8; 4],
}

impl Answer {
    pub(super) fn new(body: Incoming, lease: Lease) -> Self {
        Self {
            body: Some(body),
            lease: Some(lease),
            ahead: VecDeque::new(),
        }
    }

    /// How long Nomad has had the request. Zero once the body has been read.
    pub fn age(&self) -> Duration {
        self.lease
            .as_ref()
            .map_or(Duration::ZERO, |lease| lease.since.elapsed())
    }

    pub fn is_small(&self) -> bool {
        self.size_hint().upper().is_some_and(|size| size <= SMALL)
    }

    /// Returns whether its connection now counts as long.
    pub fn try_make_long(&mut self, usage: Use) -> bool {
        let permit = self.lease.as_mut().and_then(|lease| lease.permit.as_mut());
        permit.is_none_or(|permit| permit.claim().usage.is_long() || permit.try_change(usage))
    }

    /// Sees to it that a slow reader keeps no short request waiting: the answer is small, gets a long
    /// connection, or is read to its end. Returns whether that worked.
    pub async fn leave_short_connection(&mut self) -> bool {
        if self.is_small() || self.try_make_long(Use::Transfer) {
            return true;
        }
        self.read_ahead().await;
        self.try_make_long(Use::Transfer)
    }

    /// The start of the body, which stays in it.
    pub(super) async fn peek(&mut self) -> Vec<u8> {
        self.read_ahead().await;
        let pieces = self.ahead.iter().flatten().filter_map(Frame::data_ref);
        pieces.flat_map(|piece| piece.iter().copied()).collect()
    }

    /// With its upstream. The answer then no longer counts against the budget.
    pub fn take_permit(&mut self) -> Option<(Arc<Pool>, Permit)> {
        let lease = self.lease.as_mut()?;
        Some((lease.pool.clone(), lease.permit.take()?))
    }

    /// Reads without waiting for the caller.
    async fn read_ahead(&mut self) {
        let reading = async {
            let mut bytes = 0;
            while bytes <= READ_AHEAD
                && let Some(item) = poll_fn(|cx| self.poll_nomad(cx)).await
            {
                bytes += item
                    .iter()
                    .filter_map(Frame::data_ref)
                    .map(Bytes::len)
                    .sum::<usize>();
                self.ahead.push_back(item);
            }
        };
        _ = Box::pin(tokio::time::timeout(READ_AHEAD_TIME, reading)).await;
    }

    /// Reads past the body, so that its connection can be used again.
    pub async fn discard(mut self) -> io::Result<Discarded> {
        let mut discarded = Discarded {
            bytes: 0,
            last_four: [0; 4],
        };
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
    pub fn into_tunnel(mut self) -> Option<(Transport, Bytes)> {
        self.lease.take()?.connection.take()?.into_transport()
    }

    fn poll_nomad(&mut self, cx: &mut Context) -> Poll<Option<Item>> {
        let (
            Some(body),
            Some(Lease {
                connection: Some(connection),
                ..
            }),
        ) = (&mut self.body, &mut self.lease)
        else {
            return Poll::Ready(None);
        };
        if !connection.is_reusable() {
            connection.drive(cx);
        }
        let item = ready!(Pin::new(&mut *body).poll_frame(cx));
        if body.is_end_stream() || !matches!(item, Some(Ok(_))) {
            if !connection.is_reusable() {
                connection.drive(cx);
            }
            self.lease = None;
        }
        if matches!(item, Some(Err(_))) {
            METRICS.upstream_failures.inc();
        }
        Poll::Ready(item.map(|item| item.map_err(io::Error::other)))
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
        self.ahead.is_empty() && self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            Some(body) if self.ahead.is_empty() => body.size_hint(),
            _ => SizeHint::default(),
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let Some(lease) = &mut self.lease else { return };
        let Some(download) = lease.download.take() else {
            return;
        };
        // There is no runtime left when the process ends.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let tasks = lease.pool.tasks.clone();
            let rest = Self {
                body: self.body.take(),
                lease: self.lease.take(),
                ahead: VecDeque::new(),
            };
            tasks.spawn_on(abandoned::read_to_the_end(rest, download), &runtime);
        }
    }
}
