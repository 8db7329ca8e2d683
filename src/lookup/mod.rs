//! From a stub to its volumes: what all responses share. [`Session`] is one response's part.

mod cache;
mod session;
mod stub;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;

pub use self::{
    cache::Cache,
    session::{Patience, Session},
    stub::{Resolved, Revision, Stub},
};
use crate::{
    error::Error,
    nomad::{Allocation, Client, ReadError, Scope},
    resolve::escape,
    telemetry::{Class, METRICS},
};

const CACHE_BYTES: u64 = 64 << 20;

/// One state of one allocation, as one set of credentials may see it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key<Id = Box<str>> {
    scope: Scope,
    id: Id,
    revision: Revision,
}

impl quick_cache::Equivalent<Key> for Key<&str> {
    fn equivalent(&self, key: &Key) -> bool {
        (&self.scope, self.id, self.revision) == (&key.scope, &key.id, key.revision)
    }
}

type Fetched = Result<Arc<Allocation>, ReadError>;
type Fetch = BoxFuture<'static, Fetched>;

/// A lookup under way. It is cancelled when nobody waits for it any more.
struct Flight {
    fetch: Shared<Fetch>,
    /// Set once it has a slot, and so waits for Nomad and no longer for us.
    is_sent: Arc<AtomicBool>,
    /// Another response started it.
    is_joined: bool,
}

/// By key and by whether the read is stale.
type Flights = HashMap<(Key, bool), (WeakShared<Fetch>, Arc<AtomicBool>)>;

pub struct Lookups {
    cache: Cache<Key, Arc<Resolved>>,
    flights: Mutex<Flights>,
}

impl Lookups {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { cache: Cache::new(CACHE_BYTES), flights: Mutex::default() })
    }

    pub fn drop_expired(&self) {
        self.cache.drop_expired();
        METRICS.cache_bytes.set(self.cache.bytes() as i64);
    }

    fn store(&self, key: Key, resolved: &Arc<Resolved>) {
        // The group is shared with siblings, but any one of them may be the last to keep it.
        self.cache.insert(key, resolved.clone(), resolved.field.compact().len() + resolved.group.weight());
    }

    /// Joins the same lookup if it is under way, or else starts it for others to join.
    fn join_or_start(&self, client: &Client, key: Key, stub: &Stub) -> Flight {
        let key = (key, client.caller.stale);
        let mut flights = self.flights.lock();
        if let Some((fetch, is_sent)) = flights.get(&key)
            && let Some(fetch) = fetch.upgrade().filter(|fetch| fetch.peek().is_none())
        {
            return Flight { fetch, is_sent: is_sent.clone(), is_joined: true };
        }
        if flights.len() == flights.capacity() {
            // Each flight holds one count on its flag until it ends.
            flights.retain(|_, (_, is_sent)| Arc::strong_count(is_sent) > 1);
        }
        let flight = Flight::start(client, stub);
        flights.extend(flight.fetch.downgrade().map(|fetch| (key, (fetch, flight.is_sent.clone()))));
        flight
    }
}

impl Flight {
    fn start(client: &Client, stub: &Stub) -> Self {
        let is_sent = Arc::new(AtomicBool::new(false));
        let fetch = fetch(client.clone(), stub.id.clone(), stub.namespace().to_owned(), is_sent.clone());
        Self { fetch: fetch.boxed().shared(), is_sent, is_joined: false }
    }
}

async fn fetch(client: Client, id: String, namespace: String, is_sent: Arc<AtomicBool>) -> Fetched {
    let lease = client.upstreams.lease(Class::Lookup).await?;
    is_sent.store(true, Ordering::Relaxed);
    METRICS.lookups.inc();
    let path = format!("allocation/{}", escape(&id));
    let allocation: Allocation = client.get_on(lease, &path, &[("namespace", &namespace)]).await?;
    if allocation.id != id {
        return Err(Error::BadAnswer(format!("/v1/{path} answered with another allocation")).into());
    }
    Ok(Arc::new(allocation))
}
