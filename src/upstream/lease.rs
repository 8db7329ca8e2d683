//! A slot and its connection, from the request's first byte to the answer's last.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::{body::Incoming, client::conn::TrySendError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    budget::Slot,
    connection::Connection,
    pool::Pool,
    transport::{self, Transport},
};
use crate::{
    body::Body,
    error::Error,
    telemetry::{Class, METRICS},
};

/// How long an abandoned request may keep its slot: past Nomad's longest wait, with its jitter.
const LONG_LINGER: Duration = Duration::from_secs(330);
const SHORT_LINGER: Duration = Duration::from_secs(10);

pub struct Lease {
    pub(super) pool: Arc<Pool>,
    pub(super) class: Class,
    /// `None` only while it is being dropped.
    slot: Option<Slot>,
    connection: Option<Box<Connection>>,
    awaits_answer: bool,
}

impl Lease {
    pub(super) async fn take(pool: &Arc<Pool>, class: Class) -> Result<Self, Error> {
        let slot = pool.slot(class).await?;
        Ok(Self { pool: pool.clone(), class, slot: Some(slot), connection: None, awaits_answer: false })
    }

    /// Whether blocking queries should be sliced.
    pub fn is_scarce(&self) -> bool {
        self.slot.as_ref().is_some_and(Slot::is_scarce)
    }

    /// Finds a connection that has been used before: its own, or an idle one.
    pub(super) fn reuse(&mut self) -> bool {
        let own = self.connection.take().and_then(|mut own| own.is_reusable().then_some(own));
        self.connection = own.or_else(|| self.pool.take_idle());
        self.connection.is_some()
    }

    /// Opens a connection in place of the one that [`Lease::reuse`] found, if any.
    pub(super) async fn connect(&mut self, mend_version: bool) -> io::Result<()> {
        self.connection = None;
        let transport = self.pool.connect().await?;
        let transport = if mend_version { transport::mend_version(transport) } else { transport };
        self.connection = Some(Connection::over(transport).await?);
        Ok(())
    }

    /// `None` without a connection.
    pub(super) async fn exchange(
        &mut self,
        request: &mut Request<Body>,
    ) -> Option<Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        let connection = self.connection.as_mut()?;
        self.awaits_answer = true;
        let result = connection.exchange(request).await;
        self.awaits_answer = false;
        Some(result)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(mut connection), Some(slot)) = (self.connection.take(), self.slot.take()) else { return };
        if !self.awaits_answer {
            if connection.is_reusable() {
                self.pool.put_idle(connection);
            }
        } else if slot.is_capped()
            && let Some((transport, _)) = connection.into_transport()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(linger(transport, slot));
        }
    }
}

/// Nomad goes on counting an abandoned request until it has answered, so we do too. Closing our
/// half tells it that the caller has left, and the open half tells us when it is done.
async fn linger(mut transport: Transport, slot: Slot) {
    let limit = if slot.class == Class::Long { LONG_LINGER } else { SHORT_LINGER };
    METRICS.abandoned.inc();
    let answered = async {
        transport.shutdown().await?;
        transport.read_u8().await
    };
    let _ = tokio::time::timeout(limit, answered).await;
    drop(transport);
    METRICS.abandoned.dec();
}

/// The body of an answer. Dropping it frees the slot, and closes the connection if it was not read.
pub struct Answer {
    body: Incoming,
    lease: Lease,
}

impl Answer {
    pub(super) fn new(body: Incoming, lease: Lease) -> Self {
        Self { body, lease }
    }

    /// Reads past the body, and keeps the slot for another request.
    pub async fn discard(mut self) -> Lease {
        while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut self).poll_frame(cx)).await {}
        self.lease
    }

    /// After a 101: the raw stream, what was already read from it, and the lease to hold meanwhile.
    pub fn into_tunnel(mut self) -> Option<(Transport, Bytes, Lease)> {
        let (transport, early) = self.lease.connection.take()?.into_transport()?;
        Some((transport, early, self.lease))
    }
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        // Only driving the connection can produce a frame, so that alone needs to wake us.
        let asleep = &mut Context::from_waker(Waker::noop());
        let mut polled = Pin::new(&mut self.body).poll_frame(asleep);
        if polled.is_pending()
            && let Some(connection) = &mut self.lease.connection
        {
            connection.drive(cx);
            polled = Pin::new(&mut self.body).poll_frame(asleep);
        }
        Poll::Ready(ready!(polled).map(|frame| {
            frame.map_err(|error| {
                METRICS.upstream_failures.inc();
                io::Error::other(error)
            })
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
