//! One rule for a caller who stops in the middle of a body, and so holds memory or a connection to
//! Nomad: after a minute, the request ends.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};
use tower_http::timeout::TimeoutBody;

use crate::wire::body::Body;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);

tokio::task_local! {
    /// Since when the caller of this HTTP/2 stream has had something to take.
    static OFFERED: Cell<Option<Instant>>;
}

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
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep(STALL_TIMEOUT)));
        ready!(timer.as_mut().poll(cx));
        let cause = format!("the caller stalled for {STALL_TIMEOUT:?}");
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)))
    }
}

pub fn limit_upload(body: Incoming) -> Body {
    if body.is_end_stream() {
        return Body::default();
    }
    Body::new(TimeoutBody::new(STALL_TIMEOUT, body).map_err(io::Error::other))
}

/// Call it whenever a head or a piece of body is handed to hyper (true), or is waited for (false).
pub fn note_offer(is_offered: bool) {
    _ = OFFERED.try_with(|offered| offered.set(is_offered.then(Instant::now)));
}

/// Runs the streams of an HTTP/2 connection. One can stall while its socket flows, and hyper then
/// waits without polling the body. Ending the stream's task resets it.
#[derive(Clone)]
pub struct StreamExecutor;

impl<Stream: Future + Send + 'static> hyper::rt::Executor<Stream> for StreamExecutor {
    fn execute(&self, stream: Stream) {
        let stalled = async {
            let waited = || {
                OFFERED
                    .with(Cell::get)
                    .map_or(Duration::ZERO, |since| since.elapsed())
            };
            while waited() < STALL_TIMEOUT {
                sleep(STALL_TIMEOUT.saturating_sub(waited())).await;
            }
        };
        tokio::spawn(OFFERED.scope(Cell::new(None), async {
            tokio::select! {
                biased;
                _ = stream => {}
                () = stalled => {}
            }
        }));
    }
}
