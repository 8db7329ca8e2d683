//! Logs and counts each request, once its answer has ended.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::Sleep;

use tracing::{Instrument, Level, Span};

use super::{activity::OpenRequest, handler::Call, stall::note_offer};
use crate::{
    base::{
        error::{Error, with_causes},
        telemetry::{METRICS, RouteKind},
        text::printable,
    },
    wire::body::Body,
};

/// nginx's status for a caller who left before the answer.
const CALLER_LEFT: u16 = 499;

/// hyper drops its write buffer when a body fails. A failure is delayed by this long, so that the
/// bytes before it reach the caller.
const FLUSH_TIME: Duration = Duration::from_millis(20);

/// Gets the call's answer from `handle`.
pub fn observe<Answering: Future<Output = Response<Body>>>(
    call: Call,
    open: OpenRequest,
    handle: impl FnOnce(Call) -> Answering,
) -> impl Future<Output = Response<Observed>> {
    let method = call.request.method();
    let path = call.request.uri().path();
    let mut log = Box::new(RequestLog {
        kind: call.route.kind(call.enriched.is_some()),
        start: Instant::now(),
        method: method.clone(),
        path: path.into(),
        peer: call.peer,
        status: None,
        bytes: 0,
        problem: None,
        span: tracing::debug_span!("request", id = fastrand::u32(..), %method, path = %printable(path)),
        _open: open,
    });
    let answering = Box::pin(handle(call).instrument(log.span.clone()));
    async move {
        let response = answering.await;
        note_offer(true);
        log.status = Some(response.status());
        let error = response.extensions().get::<Error>();
        if matches!(error, Some(Error::Full | Error::TooManyStreams(_))) {
            METRICS.watchers_refused.inc();
        }
        log.problem = error
            .filter(|error| !error.is_callers_fault())
            .map(Error::to_string);
        response.map(|body| Observed {
            body,
            log,
            failure: None,
        })
    }
}

/// For a request whose head hyper has refused by itself.
pub fn observe_refusal(error: &hyper::Error, peer: SocketAddr) {
    let status = match (
        error.is_parse_too_large(),
        error.to_string().contains("URI"),
    ) {
        (true, true) => 414,
        (true, false) => 431,
        (false, _) => 400,
    };
    METRICS.finished(RouteKind::Own, status, Duration::ZERO);
    tracing::info!(status, kind = %RouteKind::Own, %peer, %error, "request");
}

/// Written out when it is dropped, so that a request is recorded however it ends.
struct RequestLog {
    kind: RouteKind,
    start: Instant,
    method: Method,
    /// Without the query, which may hold a secret.
    path: Box<str>,
    peer: SocketAddr,
    status: Option<StatusCode>,
    bytes: u64,
    problem: Option<String>,
    /// At debug level, it shows which request a lookup or a turn serves.
    span: Span,
    _open: OpenRequest,
}

impl Drop for RequestLog {
    fn drop(&mut self) {
        let elapsed = self.start.elapsed();
        let status = self.status.map_or(CALLER_LEFT, |status| status.as_u16());
        METRICS.finished(self.kind, status, elapsed);
        macro_rules! log {
            ($level:expr) => {
                tracing::event!(
                    parent: &self.span,
                    $level,
                    method = %self.method,
                    path = %printable(&self.path),
                    status,
                    ms = elapsed.as_micros() as f64 / 1000.0,
                    bytes = self.bytes,
                    kind = %self.kind,
                    peer = %self.peer,
                    error = self.problem.as_deref(),
                    "request"
                )
            };
        }
        if self.problem.is_some() {
            log!(Level::WARN)
        } else {
            log!(Level::INFO)
        }
    }
}

pub struct Observed {
    body: Body,
    log: Box<RequestLog>,
    failure: Option<(io::Error, Pin<Box<Sleep>>)>,
}

impl HttpBody for Observed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, log, failure } = self.get_mut();
        if let Some((_, pause)) = failure {
            ready!(pause.as_mut().poll(cx));
            return Poll::Ready(failure.take().map(|(error, _)| Err(error)));
        }
        let polled = Pin::new(body).poll_frame(cx);
        note_offer(polled.is_ready());
        match ready!(polled) {
            Some(Ok(frame)) => {
                log.bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
                Poll::Ready(Some(Ok(frame)))
            }
            Some(Err(error)) => {
                log.problem = Some(format!("the answer was cut short: {}", with_causes(&error)));
                *failure = Some((error, Box::pin(tokio::time::sleep(FLUSH_TIME))));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
