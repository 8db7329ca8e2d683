//! Connections to Nomad: which upstream, on which connection, and when to try again.

mod address;
mod budget;
mod connection;
mod lease;
pub mod pem;
mod pool;
mod tls;
mod transport;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{Request, Response, header};

pub use self::{
    address::Address,
    budget::{MAX_CAP, MIN_CAP},
    lease::{Answer, Lease},
    tls::TlsSettings,
    transport::{Transport, Turn, tune},
};
use self::{pool::Pool, tls::Tls};
use crate::{
    body::{self, Body},
    error::{Error, with_causes},
    telemetry::{Class, METRICS},
};

/// Ten below Nomad's default, for connections that it has not yet seen close and for other clients.
const DEFAULT_CAP: usize = 90;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    /// In order of preference.
    pub addresses: Vec<Address>,
    pub tls: TlsSettings,
    /// Per upstream. Zero is no cap, and `None` the default for the kind of address.
    pub max_connections: Option<usize>,
}

/// What a request asks of the connection that carries it.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// It may change something, so it is never sent twice.
    Once,
    /// It has no body and changes nothing, so it is sent again if its connection proves stale.
    Repeatable,
    /// The event stream, whose status line may need mending: that takes a new connection.
    EventStream,
}

pub struct Upstreams {
    pools: Vec<Arc<Pool>>,
    tls: Option<Arc<Tls>>,
    are_local: bool,
}

impl Upstreams {
    pub fn new(settings: Settings) -> Result<Arc<Self>, String> {
        let Settings { addresses, tls, max_connections } = settings;
        let tls = addresses.iter().any(Address::uses_tls).then(|| Tls::new(tls)).transpose()?.map(Arc::new);
        let are_local = addresses.iter().all(Address::is_local);
        let pool = |address: Address| {
            // Nomad doesn't count connections on the Task API socket.
            let default_cap = if matches!(address, Address::Unix(_)) { 0 } else { DEFAULT_CAP };
            Arc::new(Pool::new(address, tls.clone(), max_connections.unwrap_or(default_cap)))
        };
        Ok(Arc::new(Self { pools: addresses.into_iter().map(pool).collect(), tls, are_local }))
    }

    pub fn are_local(&self) -> bool {
        self.are_local
    }

    pub fn reload_certificates(&self) -> Result<(), String> {
        self.tls.as_deref().map_or(Ok(()), Tls::reload)
    }

    /// A view of each upstream alone, sharing its connections and budget.
    pub fn each(&self) -> impl Iterator<Item = (&Address, Self)> {
        self.pools.iter().map(|pool| (&pool.address, Self { pools: vec![pool.clone()], tls: None, ..*self }))
    }

    /// Closes idle connections, and probes dead upstreams so that no caller has to. Never returns.
    pub async fn keep_up(self: Arc<Self>) {
        join_all(self.pools.iter().map(async |pool| {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                pool.close_expired();
                if pool.is_down()
                    && let Ok(mut lease) = Lease::take(pool, Class::Lookup).await
                {
                    lease.reuse();
                    let _ = lease.connect(false).await;
                }
            }
        }))
        .await;
    }

    /// The first upstream that is up and has room; failing that, one that is up; or else any.
    fn choose(&self, class: Class, failed: &[(Arc<Pool>, String)]) -> Option<&Arc<Pool>> {
        let untried = self.pools.iter().filter(|pool| !failed.iter().any(|(tried, _)| Arc::ptr_eq(tried, pool)));
        untried.min_by_key(|pool| (pool.is_down(), !pool.has_room(class)))
    }

    /// Waits for the right to one connection.
    pub async fn lease(&self, class: Class) -> Result<Lease, Error> {
        Lease::take(self.choose(class, &[]).ok_or_else(|| unreachable(&[]))?, class).await
    }

    /// Sends a request, moving to another upstream only while that cannot repeat a write.
    pub async fn send(
        &self,
        mut lease: Lease,
        request: &mut Request<Body>,
        delivery: Delivery,
    ) -> Result<Response<Answer>, Error> {
        let has_host = request.headers().contains_key(header::HOST);
        let mut may_reuse = delivery != Delivery::EventStream;
        let mut failed = Vec::new();
        loop {
            let reused = lease.reuse() && may_reuse;
            if !reused && let Err(error) = Box::pin(lease.connect(delivery == Delivery::EventStream)).await {
                METRICS.upstream_failures.inc();
                failed.push((lease.pool.clone(), with_causes(&error)));
                let class = lease.class;
                drop(lease);
                lease = Lease::take(self.choose(class, &failed).ok_or_else(|| unreachable(&failed))?, class).await?;
                continue;
            }
            if !has_host {
                request.headers_mut().insert(header::HOST, lease.pool.address.host_header());
            }
            let spare = (reused && delivery == Delivery::Repeatable).then(|| copy_head(request));
            let mut failure = match lease.exchange(request).await.ok_or_else(|| unreachable(&failed))? {
                Ok(response) => return Ok(response.map(|body| Answer::new(body, lease))),
                Err(failure) => failure,
            };
            let unsent = failure.take_message().filter(|_| reused);
            let error = failure.into_error();
            *request = match unsent.or(spare.filter(|_| !error.is_parse())) {
                Some(request) => request,
                None if error.is_user() => return Err(Error::BadRequest(with_causes(&error))),
                None => {
                    METRICS.upstream_failures.inc();
                    failed.push((lease.pool.clone(), with_causes(&error)));
                    return Err(unreachable(&failed));
                }
            };
            may_reuse = false;
        }
    }
}

fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(body::empty());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    // The spelling of header names travels here.
    *copy.extensions_mut() = request.extensions().clone();
    copy
}

fn unreachable(failed: &[(Arc<Pool>, String)]) -> Error {
    let causes: Vec<String> = failed.iter().map(|(pool, cause)| format!("{}: {cause}", pool.address)).collect();
    Error::Unreachable(causes.join("; nor at "))
}
