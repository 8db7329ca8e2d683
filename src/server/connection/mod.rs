//! Serves one accepted connection, from its TLS handshake to its drain.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    activity::{Activity, HEAD_TIMEOUT, Overdue},
    handler::Call,
    observe::{observe, observe_refusal},
    socket::Socket,
    stall::{self, StreamExecutor},
};
use crate::wire::{body::Body, net::Transport};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a drain waits for a new connection's first request. Callers retry when a reused
/// connection closes, but report a failure when a new one does.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(5);
/// Limits a request's head, and how far we run ahead of a slow reader.
const MAX_BUFFER: usize = 256 << 10;

const MAX_STREAMS: u32 = 200;
/// How much of a body HTTP/2 buffers, each way.
pub const STREAM_WINDOW: u32 = 64 << 10;

pub fn serve<Answering: Future<Output = Response<Body>> + Send + 'static>(
    stream: Transport,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    activity: Arc<Activity>,
    handle: impl Fn(Call) -> Answering + Clone + Send + 'static,
    draining: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let Some(socket) = Box::pin(open(stream, tls, &activity, &draining)).await else {
            return;
        };

        let is_http2 = socket.is_http2;
        let requests = activity.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let call = Call::new(request.map(stall::limit_upload), peer);
            observe(call, requests.open_request(), handle.clone()).map(Ok::<_, Infallible>)
        });
        let socket = TokioIo::new(socket);
        if is_http2 {
            let mut builder = http2::Builder::new(StreamExecutor);
            builder
                .auto_date_header(false)
                .max_header_list_size(MAX_BUFFER as u32)
                .max_concurrent_streams(MAX_STREAMS)
                // A browser cancels all its requests at once when it leaves a page.
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .initial_stream_window_size(STREAM_WINDOW)
                // An upload that waits holds its part of this, and must starve no other.
                .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
                .max_send_buf_size(STREAM_WINDOW as usize);
            let mut connection = Box::pin(builder.serve_connection(socket, service));
            supervise(
                connection.as_mut(),
                |connection| connection.graceful_shutdown(),
                &activity,
                draining,
            )
            .await;
        } else {
            let mut builder = http1::Builder::new();
            builder
                .auto_date_header(false)
                .preserve_header_case(true)
                .title_case_headers(true)
                .max_buf_size(MAX_BUFFER);
            let mut connection =
                Box::pin(builder.serve_connection(socket, service).with_upgrades());
            let outcome = supervise(
                connection.as_mut(),
                |connection| connection.graceful_shutdown(),
                &activity,
                draining,
            )
            .await;
            activity.is_tunnel.store(true, Relaxed);
            if let Some(Err(error)) = outcome
                && error.is_parse()
            {
                observe_refusal(&error, peer);
            }
        }
    })
}

async fn open(
    mut stream: Transport,
    tls: Option<TlsAcceptor>,
    activity: &Arc<Activity>,
    draining: &CancellationToken,
) -> Option<Socket> {
    let opening = async {
        if let Some(tls) = tls {
            let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?;
            stream = Box::new(
                handshake
                    .inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))
                    .ok()?,
            );
        }
        timeout(HEAD_TIMEOUT, Socket::open(stream, activity.clone()))
            .await
            .ok()?
            .ok()
    };
    tokio::select! {
        biased;
        socket = opening => socket,
        _ = activity.crowded_out() => None,
        () = async { draining.cancelled().await; tokio::time::sleep(FIRST_REQUEST_GRACE).await } => None,
    }
}

/// Runs a connection to its end, asking it to close when it is idle or we are draining.
async fn supervise<C: Future>(
    mut connection: Pin<&mut C>,
    close: impl Fn(Pin<&mut C>),
    activity: &Activity,
    draining: CancellationToken,
) -> Option<C::Output> {
    let watchdog = async {
        let overdue = draining.run_until_cancelled(activity.overdue()).await;
        if overdue.is_none() {
            _ = timeout(FIRST_REQUEST_GRACE, activity.first_request()).await;
        }
        overdue
    };
    tokio::select! {
        biased;
        outcome = &mut connection => return Some(outcome),
        overdue = watchdog => if overdue == Some(Overdue::Head) {
            return None;
        },
    }
    close(connection.as_mut());
    tokio::select! {
        outcome = connection => Some(outcome),
        _ = activity.overdue() => None,
    }
}

#[cfg(test)]
mod tests;
