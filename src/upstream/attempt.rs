//! Sends a request once, on one connection to one upstream.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body::Body as _;

use super::{answer::Answer, budget::Permit, connection::Connection, lease::Lease, pool::Pool};
use crate::{
    base::{error::Error, telemetry::METRICS},
    wire::{
        body::{self, Body},
        net::Transport,
        route::Download,
    },
};

/// The body of the 429 with which Nomad turns a connection away.
const TOO_MANY_CONNECTIONS: &[u8] =
    b"Your IP is issuing too many concurrent connections, please rate limit your calls\n";

/// What a request asks of the connection that carries it.
#[derive(Clone)]
pub enum Delivery {
    /// It may change something, so it is never sent twice.
    Once,
    /// It changes nothing, so it may be sent again, with this body.
    Repeatable(Bytes),
    /// A repeatable one, on a new connection that passes through this function first.
    OnNewConnection(fn(Transport) -> Transport),
    /// A repeatable one that is read to its end once it is sent, whether its caller stays or not.
    Download(Download),
}

impl Delivery {
    pub const READ: Self = Self::Repeatable(Bytes::new());

    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Once)
    }
}

/// Why an attempt gave no answer.
#[derive(Debug)]
pub enum Failure {
    /// The idle connection had closed. Nomad has not acted on the request.
    Stale,
    /// Nomad counts more connections than we do. It has not acted on the request.
    Refused,
    Unsent(io::Error),
    /// Nomad may have acted on the request.
    Unanswered(io::Error),
    /// No other upstream would do better.
    Final(Error),
}

/// `request` is emptied only if it may not be sent again. `is_sent` is set once Nomad may have it.
pub async fn send(
    mut lease: Lease,
    request: &mut Request<Body>,
    delivery: &Delivery,
    is_sent: &AtomicBool,
) -> Result<Response<Answer>, Failure> {
    let pool = &*lease.pool;
    let is_repeatable = delivery.is_repeatable();
    // Closing an idle connection keeps a new one within the cap.
    let needs_new = matches!(delivery, Delivery::OnNewConnection(_));
    let idle = pool.take_idle().filter(|_| !needs_new);
    let is_new = idle.is_none();

    let connection = lease.connection.insert(match idle {
        Some(connection) => connection,
        None => match Box::pin(connect(pool, delivery)).await {
            Ok(connection) => connection,
            Err(error) if pool.is_refusing() && was_closed(&error) => {
                return Err(refuse(pool, lease.permit.take()));
            }
            Err(error) => return Err(Failure::Unsent(error)),
        },
    });

    let has_host = request.headers().contains_key(header::HOST);
    lease.awaits_answer = true;
    is_sent.store(true, Relaxed);
    let result = connection
        .exchange(outgoing(request, delivery, has_host, pool))
        .await;
    lease.awaits_answer = false;

    let mut failure = match result {
        Ok(response) => {
            return unless_refused(response.map(|body| Answer::new(body, lease)), is_repeatable)
                .await;
        }
        Err(failure) => failure,
    };
    let unread = lease
        .connection
        .take()
        .and_then(|connection| connection.into_transport());
    let mut may_repeat = is_repeatable;
    if let Some(mut unsent) = failure.take_message().filter(|_| !is_repeatable) {
        if !has_host {
            unsent.headers_mut().remove(header::HOST);
        }
        *request = unsent;
        may_repeat = true;
    }
    let error = failure.into_error();
    if may_repeat && !error.is_parse() {
        if !is_new {
            return Err(Failure::Stale);
        }
        if unread.is_some_and(|(_, text)| text.ends_with(TOO_MANY_CONNECTIONS)) {
            pool.note_refusal();
        }
        if pool.is_refusing() {
            return Err(refuse(pool, lease.permit.take()));
        }
    }
    if error.is_user() {
        return Err(Failure::Final(Error::broken_request(&error)));
    }
    METRICS.upstream_failures.inc();
    Err(Failure::Unanswered(io::Error::other(error)))
}

fn was_closed(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

fn refuse(pool: &Pool, permit: Option<Permit>) -> Failure {
    pool.park(permit);
    Failure::Refused
}

/// Any other 429 is a gateway's, and passes. So does Nomad's where a write has been sent.
async fn unless_refused(
    mut response: Response<Answer>,
    is_repeatable: bool,
) -> Result<Response<Answer>, Failure> {
    let has_its_size =
        response.body().size_hint().exact() == Some(TOO_MANY_CONNECTIONS.len() as u64);
    if response.status() == StatusCode::TOO_MANY_REQUESTS && has_its_size {
        let answer = response.body_mut();
        // Reading the body to its end would free the permit for the next in the queue.
        let held = answer.take_permit();
        if answer.peek().await == TOO_MANY_CONNECTIONS
            && let Some((pool, permit)) = held
        {
            pool.note_refusal();
            pool.park(Some(permit));
            if is_repeatable {
                return Err(Failure::Refused);
            }
        }
    }
    Ok(response)
}

async fn connect(pool: &Pool, delivery: &Delivery) -> io::Result<Box<Connection>> {
    let mut transport = pool.connect().await?;
    if let Delivery::OnNewConnection(wrap) = delivery {
        transport = wrap(transport);
    }
    Connection::over(transport).await
}

fn outgoing(
    request: &mut Request<Body>,
    delivery: &Delivery,
    has_host: bool,
    pool: &Pool,
) -> Request<Body> {
    let mut outgoing = match delivery {
        Delivery::Once => std::mem::take(request),
        Delivery::Repeatable(body) if !body.is_empty() => {
            copy_head(request).map(|_| body::full(body.clone()))
        }
        _ => copy_head(request),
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

pub fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(Body::default());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    // The spelling of header names travels here.
    *copy.extensions_mut() = request.extensions().clone();
    copy
}
