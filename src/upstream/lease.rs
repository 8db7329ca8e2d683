//! A permit and its connection, from the request's first byte to the answer's last.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use http::{Request, Response, header};
use hyper::body::Incoming;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    budget::{ConnectionPermit, Purpose},
    connection::{Connection, Spelling},
    pool::Pool,
};
use crate::{
    base::{
        error::Error,
        telemetry::{GaugeGuard, METRICS},
    },
    limit::CallerId,
    wire::{
        body::{self, Body},
        net::Transport,
        route::Download,
    },
};

/// How long an abandoned request may keep its permit. The long time is past Nomad's longest wait,
/// with its jitter.
const LONG_LINGER: Duration = Duration::from_secs(330);
const SHORT_LINGER: Duration = Duration::from_secs(10);

pub struct Lease {
    pub(super) pool: Arc<Pool>,
    /// `None` once Nomad no longer counts the connection.
    pub(super) permit: Option<ConnectionPermit>,
    pub(super) connection: Option<Box<Connection>>,
    /// Set for a download, whose answer must be read to its end before the connection is closed.
    pub(super) download: Option<Download>,
    awaits_answer: bool,
}

/// What a request asks of the connection that carries it.
#[derive(Clone, Copy)]
pub enum Delivery {
    /// It may change something, so it is never sent twice.
    Once,
    /// As `Once`, on a new connection that keeps the spelling of the answer's header names.
    Upgrade,
    /// It has no body and changes nothing, so it is sent again if its connection proves stale.
    Repeatable,
    /// As `Repeatable`, on a new connection that passes through this function first.
    OnNewConnection(fn(Transport) -> Transport),
    /// As `Repeatable`, and once it is sent, it is read to its end whether its caller stays or not.
    Download(Download),
}

impl Delivery {
    pub fn is_repeatable(self) -> bool {
        !matches!(self, Self::Once | Self::Upgrade)
    }
}

/// Why one upstream gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Unsent(io::Error),
    /// Nomad may have acted on the request.
    #[error(transparent)]
    Unanswered(io::Error),
    /// The caller's own body broke off.
    #[error(transparent)]
    BadRequest(hyper::Error),
}

impl Lease {
    pub(super) async fn take(
        pool: &Arc<Pool>,
        purpose: Purpose,
        caller: CallerId,
    ) -> Result<Self, Error> {
        Ok(Self::new(pool, pool.budget.take(purpose, caller).await?))
    }

    pub(super) fn new(pool: &Arc<Pool>, permit: ConnectionPermit) -> Self {
        Self {
            pool: pool.clone(),
            permit: Some(permit),
            connection: None,
            download: None,
            awaits_answer: false,
        }
    }

    /// Sends a request to this upstream. `request` is emptied only if it may not be sent again.
    ///
    /// `tried` lists the upstreams that have failed it. If that is given, it gives up as soon as
    /// another upstream is healthier than this one.
    pub(super) async fn send(
        mut self,
        request: &mut Request<Body>,
        delivery: Delivery,
        tried: Option<&[usize]>,
    ) -> Result<Response<(Incoming, Self)>, Failure> {
        let pool = &*self.pool;
        let is_repeatable = delivery.is_repeatable();
        self.connection = pool.take_idle();
        if matches!(delivery, Delivery::Upgrade | Delivery::OnNewConnection(_)) {
            // Closing the idle connection keeps the new one within the cap.
            self.connection = None;
        }
        // A write that has been sent must get its answer from this upstream.
        let tried_once_sent = if is_repeatable { tried } else { None };
        loop {
            let is_reused = self.connection.is_some();
            let connection = match &mut self.connection {
                Some(connection) => connection,
                none => {
                    let mut connecting = Box::pin(connect(pool, delivery));
                    let connected = unless_outranked(pool, tried, connecting.as_mut()).await;
                    none.insert(connected.flatten().map_err(Failure::Unsent)?)
                }
            };
            let has_host = request.headers().contains_key(header::HOST);
            self.awaits_answer = true;
            let result = {
                let exchanging =
                    pin!(connection.exchange(outgoing(request, is_repeatable, has_host, pool)));
                unless_outranked(pool, tried_once_sent, exchanging)
                    .await
                    .map_err(Failure::Unanswered)?
            };
            self.awaits_answer = false;

            let mut failure = match result {
                Ok(response) => return Ok(response.map(|body| (body, self))),
                Err(failure) => failure,
            };
            self.connection = None;
            let unsent = failure.take_message();
            let error = failure.into_error();
            match unsent {
                Some(mut unsent) if is_reused && !is_repeatable => {
                    if !has_host {
                        unsent.headers_mut().remove(header::HOST);
                    }
                    *request = unsent;
                }
                // The connection had gone stale.
                _ if is_reused && is_repeatable && !error.is_parse() => {}
                _ if error.is_user() => return Err(Failure::BadRequest(error)),
                _ => {
                    METRICS.upstream_failures.inc();
                    return Err(Failure::Unanswered(io::Error::other(error)));
                }
            }
        }
    }
}

