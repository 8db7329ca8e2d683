//! Connections to Nomad: which upstream, on which connection, and when to try again.

mod abandoned;
mod address;
mod answer;
mod budget;
mod check;
mod connection;
mod dial;
mod download;
mod forward_proxy;
mod health;
mod host;
mod intake;
mod lease;
mod pace;
mod pool;
mod tls;
mod turns;
mod watcher;

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{HeaderName, Request, Response};
use tokio_util::task::TaskTracker;

pub use self::{
    address::Address,
    answer::Answer,
    budget::{ConnectionPermit, MAX_CAP, MIN_CAP, Purpose},
    forward_proxy::ForwardProxySettings,
    lease::{Delivery, Failure},
    tls::TlsSettings,
    turns::{QueryInfo, Turn, TurnKind},
    watcher::Watcher,
};
use self::{
    budget::{Budget, DEFAULT_CAP},
    dial::Dialer,
    forward_proxy::ForwardProxy,
    health::{HealthTable, Observation, State},
    lease::{Lease, unless_outranked},
    pool::Pool,
    tls::Tls,
    turns::Turns,
};
use crate::{
    base::{
        error::{Cause, Error, FailedAttempts, cause},
        telemetry::Load,
    },
    limit::{CallerId, memory::Scale},
    wire::body::Body,
};

/// Longer than it takes to fail over from a sick upstream, and shorter than the three seconds that
/// a readiness probe usually waits.
const READY_TIMEOUT: Duration = Duration::from_millis(2500);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Settings {
    /// In order of preference.
    pub addresses: Vec<Address>,
    pub tls: TlsSettings,
    /// Per upstream. Zero is no cap, and `None` the default for the kind of address.
    pub max_connections: Option<usize>,
    /// What a gateway between us and Nomad takes for credentials, besides the usual.
    pub credential_headers: Vec<HeaderName>,
    pub forward_proxies: ForwardProxySettings,
}

pub struct Upstreams {
    pools: Vec<Arc<Pool>>,
    tls: Option<Arc<Tls>>,
    are_local: bool,
    pub credential_headers: Vec<HeaderName>,
    /// Downloads outlive their callers, so a drain waits for them here.
    pub tasks: TaskTracker,
}

impl Upstreams {
    pub fn new(settings: Settings) -> Result<Arc<Self>, String> {
        let Settings {
            addresses,
            tls,
            max_connections,
            credential_headers,
            forward_proxies,
        } = settings;
        let tls = addresses
            .iter()
            .any(Address::uses_tls)
            .then(|| Tls::new(tls))
            .transpose()?
            .map(Arc::new);
        let are_local = addresses.iter().all(Address::is_local);
        let health = Arc::new(HealthTable::new(addresses.len()));
        let is_checked = addresses.len() > 1;
        let tasks = TaskTracker::new();
        let affordable = Scale::current().max_connections() / addresses.len().max(1);
        let pool = |(position, address): (usize, Address)| {
            // Nomad doesn't count connections on the Task API socket.
            let default_cap = if matches!(address, Address::Unix(_)) {
                MAX_CAP
            } else {
                DEFAULT_CAP
            };
            let default_cap = default_cap.min(affordable).max(MIN_CAP);
            let budget = Arc::new(Budget::new(
                max_connections.unwrap_or(default_cap),
                is_checked,
            ));
            Ok(Arc::new(Pool {
                dialer: Dialer::new(
                    &address,
                    tls.clone(),
                    ForwardProxy::to(&address, &forward_proxies)?,
                ),
                address,
                turns: Turns::new(budget.clone()),
                budget,
                tasks: tasks.clone(),
                position,
                health: health.clone(),
                is_checked,
                idle: Default::default(),
            }))
        };
        let pools: Vec<_> = addresses
            .into_iter()
            .enumerate()
            .map(pool)
            .collect::<Result<_, String>>()?;
        if pools.is_empty() {
            return Err("no upstream is given".into());
        }
        Ok(Arc::new(Self {
            pools,
            tls,
            are_local,
            credential_headers,
            tasks,
        }))
    }

    pub fn count(&self) -> usize {
        self.pools.len()
    }

    pub fn are_capped(&self) -> bool {
        self.pools.iter().all(|pool| pool.budget.is_capped)
    }

    pub fn load(&self) -> Load {
        let mut load = Load::default();
        self.pools.iter().for_each(|pool| pool.add_load(&mut load));
        load
    }

    pub fn are_local(&self) -> bool {
        self.are_local
    }

    pub fn reload_certificates(&self) -> Result<(), String> {
        self.tls.as_deref().map_or(Ok(()), Tls::reload)
    }

