//! The tower layer that logs and counts each request, once its answer has ended.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::Sleep;
use tower::{Layer, Service};
use tracing::{Level, Span};

use super::activity::OpenRequest;
use crate::{
    body::Body,
    error::{Error, with_causes},
    route::Route,
    telemetry::{METRICS, RouteKind},
    text::printable,
};

/// nginx's status for a caller who left before the answer.
const CALLER_LEFT: u16 = 499;

/// hyper drops its write buffer when a body fails. A failure is delayed by this long, so that the
/// bytes before it reach the caller.
const FLUSH_TIME: Duration = Duration::from_millis(20);

pub struct Call {
    pub request: Request<Body>,
    pub route: Route,
    pub peer: SocketAddr,
    pub open: OpenRequest,
}

pub struct ObserveLayer;

#[derive(Clone)]
pub struct Observe<S>(S);

impl<S> Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Observe<S> {
        Observe(inner)
    }
}

impl<S> Service<Call> for Observe<S>
where
    S: Service<(Request<Body>, Route, IpAddr), Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Observed>;
    type Error = S::Error;
    type Future = Observing<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(
        &mut self,
        Call {
            request,
            route,
            peer,
            open,
        }: Call,
    ) -> Self::Future {
        let span = tracing::debug_span!("request", id = fastrand::u32(..), method = %request.method(), path = %printable(request.uri().path()));
        let log = Box::new(RequestLog {
            kind: route.kind(),
            start: Instant::now(),
            method: request.method().clone(),
            path: request.uri().path().into(),
            peer,
            status: None,
            bytes: 0,
            problem: None,
            span,
            _open: open,
        });
        Observing {
            answer: Box::pin(self.0.call((request, route, peer.ip()))),
            log: Some(log),
        }
    }
}

pub struct Observing<F> {
    answer: Pin<Box<F>>,
    log: Option<Box<RequestLog>>,
}

impl<F: Future<Output = Result<Response<Body>, E>>, E> Future for Observing<F> {
    type Output = Result<Response<Observed>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let Self { answer, log } = &mut *self;
        let response = ready!({
            let _entered = log.as_ref().map(|log| log.span.enter());
            answer.as_mut().poll(cx)
        })?;
        let mut log = self.log.take();
        if let Some(log) = &mut log {
            log.status = Some(response.status());
            let error = if response.status().is_success() {
                None
            } else {
                response.extensions().get::<Error>()
            };
            log.problem = error
                .filter(|error| !error.is_callers_fault())
                .map(|error| with_causes(error));
        }
        Poll::Ready(Ok(response.map(|body| Observed {
            body,
            log,
            failure: None,
        })))
    }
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
    log: Option<Box<RequestLog>>,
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
        match (ready!(Pin::new(body).poll_frame(cx)), log) {
            (Some(Ok(frame)), Some(log)) => {
                log.bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
                Poll::Ready(Some(Ok(frame)))
            }
            (Some(Err(error)), Some(log)) => {
                log.problem = Some(format!("the answer was cut short: {}", with_causes(&error)));
                *failure = Some((error, Box::pin(tokio::time::sleep(FLUSH_TIME))));
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            (other, _) => Poll::Ready(other),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