async fn connect(pool: &Pool, delivery: Delivery) -> io::Result<Box<Connection>> {
    let transport = pool.connect().await?;
    match delivery {
        Delivery::Upgrade => Connection::over(transport, Spelling::AsSent).await,
        Delivery::OnNewConnection(wrap) => {
            Connection::over(wrap(transport), Spelling::TitleCase).await
        }
        _ => Connection::over(transport, Spelling::TitleCase).await,
    }
}

/// Ends the work once an upstream that has not been tried is healthier than this one. The work
/// comes pinned, because an `async fn` would store it twice in every request's future.
pub(super) fn unless_outranked<T>(
    pool: &Pool,
    tried: Option<&[usize]>,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = io::Result<T>> {
    let mut outranked = None;
    poll_fn(move |cx| match (work.as_mut().poll(cx), tried) {
        (Poll::Pending, Some(tried)) if pool.is_checked => {
            let watch = || {
                Box::pin(
                    pool.health
                        .outranked(pool.position, move |other| !tried.contains(&other)),
                )
            };
            outranked
                .get_or_insert_with(watch)
                .as_mut()
                .poll(cx)
                .map(|()| Err(io::Error::other("it is not well")))
        }
        (progress, _) => progress.map(Ok),
    })
}

fn outgoing(
    request: &mut Request<Body>,
    is_repeatable: bool,
    has_host: bool,
    pool: &Pool,
) -> Request<Body> {
    let mut outgoing = if is_repeatable {
        copy_head(request)
    } else {
        std::mem::take(request)
    };
    if !has_host {
        outgoing
            .headers_mut()
            .insert(header::HOST, pool.address.host_header());
    }
    if let Some(forward_proxy) = pool.dialer.plain_forward_proxy() {
        forward_proxy.address(&mut outgoing);
    }
    outgoing
}

pub(super) fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(body::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    // The spelling of header names travels here.
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(connection), Some(permit)) = (self.connection.take(), self.permit.take()) else {
            return;
        };
        if !self.awaits_answer {
            if connection.is_reusable() {
                self.pool.put_idle(connection);
            }
        } else if self.pool.budget.is_capped
            && let Some((transport, _)) = connection.into_transport()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(linger(transport, permit));
        }
    }
}

/// Nomad goes on counting an abandoned request until it has answered, so we do too. Closing our
/// half tells it that the caller has left, and the open half tells us when it is done.
async fn linger(mut transport: Transport, permit: ConnectionPermit) {
    let limit = if permit.is_long() {
        LONG_LINGER
    } else {
        SHORT_LINGER
    };
    let _abandoned = GaugeGuard::new(&METRICS.abandoned);
    let answered = async {
        transport.shutdown().await?;
        transport.read_u8().await
    };
    let _ = tokio::time::timeout(limit, answered).await;
    drop(transport);
}
