//! Timeouts for a caller who stops in the middle of a body, and so holds a connection to Nomad.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::stream;
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use tokio::{sync::mpsc, time::Sleep};
use tower_http::timeout::TimeoutBody;

use crate::wire::body::{self, Body};

pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A timer that exists only while something is blocked.
#[derive(Default)]
pub struct StallTimer(Option<Pin<Box<Sleep>>>);

impl StallTimer {
    /// Passes `progress` on, or fails once it has been pending for too long.
    pub fn watch<T>(&mut self, cx: &mut Context, progress: Poll<T>) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.0 = None;
            return progress.map(Ok);
        }
        ready!(
            self.0
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(STALL_TIMEOUT)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err(stalled()))
    }
}

fn stalled() -> io::Error {
    io::Error::new(
        io::ErrorKind::TimedOut,
        format!("the caller stalled for {STALL_TIMEOUT:?}"),
    )
}

pub fn limit_upload(body: Incoming) -> Body {
    if body.is_end_stream() {
        return body::empty();
    }
    Body::new(TimeoutBody::new(STALL_TIMEOUT, body).map_err(io::Error::other))
}

/// Under HTTP/2 one stream can stall while its socket flows. Nobody polls the body then, so a
/// task of its own has to.
pub fn limit_http2_download(mut source: Body) -> Body {
    if source.is_end_stream() {
        return source;
    }
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        loop {
            let frame = tokio::select! {
                frame = source.frame() => frame,
                () = sender.closed() => return,
            };
            let is_last = !matches!(frame, Some(Ok(_)));
            if sender.send_timeout(frame, STALL_TIMEOUT).await.is_err() || is_last {
                return;
            }
        }
    });
    Body::new(StreamBody::new(stream::unfold(
        receiver,
        |mut receiver| async {
            let frame = receiver
                .recv()
                .await
                .unwrap_or_else(|| Some(Err(stalled())))?;
            Some((frame, receiver))
        },
    )))
}
