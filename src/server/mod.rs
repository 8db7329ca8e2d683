//! Accepts connections until a signal ends it, and hands each request to its owner.

mod activity;
mod admission;
mod connection;
mod handler;
mod observe;
mod openapi;
mod own_routes;
mod socket;
mod stall;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

pub use self::tls::ListenerTls;
use self::{activity::Activity, handler::Handler};
use crate::{
    base::telemetry::METRICS,
    field::lookup::Lookups,
    limit::memory::{self, Memory, Permit, Use},
    proxy::{self, Proxy},
    upstream::{self, Upstreams},
    wire::net,
};

/// Room for a burst of new callers. The kernel may allow less.
const BACKLOG: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const CACHE_SWEEP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub status_listen: Option<SocketAddr>,
    pub tls: Option<ListenerTls>,
    pub guard_volume_delete: bool,
    pub drain_timeout: Duration,
    /// `None` leaves it to the container.
    pub memory_limit: Option<usize>,
}

/// Returns once it has drained, or with the reason why it cannot start.
pub async fn serve(
    settings: Settings,
    proxy: proxy::Settings,
    upstream: upstream::Settings,
) -> Result<(), String> {
    let addresses: Vec<String> = upstream.addresses.iter().map(ToString::to_string).collect();
    let limit = memory_limit(&settings);
    let memory = Memory::new(limit, max_files(), settings.tls.is_some());
    let upstreams = Upstreams::new(upstream, memory.clone())?;
    let mut tls = settings.tls.as_ref().map(ListenerTls::load).transpose()?;
    let listen_for = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let mut hangup = listen_for(SignalKind::hangup())?;
    let bind =
        |address| listen(address).map_err(|error| format!("cannot listen on {address}: {error}"));
    let (listener, address) = bind(settings.listen)?;
    let status_listener = settings.status_listen.map(bind).transpose()?;

    let tasks = upstreams.tasks.clone();
    let proxy = Proxy::new(proxy, upstreams.clone());
    let draining = proxy.draining.clone();
    tokio::spawn(upstreams.clone().run_maintenance());
    tokio::spawn(memory::release_free_memory(limit));
    tokio::spawn(sweep_cache(proxy.lookups.clone()));
    let handler = Arc::new(Handler {
        settings: settings.clone(),
        proxy,
    });

    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!(listen = %format_args!("{scheme}://{address}"), upstream = %addresses.join(","), "listening");
    let crowding = Arc::new(Notify::new());
    let serve = |(stream, peer): (TcpStream, SocketAddr),
                 tls: &Option<TlsAcceptor>,
                 permit,
                 is_status_port| {
        // It fails only for a caller who has already gone, which the first read shows.
        let _ = net::tune(&stream);
        let activity = Arc::new(Activity::new(permit, crowding.clone()));
        let handler = handler.clone();
        let handle = move |call| handler.clone().handle(call, is_status_port);
        tasks.spawn(connection::serve(
            Box::new(stream),
            peer,
            tls.clone(),
            activity,
            handle,
            draining.clone(),
        ));
    };
    loop {
        let next = async |listener| {
            (
                Some(make_room(&memory, &crowding).await),
                accept(listener).await,
            )
        };
        let status =
            OptionFuture::from(status_listener.as_ref().map(|(listener, _)| next(listener)));
        tokio::select! {
            (permit, accepted) = next(&listener) => serve(accepted, &tls, permit, false),
            Some((permit, accepted)) = status => serve(accepted, &None, permit, true),
            _ = hangup.recv() => reload(&settings, &mut tls, &upstreams),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }

    drop(status_listener);
    backlog(listener)
        .into_iter()
        .for_each(|accepted| serve(accepted, &tls, None, false));
    tracing::info!(connections = tasks.len(), "draining");
    draining.cancel();
    tasks.close();
    tokio::select! {
        () = tasks.wait() => {}
        () = tokio::time::sleep(settings.drain_timeout) => tracing::info!(connections = tasks.len(), "closing what is left"),
        // Someone at a terminal has pressed Ctrl-C again.
        _ = interrupt.recv() => {}
    }
    Ok(())
}

fn memory_limit(settings: &Settings) -> usize {
    let limit = settings
        .memory_limit
        .or_else(memory::container_limit)
        .unwrap_or(usize::MAX);
    if limit < memory::MIN_LIMIT {
        tracing::warn!(
            megabytes = limit >> 20,
            "the memory limit is below {} MB, so load may exceed it",
            memory::MIN_LIMIT >> 20
        );
    } else if limit < usize::MAX {
        tracing::info!(
            megabytes = limit >> 20,
            "fitting the budget to the memory limit"
        );
    }
    limit
}

/// Raises the limit first, because the usual soft one is 1,024.
fn max_files() -> usize {
    let limit = rlimit::increase_nofile_limit(u64::MAX)
        .inspect_err(|error| tracing::warn!(%error, "cannot raise the limit on open files"));
    limit.map_or(1024, |limit| limit.try_into().unwrap_or(usize::MAX))
}

/// Waits for the memory of one more connection, and has idle ones closed meanwhile. New callers wait
/// in the kernel's backlog.
async fn make_room(memory: &Memory, crowding: &Notify) -> Permit {
    loop {
        // Nobody knows yet whose it is, so it has no share.
        if let Ok(permit) =
            memory
                .limiter
                .try_take(Use::Connection, fastrand::u64(..), memory.per_connection)
        {
            return permit;
        }
        crowding.notify_waiters();
        tokio::time::sleep(ACCEPT_RETRY).await;
    }
}

fn listen(address: SocketAddr) -> std::io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

/// Tries again after any error, such as running out of file descriptors.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => {
                if !has_warned {
                    has_warned = true;
                    tracing::warn!(%error, "cannot accept connections; trying again");
                }
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

/// Closes the listener, and returns the connections in its backlog. Their callers have already
/// connected, so they are served too.
fn backlog(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else {
        return Vec::new();
    };
    let waiting = std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize);
    waiting
        .filter_map(|(stream, peer)| {
            stream.set_nonblocking(true).ok()?;
            Some((TcpStream::from_std(stream).ok()?, peer))
        })
        .collect()
}

/// Each side keeps its old certificates if its new ones are bad. Open connections keep theirs.
fn reload(settings: &Settings, tls: &mut Option<TlsAcceptor>, upstreams: &Upstreams) {
    let listener = settings
        .tls
        .as_ref()
        .map(ListenerTls::load)
        .transpose()
        .map(|loaded| *tls = loaded);
    let failures: Vec<String> = [listener, upstreams.reload_certificates()]
        .into_iter()
        .filter_map(Result::err)
        .collect();
    if failures.is_empty() {
        tracing::info!("reloaded certificates");
    }
    for cause in failures {
        METRICS.reload_failures.inc();
        tracing::error!(cause, "keeping the old certificates");
    }
}

async fn sweep_cache(lookups: Arc<Lookups>) {
    loop {
        tokio::time::sleep(CACHE_SWEEP).await;
        lookups.cache.drop_expired();
    }
}
