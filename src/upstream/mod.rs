//! Connections to Nomad: which upstream, on which connection, and when to try again.

mod abandoned;
mod address;
mod answer;
mod attempt;
mod budget;
mod check;
mod connection;
mod dial;
mod download;
mod forward_proxy;
mod health;
mod host;
mod lease;
mod load;
mod pool;
mod send;
mod tls;

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, select_ok};
use http::HeaderName;
use tokio_util::task::TaskTracker;

pub use self::{
    address::Address,
    answer::Answer,
    attempt::Delivery,
    budget::{MAX_CAP, MIN_CAP, Use},
    forward_proxy::ForwardProxySettings,
    send::Sending,
    tls::TlsSettings,
};
use self::{
    budget::{Budget, DEFAULT_CAP},
    dial::Dialer,
    forward_proxy::ForwardProxy,
    health::HealthTable,
    pool::Pool,
    tls::Tls,
};
use crate::limit::{
    CallerId,
    memory::{LARGE_ANSWER, Memory},
};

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
    pub are_local: bool,
    pub memory: Arc<Memory>,
    pub credential_headers: Vec<HeaderName>,
    /// Connections, and the tunnels and downloads that outlive them. A drain waits for all.
    pub tasks: TaskTracker,
}

impl Upstreams {
    pub fn new(settings: Settings, memory: Arc<Memory>) -> Result<Arc<Self>, String> {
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
        // Each connection may carry a large answer.
        let affordable = memory.capacity / 2 / LARGE_ANSWER / addresses.len().max(1);
        let pool = |(position, address): (usize, Address)| {
            // Nomad doesn't count connections on the Task API socket.
            let default_cap = if matches!(address, Address::Unix(_)) {
                MAX_CAP
            } else {
                DEFAULT_CAP
            };
            let default_cap = default_cap.min(affordable).max(MIN_CAP);

            Ok(Arc::new(Pool {
                dialer: Dialer::new(
                    &address,
                    tls.clone(),
                    ForwardProxy::to(&address, &forward_proxies)?,
                ),
                address,
                budget: Budget::new(max_connections.unwrap_or(default_cap)),
                checks: Default::default(),
                tasks: tasks.clone(),
                position,
                health: health.clone(),
                is_checked,
                refused_at: Default::default(),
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
            memory,
            credential_headers,
            tasks,
        }))
    }

    pub fn are_several(&self) -> bool {
        self.pools.len() > 1
    }

    /// At the upstream that watchers go to.
    pub fn has_room(&self, usage: Use, caller: CallerId) -> bool {
        self.best().budget.limiter.has_room(usage, caller, 1)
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

    /// Whether any upstream passes its next check. An error says what is wrong with one.
    pub async fn ready(&self) -> Result<(), String> {
        let checks = self
            .pools
            .iter()
            .map(|pool| Box::pin(check::next_verdict(pool)));
        select_ok(checks).await.map(drop)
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
}