    /// Closes idle connections and checks health. Never returns.
    pub async fn run_maintenance(self: Arc<Self>) {
        join_all(self.pools.iter().map(async |pool| {
            let closing = async {
                loop {
                    tokio::time::sleep(UPKEEP_INTERVAL).await;
                    pool.close_expired();
                }
            };
            tokio::join!(closing, check::run_health_checks(pool))
        }))
        .await;
    }

    /// Whether a request, sent as any caller's would be, reaches a healthy upstream.
    pub async fn ready(&self) -> Result<(), Cause> {
        let send = |mut request| async move {
            self.send(Purpose::Short, 0, &mut request, Delivery::Repeatable)
                .await
        };
        let asking = check::fault(send);
        let fault = match tokio::time::timeout(READY_TIMEOUT, asking).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(fault))) => fault,
            Ok(Err(error)) => return Err(cause(error)),
            Err(_) => {
                format!("it did not answer agent/health and status/leader within {READY_TIMEOUT:?}")
            }
        };
        let pool = self.best();
        // A lone upstream is checked only while it is unhealthy, so this is how the log and the
        // metric learn of its fault.
        if !pool.is_checked {
            pool.record_health(Observation::Failed(State::Degraded), &fault);
        }
        Err(cause(format!("{}: {fault}", pool.address)))
    }

    /// Opens idle connections one after the other, for lookups that are about to come. It stops
    /// early if it is dropped, and opens none when the upstream is busy.
    pub async fn connect_ahead(&self, caller: CallerId) {
        let pool = self.best();
        // The count ends the loop also where Nomad closes each connection at once.
        for _ in 0..pool.budget.limits.ahead {
            let Some(_permit) = pool.budget.try_take_ahead(caller, pool.idle_count()) else {
                return;
            };
            if pool.add_idle().await.is_err() {
                return;
            }
        }
    }

    pub fn best_address(&self) -> String {
        self.best().address.to_string()
    }

    fn best(&self) -> &Arc<Pool> {
        self.pools
            .iter()
            .min_by_key(|pool| pool.state())
            .unwrap_or(&self.pools[0])
    }

    /// Of those in the best state, the first that has room, or else the first.
    fn choose(&self, purpose: Purpose, caller: CallerId, tried: &[usize]) -> Option<&Arc<Pool>> {
        let mut untried = self
            .pools
            .iter()
            .filter(|pool| !tried.contains(&pool.position));
        match self.pools.len() {
            1 => untried.next(),
            _ => untried.min_by_key(|pool| (pool.state(), !pool.budget.has_room(purpose, caller))),
        }
    }

    pub fn send(
        &self,
        purpose: Purpose,
        caller: CallerId,
        request: &mut Request<Body>,
        delivery: Delivery,
    ) -> impl Future<Output = Result<Response<Answer>, Error>> {
        self.send_reporting(purpose, caller, request, delivery, |_| {})
    }

    /// Tries one upstream after another, for as long as that cannot repeat a write.
    /// `report` hears when the request starts to wait for Nomad (true), and for us again (false).
    pub async fn send_reporting(
        &self,
        purpose: Purpose,
        caller: CallerId,
        request: &mut Request<Body>,
        delivery: Delivery,
        report: impl Fn(bool),
    ) -> Result<Response<Answer>, Error> {
        let mut tried = Vec::new();
        let mut attempts = FailedAttempts::default();
        while let Some(pool) = self.choose(purpose, caller, &tried) {
            if matches!(delivery, Delivery::Download(_)) && pool.budget.refuses_downloads() {
                tried.push(pool.position);
                if tried.len() == self.pools.len() {
                    return Err(Error::TooManyLost(pool.address.to_string()));
                }
                continue;
            }
            let taken =
                unless_outranked(pool, Some(&tried), pin!(Lease::take(pool, purpose, caller)))
                    .await;
            let failure = match taken {
                Ok(lease) => {
                    let lease = lease?;
                    report(true);
                    let sent = match delivery {
                        Delivery::Download(download) => {
                            Box::pin(download::send(lease, request, download, &tried)).await
                        }
                        _ => lease
                            .send(request, delivery, Some(&tried))
                            .await
                            .map(Answer::wrap),
                    };
                    match sent {
                        Ok(response) => return Ok(response),
                        Err(failure) => failure,
                    }
                }
                Err(outranked) => Failure::Unsent(outranked),
            };
            report(false);
            tried.push(pool.position);
            let is_final = match failure {
                Failure::BadRequest(error) => return Err(Error::BrokenRequest(cause(error))),
                Failure::Unanswered(_) => !delivery.is_repeatable(),
                Failure::Unsent(_) => false,
            };
            attempts.0.push((pool.address.to_string(), cause(failure)));
            if is_final {
                break;
            }
        }
        Err(Error::Unreachable(attempts))
    }
}
